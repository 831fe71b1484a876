//! Picks the frames that make a recording of one span of a longer source. They stay as they are.

use std::ops::RangeInclusive;

use tegralens_protocol::{Begin, Board, EncodeError, Excerpt, Frame, Kind, LEAD_IN_NS, Log, Payload};

use crate::timeline::Runs;

/// A probe has sent a kernel by this long after its end.
const LEAD_OUT_NS: i64 = 2_000_000_000;

/// Frames must follow each other without a hole, so each log is cut once at either end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Before,
    Within,
    After,
}

/// Give it all of a source's frames in order, and write what it gives back.
#[derive(Debug)]
pub struct Cutter {
    range_ns: RangeInclusive<i64>,
    runs: Runs,
    /// By log: how much later than that its data has come in this source.
    lateness_ns: [i64; 2],
    /// The source's latest board, and the time of that frame.
    board: Option<(Board, u64)>,
    /// What to add to the times of its run, unless that is over before the span.
    offset_ns: Option<i64>,
    stages: [Stage; 2],
    /// By log, of the first frame that was taken.
    first_ns: [Option<i64>; 2],
}

impl Cutter {
    pub(crate) fn new(range_ns: RangeInclusive<i64>, runs: Runs, lateness_ns: [i64; 2]) -> Self {
        Self {
            range_ns,
            runs,
            lateness_ns,
            board: None,
            offset_ns: None,
            stages: [Stage::Before; 2],
            first_ns: [None; 2],
        }
    }

    /// Whether the frames so far had anything for the span.
    pub fn has_begun(&self) -> bool {
        self.first_ns != [None; 2]
    }

    /// Whether they had nothing of a log from before the span's start.
    pub fn starts_late(&self, log: Log) -> bool {
        self.first_ns[log as usize].is_none_or(|first_ns| first_ns > *self.range_ns.start())
    }

    /// Notes and remarks are left out: [`Store::closing_frames`](crate::Store::closing_frames) has them.
    pub fn take(&mut self, frame: &Frame) -> Result<Vec<Frame>, EncodeError> {
        let (from_ns, to_ns) = (*self.range_ns.start(), *self.range_ns.end());
        if let Some(board) = (frame.kind() == Kind::BOARD).then(|| Board::from_frame(frame).ok()).flatten() {
            self.offset_ns = self.runs.offset_unless_over_by(board.run_id, from_ns);
            self.board = Some((board, frame.time_ns()));
        }
        let Some(((board, board_ns), offset_ns)) = self.board.as_ref().zip(self.offset_ns) else {
            return Ok(Vec::new());
        };
        let (stage, time_ns) = (&mut self.stages[frame.log() as usize], frame.time_ns() as i64 + offset_ns);
        // A greeting, and the notice of a hole, bear the time at which they were sent.
        if frame.position().is_some() && frame.kind() != Kind::MISSED {
            match stage {
                _ if time_ns > to_ns + LEAD_OUT_NS + self.lateness_ns[frame.log() as usize] => *stage = Stage::After,
                Stage::Before if time_ns >= from_ns - LEAD_IN_NS as i64 => *stage = Stage::Within,
                _ => {}
            }
        }
        if *stage != Stage::Within || [Kind::BEGIN, Kind::EXCERPT, Kind::NOTE, Kind::REMARK].contains(&frame.kind()) {
            return Ok(Vec::new());
        }
        let has_begun = self.has_begun();
        self.first_ns[frame.log() as usize].get_or_insert(time_ns);
        if has_begun {
            return Ok(vec![frame.clone()]);
        }
        let begin_ns = (from_ns - offset_ns).max(0);
        let wall_clock_ns = board.wall_clock_ns.saturating_add(begin_ns - *board_ns as i64);
        let length_ns = (to_ns - offset_ns - begin_ns).max(0) as u64;
        Ok(vec![
            Board { wall_clock_ns, ..board.clone() }.to_frame(begin_ns as u64)?,
            Begin.to_frame(begin_ns as u64)?,
            Excerpt { length_ns }.to_frame(begin_ns as u64)?,
            frame.clone(),
        ])
    }
}
