//! What went wrong or is wasted, with the numbers that show it. A finding names no cause that the data cannot prove.

pub(super) mod allocations;
pub(super) mod contention;
mod culprit;
pub(super) mod exhaustion;
mod finding;
mod frame_differences;
pub(super) mod freezes;
pub(super) mod gpu_faults;
mod inferred_heat;
pub(super) mod kills;
pub(super) mod leaks;
pub(super) mod leftovers;
mod memory_at;
pub(super) mod slow_frames;
mod slowdowns;
pub(super) mod starvation;
pub(super) mod throttling;
pub(super) mod waste;
mod wording;

pub use self::finding::{Culprit, Finding, FindingKind, Severity, Subject};

use self::finding::MAX_OF_A_KIND;
use super::evidence::Evidence;

type Finder = fn(&Evidence) -> Vec<Finding>;

/// All finders with the kinds that they find, in the order in which findings are listed. A new finder is one line here.
///
/// A finder returns the findings of one kind together, and puts first those that matter most.
const FINDERS: &[(Finder, &[FindingKind])] = &[
    (gpu_faults::find, &[gpu_faults::GPU_FAULT]),
    (kills::find, &[kills::OOM_KILL]),
    (exhaustion::find, &[exhaustion::MEMORY_EXHAUSTED]),
    (allocations::find, &[allocations::ALLOCATION_FAILED]),
    (leaks::find, &[leaks::MEMORY_LEAK]),
    (freezes::find, &[freezes::FREEZE]),
    (throttling::find, &[throttling::THERMAL_THROTTLE, throttling::OVER_CURRENT]),
    (contention::find, &[contention::GPU_CONTENTION]),
    (slow_frames::find, &[slow_frames::SLOW_FRAME]),
    (leftovers::find, &[leftovers::MEMORY_NOT_RETURNED]),
    (starvation::find, &[starvation::GPU_STARVED]),
    (waste::find, &[waste::TUNING_KERNELS, waste::AVOIDABLE_COPIES, waste::STACK_RESERVATION]),
];

/// Returns all kinds of findings.
pub(crate) fn kinds() -> impl Iterator<Item = &'static FindingKind> {
    FINDERS.iter().flat_map(|(_, kinds)| *kinds)
}

/// Runs all finders. Returns the findings, and how many it left out.
pub(crate) fn find(evidence: &Evidence) -> (Vec<Finding>, usize) {
    let all: Vec<_> = FINDERS.iter().flat_map(|(find, _)| find(evidence)).collect();
    let kinds = all.chunk_by(|one, next| one.kind.name == next.kind.name);
    let listed: Vec<_> = kinds.flat_map(|kind| kind.iter().take(MAX_OF_A_KIND)).cloned().collect();
    let omitted = all.len() - listed.len();
    (listed, omitted)
}
