//! A size that is the sum of some series, such as a board's RAM and swap, or a process's GPU and CPU memory.

use std::ops::RangeInclusive;

use tegralens_protocol::metric::{self, Band};

use crate::analysis::evidence::Evidence;
use crate::index::Series;

/// A time and the bytes at that time.
pub(crate) type Size = (i64, f64);

/// The sum is worked out only where it is asked for, since a week of readings would take long to add up.
#[derive(Clone)]
pub(crate) struct MemoryCurve<'a> {
    parts: Vec<&'a Series>,
    /// What two of the parts both count.
    overlap: Option<&'a Series>,
}

impl<'a> MemoryCurve<'a> {
    pub(crate) fn of(parts: impl IntoIterator<Item = &'a Series>) -> Self {
        Self { parts: parts.into_iter().filter(|part| part.count() > 0).collect(), overlap: None }
    }

    /// Returns all that the board's programs want, wherever it lies. What zram holds is in swap, and again in RAM.
    pub(crate) fn of_board(evidence: &'a Evidence) -> Self {
        let parts = [metric::MEMORY_USED, metric::SWAP_USED].into_iter().map_while(|name| evidence.series(name));
        Self { overlap: evidence.series(Band::Zram.metric_name()), ..Self::of(parts) }
    }

    /// Returns the span in which it has values. A level that still holds goes on until `now_ns`.
    pub(crate) fn span_ns(&self, now_ns: i64) -> Option<RangeInclusive<i64>> {
        let spans_ns = self.parts.iter().filter_map(|part| part.span_ns(now_ns));
        spans_ns.reduce(|all, more| *all.start().min(more.start())..=*all.end().max(more.end()))
    }

    /// Returns the time between two readings. A level has no fixed one.
    pub(crate) fn interval_ns(&self) -> i64 {
        self.parts.first().filter(|part| !part.is_level).and_then(|part| part.interval_ns()).unwrap_or(0)
    }

    pub(crate) fn value_at(&self, time_ns: i64) -> Option<f64> {
        let sum = self.parts.iter().filter_map(|part| part.value_at(time_ns)).reduce(|sum, more| sum + more)?;
        Some(sum - self.overlap.and_then(|overlap| overlap.value_at(time_ns)).unwrap_or(0.0))
    }

    pub(crate) fn lowest(&self, range_ns: &RangeInclusive<i64>) -> Option<Size> {
        self.candidates(range_ns, 0).min_by(|one, other| one.1.total_cmp(&other.1))
    }

    pub(crate) fn highest(&self, range_ns: &RangeInclusive<i64>) -> Option<Size> {
        self.candidates(range_ns, 1).max_by(|one, other| one.1.total_cmp(&other.1))
    }

    /// Returns the sum where each part is lowest, if `side` is 0, or highest. Its own extreme is at or near one of those.
    fn candidates(&self, range_ns: &RangeInclusive<i64>, side: usize) -> impl Iterator<Item = Size> {
        let start_ns = *range_ns.start();
        let times_ns = self.parts.iter().flat_map(move |part| {
            let extreme_ns = part.extreme_readings(range_ns).map(|both| both[side].0);
            let held_ns = match part.is_level {
                true => Some(start_ns),
                false => extreme_ns.is_none().then(|| part.reading_time_ns(start_ns)).flatten(),
            };
            [held_ns, extreme_ns].into_iter().flatten()
        });
        times_ns.filter_map(|time_ns| Some((time_ns, self.value_at(time_ns)?)))
    }

    /// Returns the first moment of a span at which it is at least `bytes`, or the span's end.
    pub(crate) fn first_reaching(&self, range_ns: &RangeInclusive<i64>, bytes: f64) -> i64 {
        first_where(range_ns, |part_ns| self.highest(part_ns).is_some_and(|(_, highest)| highest >= bytes))
    }

    /// Returns the first moment of a span at which it is at most `bytes`, or the span's end.
    pub(crate) fn first_falling_to(&self, range_ns: &RangeInclusive<i64>, bytes: f64) -> i64 {
        first_where(range_ns, |part_ns| self.lowest(part_ns).is_some_and(|(_, lowest)| lowest <= bytes))
    }
}

/// Returns the end of the shortest start of a span that `fits`. Every longer one must fit too.
fn first_where(range_ns: &RangeInclusive<i64>, fits: impl Fn(&RangeInclusive<i64>) -> bool) -> i64 {
    let (mut low_ns, mut high_ns) = (*range_ns.start(), *range_ns.end());
    while low_ns < high_ns {
        let middle_ns = low_ns + (high_ns - low_ns) / 2;
        if fits(&(*range_ns.start()..=middle_ns)) {
            high_ns = middle_ns;
        } else {
            low_ns = middle_ns + 1;
        }
    }
    high_ns
}
