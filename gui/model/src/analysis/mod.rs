//! Works out findings, frame statistics, energy and comparisons. It works on [`Evidence`], a copy of the store, so that
//! the store never waits for it.

pub(crate) mod comparison;
mod energy;
mod evidence;
pub(crate) mod findings;
mod memory;
mod summary;
#[cfg(test)]
mod tests;
mod units;

pub use comparison::{Change, Comparison, KernelChange, Verdict};
pub use energy::{Energy, RailEnergy};
pub use evidence::Evidence;
pub use findings::{Culprit, Finding, FindingKind, Severity, Subject};
pub use summary::{Analysis, Measures, ProgramFrames};
