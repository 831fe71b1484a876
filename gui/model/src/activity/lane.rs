//! The executions on one CUDA stream or one thread, and what to draw of them at any zoom.

use std::ops::RangeInclusive;

use tegralens_protocol::Queue;

/// One execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

/// Where in a program something ran, in the order in which lanes are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// On the GPU.
    Stream(Queue),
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

/// One bar, or several that are too close to tell apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    /// The first bar's start.
    pub start_ns: i64,
    /// The last bar's end.
    pub end_ns: i64,
    /// How many bars.
    pub count: usize,
    /// The share of time in which they ran, estimated from a sample of them.
    pub busy_fraction: f32,
    /// The longest of that sample.
    pub bar: Bar,
}

/// One place of one program.
#[derive(Debug)]
pub struct Lane {
    /// An index into [`Activity::programs`](crate::Activity::programs).
    pub program: usize,
    /// Which stream or thread.
    pub place: Place,
    /// In order of their start, between batches.
    pub(crate) bars: Vec<Bar>,
    sorted_count: usize,
}

impl Lane {
    pub(crate) fn new(program: usize, place: Place) -> Self {
        Self { program, place, bars: Vec::new(), sorted_count: 0 }
    }

    /// Puts newly pushed bars in their place. CUPTI is out of order by little, so few old bars move.
    pub(crate) fn settle(&mut self) {
        let (old, new) = self.bars.split_at(self.sorted_count);
        if let Some(earliest_ns) = new.iter().map(|bar| bar.start_ns).min() {
            let from = old.partition_point(|bar| bar.start_ns <= earliest_ns);
            self.bars[from..].sort_by_key(|bar| bar.start_ns);
        }
        self.sorted_count = self.bars.len();
    }

    /// Forgets the bars that start at or before `time_ns`, and gives their number.
    pub(crate) fn forget_until(&mut self, time_ns: i64) -> usize {
        let count = self.bars.partition_point(|bar| bar.start_ns <= time_ns);
        self.bars.drain(..count);
        self.bars.shrink_to_fit();
        self.sorted_count = self.bars.len();
        count
    }

    /// The bar of this lane that has the correlation id of `work`, and did not begin after that ended.
    pub(super) fn find_call(&self, work: &Bar) -> Option<Bar> {
        /// More than CUDA lets a program queue.
        const LOOKBACK: usize = 1 << 14;

        let earlier = &self.bars[..self.bars.partition_point(|bar| bar.start_ns <= work.end_ns)];
        earlier.iter().rev().take(LOOKBACK).find(|bar| bar.correlation == work.correlation).copied()
    }

    /// What to draw in `range_ns`. Short bars that start in one bucket fold into one piece, so the work follows the
    /// number of pixels and not that of bars. Those that are not `is_shown` are left out, of a piece as far as its sample
    /// tells.
    pub fn pieces(&self, range_ns: RangeInclusive<i64>, bucket_ns: i64, is_shown: impl Fn(&Bar) -> bool) -> Vec<Piece> {
        // The parallel branches of a graph overlap on one stream, so more than one earlier bar can reach into view.
        const OVERLAP_LOOKBACK: usize = 64;
        const SAMPLED_BARS: usize = 32;

        let bucket_ns = bucket_ns.max(1);
        let first = self.bars.partition_point(|bar| bar.start_ns < *range_ns.start());
        let last = self.bars.partition_point(|bar| bar.start_ns <= *range_ns.end()).max(first);
        let single =
            |&bar: &Bar| Piece { start_ns: bar.start_ns, end_ns: bar.end_ns, count: 1, busy_fraction: 1.0, bar };
        let reaching_in = self.bars[first.saturating_sub(OVERLAP_LOOKBACK)..first]
            .iter()
            .filter(|bar| bar.end_ns >= *range_ns.start() && is_shown(bar));
        let mut pieces: Vec<_> = reaching_in.map(single).collect();

        let mut rest = &self.bars[first..last];
        while let Some(head) = rest.first() {
            let bucket_end_ns = (head.start_ns.div_euclid(bucket_ns) + 1) * bucket_ns;
            let (bucket, later) = rest.split_at(rest.partition_point(|bar| bar.start_ns < bucket_end_ns));
            rest = later;
            let wide = bucket.last().filter(|bar| bar.end_ns - bar.start_ns >= bucket_ns);
            let folded = &bucket[..bucket.len() - usize::from(wide.is_some())];
            let sample = folded.iter().step_by(folded.len().div_ceil(SAMPLED_BARS).max(1));
            let shown = sample.clone().filter(|bar| is_shown(bar));
            let longest = shown.clone().max_by_key(|bar| bar.end_ns - bar.start_ns);
            if let (Some(head), Some(tail), Some(&bar)) = (folded.first(), folded.last(), longest) {
                let mean_ns = shown.map(|bar| (bar.end_ns - bar.start_ns) as f32).sum::<f32>() / sample.len() as f32;
                let end_ns = tail.end_ns.max(bar.end_ns);
                let busy_fraction =
                    (mean_ns * folded.len() as f32 / (end_ns - head.start_ns).max(bucket_ns) as f32).min(1.0);
                pieces.push(Piece { start_ns: head.start_ns, end_ns, count: folded.len(), busy_fraction, bar });
            }
            pieces.extend(wide.filter(|bar| is_shown(bar)).map(single));
        }
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_exactly_the_bars_that_a_scan_finds() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut bars = Vec::new();
        let mut end_ns = 0;
        for _ in 0..3000 {
            let start_ns = end_ns + random.i64(1..50);
            end_ns = start_ns + (1 << random.u32(0..12));
            bars.push(Bar { start_ns, end_ns, totals: 0, detail: 0, correlation: 0 });
        }
        let mut lane = Lane::new(0, Place::Stream(Queue::default()));
        let mut arriving = bars.clone();
        arriving.chunks_mut(70).for_each(|near| random.shuffle(near));
        for batch in arriving.chunks(100) {
            lane.bars.extend(batch);
            lane.settle();
        }
        assert_eq!(lane.bars, bars);

        for _ in 0..200 {
            let (from_ns, bucket_ns) = (random.i64(-100..end_ns), 1 << random.u32(0..16));
            let to_ns = from_ns + 100 * bucket_ns;
            let pieces = lane.pieces(from_ns..=to_ns, bucket_ns, |_| true);
            let visible: Vec<_> = bars.iter().filter(|bar| bar.end_ns >= from_ns && bar.start_ns <= to_ns).collect();
            assert_eq!(pieces.iter().map(|piece| piece.count).sum::<usize>(), visible.len());
            assert!(pieces.len() <= 203);
            assert!(
                visible
                    .iter()
                    .all(|bar| pieces.iter().any(|piece| piece.start_ns <= bar.start_ns && bar.end_ns <= piece.end_ns))
            );
        }
    }
}
