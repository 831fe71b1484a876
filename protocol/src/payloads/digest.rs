//! A program's GPU work summed up by the second, which is what the black box keeps of it. Each wire frame stands alone.

use bincode::{Decode, Encode};

use super::activity::{MAX_LOST_PER_BATCH, MAX_NAME_BYTES, MAX_WEIGHT};
use super::operation::Operation;
use crate::error::{DecodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::limits::MAX_TIME_NS;
use crate::payload::Payload;

const MAX_SUMS: usize = 16_384;

/// The executions of one name in one [`Period`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Sum {
    /// A valid index into [`Digest::operations`].
    pub operation: u32,
    /// How many executions there were. This is never 0.
    pub count: u64,
    /// The sum of their durations.
    pub total_ns: u64,
    /// The shortest duration.
    pub min_ns: u64,
    /// The longest duration.
    pub max_ns: u64,
    /// How long before the period's end the longest execution ended.
    pub longest_age_ns: u64,
    /// What they moved, if they are copies or memsets.
    pub bytes: u64,
}

impl Sum {
    /// This is far above a second of the fastest storm. The limit keeps counts from overflowing.
    pub const MAX_COUNT: u64 = 1 << 30;
}

/// The work in the batches that a probe sent within a second.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Period {
    /// The start of the period's first execution.
    pub from_ns: u64,
    /// The end of its last execution.
    pub to_ns: u64,
    /// How long any of them ran, with overlaps counted once, and without the weight.
    pub busy_ns: u64,
    /// The times of its first and its last batch. They tell which detail frames repeat this period's work.
    pub sent_ns: [u64; 2],
    /// The weight of its batches, if they were samples. The sums are scaled by it already.
    pub weight: Option<u32>,
    /// One sum for each name.
    pub sums: Vec<Sum>,
}

/// Some seconds of the source in this wire frame's envelope.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Digest {
    /// The names. Each [`NameId`](crate::NameId) in `operations` is a valid index.
    pub names: Vec<String>,
    /// For each name, the operation of its longest execution. All are work of the GPU.
    pub operations: Vec<Operation>,
    /// The periods, the oldest first.
    pub periods: Vec<Period>,
    /// How many records went into the sums.
    pub records: u64,
}

impl Payload for Digest {
    const KIND: Kind = Kind::DIGEST;
}

pub(crate) fn decode(frame: &Frame) -> Result<Digest, DecodeError> {
    let digest = Digest::from_frame(frame)?;
    let Digest { names, operations, periods, records } = &digest;
    let sums: usize = periods.iter().map(|period| period.sums.len().max(1)).sum();
    let is_small = sums.max(operations.len()).max(names.len()) <= MAX_SUMS;
    ensure(is_small && *records <= MAX_LOST_PER_BATCH, "it holds too many operations")?;
    ensure(names.iter().all(|name| name.len() <= MAX_NAME_BYTES), "its names are too long")?;
    let is_named = |it: &Operation| it.work.is_on_gpu() && it.work.names().all(|name| (name.0 as usize) < names.len());
    ensure(operations.iter().all(is_named), "it uses an undefined name")?;
    for Period { from_ns, to_ns, busy_ns, weight, sums, .. } in periods {
        let length_ns = to_ns.checked_sub(*from_ns).filter(|length_ns| *to_ns <= MAX_TIME_NS && busy_ns <= length_ns);
        let length_ns = length_ns.ok_or(DecodeError::Malformed("a period's time is out of range"))?;
        ensure(weight.is_none_or(|weight| (1..=MAX_WEIGHT).contains(&weight)), "its weight is out of range")?;
        let is_sound = |sum: &Sum| {
            (sum.operation as usize) < operations.len()
                && (1..=Sum::MAX_COUNT).contains(&sum.count)
                && sum.min_ns <= sum.max_ns
                && sum.max_ns.saturating_add(sum.longest_age_ns) <= length_ns
        };
        ensure(sums.iter().all(is_sound), "a sum is out of range")?;
    }
    Ok(digest)
}
