//! Tracks which of a source's open segments can be copied, and has an encoder for each of the others.

use foldhash::{HashMap, HashSet};
use tegralens_protocol::Frame;

/// The open segments of one kind of wire frame, by source.
#[derive(Debug, Default)]
pub(super) struct Segments<E> {
    /// The sources whose current segment has been copied so far.
    copied: HashSet<u32>,
    encoders: HashMap<u32, E>,
}

impl<E: Default> Segments<E> {
    /// Returns whether a wire frame can be copied, and must see each wire frame. After one wire frame outside the span,
    /// the rest of its segment cannot.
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

    /// Returns a source's encoder. Its first wire frame starts a segment, which ends the one that was being copied.
    pub(super) fn encoder(&mut self, source: u32) -> &mut E {
        self.copied.remove(&source);
        self.encoders.entry(source).or_default()
    }

    pub(super) fn end(&mut self, source: u32) {
        self.copied.remove(&source);
        self.encoders.remove(&source);
    }
}
