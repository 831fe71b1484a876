//! Lengths and spans of time, in the nanoseconds of a store's axis.

use std::ops::RangeInclusive;
use std::time::Duration;

/// One second.
pub const SECOND_NS: i64 = 1_000_000_000;

/// Converts a length. One that is too long for the axis becomes the longest that fits.
pub fn nanoseconds(length: Duration) -> i64 {
    i64::try_from(length.as_nanos()).unwrap_or(i64::MAX)
}

/// Returns the time from a span's start to its end.
pub fn length_ns(span_ns: &RangeInclusive<i64>) -> i64 {
    span_ns.end() - span_ns.start()
}

/// Whether two spans have a moment in common.
pub fn overlap(one: &RangeInclusive<i64>, other: &RangeInclusive<i64>) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}
