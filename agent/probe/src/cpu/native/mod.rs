//! The files of machine code: each [`library`] has its tables for unwinding, and [`symbols`] names its addresses.

mod elf;
mod library;
mod names;
mod symbols;

pub(super) use library::{Library, Mapping, Table};
pub(super) use symbols::Symbols;
