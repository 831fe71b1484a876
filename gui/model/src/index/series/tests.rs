use super::*;
use crate::index::keep_within;

fn series(values: impl Iterator<Item = f64>) -> Series {
    let mut series = Series::default();
    (0..).step_by(10).zip(values).for_each(|(time_ns, value)| series.push(time_ns, value));
    series
}

/// Makes a series that is uneven in time, with gaps, spikes and values that pack in each way. Returns its points too.
fn random_series(random: &mut fastrand::Rng, count: usize) -> (Series, Vec<Point>) {
    let (mut series, mut points, mut time_ns) = (Series::default(), Vec::new(), -5000);
    for index in 0..count {
        time_ns += 2 + (random.i64(0..1 << 20) >> random.u32(4..20));
        let value = match index / 700 % 3 {
            0 => f64::from(random.i32(-999..999)) / 10.0,
            1 => f64::from(random.u32(..) >> random.u32(..32)) * 4096.0,
            _ => random.f64(),
        };
        series.push(time_ns, value);
        points.push((time_ns, value));
        if random.u32(..900) == 0 {
            series.interrupt();
            points.push((time_ns + 1, f64::NAN));
        }
    }
    (series, points)
}

#[test]
fn the_index_agrees_with_a_scan_at_any_zoom() {
    let mut random = fastrand::Rng::with_seed(5);
    let (series, points) = random_series(&mut random, 40_000);
    for _ in 0..150 {
        let (from_ns, bucket_ns) = (random.i64(-9000..points[points.len() - 1].0), 1 << random.u32(0..25));
        let range_ns = from_ns..=from_ns + 50 * bucket_ns;
        let held = points.iter().rfind(|point| point.0 <= from_ns).map(|point| point.1).filter(|it| !it.is_nan());
        assert_eq!(series.value_at(from_ns), held);

        let within: Vec<_> = points.iter().filter(|it| range_ns.contains(&it.0) && !it.1.is_nan()).collect();
        let extremes = |values: &mut dyn Iterator<Item = f64>| {
            values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
        };
        if let Some([min, mean, max]) = series.min_mean_max_within(&range_ns).filter(|_| !within.is_empty()) {
            let own = extremes(&mut within.iter().map(|point| point.1));
            let with_held = extremes(&mut within.iter().map(|point| point.1).chain(held));
            assert_eq!((min, max), if (own.0..=own.1).contains(&mean) { own } else { with_held });
        } else {
            assert_eq!((within.len(), series.min_mean_max_within(&range_ns)), (0, held.map(|value| [value; 3])));
        }

        // Each reading lies between drawn ones that are no further from it than two buckets.
        let lines = series.lines(range_ns, bucket_ns);
        let drawn = lines.concat();
        assert!(drawn.is_sorted_by_key(|point| point.0) && drawn.len() <= 3 * 54 + 4 * lines.len());
        for &&(time_ns, value) in within.iter().step_by(within.len() / 500 + 1) {
            let near = drawn.iter().filter(|point| point.0.abs_diff(time_ns) <= 2 * bucket_ns as u64);
            let (low, high) = extremes(&mut near.map(|point| point.1));
            assert!(low <= value && value <= high);
        }
        // No gap that is wide enough to see lies under a line.
        for gap in points.windows(2).filter(|pair| pair[0].1.is_nan() && pair[1].0 - pair[0].0 > bucket_ns) {
            assert!(lines.iter().all(|line| line[0].0 > gap[0].0 || line[line.len() - 1].0 < gap[0].0));
        }
    }
}

#[test]
fn a_mean_weighs_each_reading_by_its_time_within_the_span_and_a_gap_by_nothing() {
    let mut random = fastrand::Rng::with_seed(6);
    let (mut series, points) = random_series(&mut random, 20_000);
    for round in 0..300 {
        let from_ns = random.i64(points[1].0..points[10_000].0);
        let to_ns = (from_ns + (1 << random.u32(18..30))).min(points[points.len() - 3].0);
        series.weighting = [Weighting::UntilNext, Weighting::SincePrevious][round % 2];
        let (mut integral, mut covered_ns) = (0.0, 0.0);
        for pair in points.windows(2).filter(|pair| !pair[0].1.is_nan()) {
            let length_ns = (pair[1].0.min(to_ns + 1) - pair[0].0.max(from_ns)).max(0) as f64;
            let value = Some(pair[round % 2].1).filter(|value| !value.is_nan()).unwrap_or(pair[0].1);
            (integral, covered_ns) = (integral + value * length_ns, covered_ns + length_ns);
        }
        if let Some(mean) = series.mean_within(from_ns..=to_ns) {
            assert!((mean - integral / covered_ns).abs() <= 1e-6 * mean.abs().max(1.0), "round {round}");
        }
    }
}

#[test]
fn a_mean_stays_the_same_when_old_detail_has_gone() {
    // A value of 90 is read ten times as often as one of 10, and each holds for half of the time.
    let mut series = Series::default();
    for cycle_ns in (0..4_000_000).step_by(200) {
        (0..10).for_each(|step| series.push(cycle_ns + 10 * step, 90.0));
        series.push(cycle_ns + 100, 10.0);
    }
    for budget_bytes in [usize::MAX, 30_000] {
        keep_within(&mut [series.index_mut()], budget_bytes);
        let (whole, part) = (series.min_mean_max().unwrap()[1], series.mean_within(1_000_000..=2_000_000).unwrap());
        let drawn = series.mean_lines(0..=100, 500_000)[0][0].1;
        assert!([whole, part, drawn].iter().all(|mean| (mean - 50.0).abs() < 0.1), "{whole} {part} {drawn}");
    }
    assert!((series.value_at(1_000_050).unwrap() - 50.0).abs() < 0.5);
}

#[test]
fn a_lone_spike_survives_every_zoom_and_the_loss_of_old_detail() {
    let mut series = series((0..500_000).map(|index| if index == 1234 { 99.0 } else { f64::from(index % 7) }));
    for budget_bytes in [usize::MAX, 400_000, 30_000] {
        keep_within(&mut [series.index_mut()], budget_bytes);
        assert!(series.index_mut().bytes() <= budget_bytes);
        for bucket_ns in [1, 35, 1000, 1 << 40] {
            assert!(series.lines(0..=50_000, bucket_ns).concat().contains(&(12_340, 99.0)));
        }
        assert_eq!(series.min_mean_max_within(&(0..=4_999_999)), series.min_mean_max());
        assert_eq!(series.value_at(4_999_980), Some(f64::from(499_998 % 7)));
    }
}

#[test]
fn a_gap_is_never_bridged_and_has_no_value() {
    let mut series = series([1.0, 2.0].into_iter());
    series.interrupt();
    series.push(100, 3.0);
    assert_eq!(series.lines(0..=100, 1), [vec![(0, 1.0), (10, 2.0)], vec![(100, 3.0)]]);
    assert_eq!([-1, 10, 50, 100].map(|time_ns| series.value_at(time_ns)), [None, Some(2.0), None, Some(3.0)]);

    (200..9000).for_each(|time_ns| series.push(time_ns, 4.0));
    series.index_mut().evict_detail_until(5000);
    assert!(series.lines(0..=9000, 1).iter().all(|line| line[0].0 > 50 || line[line.len() - 1].0 < 50));
    assert_eq!(series.value_at(50), None);
}

#[test]
fn a_line_of_means_breaks_where_a_bucket_is_empty() {
    let mut series = series([1.0, 3.0, 10.0].into_iter());
    series.push(70, 5.0);
    let lines = series.mean_lines(5..=100, 20);
    assert_eq!(lines, [vec![(0, 2.0), (19, 2.0), (20, 10.0), (39, 10.0)], vec![(60, 7.5), (79, 7.5)]]);
}

#[test]
fn a_level_holds_its_last_value_until_its_gap() {
    let mut series = Series { is_level: true, ..series([1.0, 9.0, 4.0].into_iter()) };
    assert_eq!(series.lines(0..=1 << 40, 100), [[(0, 1.0), (10, 9.0), (20, 4.0), (1 << 40, 4.0)]]);
    series.set_level(70, None);
    assert_eq!(series.lines(50..=100, 1), [[(20, 4.0), (69, 4.0)]]);
    assert!(series.lines(80..=100, 1).is_empty());
}

#[test]
fn the_mean_does_not_drift() {
    let series = series((0..2_000_000).map(|index| if index % 2 == 0 { 0.1 } else { 0.3 }));
    assert_eq!((series.count(), series.min_mean_max()), (2_000_000, Some([0.1, 0.2, 0.3])));
}
