//! The units in which the analysis writes its thresholds.

pub(super) const SECOND_NS: i64 = 1_000_000_000;
pub(super) const MIB: f64 = (1 << 20) as f64;
