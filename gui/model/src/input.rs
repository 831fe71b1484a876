//! A file as a source of frames: a recording or a tegrastats log, told apart by what it holds and not by its name.

use std::io::{self, BufReader, Cursor, Read};
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use tegralens_protocol::Frame;
use tegralens_protocol::recording::{Damage, OpenError, Reader};

use crate::tegrastats::Importer;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

const BUFFER_BYTES: usize = 256 << 10;

type Bytes = Box<dyn Read + Send>;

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

enum Kind {
    Recording(Box<Reader<Bytes>>),
    Log(Box<Importer<BufReader<Bytes>>>),
}

/// An open file. It is read once, from start to end, so a pipe will do.
pub struct Input {
    kind: Kind,
    is_packed: bool,
}

impl Input {
    /// `interval` lies between a log's samples where it has no times.
    pub fn new(bytes: impl Read + Send + 'static, interval: Option<Duration>) -> Result<Self, InputError> {
        let (mut head, mut rest): (_, Bytes) = (Vec::new(), Box::new(bytes));
        rest.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut head)?;
        let is_packed = head == GZIP_MAGIC;
        if is_packed {
            rest = Box::new(MultiGzDecoder::new(Cursor::new(std::mem::take(&mut head)).chain(rest)));
        }
        let mut tap = Tap { input: Cursor::new(head).chain(rest), seen: Vec::new(), fault: None };
        let verdict = Reader::new(&mut tap).map(drop);
        let all: Bytes = Box::new(Cursor::new(tap.seen).chain(Fault(tap.fault)).chain(tap.input));
        let kind = match verdict {
            Err(OpenError::NotMcap) => {
                Kind::Log(Importer::new(BufReader::with_capacity(BUFFER_BYTES, all), interval)?.into())
            }
            _ => Kind::Recording(Reader::new(all).map_err(InputError::Recording)?.into()),
        };
        Ok(Self { kind, is_packed })
    }

    /// The next frame that is intact.
    pub fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        match &mut self.kind {
            Kind::Recording(reader) => reader.next_frame(),
            Kind::Log(importer) => importer.next_frame(),
        }
    }

    /// Final once all frames are read. A log tells of its damage in frames.
    pub fn damage(&self) -> Damage {
        if let Kind::Recording(reader) = &self.kind { reader.damage() } else { Damage::default() }
    }

    /// Whether a recording may take its place without changing what it is.
    pub fn is_plain_recording(&self) -> bool {
        matches!(self.kind, Kind::Recording(_)) && !self.is_packed
    }
}

/// Keeps what is read for a first look, so that it can be read again. What lies before a fault is still of use.
struct Tap<R> {
    input: R,
    seen: Vec<u8>,
    fault: Option<io::Error>,
}

impl<R: Read> Read for Tap<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = if self.fault.is_none() { self.input.read(buffer) } else { Ok(0) };
        let bytes = read.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            0
        });
        self.seen.extend_from_slice(&buffer[..bytes]);
        Ok(bytes)
    }
}

/// Fails once, if at all.
struct Fault(Option<io::Error>);

impl Read for Fault {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}
