//! Fetches a span of a board's black box as one recording, for `tegralens pull` and the window alike.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tegralens_link::{BoxFile, Fetcher, Inventory, LinkError, Ticket, Wait};
use tegralens_model::{ListedFile, Splicer, Store};
use tegralens_protocol::text::printable;

use crate::destination::Destination;
use crate::output::Output;
use crate::progress::Progress;

/// For how long a broken link is waited for.
const PATIENCE: Duration = Duration::from_secs(120);

/// The files of a black box of 200 GiB.
const MAX_FILE_BYTES: u64 = 512 << 20;

pub(crate) struct Pull {
    pub(crate) ticket: Ticket,
    /// How far back the span begins. Without it, with the oldest file.
    pub(crate) since: Option<Duration>,
    /// How far back it ends.
    pub(crate) until: Duration,
    pub(crate) destination: Destination,
}

pub(crate) struct Pulled {
    /// The totals of what was written.
    pub(crate) store: Store,
    /// Why the black box is not writing, if it is not.
    pub(crate) problem: Option<String>,
    /// The one to remember.
    pub(crate) ticket: Ticket,
}

/// Follows a transfer, and decides how long to go on.
struct Watch<'a, F> {
    progress: &'a Progress,
    report: F,
    bytes: [u64; 2],
    /// Unless the board has never answered.
    heard: Option<Instant>,
    is_broken: bool,
}

impl<F: FnMut(Option<&LinkError>)> Watch<'_, F> {
    fn heed(&mut self, wait: &Wait<'_>) -> anyhow::Result<()> {
        ensure!(!self.progress.is_cancelled(), "it was cancelled");
        match *wait {
            Wait::Idle => {
                ensure!(self.heard.is_none_or(|it| it.elapsed() < 2 * PATIENCE), "the board has stopped sending")
            }
            Wait::Received(_) => (self.heard, self.is_broken) = (Some(Instant::now()), false),
            Wait::Interrupted(error) if self.heard.is_none_or(|it| it.elapsed() >= PATIENCE) => bail!(error.clone()),
            Wait::Interrupted(error) if !std::mem::replace(&mut self.is_broken, true) => (self.report)(Some(error)),
            Wait::Interrupted(_) => {}
        }
        self.progress.set(self.bytes[0], self.bytes[1]);
        (self.report)(None);
        Ok(())
    }
}

impl Pull {
    /// The first connection must succeed; after it, breaks are waited out. `report` is called often, and once with each
    /// break. If the transfer ends early, what has come is kept, unless that would replace a file.
    pub(crate) fn run(&self, progress: &Progress, report: impl FnMut(Option<&LinkError>)) -> anyhow::Result<Pulled> {
        let mut watch = Watch { progress, report, bytes: [0; 2], heard: None, is_broken: false };
        let mut fetcher = Fetcher::new(self.ticket.clone())?;
        let Inventory { now_ms, files, problem } = fetcher.list(|wait| watch.heed(&wait))?;
        let problem = problem.as_deref().map(printable);
        if let Some(problem) = problem.as_ref().filter(|_| files.is_empty()) {
            bail!("there is no black box to fetch: {problem}");
        }
        let ago_ms = |ago: Duration| now_ms.saturating_sub(ago.as_millis().try_into().unwrap_or(u64::MAX));
        let until_ms = if self.until.is_zero() { u64::MAX } else { ago_ms(self.until) };
        let listed =
            files.iter().map(|&BoxFile { box_ms, run_id, bytes }| ListedFile { box_ms, run_id, bytes }).collect();
        let mut splicer = Splicer::new(listed, self.since.map(ago_ms), until_ms, now_ms, problem.is_some());
        watch.bytes[1] = splicer.wanted().fold(0, |sum, index| sum.saturating_add(files[index].bytes));

        let mut broke_off = None;
        let store = self.destination.write(|file| {
            let mut output = Output::new(file)?;
            for index in splicer.wanted() {
                let (bytes, outcome) = download(&mut fetcher, files[index], &mut watch);
                splicer.splice(index, &bytes, &mut |frame| output.write(frame))?;
                broke_off = outcome.err();
                if broke_off.is_some() {
                    break;
                }
            }
            splicer.finish(broke_off.is_some())?.iter().try_for_each(|frame| output.write(frame))?;
            let (has_data, would_replace) =
                (output.store.span_ns().is_some(), self.destination.path().is_some_and(Path::exists));
            if let Some(error) = broke_off.take_if(|_| !has_data || progress.is_cancelled() || would_replace) {
                return Err(error);
            }
            ensure!(has_data, "the black box has nothing of that span. Without one, all of it is fetched");
            Ok(output.finish()?)
        })?;
        match broke_off {
            Some(error) => {
                Err(error.context(format!("{} holds only the first {:.1} s", self.destination, store.duration_s())))
            }
            None => Ok(Pulled { store, problem, ticket: fetcher.ticket().clone() }),
        }
    }
}

/// As much of it as could be had.
fn download(
    fetcher: &mut Fetcher,
    file: BoxFile,
    watch: &mut Watch<'_, impl FnMut(Option<&LinkError>)>,
) -> (Vec<u8>, anyhow::Result<()>) {
    let mut bytes = Vec::new();
    let outcome = fetcher.fetch(BoxFile { bytes: file.bytes.min(MAX_FILE_BYTES), ..file }, |wait| {
        if let Wait::Received(more) = wait {
            bytes.extend_from_slice(more);
            watch.bytes[0] += more.len() as u64;
        }
        watch.heed(&wait)
    });
    (bytes, outcome)
}
