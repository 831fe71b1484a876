//! The agent: samples a board, takes in what probes send, and serves both to viewers.
//!
//! Internal to tegralens: this library is here for the agent's binary and for `tegralens local`.
// These macros panic once a terminal has been closed.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod accounts;
mod address;
mod announcer;
mod black_box;
mod capture;
mod catch_up;
pub mod cli;
pub mod control;
mod counters;
mod digester;
// The probe's own search, so that what is said beforehand is what the probe will find.
#[path = "../probe/src/discovery.rs"]
mod discovery;
mod doctor;
mod files;
mod hardware;
mod history;
mod intake;
mod keyring;
pub mod places;
mod ports;
mod preflight;
mod prometheus;
mod runs;
mod sampler;
mod sensors;
mod service;
mod sockets;
pub mod status;
pub mod stepper;
mod viewers;
pub mod witness;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use black_box::BlackBoxOptions;
pub use service::{Agent, Config, DEFAULT_RATE_HZ, RunningAgent};

/// Nanoseconds on the clock that all frames use.
pub fn monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// One thread's bug should not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
