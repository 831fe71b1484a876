//! An MCAP chunk: the only record that holds wire frames, and the only one with a checksum of its own.

use std::borrow::Cow;
use std::collections::VecDeque;

use mcap::records::op;

use super::MAX_RECORD_BYTES;
use crate::frame::{Frame, frame_length};

/// A message starts with its channel, a sequence number and two times.
const MESSAGE_HEAD_BYTES: usize = 22;

/// A channel starts with its own id and that of its schema.
const CHANNEL_HEAD_BYTES: usize = 4;

/// tegralens writes zstd. The others come from tools that rewrite a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Compression {
    None,
    Zstd,
    #[cfg(feature = "lz4")]
    Lz4,
}

pub(super) struct Chunk<'a> {
    pub(super) plain_bytes: usize,
    checksum: u32,
    compression: Compression,
    records: &'a [u8],
}

#[derive(Default)]
pub(super) struct Content {
    pub(super) frames: VecDeque<Frame>,
    /// Whether the channel that it defines is that of this format, if it defines one.
    pub(super) is_own_channel: Option<bool>,
}

impl<'a> Chunk<'a> {
    pub(super) fn parse(mut body: &'a [u8]) -> Option<Self> {
        let _first_and_last_time: [u8; 16] = take(&mut body)?;
        let plain_bytes = take_length(&mut body).filter(|bytes| (1..=MAX_RECORD_BYTES).contains(bytes))?;
        let checksum = u32::from_le_bytes(take(&mut body)?);
        let compression = match take_string(&mut body)? {
            b"zstd" => Compression::Zstd,
            #[cfg(feature = "lz4")]
            b"lz4" => Compression::Lz4,
            b"" => Compression::None,
            _ => return None,
        };
        let stored_bytes = take_length(&mut body)?;
        (stored_bytes == body.len() && (compression != Compression::None || stored_bytes == plain_bytes))
            .then_some(Self { plain_bytes, checksum, compression, records: body })
    }

    /// Whether it has a checksum. A writer may leave that out by writing 0.
    pub(super) fn has_checksum(&self) -> bool {
        self.checksum != 0
    }

    fn unpack(&self, unpacker: &mut zstd::bulk::Decompressor<'_>) -> Option<Cow<'a, [u8]>> {
        match self.compression {
            Compression::None => Some(self.records.into()),
            Compression::Zstd => unpacker.decompress(self.records, self.plain_bytes).ok().map(Cow::from),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => {
                let (decoder, mut plain) = (lz4_flex::frame::FrameDecoder::new(self.records), Vec::new());
                // One byte more is read, so that a chunk that is longer than it says is refused.
                let mut bounded = std::io::Read::take(decoder, self.plain_bytes as u64 + 1);
                std::io::Read::read_to_end(&mut bounded, &mut plain).ok().map(|_| plain.into())
            }
        }
    }

    /// Unpacks the chunk. Returns `None` unless its checksum, if it has one, is right and each message is a run of wire
    /// frames.
    pub(super) fn content(&self, unpacker: &mut zstd::bulk::Decompressor<'_>) -> Option<Content> {
        let unpacked = self.unpack(unpacker)?;
        let mut rest = &*unpacked;
        if rest.len() != self.plain_bytes || self.has_checksum() && crc32fast::hash(rest) != self.checksum {
            return None;
        }
        let mut content = Content::default();
        while let Some([opcode]) = take(&mut rest) {
            let length = take_length(&mut rest)?;
            let body = rest.split_off(..length)?;
            if opcode == op::CHANNEL {
                let mut strings = body.get(CHANNEL_HEAD_BYTES..)?;
                let (_topic, encoding) = (take_string(&mut strings)?, take_string(&mut strings)?);
                content.is_own_channel = Some(encoding == super::ENCODING.as_bytes());
            } else if opcode == op::MESSAGE {
                let mut message = body.get(MESSAGE_HEAD_BYTES..)?;
                while !message.is_empty() {
                    let length = frame_length(message).ok()??;
                    content.frames.push_back(Frame::from_bytes(message.split_off(..length)?).ok()?);
                }
            }
        }
        Some(content)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    u64::from_le_bytes(take(bytes)?).try_into().ok()
}

pub(super) fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(take(bytes)?) as usize;
    bytes.split_off(..length)
}
