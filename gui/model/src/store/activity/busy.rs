//! When a program had anything running on the GPU. Work that overlaps counts once.

use std::ops::RangeInclusive;

use tegralens_protocol::metric;

use crate::index::Series;
use crate::store::holes::Hole;

/// This many of the newest busy spans stay exact, which is far more than CUPTI's records are out of order.
const EXACT_STRETCHES: usize = 1 << 14;

/// Older spans are joined into cells, which double in length when there are too many.
const FIRST_CELL_NS: i64 = 100_000_000;
const MAX_CELLS: usize = 1 << 16;

/// A span of time, and how much of it was busy.
#[derive(Clone, Copy, Debug)]
struct BusySpan {
    start_ns: i64,
    end_ns: i64,
    busy_ns: i64,
}

impl BusySpan {
    fn length_ns(self) -> i64 {
        self.end_ns - self.start_ns
    }

    fn density(self) -> f64 {
        self.busy_ns as f64 / self.length_ns().max(1) as f64
    }

    /// Joins two spans. The result is exact if both are wholly busy, or if they do not overlap.
    fn joined(self, later: Self) -> Self {
        let (start_ns, end_ns) = (self.start_ns, self.end_ns.max(later.end_ns));
        let overlap_ns = (self.end_ns.min(later.end_ns) - later.start_ns).max(0);
        let twice_ns =
            if overlap_ns == 0 { 0 } else { (overlap_ns as f64 * self.density() * later.density()).round() as i64 };
        Self { start_ns, end_ns, busy_ns: (self.busy_ns - twice_ns + later.busy_ns).clamp(0, end_ns - start_ns) }
    }
}

/// One program's busy time.
#[derive(Clone, Debug, Default)]
pub struct Busy {
    /// The spans are in order, and do not overlap.
    stretches: Vec<BusySpan>,
    /// How many of the spans are cells, and how often the cells' length has doubled.
    cells: usize,
    doublings: u32,
    /// The longest time that one sample had to stand for.
    sample_gap_ns: i64,
    /// What the last sample estimated beyond 100%. It is carried over, since dropping it would bias the total
    /// downwards.
    excess_ns: i64,
    has_ended: bool,
    total_ns: u64,
}

impl Busy {
    /// Adds the starts and ends of one batch. With a `weight`, they are a sample of the time since the last batch.
    pub(super) fn add(&mut self, spans: &[(i64, i64)], weight: Option<u32>) {
        let mut new: Vec<_> =
            spans.iter().map(|&(start_ns, end_ns)| BusySpan { start_ns, end_ns, busy_ns: end_ns - start_ns }).collect();
        merge(&mut new);
        self.add_stretches(new, weight);
    }

    /// Adds a span of time of which only the length of the busy part is known.
    pub(super) fn add_summed(&mut self, range_ns: &RangeInclusive<i64>, busy_ns: u64, weight: Option<u32>) {
        // The sum does not include what lies before the end of the known spans.
        let start_ns =
            self.stretches.last().map_or(i64::MIN, |known| known.end_ns).clamp(*range_ns.start(), *range_ns.end());
        let (end_ns, busy_ns) = (*range_ns.end(), (busy_ns as i64).min(range_ns.end() - start_ns));
        self.add_stretches(vec![BusySpan { start_ns, end_ns, busy_ns }], weight);
    }

    fn add_stretches(&mut self, mut new: Vec<BusySpan>, weight: Option<u32>) {
        /// After a longer silence the program has paused, or was not traced.
        const MAX_SAMPLE_GAP_NS: i64 = 1_000_000_000;

        let Some((&first, &last)) = new.first().zip(new.last()) else { return };
        self.has_ended = false;
        if let Some(weight) = weight {
            let known_ns = self.stretches.last().map_or(i64::MIN, |known| known.end_ns);
            let start_ns = first.start_ns.min(known_ns.max(first.start_ns - MAX_SAMPLE_GAP_NS));
            let sampled_ns = new.iter().map(|stretch| stretch.busy_ns).sum::<i64>();
            let estimate_ns = sampled_ns.saturating_mul(weight.into()).saturating_add(self.excess_ns);
            let busy_ns = estimate_ns.min(last.end_ns - start_ns);
            self.excess_ns = (estimate_ns - busy_ns).min(MAX_SAMPLE_GAP_NS);
            new = vec![BusySpan { start_ns, end_ns: last.end_ns, busy_ns }];
            self.sample_gap_ns = self.sample_gap_ns.max(first.start_ns - start_ns);
        }
        let untouched = self.stretches.partition_point(|known| known.end_ns <= new[0].start_ns);
        self.cells = self.cells.min(untouched);
        self.total_ns -= busy_ns(&self.stretches[untouched..]);
        if untouched < self.stretches.len() {
            new.extend(self.stretches.drain(untouched..));
            merge(&mut new);
        }
        self.total_ns += busy_ns(&new);
        self.stretches.extend(new);
        if self.stretches.len() - self.cells > 2 * EXACT_STRETCHES {
            self.coarsen(self.stretches.len() - EXACT_STRETCHES);
        }
    }

    /// Notes that the program has ended, and frees most of the memory.
    pub(super) fn end(&mut self) {
        self.has_ended = true;
        if self.stretches.len() - self.cells > 256 {
            self.coarsen(self.stretches.len());
        }
        self.stretches.shrink_to_fit();
    }

    /// Forgets when it was busy before a time, but for the last such span. The total stays.
    pub(super) fn forget_before(&mut self, time_ns: i64) {
        let old = self.stretches.partition_point(|stretch| stretch.end_ns < time_ns).saturating_sub(1);
        self.stretches.drain(..old);
        self.cells = self.cells.saturating_sub(old);
    }

    fn coarsen(&mut self, until: usize) {
        let exact = self.stretches.split_off(until);
        self.doublings = (self.doublings + u32::from(self.cells > MAX_CELLS)).min(32);
        let cell_ns = FIRST_CELL_NS << self.doublings;
        let cell_end_ns = |stretch: &BusySpan| (stretch.start_ns.div_euclid(cell_ns) + 1) * cell_ns;
        let mut until_ns = self.stretches.first().map_or(0, cell_end_ns);
        self.stretches.dedup_by(|later, kept| {
            let is_within = later.end_ns < until_ns;
            if is_within {
                (kept.end_ns, kept.busy_ns) = (later.end_ns, kept.busy_ns + later.busy_ns);
            } else {
                until_ns = cell_end_ns(later);
            }
            is_within
        });
        self.cells = self.stretches.len();
        self.stretches.extend(exact);
    }

    /// Returns the span from the start of the first work to the end of the last.
    pub fn span_ns(&self) -> Option<RangeInclusive<i64>> {
        Some(self.stretches.first()?.start_ns..=self.stretches.last()?.end_ns)
    }

    /// All of the busy time.
    pub fn total_ns(&self) -> u64 {
        self.total_ns
    }

    /// Returns the busy share of a span, which must have a length.
    pub(crate) fn percent_between(&self, start_ns: i64, end_ns: i64) -> f64 {
        let later = &self.stretches[self.stretches.partition_point(|stretch| stretch.end_ns <= start_ns)..];
        let within = &later[..later.partition_point(|stretch| stretch.start_ns < end_ns)];
        let part_ns = |it: &BusySpan| (it.end_ns.min(end_ns) - it.start_ns.max(start_ns)) as f64 * it.density();
        let within_ns = match within {
            [] => 0.0,
            [only] => part_ns(only),
            [first, inner @ .., last] => part_ns(first) + busy_ns(inner) as f64 + part_ns(last),
        };
        100.0 * within_ns / (end_ns - start_ns) as f64
    }

    /// Returns the busy share of each bucket in `range_ns`, in percent. Buckets are no shorter than the board's own
    /// readings, and those that touch one of `holes` have no value.
    pub fn curve(&self, range_ns: RangeInclusive<i64>, bucket_ns: i64, mut holes: &[Hole]) -> Series {
        const MAX_BUCKETS: i64 = 4096;

        let mut series = Series::new(String::new(), metric::PERCENT.to_owned());
        let Some(span_ns) = self.span_ns() else { return series };
        let (from_ns, to_ns) = (*range_ns.start().max(span_ns.start()), *range_ns.end().min(span_ns.end()));
        let bucket_ns = bucket_ns.max(FIRST_CELL_NS).max(self.sample_gap_ns).max((to_ns - from_ns) / MAX_BUCKETS);
        for bucket in from_ns.div_euclid(bucket_ns)..=to_ns.div_euclid(bucket_ns) {
            let (start_ns, end_ns) = (bucket * bucket_ns, (bucket + 1) * bucket_ns);
            let (start_ns, end_ns) = (start_ns.max(*span_ns.start()), end_ns.min(*span_ns.end()));
            holes = &holes[holes.partition_point(|hole| *hole.range_ns.end() <= start_ns)..];
            if holes.first().is_some_and(|hole| *hole.range_ns.start() < end_ns) {
                series.interrupt();
            } else if start_ns < end_ns {
                let percent = self.percent_between(start_ns, end_ns);
                [start_ns, end_ns - 1].into_iter().for_each(|time_ns| series.push(time_ns, percent));
            }
        }
        // While the program runs, its next records may only be on their way.
        let patience_ns = if self.has_ended { 0 } else { self.sample_gap_ns + 3 * FIRST_CELL_NS };
        if range_ns.end() - span_ns.end() > patience_ns {
            series.interrupt();
        }
        series
    }
}

fn busy_ns(stretches: &[BusySpan]) -> u64 {
    stretches.iter().map(|stretch| stretch.busy_ns as u64).sum()
}

/// Sorts the spans, and joins those that overlap.
fn merge(stretches: &mut Vec<BusySpan>) {
    stretches.sort_by_key(|stretch| stretch.start_ns);
    stretches.dedup_by(|later, kept| {
        let overlaps = later.start_ns < kept.end_ns;
        if overlaps {
            *kept = kept.joined(*later);
        }
        overlaps
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_fill_the_pauses_between_them() {
        let mut busy = Busy::default();
        busy.add(&[(0, 1)], Some(1));
        for (burst, weight) in (1..=10).zip([45, 35].into_iter().cycle()) {
            busy.add(&[(burst * 500_000_000 - 10_000_000, burst * 500_000_000)], Some(weight));
        }
        assert_eq!(busy.total_ns(), 4_000_000_001);
        assert_eq!(busy.curve(0..=9_000_000_000, 1, &[]).value_at(i64::MAX), None);
        assert!((70.0..=90.0).contains(&busy.curve(0..=1 << 40, 1, &[]).value_at(2_200_000_000).unwrap()));
        let holed = busy.curve(0..=1 << 40, 1, &[Hole::counted(2_100_000_000..=2_300_000_000, 1)]);
        assert_eq!([1, 2, 4].map(|seconds| holed.value_at(seconds * 1_100_000_000).is_some()), [true, false, true]);
    }

    #[test]
    fn overlapping_streams_out_of_order_count_as_a_scan_counts_them() {
        const STEP_NS: i64 = 1000;

        let mut random = fastrand::Rng::with_seed(7);
        let mut spans: Vec<_> = (0..150_000).map(|index| (10 * index, 10 * index + random.i64(0..16))).collect();
        spans.chunks_mut(3000).for_each(|near| random.shuffle(near));
        let mut is_busy = vec![false; 1_500_020];
        spans.iter().for_each(|&(start, end)| is_busy[start as usize..end as usize].fill(true));

        let mut busy = Busy::default();
        let in_ns: Vec<_> = spans.iter().map(|(start, end)| (start * STEP_NS, end * STEP_NS)).collect();
        in_ns.chunks(700).for_each(|frame| busy.add(frame, None));
        let count = |steps: &[bool]| steps.iter().filter(|&&step| step).count();
        assert_eq!(busy.total_ns(), count(&is_busy) as u64 * STEP_NS as u64);
        assert!(busy.stretches.len() <= 2 * EXACT_STRETCHES + 100);
        let percent = busy.curve(0..=1 << 40, 1, &[]).value_at(250_000_000).unwrap();
        assert!((percent - count(&is_busy[200_000..300_000]) as f64 / 1000.0).abs() < 0.01);

        // A kernel that ran all the while arrives last.
        busy.add(&[(0, 2_000_000_000)], None);
        assert!(busy.total_ns().abs_diff(2_000_000_000) < 100);
    }
}
