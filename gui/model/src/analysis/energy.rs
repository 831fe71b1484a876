//! Joules, from the power readings: for a span of time and for a frame, in all and above idle.

use std::ops::RangeInclusive;

use serde::Serialize;
use tegralens_common::text::{duration, grouped, length};
use tegralens_protocol::metric;

use super::evidence::Evidence;
use crate::index::Series;
use crate::store::loops::{Frames, active_spans};

const TOTAL: &str = "total";

/// The board is idle below these loads, in percent.
const IDLE_GPU_LOAD: f64 = 2.0;
const IDLE_CPU_LOAD: f64 = 20.0;

/// Idle power is the mean over a span of this length, which begins this long after the load has gone.
const IDLE_NS: i64 = 1_000_000_000;
const MAX_IDLE_STRETCHES: i64 = 2048;

/// With fewer readings in a span, which of them fall into it decides the result.
const RESOLVING_READINGS: i64 = 4;

/// The energy that one rail gave.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RailEnergy {
    /// The rail's name as the board spells it, or `total`.
    pub rail: String,
    /// The energy over the time in which the rail was read.
    pub joules: f64,
    /// The energy above idle, or `None` if the board was never seen idle.
    pub above_idle_joules: Option<f64>,
    /// The mean power over that time.
    pub mean_watts: f64,
    /// What it drew in the quietest idle second.
    pub idle_watts: Option<f64>,
}

/// The energy of a span of time, or of one frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Energy {
    /// The total comes first, if the board has one. Rails overlap, so they do not add up to it.
    pub rails: Vec<RailEnergy>,
    /// Sentences on how far the figures can be trusted.
    pub notes: Vec<String>,
}

impl Energy {
    /// Returns the energy of the whole module.
    pub fn total(&self) -> Option<&RailEnergy> {
        self.rails.first().filter(|rail| rail.rail == TOTAL)
    }
}

/// Integrates the rails' readings, and knows when the board idled.
pub(crate) struct EnergyMeter<'a> {
    rails: Vec<(&'a str, &'a Series)>,
    idle_ns: Option<RangeInclusive<i64>>,
    /// The mean time between two readings, without the pauses in which there were none.
    interval_ns: i64,
}

/// Returns the joules in a span, and the seconds of it that had a reading.
fn integral(series: &Series, range_ns: &RangeInclusive<i64>) -> (f64, f64) {
    let (mut joules, mut seconds) = (0.0, 0.0);
    series.for_each_hold(range_ns, |start_ns, end_ns, watts| {
        let held_s = (end_ns - start_ns) as f64 / 1e9;
        (joules, seconds) = (joules + watts * held_s, seconds + held_s);
    });
    (joules, seconds)
}

pub(crate) fn mean_watts(series: &Series, range_ns: &RangeInclusive<i64>) -> Option<f64> {
    let (joules, seconds) = integral(series, range_ns);
    (seconds > 0.0).then(|| joules / seconds)
}

/// Returns the second with the least power among those in which the GPU and the CPU rested.
pub(super) fn quietest_ns(evidence: &Evidence) -> Option<RangeInclusive<i64>> {
    let power = evidence.series(metric::POWER_TOTAL).or_else(|| Some(evidence.family("power.").next()?.1))?;
    let mut idle_spans =
        evidence.series(metric::GPU_LOAD)?.spans_where(&evidence.span_ns, 0, |load| load < IDLE_GPU_LOAD);
    idle_spans.retain(|span| span.end() - span.start() >= 2 * IDLE_NS);
    let idle_ns: i64 = idle_spans.iter().map(|span| span.end() - span.start()).sum();
    let stride_ns = IDLE_NS.max(idle_ns / MAX_IDLE_STRETCHES) as usize;
    let starts_ns = idle_spans.iter().flat_map(|it| (it.start() + IDLE_NS..=it.end() - IDLE_NS).step_by(stride_ns));
    let stretches = starts_ns.map(|start_ns| start_ns..=start_ns + IDLE_NS);
    let quiet = stretches.filter(|it| evidence.mean(metric::CPU_LOAD, it).is_none_or(|load| load < IDLE_CPU_LOAD));
    let measured = quiet.filter_map(|stretch_ns| Some((mean_watts(power, &stretch_ns)?, stretch_ns)));
    let (_, quietest_ns) = measured.min_by(|(watts, _), (other_watts, _)| watts.total_cmp(other_watts))?;
    Some(quietest_ns)
}

impl<'a> EnergyMeter<'a> {
    /// Returns `None` without power readings.
    pub(super) fn new(evidence: &'a Evidence, idle_ns: Option<RangeInclusive<i64>>) -> Option<Self> {
        let mut rails: Vec<_> = evidence.family("power.").collect();
        rails.sort_by_key(|(rail, _)| *rail != TOTAL);
        let interval_ns = rails.first()?.1.interval_ns().unwrap_or(0);
        Some(Self { rails, idle_ns, interval_ns })
    }

    fn resolves(&self, length_ns: i64) -> bool {
        length_ns / RESOLVING_READINGS >= self.interval_ns
    }

    /// Returns the energy in all of `spans_ns`, divided by `parts`, and for how long power was read in them.
    fn measure(&self, spans_ns: &[RangeInclusive<i64>], parts: f64) -> Option<(Energy, i64)> {
        let mut read_s = None;
        let rail = |&(rail, series): &(&str, &Series)| {
            let sums = spans_ns.iter().map(|span_ns| integral(series, span_ns));
            let (joules, seconds) = sums.reduce(|sum, more| (sum.0 + more.0, sum.1 + more.1))?;
            if seconds <= 0.0 {
                return None;
            }
            let idle_watts = self.idle_ns.as_ref().and_then(|idle_ns| mean_watts(series, idle_ns));
            read_s.get_or_insert(seconds);
            Some(RailEnergy {
                rail: rail.to_owned(),
                joules: joules / parts,
                above_idle_joules: idle_watts.map(|watts| (joules - watts * seconds).max(0.0) / parts),
                mean_watts: joules / seconds,
                idle_watts,
            })
        };
        let rails: Vec<_> = self.rails.iter().filter_map(rail).collect();
        let length_ns: i64 = spans_ns.iter().map(|span_ns| span_ns.end() - span_ns.start()).sum();
        let read_ns = (read_s? * 1e9).round() as i64;
        let unread_ns = length_ns - read_ns;
        let unread = (unread_ns > (length_ns / 100).max(self.interval_ns.saturating_mul(2)))
            .then(|| format!("Power was not read for {} of that time, which is left out.", length(unread_ns)));
        Some((Energy { rails, notes: unread.into_iter().collect() }, read_ns))
    }

    pub(super) fn of_span(&self, span_ns: &RangeInclusive<i64>) -> Option<Energy> {
        let (mut energy, read_ns) = self.measure(std::slice::from_ref(span_ns), 1.0)?;
        if !self.resolves(read_ns) {
            let interval = duration(self.interval_ns as f64);
            energy.notes.push(format!("Power is read every {interval}, which cannot resolve so short a span."));
        }
        if self.idle_ns.is_none() {
            energy
                .notes
                .push("Idle power is unknown. It takes 2 s in which the GPU's load reads 0 and the CPU rests.".into());
        }
        Some(energy)
    }

    /// Returns the energy of one of the frames that start in `span_ns`. Where those are too brief for the sensor, their
    /// neighbours count too.
    pub(super) fn of_frames(&self, frames: &Frames, span_ns: &RangeInclusive<i64>) -> Option<Energy> {
        let mut chosen = frames.within(span_ns);
        let (&(first_ns, _), &(last_ns, last_time_ns)) = chosen.first().zip(chosen.last())?;
        if chosen.len() == 1 && self.resolves(last_time_ns) {
            return self.measure(&[first_ns..=first_ns + last_time_ns], 1.0).map(|(energy, _)| energy);
        }
        if !self.resolves(last_ns - first_ns) {
            let reach_ns = self.interval_ns.max(last_time_ns).saturating_mul(2 * RESOLVING_READINGS);
            chosen = frames.within(&(first_ns.saturating_sub(reach_ns)..=last_ns.saturating_add(reach_ns)));
        }
        let (spans_ns, counts): (Vec<_>, Vec<_>) = active_spans(&chosen).into_iter().unzip();
        let count: usize = counts.iter().sum();
        let active_ns: i64 = spans_ns.iter().map(|span_ns| span_ns.end() - span_ns.start()).sum();
        let (mut energy, _) = self.measure(&spans_ns, count as f64).filter(|_| self.resolves(active_ns))?;
        // The energy is worked out from the mean power, since time without readings would make each frame seem cheaper.
        for rail in &mut energy.rails {
            let period_s = active_ns as f64 / 1e9 / count as f64;
            rail.joules = rail.mean_watts * period_s;
            rail.above_idle_joules = rail.idle_watts.map(|watts| (rail.mean_watts - watts).max(0.0) * period_s);
        }
        let mean = format!("the mean of {} frames, each with its wait for the next", grouped(count as u64));
        energy.notes.push(match self.resolves(active_ns / count as i64) {
            true => format!("This is {mean}."),
            false => format!(
                "Frames are shorter than the sensor can resolve, which is read every {}. So this is {mean}.",
                duration(self.interval_ns as f64)
            ),
        });
        Some(energy)
    }
}
