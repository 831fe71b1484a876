//! Batches of kernels, copies, memsets, calls and ranges.
//!
//! All that repeats from launch to launch is an [`Operation`], defined once in a segment. Each execution is then one
//! row of four columns: the operation's id, the pause since the previous row's end, the duration, and the step of the
//! correlation id. Pause and duration travel as their difference from the operation's last execution.

use bincode::{Decode, Encode};
use foldhash::HashMap;

use super::labels::{LabelEncoder, MAX_OPERATIONS_PER_SEGMENT, RangeLabel};
use super::operation::{NameId, Operation};
use crate::columns::{self, residual, restore};
use crate::error::{DecodeError, EncodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::limits::MAX_TIME_NS;
use crate::payload::{self, Planes};
use crate::segment::Segment;

// With the limit on operations, these keep a payload under `MAX_PAYLOAD_BYTES`: 23 B for a row and 100 B for an operation at the worst.
const MAX_SPANS_PER_BATCH: usize = 16_384;
const NAME_BYTES_PER_SEGMENT: usize = 256 << 10;

/// CUTLASS's mangled names, the longest in common use, reach a few KiB. Longer ones are cut.
pub(crate) const MAX_NAME_BYTES: usize = 16 << 10;

/// This is two weeks of the fastest launch storm. The limit keeps sums of losses from overflowing.
pub(crate) const MAX_LOST_PER_BATCH: u64 = 1 << 40;

/// This is far above what a probe gives. The limit keeps weighted sums from overflowing.
pub(crate) const MAX_WEIGHT: u32 = 1 << 16;

/// One execution of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// A valid index into [`ActivityBatch::operations`].
    pub operation: usize,
    /// When the execution began, on the board's monotonic clock.
    pub start_ns: u64,
    /// When it ended, which is never before its start.
    pub end_ns: u64,
    /// CUPTI's number for the call that launched it. The nodes of one graph launch share it.
    pub correlation: u32,
}

/// The GPU activity of one wire frame.
#[derive(Debug)]
pub struct ActivityBatch<'a> {
    /// The names that the segment has defined so far. Each [`NameId`] in `operations` is a valid index.
    pub names: &'a [String],
    /// The operations that the segment has defined so far. Later wire frames of the segment only add to the end.
    pub operations: &'a [Operation],
    /// The executions in CUPTI's order, which is not always that of time.
    pub spans: Vec<Span>,
    /// How many operations the probe lost since its last wire frame.
    pub lost: u64,
    /// If the GPU's work was sampled: how many executions each of its spans stands for, by estimate. Never 0.
    pub weight: Option<u32>,
}

#[derive(Debug, Default, Encode, Decode)]
struct Wire {
    new_names: Vec<String>,
    new_operations: Vec<Operation>,
    lost: u64,
    weight: Option<u32>,
    count: u32,
    /// The first row's pause and correlation step count from these, which keeps the columns narrow.
    base_ns: u64,
    base_correlation: u32,
    widths: [u8; 4],
    planes: Vec<u8>,
}

/// The pause and duration that an operation is expected to have next. Encoder and decoder keep it alike.
#[derive(Clone, Copy, Debug, Default)]
struct Guess {
    pause_ns: u64,
    duration_ns: u64,
}

/// Collects GPU activity and encodes it as wire frames of [`Kind::ACTIVITY`].
///
/// For each execution call [`name`](Self::name) for its names, then [`push`](Self::push), then
/// [`finish`](Self::finish) if [`is_full`](Self::is_full). With labels, [`finish_labels`](Self::finish_labels) comes just
/// before each `finish`.
#[derive(Debug, Default)]
pub struct ActivityEncoder {
    segment: Segment,
    name_ids: HashMap<String, NameId>,
    name_bytes: usize,
    /// The id of each operation with each of its labels, of which 0 is none.
    operation_ids: HashMap<(Operation, u32), u32>,
    labels: LabelEncoder,
    guesses: Vec<Guess>,
    wire: Wire,
    columns: [Vec<u64>; 4],
    last_end_and_correlation: Option<(u64, u32)>,
}

impl ActivityEncoder {
    /// Returns the id of a name, which is valid until the next [`finish`](Self::finish).
    pub fn name(&mut self, name: &str) -> NameId {
        let name = crate::display::cut(name, MAX_NAME_BYTES);
        if let Some(&id) = self.name_ids.get(name) {
            return id;
        }
        let id = NameId(self.name_ids.len() as u32);
        self.name_ids.insert(name.to_owned(), id);
        self.name_bytes += name_cost_bytes(name);
        self.wire.new_names.push(name.to_owned());
        id
    }

    /// Adds one execution. One with impossible times is counted as lost.
    pub fn push(&mut self, operation: &Operation, start_ns: u64, end_ns: u64, correlation: u32) {
        self.push_labelled(operation, None, start_ns, end_ns, correlation);
    }

    /// Adds one execution as [`push`](Self::push) does, with the ranges that it was launched in.
    pub fn push_labelled(
        &mut self,
        operation: &Operation,
        label: Option<&RangeLabel>,
        start_ns: u64,
        end_ns: u64,
        correlation: u32,
    ) {
        if start_ns == 0 || end_ns < start_ns || end_ns > MAX_TIME_NS {
            return self.count_lost(1);
        }
        let label_id = label.map_or(0, |label| self.labels.id(label));
        let id = *self.operation_ids.entry((*operation, label_id)).or_insert_with(|| {
            if let Some(label) = label {
                self.labels.define(self.guesses.len() as u32, label);
            }
            self.wire.new_operations.push(*operation);
            self.guesses.push(Guess::default());
            self.guesses.len() as u32 - 1
        });
        let (last_end_ns, last_correlation) =
            self.last_end_and_correlation.replace((end_ns, correlation)).unwrap_or_else(|| {
                (self.wire.base_ns, self.wire.base_correlation) = (start_ns, correlation);
                (start_ns, correlation)
            });
        let actual = Guess { pause_ns: start_ns.wrapping_sub(last_end_ns), duration_ns: end_ns - start_ns };
        let guess = std::mem::replace(&mut self.guesses[id as usize], actual);
        let [ids, pauses, durations, correlations] = &mut self.columns;
        ids.push(id.into());
        pauses.push(residual(actual.pause_ns, guess.pause_ns));
        durations.push(residual(actual.duration_ns, guess.duration_ns));
        correlations.push(residual(correlation.into(), last_correlation.into()));
    }

    /// Names a thread that has a call or a range in the next wire frame. A name is sent once in each segment.
    pub fn name_thread(&mut self, thread: u32, name: &str) {
        self.labels.name_thread(thread, name);
    }

    /// Reports operations that ran but cannot be pushed.
    pub fn count_lost(&mut self, operations: u64) {
        self.wire.lost = self.wire.lost.saturating_add(operations).min(MAX_LOST_PER_BATCH);
    }

    /// Marks the GPU's work in the next wire frame as a sample; see [`ActivityBatch::weight`].
    pub fn weigh(&mut self, weight: u32) {
        self.wire.weight = Some(weight.clamp(1, MAX_WEIGHT));
    }

    /// How many operations the next wire frame stands for, the lost ones included.
    pub fn pending_operations(&self) -> u64 {
        self.columns[0].len() as u64 + self.wire.lost
    }

    /// Whether [`finish`](Self::finish) must come before anything more is added.
    pub fn is_full(&self) -> bool {
        self.columns[0].len() >= MAX_SPANS_PER_BATCH || self.dictionaries_are_full()
    }

    fn dictionaries_are_full(&self) -> bool {
        self.guesses.len() >= MAX_OPERATIONS_PER_SEGMENT
            || self.name_bytes >= NAME_BYTES_PER_SEGMENT
            || self.labels.is_full()
    }

    /// Encodes the new labels and names of threads, if there are any. That wire frame must be sent just before the one
    /// that [`finish`](Self::finish) makes for the same `now_ns`.
    pub fn finish_labels(&mut self, now_ns: u64) -> Result<Option<Frame>, EncodeError> {
        if self.pending_operations() == 0 { Ok(None) } else { self.labels.finish(now_ns) }
    }

    /// Encodes what was added since the last call, if anything was. Call it regularly, also while the GPU idles.
    pub fn finish(&mut self, now_ns: u64) -> Result<Option<Frame>, EncodeError> {
        if self.pending_operations() == 0 {
            // An expired segment ends even without data. Otherwise a viewer that joins during a long pause could not
            // read the first kernels after it.
            if self.segment.has_expired(now_ns) {
                *self = Self::default();
            }
            return Ok(None);
        }
        let mut wire = std::mem::take(&mut self.wire);
        wire.count = self.columns[0].len() as u32;
        for (column, width) in self.columns.iter_mut().zip(&mut wire.widths) {
            *width = columns::pack(column, &mut wire.planes);
            column.clear();
        }
        self.last_end_and_correlation = None;
        let planes = Planes { count: wire.widths.iter().sum::<u8>().into(), bytes_each: wire.count as usize };
        let encoded = payload::encode(Kind::ACTIVITY, self.segment.is_new(), now_ns, &wire, planes);
        if self.segment.ends_with(&encoded) || self.dictionaries_are_full() {
            *self = Self::default();
        }
        encoded.map(Some)
    }
}

/// What a name counts against the segment's limit. Each has a fixed cost too, so that the number of short names is
/// bounded.
fn name_cost_bytes(name: &str) -> usize {
    name.len() + 8
}

/// What a decoder knows of the current segment.
#[derive(Debug, Default)]
pub(crate) struct ActivitySegment {
    names: Vec<String>,
    operations: Vec<Operation>,
    name_bytes: usize,
    guesses: Vec<Guess>,
}

/// A wire frame's spans, lost operations and weight.
type Rows = (Vec<Span>, u64, Option<u32>);

impl ActivitySegment {
    pub(crate) fn batch(&self, (spans, lost, weight): Rows) -> ActivityBatch<'_> {
        ActivityBatch { names: &self.names, operations: &self.operations, spans, lost, weight }
    }

    pub(crate) fn decode(&mut self, frame: &Frame) -> Result<Rows, DecodeError> {
        let wire: Wire = payload::decode(frame)?;
        let count = wire.count as usize;
        ensure(count <= MAX_SPANS_PER_BATCH && wire.lost <= MAX_LOST_PER_BATCH, "it holds too many operations")?;
        ensure(wire.weight.is_none_or(|weight| (1..=MAX_WEIGHT).contains(&weight)), "its weight is out of range")?;
        self.define(wire.new_names, wire.new_operations)?;

        let mut planes = wire.planes.as_slice();
        let [ids, pauses, durations, correlations] =
            wire.widths.map(|width| columns::unpack(&mut planes, width, count));
        let rows = ids?.into_iter().zip(pauses?).zip(durations?).zip(correlations?);
        ensure(planes.is_empty(), "bytes follow its columns")?;

        let (mut end_ns, mut correlation) = (wire.base_ns, wire.base_correlation);
        let mut spans = Vec::with_capacity(count);
        for (((id, pause), duration), correlation_step) in rows {
            let operation = usize::try_from(id).unwrap_or(usize::MAX);
            let guess =
                self.guesses.get_mut(operation).ok_or(DecodeError::Malformed("it runs an undefined operation"))?;
            *guess =
                Guess { pause_ns: restore(pause, guess.pause_ns), duration_ns: restore(duration, guess.duration_ns) };
            let start_ns = end_ns.wrapping_add(guess.pause_ns);
            end_ns = start_ns.wrapping_add(guess.duration_ns);
            ensure(start_ns <= end_ns && end_ns <= MAX_TIME_NS, "an operation's time is out of range")?;
            correlation = restore(correlation_step, correlation.into()) as u32;
            spans.push(Span { operation, start_ns, end_ns, correlation });
        }
        Ok((spans, wire.lost, wire.weight))
    }

    fn define(&mut self, names: Vec<String>, operations: Vec<Operation>) -> Result<(), DecodeError> {
        for name in names {
            // The operation that fills a segment may bring two names.
            let has_room = self.name_bytes < NAME_BYTES_PER_SEGMENT + 2 * MAX_NAME_BYTES;
            ensure(name.len() <= MAX_NAME_BYTES && has_room, "its names are too long")?;
            self.name_bytes += name_cost_bytes(&name);
            self.names.push(name);
        }
        ensure(self.operations.len() + operations.len() <= MAX_OPERATIONS_PER_SEGMENT, "it defines too much")?;
        for name in operations.iter().flat_map(|operation| operation.work.names()) {
            ensure((name.0 as usize) < self.names.len(), "it uses an undefined name")?;
        }
        self.operations.extend(operations);
        self.guesses.resize(self.operations.len(), Guess::default());
        Ok(())
    }
}
