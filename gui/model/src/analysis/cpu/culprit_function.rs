//! Finds the functions in which a thread spent more time in a late frame than in usual ones.

use std::collections::BTreeMap;

use tegralens_protocol::{Function, Language, Origin, ThreadState};

use super::thread_time::{ThreadTime, WeightedStack};
use crate::analysis::cpu_cause::Location;

/// A function is blamed only if it has this much of the state's extra time. So at most one chain of calls is.
const LEAST_SHARE: f64 = 0.6;

/// A running thread is sampled about this often.
pub(super) const SAMPLE_PERIOD_NS: f64 = 5_000_000.0;

/// A function needs three samples, of which the outer ones may lie partly outside the frame.
pub(super) const LEAST_SAMPLED_NS: f64 = 2.4 * SAMPLE_PERIOD_NS;

/// Below this share of a state's time, its samples are too few to stand for all of it.
pub(super) const WELL_SAMPLED: f64 = 0.8;

/// A function is new if usual frames spend less than this share of its time in it.
const NEW_SHARE: f64 = 0.1;

/// One thread in a late frame, and in the same part of some usual frames.
pub(super) struct OwnAndUsual<'a> {
    pub(super) own: ThreadTime<'a>,
    pub(super) usual: ThreadTime<'a>,
    /// How many usual frames those are.
    pub(super) usual_frames: f64,
}

/// A function that has most of the extra time.
#[derive(Clone, Debug)]
pub(super) struct Suspect<'a> {
    pub(super) function: &'a Function,
    line: u32,
    pub(super) own_ns: f64,
    pub(super) usual_ns: f64,
}

impl Suspect<'_> {
    pub(super) fn is_new(&self) -> bool {
        self.usual_ns < NEW_SHARE * self.own_ns
    }

    pub(super) fn location(&self) -> Location {
        Location::of(self.function, self.line)
    }
}

impl<'a> OwnAndUsual<'a> {
    pub(super) fn usual_state_ns(&self, state: ThreadState) -> f64 {
        self.usual.state_ns(state) / self.usual_frames
    }

    pub(super) fn extra_ns(&self, state: ThreadState) -> f64 {
        self.own.state_ns(state) - self.usual_state_ns(state)
    }

    /// The time of some samples in the late frame, and in a usual one.
    pub(super) fn times_where(
        &self,
        language: Language,
        state: ThreadState,
        counts: impl Fn(&WeightedStack<'a>) -> bool,
    ) -> (f64, f64) {
        // The states are measured, so the samples are scaled to them. Where many of the late frame's are missing, that
        // would blame whatever happened to be sampled.
        let own_share =
            Some(self.own.sampled_share(language, state)).filter(|share| *share >= WELL_SAMPLED).unwrap_or(1.0);
        let usual_share = self.usual.sampled_share(language, state).max(0.01);
        let usual_ns = self.usual.sampled_ns(language, state, &counts) / usual_share / self.usual_frames;
        (self.own.sampled_ns(language, state, &counts) / own_share, usual_ns)
    }

    /// Returns the chain of calls that has most of `extra_ns`, the innermost first.
    pub(super) fn suspects(&self, language: Language, state: ThreadState, extra_ns: f64) -> Vec<Suspect<'a>> {
        let stacks = self.own.stacks(language, state);
        // For each function, its sampled time at each line. A recursion counts once, at its innermost line.
        let mut lines = BTreeMap::<&Function, BTreeMap<u32, f64>>::new();
        for stack in stacks.clone() {
            for (function, line) in BTreeMap::from_iter(stack.calls.iter().rev().copied()) {
                *lines.entry(function).or_default().entry(line).or_default() += stack.time_ns;
            }
        }
        let least_sampled_ns = if state == ThreadState::Running { LEAST_SAMPLED_NS } else { 0.0 };
        let suspect = |(function, lines): (&'a Function, BTreeMap<u32, f64>)| {
            let sampled_ns: f64 = lines.values().sum();
            (sampled_ns >= least_sampled_ns.max(extra_ns / 4.0) && function.name != Function::UNSEEN_CALLERS)
                .then_some(())?;
            let (own_ns, usual_ns) = self.times_where(language, state, |stack| stack.has(function));
            let (line, _) = lines.into_iter().max_by(|one, other| one.1.total_cmp(&other.1))?;
            (own_ns - usual_ns >= LEAST_SHARE * extra_ns)
                .then_some((function, Suspect { function, line, own_ns, usual_ns }))
        };
        let mut suspects: BTreeMap<_, _> = lines.into_iter().filter_map(suspect).collect();
        let fullest = stacks.max_by_key(|stack| suspects.keys().filter(|function| stack.has(function)).count());
        fullest.iter().flat_map(|stack| &stack.calls).filter_map(|(function, _)| suspects.remove(function)).collect()
    }
}

/// Of a chain of suspects, the index of the one to name: the program's innermost function, or else a library's.
pub(super) fn to_name(chain: &[Suspect<'_>]) -> Option<usize> {
    let is_entry = |function: &Function| function.name == "_start" || function.name.starts_with("__libc_start");
    let innermost = |fits: &dyn Fn(&Function) -> bool| chain.iter().position(|suspect| fits(suspect.function));
    innermost(&|it| it.origin == Origin::Program && !is_entry(it))
        .or_else(|| innermost(&|it| it.origin == Origin::Library && it.name != it.file))
        .or_else(|| innermost(&|it| it.origin == Origin::Library))
        .or_else(|| innermost(&|it| it.name != Function::GARBAGE_COLLECTION && it.name != it.file && !is_entry(it)))
}

/// Whether a function is one in which CUDA or OpenCL wait for the GPU.
pub(super) fn waits_for_gpu(function: &Function) -> bool {
    let name = function.name.as_str();
    name.starts_with("cu")
        && (name.contains("Synchronize") || name.starts_with("cudaMemcpy") || name.starts_with("cuMemcpy"))
        || ["clFinish", "clWaitForEvents", "clEnqueueRead", "clEnqueueMap"].iter().any(|start| name.starts_with(start))
}
