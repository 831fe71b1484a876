//! A row for each moment at which something was read, and a column for each metric.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use tegralens_common::text::natural_order;
use tegralens_protocol::Metric;

use super::csv_writer::CsvWriter;
use super::sink::{ExportSink, decimal};
use super::time_column::TimeColumn;
use crate::store::Store;

/// Rows are held back for a slow sensor's reading, which follows those of its moment within a second, also at 200 Hz.
const WAITING_ROWS: usize = 256;

pub(super) struct MetricsCsv<W: Write> {
    csv_writer: CsvWriter<W>,
    zero_ns: i64,
    columns: HashMap<String, usize>,
    times: TimeColumn,
    waiting: BTreeMap<i64, Vec<Option<f64>>>,
}

impl<W: Write> MetricsCsv<W> {
    pub(super) fn new(store: &Store, zero_ns: i64, output: W) -> io::Result<Self> {
        let mut names: Vec<_> = store.all_series().filter(|it| it.count() > 0).map(|it| it.name.as_str()).collect();
        names.sort_by_key(|name| natural_order(name));
        let csv_writer =
            CsvWriter::new(output, ["time_s", "wall_clock"].into_iter().chain(names.iter().copied()).chain(["at"]))?;
        let columns = names.into_iter().map(String::from).zip(0..).collect();
        Ok(Self { csv_writer, zero_ns, columns, times: TimeColumn::new(store.clock()), waiting: BTreeMap::new() })
    }

    fn write_all_but(&mut self, newest_rows: usize) -> io::Result<()> {
        while self.waiting.len() > newest_rows
            && let Some((time_ns, values)) = self.waiting.pop_first()
        {
            self.csv_writer.number(Some(decimal(time_ns - self.zero_ns, 9)))?;
            self.csv_writer.number(self.times.for_spreadsheets(time_ns))?;
            values.into_iter().try_for_each(|value| self.csv_writer.number(value))?;
            self.csv_writer.number(self.times.at(time_ns))?;
            self.csv_writer.end_row()?;
        }
        Ok(())
    }
}

impl<W: Write> ExportSink for MetricsCsv<W> {
    fn reading(&mut self, time_ns: i64, metric: &Metric, value: f64) -> io::Result<()> {
        let Some(&column) = self.columns.get(&metric.name) else { return Ok(()) };
        self.waiting.entry(time_ns).or_insert_with(|| vec![None; self.columns.len()])[column] = Some(value);
        self.write_all_but(WAITING_ROWS)
    }

    fn finish(&mut self) -> io::Result<u64> {
        self.write_all_but(0).and_then(|()| self.csv_writer.finish())
    }
}
