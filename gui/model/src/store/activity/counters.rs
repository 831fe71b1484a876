//! The samples of the hardware counters, and their means within a kernel's calls.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use tegralens_protocol::metric::COUNTER_PREFIX;

use super::bar::Bar;
use super::totals::{CounterSums, Totals};
use crate::index::Series;
use crate::store::timeline::Timeline;

/// No sample is shorter than this.
pub(super) const LEAST_PERIOD_NS: u64 = 1_000_000;

/// This is some seconds' worth of calls. Kernels and samples come a tenth of a second apart.
const MAX_WAITING: usize = 8192;
const MAX_SERIES: usize = 128;

/// All samples of the hardware counters. A sample counts for a call only if it lies wholly inside that call.
#[derive(Debug, Default)]
pub struct Counters {
    /// One series for each counter. Each value stands at its sample's start.
    pub(super) series: Vec<Series>,
    period_ns: i64,
    /// The end of the newest sample, and the number of the next.
    reached: Option<(i64, u64)>,
    /// The calls that end after the newest sample.
    waiting: VecDeque<Bar>,
    pub(crate) lost: u64,
}

/// What the counters say of some calls.
#[derive(Debug)]
pub struct CounterFigures<'a> {
    /// How many samples lie wholly inside them.
    pub samples: u64,
    /// Each counter with its mean. Empty if the samples are too few.
    pub means: Vec<(&'a Series, f64)>,
}

impl Counters {
    /// With fewer samples, one that the clocks' error has put across an edge would weigh too much.
    pub const ENOUGH_SAMPLES: u64 = 3;

    /// Returns the counters in the order in which they came.
    pub fn all(&self) -> &[Series] {
        &self.series
    }

    /// The length of the newest samples.
    pub fn period_ns(&self) -> i64 {
        self.period_ns
    }

    /// What people call a counter.
    pub fn title(name: &str) -> &str {
        match name.strip_prefix(COUNTER_PREFIX).unwrap_or(name) {
            "sm_active" => "SMs active",
            "occupancy" => "Occupancy",
            "tensor_active" => "Tensor cores",
            "memory_read" => "Memory read",
            "memory_write" => "Memory write",
            other => other,
        }
    }

    /// Returns the figures of all calls of one name, or `None` without counters.
    pub fn of_calls(&self, totals: &Totals) -> Option<CounterFigures<'_>> {
        let mut sums = totals.counters.clone();
        // The calls that still wait count with the samples they have, since the rest may never come.
        if let Some(longest) = totals.longest.filter(|it| it.duration_ns() >= LEAST_PERIOD_NS && self.reached.is_some())
        {
            let waiting = self.waiting.iter().filter(|bar| bar.totals == longest.totals);
            waiting.for_each(|bar| self.add_inside(bar, &mut sums));
        }
        self.figures(&sums)
    }

    /// Returns the figures of one call, as far as its samples are still in memory.
    pub fn of_call(&self, bar: &Bar) -> Option<CounterFigures<'_>> {
        let mut sums = CounterSums::default();
        self.add_inside(bar, &mut sums);
        self.figures(&sums)
    }

    fn figures(&self, CounterSums(sums): &CounterSums) -> Option<CounterFigures<'_>> {
        let enough = self.series.iter().zip(sums).filter(|(_, (_, count))| *count >= Self::ENOUGH_SAMPLES);
        (!self.series.is_empty()).then(|| CounterFigures {
            samples: sums.iter().map(|(_, count)| *count).max().unwrap_or(0),
            means: enough.map(|(series, (sum, count))| (series, sum / *count as f64)).collect(),
        })
    }

    fn add_inside(&self, bar: &Bar, CounterSums(sums): &mut CounterSums) {
        let starts_ns: RangeInclusive<i64> = bar.start_ns..=bar.end_ns - self.period_ns;
        if !starts_ns.is_empty() {
            sums.resize(self.series.len(), (0.0, 0));
            for (series, (sum, count)) in self.series.iter().zip(sums) {
                series.for_each_reading(&starts_ns, |_, value| (*sum, *count) = (*sum + value, *count + 1));
            }
        }
    }

    /// Notes a call on the GPU that is long enough to hold a sample.
    #[cold]
    pub(super) fn note_call(&mut self, bar: Bar, totals: &mut [Totals]) {
        if self.reached.is_some_and(|(reached_ns, _)| bar.end_ns <= reached_ns) {
            return self.add_inside(&bar, &mut totals[bar.totals as usize].counters);
        }
        self.waiting.push_back(bar);
        if self.waiting.len() > MAX_WAITING
            && let Some(oldest) = self.waiting.pop_front()
        {
            self.add_inside(&oldest, &mut totals[oldest.totals as usize].counters);
        }
    }

    /// Adds a batch of samples. Samples that are missing before a detail frame were left out on purpose, and are no
    /// loss.
    pub(super) fn add(
        &mut self,
        batch: &tegralens_protocol::Counters,
        is_detail_frame: bool,
        timeline: &mut Timeline,
        totals: &mut [Totals],
    ) {
        let [start_ns, end_ns] = [batch.start_ns, batch.end_ns].map(|time_ns| timeline.axis_from_board(time_ns));
        if batch.samples() == 0 {
            return;
        }
        self.period_ns = batch.period_ns() as i64;
        if let Some((reached_ns, number)) = self.reached.replace((end_ns, batch.number + batch.samples() as u64))
            && start_ns - reached_ns > self.period_ns / 2
        {
            self.series.iter_mut().for_each(|series| series.set_level(reached_ns, None));
            let is_loss = !is_detail_frame && timeline.keeps(start_ns);
            self.lost = self.lost.saturating_add(if is_loss { batch.number.saturating_sub(number) } else { 0 });
        }
        for column in &batch.columns {
            let name = &column.metric.name;
            if self.series.len() < MAX_SERIES && self.series.iter().all(|series| series.name != *name) {
                self.series.push(Series::new(name.clone(), column.metric.unit.clone()));
            }
            let Some(series) = self.series.iter_mut().find(|series| series.name == *name) else { continue };
            for (time_ns, value) in batch.values(column) {
                let time_ns = timeline.axis_from_board(time_ns);
                match value.filter(|_| timeline.admit(time_ns)) {
                    Some(value) => series.push(time_ns, value),
                    None => series.set_level(time_ns, None),
                }
            }
        }
        for _ in 0..self.waiting.len() {
            self.waiting.pop_front().into_iter().for_each(|bar| self.note_call(bar, totals));
        }
    }
}
