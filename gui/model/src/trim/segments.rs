//! Which of a source's open segments can be copied, and an encoder for each of the others.

use foldhash::{HashMap, HashSet};
use tegralens_protocol::Frame;

/// By source, for one kind of frame.
#[derive(Debug, Default)]
pub(super) struct Segments<E> {
    /// All their frames so far have been copied.
    copied: HashSet<u32>,
    encoders: HashMap<u32, E>,
}

impl<E: Default> Segments<E> {
    /// Call it for each frame. Once one of a segment is not within the span, no later one can be copied.
    pub(super) fn can_copy(&mut self, frame: &Frame, is_within: bool) -> bool {
        if frame.starts_segment() {
            self.encoders.remove(&frame.source());
            self.copied.insert(frame.source());
        }
        if !is_within {
            self.copied.remove(&frame.source());
        }
        self.copied.contains(&frame.source())
    }

    /// Its first frame starts a segment, which ends the one that was being copied.
    pub(super) fn encoder(&mut self, source: u32) -> &mut E {
        self.copied.remove(&source);
        self.encoders.entry(source).or_default()
    }

    pub(super) fn end(&mut self, source: u32) {
        self.copied.remove(&source);
        self.encoders.remove(&source);
    }
}
