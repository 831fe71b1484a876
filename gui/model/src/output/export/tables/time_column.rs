//! The column `at` of a table: a row's time of day.

use std::fmt::{self, Display};

use crate::clock::{SECOND_NS, WallClock};

/// Writes times of day. A table can have millions of rows a second, so each second is worked out once.
pub(super) struct TimeColumn {
    clock: WallClock,
    /// The last second since 1970, and what stands before and after its decimals.
    last: Option<(i64, String, String)>,
}

impl TimeColumn {
    pub(super) fn new(clock: &WallClock) -> Self {
        Self { clock: clock.clone(), last: None }
    }

    /// Returns a moment as RFC 3339 has it, to the microsecond, unless its date is unknown.
    pub(super) fn at(&mut self, time_ns: i64) -> Option<impl Display> {
        let wall_ns = self.clock.wall_ns(time_ns)?;
        let second = wall_ns.div_euclid(SECOND_NS);
        if self.last.as_ref().is_none_or(|(last, ..)| *last != second) {
            let iso = self.clock.iso(time_ns)?;
            let (before, after) = iso.split_once('.')?;
            self.last = Some((second, before.to_owned(), after.get(3..)?.to_owned()));
        }
        let ((_, before, after), microseconds) = (self.last.as_ref()?, wall_ns.rem_euclid(SECOND_NS) / 1000);
        Some(fmt::from_fn(move |out| write!(out, "{before}.{microseconds:06}{after}")))
    }

    /// Returns a moment in UTC, in the form that spreadsheets read as a time. A log's own time stays as it is.
    pub(super) fn for_spreadsheets(&self, time_ns: i64) -> Option<impl Display + use<>> {
        // A log without dates has its times before 1970.
        let wall_ns = self.clock.wall_ns(time_ns).filter(|&wall_ns| wall_ns >= 0)?;
        Some(jiff::Timestamp::from_nanosecond(wall_ns.into()).ok()?.strftime("%Y-%m-%d %H:%M:%S%.3f"))
    }
}
