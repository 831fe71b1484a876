//! What the agent knows of a watcher: the figures that it last gave, and the directory of its incidents.
//!
//! The watcher is another process, `tegralens watch`. The agent only passes on what that has worked out.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;

use tegralens_link::{IncidentFile, IncidentFiles, WatchFigures};

use crate::host::lock::lock;

/// The directory of the service's watcher, within the agent's state.
pub(crate) const DIRECTORY_NAME: &str = "incidents";

/// A watcher gives its figures every few seconds. Older ones are no longer shown.
const FRESH_NS: u64 = 30_000_000_000;

#[derive(Default)]
pub(crate) struct WatcherState {
    directory: Option<PathBuf>,
    /// The newest figures, and when they came.
    figures: Mutex<Option<(WatchFigures, u64)>>,
}

impl WatcherState {
    pub(crate) fn new(state_directory: Option<PathBuf>) -> Self {
        Self { directory: state_directory.map(|state| state.join(DIRECTORY_NAME)), figures: Mutex::default() }
    }

    /// Of two watchers, the first counts for as long as it is heard from. Their counters would otherwise take turns.
    pub(crate) fn take(&self, figures: WatchFigures, now_ns: u64) {
        if self.figures(now_ns).is_none_or(|known| known.watcher_id == figures.watcher_id) {
            *lock(&self.figures) = Some((figures, now_ns));
        }
    }

    pub(crate) fn has_ever_heard(&self) -> bool {
        lock(&self.figures).is_some()
    }

    pub(crate) fn figures(&self, now_ns: u64) -> Option<WatchFigures> {
        let (figures, time_ns) = lock(&self.figures).clone()?;
        (now_ns.saturating_sub(time_ns) < FRESH_NS).then_some(figures)
    }

    /// This waits for the disk.
    pub(crate) fn list(&self, now_ns: u64) -> IncidentFiles {
        let (files, problem) = match self.directory.as_deref().map(IncidentFile::all_in) {
            Some(Ok(files)) => (files, None),
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
                (Vec::new(), Some(format!("the agent cannot read the board's incidents: {error}")))
            }
            _ => (Vec::new(), None),
        };
        let figures = self.figures(now_ns);
        IncidentFiles { files, is_watched: figures.is_some(), problem: problem.or(figures.and_then(|it| it.problem)) }
    }

    /// Opens a file if it still is as it was listed. This waits for the disk.
    pub(crate) fn open(&self, file: &IncidentFile) -> Option<File> {
        let directory = self.directory.as_ref().filter(|_| IncidentFile::is_well_named(&file.name))?;
        // The agent may read more than the watcher, so it follows no link that was left there.
        let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
        let opened = File::options().read(true).custom_flags(flags).open(directory.join(&file.name)).ok()?;
        (IncidentFile::described(file.name.clone(), &opened.metadata().ok()?)? == *file).then_some(opened)
    }
}
