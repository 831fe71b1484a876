//! Fetches a span of a board's black box as one recording, for `tegralens pull` and the window alike.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tegralens_link::{BoxFile, Fetcher, Inventory, LinkError, Ticket, Wait};
use tegralens_model::{Splicer, Store};
use tegralens_protocol::text::printable;

use crate::draft::{self, Existing};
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
    pub(crate) path: PathBuf,
    pub(crate) existing: Existing,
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
        let Inventory { now_ms, mut files, problem } = fetcher.list(|wait| watch.heed(&wait))?;
        let problem = problem.as_deref().map(printable);
        if let Some(problem) = problem.as_ref().filter(|_| files.is_empty()) {
            bail!("there is no black box to fetch: {problem}");
        }
        let ago_ms = |ago: Duration| now_ms.saturating_sub(ago.as_millis().try_into().unwrap_or(u64::MAX));
        let until_ms = if self.until.is_zero() { u64::MAX } else { ago_ms(self.until) };
        let span_ms = self.since.map_or(0, ago_ms)..=until_ms;
        files.retain(|file| file.box_ms <= until_ms);
        files.drain(..files.iter().rposition(|file| file.box_ms <= *span_ms.start()).unwrap_or(0));
        watch.bytes[1] = files.iter().fold(0, |sum, file| sum.saturating_add(file.bytes));

        let mut splicer = Splicer::new(span_ms);
        let mut broke_off = None;
        let fill = |file: &File| {
            let mut output = Output::new(file)?;
            for &file in &files {
                let (bytes, outcome) = download(&mut fetcher, file, &mut watch);
                splicer.splice(file.box_ms, &bytes, file.bytes, |frame| output.write(frame))?;
                broke_off = outcome.err();
                if broke_off.is_some() {
                    break;
                }
            }
            let has_data = output.store.span_ns().is_some();
            if let Some(error) = broke_off.take_if(|_| !has_data || progress.is_cancelled() || self.path.exists()) {
                return Err(error);
            }
            ensure!(has_data, "the black box has nothing of that span. Without one, all of it is fetched");
            splicer.remarks(broke_off.is_some())?.iter().try_for_each(|remark| output.write(remark))?;
            Ok(output.finish()?)
        };
        let shown = self.path.display();
        let store =
            draft::write(&self.path, self.existing, true, fill).with_context(|| format!("cannot save {shown}"))?;
        match broke_off {
            Some(error) => Err(error.context(format!("{shown} holds only the first {:.1} s", store.duration_s()))),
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
