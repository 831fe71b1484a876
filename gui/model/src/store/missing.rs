//! How a store notes what is missing from its source, and what it says of that.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_common::text::{cut, printable};
use tegralens_protocol::recording::Damage;
use tegralens_protocol::{Log, MissingSpan, TraceMode, metric};

use super::Store;
use super::activity::Program;
use super::caveats::{self, Losses};
use super::holes::{self, Hole};
use crate::import::decoded::LossBefore;
use crate::index::Series;

const MAX_REASON_BYTES: usize = 256;

/// What has started anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Restart {
    OfAgent,
    OfBoard,
}

impl Store {
    /// Notes what was lost before a wire frame. `time_ns` is that of the wire frame's first reading, if it has any.
    pub(super) fn note_loss(&mut self, log: Log, time_ns: i64, loss: LossBefore) {
        let is_loss = loss.is_hole || loss.items > 0;
        let last_frame_ns = self.holes.note_frame(log, time_ns, is_loss);
        let since_last_frame = last_frame_ns.map_or(time_ns, |last_ns| last_ns.min(time_ns))..=time_ns;
        if !is_loss || self.timeline.is_too_early(time_ns) {
            return;
        }
        if !self.timeline.keeps(time_ns) {
            if loss.is_hole {
                self.mark(log, since_last_frame, holes::CROSSES_EDGE.into());
            }
        } else if loss.items == 0 {
            self.mark(log, since_last_frame, holes::FRAMES_LOST.into());
        } else {
            self.holes.add(log, Hole::counted(self.holes.since_last_data(log, time_ns), loss.items));
            let count = if log == Log::Activity { &mut self.losses.kernels } else { &mut self.losses.readings };
            *count = count.saturating_add(loss.items);
        }
        if log == Log::Readings && self.timeline.keeps(time_ns) {
            self.metrics.all_mut().for_each(Series::interrupt);
        }
    }

    /// Notes that readings of `time_ns` are about to be added. They end a silence, and the missing spans that were
    /// still open.
    pub(super) fn note_readings(&mut self, time_ns: i64) {
        for (log, from_ns, reason) in std::mem::take(&mut self.open_marks) {
            self.mark(log, from_ns..=time_ns.max(from_ns), reason);
        }
        let restart = self.restart.take();
        let Some(silence_ns) = self.holes.silence_before(time_ns, restart.is_some()) else { return };
        match restart {
            None => self.mark(Log::Readings, silence_ns, holes::NOT_SAMPLED.into()),
            Some(Restart::OfAgent) => self.mark(Log::Readings, silence_ns, holes::AGENT_WAS_DOWN.into()),
            // A board that is off has nothing to lose.
            Some(Restart::OfBoard) => self
                .timeline
                .kept_part(silence_ns)
                .into_iter()
                .for_each(|off_ns| self.holes.add(Log::Readings, Hole::counted(off_ns, 0))),
        }
        if self.timeline.keeps(time_ns) {
            self.metrics.all_mut().for_each(Series::interrupt);
        }
    }

    /// Counts lost lines of the kernel's log. The agent counts from its own start, so only a rise within the span is a
    /// loss of the span.
    pub(super) fn note_kernel_log_losses(&mut self, time_ns: i64) {
        let Some(lost) = self.value_at(metric::KERNEL_LOG_LOST, time_ns).map(|lost| lost as u64) else { return };
        let before = self.kernel_log_lost.replace(lost).unwrap_or(lost);
        self.losses.kernel_log_lines = self.losses.kernel_log_lines.saturating_add(lost.saturating_sub(before));
    }

    /// Notes that the agent has gone. What a probe had sent to it is lost, and nobody has counted that.
    pub(super) fn note_end_of_run(&mut self, restart: Restart) {
        let is_traced =
            |it: &Program| it.is_running && it.status.problem.is_none() && it.status.tracing.mode != TraceMode::Off;
        if let Some(last_ns) =
            self.holes.last_frame_ns(Log::Activity).filter(|_| self.activity.programs().iter().any(is_traced))
        {
            self.open_mark(Log::Activity, last_ns, holes::AGENT_STOPPED.into());
        }
        self.restart = self.restart.max(Some(restart));
        self.kernel_log_lost = Some(0);
    }

    pub(super) fn add_missing_span(&mut self, span: &MissingSpan, board_ns: u64) {
        let offset_ns = self.timeline.runs.offset_of(span.run_id);
        let from_ns =
            offset_ns.map_or(self.timeline.axis_from_board(board_ns), |offset_ns| board_ns as i64 + offset_ns);
        let reason: Arc<str> = printable(cut(&span.reason, MAX_REASON_BYTES)).into();
        for log in Log::ALL.into_iter().filter(|&log| span.logs[log as usize]) {
            match span.length_ns {
                Some(length_ns) => self.mark(log, from_ns..=from_ns + length_ns.min(1 << 60) as i64, reason.clone()),
                None => self.open_mark(log, from_ns, reason.clone()),
            }
            // A mark at the end of a file may be about a time that later data has followed. Then no line is broken.
            if self.holes.last_data_ns(log) <= Some(from_ns) {
                if log == Log::Readings {
                    self.metrics.all_mut().for_each(Series::interrupt)
                } else {
                    self.activity.note_hole()
                }
            }
        }
    }

    /// Marks a span as missing until the next readings. It counts at once, since no readings may follow.
    fn open_mark(&mut self, log: Log, from_ns: i64, reason: Arc<str>) {
        self.mark(log, from_ns..=from_ns, reason.clone());
        if self.open_marks.iter().all(|(open, ..)| *open != log) {
            self.open_marks.push((log, from_ns, reason));
        }
    }

    /// Marks a span as missing. The store's span grows to include it, so that it is drawn also where no data follows.
    fn mark(&mut self, log: Log, range_ns: RangeInclusive<i64>, reason: Arc<str>) {
        let Some(range_ns) = self.timeline.kept_part(range_ns) else { return };
        self.timeline.admit(*range_ns.start());
        self.timeline.admit(*range_ns.end());
        self.holes.add(log, Hole { range_ns, lost: 0, uncounted: Some(reason) });
    }

    /// Notes what was wrong with the recording that the wire frames came from.
    pub fn note_damage(&mut self, damage: Damage) {
        (self.losses.damaged_bytes, self.caveats.damage) = (damage.skipped_bytes, damage);
    }

    /// Returns where a log lacks data in a span of time.
    pub fn holes(&self, log: Log, range_ns: &RangeInclusive<i64>) -> &[Hole] {
        self.holes.within(log, range_ns)
    }

    /// What is missing.
    pub fn losses(&self) -> Losses {
        Losses {
            kernels: self.losses.kernels.saturating_add(self.activity.unsorted),
            counter_samples: self.activity.counters().lost,
            uncounted_ns: self.holes.uncounted_ns(),
            ..self.losses
        }
    }

    /// Whether nothing is missing, for any reason.
    pub fn is_complete(&self) -> bool {
        self.loss_notices().is_empty()
    }

    /// One sentence for each kind of loss that there was.
    pub fn loss_notices(&self) -> Vec<String> {
        let mut notices = self.caveats.loss_notices(self.losses(), self.events.forgotten);
        notices.extend(caveats::span_notices(self.holes.uncounted()));
        notices.extend(caveats::interruption_notices(self.interruptions()));
        notices
    }

    /// Returns each program that was traced but for a time could not be, with the length of that time.
    fn interruptions(&self) -> impl Iterator<Item = (&Program, u64)> {
        let interrupted = self.activity.programs().iter().filter(|program| program.was_interrupted());
        interrupted.filter_map(|program| {
            let with_problem = self.untraced(program).filter(|span| span.problem.is_some());
            Some((program, with_problem.map(|span| span.duration_ns()).reduce(|sum_ns, more_ns| sum_ns + more_ns)?))
        })
    }
}
