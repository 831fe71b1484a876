//! One execution, and what the index keeps of many.

use std::sync::Arc;

use foldhash::HashMap;

use crate::index::{Columns, Item, Part};

/// One execution. Bars are ordered by their start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bar {
    /// On the store's time axis.
    pub start_ns: i64,
    /// Never before the start.
    pub end_ns: i64,
    /// An index into [`Activity::totals`](crate::Activity::totals).
    pub totals: u32,
    /// For [`Activity::detail`](crate::Activity::detail).
    pub detail: u32,
    /// Shared by a call and what it launched.
    pub correlation: u32,
    /// How many executions it stands for as a sample, or 0.
    pub weight: u32,
}

impl Bar {
    /// How long it ran.
    pub fn duration_ns(&self) -> u64 {
        self.end_ns.abs_diff(self.start_ns)
    }

    pub(super) fn times(&self) -> u64 {
        self.weight.max(1).into()
    }
}

/// Some executions of one name.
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

/// By the index of their totals.
#[derive(Debug, Default)]
pub(super) struct Tallies(pub(super) HashMap<u32, Tally>);

impl Tallies {
    #[inline]
    pub(super) fn add(&mut self, more: &Tally) {
        let known = self.0.entry(more.longest.totals).or_insert(Tally { count: 0, total_ns: 0, ..*more });
        (known.count, known.total_ns) = (known.count + more.count, known.total_ns.saturating_add(more.total_ns));
        known.min_ns = known.min_ns.min(more.min_ns);
        known.is_estimate |= more.is_estimate;
        if more.longest.duration_ns() > known.longest.duration_ns() {
            known.longest = more.longest;
        }
    }
}

/// Some bars of one lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crowd {
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) count: u64,
    pub(super) busy_ns: u64,
    pub(super) longest: Bar,
}

impl Item for Bar {
    type Summary = Crowd;
    type Digest = Arc<[Tally]>;
    type Packed = Columns<6>;

    /// 32,768 bars: a thousand names then cost 2 B a bar, and the ragged ends of a span take under a millisecond.
    const DIGEST_HEIGHT: u8 = 2;

    #[inline]
    fn summary(&self) -> Crowd {
        Crowd { start_ns: self.start_ns, end_ns: self.end_ns, count: 1, busy_ns: self.duration_ns(), longest: *self }
    }

    #[inline]
    fn join(one: &Crowd, other: &Crowd) -> Crowd {
        Crowd {
            start_ns: one.start_ns.min(other.start_ns),
            end_ns: one.end_ns.max(other.end_ns),
            count: one.count + other.count,
            busy_ns: one.busy_ns.saturating_add(other.busy_ns),
            longest: if other.longest.duration_ns() > one.longest.duration_ns() { other.longest } else { one.longest },
        }
    }

    fn first_and_last_ns(crowd: &Crowd) -> (i64, i64) {
        (crowd.start_ns, crowd.end_ns)
    }

    fn digest(walk: impl FnOnce(&mut dyn FnMut(Part<'_, Self>) -> bool)) -> Arc<[Tally]> {
        let mut tallies = Tallies::default();
        walk(&mut |part| {
            match part {
                Part::Group(_, None) => return true,
                Part::Group(_, Some(digest)) => digest.iter().for_each(|tally| tallies.add(tally)),
                Part::Item(bar) => tallies.add(&Tally::of(bar)),
                Part::Forgotten(..) => {}
            }
            false
        });
        tallies.0.into_values().collect()
    }

    fn digest_bytes(digest: &Arc<[Tally]>) -> usize {
        size_of_val(&**digest)
    }

    fn pack(bars: &mut [Self]) -> Columns<6> {
        bars.sort_by_key(|bar| bar.start_ns);
        let columns = [
            bars.iter().map(|bar| bar.start_ns as u64).collect(),
            bars.iter().map(Self::duration_ns).collect(),
            bars.iter().map(|bar| bar.totals.into()).collect(),
            bars.iter().map(|bar| bar.detail.into()).collect(),
            bars.iter().map(|bar| bar.correlation.into()).collect(),
            bars.iter().map(|bar| bar.weight.into()).collect(),
        ];
        Columns::pack(columns, [true, false, false, false, true, false])
    }

    #[inline(always)]
    fn unpack(columns: &Columns<6>, index: usize) -> Self {
        let start_ns = columns.get(0, index) as i64;
        Self {
            start_ns,
            end_ns: start_ns + columns.get(1, index) as i64,
            totals: columns.get(2, index) as u32,
            detail: columns.get(3, index) as u32,
            correlation: columns.get(4, index) as u32,
            weight: columns.get(5, index) as u32,
        }
    }

    fn packed_bytes(columns: &Columns<6>) -> usize {
        columns.heap_bytes()
    }
}
