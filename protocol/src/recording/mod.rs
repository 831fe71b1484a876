//! Recordings: MCAP files in which each message is a run of whole frames, unchanged.

mod reader;
mod writer;

pub use reader::{Damage, OpenError, Reader};
pub use writer::Writer;

/// The MCAP profile that marks a recording. What follows the slash is the format's version.
const PROFILE: &str = "tegralens/1";
