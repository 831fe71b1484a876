//! Turns a log's timestamps into a time that only goes forward.

use super::timestamp::{DAY_NS, SECOND_NS, Timestamp};

/// The timestamps of two processes that write to one file are no further out of order than this.
pub(super) const MAX_DISORDER_NS: i64 = 2 * SECOND_NS;

/// A longer pause means that the clock was set, as when a board that booted in 1970 finds a time server.
const MAX_PAUSE_NS: i64 = 366 * DAY_NS;

/// A wire frame's time can be up to 36 years.
const MAX_TIME_NS: i64 = 30 * MAX_PAUSE_NS;

pub(super) struct Clock {
    interval_ns: i64,
    /// The time of the last sample.
    last_ns: Option<i64>,
    /// What turns a timestamp into a time.
    offset_ns: Option<i64>,
    /// How often the stamps went back or leapt ahead.
    pub(super) steps: u64,
}

impl Clock {
    /// Makes a clock. `interval_ns` lies between samples that have no timestamp.
    pub(super) fn new(interval_ns: i64) -> Self {
        Self { interval_ns, last_ns: None, offset_ns: None, steps: 0 }
    }

    /// Returns the times of `count` samples that share a timestamp, spread over its second.
    pub(super) fn place(&mut self, stamp: Option<Timestamp>, count: usize) -> impl Iterator<Item = u64> + use<> {
        let next_ns =
            self.last_ns.map_or(0, |last_ns| last_ns + if stamp.is_some() { SECOND_NS } else { self.interval_ns });
        let first_ns = stamp.map_or(next_ns, |stamp| self.follow(stamp, next_ns)).min(MAX_TIME_NS);
        let step_ns = SECOND_NS / count.max(1) as i64;
        self.last_ns = Some(first_ns + (count as i64 - 1) * step_ns);
        (0..count as i64).map(move |index| (first_ns + index * step_ns) as u64)
    }

    fn follow(&mut self, stamp: Timestamp, next_ns: i64) -> i64 {
        let (offset_ns, last_ns) = (self.offset_ns.get_or_insert(next_ns - stamp.time_ns), self.last_ns.unwrap_or(-1));
        let mut pause_ns = stamp.time_ns.saturating_add(*offset_ns).saturating_sub(last_ns);
        if !stamp.has_date && (-DAY_NS..-DAY_NS / 2).contains(&pause_ns) {
            (*offset_ns, pause_ns) = (*offset_ns + DAY_NS, pause_ns + DAY_NS);
        }
        if !(-MAX_DISORDER_NS..=MAX_PAUSE_NS).contains(&pause_ns) {
            (*offset_ns, self.steps) = (next_ns - stamp.time_ns, self.steps + 1);
            return next_ns;
        }
        last_ns + pause_ns.max(1)
    }
}
