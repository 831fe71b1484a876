//! Writes rows of CSV in which a name from a board or a program stays text.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use tegralens_common::text::printable;

use super::time_column::TimeColumn;
use super::writer::{Cell, Column, Kind, TableWriter};
use crate::output::export::sink::decimal;
use crate::store::Store;

pub(super) struct CsvWriter<W: Write> {
    cells: CellWriter<W>,
    kinds: Vec<Kind>,
    zero_ns: i64,
    times: TimeColumn,
    rows: u64,
}

impl<W: Write> CsvWriter<W> {
    pub(super) fn new(output: W, columns: &[Column], store: &Store) -> io::Result<Self> {
        let mut writer = csv::WriterBuilder::new().buffer_capacity(64 << 10).from_writer(output);
        writer.write_record(columns.iter().map(|column| inert(&column.name)))?;
        Ok(Self {
            cells: CellWriter { writer, cell: String::new() },
            kinds: columns.iter().map(|column| column.kind).collect(),
            zero_ns: store.zero_ns().unwrap_or(0),
            times: TimeColumn::new(store.clock()),
            rows: 0,
        })
    }
}

impl<W: Write> TableWriter for CsvWriter<W> {
    fn row(&mut self, cells: &[Cell<'_>], _: Option<u64>) -> io::Result<()> {
        let out = &mut self.cells;
        for (cell, kind) in cells.iter().zip(&self.kinds) {
            match (*cell, kind) {
                (Cell::Absent, _) => out.text(""),
                (Cell::Integer(time_ns), Kind::Seconds | Kind::ExactSeconds) => {
                    out.number(Some(decimal(time_ns - self.zero_ns, 9)))
                }
                (Cell::Integer(time_ns), Kind::TimeOfDay) => out.number(self.times.at(time_ns)),
                (Cell::Integer(time_ns), Kind::SpreadsheetTime) => out.number(self.times.for_spreadsheets(time_ns)),
                (Cell::Integer(value), _) => out.number(Some(value)),
                (Cell::Float(value), _) => out.number(Some(value)),
                (Cell::Flag(value), _) => out.number(Some(value)),
                (Cell::Text(text), _) => out.text(text),
            }?;
        }
        self.rows += 1;
        Ok(out.writer.write_record(None::<&[u8]>)?)
    }

    fn finish(&mut self) -> io::Result<u64> {
        self.cells.writer.flush().map(|()| self.rows)
    }
}

struct CellWriter<W: Write> {
    writer: csv::Writer<W>,
    cell: String,
}

impl<W: Write> CellWriter<W> {
    /// Writes a number. A value that is absent becomes an empty cell.
    fn number(&mut self, value: Option<impl Display>) -> io::Result<()> {
        self.cell.clear();
        value.map(|value| write!(self.cell, "{value}")).transpose().map_err(io::Error::other)?;
        Ok(self.writer.write_field(&self.cell)?)
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b';';
        let is_inert = !starts_formula(text) && text.bytes().fold(true, |all, byte| all & is_plain(byte));
        Ok(if is_inert { self.writer.write_field(text) } else { self.writer.write_field(inert(text)) }?)
    }
}

fn starts_formula(text: &str) -> bool {
    text.trim_start_matches(|it: char| it.is_whitespace() || it == '"')
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// Puts an apostrophe before what a spreadsheet would run. It does so after a semicolon too, where many locales start a
/// cell.
fn inert(text: &str) -> String {
    let part = |part: &str| if starts_formula(part) { format!("'{part}") } else { part.to_owned() };
    printable(text).split(';').map(part).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_a_formula_or_a_second_cell() {
        let mut output = Vec::new();
        let mut csv_writer =
            CsvWriter::new(&mut output, &[Column::new("@name", Kind::Text)], &Store::default()).unwrap();
        for name in ["=1+1", " -2", "\t+3", "a;=b;c", "f<a, \"b\">", "one\n=two", "a-b"] {
            csv_writer.row(&[Cell::Text(name)], None).unwrap();
        }
        assert_eq!(csv_writer.finish().unwrap(), 7);
        drop(csv_writer);
        let expected = ["'@name", "'=1+1", "' -2", "\\t+3", "a;'=b;c", "\"f<a, \"\"b\"\">\"", "one\\n=two", "a-b", ""];
        assert_eq!(String::from_utf8(output).unwrap(), expected.join("\n"));
    }
}
