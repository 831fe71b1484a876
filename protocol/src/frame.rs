//! The envelope of a wire frame. It lies outside bincode, so that a reader can step over any wire frame. All fields are
//! little-endian.
//!
//! | Offset | Type | Field |
//! | --- | --- | --- |
//! | 0 | u32 | length of the payload that follows the envelope |
//! | 4 | u16 | [`Kind`] |
//! | 6 | u16 | flags: 1 = the payload is zstd, 2 = starts a segment, 4 = in the activity log, 8 = a detail frame |
//! | 8 | u32 | source: 0 is the agent, others are probes |
//! | 12 | u64 | sequence number in its log, from 1; 0 outside the logs |
//! | 20 | u64 | tally: readings or GPU operations that its log has carried, these included |
//! | 28 | u64 | time in nanoseconds on the board's monotonic clock |

use crate::limits::{MAX_PAYLOAD_BYTES, MAX_TIME_NS};
use std::sync::Arc;

use crate::error::{DecodeError, EncodeError};

/// The length of the envelope that precedes each payload.
pub const ENVELOPE_BYTES: usize = 36;

pub(crate) const COMPRESSED: u16 = 1;
pub(crate) const STARTS_SEGMENT: u16 = 2;
const IN_ACTIVITY_LOG: u16 = 4;
const CLOSE_UP: u16 = 8;

/// What a payload holds. A number is never reused, and a released payload never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind(pub u16);

/// One of the agent's two histories. Each has its own numbering and its own QUIC stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Log {
    /// Readings, process tables and events.
    Readings = 0,
    /// What the probes send.
    Activity = 1,
}

impl Log {
    /// Both logs, in the order of their discriminants.
    pub const ALL: [Self; 2] = [Self::Readings, Self::Activity];
}

/// A place in a log: just after the wire frame with this sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Position {
    /// How many wire frames the log has carried.
    pub sequence: u64,
    /// How many readings or GPU operations they stood for. The difference across a hole is exactly what was lost.
    pub tally: u64,
}

/// An envelope and its payload. Clones share the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame(Arc<[u8]>);

impl Frame {
    pub(crate) fn new(kind: Kind, flags: u16, time_ns: u64, payload: &[u8]) -> Result<Self, EncodeError> {
        if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(EncodeError::Oversized(payload.len()));
        }
        let mut envelope = [0; ENVELOPE_BYTES];
        envelope[0..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        envelope[4..6].copy_from_slice(&kind.0.to_le_bytes());
        envelope[6..8].copy_from_slice(&flags.to_le_bytes());
        envelope[28..36].copy_from_slice(&time_ns.min(MAX_TIME_NS).to_le_bytes());
        Ok(Self([&envelope, payload].concat().into()))
    }

    /// Reads exactly one wire frame.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        if frame_length(bytes)? != Some(bytes.len()) {
            return Err(DecodeError::Malformed("its length is not the one in its envelope"));
        }
        let frame = Self(bytes.into());
        if frame.time_ns() > MAX_TIME_NS {
            return Err(DecodeError::Malformed("its time is out of range"));
        }
        Ok(frame)
    }

    /// Reads an envelope alone, for a reader that steps over payloads. Returns the wire frame without its payload, and
    /// the payload's length.
    pub fn from_envelope(envelope: &[u8; ENVELOPE_BYTES]) -> Result<(Self, usize), DecodeError> {
        let payload_bytes = frame_length(envelope)?.unwrap_or(ENVELOPE_BYTES) - ENVELOPE_BYTES;
        let mut emptied = *envelope;
        emptied[0..4].fill(0);
        Ok((Self::from_bytes(&emptied)?, payload_bytes))
    }

    /// The wire frame as it goes on the wire and into a recording.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the wire frame its place in a log. Only the agent does this.
    #[must_use]
    pub fn stamped(mut self, log: Log, source: u32, position: Position) -> Self {
        let in_log = if log == Log::Activity { IN_ACTIVITY_LOG } else { 0 };
        let flags = self.flags() & !(IN_ACTIVITY_LOG | CLOSE_UP) | in_log;
        let bytes = Arc::make_mut(&mut self.0);
        bytes[6..8].copy_from_slice(&flags.to_le_bytes());
        bytes[8..12].copy_from_slice(&source.to_le_bytes());
        bytes[12..20].copy_from_slice(&position.sequence.to_le_bytes());
        bytes[20..28].copy_from_slice(&position.tally.to_le_bytes());
        self
    }

    /// Marks a stamped wire frame as a detail frame, which repeats single kernels of a digest. Only the black box does
    /// this.
    #[must_use]
    pub fn into_close_up(mut self) -> Self {
        let flags = self.flags() | CLOSE_UP;
        Arc::make_mut(&mut self.0)[6..8].copy_from_slice(&flags.to_le_bytes());
        self
    }

    /// Whether this is a detail frame: the GPU's work in it is in an earlier [`Digest`](crate::Digest) too, and must
    /// not be counted twice.
    pub fn is_close_up(&self) -> bool {
        self.flags() & CLOSE_UP != 0
    }

    /// What the payload holds.
    pub fn kind(&self) -> Kind {
        Kind(u16::from_le_bytes(self.field(4)))
    }

    /// Whether the source's dictionaries for this kind start afresh here.
    pub fn starts_segment(&self) -> bool {
        self.flags() & STARTS_SEGMENT != 0
    }

    /// The log that carried it.
    pub fn log(&self) -> Log {
        if self.flags() & IN_ACTIVITY_LOG == 0 { Log::Readings } else { Log::Activity }
    }

    /// Who made it: 0 is the agent, and a [`Source`](crate::Source) wire frame describes each of the others.
    pub fn source(&self) -> u32 {
        u32::from_le_bytes(self.field(8))
    }

    /// Its place in its log, unless it stands outside the logs.
    pub fn position(&self) -> Option<Position> {
        let sequence = u64::from_le_bytes(self.field(12));
        (sequence != 0).then(|| Position { sequence, tally: u64::from_le_bytes(self.field(20)) })
    }

    /// Nanoseconds on the board's monotonic clock.
    pub fn time_ns(&self) -> u64 {
        u64::from_le_bytes(self.field(28))
    }

    pub(crate) fn flags(&self) -> u16 {
        u16::from_le_bytes(self.field(6))
    }

    pub(crate) fn payload(&self) -> &[u8] {
        &self.0[ENVELOPE_BYTES..]
    }

    /// Reads one field of the envelope. Both constructors make sure that the envelope is whole.
    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }
}

/// The length of the wire frame that `bytes` start with, once they are enough to tell.
pub(crate) fn frame_length(bytes: &[u8]) -> Result<Option<usize>, DecodeError> {
    let Some(length) = bytes.first_chunk() else { return Ok(None) };
    let payload_bytes = u32::from_le_bytes(*length) as usize;
    if payload_bytes > MAX_PAYLOAD_BYTES {
        return Err(DecodeError::Oversized(payload_bytes));
    }
    Ok(Some(ENVELOPE_BYTES + payload_bytes))
}

/// Cuts a byte stream into wire frames. After each [`push`](Self::push), call [`pop`](Self::pop) until it gives `None`.
#[derive(Debug, Default)]
pub struct FrameSplitter {
    buffer: Vec<u8>,
    consumed_bytes: usize,
}

impl FrameSplitter {
    /// Takes the next bytes of the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.consumed_bytes);
        self.consumed_bytes = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole wire frame. After an error the stream cannot be followed any further.
    pub fn pop(&mut self) -> Result<Option<Frame>, DecodeError> {
        let rest = &self.buffer[self.consumed_bytes..];
        let Some(bytes) = frame_length(rest)?.and_then(|length| rest.get(..length)) else {
            return Ok(None);
        };
        self.consumed_bytes += bytes.len();
        Frame::from_bytes(bytes).map(Some)
    }
}
