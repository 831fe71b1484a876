//! Rotating recordings on the board, which outlast the link, the agent and the power.

mod kernels;
mod replay;
mod room;
mod scribe;
mod shelf;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;

use tegralens_link::Inventory;
use tokio::sync::oneshot;

pub(crate) use self::replay::Replay;
pub(crate) use self::scribe::Scribe;
pub(crate) use self::shelf::Shelf;
use crate::history::READ_PERIOD;
use crate::monotonic_ns;

/// One for each viewer.
const MAX_WAITING_QUESTIONS: usize = 16;

/// What a black box keeps.
#[derive(Clone, Copy, Debug)]
pub struct BlackBoxOptions {
    /// All of its files together.
    pub size_bytes: u64,
    /// Each single kernel, in place of totals by the second.
    pub keeps_all_kernels: bool,
}

impl BlackBoxOptions {
    /// Room for some files of a few chunks.
    pub const MIN_SIZE_BYTES: u64 = 256 << 10;
}

/// The directory within the agent's state.
pub(crate) fn directory(state: PathBuf) -> PathBuf {
    state.join("black-box")
}

enum Order {
    List(oneshot::Sender<Inventory>),
    Stop,
}

/// How viewers reach it.
#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) shelf: Shelf,
    orders: SyncSender<Order>,
}

impl Access {
    /// What it holds once all up to now is written.
    pub(crate) async fn inventory(&self) -> Option<Inventory> {
        let (reply, answer) = oneshot::channel();
        self.orders.try_send(Order::List(reply)).ok()?;
        answer.await.ok()
    }
}

/// It writes on a thread of its own, so that a slow card delays no reading. Dropping it completes the open file.
pub(crate) struct BlackBox {
    pub(crate) access: Access,
    thread: Option<JoinHandle<()>>,
}

impl BlackBox {
    pub(crate) fn start(mut scribe: Scribe) -> std::io::Result<Self> {
        let (orders, waiting) = mpsc::sync_channel(MAX_WAITING_QUESTIONS);
        let access = Access { shelf: scribe.shelf.clone(), orders };
        let write = move || loop {
            scribe.step(monotonic_ns());
            match waiting.recv_timeout(READ_PERIOD) {
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Order::List(reply)) => drop(reply.send(scribe.inventory(monotonic_ns()))),
                Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => return scribe.finish(monotonic_ns()),
            }
        };
        Ok(Self { access, thread: Some(std::thread::Builder::new().name("black box".into()).spawn(write)?) })
    }
}

impl Drop for BlackBox {
    fn drop(&mut self) {
        drop(self.access.orders.send(Order::Stop));
        drop(self.thread.take().map(JoinHandle::join));
    }
}
