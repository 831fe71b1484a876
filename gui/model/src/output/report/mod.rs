//! What `tegralens report` prints. Serialised it is the JSON, whose keys are public. As a document it is the text or the page.

mod analysis;
mod cpu_rows;
mod finding_row;
mod gpu_rows;
mod gpu_text;
pub(super) mod model_rows;
mod sections;

use std::collections::BTreeMap;

use serde::Serialize;
use tegralens_protocol::{Log, ProcessDetails, Usage, metric};

use super::document::{FindingBlock, Picture};
use crate::analysis::{Analysis, Chart, Evidence};
use crate::store::caveats::Losses;
use crate::store::processes::History;
use crate::store::{GpuShares, Store};
use analysis::AnalysisRows;
use cpu_rows::CpuRows;
use gpu_rows::GpuReport;
use model_rows::ModelRows;

pub use finding_row::FindingRow;
pub(super) use sections::count_of;

const ALL_TIME: std::ops::RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The summary of a store.
#[derive(Debug, Serialize)]
pub struct Report {
    complete: bool,
    started_at: Option<String>,
    ended_at: Option<String>,
    time_zone: Option<String>,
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
    /// The span in words.
    #[serde(skip)]
    range: String,
    /// The findings for people, the gravest first.
    #[serde(skip)]
    pub(super) finding_blocks: Vec<FindingBlock>,
    #[serde(skip)]
    holders_chart: Option<Picture>,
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
    at: Option<String>,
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
}

#[derive(Debug, Serialize)]
struct EventRow {
    at: Option<String>,
    #[serde(skip)]
    when: String,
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
    at: Option<String>,
    #[serde(skip)]
    when: String,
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
        let (at, when) =
            (|time_ns| store.clock().iso(time_ns), |time_ns| store.time_labels().moment(time_ns, 100_000_000));
        let notes = store.notes().iter().map(|(&time_ns, text)| NoteRow {
            at: at(time_ns),
            when: when(time_ns),
            time_s: seconds(time_ns),
            text: text.clone(),
        });
        let events = store.events().all().iter().map(|timed| {
            let (pid, name) = (timed.event.pid(), timed.event.name().map(str::to_owned));
            EventRow {
                at: at(timed.time_ns),
                when: when(timed.time_ns),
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
                at: at(*hole.range_ns.start()),
                from_s: seconds(*hole.range_ns.start()).max(0.0),
                to_s: seconds(*hole.range_ns.end()),
                counted: hole.lost,
                reason: hole.uncounted.as_deref().map(str::to_owned),
            })
        });
        let analysis = Analysis::of(Evidence::of(store));
        let ends_ns = store.covered_ns();
        let at_end = |time_ns: &i64| Some(at(*time_ns)?.replace(".000", ""));
        Self {
            started_at: ends_ns.as_ref().and_then(|it| at_end(it.start())),
            ended_at: ends_ns.as_ref().and_then(|it| at_end(it.end())),
            time_zone: store.clock().zone_id().map(str::to_owned),
            range: ends_ns
                .filter(|it| store.time_labels().is_time_of_day(*it.end()))
                .map(|it| store.time_labels().range(&it))
                .unwrap_or_default(),
            finding_blocks: analysis.by_severity().into_iter().map(|it| FindingBlock::new(&analysis, it)).collect(),
            holders_chart: Chart::of_holders(&analysis.evidence).map(|chart| Picture::new(chart, &store.time_labels())),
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
}
