//! Where a recording or an export goes: to a file, or with `--output -` to standard output.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::Context;
use tegralens_common::text::printable;

use crate::atomic_file::{self, Existing};

/// Where the output goes.
pub enum Destination {
    /// A file, and what becomes of one that has the name already.
    File(PathBuf, Existing),
    /// Standard output.
    StandardOutput,
}

impl Destination {
    /// The path, unless it is standard output.
    pub fn path(&self) -> Option<&Path> {
        if let Self::File(path, _) = self { Some(path) } else { None }
    }

    /// Creates the file at once, for a recording that must be readable while it grows.
    pub fn create(&self) -> io::Result<File> {
        match self {
            Self::File(path, Existing::Replace) => File::create(path),
            Self::File(path, Existing::Keep) => File::create_new(path),
            Self::StandardOutput => standard_output(),
        }
    }

    /// Writes all of the output. A file appears only if `fill` succeeds.
    pub fn write<T>(&self, fill: impl FnOnce(&File) -> anyhow::Result<T>) -> anyhow::Result<T> {
        match self {
            Self::File(path, existing) => {
                atomic_file::write(path, *existing, true, fill).with_context(|| format!("cannot save {self}"))
            }
            Self::StandardOutput => fill(&standard_output()?),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.path().map_or_else(|| "standard output".into(), |path| printable(&path.to_string_lossy())))
    }
}

/// Returns standard output as a file, which unlike `Stdout` does not buffer by lines.
fn standard_output() -> io::Result<File> {
    #[cfg(unix)]
    let copy = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    copy.map(File::from)
}
