//! Holds a viewer's wire frames back until its next batch is due, if it has asked for batches.

use std::time::Duration;

use tegralens_protocol::Frame;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::history::Cursor;

/// The activity log holds about a second of the fastest storm of kernels.
const MAX_PERIOD: Duration = Duration::from_secs(1);

/// One viewer's batches. Both logs go out at the same moments, so that they share packets.
pub(super) struct Batches {
    period: watch::Sender<Duration>,
    origin: Instant,
    /// Once the agent stops, nothing is held back.
    is_stopping: watch::Receiver<bool>,
}

impl Batches {
    pub(super) fn new(is_stopping: watch::Receiver<bool>) -> Self {
        Self { period: watch::Sender::default(), origin: Instant::now(), is_stopping }
    }

    pub(super) fn set_period(&self, period: Duration) {
        self.period.send_replace(period.min(MAX_PERIOD));
    }

    /// Waits for a cursor's next wire frame, and for its batch.
    pub(super) async fn next(&self, cursor: &mut Cursor) -> Option<Frame> {
        loop {
            let period = *self.period.borrow();
            if period.is_zero() || *self.is_stopping.borrow() {
                return cursor.next().await;
            }
            if let Some(frame) = cursor.try_next() {
                return Some(frame);
            }
            let passed = self.origin.elapsed().div_duration_f64(period) as u32;
            drop(
                tokio::time::timeout_at(self.origin + period * (passed + 1), self.is_stopping.clone().changed()).await,
            );
        }
    }
}
