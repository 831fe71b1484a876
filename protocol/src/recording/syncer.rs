//! What has been flushed survives a crash, but only what has been synced survives a power cut.

use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// With the second until a flush, a power cut costs under 5 s.
const PERIOD: Duration = Duration::from_secs(3);

/// Syncs a file regularly until it is dropped, on a thread of its own: a slow disk then holds up no frame.
pub struct Syncer {
    _stop: Sender<()>,
}

impl Syncer {
    /// A file that cannot be synced, such as a pipe, is left alone.
    pub fn start(file: &File) -> std::io::Result<Self> {
        let (file, (stop, stopped)) = (file.try_clone()?, mpsc::channel());
        let sync =
            move || while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) && file.sync_data().is_ok() {};
        std::thread::Builder::new().name("syncer".into()).spawn(sync).map(|_| Self { _stop: stop })
    }
}
