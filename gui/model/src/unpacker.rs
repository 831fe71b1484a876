//! Decodes frames on one thread for a store on another, which doubles the pace at which a file opens.

use std::sync::Arc;

use foldhash::HashMap;
use tegralens_protocol::{
    ActivityBatch, DecodeError, Decoder, Frame, Kind, Log, Message, Metric, Operation, Reading, ReadingsBatch, Span,
};

use crate::store::LossBefore;

/// Past it the copies are made afresh.
const MAX_COPIES: usize = 256;

/// A copy of what one segment has defined.
#[derive(Debug, Default)]
struct Definitions {
    metrics: Vec<Metric>,
    names: Vec<String>,
    operations: Vec<Operation>,
}

#[derive(Debug)]
enum Content {
    Whole(Message<'static>),
    Readings(Vec<Reading>),
    Activity(Vec<Span>, u64, Option<u32>),
}

/// A decoded frame that borrows nothing.
#[derive(Debug)]
pub struct Unpacked {
    frame: Frame,
    decoded: Result<(LossBefore, Content), DecodeError>,
    definitions: Arc<Definitions>,
}

impl Unpacked {
    /// As it came.
    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// Gives `take` the message and what was lost before it, unless the frame was malformed.
    pub(crate) fn open(self, take: impl FnOnce(&Frame, Option<(LossBefore, Message<'_>)>)) {
        let Definitions { metrics, names, operations } = &*self.definitions;
        let message = |content| match content {
            Content::Whole(message) => message,
            Content::Readings(readings) => Message::Readings(ReadingsBatch { metrics, readings }),
            Content::Activity(spans, lost, weight) => {
                Message::Activity(ActivityBatch { names, operations, spans, lost, weight })
            }
        };
        take(&self.frame, self.decoded.ok().map(|(loss, content)| (loss, message(content))));
    }
}

/// Takes the place of a store's own decoder, so it must get all frames of the source.
#[derive(Debug, Default)]
pub struct Unpacker {
    decoder: Decoder,
    copies: HashMap<(Log, u32, Kind), Arc<Definitions>>,
}

impl Unpacker {
    /// Decodes the next frame.
    pub fn unpack(&mut self, frame: Frame) -> Unpacked {
        if self.copies.len() > MAX_COPIES {
            self.copies.clear();
        }
        let copy = self.copies.entry((frame.log(), frame.source(), frame.kind())).or_default();
        // Within a segment, definitions are only added.
        let mut update = |metrics: &[Metric], names: &[String], operations: &[Operation]| {
            let lengths = [copy.metrics.len(), copy.names.len(), copy.operations.len()];
            if frame.starts_segment() || lengths != [metrics.len(), names.len(), operations.len()] {
                *copy = Arc::new(Definitions {
                    metrics: metrics.into(),
                    names: names.into(),
                    operations: operations.into(),
                });
            }
        };
        let decoded = self.decoder.decode(&frame).map(|decoded| {
            let loss = LossBefore::of(&decoded);
            let content = match decoded.message {
                Message::Readings(ReadingsBatch { metrics, readings }) => {
                    update(metrics, &[], &[]);
                    Content::Readings(readings)
                }
                Message::Activity(ActivityBatch { names, operations, spans, lost, weight }) => {
                    update(&[], names, operations);
                    Content::Activity(spans, lost, weight)
                }
                Message::Board(board) => Content::Whole(Message::Board(board)),
                Message::Processes(table) => Content::Whole(Message::Processes(table)),
                Message::Events(events) => Content::Whole(Message::Events(events)),
                Message::Source(source) => Content::Whole(Message::Source(source)),
                Message::CudaMemory(memory) => Content::Whole(Message::CudaMemory(memory)),
                Message::Counters(counters) => Content::Whole(Message::Counters(counters)),
                Message::Digest(digest) => Content::Whole(Message::Digest(digest)),
                Message::Remark(remark) => Content::Whole(Message::Remark(remark)),
                Message::Missed(missed) => Content::Whole(Message::Missed(missed)),
                Message::MissingSpan(span) => Content::Whole(Message::MissingSpan(span)),
                Message::Begin => Content::Whole(Message::Begin),
                Message::Excerpt(excerpt) => Content::Whole(Message::Excerpt(excerpt)),
                Message::Note(note) => Content::Whole(Message::Note(note)),
                Message::OutsideSegment => Content::Whole(Message::OutsideSegment),
                _ => Content::Whole(Message::Unknown),
            };
            (loss, content)
        });
        Unpacked { frame, decoded, definitions: Arc::clone(copy) }
    }
}
