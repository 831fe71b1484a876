//! Batches of readings: one row for each moment, with the metrics that were read at it.

use bincode::{Decode, Encode};
use foldhash::HashMap;

use crate::changes::{BitReader, BitWriter, Track};
use crate::error::{DecodeError, EncodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::limits::MAX_TIME_NS;
use crate::metric::Metric;
use crate::payload::{self, Planes};
use crate::segment::Segment;

/// This is forty times what the largest Jetson has.
const MAX_METRICS_PER_SEGMENT: usize = 4096;

/// This is a second of 64 counters at 1 kHz. A reading can be one bit in a wire frame, and takes 48 bytes once decoded.
const MAX_READINGS_PER_BATCH: usize = 1 << 16;

/// This leaves room for the longest path and a fix.
const MAX_DETAIL_BYTES: usize = 8192;

/// Why a metric has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum GapCause {
    /// This board has no such sensor.
    NotOnBoard,
    /// The agent may not read it.
    NeedsRoot,
    /// The part is switched off.
    Asleep,
    /// Reading it failed or hangs.
    Failed,
}

/// The absence of a value. It holds until the metric's next value.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Gap {
    /// The kind of reason.
    pub cause: GapCause,
    /// The particulars, with the fix where there is one.
    pub detail: String,
}

impl Gap {
    /// A gap for `cause`.
    pub fn new(cause: GapCause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into() }
    }
}

impl std::fmt::Display for GapCause {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::NotOnBoard => "not on this board",
            Self::NeedsRoot => "needs root",
            Self::Asleep => "asleep",
            Self::Failed => "failed",
        })
    }
}

impl std::fmt::Display for Gap {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.cause, self.detail)
    }
}

/// One metric at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// A valid index into [`ReadingsBatch::metrics`].
    pub metric: usize,
    /// When it was read, on the board's monotonic clock.
    pub time_ns: u64,
    /// The value in the metric's unit. A gap is given when it begins, and again in each segment.
    pub value: Result<f64, Gap>,
}

/// The readings of one wire frame.
#[derive(Debug)]
pub struct ReadingsBatch<'a> {
    /// The metrics that the segment has defined so far. Later wire frames of the segment only add to the end.
    pub metrics: &'a [Metric],
    /// The readings in the order in which they were pushed, moment by moment.
    pub readings: Vec<Reading>,
}

#[derive(Encode, Decode)]
struct Wire {
    new_metrics: Vec<Metric>,
    rows: Vec<WireRow>,
}

/// The readings of one moment.
#[derive(Encode, Decode)]
struct WireRow {
    /// How long before the wire frame's time the row was read.
    age_ns: u64,
    gaps: Vec<(u32, Gap)>,
    /// One bit for each metric id, the lowest first: slow sensors are absent from most rows.
    present: Vec<u8>,
    /// The values of those metrics in turn, as [`crate::changes`] codes them.
    values: Vec<u8>,
}

/// A metric's number in an encoder's segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetricId(usize);

#[derive(Debug, Default)]
struct MetricState {
    track: Track,
    gap: Option<Gap>,
}

#[derive(Debug, Default)]
struct PendingRow {
    time_ns: u64,
    /// The raw values, indexed by metric id.
    raws: Vec<Option<i64>>,
    gaps: Vec<(u32, Gap)>,
}

/// Collects readings and encodes them as wire frames of [`Kind::READINGS`].
#[derive(Debug, Default)]
pub struct ReadingsEncoder {
    segment: Segment,
    ids: HashMap<Metric, MetricId>,
    states: Vec<MetricState>,
    new_metrics: Vec<Metric>,
    rows: Vec<PendingRow>,
    pending_values: u64,
}

impl ReadingsEncoder {
    /// Adds a raw reading, or the reason why there is none.
    pub fn push(&mut self, time_ns: u64, metric: &Metric, raw: Result<i64, &Gap>) {
        let id = self.id(metric);
        self.push_by_id(time_ns, id, raw);
    }

    /// Whether all ids are void, as after the [`finish`](Self::finish) that has ended a segment.
    pub fn is_between_segments(&self) -> bool {
        self.states.is_empty()
    }

    /// Returns the id of a metric, which is valid until the segment ends.
    pub fn id(&mut self, metric: &Metric) -> MetricId {
        self.ids.get(metric).copied().unwrap_or_else(|| {
            let id = MetricId(self.states.len());
            self.new_metrics.push(metric.clone());
            self.states.push(MetricState::default());
            self.ids.insert(metric.clone(), id);
            id
        })
    }

    /// Does the same as [`push`](Self::push) without looking the metric up. An id that is no longer valid is ignored.
    #[inline]
    pub fn push_by_id(&mut self, time_ns: u64, MetricId(id): MetricId, raw: Result<i64, &Gap>) {
        let metrics = self.states.len();
        let Some(state) = self.states.get_mut(id) else { return };
        if raw.is_err_and(|gap| state.gap.as_ref() == Some(gap)) {
            return;
        }
        if !self.rows.last().is_some_and(|row| row.time_ns == time_ns && row.raws.get(id).is_none_or(Option::is_none)) {
            self.rows.push(PendingRow { time_ns, raws: vec![None; metrics], gaps: Vec::new() });
        }
        let Some(row) = self.rows.last_mut() else { return };
        state.gap = raw.err().cloned();
        match raw {
            Ok(raw) => {
                row.raws.resize(metrics, None);
                row.raws[id] = Some(raw);
                self.pending_values += 1;
            }
            Err(gap) => row.gaps.push((id as u32, gap.clone())),
        }
    }

    /// How many values wait: what the next wire frame adds to its log's tally.
    pub fn pending_values(&self) -> u64 {
        self.pending_values
    }

    /// Encodes what was pushed since the last call, if anything was.
    pub fn finish(&mut self) -> Result<Option<Frame>, EncodeError> {
        let Some(time_ns) = self.rows.iter().map(|row| row.time_ns).max() else { return Ok(None) };
        self.pending_values = 0;
        let rows = self.rows.drain(..).map(|row| {
            let (mut present, mut values) = (Vec::new(), BitWriter::default());
            for (id, raw) in row.raws.into_iter().enumerate().filter_map(|(id, raw)| Some((id, raw?))) {
                present.resize(id / 8 + 1, 0);
                present[id / 8] |= 1 << (id % 8);
                self.states[id].track.write(raw, &mut values);
            }
            WireRow { age_ns: time_ns - row.time_ns, gaps: row.gaps, present, values: values.into_bytes() }
        });
        let wire = Wire { new_metrics: std::mem::take(&mut self.new_metrics), rows: rows.collect() };
        let encoded = payload::encode(Kind::READINGS, self.segment.is_new(), time_ns, &wire, Planes::default());
        if self.segment.ends_with(&encoded) {
            *self = Self::default();
        }
        encoded.map(Some)
    }
}

/// The indexes of the bits that are set, the lowest first.
fn set_bits(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let (mut next_byte, mut rest) = (0, 0_u8);
    std::iter::from_fn(move || {
        while rest == 0 {
            (rest, next_byte) = (*bytes.get(next_byte)?, next_byte + 1);
        }
        let bit = rest.trailing_zeros() as usize;
        rest &= rest - 1;
        Some(8 * (next_byte - 1) + bit)
    })
}

/// What a decoder knows of the current segment.
#[derive(Debug, Default)]
pub(crate) struct ReadingsSegment {
    pub(crate) metrics: Vec<Metric>,
    tracks: Vec<Track>,
}

impl ReadingsSegment {
    pub(crate) fn decode(&mut self, frame: &Frame) -> Result<Vec<Reading>, DecodeError> {
        const UNDEFINED: &str = "it reads a metric that was never defined";
        const TOO_MANY: &str = "it holds too many readings";

        let wire: Wire = payload::decode(frame)?;
        ensure(self.metrics.len() + wire.new_metrics.len() <= MAX_METRICS_PER_SEGMENT, "it defines too many metrics")?;
        ensure(wire.new_metrics.iter().all(Metric::is_sound), "it defines an unusable metric")?;
        self.metrics.extend(wire.new_metrics);
        self.tracks.resize(self.metrics.len(), Track::default());

        let mut readings = Vec::with_capacity((wire.rows.len() * self.metrics.len()).min(MAX_READINGS_PER_BATCH));
        for row in wire.rows {
            let time_ns = frame.time_ns().wrapping_sub(row.age_ns);
            ensure(time_ns <= MAX_TIME_NS, "a reading's time is out of range")?;
            for (id, gap) in row.gaps {
                ensure((id as usize) < self.metrics.len(), UNDEFINED)?;
                ensure(readings.len() < MAX_READINGS_PER_BATCH, TOO_MANY)?;
                ensure(gap.detail.len() <= MAX_DETAIL_BYTES, "the reason for a gap is too long")?;
                readings.push(Reading { metric: id as usize, time_ns, value: Err(gap) });
            }
            let mut values = BitReader::new(&row.values);
            for id in set_bits(&row.present) {
                ensure(readings.len() < MAX_READINGS_PER_BATCH, TOO_MANY)?;
                let track = self.tracks.get_mut(id).ok_or(DecodeError::Malformed(UNDEFINED))?;
                let raw = track.read(&mut values)?;
                readings.push(Reading { metric: id, time_ns, value: Ok(self.metrics[id].value_from_raw(raw)) });
            }
        }
        Ok(readings)
    }
}
