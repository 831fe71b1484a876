//! What went wrong or is wasted, with the numbers that show it. A finding names no cause that the data cannot prove.

mod failures;
mod leaks;
mod leftovers;
mod slow_frames;
mod starvation;
mod throttling;
mod waste;

use std::ops::RangeInclusive;

use tegralens_protocol::metric::BYTES;
use tegralens_protocol::text::{duration, printable, quantity};
use tegralens_protocol::{Process, event};

use crate::Evidence;

/// More of one kind would bury the others.
const MAX_OF_A_KIND: usize = 20;

const SECOND_NS: i64 = 1_000_000_000;
const MIB: f64 = (1 << 20) as f64;

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "`title` says what each is")]
pub enum FindingKind {
    OomKill,
    AllocationFailed,
    MemoryLeak,
    ThermalThrottle,
    OverCurrent,
    MemoryNotReturned,
    GpuStarved,
    SlowFrame,
    TuningKernels,
    AvoidableCopies,
    StackReservation,
}

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Something has failed.
    Failure,
    /// Something is slow, or will fail.
    Warning,
    /// Something could be saved.
    Hint,
}

/// Which tracks show a finding's evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the window's views")]
pub enum Subject {
    Memory,
    Kernels,
    Power,
}

impl FindingKind {
    fn facts(self) -> (&'static str, &'static str, Severity, Subject) {
        use Severity::{Failure, Hint, Warning};
        use Subject::{Kernels, Memory, Power};

        match self {
            Self::OomKill => (event::OOM_KILL, "Killed for lack of memory", Failure, Memory),
            Self::AllocationFailed => (event::ALLOCATION_FAILED, "An allocation failed", Failure, Memory),
            Self::MemoryLeak => ("memory_leak", "Memory leak", Warning, Memory),
            Self::ThermalThrottle => (event::THERMAL_THROTTLE, "Throttled for heat", Warning, Power),
            Self::OverCurrent => (event::OVER_CURRENT, "Over-current", Warning, Power),
            Self::MemoryNotReturned => ("memory_not_returned", "Memory not returned", Warning, Memory),
            Self::GpuStarved => ("gpu_starved", "The GPU waits on the CPU", Warning, Kernels),
            Self::SlowFrame => ("slow_frame", "Slow frame", Warning, Kernels),
            Self::TuningKernels => ("tuning_kernels", "Autotuning", Hint, Kernels),
            Self::AvoidableCopies => ("avoidable_copies", "Avoidable copies", Hint, Kernels),
            Self::StackReservation => ("stack_reservation", "Stack reservation", Hint, Kernels),
        }
    }

    /// As JSON writes it.
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// For a heading.
    pub fn title(self) -> &'static str {
        self.facts().1
    }

    /// How much it matters.
    pub fn severity(self) -> Severity {
        self.facts().2
    }

    /// Where its evidence is.
    pub fn subject(self) -> Subject {
        self.facts().3
    }
}

/// One finding. Its texts are safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// What sort it is.
    pub kind: FindingKind,
    /// When it happened.
    pub span_ns: RangeInclusive<i64>,
    /// The pid and the name of the process that it is about.
    pub process: Option<(u32, String)>,
    /// One sentence, with its numbers.
    pub summary: String,
    /// What to try.
    pub advice: String,
    /// What it rests on: a label and a text for each fact.
    pub evidence: Vec<(&'static str, String)>,
    /// Its main numbers for a program to read, each by a name that ends in its unit.
    pub figures: Vec<(&'static str, f64)>,
    /// Of a failure: the time of the reading that its ledger is of.
    pub moment_ns: Option<i64>,
}

impl Finding {
    fn new(kind: FindingKind, span_ns: RangeInclusive<i64>, summary: String, advice: impl Into<String>) -> Self {
        let (process, evidence, figures, moment_ns) = Default::default();
        Self { kind, span_ns, process, summary, advice: advice.into(), evidence, figures, moment_ns }
    }

    /// The span to look at. That of a failure begins well before the reading that its ledger is of, and ends after the failure,
    /// so that a recording that is saved of it has the same finding.
    pub fn shown_ns(&self) -> RangeInclusive<i64> {
        self.moment_ns
            .map_or(self.span_ns.clone(), |moment_ns| moment_ns - 10 * SECOND_NS..=self.span_ns.end() + 2 * SECOND_NS)
    }

    fn about(self, pid: Option<u32>, name: &str) -> Self {
        Self { process: pid.map(|pid| (pid, name.to_owned())), ..self }
    }

    fn with_fact(mut self, label: &'static str, text: impl Into<Option<String>>) -> Self {
        self.evidence.extend(text.into().map(|text| (label, text)));
        self
    }

    fn with_figure(mut self, name: &'static str, value: impl Into<Option<f64>>) -> Self {
        self.figures.extend(value.into().filter(|value| value.is_finite()).map(|value| (name, value)));
        self
    }
}

/// Gives them, and how many it left out.
pub(crate) fn find(evidence: &Evidence) -> (Vec<Finding>, usize) {
    let finders: [fn(&Evidence) -> Vec<Finding>; 7] = [
        failures::find,
        leaks::find,
        leftovers::find,
        throttling::find,
        starvation::find,
        slow_frames::find,
        waste::find,
    ];
    let mut all: Vec<_> = finders.into_iter().flat_map(|find| find(evidence)).collect();
    // Within a kind, each finder has put first what matters most.
    all.sort_by_key(|finding| finding.kind);
    let kinds = all.chunk_by(|one, next| one.kind == next.kind);
    let listed: Vec<_> = kinds.flat_map(|kind| kind.iter().take(MAX_OF_A_KIND)).cloned().collect();
    let omitted = all.len() - listed.len();
    (listed, omitted)
}

fn size(bytes: f64) -> String {
    quantity(bytes, BYTES)
}

fn time(duration_ns: i64) -> String {
    duration(duration_ns as f64)
}

fn length_ns(span_ns: &RangeInclusive<i64>) -> i64 {
    span_ns.end() - span_ns.start()
}

fn percent(part: f64, whole: f64) -> f64 {
    100.0 * part / whole.max(1.0)
}

fn label(pid: u32, name: &str) -> String {
    format!("{} ({pid})", printable(name))
}

fn label_of(process: &Process) -> String {
    let container = process.details.container.as_ref().map(|name| format!(" in {}", printable(name)));
    label(process.pid, &process.name) + &container.unwrap_or_default()
}

/// `a`, `a and b`, `a, b and c`.
fn listed(items: impl IntoIterator<Item = String>) -> Option<String> {
    let mut items: Vec<_> = items.into_iter().collect();
    let last = items.pop()?;
    Some(if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) })
}
