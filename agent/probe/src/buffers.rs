//! The buffers that CUPTI writes records into.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::lock;

// CUPTI holds a buffer back while any kernel in it runs, so on a GPU that is never idle, records arrive only as
// buffers fill. On an H100, 4 KiB gave 72 ms of lag at 500 kernels a second, and cost 0.45 µs a launch at 150,000.
const MIN_BYTES: usize = 4 << 10;
const MAX_BYTES: usize = 256 << 10;

/// Owns each buffer while CUPTI has it. Words, because records must be aligned to 8 bytes.
///
/// CUPTI asks for buffers under a lock of its own, so nothing here may call it.
pub(crate) struct Buffers {
    lent: Mutex<BTreeMap<usize, Vec<u64>>>,
    // Relaxed throughout: both are estimates that guard no other memory.
    next_bytes: AtomicUsize,
    filled_bytes: AtomicUsize,
}

impl Buffers {
    pub(crate) const fn new() -> Self {
        Self {
            lent: Mutex::new(BTreeMap::new()),
            next_bytes: AtomicUsize::new(MIN_BYTES),
            filled_bytes: AtomicUsize::new(0),
        }
    }

    /// Never declines: that can crash CUPTI before 12.9.
    pub(crate) fn lend(&self) -> (*mut u8, usize) {
        let bytes = self.next_bytes.load(Ordering::Relaxed);
        let mut words = vec![0_u64; bytes / 8];
        let start = words.as_mut_ptr().cast::<u8>();
        lock(&self.lent).insert(start.addr(), words);
        (start, bytes)
    }

    /// `None` for a buffer that another profiler in this process lent, which is not ours to read or free.
    pub(crate) fn take_back(&self, start: *mut u8, valid_bytes: usize) -> Option<Vec<u64>> {
        self.filled_bytes.fetch_add(valid_bytes, Ordering::Relaxed);
        lock(&self.lent).remove(&start.addr()).filter(|words| valid_bytes <= words.len() * 8)
    }

    /// Called once a flush period. Sizes the next buffers to fill in about half of one.
    pub(crate) fn adapt_size(&self) {
        let half_period_bytes = self.filled_bytes.swap(0, Ordering::Relaxed) / 2;
        self.next_bytes.store(half_period_bytes.clamp(MIN_BYTES, MAX_BYTES).next_multiple_of(8), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_follows_the_rate_and_foreign_buffers_are_left_alone() {
        let buffers = Buffers::new();
        for _ in 0..20 {
            let (start, bytes) = buffers.lend();
            assert!(buffers.take_back(start, bytes).is_some());
            assert!(buffers.take_back(start, 0).is_none());
        }
        buffers.adapt_size();
        assert_eq!(buffers.lend().1, 10 * MIN_BYTES);
        buffers.adapt_size();
        assert_eq!(buffers.lend().1, MIN_BYTES);
    }
}
