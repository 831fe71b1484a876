//! The signals that ask a long-running command to stop.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};

/// Relaxed ordering does for both flags, since they guard no other memory.
#[derive(Default)]
pub(crate) struct StopRequest {
    pub(crate) is_asked: Arc<AtomicBool>,
    /// Whether the terminal has closed, which unlike Ctrl-C is nobody's decision to stop.
    pub(crate) has_hung_up: Arc<AtomicBool>,
}

impl StopRequest {
    /// From now on these signals set the flags, and no longer end the process.
    pub(crate) fn from_signals() -> std::io::Result<Self> {
        let request = Self::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&request.is_asked))?;
        }
        #[cfg(unix)]
        if !ignores_hangup() {
            for flag in [&request.has_hung_up, &request.is_asked] {
                signal_hook::flag::register(libc::SIGHUP, Arc::clone(flag))?;
            }
        }
        Ok(request)
    }
}

/// `nohup` has SIGHUP ignored, and a handler would undo that.
#[cfg(unix)]
fn ignores_hangup() -> bool {
    // SAFETY: without a new action this only reads, into a struct for which zeros are valid.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
