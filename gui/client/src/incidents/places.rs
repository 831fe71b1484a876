//! Notes in which directory of this machine each board's incidents were last saved, so that views can list them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::atomic_file::{self, Existing};
use crate::boards::Boards;

/// The key of a watcher of this machine, whose agent may have a new key each time. Others go by their fingerprint.
pub const THIS_MACHINE: &str = "this machine";

const FILE_NAME: &str = "incident-directories.json";

pub(super) fn directories(boards: &Boards) -> BTreeMap<String, PathBuf> {
    let bytes = boards.directory.as_ref().and_then(|directory| std::fs::read(directory.join(FILE_NAME)).ok());
    bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Notes where the incidents of the board with this key go.
pub fn remember_directory(boards: &Boards, key: &str, directory: &Path) -> anyhow::Result<()> {
    let Some(home) = &boards.directory else { return Ok(()) };
    let (mut all, directory) = (directories(boards), std::path::absolute(directory)?);
    all.retain(|_, known| known.is_dir() && *known != directory);
    all.insert(key.to_owned(), directory);
    std::fs::create_dir_all(home)?;
    atomic_file::write(&home.join(FILE_NAME), Existing::Replace, false, |file| Ok(serde_json::to_writer(file, &all)?))
}
