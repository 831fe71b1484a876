//! Leaves an idle GPU alone for long enough to power down.
//!
//! Asking a powered GPU for its load restarts its idle timer, so steady polling would keep it on for ever.

use super::timing::MILLISECOND_NS;

/// This is longer than the time between two tables of GPU memory, so that those are still read between pauses.
const IDLE_BEFORE_PAUSE_NS: u64 = 1200 * MILLISECOND_NS;

/// A pause that hid the start of work has made the mean load too low, and would do so in each cycle of that program. So the
/// GPU must then be idle for this long before the next one.
const IDLE_AFTER_MISS_NS: u64 = 30_000 * MILLISECOND_NS;

/// A pause is this much longer than the idle timer, for the timer's slack and for powering down.
const MARGIN_NS: u64 = 300 * MILLISECOND_NS;

#[derive(Default)]
pub(crate) struct IdlePause {
    idle_since_ns: Option<u64>,
    until_ns: u64,
    last_hertz: i64,
    has_missed_work: bool,
}

impl IdlePause {
    pub(crate) fn lasts_at(&self, now_ns: u64) -> bool {
        now_ns < self.until_ns
    }

    /// Notes a reading of the load. `delay_ns` is the GPU's idle timer, if the GPU is on and allowed to power down.
    pub(crate) fn note_load(&mut self, now_ns: u64, is_idle: bool, delay_ns: Option<u64>) {
        // This is the first reading after a pause that no rise of the clock has ended.
        if std::mem::take(&mut self.until_ns) != 0 {
            self.has_missed_work = !is_idle;
        }
        let Some(delay_ns) = delay_ns.filter(|_| is_idle) else {
            self.idle_since_ns = None;
            return;
        };
        let least_idle_ns = if self.has_missed_work { IDLE_AFTER_MISS_NS } else { IDLE_BEFORE_PAUSE_NS };
        if now_ns.saturating_sub(*self.idle_since_ns.get_or_insert(now_ns)) >= least_idle_ns {
            (self.idle_since_ns, self.until_ns) = (None, now_ns + delay_ns + MARGIN_NS);
        }
    }

    /// Ends a pause when the clock rises. The clock can be read without touching the GPU, and rises when work comes.
    pub(crate) fn note_clock(&mut self, hertz: i64) {
        if hertz > std::mem::replace(&mut self.last_hertz, hertz) {
            self.until_ns = 0;
        }
    }
}
