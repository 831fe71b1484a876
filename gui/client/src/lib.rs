//! The laptop's side of a board, without a window: remembered boards, sessions, the recorder, pulls, deployment
//! and the watcher.
//!
//! This crate is internal to tegralens: its Rust interface may change at any time.
// These macros panic once a terminal has been closed.
#![warn(clippy::print_stdout, clippy::print_stderr)]

pub mod atomic_file;
pub mod boards;
pub mod deploy;
pub mod destination;
pub mod greeting;
pub mod incidents;
pub mod input_file;
pub mod priority;
pub mod pull;
pub mod recorder;
pub mod session;
pub mod source;
pub mod stop;
pub mod watch;

mod counting_writer;
#[cfg(target_os = "linux")]
pub mod local;
