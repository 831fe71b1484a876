//! A row for each execution, or for each sum of a black box. `count` and `total_ns` add up to the report's.

use std::io::{self, Write};

use tegralens_protocol::Work;

use super::csv_writer::CsvWriter;
use super::sink::{Basis, ExportSink, Row, decimal, kind_of};
use super::time_column::TimeColumn;

const HEADINGS: &str = "start_s duration_ns count total_ns basis pid program kind name class device context stream thread \
                        correlation grid_x grid_y grid_z block_x block_y block_z registers shared_bytes bytes full_name \
                        layer thread_name at";

pub(super) struct KernelsCsv<W: Write> {
    csv_writer: CsvWriter<W>,
    zero_ns: i64,
    times: TimeColumn,
}

impl<W: Write> KernelsCsv<W> {
    pub(super) fn new(zero_ns: i64, times: TimeColumn, output: W) -> io::Result<Self> {
        Ok(Self { csv_writer: CsvWriter::new(output, HEADINGS.split(' '))?, zero_ns, times })
    }
}

impl<W: Write> ExportSink for KernelsCsv<W> {
    fn work(
        &mut self,
        Row { program, label, operation, range_ns, correlation, layer, thread_name, basis }: &Row<'_>,
    ) -> io::Result<()> {
        let (csv_writer, duration_ns) = (&mut self.csv_writer, range_ns.end().abs_diff(*range_ns.start()));
        let (word, count, sum) = match *basis {
            Basis::Single => ("single", 1, None),
            Basis::Sample(weight) => ("sample", weight.into(), None),
            Basis::Detail => ("close_up", 0, None),
            Basis::Sum(sum) => ("sum", sum.count, Some(sum)),
        };
        let (launch, bytes, thread) = match operation.work {
            Work::Kernel { launch, .. } => (Some(launch), None, None),
            Work::Copy { bytes, .. } | Work::Memset { bytes } => (None, Some(sum.map_or(bytes, |sum| sum.bytes)), None),
            Work::Call { thread, .. } | Work::Range { thread, .. } => (None, None, Some(thread)),
            Work::Graph => (None, None, None),
        };
        let class = launch.map_or("", |_| label.class().name());
        // The executions in a sum may differ in their shape and their stream, so those cells stay empty.
        let (launch, queue) =
            (launch.filter(|_| sum.is_none()), Some(operation.queue).filter(|_| sum.is_none() && thread.is_none()));

        csv_writer.number(Some(decimal(range_ns.start() - self.zero_ns, 9)))?;
        let total_ns = sum.map_or(duration_ns.saturating_mul(count), |sum| sum.total_ns);
        [sum.is_none().then_some(duration_ns), Some(count), Some(total_ns)]
            .into_iter()
            .try_for_each(|it| csv_writer.number(it))?;
        csv_writer.text(word)?;
        csv_writer.number(program.pid)?;
        [&program.name, kind_of(operation), &label.short, class]
            .into_iter()
            .try_for_each(|text| csv_writer.text(text))?;
        let is_cuda = operation.queue.opencl_device().is_none();
        let device = queue.map(|it| it.opencl_device().unwrap_or(it.device));
        let place =
            [device, queue.filter(|_| is_cuda).map(|it| it.context), queue.map(|it| it.stream), thread, *correlation];
        let shape = (0..6).map(|index| launch.map(|it| [it.grid, it.block][index / 3][index % 3]).filter(|&it| it > 0));
        let launch = launch.filter(|_| is_cuda);
        place
            .into_iter()
            .chain(shape)
            .chain([launch.map(|it| it.registers.into())])
            .try_for_each(|it| csv_writer.number(it))?;
        csv_writer.number(launch.map(|it| u64::from(it.static_shared_bytes) + u64::from(it.dynamic_shared_bytes)))?;
        csv_writer.number(bytes)?;
        [&label.full, *layer, thread_name.unwrap_or_default()]
            .into_iter()
            .try_for_each(|text| csv_writer.text(text))?;
        csv_writer.number(self.times.at(*range_ns.start()))?;
        csv_writer.end_row()
    }

    fn finish(&mut self) -> io::Result<u64> {
        self.csv_writer.finish()
    }
}
