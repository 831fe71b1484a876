//! Collects a trimmer's wire frames. It numbers them, and puts the recording's start and each run's `Board` before
//! them.

use std::ops::RangeInclusive;

use tegralens_protocol::{
    Begin, Board, EncodeError, Excerpt, Frame, LEAD_IN_NS, Log, Missed, MissingSpan, Payload, Position,
};

#[derive(Debug)]
pub(super) struct Output {
    /// The span, on the clock of the current run.
    pub(super) range_ns: RangeInclusive<i64>,
    pub(super) is_excerpt: bool,
    frames: Vec<Frame>,
    has_begun: bool,
    /// The newest `Board`, with its time.
    board: Option<(Board, i64)>,
    has_introduced_run: bool,
    positions: [Position; 2],
    /// For each log, a loss that the next wire frame's tally is to include, and its time.
    waiting_loss: [(u64, i64); 2],
}

impl Output {
    pub(super) fn new(is_excerpt: bool) -> Self {
        let (frames, has_begun, board, has_introduced_run, positions, waiting_loss) = Default::default();
        Self {
            range_ns: 0..=i64::MAX,
            is_excerpt,
            frames,
            has_begun,
            board,
            has_introduced_run,
            positions,
            waiting_loss,
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub(super) fn run_id(&self) -> Option<u64> {
        self.board.as_ref().map(|(board, _)| board.run_id)
    }

    pub(super) fn contains(&self, time_ns: u64) -> bool {
        self.range_ns.contains(&(time_ns as i64))
    }

    pub(super) fn is_early(&self, time_ns: u64) -> bool {
        (time_ns as i64) < *self.range_ns.start()
    }

    /// Whether a value of this time is early, and yet recent enough to hold at the span's start.
    pub(super) fn holds_at_start(&self, time_ns: u64) -> bool {
        self.is_early(time_ns) && !self.is_early(time_ns + LEAD_IN_NS)
    }

    /// The nearest time within the span.
    pub(super) fn clamp(&self, time_ns: u64) -> u64 {
        (time_ns as i64).min(*self.range_ns.end()).max(*self.range_ns.start()).max(0) as u64
    }

    pub(super) fn take_frames(&mut self) -> Vec<Frame> {
        std::mem::take(&mut self.frames)
    }

    pub(super) fn note_board(&mut self, board: Board, time_ns: i64) {
        self.board = Some((board, time_ns));
    }

    /// Writes the run's `Board` before its first wire frame. A run that has nothing in the span is never named.
    pub(super) fn introduce_run(&mut self) -> Result<(), EncodeError> {
        let Some((board, board_ns)) = self.board.as_ref().filter(|_| !self.has_introduced_run) else { return Ok(()) };
        let time_ns = self.clamp(if self.has_begun { *board_ns as u64 } else { 0 });
        // A source without a wall clock has a zero there, which must stay one.
        let moved_ns = if board.wall_clock_ns == 0 { 0 } else { time_ns as i64 - board_ns };
        let wall_clock_ns = board.wall_clock_ns.saturating_add(moved_ns);
        self.frames.push(Board { wall_clock_ns, ..board.clone() }.to_frame(time_ns)?);
        if !self.has_begun {
            self.frames.push(Begin.to_frame(time_ns)?);
            let excerpt = Excerpt { length_ns: self.clamp(i64::MAX as u64) - time_ns };
            self.frames.extend(self.is_excerpt.then(|| excerpt.to_frame(time_ns)).transpose()?);
        }
        (self.has_begun, self.has_introduced_run) = (true, true);
        Ok(())
    }

    pub(super) fn end_run(&mut self) -> Result<(), EncodeError> {
        for log in Log::ALL {
            if self.waiting_loss[log as usize].0 > 0 {
                self.write_missed(log)?;
            }
        }
        (self.has_introduced_run, self.positions) = Default::default();
        Ok(())
    }

    /// Adds a wire frame of the source, which stands for `items` readings or operations.
    pub(super) fn copy(&mut self, frame: &Frame, items: u64) -> Result<(), EncodeError> {
        self.replace(frame, frame.clone(), items)
    }

    /// Adds `frame` in place of the source's `original`.
    pub(super) fn replace(&mut self, original: &Frame, frame: Frame, items: u64) -> Result<(), EncodeError> {
        if !original.is_close_up() {
            return self.add(original.log(), original.source(), frame, items);
        }
        self.introduce_run()?;
        let detail_frame = self.numbered(original.log(), original.source(), frame, 0).into_close_up();
        self.frames.push(detail_frame);
        Ok(())
    }

    pub(super) fn add(&mut self, log: Log, source: u32, frame: Frame, items: u64) -> Result<(), EncodeError> {
        self.introduce_run()?;
        // A loss before the first wire frame needs a `Missed` wire frame, since a reader has no earlier tally to
        // compare with.
        if self.positions[log as usize].sequence == 0 && self.waiting_loss[log as usize].0 > 0 {
            self.write_missed(log)?;
        }
        let (lost, _) = std::mem::take(&mut self.waiting_loss[log as usize]);
        let frame = self.numbered(log, source, frame, items.saturating_add(lost));
        self.frames.push(frame);
        Ok(())
    }

    fn numbered(&mut self, log: Log, source: u32, frame: Frame, items: u64) -> Frame {
        let position = &mut self.positions[log as usize];
        *position = Position { sequence: position.sequence + 1, tally: position.tally.saturating_add(items) };
        frame.stamped(log, source, *position)
    }

    /// Counts a loss. A `Missed` wire frame ends all segments of its log, so it is written only where a hole in the
    /// source has ended them too.
    pub(super) fn count_loss(&mut self, log: Log, time_ns: i64, lost: u64, is_hole: bool) -> Result<(), EncodeError> {
        let waiting = &mut self.waiting_loss[log as usize];
        *waiting = (waiting.0.saturating_add(lost), time_ns);
        if is_hole { self.write_missed(log) } else { Ok(()) }
    }

    fn write_missed(&mut self, log: Log) -> Result<(), EncodeError> {
        self.introduce_run()?;
        let (items, time_ns) = std::mem::take(&mut self.waiting_loss[log as usize]);
        let frame = self.numbered(log, 0, Missed { frames: 1, items }.to_frame(self.clamp(time_ns as u64))?, items);
        self.frames.push(frame);
        Ok(())
    }

    /// Marks the part of `range_ns` that lies within the span as missing.
    pub(super) fn mark(&mut self, log: Log, range_ns: RangeInclusive<i64>, reason: &str) -> Result<(), EncodeError> {
        let (run_id, length_ns) = (self.run_id().unwrap_or(0), Some(range_ns.end().abs_diff(*range_ns.start())));
        let logs = Log::ALL.map(|other| other == log);
        self.pass_on(MissingSpan { run_id, length_ns, logs, reason: reason.to_owned() }, *range_ns.start())
    }

    /// Passes on the part of a mark that lies within the span. The mark begins at `from_ns`.
    pub(super) fn pass_on(&mut self, span: MissingSpan, from_ns: i64) -> Result<(), EncodeError> {
        let to_ns = span.length_ns.map(|length_ns| from_ns.saturating_add_unsigned(length_ns));
        if from_ns > *self.range_ns.end() || to_ns.is_some_and(|to_ns| to_ns < *self.range_ns.start()) {
            return Ok(());
        }
        self.introduce_run()?;
        let from_ns = self.clamp(from_ns.max(0) as u64);
        let length_ns = to_ns.map(|to_ns| self.clamp(to_ns.max(0) as u64) - from_ns);
        self.frames.push(MissingSpan { length_ns, ..span }.to_frame(from_ns)?);
        Ok(())
    }
}
