//! Finds where memory grew, and from when.
//!
//! Growth is steady if its floor rises evenly. That tells a leak from a load, which levels off, and from a sawtooth,
//! which comes back.

use std::ops::RangeInclusive;

use tegralens_protocol::metric;

use super::curve::{MemoryCurve, Size};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::units::{MIB, SECOND_NS};

/// A span is split into this many parts, whose lowest values are its floor.
const PARTS: i64 = 12;

/// The start of a growth is looked for in steps that are this many times shorter than a part.
const STEPS_PER_PART: i64 = 16;

/// In a steady growth no part rises by more than this many times the mean.
const MAX_STEP_RATIO: f64 = 3.0;

/// How long and how far memory must grow.
#[derive(Clone, Copy)]
pub(crate) struct GrowthThreshold {
    length_ns: i64,
    pub(crate) bytes: f64,
}

pub(crate) const IN_A_PROCESS: GrowthThreshold = GrowthThreshold { length_ns: 20 * SECOND_NS, bytes: 16.0 * MIB };

/// Less growth is enough while frames run, since the program has loaded its model by then.
const WHILE_FRAMES_RUN: GrowthThreshold = GrowthThreshold { length_ns: 4 * SECOND_NS, bytes: 8.0 * MIB };

/// The whole board needs more growth, since programs that start one after another look like a leak for a while.
pub(crate) const ON_THE_BOARD: GrowthThreshold = GrowthThreshold { length_ns: 240 * SECOND_NS, bytes: 64.0 * MIB };

#[derive(Clone, Debug)]
pub(crate) struct Growth {
    pub(crate) span_ns: RangeInclusive<i64>,
    pub(crate) first_bytes: f64,
    pub(crate) last_bytes: f64,
    pub(crate) bytes_per_second: f64,
    /// Whether an earlier slow rise was given back, so that this one may be a tooth of a saw.
    pub(crate) has_come_back: bool,
}

impl Growth {
    pub(crate) fn bytes(&self) -> f64 {
        self.last_bytes - self.first_bytes
    }
}

fn bytes_per_second(from: Size, to: Size) -> f64 {
    (to.1 - from.1) * 1e9 / (to.0 - from.0).max(1) as f64
}

/// Returns the steady growth that lasts up to the end of `within_ns`, from where it began.
pub(crate) fn steady_growth(
    evidence: &Evidence,
    curve: &MemoryCurve<'_>,
    within_ns: &RangeInclusive<i64>,
    least: GrowthThreshold,
    program: Option<&TracedProgram>,
) -> Option<Growth> {
    let (earliest_ns, end_ns) = (*within_ns.start(), *within_ns.end());
    let frames = program.and_then(|program| evidence.loops_of(program).next());
    let shortest = if frames.is_some() { WHILE_FRAMES_RUN } else { least };
    let last_bytes = curve.value_at(end_ns)?;
    let mut width_ns = (end_ns - earliest_ns) / PARTS;
    while width_ns * PARTS >= shortest.length_ns {
        let part_ns = |index: i64| end_ns - (PARTS - index) * width_ns..=end_ns - (PARTS - index - 1) * width_ns;
        // Most memory does not grow at all, and this one query shows that for all shorter spans too.
        curve.lowest(&(*part_ns(0).start()..=end_ns)).filter(|(_, lowest)| last_bytes - lowest >= shortest.bytes)?;
        let has_frames =
            frames.is_some_and(|it| (0..PARTS - 1).all(|index| !it.indexes_within(&part_ns(index)).is_empty()));
        let least = if has_frames { WHILE_FRAMES_RUN } else { least };
        let floor = |index| curve.lowest(&part_ns(index)).map(|(_, lowest)| lowest);
        let floors = across_holes((0..PARTS).map(floor).collect()).filter(|_| width_ns * PARTS >= least.length_ns);
        if let Some(floors) = floors.filter(|floors| rises_steadily(floors, least.bytes)) {
            let (span_ns, bytes) = (*part_ns(0).start()..=end_ns, floors[floors.len() - 1] - floors[0]);
            let seconds = (width_ns * PARTS) as f64 / 1e9;
            let read_bytes = evidence.mean(metric::DISK_READ, &span_ns).map(|rate| rate * seconds);
            let is_loading = !has_frames && read_bytes.is_some_and(|read| (0.7 * bytes..=3.0 * bytes).contains(&read));
            if is_loading || levels_off(&floors) {
                return None;
            }
            let parts_before = ((span_ns.start() - earliest_ns) / width_ns).min(4 * PARTS);
            let earlier: Vec<_> = (-parts_before..PARTS).filter_map(floor).collect();
            // The first two parts may still be flat, so only the rest is known to grow.
            let start = onset(curve, &(earliest_ns..=*part_ns(2).end()), width_ns, bytes / (PARTS - 1) as f64)?;
            return Some(Growth {
                span_ns: start.0..=end_ns,
                first_bytes: start.1,
                last_bytes,
                bytes_per_second: Some(bytes_per_second(start, curve.lowest(&part_ns(PARTS - 1))?))
                    .filter(|&it| it > 0.0)?,
                has_come_back: has_come_back(&earlier, bytes),
            });
        }
        width_ns -= width_ns / 4;
    }
    None
}

/// Fills in the floors of parts without readings, as when the agent was down. At most a third may be missing.
fn across_holes(floors: Vec<Option<f64>>) -> Option<Vec<f64>> {
    let known: Vec<_> = floors.iter().enumerate().filter_map(|(index, floor)| Some((index, (*floor)?))).collect();
    let filled = known.windows(2).flat_map(|pair| {
        let ((from, low), (to, high)) = (pair[0], pair[1]);
        (from..to).map(move |index| low + (high - low) * (index - from) as f64 / (to - from) as f64)
    });
    let filled: Vec<_> = filled.chain(*floors.last()?).collect();
    (filled.len() == floors.len() && 3 * known.len() >= 2 * floors.len()).then_some(filled)
}

/// Returns where a growth began that is under way at the end of `within_ns`. It goes back no further than to a load.
fn onset(curve: &MemoryCurve<'_>, within_ns: &RangeInclusive<i64>, part_ns: i64, part_bytes: f64) -> Option<Size> {
    let step_ns = (part_ns / STEPS_PER_PART).max(1);
    let mut floors = Vec::<Size>::new();
    for floor in floors_backwards(curve, within_ns, step_ns).take((PARTS * STEPS_PER_PART) as usize) {
        let part_later = floors.len().checked_sub(STEPS_PER_PART as usize).map(|index| floors[index]);
        if part_later.is_some_and(|later| later.1 - floor.1 > MAX_STEP_RATIO * part_bytes) {
            let most_bytes = MAX_STEP_RATIO * part_bytes / STEPS_PER_PART as f64;
            while let [.., later, earliest] = floors[..]
                && later.1 - earliest.1 > most_bytes
            {
                floors.pop();
            }
            break;
        }
        floors.push(floor);
    }
    let bytes_per_ns = part_bytes / part_ns as f64;
    let earliest_ns = floors.last()?.0;
    let (rough_ns, _) = knee(floors.into_iter(), bytes_per_ns)?;
    let near_ns = earliest_ns.max(rough_ns - step_ns)..=rough_ns + step_ns;
    knee(floors_backwards(curve, &near_ns, (step_ns / STEPS_PER_PART).max(1)), bytes_per_ns)
}

/// Returns the lowest value in each step of a span, the newest first.
fn floors_backwards(
    curve: &MemoryCurve<'_>,
    within_ns: &RangeInclusive<i64>,
    step_ns: i64,
) -> impl Iterator<Item = Size> {
    let earliest_ns = *within_ns.start();
    let ends_ns = (earliest_ns..=*within_ns.end()).rev().step_by(step_ns as usize);
    ends_ns.filter_map(move |end_ns| curve.lowest(&(earliest_ns.max(end_ns - step_ns)..=end_ns)))
}

/// Returns the point at which a flat curve turns into one that rises at about `bytes_per_ns`. Against a line of half
/// that slope, the curve falls before that point and rises after it.
fn knee(floors: impl Iterator<Item = Size>, bytes_per_ns: f64) -> Option<Size> {
    floors.min_by(|one, other| (one.1 - other.1).total_cmp(&(bytes_per_ns / 2.0 * (one.0 - other.0) as f64)))
}

/// Returns the last rise of any shape that ends within `within_ns`, from where the curve was last flat. A rise of less
/// than a tenth is too small to be the whole story, so the search goes on behind it.
pub(crate) fn last_rise(curve: &MemoryCurve<'_>, within_ns: &RangeInclusive<i64>) -> Option<Growth> {
    let least_width_ns = (3 * SECOND_NS).max(2 * curve.interval_ns());
    let (earliest_ns, end_ns) = (*within_ns.start(), *within_ns.end());
    let peak = curve.highest(&(earliest_ns.max(end_ns - least_width_ns)..=end_ns))?;
    let lowest_since = |from_ns: i64| Some(curve.lowest(&(from_ns..=peak.0))?.1);
    let earlier = |from_ns: i64| earliest_ns.max(from_ns - least_width_ns.max((peak.0 - from_ns) / 4));

    let mut from_ns = earlier(peak.0);
    while from_ns > earliest_ns {
        let (lowest, lower) = (lowest_since(from_ns)?, lowest_since(earlier(from_ns))?);
        if peak.1 - lowest >= peak.1 / 10.0 && lowest - lower < (peak.1 - lowest) / 50.0 {
            break;
        }
        from_ns = earlier(from_ns);
    }
    let start = start_of_rise(curve, &(from_ns..=peak.0))?;
    Some(Growth {
        span_ns: start.0..=peak.0,
        first_bytes: start.1,
        last_bytes: peak.1,
        bytes_per_second: bytes_per_second(start, peak),
        has_come_back: false,
    })
}

/// Returns where the rise to the value at the end of `within_ns` began.
pub(crate) fn start_of_rise(curve: &MemoryCurve<'_>, within_ns: &RangeInclusive<i64>) -> Option<Size> {
    let length_ns = (within_ns.end() - within_ns.start()).max(1);
    let bytes_per_ns = (curve.value_at(*within_ns.end())? - curve.lowest(within_ns)?.1) / length_ns as f64;
    let step_ns = (length_ns / (PARTS * STEPS_PER_PART)).max(1);
    // A slow start belongs to the rise too, so the knee is that of a much flatter line.
    knee(floors_backwards(curve, within_ns, step_ns), bytes_per_ns / 4.0)
}

/// Whether the floor rises in nearly each part, by no one large step, and about as fast at the end as before.
fn rises_steadily(floors: &[f64], least_bytes: f64) -> bool {
    let steps: Vec<_> = floors.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let (bytes, last_bytes) = (steps.iter().sum::<f64>(), steps.iter().rev().take(3).sum::<f64>());
    let mean_bytes = bytes / steps.len() as f64;
    bytes >= least_bytes
        && steps.iter().filter(|&&step| step > mean_bytes / 5.0).count() + 2 >= steps.len()
        && steps.iter().all(|step| step.abs() <= MAX_STEP_RATIO * mean_bytes)
        && last_bytes >= 2.0 * mean_bytes
}

/// Whether the growth slows down. Any curve looks straight over a short span, so only the longest span is tested. The
/// first part is left out, since it may hold the end of a load.
fn levels_off(floors: &[f64]) -> bool {
    let [first, middle, last] = [1, floors.len() / 2, floors.len() - 1].map(|index| floors[index]);
    last - middle < 0.75 * (middle - first)
}

fn has_come_back(floors: &[f64], risen_bytes: f64) -> bool {
    const RISING_PARTS: usize = 4;

    floors.windows(RISING_PARTS).enumerate().any(|(index, rise)| {
        let (top, bytes) = (rise[RISING_PARTS - 1], rise[RISING_PARTS - 1] - rise[0]);
        rise.is_sorted_by(|one, next| one < next)
            && bytes >= risen_bytes / 10.0
            && floors[index + RISING_PARTS..].iter().any(|&later| later <= top - bytes)
    })
}
