//! Turns what the program does into wire frames, whichever API it came through.
//!
//! The program's own threads only leave entries in the [`inbox`] or in [`allocations`]. The [`collector`] encodes them.

pub(crate) mod allocations;
pub(crate) mod collector;
pub(crate) mod execution;
mod graphs;
pub(crate) mod inbox;
pub(crate) mod launch_labels;
pub(crate) mod launchers;
pub(crate) mod node_labels;
pub(crate) mod open_ranges;
pub(crate) mod ranges;
pub(crate) mod registered_names;
pub(crate) mod sampling;
mod started_ranges;
pub(crate) mod thread_names;
