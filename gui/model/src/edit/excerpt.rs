//! Makes an excerpt: a recording of one span of the source that filled a store.

use std::ops::RangeInclusive;

use tegralens_protocol::{Board, EncodeError, Frame, Kind, Log, Payload, Remark, ViewerClock};

use super::trim::{self, Trimmer};
use crate::store::timeline::AgentRuns;

use crate::store::Store;
use crate::store::holes::{self, MAX_QUIET_NS};

const SOURCE_WAS_CUT: &str =
    "The recording that this was saved from has no end, so its last moments may be incomplete.";

const LEFT_MEMORY: &str = "they had left the window's memory when this was saved";

/// Builds an excerpt. The caller passes in all wire frames of the source in order, and writes the wire frames that come
/// back.
#[derive(Debug)]
pub struct ExcerptBuilder {
    range_ns: RangeInclusive<i64>,
    runs: AgentRuns,
    trimmer: Trimmer,
    /// The store's notes, remarks, dates and missing spans. They are written last, since they may have come at any time.
    closing_frames: Vec<Frame>,
    /// What turns a time of the current run into a time on the axis. `None` if the run lies outside the span.
    offset_ns: Option<i64>,
    /// The same offset, also for a run outside the span.
    run_offset_ns: i64,
    /// For each log, the time of its first wire frame in the source.
    first_ns: [Option<i64>; 2],
}

impl ExcerptBuilder {
    /// Starts an excerpt of the source that filled `store`. `is_live` tells whether more of that source may still come.
    pub fn new(store: &Store, range_ns: RangeInclusive<i64>, is_live: bool) -> Self {
        // An old file has data outside its span, which a selection must not bring to light.
        let whole_ns = store.span_ns().unwrap_or(range_ns.clone());
        let [from_ns, to_ns] = [range_ns.start(), range_ns.end()].map(|it| *it.clamp(whole_ns.start(), whole_ns.end()));
        let range_ns = from_ns..=to_ns.max(from_ns);
        let notes =
            store.notes().range(range_ns.clone()).filter_map(|(&time_ns, text)| store.note_frame(time_ns, text));
        let remarks = store.caveats.remarks.iter().filter_map(|remark| remark.to_frame(0).ok());
        let dates = store.clock().borrowed_dates(&range_ns).filter_map(|(time_ns, wall_clock_ns)| {
            let (run_id, board_ns) = store.runs().board_from_axis(time_ns)?;
            ViewerClock { run_id, wall_clock_ns }.to_frame(board_ns).ok()
        });
        let closing_frames =
            notes.chain(remarks).chain(dates).chain(frames_of_missing(store, &range_ns, is_live)).collect();
        Self {
            range_ns,
            runs: store.runs(),
            trimmer: Trimmer::new(true),
            closing_frames,
            offset_ns: None,
            run_offset_ns: 0,
            first_ns: [None; 2],
        }
    }

    /// Takes the next wire frame of the source.
    pub fn take(&mut self, frame: &Frame) -> Result<Vec<Frame>, EncodeError> {
        self.note(frame);
        let Some(offset_ns) = self.offset_ns.filter(|_| frame.kind() != Kind::MISSING_SPAN) else {
            return Ok(Vec::new());
        };
        self.trimmer.take(frame, self.range_ns.start() - offset_ns..=self.range_ns.end() - offset_ns)
    }

    /// Notes how far back the source reaches, without adding the wire frame to the excerpt.
    pub fn note(&mut self, frame: &Frame) {
        if let Ok(board) = Board::from_frame(frame) {
            self.offset_ns = self.runs.offset_if_within(board.run_id, &self.range_ns);
            self.run_offset_ns = self.runs.offset_of(board.run_id).unwrap_or(0);
        }
        // The backlog keeps one old `Board` wire frame, which says nothing about the readings that were around it.
        if frame.position().is_some() && frame.kind() != Kind::BOARD {
            self.first_ns[frame.log() as usize].get_or_insert(frame.time_ns() as i64 + self.run_offset_ns);
        }
    }

    /// Whether the source's wire frames begin before the span ends.
    pub fn has_data(&self) -> bool {
        self.first_ns.iter().flatten().any(|first_ns| first_ns <= self.range_ns.end())
    }

    /// Whether the source has no wire frame of a log from before the span's start.
    pub fn starts_late(&self, log: Log) -> bool {
        self.first_ns[log as usize].is_none_or(|first_ns| first_ns > *self.range_ns.start())
    }

    /// Returns the last wire frames. `evicted` names the logs whose oldest wire frames the source has lost.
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

/// Returns the wire frames that make an excerpt of `range_ns` no more complete than the store is.
fn frames_of_missing(store: &Store, range_ns: &RangeInclusive<i64>, is_live: bool) -> Vec<Frame> {
    let runs = store.runs();
    let (from_ns, to_ns) = (*range_ns.start(), *range_ns.end());
    let is_traced = store.activity().programs().iter().any(|program| program.is_running);
    let awaited = Log::ALL.into_iter().filter(|&log| is_live && (log == Log::Readings || is_traced));
    let awaited = awaited.filter_map(|log| Some((log, store.holes.last_frame_ns(log)?..=to_ns)));
    let is_behind = |(_, rest_ns): &(Log, RangeInclusive<i64>)| {
        !rest_ns.is_empty() && store.span_ns().is_some_and(|span_ns| span_ns.end() - rest_ns.start() > MAX_QUIET_NS)
    };
    let awaited = awaited.filter(is_behind).map(|(log, rest_ns)| (log, rest_ns, holes::NOT_YET_RECEIVED));
    let known = store.holes.uncounted().map(|(log, hole_ns, reason)| (log, hole_ns.clone(), reason));

    let frame_of = |(log, hole_ns, reason): (Log, RangeInclusive<i64>, &str)| {
        let (start_ns, end_ns) = (from_ns.max(*hole_ns.start()), to_ns.min(*hole_ns.end()));
        // One that only touches the span with its end lies outside.
        let is_within = start_ns < end_ns || hole_ns.start() == hole_ns.end() && start_ns == end_ns;
        let (run_id, board_ns) = runs.board_from_axis(start_ns).filter(|_| is_within)?;
        trim::missing_span(run_id, board_ns as i64..=board_ns as i64 + (end_ns - start_ns), &[log], reason).ok()
    };
    let has_cut_end =
        store.caveats.damage.unfinished && store.span_ns().is_some_and(|it| it.end() - to_ns < MAX_QUIET_NS);
    let cut_end = has_cut_end.then(|| Remark { text: SOURCE_WAS_CUT.into(), is_loss: true }.to_frame(0).ok());
    known.chain(awaited).filter_map(frame_of).chain(cut_end.flatten()).collect()
}
