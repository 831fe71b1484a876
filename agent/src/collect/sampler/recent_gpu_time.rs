//! The processes' shares of the GPU over the last seconds. Those of a single second are too rough to show alone.

use std::collections::VecDeque;

use tegralens_protocol::{GpuTime, GpuTimeSource};

const SECONDS: usize = 5;

#[derive(Default)]
pub(crate) struct RecentGpuTime(VecDeque<GpuTime>);

impl RecentGpuTime {
    /// Takes the next second. `None` says that the measuring has ended.
    pub(super) fn add(&mut self, time: Option<GpuTime>) {
        self.0.drain(..if time.is_some() { (self.0.len() + 1).saturating_sub(SECONDS) } else { self.0.len() });
        self.0.extend(time);
    }

    pub(super) fn newest(&self) -> Option<&GpuTime> {
        self.0.back()
    }

    pub(crate) fn source(&self) -> Option<GpuTimeSource> {
        self.newest().map(|time| time.source)
    }

    pub(crate) fn seconds(&self) -> usize {
        self.0.len()
    }

    fn mean_percent(&self, permille: impl Fn(&GpuTime) -> u16) -> Option<f64> {
        let sum: u32 = self.0.iter().map(|time| u32::from(permille(time))).sum();
        (!self.0.is_empty()).then(|| (f64::from(sum) / self.0.len() as f64).round() / 10.0)
    }

    /// The share of all processes that `counts` accepts, or `None` if nothing is measured.
    pub(crate) fn percent_of(&self, counts: &dyn Fn(u32) -> bool) -> Option<f64> {
        self.mean_percent(|time| time.shares_permille.iter().filter(|(pid, _)| counts(*pid)).map(|(_, it)| it).sum())
    }

    pub(crate) fn load_percent(&self) -> Option<f64> {
        self.mean_percent(GpuTime::load_permille)
    }
}
