//! Writes rows of CSV in which a name from a board or a program stays text.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use tegralens_common::text::printable;

pub(super) struct CsvWriter<W: Write> {
    writer: csv::Writer<W>,
    cell: String,
    rows: u64,
}

impl<W: Write> CsvWriter<W> {
    pub(super) fn new<'a>(output: W, headings: impl IntoIterator<Item = &'a str>) -> io::Result<Self> {
        let mut writer = csv::WriterBuilder::new().buffer_capacity(64 << 10).from_writer(output);
        writer.write_record(headings.into_iter().map(inert))?;
        Ok(Self { writer, cell: String::new(), rows: 0 })
    }

    /// Writes a number. A value that is absent becomes an empty cell.
    pub(super) fn number(&mut self, value: Option<impl Display>) -> io::Result<()> {
        self.cell.clear();
        value.map(|value| write!(self.cell, "{value}")).transpose().map_err(io::Error::other)?;
        Ok(self.writer.write_field(&self.cell)?)
    }

    pub(super) fn text(&mut self, text: &str) -> io::Result<()> {
        let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b';';
        let is_inert = !starts_formula(text) && text.bytes().fold(true, |all, byte| all & is_plain(byte));
        Ok(if is_inert { self.writer.write_field(text) } else { self.writer.write_field(inert(text)) }?)
    }

    pub(super) fn end_row(&mut self) -> io::Result<()> {
        self.rows += 1;
        Ok(self.writer.write_record(None::<&[u8]>)?)
    }

    /// Flushes the output, and returns how many rows follow the headings.
    pub(super) fn finish(&mut self) -> io::Result<u64> {
        self.writer.flush().map(|()| self.rows)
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
        let mut csv_writer = CsvWriter::new(&mut output, ["@name"]).unwrap();
        for name in ["=1+1", " -2", "\t+3", "a;=b;c", "f<a, \"b\">", "one\n=two", "a-b"] {
            csv_writer.text(name).and_then(|()| csv_writer.end_row()).unwrap();
        }
        assert_eq!(csv_writer.finish().unwrap(), 7);
        drop(csv_writer);
        let expected = ["'@name", "'=1+1", "' -2", "\\t+3", "a;'=b;c", "\"f<a, \"\"b\"\">\"", "one\\n=two", "a-b", ""];
        assert_eq!(String::from_utf8(output).unwrap(), expected.join("\n"));
    }
}
