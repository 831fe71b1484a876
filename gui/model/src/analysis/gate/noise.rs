//! By how much equal runs may differ, as far as one run tells.
//!
//! Noise is about two standard deviations of the difference. How the second run strays within itself does not count,
//! since that may be the regression.

/// A run is split into this many blocks.
pub(super) const BLOCKS: usize = 10;

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub(super) fn sum_of_squares(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

/// Returns the noise of a run's `value`, from how its blocks stray in proportion.
///
/// A single block that strays moves the whole by a tenth of that. But where most of them stray, the machine's pace
/// wanders, and a whole run may be off by as much as a block is.
pub(super) fn of_blocks(value: f64, mut blocks: Vec<f64>) -> Option<f64> {
    /// In a normal distribution, the third lowest and the third highest of ten are this many deviations apart.
    const INNER_RANGE: f64 = 1.31;

    if blocks.len() < BLOCKS - 2 {
        return None;
    }
    blocks.sort_by(f64::total_cmp);
    let deviation = (sum_of_squares(&blocks) / (blocks.len() - 1) as f64).sqrt();
    let usual_deviation = ((blocks[blocks.len() - 3] - blocks[2]) / INNER_RANGE).min(deviation);
    Some(value * deviation.max(2.0 * usual_deviation) / mean(&blocks)).filter(|noise| noise.is_finite())
}

/// Returns the noise of a `value` that is in proportion to the power, from the blocks' watts in their order. Power rises
/// while a sensor's mean catches up and while the chip warms. Each run does that alike, so only the usual step from
/// block to block counts.
pub(super) fn of_power(value: f64, blocks: &[f64]) -> Option<f64> {
    let mut steps: Vec<_> = blocks.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    steps.sort_by(f64::total_cmp);
    let usual_step = steps.get(steps.len() / 2).filter(|_| blocks.len() >= BLOCKS - 2)?;
    Some(value * 2.0 * usual_step / mean(blocks)).filter(|noise| noise.is_finite())
}

/// Returns by how much an equal run's 99th percentile may be lower than that of these values, and by how much higher.
/// Those are the ends of its confidence interval, and upwards half of the tail's length comes on top.
pub(super) fn of_tail(mut values: Vec<i64>) -> (f64, f64) {
    let count = values.len() as f64;
    let mut at = |share: f64| {
        let rank = ((count * share).ceil() as usize).clamp(1, values.len()) - 1;
        *values.select_nth_unstable(rank).1 as f64
    };
    let deviation = (0.01 / count).sqrt();
    let (top, p99, bottom, p50) = (at(0.99 + 4.0 * deviation), at(0.99), at(0.99 - 2.5 * deviation), at(0.5));
    (p99 - bottom, (top - p99) + (p99 - p50) / 2.0)
}

/// Returns the noise of a count of things that come at random, in bursts of the given sizes. A run that had none does
/// not show that the next will not have a few.
pub(super) fn of_count(bursts: impl Iterator<Item = u64>) -> f64 {
    5.0 + 3.0 * (2.0 * bursts.map(|size| (size as f64).powi(2)).sum::<f64>()).sqrt()
}
