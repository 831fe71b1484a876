//! One late frame, with the spans of time that it is compared with.

use std::ops::RangeInclusive;

use super::culprit_function::OwnAndUsual;
use super::thread_time::DecodedBatches;
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::Loop;

/// One delay, with the batches around it at hand.
pub(super) struct Case<'a> {
    pub(super) evidence: &'a Evidence,
    pub(super) program: &'a TracedProgram,
    pub(super) of: &'a Loop,
    pub(super) batches: &'a DecodedBatches,
    pub(super) own_ns: RangeInclusive<i64>,
    pub(super) usual_ns: Vec<RangeInclusive<i64>>,
    /// From the first of all those spans to the last.
    pub(super) around_ns: RangeInclusive<i64>,
    /// How much extra time a cause must have.
    pub(super) needed_ns: f64,
    /// The period of the loop's beat, if it has one.
    pub(super) beat_ns: Option<f64>,
    /// Whether the delay is a wait between two frames.
    pub(super) is_wait: bool,
}

pub(super) fn length_ns(span_ns: &RangeInclusive<i64>) -> f64 {
    (span_ns.end() - span_ns.start()) as f64
}

impl<'a> Case<'a> {
    /// Returns `None` for a thread that was not sampled for most of the delay.
    pub(super) fn times_of(&self, thread: u32) -> Option<OwnAndUsual<'a>> {
        let batches = self.batches;
        let own = batches.time_of(thread, std::slice::from_ref(&self.own_ns));
        // The newest second of a program that runs has not arrived.
        let length = length_ns(&self.own_ns);
        (own.covered_ns() >= (0.8 * length).min((length - 1.5e9).max(0.25e9))).then_some(())?;
        let usual = batches.time_of(thread, &self.usual_ns);
        let all_ns: f64 = self.usual_ns.iter().map(length_ns).sum();
        let share = if all_ns > 0.0 { usual.covered_ns() / all_ns } else { 1.0 };
        Some(OwnAndUsual { own, usual, usual_frames: (share * self.usual_ns.len() as f64).max(0.001) })
    }
}
