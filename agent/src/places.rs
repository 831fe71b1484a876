//! Where the agent keeps its key, its sockets and its copy of the probe.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::Access;
use rustix::process::geteuid;
use tegralens_protocol::probe_socket;

/// The usual places, or one directory for all of them.
#[derive(Clone, Debug, Default)]
pub struct Places {
    /// What `--state-dir` gave, made absolute. Agents with different ones do not meet.
    pub state_directory: Option<PathBuf>,
}

impl Places {
    /// The directory of the key and the secret.
    pub fn state(&self) -> anyhow::Result<PathBuf> {
        self.directory_or("/var/lib/tegralens")
    }

    /// The directory of the probe. Root's lies apart from the state, which a service may write.
    pub fn probe(&self) -> anyhow::Result<PathBuf> {
        self.directory_or("/usr/local/lib/tegralens")
    }

    fn directory_or(&self, for_root: &str) -> anyhow::Result<PathBuf> {
        if let Some(directory) = &self.state_directory {
            return Ok(directory.clone());
        }
        if geteuid().is_root() {
            return Ok(for_root.into());
        }
        let state_home = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state_home = state_home.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        Ok(state_home.context("this user has no home directory. Name a directory with --state-dir")?.join("tegralens"))
    }

    /// The runtime directory, if it was chosen and so must be told to probes.
    pub fn chosen_runtime(&self) -> Option<PathBuf> {
        probe_socket::chosen_directory().or_else(|| self.state_directory.clone())
    }

    /// Where an agent that this user starts puts its sockets.
    pub(crate) fn runtime_to_serve(&self) -> PathBuf {
        let may_write = |path| rustix::fs::access(path, Access::WRITE_OK).is_ok();
        self.chosen_runtime().unwrap_or_else(|| {
            if may_write(probe_socket::SYSTEM_DIRECTORY) || may_write("/run") {
                probe_socket::SYSTEM_DIRECTORY.into()
            } else {
                probe_socket::user_directory(geteuid().as_raw())
            }
        })
    }

    /// Where to look for a running agent, in the order in which probes look.
    pub fn runtimes_to_search(&self) -> Vec<PathBuf> {
        let uid = geteuid().as_raw();
        let mut directories =
            self.chosen_runtime().map_or_else(|| probe_socket::candidates(uid), |chosen| vec![chosen]);
        directories.retain(|directory| probe_socket::is_trusted(directory, uid));
        directories
    }
}

/// Makes a directory, with its parents, that only its owner can write, whatever the umask.
pub fn create_directory(path: &Path) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o755).create(path)
}
