//! Writes a file under another name and then renames it, so that a failure leaves what was there.

use std::fs::File;
use std::path::Path;

/// What the name of a file begins with while it is being written.
pub(crate) const DRAFT_PREFIX: &str = ".tegralens-";

/// What becomes of a file that has the name already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    /// The file is replaced.
    Replace,
    /// The file stays, and the write fails.
    Keep,
}

impl Existing {
    /// Decides this for a command's output. It fails at once if the file exists, so that no work is done in vain.
    pub fn allowed(path: &Path, force: bool) -> anyhow::Result<Self> {
        let is_free = force || path.symlink_metadata().is_err();
        anyhow::ensure!(is_free, "{} exists. Choose another name, or add --force to replace it", path.display());
        Ok(if force { Self::Replace } else { Self::Keep })
    }
}

/// Whether writing the one would replace the other.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Writes a file. A new one is private unless `is_shared`. One that is replaced keeps its permissions, and a link stays
/// a link.
pub fn write<T>(
    path: &Path,
    existing: Existing,
    is_shared: bool,
    fill: impl FnOnce(&File) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let old = path.metadata().ok().filter(|_| is_shared);
    anyhow::ensure!(old.as_ref().is_none_or(|old| old.is_file()), "it is no plain file");
    anyhow::ensure!(old.as_ref().is_none_or(|old| !old.permissions().readonly()), "it is read-only");
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if is_shared { 0o666 } else { 0o600 }));
    // The error is given without the temporary file's name, which would only puzzle the user.
    let plain = |error: std::io::Error| std::io::Error::from(error.kind());
    let draft = builder.prefix(DRAFT_PREFIX).tempfile_in(path.parent().unwrap_or(&path)).map_err(plain)?;
    old.map(|old| draft.as_file().set_permissions(old.permissions())).transpose()?;
    let value = fill(draft.as_file())?;
    draft.as_file().sync_all()?;
    if existing == Existing::Replace { draft.persist(&path) } else { draft.persist_noclobber(&path) }
        .map_err(|it| it.error)?;
    Ok(value)
}
