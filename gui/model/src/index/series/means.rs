//! Means over time. Readings come unevenly, as when an idle GPU is left alone, so each weighs as much as the time that it
//! stands for. A gap weighs nothing.

use std::ops::RangeInclusive;

use super::point::{Point, PointSummary};
use super::{MAX_HOLD_NS, Series};
use crate::index::{Item, Part};

/// Which time a reading stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Weighting {
    /// It is the value at a moment, and holds until the next reading.
    #[default]
    UntilNext,
    /// It is a rate or a share of the time since the reading before it.
    SincePrevious,
    /// It counts what happened since the reading before it. Its time is already in it, so all readings weigh the same.
    Equal,
}

/// The points in a span of time, and their neighbours outside it.
#[derive(Default)]
pub(super) struct SpanPoints {
    before: Option<Point>,
    within: Option<PointSummary>,
    after: Option<Point>,
}

impl SpanPoints {
    /// Returns the summary of the span, unless it has no reading.
    pub(super) fn readings(&self) -> Option<PointSummary> {
        self.within.filter(|within| within.count > 0)
    }
}

impl Series {
    /// Summarizes a span. Where old detail has been evicted, a summary that reaches into the span counts as a whole.
    pub(super) fn span_points(&self, range_ns: &RangeInclusive<i64>) -> SpanPoints {
        let (from_ns, to_ns) = (*range_ns.start(), *range_ns.end());
        let mut found = SpanPoints::default();
        self.points.walk_around(range_ns, |part| {
            let (summary, can_open) = match part {
                Part::Group(group, _) => (*group, true),
                Part::Evicted(group, _) => (*group, false),
                Part::Item(point) => (point.summary(), false),
                Part::Run(..) => return true,
            };
            if summary.last.0 < from_ns {
                found.before = Some(summary.last);
            } else if summary.first.0 > to_ns {
                found.after.get_or_insert(summary.first);
            } else if can_open && (summary.first.0 < from_ns || summary.last.0 > to_ns) {
                return true;
            } else {
                found.within = Some(found.within.map_or(summary, |within| Point::join(&within, &summary)));
            }
            false
        });
        found
    }

    /// Returns the mean of a span, unless it has no reading.
    fn mean_of(&self, points: &SpanPoints, range_ns: &RangeInclusive<i64>) -> Option<f64> {
        let (within, is_trailing) = (points.readings()?, self.weighting == Weighting::SincePrevious);
        // The neighbours are moved to the span's edges, so that only the time within the span counts.
        let start = points.before.map(|(_, value)| ((*range_ns.start()).min(within.first.0), value).summary());
        let end_ns = range_ns.end().saturating_add(1).max(within.last.0);
        let end = points.after.map(|(_, value)| (end_ns, value).summary());
        let all = start.map_or(within, |start| Point::join(&start, &within));
        let all = end.map_or(all, |end| Point::join(&all, &end));
        if self.weighting == Weighting::Equal || all.covered_ns == 0 {
            return Some(within.sum / f64::from(within.count));
        }
        // The reading at the series' end has no neighbour to say what it stands for. It holds to the span's end if that is
        // near, and else for the usual time. So evenly paced readings give their plain mean.
        let usual_ns = all.covered_ns as f64 / f64::from(all.steps.max(1));
        let rest_ns = Some(end_ns.saturating_sub(within.last.0)).filter(|rest_ns| (2..=MAX_HOLD_NS).contains(rest_ns));
        let (integral, outermost) = match is_trailing {
            true => (all.trailing_integral, points.before.is_none().then_some((within.first.1, usual_ns))),
            false => {
                let held_ns = rest_ns.map_or(usual_ns, |rest_ns| rest_ns as f64);
                (all.held_integral, points.after.is_none().then_some((within.last.1, held_ns)))
            }
        };
        let (value, weight_ns) = outermost.filter(|(value, _)| !value.is_nan()).unwrap_or_default();
        Some((integral + value * weight_ns) / (all.covered_ns as f64 + weight_ns))
    }

    /// The least, the mean and the most, if there was a reading.
    pub fn min_mean_max(&self) -> Option<[f64; 3]> {
        self.min_mean_max_within(&(i64::MIN..=i64::MAX))
    }

    /// Returns the mean of a span of time, if it has a reading.
    pub fn mean_within(&self, range_ns: RangeInclusive<i64>) -> Option<f64> {
        self.mean_of(&self.span_points(&range_ns), &range_ns)
    }

    /// The least, the mean and the most in a span of time. A span too short to have a reading gets the value that holds
    /// in it. The extremes are those of the span's readings, and for a level also the value that holds at its start.
    pub fn min_mean_max_within(&self, range_ns: &RangeInclusive<i64>) -> Option<[f64; 3]> {
        let points = self.span_points(range_ns);
        let held = || self.value_at(*range_ns.start());
        let Some((within, mean)) = points.readings().zip(self.mean_of(&points, range_ns)) else {
            return held().map(|value| [value; 3]);
        };
        let (mut low, mut high) = (within.low.1, within.high.1);
        // A neighbour can pull the mean beyond the readings. It is then among the extremes, which must enclose the mean.
        let neighbour = if self.weighting == Weighting::SincePrevious { points.after } else { points.before };
        let pulling = neighbour.map(|(_, value)| value).filter(|_| !(low..=high).contains(&mean) && !self.is_level);
        let is_rounding = (mean - mean.clamp(low, high)).abs() <= 1e-9 * mean.abs();
        for value in pulling.filter(|_| !is_rounding).into_iter().chain(self.is_level.then(held).flatten()) {
            (low, high) = (low.min(value), high.max(value));
        }
        Some([low, mean.clamp(low, high), high])
    }

    /// Returns the mean time from one reading to the next. Gaps are left out.
    pub(crate) fn interval_ns(&self) -> Option<i64> {
        let all = self.span_points(&(i64::MIN..=i64::MAX)).readings()?;
        (all.steps > 0).then(|| all.covered_ns / i64::from(all.steps))
    }

    /// Returns the sum of the readings in a span, which is the total of a metric that counts since its last reading.
    pub(crate) fn sum_within(&self, range_ns: &RangeInclusive<i64>) -> Option<f64> {
        self.span_points(range_ns).readings().map(|within| within.sum)
    }
}
