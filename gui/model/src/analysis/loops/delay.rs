//! A frame that came late, and whether that is a fault.

use std::ops::RangeInclusive;

use crate::store::loops::{FrameRecord, OwnAndUsual};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DelayKind {
    Slow,
    Freeze,
    /// The loop stood still from its last frame on.
    FinalFreeze,
    /// It missed a beat, but kept the deadline that the user gave.
    WithinDeadline,
    /// It comes at the same point of each round, as an epoch's evaluation does.
    Recurring,
    /// The program did something else, or waited for a request.
    Pause,
}

#[derive(Clone, Debug)]
pub(crate) struct Delay {
    /// The index of the frame that took long, or that began late.
    pub(crate) frame: usize,
    /// Whether it was the wait before the frame that was long.
    pub(crate) is_wait: bool,
    /// The span of the frame, or of that wait.
    pub(crate) span_ns: RangeInclusive<i64>,
    pub(crate) time_ns: OwnAndUsual,
    /// How many beats it cost.
    pub(crate) dropped: u64,
    pub(crate) kind: DelayKind,
}

impl Delay {
    pub(crate) fn of_frame(index: usize, frame: &FrameRecord, usual_ns: i64, kind: DelayKind) -> Self {
        let time_ns = OwnAndUsual { own: frame.time_ns(), usual: usual_ns };
        Self { frame: index, is_wait: false, span_ns: frame.start_ns..=frame.end_ns, time_ns, dropped: 0, kind }
    }

    /// `pair` begins with the frame before the late one.
    pub(crate) fn of_wait(index: usize, pair: &[FrameRecord], usual_ns: i64, kind: DelayKind) -> Self {
        let span_ns = pair[0].end_ns.min(pair[1].start_ns)..=pair[1].start_ns;
        let time_ns = OwnAndUsual { own: span_ns.end() - span_ns.start(), usual: usual_ns };
        Self { frame: index, is_wait: true, span_ns, time_ns, dropped: 0, kind }
    }

    pub(crate) fn excess_ns(&self) -> i64 {
        self.time_ns.excess().max(0)
    }

    pub(crate) fn is_freeze(&self) -> bool {
        matches!(self.kind, DelayKind::Freeze | DelayKind::FinalFreeze)
    }
}
