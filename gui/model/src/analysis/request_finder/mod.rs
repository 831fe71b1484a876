//! Finds a language model's requests among the steps that the store has cut, and says why it is not faster.

mod bounds;
mod ceiling;
mod summary;

use std::collections::BTreeMap;

use super::evidence::TracedProgram;
use super::request::{Request, Requests};
use crate::store::loops::StepRecord;

pub use self::ceiling::Ceiling;
pub use self::summary::RequestSummary;

/// Returns `None` for a program that runs no language model.
pub(super) fn find(program: &TracedProgram) -> Option<Requests> {
    let mut by_stream = BTreeMap::<u32, Vec<StepRecord>>::new();
    program.loop_detector.steps().into_iter().for_each(|step| by_stream.entry(step.stream).or_default().push(step));
    let mut all = Vec::new();
    for steps in by_stream.values() {
        all.extend(bounds::find(steps).into_iter().map(|it| Request::of(&steps[it.steps], it.has_prefill)));
    }
    Requests::new(program.index, &program.label, all)
}
