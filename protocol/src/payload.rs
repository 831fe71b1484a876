//! Payloads to bytes and back: the only module that calls bincode, and the only one that compresses wire frames.
//!
//! bincode is unmaintained (RUSTSEC-2025-0141, informational). Its encoding is fixed by the golden wire frames.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Write};

use bincode::config::Config;

use crate::frame::{COMPRESSED, Frame, Kind, STARTS_SEGMENT};
use crate::limits::MAX_PAYLOAD_BYTES;
use crate::{DecodeError, EncodeError};

/// Smaller payloads stay plain: they gain little alone, and a recording compresses its wire frames together.
const COMPRESS_FROM_BYTES: usize = 256;

/// Higher levels gain under 1% on timing noise, which is most of what a batch holds.
const ZSTD_LEVEL: i32 = 1;

/// bincode counts the memory that a decoded value takes, and a one-byte integer decodes to eight.
const DECODED_LIMIT_BYTES: usize = 8 * MAX_PAYLOAD_BYTES;

fn config() -> impl Config {
    bincode::config::standard().with_limit::<DECODED_LIMIT_BYTES>()
}

/// A payload that needs no earlier wire frame to be understood.
pub trait Payload: bincode::Encode + bincode::Decode<()> {
    /// The kind of the wire frames that hold it.
    const KIND: Kind;

    /// Encodes the payload as a wire frame with the time `time_ns`.
    fn to_frame(&self, time_ns: u64) -> Result<Frame, EncodeError> {
        encode(Self::KIND, false, time_ns, self, Planes::default())
    }

    /// Decodes a wire frame of its kind.
    fn from_frame(frame: &Frame) -> Result<Self, DecodeError> {
        if frame.kind() != Self::KIND {
            return Err(DecodeError::Malformed("it is of another kind than expected"));
        }
        decode(frame)
    }
}

/// The byte planes at the end of a payload: runs of equal length, each with its own distribution of values.
#[derive(Clone, Copy, Default)]
pub(crate) struct Planes {
    pub(crate) count: usize,
    pub(crate) bytes_each: usize,
}

pub(crate) fn encode(
    kind: Kind,
    starts_segment: bool,
    time_ns: u64,
    value: &impl bincode::Encode,
    planes: Planes,
) -> Result<Frame, EncodeError> {
    let plain = bincode::encode_to_vec(value, config()).map_err(io::Error::other)?;
    if plain.len() > MAX_PAYLOAD_BYTES {
        return Err(EncodeError::Oversized(plain.len()));
    }
    let flags = if starts_segment { STARTS_SEGMENT } else { 0 };
    if plain.len() >= COMPRESS_FROM_BYTES {
        let compressed = compress(&plain, planes)?;
        if compressed.len() < plain.len() {
            return Frame::new(kind, flags | COMPRESSED, time_ns, &compressed);
        }
    }
    Frame::new(kind, flags, time_ns, &plain)
}

/// Ends a zstd block after each plane, so that each gets its own Huffman table.
fn compress(plain: &[u8], planes: Planes) -> io::Result<Vec<u8>> {
    // A table costs some tens of bytes, which a shorter plane does not earn back.
    const OWN_BLOCK_FROM_BYTES: usize = 128;

    let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
    encoder.set_pledged_src_size(Some(plain.len() as u64))?;
    let own_blocks = if planes.bytes_each >= OWN_BLOCK_FROM_BYTES { planes.count } else { 0 };
    let (head, tail) = plain.split_at(plain.len() - own_blocks * planes.bytes_each);
    encoder.write_all(head)?;
    for plane in tail.chunks(planes.bytes_each.max(1)) {
        encoder.flush()?;
        encoder.write_all(plane)?;
    }
    encoder.finish()
}

pub(crate) fn decode<T: bincode::Decode<()>>(frame: &Frame) -> Result<T, DecodeError> {
    let plain = if frame.flags() & COMPRESSED == 0 {
        Cow::Borrowed(frame.payload())
    } else {
        Cow::Owned(decompress(frame.payload())?)
    };
    match bincode::decode_from_slice(&plain, config()) {
        Ok((value, read_bytes)) if read_bytes == plain.len() => Ok(value),
        _ => Err(DecodeError::Malformed("its payload is not what its kind says")),
    }
}

thread_local! {
    /// Making one for each wire frame would take a fifth of the time of reading a recording.
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

fn decompress(compressed: &[u8]) -> Result<Vec<u8>, DecodeError> {
    const BROKEN: DecodeError = DecodeError::Malformed("its payload does not decompress");

    let plain_bytes = zstd::zstd_safe::get_frame_content_size(compressed).ok().flatten().ok_or(BROKEN)?;
    let plain_bytes = usize::try_from(plain_bytes).unwrap_or(usize::MAX);
    if plain_bytes > MAX_PAYLOAD_BYTES {
        return Err(DecodeError::Oversized(plain_bytes));
    }
    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(compressed, plain_bytes)).map_err(|_| BROKEN)
}
