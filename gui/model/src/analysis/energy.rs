//! Joules, from the power readings: for a span of time and for a frame, in all and above idle.

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::Serialize;
use tegralens_common::text::{duration, grouped, length};
use tegralens_protocol::metric;

use super::evidence::Evidence;
use super::loops::Loop;
use crate::index::Series;
use crate::store::loops::{FrameRecord, PAUSE_NS};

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

    /// Returns the whole module's energy in some spans, unless they are too brief for the sensor.
    pub(super) fn total_joules(&self, spans_ns: &[RangeInclusive<i64>]) -> Option<f64> {
        let (energy, _) = self.measure(spans_ns, 1.0).filter(|(_, read_ns)| self.resolves(*read_ns))?;
        let length_ns: f64 = spans_ns.iter().map(|span_ns| (span_ns.end() - span_ns.start()) as f64).sum();
        Some(energy.total()?.mean_watts * length_ns / 1e9)
    }

    /// Returns the whole module's mean power in a span, however brief.
    pub(super) fn total_watts(&self, span_ns: &RangeInclusive<i64>) -> Option<f64> {
        mean_watts(self.rails.first().filter(|(rail, _)| *rail == TOTAL)?.1, span_ns)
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
    /// neighbours count too. Loops that run at the same time share the energy by their time on the GPU.
    pub(super) fn of_frames(&self, own: &Loop, all: &[Arc<Loop>], span_ns: &RangeInclusive<i64>) -> Option<Energy> {
        let mut chosen = own.indexes_within(span_ns);
        let (first, last) = own.frames.get(chosen.start).zip(own.frames[chosen.clone()].last())?;
        if chosen.len() == 1 && self.resolves(last.time_ns()) && all.len() == 1 {
            return self.measure(&[first.start_ns..=first.end_ns], 1.0).map(|(energy, _)| energy);
        }
        if !self.resolves(last.start_ns - first.start_ns) {
            let reach_ns = self.interval_ns.max(last.time_ns()).saturating_mul(2 * RESOLVING_READINGS);
            chosen =
                own.indexes_within(&(first.start_ns.saturating_sub(reach_ns)..=last.start_ns.saturating_add(reach_ns)));
        }
        let steady = own.frames.get(chosen.start.max(own.startup)..chosen.end)?;
        let (spans_ns, counts): (Vec<_>, Vec<_>) = active_spans(steady, own.usual.interval_ns).unzip();
        let share = share_of(own, all, &spans_ns);
        let count: usize = counts.iter().sum();
        let active_ns: i64 = spans_ns.iter().map(|span_ns| span_ns.end() - span_ns.start()).sum();
        let (mut energy, _) = self.measure(&spans_ns, count as f64).filter(|_| self.resolves(active_ns))?;
        // The energy is worked out from the mean power, since time without readings would make each frame seem cheaper.
        for rail in &mut energy.rails {
            let period_s = share * active_ns as f64 / 1e9 / count as f64;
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
        let shared =
            format!("Other loops ran too. This one gets {:.0}% of the energy, by its time on the GPU.", 100.0 * share);
        energy.notes.extend((share < 0.995).then_some(shared));
        Some(energy)
    }
}

/// Returns the spans between pauses, each from its first frame's start to its last one's, with the number of periods in
/// it.
fn active_spans(frames: &[FrameRecord], usual_interval_ns: i64) -> impl Iterator<Item = (RangeInclusive<i64>, usize)> {
    let pause_ns = usual_interval_ns.saturating_mul(10).max(PAUSE_NS);
    let goes_on = move |one: &FrameRecord, next: &FrameRecord| {
        next.start_ns - one.start_ns <= pause_ns && !next.has(FrameRecord::FOLLOWS_HOLE)
    };
    let stretches = frames.chunk_by(goes_on).filter(|stretch| stretch.len() > 1);
    stretches.map(|stretch| (stretch[0].start_ns..=stretch[stretch.len() - 1].start_ns, stretch.len() - 1))
}

/// Returns a loop's share of all loops' time on the GPU in some spans.
pub(super) fn share_of(own: &Loop, all: &[Arc<Loop>], spans_ns: &[RangeInclusive<i64>]) -> f64 {
    if all.len() == 1 {
        return 1.0;
    }
    let busy_ns = |of: &Loop| {
        let frames = spans_ns.iter().flat_map(|span_ns| &of.frames[of.indexes_within(span_ns)]);
        frames.map(|frame| f64::from(frame.busy_ns)).sum::<f64>()
    };
    let own_ns = busy_ns(own);
    if own_ns > 0.0 { own_ns / all.iter().map(|of| busy_ns(of)).sum::<f64>() } else { 1.0 }
}
