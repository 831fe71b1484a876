//! Wraps the report's paragraphs.

use std::fmt;

use tegralens_common::text::{printable, wrapped};

pub(super) const COLUMNS: usize = 110;

pub(super) fn paragraph(out: &mut fmt::Formatter<'_>, lead: &str, text: &str) -> fmt::Result {
    writeln!(out, "{}", wrapped(lead, printable(text).split(' '), " ", COLUMNS))
}
