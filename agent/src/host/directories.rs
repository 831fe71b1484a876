//! Where the agent keeps its key, its sockets and its copy of the probe.

use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::Access;
use rustix::process::geteuid;
use tegralens_common::probe_socket;

/// This is the directory of root and of the service.
pub(crate) const SYSTEM_STATE: &str = "/var/lib/tegralens";

/// Root's probe is in the first of these that nobody else can write to. Debian may give /usr/local to the group `staff`.
pub(crate) const SYSTEM_PROBES: [&str; 2] = ["/usr/local/lib/tegralens", "/usr/lib/tegralens"];

/// The directory of root's probe.
pub(crate) fn system_probe() -> &'static str {
    SYSTEM_PROBES.into_iter().find(|directory| open_to_others(directory.as_ref()).is_none()).unwrap_or(SYSTEM_PROBES[0])
}

/// Returns a directory on the way to `directory` that somebody besides root can write to.
pub(crate) fn open_to_others(directory: &Path) -> Option<&Path> {
    const STICKY: u32 = 0o1000;

    // In a sticky directory, such as /tmp, others cannot rename what is root's.
    let is_open = |it: std::fs::Metadata| it.uid() != 0 || it.mode() & 0o022 != 0 && it.mode() & STICKY == 0;
    // One that is yet to be made will be root's. One that cannot be looked at is not known to be safe.
    let is_in_doubt = |error: std::io::Error| error.kind() != std::io::ErrorKind::NotFound;
    directory.ancestors().find(|ancestor| ancestor.metadata().map_or_else(is_in_doubt, is_open))
}

/// The usual places, or one directory for all of them.
#[derive(Clone, Debug, Default)]
pub struct Directories {
    /// What `--state-dir` gave, made absolute. Agents with different ones do not meet.
    pub state_directory: Option<PathBuf>,
}

impl Directories {
    /// The directory of the key and the secret.
    pub fn state(&self) -> anyhow::Result<PathBuf> {
        let directory = self.directory_or(SYSTEM_STATE)?;
        // Root would leave files that the service cannot open, and would follow whatever links the service has put
        // there.
        let is_foreign = self.state_directory.is_none() && directory.metadata().is_ok_and(|it| it.uid() != 0);
        anyhow::ensure!(
            !(is_foreign && geteuid().is_root()),
            "{SYSTEM_STATE} belongs to the service. Start that with `sudo systemctl start tegralens-agent`, \
             or name another directory with --state-dir"
        );
        Ok(directory)
    }

    /// The directory of the probe. Root's lies apart from the state, which a service may write.
    pub fn probe(&self) -> anyhow::Result<PathBuf> {
        self.open_directory().map_or_else(|| self.directory_or(system_probe()), Ok)
    }

    /// The directory for the probe and the sockets. It lies apart from the key, so that a container can have it
    /// mounted.
    fn open_directory(&self) -> Option<PathBuf> {
        self.state_directory.as_ref().map(|directory| directory.join("run"))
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
        probe_socket::chosen_directory().or_else(|| self.open_directory())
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

    pub(crate) fn runtime_of_running_agent(&self) -> Option<PathBuf> {
        let has_agent = |directory: &PathBuf| UnixStream::connect(directory.join(probe_socket::FILE_NAME)).is_ok();
        self.runtimes_to_search().into_iter().find(has_agent)
    }

    /// The runtime directory of the running agent, or else the one where the next is expected.
    pub(crate) fn runtime_in_use(&self) -> PathBuf {
        let of_stopped_agent = || self.runtimes_to_search().into_iter().find(|directory| directory.is_dir());
        self.runtime_of_running_agent().or_else(of_stopped_agent).unwrap_or_else(|| self.runtime_to_serve())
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
