//! Holds the newest data of a live board to budgets, and words each one that is broken as a finding.

use std::ops::RangeInclusive;

use tegralens_common::text::length;

use super::Outcome;
use super::check::{Check, Demands, Row};
use super::figures::{self, MIN_FRAMES};
use crate::analysis::findings::{Finding, FindingKind, Severity, Subject};
use crate::analysis::summary::Analysis;
use crate::analysis::units::SECOND_NS;

/// Budgets are held against this much of the newest data.
pub const JUDGED_NS: i64 = 30 * SECOND_NS;

const OVER_BUDGET: FindingKind =
    FindingKind { name: "over_budget", title: "Over budget", severity: Severity::Warning, subject: Subject::Kernels };

/// How the newest data meets the budgets.
#[derive(Debug, Default)]
pub struct Breaches {
    /// One for each budget and each loop, program or board that breaks it.
    pub findings: Vec<Finding>,
    /// The names of the figures that the data does not have.
    pub unknown: Vec<&'static str>,
}

impl Breaches {
    /// Judges the span that ends at `until_ns`. The analysis's [`whole`](Analysis::whole) is of that span afterwards.
    pub fn of(analysis: &mut Analysis, demands: &Demands, until_ns: i64) -> Self {
        if demands.max.is_empty() && demands.min.is_empty() {
            return Self::default();
        }
        let judged_ns = until_ns - JUDGED_NS..=until_ns;
        analysis.whole = analysis.measure(&judged_ns);
        analysis.whole.frames.retain(|it| it.statistics.count >= it.statistics.startup_count + MIN_FRAMES as u64);
        analysis.evidence.judged_ns = Some(judged_ns.clone());
        let rows = Check::of(analysis, &Demands { forbidden: Vec::new(), ..demands.clone() }).checks;
        let broken = rows.iter().filter(|row| row.outcome == Outcome::Failed && is_proven(analysis, row, &judged_ns));
        Self {
            findings: broken.map(|row| finding(analysis, row, until_ns)).collect(),
            unknown: rows.iter().filter(|row| row.value.is_none()).map(|row| row.name).collect(),
        }
    }
}

/// A figure can be too low just because data is missing, or because its program did not run all the time.
fn is_proven(analysis: &Analysis, row: &Row, judged_ns: &RangeInclusive<i64>) -> bool {
    let evidence = &analysis.evidence;
    let program = evidence.programs.iter().find(|program| row.pid.is_some() && program.pid == row.pid);
    let is_count = row.unit == tegralens_protocol::metric::COUNT;
    row.bound == "max"
        || program.is_none_or(|program| {
            let has_run_throughout = program.busy.span_ns().is_some_and(|it| it.start() <= judged_ns.start());
            program.is_running && !evidence.has_hole_in(program, judged_ns) && (has_run_throughout || !is_count)
        })
}

fn finding(analysis: &Analysis, row: &Row, until_ns: i64) -> Finding {
    let [value, limit] = [row.value.unwrap_or_default(), row.limit].map(|value| figures::text(value, row.unit));
    let (name, subject, side) = (row.name, &row.subject, if row.bound == "max" { "most" } else { "least" });
    let headline = format!("{name} of {subject} is {value}, against a budget of at {side} {limit}");
    let summary = format!("In the last {}, {headline}.", length(JUDGED_NS));
    let advice = "Open the incident's recording, and compare it with one that kept the budget.";
    let program = analysis.evidence.programs.iter().find(|program| row.pid.is_some() && program.pid == row.pid);
    let finding = Finding::new(OVER_BUDGET, until_ns - JUDGED_NS..=until_ns, summary, advice)
        .headed(headline)
        .with_figure("value", row.value)
        .with_figure("limit", row.limit);
    Finding {
        process: row.pid.zip(program.map(|program| program.name.clone())),
        loop_number: row.r#loop,
        cause: Some(format!("{} {name} {}", row.bound, row.limit)),
        ..finding
    }
}
