//! The agent's identity, and the file in which it lasts. That file names the board, so a copy of it is of no use on
//! another.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use tegralens_link::Identity;
use tokio::sync::watch;

use super::hardware_ids::HardwareIds;

pub(crate) struct IdentityStore {
    /// The file, which is `None` for an identity that ends with the agent.
    file: Option<KeyFile>,
    pub(crate) identity: watch::Sender<Identity>,
}

struct KeyFile {
    path: PathBuf,
    hardware: HardwareIds,
}

impl IdentityStore {
    pub(crate) fn in_memory() -> anyhow::Result<Self> {
        Ok(Self { file: None, identity: watch::Sender::new(Identity::generate()?) })
    }

    /// Reads this board's identity in `directory`, or makes one. A damaged one is never replaced unasked.
    pub(crate) fn open(directory: &Path, hardware: HardwareIds) -> anyhow::Result<Self> {
        let mut file = KeyFile { path: directory.join("identity"), hardware };
        let identity = match file.load()? {
            Some((identity, stored)) if !file.hardware.is_other_than(&stored) => {
                file.hardware = file.hardware.completed_by(&stored);
                // A full disk must not keep the agent from starting, and the next start tries again.
                if file.hardware != stored {
                    drop(file.save(&identity));
                }
                identity
            }
            foreign => {
                let identity = Identity::generate()?;
                file.save(&identity)?;
                if foreign.is_some() {
                    log::warn!(
                        "the key in {} was made on another board, so this one now has its own. \
                         `tegralens-agent ticket` prints its ticket",
                        file.path.display()
                    );
                }
                identity
            }
        };
        Ok(Self { file: Some(file), identity: watch::Sender::new(identity) })
    }

    /// Replaces the secret, on disk first. Connected viewers are dropped.
    pub(crate) fn rotate(&self) -> anyhow::Result<()> {
        let rotated = self.identity.borrow().rotated()?;
        self.file.iter().try_for_each(|file| file.save(&rotated))?;
        self.identity.send_replace(rotated);
        Ok(())
    }
}

impl KeyFile {
    fn load(&self) -> anyhow::Result<Option<(Identity, HardwareIds)>> {
        let bytes = match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| self.unusable())?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let identity = Identity::from_text(&text).map_err(|error| {
            anyhow!(
                "cannot use {}: {error}. Restore it, or delete it and give viewers the new ticket",
                self.path.display()
            )
        })?;
        Ok(Some((identity, HardwareIds::from_lines(&text))))
    }

    /// Writes the file by rename and with mode 0600, so that neither a power cut nor another user can get between.
    fn save(&self, identity: &Identity) -> anyhow::Result<()> {
        let write = || -> std::io::Result<()> {
            let directory = self.path.parent().unwrap_or(Path::new("."));
            super::directories::create_directory(directory)?;
            let mut draft = tempfile::NamedTempFile::new_in(directory)?;
            draft.write_all((identity.to_text() + &self.hardware.to_lines()).as_bytes())?;
            draft.as_file().sync_all()?;
            draft.persist(&self.path)?;
            std::fs::File::open(directory)?.sync_all()
        };
        write().with_context(|| self.unusable())
    }

    fn unusable(&self) -> String {
        format!("cannot keep the agent's key in {}. Name another directory with --state-dir", self.path.display())
    }
}
