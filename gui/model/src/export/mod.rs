//! Writes a span of a source for other tools. It follows the source's frames, so nothing is thinned, at any size.

mod csv_text;
mod kernels_csv;
mod metrics_csv;
mod perfetto;
mod programs;

use std::io::{self, Write};
use std::ops::RangeInclusive;

use tegralens_protocol::kernel_names::Label;
use tegralens_protocol::{Decoder, Frame, MemoryLevel, Message, Metric, Operation, Period, ProcessTable, Sum};

use self::programs::{Program, Programs};
use crate::Store;
use crate::timeline::Runs;

/// What to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A row for each moment, and a column for each metric.
    MetricsCsv,
    /// A row for each kernel, copy, call and range.
    KernelsCsv,
    /// The JSON trace that Perfetto opens.
    Perfetto,
}

impl Format {
    /// Of its files.
    pub fn extension(self) -> &'static str {
        if self == Self::Perfetto { "json" } else { "csv" }
    }
}

/// What a row of work stands for.
#[derive(Clone, Copy)]
enum Basis<'a> {
    Single,
    /// With its weight.
    Sample(u32),
    /// One that a sum has already.
    CloseUp,
    Sum(&'a Sum),
}

struct Row<'a> {
    program: &'a Program,
    label: &'a Label,
    operation: &'a Operation,
    range_ns: RangeInclusive<i64>,
    correlation: Option<u32>,
    basis: Basis<'a>,
}

/// One format. It gets only what lies in the span, with times on the store's axis.
trait Sink {
    fn wall_clock(&mut self, _time_ns: i64, _wall_clock_ns: i64) {}

    fn reading(&mut self, _time_ns: i64, _metric: &Metric, _value: f64) -> io::Result<()> {
        Ok(())
    }

    fn work(&mut self, _row: &Row<'_>) -> io::Result<()> {
        Ok(())
    }

    fn period(&mut self, _program: &Program, _range_ns: &RangeInclusive<i64>, _period: &Period) -> io::Result<()> {
        Ok(())
    }

    fn processes(&mut self, _time_ns: i64, _table: &ProcessTable) -> io::Result<()> {
        Ok(())
    }

    fn cuda_memory(&mut self, _program: &Program, _time_ns: i64, _level: &MemoryLevel) -> io::Result<()> {
        Ok(())
    }

    /// Gives how many rows or events it has written.
    fn finish(&mut self) -> io::Result<u64>;
}

/// Give it all of a source's frames in order.
pub struct Export<'a> {
    format: Format,
    sink: Box<dyn Sink + 'a>,
    decoder: Decoder,
    programs: Programs,
    runs: Runs,
    run_id: Option<u64>,
    offset_ns: i64,
    range_ns: RangeInclusive<i64>,
}

impl<'a> Export<'a> {
    /// `store` has been filled from the same source. It is needed only for this call.
    pub fn new(
        format: Format,
        store: &Store,
        range_ns: RangeInclusive<i64>,
        output: impl Write + 'a,
    ) -> io::Result<Self> {
        let whole_ns = store.span_ns().unwrap_or(0..=0);
        let range_ns = *range_ns.start().max(whole_ns.start())..=*range_ns.end().min(whole_ns.end());
        let zero_ns = store.zero_ns().unwrap_or(0);
        let sink: Box<dyn Sink> = match format {
            Format::MetricsCsv => Box::new(metrics_csv::MetricsCsv::new(store, zero_ns, output)?),
            Format::KernelsCsv => Box::new(kernels_csv::KernelsCsv::new(zero_ns, output)?),
            Format::Perfetto => Box::new(perfetto::Perfetto::new(store, &range_ns, output)?),
        };
        let (decoder, programs) = Default::default();
        Ok(Self { format, sink, decoder, programs, runs: store.runs(), run_id: None, offset_ns: 0, range_ns })
    }

    /// What cannot be decoded is passed over: the store has counted it.
    pub fn take(&mut self, frame: &Frame) -> io::Result<()> {
        let Ok(decoded) = self.decoder.decode(frame) else { return Ok(()) };
        if let Message::Board(board) = &decoded.message {
            if self.run_id.replace(board.run_id).is_some_and(|earlier| earlier != board.run_id) {
                self.programs = Programs::default();
            }
            self.offset_ns = self.runs.offset_unless_over_by(board.run_id, i64::MIN).unwrap_or(self.offset_ns);
        }
        let Self { sink, programs, .. } = self;
        let on_axis = |board_ns: u64| board_ns as i64 + self.offset_ns;
        let within = |board_ns: u64| Some(on_axis(board_ns)).filter(|time_ns| self.range_ns.contains(time_ns));
        let has_work = self.format != Format::MetricsCsv;
        match decoded.message {
            Message::Board(board) => sink.wall_clock(on_axis(frame.time_ns()), board.wall_clock_ns),
            Message::Readings(batch) => {
                for reading in batch.readings {
                    if let Some((time_ns, value)) = within(reading.time_ns).zip(reading.value.ok()) {
                        sink.reading(time_ns, &batch.metrics[reading.metric], value)?;
                    }
                }
            }
            Message::Processes(table) => {
                within(frame.time_ns()).map_or(Ok(()), |time_ns| sink.processes(time_ns, &table))?
            }
            Message::Source(source) => programs.note(frame.source(), source),
            Message::CudaMemory(memory) => {
                for (time_ns, level) in memory.levels.iter().filter_map(|level| Some((within(level.time_ns)?, level))) {
                    sink.cuda_memory(programs.get(frame.source()), time_ns, level)?;
                }
            }
            // A table of metrics has their means, among the readings.
            Message::Counters(batch) if self.format == Format::Perfetto => {
                for column in &batch.columns {
                    let metric = Metric::new(format!("{}, each sample", column.metric.name), &column.metric.unit);
                    let mut values = batch.values(column).filter_map(|(time_ns, value)| within(time_ns).zip(value));
                    values.try_for_each(|(time_ns, value)| sink.reading(time_ns, &metric, value))?;
                }
            }
            Message::Activity(batch) if has_work => {
                let is_summed = frame.is_close_up() && programs.has_summed(frame);
                let mut labels = vec![None; batch.operations.len()];
                for span in batch.spans.iter().filter(|span| within(span.end_ns).is_some()) {
                    let operation = &batch.operations[span.operation];
                    let label = labels[span.operation].get_or_insert_with(|| programs.label(operation, batch.names));
                    let basis = match batch.weight {
                        _ if !operation.work.is_on_gpu() => Basis::Single,
                        _ if is_summed => Basis::CloseUp,
                        weight => weight.map_or(Basis::Single, Basis::Sample),
                    };
                    let (program, range_ns) =
                        (programs.get(frame.source()), on_axis(span.start_ns)..=on_axis(span.end_ns));
                    sink.work(&Row {
                        program,
                        label,
                        operation,
                        range_ns,
                        correlation: Some(span.correlation),
                        basis,
                    })?;
                }
            }
            Message::Digest(digest) if has_work => {
                for period in digest.periods.iter().filter(|period| within(period.to_ns).is_some()) {
                    let range_ns = on_axis(period.from_ns)..=on_axis(period.to_ns);
                    programs.note_summed(frame.source(), period);
                    sink.period(programs.get(frame.source()), &range_ns, period)?;
                    for sum in &period.sums {
                        let operation = &digest.operations[sum.operation as usize];
                        let (label, range_ns) = (&programs.label(operation, &digest.names), range_ns.clone());
                        let (program, basis) = (programs.get(frame.source()), Basis::Sum(sum));
                        sink.work(&Row { program, label, operation, range_ns, correlation: None, basis })?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Completes the output, and gives what it holds, such as `120 rows`.
    pub fn finish(mut self) -> io::Result<String> {
        /// In Excel and LibreOffice, with the heading.
        const SHEET_ROWS: u64 = 1 << 20;

        Ok(match (self.sink.finish()?, self.format) {
            (events, Format::Perfetto) => format!("{events} events, for ui.perfetto.dev"),
            (rows @ SHEET_ROWS.., _) => format!("{rows} rows, which is more than a spreadsheet opens"),
            (rows, _) => format!("{rows} rows"),
        })
    }
}

/// Without the rounding of a float: `decimals` is 9 for seconds, and 3 for microseconds.
fn decimal(nanoseconds: i64, decimals: u32) -> impl std::fmt::Display {
    let (sign, size, unit) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.unsigned_abs(), 10_u64.pow(decimals));
    std::fmt::from_fn(move |out| write!(out, "{sign}{}.{:02$}", size / unit, size % unit, decimals as usize))
}

/// As the report's JSON calls their lists.
fn kind_of(operation: &Operation) -> &'static str {
    use tegralens_protocol::Work;

    match operation.work {
        Work::Kernel { .. } => "kernel",
        Work::Copy { .. } | Work::Memset { .. } => "transfer",
        Work::Graph => "graph",
        Work::Call { .. } => "call",
        Work::Range { .. } => "range",
    }
}
