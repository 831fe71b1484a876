//! A program's frames, and their statistics.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;

use super::slow::{self, NEIGHBOURS, SlowFrame};
use super::window::{Execution, ExecutionWindow, FrameRun, FrameSource, PAUSE_NS, median};
use crate::index::{GpuWork, Series};

const MAX_SLOW_FRAMES: usize = 10;

/// The frames of one program. A frame's time runs from its start to the end of its range, or of its last kernel.
#[derive(Clone, Debug, Default)]
pub struct Frames {
    /// Each frame's time in nanoseconds, at its start.
    pub(crate) times: Series,
    /// What marks the frames of the longest run.
    pub(crate) marker: FrameSource,
    longest_run: usize,
    pub(super) is_named: bool,
    pub(super) executions: u64,
    /// What ran in the frames, by the index of its totals.
    pub(crate) work: Arc<HashMap<u32, GpuWork>>,
    /// The slowest frames, the slowest first.
    pub(crate) slow: Vec<SlowFrame>,
    pub(crate) slow_count: u64,
    /// The starts and ends of the last frames, which the next window's frames are compared with.
    recent_ns: Vec<(i64, i64)>,
}

/// The statistics of some frames.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct FrameStatistics {
    /// How many.
    pub count: u64,
    /// Frames a second, without pauses and warming up. One frame alone has no rate.
    pub rate_hz: Option<f64>,
    /// The median frame time.
    pub p50_ns: i64,
    /// The frame time that 99% do not exceed.
    pub p99_ns: i64,
    /// The longest.
    pub worst_ns: i64,
    /// When that one started.
    #[serde(skip)]
    pub worst_start_ns: i64,
}

impl Frames {
    /// Adds the frames of `run` that start before `until_ns`. The run either `continues` the last window's, or begins
    /// anew.
    pub(super) fn add(&mut self, window: &ExecutionWindow, run: &FrameRun, continues: bool, until_ns: i64) {
        let settled = &run.frames[..run.frames.partition_point(|frame| frame.start_ns < until_ns)];
        let Some((first, last)) = settled.first().zip(settled.last()) else { return };
        let earlier = if continues { self.recent_ns.len() } else { 0 };
        let own_ns = run.frames.iter().map(|frame| (frame.start_ns, frame.end_ns));
        let times_ns: Vec<_> = self.recent_ns[..earlier].iter().copied().chain(own_ns).collect();

        let mut slow = slow::find(&times_ns, earlier..earlier + settled.len());
        self.slow_count += slow.len() as u64;
        slow.sort_by_key(|(_, delay)| Reverse(delay.excess_ns()));
        for (index, delay) in slow.into_iter().take(MAX_SLOW_FRAMES) {
            let number = self.count() + (index - earlier) as u64 + 1;
            self.slow.push(SlowFrame::of(window, &run.frames, index - earlier, number, delay));
        }
        self.slow.sort_by_key(|frame| Reverse(frame.delay.excess_ns()));
        self.slow.truncate(MAX_SLOW_FRAMES);
        self.recent_ns =
            times_ns[(earlier + settled.len()).saturating_sub(NEIGHBOURS)..earlier + settled.len()].to_vec();

        settled.iter().for_each(|frame| self.times.push(frame.start_ns, (frame.end_ns - frame.start_ns) as f64));
        self.add_work(window, first.executions.start..last.executions.end);
        self.is_named |= matches!(run.marker, FrameSource::Range { is_named: true, .. });
        if settled.len() > self.longest_run {
            (self.marker, self.longest_run) = (run.marker, settled.len());
        }
    }

    fn add_work(&mut self, window: &ExecutionWindow, executions: std::ops::Range<usize>) {
        self.executions += executions.len() as u64;
        let mut sums = vec![GpuWork::default(); window.keys.len()];
        for (execution, &symbol) in window.executions[executions.clone()].iter().zip(&window.symbols[executions]) {
            sums[symbol as usize].add(GpuWork { count: 1, total_ns: execution.duration_ns() as u64 });
        }
        let work = Arc::make_mut(&mut self.work);
        for (key, sum) in window.keys.iter().zip(sums).filter(|(_, sum)| sum.count > 0) {
            work.entry(Execution::totals_of(*key)).or_default().add(sum);
        }
    }

    /// How many there were.
    pub fn count(&self) -> u64 {
        self.times.count()
    }

    /// Returns the start and the time of each frame that starts in `range_ns`, as far as the budget has kept them.
    pub(crate) fn within(&self, range_ns: &RangeInclusive<i64>) -> Vec<(i64, i64)> {
        let mut frames = Vec::new();
        self.times.for_each_reading(range_ns, |start_ns, time_ns| frames.push((start_ns, time_ns as i64)));
        frames
    }

    /// Returns the frames to plot in `range_ns`. Of frames that share a bucket, the longest is always among them.
    pub fn thinned(&self, range_ns: RangeInclusive<i64>, bucket_ns: i64) -> Vec<(i64, i64)> {
        let mut points = self.times.lines(range_ns, bucket_ns).concat();
        // A line goes on past its last reading, and that point is no frame.
        points.pop_if(|(time_ns, _)| self.times.reading_time_ns(*time_ns) != Some(*time_ns));
        points.into_iter().map(|(start_ns, time_ns)| (start_ns, time_ns as i64)).collect()
    }

    /// Returns the statistics of the frames that start in `range_ns`.
    pub fn statistics(&self, range_ns: &RangeInclusive<i64>) -> Option<FrameStatistics> {
        FrameStatistics::of(&self.within(range_ns))
    }
}

impl FrameStatistics {
    pub(crate) fn of(frames: &[(i64, i64)]) -> Option<Self> {
        let &(worst_start_ns, worst_ns) = frames.iter().max_by_key(|(_, time_ns)| *time_ns)?;
        let mut times_ns: Vec<_> = frames.iter().map(|(_, time_ns)| *time_ns).collect();
        let [p50_ns, p99_ns] =
            [50, 99].map(|percent| *times_ns.select_nth_unstable((frames.len() * percent).div_ceil(100) - 1).1);
        let spans = active_spans(frames);
        let active_ns: i64 = spans.iter().map(|(span_ns, _)| span_ns.end() - span_ns.start()).sum();
        let periods: usize = spans.iter().map(|(_, periods)| periods).sum();
        let rate_hz = (active_ns > 0).then(|| periods as f64 * 1e9 / active_ns as f64);
        Some(Self { count: frames.len() as u64, rate_hz, p50_ns, p99_ns, worst_ns, worst_start_ns })
    }
}

/// Returns the spans between pauses, each from its first frame's start to its last one's, with the number of periods in
/// it.
///
/// A first frame that takes many times as long, to load code and fill caches, is left out.
pub(crate) fn active_spans(frames: &[(i64, i64)]) -> Vec<(RangeInclusive<i64>, usize)> {
    let mut periods_ns: Vec<_> = frames.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    let long_ns = median(&mut periods_ns).unwrap_or(0).saturating_mul(10);
    let stretches =
        frames.chunk_by(|(start_ns, time_ns), (next_ns, _)| next_ns - start_ns - time_ns <= long_ns.max(PAUSE_NS));
    stretches
        .map(|stretch| &stretch[usize::from(stretch[0].1 > long_ns)..])
        .filter(|stretch| stretch.len() > 1)
        .map(|stretch| (stretch[0].0..=stretch[stretch.len() - 1].0, stretch.len() - 1))
        .collect()
}
