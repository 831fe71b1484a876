//! Finds the frames of a loop that came late, and tells which are slow, which are freezes, and which are no fault.

use tegralens_protocol::metric;

use super::{excuses, free_running, language_model, missed_beats};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::{Delay, DelayKind, Loop};
use crate::analysis::units::SECOND_NS;
use crate::store::loops::{FrameRecord, OwnAndUsual};

/// A silence of a second is a freeze, also where it is measured a little short.
const FREEZE_NS: i64 = SECOND_NS / 100 * 97;

/// The newest kernels of a program that runs are on their way for this long.
const IN_FLIGHT_NS: i64 = SECOND_NS / 4;

/// A program that has left its loop may take this long to exit.
const EXIT_NS: i64 = 3 * SECOND_NS;

/// The agent tells of each program more often than this.
const ANNOUNCEMENT_NS: i64 = 3 * SECOND_NS;

/// Finds a loop's delays. `all` are the loops of its program.
pub(super) fn find(evidence: &Evidence, program: &TracedProgram, own: &Loop, all: &[Loop]) -> Vec<Delay> {
    let (mut delays, mut first) = (Vec::new(), own.startup);
    while first < own.frames.len() {
        let beat = own.beats.iter().rfind(|beat| beat.first <= first);
        let next_beat = own.beats.iter().map(|beat| beat.first).find(|index| *index > first);
        let end = next_beat.unwrap_or(own.frames.len());
        let end = (first + 1..end).find(|&index| own.frames[index].has(FrameRecord::FOLLOWS_HOLE)).unwrap_or(end);
        delays.extend(match beat {
            Some(beat) => missed_beats::find(&own.frames[first..end], first, beat, own.usual),
            None => free_running::find(&own.frames[first..end], first, own.usual),
        });
        first = end;
    }
    for delay in &mut delays {
        let silence_ns = if delay.is_wait { delay.time_ns.own } else { delay.excess_ns() };
        if silence_ns >= FREEZE_NS && delay.excess_ns() >= own.usual.interval_ns.saturating_mul(3) / 2 {
            delay.kind = DelayKind::Freeze;
        }
    }
    if let Some(deadline_ns) = evidence.deadline_ns {
        hold_to_deadline(own, &mut delays, deadline_ns);
    }
    delays.extend(final_silence(evidence, program, own, all));
    delays.retain(|delay| !evidence.has_hole_in(program, &delay.span_ns));
    excuses::apply(own, all, &mut delays, evidence.deadline_ns.is_some());
    language_model::excuse(evidence, own, &mut delays);
    delays
}

/// Makes slow exactly those frames that took longer than the deadline, counting the time by which they began late.
fn hold_to_deadline(own: &Loop, delays: &mut Vec<Delay>, deadline_ns: i64) {
    for delay in delays.iter_mut().filter(|delay| delay.kind == DelayKind::Slow) {
        let late_ns = if delay.is_wait { delay.excess_ns() } else { 0 };
        if own.frames[delay.frame].time_ns() + late_ns <= deadline_ns {
            delay.kind = DelayKind::WithinDeadline;
        }
    }
    let is_known = |index: usize| delays.binary_search_by_key(&index, |delay| delay.frame).is_ok();
    let long = (own.startup..own.frames.len()).filter(|&it| own.frames[it].time_ns() > deadline_ns && !is_known(it));
    let usual_ns = own.usual.time_ns.min(deadline_ns);
    let more: Vec<_> = long.map(|it| Delay::of_frame(it, &own.frames[it], usual_ns, DelayKind::Slow)).collect();
    delays.extend(more);
    delays.sort_by_key(|delay| (delay.frame, !delay.is_wait));
    if !own.has_beat() {
        // The deadline stands in for the beat.
        for delay in delays {
            let taken_ns = if delay.is_wait { delay.excess_ns() } else { delay.time_ns.own };
            delay.dropped = ((taken_ns - 1).max(0) / deadline_ns) as u64;
        }
    }
}

/// Finds a silence from the last frame to the end of the data, in which the program lived.
fn final_silence(evidence: &Evidence, program: &TracedProgram, own: &Loop, all: &[Loop]) -> Option<Delay> {
    let (last_ns, data_end_ns) = (*own.span_ns().end(), *evidence.span_ns.end());
    let newest_ns = program.loop_detector.newest_ns()?;
    let (end_ns, least_ns) = match program.ended_ns {
        None if !program.is_running => return None,
        Some(ended_ns) if ended_ns <= data_end_ns => {
            // A loop that runs free ends when its work is done, and the program may do anything after it.
            let was_ended = evidence.ending().is_some();
            let is_in_time = data_end_ns - ended_ns < SECOND_NS + SECOND_NS / 2;
            (ended_ns, Some(EXIT_NS).filter(|_| was_ended || is_in_time && own.has_beat())?)
        }
        _ => (data_end_ns, FREEZE_NS + IN_FLIGHT_NS),
    };
    let silence_ns = end_ns - last_ns;
    if silence_ns < least_ns.max(own.usual.interval_ns.saturating_mul(3)) {
        return None;
    }
    // Work that is known only as samples or sums may be the loop's.
    let has_unseen_work = program.busy.span_ns().is_some_and(|span_ns| *span_ns.end() > newest_ns + IN_FLIGHT_NS);
    let works_on = |other: &&Loop| *other.span_ns().end() + SECOND_NS >= newest_ns;
    let is_beside = |other: &Loop| other.indexes_within(&(last_ns - SECOND_NS..=last_ns + SECOND_NS)).len() > 2;
    let shares_streams = |other: &Loop| other.streams.iter().any(|stream| own.streams.contains(stream));
    let is_other_loops = |other: &Loop| is_beside(other) && !shares_streams(other);
    let does_other_work =
        !own.has_beat() && newest_ns > last_ns + SECOND_NS && !all.iter().filter(works_on).any(is_other_loops);
    // Over a slow link, kernels come later than readings. Then the agent has not told of the program either.
    let is_unheard = program.announced_ns.max(Some(newest_ns)) < Some(end_ns - ANNOUNCEMENT_NS);
    let load = |from_ns: i64| evidence.mean(metric::GPU_LOAD, &(from_ns..=from_ns + SECOND_NS));
    let is_still_busy =
        load(end_ns - SECOND_NS).zip(load(last_ns - SECOND_NS)).is_some_and(|(now, then)| now > then / 2.0);
    // A program whose earlier loops have ended works in phases.
    let is_earlier_phase = |other: &Loop| other.lasts() && *other.span_ns().end() <= own.frames[0].start_ns;
    let is_done = !own.has_beat() && all.iter().any(is_earlier_phase);
    if has_unseen_work || does_other_work || is_done || is_unheard && is_still_busy {
        return None;
    }
    let index = own.frames.len() - 1;
    let period_ns = own.period_ns(index).or(evidence.deadline_ns.map(|deadline_ns| deadline_ns as f64));
    Some(Delay {
        frame: index,
        is_wait: true,
        span_ns: last_ns..=end_ns,
        time_ns: OwnAndUsual { own: silence_ns, usual: (own.usual.interval_ns - own.usual.time_ns).max(0) },
        dropped: period_ns.map_or(0, |period_ns| ((end_ns - own.frames[index].start_ns) as f64 / period_ns) as u64),
        kind: DelayKind::FinalFreeze,
    })
}
