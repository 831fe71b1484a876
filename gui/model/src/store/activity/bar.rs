//! A bar is one execution on a lane. This module also has what the index keeps of many bars.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_protocol::Launch;

use crate::index::{Columns, Direction, GpuWork, Item, LEAF_ITEMS, LodIndex, Part, RUN_ITEMS};

// These are the columns of packed bars.
pub(super) const START: usize = 0;
pub(super) const DURATION: usize = 1;
const TOTALS: usize = 2;
const DETAIL: usize = 3;
const CORRELATION: usize = 4;
const WEIGHT: usize = 5;

/// One execution. Bars are ordered by their start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bar {
    /// The start, on the store's time axis.
    pub start_ns: i64,
    /// The end, which is never before the start.
    pub end_ns: i64,
    /// An index into [`Activity::totals`](super::Activity::totals).
    pub totals: u32,
    /// The key for [`Activity::detail`](super::Activity::detail). A range keeps its number here and in `correlation`.
    pub detail: u32,
    /// The id that a call shares with what it launched.
    pub correlation: u32,
    /// How many executions it stands for as a sample, or 0.
    pub weight: u32,
}

impl Bar {
    /// How long it ran.
    #[inline]
    pub fn duration_ns(&self) -> u64 {
        (self.end_ns - self.start_ns) as u64
    }

    pub(super) fn times(&self) -> u64 {
        self.weight.max(1).into()
    }

    /// The work that it stands for.
    pub(super) fn work(&self) -> GpuWork {
        GpuWork { count: self.times(), total_ns: self.duration_ns().saturating_mul(self.times()) }
    }
}

/// What is known of an execution beyond its name and its times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    /// A kernel's device and shape.
    Launch(u32, Launch),
    /// The size of a copy or a memset.
    Bytes(u64),
    /// For a call, the index of the totals of the range that it was made in.
    Call(Option<usize>),
    /// The number in a range's name, which its totals have a `#` for.
    Number(u64),
    /// Nothing more is known.
    Bare,
}

/// The statistics of some executions of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    /// How many.
    pub count: u64,
    /// The sum of their durations.
    pub total_ns: u64,
    /// The shortest duration.
    pub min_ns: u64,
    /// The slowest of them.
    pub longest: Bar,
    /// Whether any of that is scaled up from a sample.
    pub is_estimate: bool,
}

impl Tally {
    pub(super) fn of(bar: Bar) -> Self {
        let (count, min_ns) = (bar.times(), bar.duration_ns());
        Self { count, total_ns: min_ns.saturating_mul(count), min_ns, longest: bar, is_estimate: bar.weight > 0 }
    }

    /// The mean, rounded.
    pub fn mean_ns(&self) -> u64 {
        self.total_ns.saturating_add(self.count / 2) / self.count.max(1)
    }
}

/// One tally for each index of totals.
#[derive(Debug, Default)]
pub(crate) struct Tallies {
    /// For each index of totals, its place in `all` plus one, or 0 if it has no tally.
    slots: Vec<u32>,
    all: Vec<Tally>,
}

impl Tallies {
    /// Returns the place of a tally in `all`, or a place past the end if there is none.
    #[inline(always)]
    fn place(&self, totals: usize) -> usize {
        self.slots.get(totals).map_or(usize::MAX, |&slot| (slot as usize).wrapping_sub(1))
    }

    pub(super) fn get(&self, totals: usize) -> Option<&Tally> {
        self.all.get(self.place(totals))
    }

    #[inline(always)]
    pub(super) fn add(&mut self, more: &Tally) {
        let place = self.place(more.longest.totals as usize);
        let Some(known) = self.all.get_mut(place) else { return self.add_new(*more) };
        (known.count, known.total_ns) = (known.count + more.count, known.total_ns.saturating_add(more.total_ns));
        known.min_ns = known.min_ns.min(more.min_ns);
        known.is_estimate |= more.is_estimate;
        if more.longest.duration_ns() > known.longest.duration_ns() {
            known.longest = more.longest;
        }
    }

    /// Adds a whole run of packed bars. For most of them, it has to read only two columns.
    pub(super) fn add_run(&mut self, columns: &Columns<6>, first: usize) {
        let (totals, duration_ns, is_exact) =
            (columns.level_column(TOTALS), columns.level_column(DURATION), columns.is_all_zero(WEIGHT));
        // The columns are read first, so that the loads from a leaf that has left the cache overlap.
        let rows: [_; RUN_ITEMS] = std::array::from_fn(|index| (totals(first + index), duration_ns(first + index)));
        for (row, (totals, duration_ns)) in (first..).zip(rows) {
            let place = self.place(totals as usize);
            match (self.all.get_mut(place), duration_ns) {
                (Some(known), duration_ns) if duration_ns <= known.longest.duration_ns() && is_exact => {
                    (known.count, known.total_ns) = (known.count + 1, known.total_ns.saturating_add(duration_ns));
                    known.min_ns = known.min_ns.min(duration_ns);
                }
                _ => self.add(&Tally::of(Bar::unpack(columns, row))),
            }
        }
    }

    /// Moves the tally of one name into that of another.
    pub(super) fn merge(&mut self, from: usize, into: usize) {
        if let Some(&tally) = self.get(from) {
            self.slots[from] = 0;
            self.add(&Tally { longest: Bar { totals: into as u32, ..tally.longest }, ..tally });
        }
    }

    pub(super) fn into_vec(self) -> Vec<Tally> {
        self.all
    }

    #[cold]
    fn add_new(&mut self, tally: Tally) {
        let totals = tally.longest.totals as usize;
        self.all.push(tally);
        self.slots.resize(self.slots.len().max(totals + 1), 0);
        self.slots[totals] = self.all.len() as u32;
    }
}

/// Returns the bars of a run whose totals are wanted. The other bars are not unpacked.
#[inline(always)]
pub(super) fn wanted_in_run(
    columns: &Columns<6>,
    first: usize,
    is_wanted: impl Fn(u32) -> bool,
) -> impl Iterator<Item = Bar> {
    let totals = columns.level_column(TOTALS);
    (first..first + RUN_ITEMS).filter(move |&row| is_wanted(totals(row) as u32)).map(|row| Bar::unpack(columns, row))
}

/// The summary of some bars of one lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BarSummary {
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) count: u64,
    pub(super) busy_ns: u64,
    pub(super) longest: Bar,
}

impl Item for Bar {
    type Summary = BarSummary;
    type Breakdown = Arc<[Tally]>;
    type Packed = Columns<6>;

    /// A node of this height holds 32,768 bars. A thousand names then cost 2 B a bar, and reading the bars at the two
    /// ends of a span takes under a millisecond.
    const BREAKDOWN_HEIGHT: u8 = 2;

    #[inline]
    fn summary(&self) -> BarSummary {
        BarSummary {
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            count: 1,
            busy_ns: self.duration_ns(),
            longest: *self,
        }
    }

    fn summarize(bars: &[Self]) -> BarSummary {
        let (mut summary, mut longest) =
            (BarSummary { count: bars.len() as u64, busy_ns: 0, ..bars[0].summary() }, (0, 0));
        for (index, bar) in bars.iter().enumerate() {
            (summary.start_ns, summary.end_ns) = (summary.start_ns.min(bar.start_ns), summary.end_ns.max(bar.end_ns));
            summary.busy_ns = summary.busy_ns.saturating_add(bar.duration_ns());
            longest =
                std::hint::select_unpredictable(bar.duration_ns() > longest.0, (bar.duration_ns(), index), longest);
        }
        BarSummary { longest: bars[longest.1], ..summary }
    }

    #[inline]
    fn join(one: &BarSummary, other: &BarSummary) -> BarSummary {
        BarSummary {
            start_ns: one.start_ns.min(other.start_ns),
            end_ns: one.end_ns.max(other.end_ns),
            count: one.count + other.count,
            busy_ns: one.busy_ns.saturating_add(other.busy_ns),
            longest: if other.longest.duration_ns() > one.longest.duration_ns() { other.longest } else { one.longest },
        }
    }

    fn first_and_last_ns(summary: &BarSummary) -> (i64, i64) {
        (summary.start_ns, summary.end_ns)
    }

    fn breakdown(below: &LodIndex<Self>) -> Arc<[Tally]> {
        let mut tallies = Tallies::default();
        tally(below, &(i64::MIN..=i64::MAX), &mut tallies);
        tallies.all.into()
    }

    fn breakdown_bytes(breakdown: &Arc<[Tally]>) -> usize {
        size_of_val(&**breakdown)
    }

    fn pack(bars: &mut [Self]) -> Columns<6> {
        if !bars.is_sorted_by_key(|bar| bar.start_ns) {
            bars.sort_by_key(|bar| bar.start_ns);
        }
        let mut columns = [[0; LEAF_ITEMS]; 6];
        for (row, bar) in bars.iter().enumerate().take(LEAF_ITEMS) {
            (columns[START][row], columns[DURATION][row]) = (bar.start_ns as u64, bar.duration_ns());
            (columns[TOTALS][row], columns[DETAIL][row]) = (bar.totals.into(), bar.detail.into());
            (columns[CORRELATION][row], columns[WEIGHT][row]) = (bar.correlation.into(), bar.weight.into());
        }
        Columns::pack(
            columns.each_mut().map(|column| &mut column[..bars.len()]),
            [true, false, false, false, true, false],
        )
    }

    #[inline(always)]
    fn unpack(columns: &Columns<6>, row: usize) -> Self {
        let start_ns = columns.column(START)(row) as i64;
        Self {
            start_ns,
            end_ns: start_ns + columns.level_column(DURATION)(row) as i64,
            totals: columns.level_column(TOTALS)(row) as u32,
            detail: columns.level_column(DETAIL)(row) as u32,
            correlation: columns.column(CORRELATION)(row) as u32,
            weight: columns.level_column(WEIGHT)(row) as u32,
        }
    }

    fn packed_bytes(columns: &Columns<6>) -> usize {
        columns.heap_bytes()
    }
}

pub(super) fn touches(summary: &BarSummary, range_ns: &RangeInclusive<i64>) -> bool {
    summary.end_ns >= *range_ns.start() && summary.start_ns <= *range_ns.end()
}

/// Adds the bars that end in a span to `tallies`, and returns how many had been evicted.
pub(super) fn tally(bars: &LodIndex<Bar>, range_ns: &RangeInclusive<i64>, tallies: &mut Tallies) -> u64 {
    let (mut uncounted, mut is_within) = (0, false);
    bars.walk(
        Direction::Forwards,
        #[inline(always)]
        |part| {
            match part {
                Part::Group(summary, breakdown) => {
                    is_within = range_ns.contains(&summary.start_ns) && range_ns.contains(&summary.end_ns);
                    let Some(breakdown) = breakdown.filter(|_| is_within) else { return touches(summary, range_ns) };
                    breakdown.iter().for_each(|tally| tallies.add(tally));
                }
                Part::Run(columns, first) if is_within => tallies.add_run(columns, first),
                Part::Run(..) => return true,
                Part::Evicted(summary, _) => uncounted += summary.count,
                Part::Item(bar) if range_ns.contains(&bar.end_ns) => tallies.add(&Tally::of(bar)),
                Part::Item(_) => {}
            }
            false
        },
    );
    uncounted
}
