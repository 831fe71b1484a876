//! One metric over time.

mod lines;
mod means;
mod point;
mod preview;
mod queries;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use tegralens_protocol::Gap;

use super::{Direction, Evictable, Found, LodIndex, Part, RUN_ITEMS};
use lines::Lines;
use point::Point;
use preview::PreviewPoints;

pub(crate) use means::Weighting;
pub(crate) use queries::extend_spans;

/// How far a line goes on past the newest reading. Most sensors have been read again by then.
const MAX_HOLD_NS: i64 = 2_000_000_000;

/// A metric's readings and their exact statistics. A clone shares all but the newest.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// The metric's name, such as `gpu.load`.
    pub name: String,
    /// The metric's unit, such as `percent`.
    pub unit: String,
    /// Why there is no value at the moment, if there is none.
    pub gap: Option<Gap>,
    /// Whether its source tells of each change, so that the last value holds until a gap begins.
    pub is_level: bool,
    pub(crate) weighting: Weighting,
    points: LodIndex<Point>,
    first_ns: Option<i64>,
    last: Option<Point>,
    preview: PreviewPoints,
    count: u64,
}

impl Series {
    pub(crate) fn new(name: String, unit: String) -> Self {
        Self { name, unit, ..Self::default() }
    }

    pub(crate) fn push(&mut self, time_ns: i64, value: f64) {
        self.count += 1;
        self.first_ns.get_or_insert(time_ns);
        self.append(time_ns, value);
    }

    /// Ends the line, so that no plot bridges what follows.
    pub(crate) fn interrupt(&mut self) {
        self.set_level(i64::MIN, None);
    }

    /// Notes a value or its absence, if that is a change.
    pub(crate) fn set_level(&mut self, time_ns: i64, value: Option<f64>) {
        match (self.last.filter(|(_, held)| !held.is_nan()), value) {
            (Some((last_ns, _)), None) => self.append(time_ns.max(last_ns + 1), f64::NAN),
            (held, Some(value)) if held.is_none_or(|(_, held)| held != value) => self.push(time_ns, value),
            _ => {}
        }
    }

    fn append(&mut self, time_ns: i64, value: f64) {
        // An agent never sends a metric out of order. If a file does, the time is clamped, so that searches still work.
        let point = (self.last.map_or(time_ns, |(last_ns, _)| time_ns.max(last_ns)), value);
        self.points.push(point);
        self.last = Some(point);
        self.preview.drop_until(point.0);
    }

    /// Adds a reading, or a gap, from a preview.
    pub(crate) fn push_preview(&mut self, time_ns: i64, value: Option<f64>) {
        if self.last.is_some_and(|(last_ns, _)| last_ns < time_ns) {
            self.preview.push((time_ns, value.unwrap_or(f64::NAN)));
        }
    }

    pub(crate) fn index_mut(&mut self) -> &mut dyn Evictable {
        &mut self.points
    }

    /// How many readings there were.
    pub fn count(&self) -> u64 {
        self.count
    }

    fn point_until(&self, time_ns: i64) -> Option<Point> {
        Some(match self.points.last_until(time_ns)? {
            Found::Item(point) => point,
            Found::Evicted(summary) if summary.last.0 <= time_ns => summary.last,
            Found::Evicted(summary) => {
                let spike = [summary.low, summary.high].into_iter().find(|it| it.0 == time_ns && it.1.is_finite());
                spike.unwrap_or((time_ns, if summary.has_gap { f64::NAN } else { summary.mean() }))
            }
        })
    }

    /// The last value at or before `time_ns`, unless a gap has begun since. Where old detail has gone, it is a mean.
    pub fn value_at(&self, time_ns: i64) -> Option<f64> {
        let preview = self.preview.value_at(time_ns, self.last?.0);
        preview.or_else(|| Some(self.point_until(time_ns)?.1)).filter(|value| !value.is_nan())
    }

    /// Returns lines like [`Self::lines`], through the mean of each bucket. A bucket without a reading breaks the line.
    pub fn mean_lines(&self, range_ns: RangeInclusive<i64>, bucket_ns: i64) -> Vec<Vec<(i64, f64)>> {
        let bucket_ns = bucket_ns.max(1);
        let starts_ns = (range_ns.start().div_euclid(bucket_ns)..=range_ns.end().div_euclid(bucket_ns))
            .map(|bucket| bucket * bucket_ns);
        let held = |start_ns: i64| {
            let last_ns = start_ns.saturating_add(bucket_ns - 1);
            self.mean_within(start_ns..=last_ns).map(|mean| [(start_ns, mean), (last_ns, mean)])
        };
        let buckets: Vec<_> = starts_ns.map(held).collect();
        let runs = buckets.split(Option::is_none).filter(|run| !run.is_empty());
        runs.map(|run| run.iter().flatten().flatten().copied().collect()).collect()
    }

    /// The unbroken lines to draw in `range_ns`, with one more point on either side. A value holds until the next.
    ///
    /// Of each bucket the lowest, the highest and the last point remain, so no spike is lost. Buckets are aligned to
    /// absolute time, so that a scrolling plot does not shimmer.
    pub fn lines(&self, range_ns: RangeInclusive<i64>, bucket_ns: i64) -> Vec<Vec<(i64, f64)>> {
        let (bucket_ns, to_ns) = (bucket_ns.max(1), *range_ns.end());
        let from_ns = self.point_until(*range_ns.start()).map_or(*range_ns.start(), |(before_ns, _)| before_ns);
        let (mut lines, mut reached_ns) = (Lines::new(bucket_ns), i64::MIN);
        self.points.walk(
            Direction::Forwards,
            #[inline(always)]
            |part| {
                match part {
                    _ if reached_ns > to_ns => {}
                    Part::Item(point) if point.0 >= from_ns => {
                        lines.add(point);
                        reached_ns = point.0;
                    }
                    Part::Group(group, _) if group.last.0 >= from_ns => {
                        if group.last.0 - group.first.0 > bucket_ns || group.first.0 < from_ns {
                            return true;
                        }
                        lines.add_narrow(group.low, group.high, group.last);
                        reached_ns = group.last.0;
                    }
                    Part::Evicted(group, _) => {
                        lines.add_evicted(group);
                        reached_ns = group.last.0;
                    }
                    Part::Run(packed, first) => {
                        let last_ns = packed.time_ns(first + RUN_ITEMS - 1);
                        if packed.time_ns(first) < from_ns || last_ns > to_ns {
                            return true;
                        }
                        lines.add_rows(packed, first..first + RUN_ITEMS);
                        reached_ns = last_ns;
                    }
                    Part::Item(_) | Part::Group(..) => {}
                }
                false
            },
        );
        let held_ns = reached_ns.saturating_add(MAX_HOLD_NS).min(self.preview.first_ns());
        lines.end_line_at(if self.is_level { to_ns } else { to_ns.min(held_ns) });
        lines.finish().into_iter().chain(self.preview.lines(&range_ns, bucket_ns)).collect()
    }
}
