//! Takes wire frames from any source, and holds what they say.

pub(crate) mod activity;
pub(crate) mod caveats;
mod cpu;
pub(crate) mod events;
mod filler;
mod forgetting;
mod gpu_shares;
pub(crate) mod holes;
mod ingest;
mod loop_work;
pub(crate) mod loops;
mod metrics;
mod missing;
pub(crate) mod notes;
mod preview;
pub(crate) mod processes;
pub(crate) mod timeline;

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_protocol::{Board, Decoder, Event, Frame, Log, Note, Payload};

use self::caveats::Caveats;
use self::holes::Holes;
use self::metrics::Metrics;
use self::missing::Restart;
use self::preview::Preview;
use self::timeline::{AgentRuns, Timeline};
use crate::clock::{TimeLabels, WallClock};
use crate::index::{Series, keep_within};

pub use self::activity::occupancy::{Limit, Occupancy};
pub use self::activity::{
    Activity, Bar, Busy, Category, Cause, Cell, CounterFigures, Counters, Detail, HeldMemory, Lane, LaneCells, Place,
    Program, Snapshot, SpanStatistics, Stack, Tally, Totals, UntracedSpan,
};
pub use self::caveats::Losses;
pub use self::cpu::{CpuGaps, CpuLog, StateTimes, Thread};
pub use self::events::{Events, TimedEvent};
pub use self::filler::Filler;
pub use self::gpu_shares::GpuShares;
pub use self::holes::Hole;
pub use self::loop_work::LoopWork;
pub use self::loops::FrameOptions;
pub use self::notes::{MAX_NOTE_BYTES, Notes};
pub use self::processes::{History, Processes, SpanUsage};

/// The budget of a report's store, which keeps readings only to match them with programs.
const TOTALS_BUDGET_BYTES: usize = 256 << 20;

/// This is two days of frames at 30 Hz. Each analysis goes through all of them.
const MAX_FRAMES_BYTES: usize = 128 << 20;

/// This is two hours of the samples of a busy program's threads.
const MAX_CPU_BYTES: usize = 256 << 20;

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
    pub(crate) holes: Holes,
    losses: Losses,
    pub(crate) caveats: Caveats,
    preview: Preview,
    /// The event that marks a new run. It waits for the run's first wire frame in a log, since the greeting may have
    /// come long after the run's start.
    mark: Option<Event>,
    /// The spans that are missing until the next readings: each one's log, start and reason.
    open_marks: Vec<(Log, i64, Arc<str>)>,
    /// What has restarted since the last readings.
    restart: Option<Restart>,
    /// The agent's last count of lines that it has missed of the kernel's log.
    kernel_log_lost: Option<u64>,
    budget_bytes: usize,
    unchecked_items: usize,
    /// For each log, the time before which only summaries remain.
    detail_from_ns: [Option<i64>; 2],
}

impl Default for Store {
    fn default() -> Self {
        Self::with_budget(Self::DEFAULT_BUDGET_BYTES)
    }
}

impl Store {
    /// This is enough for a day of 100 metrics at 10 Hz, or for over 100 million kernels.
    pub const DEFAULT_BUDGET_BYTES: usize = 2 << 30;

    /// Makes an empty store. Beyond the budget, the oldest readings and kernels are evicted and their summaries stay.
    pub fn with_budget(budget_bytes: usize) -> Self {
        Self::new(i64::MIN..=i64::MAX, budget_bytes, true)
    }

    /// Makes a store for a report. It takes only what lies in `clip_ns` since the beginning, and keeps no single
    /// kernels.
    pub fn for_totals(clip_ns: RangeInclusive<i64>) -> Self {
        Self::new(clip_ns, TOTALS_BUDGET_BYTES, false)
    }

    /// Makes a store for a report on a span of this one's source.
    pub fn empty_for(&self, range_ns: &RangeInclusive<i64>) -> Self {
        let (origin_ns, whole_ns) = (self.timeline.origin_ns.unwrap_or(0), self.span_ns().unwrap_or(0..=0));
        let from_ns = if range_ns.start() > whole_ns.start() { range_ns.start() - origin_ns } else { i64::MIN };
        let to_ns = if range_ns.end() < whole_ns.end() { range_ns.end() - origin_ns } else { i64::MAX };
        let mut store = Self::for_totals(from_ns..=to_ns).with_frame_options(self.activity.frame_options.clone());
        (store.timeline, store.caveats.damage) = (self.timeline.alike(from_ns..=to_ns), self.caveats.damage);
        store.activity.shares_one_window = self.activity.shares_one_window;
        store.notes = self.notes.range(range_ns.clone()).map(|(time_ns, text)| (*time_ns, text.clone())).collect();
        store
    }

    /// Sets how frames are found and judged. Call it on an empty store.
    #[must_use]
    pub fn with_frame_options(mut self, options: FrameOptions) -> Self {
        self.activity.frame_options = options;
        self
    }

    /// Makes it look for no frames, which saves the memory of that search. Call it on an empty store.
    #[must_use]
    pub fn without_frames(mut self) -> Self {
        self.activity.skips_frames = true;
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

    /// Shows a wire frame of the readings log that has come ahead of a backfill.
    pub fn preview(&mut self, frame: &Frame) {
        self.preview.take(frame, &mut self.metrics, &mut self.timeline);
    }

    /// How much time a backfill still has to cover.
    pub fn backfill_ns(&self) -> Option<i64> {
        self.preview.lag_ns(self.holes.last_data_ns(Log::Readings)?)
    }

    /// Evicts old detail. Readings may take half of the budget, so that a flood of kernels evicts none, and loops'
    /// frames and the samples of threads a quarter each. Kernels take what those leave.
    fn keep_within_budget(&mut self) {
        let series = self.metrics.all_mut().chain(self.processes.all_series()).chain(self.activity.all_series());
        let (bytes, readings_ns) =
            keep_within(&mut series.map(Series::index_mut).collect::<Vec<_>>(), self.budget_bytes / 2);
        let frames_budget_bytes = (self.budget_bytes / 4).min(MAX_FRAMES_BYTES);
        let (frames_bytes, _) = keep_within(&mut self.activity.frame_logs(), frames_budget_bytes);
        let (cpu_bytes, _) = keep_within(&mut self.activity.cpu_logs(), (self.budget_bytes / 4).min(MAX_CPU_BYTES));
        let kernels_budget_bytes = self.budget_bytes.saturating_sub(bytes + frames_bytes + cpu_bytes);
        let (_, kernels_ns) = keep_within(&mut self.activity.indexes(), kernels_budget_bytes);
        let [readings_from_ns, kernels_from_ns] = self.detail_from_ns;
        self.detail_from_ns = [readings_from_ns.max(readings_ns), kernels_from_ns.max(kernels_ns)];
        self.unchecked_items = 0;
    }

    /// Pins or changes a note, or removes it if the text is empty. Returns the wire frame that records the change,
    /// unless there is no room for the note or the moment lies in no run of the agent.
    pub fn set_note(&mut self, time_ns: i64, text: &str) -> Option<Frame> {
        self.note_frame(time_ns, text).filter(|_| notes::set(&mut self.notes, time_ns, text))
    }

    pub(crate) fn note_frame(&self, time_ns: i64, text: &str) -> Option<Frame> {
        let (run_id, board_ns) = self.timeline.runs.board_from_axis(time_ns)?;
        Note { run_id, text: text.to_owned() }.to_frame(board_ns).ok()
    }

    /// Returns the user's notes.
    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    pub(crate) fn runs(&self) -> AgentRuns {
        self.timeline.runs.clone()
    }

    /// The time before which only summaries of a log remain, once the budget has been reached.
    pub fn detail_from_ns(&self, log: Log) -> Option<i64> {
        self.detail_from_ns[log as usize]
    }

    /// The board as it last described itself.
    pub fn board(&self) -> Option<&Board> {
        self.board.as_ref()
    }

    /// From the first to the last moment with data.
    pub fn span_ns(&self) -> Option<RangeInclusive<i64>> {
        self.timeline.span_ns.clone()
    }

    /// From the beginning of a recording, or of the part that was asked for, to the last moment with data.
    pub(crate) fn covered_ns(&self) -> Option<RangeInclusive<i64>> {
        self.timeline.kept_part(self.zero_ns()?..=*self.span_ns()?.end()).or(self.span_ns())
    }

    /// The length of the span with data.
    pub fn duration_s(&self) -> f64 {
        self.span_ns().map_or(0.0, |span| (span.end() - span.start()) as f64 / 1e9)
    }

    /// The moment that is shown as time zero.
    pub fn zero_ns(&self) -> Option<i64> {
        self.timeline.zero_ns()
    }

    /// The time of day on its axis.
    pub fn clock(&self) -> &WallClock {
        &self.timeline.clock
    }

    /// The same, to choose its zone, or to replace it by that of a store which has more of the source.
    pub fn clock_mut(&mut self) -> &mut WallClock {
        &mut self.timeline.clock
    }

    /// Returns what writes its moments for people.
    pub fn time_labels(&self) -> TimeLabels<'_> {
        let end_ns = self.span_ns().map_or(0, |span_ns| *span_ns.end());
        TimeLabels::new(self.clock(), self.zero_ns().unwrap_or(0)..=end_ns)
    }

    /// Returns one metric.
    pub fn series(&self, name: &str) -> Option<&Series> {
        self.metrics.get(name)
    }

    /// A metric's value at a time.
    pub fn value_at(&self, name: &str, time_ns: i64) -> Option<f64> {
        self.series(name)?.value_at(time_ns)
    }

    /// Returns all metrics, in the order of their names.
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

    /// Returns the spans in which the kernels of one of the store's programs were not recorded.
    pub fn untraced<'a>(&self, program: &'a Program) -> impl Iterator<Item = UntracedSpan<'a>> + use<'a> {
        self.span_ns().into_iter().flat_map(|span_ns| program.untraced(span_ns))
    }

    /// Returns remarks on how the data came about, safe to print.
    pub fn remarks(&self) -> Vec<String> {
        let summed = "The black box has summed kernels up by the second, and kept single ones, calls and ranges only around failures.";
        let folded = "There are over 4,096 layers, so later ones lose their numbers or count as \"(other layers)\".";
        let own = [(self.activity.has_digests(), summed), (self.activity.has_too_many_layers(), folded)];
        self.caveats
            .texts(false)
            .chain(own.iter().filter(|(applies, _)| *applies).map(|(_, it)| it.to_string()))
            .chain(self.span_ns().into_iter().flat_map(|span_ns| self.clock().remarks(&self.time_labels(), &span_ns)))
            .collect()
    }
}

#[cfg(test)]
mod tests;
