//! Writes a span of a source for other tools.
//!
//! A store evicts old detail, and an export must hold all of it. So the export reads the source's decoded wire frames a
//! second time, and takes its columns, its time axis and its kernels' names from the store that the first pass filled.

mod call_spans;
mod format;
#[cfg(feature = "other-formats")]
mod foxglove;
mod moments;
mod page;
mod perfetto;
mod perfetto_tracks;
mod sink;
mod tables;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use tegralens_common::kernel_names::Label;
use tegralens_protocol::{
    ActivityBatch, Board, Counters, CudaMemory, Digest, Frame, Message, Metric, Operation, ReadingsBatch,
    SegmentLabels, Source, Work,
};

pub use self::format::{Format, Table};
use self::sink::{Basis, ExportSink, Program, Row};
use crate::analysis::Finding;
use crate::import::decoded::DecodedFrame;
use crate::store::Store;
use crate::store::activity::labels::KernelLabels;
use crate::store::activity::layers::path::path_of;
use crate::store::timeline::AgentRuns;

/// A full table of sources is emptied, which loses little, since sources announce themselves every few seconds.
const MAX_SOURCES: usize = 4096;

/// This is as many as the decoder has open segments.
const MAX_OPEN_SEGMENTS: usize = 256;

/// A detail frame comes within seconds of its digest, so only this many periods are remembered.
const PERIODS_REMEMBERED: usize = 4096;

static UNKNOWN_PROGRAM: Program = Program { pid: None, name: String::new() };

/// What is worked out once for all executions of one of a segment's operations.
#[derive(Clone)]
struct Described {
    label: Arc<Label>,
    layer: String,
    /// A number that no other operation of the export has.
    number: u64,
}

/// What is known of a source's open segment.
#[derive(Default)]
struct OpenSegment {
    labels: SegmentLabels,
    operations: Vec<Option<Described>>,
}

/// An export in progress. The caller passes in all wire frames of the source, in order.
pub struct Export<'a> {
    format: Format,
    sink: Box<dyn ExportSink + 'a>,
    labels: KernelLabels,
    runs: AgentRuns,
    range_ns: RangeInclusive<i64>,
    run_id: Option<u64>,
    /// What turns a time of the current run into one on the store's axis.
    offset_ns: i64,
    /// The program behind each source of the current run.
    programs: HashMap<u32, Program>,
    segments: HashMap<u32, OpenSegment>,
    described_operations: u64,
    /// The source of each period that was written, and when its batches were sent. The newest comes first.
    written_periods: VecDeque<(u32, [u64; 2])>,
}

impl<'a> Export<'a> {
    /// Starts an export. `store` has been filled from the same source, and is needed only during this call.
    /// A page begins with its `subject`.
    pub fn new(
        format: Format,
        store: &Store,
        range_ns: RangeInclusive<i64>,
        subject: Option<Finding>,
        output: impl Write + Send + 'a,
    ) -> io::Result<Self> {
        let whole_ns = store.span_ns().unwrap_or(0..=0);
        let range_ns = *range_ns.start().max(whole_ns.start())..=*range_ns.end().min(whole_ns.end());
        format.check_built_in()?;
        let sink: Box<dyn ExportSink> = match format {
            Format::Csv(table) | Format::Parquet(table) => tables::start(format, table, store, &range_ns, output)?,
            #[cfg(feature = "other-formats")]
            Format::Foxglove => Box::new(foxglove::Foxglove::new(store, &range_ns, output)?),
            #[cfg(not(feature = "other-formats"))]
            Format::Foxglove => unreachable!("it is not built in"),
            Format::Html => Box::new(page::Page::new(store, &range_ns, subject, output)),
            Format::Perfetto => Box::new(perfetto::Perfetto::new(store, &range_ns, output)?),
        };
        Ok(Self {
            format,
            sink,
            labels: store.activity().kernel_labels().clone(),
            runs: store.runs(),
            range_ns,
            run_id: None,
            offset_ns: 0,
            programs: HashMap::default(),
            segments: HashMap::default(),
            described_operations: 0,
            written_periods: VecDeque::new(),
        })
    }

    /// Takes the next wire frame. A malformed one is passed over, since the store has counted it.
    pub fn take(&mut self, decoded: DecodedFrame) -> io::Result<()> {
        let Some(decoded) = self.sink.take_whole(decoded) else { return Ok(()) };
        decoded.open(|frame, content| content.map_or(Ok(()), |(_, message)| self.write_message(frame, message)))
    }

    fn write_message(&mut self, frame: &Frame, message: Message<'_>) -> io::Result<()> {
        match message {
            Message::Board(board) => self.note_board(&board),
            Message::Source(source) => self.note_source(frame.source(), source),
            Message::Readings(batch) => self.write_readings(&batch)?,
            Message::Processes(table) => {
                if let Some(time_ns) = self.within(frame.time_ns()) {
                    self.sink.processes(time_ns, &table)?;
                }
            }
            Message::CudaMemory(memory) => self.write_memory(frame.source(), &memory)?,
            Message::GpuTime(time) => {
                if let Some(end_ns) = self.within(frame.time_ns()) {
                    self.sink.gpu_time((end_ns - time.length_ns as i64).max(*self.range_ns.start()), &time)?;
                }
            }
            Message::CpuSamples(mut samples) if self.format == Format::Perfetto => {
                let [from_ns, to_ns] =
                    [self.range_ns.start(), self.range_ns.end()].map(|it| (it - self.offset_ns).max(0));
                samples.clip(from_ns as u64, to_ns as u64);
                let program = self.programs.get(&frame.source()).unwrap_or(&UNKNOWN_PROGRAM);
                self.sink.cpu_samples(program, &samples, self.offset_ns)?;
            }
            // No table has them.
            Message::CpuSamples(_) => {}
            Message::Counters(batch) => self.write_counters(&batch)?,
            Message::Activity(batch) => self.write_activity(frame, &batch)?,
            Message::Labels(labels) => {
                if self.segments.len() < MAX_OPEN_SEGMENTS || self.segments.contains_key(&frame.source()) {
                    self.segments.entry(frame.source()).or_default().labels.hold(frame, labels);
                }
            }
            Message::Digest(digest) => self.write_digest(frame.source(), &digest)?,
            // A format that has events and notes takes them from the store.
            Message::Events(_) | Message::Note(_) => {}
            // These tell of the recording itself and of its losses, which the caller reports from the store.
            Message::Begin
            | Message::Excerpt(_)
            | Message::Remark(_)
            | Message::ViewerClock(_)
            | Message::Missed(_)
            | Message::MissingSpan(_)
            | Message::OutsideSegment
            | Message::Unknown => {}
        }
        Ok(())
    }

    fn axis_from_board(&self, board_ns: u64) -> i64 {
        board_ns as i64 + self.offset_ns
    }

    /// Returns a time on the axis, if it lies in the span.
    fn within(&self, board_ns: u64) -> Option<i64> {
        Some(self.axis_from_board(board_ns)).filter(|time_ns| self.range_ns.contains(time_ns))
    }

    fn note_board(&mut self, board: &Board) {
        if self.run_id.replace(board.run_id).is_some_and(|earlier| earlier != board.run_id) {
            self.programs.clear();
            self.segments.clear();
            self.written_periods.clear();
        }
        self.offset_ns = self.runs.offset_of(board.run_id).unwrap_or(self.offset_ns);
    }

    fn note_source(&mut self, id: u32, source: Source) {
        if self.programs.len() >= MAX_SOURCES {
            self.programs.clear();
        }
        if source.ended {
            self.segments.remove(&id);
        }
        self.programs.insert(id, Program { pid: Some(source.pid), name: source.status.program });
    }

    fn write_readings(&mut self, batch: &ReadingsBatch<'_>) -> io::Result<()> {
        for reading in &batch.readings {
            if let (Some(time_ns), Ok(value)) = (self.within(reading.time_ns), &reading.value) {
                self.sink.reading(time_ns, &batch.metrics[reading.metric], *value)?;
            }
        }
        Ok(())
    }

    fn write_memory(&mut self, source: u32, memory: &CudaMemory) -> io::Result<()> {
        let program = self.programs.get(&source).unwrap_or(&UNKNOWN_PROGRAM);
        for level in &memory.levels {
            if let Some(time_ns) = self.within(level.time_ns) {
                self.sink.cuda_memory(program, time_ns, level)?;
            }
        }
        Ok(())
    }

    fn write_counters(&mut self, batch: &Counters) -> io::Result<()> {
        // A table of metrics has only the counters' means, which are among the readings.
        if self.format != Format::Perfetto {
            return Ok(());
        }
        for column in &batch.columns {
            let metric = Metric::new(format!("{}, each sample", column.metric.name), &column.metric.unit);
            for (board_ns, value) in batch.values(column) {
                if let Some((time_ns, value)) = self.within(board_ns).zip(value) {
                    self.sink.reading(time_ns, &metric, value)?;
                }
            }
        }
        Ok(())
    }

    fn write_activity(&mut self, frame: &Frame, batch: &ActivityBatch<'_>) -> io::Result<()> {
        if !self.format.has_work() {
            return Ok(());
        }
        let has_summed_it = |&(source, [first_ns, last_ns]): &(u32, [u64; 2])| {
            source == frame.source() && (first_ns..=last_ns).contains(&frame.time_ns())
        };
        let is_summed = frame.is_close_up() && self.written_periods.iter().any(has_summed_it);
        let mut segment = self.segments.remove(&frame.source()).unwrap_or_default();
        // New labels come with new names of threads.
        if segment.labels.advance(frame) || frame.starts_segment() {
            segment.operations.clear();
        }
        segment.operations.resize(batch.operations.len(), None);
        let program = self.programs.get(&frame.source()).unwrap_or(&UNKNOWN_PROGRAM);
        for span in &batch.spans {
            let Some(end_ns) = self.within(span.end_ns) else { continue };
            let operation = &batch.operations[span.operation];
            let Described { label, layer, number } = segment.operations[span.operation].get_or_insert_with(|| {
                self.described_operations += 1;
                let layer = segment.labels.of(span.operation).map(path_of).unwrap_or_default();
                Described {
                    label: label_of(&mut self.labels, operation, batch.names),
                    layer,
                    number: self.described_operations,
                }
            });
            let thread_name = match operation.work {
                Work::Call { thread, .. } | Work::Range { thread, .. } => {
                    segment.labels.thread_names().get(&thread).map(String::as_str)
                }
                _ => None,
            };
            // A weight takes 17 bits, and is never 0.
            let (basis, basis_bits) = match batch.weight {
                _ if !operation.work.is_on_gpu() => (Basis::Single, 0),
                _ if is_summed => (Basis::Detail, 1 << 17),
                Some(weight) => (Basis::Sample(weight), weight),
                None => (Basis::Single, 0),
            };
            let key = Some(*number << 18 | u64::from(basis_bits));
            let range_ns = self.axis_from_board(span.start_ns)..=end_ns;
            let correlation = Some(span.correlation);
            self.sink.work(&Row {
                program,
                label,
                operation,
                range_ns,
                correlation,
                layer,
                thread_name,
                basis,
                key,
            })?;
        }
        if self.segments.len() < MAX_OPEN_SEGMENTS {
            self.segments.insert(frame.source(), segment);
        }
        Ok(())
    }

    fn write_digest(&mut self, source: u32, digest: &Digest) -> io::Result<()> {
        if !self.format.has_work() {
            return Ok(());
        }
        let labels: Vec<_> =
            digest.operations.iter().map(|operation| label_of(&mut self.labels, operation, &digest.names)).collect();
        let program = self.programs.get(&source).unwrap_or(&UNKNOWN_PROGRAM);
        for period in &digest.periods {
            let Some(to_ns) = self.within(period.to_ns) else { continue };
            let range_ns = self.axis_from_board(period.from_ns)..=to_ns;
            self.written_periods.push_front((source, period.sent_ns));
            self.written_periods.truncate(PERIODS_REMEMBERED);
            self.sink.period(program, &range_ns, period)?;
            for sum in &period.sums {
                let (operation, label) = (&digest.operations[sum.operation as usize], &labels[sum.operation as usize]);
                self.sink.work(&Row {
                    program,
                    label,
                    operation,
                    range_ns: range_ns.clone(),
                    correlation: None,
                    layer: "",
                    thread_name: None,
                    basis: Basis::Sum(sum),
                    key: None,
                })?;
            }
        }
        Ok(())
    }

    /// Completes the output, and returns what it holds, such as `120 rows`.
    pub fn finish(mut self) -> io::Result<String> {
        /// Excel and LibreOffice open this many rows, with the heading.
        const SHEET_ROWS: u64 = 1 << 20;

        Ok(match (self.sink.finish()?, self.format) {
            (1, Format::Html) => "a page with 1 finding".to_owned(),
            (findings, Format::Html) => format!("a page with {findings} findings"),
            (events, Format::Perfetto) => format!("{events} events, for ui.perfetto.dev"),
            (messages, Format::Foxglove) => format!("{messages} messages, for Foxglove"),
            (rows @ SHEET_ROWS.., Format::Csv(_)) => format!("{rows} rows, which is more than a spreadsheet opens"),
            (rows, _) => format!("{rows} rows"),
        })
    }
}

fn label_of(labels: &mut KernelLabels, operation: &Operation, names: &[String]) -> Arc<Label> {
    let known = if let Work::Kernel { name, .. } = operation.work { labels.get(&names[name.0 as usize]) } else { None };
    known.unwrap_or_else(|| Label::of(operation, names).into())
}
