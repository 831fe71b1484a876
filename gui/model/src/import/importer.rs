//! What a file format must provide to be opened.

use std::io::{self, Read};
use std::time::Duration;

use tegralens_protocol::Frame;
use tegralens_protocol::recording::{Damage, OpenError};

/// A file's content, after any gzip has been unpacked.
pub(super) type Bytes = Box<dyn Read + Send>;

/// Opens a file. The duration is the time between samples that have no times of their own.
type Open = fn(Bytes, Option<Duration>) -> Result<Box<dyn FrameReader>, InputError>;

/// One file format.
pub(super) struct Importer {
    /// Whether a file is of this format. It reads as much of the start as it needs, and `open` gets that again.
    pub(super) recognizes: fn(&mut dyn Read) -> bool,
    pub(super) open: Open,
}

/// An open file, as the wire frames that an agent would have sent.
pub(super) trait FrameReader: Send {
    /// Returns the next wire frame that is intact, or `None` at the end of the file.
    fn next_frame(&mut self) -> io::Result<Option<Frame>>;

    /// Returns the damage of a recording. Other formats report what they skipped in `Remark` wire frames.
    fn recording_damage(&self) -> Option<Damage> {
        None
    }
}

/// Why nothing at all can be read from a file.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    /// The file cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is an MCAP file that is not for this release.
    #[error(transparent)]
    Recording(OpenError),
    /// It is something else.
    #[error(
        "it is not a tegralens recording, and no tegrastats sample was found in it. Make one with `tegralens record`, \
         or with `tegrastats --logfile FILE` on the board"
    )]
    Neither,
    /// It is a log of which nothing can be used.
    #[error(
        "its tegrastats samples are all cut: each needs its list of CPU cores and a line end. If the last line is whole, \
         add a line end"
    )]
    OnlyCutSamples,
}
