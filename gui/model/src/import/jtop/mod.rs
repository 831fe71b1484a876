//! Reads the CSV logs that jtop's logger writes: a row of headings, and then a row each second.

mod header;
mod remarks;
#[cfg(test)]
mod tests;
mod values;

use std::io::{self, BufRead, BufReader, Read};

use tegralens_common::rails;
use tegralens_common::text::{cut, printable};
use tegralens_protocol::{Board, metric};

use super::importer::{Bytes, Context, FrameReader, Importer, InputError, head, is_broken_gzip};
use super::logs::columns::{Column, Columns, Row, Value};
use super::logs::lines::{Ending, Lines};
use super::logs::timestamp::{self, Day, Timestamp};
use super::logs::{BUFFER_BYTES, LogReader, Sample, SampleReader};
use crate::clock::JTOP_LOG;
use header::{Header, Meaning};
use remarks::Notes;

/// The headings may follow a title, but must lie in this many bytes.
const HEAD_BYTES: usize = 16 << 10;

/// A clock is set back now and then. A log whose times go back this often, and in a tenth of its rows, was sorted anew.
const MAX_STEPS_BACK: u64 = 3;

/// jtop writes at most ten rows a second. Many more with one time have lost their seconds.
const MAX_ROWS_OF_ONE_TIME: u64 = 25;

pub(super) const IMPORTER: Importer = Importer { recognizes, open };

fn recognizes(start: &mut dyn Read) -> bool {
    let head = head(start, HEAD_BYTES);
    let mut lines = Lines::new(head.as_slice());
    while let Ok(Some(_)) = lines.advance() {
        if Header::find(&lines.line).is_some() {
            return true;
        }
    }
    false
}

fn open(bytes: Bytes, context: Context) -> Result<Box<dyn FrameReader>, InputError> {
    let mut rows = Rows::new(BufReader::with_capacity(BUFFER_BYTES, bytes));
    let no_rows = || InputError::Refused("it has jtop's headings, but no whole row below them. Log for longer".into());
    let first = rows.next_sample()?.ok_or_else(no_rows)?;
    Ok(Box::new(LogReader::new(rows, first, context.interval)?))
}

struct Rows<R> {
    lines: Lines<R>,
    header: Option<Header>,
    /// The meaning of each column. It is empty until the first row below the headings has been seen.
    meanings: Vec<Meaning>,
    /// The indexes of the metrics of the cores.
    cores: Vec<usize>,
    columns: Columns,
    last_stamp: Option<Timestamp>,
    rows: u64,
    steps_back: u64,
    rows_of_one_time: u64,
    notes: Notes,
}

impl<R: BufRead> Rows<R> {
    fn new(input: R) -> Self {
        let (header, meanings, cores, columns, last_stamp, rows, steps_back, rows_of_one_time, notes) =
            Default::default();
        let lines = Lines::new(input);
        Self { lines, header, meanings, cores, columns, last_stamp, rows, steps_back, rows_of_one_time, notes }
    }

    /// Returns the sample on the line that was just read, if it has one.
    fn take_line(&mut self, ending: Ending) -> io::Result<Option<Sample>> {
        let cells = self.header.as_ref().map(|header| header::cells(&self.lines.line, header.delimiter));
        let is_number = |cell: &String| values::decimal(cell).is_some();
        let Some((header, mut cells)) =
            self.header.as_ref().zip(cells).filter(|(_, cells)| cells.iter().any(is_number))
        else {
            // Logs that were appended to each other repeat their headings, and may differ in them.
            if let Some(header) = Header::find(&self.lines.line) {
                (self.header, self.meanings) = (Some(header), Vec::new());
            } else if self.header.is_some() && self.lines.line.first().is_some_and(u8::is_ascii_digit) {
                self.notes.broken_rows += 1;
            }
            return Ok(None);
        };
        let width = header.headings.iter().rposition(|heading| !heading.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < width || cells[width..].iter().any(|cell| !cell.is_empty()) {
            self.notes.broken_rows += 1;
            return Ok(None);
        }
        cells.truncate(width);
        if self.meanings.is_empty() {
            let ram = header.headings.iter().zip(&cells).find(|(heading, _)| heading.eq_ignore_ascii_case("RAM"));
            let release = header.release(ram.map(|(_, cell)| values::decimal(cell).is_some_and(|ram| ram <= 1.0)));
            self.meanings = header.meanings(release, &mut self.columns);
            self.cores = header.cores(&self.columns);
            self.notes.note_columns(header, release, &self.meanings);
        }
        // A number at the end of a line without a line end may lack its last digits.
        let is_last_doubtful =
            matches!(self.meanings[width - 1], Meaning::Metric(_, ref it) if *it != header::Reading::Switch);
        if ending == Ending::Cut && is_last_doubtful && cells.last().is_some_and(is_number) {
            cells.pop();
            self.notes.is_last_number_dropped = true;
        }
        self.sample(&cells)
    }

    fn sample(&mut self, cells: &[String]) -> io::Result<Option<Sample>> {
        let time = self.meanings.iter().zip(cells).find(|(meaning, _)| **meaning == Meaning::Time);
        let stamp = match time
            .map(|(_, cell)| (cell, Some(cell).filter(|it| it.is_ascii()).and_then(|it| timestamp::on_own_line(it))))
        {
            // A spreadsheet's row of sums or means has a word there.
            Some((cell, None)) if self.rows > 0 && cell.starts_with(char::is_alphabetic) => return Ok(None),
            Some((cell, None)) if self.rows == 0 && !cell.is_empty() => return Err(unreadable_time(cell)),
            Some((_, None)) => {
                self.notes.rows_without_time += 1;
                return Ok(None);
            }
            Some((cell, Some(stamp))) => Some(self.follow(stamp, cell)?),
            None => None,
        };
        self.rows += 1;
        let mut row = vec![Value::Absent; self.columns.metrics.len()];
        for (meaning, cell) in self.meanings.iter().zip(cells) {
            match meaning {
                Meaning::Metric(index, reading) => match values::parse(cell, reading) {
                    Some(value) => row[*index] = value,
                    None => self.notes.note_bad_cell(cell, &self.columns.metrics[*index].name),
                },
                Meaning::PowerMode => self.notes.note_power_mode(cell),
                Meaning::Time | Meaning::Redundant | Meaning::Faulty | Meaning::Unknown => {}
            }
        }
        self.add_up_cores(&mut row);
        self.mend_total_power(&mut row);
        Ok(Some(Sample { stamp, row }))
    }

    /// Checks that the times go on as a logger writes them.
    fn follow(&mut self, stamp: Timestamp, cell: &str) -> io::Result<Timestamp> {
        let order = |it: Timestamp| (if let Day::Dated(days) = it.day { days } else { 0 }, it.since_midnight_ns);
        let last = self.last_stamp.replace(stamp).map(order);
        self.steps_back += u64::from(last > Some(order(stamp)));
        self.rows_of_one_time = if last == Some(order(stamp)) { self.rows_of_one_time + 1 } else { 1 };
        if self.rows_of_one_time > MAX_ROWS_OF_ONE_TIME {
            return Err(unreadable_time(cell));
        }
        if self.steps_back >= MAX_STEPS_BACK.max(self.rows / 10) {
            return Err(io::Error::other(
                "its rows are not in the order of their times. Sort them by the column `time`",
            ));
        }
        // Python leaves out a fraction that is zero, and that time is as exact as the others.
        self.notes.has_fractions |= stamp.has_fraction;
        self.notes.has_no_date |= !matches!(stamp.day, Day::Dated(_));
        Ok(Timestamp { has_fraction: self.notes.has_fractions, ..stamp })
    }

    fn set(&mut self, row: &mut Row, column: Column<'_>, raw: i64) {
        if let Some(index) = self.columns.find_or_add(column) {
            row.resize(self.columns.metrics.len(), Value::Absent);
            row[index] = Value::Raw(raw);
        }
    }

    fn add_up_cores(&mut self, row: &mut Row) {
        let loads = || self.cores.iter().map(|&index| row[index]);
        let online: Vec<_> = loads().filter_map(Value::raw).collect();
        if !online.is_empty() && loads().all(|load| load != Value::Absent) {
            let count = online.len() as i64;
            self.set(row, Column::Load(metric::CPU_LOAD), (online.iter().sum::<i64>() * 1000 + count / 2) / count);
            self.set(row, Column::Count(metric::CPU_ONLINE), count);
        }
    }

    /// Where jtop knows no input rail it adds up all rails, also one that lies within another. This takes that out.
    fn mend_total_power(&mut self, row: &mut Row) -> Option<()> {
        let rail = |name: &str| row[self.columns.find(Column::Rail(name))?].raw();
        let metrics = self.columns.metrics.iter().zip(&*row);
        let with_total: i64 = metrics.filter(|(it, _)| it.unit == metric::WATTS).filter_map(|(_, it)| it.raw()).sum();
        let parts = rails::parts_of_total(|name| rail(name).is_some())?;
        let milliwatts = parts.iter().map(|name| rail(name)).sum::<Option<i64>>()?;
        if rail("total").is_some_and(|total| 2 * total == with_total) {
            self.set(row, Column::Rail("total"), milliwatts);
        }
        Some(())
    }
}

fn unreadable_time(cell: &str) -> io::Error {
    io::Error::other(format!(
        "its column `time` has “{}” where jtop writes a date and a time with seconds. Use the file as jtop wrote it, or \
         save that column as yyyy-mm-dd hh:mm:ss",
        printable(cut(cell, 64))
    ))
}

impl<R: BufRead + Send> SampleReader for Rows<R> {
    fn next_sample(&mut self) -> io::Result<Option<Sample>> {
        while !self.notes.is_gzip_broken {
            match self.lines.advance() {
                Ok(None) => break,
                Ok(Some(Ending::TooLong)) => self.notes.broken_rows += 1,
                Ok(Some(ending)) => {
                    if let Some(sample) = self.take_line(ending)? {
                        return Ok(Some(sample));
                    }
                }
                Err(error) if is_broken_gzip(&error) => self.notes.is_gzip_broken = true,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn columns(&self) -> &Columns {
        &self.columns
    }

    fn board(&self) -> Board {
        Board { name: JTOP_LOG.to_owned(), power_mode: self.notes.power_mode(), ..Board::default() }
    }

    fn remarks(&self) -> Vec<(String, bool)> {
        self.notes.remarks()
    }
}
