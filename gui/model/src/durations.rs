//! Statistics of any number of durations in bounded memory.

use foldhash::HashMap;

/// Durations that agree in their leading ten bits share a bucket, so a percentile is off by at most 0.1%.
const SIGNIFICANT_BITS: u32 = 10;

/// Count, total, least and most are exact, unless a duration was added as a sample of several.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    /// How many.
    pub count: u64,
    /// Their sum.
    pub total_ns: u64,
    /// The shortest.
    pub min_ns: u64,
    /// The longest.
    pub max_ns: u64,
    counts_by_middle_ns: HashMap<u64, u64>,
}

impl Durations {
    pub(crate) fn add(&mut self, duration_ns: u64, times: u64) {
        self.min_ns = if self.count == 0 { duration_ns } else { self.min_ns.min(duration_ns) };
        self.max_ns = self.max_ns.max(duration_ns);
        self.count += times;
        self.total_ns = self.total_ns.saturating_add(duration_ns.saturating_mul(times));
        let width_ns = 1 << (u64::BITS - duration_ns.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
        *self.counts_by_middle_ns.entry((duration_ns & !(width_ns - 1)) + width_ns / 2).or_default() += times;
    }

    /// The mean, rounded.
    pub fn mean_ns(&self) -> u64 {
        self.total_ns.saturating_add(self.count / 2) / self.count.max(1)
    }

    /// Counts in `bins` that divide the way from the shortest to the longest into equal ratios.
    pub fn histogram(&self, bins: usize) -> Vec<u64> {
        let mut counts = vec![0; bins];
        for (&middle_ns, count) in &self.counts_by_middle_ns {
            counts[((self.place(middle_ns) * bins as f64) as usize).min(bins - 1)] += count;
        }
        counts
    }

    /// Where on that way a duration lies, from 0 to 1.
    pub fn place(&self, duration_ns: u64) -> f64 {
        let octaves = |duration_ns: u64| (duration_ns.max(1) as f64 / self.min_ns.max(1) as f64).log2();
        if octaves(self.max_ns) > 0.0 { (octaves(duration_ns) / octaves(self.max_ns)).clamp(0.0, 1.0) } else { 0.5 }
    }

    /// The least duration that `percent` of all do not exceed.
    pub fn percentile_ns(&self, percent: u64) -> u64 {
        let mut buckets: Vec<_> = self.counts_by_middle_ns.iter().collect();
        buckets.sort_unstable();
        let rank = (self.count * percent).div_ceil(100);
        let mut seen = 0;
        let bucket = buckets.into_iter().find(|&(_, count)| {
            seen += count;
            seen >= rank
        });
        bucket.map_or(0, |(&middle_ns, _)| middle_ns.clamp(self.min_ns, self.max_ns))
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
            exact.iter().for_each(|&duration_ns| durations.add(duration_ns, 1));
            exact.sort_unstable();
            assert_eq!(
                (durations.min_ns, durations.max_ns, durations.total_ns),
                (exact[0], exact[length - 1], exact.iter().sum())
            );
            for percent in [50, 99] {
                let expected_ns = exact[(length * percent).div_ceil(100) - 1];
                assert!(durations.percentile_ns(percent as u64).abs_diff(expected_ns) <= expected_ns / 1000);
            }
        }
    }
}
