//! Writes every recording that tegralens makes: the black box's files, `run --output`, `record`, pulls and excerpts.
//!
//! The file format is [`tegralens_protocol::recording`]'s. This module decides where a chunk ends, which is the most
//! that a crash or a damaged block can cost.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tegralens_protocol::recording::Writer;
use tegralens_protocol::{Begin, Frame, Payload};

/// What a killed recorder loses at most. Each chunk costs about 100 bytes and some compression.
const CHUNK_PERIOD: Duration = Duration::from_secs(1);

/// Together with the second until a chunk ends, this keeps the cost of a power cut under 5 s.
const SYNC_PERIOD: Duration = Duration::from_secs(3);

/// When a chunk ends without a call of [`RecordingWriter::flush`]. A full chunk always ends.
#[derive(Clone, Copy, Debug)]
pub enum Chunking {
    /// The caller flushes when it is time to.
    Manual,
    /// After each second of data. A copy is then as safe from damage as a recording that was made live.
    ByDataTime,
    /// After this many bytes of wire frames.
    BySize(usize),
}

/// Appends wire frames to a recording.
pub struct RecordingWriter<W: Write> {
    writer: Writer<W>,
    chunking: Chunking,
    chunk_bytes: usize,
    /// For each log, the time of the data at which the last chunk ended. One log may lag behind the other.
    chunk_start_ns: [u64; 2],
    flushed: Instant,
    /// Dropping this ends the thread that syncs a live recording.
    _stop_syncing: Option<Sender<()>>,
}

impl RecordingWriter<File> {
    /// Starts a recording of live data, whose caller calls [`flush_if_due`](Self::flush_if_due) as it polls.
    ///
    /// What is flushed survives a crash, but only what is synced survives a power cut. Another thread syncs, so that a
    /// slow disk holds up no data. A file that cannot be synced, such as a pipe, is left alone.
    pub fn live(file: File) -> io::Result<Self> {
        let synced_file = file.try_clone()?;
        let (stop, stopped) = mpsc::channel();
        std::thread::Builder::new().name("syncer".into()).spawn(move || {
            let is_due = || stopped.recv_timeout(SYNC_PERIOD) == Err(RecvTimeoutError::Timeout);
            while is_due() && synced_file.sync_data().is_ok() {}
        })?;
        Ok(Self { _stop_syncing: Some(stop), ..Self::new(file, Chunking::Manual)? })
    }
}

impl<W: Write> RecordingWriter<W> {
    /// Starts a recording.
    pub fn new(output: W, chunking: Chunking) -> io::Result<Self> {
        let writer = Writer::new(output)?;
        Ok(Self {
            writer,
            chunking,
            chunk_bytes: 0,
            chunk_start_ns: [0; 2],
            flushed: Instant::now(),
            _stop_syncing: None,
        })
    }

    /// Writes what a recording opens with: its `Board` wire frame, and the time at which it begins.
    pub fn write_opening(&mut self, board: &Frame, begin_ns: u64) -> io::Result<()> {
        self.write(board)?;
        self.write(&Begin.to_frame(begin_ns).map_err(io::Error::other)?)
    }

    /// Adds a wire frame.
    pub fn write(&mut self, frame: &Frame) -> io::Result<()> {
        if self.starts_chunk(frame) {
            self.chunk_start_ns[frame.log() as usize] = frame.time_ns();
            self.flush()?;
        }
        self.chunk_bytes += frame.as_bytes().len();
        self.writer.write(frame)
    }

    fn starts_chunk(&self, frame: &Frame) -> bool {
        match self.chunking {
            Chunking::Manual => false,
            Chunking::BySize(bytes) => self.chunk_bytes >= bytes,
            Chunking::ByDataTime => {
                let since_start_ns = frame.time_ns().abs_diff(self.chunk_start_ns[frame.log() as usize]);
                frame.position().is_some() && Duration::from_nanos(since_start_ns) >= CHUNK_PERIOD
            }
        }
    }

    /// Ends the chunk if it would be more than a second old at the next call, which comes after `poll_period`.
    pub fn flush_if_due(&mut self, poll_period: Duration) -> io::Result<()> {
        if self.flushed.elapsed() + poll_period >= CHUNK_PERIOD { self.flush() } else { Ok(()) }
    }

    /// Ends the chunk, and hands it to the output.
    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        (self.chunk_bytes, self.flushed) = (0, Instant::now());
        Ok(())
    }

    /// Marks the recording as complete, flushes the output and returns it.
    pub fn finish(self) -> io::Result<W> {
        let mut output = self.writer.finish()?;
        output.flush()?;
        Ok(output)
    }
}
