//! The probe that this binary carries, and its copy on disk.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tegralens_agent::places;

static PROBE: &[u8] = include_bytes!(env!("EMBEDDED_PROBE"));

const FILE_NAME: &str = "libtegralens_probe.so";

/// Whether `path` names some copy of the probe.
pub(crate) fn is_probe(path: &Path) -> bool {
    path.ends_with(FILE_NAME)
}

/// Makes sure that `directory` has this release's probe, and gives its path.
pub(crate) fn install(directory: &Path) -> anyhow::Result<PathBuf> {
    let unusable =
        || format!("cannot put the probe into {}. Name another directory with --state-dir", directory.display());
    places::create_directory(directory).with_context(unusable)?;
    // Without links, so that the path that is checked is the path that is loaded.
    let directory = directory.canonicalize().with_context(unusable)?;
    if rustix::process::geteuid().is_root() {
        refuse_if_others_can_write(&directory)?;
    }
    let path = directory.join(FILE_NAME);
    if !is_current(&path) {
        replace(&directory, &path).with_context(unusable)?;
    }
    Ok(path)
}

fn is_current(path: &Path) -> bool {
    let is_ours = |file: std::fs::Metadata| {
        file.is_file() && file.uid() == rustix::process::geteuid().as_raw() && file.mode() & 0o022 == 0
    };
    path.symlink_metadata().is_ok_and(is_ours) && std::fs::read(path).is_ok_and(|bytes| bytes == PROBE)
}

/// By rename: writing into a library that a program has mapped would crash it.
fn replace(directory: &Path, path: &Path) -> std::io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(PROBE)?;
    draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
    draft.persist(path)?;
    Ok(())
}

/// Whoever can replace the probe runs code in root's program.
fn refuse_if_others_can_write(directory: &Path) -> anyhow::Result<()> {
    const STICKY: u32 = 0o1000;

    for ancestor in directory.ancestors() {
        let metadata = ancestor.metadata()?;
        // In a sticky directory, such as /tmp, others cannot rename what is root's.
        let is_closed = metadata.mode() & 0o022 == 0 || metadata.mode() & STICKY != 0;
        ensure!(
            metadata.uid() == 0 && is_closed,
            "root will not load the probe from {}, because others can write to {}. \
             Name a directory that only root can write with --state-dir",
            directory.display(),
            ancestor.display(),
        );
    }
    Ok(())
}
