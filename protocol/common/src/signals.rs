//! What a program has inherited about signals.
#![allow(unsafe_code)]

/// Whether the signal with this number is ignored. `nohup` has SIGHUP ignored, and means the command to go on after it.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: without a new action this only reads, into a struct for which zeros are valid.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
