//! One time axis for a whole session, across reboots of the board, and the part of it that is kept.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use tegralens_protocol::{Board, Event, ViewerClock, event};

use crate::clock::WallClock;

/// This bound keeps axis times far from overflow, whatever a file claims.
const MAX_OFFSET_NS: i64 = 1 << 61;

/// The pause shown for a reboot when the wall clock cannot tell, as after a boot into 1970.
const UNKNOWN_PAUSE_NS: i64 = 1_000_000_000;
const MAX_BELIEVED_PAUSE_NS: i64 = 7 * 86_400 * 1_000_000_000;

/// An agent that restarts more often has its first runs forgotten, and no note can be pinned in those.
const MAX_RUNS: usize = 4096;

#[derive(Clone, Copy, Debug)]
struct AgentRun {
    id: u64,
    offset_ns: i64,
    /// The time by which all earlier runs are over.
    from_ns: i64,
}

/// Where each run of the agent lies on the axis, the oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct AgentRuns(VecDeque<AgentRun>);

impl AgentRuns {
    /// Returns the run that a moment belongs to, and the moment on that run's clock.
    pub(crate) fn board_from_axis(&self, axis_ns: i64) -> Option<(u64, u64)> {
        let run = self.0.iter().rfind(|run| run.from_ns <= axis_ns)?;
        Some((run.id, (axis_ns - run.offset_ns).try_into().ok()?))
    }

    /// Returns the offset of a run, if the run has a part in a span.
    pub(crate) fn offset_if_within(&self, run_id: u64, range_ns: &RangeInclusive<i64>) -> Option<i64> {
        let has_begun = self.0.iter().rfind(|run| run.id == run_id)?.from_ns <= *range_ns.end();
        self.offset_unless_over_by(run_id, *range_ns.start()).filter(|_| has_begun)
    }

    /// Returns what turns the times of a run into times on the axis.
    pub(crate) fn offset_of(&self, run_id: u64) -> Option<i64> {
        self.offset_unless_over_by(run_id, i64::MIN)
    }

    fn offset_unless_over_by(&self, run_id: u64, axis_ns: i64) -> Option<i64> {
        let index = self.0.iter().rposition(|run| run.id == run_id)?;
        self.0.get(index + 1).is_none_or(|next| next.from_ns > axis_ns).then_some(self.0[index].offset_ns)
    }
}

#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) runs: AgentRuns,
    pub(crate) clock: WallClock,
    /// The viewer's clock for a run that has not begun yet, with its time on that run's clock.
    awaited_clock: Option<(ViewerClock, u64)>,
    /// Where another store of the same source has put the runs. A live source's first ones may have left memory since.
    known_runs: AgentRuns,
    newest_frame_ns: i64,
    /// The length of an excerpt.
    length_ns: Option<i64>,
    /// What is added to the board's time. It is zero until the board reboots.
    offset_ns: i64,
    /// The axis time and the wall clock of the last `Board` wire frame.
    anchor: Option<(i64, i64)>,
    /// What `clip_ns` counts from: the recording's beginning, or else the first wire frame.
    pub(crate) origin_ns: Option<i64>,
    has_beginning: bool,
    clip_ns: RangeInclusive<i64>,
    pub(crate) span_ns: Option<RangeInclusive<i64>>,
}

impl Timeline {
    pub(crate) fn new(clip_ns: RangeInclusive<i64>) -> Self {
        let (runs, newest_frame_ns, length_ns, offset_ns, anchor, origin_ns, has_beginning, span_ns) =
            Default::default();
        let (clock, awaited_clock, known_runs) = Default::default();
        Self {
            runs,
            clock,
            awaited_clock,
            known_runs,
            newest_frame_ns,
            length_ns,
            offset_ns,
            anchor,
            origin_ns,
            has_beginning,
            clip_ns,
            span_ns,
        }
    }

    /// Makes an empty timeline with the same axis.
    pub(crate) fn alike(&self, clip_ns: RangeInclusive<i64>) -> Self {
        Self { origin_ns: self.origin_ns, known_runs: self.runs.clone(), ..Self::new(clip_ns) }
    }

    pub(crate) fn note_viewer_clock(&mut self, clock: ViewerClock, board_ns: u64) {
        match self.runs.offset_of(clock.run_id) {
            Some(offset_ns) => self.clock.note_viewer(board_ns as i64 + offset_ns, clock.wall_clock_ns),
            None => self.awaited_clock = Some((clock, board_ns)),
        }
    }

    pub(crate) fn axis_from_board(&self, board_ns: u64) -> i64 {
        board_ns as i64 + self.offset_ns
    }

    pub(crate) fn note_frame(&mut self, board_ns: u64) {
        self.origin_ns = self.origin_ns.or(Some(self.axis_from_board(board_ns)));
        self.newest_frame_ns = self.newest_frame_ns.max(self.axis_from_board(board_ns));
    }

    pub(crate) fn begin_at(&mut self, board_ns: u64) {
        (self.origin_ns, self.has_beginning) = (Some(self.axis_from_board(board_ns)), true);
    }

    /// Sets an excerpt's length. An excerpt spans all of it, however little data it holds.
    pub(crate) fn end_after(&mut self, length_ns: u64) {
        let Some(origin_ns) = self.origin_ns else { return };
        let length_ns = length_ns.min(1 << 60) as i64;
        self.length_ns = Some(length_ns);
        for since_ns in [0, length_ns] {
            self.admit(origin_ns + since_ns);
        }
    }

    /// Returns the beginning of an excerpt, if `axis_ns` is before it. The last earlier value still holds there, and a
    /// short excerpt has no other.
    pub(crate) fn held_at(&self, axis_ns: i64) -> Option<i64> {
        self.origin_ns.filter(|&origin_ns| self.length_ns.is_some() && axis_ns < origin_ns && self.keeps(origin_ns))
    }

    /// Places a new run on the axis, and returns the event that marks it.
    ///
    /// After a reboot the monotonic clock starts again, so the new boot is placed after all that is known.
    pub(crate) fn note_board(&mut self, earlier: Option<&Board>, board: &Board, board_ns: u64) -> Option<Event> {
        let mut mark = earlier.filter(|it| it.run_id != board.run_id).map(|_| Event::new(event::AGENT_RESTART, ""));
        if let Some((earlier, (anchor_ns, anchor_wall_ns))) = earlier.zip(self.anchor)
            && earlier.run_id != board.run_id
            && (earlier.boot_id != board.boot_id || self.axis_from_board(board_ns) < anchor_ns)
        {
            let known_until_ns = anchor_ns.max(self.newest_frame_ns);
            let wall_pause_ns = board.wall_clock_ns.saturating_sub(anchor_wall_ns);
            let by_wall_clock = (0..MAX_BELIEVED_PAUSE_NS)
                .contains(&wall_pause_ns)
                .then(|| anchor_ns + wall_pause_ns - board_ns as i64);
            let boot_ns = by_wall_clock.filter(|&boot_ns| boot_ns >= known_until_ns);
            self.offset_ns = boot_ns.unwrap_or(known_until_ns + UNKNOWN_PAUSE_NS).min(MAX_OFFSET_NS);
            let detail = if boot_ns.is_some() { "" } else { "its clock cannot tell for how long it was off" };
            mark = Some(Event::new(event::REBOOT, detail));
            self.clock.begin_boot(self.offset_ns);
        }
        self.offset_ns = self.known_runs.offset_of(board.run_id).unwrap_or(self.offset_ns);
        if earlier.is_none_or(|earlier| earlier.run_id != board.run_id) {
            let from_ns = earlier.map_or(i64::MIN, |_| (self.newest_frame_ns + 1).max(self.offset_ns));
            self.runs.0.push_back(AgentRun { id: board.run_id, offset_ns: self.offset_ns, from_ns });
            self.runs.0.drain(..self.runs.0.len().saturating_sub(MAX_RUNS));
        }
        self.anchor = Some((self.axis_from_board(board_ns), board.wall_clock_ns));
        self.clock.note_board(self.axis_from_board(board_ns), board);
        if let Some((clock, board_ns)) = self.awaited_clock.take_if(|(clock, _)| clock.run_id == board.run_id) {
            self.note_viewer_clock(clock, board_ns);
        }
        mark
    }

    fn since_origin_ns(&self, axis_ns: i64) -> i64 {
        axis_ns - self.origin_ns.unwrap_or(axis_ns)
    }

    pub(crate) fn is_too_early(&self, axis_ns: i64) -> bool {
        let since_ns = self.since_origin_ns(axis_ns);
        since_ns < *self.clip_ns.start() || self.has_beginning && since_ns < 0
    }

    pub(crate) fn keeps(&self, axis_ns: i64) -> bool {
        let until_ns = self.length_ns.unwrap_or(i64::MAX).min(*self.clip_ns.end());
        !self.is_too_early(axis_ns) && self.since_origin_ns(axis_ns) <= until_ns
    }

    /// Returns the part of a span that is kept, unless the span only touches the kept part from outside.
    pub(crate) fn kept_part(&self, range_ns: RangeInclusive<i64>) -> Option<RangeInclusive<i64>> {
        let Some(origin_ns) = self.origin_ns else { return Some(range_ns) };
        let since_ns = (*self.clip_ns.start()).max(if self.has_beginning { 0 } else { i64::MIN });
        let until_ns = self.length_ns.unwrap_or(i64::MAX).min(*self.clip_ns.end());
        let from_ns = origin_ns.saturating_add(since_ns).max(*range_ns.start());
        let to_ns = origin_ns.saturating_add(until_ns).min(*range_ns.end());
        (from_ns < to_ns || range_ns == (from_ns..=to_ns)).then_some(from_ns..=to_ns)
    }

    /// Returns whether a time is kept, and if so widens the store's span to include it.
    pub(crate) fn admit(&mut self, axis_ns: i64) -> bool {
        let is_kept = self.keeps(axis_ns);
        if is_kept {
            let (first_ns, last_ns) = self.span_ns.take().map_or((axis_ns, axis_ns), RangeInclusive::into_inner);
            self.span_ns = Some(first_ns.min(axis_ns)..=last_ns.max(axis_ns));
        }
        is_kept
    }

    /// The time that is shown as zero.
    pub(crate) fn zero_ns(&self) -> Option<i64> {
        if self.has_beginning { self.origin_ns } else { self.span_ns.as_ref().map(|span| *span.start()) }
    }
}
