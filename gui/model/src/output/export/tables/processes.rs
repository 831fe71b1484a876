//! A row for each process at each moment at which the agent listed it.

use std::io;

use tegralens_protocol::{GpuTime, Process, ProcessTable};

use super::Writer;
use super::writer::{Cell, Column, Kind};
use crate::output::export::sink::ExportSink;

pub(super) fn columns() -> Vec<Column> {
    Column::list(&[
        ("time_s", Kind::Seconds),
        ("pid", Kind::Integer),
        ("name user container ros_node command", Kind::Text),
        ("gpu_bytes cpu_bytes mapped_bytes", Kind::Integer),
        ("cpu_percent gpu_percent", Kind::Float),
        ("at", Kind::TimeOfDay),
    ])
}

pub(super) struct ProcessesTable<'a> {
    writer: Writer<'a>,
    /// The newest shares of the GPU's time, and when they are too old to stand beside a table.
    shares: Option<(GpuTime, i64)>,
}

impl<'a> ProcessesTable<'a> {
    pub(super) fn new(writer: Writer<'a>) -> Self {
        Self { writer, shares: None }
    }
}

impl ExportSink for ProcessesTable<'_> {
    fn gpu_time(&mut self, start_ns: i64, time: &GpuTime) -> io::Result<()> {
        // The next shares are due one length after the end of these.
        self.shares = Some((time.clone(), start_ns.saturating_add((time.length_ns as i64 / 2).saturating_mul(5))));
        Ok(())
    }

    fn processes(&mut self, time_ns: i64, table: &ProcessTable) -> io::Result<()> {
        let shares = self.shares.as_ref().filter(|(_, until_ns)| time_ns <= *until_ns).map(|(shares, _)| shares);
        for Process { pid, name, details, usage, .. } in &table.processes {
            let [user, container, ros_node, command] =
                [&details.user, &details.container, &details.ros_node, &details.command]
                    .map(|text| Cell::text(text.as_deref().unwrap_or_default()));
            let cells = [
                Cell::Integer(time_ns),
                Cell::integer(Some(*pid)),
                Cell::text(name),
                user,
                container,
                ros_node,
                command,
                Cell::integer(usage.gpu_bytes),
                Cell::integer(usage.cpu_bytes),
                Cell::integer(usage.mapped_bytes),
                Cell::float(usage.cpu_load_permille.map(|permille| f64::from(permille) / 10.0)),
                Cell::float(shares.map(|shares| f64::from(shares.permille_of(*pid)) / 10.0)),
                Cell::Integer(time_ns),
            ];
            self.writer.row(&cells, None)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<u64> {
        self.writer.finish()
    }
}
