//! Opens a file with the importer for its format, which is told by the content and not by the name.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;
use jiff::tz::TimeZone;
use tegralens_protocol::Frame;
use tegralens_protocol::recording::Damage;

use super::IMPORTERS;
use super::importer::{Bytes, Context, FrameReader, InputError};
use super::joined::{Joined, LogFile};

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// An open file. It is read once, from start to end, so a pipe will do.
pub struct Input {
    reader: Box<dyn FrameReader>,
    is_gzipped: bool,
}

impl Input {
    /// Opens a file.
    pub fn new(file: impl Read + Send + 'static, mut context: Context) -> Result<Self, InputError> {
        let (mut magic, mut rest) = (Vec::new(), file);
        rest.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        let is_gzipped = magic == GZIP_MAGIC;
        context.path.take_if(|_| is_gzipped);
        let file = Cursor::new(magic).chain(rest);
        let mut bytes: Bytes = if is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };

        for importer in IMPORTERS {
            let mut lookahead = Lookahead { input: bytes, seen: Vec::new(), error: None };
            let is_recognized = (importer.recognizes)(&mut lookahead);
            bytes = lookahead.rewind();
            if is_recognized {
                return Ok(Self { reader: (importer.open)(bytes, context)?, is_gzipped });
            }
        }
        Err(InputError::Unknown)
    }

    /// Adds the readings of the one of `logs` that covers this trace's time. `zone` is that of the logs' own times.
    pub fn with_logs(self, logs: Vec<(String, Self)>, zone: Option<TimeZone>) -> Result<Self, InputError> {
        let logs = logs.into_iter().map(|(name, input)| LogFile { name, reader: input.reader }).collect();
        Ok(Self { reader: Box::new(Joined::new(self.reader, logs, zone)?), ..self })
    }

    /// Returns the next wire frame that is intact.
    pub fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        self.reader.next_frame()
    }

    /// Returns what was wrong with the file. It is final once all wire frames have been read.
    pub fn damage(&self) -> Damage {
        self.reader.recording_damage().unwrap_or_default()
    }

    /// Whether a recording may take the file's place without changing what it is.
    pub fn is_plain_recording(&self) -> bool {
        self.reader.recording_damage().is_some() && !self.is_gzipped
    }
}

/// Keeps what is read of a file's start, so that it can be read again.
///
/// An error looks like the end of the file, and comes again after the rewind. What lies before it is still of use.
struct Lookahead {
    input: Bytes,
    seen: Vec<u8>,
    error: Option<io::Error>,
}

impl Lookahead {
    fn rewind(self) -> Bytes {
        Box::new(Cursor::new(self.seen).chain(DeferredError(self.error)).chain(self.input))
    }
}

impl Read for Lookahead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.error.is_some() {
            return Ok(0);
        }
        let bytes = self.input.read(buffer).unwrap_or_else(|error| {
            self.error = Some(error);
            0
        });
        self.seen.extend_from_slice(&buffer[..bytes]);
        Ok(bytes)
    }
}

/// A reader without content that fails once, if it has an error.
struct DeferredError(Option<io::Error>);

impl Read for DeferredError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}
