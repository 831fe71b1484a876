//! Finds the spans in which a program's same work took longer than at other times, whatever the cause.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::Loop;
use crate::analysis::units::SECOND_NS;
use crate::clock::length_ns;
use crate::store::loops::{FrameRecord, sampled};

/// Kernels vary by less than this without a cause.
pub(super) const SLOWER_KERNELS: f64 = 1.2;
const LEAST_BUSY_EXCESS_NS: f64 = 50_000.0;

/// Kernels that are much shorter than a turn on the GPU are seldom interrupted. They wait for their turn instead, which
/// only the frame's time shows.
const SLOWER_FRAMES: f64 = 1.5;
const LEAST_TIME_EXCESS_NS: f64 = 1_000_000.0;

const MIN_FRAMES: usize = 5;
const MIN_LENGTH_NS: i64 = SECOND_NS / 4;
const MAX_PAUSE_NS: i64 = SECOND_NS / 2;

/// A span in which the same work took longer.
#[derive(Clone, Debug)]
pub(super) struct Slowdown<'a> {
    /// The loop, unless the work has no frames that can be compared.
    pub(super) of: Option<&'a Loop>,
    pub(super) span_ns: RangeInclusive<i64>,
    /// How many frames or seconds were slow.
    pub(super) count: usize,
    /// The time that their kernels took, and would have taken.
    pub(super) busy_ns: [f64; 2],
    /// The same for the frames' times.
    pub(super) time_ns: [f64; 2],
}

impl Slowdown<'_> {
    pub(super) fn kernel_factor(&self) -> f64 {
        self.busy_ns[0] / self.busy_ns[1].max(1.0)
    }

    pub(super) fn frame_factor(&self) -> f64 {
        self.time_ns[0] / self.time_ns[1].max(1.0)
    }
}

/// Returns a program's slowdowns. Those of its loops do not overlap, and the busier loop's are kept.
pub(super) fn of<'a>(evidence: &'a Evidence, program: &TracedProgram) -> Vec<Slowdown<'a>> {
    let (mut found, mut has_frames) = (Vec::<Slowdown<'a>>::new(), false);
    for of_loop in evidence.loops_of(program).filter_map(of_frames) {
        has_frames = true;
        let is_new = |new: &Slowdown<'_>| {
            found.iter().all(|it| it.span_ns.end() < new.span_ns.start() || new.span_ns.end() < it.span_ns.start())
        };
        let new: Vec<_> = of_loop.into_iter().filter(is_new).collect();
        found.extend(new);
    }
    if has_frames { found } else { of_seconds(program) }
}

/// Returns the value that a tenth stay below, if there are enough to tell. A rival may run for most of the time.
fn undisturbed(mut values: Vec<f64>, least_count: usize) -> Option<f64> {
    let rank = Some(values.len()).filter(|count| *count >= least_count)? / 10;
    Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// Compares frames of the same shape, so that a larger input is no slowdown. Returns `None` if few frames are alike.
fn of_frames(of: &Loop) -> Option<Vec<Slowdown<'_>>> {
    const SAMPLED_FRAMES: usize = 1 << 14;

    let (frames, mut by_shape) = (of.steady(), HashMap::<u16, Vec<&FrameRecord>>::default());
    let sample = sampled(frames.len(), SAMPLED_FRAMES).map(|index| &frames[index]);
    let sampled_count = sample.len();
    sample.for_each(|frame| by_shape.entry(frame.shape).or_default().push(frame));
    by_shape.retain(|_, frames| frames.len() >= 2 * MIN_FRAMES && frames[0].busy_ns > 0.0);
    if by_shape.values().map(Vec::len).sum::<usize>() * 2 < sampled_count {
        return None;
    }
    let figures = |frame: &FrameRecord| [f64::from(frame.busy_ns), frame.time_ns() as f64];
    let expected = |frames: &[&FrameRecord]| {
        [0, 1].map(|figure| undisturbed(frames.iter().map(|frame| figures(frame)[figure]).collect(), 1).unwrap_or(0.0))
    };
    let expected: HashMap<_, _> = by_shape.iter().map(|(shape, frames)| (*shape, expected(frames))).collect();

    let slow = frames.iter().filter_map(|frame| {
        let ([busy_ns, time_ns], [usual_busy_ns, usual_time_ns]) = (figures(frame), *expected.get(&frame.shape)?);
        let is_slow = busy_ns >= (SLOWER_KERNELS * usual_busy_ns).max(usual_busy_ns + LEAST_BUSY_EXCESS_NS)
            || time_ns >= (SLOWER_FRAMES * usual_time_ns).max(usual_time_ns + LEAST_TIME_EXCESS_NS);
        let (busy_ns, time_ns) = ([busy_ns, usual_busy_ns], [time_ns, usual_time_ns]);
        is_slow.then_some(Slowdown { of: Some(of), span_ns: frame.start_ns..=frame.end_ns, count: 1, busy_ns, time_ns })
    });
    // One slow frame now and then must not lengthen a span.
    let mut found = joined(slow, of.usual.interval_ns.saturating_mul(4));
    found.retain(|it| it.count >= 3);
    let mut found = joined(found.into_iter(), MAX_PAUSE_NS.max(of.usual.interval_ns.saturating_mul(4)));
    found.retain(|it| it.count >= MIN_FRAMES && length_ns(&it.span_ns) >= MIN_LENGTH_NS);
    found.retain(|it| it.count * 3 >= of.indexes_within(&it.span_ns).len());
    Some(found)
}

/// Compares the heaviest kernels of each second with the same kernels in the same shapes in other seconds.
fn of_seconds<'a>(program: &TracedProgram) -> Vec<Slowdown<'a>> {
    const MIN_SECONDS: usize = 3;

    let (slices, mut means_ns) = (program.loop_detector.slices(), HashMap::<u64, Vec<f64>>::default());
    for (key, work) in slices.iter().flat_map(|slice| &slice.heaviest) {
        means_ns.entry(*key).or_default().push(work.total_ns as f64 / work.count as f64);
    }
    let usual_ns: HashMap<_, _> =
        means_ns.into_iter().filter_map(|(key, means_ns)| Some((key, undisturbed(means_ns, MIN_SECONDS)?))).collect();
    let slow = slices.iter().filter_map(|slice| {
        let known = slice
            .heaviest
            .iter()
            .filter_map(|(key, work)| Some([work.total_ns as f64, usual_ns.get(key)? * work.count as f64]));
        let busy_ns = known.reduce(|sum, more| [sum[0] + more[0], sum[1] + more[1]])?;
        let is_slow = busy_ns[0] >= (SLOWER_KERNELS * busy_ns[1]).max(busy_ns[1] + LEAST_TIME_EXCESS_NS);
        is_slow.then_some(Slowdown {
            of: None,
            span_ns: slice.start_ns..=slice.end_ns,
            count: 1,
            busy_ns,
            time_ns: [0.0; 2],
        })
    });
    joined(slow, MAX_PAUSE_NS).into_iter().filter(|it| length_ns(&it.span_ns) >= MIN_LENGTH_NS).collect()
}

fn joined<'a>(slow: impl Iterator<Item = Slowdown<'a>>, pause_ns: i64) -> Vec<Slowdown<'a>> {
    let mut all: Vec<Slowdown<'a>> = Vec::new();
    for next in slow {
        let Some(last) = all.last_mut().filter(|last| next.span_ns.start() - last.span_ns.end() <= pause_ns) else {
            all.push(next);
            continue;
        };
        (last.span_ns, last.count) = (*last.span_ns.start()..=*next.span_ns.end(), last.count + next.count);
        for side in 0..2 {
            last.busy_ns[side] += next.busy_ns[side];
            last.time_ns[side] += next.time_ns[side];
        }
    }
    all
}
