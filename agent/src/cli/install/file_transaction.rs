//! Replaces several files together, each by rename, and can put back what was there.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use tegralens_common::text::size_or_dash;
use tempfile::{Builder, TempPath};

/// systemd passes over names that start with a dot.
const PREFIX: &str = ".tegralens-";

/// A set of files to replace. Dropping it keeps what was applied, and removes the drafts with the directories that were
/// made for them alone.
#[derive(Default)]
pub(super) struct FileTransaction {
    drafts: Vec<(PathBuf, TempPath)>,
    /// The files that were replaced, each with a second link to the file that was there.
    replaced: Vec<(PathBuf, Option<TempPath>)>,
    /// The directories that were created, the innermost last.
    new_directories: Vec<PathBuf>,
}

impl FileTransaction {
    pub(super) fn stage(&mut self, path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
        let is_same = |found: std::fs::Metadata| found.is_file() && found.permissions().mode() & 0o777 == mode;
        if path.symlink_metadata().is_ok_and(is_same) && std::fs::read(path).is_ok_and(|found| found == content) {
            return Ok(());
        }
        let directory = path.parent().unwrap_or(path);
        let missing: Vec<_> = directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
        self.new_directories.extend(missing.into_iter().rev().map(Path::to_owned));
        let write = || {
            crate::host::directories::create_directory(directory)?;
            let mut draft =
                Builder::new().prefix(PREFIX).permissions(PermissionsExt::from_mode(mode)).tempfile_in(directory)?;
            draft.write_all(content)?;
            draft.as_file().sync_all()?;
            io::Result::Ok(draft.into_temp_path())
        };
        let (shown, size) = (path.display(), size_or_dash(Some(content.len() as u64)));
        let draft = write().map_err(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                anyhow!("the board's disk is full: there is no room for the {size} of {shown}. Make some; nothing was changed")
            }
            ErrorKind::ReadOnlyFilesystem => {
                anyhow!("{shown} is on a read-only disk. Remount that, or build the tarball's files into the image")
            }
            kind => anyhow!("cannot write {shown}: {kind}; nothing was changed"),
        })?;
        self.drafts.push((path.to_owned(), draft));
        Ok(())
    }

    pub(super) fn apply(&mut self) -> anyhow::Result<()> {
        for (path, draft) in std::mem::take(&mut self.drafts) {
            let directory = path.parent().unwrap_or(&path);
            let link = || Builder::new().prefix(PREFIX).make_in(directory, |name| std::fs::hard_link(&path, name));
            let mut replace = || {
                let old = path.symlink_metadata().is_ok().then(link).transpose()?;
                std::fs::rename(&draft, &path)?;
                self.replaced.push((path.clone(), old.map(|old| old.into_temp_path())));
                std::fs::File::open(directory)?.sync_all()
            };
            replace().with_context(|| format!("cannot replace {}", path.display()))?;
        }
        Ok(())
    }

    pub(super) fn undo(mut self) -> anyhow::Result<()> {
        let restore = |(path, old): (PathBuf, Option<TempPath>)| {
            let restored = old.map_or_else(|| std::fs::remove_file(&path), |old| std::fs::rename(&old, &path));
            restored.with_context(|| format!("cannot put back {}", path.display()))
        };
        std::mem::take(&mut self.replaced).into_iter().map(restore).fold(Ok(()), Result::and)
    }
}

impl Drop for FileTransaction {
    fn drop(&mut self) {
        self.drafts.clear();
        self.new_directories.iter().rev().for_each(|directory| drop(std::fs::remove_dir(directory)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undoing_leaves_what_was_there_and_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        let (old, new) = (directory.path().join("old"), directory.path().join("a/b/new"));
        std::fs::write(&old, "before").unwrap();
        let mut transaction = FileTransaction::default();
        [&old, &new].into_iter().for_each(|path| transaction.stage(path, b"after", 0o600).unwrap());
        assert!(!new.exists());
        transaction.apply().unwrap();
        assert_eq!([&old, &new].map(|path| std::fs::read_to_string(path).unwrap()), ["after"; 2]);
        transaction.undo().unwrap();
        assert_eq!(std::fs::read_to_string(old).unwrap(), "before");
        assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    }
}
