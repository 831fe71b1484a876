//! Samples of the whole GPU's hardware counters. Each wire frame stands alone.

use bincode::{Decode, Encode};

use super::readings::Gap;
use crate::error::{DecodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::limits::MAX_TIME_NS;
use crate::metric::Metric;
use crate::payload::Payload;

/// One counter's samples.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct CounterColumn {
    /// The counter, whose name begins with [`COUNTER_PREFIX`](crate::metric::COUNTER_PREFIX).
    pub metric: Metric,
    /// The raw samples. One is `None` where the counter has no value, as in a ratio of nothing to nothing.
    pub raws: Vec<Option<i64>>,
}

/// Samples of equal length that follow each other without a gap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Counters {
    /// How many samples the sampler took or lost before these, so a reader can count those that it lacks.
    pub number: u64,
    /// The start of the first sample, on the board's monotonic clock.
    pub start_ns: u64,
    /// The end of the last sample.
    pub end_ns: u64,
    /// The counters, which all have the same number of samples.
    pub columns: Vec<CounterColumn>,
    /// Why the sampler is giving up. Only the agent receives this, and it reports it as a gap in its readings.
    pub problem: Option<Gap>,
}

impl Counters {
    /// The most columns in a wire frame.
    pub const MAX_COLUMNS: usize = 32;
    /// The most samples in a wire frame.
    pub const MAX_SAMPLES: usize = 1024;

    /// How many samples each column has.
    pub fn samples(&self) -> usize {
        self.columns.first().map_or(0, |column| column.raws.len())
    }

    /// The length of one sample.
    pub fn period_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns) / self.samples().max(1) as u64
    }

    /// Each sample of one column: its start, and its value in the metric's unit.
    pub fn values<'a>(&self, column: &'a CounterColumn) -> impl Iterator<Item = (u64, Option<f64>)> + use<'a> {
        let (start_ns, period_ns) = (self.start_ns, self.period_ns());
        let values = column.raws.iter().map(|raw| raw.map(|raw| column.metric.value_from_raw(raw)));
        (0..).map(move |index| start_ns + index * period_ns).zip(values)
    }
}

impl Payload for Counters {
    const KIND: Kind = Kind::COUNTERS;
}

pub(crate) fn decode(frame: &Frame) -> Result<Counters, DecodeError> {
    const MAX_PROBLEM_BYTES: usize = 8192;

    let counters = Counters::from_frame(frame)?;
    let (Counters { number, start_ns, end_ns, columns, problem }, samples) = (&counters, counters.samples());
    ensure(columns.len() <= Counters::MAX_COLUMNS && samples <= Counters::MAX_SAMPLES, "it holds too much")?;
    let is_sound = |CounterColumn { metric, raws }: &CounterColumn| {
        raws.len() == samples && metric.is_sound() && metric.name.starts_with(crate::metric::COUNTER_PREFIX)
    };
    ensure(columns.iter().all(is_sound), "it has an unusable counter")?;
    ensure(start_ns <= end_ns && *end_ns.max(number) <= MAX_TIME_NS, "a time is out of range")?;
    ensure(problem.iter().all(|gap| gap.detail.len() <= MAX_PROBLEM_BYTES), "its reason is too long")?;
    Ok(counters)
}
