//! What a plot shows of a loop, in a time that hardly grows with the number of its frames.

use std::ops::RangeInclusive;

use super::{Delay, DelayKind, FrameBlock, Loop};
use crate::store::loops::FrameRecord;

const BLOCK_FRAMES: usize = 32;

pub(crate) fn blocks_of(frames: &[FrameRecord]) -> Vec<FrameBlock> {
    let block = |frames: &[FrameRecord]| {
        let longest = frames.iter().max_by_key(|frame| frame.time_ns())?;
        Some(FrameBlock { last_start_ns: frames.last()?.start_ns, longest_ns: (longest.start_ns, longest.end_ns) })
    };
    frames.chunks_exact(BLOCK_FRAMES).filter_map(block).collect()
}

impl Loop {
    /// Returns the spans of the frames to plot in `range_ns`. Of frames within about a bucket, that is the longest.
    pub fn thinned(&self, range_ns: RangeInclusive<i64>, bucket_ns: i64) -> Vec<RangeInclusive<i64>> {
        let (indexes, bucket_ns) = (self.indexes_within(&range_ns), bucket_ns.max(1));
        let (mut spans_ns, mut index) = (Vec::new(), indexes.start.saturating_sub(1));
        while index < indexes.end {
            let first = &self.frames[index];
            let until_ns = (first.start_ns.div_euclid(bucket_ns) + 1).saturating_mul(bucket_ns);
            let mut longest_ns = (first.start_ns, first.end_ns);
            index += 1;
            while let Some((count, span_ns)) = self.next_in_bucket(index, until_ns, bucket_ns) {
                index += count;
                longest_ns = std::cmp::max_by_key(longest_ns, span_ns, |(start_ns, end_ns)| end_ns - start_ns);
            }
            spans_ns.push(longest_ns.0..=longest_ns.1);
        }
        spans_ns
    }

    /// Takes a whole block from `index` on, or else one frame, if it belongs to the bucket that ends at `until_ns`.
    /// Returns how many frames that is, and the span of the longest.
    fn next_in_bucket(&self, index: usize, until_ns: i64, bucket_ns: i64) -> Option<(usize, (i64, i64))> {
        // A block may reach a little into the next bucket, so that dense frames are never read one by one.
        let fits = |block: &&FrameBlock| block.last_start_ns < until_ns.saturating_add(bucket_ns / 2);
        match self.blocks.get(index / BLOCK_FRAMES).filter(|_| index.is_multiple_of(BLOCK_FRAMES)).filter(fits) {
            Some(block) => Some((BLOCK_FRAMES, block.longest_ns)),
            None => self.frames.get(index).filter(|it| it.start_ns < until_ns).map(|it| (1, (it.start_ns, it.end_ns))),
        }
    }

    /// Returns the spans of its slow frames, its late starts and its freezes around `range_ns`, in order. Of those that
    /// start in one bucket, that is the longest.
    pub fn faults(&self, range_ns: &RangeInclusive<i64>, bucket_ns: i64) -> Vec<RangeInclusive<i64>> {
        let indexes = self.indexes_within(range_ns);
        let later = &self.delays[self.delays.partition_point(|delay| delay.frame + 1 < indexes.start)..];
        let near = &later[..later.partition_point(|delay| delay.frame <= indexes.end)];
        let bucket = |delay: &Delay| delay.span_ns.start().div_euclid(bucket_ns.max(1));
        let longest = |delays: &[Delay]| {
            let faults = delays.iter().filter(|delay| delay.kind == DelayKind::Slow || delay.is_freeze());
            faults.max_by_key(|delay| delay.time_ns.own).map(|delay| delay.span_ns.clone())
        };
        near.chunk_by(|one, next| bucket(one) == bucket(next)).filter_map(longest).collect()
    }
}
