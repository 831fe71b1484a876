//! A row for each moment at which something was read, and a column for each metric.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use tegralens_protocol::Metric;
use tegralens_protocol::text::natural_order;

use super::csv_text::Sheet;
use super::{Sink, decimal};
use crate::Store;

/// A slow sensor's reading follows those of its moment within a second, also at 200 Hz.
const WAITING_ROWS: usize = 256;

struct Moment {
    wall_clock_ns: Option<u64>,
    values: Vec<Option<f64>>,
}

pub(super) struct MetricsCsv<W: Write> {
    sheet: Sheet<W>,
    zero_ns: i64,
    columns: HashMap<String, usize>,
    /// What makes a time on the axis one on the wall clock, if the source has one.
    wall_offset_ns: Option<i64>,
    waiting: BTreeMap<i64, Moment>,
}

impl<W: Write> MetricsCsv<W> {
    pub(super) fn new(store: &Store, zero_ns: i64, output: W) -> io::Result<Self> {
        let mut names: Vec<_> = store.all_series().filter(|it| it.count() > 0).map(|it| it.name.as_str()).collect();
        names.sort_by_key(|name| natural_order(name));
        let sheet = Sheet::new(output, ["time_s", "wall_clock"].into_iter().chain(names.iter().copied()))?;
        let columns = names.into_iter().map(String::from).zip(0..).collect();
        Ok(Self { sheet, zero_ns, columns, wall_offset_ns: None, waiting: BTreeMap::new() })
    }

    fn write_all_but(&mut self, newest_rows: usize) -> io::Result<()> {
        while self.waiting.len() > newest_rows
            && let Some((time_ns, Moment { wall_clock_ns, values })) = self.waiting.pop_first()
        {
            // In the form that spreadsheets read as a time.
            let wall_clock = wall_clock_ns.map(|since_ns| {
                let time = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_nanos(since_ns));
                time.to_string().trim_end_matches('Z').replace('T', " ")
            });
            self.sheet.number(Some(decimal(time_ns - self.zero_ns, 9)))?;
            self.sheet.number(wall_clock)?;
            values.into_iter().try_for_each(|value| self.sheet.number(value))?;
            self.sheet.end_row()?;
        }
        Ok(())
    }
}

impl<W: Write> Sink for MetricsCsv<W> {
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
        self.write_all_but(0).and_then(|()| self.sheet.finish())
    }
}
