//! Takes frames from any source, and holds what they say.

mod missing;

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_protocol::{Board, Decoder, Event, Frame, Log, Message, Note, Payload, ReadingsBatch, event};

pub(crate) use self::missing::LossBefore;
use self::missing::Restart;
use crate::caveats::{Caveats, Losses};
use crate::holes::Holes;
use crate::index::keep_within;
use crate::metrics::Metrics;
use crate::preview::Preview;
use crate::timeline::{Runs, Timeline};
use crate::{Activity, Cutter, Events, Notes, Processes, Program, Series, Unpacked, UntracedSpan, notes};

/// For a report, which keeps readings only to match them with programs.
const TOTALS_BUDGET_BYTES: usize = 256 << 20;

/// So many readings, kernels or bytes of other frames, some 4 MiB in the store, lie between two looks at the budget.
const ITEMS_BETWEEN_CHECKS: usize = 256 << 10;

/// One board's or one recording's data. Times are nanoseconds on one axis, which is the board's monotonic clock
/// until the board reboots.
#[derive(Debug)]
pub struct Store {
    decoder: Decoder,
    timeline: Timeline,
    board: Option<Board>,
    metrics: Metrics,
    processes: Processes,
    events: Events,
    activity: Activity,
    notes: Notes,
    holes: Holes,
    losses: Losses,
    caveats: Caveats,
    preview: Preview,
    /// Of a new run, until its first frame in a log. Its greeting may have come long after its start.
    mark: Option<Event>,
    /// The spans that are missing until the next readings: each one's log, start and reason.
    open_marks: Vec<(Log, i64, Arc<str>)>,
    /// Since the last readings.
    restart: Option<Restart>,
    /// The agent's last count of lines that it has missed of the kernel's log.
    kernel_log_lost: Option<u64>,
    budget_bytes: usize,
    unchecked_items: usize,
    /// By log: before this time, only summaries remain.
    detail_from_ns: [Option<i64>; 2],
}

impl Default for Store {
    fn default() -> Self {
        Self::with_budget(Self::DEFAULT_BUDGET_BYTES)
    }
}

impl Store {
    /// Enough for a day of 100 metrics at 10 Hz, or for over 100 million kernels.
    pub const DEFAULT_BUDGET_BYTES: usize = 2 << 30;

    /// Past the budget, the oldest readings and kernels leave and their summaries stay.
    pub fn with_budget(budget_bytes: usize) -> Self {
        Self::new(i64::MIN..=i64::MAX, budget_bytes, true)
    }

    /// A store for a report: it takes only what lies in `clip_ns` since the beginning, and keeps no single kernels.
    pub fn for_totals(clip_ns: RangeInclusive<i64>) -> Self {
        Self::new(clip_ns, TOTALS_BUDGET_BYTES, false)
    }

    /// Takes frames from the NVTX ranges whose names begin with `name`, if there is one. Call it before the first frame.
    #[must_use]
    pub fn with_frame_range(mut self, name: Option<String>) -> Self {
        self.activity.frame_range = name;
        self
    }

    fn new(clip_ns: RangeInclusive<i64>, budget_bytes: usize, keeps_bars: bool) -> Self {
        Self {
            decoder: Decoder::default(),
            timeline: Timeline::new(clip_ns),
            board: None,
            metrics: Metrics::default(),
            processes: Processes::default(),
            events: Events::default(),
            activity: Activity::new(keeps_bars),
            notes: Notes::new(),
            holes: Holes::default(),
            losses: Losses::default(),
            caveats: Caveats::default(),
            preview: Preview::default(),
            mark: None,
            open_marks: Vec::new(),
            restart: None,
            kernel_log_lost: None,
            budget_bytes,
            unchecked_items: 0,
            detail_from_ns: [None; 2],
        }
    }

    /// Takes the next frame. One that cannot be used is counted.
    pub fn ingest(&mut self, frame: &Frame) {
        let mut decoder = std::mem::take(&mut self.decoder);
        self.take(frame, decoder.decode(frame).ok().map(|decoded| (LossBefore::of(&decoded), decoded.message)));
        self.decoder = decoder;
    }

    /// The same for a source that another thread decodes.
    pub fn ingest_unpacked(&mut self, unpacked: Unpacked) {
        unpacked.open(|frame, decoded| self.take(frame, decoded));
    }

    /// Shows a frame of the readings log that has come ahead of its turn.
    pub fn preview(&mut self, frame: &Frame) {
        self.preview.take(frame, &mut self.metrics, &mut self.timeline);
    }

    /// How much time a backfill still has to cover.
    pub fn backfill_ns(&self) -> Option<i64> {
        self.preview.lag_ns(self.holes.last_data_ns(Log::Readings)?)
    }

    fn take(&mut self, frame: &Frame, decoded: Option<(LossBefore, Message<'_>)>) {
        match decoded {
            Some((loss, message)) => self.apply(frame, message, loss),
            None => self.losses.malformed_frames += 1,
        }
        if self.unchecked_items > ITEMS_BETWEEN_CHECKS.min(self.budget_bytes / 1024) {
            self.keep_within_budget();
        }
    }

    /// Readings may take half of the budget, so that a flood of kernels evicts none, and frame times a sixteenth. Kernels
    /// take what they leave.
    fn keep_within_budget(&mut self) {
        let series = self.metrics.all_mut().chain(self.processes.all_series()).chain(self.activity.all_series());
        let (bytes, readings_ns) =
            keep_within(&mut series.map(Series::forest).collect::<Vec<_>>(), self.budget_bytes / 2);
        let (frames_bytes, _) = keep_within(&mut self.activity.frame_times(), self.budget_bytes / 16);
        let (_, kernels_ns) =
            keep_within(&mut self.activity.forests(), self.budget_bytes.saturating_sub(bytes + frames_bytes));
        let [readings_from_ns, kernels_from_ns] = self.detail_from_ns;
        self.detail_from_ns = [readings_from_ns.max(readings_ns), kernels_from_ns.max(kernels_ns)];
        self.unchecked_items = 0;
    }

    fn apply(&mut self, frame: &Frame, message: Message<'_>, loss: LossBefore) {
        // The first frame of a new boot is not on the axis yet, and a note may be of any run.
        match &message {
            Message::Note(note) => return self.add_note(note, frame.time_ns()),
            Message::MissingSpan(span) => return self.add_missing_span(span, frame.time_ns()),
            Message::Remark(remark) => {
                return self.losses.malformed_frames += u64::from(!self.caveats.add_remark(remark));
            }
            Message::Board(board) => self.note_board(board.clone(), frame.time_ns()),
            Message::Readings(batch) => self.unchecked_items += batch.readings.len(),
            Message::Activity(batch) => self.unchecked_items += batch.spans.len(),
            Message::Counters(batch) => self.unchecked_items += batch.samples() * batch.columns.len(),
            _ => self.unchecked_items += frame.as_bytes().len(),
        }
        self.timeline.note_frame(frame.time_ns());
        let time_ns = self.timeline.axis_from_board(frame.time_ns());
        let is_kept = self.timeline.keeps(time_ns);
        if let Some(mark) = self.mark.take_if(|_| frame.position().is_some()).filter(|_| is_kept) {
            self.events.add(time_ns, mark);
        }
        let readings = if let Message::Readings(batch) = &message { Some(batch) } else { None };
        let first_reading = readings.and_then(|batch| batch.readings.first());
        let first_ns = first_reading.map_or(time_ns, |first| self.timeline.axis_from_board(first.time_ns).min(time_ns));
        if frame.position().is_some() && !frame.is_close_up() || loss.is_hole || loss.items > 0 {
            self.note_loss(frame.log(), first_ns, loss);
        }
        if readings.is_some() {
            self.note_readings(first_ns);
        }
        // What a probe lost itself was kernels. Any other loss may have taken levels of memory too.
        let lost_in_probe = if let Message::Activity(batch) = &message { batch.lost } else { 0 };
        if frame.log() == Log::Activity && (loss.items > lost_in_probe || loss.is_hole) {
            self.activity.note_hole();
        }
        self.note_data(frame, &message, time_ns);
        match message {
            Message::Excerpt(excerpt) => self.timeline.end_after(excerpt.length_ns),
            Message::Begin => self.timeline.begin_at(frame.time_ns()),
            Message::Readings(batch) => {
                let lost = self.metrics.add(frame, batch, &mut self.timeline);
                self.losses.readings = self.losses.readings.saturating_add(lost);
                self.note_kernel_log_losses(time_ns);
            }
            Message::Processes(table) if is_kept => {
                self.processes.add(time_ns, table).into_iter().for_each(|pid| self.events.promote_start(pid));
            }
            Message::Processes(table) => {
                if let Some(begin_ns) = self.timeline.held_at(time_ns) {
                    self.processes = Processes::default();
                    self.processes.add(begin_ns, table);
                }
            }
            Message::Events(events) if self.timeline.admit(time_ns) => {
                for event in events {
                    if event.kind == event::PROCESS_EXIT {
                        self.processes.note_exit(&event);
                    }
                    self.events.add(time_ns, event);
                }
            }
            Message::Source(source) => {
                let is_known = is_kept || self.timeline.is_too_early(time_ns);
                if source.status.problem.is_some() {
                    // A problem that comes after all other data must still lie within the span.
                    self.timeline.admit(time_ns);
                }
                if let Some(program) = self.activity.note_source(frame.source(), &source).filter(|_| is_known) {
                    program.note_status(source, time_ns, is_kept);
                }
            }
            Message::CudaMemory(memory) => self.activity.add_memory(frame.source(), memory, &mut self.timeline),
            Message::Activity(batch) => self.activity.add(frame, &batch, &mut self.timeline),
            Message::Digest(digest) => self.activity.add_digest(frame.source(), &digest, &mut self.timeline),
            Message::Counters(batch) => self.activity.add_counters(frame, &batch, &mut self.timeline),
            Message::Unknown => self.losses.unknown_frames += 1,
            _ => {}
        }
    }

    fn note_data(&mut self, frame: &Frame, message: &Message<'_>, time_ns: i64) {
        match message {
            Message::Readings(ReadingsBatch { readings, .. }) => {
                for row in readings.chunk_by(|one, next| one.time_ns == next.time_ns) {
                    let row_ns = self.timeline.axis_from_board(row[0].time_ns);
                    // The values at an excerpt's start were read earlier, and say nothing of how often that is done.
                    if self.timeline.held_at(row_ns - 1) != Some(row_ns) {
                        self.holes.note_data(frame.log(), row_ns);
                    }
                }
            }
            Message::Activity(_) | Message::Digest(_) if !frame.is_close_up() => {
                self.holes.note_data(frame.log(), time_ns)
            }
            _ => {}
        }
    }

    fn add_note(&mut self, note: &Note, board_ns: u64) {
        let offset_ns = self.timeline.runs.offset_unless_over_by(note.run_id, i64::MIN);
        let time_ns = offset_ns.map(|offset_ns| board_ns as i64 + offset_ns).filter(|&it| self.timeline.keeps(it));
        if time_ns.is_some_and(|time_ns| !notes::set(&mut self.notes, time_ns, &note.text)) {
            self.losses.malformed_frames += 1;
        }
    }

    /// Pins, changes or, with an empty text, removes a note. Gives the frame that says so, unless there is no room for
    /// it or the moment lies in no run of the agent.
    pub fn set_note(&mut self, time_ns: i64, text: &str) -> Option<Frame> {
        self.note_frame(time_ns, text).filter(|_| notes::set(&mut self.notes, time_ns, text))
    }

    fn note_frame(&self, time_ns: i64, text: &str) -> Option<Frame> {
        let (run_id, board_ns) = self.timeline.runs.board_from_axis(time_ns)?;
        Note { run_id, text: text.to_owned() }.to_frame(board_ns).ok()
    }

    /// What the user has remarked.
    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// For a recording of one span, from the frames that filled this store. `is_live` if more of those may still come.
    pub fn cutter(&self, range_ns: RangeInclusive<i64>, is_live: bool) -> Cutter {
        // An old file has data outside its span, which a selection must not bring to light.
        let whole_ns = self.span_ns().unwrap_or(range_ns.clone());
        let [from_ns, to_ns] = [range_ns.start(), range_ns.end()].map(|it| *it.clamp(whole_ns.start(), whole_ns.end()));
        let range_ns = from_ns..=to_ns.max(from_ns);
        let notes = self.notes.range(range_ns.clone()).filter_map(|(&time_ns, text)| self.note_frame(time_ns, text));
        let remarks = self.caveats.remarks.iter().filter_map(|remark| remark.to_frame(0).ok());
        let closing_frames = notes.chain(remarks).chain(self.frames_of_missing(&range_ns, is_live)).collect();
        Cutter::new(range_ns, self.runs(), closing_frames)
    }

    pub(crate) fn runs(&self) -> Runs {
        self.timeline.runs.clone()
    }

    /// The time before which only summaries of a log remain, once the budget has been reached.
    pub fn detail_from_ns(&self, log: Log) -> Option<i64> {
        self.detail_from_ns[log as usize]
    }

    fn note_board(&mut self, board: Board, time_ns: u64) {
        if let Some(mark) = self.timeline.note_board(self.board.as_ref(), &board, time_ns) {
            self.note_end_of_run(if mark.kind == event::REBOOT { Restart::OfBoard } else { Restart::OfAgent });
            (self.mark, self.preview) = (Some(mark), Preview::default());
            self.activity.end_run();
            self.metrics.all_mut().for_each(Series::interrupt);
        }
        self.board = Some(board);
    }

    /// The board as it last described itself.
    pub fn board(&self) -> Option<&Board> {
        self.board.as_ref()
    }

    /// From the first to the last moment with data.
    pub fn span_ns(&self) -> Option<RangeInclusive<i64>> {
        self.timeline.span_ns.clone()
    }

    /// The length of that span.
    pub fn duration_s(&self) -> f64 {
        self.span_ns().map_or(0.0, |span| (span.end() - span.start()) as f64 / 1e9)
    }

    /// The moment that is shown as time zero.
    pub fn zero_ns(&self) -> Option<i64> {
        self.timeline.zero_ns()
    }

    /// One metric.
    pub fn series(&self, name: &str) -> Option<&Series> {
        self.metrics.get(name)
    }

    /// A metric's value at a time.
    pub fn value_at(&self, name: &str, time_ns: i64) -> Option<f64> {
        self.series(name)?.value_at(time_ns)
    }

    /// All metrics, by name.
    pub fn all_series(&self) -> impl Iterator<Item = &Series> {
        self.metrics.by_name()
    }

    /// Who held memory.
    pub fn processes(&self) -> &Processes {
        &self.processes
    }

    /// What happened.
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// What the GPU ran.
    pub fn activity(&self) -> &Activity {
        &self.activity
    }

    /// When the kernels of one of its programs were not recorded.
    pub fn untraced<'a>(&self, program: &'a Program) -> impl Iterator<Item = UntracedSpan<'a>> + use<'a> {
        self.span_ns().into_iter().flat_map(|span_ns| program.untraced(span_ns))
    }

    /// What else there is to know of how the data came about, safe to print.
    pub fn remarks(&self) -> Vec<String> {
        let summed = "The black box has summed kernels up by the second, and kept single ones, calls and ranges only around failures.";
        self.caveats.texts(false).chain(self.activity.has_digests().then(|| summed.to_owned())).collect()
    }
}

#[cfg(test)]
mod tests;
