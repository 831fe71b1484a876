//! Where probes find the agent.
//!
//! A probe connects to a Unix stream socket and sends a [`ProbeStatus`](crate::ProbeStatus), then frames of
//! [`Kind::ACTIVITY`](crate::Kind::ACTIVITY), the first of which starts a segment. The agent takes the pid from the
//! socket, and ends a connection that sends a malformed frame.

use std::path::PathBuf;

/// The socket's name within a runtime directory.
pub const FILE_NAME: &str = "probe.sock";

/// Names the one runtime directory to use in place of the usual ones.
pub const DIRECTORY_VARIABLE: &str = "TEGRALENS_RUNTIME_DIR";

/// The runtime directory of an agent that serves the whole board.
pub const SYSTEM_DIRECTORY: &str = "/run/tegralens";

/// The runtime directory of an agent that the user `uid` started. It may lie in `/tmp`: check who owns it.
pub fn user_directory(uid: u32) -> PathBuf {
    match std::env::var_os("XDG_RUNTIME_DIR").filter(|directory| !directory.is_empty()) {
        Some(directory) => PathBuf::from(directory).join("tegralens"),
        None => PathBuf::from(format!("/tmp/tegralens-{uid}")),
    }
}

/// The directory that [`DIRECTORY_VARIABLE`] names.
pub fn chosen_directory() -> Option<PathBuf> {
    std::env::var_os(DIRECTORY_VARIABLE).filter(|directory| !directory.is_empty()).map(PathBuf::from)
}

/// Where a program of the user `uid` looks for the agent, in order.
#[cfg(unix)]
pub fn directories(uid: u32) -> Vec<PathBuf> {
    use std::os::unix::fs::MetadataExt;

    if let Some(directory) = chosen_directory() {
        return vec![directory];
    }
    let own = Some(user_directory(uid)).filter(|path| path.symlink_metadata().is_ok_and(|found| found.uid() == uid));
    [PathBuf::from(SYSTEM_DIRECTORY)].into_iter().chain(own).collect()
}
