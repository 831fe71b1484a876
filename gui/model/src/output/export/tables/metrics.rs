//! A row for each moment at which something was read, and a column for each metric.

use std::io;

use tegralens_protocol::Metric;

use super::Writer;
use super::writer::{Cell, Column, Kind};
use crate::index::Series;
use crate::output::export::moments::{Moment, Moments};
use crate::output::export::sink::ExportSink;
use crate::store::Store;

pub(super) struct MetricsTable<'a> {
    writer: Writer<'a>,
    moments: Moments,
}

impl<'a> MetricsTable<'a> {
    pub(super) fn new(store: &Store, open: impl FnOnce(&[Column]) -> io::Result<Writer<'a>>) -> io::Result<Self> {
        let (moments, metrics) = Moments::new(store);
        let of_metric = |it: &Series| Column { unit: Some(it.unit.clone()), ..Column::new(&it.name, Kind::Float) };
        let mut columns = Column::list(&[("time_s", Kind::Seconds), ("wall_clock", Kind::SpreadsheetTime)]);
        columns.extend(metrics.into_iter().map(of_metric).chain([Column::new("at", Kind::TimeOfDay)]));
        Ok(Self { writer: open(&columns)?, moments })
    }

    fn write(&mut self, (time_ns, values): Moment) -> io::Result<()> {
        let time = Cell::Integer(time_ns);
        let cells = [time; 2].into_iter().chain(values.into_iter().map(Cell::float)).chain([time]);
        self.writer.row(&Vec::from_iter(cells), None)
    }
}

impl ExportSink for MetricsTable<'_> {
    fn reading(&mut self, time_ns: i64, metric: &Metric, value: f64) -> io::Result<()> {
        self.moments.add(time_ns, &metric.name, value).map_or(Ok(()), |moment| self.write(moment))
    }

    fn finish(&mut self) -> io::Result<u64> {
        while let Some(moment) = self.moments.pop() {
            self.write(moment)?;
        }
        self.writer.finish()
    }
}
