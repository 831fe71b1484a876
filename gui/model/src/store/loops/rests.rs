//! Finds frames from the rests between them, where nothing comes just once in a frame or a part of it repeats: a
//! camera that runs one kernel twenty times, or a classifier on each crop.

use std::ops::Range;

use super::window::{ExecutionWindow, REST_NS, median};

const MIN_FRAMES: usize = 8;

/// Bursts that come more slowly are requests or batches, whose steps are the frames.
const MAX_PERIOD_NS: i64 = 260_000_000;

/// Returns the length of a window's usual rest. Half of its idle time is in gaps that are at least as long.
pub(super) fn usual_rest_ns(window: &ExecutionWindow) -> Option<i64> {
    let gaps_ns = (1..window.executions.len()).map(|index| window.gap_before_ns(index));
    let mut gaps_ns: Vec<_> = gaps_ns.filter(|gap_ns| (REST_NS..MAX_PERIOD_NS).contains(gap_ns)).collect();
    gaps_ns.sort_unstable();
    let mut left_ns = gaps_ns.iter().sum::<i64>() / 2;
    gaps_ns.into_iter().find(|gap_ns| {
        left_ns -= gap_ns;
        left_ns <= 0
    })
}

/// The bursts of work that are a loop's frames.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bursts {
    /// A gap of this length ends a frame.
    rest_ns: i64,
    /// How many executions a usual frame has.
    pub(super) length: usize,
    /// Whether nearly all frames have that many, so that counting tells where a frame ends if the rests do not.
    is_fixed: bool,
    pub(super) period_ns: i64,
    /// Whether nearly all keep that period closely. The parts of a frame do not.
    pub(super) is_exact: bool,
}

impl Bursts {
    /// Finds bursts that come on a beat, give or take one part in `exactness`.
    pub(super) fn find(window: &ExecutionWindow, exactness: u64) -> Option<Self> {
        let usual_rest_ns = usual_rest_ns(window)?;
        let rest_ns = (usual_rest_ns / 3).max(REST_NS);
        let firsts: Vec<_> = (1..window.executions.len()).filter(|&it| window.gap_before_ns(it) >= rest_ns).collect();
        let start_ns = |index: usize| window.executions[index].start_ns;
        let periods_ns = || firsts.windows(2).map(|pair| start_ns(pair[1]) - start_ns(pair[0]));
        let lengths = || firsts.windows(2).map(|pair| (pair[1] - pair[0]) as i64);
        let (period_ns, length) = median(periods_ns()).zip(median(lengths()))?;
        let within = |parts: u64| periods_ns().filter(|it| it.abs_diff(period_ns) <= period_ns as u64 / parts).count();
        let on_beat = within(exactness);
        let is_fixed = lengths().filter(|it| *it == length).count() * 10 >= firsts.len() * 7;
        let is_beat = on_beat >= MIN_FRAMES && on_beat * 10 >= firsts.len() * 6 && period_ns <= MAX_PERIOD_NS;
        let is_exact = within(25) * 100 >= firsts.len() * 80;
        let bursts = Self { rest_ns, length: length as usize, is_fixed, period_ns, is_exact };
        (is_beat && usual_rest_ns * 7 >= period_ns).then_some(bursts)
    }

    /// Returns the executions of each frame. `has_begun` tells whether an earlier window had frames.
    pub(super) fn split(&self, window: &ExecutionWindow, has_begun: bool) -> Vec<Range<usize>> {
        let count = window.executions.len();
        let follows_rest = |index: usize| index == count || window.gap_before_ns(index) >= self.rest_ns;
        let next_rest = |first: usize| (first + 1..count).find(|&index| follows_rest(index)).unwrap_or(count);
        let is_whole = |first: usize| first + self.length <= count && follows_rest(first + self.length);
        let usual_first = (1..count).filter(|&index| follows_rest(index) && is_whole(index)).nth(MIN_FRAMES / 2);
        let usual = usual_first.map(|first| &window.symbols[first..first + self.length]);

        let (mut frames, mut first) = (Vec::new(), 0);
        while first < count {
            let is_usual = self.is_fixed && usual.is_some_and(|usual| window.symbols[first..].starts_with(usual));
            let end = if is_usual { first + self.length } else { next_rest(first) };
            let has_kernels = window.executions[first..end].iter().any(|execution| execution.role.is_kernel());
            // Before a loop of fixed frames has begun, other work is loading.
            let is_frame = is_usual || !self.is_fixed || !frames.is_empty() && (end - first) * 2 > self.length;
            frames.extend((is_frame && has_kernels).then_some(first..end));
            first = end;
        }
        if !self.is_fixed && !has_begun {
            // Frames that vary differ from loading only in that they keep the beat.
            let start_ns = |frame: &Range<usize>| window.executions[frame.start].start_ns;
            let is_on_beat = |pair: &[Range<usize>]| {
                (start_ns(&pair[1]) - start_ns(&pair[0])).abs_diff(self.period_ns) <= self.period_ns as u64 / 4
            };
            frames.drain(..frames.windows(4).position(|some| some.windows(2).all(is_on_beat)).unwrap_or(0));
        }
        frames
    }
}
