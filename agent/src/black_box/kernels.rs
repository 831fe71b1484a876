//! What the black box keeps of the activity log: digests, and close-ups of the seconds around a failure.
//!
//! That is a log of its own, with its own numbers, so that what it leaves out on purpose is no loss to a reader.

use std::collections::HashSet;

use tegralens_protocol::{Event, Frame, Kind, LEAD_IN_NS, Log, Position, event};

use super::BlackBoxOptions;
use crate::digester::Digester;
use crate::history::{Cursor, History};

const BEFORE_FAILURE_NS: u64 = 5_000_000_000;
const AFTER_FAILURE_NS: u64 = 3_000_000_000;

/// A program that fails all day must not wear the card, nor push out the readings. ResNet-50 takes 2 MB a close-up.
const MAX_CREDIT_BYTES: u64 = 16 << 20;

/// Spent credit is back after this long.
const REFILL_NS: u64 = 6 * 3600 * 1_000_000_000;

/// The most harmless first. Each has credit of its own, so that a storm of one kind leaves the others theirs.
const FAILURE_KINDS: [&str; 3] = [event::ALLOCATION_FAILED, event::GPU_FAULT, event::OOM_KILL];

struct CloseUp {
    /// It stays before the first frame that there was no credit for.
    cursor: Cursor,
    until_ns: u64,
    /// The index of the kind of failure whose credit it spends.
    payer: usize,
    /// The sources whose segment has been kept from its start.
    joined: HashSet<u32>,
}

pub(super) struct Kernels {
    cursor: Cursor,
    /// `None` if the log is kept as it is.
    digester: Option<Digester>,
    position: Position,
    /// It stays when it is over, in case the next one can go on from it.
    close_up: Option<CloseUp>,
    max_credit_bytes: u64,
    /// By kind of failure: when all its credit is back, and from when on the next one is the first of a run.
    repaid_ns: [u64; 3],
    quiet_from_ns: [u64; 3],
}

impl Kernels {
    pub(super) fn new(cursor: Cursor, options: BlackBoxOptions, now_ns: u64) -> Self {
        Self {
            cursor,
            digester: (!options.keeps_all_kernels).then(Digester::default),
            position: Position::default(),
            close_up: None,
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

    /// Gives whether it is the first of a run of like failures.
    pub(super) fn note_event(&mut self, history: &History, event: &Event, time_ns: u64, now_ns: u64) -> bool {
        let Some(kind) = FAILURE_KINDS.iter().position(|kind| *kind == event.kind) else { return false };
        let until_ns = now_ns + AFTER_FAILURE_NS;
        let is_first = now_ns > std::mem::replace(&mut self.quiet_from_ns[kind], until_ns);
        let credit_bytes = self.credit_bytes(kind, now_ns);
        let is_graver_on = self.is_in_close_up(now_ns) && self.close_up.as_ref().is_some_and(|on| on.payer > kind);
        // A close-up cannot go back before its last frame, so scraps of one would stand in the way of the next.
        if is_graver_on || credit_bytes < self.max_credit_bytes / 16 {
            return is_first;
        }
        let since_ns = time_ns.saturating_sub(BEFORE_FAILURE_NS + LEAD_IN_NS);
        // Where the credit is short, the last moments matter most, and some is left for what follows.
        let cursor = history.cursor_within(Log::Activity, since_ns, credit_bytes / 4 * 3);
        let last = self.close_up.take().filter(|last| last.cursor.position.sequence >= cursor.position.sequence);
        let (cursor, joined) = last.map_or((cursor, HashSet::new()), |last| (last.cursor, last.joined));
        self.close_up = Some(CloseUp { cursor, joined, payer: kind, until_ns });
        is_first
    }

    /// That of the last frame that it has given.
    pub(super) fn position(&self) -> Position {
        if self.digester.is_some() { self.position } else { self.cursor.position }
    }

    pub(super) fn is_in_close_up(&self, now_ns: u64) -> bool {
        self.close_up.as_ref().is_some_and(|close_up| now_ns <= close_up.until_ns)
    }

    /// No segment may reach into it from the file before.
    pub(super) fn begin_file(&mut self) {
        self.close_up.iter_mut().for_each(|close_up| close_up.joined.clear());
    }

    /// Gives what is to be written, and whether that is all up to now, as it is with `must_flush`.
    pub(super) fn take(&mut self, now_ns: u64, must_flush: bool) -> (Vec<Frame>, bool) {
        let new = self.cursor.take_waiting();
        let Some(digester) = &mut self.digester else { return (new.collect(), must_flush) };
        new.for_each(|frame| digester.take(&frame));

        // A close-up comes after the digest that has its work.
        let close_ups = self.close_ups(now_ns);
        let Some(digester) = self.digester.as_mut().filter(|_| must_flush || !close_ups.is_empty()) else {
            return (Vec::new(), false);
        };
        let mut stamp = |source: u32, frame: Frame, records: u64| {
            self.position =
                Position { sequence: self.position.sequence + 1, tally: self.position.tally.saturating_add(records) };
            frame.stamped(Log::Activity, source, self.position)
        };
        let mut frames: Vec<_> =
            digester.finish(now_ns).into_iter().map(|(source, frame, records)| stamp(source, frame, records)).collect();
        frames.extend(close_ups.into_iter().map(|frame| stamp(frame.source(), frame, 0).into_close_up()));
        (frames, true)
    }

    fn close_ups(&mut self, now_ns: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        let Some(mut close_up) = self.close_up.take_if(|close_up| now_ns <= close_up.until_ns) else { return frames };
        let CloseUp { cursor, joined, payer, until_ns } = &mut close_up;
        let (credit_bytes, mut spent_bytes) = (self.credit_bytes(*payer, now_ns), 0);
        while let before = cursor.position
            && before.sequence < self.cursor.position.sequence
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
            if [Kind::SOURCE, Kind::COUNTERS].contains(&frame.kind())
                || frame.kind() == Kind::ACTIVITY && joined.contains(&frame.source())
            {
                spent_bytes += bytes;
                frames.push(frame);
            }
        }
        self.repaid_ns[*payer] = self.repaid_ns[*payer].max(now_ns) + spent_bytes * self.byte_cost_ns();
        self.close_up = Some(close_up);
        frames
    }
}
