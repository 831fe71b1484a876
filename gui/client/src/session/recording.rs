//! The Record button's recorder, on a thread of its own.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use tegralens_link::Ticket;
use tegralens_protocol::Frame;

use super::shared::Wake;
use super::writing::Saved;
use crate::atomic_file::Existing;
use crate::destination::Destination;
use crate::recorder::{Recorder, RecorderEvent};
use crate::stop::StopRequest;

// The atomics are accessed with relaxed ordering, since they guard no other memory.

/// A user cannot write this many notes while the recorder is busy.
const MAX_WAITING_NOTES: usize = 1024;

/// A recording in progress. Dropping it completes the file.
pub struct Recording {
    /// The file that is written.
    pub path: PathBuf,
    /// When it was started.
    pub started: Instant,
    /// Whether it only waits for what is still on its way.
    pub is_stopping: bool,
    awaited_items: Arc<AtomicU64>,
    notes: SyncSender<Frame>,
    stop: Arc<StopRequest>,
    thread: Option<JoinHandle<anyhow::Result<Saved>>>,
}

impl Recording {
    pub(super) fn start(ticket: Ticket, path: PathBuf, wake: Wake) -> std::io::Result<Self> {
        let (notes, waiting) = mpsc::sync_channel(MAX_WAITING_NOTES);
        let destination = Destination::File(path.clone(), Existing::Keep);
        let recorder = Recorder { ticket, destination, duration: None, notes: Some(waiting) };
        let (stop, awaited_items) = (Arc::<StopRequest>::default(), Arc::<AtomicU64>::default());
        let (stopped, awaited, saved_path) = (Arc::clone(&stop), Arc::clone(&awaited_items), path.clone());
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || {
            let outcome = recorder.run(&stopped, |progress| {
                if let RecorderEvent::Waiting(items) = progress {
                    awaited.store(items, Relaxed);
                }
            });
            wake(Duration::ZERO);
            outcome.map(|store| Saved::recording(saved_path, &store, ""))
        })?;
        Ok(Self { path, started: Instant::now(), is_stopping: false, awaited_items, notes, stop, thread: Some(thread) })
    }

    /// Adds a note. A recorder that has failed drops it, and reports its failure when it is finished.
    pub(super) fn add(&self, note: Frame) {
        drop(self.notes.send(note));
    }

    /// Ends the span. A second call ends the wait for what is still on its way.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.stop.is_asked.store(true, Relaxed);
    }

    /// How many readings and operations it waits for, once that takes a while.
    pub fn awaited_items(&self) -> u64 {
        self.awaited_items.load(Relaxed)
    }

    /// Whether the recorder has ended, so that `finish` does not wait.
    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits until the file is complete.
    pub fn finish(&mut self) -> anyhow::Result<Saved> {
        if !self.is_stopping {
            self.stop();
        }
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        outcome.context("the recorder crashed; please report this")?
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.thread.is_some()
            && let Err(error) = self.finish()
        {
            log::warn!("{error:#}");
        }
    }
}
