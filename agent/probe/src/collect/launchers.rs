//! Which thread launches the work of each stream. This ties the CPU's samples to a loop.
//!
//! CUPTI's records name no thread, so a callback notes the thread of each launch under its correlation id. That costs
//! the program time, so it is asked for only until it has seen enough launches in each second.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use tegralens_protocol::Timed;

use super::execution::Execution;
use super::inbox::thread_id;
use crate::base::guard::lock;

const LAUNCHES_PER_SECOND: u32 = 1000;

/// A launch whose place is taken before its record comes is only one that was not looked at.
const PLACES: usize = 1 << 14;

/// Past the first limit a thread's runs on a stream are joined, and past the second new threads are left out.
const SEPARATE_RUNS: usize = 128;
const MAX_RUNS: usize = 256;

// Relaxed ordering is enough for these, as they guard no other memory.
static IS_WANTED: AtomicBool = AtomicBool::new(false);
static SECOND: AtomicU64 = AtomicU64::new(0);
static LAUNCHES_IN_SECOND: AtomicU32 = AtomicU32::new(0);
/// Each holds a correlation id in its upper half, and the thread in its lower.
static THREADS: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; PLACES];

static RUNS: Mutex<Vec<LaunchRun>> = Mutex::new(Vec::new());

/// Work that one thread launched, and that followed each other on one stream.
pub(crate) struct LaunchRun {
    pub(crate) thread: u32,
    pub(crate) stream: Timed<u32>,
}

pub(crate) fn want(is_wanted: bool) {
    IS_WANTED.store(is_wanted, Ordering::Relaxed);
}

/// Whether the callbacks of launches should be on now.
pub(crate) fn needs_launches(now_ns: u64) -> bool {
    let second = now_ns / 1_000_000_000;
    if SECOND.swap(second, Ordering::Relaxed) != second {
        LAUNCHES_IN_SECOND.store(0, Ordering::Relaxed);
    }
    IS_WANTED.load(Ordering::Relaxed) && LAUNCHES_IN_SECOND.load(Ordering::Relaxed) < LAUNCHES_PER_SECOND
}

/// Notes that the calling thread makes the launch with this correlation id.
pub(crate) fn note_launch(correlation: u32) {
    if IS_WANTED.load(Ordering::Relaxed) {
        LAUNCHES_IN_SECOND.fetch_add(1, Ordering::Relaxed);
        let entry = u64::from(correlation) << 32 | u64::from(thread_id());
        THREADS[correlation as usize % PLACES].store(entry, Ordering::Relaxed);
    }
}

/// Notes who launched work that has run, if that is known.
pub(super) fn note_work(Execution { operation, start_ns, end_ns, correlation, .. }: &Execution) {
    if !IS_WANTED.load(Ordering::Relaxed) || !operation.work.is_on_gpu() {
        return;
    }
    let entry = THREADS[*correlation as usize % PLACES].load(Ordering::Relaxed);
    let (thread, stream) = (entry as u32, operation.queue.stream);
    if entry >> 32 != u64::from(*correlation) || thread == 0 {
        return;
    }
    let mut runs = lock(&RUNS);
    let (is_crowded, has_room) = (runs.len() >= SEPARATE_RUNS, runs.len() < MAX_RUNS);
    let last = runs.iter_mut().rfind(|run| run.stream.value == stream && (run.thread == thread || !is_crowded));
    match last.filter(|run| run.thread == thread) {
        Some(run) => run.stream.end_ns = run.stream.end_ns.max(*end_ns),
        None if has_room => {
            runs.push(LaunchRun { thread, stream: Timed { start_ns: *start_ns, end_ns: *end_ns, value: stream } });
        }
        None => {}
    }
}

/// The threads that have launched work since the runs were last taken.
pub(crate) fn threads() -> Vec<u32> {
    lock(&RUNS).iter().map(|run| run.thread).collect()
}

pub(crate) fn take_runs() -> Vec<LaunchRun> {
    std::mem::take(&mut lock(&RUNS))
}
