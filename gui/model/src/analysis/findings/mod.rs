//! What went wrong or is wasted, with the numbers that show it. A finding names no cause that the data cannot prove.

pub(super) mod allocations;
mod culprit;
pub(super) mod exhaustion;
mod finding;
pub(super) mod gpu_faults;
mod inferred_heat;
pub(super) mod kills;
pub(super) mod leaks;
pub(super) mod leftovers;
mod memory_at;
pub(super) mod slow_frames;
pub(super) mod starvation;
pub(super) mod throttling;
pub(super) mod waste;
mod wording;

pub use self::finding::{Culprit, Finding, FindingKind, Severity, Subject};

use self::finding::MAX_OF_A_KIND;
use super::evidence::Evidence;

/// All finders, in the order in which their findings are listed. A new finder is one line here.
///
/// A finder returns the findings of one kind together, and puts first those that matter most.
const FINDERS: &[fn(&Evidence) -> Vec<Finding>] = &[
    gpu_faults::find,
    kills::find,
    exhaustion::find,
    allocations::find,
    leaks::find,
    throttling::find,
    leftovers::find,
    starvation::find,
    slow_frames::find,
    waste::find,
];

/// Runs all finders. Returns the findings, and how many it left out.
pub(crate) fn find(evidence: &Evidence) -> (Vec<Finding>, usize) {
    let all: Vec<_> = FINDERS.iter().flat_map(|find| find(evidence)).collect();
    let kinds = all.chunk_by(|one, next| one.kind.name == next.kind.name);
    let listed: Vec<_> = kinds.flat_map(|kind| kind.iter().take(MAX_OF_A_KIND)).cloned().collect();
    let omitted = all.len() - listed.len();
    (listed, omitted)
}
