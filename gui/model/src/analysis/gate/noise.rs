//! By how much equal runs may differ, and what a change means beside that.
//!
//! Noise is about two standard deviations of the difference. How the second run strays within itself does not count,
//! since that may be the regression.

use serde::Serialize;

use super::figures::{FRAME_RATE, FREEZES, Figure, Reading, Role};

/// A run is split into this many blocks.
pub(super) const BLOCKS: usize = 10;

/// A pass must hold with this many times the noise, since the noise is itself an estimate.
const PASS_MARGIN: f64 = 1.25;

/// What a change means, given the noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Better by more than the noise.
    Better,
    /// Within the noise.
    Same,
    /// Worse by more than the noise.
    Worse,
    /// Worse by more than the limit and the noise together.
    Regression,
    /// No regression shows, but the noise could hide one of twice the limit.
    TooNoisy,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn sum_of_squares(values: &[f64]) -> f64 {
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

/// One figure in the runs of both sides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Difference {
    pub(super) figure: Figure,
    /// The means of each side's runs.
    pub(super) before: f64,
    pub(super) after: f64,
    /// What the second side would have if it were equal. A count grows with the length of a run.
    expected: f64,
    pub(super) noise: Option<f64>,
    least_noise: f64,
}

impl Difference {
    /// Each side has at least one reading.
    pub(super) fn of(figure: Figure, sides: [&[Reading]; 2]) -> Self {
        let values = sides.map(|side| side.iter().map(|reading| reading.value).collect::<Vec<_>>());
        let [before, after] = values.each_ref().map(|values| mean(values));
        let lengths = sides.map(|side| mean(&Vec::from_iter(side.iter().map(|it| it.out_of.unwrap_or(1.0)))));
        let growth = (lengths[1] / lengths[0]).max(1.0);
        let within = sides[0].iter().map(|reading| reading.noise).collect::<Option<Vec<_>>>();
        let is_long_enough = sides[1].iter().all(|reading| reading.noise.is_some());
        let chance = mean(&Vec::from_iter(sides[1].iter().map(|reading| reading.chance_excess)));
        let noise = within.filter(|_| is_long_enough).map(|it| combined(figure, mean(&it) * growth, &values) + chance);
        let least_noise = figure.least_noise.0.max(before.abs() * figure.least_noise.1 / 100.0);
        Self {
            figure,
            before,
            after,
            expected: before * growth,
            noise: noise.map(|it| it.max(least_noise)),
            least_noise,
        }
    }

    pub(super) fn verdict(&self, limit_percent: Option<f64>) -> Option<Verdict> {
        let (noise, role) = (self.noise?, self.figure.role);
        // A rate is judged by the time that a frame takes, so that it agrees with the other figures.
        let is_rate = self.figure.name == FRAME_RATE.name;
        let loss = if is_rate { self.before * (self.before / self.after - 1.0) } else { self.after - self.expected };
        let limit = limit_percent.filter(|_| role != Role::Shown).map(|percent| self.expected.abs() * percent / 100.0);
        let most_loss = loss + PASS_MARGIN * noise;
        let may_hide = |limit: f64| role == Role::Gated && noise > self.least_noise && most_loss > 2.0 * limit;
        Some(match limit {
            Some(limit) if loss > limit + noise => Verdict::Regression,
            Some(limit) if may_hide(limit) => Verdict::TooNoisy,
            _ if loss > noise => Verdict::Worse,
            _ if loss < -noise => Verdict::Better,
            _ => Verdict::Same,
        })
    }
}

/// Joins the noise that a baseline run shows within itself with that between repeated runs.
fn combined(figure: Figure, within: f64, values: &[Vec<f64>; 2]) -> f64 {
    /// What a run shows within itself counts as much as this many repeated runs.
    const WEIGHT_WITHIN: f64 = 1.0;

    let [before, after] = values.each_ref().map(|values| values.len() as f64);
    // The noise within is that of one run against one.
    let share = ((1.0 / before + 1.0 / after) / 2.0).sqrt();
    let (squares, degrees) = match figure.role {
        // One run that froze or dropped frames must not excuse itself.
        Role::Tail => (sum_of_squares(&values[0]), before - 1.0),
        _ => (values.iter().map(|values| sum_of_squares(values)).sum(), before + after - 2.0),
    };
    if degrees == 0.0 || figure.name == FREEZES.name && squares == 0.0 {
        return within * share;
    }
    // This is close to Student's t for 99%, with the run's own blocks as a few more degrees of freedom.
    let student = 2.3 + 2.5 / (degrees + 1.0);
    let between = student * (2.0 * squares / degrees).sqrt();
    let blended = ((WEIGHT_WITHIN * within.powi(2) + degrees * between.powi(2)) / (WEIGHT_WITHIN + degrees)).sqrt();
    between.max(if figure.role == Role::Tail { within } else { blended }) * share
}
