//! One time axis for a whole session, across reboots of the board, and the part of it that is kept.

use std::ops::RangeInclusive;

use tegralens_protocol::Board;

/// Keeps axis times far from overflow, whatever a file claims.
const MAX_OFFSET_NS: i64 = 1 << 61;

/// The pause shown for a reboot when the wall clock cannot tell, as after a boot into 1970.
const UNKNOWN_PAUSE_NS: i64 = 1_000_000_000;
const MAX_BELIEVED_PAUSE_NS: i64 = 7 * 86_400 * 1_000_000_000;

#[derive(Debug)]
pub(crate) struct Timeline {
    /// Added to the board's time. Zero until the board reboots.
    offset_ns: i64,
    /// Axis time and wall clock of the last `Board` frame.
    anchor: Option<(i64, i64)>,
    /// What `clip` counts from: the recording's beginning, or else the first frame.
    origin_ns: Option<i64>,
    has_beginning: bool,
    clip_ns: RangeInclusive<i64>,
    pub(crate) span_ns: Option<RangeInclusive<i64>>,
}

impl Timeline {
    pub(crate) fn new(clip_ns: RangeInclusive<i64>) -> Self {
        Self { offset_ns: 0, anchor: None, origin_ns: None, has_beginning: false, clip_ns, span_ns: None }
    }

    pub(crate) fn axis_from_board(&self, board_ns: u64) -> i64 {
        board_ns as i64 + self.offset_ns
    }

    pub(crate) fn note_frame(&mut self, board_ns: u64) {
        self.origin_ns = self.origin_ns.or(Some(self.axis_from_board(board_ns)));
    }

    pub(crate) fn begin_at(&mut self, board_ns: u64) {
        (self.origin_ns, self.has_beginning) = (Some(self.axis_from_board(board_ns)), true);
    }

    /// After a reboot the monotonic clock starts again, so the new boot is placed after all that is known.
    pub(crate) fn note_board(&mut self, earlier: Option<&Board>, board: &Board, board_ns: u64) {
        if let Some((earlier, (anchor_ns, anchor_wall_ns))) = earlier.zip(self.anchor)
            && earlier.run_id != board.run_id
            && (earlier.boot_id != board.boot_id || self.axis_from_board(board_ns) < anchor_ns)
        {
            let known_until_ns = self.span_ns.as_ref().map_or(anchor_ns, |span| anchor_ns.max(*span.end()));
            let wall_pause_ns = board.wall_clock_ns.saturating_sub(anchor_wall_ns);
            let by_wall_clock = (0..MAX_BELIEVED_PAUSE_NS)
                .contains(&wall_pause_ns)
                .then(|| anchor_ns + wall_pause_ns - board_ns as i64);
            let boot_ns =
                by_wall_clock.filter(|&boot_ns| boot_ns >= known_until_ns).unwrap_or(known_until_ns + UNKNOWN_PAUSE_NS);
            self.offset_ns = boot_ns.min(MAX_OFFSET_NS);
        }
        self.anchor = Some((self.axis_from_board(board_ns), board.wall_clock_ns));
    }

    fn since_origin_ns(&self, axis_ns: i64) -> i64 {
        axis_ns - self.origin_ns.unwrap_or(axis_ns)
    }

    pub(crate) fn is_too_early(&self, axis_ns: i64) -> bool {
        let since_ns = self.since_origin_ns(axis_ns);
        since_ns < *self.clip_ns.start() || self.has_beginning && since_ns < 0
    }

    pub(crate) fn keeps(&self, axis_ns: i64) -> bool {
        !self.is_too_early(axis_ns) && self.since_origin_ns(axis_ns) <= *self.clip_ns.end()
    }

    /// As [`keeps`](Self::keeps), and widens the span to what it keeps.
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
