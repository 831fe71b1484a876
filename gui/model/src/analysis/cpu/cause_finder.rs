//! Chooses the usual frames that a late one is compared with, and has the samples around them at hand.

use std::ops::RangeInclusive;

use super::case::Case;
use super::thread_time::DecodedBatches;
use crate::analysis::cpu_cause::CpuVerdict;
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::{Delay, Loop};
use crate::analysis::units::SECOND_NS;

/// A late frame is compared with up to this many usual ones on either side, as far as they lie this near.
const NEIGHBOURS: usize = 20;
const NEAR_NS: i64 = 5 * SECOND_NS;

/// Of a longer delay only the start is looked at.
const LONGEST_NS: i64 = 10 * SECOND_NS;

/// Looks into the delays of one loop. That is quickest in order of time.
pub(crate) struct CauseFinder<'a> {
    evidence: &'a Evidence,
    program: &'a TracedProgram,
    of: &'a Loop,
    batches: DecodedBatches,
}

impl<'a> CauseFinder<'a> {
    /// Returns `None` for a program whose threads were never sampled.
    pub(crate) fn new(evidence: &'a Evidence, of: &'a Loop) -> Option<Self> {
        let program = evidence.program_of(of);
        program.cpu.has_samples().then(|| Self { evidence, program, of, batches: DecodedBatches::default() })
    }

    /// The same part of the frames around a delay that were on time, in order and apart.
    fn usual_spans_ns(&self, delay: &Delay, own_ns: &RangeInclusive<i64>) -> Vec<RangeInclusive<i64>> {
        let (frames, delays) = (&self.of.frames, &self.of.delays);
        let is_on_time = |index: &usize| {
            let later = &delays[delays.partition_point(|other| other.frame + 1 < *index)..];
            later.first().is_none_or(|other| other.frame > *index)
        };
        let indexes = delay.frame.saturating_sub(NEIGHBOURS).max(self.of.startup + 1)
            ..frames.len().min(delay.frame + NEIGHBOURS + 1);
        let (mut spans_ns, mut until_ns) = (Vec::new(), i64::MIN);
        for index in indexes.filter(is_on_time) {
            let (before, frame) = (&frames[index - 1], &frames[index]);
            let (from_ns, to_ns) =
                if delay.is_wait { (before.end_ns, frame.start_ns) } else { (frame.start_ns, frame.end_ns) };
            if from_ns >= own_ns.start() - NEAR_NS && to_ns <= own_ns.end() + NEAR_NS {
                let from_ns = from_ns.max(until_ns);
                until_ns = to_ns.max(from_ns);
                spans_ns.push(from_ns..=until_ns);
            }
        }
        spans_ns
    }

    pub(crate) fn explain(&mut self, delay: &Delay) -> CpuVerdict {
        const EARLIER: &str = "That was just before the frame, which then waited for the next beat.";

        let verdict = self.explain_span(delay);
        // Frames that are found without marks may have the loop's wait for its beat within them. The cause of a longer
        // one then lies before the frame.
        let Some(before) = delay.frame.checked_sub(1).filter(|_| verdict.may_be_wait_for_beat) else { return verdict };
        let usual_wait_ns = self.of.usual.interval_ns - self.of.usual.time_ns;
        let wait = Delay::of_wait(delay.frame, &self.of.frames[before..], usual_wait_ns, delay.kind);
        if wait.excess_ns() < delay.excess_ns() / 3 {
            return verdict;
        }
        let mut verdict = self.explain_span(&wait);
        if verdict.cause.is_some() {
            verdict.doubt = Some(verdict.doubt.map_or(EARLIER.into(), |doubt| format!("{EARLIER} {doubt}")));
        }
        verdict
    }

    fn explain_span(&mut self, delay: &Delay) -> CpuVerdict {
        let start_ns = *delay.span_ns.start();
        let own_ns = start_ns..=(*delay.span_ns.end()).min(start_ns + LONGEST_NS);
        let usual_ns = self.usual_spans_ns(delay, &own_ns);
        let first_ns = usual_ns.first().map_or(start_ns, |first| start_ns.min(*first.start()));
        let around_ns = first_ns..=*usual_ns.last().map_or(own_ns.end(), |last| last.end().max(own_ns.end()));
        self.batches.move_to(&self.program.cpu, &(first_ns - SECOND_NS..=*around_ns.end()));

        let idle_ns = match delay.is_wait {
            true => delay.excess_ns(),
            false => delay.excess_ns() - (self.of.frames[delay.frame].busy_ns as i64 - self.of.usual.busy_ns).max(0),
        };
        let case = Case {
            evidence: self.evidence,
            program: self.program,
            of: self.of,
            batches: &self.batches,
            needed_ns: idle_ns.min(LONGEST_NS) as f64 / 3.0,
            beat_ns: self.of.period_ns(delay.frame),
            is_wait: delay.is_wait,
            own_ns,
            usual_ns,
            around_ns,
        };
        case.verdict()
    }
}
