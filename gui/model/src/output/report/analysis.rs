//! The report's findings, frames and energy, as JSON and as text.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tegralens_common::text::{JOULES, duration, printable, quantity};
use tegralens_protocol::event::UNKNOWN_PID;
use tegralens_protocol::metric::WATTS;

use super::wrap::paragraph;
use crate::analysis::findings::{Culprit, Finding, Severity};
use crate::analysis::{Analysis, CpuCause, Energy, FrameStatistics};
use crate::store::Store;

/// Only this many findings of a kind get their evidence and advice. The rest get one sentence each.
const EXPLAINED_OF_A_KIND: usize = 3;

#[derive(Debug, Serialize)]
pub(super) struct AnalysisRows {
    energy_j: Option<f64>,
    energy: Option<Energy>,
    frames: Vec<FramesRow>,
    findings: Vec<FindingRow>,
    omitted_findings: usize,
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
    energy_j: Option<f64>,
    energy: Option<Energy>,
    notes: Vec<String>,
    #[serde(skip)]
    heading: String,
}

#[derive(Debug, Serialize)]
struct FindingRow {
    kind: &'static str,
    severity: Severity,
    from_s: f64,
    to_s: f64,
    pid: Option<u32>,
    name: Option<String>,
    r#loop: Option<usize>,
    culprit: Option<CulpritRow>,
    suspects: Vec<SuspectRow>,
    cpu: Option<CpuCause>,
    summary: String,
    advice: String,
    evidence: Vec<Fact>,
    figures: BTreeMap<&'static str, f64>,
}

#[derive(Debug, Serialize)]
struct CulpritRow {
    pid: Option<u32>,
    name: Option<String>,
    from_s: f64,
    grown_bytes: f64,
}

#[derive(Debug, Serialize)]
struct SuspectRow {
    pid: u32,
    name: String,
}

#[derive(Debug, Serialize)]
struct Fact {
    label: &'static str,
    text: String,
}

fn total_joules(energy: Option<&Energy>) -> Option<f64> {
    Some(energy?.total()?.joules)
}

impl AnalysisRows {
    pub(super) fn of(store: &Store, analysis: Analysis) -> Self {
        let seconds = |time_ns: i64| (time_ns - store.zero_ns().unwrap_or(time_ns)).max(0) as f64 / 1e9;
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
                worst_at_s: seconds(frames.statistics.worst_start_ns),
                energy_j: total_joules(frames.energy.as_ref()),
                energy: frames.energy,
            }
        });
        let culprit_row = |Culprit { process, from_ns, grown_bytes }| {
            let (pid, name) = process.unzip();
            CulpritRow { pid, name, from_s: seconds(from_ns), grown_bytes }
        };
        let finding = |finding: Finding| {
            let Finding { kind, span_ns, process, loop_number, suspects, culprit, .. } = finding;
            let Finding { cpu, summary, advice, evidence, figures, .. } = finding;
            let (pid, name) = process.unzip();
            FindingRow {
                kind: kind.name,
                severity: kind.severity,
                from_s: seconds(*span_ns.start()),
                to_s: seconds(*span_ns.end()),
                pid: pid.filter(|&pid| pid != UNKNOWN_PID),
                name: name.filter(|name| !name.is_empty()),
                r#loop: loop_number,
                culprit: culprit.map(culprit_row),
                suspects: suspects.into_iter().map(|(pid, name)| SuspectRow { pid, name }).collect(),
                cpu,
                summary,
                advice,
                evidence: evidence.into_iter().map(|(label, text)| Fact { label, text }).collect(),
                figures: figures.into_iter().collect(),
            }
        };
        Self {
            energy_j: total_joules(analysis.whole.energy.as_ref()),
            energy: analysis.whole.energy,
            frames: frames.collect(),
            findings: analysis.findings.into_iter().map(finding).collect(),
            omitted_findings: analysis.omitted_findings,
        }
    }

    fn write_findings(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{}", if self.findings.is_empty() { "No findings." } else { "Findings" })?;
        for kind in self.findings.chunk_by(|one, next| one.kind == next.kind) {
            for (index, row) in kind.iter().enumerate() {
                let FindingRow { kind, from_s, to_s, .. } = row;
                let until = if to_s - from_s >= 0.001 { format!(" to {to_s:.3} s") } else { String::new() };
                let hint = if row.severity == Severity::Hint { " (a hint)" } else { "" };
                writeln!(out, "  {kind}, {from_s:.3} s{until}{hint}")?;
                paragraph(out, "    ", &row.summary)?;
                if index < EXPLAINED_OF_A_KIND {
                    row.evidence
                        .iter()
                        .try_for_each(|fact| paragraph(out, &format!("      {}: ", fact.label), &fact.text))?;
                    paragraph(out, "    Try: ", &row.advice)?;
                }
            }
        }
        match self.omitted_findings {
            0 => Ok(()),
            omitted => writeln!(out, "  and {omitted} more of those kinds; --from and --to narrow the report"),
        }
    }
}

fn times(times_ns: [i64; 3]) -> String {
    let [p50, p99, worst] = times_ns.map(|time_ns| duration(time_ns as f64));
    format!("p50 {p50}, p99 {p99}, worst {worst}")
}

fn write_energy(out: &mut fmt::Formatter<'_>, title: &str, energy: &Energy) -> fmt::Result {
    writeln!(out, "{title:<34}{:>12}{:>12}{:>12}{:>12}", "In all", "Above idle", "Mean power", "Idle power")?;
    for rail in &energy.rails {
        let cells = [
            (Some(rail.joules), JOULES),
            (rail.above_idle_joules, JOULES),
            (Some(rail.mean_watts), WATTS),
            (rail.idle_watts, WATTS),
        ];
        let [all, above, mean, idle] =
            cells.map(|(value, unit)| value.map_or_else(|| "-".to_owned(), |it| quantity(it, unit)));
        writeln!(out, "  {:<32}{all:>12}{above:>12}{mean:>12}{idle:>12}", printable(&rail.rail))?;
    }
    energy.notes.iter().try_for_each(|note| paragraph(out, "  ", note))
}

impl fmt::Display for AnalysisRows {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_findings(out)?;
        for row in &self.frames {
            writeln!(out, "\n{}", row.heading)?;
            writeln!(out, "  {}", row.statistics.pace())?;
            writeln!(out, "  Within a frame: {} at {:.3} s", times(row.statistics.times_ns()), row.worst_at_s)?;
            if let Some(intervals_ns) = row.statistics.intervals_ns() {
                writeln!(out, "  From start to start: {}", times(intervals_ns))?;
            }
            row.notes.iter().try_for_each(|note| paragraph(out, "  ", note))?;
            row.energy.iter().try_for_each(|energy| write_energy(out, "  Energy a frame", energy))?;
        }
        self.energy.iter().try_for_each(|energy| writeln!(out).and(write_energy(out, "Energy", energy)))
    }
}
