//! The laptop's command line and window.
//!
//! Internal to tegralens: this is a library only so that a benchmark can draw the window.
// These macros panic once a terminal has been closed.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod cli;
mod commands;
#[cfg(feature = "window")]
mod window;

pub use cli::run;
#[cfg(feature = "window")]
pub use window::Headless;
