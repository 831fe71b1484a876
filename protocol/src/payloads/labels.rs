//! The NVTX ranges that operations were launched in, and the names of threads.
//!
//! Labels travel in a wire frame of their own, just before the activity wire frame that defines their operations and
//! with the same time. A reader that does not know them still has every kernel. The same kernel in two layers is two
//! operations, so a label costs nothing for each execution.

use std::collections::BTreeMap;
use std::sync::Arc;

use bincode::{Decode, Encode};
use foldhash::{HashMap, HashSet};

use crate::display::cut;
use crate::error::{DecodeError, EncodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::payload::{self, Planes};

pub(crate) const MAX_OPERATIONS_PER_SEGMENT: usize = 8192;
const MAX_THREADS_PER_SEGMENT: usize = 1024;
const MAX_THREAD_NAME_BYTES: usize = 64;
const MAX_RANGE_NAME_BYTES: usize = 512;

/// This keeps a payload under `MAX_PAYLOAD_BYTES`, with 120 B for each operation's label at the worst.
const NAME_BYTES_PER_SEGMENT: usize = 512 << 10;

/// Each wire frame repeats the names that it uses, so a reader allows for more than an encoder's limit.
const KEPT_BYTES_PER_SEGMENT: usize = 8 * NAME_BYTES_PER_SEGMENT;

/// The NVTX ranges that an operation was launched in or, for a node of a graph, captured in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RangeLabel {
    /// Their names, the outermost first, each after its domain and a colon if it has one. A number that changes from
    /// one range to the next is a `#`.
    pub ranges: Arc<[Arc<str>]>,
    /// Bit `n` is set if the operation is the first in a run of `ranges[n]`.
    pub begun: u32,
    /// How many of the innermost ranges are from a graph's capture, and not from its launch.
    pub captured: u8,
    /// The thread that launched it, or 0 if that is not known.
    pub thread: u32,
}

impl RangeLabel {
    /// The most ranges that a label has. An encoder leaves deeper ones out.
    pub const MAX_DEPTH: usize = 32;
}

/// What the next activity wire frame of the same source adds to its segment. [`SegmentLabels`] joins the two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    /// Indexes into that wire frame's [`operations`](crate::ActivityBatch::operations), each with its label.
    pub operations: Vec<(u32, RangeLabel)>,
    /// Thread ids, each with its name.
    pub threads: Vec<(u32, String)>,
}

#[derive(Default, Encode, Decode)]
struct Wire {
    names: Vec<String>,
    operations: Vec<WireLabel>,
    threads: Vec<(u32, String)>,
}

#[derive(Encode, Decode)]
struct WireLabel {
    operation: u32,
    /// Indexes into [`Wire::names`].
    ranges: Vec<u32>,
    begun: u32,
    captured: u8,
    thread: u32,
}

/// The part of an [`ActivityEncoder`](crate::ActivityEncoder) that keeps one segment's labels.
#[derive(Debug, Default)]
pub(crate) struct LabelEncoder {
    ids: HashMap<RangeLabel, u32>,
    names: HashSet<Arc<str>>,
    name_bytes: usize,
    thread_names: HashMap<u32, String>,
    unsent: Labels,
}

impl LabelEncoder {
    /// Returns a number that is equal for equal labels, and is never 0.
    pub(crate) fn id(&mut self, label: &RangeLabel) -> u32 {
        if let Some(&id) = self.ids.get(label) {
            return id;
        }
        for name in label.ranges.iter().take(RangeLabel::MAX_DEPTH) {
            if self.names.insert(Arc::clone(name)) {
                self.name_bytes += name.len().min(MAX_RANGE_NAME_BYTES) + 8;
            }
        }
        let id = self.ids.len() as u32 + 1;
        self.ids.insert(label.clone(), id);
        id
    }

    pub(crate) fn define(&mut self, operation: u32, label: &RangeLabel) {
        self.unsent.operations.push((operation, label.clone()));
    }

    pub(crate) fn name_thread(&mut self, thread: u32, name: &str) {
        let name = cut(name, MAX_THREAD_NAME_BYTES);
        let has_room = self.thread_names.len().max(self.unsent.threads.len()) < MAX_THREADS_PER_SEGMENT;
        if has_room && self.thread_names.get(&thread).is_none_or(|known| known != name) {
            self.thread_names.insert(thread, name.to_owned());
            self.unsent.threads.push((thread, name.to_owned()));
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.name_bytes >= NAME_BYTES_PER_SEGMENT
    }

    pub(crate) fn finish(&mut self, now_ns: u64) -> Result<Option<Frame>, EncodeError> {
        let Labels { operations, threads } = std::mem::take(&mut self.unsent);
        if operations.is_empty() && threads.is_empty() {
            return Ok(None);
        }
        let (mut wire, mut indexes) = (Wire { threads, ..Wire::default() }, HashMap::<&str, u32>::default());
        for (operation, label) in &operations {
            let mut ranges = Vec::new();
            for name in label.ranges.iter().take(RangeLabel::MAX_DEPTH) {
                ranges.push(*indexes.entry(name).or_insert_with(|| {
                    wire.names.push(cut(name, MAX_RANGE_NAME_BYTES).to_owned());
                    wire.names.len() as u32 - 1
                }));
            }
            let RangeLabel { begun, captured, thread, .. } = *label;
            wire.operations.push(WireLabel { operation: *operation, ranges, begun, captured, thread });
        }
        payload::encode(Kind::LABELS, false, now_ns, &wire, Planes::default()).map(Some)
    }
}

pub(crate) fn decode(frame: &Frame) -> Result<Labels, DecodeError> {
    let Wire { names, operations, threads } = payload::decode(frame)?;
    let is_small = operations.len() <= MAX_OPERATIONS_PER_SEGMENT && threads.len() <= MAX_THREADS_PER_SEGMENT;
    ensure(is_small && names.len() <= RangeLabel::MAX_DEPTH * operations.len(), "it defines too much")?;
    let has_short_names = names.iter().all(|name| name.len() <= MAX_RANGE_NAME_BYTES)
        && threads.iter().all(|(_, name)| name.len() <= MAX_THREAD_NAME_BYTES);
    ensure(has_short_names, "its names are too long")?;

    let names: Vec<Arc<str>> = names.into_iter().map(Arc::from).collect();
    let label = |WireLabel { operation, ranges, begun, captured, thread }| {
        let is_in_range = (operation as usize) < MAX_OPERATIONS_PER_SEGMENT && ranges.len() <= RangeLabel::MAX_DEPTH;
        ensure(is_in_range, "a label is out of range")?;
        let ranges: Option<_> = ranges.into_iter().map(|index| names.get(index as usize).cloned()).collect();
        let ranges = ranges.ok_or(DecodeError::Malformed("it uses an undefined name"))?;
        Ok((operation, RangeLabel { ranges, begun, captured, thread }))
    };
    Ok(Labels { operations: operations.into_iter().map(label).collect::<Result<_, _>>()?, threads })
}

/// The labels of one source's open segment.
///
/// Pass each of the source's [`Labels`] to [`hold`](Self::hold), and each of its activity wire frames to
/// [`advance`](Self::advance) before asking about that wire frame's operations.
#[derive(Debug, Default)]
pub struct SegmentLabels {
    /// The labels that wait for their activity wire frame, and the time that it must have.
    held: Option<(u64, Labels)>,
    by_operation: Vec<Option<RangeLabel>>,
    thread_names: BTreeMap<u32, String>,
    name_bytes: usize,
}

impl SegmentLabels {
    /// Keeps the labels that `frame` held, until the next activity wire frame.
    pub fn hold(&mut self, frame: &Frame, labels: Labels) {
        self.held = Some((frame.time_ns(), labels));
    }

    /// Moves on to an activity wire frame. Returns whether the held labels were for it.
    pub fn advance(&mut self, frame: &Frame) -> bool {
        let held = self.held.take().filter(|(time_ns, _)| *time_ns == frame.time_ns());
        if frame.starts_segment() {
            *self = Self::default();
        }
        let Some((_, Labels { operations, threads })) = held else { return false };
        let names: HashSet<&str> =
            operations.iter().flat_map(|(_, label)| label.ranges.iter()).map(|it| &**it).collect();
        self.name_bytes = self.name_bytes.saturating_add(names.iter().map(|name| name.len() + 16).sum());
        let has_room = self.name_bytes <= KEPT_BYTES_PER_SEGMENT;
        for (operation, label) in operations.into_iter().filter(|_| has_room) {
            let index = operation as usize;
            if index < MAX_OPERATIONS_PER_SEGMENT {
                self.by_operation.resize(self.by_operation.len().max(index + 1), None);
                self.by_operation[index] = Some(label);
            }
        }
        if self.thread_names.len() <= MAX_THREADS_PER_SEGMENT {
            self.thread_names.extend(threads);
        }
        true
    }

    /// Returns the label of the operation with an index, unless it was launched in no range.
    pub fn of(&self, operation: usize) -> Option<&RangeLabel> {
        self.by_operation.get(operation)?.as_ref()
    }

    /// The names of the threads that have calls or ranges in the segment, by id. A thread may have none.
    pub fn thread_names(&self) -> &BTreeMap<u32, String> {
        &self.thread_names
    }
}
