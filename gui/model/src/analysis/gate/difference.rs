//! How one figure differs between the runs before and those after, and what that means beside the noise.

use serde::Serialize;
use tegralens_protocol::metric::HERTZ;

use super::figures::{FREEZES, Figure, Reading, Role};
use super::noise::{mean, sum_of_squares};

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
        // A rate is judged by the time that a frame or a token takes, so that it agrees with the other figures.
        let is_rate = self.figure.unit == HERTZ;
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
