//! The names of the threads that have calls or ranges. One that the program gives NVTX beats the kernel's.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

const MAX_THREADS: usize = 1024;

/// A thread reads its name again after so many spans, since it may have been renamed.
const SPANS_BETWEEN_READS: u32 = 1024;

/// Each name by thread id, and whether it came through NVTX. The program's threads never wait for this lock: a child
/// that was forked before CUDA started may find it locked for good.
static NAMES: Mutex<BTreeMap<u32, (String, bool)>> = Mutex::new(BTreeMap::new());
static PROCESS_NAME: OnceLock<String> = OnceLock::new();

thread_local!(static SPANS_UNTIL_READ: Cell<u32> = const { Cell::new(0) });

/// Threads inherit this name, so it tells none of them apart.
pub(crate) fn ignore(process_name: &str) {
    PROCESS_NAME.get_or_init(|| process_name.to_owned());
}

/// Returns whether the lock was free.
fn set(thread: u32, name: String, is_from_nvtx: bool) -> bool {
    let Ok(mut names) = NAMES.try_lock() else { return false };
    if is_from_nvtx || names.get(&thread).is_none_or(|(_, was_from_nvtx)| !was_from_nvtx) {
        if names.len() >= MAX_THREADS && !names.contains_key(&thread) {
            // Ids mostly rise, so a thread in the middle is neither one of the program's first nor a new one.
            let middle = names.keys().nth(MAX_THREADS / 2).copied();
            middle.map(|middle| names.remove(&middle));
        }
        names.insert(thread, (name, is_from_nvtx));
    }
    true
}

pub(crate) fn set_from_nvtx(thread: u32, name: &str) {
    const TRIES: usize = 1000;

    for _ in (0..TRIES).take_while(|_| !set(thread, name.to_owned(), true)) {
        std::thread::yield_now();
    }
}

/// Notes the calling thread's name from time to time. The worker cannot do that, as the thread may be gone by then.
pub(crate) fn note_own(thread: u32) {
    let read = || rustix::thread::name().is_ok_and(|name| set(thread, name.to_string_lossy().into_owned(), false));
    let left = SPANS_UNTIL_READ.get().checked_sub(1);
    SPANS_UNTIL_READ.set(left.unwrap_or_else(|| if read() { SPANS_BETWEEN_READS } else { 0 }));
}

/// Lets `read` see a thread's name, if it has one of its own.
pub(crate) fn with_name(thread: u32, read: impl FnOnce(&str)) {
    let names = crate::base::guard::lock(&NAMES);
    if let Some((name, _)) = names.get(&thread).filter(|(name, _)| PROCESS_NAME.get() != Some(name)) {
        read(name);
    }
}
