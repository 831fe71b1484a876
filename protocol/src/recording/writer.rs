//! Writes recordings through the `mcap` crate.

use std::collections::BTreeMap;
use std::io::{self, Write};

use mcap::records::MessageHeader;
use mcap::write::NoSeek;

use crate::frame::Frame;

/// This is the most that one damaged chunk costs, give or take a wire frame.
const CHUNK_BYTES: usize = 1 << 20;

/// Appends wire frames to a recording. The file only ever grows, so what was flushed survives a crash.
pub struct Writer<W: Write> {
    mcap: mcap::Writer<NoSeek<W>>,
    channel: u16,
    /// The next message.
    pending: Vec<u8>,
    /// The time of its first wire frame, unless an earlier message's was later. Other tools sort messages by that time, and
    /// wire frames must stay in their order, also across a reboot.
    pending_ns: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a recording.
    pub fn new(output: W) -> io::Result<Self> {
        // There are no indexes, since readers scan, and indexes would add a tenth to a day of readings.
        let mut mcap = mcap::WriteOptions::new()
            .profile(super::PROFILE)
            .library(concat!("tegralens ", env!("CARGO_PKG_VERSION")))
            .compression(Some(mcap::Compression::Zstd))
            .compression_level(3)
            .compression_threads(0)
            .disable_seeking(true)
            .emit_message_indexes(false)
            .emit_chunk_indexes(false)
            .create(NoSeek::new(output))
            .map_err(io_from_mcap)?;
        let channel = mcap.add_channel(0, "frames", super::ENCODING, &BTreeMap::new()).map_err(io_from_mcap)?;
        Ok(Self { mcap, channel, pending: Vec::new(), pending_ns: 0 })
    }

    /// Adds a wire frame. It reaches the output with the next [`flush`](Self::flush), or when a chunk is full.
    pub fn write(&mut self, frame: &Frame) -> io::Result<()> {
        if self.pending.is_empty() {
            self.pending_ns = self.pending_ns.max(frame.time_ns());
        }
        self.pending.extend_from_slice(frame.as_bytes());
        if self.pending.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Ends the current chunk and hands it to the output.
    pub fn flush(&mut self) -> io::Result<()> {
        // All wire frames go into one message, since a header for each would add 6% to a day of readings.
        if !self.pending.is_empty() {
            let header = MessageHeader {
                channel_id: self.channel,
                sequence: 0,
                log_time: self.pending_ns,
                publish_time: self.pending_ns,
            };
            self.mcap.write_to_known_channel(&header, &self.pending).map_err(io_from_mcap)?;
            self.pending.clear();
        }
        self.mcap.flush().map_err(io_from_mcap)
    }

    /// Marks the recording as complete and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        self.mcap.finish().map_err(io_from_mcap)?;
        Ok(self.mcap.into_inner().into_inner())
    }
}

fn io_from_mcap(error: mcap::McapError) -> io::Error {
    match error {
        mcap::McapError::Io(error) => error,
        other => io::Error::other(other),
    }
}
