//! The figures of each single frame, for the exports.

use std::ops::RangeInclusive;

use super::energy::{EnergyMeter, share_of};
use super::evidence::Evidence;
use super::loops::{DelayKind, Loop};
use crate::store::loops::{FrameRecord, PAUSE_NS};

/// One frame of a loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameFigures {
    /// Its number, counted from 1.
    pub(crate) number: u64,
    pub(crate) start_ns: i64,
    pub(crate) time_ns: i64,
    /// The time since the start of the frame before, unless the trace has a hole there.
    pub(crate) interval_ns: Option<i64>,
    /// The sum of its kernels and copies.
    pub(crate) gpu_ns: i64,
    pub(crate) is_startup: bool,
    /// Whether it was slow or froze, or the wait before it did.
    pub(crate) is_late: bool,
    /// How many beats it cost, or `None` in a loop that runs free.
    pub(crate) dropped: Option<u64>,
    /// The loop's share of the energy from its start to that of the next frame.
    pub(crate) joules: Option<f64>,
}

/// Returns the frames that start in a span, in order.
pub(crate) fn frames_within<'a>(
    evidence: &'a Evidence,
    of: &'a Loop,
    range_ns: &RangeInclusive<i64>,
) -> impl Iterator<Item = FrameFigures> + use<'a> {
    // The first kernel may start before the first moment with data.
    let from_ns = if range_ns.start() <= evidence.span_ns.start() { i64::MIN } else { *range_ns.start() };
    let (meter, share) = (EnergyMeter::new(evidence, None), share_of(of, &evidence.loops, &[of.span_ns()]));
    let interval_before = |index: usize| {
        let frame = of.frames.get(index).filter(|frame| !frame.has(FrameRecord::FOLLOWS_HOLE))?;
        Some(frame.start_ns - of.frames[index.checked_sub(1)?].start_ns)
    };
    of.indexes_within(&(from_ns..=*range_ns.end())).map(move |index| {
        let frame = &of.frames[index];
        let later = &of.delays[of.delays.partition_point(|delay| delay.frame < index)..];
        let delays = later.iter().take_while(|delay| delay.frame == index);
        let pause_ns = of.usual.interval_ns.saturating_mul(10).max(PAUSE_NS);
        let joules = interval_before(index + 1).filter(|period_ns| *period_ns <= pause_ns).and_then(|period_ns| {
            let watts = meter.as_ref()?.total_watts(&(frame.start_ns..=frame.start_ns + period_ns))?;
            Some(share * watts * period_ns as f64 / 1e9)
        });
        FrameFigures {
            number: of.frame_number(index),
            start_ns: frame.start_ns,
            time_ns: frame.time_ns(),
            interval_ns: interval_before(index),
            gpu_ns: frame.busy_ns as i64,
            is_startup: index < of.startup,
            is_late: delays.clone().any(|delay| delay.kind == DelayKind::Slow || delay.is_freeze()),
            dropped: (of.has_beat() || evidence.deadline_ns.is_some()).then(|| delays.map(|delay| delay.dropped).sum()),
            joules,
        }
    })
}
