//! Keeps the list of a live board's incidents up to date, on a thread of its own, for the window and for `top`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use tegralens_common::text::printable;
use tegralens_link::{Fetcher, IncidentFile, Ticket};

use super::places::{self, THIS_MACHINE};
use super::record::Record;
use super::transfer::{Incident, Place, download, grouped, read_record, supervisor};
use crate::boards::Boards;
use tegralens_model::import::Progress;

const PERIOD: Duration = Duration::from_secs(10);

/// Each look is a connection of its own, which a board without a watcher should seldom pay for.
const UNWATCHED_PERIOD: Duration = Duration::from_secs(30);

/// The incidents of one board: those on it, and those that a watcher on this machine has saved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// The newest comes first.
    pub incidents: Vec<Incident>,
    /// Whether a watcher runs, or `None` until the board has answered.
    pub is_watched: Option<bool>,
    /// Sentences on what is missing from the list, safe to print.
    pub notices: Vec<String>,
    /// The versions of the board's software, safe to print, if they were asked for.
    pub versions: Vec<(String, String)>,
}

/// The thread that lists them. It ends when this is dropped.
pub struct IncidentFeed {
    listing: Arc<Mutex<Arc<Listing>>>,
    /// The thread ends when this is dropped.
    _stop: mpsc::SyncSender<()>,
    progress: Arc<Progress>,
}

struct Lister {
    ticket: Ticket,
    boards: Boards,
    /// The keys under which a watcher on this machine may have noted its directory.
    keys: Vec<String>,
    progress: Arc<Progress>,
    /// The records that were read in the last round, so that only changed ones are read again.
    known: HashMap<IncidentFile, Option<Record>>,
    on_board: Listing,
    wants_versions: bool,
}

impl IncidentFeed {
    /// Starts listing. `on_change` is called on the feed's thread.
    pub fn start(
        ticket: Ticket,
        boards: Boards,
        is_this_machine: bool,
        wants_versions: bool,
        on_change: impl Fn() + Send + 'static,
    ) -> std::io::Result<Self> {
        let (stop, stopped) = mpsc::sync_channel(1);
        let feed = Self { listing: Arc::default(), _stop: stop, progress: Arc::default() };
        let keys = is_this_machine.then(|| THIS_MACHINE.to_owned()).into_iter().chain([ticket.fingerprint.to_hex()]);
        let (listing, progress, known, on_board) =
            (Arc::clone(&feed.listing), Arc::clone(&feed.progress), HashMap::new(), Listing::default());
        let mut lister = Lister { keys: keys.collect(), ticket, boards, progress, known, on_board, wants_versions };
        std::thread::Builder::new().name("incidents".into()).spawn(move || {
            loop {
                let newest = Arc::new(lister.list());
                let period = if newest.is_watched == Some(false) { UNWATCHED_PERIOD } else { PERIOD };
                if std::mem::replace(&mut *listing.lock(), Arc::clone(&newest)) != newest {
                    on_change();
                }
                if stopped.recv_timeout(period) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        })?;
        Ok(feed)
    }

    /// Returns the newest list.
    pub fn listing(&self) -> Arc<Listing> {
        Arc::clone(&self.listing.lock())
    }
}

impl Drop for IncidentFeed {
    fn drop(&mut self) {
        self.progress.cancel();
    }
}

impl Lister {
    fn list(&mut self) -> Listing {
        let mut earlier = std::mem::take(&mut self.known);
        // While the board does not answer, which the views say, its last list stands.
        drop(self.list_on_board(&mut earlier));
        let (mut listing, directories) = (self.on_board.clone(), places::directories(&self.boards));
        for directory in self.keys.iter().filter_map(|key| directories.get(key)) {
            let read = |file: &IncidentFile| {
                let record = earlier.remove(file).unwrap_or_else(|| read_record(directory, file));
                Ok(self.known.entry(file.clone()).or_insert(record).clone())
            };
            let files = IncidentFile::all_in(directory).unwrap_or_default();
            listing.add(grouped(files, &Place::Directory(directory.clone()), read).unwrap_or_default());
        }
        // A board without a clock has only its numbers to go by, and those incidents come last.
        listing.incidents.sort_by_cached_key(|Incident { record, .. }| {
            let time = record.first_at.as_ref().and_then(|it| it.parse::<jiff::Timestamp>().ok());
            std::cmp::Reverse((time, record.incident.clone()))
        });
        listing.incidents.dedup_by(|one, other| one.record == other.record);
        listing
    }

    fn list_on_board(&mut self, earlier: &mut HashMap<IncidentFile, Option<Record>>) -> anyhow::Result<()> {
        let mut fetcher = Fetcher::new(self.ticket.clone())?;
        if self.wants_versions {
            let versions = fetcher.versions(supervisor(&self.progress))?.unwrap_or_default().0;
            self.on_board.versions =
                versions.iter().take(32).map(|(name, it)| (printable(name), printable(it))).collect();
            self.wants_versions = false;
        }
        let listed = fetcher.list_incidents(supervisor(&self.progress))?.unwrap_or_default();
        let read = |file: &IncidentFile| {
            let record = match earlier.remove(file) {
                Some(record) => record,
                None => {
                    Record::parse(&download(&mut fetcher, file, &self.progress)?.ok_or(anyhow::anyhow!("changed"))?)
                }
            };
            Ok(self.known.entry(file.clone()).or_insert(record).clone())
        };
        let found = grouped(listed.files, &Place::Board, read)?;
        self.on_board.is_watched = Some(listed.is_watched);
        (self.on_board.incidents, self.on_board.notices) =
            (Vec::new(), Vec::from_iter(listed.problem.as_deref().map(printable)));
        self.on_board.add(found);
        Ok(())
    }
}

impl Listing {
    fn add(&mut self, (incidents, unreadable): (Vec<Incident>, usize)) {
        let gone =
            incidents.last().map_or(0, |it| it.record.number() as usize).saturating_sub(incidents.len() + unreadable);
        self.notices.extend((gone > 0).then(|| format!("{gone} older ones have been deleted.")));
        self.notices.extend((unreadable > 0).then(|| format!("{unreadable} more cannot be read by this release.")));
        self.incidents.extend(incidents);
    }
}
