//! Parses the cells of a jtop log, also as a spreadsheet saves them.
//!
//! No number is ambiguous: the columns with fractions stay below 1,000, and the others are whole.

use super::header::Reading;
use crate::import::logs::columns::Value;

/// What programs write for a value that they lack.
const ABSENT: [&str; 7] = ["", "nan", "none", "null", "na", "n/a", "-"];

/// A load is a mean, whose rounding may take it a little over 100%.
const MAX_PERCENT: f64 = 100.5;

/// Returns a cell's value, or `None` if it is no value of its column.
pub(super) fn parse(cell: &str, reading: &Reading) -> Option<Value> {
    let cell = if cell.is_ascii() { cell } else { &cell.replace('−', "-").replace(char::is_whitespace, " ") };
    let is = |word: &&str| cell.eq_ignore_ascii_case(word);
    let raw = |number: f64| Value::Raw(number.round() as i64);
    let percent = || decimal(cell.trim_end_matches('%')).filter(|percent| (0.0..=MAX_PERCENT).contains(percent));
    match reading {
        _ if ABSENT.iter().any(is) => Some(Value::Absent),
        Reading::Switch => ["OFF", "ON"].iter().position(is).map(|state| Value::Raw(state as i64)),
        _ if is(&"OFF") => Some(Value::Off),
        Reading::Percent(factor) => Some(raw(percent()? * factor)),
        Reading::Fraction if cell.ends_with('%') => Some(raw(percent()? * 1000.0)),
        Reading::Fraction => Some(raw(decimal(cell).filter(|share| (0.0..=1.0).contains(share))? * 100_000.0)),
        Reading::Whole(factor) => Some(raw(whole(cell)? * factor)),
        Reading::Degrees(zone) => {
            let degrees = decimal(cell).filter(|degrees| degrees.abs() < 300.0)?;
            Some(Value::of_zone(zone, (degrees * 1000.0).round() as i64))
        }
    }
}

/// Parses a number below 1,000, with a point or a comma.
pub(super) fn decimal(cell: &str) -> Option<f64> {
    cell.trim().replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

/// Parses a whole number. It may have groups of three digits, and zeros after a point or a comma.
fn whole(cell: &str) -> Option<f64> {
    let (sign, digits) = cell.strip_prefix('-').map_or((1.0, cell), |digits| (-1.0, digits));
    let mut groups: Vec<_> = digits.split([',', '.', ' ', '\'']).collect();
    if groups.len() > 1 && groups.last().is_some_and(|last| ["0", "00"].contains(last)) {
        groups.pop();
    }
    let is_grouped = groups[0].len() <= 3 && !groups[0].starts_with('0') && groups[1..].iter().all(|it| it.len() == 3);
    let number = if is_grouped || groups.len() == 1 { decimal(&groups.concat()) } else { decimal(digits) };
    number.filter(|number| *number < 1e12).map(|number| sign * number)
}
