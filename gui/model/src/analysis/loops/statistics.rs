//! What a loop's frames come to in a span of time.

use std::ops::{Range, RangeInclusive};

use tegralens_common::text::grouped;

use super::{DelayKind, Loop, interval_ns};
use crate::store::loops::FrameRecord;

/// The statistics of some frames. But for the count, they leave the start-up out.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct FrameStatistics {
    /// How many.
    pub count: u64,
    /// How many of them are the start-up.
    pub startup_count: u64,
    /// Frames a second, with every pause. One frame alone has no rate.
    pub rate_hz: Option<f64>,
    /// The beat, or `None` for a loop that runs free.
    pub beat_hz: Option<f64>,
    /// How many beats it missed, or `None` for a loop that runs free.
    pub dropped: Option<u64>,
    /// How many frames were slow.
    pub slow_count: u64,
    /// How often it froze.
    pub freezes: u64,
    /// The median time from a frame's start to its end.
    pub p50_ns: i64,
    /// The frame time that 99% do not exceed.
    pub p99_ns: i64,
    /// The longest.
    pub worst_ns: i64,
    /// When that one started.
    #[serde(skip)]
    pub worst_start_ns: i64,
    /// The median time from one frame's start to that of the next.
    pub interval_p50_ns: Option<i64>,
    /// The interval that 99% do not exceed.
    pub interval_p99_ns: Option<i64>,
    /// The longest interval.
    pub interval_worst_ns: Option<i64>,
}

impl FrameStatistics {
    /// The median, the 99th percentile and the worst of the frames' times.
    pub fn times_ns(&self) -> [i64; 3] {
        [self.p50_ns, self.p99_ns, self.worst_ns]
    }

    /// The same of the intervals between their starts.
    pub fn intervals_ns(&self) -> Option<[i64; 3]> {
        Some([self.interval_p50_ns?, self.interval_p99_ns?, self.interval_worst_ns?])
    }

    /// The count, the rate and the beat in words.
    pub fn pace(&self) -> String {
        let rate = self.rate_hz.map(|rate_hz| format!(" at {rate_hz:.1} a second")).unwrap_or_default();
        let beat = match self.beat_hz.zip(self.dropped) {
            Some((beat_hz, dropped)) => format!("on a beat of {beat_hz:.1} Hz, {} dropped", grouped(dropped)),
            None => "with no beat".to_owned(),
        };
        format!("{}{rate}, {beat}", grouped(self.count))
    }
}

/// Returns the median, the 99th percentile and the largest.
pub(crate) fn percentiles(mut values: Vec<i64>) -> Option<[i64; 3]> {
    let count = Some(values.len()).filter(|count| *count > 0)?;
    let mut below = count;
    let [largest, p99, p50] = [100, 99, 50].map(|percent| {
        let rank = (count * percent).div_ceil(100) - 1;
        *values[..std::mem::replace(&mut below, rank + 1)].select_nth_unstable(rank).1
    });
    Some([p50, p99, largest])
}

impl Loop {
    /// Returns the statistics of the frames that start in `range_ns`. `deadline_ns` stands in for a beat.
    pub(crate) fn statistics(
        &self,
        range_ns: &RangeInclusive<i64>,
        deadline_ns: Option<i64>,
    ) -> Option<FrameStatistics> {
        self.statistics_of(self.indexes_within(range_ns), *range_ns.end(), deadline_ns)
    }

    /// Returns the statistics of some frames. A silence after the last frame of all counts up to `until_ns`.
    pub(crate) fn statistics_of(
        &self,
        all: Range<usize>,
        until_ns: i64,
        deadline_ns: Option<i64>,
    ) -> Option<FrameStatistics> {
        let indexes = if all.end > self.startup { all.start.max(self.startup)..all.end } else { all.clone() };
        let frames = &self.frames[indexes.clone()];
        let worst = frames.iter().max_by_key(|frame| frame.time_ns())?;
        let [p50_ns, p99_ns, worst_ns] = percentiles(frames.iter().map(FrameRecord::time_ns).collect())?;
        let unbroken = frames.windows(2).filter(|pair| !pair[1].has(FrameRecord::FOLLOWS_HOLE));
        let mut intervals_ns: Vec<_> = unbroken.map(interval_ns).collect();

        let later = &self.delays[self.delays.partition_point(|delay| delay.frame < indexes.start)..];
        let delays = &later[..later.partition_point(|delay| delay.frame < indexes.end)];
        let last = delays.last().filter(|delay| delay.kind == DelayKind::FinalFreeze);
        intervals_ns
            .extend(last.map(|silence| until_ns.min(*silence.span_ns.end()) - self.frames[silence.frame].start_ns));
        let taken_ns: i64 = intervals_ns.iter().sum();
        let rate_hz = (taken_ns > 0).then(|| intervals_ns.len() as f64 * 1e9 / taken_ns as f64);
        let intervals_ns = percentiles(intervals_ns);
        let period_ns = self.period_ns(indexes.start.midpoint(indexes.end)).or(deadline_ns.map(|it| it as f64));
        Some(FrameStatistics {
            count: all.len() as u64,
            startup_count: all.end.min(self.startup).saturating_sub(all.start) as u64,
            rate_hz,
            beat_hz: period_ns.map(|period_ns| 1e9 / period_ns),
            dropped: period_ns.map(|_| delays.iter().map(|delay| delay.dropped).sum()),
            slow_count: delays.iter().filter(|delay| delay.kind == DelayKind::Slow).count() as u64,
            freezes: delays.iter().filter(|delay| delay.is_freeze()).count() as u64,
            p50_ns,
            p99_ns,
            worst_ns,
            worst_start_ns: worst.start_ns,
            interval_p50_ns: intervals_ns.map(|[p50_ns, ..]| p50_ns),
            interval_p99_ns: intervals_ns.map(|[_, p99_ns, _]| p99_ns),
            interval_worst_ns: intervals_ns.map(|[.., worst_ns]| worst_ns),
        })
    }
}
