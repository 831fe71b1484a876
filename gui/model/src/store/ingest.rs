//! Routes each wire frame to the part of the store that keeps its data.

use tegralens_protocol::{
    Board, Event, Frame, GpuTime, GpuTimeSource, Log, Message, Note, ProcessTable, ReadingsBatch, Source, event, metric,
};

use super::missing::Restart;
use super::preview::Preview;
use super::processes::Processes;
use super::{Store, notes};
use crate::import::decoded::{DecodedFrame, LossBefore};
use crate::index::Series;

/// The budget is checked after this many readings, kernels or bytes of other wire frames, which take some 4 MiB in the
/// store.
const ITEMS_BETWEEN_CHECKS: usize = 256 << 10;

impl Store {
    /// Takes the next wire frame. One that cannot be used is counted.
    pub fn ingest(&mut self, frame: &Frame) {
        let mut decoder = std::mem::take(&mut self.decoder);
        let decoded = decoder.decode(frame).ok().map(|decoded| (LossBefore::of(&decoded), decoded.message));
        self.take_and_find_frames(frame, decoded);
        self.decoder = decoder;
    }

    /// Takes the next wire frame of a source that another thread decodes, as a [`Loader`](crate::import::Loader) does.
    pub fn ingest_decoded(&mut self, unpacked: DecodedFrame) {
        unpacked.open(|frame, decoded| self.take_and_find_frames(frame, decoded));
    }

    fn take_and_find_frames(&mut self, frame: &Frame, decoded: Option<(LossBefore, Message<'_>)>) {
        if let Some(program) = self.take(frame, decoded) {
            self.activity.loop_detector_mut(program).work_through_window();
        }
    }

    /// Returns the program whose loop detector now has a full window, if there is one.
    pub(super) fn take(&mut self, frame: &Frame, decoded: Option<(LossBefore, Message<'_>)>) -> Option<usize> {
        let with_full_window = self.take_unchecked(frame, decoded);
        if self.is_budget_check_due() {
            self.keep_within_budget();
        }
        with_full_window
    }

    /// Does the same, and leaves the budget to the caller.
    pub(super) fn take_unchecked(
        &mut self,
        frame: &Frame,
        decoded: Option<(LossBefore, Message<'_>)>,
    ) -> Option<usize> {
        self.losses.malformed_frames += u64::from(decoded.is_none());
        decoded.and_then(|(loss, message)| self.apply(frame, message, loss))
    }

    pub(super) fn is_budget_check_due(&self) -> bool {
        self.unchecked_items > ITEMS_BETWEEN_CHECKS.min(self.budget_bytes / 1024)
    }

    fn apply(&mut self, frame: &Frame, message: Message<'_>, loss: LossBefore) -> Option<usize> {
        // A new boot must be placed on the axis before its first wire frame's time can be.
        if let Message::Board(board) = &message {
            self.note_board(board.clone(), frame.time_ns());
        }
        // These may be about any run, so their times say nothing of how far the source has come.
        if !matches!(message, Message::Note(_) | Message::MissingSpan(_) | Message::Remark(_) | Message::ViewerClock(_))
        {
            self.advance_to(frame, &message, loss);
        }
        let time_ns = self.timeline.axis_from_board(frame.time_ns());
        match message {
            Message::Readings(batch) => self.add_readings(frame, batch, time_ns),
            Message::Processes(table) => self.add_processes(table, time_ns),
            Message::GpuTime(time) => self.add_gpu_time(&time, time_ns),
            Message::CpuSamples(samples) => self.activity.add_cpu_samples(frame, samples, &self.timeline),
            Message::Events(events) => self.add_events(events, time_ns),
            Message::Source(source) => self.add_source(frame.source(), source, time_ns),
            Message::Activity(batch) => return self.activity.add(frame, batch, &mut self.timeline),
            Message::Labels(labels) => self.activity.hold_labels(frame, labels),
            Message::Digest(digest) => self.activity.add_digest(frame.source(), &digest, &mut self.timeline),
            Message::CudaMemory(memory) => self.activity.add_memory(frame.source(), memory, &mut self.timeline),
            Message::Counters(batch) => self.activity.add_counters(frame, &batch, &mut self.timeline),
            Message::Begin => self.timeline.begin_at(frame.time_ns()),
            Message::Excerpt(excerpt) => self.timeline.end_after(excerpt.length_ns),
            Message::Note(note) => self.add_note(&note, frame.time_ns()),
            Message::MissingSpan(span) => self.add_missing_span(&span, frame.time_ns()),
            Message::Remark(remark) => self.losses.malformed_frames += u64::from(!self.caveats.add_remark(&remark)),
            Message::ViewerClock(clock) => self.timeline.note_viewer_clock(clock, frame.time_ns()),
            Message::Unknown => self.losses.unknown_frames += 1,
            // The board has been noted above, and the decoder has counted what the other two stand for.
            Message::Board(_) | Message::Missed(_) | Message::OutsideSegment => {}
        }
        None
    }

    /// Notes how far the wire frame's log has come, and what was lost on the way.
    fn advance_to(&mut self, frame: &Frame, message: &Message<'_>, loss: LossBefore) {
        self.unchecked_items += stored_items(frame, message);
        self.timeline.note_frame(frame.time_ns());
        let time_ns = self.timeline.axis_from_board(frame.time_ns());
        if let Some(mark) = self.mark.take_if(|_| frame.position().is_some())
            && self.timeline.keeps(time_ns)
        {
            self.events.add(time_ns, mark);
        }
        let readings = if let Message::Readings(batch) = message { Some(batch) } else { None };
        let first_reading = readings.and_then(|batch| batch.readings.first());
        let first_ns = first_reading.map_or(time_ns, |first| self.timeline.axis_from_board(first.time_ns).min(time_ns));
        if frame.position().is_some() && !frame.is_close_up() || loss.is_hole || loss.items > 0 {
            self.note_loss(frame.log(), first_ns, loss);
        }
        if readings.is_some() {
            self.note_readings(first_ns);
        }
        // What a probe lost itself was kernels. Any other loss may have taken levels of memory too.
        let lost_in_probe = if let Message::Activity(batch) = message { batch.lost } else { 0 };
        if frame.log() == Log::Activity && (loss.items > lost_in_probe || loss.is_hole) {
            self.activity.note_hole();
        }
        self.note_data(frame, message, time_ns);
    }

    fn add_readings(&mut self, frame: &Frame, batch: ReadingsBatch<'_>, time_ns: i64) {
        let lost = self.metrics.add(frame, batch, &mut self.timeline);
        self.losses.readings = self.losses.readings.saturating_add(lost);
        self.note_kernel_log_losses(time_ns);
    }

    fn add_gpu_time(&mut self, time: &GpuTime, time_ns: i64) {
        let Some(span_ns) = self.timeline.kept_part(time_ns - time.length_ns as i64..=time_ns) else { return };
        let is_first = time.source == GpuTimeSource::Nvml && self.processes.gpu_shares.source.is_none();
        if let Some(load) = self.metrics.get(metric::GPU_LOAD).filter(|_| is_first) {
            self.processes.gpu_shares.add_idle_seconds_before(*span_ns.start(), load);
        }
        self.processes.add_gpu_time(&span_ns, time);
    }

    fn add_processes(&mut self, table: ProcessTable, time_ns: i64) {
        if self.timeline.keeps(time_ns) {
            for grown_pid in self.processes.add(time_ns, table) {
                self.events.promote_start(grown_pid);
            }
        } else if let Some(begin_ns) = self.timeline.held_at(time_ns) {
            self.processes = Processes::default();
            self.processes.add(begin_ns, table);
        }
    }

    fn add_events(&mut self, events: Vec<Event>, time_ns: i64) {
        if !self.timeline.admit(time_ns) {
            return;
        }
        for event in events {
            if event.kind == event::PROCESS_EXIT {
                self.processes.note_exit(&event);
            }
            self.events.add(time_ns, event);
        }
    }

    fn add_source(&mut self, id: u32, source: Source, time_ns: i64) {
        let is_kept = self.timeline.keeps(time_ns);
        let is_too_late = !is_kept && !self.timeline.is_too_early(time_ns);
        if source.status.problem.is_some() || source.ended {
            // A problem or an end that comes after all other data must still lie within the span.
            self.timeline.admit(time_ns);
        }
        let Some(program) = self.activity.note_source(id, &source) else { return };
        program.ended_ns = (!program.is_running).then_some(time_ns);
        if !is_too_late {
            program.note_status(source, time_ns, is_kept);
        }
    }

    fn note_data(&mut self, frame: &Frame, message: &Message<'_>, time_ns: i64) {
        if let Message::Readings(ReadingsBatch { readings, .. }) = message {
            for row in readings.chunk_by(|one, next| one.time_ns == next.time_ns) {
                let row_ns = self.timeline.axis_from_board(row[0].time_ns);
                // The values at an excerpt's start were read earlier, and say nothing of how often that is done.
                if self.timeline.held_at(row_ns - 1) != Some(row_ns) {
                    self.holes.note_data(frame.log(), row_ns);
                }
            }
        } else if matches!(message, Message::Activity(_) | Message::Digest(_)) && !frame.is_close_up() {
            self.holes.note_data(frame.log(), time_ns);
        }
    }

    fn add_note(&mut self, note: &Note, board_ns: u64) {
        let offset_ns = self.timeline.runs.offset_of(note.run_id);
        let time_ns = offset_ns.map(|offset_ns| board_ns as i64 + offset_ns).filter(|&it| self.timeline.keeps(it));
        if time_ns.is_some_and(|time_ns| !notes::set(&mut self.notes, time_ns, &note.text)) {
            self.losses.malformed_frames += 1;
        }
    }

    fn note_board(&mut self, board: Board, time_ns: u64) {
        if let Some(mark) = self.timeline.note_board(self.board.as_ref(), &board, time_ns) {
            // No process outlives a reboot, so none holds its memory while the board is off.
            if let Some(last_ns) = self.holes.last_data_ns(Log::Readings).filter(|_| mark.kind == event::REBOOT) {
                self.processes.add(last_ns + 1, ProcessTable::default());
            }
            self.note_end_of_run(if mark.kind == event::REBOOT { Restart::OfBoard } else { Restart::OfAgent });
            (self.mark, self.preview) = (Some(mark), Preview::default());
            self.activity.end_run();
            self.metrics.all_mut().for_each(Series::interrupt);
        }
        self.board = Some(board);
    }
}

/// Estimates what a wire frame adds to the store, for the check of the budget. Small kinds count by their bytes.
fn stored_items(frame: &Frame, message: &Message<'_>) -> usize {
    match message {
        Message::Board(_) => 0,
        Message::Readings(batch) => batch.readings.len(),
        Message::Activity(batch) => batch.spans.len(),
        Message::Counters(batch) => batch.samples() * batch.columns.len(),
        _ => frame.as_bytes().len(),
    }
}
