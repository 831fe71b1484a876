//! Works out findings, frame statistics, layers, requests, energy and comparisons. It works on [`Evidence`], a copy of the store, so that
//! the store never waits for it.

mod chart;
mod cpu;
mod cpu_cause;
mod energy;
mod evidence;
pub(crate) mod findings;
pub(crate) mod frame_figures;
mod gate;
mod known_verdicts;
mod layers;
mod loop_finder;
mod loops;
mod memory;
mod pace;
mod request;
mod request_finder;
mod summary;
#[cfg(test)]
mod tests;
mod units;

pub use chart::{Chart, ChartCurve, CurveRole};
pub use cpu::{FunctionTimes, Profile, ProfileNode, ProfileOptions, ThreadMoment};
pub use cpu_cause::{CpuCause, CpuCauseKind, Location};
pub use energy::{Energy, RailEnergy};
pub use evidence::Evidence;
pub use findings::{Culprit, Finding, FindingKind, Severity, Subject};
pub use gate::{
    Breaches, Budget, BudgetError, Change, Check, Comparison, Demands, Forbidden, Gate, JUDGED_NS, KernelChange,
    Outcome, Pair, Verdict,
};
pub use known_verdicts::KnownVerdicts;
pub use layers::{LayerRow, LayerSpan, LayerTable};
pub use loops::{FrameStatistics, Loop};
pub use pace::LoopPace;
pub use request::{Request, Requests};
pub use request_finder::{Ceiling, RequestSummary};
pub use summary::{Analysis, LoopMeasures, Measures};
