//! An MCAP chunk: the only record that holds wire frames, and the only one with a checksum of its own.

use std::collections::VecDeque;

use mcap::records::op;

use super::MAX_RECORD_BYTES;
use crate::frame::{Frame, frame_length};

/// A message starts with its channel, a sequence number and two times.
const MESSAGE_HEAD_BYTES: usize = 22;

/// A channel starts with its own id and that of its schema.
const CHANNEL_HEAD_BYTES: usize = 4;

pub(super) struct Chunk<'a> {
    pub(super) plain_bytes: usize,
    checksum: u32,
    is_compressed: bool,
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
        let is_compressed = match take_string(&mut body)? {
            b"zstd" => true,
            b"" => false,
            _ => return None,
        };
        let stored_bytes = take_length(&mut body)?;
        (stored_bytes == body.len() && (is_compressed || stored_bytes == plain_bytes)).then_some(Self {
            plain_bytes,
            checksum,
            is_compressed,
            records: body,
        })
    }

    /// Unpacks the chunk. Returns `None` unless its checksum is right and each message is a run of wire frames.
    pub(super) fn content(&self, unpacker: &mut zstd::bulk::Decompressor<'_>) -> Option<Content> {
        let unpacked = self.is_compressed.then(|| unpacker.decompress(self.records, self.plain_bytes));
        let unpacked = unpacked.transpose().ok()?;
        let mut rest = unpacked.as_deref().unwrap_or(self.records);
        if rest.len() != self.plain_bytes || crc32fast::hash(rest) != self.checksum {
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
