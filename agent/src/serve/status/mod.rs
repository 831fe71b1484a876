//! One look at the board. Serialised it is the JSON of `status`, whose keys are public; displayed it is the screen.

mod screen;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tegralens_common::memory_text;
use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::{Board, Container, Event, GapCause, Usage};

use crate::collect::sampler::{LatestValues, RecentGpuTime, Sampler, TrackedProcess};
use crate::host::clock::monotonic_ns;
use crate::host::files::Root;

/// What `status` prints.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub(crate) board: BoardStatus,
    pub(crate) metrics: BTreeMap<String, f64>,
    pub(crate) unavailable: BTreeMap<String, String>,
    /// The metrics that are worked out from a rule of thumb.
    estimates: Vec<String>,
    /// Why the memory figures differ, by metric.
    explanations: BTreeMap<String, String>,
    pub(crate) processes: Vec<ProcessStatus>,
    containers: Vec<ContainerStatus>,
    gpu_time: Option<GpuTimeStatus>,
    exited: Vec<ExitedStatus>,
    events: Vec<EventStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BoardStatus {
    name: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) module: Option<String>,
    pub(crate) soc: Option<String>,
    pub(crate) l4t: Option<String>,
    jetpack: Option<String>,
    pub(crate) power_mode: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct UsageStatus {
    gpu_bytes: Option<u64>,
    pub(crate) cpu_bytes: Option<u64>,
    mapped_bytes: Option<u64>,
    /// The share of one core.
    cpu_percent: Option<f64>,
    /// The estimated share of the time in which it kept the GPU busy.
    gpu_percent: Option<f64>,
}

/// What the processes' `gpu_percent` rest on. With the unattributed part, they add up to the load.
#[derive(Debug, Serialize, Deserialize)]
struct GpuTimeStatus {
    source: String,
    seconds: usize,
    load_percent: f64,
    unattributed_percent: f64,
}

impl GpuTimeStatus {
    fn of(time: &RecentGpuTime, processes: &[ProcessStatus]) -> Option<Self> {
        let (source, load_percent) = (time.source()?.name().to_owned(), time.load_percent()?);
        let attributed: f64 = processes.iter().filter_map(|process| process.usage.gpu_percent).sum();
        let unattributed_percent = (10.0 * (load_percent - attributed).max(0.0)).round() / 10.0;
        Some(Self { source, seconds: time.seconds(), load_percent, unattributed_percent })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ProcessStatus {
    pid: u32,
    name: String,
    user: Option<String>,
    command: Option<String>,
    container: Option<String>,
    ros_node: Option<String>,
    #[serde(flatten)]
    pub(crate) usage: UsageStatus,
    peak_gpu_bytes: Option<u64>,
    peak_cpu_bytes: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ContainerStatus {
    name: String,
    #[serde(flatten)]
    usage: UsageStatus,
}

#[derive(Debug, Serialize, Deserialize)]
struct ExitedStatus {
    age_s: f64,
    #[serde(flatten)]
    process: ProcessStatus,
}

#[derive(Debug, Serialize, Deserialize)]
struct EventStatus {
    age_s: f64,
    kind: String,
    count: u32,
    pid: Option<u32>,
    name: Option<String>,
    asked_bytes: Option<u64>,
    summary: String,
    detail: String,
}

impl Status {
    /// Reads the board under `root` without a running agent.
    pub fn sample(root: &Path) -> anyhow::Result<Self> {
        Ok(Self::of(&Sampler::sample_once(Arc::new(Root::new(root)))?))
    }

    pub(crate) fn of(latest: &LatestValues) -> Self {
        let (mut metrics, mut unavailable) = (BTreeMap::new(), BTreeMap::new());
        let mut gaps = BTreeMap::new();
        for (metric, raw) in latest.readings() {
            match raw {
                Ok(raw) => drop(metrics.insert(metric.name.clone(), metric.value_from_raw(*raw))),
                Err(gap) => {
                    unavailable.insert(metric.name.clone(), gap.to_string());
                    gaps.insert(metric.name.as_str(), gap.cause);
                }
            }
        }
        let value = |name: &str| metrics.get(name).copied();
        let answers = memory_text::answers(value).into_iter().map(|answer| (answer.metric, answer.why));
        let unexplained = memory_text::unexplained(value, |name| gaps.get(name).copied());
        let explanations = answers.chain([(Band::Unexplained.metric_name(), unexplained)]);

        let now_ns = monotonic_ns();
        let age_s = |time_ns: u64| (now_ns.saturating_sub(time_ns) / 1_000_000) as f64 / 1000.0;
        let processes = &latest.processes;
        let mut running: Vec<_> = processes.by_size().into_iter().map(ProcessStatus::from).collect();
        for ProcessStatus { pid, usage, .. } in &mut running {
            usage.gpu_percent = latest.gpu_time.percent_of(&|other| other == *pid);
        }
        let containers = processes.containers().into_iter().map(|Container { name, usage }| {
            let is_within = |pid| running.iter().any(|it| it.pid == pid && it.container.as_ref() == Some(&name));
            let usage = UsageStatus { gpu_percent: latest.gpu_time.percent_of(&is_within), ..usage.into() };
            ContainerStatus { name, usage }
        });
        let exited = processes
            .exited
            .iter()
            .map(|(time_ns, tracked)| ExitedStatus { age_s: age_s(*time_ns), process: tracked.into() });
        Self {
            board: latest.board.clone().into(),
            estimates: metric::ESTIMATES
                .iter()
                .copied()
                .filter(|name| metrics.contains_key(*name))
                .map(String::from)
                .collect(),
            explanations: explanations.map(|(name, why)| (name.to_owned(), why)).collect(),
            containers: containers.collect(),
            gpu_time: GpuTimeStatus::of(&latest.gpu_time, &running),
            processes: running,
            exited: exited.collect(),
            events: latest.events.iter().map(|(time_ns, event)| EventStatus::new(age_s(*time_ns), event)).collect(),
            metrics,
            unavailable,
        }
    }

    /// Why a metric has no value, with the particulars.
    pub(crate) fn gap(&self, name: &str) -> Option<(GapCause, &str)> {
        let (label, detail) = self.unavailable.get(name)?.split_once(": ")?;
        let causes = [GapCause::NotOnBoard, GapCause::NeedsRoot, GapCause::Asleep];
        Some((causes.into_iter().find(|cause| cause.to_string() == label).unwrap_or(GapCause::Failed), detail))
    }
}

impl From<Board> for BoardStatus {
    fn from(Board { name, model, module, soc, l4t, jetpack, power_mode, .. }: Board) -> Self {
        Self { name: Some(name).filter(|name| !name.is_empty()), model, module, soc, l4t, jetpack, power_mode }
    }
}

impl BoardStatus {
    pub(crate) fn title(&self) -> String {
        let Self { name, model, l4t, jetpack, power_mode, .. } = self.clone();
        Board { name: name.unwrap_or_default(), model, l4t, jetpack, power_mode, ..Board::default() }.title()
    }
}

impl From<Usage> for UsageStatus {
    fn from(Usage { gpu_bytes, cpu_bytes, mapped_bytes, cpu_load_permille }: Usage) -> Self {
        Self {
            gpu_bytes,
            cpu_bytes,
            mapped_bytes,
            cpu_percent: cpu_load_permille.map(|permille| f64::from(permille) / 10.0),
            gpu_percent: None,
        }
    }
}

impl From<&TrackedProcess> for ProcessStatus {
    fn from(TrackedProcess { process, peak_gpu_bytes, peak_cpu_bytes, .. }: &TrackedProcess) -> Self {
        let details = (*process.details).clone();
        Self {
            pid: process.pid,
            name: process.name.clone(),
            user: details.user,
            command: details.command,
            container: details.container,
            ros_node: details.ros_node,
            usage: process.usage.into(),
            peak_gpu_bytes: *peak_gpu_bytes,
            peak_cpu_bytes: *peak_cpu_bytes,
        }
    }
}

impl EventStatus {
    fn new(age_s: f64, event: &Event) -> Self {
        let (pid, name) = (event.pid(), event.name().map(str::to_owned));
        Self {
            age_s,
            kind: event.kind.clone(),
            count: event.count,
            pid,
            name,
            asked_bytes: event.asked_bytes,
            summary: event.title(),
            detail: event.detail.clone(),
        }
    }
}
