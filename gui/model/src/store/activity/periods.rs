//! Work that a black box has summed up by the second, kept so that a selection can count it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::bar::{Tallies, Tally};

/// This is 64 MiB, or six hours of a model with 50 kernels. Beyond it, the older periods are joined in pairs.
const MAX_TALLIES: usize = 1 << 20;

/// A detail frame comes within seconds of its digest, so only this many periods are searched.
const LOOKBACK: usize = 4096;

#[derive(Clone, Debug)]
pub(super) struct SummedPeriod {
    pub(super) program: usize,
    pub(super) range_ns: RangeInclusive<i64>,
    /// When its batches were sent, on the board's clock.
    pub(super) sent_ns: RangeInclusive<u64>,
    /// This is empty once the period's executions are in the lanes.
    pub(super) tallies: Vec<Tally>,
}

/// The periods in the order of their arrival. A clone shares them.
#[derive(Clone, Debug, Default)]
pub(super) struct Periods {
    all: Arc<Vec<Arc<SummedPeriod>>>,
    /// Their size: one for each tally, and two for each period.
    weight: usize,
}

impl Periods {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn push(&mut self, period: SummedPeriod) {
        let (all, weight) = (Arc::make_mut(&mut self.all), |period: &SummedPeriod| period.tallies.len() + 2);
        self.weight += weight(&period);
        all.push(period.into());
        if self.weight > MAX_TALLIES {
            let newer = all.split_off(all.len() / 2);
            *all = all.chunks(2).map(joined).chain(newer).collect();
            self.weight = all.iter().map(|period| weight(period)).sum();
            // Periods whose names never repeat do not shrink when they are joined. The oldest are then dropped.
            let mut excess = self.weight.saturating_sub(MAX_TALLIES / 8 * 7);
            all.retain(|period| {
                let goes = excess > 0;
                excess = excess.saturating_sub(weight(period));
                self.weight -= if goes { weight(period) } else { 0 };
                !goes
            });
        }
    }

    /// Notes that the lanes have the executions of the period that summed a batch up. Returns whether there is such a
    /// period.
    pub(super) fn cover(&mut self, program: usize, sent_ns: u64) -> bool {
        let mut recent = self.all.iter().enumerate().rev().take(LOOKBACK);
        let found = recent.find(|(_, period)| period.program == program && period.sent_ns.contains(&sent_ns));
        let Some((index, period)) = found else { return false };
        if !period.tallies.is_empty() {
            Arc::make_mut(&mut Arc::make_mut(&mut self.all)[index]).tallies = Vec::new();
        }
        true
    }

    /// Adds up the periods within `range_ns`, and returns how many executions the periods at its edges have.
    pub(super) fn tally(&self, range_ns: &RangeInclusive<i64>, tallies: &mut Tallies) -> u64 {
        let mut uncounted = 0;
        for period in
            self.all.iter().filter(|it| it.range_ns.end() >= range_ns.start() && it.range_ns.start() <= range_ns.end())
        {
            if range_ns.contains(period.range_ns.start()) && range_ns.contains(period.range_ns.end()) {
                period.tallies.iter().for_each(|tally| tallies.add(tally));
            } else {
                uncounted += period.tallies.iter().map(|tally| tally.count).sum::<u64>();
            }
        }
        uncounted
    }
}

fn joined(pair: &[Arc<SummedPeriod>]) -> Arc<SummedPeriod> {
    let (mut tallies, mut both) = (Tallies::default(), (*pair[0]).clone());
    for SummedPeriod { range_ns, tallies: more, .. } in pair.iter().map(|period| &**period) {
        both.range_ns = *both.range_ns.start().min(range_ns.start())..=*both.range_ns.end().max(range_ns.end());
        more.iter().for_each(|tally| tallies.add(tally));
    }
    SummedPeriod { tallies: tallies.into_vec(), ..both }.into()
}
