//! What a user can hold a run to, as it is written on the command line.

use std::str::FromStr;

use tegralens_common::text::{JOULES, NANOSECONDS, cut, printable};
use tegralens_protocol::metric::{BYTES, CELSIUS, COUNT, HERTZ, WATTS};

use super::figures::{self, Figure, SAME_LAUNCHES};
use crate::analysis::findings::{self, Finding, Severity};

/// For each of the figures' units: how a value may be written, and the factor. Case does not matter.
const UNITS: [(&str, &[(&str, f64)]); 7] = [
    (NANOSECONDS, &[("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)]),
    (
        BYTES,
        &[
            ("B", 1.0),
            ("KiB", 1024.0),
            ("MiB", (1 << 20) as f64),
            ("GiB", (1 << 30) as f64),
            ("kB", 1e3),
            ("MB", 1e6),
            ("GB", 1e9),
        ],
    ),
    (HERTZ, &[("Hz", 1.0), ("fps", 1.0), ("/s", 1.0), ("", 1.0)]),
    (JOULES, &[("uJ", 1e-6), ("µJ", 1e-6), ("mJ", 1e-3), ("J", 1.0), ("kJ", 1e3)]),
    (WATTS, &[("mW", 1e-3), ("W", 1.0), ("", 1.0)]),
    (CELSIUS, &[("C", 1.0), ("°C", 1.0), ("", 1.0)]),
    (COUNT, &[("", 1.0)]),
];

/// Why a budget or a kind cannot be read. The message lists what is known.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BudgetError(String);

fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(cut(text, 80)))
}

/// A limit for one figure.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub(super) figure: Figure,
    pub(super) limit: f64,
}

impl FromStr for Budget {
    type Err = BudgetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').map_or((text, ""), |(name, value)| (name.trim(), value.trim()));
        let Some(figure) = figures::ALL.into_iter().find(|figure| figure.name == name) else {
            let known = figures::ALL.map(|figure| figure.name).join(", ");
            return Err(BudgetError(format!("there is no figure {}. These are known: {known}", quoted(name))));
        };
        let (number, unit) =
            value.split_at(value.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap_or(value.len()));
        let units = UNITS.iter().find(|(of, _)| *of == figure.unit).map_or(&[][..], |(_, units)| units);
        let factor = units.iter().find(|(known, _)| known.eq_ignore_ascii_case(unit.trim())).map(|(_, factor)| factor);
        let limit = number.parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor);
        limit.filter(|limit| limit.is_finite()).map(|limit| Self { figure, limit }).ok_or_else(|| {
            let known: Vec<_> = units.iter().map(|(known, _)| *known).filter(|known| !known.is_empty()).collect();
            BudgetError(match known.is_empty() {
                true => format!("write {name}= and a number without a unit, not {}", quoted(value)),
                false => format!(
                    "write {name}= and a number with one of the units {}, not {}",
                    known.join(", "),
                    quoted(value)
                ),
            })
        })
    }
}

impl Budget {
    /// Whether a figure counts against it. One run's own launches are all of its GPU time, and a token is a step.
    pub(super) fn is_on(&self, figure: &Figure) -> bool {
        figure.name == self.figure.name
            || self.figure == figures::STEP_RATE && *figure == figures::TOKEN_RATE
            || self.figure == SAME_LAUNCHES && *figure == figures::GPU_TIME_A_SECOND
    }
}

/// Findings that a run must not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forbidden {
    /// Those of one kind.
    Kind(&'static str),
    /// All failures.
    Failures,
    /// All warnings and failures.
    Warnings,
}

impl FromStr for Forbidden {
    type Err = BudgetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = || findings::kinds().map(|kind| Self::Kind(kind.name)).chain([Self::Failures, Self::Warnings]);
        all().find(|known| known.name() == text).ok_or_else(|| {
            let known = Vec::from_iter(all().map(Self::name)).join(", ");
            BudgetError(format!("there is no kind of finding {}. These are known: {known}", quoted(text)))
        })
    }
}

impl Forbidden {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Kind(name) => name,
            Self::Failures => "failure",
            Self::Warnings => "warning",
        }
    }

    /// Whether a finding is one of them.
    pub fn covers(self, finding: &Finding) -> bool {
        match self {
            Self::Kind(name) => finding.kind.name == name,
            Self::Failures => finding.kind.severity == Severity::Failure,
            Self::Warnings => finding.is_problem(),
        }
    }
}
