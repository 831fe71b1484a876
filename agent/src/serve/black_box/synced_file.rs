//! The file of the black box that is being written.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use tegralens_link::BlackBoxFile;

use super::retention::Retention;
use super::storage::BlackBoxStorage;

/// A file in which each flush first makes the room that it needs, and ends with a sync.
pub(super) struct SyncedFile {
    path: PathBuf,
    file: File,
    retention: Retention,
    pending: Vec<u8>,
    bytes: u64,
    /// Whether a write has failed. Such a file must not get its end when the writer is dropped, or it would look whole.
    has_failed: bool,
}

impl SyncedFile {
    /// Creates a file, which comes after all others even if `box_ms` is not.
    pub(super) fn create(storage: &BlackBoxStorage, box_ms: u64, run_id: u64) -> io::Result<Self> {
        let retention = Retention::new(storage.clone(), run_id);
        let box_ms = retention.newest().map_or(box_ms, |last| box_ms.max(last.box_ms + 1));
        let path = storage.path(&BlackBoxFile { box_ms, run_id, bytes: 0 });
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let synced_file = SyncedFile { path, file, retention, pending: Vec::new(), bytes: 0, has_failed: false };
        // The directory is synced, or a power cut could take the name, and with it all of the file.
        File::open(&storage.directory)?.sync_all()?;
        Ok(synced_file)
    }
}

impl Write for SyncedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() || std::mem::replace(&mut self.has_failed, true) {
            return Ok(());
        }
        if self.file.metadata()?.nlink() == 0 {
            return Err(io::Error::new(ErrorKind::NotFound, "its file was deleted"));
        }
        self.retention.make(self.bytes + pending.len() as u64)?;
        self.file.write_all(&pending)?;
        self.bytes += pending.len() as u64;
        self.file.sync_data()?;
        self.has_failed = false;
        Ok(())
    }
}

impl Drop for SyncedFile {
    fn drop(&mut self) {
        if self.bytes == 0 {
            drop(std::fs::remove_file(&self.path));
        }
    }
}
