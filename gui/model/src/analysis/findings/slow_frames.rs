//! Reports a loop's slow frames: one finding for each cause, with a count, a pattern and the worst of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tegralens_common::text::{grouped, length, quantity};
use tegralens_protocol::metric::{self, HERTZ};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::frame_differences::{self, against, details_of, other_work_ns};
use super::wording::{listed, time};
use crate::analysis::cpu::CauseFinder;
use crate::analysis::cpu_cause::{CpuCause, CpuVerdict};
use crate::analysis::evidence::Evidence;
use crate::analysis::loops::{Delay, DelayKind, Loop, describe_pattern, evenly_spaced};

pub(crate) const SLOW_FRAME: FindingKind =
    FindingKind { name: "slow_frame", title: "Slow frames", severity: Severity::Warning, subject: Subject::Kernels };

/// Without a beat, a long frame need not be a fault: requests differ, and a busy host holds any program up a little.
const UNEVEN_FRAME: FindingKind = FindingKind { severity: Severity::Hint, ..SLOW_FRAME };

/// A loop that runs free may lose this share of its time, in delays that are each shorter than this.
const SLIGHT_SHARE: f64 = 0.005;
const SLIGHT_DELAY_NS: i64 = 50_000_000;

const FRAMES_LISTED: usize = 12;

/// A look at a frame's samples takes a few milliseconds, so only a loop's longest delays get one.
const MAX_LOOKED_INTO: usize = 500;

/// By then the samples of a delay, and the names of their functions, have all come.
const VERDICT_SETTLING_NS: i64 = 3_000_000_000;

/// Late frames with one cause.
struct Group<'a> {
    of: &'a Loop,
    delays: Vec<&'a Delay>,
    /// What the GPU did more of, unless it idled.
    on_gpu: Option<Cause>,
    /// What the samples say of the worst of them.
    verdict: Option<CpuVerdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    BeganLate,
    GpuIdled,
    MoreWork,
    LongerKernels,
}

/// Finds the slow frames, the cause that cost the most first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut groups: Vec<_> = evidence.loops.iter().flat_map(|of| by_cause(evidence, of)).collect();
    groups.sort_by_cached_key(|Group { of, delays, .. }| {
        (kind(evidence, of, delays) != SLOW_FRAME, Reverse(cost_ns(of, delays)))
    });
    groups.into_iter().filter_map(|group| finding(evidence, group)).collect()
}

fn kind(evidence: &Evidence, of: &Loop, delays: &[&Delay]) -> FindingKind {
    let is_held_to_time = evidence.deadline_ns.is_some() || of.has_beat();
    let running_ns = of.span_ns().end() - of.steady()[0].start_ns;
    let is_slight = delays.iter().all(|delay| delay.excess_ns() < SLIGHT_DELAY_NS)
        && (cost_ns(of, delays) as f64) < SLIGHT_SHARE * running_ns as f64;
    if (of.serves_requests || is_slight) && !is_held_to_time { UNEVEN_FRAME } else { SLOW_FRAME }
}

/// Returns the time that some delays cost. A beat that is missed is lost as a whole.
fn cost_ns(of: &Loop, delays: &[&Delay]) -> i64 {
    let beats_ns = |delay: &Delay| (delay.dropped as f64 * of.period_ns(delay.frame).unwrap_or(0.0)) as i64;
    delays.iter().map(|delay| delay.excess_ns().max(beats_ns(delay))).fold(0, i64::saturating_add)
}

fn by_cause<'a>(evidence: &Evidence, of: &'a Loop) -> Vec<Group<'a>> {
    let program = evidence.program_of(of);
    let cause = |delay: &Delay| {
        let frame = &of.frames[delay.frame];
        let is_usual_work = || {
            of.frames
                .iter()
                .step_by(of.frames.len() / 16 + 1)
                .any(|it| it.shape == frame.shape && it.busy_ns < frame.busy_ns * 0.8)
        };
        match frame.busy_ns as i64 - of.usual.busy_ns {
            _ if other_work_ns(program, of, delay).is_some() => Cause::MoreWork,
            _ if delay.is_wait => Cause::BeganLate,
            more_ns if more_ns <= delay.excess_ns() / 3 => Cause::GpuIdled,
            _ if is_usual_work() => Cause::LongerKernels,
            _ => Cause::MoreWork,
        }
    };
    let slow: Vec<_> =
        of.delays.iter().filter(|delay| delay.kind == DelayKind::Slow).map(|it| (it, cause(it))).collect();
    let idle = slow.iter().filter(|(_, cause)| matches!(cause, Cause::BeganLate | Cause::GpuIdled));
    let mut verdicts = cpu_verdicts(evidence, of, idle.map(|(delay, _)| *delay).collect());
    let mut causes = BTreeMap::<_, Vec<&Delay>>::new();
    for (delay, cause) in slow {
        let verdict = verdicts.get(&(delay.frame, delay.is_wait));
        let of_cpu = verdict.and_then(|verdict| verdict.cause.as_ref()).map(CpuCause::identity);
        // One function can make one frame long and the next one late.
        causes.entry((of_cpu.is_none().then_some(cause), of_cpu)).or_default().push(delay);
    }
    let groups = causes.into_iter().flat_map(|((_, of_cpu), delays)| match of_cpu {
        Some(_) => vec![delays],
        None => split_off_series(of, delays),
    });
    let group = |delays: Vec<&'a Delay>| {
        let verdict = worst(&delays).and_then(|worst| verdicts.remove(&(worst.frame, worst.is_wait)));
        let on_gpu =
            delays.first().map(|it| cause(it)).filter(|it| [Cause::MoreWork, Cause::LongerKernels].contains(it));
        Group { of, delays, on_gpu, verdict }
    };
    groups.map(group).collect()
}

/// Returns what the samples say of each delay, by its frame and by whether it is the wait before that.
fn cpu_verdicts(evidence: &Evidence, of: &Loop, mut delays: Vec<&Delay>) -> BTreeMap<(usize, bool), CpuVerdict> {
    const UNSEEN: &str = "The loop has too many slow frames to look into the samples of each; a shorter span does.";

    let unseen = || CpuVerdict::unknown(UNSEEN);
    let key = |delay: &Delay| (*delay.span_ns.start(), evidence.program_of(of).pid, delay.is_wait);
    let (known, mut verdicts) = (evidence.known_verdicts.as_ref(), BTreeMap::new());
    delays.retain(|delay| {
        let Some(verdict) = known.and_then(|known| known.get(&key(delay), unseen)) else { return true };
        verdicts.insert((delay.frame, delay.is_wait), verdict);
        false
    });
    let finder = if delays.is_empty() { None } else { CauseFinder::new(evidence, of) };
    let Some(mut finder) = finder else { return verdicts };
    delays.sort_by_key(|delay| Reverse(delay.excess_ns()));
    let others = delays.split_off(delays.len().min(MAX_LOOKED_INTO));
    delays.sort_by_key(|delay| delay.frame);
    let explained = delays.into_iter().map(|delay| (delay, finder.explain(delay)));
    for (delay, verdict) in explained.chain(others.into_iter().map(|delay| (delay, unseen()))) {
        if let Some(known) = known
            && of.span_ns().end() - delay.span_ns.end() >= VERDICT_SETTLING_NS
        {
            known.add(key(delay), verdict.clone());
        }
        verdicts.insert((delay.frame, delay.is_wait), verdict);
    }
    verdicts
}

fn worst<'a>(delays: &[&'a Delay]) -> Option<&'a Delay> {
    delays.iter().copied().max_by_key(|delay| delay.time_ns.own)
}

/// Separates delays that come every so many frames from the others, which then have another cause. One that begins at
/// the same place in its frame and is about as long stays with them.
fn split_off_series<'a>(of: &Loop, delays: Vec<&'a Delay>) -> Vec<Vec<&'a Delay>> {
    let indexes: Vec<_> = delays.iter().map(|delay| delay.frame).collect();
    let Some((_, members)) = evenly_spaced(&indexes, of.frames.len(), 0) else { return vec![delays] };
    let example = delays[indexes.partition_point(|index| *index < members[1])];
    let is_alike = |delay: &Delay| {
        let is_at_same_place = delay.is_wait || of.frames[delay.frame].gap_place == of.frames[example.frame].gap_place;
        is_at_same_place && delay.excess_ns().abs_diff(example.excess_ns()) <= example.excess_ns() as u64 / 4
    };
    let (series, others) = delays.into_iter().partition(|it| members.binary_search(&it.frame).is_ok() || is_alike(it));
    vec![series, others]
}

fn finding(evidence: &Evidence, Group { of, delays, on_gpu: gpu_cause, verdict }: Group<'_>) -> Option<Finding> {
    let delays = &delays[..];
    let (first, last) = delays.first().zip(delays.last())?;
    let (program, worst) = (evidence.program_of(of), worst(delays)?);
    let differences = frame_differences::of(evidence, of, worst);
    let what = match evidence.deadline_ns {
        _ if worst.is_wait => format!("began {} late", time(worst.excess_ns())),
        Some(deadline_ns) => format!("took {}, against a deadline of {}", time(worst.time_ns.own), time(deadline_ns)),
        None => format!("took {}, against {} for the median frame", time(worst.time_ns.own), time(worst.time_ns.usual)),
    };
    let mut on_gpu = listed(differences.phrases);
    let on_cpu = verdict.as_ref().and_then(|verdict| verdict.cause.as_ref()).map(CpuCause::phrase);
    let why = on_cpu.or_else(|| on_gpu.take()).unwrap_or_else(|| "no one difference stands out".to_owned());
    let (number, dropped) = (of.frame_number(worst.frame), delays.iter().map(|delay| delay.dropped).sum::<u64>());
    let period_ns = of.period_ns(worst.frame);
    let cost = match (dropped, period_ns) {
        (1.., Some(period_ns)) => format!("{} of its {:.1} Hz", beats(dropped), 1e9 / period_ns),
        _ => length(cost_ns(of, delays)),
    };
    let indexes: Vec<_> = delays.iter().map(|delay| delay.frame).collect();
    let summary = if delays.len() == 1 {
        format!("Frame {} of {} {what}: {why}. That cost {cost}.", grouped(number), of.label)
    } else {
        let pattern = describe_pattern(of, &indexes).map(|pattern| format!(", {pattern}")).unwrap_or_default();
        let count = grouped(delays.len() as u64);
        let opening = format!("{count} frames of {} were slow{pattern}, which cost {cost}", of.label);
        format!("{opening}. The worst, frame {}, {what}: {why}.", grouped(number))
    };

    // A late frame is shown with the wait before it.
    let with_frame = |delay: &Delay| *delay.span_ns.start()..=of.frames[delay.frame].end_ns;
    let span_ns = *first.span_ns.start()..=*with_frame(last).end();
    let numbers = indexes.iter().take(FRAMES_LISTED).map(|index| of.frame_number(*index).to_string());
    let numbers =
        numbers.chain((indexes.len() > FRAMES_LISTED).then(|| format!("{} more", indexes.len() - FRAMES_LISTED)));
    let details = details_of(program, of, worst).filter(|details| details.executions.usual > 0);
    let executions =
        details.map(|it| format!("{}, and {} in the median frame", it.executions.own, it.executions.usual));
    let clock = evidence.mean(metric::GPU_CLOCK, &worst.span_ns);
    let gap_ns = if worst.is_wait { Some(worst.time_ns.own) } else { details.map(|details| details.gap.length_ns.own) };
    let headline = match delays.len() {
        1 => format!("A frame of {} {}", of.label, if worst.is_wait { "began late" } else { "was slow" }),
        count => format!("{} frames of {} were slow", grouped(count as u64), of.label),
    };
    let has_cpu_cause = verdict.as_ref().is_some_and(|verdict| verdict.cause.is_some());
    let cause = differences.in_brief.filter(|_| !has_cpu_cause).map(|cause| format!(": {cause}"));
    let finding = Finding::new(kind(evidence, of, delays), span_ns, summary, differences.advice)
        .headed(headline + &cause.unwrap_or_default())
        .about_loop(program, of)
        .with_fact("Frames", listed(numbers).filter(|_| delays.len() > 1))
        .with_cpu(verdict)
        .with_fact("On the GPU", on_gpu)
        .with_fact("Layer that grew", differences.layer)
        .with_fact("GPU busy", details.map(|details| against(details.busy_ns)))
        .with_fact("Longest gap within it", details.map(|details| against(details.gap.length_ns)))
        .with_fact("Kernels and copies", executions)
        .with_fact("GPU clock", clock.map(|hertz| format!("{} at the nearest readings", quantity(hertz, HERTZ))))
        .with_figure("frame_number", number as f64)
        .with_figure("excess_ns", worst.excess_ns() as f64)
        .with_figure("gap_ns", gap_ns.map(|gap_ns| gap_ns as f64))
        .with_figure("frames_count", delays.len() as f64)
        .with_figure("dropped_count", period_ns.map(|_| dropped as f64))
        .with_figure("cost_ns", cost_ns(of, delays) as f64);
    let frames_ns = [worst].iter().chain(delays).map(|delay| with_frame(delay)).collect();
    Some(Finding { frames_ns, cause: gpu_cause.map(|it| format!("{it:?}")).or(finding.cause), ..finding })
}

fn beats(count: u64) -> String {
    if count == 1 { "1 beat".to_owned() } else { format!("{} beats", grouped(count)) }
}
