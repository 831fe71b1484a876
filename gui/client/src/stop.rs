//! The signals that ask a long-running command to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};

/// The flags that stop a recorder. Relaxed ordering is enough for both, since they guard no other memory.
#[derive(Default)]
pub struct StopRequest {
    /// Whether a stop has been asked for.
    pub is_asked: Arc<AtomicBool>,
    /// Whether the terminal has closed, which unlike Ctrl-C is nobody's decision to stop.
    pub has_hung_up: Arc<AtomicBool>,
}

impl StopRequest {
    /// Makes Ctrl-C, SIGTERM and SIGHUP set the flags instead of ending the process.
    pub fn from_signals() -> std::io::Result<Self> {
        let request = Self::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&request.is_asked))?;
        }
        // `nohup` has SIGHUP ignored, and a handler would undo that.
        #[cfg(unix)]
        if !tegralens_common::signals::is_ignored(signal_hook::consts::SIGHUP) {
            for flag in [&request.has_hung_up, &request.is_asked] {
                signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::clone(flag))?;
            }
        }
        Ok(request)
    }
}
