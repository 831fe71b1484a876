//! Keeps the probe's panics and locks from harming the program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Relaxed ordering is enough, since this is set while the child has one thread.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Switches the probe off in a child that was forked after CUDA started. The child has no worker, and any lock may be
/// held for ever.
pub(crate) fn note_fork() {
    IS_FORKED.store(true, Ordering::Relaxed);
}

/// Locks a mutex, also after a caught panic: every value behind a lock here is sound between any two statements.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs code that C has called, and catches its panics. A panic that reached C would abort the program.
pub(crate) fn guarded<T: Default>(run: impl FnOnce() -> T) -> T {
    if IS_FORKED.load(Ordering::Relaxed) {
        T::default()
    } else {
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_default()
    }
}
