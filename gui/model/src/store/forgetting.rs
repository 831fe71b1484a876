//! Lets a store follow a board for weeks in the same memory: it forgets old work, and keeps summaries of the readings.

use tegralens_protocol::{Frame, Log};

use super::Store;
use super::holes::MAX_QUIET_NS;

/// Half of this is for readings, which is some 20 minutes of them at 10 Hz. Older ones stay as summaries.
const FOLLOWING_BUDGET_BYTES: usize = 12 << 20;

impl Store {
    /// Makes a small store for findings on a live board. It keeps no single kernels.
    pub fn for_following() -> Self {
        let mut store = Self::new(i64::MIN..=i64::MAX, FOLLOWING_BUDGET_BYTES, false);
        store.activity.shares_one_window = true;
        store
    }

    /// Where on the axis the board's present boot began.
    pub fn boot_ns(&self) -> i64 {
        self.timeline.axis_from_board(0)
    }

    /// Whether the kernels are well behind the readings, as they are after connecting and on a thin link. A loop then
    /// only seems to stand still.
    pub fn awaits_kernels(&self) -> bool {
        let is_traced = self.activity.programs().iter().any(|program| program.is_running);
        let lag_ns = self
            .span_ns()
            .zip(self.holes.last_frame_ns(Log::Activity))
            .map(|(span_ns, last_ns)| span_ns.end() - last_ns);
        is_traced && lag_ns > Some(MAX_QUIET_NS)
    }

    /// Forgets the frames, the samples, the events and the exited processes from before a time. The readings stay,
    /// since a slow leak shows only in hours.
    pub(crate) fn forget_before(&mut self, time_ns: i64) {
        self.activity.forget_before(time_ns);
        self.processes.forget_before(time_ns);
        self.events.forget_before(time_ns);
    }

    /// Forgets all programs, and learns those that still run anew from the source's newest wire frames.
    ///
    /// Programs and their kernels refer to each other by index, so one that has ended cannot be taken out alone.
    pub(crate) fn renew_activity(&mut self, newest: impl Iterator<Item = Frame>) {
        let mut fresh = Self::for_following().with_frame_options(self.activity.frame_options.clone());
        fresh.timeline = self.timeline.alike(i64::MIN..=i64::MAX);
        newest.for_each(|frame| fresh.ingest(&frame));
        self.activity = fresh.activity;
    }
}
