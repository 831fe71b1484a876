//! The little that is kept of each frame.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::index::Evictable;

const CHUNK_RECORDS: usize = 1024;

/// One frame, in 24 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct FrameRecord {
    pub(crate) start_ns: i64,
    /// The end of its range, or of its last kernel.
    pub(crate) end_ns: i64,
    /// The sum of the durations of its kernels and copies.
    pub(crate) busy_ns: f32,
    /// A hash that is equal for frames with the same kernels and copies in the same sizes.
    pub(crate) shape: u16,
    /// A hash of the name of what ran before its longest gap.
    pub(crate) gap_place: u8,
    pub(crate) flags: u8,
}

impl FrameRecord {
    /// The trace has a hole between the frame before and this one.
    pub(crate) const FOLLOWS_HOLE: u8 = 1;
    /// Its stream did work of no such frame between the frame before and this one.
    pub(crate) const FOLLOWS_OTHER_WORK: u8 = 2;
    /// It has a backward pass or an optimiser's step.
    pub(crate) const TRAINS: u8 = 4;
    /// Its stream ran another loop's work during it, which `busy_ns` leaves out.
    pub(crate) const HOLDS_OTHER_WORK: u8 = 8;

    pub(crate) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn time_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }
}

/// A record that has a time by which it is evicted.
pub(crate) trait Timed: Copy {
    fn time_of_record_ns(&self) -> i64;
}

impl Timed for FrameRecord {
    fn time_of_record_ns(&self) -> i64 {
        self.start_ns
    }
}

pub(crate) type FrameLog = RecordLog<FrameRecord>;

/// Frames or steps in order of time. A clone shares all but the newest.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordLog<T> {
    full_chunks: VecDeque<Arc<[T]>>,
    newest: Vec<T>,
    /// How many of the oldest records the memory budget has evicted.
    pub(crate) forgotten: u64,
}

impl<T: Timed> RecordLog<T> {
    pub(super) fn push(&mut self, record: T) {
        if self.newest.len() == CHUNK_RECORDS {
            self.full_chunks.push_back(std::mem::take(&mut self.newest).into());
        }
        self.newest.push(record);
    }

    pub(super) fn last(&self) -> Option<&T> {
        self.newest.last()
    }

    /// How many records there were, with the forgotten ones.
    pub(crate) fn count(&self) -> u64 {
        self.forgotten + (self.full_chunks.len() * CHUNK_RECORDS + self.newest.len()) as u64
    }

    pub(crate) fn to_vec(&self) -> Vec<T> {
        let chunks = self.full_chunks.iter().map(|chunk| &chunk[..]);
        chunks.chain([&self.newest[..]]).collect::<Vec<_>>().concat()
    }

    fn chunks_until(&self, until_ns: i64) -> usize {
        self.full_chunks.partition_point(|chunk| chunk[CHUNK_RECORDS - 1].time_of_record_ns() <= until_ns)
    }
}

impl<T: Timed> Evictable for RecordLog<T> {
    fn bytes(&self) -> usize {
        (self.full_chunks.len() * CHUNK_RECORDS + self.newest.capacity()) * size_of::<T>()
    }

    fn detail_bytes_until(&self, until_ns: i64) -> usize {
        self.chunks_until(until_ns) * CHUNK_RECORDS * size_of::<T>()
    }

    fn evict_detail_until(&mut self, until_ns: i64) {
        self.forgotten += (self.full_chunks.drain(..self.chunks_until(until_ns)).len() * CHUNK_RECORDS) as u64;
    }

    /// Evicted records leave no summaries.
    fn coarsen(&mut self, _: u8) {}
}
