//! The newest points of a series, from a preview. They are dropped as the ordinary stream brings the same readings.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::MAX_HOLD_NS;
use super::lines::Lines;
use super::point::Point;

/// This is seven minutes at 10 Hz.
const MAX_POINTS: usize = 4096;

#[derive(Clone, Debug, Default)]
pub(super) struct PreviewPoints(VecDeque<Point>);

impl PreviewPoints {
    pub(super) fn push(&mut self, point: Point) {
        match self.0.back() {
            Some(&(last_ns, _)) if point.0 <= last_ns => return,
            // After so long a pause the link has broken again, so the line gets a gap.
            Some(&(last_ns, _)) if point.0 - last_ns > 2 * MAX_HOLD_NS => self.0.push_back((last_ns + 1, f64::NAN)),
            _ => {}
        }
        self.0.push_back(point);
        self.0.drain(..self.0.len().saturating_sub(MAX_POINTS));
    }

    #[inline]
    pub(super) fn drop_until(&mut self, time_ns: i64) {
        while self.0.pop_front_if(|point| point.0 <= time_ns).is_some() {}
    }

    /// Returns the value at a time, or `None` where the ordinary stream, which has reached `reached_ns`, knows better.
    pub(super) fn value_at(&self, time_ns: i64, reached_ns: i64) -> Option<f64> {
        match self.0.partition_point(|point| point.0 <= time_ns).checked_sub(1) {
            Some(index) => Some(self.0[index].1),
            None => (!self.0.is_empty() && time_ns > reached_ns.saturating_add(MAX_HOLD_NS)).then_some(f64::NAN),
        }
    }

    /// Returns where the line of the ordinary stream must end.
    pub(super) fn first_ns(&self) -> i64 {
        self.0.front().map_or(i64::MAX, |point| point.0)
    }

    pub(super) fn lines(&self, range_ns: &RangeInclusive<i64>, bucket_ns: i64) -> Vec<Vec<Point>> {
        let mut lines = Lines::new(bucket_ns);
        self.0.iter().filter(|point| range_ns.contains(&point.0)).for_each(|&point| lines.add(point));
        self.0
            .back()
            .into_iter()
            .for_each(|last| lines.end_line_at(last.0.saturating_add(MAX_HOLD_NS).min(*range_ns.end())));
        lines.finish()
    }
}
