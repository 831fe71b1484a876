//! Whether a program that is started from here can be traced. Nothing is loaded: a libcupti can crash whoever tries.

use std::path::{Path, PathBuf};

use crate::discovery;

/// What the probe will find.
pub(crate) struct Preflight {
    /// Whether this is a Tegra, and this user may not trace on it.
    pub(crate) lacks_privilege: bool,
    /// The libcupti for a program that brings none, or why there is none and the fix.
    pub(crate) library: Result<PathBuf, String>,
}

impl Preflight {
    /// For this process's user and environment.
    pub(crate) fn check(root: &Path) -> Self {
        let lacks_privilege = discovery::lacks_privilege(root, rustix::process::geteuid().is_root());
        let candidates = discovery::library_candidates();
        let library = candidates.iter().find_map(|candidate| locate(candidate)).ok_or_else(|| {
            let named = candidates.first().filter(|_| candidates.len() == 1);
            discovery::not_found(named.map(|path| format!("there is no {}", path.display())))
        });
        Self { lacks_privilege, library }
    }

    /// The cause and the fix, if privilege is lacking.
    pub(crate) fn privilege_problem(&self) -> Option<&'static str> {
        self.lacks_privilege.then_some(discovery::NEEDS_ROOT)
    }
}

/// Where the loader would look.
fn locate(library: &Path) -> Option<PathBuf> {
    if library.components().count() > 1 {
        return library.is_file().then(|| library.to_owned());
    }
    let directories = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    std::env::split_paths(&directories).map(|directory| directory.join(library)).find(|path| path.is_file()).or_else(
        || {
            let cache = std::fs::read("/etc/ld.so.cache").ok()?;
            let name = library.to_str()?;
            discovery::library_among(String::from_utf8_lossy(&cache).split('\0').filter(|entry| entry.ends_with(name)))
        },
    )
}
