//! Dates the runs of a board whose own clock is wrong.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use tegralens_model::clock;
use tegralens_protocol::{Board, Frame, Payload, ViewerClock};

fn wall_ns(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}

/// Returns the wire frame with this machine's clock, if a board that greets at `now` has another time.
pub(crate) fn viewer_clock(greeting: &Frame, now: SystemTime) -> Option<Frame> {
    let board = Board::from_frame(greeting).ok().filter(|board| clock::differs(board.wall_clock_ns, wall_ns(now)))?;
    ViewerClock { run_id: board.run_id, wall_clock_ns: wall_ns(now) }.to_frame(greeting.time_ns()).ok()
}

/// What names a board's boot. Where the agent cannot read the boot's id, each run stands alone.
fn boot_of(board: &Board) -> String {
    if board.boot_id.is_empty() { board.run_id.to_string() } else { board.boot_id.clone() }
}

/// What is known of the time of day in each boot of a board.
#[derive(Default)]
pub(super) struct BootDates {
    /// For each boot, how far the true time is ahead of the monotonic clock.
    offsets_ns: HashMap<String, i64>,
    /// The present boot, if its clock differs from this machine's.
    wrong_boot: Option<String>,
    /// The board's time of day when it greeted, or this machine's if the board has none.
    pub(super) now_ns: i64,
    dated_runs: HashSet<u64>,
}

impl BootDates {
    pub(super) fn new(greeting: Option<&(Frame, SystemTime)>) -> Self {
        let Some((frame, now, board)) =
            greeting.and_then(|(frame, now)| Some((frame, wall_ns(*now), Board::from_frame(frame).ok()?)))
        else {
            return Self::default();
        };
        Self {
            offsets_ns: [(boot_of(&board), now - frame.time_ns() as i64)].into(),
            wrong_boot: clock::differs(board.wall_clock_ns, now).then(|| boot_of(&board)),
            now_ns: if clock::is_set(board.wall_clock_ns) { board.wall_clock_ns } else { now },
            dated_runs: HashSet::new(),
        }
    }

    /// Learns from a `Board` wire frame of the time `board_ns`. The newest must come first.
    pub(super) fn learn(&mut self, board: &Board, board_ns: u64) {
        if clock::is_set(board.wall_clock_ns) {
            self.offsets_ns.entry(boot_of(board)).or_insert(board.wall_clock_ns - board_ns as i64);
        }
    }

    /// Returns the true time at a `Board` wire frame, if its own is wrong and a better one is known.
    pub(super) fn better_than(&self, board: &Board, board_ns: u64) -> Option<i64> {
        let is_wrong = !clock::is_set(board.wall_clock_ns) || self.wrong_boot == Some(boot_of(board));
        Some(self.offsets_ns.get(&boot_of(board)).filter(|_| is_wrong)?.saturating_add(board_ns as i64))
    }

    /// Returns the wire frame that dates a run, which is to follow `frame`. Each run gets at most one.
    pub(super) fn after(&mut self, frame: &Frame) -> Option<Frame> {
        let board = Board::from_frame(frame).ok()?;
        let wall_clock_ns =
            self.better_than(&board, frame.time_ns()).filter(|_| self.dated_runs.insert(board.run_id))?;
        ViewerClock { run_id: board.run_id, wall_clock_ns }.to_frame(frame.time_ns()).ok()
    }
}
