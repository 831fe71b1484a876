//! Decoded wire frames that borrow nothing from their decoder, so that they can pass from one thread to another.

use std::sync::Arc;

use foldhash::HashMap;
use tegralens_protocol::{Decoded, Decoder, Frame, Kind, Log, Message, Metric, Operation};

/// When more segments have a copy of their definitions, all copies are made afresh.
const MAX_COPIES: usize = 256;

/// What the decoder has found to be missing before a wire frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LossBefore {
    pub(crate) items: u64,
    pub(crate) is_hole: bool,
}

impl LossBefore {
    pub(crate) fn of(decoded: &Decoded<'_>) -> Self {
        Self { items: decoded.lost, is_hole: decoded.follows_hole }
    }
}

/// A copy of what one segment has defined.
#[derive(Debug, Default)]
struct Definitions {
    metrics: Vec<Metric>,
    names: Vec<String>,
    operations: Vec<Operation>,
}

/// A wire frame with what it says.
#[derive(Debug)]
pub struct DecodedFrame {
    frame: Frame,
    /// The message without its definitions, or `None` if the wire frame is malformed.
    content: Option<(LossBefore, Message<'static>)>,
    definitions: Arc<Definitions>,
    size_bytes: usize,
}

impl DecodedFrame {
    /// The wire frame as it came.
    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// Roughly the memory that it takes.
    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Passes the wire frame to `take`, with its message and what was lost before it unless it is malformed.
    pub(crate) fn open<T>(self, take: impl FnOnce(&Frame, Option<(LossBefore, Message<'_>)>) -> T) -> T {
        let Definitions { metrics, names, operations } = &*self.definitions;
        let content = self.content.map(|(loss, message)| (loss, message.with_definitions(metrics, names, operations)));
        take(&self.frame, content)
    }
}

/// Decodes all wire frames of one source, in order.
#[derive(Debug, Default)]
pub struct OwningDecoder {
    decoder: Decoder,
    copies: HashMap<(Log, u32, Kind), Arc<Definitions>>,
}

impl OwningDecoder {
    /// Decodes the next wire frame.
    pub fn decode(&mut self, frame: Frame) -> DecodedFrame {
        if self.copies.len() > MAX_COPIES {
            self.copies.clear();
        }
        let copy = self.copies.entry((frame.log(), frame.source(), frame.kind())).or_default();
        // Within a segment, definitions are only added, so a copy of the same length is up to date.
        let mut update_copy = |metrics: &[Metric], names: &[String], operations: &[Operation]| {
            let lengths = [copy.metrics.len(), copy.names.len(), copy.operations.len()];
            if frame.starts_segment() || lengths != [metrics.len(), names.len(), operations.len()] {
                *copy = Arc::new(Definitions {
                    metrics: metrics.into(),
                    names: names.into(),
                    operations: operations.into(),
                });
            }
        };
        let mut size_bytes = frame.as_bytes().len();
        let content = self.decoder.decode(&frame).ok().map(|decoded| {
            if let Message::Readings(batch) = &decoded.message {
                update_copy(batch.metrics, &[], &[]);
                size_bytes += size_of_val(batch.readings.as_slice());
            } else if let Message::Activity(batch) = &decoded.message {
                update_copy(&[], batch.names, batch.operations);
                size_bytes += size_of_val(batch.spans.as_slice());
            } else if matches!(decoded.message, Message::CpuSamples(_)) {
                size_bytes *= 16;
            }
            (LossBefore::of(&decoded), decoded.message.with_definitions(&[], &[], &[]))
        });
        DecodedFrame { frame, content, definitions: Arc::clone(copy), size_bytes }
    }
}
