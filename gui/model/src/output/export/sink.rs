//! What an export format must provide, and what the formats share.

use std::io;
use std::ops::RangeInclusive;

use tegralens_common::kernel_names::Label;
use tegralens_protocol::{CpuSamples, GpuTime, MemoryLevel, Metric, Operation, Period, ProcessTable, Sum};

use crate::import::decoded::DecodedFrame;

/// The program that some work belongs to.
#[derive(Default)]
pub(super) struct Program {
    /// The pid, or `None` if the wire frame that gave it was lost.
    pub(super) pid: Option<u32>,
    pub(super) name: String,
}

/// What a row of work stands for.
#[derive(Clone, Copy)]
pub(super) enum Basis<'a> {
    Single,
    /// One execution that stands for this many.
    Sample(u32),
    /// One execution that a sum has counted already.
    Detail,
    Sum(&'a Sum),
}

pub(super) struct Row<'a> {
    pub(super) program: &'a Program,
    pub(super) label: &'a Label,
    pub(super) operation: &'a Operation,
    pub(super) range_ns: RangeInclusive<i64>,
    pub(super) correlation: Option<u32>,
    /// The layers that it ran in, as one text, which is empty if there are none.
    pub(super) layer: &'a str,
    /// The name of the thread of a call or a range.
    pub(super) thread_name: Option<&'a str>,
    pub(super) basis: Basis<'a>,
    /// Rows with the same key differ only in their times and their correlation id.
    pub(super) key: Option<u64>,
}

/// Writes one format. It gets only what lies in the span, with times on the store's axis.
pub(super) trait ExportSink {
    /// Takes a wire frame as it is, or gives it back to be passed to the other methods.
    fn take_whole(&mut self, decoded: DecodedFrame) -> Option<DecodedFrame> {
        Some(decoded)
    }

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

    /// Takes the shares of the second that begins at a time.
    fn gpu_time(&mut self, _start_ns: i64, _time: &GpuTime) -> io::Result<()> {
        Ok(())
    }

    /// Takes samples whose times `offset_ns` turns into those of the axis.
    fn cpu_samples(&mut self, _program: &Program, _samples: &CpuSamples, _offset_ns: i64) -> io::Result<()> {
        Ok(())
    }

    fn cuda_memory(&mut self, _program: &Program, _time_ns: i64, _level: &MemoryLevel) -> io::Result<()> {
        Ok(())
    }

    /// Completes the output, and returns how many rows or events it has.
    fn finish(&mut self) -> io::Result<u64>;
}

/// Formats a time without the rounding of a float. `decimals` is 9 for seconds, and 3 for microseconds.
pub(super) fn decimal(nanoseconds: i64, decimals: u32) -> impl std::fmt::Display {
    let (sign, size, unit) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.unsigned_abs(), 10_u64.pow(decimals));
    std::fmt::from_fn(move |out| write!(out, "{sign}{}.{:02$}", size / unit, size % unit, decimals as usize))
}

/// Returns the word for an operation's sort, as the report's JSON names its lists.
pub(super) fn kind_of(operation: &Operation) -> &'static str {
    use tegralens_protocol::Work;

    match operation.work {
        Work::Kernel { .. } => "kernel",
        Work::Copy { .. } | Work::Memset { .. } => "transfer",
        Work::Graph => "graph",
        Work::Call { .. } => "call",
        Work::Range { .. } => "range",
    }
}
