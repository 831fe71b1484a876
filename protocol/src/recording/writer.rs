//! Writes recordings through the `mcap` crate.

use std::collections::BTreeMap;
use std::io::{self, Write};

use mcap::records::MessageHeader;
use mcap::write::NoSeek;

use crate::Frame;

/// Appends frames to a recording. The file only ever grows, so what was flushed survives a crash.
pub struct Writer<W: Write> {
    mcap: mcap::Writer<NoSeek<W>>,
    channels: [u16; 2],
}

impl<W: Write> Writer<W> {
    /// Starts a recording.
    pub fn new(output: W) -> io::Result<Self> {
        // Readers scan, and a day's indexes would outweigh its readings.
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
        let mut channel = |topic| mcap.add_channel(0, topic, "tegralens-frame", &BTreeMap::new()).map_err(io_from_mcap);
        let channels = [channel("readings")?, channel("activity")?];
        Ok(Self { mcap, channels })
    }

    /// Adds a frame. It reaches the output with the next [`flush`](Self::flush), or when a chunk is full.
    pub fn write(&mut self, frame: &Frame) -> io::Result<()> {
        let header = MessageHeader {
            channel_id: self.channels[frame.log() as usize],
            sequence: 0,
            log_time: frame.time_ns(),
            publish_time: frame.time_ns(),
        };
        self.mcap.write_to_known_channel(&header, frame.as_bytes()).map_err(io_from_mcap)
    }

    /// Ends the current chunk and hands it to the output.
    pub fn flush(&mut self) -> io::Result<()> {
        self.mcap.flush().map_err(io_from_mcap)
    }

    /// Marks the recording as complete and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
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
