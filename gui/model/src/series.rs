//! One metric over time.

use std::ops::RangeInclusive;

use tegralens_protocol::Gap;

/// A day at 10 Hz, in 16 MiB. Past it the oldest points go, and the statistics still cover them.
const MAX_POINTS: usize = 1 << 20;

/// A metric's readings and their exact statistics.
#[derive(Debug)]
pub struct Series {
    /// Such as `gpu.load`.
    pub name: String,
    /// Such as `percent`.
    pub unit: String,
    /// Why there is no value at the moment, if there is none.
    pub gap: Option<Gap>,
    /// Whether its source tells of each change, so that the last value holds until a gap begins.
    pub is_level: bool,
    /// In order of time. NaN marks where a gap begins.
    points: Vec<(i64, f64)>,
    count: u64,
    min: f64,
    max: f64,
    sum: f64,
    /// What rounding has cost the sum so far.
    sum_error: f64,
}

impl Series {
    pub(crate) fn new(name: String, unit: String) -> Self {
        Self {
            name,
            unit,
            gap: None,
            is_level: false,
            points: Vec::new(),
            count: 0,
            min: f64::MAX,
            max: f64::MIN,
            sum: 0.0,
            sum_error: 0.0,
        }
    }

    pub(crate) fn push(&mut self, time_ns: i64, value: f64) {
        self.count += 1;
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        let sum = self.sum + value;
        self.sum_error += if self.sum.abs() >= value.abs() { self.sum - sum + value } else { value - sum + self.sum };
        self.sum = sum;
        self.append(time_ns, value);
    }

    /// Ends the line, so that no plot bridges what follows.
    pub(crate) fn interrupt(&mut self) {
        if let Some(&(time_ns, _)) = self.points.last().filter(|(_, value)| !value.is_nan()) {
            self.append(time_ns + 1, f64::NAN);
        }
    }

    fn append(&mut self, time_ns: i64, value: f64) {
        if self.points.len() >= MAX_POINTS {
            self.points.drain(..MAX_POINTS / 8);
        }
        // An agent never sends a metric out of order; a file that does cannot upset the searches.
        let time_ns = self.points.last().map_or(time_ns, |&(last_ns, _)| time_ns.max(last_ns));
        self.points.push((time_ns, value));
    }

    /// Gives how many points remain.
    pub(crate) fn forget_older_half(&mut self) -> usize {
        self.points.drain(..self.points.len().div_ceil(2));
        self.points.shrink_to_fit();
        self.points.len()
    }

    /// Of the readings in a span of time, if there are any.
    pub fn mean_within(&self, range_ns: RangeInclusive<i64>) -> Option<f64> {
        let from_start = &self.points[self.points.partition_point(|(time_ns, _)| time_ns < range_ns.start())..];
        let within = from_start.iter().take_while(|(time_ns, _)| time_ns <= range_ns.end());
        let values = within.map(|&(_, value)| value).filter(|value| !value.is_nan());
        let (count, sum) = values.fold((0, 0.0), |(count, sum), value| (count + 1, sum + value));
        (count > 0).then(|| sum / f64::from(count))
    }

    /// How many readings there were.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The least, the mean and the most, if there was a reading.
    pub fn min_mean_max(&self) -> Option<[f64; 3]> {
        (self.count > 0)
            .then(|| [self.min, ((self.sum + self.sum_error) / self.count as f64).clamp(self.min, self.max), self.max])
    }

    /// The last value at or before `time_ns`, unless a gap has begun since.
    pub fn value_at(&self, time_ns: i64) -> Option<f64> {
        let after = self.points.partition_point(|&(point_ns, _)| point_ns <= time_ns);
        Some(self.points[after.checked_sub(1)?].1).filter(|value| !value.is_nan())
    }

    /// The unbroken lines to draw in `range_ns`, with one more point on either side.
    ///
    /// Of each bucket the lowest and the highest point remain, so no spike is lost. Buckets are aligned to absolute
    /// time, so that a scrolling plot does not shimmer.
    pub fn lines(&self, range_ns: RangeInclusive<i64>, bucket_ns: i64) -> Vec<Vec<(i64, f64)>> {
        let first = self.points.partition_point(|(time_ns, _)| time_ns < range_ns.start()).saturating_sub(1);
        let last = self.points.partition_point(|(time_ns, _)| time_ns <= range_ns.end()) + 1;
        let runs = self.points[first..last.clamp(first, self.points.len())].split(|(_, value)| value.is_nan());
        let mut lines: Vec<_> =
            runs.filter(|run| !run.is_empty()).map(|run| extremes_by_bucket(run, bucket_ns.max(1))).collect();
        let held =
            self.points.last().filter(|(time_ns, value)| self.is_level && time_ns < range_ns.end() && !value.is_nan());
        if let Some((line, &(_, value))) = lines.last_mut().zip(held) {
            line.push((*range_ns.end(), value));
        }
        lines
    }
}

fn extremes_by_bucket(mut rest: &[(i64, f64)], bucket_ns: i64) -> Vec<(i64, f64)> {
    let mut line = Vec::new();
    while let Some(&first) = rest.first() {
        let end_ns = (first.0.div_euclid(bucket_ns) + 1) * bucket_ns;
        let (bucket, later) = rest.split_at(rest.partition_point(|&(time_ns, _)| time_ns < end_ns));
        let (low, high) = bucket.iter().fold((first, first), |(low, high), &point| {
            (if point.1 < low.1 { point } else { low }, if point.1 >= high.1 { point } else { high })
        });
        line.extend(if low.0 <= high.0 { [low, high] } else { [high, low] });
        rest = later;
    }
    line.dedup();
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(values: impl Iterator<Item = f64>) -> Series {
        let mut series = Series::new("m".into(), "count".into());
        (0..).step_by(10).zip(values).for_each(|(time_ns, value)| series.push(time_ns, value));
        series
    }

    #[test]
    fn a_lone_spike_survives_every_zoom() {
        let series = series((0..5000).map(|index| if index == 1234 { 99.0 } else { 1.0 }));
        for bucket_ns in [1, 35, 1000, 1 << 40] {
            let line = series.lines(0..=50_000, bucket_ns).concat();
            assert!(line.contains(&(12_340, 99.0)));
            assert!(line.len() as i64 <= 2 * (50_000 / bucket_ns + 1));
        }
    }

    #[test]
    fn a_gap_is_never_bridged_and_has_no_value() {
        let mut series = series([1.0, 2.0].into_iter());
        series.interrupt();
        series.push(100, 3.0);
        assert_eq!(series.lines(0..=100, 1), [vec![(0, 1.0), (10, 2.0)], vec![(100, 3.0)]]);
        assert_eq!([-1, 10, 50, 100].map(|time_ns| series.value_at(time_ns)), [None, Some(2.0), None, Some(3.0)]);
    }

    #[test]
    fn a_level_holds_until_its_gap() {
        let mut series = series([1.0].into_iter());
        series.is_level = true;
        assert_eq!(series.lines(50..=100, 1), [[(0, 1.0), (100, 1.0)]]);
        series.interrupt();
        assert!(series.lines(50..=100, 1).is_empty());
    }

    #[test]
    fn statistics_stay_exact_when_old_points_go() {
        let series = series((0..2_000_000).map(|index| if index % 2 == 0 { 0.1 } else { 0.3 }));
        assert!(series.points.len() <= MAX_POINTS);
        assert_eq!((series.count(), series.min_mean_max()), (2_000_000, Some([0.1, 0.2, 0.3])));
    }
}
