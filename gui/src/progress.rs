//! How far a thread has come, and the wish that it stop.

use std::io::{self, Read};
use std::sync::Arc;
// Relaxed throughout: these figures guard no other memory.
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

#[derive(Default)]
pub(crate) struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    is_cancelled: Arc<AtomicBool>,
}

impl Progress {
    pub(crate) fn cancelled_by(flag: Arc<AtomicBool>) -> Self {
        Self { is_cancelled: flag, ..Self::default() }
    }

    pub(crate) fn set(&self, done: u64, total: u64) {
        self.done.store(done, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub(crate) fn fraction(&self) -> f32 {
        (self.done.load(Relaxed) as f32 / self.total.load(Relaxed).max(1) as f32).min(1.0)
    }

    pub(crate) fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    pub(crate) fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    /// Counts what is read of `input`, and fails the next read once it is cancelled.
    pub(crate) fn watch<R: Read>(self: &Arc<Self>, input: R, length_bytes: u64) -> impl Read + use<R> {
        self.set(0, length_bytes);
        Watched(input, Arc::clone(self))
    }
}

struct Watched<R>(R, Arc<Progress>);

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() {
            return Err(io::Error::other("it was cancelled"));
        }
        self.0.read(buffer).inspect(|&bytes| _ = self.1.done.fetch_add(bytes as u64, Relaxed))
    }
}
