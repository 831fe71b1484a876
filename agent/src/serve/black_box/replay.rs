//! Reads a run's readings log back from the black box, for a viewer that lacks what the history no longer has.

use tegralens_link::BlackBoxFile;
use tegralens_protocol::{Frame, Kind, Log, Position};

use super::storage::BlackBoxStorage;
use crate::history::{self, FrameSink};

/// What the files showed besides their readings.
#[derive(Default)]
pub(crate) struct Replay {
    /// Whether the files hold the run up to a clean stop, and the next run's files follow without a gap.
    pub(crate) has_reached_end: bool,
    last_activity_ns: Option<u64>,
    has_hole: bool,
}

impl Replay {
    pub(crate) fn may_have_kernels_after(&self, time_ns: u64) -> bool {
        self.has_hole || self.last_activity_ns >= Some(time_ns)
    }
}

fn position_in_readings(frame: &Frame) -> Option<Position> {
    frame.position().filter(|_| frame.log() == Log::Readings)
}

impl BlackBoxStorage {
    /// The ids of the runs that have files, the oldest first.
    pub(crate) fn run_ids(&self) -> Vec<u64> {
        let mut run_ids: Vec<_> = self.list().iter().map(|file| file.run_id).collect();
        run_ids.dedup();
        run_ids
    }

    /// The `Board` wire frame that a run's first file begins with.
    pub(crate) fn opening(&self, run_id: u64) -> Option<Frame> {
        let first = self.list().into_iter().find(|file| file.run_id == run_id)?;
        self.frames(&first).next().filter(|frame| frame.kind() == Kind::BOARD && frame.position().is_none())
    }

    /// Sends each wire frame of the run's readings log after `reached` once, and a `Missed` wire frame for those that
    /// are not here.
    pub(crate) fn replay(&self, run_id: u64, mut reached: Position, send: FrameSink<'_>) -> Option<Replay> {
        let all = self.list();
        let starts_in_time = |file: &BlackBoxFile| {
            let first = || self.frames(file).find_map(|frame| position_in_readings(&frame));
            file.run_id == run_id && first().is_some_and(|first| first.sequence <= reached.sequence + 1)
        };
        let (first_index, mut replay) = (all.iter().rposition(starts_in_time).unwrap_or(0), Replay::default());
        for (index, file) in all.iter().enumerate().skip(first_index).filter(|(_, file)| file.run_id == run_id) {
            let mut frames = self.frames(file);
            for frame in frames.by_ref() {
                let Some(next) = position_in_readings(&frame).filter(|next| next.sequence > reached.sequence) else {
                    continue;
                };
                let is_next = next.sequence == reached.sequence + 1;
                replay.has_hole |= !is_next;
                send(if is_next { frame } else { history::missed(Log::Readings, reached, next, frame.time_ns())? })?;
                reached = next;
            }
            let leaves_gap = all.get(index + 1).is_some_and(|next| frames.outline.leaves_gap(file.box_ms, next.box_ms));
            replay.has_hole |= leaves_gap;
            replay.has_reached_end = frames.ends_run() && !leaves_gap;
            replay.last_activity_ns =
                replay.last_activity_ns.max(frames.outline.activity_ns.map(|[_, last_ns]| last_ns));
        }
        Some(replay)
    }
}
