//! The executions on one CUDA stream or one thread.

#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use tegralens_protocol::Queue;

use super::bar::Bar;
use super::cells::LaneCells;
use crate::index::{Direction, LodIndex, Part};

/// Where in a program something ran, in the order in which lanes are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// On the GPU.
    Stream(Queue),
    /// The runs of the layers that began on a stream, in the GPU's time.
    Layers {
        /// The stream.
        queue: Queue,
        /// How many layers lie around them.
        depth: u8,
    },
    /// A thread's NVTX ranges.
    Ranges {
        /// Linux's thread id.
        thread: u32,
        /// How deep they are nested; `None` for marks and for ranges that do not nest.
        depth: Option<u8>,
    },
    /// A thread's calls.
    Calls {
        /// Linux's thread id.
        thread: u32,
    },
}

/// The executions on one stream or thread of one program. A clone shares all but the newest bars.
#[derive(Clone, Debug)]
pub struct Lane {
    /// An index into [`Activity::programs`](super::Activity::programs).
    pub program: usize,
    /// Which stream or thread.
    pub place: Place,
    pub(super) bars: LodIndex<Bar>,
}

impl Lane {
    pub(super) fn new(program: usize, place: Place) -> Self {
        Self { program, place, bars: LodIndex::default() }
    }

    /// Returns what to draw in `range_ns`. The cost follows the number of cells, and not that of bars.
    pub fn cells(&self, range_ns: &RangeInclusive<i64>, cell_ns: i64) -> LaneCells {
        LaneCells::of(&self.bars, range_ns, cell_ns, None)
    }

    /// Returns what to draw of the bars whose totals are wanted. It may read each bar in the range, so the window calls
    /// it on another thread.
    pub fn wanted_cells(
        &self,
        range_ns: &RangeInclusive<i64>,
        cell_ns: i64,
        is_wanted: &dyn Fn(u32) -> bool,
    ) -> LaneCells {
        LaneCells::of(&self.bars, range_ns, cell_ns, Some(is_wanted))
    }

    /// Returns the nearest bar after `from`, or before it, whose totals are wanted.
    pub fn step(&self, from: &Bar, goes_back: bool, is_wanted: &dyn Fn(u32) -> bool) -> Option<Bar> {
        let mut nearest: Option<Bar> = None;
        self.bars.walk(if goes_back { Direction::Backwards } else { Direction::Forwards }, |part| {
            let (early, late) = if goes_back { (nearest, Some(*from)) } else { (Some(*from), nearest) };
            match part {
                Part::Group(summary, breakdown) => {
                    return early.is_none_or(|early| early.start_ns <= summary.end_ns)
                        && late.is_none_or(|late| summary.start_ns <= late.start_ns)
                        && breakdown
                            .is_none_or(|breakdown| breakdown.iter().any(|tally| is_wanted(tally.longest.totals)));
                }
                Part::Item(bar) if early < Some(bar) && late.is_none_or(|late| bar < late) && is_wanted(bar.totals) => {
                    nearest = Some(bar);
                }
                Part::Run(..) => return true,
                _ => {}
            }
            false
        });
        nearest
    }

    /// Returns the last bar that `fits`, among the nearest of those that start by `until_ns`.
    pub(super) fn find_recent(&self, until_ns: i64, fits: impl Fn(&Bar) -> bool) -> Option<Bar> {
        /// CUDA does not let a program queue this many launches.
        const LOOKBACK: usize = 1 << 14;

        let (mut found, mut seen) = (None, 0);
        self.bars.walk(Direction::Backwards, |part| {
            match part {
                _ if found.is_some() || seen > LOOKBACK => {}
                Part::Group(summary, _) => return summary.start_ns <= until_ns,
                Part::Item(bar) if bar.start_ns <= until_ns => (found, seen) = (Some(bar).filter(&fits), seen + 1),
                Part::Run(..) => return true,
                _ => {}
            }
            false
        });
        found
    }
}
