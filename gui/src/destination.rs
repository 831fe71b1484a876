//! Where a recording or an export goes: to a file, or with `--output -` to standard output.

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{PathBufValueParser, TypedValueParser};
use tegralens_protocol::text::printable;

use crate::draft::{self, Existing};

pub(crate) enum Destination {
    File(PathBuf, Existing),
    StandardOutput,
}

impl Destination {
    pub(crate) fn path(&self) -> Option<&Path> {
        if let Self::File(path, _) = self { Some(path) } else { None }
    }

    /// For what must be readable while it grows.
    pub(crate) fn create(&self) -> io::Result<File> {
        match self {
            Self::File(path, Existing::Replace) => File::create(path),
            Self::File(path, Existing::Keep) => File::create_new(path),
            Self::StandardOutput => standard_output(),
        }
    }

    /// A file appears only if `fill` succeeds.
    pub(crate) fn write<T>(&self, fill: impl FnOnce(&File) -> anyhow::Result<T>) -> anyhow::Result<T> {
        match self {
            Self::File(path, existing) => {
                draft::write(path, *existing, true, fill).with_context(|| format!("cannot save {self}"))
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

/// As a file, which unlike `Stdout` does not buffer by lines.
fn standard_output() -> io::Result<File> {
    #[cfg(unix)]
    let copy = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    copy.map(File::from)
}

/// For an argument that cannot stand for standard output, so that `-` does not become a file of that name.
pub(crate) fn path_parser() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if path.as_os_str() == "-" { Err("this cannot go to standard output. Give it a name") } else { Ok(path) }
    })
}
