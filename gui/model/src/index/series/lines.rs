//! Thins points, given in order of time, to the lines that a plot draws.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::point::{PackedPoints, Point, PointSummary};
use crate::index::Item;

pub(super) struct Lines {
    bucket_ns: i64,
    lines: Vec<Vec<Point>>,
    line: Vec<Point>,
    /// The end of the open bucket, or `i64::MIN` if none is open. The three points below belong to that bucket.
    bucket_end_ns: i64,
    low: Point,
    high: Point,
    last: Point,
}

impl Lines {
    pub(super) fn new(bucket_ns: i64) -> Self {
        let [low, high, last] = [(0, 0.0); 3];
        Self { bucket_ns, lines: Vec::new(), line: Vec::new(), bucket_end_ns: i64::MIN, low, high, last }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, point: Point) {
        if point.0 >= self.bucket_end_ns || point.1.is_nan() {
            return self.add_beyond_bucket(point);
        }
        self.low = select_unpredictable(point.1 < self.low.1, point, self.low);
        self.high = select_unpredictable(point.1 > self.high.1, point, self.high);
        self.last = point;
    }

    fn add_beyond_bucket(&mut self, point: Point) {
        if point.1.is_nan() {
            return self.end_line_at(point.0 - 1);
        }
        self.close_bucket();
        self.bucket_end_ns = (point.0.div_euclid(self.bucket_ns) + 1).saturating_mul(self.bucket_ns);
        (self.low, self.high, self.last) = (point, point, point);
    }

    /// Adds points that are too close to tell apart. Where all of them are gaps, `low` is infinite.
    #[inline(always)]
    pub(super) fn add_narrow(&mut self, low: Point, high: Point, last: Point) {
        if last.0 < self.bucket_end_ns && !last.1.is_nan() {
            self.low = select_unpredictable(low.1 < self.low.1, low, self.low);
            self.high = select_unpredictable(high.1 > self.high.1, high, self.high);
            self.last = last;
            return;
        }
        if low.1.is_finite() {
            select_unpredictable(low.0 <= high.0, [low, high], [high, low])
                .into_iter()
                .for_each(|point| self.add(point));
        }
        self.add(last);
    }

    /// Halves the rows until they are too close to tell apart.
    pub(super) fn add_rows(&mut self, packed: &PackedPoints, rows: Range<usize>) {
        let last = Point::unpack(packed, rows.end - 1);
        if rows.len() == 1 {
            self.add(last);
        } else if last.0 - packed.time_ns(rows.start) <= self.bucket_ns
            && let Some([low, high]) = packed.extremes(rows.clone())
        {
            self.add_narrow(low, high, last);
        } else {
            let middle = rows.start.midpoint(rows.end);
            self.add_rows(packed, rows.start..middle);
            self.add_rows(packed, middle..rows.end);
        }
    }

    /// Adds evicted points: their mean, with their extremes as spikes. If a gap lay somewhere among them, no line is
    /// safe, and the extremes stand alone.
    pub(super) fn add_evicted(&mut self, summary: &PointSummary) {
        let PointSummary { first: (first_ns, _), low, high, last, count, has_gap, .. } = *summary;
        let between = if has_gap { f64::NAN } else { summary.mean() };
        self.add((first_ns, between));
        for spike in (if low.0 <= high.0 { [low, high] } else { [high, low] }).into_iter().filter(|_| count > 0) {
            self.add(spike);
            self.add((last.0.min(spike.0 + 1), between));
        }
        self.add(last);
    }

    fn close_bucket(&mut self) {
        if std::mem::replace(&mut self.bucket_end_ns, i64::MIN) == i64::MIN {
            return;
        }
        let (one, other) =
            select_unpredictable(self.low.0 <= self.high.0, (self.low, self.high), (self.high, self.low));
        for point in [one, other, self.last] {
            if self.line.last() != Some(&point) {
                self.line.push(point);
            }
        }
    }

    /// Ends the line. Its last value holds until `time_ns`.
    pub(super) fn end_line_at(&mut self, time_ns: i64) {
        self.close_bucket();
        if let Some(&(last_ns, value)) = self.line.last() {
            self.line.extend((time_ns > last_ns).then_some((time_ns, value)));
            self.lines.push(std::mem::take(&mut self.line));
        }
    }

    pub(super) fn finish(self) -> Vec<Vec<Point>> {
        self.lines
    }
}
