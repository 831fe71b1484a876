//! `tegralens-agent doctor`: says of each source whether it works, and if not, why and how to fix it.

use std::collections::BTreeMap;
use std::fmt;

use tegralens_common::cpu_rights::{self, CpuRights, Filter};
use tegralens_common::text::{printable, wrapped};
use tegralens_common::tracing_text::has_nvgpu;
use tegralens_protocol::GapCause;
use tegralens_protocol::metric::{COUNTERS_RATE, GPU_UNATTRIBUTED};

use crate::host::tracing_support::TracingSupport;
use crate::serve::status::Status;

/// Each source's name, and how the names of its metrics start. A metric belongs to the first that fits.
const SOURCES: [(&str, &[&str]); 21] = [
    ("GPU memory", &["gpu.memory"]),
    ("GPU memory by process", &["gpu.holders"]),
    ("GPU page pool", &["memory.ledger.gpu_pool"]),
    ("What CUDA would say", &["memory.ledger.gpu", "memory.cuda_used", "memory.gpu_headroom"]),
    ("CMA", &["memory.cma"]),
    ("Free blocks", &["memory.largest"]),
    ("Memory pressure", &["memory.pressure", "memory.reclaim_stalls", "swap.in", "swap.out"]),
    ("zram", &["memory.ledger.zram", "zram."]),
    ("RAM and swap", &["memory.", "swap."]),
    ("Processes", &["process."]),
    ("Kernel log", &["kernel_log."]),
    ("CPU", &["cpu."]),
    ("GPU load and clock", &["gpu.load", "gpu.clock"]),
    ("Memory controller", &["emc."]),
    ("Engines", &["engine."]),
    ("Power rails", &["power."]),
    ("Temperatures", &["temperature."]),
    ("Throttling", &["throttle."]),
    ("Over-current counts", &["over_current."]),
    ("Fan", &["fan."]),
    ("Disk and network", &["disk.", "network."]),
];

const COLUMNS: usize = 100;

struct Check {
    source: &'static str,
    verdict: String,
    notes: Vec<String>,
}

/// What `doctor` prints.
pub(crate) struct Diagnosis {
    title: String,
    checks: Vec<Check>,
    needs_root: bool,
    /// Whether the running agent has read the sources, and not this process.
    is_agents: bool,
}

impl Diagnosis {
    /// Judges the sources by what they gave.
    pub(crate) fn of(status: &Status, is_agents: bool, support: &TracingSupport) -> Self {
        let source_of =
            |name: &str| SOURCES.iter().position(|(_, starts)| starts.iter().any(|start| name.starts_with(start)));
        let checks = SOURCES.iter().enumerate().map(|(index, (source, _))| {
            // Stock kernels lack this figure, and the counts of stalls and swapping stand in for it.
            let is_stood_in_for = |name: &str| name == "memory.pressure" && status.metrics.contains_key("swap.out");
            let is_its = |name: &&String| source_of(name) == Some(index) && !is_stood_in_for(name);
            let gaps =
                status.unavailable.keys().filter(is_its).filter_map(|name| Some((name.as_str(), status.gap(name)?)));
            Check::of(source, status.metrics.keys().filter(is_its).count(), gaps.collect())
        });
        let mut checks: Vec<_> = identity(status)
            .into_iter()
            .chain(checks)
            .chain([
                tracing(support),
                opencl(support),
                cpu_sampling(support),
                gpu_time(status, support),
                counters(status),
            ])
            .collect();

        let unseen = status.processes.iter().filter(|process| process.usage.cpu_bytes.is_none()).count();
        if let Some(check) = checks.iter_mut().find(|check| check.source == "GPU memory by process" && unseen > 0) {
            check.notes.push(format!(
                "{unseen} of its holders are gone or cannot be seen from here; in a container, add `--pid=host`"
            ));
        }
        let needs_root =
            status.unavailable.keys().any(|name| matches!(status.gap(name), Some((GapCause::NeedsRoot, _))));
        Self { title: status.board.title(), checks, needs_root, is_agents }
    }
}

impl Check {
    fn of(source: &'static str, readings: usize, gaps: Vec<(&str, (GapCause, &str))>) -> Self {
        // A part that is switched off has a source that works.
        let (asleep, missing): (Vec<_>, Vec<_>) =
            gaps.into_iter().partition(|(_, (cause, _))| *cause == GapCause::Asleep);
        let has = |wanted| missing.iter().any(|(_, (cause, _))| *cause == wanted);
        let verdict = match [GapCause::Failed, GapCause::NeedsRoot].into_iter().find(|&cause| has(cause)) {
            Some(cause) => cause.to_string(),
            None if readings + asleep.len() == 0 => GapCause::NotOnBoard.to_string(),
            None if missing.is_empty() => "working".to_owned(),
            None => "working in part".to_owned(),
        };
        let mut names_by_reason = BTreeMap::<_, Vec<_>>::new();
        missing.iter().for_each(|(name, (_, reason))| names_by_reason.entry(*reason).or_default().push(*name));
        let is_all = readings + asleep.len() == 0 && names_by_reason.len() == 1;
        let notes = names_by_reason
            .into_iter()
            .map(|(reason, names)| if is_all { reason.to_owned() } else { format!("{}: {reason}", names.join(", ")) });
        let nothing = (readings + asleep.len() + missing.len() == 0)
            .then(|| "nothing in /proc or /sys gives a reading of it".to_owned());
        Self { source, verdict, notes: notes.chain(nothing).collect() }
    }
}

fn tracing(support: &TracingSupport) -> Check {
    let verdict = match (&support.library, support.lacks_privilege) {
        (Err(_), _) => "no libcupti".to_owned(),
        (Ok(_), true) => GapCause::NeedsRoot.to_string(),
        (Ok(library), false) => format!("working: {}", library.display()),
    };
    let notes = support.library.clone().err().into_iter().chain(support.privilege_problem().map(String::from));
    Check { source: "Kernel tracing", verdict, notes: notes.collect() }
}

fn gpu_time(status: &Status, support: &TracingSupport) -> Check {
    const HOW: &str = "it keeps the GPU awake. The window turns it on for a while; for good, `serve --gpu-time` does, or \
                       for the service `sudo tegralens-agent install --set gpu-time=on`";

    let (verdict, note) = match status.gap(GPU_UNATTRIBUTED) {
        _ if status.metrics.contains_key(GPU_UNATTRIBUTED) => ("working".to_owned(), None),
        Some((cause, detail)) if cause != GapCause::Asleep => (cause.to_string(), Some(detail)),
        _ if support.has_switch_trace => ("off".to_owned(), Some(HOW)),
        _ if has_nvgpu(status.board.soc.as_deref()) => {
            (GapCause::NotOnBoard.to_string(), Some("there is no /dev/nvhost-ctxsw-gpu"))
        }
        _ => ("not seen yet".to_owned(), Some("it comes from NVML, once a process has kept the GPU busy for a second")),
    };
    Check { source: "GPU time by process", verdict, notes: Vec::from_iter(note.map(String::from)) }
}

fn cpu_sampling(support: &TracingSupport) -> Check {
    const FIX: &str = "Start the program with `run --sudo`, or let every user see all processes' activity with \
                       `sudo sysctl kernel.perf_event_paranoid=0`.";

    let (verdict, notes) = match support.cpu_rights {
        Some(CpuRights::All) => ("working", Vec::new()),
        Some(rights) => {
            let fix = match support.filter {
                Filter::Absent => FIX,
                Filter::OfContainer => cpu_rights::CONTAINER_FIX,
                Filter::Unknown => cpu_rights::FILTER_REASON,
            };
            ("working in part", vec![rights.lacks(), fix])
        }
        None => ("working in part", vec![CpuRights::ProcOnly.lacks(), "This kernel has none."]),
    };
    let note = Some(notes.join(" ")).filter(|note| !note.is_empty());
    Check { source: "CPU sampling", verdict: verdict.to_owned(), notes: Vec::from_iter(note) }
}

fn counters(status: &Status) -> Check {
    let (verdict, note) = match (status.metrics.get(COUNTERS_RATE), status.gap(COUNTERS_RATE)) {
        (Some(rate_hz), _) => (format!("working: {rate_hz} samples a second"), None),
        (_, Some((GapCause::Asleep, _))) => ("starting".to_owned(), None),
        (_, Some((cause, detail))) => (cause.to_string(), Some(detail)),
        _ => (
            "off".to_owned(),
            Some(
                "`serve --counters` turns them on, or for the service `sudo tegralens-agent install --set counters=on`",
            ),
        ),
    };
    Check { source: "Hardware counters", verdict, notes: Vec::from_iter(note.map(String::from)) }
}

fn opencl(support: &TracingSupport) -> Check {
    let (verdict, note) = match &support.opencl_loader {
        None => ("no OpenCL".to_owned(), None),
        Some(Ok(loader)) => (format!("working: {}", loader.display()), None),
        Some(Err(problem)) => ("no layer support".to_owned(), Some(problem.clone())),
    };
    Check { source: "OpenCL tracing", verdict, notes: Vec::from_iter(note) }
}

fn identity(status: &Status) -> [Check; 3] {
    let board = &status.board;
    let hardware: Vec<_> =
        [&board.soc, &board.module, &board.model].into_iter().flatten().map(String::as_str).collect();
    [
        (
            "Board",
            (!hardware.is_empty()).then(|| hardware.join(", ")),
            "there is no /proc/device-tree; on a Jetson, give a container `--security-opt systempaths=unconfined`",
        ),
        (
            "L4T release",
            board.l4t.clone(),
            "there is no readable /etc/nv_tegra_release; on a Jetson, give a container `-v /etc/nv_tegra_release:/etc/nv_tegra_release:ro`",
        ),
        (
            "Power mode",
            board.power_mode.clone(),
            "/var/lib/nvpmodel/status names none; on a Jetson, choose one with `sudo nvpmodel -m ID`",
        ),
    ]
    .map(|(source, found, fix)| match found {
        Some(found) => Check { source, verdict: format!("working: {found}"), notes: Vec::new() },
        None => Check { source, verdict: "unknown".to_owned(), notes: vec![fix.to_owned()] },
    })
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}{}\n", self.title, if self.is_agents { ", as the running agent reads it" } else { "" })?;
        for Check { source, verdict, notes } in &self.checks {
            writeln!(out, "{source:<23}{}", printable(verdict))?;
            for note in notes.iter().map(|note| printable(note)) {
                // A command stays on one line, so that it can be copied.
                let pieces = note.split('`').enumerate();
                let words: Vec<_> = pieces
                    .flat_map(|(index, piece)| {
                        if index % 2 == 1 {
                            vec![format!("`{piece}`")]
                        } else {
                            piece.split_whitespace().map(String::from).collect()
                        }
                    })
                    .collect();
                writeln!(out, "{}", wrapped("    ", words.iter().map(String::as_str), " ", COLUMNS))?;
            }
        }
        if self.needs_root {
            writeln!(
                out,
                "\nFor what needs root, run this with sudo. The service may read it: `sudo tegralens-agent install`."
            )?;
        }
        Ok(())
    }
}
