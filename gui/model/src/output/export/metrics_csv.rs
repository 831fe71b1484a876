//! A row for each moment at which something was read, and a column for each metric.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use jiff::Timestamp;
use tegralens_common::text::natural_order;
use tegralens_protocol::Metric;

use super::csv_writer::CsvWriter;
use super::sink::{ExportSink, decimal};
use crate::store::Store;

/// Rows are held back for a slow sensor's reading, which follows those of its moment within a second, also at 200 Hz.
const WAITING_ROWS: usize = 256;

struct Moment {
    wall_clock_ns: Option<u64>,
    values: Vec<Option<f64>>,
}

pub(super) struct MetricsCsv<W: Write> {
    csv_writer: CsvWriter<W>,
    zero_ns: i64,
    columns: HashMap<String, usize>,
    /// What turns a time on the axis into one on the wall clock, if the source has a wall clock.
    wall_offset_ns: Option<i64>,
    waiting: BTreeMap<i64, Moment>,
}

impl<W: Write> MetricsCsv<W> {
    pub(super) fn new(store: &Store, zero_ns: i64, output: W) -> io::Result<Self> {
        let mut names: Vec<_> = store.all_series().filter(|it| it.count() > 0).map(|it| it.name.as_str()).collect();
        names.sort_by_key(|name| natural_order(name));
        let csv_writer = CsvWriter::new(output, ["time_s", "wall_clock"].into_iter().chain(names.iter().copied()))?;
        let columns = names.into_iter().map(String::from).zip(0..).collect();
        Ok(Self { csv_writer, zero_ns, columns, wall_offset_ns: None, waiting: BTreeMap::new() })
    }

    fn write_all_but(&mut self, newest_rows: usize) -> io::Result<()> {
        while self.waiting.len() > newest_rows
            && let Some((time_ns, Moment { wall_clock_ns, values })) = self.waiting.pop_first()
        {
            // Spreadsheets read this form as a time.
            let wall_clock = wall_clock_ns.and_then(|since_ns| Timestamp::from_nanosecond(since_ns.into()).ok());
            let wall_clock = wall_clock.map(|time| time.strftime("%Y-%m-%d %H:%M:%S%.3f"));
            self.csv_writer.number(Some(decimal(time_ns - self.zero_ns, 9)))?;
            self.csv_writer.number(wall_clock)?;
            values.into_iter().try_for_each(|value| self.csv_writer.number(value))?;
            self.csv_writer.end_row()?;
        }
        Ok(())
    }
}

impl<W: Write> ExportSink for MetricsCsv<W> {
    fn wall_clock(&mut self, time_ns: i64, wall_clock_ns: i64) {
        self.wall_offset_ns = wall_clock_ns.checked_sub(time_ns).filter(|_| wall_clock_ns != 0);
    }

    fn reading(&mut self, time_ns: i64, metric: &Metric, value: f64) -> io::Result<()> {
        let Some(&column) = self.columns.get(&metric.name) else { return Ok(()) };
        let moment = self.waiting.entry(time_ns).or_insert_with(|| Moment {
            wall_clock_ns: self.wall_offset_ns.and_then(|offset_ns| time_ns.checked_add(offset_ns)?.try_into().ok()),
            values: vec![None; self.columns.len()],
        });
        moment.values[column] = Some(value);
        self.write_all_but(WAITING_ROWS)
    }

    fn finish(&mut self) -> io::Result<u64> {
        self.write_all_but(0).and_then(|()| self.csv_writer.finish())
    }
}
