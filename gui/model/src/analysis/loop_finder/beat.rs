//! Finds whether a loop keeps a beat, and which.
//!
//! Even intervals alone do not tell, since a loop that runs free has them too if its frames take equally long. A beat
//! shows in that a late frame does not delay those after it.

use std::ops::{Range, RangeInclusive};

use super::free_running::trains;
use crate::analysis::loops::{Beat, Usual, interval_ns, median_and_spread, sample, sample_pairs};
use crate::store::loops::{FrameRecord, median};

const MIN_INTERVALS: usize = 8;

/// A change of beat is looked for in blocks of this many intervals.
const BLOCK_INTERVALS: usize = 16;
const MAX_BEATS: usize = 64;

/// Periods that differ by less are one beat.
const SAME_BEAT: f64 = 0.04;

/// A sleep lasts longer than it was asked to, by up to this.
const OVERSLEEP_NS: f64 = 350_000.0;

/// Where a loop may wait for its camera though its frames follow each other without a gap.
#[derive(Clone, Copy, Debug)]
pub(super) struct UnseenWaits {
    /// It is marked, and a range may have the wait in it.
    pub(super) within_range: bool,
    /// Each of its streams and threads rests, while the frames may overlap.
    pub(super) in_each_stage: bool,
}

/// Returns a loop's beat and each change of it, or nothing if it runs free.
pub(super) fn find(frames: &[FrameRecord], unseen: UnseenWaits, deadline_ns: Option<i64>) -> Vec<Beat> {
    // A training that waits for its loader looks as if it had a beat.
    if trains(frames) {
        return Vec::new();
    }
    let (mut beats, mut covered) = (Vec::<Beat>::new(), 0);
    let stretches = even_stretches(frames);
    let has_one_pace = stretches.iter().all(|(_, period_ns)| are_same(*period_ns, stretches[0].1));
    for (indexes, _) in stretches.into_iter().filter(|_| !has_one_pace) {
        let Some(beat) = of_stretch(&frames[indexes.clone()], unseen) else { continue };
        covered += indexes.len();
        let has_room = beats.len() < MAX_BEATS;
        match beats.last_mut() {
            // A multiple of the period is the same beat, of which the loop misses some.
            Some(last) if is_multiple(beat.period_ns, last.period_ns) || !has_room => {}
            Some(last) if is_multiple(last.period_ns, beat.period_ns) && was_overloaded(frames, last, &beat) => {
                *last = Beat { first: last.first, ..beat };
            }
            Some(last) => {
                let first = change_point(frames, last, &beat, indexes.start);
                beats.push(Beat { first, ..beat });
            }
            None => beats.push(beat),
        }
    }
    if beats.len() < 2 {
        let of_parts = beats.first().copied().filter(|_| covered * 10 >= frames.len() * 3);
        let of_all = of_stretch(frames, unseen);
        let agrees = |of_all: &Beat| of_parts.is_none_or(|it| are_same(it.period_ns, of_all.period_ns));
        beats = of_all.filter(agrees).or(of_parts).into_iter().collect();
    }
    if let Some(deadline_ns) = deadline_ns.map(|deadline_ns| deadline_ns as f64) {
        // A loop that is always too slow skips beats evenly, and seems to keep a slower one.
        let is_too_slow = Usual::of(frames).time_ns as f64 > deadline_ns;
        for beat in beats.iter_mut().filter(|beat| is_too_slow && is_multiple(beat.period_ns, deadline_ns)) {
            beat.period_ns /= (beat.period_ns / deadline_ns).round();
        }
    }
    beats
}

fn are_same(one_ns: f64, other_ns: f64) -> bool {
    (one_ns - other_ns).abs() <= SAME_BEAT * other_ns
}

fn is_multiple(longer_ns: f64, period_ns: f64) -> bool {
    are_same(longer_ns, (longer_ns / period_ns).round() * period_ns)
}

/// Whether the frames of the `earlier` beat took too long for the `faster` one.
fn was_overloaded(frames: &[FrameRecord], earlier: &Beat, faster: &Beat) -> bool {
    let first_frames = &frames[earlier.first..frames.len().min(earlier.first + 2 * BLOCK_INTERVALS)];
    Usual::of(first_frames).time_ns as f64 > 0.9 * faster.period_ns
}

/// Returns the stretches of two blocks or more whose median intervals agree, each with that interval.
fn even_stretches(frames: &[FrameRecord]) -> Vec<(Range<usize>, f64)> {
    let mut stretches: Vec<(Range<usize>, f64)> = Vec::new();
    for first in (0..frames.len().saturating_sub(BLOCK_INTERVALS)).step_by(BLOCK_INTERVALS) {
        let mut intervals_ns: [i64; BLOCK_INTERVALS] =
            std::array::from_fn(|index| interval_ns(&frames[first + index..]));
        intervals_ns.sort_unstable();
        let [low_ns, middle_ns, high_ns] = [1, 2, 3].map(|quarter| intervals_ns[quarter * BLOCK_INTERVALS / 4] as f64);
        match stretches.last_mut() {
            _ if high_ns - low_ns > middle_ns / 12.0 => {}
            Some((indexes, period_ns)) if indexes.end == first && are_same(middle_ns, *period_ns) => {
                indexes.end += BLOCK_INTERVALS;
            }
            _ => stretches.push((first..first + BLOCK_INTERVALS, middle_ns)),
        }
    }
    stretches.retain(|(indexes, _)| indexes.len() > BLOCK_INTERVALS);
    stretches
}

/// Returns the first frame of the `later` beat, which is near the frame `near`.
fn change_point(frames: &[FrameRecord], earlier: &Beat, later: &Beat, near: usize) -> usize {
    let from = near.saturating_sub(3 * BLOCK_INTERVALS).max(earlier.first);
    let is_earlier = |&index: &usize| earlier.is_kept_by(&frames[index..]) && !later.is_kept_by(&frames[index..]);
    (from..near + BLOCK_INTERVALS / 2).rfind(is_earlier).map_or(from, |last| last + 1)
}

/// Finds the one beat of some frames.
fn of_stretch(frames: &[FrameRecord], unseen: UnseenWaits) -> Option<Beat> {
    let mut intervals_ns: Vec<_> = sample_pairs(frames).map(interval_ns).collect();
    intervals_ns.sort_unstable();
    let middle_ns = *intervals_ns.get(intervals_ns.len() / 2).filter(|_| intervals_ns.len() >= MIN_INTERVALS)? as f64;
    // A loop may miss so many beats that its median interval is two or three of them.
    let short_ns = intervals_ns[intervals_ns.len() / 8] as f64;
    let divisor = (middle_ns / short_ns.max(1.0)).round();
    let shorter_ns =
        ((2.0..=3.0).contains(&divisor) && is_multiple(middle_ns, short_ns)).then_some(middle_ns / divisor);
    let beat = |guess_ns: f64| with_period(frames, &intervals_ns, guess_ns, unseen);
    shorter_ns.and_then(beat).or_else(|| beat(middle_ns))
}

fn with_period(frames: &[FrameRecord], intervals_ns: &[i64], guess_ns: f64, unseen: UnseenWaits) -> Option<Beat> {
    let remainder_ns = |interval_ns: i64, period_ns: f64| {
        let beats = (interval_ns as f64 / period_ns).round().max(1.0);
        interval_ns - (beats * period_ns) as i64
    };
    let remainders_ns: Vec<_> = intervals_ns.iter().map(|interval_ns| remainder_ns(*interval_ns, guess_ns)).collect();
    let (_, jitter_ns) = median_and_spread(&remainders_ns).filter(|_| guess_ns > 0.0)?;
    let tolerance_ns = (6.0 * jitter_ns as f64).clamp(0.05 * guess_ns, 0.45 * guess_ns);
    // The delays of neighbouring frames cancel out in a sum, so this mean is taken of all intervals.
    let on_time_ns = frames.windows(2).map(|pair| interval_ns(pair) as f64);
    let on_time_ns =
        on_time_ns.filter(|interval_ns| (interval_ns - guess_ns).abs() <= tolerance_ns.max(0.3 * guess_ns));
    let (sum_ns, count) =
        on_time_ns.fold((0.0, 0.0), |(sum_ns, count), interval_ns| (sum_ns + interval_ns, count + 1.0));
    let mean_ns: f64 = sum_ns / f64::max(count, 1.0);
    // Frames that overran a little would pull the mean up, where the median is exact.
    let period_ns = if (mean_ns - guess_ns).abs() <= jitter_ns as f64 { mean_ns } else { guess_ns };

    let usual = Usual::of(frames);
    let fitting = remainders_ns.iter().filter(|it| it.abs() as f64 <= tolerance_ns).count();
    let idle_ns = (usual.interval_ns - usual.time_ns) as f64;
    let least_idle_ns = (0.02 * period_ns).max(100_000.0);
    let waits = idle_ns >= least_idle_ns;
    let may_wait_within = unseen.within_range && jitter_ns > 0 && (usual.busy_ns as f64) < 0.85 * period_ns
        || unseen.in_each_stage && idle_ns <= -least_idle_ns;
    if jitter_ns as f64 > 0.17 * period_ns || fitting * 10 < intervals_ns.len() * 6 || !(waits || may_wait_within) {
        return None;
    }

    let is_on_grid = drift_ns(frames, |interval_ns| remainder_ns(interval_ns, period_ns))? <= 2 * jitter_ns + 1000;
    let (_, time_jitter_ns) = median_and_spread(&Vec::from_iter(sample(frames).map(FrameRecord::time_ns)))?;
    // A rate limiter drifts, but takes what a frame varies out of the wait. If frames hardly vary, its round rate tells.
    let is_limited = waits
        && (2 * jitter_ns < time_jitter_ns
            || jitter_ns as f64 <= period_ns / 200.0 && is_round(period_ns, -20_000.0..=OVERSLEEP_NS));
    // A loop that is fed by workers who run free is near a grid too, but not at a rate that a camera has.
    let is_credible =
        jitter_ns as f64 <= period_ns / 50.0 || is_round(period_ns, -period_ns / 200.0..=period_ns / 200.0);
    (is_on_grid && is_credible || is_limited).then_some(Beat { first: 0, period_ns, tolerance_ns })
}

/// Returns how much the sums of some dozen intervals' remainders vary. On a grid that is no more than one varies by.
fn drift_ns(frames: &[FrameRecord], remainder_ns: impl Fn(i64) -> i64) -> Option<i64> {
    const SUMS: usize = 256;

    let length = (frames.len() / 4).clamp(MIN_INTERVALS / 2, 32);
    let blocks = frames.windows(length + 1).step_by(frames.len() / SUMS + 1);
    let sums_ns: Vec<i64> =
        blocks.map(|block| block.windows(2).map(|pair| remainder_ns(interval_ns(pair))).sum()).collect();
    let middle_ns = median(sums_ns.iter().copied())?;
    median(sums_ns.iter().map(|sum_ns| (sum_ns - middle_ns).abs()))
}

/// Whether a period is that of a rate which people choose, but for an error.
fn is_round(period_ns: f64, error_ns: RangeInclusive<f64>) -> bool {
    let rate_hz = 1e9 / period_ns;
    let round_hz = if rate_hz < 24.5 { rate_hz.round() } else { (rate_hz / 5.0).round() * 5.0 };
    round_hz <= 240.0 && error_ns.contains(&(period_ns - 1e9 / round_hz))
}
