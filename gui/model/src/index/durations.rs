//! Statistics of any number of durations in bounded memory.

use tegralens_protocol::Sum;

/// Durations that agree in their leading ten bits share a bucket, so a percentile is off by at most 0.1%.
const SIGNIFICANT_BITS: u32 = 10;

/// This many bits hold the bucket of any duration. The other 17 bits of a word hold the largest weight of a sample.
const BUCKET_BITS: u32 = 15;

/// Durations are counted in groups of this size, because the tables of all names together do not fit the cache. That
/// takes a tenth as long, and a rare name needs no table at all.
const MAX_WAITING: usize = 1024;

/// The distribution of some durations. Count, total, least and most are exact, unless a duration stood for several.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    /// How many durations there are.
    pub count: u64,
    /// Their sum.
    pub total_ns: u64,
    /// The shortest.
    pub min_ns: u64,
    /// The longest.
    pub max_ns: u64,
    /// Whether some came only as sums, so that their spread is unknown.
    pub has_sums: bool,
    counted: Counts,
    /// The durations that are not counted yet. Each word holds a bucket and, above those bits, a weight.
    waiting: Vec<u32>,
}

/// Buckets are numbered from the shortest up, without a gap.
fn bucket_of(duration_ns: u64) -> u32 {
    let dropped_bits = (u64::BITS - duration_ns.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
    (dropped_bits << (SIGNIFICANT_BITS - 1)) + (duration_ns >> dropped_bits) as u32
}

fn middle_ns(bucket: u32) -> u64 {
    let dropped_bits = (bucket >> (SIGNIFICANT_BITS - 1)).saturating_sub(1);
    (u64::from(bucket - (dropped_bits << (SIGNIFICANT_BITS - 1))) << dropped_bits) + (1 << dropped_bits) / 2
}

fn bucket_and_times(waiting: &u32) -> (u32, u64) {
    (waiting % (1 << BUCKET_BITS), (waiting >> BUCKET_BITS).into())
}

/// The count of each bucket, from the bucket `first` on.
#[derive(Clone, Debug, Default)]
struct Counts {
    first: u32,
    counts: Vec<u64>,
}

impl Durations {
    #[inline]
    pub(crate) fn add(&mut self, duration_ns: u64, times: u64) {
        self.min_ns = if self.count == 0 { duration_ns } else { self.min_ns.min(duration_ns) };
        self.max_ns = self.max_ns.max(duration_ns);
        self.count += times;
        self.total_ns = self.total_ns.saturating_add(duration_ns.saturating_mul(times));
        self.waiting.push(bucket_of(duration_ns) | (times as u32) << BUCKET_BITS);
        if self.waiting.len() == MAX_WAITING {
            self.count_waiting();
        }
    }

    pub(crate) fn add_sum(&mut self, sum: &Sum) {
        self.min_ns = if self.count == 0 { sum.min_ns } else { self.min_ns.min(sum.min_ns) };
        self.max_ns = self.max_ns.max(sum.max_ns);
        self.count += sum.count;
        self.total_ns = self.total_ns.saturating_add(sum.total_ns);
        self.has_sums = true;
    }

    /// Adds all of another's durations.
    pub(crate) fn merge(&mut self, other: &Self) {
        if other.count == 0 {
            return;
        }
        self.min_ns = if self.count == 0 { other.min_ns } else { self.min_ns.min(other.min_ns) };
        (self.max_ns, self.has_sums) = (self.max_ns.max(other.max_ns), self.has_sums || other.has_sums);
        (self.count, self.total_ns) = (self.count + other.count, self.total_ns.saturating_add(other.total_ns));
        self.count_waiting();
        let Counts { first, counts } = &mut self.counted;
        other.buckets().for_each(|(bucket, times)| counts[(bucket - *first) as usize] += times);
    }

    #[inline(never)]
    fn count_waiting(&mut self) {
        let Counts { first, counts } = &mut self.counted;
        let (least, most) = (bucket_of(self.min_ns), bucket_of(self.max_ns));
        counts.splice(..0, (least..*first).map(|_| 0));
        counts.resize((most - least + 1) as usize, 0);
        *first = least;
        for (bucket, times) in self.waiting.iter().map(bucket_and_times) {
            counts[(bucket - least) as usize] += times;
        }
        self.waiting.clear();
    }

    /// Returns buckets with their counts. The counted buckets come first and in order, and a bucket may come twice.
    fn buckets(&self) -> impl Iterator<Item = (u32, u64)> {
        let counted = (self.counted.first..).zip(self.counted.counts.iter().copied()).filter(|(_, count)| *count > 0);
        counted.chain(self.waiting.iter().map(bucket_and_times))
    }

    /// Returns the counts in `bins` that divide the range from the shortest to the longest duration into equal ratios.
    pub fn histogram(&self, bins: usize) -> Vec<u64> {
        let mut counts = vec![0; bins];
        for (bucket, count) in self.buckets() {
            let bin = (self.place(middle_ns(bucket)) * bins as f64) as usize;
            counts[bin.min(bins - 1)] += count;
        }
        counts
    }

    /// Returns where a duration lies in the histogram's range, from 0 to 1.
    pub fn place(&self, duration_ns: u64) -> f64 {
        let octaves = |duration_ns: u64| (duration_ns.max(1) as f64 / self.min_ns.max(1) as f64).log2();
        if octaves(self.max_ns) > 0.0 { (octaves(duration_ns) / octaves(self.max_ns)).clamp(0.0, 1.0) } else { 0.5 }
    }

    /// Returns the least duration that `percent` of all do not exceed, if that is known.
    pub fn percentile_ns(&self, percent: u64) -> Option<u64> {
        let mut buckets: Vec<_> = self.buckets().filter(|_| !self.has_sums).collect();
        buckets.sort_by_key(|(bucket, _)| *bucket);
        let rank = self.count.saturating_mul(percent).div_ceil(100);
        let mut seen = 0;
        let bucket = buckets.into_iter().find(|&(_, count)| {
            seen += count;
            seen >= rank
        });
        bucket.map(|(bucket, _)| middle_ns(bucket).clamp(self.min_ns, self.max_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histogram_has_equal_ratios() {
        let mut durations = Durations::default();
        [(10, 1), (99, 2), (101, 4), (10_000, 8)].into_iter().for_each(|(ns, times)| durations.add(ns, times));
        assert_eq!(durations.histogram(3), [3, 4, 8]);
    }

    #[test]
    fn percentiles_are_within_a_thousandth_of_a_sorted_list() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [1, 2, 3, 100, 5000] {
            let mut exact: Vec<_> = (0..length).map(|_| random.u64(..) >> random.u32(24..64)).collect();
            let mut durations = Durations::default();
            let mut others = Durations::default();
            exact
                .iter()
                .for_each(|&duration_ns| if random.bool() { &mut durations } else { &mut others }.add(duration_ns, 1));
            durations.merge(&others);
            exact.sort_unstable();
            assert_eq!(
                (durations.min_ns, durations.max_ns, durations.total_ns),
                (exact[0], exact[length - 1], exact.iter().sum())
            );
            for percent in [50, 99] {
                let expected_ns = exact[(length * percent).div_ceil(100) - 1];
                assert!(durations.percentile_ns(percent as u64).unwrap().abs_diff(expected_ns) <= expected_ns / 1000);
            }
        }
    }
}
