//! Stacks of machine code: the [`mappings`] find and unwind each address's [`library`], and [`symbols`] names it.

mod elf;
mod library;
mod mappings;
mod names;
mod symbols;

pub(super) use library::Library;
pub(super) use mappings::Mappings;
pub(super) use symbols::Symbols;
