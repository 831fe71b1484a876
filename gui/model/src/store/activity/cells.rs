//! What to draw of a lane at one zoom: wide bars as they are, and the others merged into cells.

use std::ops::RangeInclusive;

use super::bar::{self, Bar, BarSummary, DURATION, START, Tally};
use crate::index::{Columns, Direction, Item, LodIndex, Part, RUN_ITEMS};

/// No screen is this many pixels wide.
const MAX_CELLS: i64 = 1 << 14;

/// Only overlapping bars can outnumber the cells. Beyond this many for each cell, the rest are merged into cells too.
const MAX_BARS_PER_CELL: usize = 4;

/// The bars that are too short to tell apart, in one bucket of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cell {
    /// How many bars start in the cell, give or take a cell. For evicted bars, this is the cell's share of them.
    pub count: f64,
    /// How long those bars ran in the cell.
    pub busy_ns: f64,
    /// The longest bar that touches the cell, give or take a cell. `None` if the cell is empty.
    pub longest: Option<Bar>,
    /// Whether the bars have left memory, so that this is their mean over a longer time.
    pub is_summary: bool,
}

/// A span of a lane, ready to draw.
#[derive(Clone, Debug)]
pub struct LaneCells {
    /// The start of the first cell. It is a multiple of the cells' length, so that a scrolling lane does not shimmer.
    pub start_ns: i64,
    /// The length of each cell.
    pub cell_ns: i64,
    /// The cells, side by side.
    pub cells: Vec<Cell>,
    /// The bars that are longer than a cell, in order.
    pub bars: Vec<Bar>,
}

/// Fills the cells. Bars that lie wholly in one cell are added up first, which saves a division for each.
struct CellBuilder {
    view: LaneCells,
    end_ns: i64,
    max_bars: usize,
    /// The bars that have been added up so far. Its start and end are those of their cell.
    open: BarSummary,
}

impl CellBuilder {
    fn is_full(&self) -> bool {
        self.view.bars.len() >= self.max_bars
    }

    #[inline(always)]
    fn fits_open_cell(&self, start_ns: i64, end_ns: i64) -> bool {
        self.open.start_ns <= start_ns && end_ns < self.open.end_ns
    }

    #[inline(always)]
    fn add_to_open_cell(&mut self, count: u64, busy_ns: u64, longest_ns: u64, longest: impl FnOnce() -> Bar) {
        if self.open.count == 0 || longest_ns > self.open.longest.duration_ns() {
            self.open.longest = longest();
        }
        (self.open.count, self.open.busy_ns) = (self.open.count + count, self.open.busy_ns.saturating_add(busy_ns));
    }

    fn close_cell(&mut self) {
        if self.open.count > 0 {
            self.view.spread(&self.open, false);
        }
        (self.open.count, self.open.busy_ns) = (0, 0);
    }

    #[inline(always)]
    fn add_summary(&mut self, summary: &BarSummary) {
        if self.fits_open_cell(summary.start_ns, summary.end_ns) {
            return self
                .add_to_open_cell(summary.count, summary.busy_ns, summary.longest.duration_ns(), || summary.longest);
        }
        self.close_cell();
        self.view.spread(summary, false);
        self.open.start_ns = summary.end_ns - summary.end_ns.rem_euclid(self.view.cell_ns);
        self.open.end_ns = self.open.start_ns + self.view.cell_ns;
    }

    fn add_bar(&mut self, bar: Bar) {
        if bar.duration_ns() <= self.view.cell_ns as u64 || self.is_full() {
            self.add_summary(&bar.summary());
        } else if bar.end_ns >= self.view.start_ns && bar.start_ns < self.end_ns {
            self.view.bars.push(bar);
        }
    }

    fn add_run(&mut self, columns: &Columns<6>, first: usize) {
        let (start_ns, duration_ns) = (columns.column(START), columns.level_column(DURATION));
        for row in first..first + RUN_ITEMS {
            let (start_ns, duration_ns) = (start_ns(row) as i64, duration_ns(row));
            if self.fits_open_cell(start_ns, start_ns + duration_ns as i64) {
                self.add_to_open_cell(1, duration_ns, duration_ns, || Bar::unpack(columns, row));
            } else {
                self.add_bar(Bar::unpack(columns, row));
            }
        }
    }

    /// Takes one part of the index, and returns whether the walk is to open it.
    #[inline(always)]
    fn visit(&mut self, part: Part<'_, Bar>, is_wanted: Option<&dyn Fn(u32) -> bool>) -> bool {
        match (part, is_wanted) {
            (Part::Item(bar), Some(is_wanted)) if !is_wanted(bar.totals) => {}
            (Part::Item(bar), _) => self.add_bar(bar),
            (Part::Run(columns, first), None) => self.add_run(columns, first),
            (Part::Run(columns, first), Some(is_wanted)) => {
                bar::wanted_in_run(columns, first, is_wanted).for_each(|bar| self.add_bar(bar));
            }
            (Part::Group(summary, _), _) if summary.end_ns < self.view.start_ns || summary.start_ns >= self.end_ns => {}
            (Part::Group(summary, breakdown), _) => {
                let is_enough = summary.end_ns - summary.start_ns <= self.view.cell_ns || self.is_full();
                match (is_wanted, breakdown) {
                    (None, _) if is_enough => self.add_summary(summary),
                    (None, _) | (_, None) => return true,
                    (Some(is_wanted), Some(breakdown)) => match wanted_of(summary, breakdown, is_wanted) {
                        Some(wanted) if is_enough => self.add_summary(&wanted),
                        wanted => return wanted.is_some(),
                    },
                }
            }
            (Part::Evicted(summary, breakdown), _) => {
                let wanted = is_wanted.map_or(Some(*summary), |is_wanted| wanted_of(summary, breakdown?, is_wanted));
                wanted.iter().for_each(|wanted| self.view.spread(wanted, true));
            }
        }
        false
    }
}

impl LaneCells {
    pub(super) fn of(
        index: &LodIndex<Bar>,
        range_ns: &RangeInclusive<i64>,
        cell_ns: i64,
        is_wanted: Option<&dyn Fn(u32) -> bool>,
    ) -> Self {
        let cell_ns = cell_ns.max(1).max((range_ns.end() - range_ns.start()) / MAX_CELLS);
        let first = range_ns.start().div_euclid(cell_ns);
        let count = (range_ns.end().div_euclid(cell_ns) - first + 1).max(1);
        let mut builder = CellBuilder {
            view: Self {
                start_ns: first * cell_ns,
                cell_ns,
                cells: vec![Cell::default(); count as usize],
                bars: Vec::new(),
            },
            end_ns: (first + count) * cell_ns,
            max_bars: MAX_BARS_PER_CELL * count as usize,
            open: BarSummary { count: 0, ..Bar::default().summary() },
        };
        index.walk(
            Direction::Forwards,
            #[inline(always)]
            |part| builder.visit(part, is_wanted),
        );
        builder.close_cell();
        builder.view.bars.sort();
        builder.view
    }

    /// Spreads a summary evenly over the cells that it touches.
    fn spread(&mut self, summary: &BarSummary, is_summary: bool) {
        let (from_ns, to_ns) =
            (summary.start_ns - self.start_ns, summary.end_ns.max(summary.start_ns + 1) - self.start_ns);
        let first = (from_ns.max(0) / self.cell_ns) as usize;
        let mut cell_start_ns = first as i64 * self.cell_ns;
        for cell in self.cells.iter_mut().skip(first) {
            let within_ns = to_ns.min(cell_start_ns + self.cell_ns) - from_ns.max(cell_start_ns);
            if within_ns <= 0 {
                break;
            }
            let share = if within_ns == to_ns - from_ns { 1.0 } else { within_ns as f64 / (to_ns - from_ns) as f64 };
            let count_share = if is_summary { share } else { f64::from(from_ns >= cell_start_ns) };
            cell.count += count_share * summary.count as i64 as f64;
            cell.busy_ns += share * summary.busy_ns.min(i64::MAX as u64) as i64 as f64;
            cell.is_summary |= is_summary;
            if cell.longest.is_none_or(|longest| summary.longest.duration_ns() > longest.duration_ns()) {
                cell.longest = Some(summary.longest);
            }
            cell_start_ns += self.cell_ns;
        }
    }
}

fn wanted_of(summary: &BarSummary, breakdown: &[Tally], is_wanted: &dyn Fn(u32) -> bool) -> Option<BarSummary> {
    let wanted = breakdown.iter().filter(|tally| is_wanted(tally.longest.totals));
    wanted
        .map(|tally| BarSummary { count: tally.count, busy_ns: tally.total_ns, longest: tally.longest, ..*summary })
        .reduce(|one, other| Bar::join(&one, &other))
}
