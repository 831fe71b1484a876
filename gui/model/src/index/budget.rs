//! Keeps a set of forests within a number of bytes: the oldest detail goes first, and summaries only grow coarser.

/// A tree this high holds more items than any board gives.
const MAX_HEIGHT: u8 = 12;

pub(crate) trait Forgetful {
    fn bytes(&self) -> usize;

    /// What [`forget_detail_until`](Self::forget_detail_until) would free.
    fn detail_bytes_until(&self, until_ns: i64) -> usize;

    fn forget_detail_until(&mut self, until_ns: i64);

    /// Where the detail has gone, keeps no summary below this height.
    fn coarsen(&mut self, height: u8);
}

/// Gives the bytes that remain, and the time up to which detail went, if any did.
pub(crate) fn keep_within(forests: &mut [&mut dyn Forgetful], budget_bytes: usize) -> (usize, Option<i64>) {
    let sum = |forests: &[&mut dyn Forgetful], of: &dyn Fn(&dyn Forgetful) -> usize| {
        forests.iter().map(|forest| of(&**forest)).sum::<usize>()
    };
    let bytes = |forests: &[&mut dyn Forgetful]| sum(forests, &|forest| forest.bytes());
    if bytes(forests) <= budget_bytes {
        return (bytes(forests), None);
    }
    // Small steps keep the pause short.
    let until_ns = earliest_to_free(forests, bytes(forests) - (budget_bytes - budget_bytes / 64));
    until_ns.iter().for_each(|&until_ns| forests.iter_mut().for_each(|forest| forest.forget_detail_until(until_ns)));
    let detail_bytes = sum(forests, &|forest| forest.detail_bytes_until(i64::MAX));
    for height in 1..=MAX_HEIGHT {
        if bytes(forests) - detail_bytes > budget_bytes / 3 {
            forests.iter_mut().for_each(|forest| forest.coarsen(height));
        }
    }
    (bytes(forests), until_ns)
}

/// The time up to which detail must go to free `wanted_bytes`, or all that there is.
fn earliest_to_free(forests: &[&mut dyn Forgetful], wanted_bytes: usize) -> Option<i64> {
    let detailed: Vec<_> = forests.iter().filter(|forest| forest.detail_bytes_until(i64::MAX) > 0).collect();
    let freed_bytes = |until_ns| detailed.iter().map(|forest| forest.detail_bytes_until(until_ns)).sum::<usize>();
    let wanted_bytes = Some(wanted_bytes.min(freed_bytes(i64::MAX))).filter(|&bytes| bytes > 0)?;
    let (mut too_early_ns, mut until_ns) = (i64::MIN, i64::MAX);
    while too_early_ns.abs_diff(until_ns) > 1 {
        let middle_ns = too_early_ns.midpoint(until_ns);
        *(if freed_bytes(middle_ns) < wanted_bytes { &mut too_early_ns } else { &mut until_ns }) = middle_ns;
    }
    Some(until_ns)
}
