//! Which start/end ranges are still open. Any thread may end one, and the thread that started it asks without a lock.

use std::sync::atomic::{AtomicU64, Ordering};

const PLACES: usize = 4096;

/// How many places are tried for a free one. After that, the range in the last of them counts as ended.
const TRIES: usize = 16;

// Relaxed ordering is enough for these, as they guard no other memory.
static LAST_ID: AtomicU64 = AtomicU64::new(0);
/// Each open range's id, at the place that the id chooses.
static OPEN_IDS: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; _];

fn place(id: u64) -> &'static AtomicU64 {
    &OPEN_IDS[id as usize % PLACES]
}

/// Returns the id of a new range, which is never 0.
pub(crate) fn open() -> u64 {
    let next_id = || LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
    let free = std::iter::repeat_with(next_id).take(TRIES).find(|&id| place(id).load(Ordering::Relaxed) == 0);
    let id = free.unwrap_or_else(next_id);
    place(id).store(id, Ordering::Relaxed);
    id
}

pub(crate) fn close(id: u64) {
    if is_open(id) {
        place(id).store(0, Ordering::Relaxed);
    }
}

pub(crate) fn is_open(id: u64) -> bool {
    place(id).load(Ordering::Relaxed) == id
}
