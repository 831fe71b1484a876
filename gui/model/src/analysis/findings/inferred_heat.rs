//! Infers throttling for heat where a source has no throttle state, as a tegrastats log has none.

use std::ops::RangeInclusive;

use tegralens_protocol::metric;

use crate::analysis::evidence::Evidence;
use crate::analysis::units::SECOND_NS;
use crate::clock::length_ns;
use crate::index::Series;
use crate::index::series::extend_spans;

/// No governor lowers a clock above this load.
const FULL_LOAD_PERCENT: f64 = 90.0;

/// Throttling can take as little as one step of 6% off a clock, and a measured clock jitters by about 1%.
const LOW_CLOCK_SHARE: f64 = 0.96;

/// Shorter spans are dropped, since a governor takes a moment to follow the load.
const LEAST_NS: i64 = 3 * SECOND_NS;

/// The temperatures of one family of chips, in degrees Celsius.
struct Chip {
    /// A zone that this family has, and none that follows it in [`CHIPS`].
    zone: &'static str,
    /// From here on, a clock that falls is put down to heat. Where modules and releases differ, it is below the lowest
    /// limit among them.
    hot: f64,
    /// From here on it throttles whatever the clocks read. Where they differ, it is the highest limit among them.
    throttling: Option<f64>,
}

/// A log does not name its board, but the zones tell the family: Thor, Orin, Xavier, TX2, and Nano or TX1.
const CHIPS: [Chip; 5] = [
    // Thor has no `throttling`, since no source for its limit is at hand. It is known to be above Orin's.
    Chip { zone: "soc012", hot: 100.0, throttling: None },
    Chip { zone: "tj", hot: 97.0, throttling: Some(99.0) },
    Chip { zone: "aux", hot: 85.0, throttling: Some(97.0) },
    Chip { zone: "bcpu", hot: 88.0, throttling: Some(97.0) },
    Chip { zone: "pll", hot: 88.0, throttling: Some(97.0) },
];

const UNKNOWN_CHIP: Chip = Chip { zone: "", hot: 90.0, throttling: None };

fn chip(evidence: &Evidence) -> &'static Chip {
    CHIPS.iter().find(|chip| evidence.series(&metric::temperature(chip.zone)).is_some()).unwrap_or(&UNKNOWN_CHIP)
}

/// Returns the temperature at which this source's chip is known to throttle.
pub(super) fn throttle_point(evidence: &Evidence) -> Option<f64> {
    chip(evidence).throttling
}

/// Returns the zones on the chip itself. The others are on the board or on a radio, and throttle nothing.
pub(super) fn chip_zones(evidence: &Evidence) -> impl Iterator<Item = (&str, &Series)> {
    let is_on_chip = |zone: &str| ["cpu", "gpu", "tj", "soc", "cv", "aux"].iter().any(|part| zone.contains(part));
    evidence.family("temperature.").filter(move |(zone, _)| is_on_chip(zone))
}

/// Returns the spans in which the chip was at its throttle point, or was hot while a clock was low under full load.
pub(super) fn spans(evidence: &Evidence) -> Vec<RangeInclusive<i64>> {
    let chip = chip(evidence);
    let zones = chip_zones(evidence).map(|(_, zone)| zone);
    let hot: Vec<_> = zones.filter(|zone| zone.min_mean_max().is_some_and(|[.., most]| most >= chip.hot)).collect();
    if hot.is_empty() {
        return Vec::new();
    }
    // Throttling holds the temperature at its limit, so readings fall just below it again and again.
    let at_limit = |zone: &&Series| {
        zone.spans_where(&evidence.span_ns, LEAST_NS, |celsius| chip.throttling.is_some_and(|limit| celsius >= limit))
    };
    let mut holds_ns: Vec<_> = hot.iter().flat_map(at_limit).collect();

    let cores = evidence.family("cpu.").filter_map(|(name, clock)| {
        Some((clock, evidence.series(&metric::cpu_load(name.strip_suffix(".clock")?.parse().ok()?))?))
    });
    let gpu = evidence.series(metric::GPU_CLOCK).zip(evidence.series(metric::GPU_LOAD));
    for (clock, load) in gpu.into_iter().chain(cores) {
        let (mut highest, mut low_ns) = (0.0_f64, Vec::new());
        clock.for_each_hold(&evidence.span_ns, |start_ns, end_ns, hertz| {
            let is_low = hertz < LOW_CLOCK_SHARE * highest;
            if (is_low || hertz > highest) && load.value_at(start_ns) >= Some(FULL_LOAD_PERCENT) {
                highest = highest.max(hertz);
                if is_low && hot.iter().any(|zone| zone.value_at(start_ns) >= Some(chip.hot)) {
                    extend_spans(&mut low_ns, start_ns..=end_ns, 0);
                }
            }
        });
        // Each clock must be low for long enough by itself, since among many cores one is always just waking up.
        holds_ns.extend(low_ns.into_iter().filter(|span_ns| length_ns(span_ns) >= LEAST_NS));
    }
    holds_ns.sort_by_key(|span_ns| *span_ns.start());
    let mut spans_ns = Vec::new();
    holds_ns.into_iter().for_each(|span_ns| extend_spans(&mut spans_ns, span_ns, 0));
    spans_ns.retain(|span_ns| length_ns(span_ns) >= LEAST_NS);
    spans_ns
}
