//! Thins points, given in order of time, to the lines that a plot draws.

use super::point::{Extremes, Point};

pub(super) struct Lines {
    bucket_ns: i64,
    lines: Vec<Vec<Point>>,
    line: Vec<Point>,
    /// Of the open bucket, which is the case while `bucket_end_ns` is not the least there is.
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
        self.low = if point.1 < self.low.1 { point } else { self.low };
        self.high = if point.1 > self.high.1 { point } else { self.high };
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

    /// For points that are too close to tell apart.
    #[inline(always)]
    pub(super) fn add_narrow(&mut self, Extremes { low, high, last, count, .. }: &Extremes) {
        if *count > 0 {
            self.add(if low.0 <= high.0 { *low } else { *high });
            self.add(if low.0 <= high.0 { *high } else { *low });
        }
        self.add(*last);
    }

    /// For points that have left memory: their mean, with their extremes as spikes. Where a gap lay somewhere among them,
    /// no line is safe, and the extremes stand alone.
    pub(super) fn add_forgotten(&mut self, summary: &Extremes) {
        let Extremes { first_ns, low, high, last, count, has_gap, .. } = *summary;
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
        let (one, other) = if self.low.0 <= self.high.0 { (self.low, self.high) } else { (self.high, self.low) };
        for point in [one, other, self.last] {
            if self.line.last() != Some(&point) {
                self.line.push(point);
            }
        }
    }

    /// The last value holds until then.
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
