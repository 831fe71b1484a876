//! Makes a recording of one span of a source that a store has been filled from.

use std::ops::RangeInclusive;

use tegralens_protocol::{Board, EncodeError, Frame, Kind, Log, Payload};

use crate::timeline::Runs;
use crate::trim::{self, Trimmer};

const LEFT_MEMORY: &str = "they had left the window's memory when this was saved";

/// Give it all of a source's frames in order, and write what it gives back.
#[derive(Debug)]
pub struct Cutter {
    range_ns: RangeInclusive<i64>,
    runs: Runs,
    trimmer: Trimmer,
    /// The store's notes, remarks and missing spans, which may have come at any time.
    closing_frames: Vec<Frame>,
    /// What to add to the times of the present run, unless that is over before the span or begins after it.
    offset_ns: Option<i64>,
    /// The same for any run.
    run_offset_ns: i64,
    /// By log: the time of its first frame in the source.
    first_ns: [Option<i64>; 2],
}

impl Cutter {
    pub(crate) fn new(range_ns: RangeInclusive<i64>, runs: Runs, closing_frames: Vec<Frame>) -> Self {
        let trimmer = Trimmer::new(true);
        Self { range_ns, runs, trimmer, closing_frames, offset_ns: None, run_offset_ns: 0, first_ns: [None; 2] }
    }

    /// Takes the next frame of the source.
    pub fn take(&mut self, frame: &Frame) -> Result<Vec<Frame>, EncodeError> {
        self.note(frame);
        let Some(offset_ns) = self.offset_ns.filter(|_| frame.kind() != Kind::MISSING_SPAN) else {
            return Ok(Vec::new());
        };
        self.trimmer.take(frame, self.range_ns.start() - offset_ns..=self.range_ns.end() - offset_ns)
    }

    /// Only follows how far back the source reaches.
    pub fn note(&mut self, frame: &Frame) {
        if let Ok(board) = Board::from_frame(frame) {
            self.offset_ns = self.runs.offset_if_within(board.run_id, &self.range_ns);
            self.run_offset_ns = self.runs.offset_unless_over_by(board.run_id, i64::MIN).unwrap_or(0);
        }
        // A window keeps one old board frame, which says nothing of the readings that were around it.
        if frame.position().is_some() && frame.kind() != Kind::BOARD {
            self.first_ns[frame.log() as usize].get_or_insert(frame.time_ns() as i64 + self.run_offset_ns);
        }
    }

    /// Whether the source's frames begin before the span ends.
    pub fn has_data(&self) -> bool {
        self.first_ns.iter().flatten().any(|first_ns| first_ns <= self.range_ns.end())
    }

    /// Whether they had nothing of a log from before the span's start.
    pub fn starts_late(&self, log: Log) -> bool {
        self.first_ns[log as usize].is_none_or(|first_ns| first_ns > *self.range_ns.start())
    }

    /// Gives the last frames. The source has lost its oldest frames of the logs in `evicted`.
    pub fn finish(mut self, evicted: &[Log]) -> Result<Vec<Frame>, EncodeError> {
        let mut frames = self.trimmer.finish()?;
        for &log in evicted.iter().filter(|&&log| self.starts_late(log)) {
            let Some((run_id, from_ns)) = self.runs.board_from_axis(*self.range_ns.start()) else { continue };
            let length_ns =
                self.first_ns[log as usize].unwrap_or(i64::MAX).min(*self.range_ns.end()) - self.range_ns.start();
            frames.push(trim::missing_span(run_id, from_ns as i64..=from_ns as i64 + length_ns, &[log], LEFT_MEMORY)?);
        }
        frames.append(&mut self.closing_frames);
        Ok(frames)
    }
}
