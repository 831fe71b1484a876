//! How memory moved over time: where it grew, and where it ran out. The findings on memory put that into words.

mod curve;
mod growth;
mod leaks;
mod shortages;

pub(super) use curve::MemoryCurve;
pub(super) use growth::{Growth, IN_A_PROCESS, ON_THE_BOARD, last_rise, start_of_rise, steady_growth};
pub(super) use leaks::{End, Leak, LeakSearch};
pub(super) use shortages::{Shortage, shortages};
