//! Tells which delays are by design: a wait for a request, another phase of the program, or a job in each round.

use super::free_running::{pause_ns, trains};
use crate::analysis::loops::{Delay, DelayKind, Loop, Usual, evenly_spaced, sample_pairs, wait_ns};
use crate::store::loops::{FrameRecord, PAUSE_NS};

/// A loop has been running if it has made this many frames since it last paused.
const RUNNING_FRAMES: usize = 8;

/// Whether a loop works only when it is asked to.
pub(super) fn serves_requests(frames: &[FrameRecord], usual: Usual, has_beat: bool) -> bool {
    if trains(frames) {
        return false;
    }
    let least_ns = if has_beat { PAUSE_NS.max(pause_ns(usual)) } else { pause_ns(usual) };
    let is_pause = |pair: &&[FrameRecord]| wait_ns(pair) > least_ns && !pair[1].has(FrameRecord::FOLLOWS_HOLE);
    // The first frames may be a warm-up.
    let frames = &frames[frames.len().min(3) - 1..];
    let pauses: Vec<_> = frames.windows(2).filter(is_pause).collect();
    let paused_ns: i64 = pauses.iter().map(|pair| wait_ns(pair)).sum();
    let all_ns = frames[frames.len() - 1].end_ns - frames[0].start_ns;
    if pauses.len() >= 3 && paused_ns >= all_ns / 2 {
        return true;
    }
    if has_beat {
        return false;
    }

    let mut waits_ns: Vec<_> = sample_pairs(frames).map(wait_ns).collect();
    waits_ns.sort_unstable();
    let [short_ns, long_ns] = [1, 3].map(|quarter| waits_ns.get(waits_ns.len() * quarter / 4).copied().unwrap_or(0));
    let comes_at_random = long_ns > 2 * short_ns.max(0) && long_ns - short_ns > usual.time_ns / 2;
    // A request to a language model begins with its prompt, which is other work than a token is.
    let begins_otherwise = |pair: &&&[FrameRecord]| {
        pair[1].has(FrameRecord::FOLLOWS_OTHER_WORK)
            || pair[1].busy_ns > 1.25 * usual.busy_ns as f32 && pair[1].shape != pair[0].shape
    };
    let long_pauses = pauses.iter().filter(|pair| wait_ns(pair) >= PAUSE_NS).count();
    comes_at_random
        || !pauses.is_empty() && pauses.iter().filter(begins_otherwise).count() * 2 >= pauses.len()
        || long_pauses >= 3 && paused_ns >= all_ns / 3
}

/// Changes the kind of the delays that are no fault. `all` are the loops of the program.
pub(super) fn apply(own: &Loop, all: &[Loop], delays: &mut [Delay], has_deadline: bool) {
    let (runs_free, trains) = (!own.has_beat(), trains(&own.frames));
    let mut running_from = own.startup;
    for delay in delays.iter_mut() {
        let is_final = delay.kind == DelayKind::FinalFreeze;
        let is_long = delay.is_freeze() || delay.time_ns.own > pause_ns(own.usual);
        let running_ns = delay.span_ns.start() - own.frames[running_from].start_ns;
        let had_been_running = delay.frame - running_from >= RUNNING_FRAMES && running_ns >= PAUSE_NS / 2;
        let does_other_work = !is_final && own.frames[delay.frame].has(FrameRecord::FOLLOWS_OTHER_WORK);
        let is_pause = own.serves_requests && (runs_free || is_long)
            || runs_free && does_other_work
            || is_long && is_taken_over(own, all, delay)
            || delay.is_freeze() && (runs_free || is_final) && !had_been_running;
        if delay.is_wait && is_pause || runs_free && trains && !has_deadline && has_other_work(own, delay) {
            (delay.kind, delay.dropped) = (DelayKind::Pause, 0);
        }
        if delay.is_wait && delay.time_ns.own >= PAUSE_NS && !is_final {
            running_from = delay.frame;
        }
    }
    if runs_free && !has_deadline {
        mark_recurring(own, delays, trains);
    }
}

/// Whether another loop ran in a silence that had not been running before it, as where a program changes its model.
fn is_taken_over(own: &Loop, all: &[Loop], delay: &Delay) -> bool {
    let from_ns = *delay.span_ns.start();
    let takes_over = |other: &Loop| {
        let lead_ns = own.usual.interval_ns.max(other.usual.interval_ns).saturating_mul(3);
        let before = other.indexes_within(&(from_ns.saturating_sub(lead_ns)..=from_ns));
        other.indexes_within(&delay.span_ns).len() >= 2 && before.is_empty()
    };
    all.iter().any(|other| !std::ptr::eq(other, own) && takes_over(other))
}

/// Whether the frame, or the one before a wait, has other kernels or copies than those around it.
fn has_other_work(own: &Loop, delay: &Delay) -> bool {
    let near = &own.frames[delay.frame.saturating_sub(5)..own.frames.len().min(delay.frame + 6)];
    let is_odd = |frame: &FrameRecord| near.iter().filter(|other| other.shape == frame.shape).count() * 3 < near.len();
    let has_usual = !near.iter().all(is_odd);
    let is_final = delay.kind == DelayKind::FinalFreeze;
    let involved = &own.frames[delay.frame.saturating_sub(usize::from(delay.is_wait))..=delay.frame];
    !is_final && has_usual && involved.iter().any(is_odd)
}

/// Marks the delays that come every so many frames with work of their own. In a training a bare pause counts too, since
/// its loader starts anew with each epoch.
fn mark_recurring(own: &Loop, delays: &mut [Delay], trains: bool) {
    let may_recur = |delay: &Delay| {
        let does_other_work =
            has_other_work(own, delay) || own.frames[delay.frame].has(FrameRecord::FOLLOWS_OTHER_WORK);
        delay.kind != DelayKind::FinalFreeze && (trains || does_other_work && !own.serves_requests)
    };
    let ends = [0, own.frames.len()].into_iter().filter(|_| trains);
    let mut indexes: Vec<_> = delays.iter().filter(|it| may_recur(it)).map(|delay| delay.frame).chain(ends).collect();
    indexes.sort_unstable();
    indexes.dedup();
    let Some((_, members)) = evenly_spaced(&indexes, own.frames.len(), usize::from(trains)) else { return };
    for delay in delays.iter_mut().filter(|delay| members.binary_search(&delay.frame).is_ok() && may_recur(delay)) {
        delay.kind = DelayKind::Recurring;
    }
}
