//! Names what a loop does that looks like a fault and is none.

use tegralens_common::text::{grouped, length};

use crate::analysis::loops::{Delay, DelayKind, Loop};
use crate::store::loops::median;

pub(super) fn of(own: &Loop) -> Vec<String> {
    [startup(own), changes_of_beat(own), recurring(own), pauses(own)].into_iter().flatten().collect()
}

fn startup(own: &Loop) -> Option<String> {
    let frames = match own.startup {
        0 => return None,
        1 => "the first frame".to_owned(),
        count => format!("the first {} frames", grouped(count as u64)),
    };
    let taken = length(own.steady()[0].start_ns - own.frames[0].start_ns);
    Some(format!("Start-up took {taken} and {frames}, which the rate and the times leave out."))
}

fn changes_of_beat(own: &Loop) -> Option<String> {
    const NAMED: usize = 6;

    let rates: Vec<_> = own.beats.iter().take(NAMED).map(|beat| format!("{:.1}", 1e9 / beat.period_ns)).collect();
    let more = if own.beats.len() > NAMED { ", and on" } else { "" };
    (rates.len() > 1).then(|| format!("Its beat changed from {} Hz{more}.", rates.join(" to ")))
}

fn of_kind(own: &Loop, kind: DelayKind) -> Option<(Vec<&Delay>, String)> {
    // A loop that never goes on has ended, and not paused.
    let all: Vec<_> =
        own.delays.iter().filter(|it| it.kind == kind && it.span_ns.start() < own.span_ns().end()).collect();
    let taken = length(all.iter().map(|delay| delay.excess_ns()).sum());
    // A long frame and the wait after it are one occasion.
    let occasions = all.chunk_by(|one, next| next.frame - one.frame <= 1);
    let delays: Vec<_> = occasions.filter_map(|delays| delays.last().copied()).collect();
    let times = match delays.len() {
        0 => return None,
        1 => "once".to_owned(),
        count => format!("{} times", grouped(count as u64)),
    };
    Some((delays, format!("{times}, for {taken} in all")))
}

fn recurring(own: &Loop) -> Option<String> {
    let (delays, how_often) = of_kind(own, DelayKind::Recurring)?;
    let spacing = median(delays.windows(2).map(|pair| (pair[1].frame - pair[0].frame) as i64));
    let pattern = spacing.map(|frames| format!(", about every {} frames", grouped(frames as u64))).unwrap_or_default();
    Some(format!("Other work recurs by design{pattern}, as at the end of an epoch: {how_often}."))
}

fn pauses(own: &Loop) -> Option<String> {
    if own.serves_requests {
        return Some("It waits for requests, so its pauses are no freezes.".to_owned());
    }
    let (_, how_often) = of_kind(own, DelayKind::Pause)?;
    Some(format!("It paused for another phase of the program: {how_often}."))
}
