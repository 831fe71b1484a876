//! What `tegralens report` prints. Serialised it is the JSON, whose keys are public; displayed it is the text.

mod analysis;
mod cpu_rows;
mod gpu_rows;
mod gpu_text;
pub(super) mod model_rows;
mod wrap;

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use tegralens_common::text::{natural_order, printable, quantity, size_or_dash, unavailable_section};
use tegralens_protocol::{Log, ProcessDetails, Usage, metric};

use crate::analysis::{Analysis, Evidence};
use crate::store::caveats::Losses;
use crate::store::processes::History;
use crate::store::{GpuShares, Store};
use analysis::AnalysisRows;
use cpu_rows::CpuRows;
use gpu_rows::GpuReport;
use model_rows::ModelRows;

const PROCESSES_IN_TEXT: usize = 10;
const EVENTS_IN_TEXT: usize = 20;
const ALL_TIME: std::ops::RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The summary of a store.
#[derive(Debug, Serialize)]
pub struct Report {
    complete: bool,
    duration_s: f64,
    lost: Losses,
    missing: Vec<MissingRow>,
    board: BoardRow,
    #[serde(flatten)]
    analysis_rows: AnalysisRows,
    #[serde(flatten)]
    model_rows: ModelRows,
    metrics: BTreeMap<String, MetricRow>,
    unavailable: BTreeMap<String, String>,
    estimates: Vec<&'static str>,
    processes: Vec<ProcessRow>,
    containers: Vec<ContainerRow>,
    gpu_time: Option<GpuTimeRow>,
    events: Vec<EventRow>,
    forgotten_events: u64,
    notes: Vec<NoteRow>,
    #[serde(flatten)]
    gpu: GpuReport,
    #[serde(flatten)]
    cpu_rows: CpuRows,
    warnings: Vec<String>,
    remarks: Vec<String>,
}

#[derive(Debug, Serialize)]
struct BoardRow {
    name: Option<String>,
    model: Option<String>,
    module: Option<String>,
    soc: Option<String>,
    l4t: Option<String>,
    jetpack: Option<String>,
    power_mode: Option<String>,
    #[serde(skip)]
    title: String,
}

#[derive(Debug, Serialize)]
struct MissingRow {
    data: &'static str,
    from_s: f64,
    to_s: f64,
    counted: u64,
    reason: Option<String>,
}

#[derive(Debug, Serialize)]
struct MetricRow {
    unit: String,
    count: u64,
    min: f64,
    max: f64,
    mean: f64,
}

#[derive(Debug, Serialize)]
struct ProcessRow {
    pid: u32,
    name: String,
    user: Option<String>,
    command: Option<String>,
    container: Option<String>,
    ros_node: Option<String>,
    #[serde(flatten)]
    sizes: Sizes,
}

#[derive(Debug, Serialize)]
struct ContainerRow {
    name: String,
    #[serde(flatten)]
    sizes: Sizes,
}

#[derive(Debug, Serialize)]
struct Sizes {
    gpu_bytes: Option<u64>,
    cpu_bytes: Option<u64>,
    mapped_bytes: Option<u64>,
    peak_gpu_bytes: Option<u64>,
    peak_cpu_bytes: Option<u64>,
    gpu_percent: Option<f64>,
    exited: bool,
}

/// What the processes' `gpu_percent` rest on. With the unattributed part, they add up to the load.
#[derive(Debug, Serialize)]
struct GpuTimeRow {
    source: &'static str,
    seconds: u64,
    load_percent: f64,
    unattributed_percent: f64,
    caveat: Option<&'static str>,
}

impl GpuTimeRow {
    fn of(shares: &GpuShares) -> Option<Self> {
        Some(Self {
            source: shares.source?.name(),
            seconds: shares.load.count(),
            load_percent: shares.mean_percent(&shares.load, &ALL_TIME)?,
            unattributed_percent: shares.mean_percent(&shares.unattributed, &ALL_TIME)?,
            caveat: shares.caveat(),
        })
    }
}

impl Sizes {
    fn of<T>(store: &Store, history: &History<T>, Usage { gpu_bytes, cpu_bytes, mapped_bytes, .. }: Usage) -> Self {
        let History { peak_gpu_bytes, peak_cpu_bytes, has_exited: exited, .. } = *history;
        let gpu_percent = store.processes().gpu_percent(history, &ALL_TIME);
        Self { gpu_bytes, cpu_bytes, mapped_bytes, peak_gpu_bytes, peak_cpu_bytes, gpu_percent, exited }
    }

    fn peaks(&self) -> String {
        let gpu_time = self.gpu_percent.map(|percent| format!("{percent:>9.1}%")).unwrap_or_default();
        format!("{:>15}  {:>15}{gpu_time}", size_or_dash(self.peak_gpu_bytes), size_or_dash(self.peak_cpu_bytes))
    }
}

#[derive(Debug, Serialize)]
struct EventRow {
    time_s: f64,
    kind: String,
    count: u32,
    pid: Option<u32>,
    name: Option<String>,
    asked_bytes: Option<u64>,
    summary: String,
    detail: String,
    #[serde(skip)]
    is_notable: bool,
}

#[derive(Debug, Serialize)]
struct NoteRow {
    time_s: f64,
    text: String,
}

impl Report {
    /// Sums up `store`. The tuning kernels are left out if `hides_tuning`.
    pub fn of(store: &Store, hides_tuning: bool) -> Self {
        let board = store.board().cloned().unwrap_or_default();
        let metrics = store.all_series().filter_map(|series| {
            let [min, mean, max] = series.min_mean_max()?;
            Some((series.name.clone(), MetricRow { unit: series.unit.clone(), count: series.count(), min, max, mean }))
        });
        let unavailable =
            store.all_series().filter_map(|series| Some((series.name.clone(), series.gap.as_ref()?.to_string())));
        let processes = store.processes().by_peak().into_iter().map(|history| {
            let ProcessDetails { user, command, container, ros_node } = (*history.last.details).clone();
            let sizes = Sizes::of(store, history, history.last.usage);
            ProcessRow {
                pid: history.last.pid,
                name: history.last.name.clone(),
                user,
                command,
                container,
                ros_node,
                sizes,
            }
        });
        let containers = store.processes().containers().into_iter();
        let containers = containers.map(|history| ContainerRow {
            name: history.last.name.clone(),
            sizes: Sizes::of(store, history, history.last.usage),
        });
        let seconds = |time_ns: i64| (time_ns - store.zero_ns().unwrap_or(time_ns)) as f64 / 1e9;
        let notes =
            store.notes().iter().map(|(&time_ns, text)| NoteRow { time_s: seconds(time_ns), text: text.clone() });
        let events = store.events().all().iter().map(|timed| {
            let (pid, name) = (timed.event.pid(), timed.event.name().map(str::to_owned));
            EventRow {
                time_s: seconds(timed.time_ns),
                kind: timed.event.kind.clone(),
                count: timed.event.count,
                pid,
                name,
                asked_bytes: timed.event.asked_bytes,
                summary: timed.event.title(),
                detail: timed.event.detail.clone(),
                is_notable: timed.is_notable,
            }
        });
        let missing = Log::ALL.into_iter().zip(["readings", "kernels"]).flat_map(|(log, data)| {
            store.holes(log, &(i64::MIN..=i64::MAX)).iter().filter(|hole| hole.is_loss()).map(move |hole| MissingRow {
                data,
                from_s: seconds(*hole.range_ns.start()).max(0.0),
                to_s: seconds(*hole.range_ns.end()),
                counted: hole.lost,
                reason: hole.uncounted.as_deref().map(str::to_owned),
            })
        });
        let analysis = Analysis::of(Evidence::of(store));
        Self {
            remarks: [store.remarks(), analysis.remarks.clone()].concat(),
            model_rows: ModelRows::of(store, &analysis),
            analysis_rows: AnalysisRows::of(store, analysis),
            complete: store.is_complete(),
            duration_s: store.duration_s(),
            lost: store.losses(),
            missing: missing.collect(),
            board: BoardRow {
                title: board.title(),
                name: Some(board.name).filter(|name| !name.is_empty()),
                model: board.model,
                module: board.module,
                soc: board.soc,
                l4t: board.l4t,
                jetpack: board.jetpack,
                power_mode: board.power_mode,
            },
            metrics: metrics.collect(),
            unavailable: unavailable.collect(),
            estimates: metric::ESTIMATES
                .iter()
                .copied()
                .filter(|name| store.series(name).is_some_and(|series| series.count() > 0))
                .collect(),
            processes: processes.collect(),
            containers: containers.collect(),
            gpu_time: GpuTimeRow::of(&store.processes().gpu_shares),
            cpu_rows: CpuRows::of(store),
            events: events.collect(),
            forgotten_events: store.events().forgotten,
            notes: notes.collect(),
            gpu: GpuReport::of(store, hides_tuning),
            warnings: store.loss_notices(),
        }
    }

    fn write_metrics(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{:<34}{:>12}{:>12}{:>12}{:>10}", "Metric", "Min", "Mean", "Max", "Readings")?;
        let mut metrics: Vec<_> = self.metrics.iter().collect();
        metrics.sort_by_key(|(name, _)| natural_order(name));
        for (name, row) in metrics {
            let [min, mean, max] = [row.min, row.mean, row.max].map(|value| quantity(value, &row.unit));
            let mark = if self.estimates.contains(&name.as_str()) { "  an estimate" } else { "" };
            writeln!(out, "{:<34}{min:>12}{mean:>12}{max:>12}{:>10}{mark}", printable(name), row.count)?;
        }
        write!(out, "{}", unavailable_section(&self.unavailable))
    }

    fn write_processes(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpu_time = if self.gpu_time.is_some() { "  GPU time" } else { "" };
        if !self.processes.is_empty() {
            writeln!(out, "\n{:>8}  {:>15}  {:>15}{gpu_time}  Process", "PID", "Peak GPU memory", "Peak CPU memory")?;
        }
        for row in self.processes.iter().take(PROCESSES_IN_TEXT) {
            let container = row.container.as_ref().map(|container| format!(" in {container}")).unwrap_or_default();
            let exited = if row.sizes.exited { ", exited" } else { "" };
            writeln!(
                out,
                "{:>8}  {}  {}{exited}",
                row.pid,
                row.sizes.peaks(),
                printable(&(row.name.clone() + &container))
            )?;
        }
        if self.processes.len() > PROCESSES_IN_TEXT {
            writeln!(out, "and {} smaller ones, which --json lists", self.processes.len() - PROCESSES_IN_TEXT)?;
        }
        if let Some(GpuTimeRow { seconds, load_percent, unattributed_percent, caveat, .. }) = &self.gpu_time {
            let sums = format!(
                "GPU time is an estimate over {seconds} s, in which {unattributed_percent:.1}% of a load of {load_percent:.1}% is unattributed."
            );
            wrap::paragraph(out, "  ", &[&sums, caveat.unwrap_or_default()].join(" "))?;
        }
        if !self.containers.is_empty() {
            writeln!(out, "\n{:>25}  {:>15}{gpu_time}  Container", "Peak GPU memory", "Peak CPU memory")?;
        }
        self.containers
            .iter()
            .try_for_each(|row| writeln!(out, "{:10}{}  {}", "", row.sizes.peaks(), printable(&row.name)))
    }

    fn write_events(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let notable: Vec<_> = self.events.iter().filter(|row| row.is_notable).collect();
        let (earlier, last) = notable.split_at(notable.len().saturating_sub(EVENTS_IN_TEXT));
        match (earlier.len(), last.len()) {
            (_, 0) => return Ok(()),
            (0, _) => writeln!(out, "\nEvents")?,
            (earlier, _) => writeln!(out, "\nEvents, after {earlier} earlier ones that --json lists")?,
        }
        last.iter().try_for_each(|row| {
            let detail =
                if row.detail.is_empty() { String::new() } else { format!("\n{:12}{}", "", printable(&row.detail)) };
            writeln!(out, "{:>8.1} s  {}{detail}", row.time_s, row.summary)
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}: {:.1} s", self.board.title, self.duration_s)?;
        self.warnings.iter().try_for_each(|warning| writeln!(out, "Warning: {warning}"))?;
        self.remarks.iter().try_for_each(|remark| writeln!(out, "{remark}"))?;
        self.analysis_rows.fmt(out)?;
        self.model_rows.fmt(out)?;
        self.write_metrics(out)?;
        self.write_processes(out)?;
        self.write_events(out)?;
        for (index, note) in self.notes.iter().enumerate() {
            let heading = if index == 0 { "\nNotes\n" } else { "" };
            writeln!(out, "{heading}{:>8.1} s  {}", note.time_s, printable(&note.text))?;
        }
        self.gpu.fmt(out)?;
        self.cpu_rows.fmt(out)
    }
}
