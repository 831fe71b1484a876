//! Why bytes are no wire frame, or a value cannot become one.

use std::io;

use crate::limits::MAX_PAYLOAD_BYTES;

/// Why bytes from a peer or a file are no usable wire frame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The wire frame is larger than the limit. Nothing was allocated for it, and the stream cannot be followed past
    /// it.
    #[error("a frame claims {0} bytes, and the limit is {MAX_PAYLOAD_BYTES}")]
    Oversized(usize),
    /// The wire frame is lost, and with it the rest of its segment.
    #[error("a frame is malformed: {0}")]
    Malformed(&'static str),
}

/// Why a value could not become a wire frame. The encoder starts a new segment with its next wire frame.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// More was pushed than one wire frame holds.
    #[error("a payload takes {0} bytes, and the limit is {MAX_PAYLOAD_BYTES}")]
    Oversized(usize),
    /// bincode or zstd failed, which happens only when memory runs out.
    #[error("cannot encode a frame: {0}")]
    Failed(#[from] io::Error),
}

/// Refuses a wire frame with the reason `fault`, unless the condition holds.
pub(crate) fn ensure(holds: bool, fault: &'static str) -> Result<(), DecodeError> {
    if holds { Ok(()) } else { Err(DecodeError::Malformed(fault)) }
}
