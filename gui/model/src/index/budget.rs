//! Keeps a set of indexes within a number of bytes. The oldest detail is evicted first, and summaries only grow
//! coarser.

/// A tree this high holds more items than any board gives.
const MAX_HEIGHT: u8 = 12;

pub(crate) trait Evictable {
    fn bytes(&self) -> usize;

    /// What [`evict_detail_until`](Self::evict_detail_until) would free.
    fn detail_bytes_until(&self, until_ns: i64) -> usize;

    fn evict_detail_until(&mut self, until_ns: i64);

    /// Where the detail has been evicted, drops the summaries below this height.
    fn coarsen(&mut self, height: u8);
}

/// Evicts what does not fit. Returns the bytes that remain, and the time up to which detail was evicted, if any was.
pub(crate) fn keep_within(indexes: &mut [&mut dyn Evictable], budget_bytes: usize) -> (usize, Option<i64>) {
    let sum = |indexes: &[&mut dyn Evictable], of: &dyn Fn(&dyn Evictable) -> usize| {
        indexes.iter().map(|index| of(&**index)).sum::<usize>()
    };
    let bytes = |indexes: &[&mut dyn Evictable]| sum(indexes, &|index| index.bytes());
    if bytes(indexes) <= budget_bytes {
        return (bytes(indexes), None);
    }
    // Only a 64th of the budget is freed at a time, which keeps the pause short.
    let until_ns = earliest_to_free(indexes, bytes(indexes) - (budget_bytes - budget_bytes / 64));
    until_ns.iter().for_each(|&until_ns| indexes.iter_mut().for_each(|index| index.evict_detail_until(until_ns)));
    let detail_bytes = sum(indexes, &|index| index.detail_bytes_until(i64::MAX));
    for height in 1..=MAX_HEIGHT {
        if bytes(indexes) - detail_bytes > budget_bytes / 3 {
            indexes.iter_mut().for_each(|index| index.coarsen(height));
        }
    }
    (bytes(indexes), until_ns)
}

/// Returns the time up to which detail must be evicted to free `wanted_bytes`, or to free all that there is.
fn earliest_to_free(indexes: &[&mut dyn Evictable], wanted_bytes: usize) -> Option<i64> {
    let detailed: Vec<_> = indexes.iter().filter(|index| index.detail_bytes_until(i64::MAX) > 0).collect();
    let freed_bytes = |until_ns| detailed.iter().map(|index| index.detail_bytes_until(until_ns)).sum::<usize>();
    let wanted_bytes = Some(wanted_bytes.min(freed_bytes(i64::MAX))).filter(|&bytes| bytes > 0)?;
    let (mut too_early_ns, mut until_ns) = (i64::MIN, i64::MAX);
    while too_early_ns.abs_diff(until_ns) > 1 {
        let middle_ns = too_early_ns.midpoint(until_ns);
        if freed_bytes(middle_ns) < wanted_bytes {
            too_early_ns = middle_ns;
        } else {
            until_ns = middle_ns;
        }
    }
    Some(until_ns)
}
