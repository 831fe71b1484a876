//! The laptop's command line and window.
//!
//! Internal to tegralens: this is a library only so that a benchmark can draw the window.
// These macros panic once a terminal has been closed.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod board_list;
mod boards;
mod cli;
mod commands;
mod deploy;
mod destination;
mod draft;
mod greeting;
#[cfg(target_os = "linux")]
mod local;
mod manuals;
mod output;
mod progress;
mod pull;
mod recorder;
mod session;
mod settings;
mod signals;
mod source;
mod switch;
mod window;

pub use cli::run;
pub use window::Headless;
