//! The library that CUDA loads into a traced program. Internal to tegralens.
//!
//! The driver calls [`inject::InitializeInjection`] when `CUDA_INJECTION64_PATH` names this file. CUPTI then fills
//! buffers with activity records, [`records`] reads them into the [`outbox`], and one thread, the [`courier`], takes
//! the frames to the agent. No thread of the program ever waits for the agent.

mod buffers;
mod courier;
mod cupti;
mod discovery;
mod inject;
mod outbox;
mod records;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Goes on after a caught panic: every value behind a lock here is sound between any two statements.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn clock_ns(clock: rustix::time::ClockId) -> u64 {
    let now = rustix::time::clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

fn monotonic_ns() -> u64 {
    clock_ns(rustix::time::ClockId::Monotonic)
}
