//! A loop, with its frames, its beat and its delays, and what can be read from those.

mod delay;
mod patterns;
mod plot;
mod statistics;

use std::ops::RangeInclusive;

use tegralens_common::text::{cut, printable};

use crate::store::loops::{FrameRecord, LoopDetector, LoopPart, median, sampled};

pub(crate) use self::delay::{Delay, DelayKind};
pub(crate) use self::patterns::{describe_pattern, evenly_spaced};
pub(super) use self::plot::blocks_of;
pub use self::statistics::FrameStatistics;
pub(super) use self::statistics::percentiles;

/// A median of this many frames is as good as that of all.
const SAMPLED_FRAMES: usize = 4096;

/// The figures of a loop's median frame.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usual {
    pub(crate) time_ns: i64,
    pub(crate) interval_ns: i64,
    pub(crate) busy_ns: i64,
}

impl Usual {
    pub(crate) fn of(frames: &[FrameRecord]) -> Self {
        Self {
            time_ns: median(sample(frames).map(FrameRecord::time_ns)).unwrap_or(0),
            interval_ns: median(sample_pairs(frames).map(interval_ns)).unwrap_or(0),
            busy_ns: median(sample(frames).map(|frame| frame.busy_ns as i64)).unwrap_or(0),
        }
    }
}

/// Returns some frames from all over a loop.
pub(super) fn sample(frames: &[FrameRecord]) -> impl ExactSizeIterator<Item = &FrameRecord> {
    sampled(frames.len(), SAMPLED_FRAMES).map(|index| &frames[index])
}

/// Returns some pairs of frames that follow each other.
pub(super) fn sample_pairs(frames: &[FrameRecord]) -> impl ExactSizeIterator<Item = &[FrameRecord]> {
    sampled(frames.len().saturating_sub(1), SAMPLED_FRAMES).map(|index| &frames[index..index + 2])
}

/// The time from one frame's start to that of the next.
pub(super) fn interval_ns(pair: &[FrameRecord]) -> i64 {
    pair[1].start_ns - pair[0].start_ns
}

/// The time from one frame's end to the start of the next. It is negative where they overlap.
pub(super) fn wait_ns(pair: &[FrameRecord]) -> i64 {
    pair[1].start_ns - pair[0].end_ns
}

/// Returns the median of some values, and the median of their distances from it.
pub(super) fn median_and_spread(values: &[i64]) -> Option<(i64, i64)> {
    let middle = median(values.iter().copied())?;
    Some((middle, median(values.iter().map(|value| (value - middle).abs()))?))
}

/// The fixed rate at which a loop starts its frames.
#[derive(Clone, Copy, Debug)]
pub(super) struct Beat {
    /// The index of the first frame that has it.
    pub(super) first: usize,
    pub(super) period_ns: f64,
    /// How far an interval may be from the period, for a frame that is on time.
    pub(super) tolerance_ns: f64,
}

impl Beat {
    pub(super) fn is_kept_by(&self, pair: &[FrameRecord]) -> bool {
        (interval_ns(pair) as f64 - self.period_ns).abs() <= self.tolerance_ns
    }
}

/// What a plot needs of some frames in a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameBlock {
    last_start_ns: i64,
    /// The start and the end of the longest.
    longest_ns: (i64, i64),
}

/// Work that repeats, on one stream or several.
#[derive(Debug)]
pub struct Loop {
    /// An index into [`Activity::programs`](crate::store::Activity::programs).
    pub program: usize,
    /// Its number within its program. The busiest is 0.
    pub number: usize,
    /// What to call it: the program, and its number if the program has several. It is safe to print.
    pub label: String,
    /// The streams that it runs on.
    pub streams: Vec<u32>,
    /// Where the frames come from: `nvtx`, `graph`, `sequence` or `steps`.
    pub source: &'static str,
    /// The name of the NVTX range, with `#` for a number that changes.
    pub range: Option<String>,
    /// Sentences on its start-up and on what it does by design, safe to print.
    pub notes: Vec<String>,
    /// There is at least one, and they are in order of start.
    pub(crate) frames: Vec<FrameRecord>,
    /// How many of the first frames are its start-up. At least one frame is not.
    pub(crate) startup: usize,
    pub(crate) usual: Usual,
    /// Whether it waits for requests, so that no pause is a fault.
    pub(crate) serves_requests: bool,
    /// Whether its frames are the steps of a language model.
    pub(crate) generates_tokens: bool,
    /// The frames that were late, in order.
    pub(crate) delays: Vec<Delay>,
    /// The indexes of its parts among the program's.
    pub(super) parts: Vec<usize>,
    /// How many of its oldest frames have left memory.
    pub(super) forgotten: u64,
    /// Its beat and each change of that, or nothing if it runs free.
    pub(super) beats: Vec<Beat>,
    pub(super) blocks: Vec<FrameBlock>,
}

impl Loop {
    pub(crate) fn parts<'a>(&'a self, detector: &'a LoopDetector) -> impl Iterator<Item = &'a LoopPart> {
        self.parts.iter().map(|&part| &detector.parts()[part])
    }

    /// Its frames after the start-up.
    pub(crate) fn steady(&self) -> &[FrameRecord] {
        &self.frames[self.startup..]
    }

    pub(crate) fn span_ns(&self) -> RangeInclusive<i64> {
        self.frames[0].start_ns..=self.frames[self.frames.len() - 1].end_ns
    }

    pub(crate) fn busy_ns(&self) -> f64 {
        self.frames.iter().map(|frame| f64::from(frame.busy_ns)).sum()
    }

    /// The number of the frame at an index, counted from 1.
    pub(crate) fn frame_number(&self, index: usize) -> u64 {
        self.forgotten + index as u64 + 1
    }

    /// How many frames it has had, with the forgotten ones.
    pub(crate) fn frame_count(&self) -> u64 {
        self.forgotten + self.frames.len() as u64
    }

    /// The indexes of the frames that start in a span.
    pub fn indexes_within(&self, range_ns: &RangeInclusive<i64>) -> std::ops::Range<usize> {
        let from = self.frames.partition_point(|frame| frame.start_ns < *range_ns.start());
        from..from + self.frames[from..].partition_point(|frame| frame.start_ns <= *range_ns.end())
    }

    /// Whether the two loops run at the same time, and not one after the other.
    pub fn runs_beside(&self, other: &Self) -> bool {
        let [rarer, commoner] = if self.frames.len() < other.frames.len() { [self, other] } else { [other, self] };
        let reach_ns = commoner.usual.interval_ns.saturating_mul(2);
        let is_accompanied = |index: &usize| {
            let start_ns = rarer.frames[*index].start_ns;
            let sides_ns = [start_ns.saturating_sub(reach_ns)..=start_ns, start_ns..=start_ns.saturating_add(reach_ns)];
            sides_ns.iter().all(|side_ns| !commoner.indexes_within(side_ns).is_empty())
        };
        sampled(rarer.frames.len(), 16).any(|index| is_accompanied(&index))
    }

    /// Whether it starts its frames at a fixed rate.
    pub fn has_beat(&self) -> bool {
        !self.beats.is_empty()
    }

    /// The period of the beat at a frame, if it keeps one.
    pub(crate) fn period_ns(&self, index: usize) -> Option<f64> {
        self.beats.iter().rfind(|beat| beat.first <= index).or(self.beats.first()).map(|beat| beat.period_ns)
    }

    /// Where the frames come from, in words that are safe to print.
    pub fn origin(&self) -> String {
        match (&self.range, self.source) {
            (Some(range), _) => format!("the NVTX range \"{}\"", printable(cut(range, 80))),
            (None, "steps") => "the steps of its language model".to_owned(),
            (None, "graph") => "its graph launches".to_owned(),
            (None, _) => "its repeating sequence of kernels".to_owned(),
        }
    }
}
