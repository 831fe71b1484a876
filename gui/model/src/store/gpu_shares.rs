//! How the GPU's load was divided among the processes. Each share is kept with its process or container.
//!
//! All of these series have one reading for each measured second, at its start. A process has none while its share
//! stays zero.

use std::ops::RangeInclusive;

use tegralens_protocol::GpuTimeSource;

use crate::index::Series;

/// The measuring has had a break if a second begins this long after the last one's end.
const LEAST_BREAK_NS: i64 = 500_000_000;

/// What the shares of the processes add up to.
#[derive(Clone, Debug, Default)]
pub struct GpuShares {
    /// Where they last came from, if they were ever measured.
    pub source: Option<GpuTimeSource>,
    /// The load in percent.
    pub load: Series,
    /// The part of that which is no listed process's.
    pub unattributed: Series,
    /// The end of the last measured second.
    pub until_ns: Option<i64>,
    /// In how many seconds several processes had a share.
    pub(super) shared_seconds: u64,
}

impl GpuShares {
    pub(super) fn add(&mut self, span_ns: &RangeInclusive<i64>, load_percent: f64, unattributed_percent: f64) {
        let break_ns = self.until_ns.replace(*span_ns.end()).filter(|end_ns| span_ns.start() - end_ns > LEAST_BREAK_NS);
        for (series, percent) in [(&mut self.load, load_percent), (&mut self.unattributed, unattributed_percent)] {
            break_ns.into_iter().for_each(|end_ns| series.set_level(end_ns, None));
            series.push(*span_ns.start(), percent);
        }
    }

    /// The mean of one of the series over the measured seconds that touch a span, if there are any.
    pub fn mean_percent(&self, share: &Series, range_ns: &RangeInclusive<i64>) -> Option<f64> {
        let (from_ns, to_ns) = (*range_ns.start(), *range_ns.end());
        let is_within_second = self.load.value_at(from_ns).is_some() && Some(from_ns) < self.until_ns;
        let range_ns = self.load.reading_time_ns(from_ns).filter(|_| is_within_second).unwrap_or(from_ns)..=to_ns;
        let seconds = Some(self.load.count_within(&range_ns)).filter(|&seconds| seconds > 0)?;
        Some(share.sum_within(&range_ns).unwrap_or(0.0) / f64::from(seconds))
    }

    /// A sentence on how far the shares can be trusted, where that needs one.
    pub fn caveat(&self) -> Option<&'static str> {
        match self.source? {
            GpuTimeSource::Nvml => Some(
                "NVML gives each fifth of a second to one process, so the split between processes that run at the same time can be far off.",
            ),
            GpuTimeSource::ContextSwitches => (self.shared_seconds > 0).then_some(
                "The driver tells which process had the GPU, and not whether it was busy. So on a GPU that often idles, the split is rough.",
            ),
        }
    }
}
