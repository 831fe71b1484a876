//! A row for each execution, or for each sum of a black box. `count` and `total_ns` add up to the report's.

use std::io;

use tegralens_protocol::Work;

use super::Writer;
use super::writer::{Cell, Column, Kind};
use crate::output::export::sink::{Basis, ExportSink, Row, kind_of};

/// The columns in which the executions of one operation differ.
const OWN_COLUMNS: [&str; 5] = ["start_s", "duration_ns", "total_ns", "correlation", "at"];

pub(super) fn columns() -> Vec<Column> {
    let mut columns = Column::list(&[
        ("start_s", Kind::ExactSeconds),
        ("duration_ns count total_ns", Kind::Integer),
        ("basis", Kind::Text),
        ("pid", Kind::Integer),
        ("program kind name class", Kind::Text),
        ("device context stream thread correlation", Kind::Integer),
        ("grid_x grid_y grid_z block_x block_y block_z registers shared_bytes bytes", Kind::Integer),
        ("full_name layer thread_name", Kind::Text),
        ("at", Kind::TimeOfDay),
    ]);
    columns.iter_mut().for_each(|column| column.repeats = !OWN_COLUMNS.contains(&column.name.as_str()));
    columns
}

pub(super) struct KernelsTable<'a>(pub(super) Writer<'a>);

impl ExportSink for KernelsTable<'_> {
    fn work(&mut self, row: &Row<'_>) -> io::Result<()> {
        let Row { program, label, operation, range_ns, correlation, layer, thread_name, basis, key } = row;
        let (word, count, sum) = match *basis {
            Basis::Single => ("single", 1, None),
            Basis::Sample(weight) => ("sample", weight.into(), None),
            Basis::Detail => ("close_up", 0, None),
            Basis::Sum(sum) => ("sum", sum.count, Some(sum)),
        };
        let duration_ns = range_ns.end().abs_diff(*range_ns.start());
        let (start, correlation) = (Cell::Integer(*range_ns.start()), Cell::integer(*correlation));
        let duration = Cell::integer(sum.is_none().then_some(duration_ns));
        let total = Cell::integer(Some(sum.map_or(duration_ns.saturating_mul(count), |sum| sum.total_ns)));
        if let Some(key) = *key
            && self.0.repeat(&[start, duration, total, correlation, start], key)?
        {
            return Ok(());
        }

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
        let shape = |index: usize| {
            Cell::integer(launch.map(|it| [it.grid, it.block][index / 3][index % 3]).filter(|&it| it > 0))
        };
        // Neither OpenCL nor an old trace of PyTorch gives a kernel's registers and shared memory.
        let resources = launch.filter(|launch| launch.registers > 0);
        let cells = [
            start,
            duration,
            Cell::integer(Some(count)),
            total,
            Cell::Text(word),
            Cell::integer(program.pid),
            Cell::text(&program.name),
            Cell::Text(kind_of(operation)),
            Cell::text(&label.short),
            Cell::text(class),
            Cell::integer(queue.map(|it| it.opencl_device().unwrap_or(it.device))),
            Cell::integer(queue.filter(|it| it.opencl_device().is_none()).map(|it| it.context)),
            Cell::integer(queue.map(|it| it.stream)),
            Cell::integer(thread),
            correlation,
            shape(0),
            shape(1),
            shape(2),
            shape(3),
            shape(4),
            shape(5),
            Cell::integer(resources.map(|it| it.registers)),
            Cell::integer(resources.map(|it| u64::from(it.static_shared_bytes) + u64::from(it.dynamic_shared_bytes))),
            Cell::integer(bytes),
            Cell::text(&label.full),
            Cell::text(layer),
            Cell::text(thread_name.unwrap_or_default()),
            start,
        ];
        self.0.row(&cells, *key)
    }

    fn finish(&mut self) -> io::Result<u64> {
        self.0.finish()
    }
}
