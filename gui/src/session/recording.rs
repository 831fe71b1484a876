//! The Record button's recorder, on a thread of its own.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use tegralens_link::Ticket;
use tegralens_protocol::Frame;

use super::{Saved, Wake};
use crate::recorder::{self, Recorder};

/// More than a user can write while the recorder is busy.
const MAX_WAITING_NOTES: usize = 1024;

/// A recording in progress. Dropping it completes the file.
pub(crate) struct Recording {
    pub(crate) path: PathBuf,
    pub(crate) started: Instant,
    notes: SyncSender<Frame>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<anyhow::Result<String>>>,
}

impl Recording {
    pub(super) fn start(ticket: Ticket, path: PathBuf, wake: Wake) -> std::io::Result<Self> {
        let (notes, waiting) = mpsc::sync_channel(MAX_WAITING_NOTES);
        let recorder = Recorder { ticket, path: path.clone(), duration: None, replaces: false, notes: Some(waiting) };
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || {
            let outcome = recorder.run(&stopped, |_| {}).map(|store| recorder::summary(&store));
            wake(Duration::ZERO);
            outcome
        })?;
        Ok(Self { path, started: Instant::now(), notes, stop, thread: Some(thread) })
    }

    /// A recorder that has failed takes nothing, and says so when it is finished.
    pub(super) fn add(&self, note: Frame) {
        drop(self.notes.send(note));
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Completes the file.
    pub(crate) fn finish(&mut self) -> anyhow::Result<Saved> {
        // Relaxed, like the recorder's load: the flag guards no other memory.
        self.stop.store(true, Ordering::Relaxed);
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        let summary = outcome.context("the recorder crashed; please report this")??;
        Ok(Saved { path: self.path.clone(), summary, is_recording: true })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.thread.is_some()
            && let Err(error) = self.finish()
        {
            eprintln!("tegralens: {error:#}");
        }
    }
}
