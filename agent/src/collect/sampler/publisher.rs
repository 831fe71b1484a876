//! Encodes the sensors' readings as wire frames, and logs each problem once.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use tegralens_common::text::printable;
use tegralens_protocol::{
    Board, EncodeError, Events, Frame, Gap, GapCause, Log, Metric, Payload, ProcessesEncoder, ReadingsEncoder,
};

use super::latest::{CachedId, Changes, LatestValues};
use crate::history::History;
use crate::history::runs::RunEnd;
use crate::host::clock::monotonic_ns;

/// A smaller change of the wall clock may be a delay between the readings of the two clocks.
const LEAST_STEP_NS: u64 = 500_000_000;

const MAX_LOGGED_PROBLEMS: usize = 256;

pub(crate) struct Publisher {
    history: Arc<History>,
    readings: ReadingsEncoder,
    segment: u64,
    /// How far the wall clock was ahead of the monotonic one at the last sample.
    wall_offset_ns: Option<i64>,
    tables: ProcessesEncoder,
    /// The problems that have been logged, or `None` where standard error belongs to a traced program.
    logged_problems: Option<HashSet<String>>,
}

impl Publisher {
    pub(crate) fn new(history: Arc<History>) -> Self {
        Self { logged_problems: Some(HashSet::new()), ..Self::quiet(history) }
    }

    pub(crate) fn quiet(history: Arc<History>) -> Self {
        Self {
            history,
            readings: Default::default(),
            segment: 0,
            wall_offset_ns: None,
            tables: Default::default(),
            logged_problems: None,
        }
    }

    pub(super) fn push(&mut self, time_ns: u64, metric: &Metric, cached: &mut CachedId, raw: &Result<i64, Gap>) {
        let known_id = cached.0.filter(|(segment, _)| *segment == self.segment).map(|(_, id)| id);
        let id = known_id.unwrap_or_else(|| self.readings.id(metric));
        cached.0 = Some((self.segment, id));
        self.readings.push_by_id(time_ns, id, raw.as_ref().copied());
        if let Some(gap) = raw.as_ref().err().filter(|gap| gap.cause != GapCause::Asleep) {
            self.log_once(&gap.detail, || format!("no {}: {gap}", metric.name));
        }
    }

    fn log_once(&mut self, problem: &str, line: impl FnOnce() -> String) {
        let Some(logged) = &mut self.logged_problems else { return };
        if logged.len() < MAX_LOGGED_PROBLEMS && !logged.contains(problem) {
            logged.insert(problem.to_owned());
            log::warn!("{}", printable(&line()));
        }
    }

    /// Notes which boot this run belongs to, and returns the line of the kernel's log at which that boot's last run
    /// stopped.
    pub(super) fn begin_run(&self, boot_id: &str) -> Option<u64> {
        let runs = &self.history.runs;
        runs.note_boot(boot_id);
        runs.earlier_in(boot_id).rev().find_map(RunEnd::next_kernel_line)
    }

    /// Appends the readings that were pushed, and the other changes.
    pub(super) fn finish(&mut self, now_ns: u64, latest: &LatestValues, changes: Changes) {
        if let Err(error) = self.append(now_ns, latest, changes) {
            self.log_once("encoding", || format!("a sample was lost: {error}"));
        }
    }

    fn append(&mut self, now_ns: u64, latest: &LatestValues, changes: Changes) -> Result<(), EncodeError> {
        let append = |frame, values| self.history.append_readings(frame, values);
        let values = self.readings.pending_values();
        let readings = self.readings.finish();
        self.segment += u64::from(self.readings.is_between_segments());
        let readings = readings?;
        // A step of the wall clock is told at once, so that each moment gets the time of day that the board had.
        let offset_ns = wall_offset_ns(latest);
        let has_stepped =
            self.wall_offset_ns.replace(offset_ns).is_some_and(|it| it.abs_diff(offset_ns) > LEAST_STEP_NS);
        if changes.has_other_board || has_stepped || readings.as_ref().is_some_and(Frame::starts_segment) {
            append(board_frame(latest, self.history.run_id, now_ns)?, 0);
        }
        if let Some(frame) = readings {
            append(frame, values);
        }
        if changes.has_table {
            append(self.tables.encode(now_ns, &latest.processes.table())?, 0);
        }
        if let Some(time) = latest.gpu_time.newest().filter(|_| changes.has_gpu_time) {
            append(time.to_frame(now_ns)?, 0);
        }
        for (time_ns, event) in changes.missed_events {
            // The log's clock drifts from ours, but the event is known to lie after the last run.
            let last_run = self.history.runs.earlier_in(&latest.board.boot_id).next_back();
            let after_ns = last_run.map_or(0, |run| run.last_frame(Log::Readings).1 + 1);
            append(Events(vec![event]).to_frame(time_ns.max(after_ns).min(now_ns))?, 0);
        }
        if !changes.events.is_empty() {
            append(Events(changes.events).to_frame(now_ns)?, 0);
        }
        if let Some(line) = changes.next_kernel_line {
            self.history.runs.note_next_kernel_line(line);
        }
        Ok(())
    }
}

/// Returns how far the wall clock is ahead of the monotonic one. That changes only when the clock is set, or the board
/// has slept.
fn wall_offset_ns(latest: &LatestValues) -> i64 {
    latest.simulated_wall_offset_ns.unwrap_or_else(|| {
        let wall_now_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64);
        wall_now_ns.saturating_sub(monotonic_ns() as i64)
    })
}

/// The board as it is now, with the wall clock counted back to `time_ns`. Nothing else uses the wall clock.
pub(crate) fn board_frame(latest: &LatestValues, run_id: u64, time_ns: u64) -> Result<Frame, EncodeError> {
    let wall_clock_ns = wall_offset_ns(latest).saturating_add(time_ns as i64);
    Board { run_id, wall_clock_ns, ..latest.board.clone() }.to_frame(time_ns)
}
