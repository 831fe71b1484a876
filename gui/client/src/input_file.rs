//! Reads a recording or a log that the user has named.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tegralens_link::Ticket;
use tegralens_model::import::{DecodedFrame, Delivery, Input, Loader};
use tegralens_model::store::Store;
use tegralens_protocol::Frame;
use tegralens_protocol::recording::Damage;

use crate::progress::Progress;

/// A recording or a tegrastats log.
#[derive(Clone, Debug)]
pub struct InputFile {
    /// Where it is.
    pub path: PathBuf,
    /// The time between a log's samples, where it has no times.
    pub interval: Option<Duration>,
}

impl InputFile {
    /// Opens the file. What is read of it counts as `progress`.
    pub fn open(&self, progress: &Arc<Progress>) -> anyhow::Result<Input> {
        let (path, shown) = (&self.path, self.path.display().to_string());
        ensure!(
            path.exists() || !Ticket::is_intended_by(&shown),
            "that is a ticket, not a file. Record first: `tegralens record BOARD --output FILE`"
        );
        ensure!(
            !path.is_dir(),
            "{shown} is a directory. Name a recording, which is an .mcap file, or a tegrastats log"
        );
        let file = File::open(path).map_err(|error| anyhow::anyhow!("cannot open {shown}: {error}. Check the path"))?;
        let length_bytes = file.metadata().map_or(0, |metadata| metadata.len());
        Input::new(progress.watch(file, length_bytes), self.interval).with_context(|| format!("cannot open {shown}"))
    }

    /// Passes each of the file's wire frames to `take` without decoding it, for a copy.
    pub fn read(
        &self,
        progress: &Arc<Progress>,
        mut take: impl FnMut(&Frame) -> anyhow::Result<()>,
    ) -> anyhow::Result<Damage> {
        let mut input = self.open(progress)?;
        while let Some(frame) = input.next_frame().with_context(|| format!("cannot read {}", self.path.display()))? {
            take(&frame)?;
        }
        Ok(input.damage())
    }

    /// Passes each of the file's wire frames to `take`, decoded on another thread.
    pub fn load(
        &self,
        progress: &Arc<Progress>,
        mut take: impl FnMut(DecodedFrame) -> anyhow::Result<()>,
    ) -> anyhow::Result<Damage> {
        let mut loader = Loader::start(self.open(progress)?, Delivery::Batched)?;
        while let Some(decoded) = loader.next_frame().with_context(|| format!("cannot read {}", self.path.display()))? {
            take(decoded)?;
        }
        Ok(loader.damage())
    }

    /// Reads all of the file into `store`.
    pub fn fill(&self, mut store: Store) -> anyhow::Result<Store> {
        let damage = self.load(&Arc::default(), |decoded| {
            store.ingest_decoded(decoded);
            Ok(())
        })?;
        store.note_damage(damage);
        Ok(store)
    }
}
