//! Rows of CSV in which a name from a board or a program stays text.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use tegralens_protocol::text::printable;

pub(super) struct Sheet<W: Write> {
    writer: csv::Writer<W>,
    cell: String,
    rows: u64,
}

impl<W: Write> Sheet<W> {
    pub(super) fn new<'a>(output: W, headings: impl IntoIterator<Item = &'a str>) -> io::Result<Self> {
        let mut writer = csv::WriterBuilder::new().buffer_capacity(64 << 10).from_writer(output);
        writer.write_record(headings.into_iter().map(inert))?;
        Ok(Self { writer, cell: String::new(), rows: 0 })
    }

    /// What is absent is an empty cell.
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

    /// Gives how many rows follow the headings.
    pub(super) fn finish(&mut self) -> io::Result<u64> {
        self.writer.flush().map(|()| self.rows)
    }
}

fn starts_formula(text: &str) -> bool {
    text.trim_start_matches(|it: char| it.is_whitespace() || it == '"')
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// An apostrophe goes before what a spreadsheet would run, also after a semicolon, where many locales start a cell.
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
        let mut sheet = Sheet::new(&mut output, ["@name"]).unwrap();
        for name in ["=1+1", " -2", "\t+3", "a;=b;c", "f<a, \"b\">", "one\n=two", "a-b"] {
            sheet.text(name).and_then(|()| sheet.end_row()).unwrap();
        }
        assert_eq!(sheet.finish().unwrap(), 7);
        drop(sheet);
        let expected = ["'@name", "'=1+1", "' -2", "\\t+3", "a;'=b;c", "\"f<a, \"\"b\"\">\"", "one\\n=two", "a-b", ""];
        assert_eq!(String::from_utf8(output).unwrap(), expected.join("\n"));
    }
}
