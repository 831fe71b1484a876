//! The command line, the terminal view and the window.
//!
//! Internal to tegralens: this is a library only so that a benchmark can draw the window.
// These macros panic once a terminal has been closed.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod cli;
mod commands;
mod terminal;
#[cfg(feature = "window")]
mod window;

pub use cli::run;
#[cfg(feature = "window")]
pub use window::Headless;
