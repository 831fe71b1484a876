//! How the GPU's load was divided among the processes. Each share is kept with its process or container.
//!
//! All of these series have one reading for each measured second, at its start. A process has none while its share
//! stays zero.

use std::ops::RangeInclusive;

use tegralens_protocol::GpuTimeSource;

use crate::index::Series;

/// The measuring has had a break if a second begins this long after the last one's end.
const LEAST_BREAK_NS: i64 = 500_000_000;

const SECOND_NS: i64 = 1_000_000_000;
/// A reading this near a second's end was taken as the next one began.
const SAME_TICK_NS: i64 = 50_000_000;
const MAX_IDLE_SECONDS: i64 = 24 * 3600;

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

    /// NVML's shares begin with the GPU's first work. Without the idle seconds before that, the means of a run's shares
    /// would add up to more than its mean load.
    pub(super) fn add_idle_seconds_before(&mut self, first_ns: i64, board_load: &Series) {
        let seconds_ns = (1..=MAX_IDLE_SECONDS).map(|back| first_ns - back * SECOND_NS);
        let is_idle = |&start_ns: &i64| {
            let readings = board_load.extreme_readings(&(start_ns..=start_ns + SECOND_NS - SAME_TICK_NS));
            readings.is_some_and(|[_, (_, highest)]| highest == 0.0)
        };
        for start_ns in Vec::from_iter(seconds_ns.take_while(is_idle)).into_iter().rev() {
            self.add(&(start_ns..=start_ns + SECOND_NS), 0.0, 0.0);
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
