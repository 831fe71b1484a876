//! Lets any thread wake the worker, and makes the program's exit wait for it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use super::guard::{guarded, lock};

/// The longest that a stalled agent delays the program's exit.
pub(crate) const EXIT_PATIENCE_NS: u64 = 1_000_000_000;

static THREAD: OnceLock<Thread> = OnceLock::new();
/// Relaxed ordering is enough, since the `unpark` that follows the store orders it.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static IS_DONE: Mutex<bool> = Mutex::new(false);
static DONE_CHANGED: Condvar = Condvar::new();

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

/// Runs `work` on the worker's thread. It must return soon after [`is_exiting`] turns true.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) {
    let run = move || {
        IS_WORKER.set(true);
        work();
        *lock(&IS_DONE) = true;
        DONE_CHANGED.notify_all();
    };
    if let Ok(handle) = std::thread::Builder::new().name("tegralens".into()).spawn(run) {
        drop(THREAD.set(handle.thread().clone()));
    }
}

pub(crate) fn has_started() -> bool {
    THREAD.get().is_some()
}

/// Whether the calling thread is the worker.
pub(crate) fn is_current() -> bool {
    IS_WORKER.get()
}

pub(crate) fn is_exiting() -> bool {
    IS_EXITING.load(Ordering::Relaxed)
}

/// Wakes the worker before its next period.
pub(crate) fn wake() {
    if let Some(thread) = THREAD.get() {
        thread.unpark();
    }
}

/// Has the worker send what is left, and waits for that.
///
/// The worker flushes CUPTI, and not the caller, so the wait has a limit even if CUPTI hangs.
pub(crate) fn finish() {
    if has_started() && !IS_EXITING.swap(true, Ordering::Relaxed) {
        wake();
        let patience = Duration::from_nanos(2 * EXIT_PATIENCE_NS);
        drop(DONE_CHANGED.wait_timeout_while(lock(&IS_DONE), patience, |is_done| !*is_done));
    }
}

/// Makes [`finish`] run at the exit, before the exit handlers of the libraries that are loaded now.
///
/// Exit handlers run last to first, and a library must not shut down while the worker uses it.
pub(crate) fn finish_before_libraries() {
    extern "C" fn at_exit() {
        guarded(finish);
    }

    // SAFETY: the handler is a plain function, which does nothing the second time, and this library is never unmapped.
    unsafe { libc::atexit(at_exit) };
}
