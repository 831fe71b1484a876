//! When an encoder starts its dictionaries afresh.

use crate::error::EncodeError;
use crate::frame::Frame;

/// How long a segment lasts at most. A hole in a stream costs the rest of the segment that it falls in.
pub const SEGMENT_NS: u64 = 5_000_000_000;

/// A segment that is open began at most this long ago: it ends with its first wire frame past its length, and wire
/// frames come each second.
pub const LEAD_IN_NS: u64 = SEGMENT_NS + 2_000_000_000;

/// This limit keeps many segments in the agent's history even in a flood of kernels, so that a viewer always finds one
/// to join.
const SEGMENT_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Segment {
    /// The time of its first wire frame, once there is one.
    start_ns: Option<u64>,
    bytes: usize,
}

impl Segment {
    pub(crate) fn is_new(&self) -> bool {
        self.start_ns.is_none()
    }

    /// Notes the outcome of encoding its next wire frame, and says whether the segment is over.
    pub(crate) fn ends_with(&mut self, encoded: &Result<Frame, EncodeError>) -> bool {
        let Ok(frame) = encoded else { return true };
        self.bytes += frame.as_bytes().len();
        self.start_ns.get_or_insert(frame.time_ns());
        self.has_expired(frame.time_ns()) || self.bytes >= SEGMENT_BYTES
    }

    pub(crate) fn has_expired(&self, now_ns: u64) -> bool {
        self.start_ns.is_some_and(|start_ns| now_ns.abs_diff(start_ns) >= SEGMENT_NS)
    }
}
