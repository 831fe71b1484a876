//! What a table is made of, whichever format it is written in.

use std::io;

/// What the cells of a column hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Integer,
    Float,
    Text,
    Flag,
    /// A moment of the axis, as the seconds since the beginning.
    Seconds,
    /// The same in CSV. Parquet has it in nanoseconds, since a float would double the size of a table of kernels.
    ExactSeconds,
    /// A moment of the axis, as its time of day.
    TimeOfDay,
    /// The same in the form that spreadsheets read. Parquet has no need of it.
    SpreadsheetTime,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "other-formats"), allow(dead_code, reason = "only Parquet has units and repeats"))]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) unit: Option<String>,
    /// Whether many rows have the same cells in all such columns, as the executions of one operation have.
    pub(super) repeats: bool,
}

impl Column {
    /// Makes a column whose unit is in its name, if it has one.
    pub(super) fn new(name: &str, kind: Kind) -> Self {
        const UNITS: [(&str, &str); 8] = [
            ("_per_s", "per_second"),
            ("_s", "seconds"),
            ("_ns", "nanoseconds"),
            ("bytes", "bytes"),
            ("_percent", "percent"),
            ("_j", "joules"),
            ("_j_per_token", "joules"),
            ("_j_per_step", "joules"),
        ];

        let unit = UNITS.iter().find(|(end, _)| name.ends_with(end)).map(|(_, unit)| (*unit).to_owned());
        Self { name: name.to_owned(), kind, unit, repeats: kind == Kind::Text }
    }

    /// Makes the columns of some lists of names, each with spaces between them.
    pub(super) fn list(groups: &[(&str, Kind)]) -> Vec<Self> {
        groups.iter().flat_map(|&(names, kind)| names.split(' ').map(move |name| Self::new(name, kind))).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell<'a> {
    Absent,
    /// A whole number, or a moment of the axis.
    Integer(i64),
    Float(f64),
    Text(&'a str),
    Flag(bool),
}

impl<'a> Cell<'a> {
    pub(super) fn integer(value: Option<impl TryInto<i64>>) -> Self {
        value.map_or(Self::Absent, |value| Self::Integer(value.try_into().unwrap_or(i64::MAX)))
    }

    pub(super) fn float(value: Option<f64>) -> Self {
        value.map_or(Self::Absent, Self::Float)
    }

    /// An empty text is absent.
    pub(super) fn text(value: &'a str) -> Self {
        if value.is_empty() { Self::Absent } else { Self::Text(value) }
    }
}

/// Writes the rows of a table.
pub(super) trait TableWriter {
    /// Writes a row. Rows with the same `key` have the same cells in the columns that repeat.
    fn row(&mut self, cells: &[Cell<'_>], key: Option<u64>) -> io::Result<()>;

    /// Writes a row from only the cells that do not repeat, if it knows the others by their key. Returns whether it did.
    fn repeat(&mut self, _own_cells: &[Cell<'_>], _key: u64) -> io::Result<bool> {
        Ok(false)
    }

    /// Completes the output, and returns how many rows it has.
    fn finish(&mut self) -> io::Result<u64>;
}
