//! The buffers that CUPTI writes records into.

use crate::collect::allocations::RecordProgress;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;

use crate::base::guard::lock;

// CUPTI holds a buffer back while any kernel in it runs, so on a GPU that is never idle, records arrive only as
// buffers fill. On an H100, 4 KiB gave 72 ms of lag at 500 kernels a second. But each full buffer holds the launching
// thread up, since CUPTI 13 then copies its times from the GPU: on an H200, 256 KiB made launches 2% slower than 1 MiB.
const MIN_BYTES: usize = 4 << 10;
const MAX_BYTES: usize = 512 << 10;

/// From CUPTI 13 on each thread has a buffer of its own, so many threads get smaller ones.
const BUDGET_BYTES: usize = 4 << 20;

/// Buffers are reused, since a fresh one costs the launching thread a page fault for each 19 kernels.
const MAX_SPARES: usize = 8;

/// Work that comes in bursts keeps its buffer size through this many periods without a record, which is a second.
const MAX_IDLE_PERIODS: u32 = 12;

pub(crate) static BUFFERS: Buffers = Buffers::new();

/// Owns each buffer while CUPTI has it. A buffer is a vector of words, because records must be aligned to 8 bytes.
///
/// CUPTI asks for buffers under a lock of its own, so nothing here may call it.
pub(crate) struct Buffers(Mutex<State>);

struct State {
    /// The buffers that CUPTI has, by address, each with the time at which it was lent.
    lent: BTreeMap<usize, (Vec<u64>, u64)>,
    /// The buffers that wait for reuse, the oldest first.
    spares: Vec<Vec<u64>>,
    next_bytes: usize,
    filled_bytes: usize,
    /// The bytes lent in this period. A storm after a pause must not wait for the next period to get large buffers.
    lent_bytes: usize,
    idle_periods: u32,
}

impl Buffers {
    const fn new() -> Self {
        Self(Mutex::new(State {
            lent: BTreeMap::new(),
            spares: Vec::new(),
            next_bytes: MIN_BYTES,
            filled_bytes: 0,
            lent_bytes: 0,
            idle_periods: 0,
        }))
    }

    /// Lends a buffer. This never declines, since that can crash CUPTI before 12.9.
    pub(crate) fn lend(&self, now_ns: u64) -> (*mut u8, usize) {
        let mut state = lock(&self.0);
        let wanted_bytes = state.next_bytes.max(state.lent_bytes / 2).min(MAX_BYTES);
        let bytes = 1 << wanted_bytes.min(BUDGET_BYTES / (state.lent.len() + 1)).max(MIN_BYTES).ilog2();
        state.lent_bytes += bytes;
        let spare = state.spares.iter().rposition(|words| words.len() * 8 == bytes);
        let mut words = spare.map_or_else(|| vec![0; bytes / 8], |index| state.spares.remove(index));
        let start = words.as_mut_ptr().cast::<u8>();
        state.lent.insert(start.addr(), (words, now_ns));
        (start, bytes)
    }

    /// A buffer that another profiler in this process lent is not ours to read or free.
    pub(crate) fn is_lent(&self, start: *mut u8) -> bool {
        lock(&self.0).lent.contains_key(&start.addr())
    }

    /// The first and the last time at which a buffer that CUPTI still has was lent. CUPTI has delivered all that it
    /// recorded before the first.
    pub(crate) fn lent_between_ns(&self) -> Option<RangeInclusive<u64>> {
        let state = lock(&self.0);
        let times_ns = || state.lent.values().map(|(_, lent_ns)| *lent_ns);
        Some(times_ns().min()?..=times_ns().max()?)
    }

    /// How far CUPTI's records have come. `is_last` says that no more are to come.
    ///
    /// Call this with the collector locked, so that no buffer is between CUPTI and the collector.
    pub(crate) fn record_progress(&self, is_last: bool) -> RecordProgress {
        let known_until_ns = self.lent_between_ns().map_or(u64::MAX, |lent_ns| *lent_ns.start());
        RecordProgress { known_until_ns, may_wait: !is_last }
    }

    pub(crate) fn take_back(&self, start: *mut u8, valid_bytes: usize) -> Option<Vec<u64>> {
        let mut state = lock(&self.0);
        state.filled_bytes += valid_bytes;
        state.lent.remove(&start.addr()).map(|(words, _)| words).filter(|words| valid_bytes <= words.len() * 8)
    }

    pub(crate) fn keep_spare(&self, words: Vec<u64>) {
        let spares = &mut lock(&self.0).spares;
        if spares.len() == MAX_SPARES {
            spares.remove(0);
        }
        spares.push(words);
    }

    /// Sizes the next buffers, once in each flush period. They should fill in at most half a period, or in a whole one
    /// if the GPU has been idle, since a flush then gets a buffer that is not full.
    pub(crate) fn adapt_size(&self) {
        let mut state = lock(&self.0);
        let filled_bytes = std::mem::take(&mut state.filled_bytes);
        let has_rested = state.lent.is_empty();
        let is_idle = has_rested && filled_bytes == 0;
        (state.lent_bytes, state.idle_periods) = (0, if is_idle { state.idle_periods.saturating_add(1) } else { 0 });
        if !is_idle || state.idle_periods > MAX_IDLE_PERIODS {
            state.next_bytes = (filled_bytes / if has_rested { 1 } else { 2 }).clamp(MIN_BYTES, MAX_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_follows_the_rate_and_foreign_buffers_are_left_alone() {
        let buffers = Buffers::new();
        let sizes = [(); 8].map(|()| {
            let (start, bytes) = buffers.lend(0);
            assert!(buffers.take_back(start, bytes).is_some());
            assert!(buffers.take_back(start, 0).is_none());
            bytes / MIN_BYTES
        });
        assert_eq!(sizes, [1, 1, 1, 1, 2, 2, 4, 4]);
        buffers.adapt_size();
        let (start, bytes) = buffers.lend(0);
        assert_eq!(bytes, 16 * MIN_BYTES);
        buffers.take_back(start, bytes);
        buffers.lend(0);
        buffers.adapt_size();
        assert_eq!(buffers.lend(0).1, 8 * MIN_BYTES);
        buffers.adapt_size();
        assert_eq!(buffers.lend(0).1, MIN_BYTES);
    }

    #[test]
    fn a_burst_after_a_short_pause_gets_the_last_ones_buffer_and_after_a_long_one_a_small_one() {
        let buffers = Buffers::new();
        lock(&buffers.0).next_bytes = MAX_BYTES;
        let burst_and_pause = |idle_periods| {
            let (start, bytes) = buffers.lend(0);
            buffers.keep_spare(buffers.take_back(start, bytes).unwrap());
            buffers.keep_spare(vec![0; MIN_BYTES / 8]);
            (0..=idle_periods).for_each(|_| buffers.adapt_size());
            (start, bytes)
        };
        let first = burst_and_pause(MAX_IDLE_PERIODS);
        assert_eq!(burst_and_pause(MAX_IDLE_PERIODS + 1), first);
        assert_eq!(burst_and_pause(0).1, MIN_BYTES);
    }

    #[test]
    fn five_hundred_threads_hold_a_few_budgets_and_not_250_mib() {
        let buffers = Buffers::new();
        lock(&buffers.0).next_bytes = MAX_BYTES;
        assert!((0..500).map(|_| buffers.lend(0).1).sum::<usize>() < 4 * BUDGET_BYTES);
    }
}
