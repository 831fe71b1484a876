//! A recording that is made from frames that exist already.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use tegralens_model::Store;
use tegralens_protocol::Frame;
use tegralens_protocol::recording::Writer;

/// Ends a chunk for each second, as the recorder does, so that damage costs no more than in the original.
pub(crate) struct Output<'a> {
    writer: Writer<BufWriter<&'a File>>,
    /// By log, since one may lag behind the other.
    flushed_ns: [u64; 2],
    /// The totals of what has been written.
    pub(crate) store: Store,
}

impl<'a> Output<'a> {
    pub(crate) fn new(file: &'a File) -> io::Result<Self> {
        let store = Store::for_totals(i64::MIN..=i64::MAX);
        Ok(Self { writer: Writer::new(BufWriter::new(file))?, flushed_ns: [0; 2], store })
    }

    pub(crate) fn write(&mut self, frame: &Frame) -> io::Result<()> {
        self.store.ingest(frame);
        self.copy(frame)
    }

    /// Without counting it.
    pub(crate) fn copy(&mut self, frame: &Frame) -> io::Result<()> {
        let flushed_ns = &mut self.flushed_ns[frame.log() as usize];
        if frame.position().is_some() && frame.time_ns().abs_diff(*flushed_ns) >= 1_000_000_000 {
            *flushed_ns = frame.time_ns();
            self.writer.flush()?;
        }
        self.writer.write(frame)
    }

    pub(crate) fn finish(self) -> io::Result<Store> {
        self.writer.finish()?.flush().map(|()| self.store)
    }
}
