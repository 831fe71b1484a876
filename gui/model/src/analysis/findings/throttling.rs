//! Finds episodes of throttling for heat or current, and reports the sensor, the clocks, and how the same kernels
//! fared.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use tegralens_common::text::{grouped, length, printable, quantity};
use tegralens_protocol::event;
use tegralens_protocol::metric::{self, CELSIUS, HERTZ, WATTS};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::inferred_heat::{self, chip_zones};
use super::wording::{listed, percent};
use crate::analysis::evidence::Evidence;
use crate::analysis::units::SECOND_NS;
use crate::clock::length_ns;
use crate::index::series::extend_spans;
use crate::index::{GpuWork, Series};

pub(crate) const THERMAL_THROTTLE: FindingKind = FindingKind {
    name: event::THERMAL_THROTTLE,
    title: "Throttled for heat",
    severity: Severity::Warning,
    subject: Subject::Power,
};
pub(crate) const OVER_CURRENT: FindingKind = FindingKind {
    name: event::OVER_CURRENT,
    title: "Over-current",
    severity: Severity::Warning,
    subject: Subject::Power,
};

/// Throttling that comes back within this time is one episode.
const MAX_PAUSE_NS: i64 = 10 * SECOND_NS;

/// An episode is compared with this much time before it.
const BEFORE_NS: i64 = 30 * SECOND_NS;

/// Throttling is read once a second, so it may have begun this much earlier.
const READING_NS: i64 = SECOND_NS;

/// Clocks and kernels vary by less than this without a cause.
const NOTABLE_PERCENT: f64 = 2.0;

/// A fan that is driven this hard cannot be turned up.
const FULL_DRIVE_PERCENT: f64 = 99.0;

const CLOCKS: [(&str, &str); 2] = [("GPU", metric::GPU_CLOCK), ("CPU", "cpu.0.clock")];

/// Bursts of throttling that lie close together.
struct Episode<'a> {
    evidence: &'a Evidence,
    bursts_ns: &'a [RangeInclusive<i64>],
    span_ns: RangeInclusive<i64>,
    before_ns: RangeInclusive<i64>,
}

/// Finds the episodes of heat, and then those of over-current, each the newest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let state = evidence.series(metric::THROTTLE_ACTIVE);
    let hot_ns = state
        .map_or_else(|| inferred_heat::spans(evidence), |it| it.spans_where(&evidence.span_ns, 0, |count| count > 0.0));
    let mut found: Vec<_> = episodes(evidence, &hot_ns).map(|episode| episode.of_heat(state.is_some())).collect();
    found.reverse();
    let of_current: Vec<_> = episodes(evidence, &alarms(evidence)).map(|episode| episode.of_current()).collect();
    found.extend(of_current.into_iter().rev());
    found
}

fn episodes<'a>(evidence: &'a Evidence, bursts_ns: &'a [RangeInclusive<i64>]) -> impl Iterator<Item = Episode<'a>> {
    let mut calm_ns = *evidence.span_ns.start();
    bursts_ns.chunk_by(|one, next| next.start() - one.end() <= MAX_PAUSE_NS).map(move |bursts_ns| {
        let (start_ns, end_ns) = (*bursts_ns[0].start(), *bursts_ns[bursts_ns.len() - 1].end());
        let before_ns = std::mem::replace(&mut calm_ns, end_ns).max(start_ns - BEFORE_NS)..=start_ns - READING_NS;
        Episode { evidence, bursts_ns, span_ns: start_ns..=end_ns, before_ns }
    })
}

/// Returns the bursts of over-current alarms. A count covers the time before its reading. Older boards have only lines
/// in the kernel's log.
fn alarms(evidence: &Evidence) -> Vec<RangeInclusive<i64>> {
    let logged = evidence.events.iter().filter(|timed| timed.event.kind == event::OVER_CURRENT);
    let (mut times_ns, mut bursts_ns): (Vec<_>, _) = (logged.map(|timed| timed.time_ns).collect(), Vec::new());
    if let Some(counts) = evidence.series(metric::OVER_CURRENT_COUNT) {
        counts.for_each_reading(&evidence.span_ns, |time_ns, count| times_ns.extend((count > 0.0).then_some(time_ns)));
    }
    times_ns.sort_unstable();
    let burst_ns = |time_ns: i64| (time_ns - READING_NS).max(*evidence.span_ns.start())..=time_ns;
    times_ns.into_iter().for_each(|time_ns| extend_spans(&mut bursts_ns, burst_ns(time_ns), READING_NS / 4));
    bursts_ns
}

/// Returns the zone that came nearest to its throttle point in a span, with its peak and that point.
pub(crate) fn deciding_zone<'a>(
    evidence: &'a Evidence,
    span_ns: &RangeInclusive<i64>,
) -> Option<(&'a str, f64, Option<f64>)> {
    let lead_in_ns = span_ns.start() - READING_NS..=*span_ns.end();
    let zones = evidence.family("temperature.").filter_map(|(zone, series)| {
        let [.., peak] = series.min_mean_max_within(&lead_in_ns)?;
        Some((zone, peak, evidence.value_at(&metric::throttle_point(zone), *span_ns.end())))
    });
    let nearness = |(zone, peak, point): &(&str, f64, Option<f64>)| {
        (point.map(|point| peak - point), chip_zones(evidence).any(|(chip, _)| chip == *zone), *peak)
    };
    zones.max_by(|one, other| nearness(one).partial_cmp(&nearness(other)).unwrap_or(std::cmp::Ordering::Equal))
}

impl Episode<'_> {
    fn of_heat(&self, is_reported: bool) -> Finding {
        let (evidence, zone) = (self.evidence, deciding_zone(self.evidence, &self.span_ns));
        let is_past = |point: &f64| zone.is_some_and(|(_, peak, _)| peak >= *point);
        let chips_point = inferred_heat::throttle_point(evidence).filter(|point| !is_reported && is_past(point));
        let sensor = zone.map(|(zone, peak, point)| {
            let point = point.or(chips_point);
            let point = point.map(|point| format!(" (it throttles at {})", quantity(point, CELSIUS)));
            format!(
                " with the sensor {} at up to {}{}",
                printable(zone),
                quantity(peak, CELSIUS),
                point.unwrap_or_default()
            )
        });
        let opening = match (is_reported, chips_point) {
            (true, _) => "Linux throttled for heat",
            (false, Some(_)) => "The chip was hot enough to throttle",
            (false, None) => "A clock stayed low under full load",
        };
        let summary = format!("{opening} for {}{}", self.length(), sensor.unwrap_or_default());
        let peak = zone.map(|(_, peak, _)| format!(", at up to {}", quantity(peak, CELSIUS))).unwrap_or_default();
        let headline = format!(
            "{} for heat for {}{peak}",
            if is_reported { "Throttled" } else { "Probably throttled" },
            self.length()
        );
        let drive_percent = evidence.min_mean_max(metric::FAN_PWM, &self.span_ns).map(|[.., most]| most);
        let advice = match drive_percent >= Some(FULL_DRIVE_PERCENT) {
            true => "Check that the fan turns and gets cool air, or choose a power mode that the cooling can sustain.",
            false => {
                "Check the fan and the airflow (`sudo jetson_clocks --fan`), or choose a power mode that the cooling can sustain."
            }
        };
        let fan = drive_percent.map(|most| format!("driven at up to {most:.0}%"));
        let inferred = "this source has no throttle state, so that is inferred from the temperatures, the clocks and the chip's stock limits";
        self.finding(THERMAL_THROTTLE, summary, advice)
            .headed(headline)
            .with_fact("Cooling devices", self.details(event::THERMAL_THROTTLE))
            .with_fact("Fan", fan)
            .with_fact("Caveat", (!is_reported).then(|| inferred.to_owned()))
            .with_figure("peak_celsius", zone.map(|(_, peak, _)| peak))
    }

    fn of_current(&self) -> Finding {
        let evidence = self.evidence;
        let total = |series: &Series| series.sum_within(&self.span_ns);
        let counters =
            evidence.family("over_current.").filter(|(name, series)| *name != "count" && total(series) > Some(0.0));
        let names = listed(counters.map(|(name, _)| printable(&name.to_uppercase())));
        let logged = self.events(event::OVER_CURRENT).map(|event| f64::from(event.count)).sum();
        let count = evidence.series(metric::OVER_CURRENT_COUNT).and_then(total).unwrap_or(0.0).max(logged).round();
        let peak_watts = evidence.min_mean_max(metric::POWER_TOTAL, &self.span_ns).map(|[.., most]| most);
        let times = if count > 1.0 { format!("{} times", grouped(count as u64)) } else { "once".to_owned() };
        let summary = format!(
            "The over-current alarm{} fired {times} in {}{}",
            names.map(|names| format!(" {names}")).unwrap_or_default(),
            self.length(),
            peak_watts.map(|watts| format!(", at readings of up to {}", quantity(watts, WATTS))).unwrap_or_default()
        );
        let advice = "Check that the supply and its cable meet the module's needs. Else choose a lower power mode, or lower the GPU's highest clock.";
        self.finding(OVER_CURRENT, summary, advice)
            .headed(format!("The over-current alarm fired {times}"))
            .with_fact("Reported as", self.details(event::OVER_CURRENT))
            .with_fact(
                "Caveat",
                "the hardware slows the chip for moments that neither the clocks nor the power readings need show"
                    .to_owned(),
            )
            .with_figure("alarms_count", count)
    }

    fn length(&self) -> String {
        length(length_ns(&self.span_ns))
    }

    fn events(&self, kind: &str) -> impl Iterator<Item = &tegralens_protocol::Event> {
        let near_ns = self.span_ns.start() - READING_NS / 2..=*self.span_ns.end();
        self.evidence.events_within(kind, near_ns).map(|timed| &timed.event)
    }

    fn details(&self, kind: &str) -> Option<String> {
        self.events(kind).next().map(|event| printable(&event.detail)).filter(|detail| !detail.is_empty())
    }

    /// Makes the finding, and ends its sentence with the effect on clocks and kernels.
    fn finding(&self, kind: FindingKind, opening: String, advice: &str) -> Finding {
        let clocks = CLOCKS.map(|(part, clock)| Some((part, self.clock(clock)?)));
        let falls = clocks
            .iter()
            .flatten()
            .filter(|(_, (before, during))| percent(before - during, *before) >= NOTABLE_PERCENT);
        let falls = falls.map(|(part, (before, during))| {
            format!("the {part} clock fell from {} to {}", quantity(*before, HERTZ), quantity(*during, HERTZ))
        });
        let mut effects: Vec<_> = falls.collect();
        if effects.is_empty() {
            effects.extend(match clocks {
                [None, Some(_)] => {
                    Some("the CPU clock read no lower than before, and the GPU's is not known".to_owned())
                }
                [Some(_), _] => Some("the clocks read no lower than before".to_owned()),
                [None, None] => None,
            });
        }
        let slowdown = self.slowdown_percent();
        effects.extend(slowdown.map(|slower| match slower >= NOTABLE_PERCENT {
            true => format!("the same kernels ran {slower:.0}% slower"),
            false => "the same kernels ran no slower".to_owned(),
        }));
        let summary = opening + &listed(effects).map(|effects| format!(": {effects}")).unwrap_or_default() + ".";
        let loads = [&self.before_ns, &self.span_ns]
            .map(|span_ns| self.evidence.series(metric::GPU_LOAD)?.mean_within(span_ns.clone()));
        let lowest =
            self.evidence.min_mean_max(metric::GPU_CLOCK, &self.span_ns).map(|[lowest, ..]| quantity(lowest, HERTZ));
        Finding::new(kind, self.span_ns.clone(), summary, advice)
            .with_fact("Lowest GPU clock", lowest)
            .with_fact(
                "GPU load",
                loads[0].zip(loads[1]).map(|(before, during)| format!("{before:.0}% before, {during:.0}% during it")),
            )
            .with_figure(
                "gpu_clock_fall_percent",
                clocks[0].map(|(_, (before, during))| percent(before - during, before)),
            )
            .with_figure("kernel_slowdown_percent", slowdown)
    }

    /// Returns a clock's mean in the last seconds before the episode, and that in its bursts.
    fn clock(&self, name: &str) -> Option<(f64, f64)> {
        let series = self.evidence.series(name)?;
        let just_before_ns =
            (self.before_ns.end() - 3 * SECOND_NS).max(*self.before_ns.start())..=*self.before_ns.end();
        let (mut sum, mut weight) = (0.0, 0.0);
        for burst_ns in self.bursts_ns {
            series.for_each_hold(burst_ns, |start_ns, end_ns, hertz| {
                (sum, weight) = (sum + hertz * (end_ns - start_ns) as f64, weight + (end_ns - start_ns) as f64);
            });
        }
        Some((series.mean_within(just_before_ns)?, Some(sum / weight).filter(|it| it.is_finite())?))
    }

    /// Returns the slowdown of the heaviest kernels that ran in the same shape both before the episode and in it.
    fn slowdown_percent(&self) -> Option<f64> {
        let mut sums = HashMap::<u64, [GpuWork; 2]>::default();
        let spans_ns = self.bursts_ns.iter().map(|burst_ns| (1, burst_ns)).chain([(0, &self.before_ns)]);
        for ((side, span_ns), program) in
            spans_ns.flat_map(|it| self.evidence.programs.iter().map(move |program| (it, program)))
        {
            let middle_ns = |slice: &crate::store::loops::TimeSlice| slice.start_ns.midpoint(slice.end_ns);
            let slices = program.loop_detector.slices();
            let later = &slices[slices.partition_point(|slice| middle_ns(slice) < *span_ns.start())..];
            for (key, work) in later.iter().take_while(|it| middle_ns(it) <= *span_ns.end()).flat_map(|it| &it.heaviest)
            {
                sums.entry(*key).or_default()[side].add(*work);
            }
        }
        let both = sums.values().filter(|[before, during]| before.total_ns > 0 && during.count > 0);
        let times_ns = both.map(|[before, during]| {
            (during.total_ns as f64, before.total_ns as f64 * during.count as f64 / before.count as f64)
        });
        let (taken_ns, expected_ns) = times_ns.reduce(|sum, more| (sum.0 + more.0, sum.1 + more.1))?;
        Some(percent(taken_ns - expected_ns, expected_ns))
    }
}
