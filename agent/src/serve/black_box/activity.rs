//! What the black box keeps of the activity log: digests, and detail frames with the single kernels around a failure.
//!
//! That is a log of its own, with its own numbers, so that what it leaves out on purpose is no loss to a reader.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tegralens_link::Start;
use tegralens_protocol::{Event, Frame, Kind, LEAD_IN_NS, Log, Position, event};

use super::options::BlackBoxOptions;
use crate::history::digester::Digester;
use crate::history::{Cursor, History};
use crate::host::lock::lock;

const BEFORE_FAILURE_NS: u64 = 5_000_000_000;
const AFTER_FAILURE_NS: u64 = 3_000_000_000;

/// Detail frames are paid for from a credit, so that a program that fails all day neither wears the card nor pushes out
/// the readings. ResNet-50 takes 2 MB for one failure.
const MAX_CREDIT_BYTES: u64 = 16 << 20;

/// Spent credit is back after this long.
const REFILL_NS: u64 = 6 * 3600 * 1_000_000_000;

/// The kinds of failure, the most harmless first. Each has credit of its own, so that a storm of one kind leaves the
/// others theirs.
const FAILURE_KINDS: [&str; 3] = [event::ALLOCATION_FAILED, event::GPU_FAULT, event::OOM_KILL];

/// The seconds around a failure, of which single kernels are kept.
struct DetailWindow {
    /// The cursor stays before the first wire frame that there was no credit for.
    cursor: Cursor,
    until_ns: u64,
    /// The index of the kind of failure whose credit it spends.
    failure_kind: usize,
    /// The sources whose segment has been kept from its start.
    joined: HashSet<u32>,
}

enum Selection {
    /// The log is kept as it is.
    Everything(Cursor),
    /// The log is summed up.
    Digests(Arc<Mutex<Digester>>),
}

pub(super) struct ActivitySelector {
    selection: Selection,
    /// The position of the last digest or detail frame.
    position: Position,
    /// The last window. It is kept when it is over, in case the next one can go on from it.
    detail_window: Option<DetailWindow>,
    max_credit_bytes: u64,
    /// For each kind of failure: when all its credit is back, and from when on the next failure starts a new series.
    repaid_ns: [u64; 3],
    quiet_from_ns: [u64; 3],
}

impl ActivitySelector {
    pub(super) fn new(history: &History, options: BlackBoxOptions, now_ns: u64) -> Self {
        let selection = if options.keeps_all_kernels {
            Selection::Everything(history.cursor(Log::Activity, Start::Oldest, 0))
        } else {
            Selection::Digests(history.observe(Digester::default()))
        };
        Self {
            selection,
            position: Position::default(),
            detail_window: None,
            max_credit_bytes: (options.size_bytes / 4).min(MAX_CREDIT_BYTES),
            repaid_ns: [now_ns; 3],
            quiet_from_ns: [0; 3],
        }
    }

    fn byte_cost_ns(&self) -> u64 {
        REFILL_NS / self.max_credit_bytes
    }

    fn credit_bytes(&self, kind: usize, now_ns: u64) -> u64 {
        self.max_credit_bytes.saturating_sub(self.repaid_ns[kind].saturating_sub(now_ns) / self.byte_cost_ns())
    }

    /// Opens a window of detail if the event is a failure. Returns whether it is the first of a series of like
    /// failures.
    pub(super) fn note_event(&mut self, history: &History, event: &Event, time_ns: u64, now_ns: u64) -> bool {
        let Some(kind) = FAILURE_KINDS.iter().position(|kind| *kind == event.kind) else { return false };
        let until_ns = now_ns + AFTER_FAILURE_NS;
        let is_first = now_ns > std::mem::replace(&mut self.quiet_from_ns[kind], until_ns);
        let credit_bytes = self.credit_bytes(kind, now_ns);
        let is_graver_on =
            self.is_in_detail_window(now_ns) && self.detail_window.as_ref().is_some_and(|on| on.failure_kind > kind);
        // A window cannot go back before the last one's end, so one with too little credit would only stand in the way
        // of the next.
        if is_graver_on || credit_bytes < self.max_credit_bytes / 16 {
            return is_first;
        }
        let since_ns = time_ns.saturating_sub(BEFORE_FAILURE_NS + LEAD_IN_NS);
        // Where the credit is short, the last moments matter most, and some is left for what follows.
        let cursor = history.cursor_within(Log::Activity, since_ns, credit_bytes / 4 * 3);
        let last = self.detail_window.take().filter(|last| last.cursor.position.sequence >= cursor.position.sequence);
        let (cursor, joined) = last.map_or((cursor, HashSet::new()), |last| (last.cursor, last.joined));
        self.detail_window = Some(DetailWindow { cursor, joined, failure_kind: kind, until_ns });
        is_first
    }

    /// The position of the last wire frame that [`take`](Self::take) has returned.
    pub(super) fn position(&self) -> Position {
        match &self.selection {
            Selection::Everything(cursor) => cursor.position,
            Selection::Digests(_) => self.position,
        }
    }

    pub(super) fn is_in_detail_window(&self, now_ns: u64) -> bool {
        self.detail_window.as_ref().is_some_and(|detail_window| now_ns <= detail_window.until_ns)
    }

    /// Notes that a new file begins, into which no segment may reach from the file before.
    pub(super) fn begin_file(&mut self) {
        if let Some(detail_window) = &mut self.detail_window {
            detail_window.joined.clear();
        }
    }

    /// Returns what is to be written, and whether that is all up to now. With `must_flush` it always is.
    pub(super) fn take(&mut self, now_ns: u64, must_flush: bool) -> (Vec<Frame>, bool) {
        let digester = match &mut self.selection {
            Selection::Everything(cursor) => return (cursor.take_waiting().collect(), must_flush),
            Selection::Digests(digester) => Arc::clone(digester),
        };
        // The digester stays locked, so that the detail frames end exactly where the digest that precedes them does.
        let mut digester = lock(&digester);
        let detail_frames = self.detail_frames(digester.position, now_ns);
        if !must_flush && detail_frames.is_empty() {
            return (Vec::new(), false);
        }
        let mut stamp = |source: u32, frame: Frame, records: u64| {
            self.position =
                Position { sequence: self.position.sequence + 1, tally: self.position.tally.saturating_add(records) };
            frame.stamped(Log::Activity, source, self.position)
        };
        let mut frames: Vec<_> =
            digester.finish(now_ns).into_iter().map(|(source, frame, records)| stamp(source, frame, records)).collect();
        frames.extend(detail_frames.into_iter().map(|frame| stamp(frame.source(), frame, 0).into_close_up()));
        (frames, true)
    }

    fn detail_frames(&mut self, digested: Position, now_ns: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        let Some(mut detail_window) = self.detail_window.take_if(|detail_window| now_ns <= detail_window.until_ns)
        else {
            return frames;
        };
        let DetailWindow { cursor, joined, failure_kind, until_ns } = &mut detail_window;
        let (credit_bytes, mut spent_bytes) = (self.credit_bytes(*failure_kind, now_ns), 0);
        while let before = cursor.position
            && before.sequence < digested.sequence
            && let Some(frame) = cursor.try_next()
        {
            let bytes = frame.as_bytes().len() as u64;
            if spent_bytes + bytes > credit_bytes {
                (cursor.position, *until_ns) = (before, 0);
                break;
            }
            if frame.kind() == Kind::MISSED {
                joined.clear();
            }
            joined.extend(frame.starts_segment().then_some(frame.source()));
            // Labels come before the wire frame that starts their segment.
            if [Kind::SOURCE, Kind::COUNTERS, Kind::LABELS, Kind::CPU_SAMPLES].contains(&frame.kind())
                || frame.kind() == Kind::ACTIVITY && joined.contains(&frame.source())
            {
                spent_bytes += bytes;
                frames.push(frame);
            }
        }
        self.repaid_ns[*failure_kind] = self.repaid_ns[*failure_kind].max(now_ns) + spent_bytes * self.byte_cost_ns();
        self.detail_window = Some(detail_window);
        frames
    }
}
