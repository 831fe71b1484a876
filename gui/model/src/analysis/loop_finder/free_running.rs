//! Judges the frames of a loop without a beat, each against those around it.

use super::STEADY_FRAMES;
use crate::analysis::loops::{Delay, DelayKind, Usual, wait_ns};
use crate::store::loops::{FrameRecord, PAUSE_NS};

/// A frame is compared with this many on either side. It must stand out from both sides, so that a change of pace makes
/// none slow.
const NEIGHBOURS: usize = 15;
const MIN_NEIGHBOURS: usize = 4;

/// Linux's scheduler and Python's garbage collector cause shorter delays in any program.
const MIN_EXCESS_NS: i64 = 18_000_000;

/// A delay of this length matters even if a frame takes about as long.
const LONG_EXCESS_NS: i64 = 100_000_000;

/// Whether the frames are the steps of a training.
pub(super) fn trains(frames: &[FrameRecord]) -> bool {
    frames.iter().filter(|frame| frame.has(FrameRecord::TRAINS)).count() * 2 >= frames.len()
}

/// Removes the batches of an evaluation from the steps of a training. They begin as the steps do.
pub(super) fn drop_evaluation(frames: &mut Vec<FrameRecord>) {
    if !trains(frames) {
        return;
    }
    let mut flags = 0;
    frames.retain_mut(|frame| {
        let is_step = frame.has(FrameRecord::TRAINS);
        frame.flags |= flags;
        flags = if is_step { 0 } else { frame.flags | FrameRecord::FOLLOWS_OTHER_WORK };
        is_step
    });
}

/// Returns the length from which a wait between two frames is a pause.
pub(super) fn pause_ns(usual: Usual) -> i64 {
    usual.interval_ns.saturating_mul(10).clamp(LONG_EXCESS_NS, PAUSE_NS.max(usual.interval_ns.saturating_mul(3)))
}

/// Returns how many of the first frames are the start-up.
pub(super) fn startup(frames: &[FrameRecord], usual: Usual, serves_requests: bool) -> usize {
    const MAX_WARM_UP_FRAMES: usize = 64;

    let most = (frames.len() / 8).clamp(STEADY_FRAMES, MAX_WARM_UP_FRAMES).min(frames.len() / 2);
    let is_long = |frame: &FrameRecord| frame.time_ns() > usual.time_ns.saturating_mul(2) + 2_000_000;
    let pauses = |pair: &[FrameRecord]| !serves_requests && wait_ns(pair) > pause_ns(usual);
    // A warm-up is brief, and the program may do something else between it and the loop.
    let mut running_ns = 0;
    let is_brief = |pair: &&[FrameRecord]| {
        running_ns += pair[0].time_ns().min(usual.interval_ns.saturating_mul(2));
        running_ns < PAUSE_NS / 4
    };
    let warm_up = frames.windows(2).take(most).take_while(is_brief).enumerate().filter(|(_, pair)| pauses(pair));
    let warmed = warm_up.last().map_or(0, |(index, _)| index + 1);
    let is_steady = |streak: &[FrameRecord]| !streak.iter().any(is_long) && !streak.windows(2).any(pauses);
    let steady = frames[warmed..].windows(STEADY_FRAMES).take(most + 1).position(is_steady);
    (warmed + steady.unwrap_or(usize::from(is_long(&frames[warmed])))).min(frames.len() - 1)
}

/// Finds the delays among frames that have no hole between them. `first` is the index of the first.
pub(super) fn find(frames: &[FrameRecord], first: usize, usual: Usual) -> Vec<Delay> {
    let times_ns: Vec<_> = frames.iter().map(FrameRecord::time_ns).collect();
    let waits_ns: Vec<_> = frames.windows(2).map(|pair| wait_ns(pair).max(0)).collect();
    let mut delays = Vec::new();
    for (index, frame) in frames.iter().enumerate() {
        let usual_wait_ns = index.checked_sub(1).and_then(|before| outlier(&waits_ns, before, usual.time_ns));
        let late = |usual_ns| Delay::of_wait(first + index, &frames[index - 1..], usual_ns, DelayKind::Slow);
        delays.extend(usual_wait_ns.map(late));
        let usual_time_ns = outlier(&times_ns, index, (usual.interval_ns - usual.time_ns).clamp(0, usual.time_ns));
        delays.extend(usual_time_ns.map(|usual_ns| Delay::of_frame(first + index, frame, usual_ns, DelayKind::Slow)));
    }
    delays
}

/// Tests whether a time stands out, and if so returns the usual one. It must be far beyond the jitter, and either
/// double a frame, or be long and add a half. `rest_ns` is the other part of a frame.
fn outlier(all_ns: &[i64], index: usize, rest_ns: i64) -> Option<i64> {
    let own_ns = Some(all_ns[index]).filter(|own_ns| *own_ns >= MIN_EXCESS_NS)?;
    let sides = [
        &all_ns[index.saturating_sub(NEIGHBOURS)..index],
        &all_ns[index + 1..all_ns.len().min(index + 1 + NEIGHBOURS)],
    ];
    let is_far_below = |other_ns: &i64| own_ns - other_ns >= MIN_EXCESS_NS && own_ns / 3 >= other_ns / 2;
    let mut usual_ns = None;
    for side in sides.into_iter().filter(|side| side.len() >= MIN_NEIGHBOURS) {
        // Nearly all frames fail this quick test.
        side.iter().find(|other_ns| is_far_below(other_ns))?;
        let mut side = side.to_vec();
        let (middle, quartile) = (side.len() / 2, side.len() * 3 / 4);
        let middle_ns = *side.select_nth_unstable(middle).1;
        // The jitter is the upper quartile, so that a second sort of frame that comes regularly counts as jitter.
        side.iter_mut().for_each(|time_ns| *time_ns = (*time_ns - middle_ns).abs());
        let (jitter_ns, whole_ns) = (*side.select_nth_unstable(quartile).1, middle_ns.saturating_add(rest_ns));
        let needed_ns = whole_ns.min(LONG_EXCESS_NS).max(whole_ns / 2).max(jitter_ns.saturating_mul(5));
        if own_ns - middle_ns < needed_ns.max(MIN_EXCESS_NS) {
            return None;
        }
        usual_ns = usual_ns.max(Some(middle_ns));
    }
    usual_ns
}
