//! Where probes find the agent, and the variables that tell them what to do.
//!
//! A probe connects to a Unix stream socket and sends a [`ProbeStatus`](tegralens_protocol::ProbeStatus), then more of
//! them, [`CudaMemory`](tegralens_protocol::CudaMemory), [`CpuSamples`](tegralens_protocol::CpuSamples), and wire frames of
//! [`Kind::ACTIVITY`](tegralens_protocol::Kind::ACTIVITY), the first of which starts a segment. The agent takes the pid
//! from the socket, ends a connection that sends a malformed wire frame, and sends nothing but
//! [`SetTracing`](tegralens_protocol::SetTracing) and [`SetCpuSampling`](tegralens_protocol::SetCpuSampling). The
//! counter sampler sends [`Counters`](tegralens_protocol::Counters) alone.
//!
//! On this socket, the tally of an activity wire frame is the number of operations that this one wire frame stands for.

use std::path::PathBuf;

/// The socket's name within a runtime directory.
pub const FILE_NAME: &str = "probe.sock";

/// Names the one runtime directory to use in place of the usual ones.
pub const DIRECTORY_VARIABLE: &str = "TEGRALENS_RUNTIME_DIR";

/// The mode that a probe starts in.
pub const MODE_VARIABLE: &str = "TEGRALENS_TRACE";

/// Set to 1, asks for NVTX ranges from the start.
pub const NVTX_VARIABLE: &str = "TEGRALENS_NVTX";

/// Set to 1, asks for samples of the program's threads from the start.
pub const CPU_VARIABLE: &str = "TEGRALENS_CPU";

/// Names a second socket that gets all wire frames: that of the `run` command that started the program.
pub const RUN_SOCKET_VARIABLE: &str = "TEGRALENS_RUN_SOCKET";

/// Passes `--root` on to the probe, which looks there to see whether this is a Tegra.
pub const ROOT_VARIABLE: &str = "TEGRALENS_ROOT";

/// The runtime directory of an agent that serves the whole board.
pub const SYSTEM_DIRECTORY: &str = "/run/tegralens";

/// The runtime directory of an agent that the user `uid` started. It may lie in `/tmp`: check who owns it.
pub fn user_directory(uid: u32) -> PathBuf {
    match std::env::var_os("XDG_RUNTIME_DIR").filter(|directory| !directory.is_empty()) {
        Some(directory) => PathBuf::from(directory).join("tegralens"),
        None => shared_directory(uid),
    }
}

fn shared_directory(uid: u32) -> PathBuf {
    PathBuf::from(format!("/tmp/tegralens-{uid}"))
}

/// The directory that [`DIRECTORY_VARIABLE`] names.
pub fn chosen_directory() -> Option<PathBuf> {
    std::env::var_os(DIRECTORY_VARIABLE).filter(|directory| !directory.is_empty()).map(PathBuf::from)
}

/// Where a program of the user `uid` may find the agent, in order.
pub fn candidates(uid: u32) -> Vec<PathBuf> {
    chosen_directory().map_or_else(|| vec![SYSTEM_DIRECTORY.into(), user_directory(uid)], |directory| vec![directory])
}

/// Whether a runtime directory may be used. Anyone could have made the one in `/tmp` that bears a user's id.
#[cfg(unix)]
pub fn is_trusted(directory: &std::path::Path, uid: u32) -> bool {
    use std::os::unix::fs::MetadataExt;

    directory != shared_directory(uid) || directory.symlink_metadata().is_ok_and(|found| found.uid() == uid)
}
