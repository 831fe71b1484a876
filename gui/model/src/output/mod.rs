//! Writes what a store holds for people and for other tools.

mod document;
pub(crate) mod export;
mod gates;
mod names;
pub(crate) mod report;

pub use document::Document;
pub use export::{Export, Format, Table};
pub use names::shorten;
pub use report::{FindingRow, Report};
