//! Writes a recording and keeps its totals, so that the user can be told what it holds and what it lacks.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use tegralens_common::recording_writer::{Chunking, RecordingWriter};
use tegralens_model::store::Store;
use tegralens_protocol::{EncodeError, Frame};

pub(crate) struct CountingWriter<W: Write> {
    pub(crate) writer: RecordingWriter<W>,
    /// The totals of what has been written.
    pub(crate) store: Store,
}

impl<'a> CountingWriter<BufWriter<&'a File>> {
    /// Starts a recording of wire frames that exist already, as those of an excerpt or a pull do.
    pub(crate) fn copy_to(file: &'a File) -> io::Result<Self> {
        RecordingWriter::new(BufWriter::new(file), Chunking::ByDataTime).map(Self::new)
    }
}

impl<W: Write> CountingWriter<W> {
    pub(crate) fn new(writer: RecordingWriter<W>) -> Self {
        Self { writer, store: Store::for_totals(i64::MIN..=i64::MAX) }
    }

    pub(crate) fn write(&mut self, frame: &Frame) -> io::Result<()> {
        self.store.ingest(frame);
        self.writer.write(frame)
    }

    /// Writes wire frames that have just been encoded, unless that has failed.
    pub(crate) fn write_all(&mut self, frames: Result<Vec<Frame>, EncodeError>) -> io::Result<()> {
        frames.map_err(io::Error::other)?.iter().try_for_each(|frame| self.write(frame))
    }

    /// Completes the recording, and returns its output and its totals.
    pub(crate) fn finish(self) -> io::Result<(W, Store)> {
        Ok((self.writer.finish()?, self.store))
    }
}
