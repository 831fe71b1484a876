//! Finds the moments at which a board had neither RAM nor swap left.

use std::ops::RangeInclusive;

use tegralens_protocol::metric::{self, Band};

use super::curve::MemoryCurve;
use crate::analysis::evidence::Evidence;
use crate::analysis::units::{MIB, SECOND_NS};

/// RAM is tight with this share left, or with these bytes if that is less. Linux keeps 2 to 4% of a small board for
/// itself and for the code that runs.
const TIGHT: (f64, f64) = (0.05, 2048.0 * MIB);

/// With this little left, no program runs well.
const AT_THE_LIMIT: (f64, f64) = (0.025, 512.0 * MIB);

/// Swap is full with this share left.
const FULL_SWAP_SHARE: f64 = 0.05;

/// Tight spans that lie this close together are one.
const MAX_PAUSE_NS: i64 = 10 * SECOND_NS;

/// The memory of a process that has died is free within this time.
const FREEING_NS: i64 = 5 * SECOND_NS;

/// A board can thrash this long before Linux kills something.
const THRASHING_NS: i64 = 300 * SECOND_NS;

/// Only the newest tight spans are looked at.
const MAX_SPANS: usize = 256;

pub(crate) struct Shortage {
    /// The first moment at which the board's programs held as much as they ever did in it.
    pub(crate) moment_ns: i64,
    /// The last moment at which RAM was tight.
    pub(crate) until_ns: i64,
    /// When and by how many bytes the used RAM fell, if it did so at once and soon after the moment.
    pub(crate) freed: Option<(i64, f64)>,
    /// Whether the readings break off in it, and go on later.
    pub(crate) breaks_off: bool,
}

/// Returns the shortages, the oldest first.
pub(crate) fn shortages(evidence: &Evidence) -> Vec<Shortage> {
    let spans_ns = tight_spans(evidence).unwrap_or_default();
    let newest = &spans_ns[spans_ns.len().saturating_sub(MAX_SPANS)..];
    // A span ends at the first reading that is no longer tight.
    newest.iter().filter_map(|span_ns| shortage_in(evidence, *span_ns.start()..=span_ns.end() - 1)).collect()
}

fn limit_bytes((share, most_bytes): (f64, f64), total_bytes: f64) -> f64 {
    most_bytes.min(share * total_bytes)
}

fn tight_spans(evidence: &Evidence) -> Option<Vec<RangeInclusive<i64>>> {
    let [.., total_bytes] = evidence.series(metric::MEMORY_TOTAL)?.min_mean_max()?;
    let available = evidence.series(metric::MEMORY_AVAILABLE);
    let series = available.or(evidence.series(metric::MEMORY_USED))?;
    let is_tight =
        |bytes: f64| if available.is_some() { bytes } else { total_bytes - bytes } <= limit_bytes(TIGHT, total_bytes);
    // A scan of all readings is slow, and most boards never come near.
    let [least, _, most] = series.min_mean_max()?;
    // The last reading counts too, since a board that hangs writes no later one.
    let all_ns = *evidence.span_ns.start()..=evidence.span_ns.end() + 1;
    (is_tight(least) || is_tight(most)).then(|| series.spans_where(&all_ns, MAX_PAUSE_NS, is_tight))
}

fn shortage_in(evidence: &Evidence, tight_ns: RangeInclusive<i64>) -> Option<Shortage> {
    let (demand, used) = (MemoryCurve::of_board(evidence), evidence.series(metric::MEMORY_USED)?);
    let total_bytes = evidence.value_at(metric::MEMORY_TOTAL, *tight_ns.start())?;
    // Readings wobble by some MiB, which would put the highest anywhere in a long shortage.
    let moment_ns = demand.first_reaching(&tight_ns, demand.highest(&tight_ns)?.1 - total_bytes / 500.0);
    let until_ns = used.reading_time_ns(*tight_ns.end())?;
    let value = |name| evidence.value_at(name, moment_ns);

    let left_bytes = value(metric::MEMORY_AVAILABLE).or_else(|| Some(total_bytes - value(metric::MEMORY_USED)?))?;
    let left_bytes = left_bytes + value(Band::GpuPool.metric_name()).unwrap_or(0.0);
    let swap_bytes = value(metric::SWAP_TOTAL).unwrap_or(0.0);
    let swap_rise_since = |from_ns| {
        let [lowest, ..] = evidence.min_mean_max(metric::SWAP_USED, &(from_ns..=moment_ns))?;
        Some(value(metric::SWAP_USED)? - lowest)
    };
    // Swap can fill between two readings, so it is full also if another step like the last would not fit.
    let interval_ns = demand.interval_ns();
    let last_step_bytes = swap_rise_since(moment_ns - interval_ns * 3 / 2).unwrap_or(0.0);
    let swap_left_bytes = swap_bytes - value(metric::SWAP_USED).unwrap_or(0.0);
    if left_bytes > limit_bytes(TIGHT, total_bytes)
        || swap_left_bytes > last_step_bytes.max(FULL_SWAP_SHARE * swap_bytes)
    {
        return None;
    }

    let (ram, after_ns) = (MemoryCurve::of([used]), until_ns..=until_ns + FREEING_NS.max(interval_ns * 5 / 2));
    let (before_bytes, lowest_bytes) = (ram.value_at(until_ns)?, ram.lowest(&after_ns)?.1);
    let freed_bytes = before_bytes - lowest_bytes;
    let is_prompt = until_ns - moment_ns <= THRASHING_NS.max(2 * interval_ns);
    let freed = (is_prompt && freed_bytes >= total_bytes / 10.0)
        .then(|| (ram.first_falling_to(&after_ns, lowest_bytes + freed_bytes / 20.0), freed_bytes));
    let is_last = until_ns + interval_ns >= *evidence.span_ns.end();
    let breaks_off = is_prompt && !is_last && ram.value_at(tight_ns.end() + 1).is_none();

    // A model that only just fits is tight for long, and then leaves. So it takes more: swap that has just filled, RAM at
    // its very limit, or growth right up to a sudden end.
    let has_filled_swap = swap_rise_since(tight_ns.start() - 60 * SECOND_NS) > Some(swap_bytes / 10.0);
    let was_growing = until_ns - moment_ns <= MAX_PAUSE_NS.max(2 * interval_ns).max((until_ns - tight_ns.start()) / 4);
    let has_grown = demand.lowest(&(tight_ns.start() - 1..=moment_ns)).is_some_and(|(from_ns, _)| from_ns < moment_ns)
        || *tight_ns.start() > *evidence.span_ns.start();
    let is_exhausted = has_filled_swap
        || left_bytes <= limit_bytes(AT_THE_LIMIT, total_bytes)
        || was_growing && has_grown && (freed.is_some() || breaks_off);
    is_exhausted.then_some(Shortage { moment_ns, until_ns, freed, breaks_off })
}
