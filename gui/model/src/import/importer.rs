//! What a file format must provide to be opened.

use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tegralens_protocol::Frame;
use tegralens_protocol::recording::{Damage, OpenError};

use super::progress::Progress;

/// A file's content, after any gzip has been unpacked.
pub(super) type Bytes = Box<dyn Read + Send>;

/// What an importer may know beside a file's content.
#[derive(Default)]
pub struct Context {
    /// The time between samples that have no times of their own.
    pub interval: Option<Duration>,
    /// Where the same content lies as a regular file, for a format that is not read from start to end.
    pub path: Option<PathBuf>,
    /// The bytes that are read count towards this already. An importer adds what it does besides.
    pub progress: Arc<Progress>,
}

/// Opens a file. The window waits for this, so all long work belongs into [`FrameReader::next_frame`].
type Open = fn(Bytes, Context) -> Result<Box<dyn FrameReader>, InputError>;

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

    /// Whether it is another tool's trace.
    fn is_trace(&self) -> bool {
        false
    }

    /// Returns a trace's span in nanoseconds since 1970, once its first wire frame has been read and if it has one.
    fn unix_span_ns(&self) -> Option<RangeInclusive<i64>> {
        None
    }
}

/// Returns the first bytes of a file, or all of a shorter one.
pub(super) fn head(start: &mut dyn Read, length_bytes: usize) -> Vec<u8> {
    let mut head = Vec::new();
    // The error comes again when the file is opened.
    drop(start.take(length_bytes as u64).read_to_end(&mut head));
    head
}

/// Whether an error says that a gzip stream is cut or damaged. What came before it is still of use.
pub(super) fn is_broken_gzip(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidInput)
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
        "it is not a tegralens recording, a trace of PyTorch, an SQLite export of Nsight Systems or a jtop log, and no \
         tegrastats sample was found in it. Make one with `tegralens record`, or with `tegrastats --logfile FILE` on the \
         board"
    )]
    Unknown,
    /// It is of a known kind that cannot be read as it is. The text names the cause and the fix.
    #[error("{0}")]
    Refused(String),
    /// It is a log of which nothing can be used.
    #[error(
        "its tegrastats samples are all cut: each needs its list of CPU cores and a line end. If the last line is whole, \
         add a line end"
    )]
    OnlyCutSamples,
}
