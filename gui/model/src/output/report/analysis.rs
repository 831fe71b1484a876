//! The report's findings, frames and energy, as JSON and as text.

use serde::Serialize;
use tegralens_common::text::{JOULES, duration, quantity};
use tegralens_protocol::metric::WATTS;

use super::finding_row::{FindingRow, at, seconds};
use crate::analysis::{Analysis, Energy, FrameStatistics};
use crate::output::document::{Column, Document};
use crate::store::Store;

#[derive(Debug, Serialize)]
pub(super) struct AnalysisRows {
    energy_j: Option<f64>,
    energy: Option<Energy>,
    frames: Vec<FramesRow>,
    findings: Vec<FindingRow>,
    pub(super) omitted_findings: usize,
}

#[derive(Debug, Serialize)]
struct FramesRow {
    pid: Option<u32>,
    name: String,
    r#loop: usize,
    streams: Vec<u32>,
    source: &'static str,
    range: Option<String>,
    #[serde(flatten)]
    statistics: FrameStatistics,
    worst_at_s: f64,
    worst_at: Option<String>,
    energy_j: Option<f64>,
    energy: Option<Energy>,
    notes: Vec<String>,
    #[serde(skip)]
    heading: String,
    #[serde(skip)]
    worst_when: String,
}

fn total_joules(energy: Option<&Energy>) -> Option<f64> {
    Some(energy?.total()?.joules)
}

impl AnalysisRows {
    pub(super) fn of(store: &Store, analysis: Analysis) -> Self {
        let frames = analysis.whole.frames.into_iter().map(|frames| {
            let program = &store.activity().programs()[frames.of.program];
            FramesRow {
                heading: format!("Frames of {}, from {}", frames.of.label, frames.of.origin()),
                pid: program.pid,
                name: program.status.program.clone(),
                r#loop: frames.of.number,
                streams: frames.of.streams.clone(),
                source: frames.of.source,
                range: frames.of.range.clone(),
                notes: frames.of.notes.clone(),
                statistics: frames.statistics,
                worst_at: at(store, frames.statistics.worst_start_ns),
                worst_when: store.time_labels().moment(frames.statistics.worst_start_ns, 1_000_000),
                worst_at_s: seconds(store, frames.statistics.worst_start_ns),
                energy_j: total_joules(frames.energy.as_ref()),
                energy: frames.energy,
            }
        });
        Self {
            energy_j: total_joules(analysis.whole.energy.as_ref()),
            energy: analysis.whole.energy,
            frames: frames.collect(),
            findings: analysis.findings.into_iter().map(|finding| FindingRow::of(store, finding)).collect(),
            omitted_findings: analysis.omitted_findings,
        }
    }

    pub(super) fn add_loops(&self, document: &mut Document) {
        for row in &self.frames {
            document.heading(&row.heading);
            let within = format!("{} at {}", times(row.statistics.times_ns()), row.worst_when);
            let intervals = row.statistics.intervals_ns().map(|it| ("From start to start", times(it)));
            document
                .facts([("Frames", row.statistics.pace()), ("Within a frame", within)].into_iter().chain(intervals));
            document.sentences(&row.notes);
            row.energy.iter().for_each(|energy| add_energy(document, "Energy per frame", energy));
        }
    }

    pub(super) fn add_energy(&self, document: &mut Document) {
        if let Some(energy) = &self.energy {
            document.heading("Energy");
            add_energy(document, "Rail", energy);
        }
    }
}

fn times(times_ns: [i64; 3]) -> String {
    let [p50, p99, worst] = times_ns.map(|time_ns| duration(time_ns as f64));
    format!("p50 {p50}, p99 {p99}, worst {worst}")
}

fn add_energy(document: &mut Document, title: &str, energy: &Energy) {
    let [all, above, mean, idle] = ["Energy", "Above idle", "Mean power", "Idle power"].map(Column::figures);
    let rows = energy.rails.iter().map(|rail| {
        let cells = [
            (Some(rail.joules), JOULES),
            (rail.above_idle_joules, JOULES),
            (Some(rail.mean_watts), WATTS),
            (rail.idle_watts, WATTS),
        ];
        let [all, above, mean, idle] =
            cells.map(|(value, unit)| value.map_or_else(|| "-".to_owned(), |it| quantity(it, unit)));
        [rail.rail.clone(), all, above, mean, idle]
    });
    document.table([Column::names(title), all, above, mean, idle.optional()], rows);
    document.sentences(&energy.notes);
}
