//! The queries that findings and energy make of a series: its readings one by one, and how long each held.

use std::ops::RangeInclusive;

use super::{MAX_HOLD_NS, Series};
use crate::index::Part;

impl Series {
    /// Returns the span from the first reading to the last, or to the gap after that. A level that still holds goes on
    /// until `now_ns`.
    pub(crate) fn span_ns(&self, now_ns: i64) -> Option<RangeInclusive<i64>> {
        let (first_ns, (last_ns, last)) = (self.first_ns?, self.last?);
        Some(
            first_ns..=if last.is_nan() {
                last_ns - 1
            } else if self.is_level {
                now_ns.max(last_ns)
            } else {
                last_ns
            },
        )
    }

    /// When the value at `time_ns` was read.
    pub(crate) fn reading_time_ns(&self, time_ns: i64) -> Option<i64> {
        self.point_until(time_ns).map(|(read_ns, _)| read_ns)
    }

    /// The lowest and the highest reading in a span, with their times.
    pub(crate) fn extreme_readings(&self, range_ns: &RangeInclusive<i64>) -> Option<[(i64, f64); 2]> {
        self.span_points(range_ns).readings().map(|all| [all.low, all.high])
    }

    /// How many readings a span has.
    pub(crate) fn count_within(&self, range_ns: &RangeInclusive<i64>) -> u32 {
        self.span_points(range_ns).readings().map_or(0, |all| all.count)
    }

    /// Passes each point in a span to `take`, with gaps as NaN. The flag tells whether a point stands for evicted
    /// readings.
    fn for_each_point(&self, range_ns: &RangeInclusive<i64>, mut take: impl FnMut(i64, f64, bool)) {
        self.points.walk_around(range_ns, |part| {
            match part {
                Part::Group(group, _) => return group.last.0 >= *range_ns.start() && group.first.0 <= *range_ns.end(),
                Part::Run(..) => return true,
                Part::Evicted(group, _) => {
                    take(group.first.0, if group.has_gap { f64::NAN } else { group.mean() }, true);
                    take(group.last.0, group.last.1, true);
                }
                Part::Item((time_ns, value)) if range_ns.contains(&time_ns) => take(time_ns, value, false),
                Part::Item(_) => {}
            }
            false
        });
    }

    /// Passes each reading in a span to `take`, as far as they are still in memory.
    pub fn for_each_reading(&self, range_ns: &RangeInclusive<i64>, mut take: impl FnMut(i64, f64)) {
        self.for_each_point(range_ns, |time_ns, value, is_summary| {
            if !is_summary && !value.is_nan() {
                take(time_ns, value);
            }
        });
    }

    /// Passes each value to `take`, with the part of `range_ns` in which it held.
    pub(crate) fn for_each_hold(&self, range_ns: &RangeInclusive<i64>, mut take: impl FnMut(i64, i64, f64)) {
        let (from_ns, to_ns) = (*range_ns.start(), *range_ns.end());
        let mut hold = |(start_ns, value): (i64, f64), end_ns: i64| {
            let (start_ns, end_ns) = (start_ns.max(from_ns), end_ns.min(to_ns));
            if start_ns < end_ns && !value.is_nan() {
                take(start_ns, end_ns, value);
            }
        };
        let mut held = self.point_until(from_ns);
        self.for_each_point(range_ns, |time_ns, value, _| {
            held.replace((time_ns, value)).into_iter().for_each(|earlier| hold(earlier, time_ns));
        });
        let newest_ns = self.last.map_or(i64::MIN, |(last_ns, _)| last_ns);
        held.into_iter().for_each(|last| hold(last, newest_ns.saturating_add(MAX_HOLD_NS)));
    }

    /// Returns the spans in which the value `fits`. Spans with at most `bridge_ns` between them are joined.
    pub(crate) fn spans_where(
        &self,
        range_ns: &RangeInclusive<i64>,
        bridge_ns: i64,
        fits: impl Fn(f64) -> bool,
    ) -> Vec<RangeInclusive<i64>> {
        let mut spans = Vec::new();
        self.for_each_hold(range_ns, |start_ns, end_ns, value| {
            if fits(value) {
                extend_spans(&mut spans, start_ns..=end_ns, bridge_ns);
            }
        });
        spans
    }
}

/// Adds a span that starts no earlier than the last one, or lengthens the last one.
pub(crate) fn extend_spans(spans: &mut Vec<RangeInclusive<i64>>, span_ns: RangeInclusive<i64>, bridge_ns: i64) {
    match spans.last_mut().filter(|last| span_ns.start() - last.end() <= bridge_ns) {
        Some(last) => *last = *last.start()..=*last.end().max(span_ns.end()),
        None => spans.push(span_ns),
    }
}
