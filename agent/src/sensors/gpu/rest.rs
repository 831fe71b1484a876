//! Leaves an idle GPU alone for long enough to power down.
//!
//! Asking a powered GPU for its load restarts its idle timer, so steady polling would keep it on for ever.

use crate::sensors::pace::MILLISECOND_NS;

/// Longer than the time between two tables of its memory, so that those go on between rests.
const IDLE_BEFORE_REST_NS: u64 = 1200 * MILLISECOND_NS;

/// For the timer's slack and for powering down.
const MARGIN_NS: u64 = 300 * MILLISECOND_NS;

#[derive(Default)]
pub(in crate::sensors) struct Rest {
    idle_since_ns: Option<u64>,
    until_ns: u64,
    last_hertz: i64,
}

impl Rest {
    pub(super) fn lasts_at(&self, now_ns: u64) -> bool {
        now_ns < self.until_ns
    }

    /// `delay_ns` is the GPU's idle timer, if it is on and allowed to power down.
    pub(super) fn note_load(&mut self, now_ns: u64, is_idle: bool, delay_ns: Option<u64>) {
        let Some(delay_ns) = delay_ns.filter(|_| is_idle) else {
            (self.idle_since_ns, self.until_ns) = (None, 0);
            return;
        };
        if now_ns.saturating_sub(*self.idle_since_ns.get_or_insert(now_ns)) >= IDLE_BEFORE_REST_NS {
            (self.idle_since_ns, self.until_ns) = (None, now_ns + delay_ns + MARGIN_NS);
        }
    }

    /// The clock can be watched without touching the GPU, and rises when work comes.
    pub(super) fn note_clock(&mut self, hertz: i64) {
        if hertz > std::mem::replace(&mut self.last_hertz, hertz) {
            self.until_ns = 0;
        }
    }
}
