//! How fast the loops and the language models of running programs go at the moment, for views that follow a board.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::findings::{Finding, contention, freezes};
use super::loops::{DelayKind, FrameStatistics, Loop};
use super::request::Requests;
use super::summary::Analysis;
use super::units::SECOND_NS;

/// A pace is taken over this long, or over four frames of a slower loop.
const PACE_NS: i64 = 10 * SECOND_NS;

/// A finding that still goes on ends no longer ago than this, since the newest kernels are on their way.
const ONGOING_NS: i64 = 5 * SECOND_NS;

/// The pace of one loop.
#[derive(Clone, Debug)]
pub struct LoopPace {
    /// The loop.
    pub of: Arc<Loop>,
    /// Frames a second. It is zero for a loop that stands still.
    pub rate_hz: f64,
    /// The statistics of its newest frames, if it has had any.
    pub statistics: Option<FrameStatistics>,
}

impl Loop {
    /// Counts the frames that start in a span, and the beats that were missed by them if it has a beat.
    ///
    /// The counts of spans that follow each other add up. So a freeze counts only once the next frame has come.
    pub fn count_within(&self, range_ns: &RangeInclusive<i64>) -> (u64, Option<u64>) {
        let indexes = self.indexes_within(range_ns);
        let delays = self.delays.iter().filter(|it| indexes.contains(&it.frame) && it.kind != DelayKind::FinalFreeze);
        let dropped = delays.map(|delay| delay.dropped).sum();
        (indexes.len() as u64, (self.has_beat() || dropped > 0).then_some(dropped))
    }

    /// What tells it from its program's other loops. Unlike its number, this stays when another loop grows busier.
    pub fn identity(&self) -> String {
        format!("{:?} {:?}", self.range, self.streams.first())
    }
}

impl Requests {
    /// Counts the steps that end in a span.
    pub fn steps_within(&self, range_ns: &RangeInclusive<i64>) -> u64 {
        let steps = self.touching(range_ns).flat_map(|request| &request.frames);
        steps.filter(|step| range_ns.contains(&step.end_ns)).count() as u64
    }
}

impl Analysis {
    /// The span that it is about.
    pub fn span_ns(&self) -> &RangeInclusive<i64> {
        &self.evidence.span_ns
    }

    /// Returns the pace of each loop whose program still runs.
    pub fn paces(&self) -> Vec<LoopPace> {
        let now_ns = *self.span_ns().end();
        let pace = |of: &Arc<Loop>| {
            let range_ns = now_ns - PACE_NS.max(4 * of.usual.interval_ns.min(1 << 50))..=now_ns;
            let (statistics, is_silent) = (of.statistics(&range_ns, self.evidence.deadline_ns), self.is_silent(of));
            // Without its kernels, nothing is known of a loop.
            if is_silent && self.evidence.has_hole_in(self.evidence.program_of(of), &range_ns) {
                return None;
            }
            let rate_hz = statistics.and_then(|it| it.rate_hz).filter(|_| !is_silent).unwrap_or(0.0);
            Some(LoopPace { of: Arc::clone(of), rate_hz, statistics })
        };
        self.loops().iter().filter(|of| self.evidence.program_of(of).is_running).filter_map(pace).collect()
    }

    fn is_silent(&self, of: &Loop) -> bool {
        self.span_ns().end() - of.span_ns().end() > (2 * SECOND_NS).max(of.usual.interval_ns.saturating_mul(3))
    }

    /// Takes out what says that a loop stands still now. That is not known while its kernels are on their way.
    pub fn drop_final_freezes(&mut self) {
        let now_ns = *self.span_ns().end();
        self.findings.retain(|finding| finding.kind != freezes::FREEZE || *finding.span_ns.end() < now_ns);
    }

    /// Returns the loop that a finding is about.
    pub fn loop_of(&self, finding: &Finding) -> Option<&Loop> {
        let (pid, _) = finding.process.as_ref()?;
        let is_its =
            |of: &&Loop| Some(of.number) == finding.loop_number && self.evidence.program_of(of).pid == Some(*pid);
        self.loops().iter().map(Arc::as_ref).find(is_its)
    }

    /// Since when a loop has stood still or has had a rival for the GPU, if one still does.
    pub(crate) fn disturbed_since_ns(&self) -> Option<i64> {
        let lasting =
            self.findings.iter().filter(|it| [contention::GPU_CONTENTION, freezes::FREEZE].contains(&it.kind));
        let ongoing = lasting.filter(|finding| self.span_ns().end() - finding.span_ns.end() < ONGOING_NS);
        ongoing.map(|finding| *finding.span_ns.start()).min()
    }
}
