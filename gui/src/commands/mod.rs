//! The commands that need no window: their arguments, and what they print.

pub(crate) mod arguments;
pub(crate) mod boards;
pub(crate) mod deploy;
pub(crate) mod export;
pub(crate) mod file_span;
pub(crate) mod gates;
pub(crate) mod manuals;
pub(crate) mod record;
pub(crate) mod report;
mod saving;
pub(crate) mod top;
pub(crate) mod trace;
pub(crate) mod watch;
pub(crate) mod window_arguments;
