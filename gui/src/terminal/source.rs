//! The session behind the terminal view: it makes snapshots, keeps the session small, and carries out what keys ask.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tegralens_client::atomic_file::Existing;
use tegralens_client::boards::Boards;
use tegralens_client::incidents::IncidentFeed;
use tegralens_client::session::{Content, SaveRequest, Session, State};
use tegralens_common::text::printable;
use tegralens_model::analysis::{Analysis, Evidence, KnownVerdicts};
use tegralens_model::edit::Retention;

use super::SECOND_NS;
use super::kernel_rates::{self, KernelRates};
use super::snapshot::Snapshot;

const ANALYSIS_PERIOD_NS: i64 = 3 * SECOND_NS / 2;

/// Without a traced program there are no rates to keep fresh.
const UNTRACED_ANALYSIS_PERIOD_NS: i64 = 7 * SECOND_NS / 2;

/// The key for saving can save this much.
const SAVED_LENGTH: Duration = Duration::from_mins(5);

pub(super) struct Source {
    // The feed stops first, since the session may hold the agent that it asks.
    feed: Option<IncidentFeed>,
    pub(super) session: Session,
    retention: Retention,
    verdicts: KnownVerdicts,
    kernel_rates: KernelRates,
    analysis: Option<Arc<Analysis>>,
    /// Whether the last look found the link up, and what the agent had from before all here.
    was_following: bool,
}

impl Source {
    pub(super) fn new(session: Session, is_this_machine: bool, boards: Boards) -> anyhow::Result<Self> {
        let feed =
            session.ticket.clone().map(|ticket| IncidentFeed::start(ticket, boards, is_this_machine, true, || {}));
        let (retention, kernel_rates) = (Retention::new(SAVED_LENGTH), KernelRates::default());
        Ok(Self {
            feed: feed.transpose()?,
            session,
            retention,
            verdicts: KnownVerdicts::default(),
            kernel_rates,
            analysis: None,
            was_following: false,
        })
    }

    pub(super) fn is_live(&self) -> bool {
        self.session.ticket.is_some()
    }

    /// Whether the first full picture is still to come.
    pub(super) fn is_starting(&self) -> bool {
        self.analysis.is_none()
            && matches!(self.session.lock().state, State::Connecting | State::Loading | State::Live | State::Loaded)
    }

    /// Says what keeps the picture from being current, if anything does. A source that has failed for good is an error.
    pub(super) fn trouble(&self) -> anyhow::Result<Option<String>> {
        let shared = self.session.lock();
        Ok(match &shared.state {
            State::Failed(reason) => bail!("{reason}"),
            State::Connecting => Some("Connecting.".to_owned()),
            State::Reconnecting(reason) => Some(printable(&format!("Not connected: {reason}."))),
            State::Loading => Some(format!("Reading the file: {:.0}%", 100.0 * self.session.loading.fraction())),
            State::Live | State::Loaded | State::Cancelled => None,
        })
    }

    /// Returns the source as it is now, or a file as it is at `cursor_ns`.
    pub(super) fn snapshot(&mut self, cursor_ns: Option<i64>) -> Snapshot {
        let (is_live, shared) = (self.is_live(), self.session.lock());
        let mut snapshot = Snapshot::of(&shared.store, is_live, cursor_ns);
        let awaits_kernels = is_live && shared.store.awaits_kernels();
        let has_caught_up = shared.store.backfill_ns().is_none_or(|lag_ns| lag_ns < 2 * SECOND_NS);
        let is_following = shared.state == State::Live && has_caught_up && !snapshot.readings.is_empty();
        // The kernels from before a connection may come a moment after the readings.
        let is_settled = std::mem::replace(&mut self.was_following, is_following) && is_following;
        if shared.state == State::Loaded {
            snapshot.kernels = kernel_rates::of_file(&shared.store);
        } else if is_settled && self.analysis.is_some() && !awaits_kernels {
            snapshot.kernels = self.kernel_rates.update(&shared.store);
        } else {
            self.kernel_rates.clear();
        }
        let period_ns = if snapshot.traced.is_empty() { UNTRACED_ANALYSIS_PERIOD_NS } else { ANALYSIS_PERIOD_NS };
        let is_due = match &self.analysis {
            Some(analysis) => is_settled && snapshot.time_ns - analysis.span_ns().end() >= period_ns,
            None => is_settled || shared.state == State::Loaded,
        };
        let evidence = is_due.then(|| Evidence::of(&shared.store).with_verdicts(&self.verdicts));
        drop(shared);
        if let Some(mut analysis) = evidence.map(Analysis::of) {
            if awaits_kernels {
                analysis.drop_final_freezes();
            }
            self.session.forget_old(&mut self.retention, &analysis);
            self.analysis = Some(Arc::new(analysis));
        }
        snapshot.findings_from_ns = self.retention.remembers_from_ns(snapshot.time_ns);
        snapshot.awaits_kernels = awaits_kernels;
        snapshot.analysis.clone_from(&self.analysis);
        snapshot.incidents = self.feed.as_ref().map(IncidentFeed::listing).unwrap_or_default();
        snapshot
    }

    /// Starts saving the last minutes into the working directory.
    pub(super) fn save(&mut self) -> anyhow::Result<()> {
        let range_ns = self.session.saveable_ns().context("only a live board with data can be saved")?;
        let path = self.session.new_path(&std::env::current_dir()?, "", "mcap");
        self.session.saver.save(SaveRequest { content: Content::Span(None, range_ns), path, existing: Existing::Keep })
    }

    /// Says how the last file that has been written since the last call came out.
    pub(super) fn saved(&mut self) -> Option<String> {
        Some(printable(&match self.session.finished_files().pop()? {
            Ok(saved) => format!("Saved {}: {}.", saved.path.display(), saved.summary),
            Err(error) => format!("Not saved: {error:#}."),
        }))
    }
}
