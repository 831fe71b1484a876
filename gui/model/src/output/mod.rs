//! Writes what a store holds for people and for other tools.

pub(crate) mod export;
pub(crate) mod report;

pub use export::{Export, Format};
pub use report::Report;
