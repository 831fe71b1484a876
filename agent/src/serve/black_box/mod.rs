//! Rotating recordings on the board, which outlast the link, the agent and the power.

mod activity;
mod options;
mod replay;
mod retention;
mod storage;
mod synced_file;
#[cfg(test)]
mod tests;
mod writer;

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;

use tegralens_link::Inventory;
use tokio::sync::oneshot;

use crate::history::READ_PERIOD;
use crate::host::clock::monotonic_ns;

pub(crate) use replay::Replay;
pub(crate) use storage::BlackBoxStorage;
pub(crate) use writer::BlackBoxWriter;

/// Each viewer may have one request waiting.
const MAX_WAITING_REQUESTS: usize = 16;

pub use options::BlackBoxOptions;

/// The directory within the agent's state.
pub(crate) fn directory(state: PathBuf) -> PathBuf {
    state.join("black-box")
}

enum Command {
    List(oneshot::Sender<Inventory>),
    Stop,
}

/// What viewers use to read the black box.
#[derive(Clone)]
pub(crate) struct BlackBoxAccess {
    pub(crate) storage: BlackBoxStorage,
    commands: SyncSender<Command>,
}

impl BlackBoxAccess {
    /// Gives access to the files of a black box that has no thread to ask. Viewers get `inventory` as its list.
    pub(crate) fn to_files(storage: BlackBoxStorage, inventory: Option<Inventory>) -> Self {
        let (commands, waiting) = mpsc::sync_channel(MAX_WAITING_REQUESTS);
        std::thread::spawn(move || {
            while let (Ok(Command::List(reply)), Some(inventory)) = (waiting.recv(), &inventory) {
                drop(reply.send(inventory.clone()));
            }
        });
        Self { storage, commands }
    }

    /// Lists the files, once all up to now has been written.
    pub(crate) async fn inventory(&self) -> Option<Inventory> {
        let (reply, answer) = oneshot::channel();
        self.commands.try_send(Command::List(reply)).ok()?;
        answer.await.ok()
    }
}

/// The black box's thread. It has its own, so that a slow card delays no reading. Dropping it completes the open file.
pub(crate) struct BlackBox {
    pub(crate) access: BlackBoxAccess,
    thread: Option<JoinHandle<()>>,
}

impl BlackBox {
    pub(crate) fn start(mut black_box_writer: BlackBoxWriter) -> std::io::Result<Self> {
        let (commands, waiting) = mpsc::sync_channel(MAX_WAITING_REQUESTS);
        let access = BlackBoxAccess { storage: black_box_writer.storage.clone(), commands };
        let write = move || loop {
            black_box_writer.step(monotonic_ns());
            match waiting.recv_timeout(READ_PERIOD) {
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Command::List(reply)) => drop(reply.send(black_box_writer.inventory(monotonic_ns()))),
                Ok(Command::Stop) | Err(RecvTimeoutError::Disconnected) => {
                    return black_box_writer.finish(monotonic_ns());
                }
            }
        };
        Ok(Self { access, thread: Some(std::thread::Builder::new().name("black box".into()).spawn(write)?) })
    }
}

impl Drop for BlackBox {
    fn drop(&mut self) {
        drop(self.access.commands.send(Command::Stop));
        drop(self.thread.take().map(JoinHandle::join));
    }
}
