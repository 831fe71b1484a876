//! Python's stacks, read from the interpreter's memory while it runs. No Python function is called and the GIL is never
//! taken. Only the names, files and lines of functions are read, and no variable.

mod code;
mod interpreter;
mod layout;
mod lines;

pub(super) use interpreter::Interpreter;
