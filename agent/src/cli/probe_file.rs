//! The probe that this binary carries, and its copy on disk.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use crate::host::directories::{self, Directories};

#[cfg(feature = "probe")]
static PACKED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe.zst"));

/// Without the feature no command can be run, so nothing reads this.
#[cfg(not(feature = "probe"))]
static PACKED: &[u8] = &[];

pub(super) const FILE_NAME: &str = "libtegralens_probe.so";

pub(super) fn bytes() -> std::io::Result<Vec<u8>> {
    const MAX_BYTES: usize = 16 << 20;

    zstd::bulk::decompress(PACKED, MAX_BYTES)
}

/// Whether `path` names some copy of the probe.
pub(super) fn is_probe(path: &Path) -> bool {
    path.ends_with(FILE_NAME)
}

/// The path of this release's probe. Root's copy is preferred, since each upgrade replaces that.
pub(super) fn provide(directories: &Directories) -> anyhow::Result<PathBuf> {
    let roots = Path::new(directories::system_probe()).join(FILE_NAME);
    let is_usable =
        directories.state_directory.is_none() && !rustix::process::geteuid().is_root() && is_current(&roots, 0);
    if is_usable { Ok(roots) } else { install(&directories.probe()?) }
}

/// Makes sure that `directory` has this release's probe, and gives its path.
pub(super) fn install(directory: &Path) -> anyhow::Result<PathBuf> {
    let unusable =
        || format!("cannot put the probe into {}. Name another directory with --state-dir", directory.display());
    directories::create_directory(directory).with_context(unusable)?;
    // Links are resolved, so that the path that is checked is the path that is loaded.
    let directory = directory.canonicalize().with_context(unusable)?;
    if rustix::process::geteuid().is_root() {
        refuse_if_others_can_write(&directory)?;
    }
    let path = directory.join(FILE_NAME);
    if !is_current(&path, rustix::process::geteuid().as_raw()) {
        replace(&directory, &path).with_context(unusable)?;
    }
    Ok(path)
}

fn is_current(path: &Path, owner: u32) -> bool {
    let is_owners = |file: std::fs::Metadata| file.is_file() && file.uid() == owner && file.mode() & 0o022 == 0;
    path.symlink_metadata().is_ok_and(is_owners)
        && std::fs::read(path).is_ok_and(|found| bytes().is_ok_and(|it| it == found))
}

/// Replaces the file by rename, since writing into a library that a program has mapped would crash it.
fn replace(directory: &Path, path: &Path) -> std::io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(&bytes()?)?;
    draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
    draft.persist(path)?;
    Ok(())
}

/// Refuses a directory that others can write to. Whoever can replace the probe runs code in root's program.
pub(super) fn refuse_if_others_can_write(directory: &Path) -> anyhow::Result<()> {
    let Some(open) = directories::open_to_others(directory).map(Path::display) else { return Ok(()) };
    let fix = match directories::SYSTEM_PROBES.iter().any(|system| directory == Path::new(system)) {
        true => format!("Make that root's alone with `sudo chown root {open} && sudo chmod go-w {open}`"),
        false => "Name a directory that only root can write with --state-dir".to_owned(),
    };
    bail!("root will not load the probe from {}, because others can write to {open}. {fix}", directory.display())
}
