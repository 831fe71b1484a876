//! Fetches a span of a board's black box as one recording, for `tegralens pull` and the window alike.

pub(crate) mod dates;
mod span;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use jiff::tz::TimeZone;
use tegralens_common::text::printable;
use tegralens_link::{BlackBoxFile, FetchProgress, Fetcher, Inventory, LinkError, Ticket};
use tegralens_model::edit::{BlackBoxMerger, ListedFile};
use tegralens_model::store::Store;

use self::dates::BootDates;
use crate::counting_writer::CountingWriter;
use crate::destination::Destination;
use tegralens_model::import::Progress;

pub use self::span::{Edge, Span};

/// For how long a broken link is waited for.
const PATIENCE: Duration = Duration::from_secs(120);

/// A black box of 200 GiB has files of this size.
const MAX_FILE_BYTES: u64 = 512 << 20;

/// What to fetch, and where to write it.
pub struct Pull {
    /// The board.
    pub ticket: Ticket,
    /// What to fetch.
    pub span: Span,
    /// The zone of its times of day.
    pub zone: TimeZone,
    /// Where the recording goes.
    pub destination: Destination,
}

/// The outcome of a pull.
pub struct Pulled {
    /// The totals of what was written.
    pub store: Store,
    /// Why the black box is not writing, if it is not.
    pub problem: Option<String>,
    /// The ticket to remember.
    pub ticket: Ticket,
}

/// Follows a transfer, and decides how long to go on.
struct TransferMonitor<'a, F> {
    progress: &'a Progress,
    report: F,
    received_bytes: u64,
    total_bytes: u64,
    /// When data last came, or `None` if the board has never answered.
    heard: Option<Instant>,
    is_broken: bool,
}

impl<F: FnMut(Option<&LinkError>)> TransferMonitor<'_, F> {
    fn handle(&mut self, wait: &FetchProgress<'_>) -> anyhow::Result<()> {
        ensure!(!self.progress.is_cancelled(), "it was cancelled");
        match *wait {
            FetchProgress::Idle => {
                ensure!(self.heard.is_none_or(|it| it.elapsed() < 2 * PATIENCE), "the board has stopped sending")
            }
            FetchProgress::Received(_) => (self.heard, self.is_broken) = (Some(Instant::now()), false),
            FetchProgress::Interrupted(error) if self.heard.is_none_or(|it| it.elapsed() >= PATIENCE) => {
                bail!(error.clone())
            }
            FetchProgress::Interrupted(error) if !std::mem::replace(&mut self.is_broken, true) => {
                (self.report)(Some(error))
            }
            FetchProgress::Interrupted(_) => {}
        }
        self.progress.set(self.received_bytes, self.total_bytes);
        (self.report)(None);
        Ok(())
    }
}

impl Pull {
    /// Fetches the span. The first connection must succeed, and later breaks are waited out.
    ///
    /// `report` is called often, and once with each break. If the transfer ends early, what has come is kept, unless
    /// that would replace a file.
    pub fn run(&self, progress: &Progress, report: impl FnMut(Option<&LinkError>)) -> anyhow::Result<Pulled> {
        let mut watch =
            TransferMonitor { progress, report, received_bytes: 0, total_bytes: 0, heard: None, is_broken: false };
        let mut fetcher = Fetcher::new(self.ticket.clone())?;
        let inventory = fetcher.list(|wait| watch.handle(&wait))?;
        let (&Inventory { now_ms, ref files, .. }, problem) = (&inventory, inventory.problem.as_deref().map(printable));
        if let Some(problem) = problem.as_ref().filter(|_| files.is_empty()) {
            bail!("there is no black box to fetch: {problem}");
        }
        let mut dates = BootDates::new(fetcher.greeting());
        let (since_ms, until_ms) =
            self.span.in_box_ms(&inventory, &self.zone, &mut dates, &mut |file, max_bytes| {
                let (bytes, outcome) =
                    download(&mut fetcher, BlackBoxFile { bytes: file.bytes.min(max_bytes), ..file }, &mut watch);
                watch.received_bytes = 0;
                outcome.map(|()| bytes)
            })?;
        let listed =
            files.iter().map(|&BlackBoxFile { box_ms, run_id, bytes }| ListedFile { box_ms, run_id, bytes }).collect();
        let mut merger = BlackBoxMerger::new(listed, since_ms, until_ms, now_ms, problem.is_some());
        watch.total_bytes = merger.wanted().fold(0, |sum, index| sum.saturating_add(files[index].bytes));

        let mut broke_off = None;
        let store = self.destination.write(|file| {
            let mut output = CountingWriter::copy_to(file)?;
            for index in merger.wanted() {
                let (bytes, outcome) = download(&mut fetcher, files[index], &mut watch);
                merger.add_file(index, &bytes, &mut |frame| {
                    output.write(frame)?;
                    dates.after(frame).map_or(Ok(()), |date| output.write(&date))
                })?;
                broke_off = outcome.err();
                if broke_off.is_some() {
                    break;
                }
            }
            merger.finish(broke_off.is_some())?.iter().try_for_each(|frame| output.write(frame))?;
            let (has_data, would_replace) =
                (output.store.span_ns().is_some(), self.destination.path().is_some_and(Path::exists));
            if let Some(error) = broke_off.take_if(|_| !has_data || progress.is_cancelled() || would_replace) {
                return Err(error);
            }
            ensure!(has_data, "the black box has nothing of that span. Without one, all of it is fetched");
            let (_, store) = output.finish()?;
            Ok(store)
        })?;
        match broke_off {
            Some(error) => {
                Err(error.context(format!("{} holds only the first {:.1} s", self.destination, store.duration_s())))
            }
            None => Ok(Pulled { store, problem, ticket: fetcher.ticket().clone() }),
        }
    }
}

/// Downloads a file, and returns as much of it as could be had, with the outcome.
fn download(
    fetcher: &mut Fetcher,
    file: BlackBoxFile,
    watch: &mut TransferMonitor<'_, impl FnMut(Option<&LinkError>)>,
) -> (Vec<u8>, anyhow::Result<()>) {
    let mut bytes = Vec::new();
    let outcome = fetcher.fetch(BlackBoxFile { bytes: file.bytes.min(MAX_FILE_BYTES), ..file }, |wait| {
        if let FetchProgress::Received(more) = wait {
            bytes.extend_from_slice(more);
            watch.received_bytes += more.len() as u64;
        }
        watch.handle(&wait)
    });
    (bytes, outcome)
}
