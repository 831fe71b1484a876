//! What a session's threads share with the window.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tegralens_link::Ticket;
use tegralens_model::edit::Backlog;
use tegralens_model::store::Store;
use tegralens_protocol::Frame;

/// Asks the window to draw within this time.
pub type Wake = Arc<dyn Fn(Duration) + Send + Sync>;

/// Lets the window go first. A repaint locks a session many times, and would otherwise wait for a wire frame each time.
#[derive(Clone, Default)]
pub struct RepaintLock(Arc<Mutex<()>>);

impl RepaintLock {
    /// Holds back the threads that fill the store, until the result is dropped.
    pub fn hold(&self) -> MutexGuard<'_, ()> {
        self.0.lock()
    }

    /// Waits for a repaint to end. The wait is limited, since a repaint that closes the session waits for this thread.
    pub(super) fn wait(&self) {
        drop(self.0.try_lock_for(Duration::from_millis(50)));
    }
}

/// How far a session has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// The first connection is being made.
    Connecting,
    /// A board is sending.
    Live,
    /// The link is down, for this reason. This is also the state before the first connection succeeds.
    Reconnecting(String),
    /// A file is being read.
    Loading,
    /// A file has been read to its end.
    Loaded,
    /// The user has stopped the loading.
    Cancelled,
    /// The source has failed for good: the agent refused the ticket, or the file is unreadable.
    Failed(String),
}

/// What a session's threads share with the window. Its mutex is fair, so that a thread that reads a file at full speed
/// cannot starve the window.
pub struct Shared {
    /// Its data.
    pub store: Store,
    /// How far it has come.
    pub state: State,
    /// A fault that stops nothing.
    pub warning: Option<String>,
    /// The board's name among the remembered ones, once it has answered.
    pub remembered_as: Option<String>,
    /// The ticket with what the last connection has taught, such as a new address.
    pub(super) reached: Option<Ticket>,
    /// How long new data may wait to be drawn. The window lengthens it while that would change little.
    pub repaint_delay: Duration,
    /// The newest wire frames, unless a file has them.
    pub(super) backlog: Option<Backlog>,
}

impl Shared {
    pub(super) fn keep(&mut self, frame: &Frame) {
        if let Some(backlog) = &mut self.backlog {
            backlog.push(frame.clone());
        }
    }
}
