//! Reads a recording, a trace or a log that the user has named.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::tz::TimeZone;
use tegralens_link::Ticket;
use tegralens_model::import::{self, DecodedFrame, Delivery, Input, Loader, Progress};
use tegralens_model::store::{Filler, Store};
use tegralens_protocol::Frame;
use tegralens_protocol::recording::Damage;

use crate::atomic_file::is_same_file;

/// What the user says of logs.
#[derive(Clone, Debug, Default)]
pub struct LogOptions {
    /// The time between a log's samples, where it has no times.
    pub interval: Option<Duration>,
    /// The logs to put beside a trace, which takes the one of its own time.
    pub beside: Vec<PathBuf>,
    /// The zone of a log's own times.
    pub zone: Option<TimeZone>,
}

/// A recording, a trace or a log.
#[derive(Clone, Debug)]
pub struct InputFile {
    /// Where it is.
    pub path: PathBuf,
    /// How logs are read.
    pub logs: LogOptions,
}

impl InputFile {
    /// Whether `path` is this file or one of its logs, which no output may replace.
    pub fn reads(&self, path: &Path) -> bool {
        self.logs.beside.iter().chain([&self.path]).any(|read| is_same_file(read, path))
    }

    /// Whether it can be read a second time, which a pipe cannot.
    pub fn is_repeatable(&self) -> bool {
        self.logs.beside.iter().chain([&self.path]).all(|path| path.is_file())
    }

    /// Opens the file. What is read of it counts as `progress`.
    pub fn open(&self, progress: &Arc<Progress>) -> anyhow::Result<Input> {
        let input = self.open_one(&self.path, progress)?;
        if self.logs.beside.is_empty() {
            return Ok(input);
        }
        let open_log = |path: &PathBuf| Ok((path.display().to_string(), self.open_one(path, &Arc::default())?));
        let logs = self.logs.beside.iter().map(open_log).collect::<anyhow::Result<_>>()?;
        input.with_logs(logs, self.logs.zone.clone()).with_context(|| format!("cannot open {}", self.path.display()))
    }

    fn open_one(&self, path: &Path, progress: &Arc<Progress>) -> anyhow::Result<Input> {
        let shown = path.display().to_string();
        ensure!(
            path.exists() || !Ticket::is_intended_by(&shown),
            "that is a ticket, not a file. Record first: `tegralens record BOARD --output FILE`"
        );
        ensure!(!path.is_dir(), "{shown} is a directory. Name a recording, which is an .mcap file, a trace or a log");
        let file = File::open(path).map_err(|error| anyhow::anyhow!("cannot open {shown}: {error}. Check the path"))?;
        let length_bytes = file.metadata().map_or(0, |metadata| metadata.len());
        let path = path.is_file().then(|| path.to_owned());
        let context = import::Context { interval: self.logs.interval, path, progress: Arc::clone(progress) };
        Input::new(progress.watch(file, length_bytes), context).with_context(|| format!("cannot open {shown}"))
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
        let mut filler = Filler::default();
        let damage = self.load(&Arc::default(), |decoded| {
            if filler.take(&mut store, decoded) {
                filler.exchange(&mut store);
            }
            Ok(())
        })?;
        filler.finish(&mut store);
        store.note_damage(damage);
        Ok(store)
    }
}
