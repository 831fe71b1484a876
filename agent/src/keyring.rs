//! The agent's identity, and the file in which it lasts.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use tegralens_link::Identity;
use tokio::sync::watch;

pub(crate) struct Keyring {
    /// `None` for an identity that ends with the agent.
    file: Option<PathBuf>,
    pub(crate) identity: watch::Sender<Identity>,
}

impl Keyring {
    /// Reads the identity in `directory`, or makes one. A damaged one is never replaced unasked.
    pub(crate) fn open(directory: Option<&Path>) -> anyhow::Result<Self> {
        let file = directory.map(|directory| directory.join("identity"));
        let identity = match &file {
            None => Identity::generate()?,
            Some(file) => match std::fs::read(file) {
                Ok(bytes) => Identity::from_text(&String::from_utf8_lossy(&bytes)).map_err(|error| {
                    anyhow::anyhow!(
                        "cannot use {}: {error}. Restore it, or delete it and give viewers the new ticket",
                        file.display()
                    )
                })?,
                Err(error) if error.kind() == ErrorKind::NotFound => save(file, Identity::generate()?)?,
                Err(error) => return Err(error).with_context(|| unusable(file)),
            },
        };
        Ok(Self { file, identity: watch::Sender::new(identity) })
    }

    /// Replaces the secret, on disk first. Connected viewers are dropped.
    pub(crate) fn rotate(&self) -> anyhow::Result<()> {
        let mut rotated = self.identity.borrow().rotated()?;
        if let Some(file) = &self.file {
            rotated = save(file, rotated)?;
        }
        self.identity.send_replace(rotated);
        Ok(())
    }
}

fn unusable(file: &Path) -> String {
    format!("cannot keep the agent's key in {}. Name another directory with --state-dir", file.display())
}

/// By rename and with mode 0600, so that neither a power cut nor another user can get between.
fn save(file: &Path, identity: Identity) -> anyhow::Result<Identity> {
    let write = || -> std::io::Result<()> {
        let directory = file.parent().unwrap_or(Path::new("."));
        crate::places::create_directory(directory)?;
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        draft.write_all(identity.to_text().as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        std::fs::File::open(directory)?.sync_all()
    };
    write().with_context(|| unusable(file))?;
    Ok(identity)
}
