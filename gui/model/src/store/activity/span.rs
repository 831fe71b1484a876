//! Statistics of the executions in a span of time. As in a report, an execution belongs where it ends.

use std::ops::RangeInclusive;

use super::bar::{self, Bar, Tallies, Tally, tally, touches};
use super::lane::Lane;
use super::periods::Periods;
use crate::index::{Direction, Durations, GpuWork, LEAF_ITEMS, LodIndex, Part};

/// Reading this many bars takes about 15 ms on a 2.4 GHz EPYC. A histogram of more bars is made from a sample.
const MAX_BARS_READ: u64 = 4 << 20;

/// All executions as they were at one moment, for another thread to work on while the store fills.
#[derive(Debug)]
pub struct Snapshot {
    pub(super) lanes: Vec<Lane>,
    pub(super) launched: LodIndex<Bar>,
    pub(super) periods: Periods,
    /// The totals of ranges that count for others, each with those others.
    pub(super) merged: Vec<(usize, usize)>,
}

/// The statistics of the executions that ended in a span of time, by the index of their totals.
#[derive(Debug, Default)]
pub struct SpanStatistics {
    tallies: Tallies,
    launched: Tallies,
    /// At most this many more ended in the span, at an edge where only summaries remain.
    pub uncounted: u64,
    /// The totals that were asked for, and their durations.
    pub durations: Option<(usize, Durations)>,
    /// Whether those durations are a sample.
    pub durations_are_sampled: bool,
}

impl SpanStatistics {
    /// Returns the tally of one name, or `None` if none of its executions ended in the span.
    pub fn tally(&self, totals: usize) -> Option<Tally> {
        self.tallies.get(totals).copied()
    }

    /// What the calls that ended in the span launched, or what ran there directly in a range or a layer.
    pub fn launched(&self, totals: usize) -> GpuWork {
        let tally = self.launched.get(totals);
        tally.map(|&Tally { count, total_ns, .. }| GpuWork { count, total_ns }).unwrap_or_default()
    }
}

impl Snapshot {
    /// Returns the statistics of a span, with the distribution of durations for the name that is `examined`.
    pub fn statistics(&self, range_ns: &RangeInclusive<i64>, examined: Option<usize>) -> SpanStatistics {
        let mut statistics = SpanStatistics::default();
        statistics.uncounted = self.lanes.iter().map(|lane| tally(&lane.bars, range_ns, &mut statistics.tallies)).sum();
        statistics.uncounted += self.periods.tally(range_ns, &mut statistics.tallies);
        tally(&self.launched, range_ns, &mut statistics.launched);
        for &(from, into) in &self.merged {
            statistics.tallies.merge(from, into);
            statistics.launched.merge(from, into);
        }
        if let Some(totals) = examined.filter(|&totals| statistics.tally(totals).is_some()) {
            let mut readable = 0;
            self.read_leaves(range_ns, totals as u32, &mut |_| {}, || {
                readable += LEAF_ITEMS as u64;
                false
            });
            // Leaves are chosen at random, since a fixed stride could fall in step with a model's layers.
            let (mut random, one_in) = (fastrand::Rng::with_seed(0), readable.div_ceil(MAX_BARS_READ).max(1));
            let mut durations = Durations::default();
            let mut add = |bar: Bar| durations.add(bar.duration_ns(), bar.times());
            self.read_leaves(range_ns, totals as u32, &mut add, || random.u64(..one_in) == 0);
            statistics.durations_are_sampled = statistics.tally(totals).is_some_and(|it| it.count != durations.count);
            statistics.durations = Some((totals, durations));
        }
        statistics
    }

    /// Passes the bars of one name to `take`. It reads each leaf that may hold some and that `opens` agrees to.
    fn read_leaves(
        &self,
        range_ns: &RangeInclusive<i64>,
        totals: u32,
        take: &mut impl FnMut(Bar),
        mut opens: impl FnMut() -> bool,
    ) {
        let mut take = |bar: Bar| {
            if range_ns.contains(&bar.end_ns) {
                take(bar);
            }
        };
        for lane in &self.lanes {
            lane.bars.walk(
                Direction::Forwards,
                #[inline(always)]
                |part| {
                    match part {
                        Part::Group(summary, breakdown) => {
                            return touches(summary, range_ns)
                                && breakdown.is_none_or(|breakdown| {
                                    breakdown.iter().any(|tally| tally.longest.totals == totals)
                                })
                                && (summary.count != LEAF_ITEMS as u64 || opens());
                        }
                        Part::Run(columns, first) => {
                            bar::wanted_in_run(columns, first, |other| other == totals).for_each(&mut take)
                        }
                        Part::Item(bar) if bar.totals == totals => take(bar),
                        _ => {}
                    }
                    false
                },
            );
        }
    }
}
