//! The commands that read and write recordings and logs.

pub(crate) mod bad_files;
pub(crate) mod bad_input;
pub(crate) mod export;
pub(crate) mod findings;
pub(crate) mod recordings;
pub(crate) mod stored;
pub(crate) mod tegrastats;
mod troubled_logs;
