//! Takes frames from any source, and holds what they say.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tegralens_protocol::recording::Damage;
use tegralens_protocol::{Board, Decoder, Frame, Log, Message, ReadingsBatch, event};

use crate::timeline::Timeline;
use crate::{Activity, Events, Processes, Series};

/// 384 MiB, or three minutes of ResNet-50. Past it the oldest leave the lanes and stay in the totals.
const MAX_BARS: usize = 12 << 20;

const MAX_SERIES: usize = 4096;

/// All that should be in a store and is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Losses {
    /// Kernels, copies and memsets, and calls and ranges too.
    pub kernels: u64,
    /// Values of metrics.
    pub readings: u64,
    /// Frames of kinds that only a later release knows.
    pub unknown_frames: u64,
    /// Frames that could not be decoded.
    pub malformed_frames: u64,
    /// Bytes of a recording that were stepped over.
    pub damaged_bytes: u64,
}

/// One board's or one recording's data. Times are nanoseconds on one axis, which is the board's monotonic clock
/// until the board reboots.
#[derive(Debug)]
pub struct Store {
    decoder: Decoder,
    timeline: Timeline,
    board: Option<Board>,
    series: BTreeMap<String, Series>,
    processes: Processes,
    events: Events,
    activity: Activity,
    losses: Losses,
    is_unfinished: bool,
}

impl Default for Store {
    fn default() -> Self {
        Self::new(i64::MIN..=i64::MAX, MAX_BARS)
    }
}

impl Store {
    /// A store for a report: it takes only what lies in `clip_ns` since the beginning, and keeps no single kernels.
    pub fn for_totals(clip_ns: RangeInclusive<i64>) -> Self {
        Self::new(clip_ns, 0)
    }

    fn new(clip_ns: RangeInclusive<i64>, max_bars: usize) -> Self {
        Self {
            decoder: Decoder::default(),
            timeline: Timeline::new(clip_ns),
            board: None,
            series: BTreeMap::new(),
            processes: Processes::default(),
            events: Events::default(),
            activity: Activity::new(max_bars),
            losses: Losses::default(),
            is_unfinished: false,
        }
    }

    /// Takes the next frame. One that cannot be used is counted.
    pub fn ingest(&mut self, frame: &Frame) {
        let mut decoder = std::mem::take(&mut self.decoder);
        match decoder.decode(frame) {
            Ok(decoded) => self.apply(frame, decoded.message, decoded.lost),
            Err(_) => self.losses.malformed_frames += 1,
        }
        self.decoder = decoder;
    }

    fn apply(&mut self, frame: &Frame, message: Message<'_>, lost: u64) {
        self.timeline.note_frame(frame.time_ns());
        let time_ns = self.timeline.axis_from_board(frame.time_ns());
        let is_kept = self.timeline.keeps(time_ns);
        match frame.log() {
            _ if lost == 0 || !is_kept => {}
            Log::Activity => self.losses.kernels = self.losses.kernels.saturating_add(lost),
            Log::Readings => {
                self.losses.readings = self.losses.readings.saturating_add(lost);
                self.series.values_mut().for_each(Series::interrupt);
            }
        }
        match message {
            Message::Board(board) => self.note_board(board, frame.time_ns()),
            Message::Begin => self.timeline.begin_at(frame.time_ns()),
            Message::Readings(batch) => self.add_readings(batch),
            Message::Processes(table) if is_kept => {
                self.processes.add(time_ns, table).into_iter().for_each(|pid| self.events.promote_start(pid));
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
                if let Some(program) = self.activity.note_source(frame.source(), &source).filter(|_| is_known) {
                    program.note_status(source, is_kept);
                }
            }
            Message::CudaMemory(memory) => self.activity.add_memory(frame.source(), memory, &mut self.timeline),
            Message::Missed(_) if frame.log() == Log::Activity => self.activity.note_hole(),
            Message::Activity(batch) => {
                self.activity.add(frame.source(), frame.starts_segment(), &batch, &mut self.timeline)
            }
            Message::Unknown => self.losses.unknown_frames += 1,
            _ => {}
        }
    }

    fn note_board(&mut self, board: Board, time_ns: u64) {
        self.timeline.note_board(self.board.as_ref(), &board, time_ns);
        if self.board.as_ref().is_some_and(|earlier| earlier.run_id != board.run_id) {
            self.activity.end_run();
            self.series.values_mut().for_each(Series::interrupt);
        }
        self.board = Some(board);
    }

    fn add_readings(&mut self, batch: ReadingsBatch<'_>) {
        for reading in batch.readings {
            let time_ns = self.timeline.axis_from_board(reading.time_ns);
            let is_kept = self.timeline.admit(time_ns);
            // A gap that began before the kept part still holds within it.
            if !is_kept && !self.timeline.is_too_early(time_ns) {
                continue;
            }
            let metric = &batch.metrics[reading.metric];
            if !self.series.contains_key(&metric.name) && self.series.len() < MAX_SERIES {
                self.series.insert(metric.name.clone(), Series::new(metric.name.clone(), metric.unit.clone()));
            }
            match (self.series.get_mut(&metric.name), reading.value) {
                (Some(series), Ok(value)) => {
                    series.gap = None;
                    if is_kept {
                        series.push(time_ns, value);
                    }
                }
                (Some(series), Err(gap)) => {
                    series.gap = Some(gap);
                    series.interrupt();
                }
                (None, value) => self.losses.readings = self.losses.readings.saturating_add(u64::from(value.is_ok())),
            }
        }
    }

    /// Notes what was wrong with the recording that the frames came from.
    pub fn note_damage(&mut self, damage: Damage) {
        (self.losses.damaged_bytes, self.is_unfinished) = (damage.skipped_bytes, damage.unfinished);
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
        self.series.get(name)
    }

    /// A metric's value at a time.
    pub fn value_at(&self, name: &str, time_ns: i64) -> Option<f64> {
        self.series(name)?.value_at(time_ns)
    }

    /// All metrics, by name.
    pub fn all_series(&self) -> impl Iterator<Item = &Series> {
        self.series.values()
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

    /// What is missing.
    pub fn losses(&self) -> Losses {
        Losses { kernels: self.losses.kernels.saturating_add(self.activity.unsorted), ..self.losses }
    }

    /// Whether all of the source could be read. Data that was lost before it was stored does not count here.
    pub fn is_complete(&self) -> bool {
        !self.is_unfinished && self.losses.damaged_bytes == 0 && self.losses.malformed_frames == 0
    }

    /// One sentence for each kind of loss that there was.
    pub fn loss_notices(&self) -> Vec<String> {
        let Losses { kernels, readings, unknown_frames, malformed_frames, damaged_bytes } = self.losses();
        let counted = [
            (kernels, "kernels or other traced operations were lost, so the totals are too low."),
            (readings, "readings were lost."),
            (unknown_frames, "frames come from a later release and were skipped. Upgrade tegralens to see them."),
            (malformed_frames, "frames could not be decoded."),
            (damaged_bytes, "bytes of the file are damaged and were skipped."),
        ];
        let unfinished =
            self.is_unfinished.then(|| "The recording has no end: it was cut, or is still being written.".to_owned());
        counted
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"))
            .chain(unfinished)
            .collect()
    }
}

#[cfg(test)]
#[path = "store_tests.rs"]
mod tests;
