//! Recordings: MCAP files in which each message is a run of whole wire frames, unchanged. `docs/format.md` has the
//! layout.

mod chunk;

mod reader;

mod writer;

pub use reader::{Damage, OpenError, Reader};
pub use writer::Writer;

/// The MCAP profile that marks a recording. What follows the slash is the format's version.
const PROFILE: &str = "tegralens/1";

/// The encoding of the one channel. Unlike the profile it has a checksum, so a later format must change both.
const ENCODING: &str = "tegralens-frames";

/// Our chunks hold 1 MiB and one more wire frame. The margin is for files that other MCAP tools rewrote.
const MAX_RECORD_BYTES: usize = 16 << 20;
