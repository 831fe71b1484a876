//! Verdicts for CI: a comparison of runs, and a check of one run against budgets. Both use the same figures, and give
//! no pass from data that cannot bear it.

mod breaches;
mod budgets;
mod check;
mod comparison;
mod difference;
mod doubts;
mod figures;
mod kernels;
mod matching;
mod noise;
mod text;
mod tokens;

pub use breaches::{Breaches, JUDGED_NS};
pub use budgets::{Budget, BudgetError, Forbidden};
pub use check::{Check, Demands};
pub use comparison::{Change, Comparison, Gate};
pub use difference::Verdict;
pub use kernels::KernelChange;
pub use matching::Pair;

/// What a gate comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// All that was asked for holds.
    Passed,
    /// Something does not.
    Failed,
    /// The data does not tell.
    CannotJudge,
}
