//! How far a thread has come, and whether the user has cancelled its work.

use std::io::{self, Read};
use std::sync::Arc;
// All accesses are relaxed, since these figures guard no other memory.
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

/// The progress of one piece of work.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    /// How many percent of the whole lie before the stage that `done` and `total` count, and how many after it.
    other_stages_percent: [AtomicU8; 2],
    is_cancelled: Arc<AtomicBool>,
}

impl Progress {
    /// Makes a progress that is cancelled when `flag` is set.
    pub fn cancelled_by(flag: Arc<AtomicBool>) -> Self {
        Self { is_cancelled: flag, ..Self::default() }
    }

    /// Sets how much is done, in any unit.
    pub fn set(&self, done: u64, total: u64) {
        self.done.store(done, Relaxed);
        self.total.store(total, Relaxed);
    }

    /// How much is done, from 0 to 1.
    pub fn fraction(&self) -> f32 {
        let [before, after] =
            self.other_stages_percent.each_ref().map(|percent| f32::from(percent.load(Relaxed)) / 100.0);
        let of_stage = (self.done.load(Relaxed) as f32 / self.total.load(Relaxed).max(1) as f32).min(1.0);
        before + of_stage * (1.0 - before - after)
    }

    /// Makes what is counted from now on stand for only this part of the whole.
    pub(super) fn begin_stage(&self, percent: std::ops::Range<u8>) {
        let [before, after] = &self.other_stages_percent;
        before.store(percent.start, Relaxed);
        after.store(100 - percent.end, Relaxed);
    }

    /// Fails once the work has been asked to stop.
    pub(super) fn check(&self) -> io::Result<()> {
        if self.is_cancelled() { Err(io::Error::other("it was cancelled")) } else { Ok(()) }
    }

    /// How much there is to do.
    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    /// Asks the work to stop.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Whether the work has been asked to stop.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    /// Wraps `input`, so that what is read counts as progress, and the next read fails once the work is cancelled.
    pub fn watch<R: Read>(self: &Arc<Self>, input: R, length_bytes: u64) -> impl Read + use<R> {
        self.begin_stage(0..100);
        self.set(0, length_bytes);
        CountingReader(input, Arc::clone(self))
    }
}

struct CountingReader<R>(R, Arc<Progress>);

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.check()?;
        self.0.read(buffer).inspect(|&bytes| _ = self.1.done.fetch_add(bytes as u64, Relaxed))
    }
}
