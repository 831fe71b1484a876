//! What to draw of a lane at one zoom: wide bars as they are, and the others folded into cells.

use std::ops::RangeInclusive;

use super::bar::{Bar, Crowd, Tally};
use crate::index::{Direction, Forest, Item, Part};

/// More than any screen is wide.
const MAX_CELLS: i64 = 1 << 14;

/// Only bars that overlap can be more than the cells. Past this many for each cell, the rest are folded too.
const MAX_BARS_PER_CELL: usize = 4;

/// The bars that are too short to tell apart, in one bucket of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell {
    /// How many start in it, give or take a cell. Of a summary, its share.
    pub count: f64,
    /// How long they ran in it, likewise.
    pub busy_ns: f64,
    /// The longest that touches it, give or take a cell. `None` if it is empty.
    pub longest: Option<Bar>,
    /// Whether the bars have left memory, so that this is their mean over a longer time.
    pub is_summary: bool,
}

/// A stretch of a lane, ready to draw.
#[derive(Clone, Debug)]
pub struct Folded {
    /// Of the first cell. It is a multiple of their length, so that a scrolling lane does not shimmer.
    pub start_ns: i64,
    /// The length of each cell.
    pub cell_ns: i64,
    /// Side by side.
    pub cells: Vec<Cell>,
    /// Those that are longer than a cell, in order.
    pub bars: Vec<Bar>,
}

impl Folded {
    pub(super) fn of(
        forest: &Forest<Bar>,
        range_ns: &RangeInclusive<i64>,
        cell_ns: i64,
        is_wanted: Option<&dyn Fn(u32) -> bool>,
    ) -> Self {
        let cell_ns = cell_ns.max(1).max((range_ns.end() - range_ns.start()) / MAX_CELLS);
        let (first, last) = (range_ns.start().div_euclid(cell_ns), range_ns.end().div_euclid(cell_ns));
        let cells = vec![Cell::default(); (last - first + 1).max(1) as usize];
        let (start_ns, max_bars) = (first * cell_ns, MAX_BARS_PER_CELL * cells.len());
        let end_ns = start_ns + cells.len() as i64 * cell_ns;
        let mut folded = Self { start_ns, cell_ns, cells, bars: Vec::new() };
        forest.walk(
            Direction::Forwards,
            #[inline(always)]
            |part| {
                match part {
                    Part::Item(bar) if bar.end_ns < start_ns || bar.start_ns >= end_ns => {}
                    Part::Item(bar) if is_wanted.is_some_and(|is_wanted| !is_wanted(bar.totals)) => {}
                    Part::Item(bar) if bar.duration_ns() > cell_ns as u64 && folded.bars.len() < max_bars => {
                        folded.bars.push(bar);
                    }
                    Part::Item(bar) => folded.spread(&bar.summary(), false),
                    Part::Group(crowd, _) if crowd.end_ns < start_ns || crowd.start_ns >= end_ns => {}
                    Part::Group(crowd, digest) => {
                        let is_enough = crowd.end_ns - crowd.start_ns <= cell_ns || folded.bars.len() >= max_bars;
                        match (is_wanted, digest) {
                            (None, _) if is_enough => folded.spread(crowd, false),
                            (None, _) | (_, None) => return true,
                            (Some(is_wanted), Some(digest)) => match wanted_of(crowd, digest, is_wanted) {
                                Some(wanted) if is_enough => folded.spread(&wanted, false),
                                wanted => return wanted.is_some(),
                            },
                        }
                    }
                    Part::Forgotten(crowd, digest) => {
                        let wanted = is_wanted.map_or(Some(*crowd), |is_wanted| wanted_of(crowd, digest?, is_wanted));
                        wanted.iter().for_each(|wanted| folded.spread(wanted, true));
                    }
                }
                false
            },
        );
        folded.bars.sort();
        folded
    }

    /// Shares a crowd evenly among the cells that it touches.
    #[inline(always)]
    fn spread(&mut self, crowd: &Crowd, is_summary: bool) {
        let (from_ns, to_ns) = (crowd.start_ns - self.start_ns, crowd.end_ns.max(crowd.start_ns + 1) - self.start_ns);
        let first = (from_ns.max(0) / self.cell_ns) as usize;
        let mut cell_start_ns = first as i64 * self.cell_ns;
        for cell in self.cells.iter_mut().skip(first) {
            let within_ns = to_ns.min(cell_start_ns + self.cell_ns) - from_ns.max(cell_start_ns);
            if within_ns <= 0 {
                break;
            }
            let share = if within_ns == to_ns - from_ns { 1.0 } else { within_ns as f64 / (to_ns - from_ns) as f64 };
            let count_share = if is_summary { share } else { f64::from(from_ns >= cell_start_ns) };
            cell.count += count_share * crowd.count as i64 as f64;
            cell.busy_ns += share * crowd.busy_ns.min(i64::MAX as u64) as i64 as f64;
            cell.is_summary |= is_summary;
            if cell.longest.is_none_or(|longest| crowd.longest.duration_ns() > longest.duration_ns()) {
                cell.longest = Some(crowd.longest);
            }
            cell_start_ns += self.cell_ns;
        }
    }
}

fn wanted_of(crowd: &Crowd, digest: &[Tally], is_wanted: &dyn Fn(u32) -> bool) -> Option<Crowd> {
    let wanted = digest.iter().filter(|tally| is_wanted(tally.longest.totals));
    wanted
        .map(|tally| Crowd { count: tally.count, busy_ns: tally.total_ns, longest: tally.longest, ..*crowd })
        .reduce(|one, other| Bar::join(&one, &other))
}
