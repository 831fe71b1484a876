//! What keeps a run from being judged, and what makes two runs differ for other reasons than the one under test.

use tegralens_common::text::{grouped, length, printable};
use tegralens_protocol::event;

use super::figures::MIN_FRAMES;
use crate::analysis::evidence::Evidence;
use crate::analysis::summary::{Analysis, LoopMeasures};

/// Returns why a run is not whole, each reason with what to do. `run` is what to call it.
pub(super) fn of_run(run: &str, evidence: &Evidence) -> Vec<String> {
    let lost = evidence.losses.first().map(|notice| {
        format!("{run} is not complete: {notice} Record it again, or choose a part that is whole with --from and --to.")
    });
    let forgotten: u64 = evidence.programs.iter().map(|program| program.loop_detector.forgotten_frames()).sum();
    let is_too_long = forgotten > 0 || evidence.left_out > 0;
    let too_long =
        is_too_long.then(|| format!("{run} has more than fits in memory. Choose a part with --from and --to."));
    let is_traced = |pid: Option<u32>| pid.is_some() && evidence.programs.iter().any(|program| program.pid == pid);
    let crash = evidence.events.iter().map(|timed| &timed.event).find(|it| match it.kind.as_str() {
        event::PROGRAM_FAILED => true,
        event::OOM_KILL | event::GPU_FAULT => is_traced(it.pid()),
        _ => false,
    });
    let crash = crash.map(|event| format!("{run} has a crash. {}. Fix that, and record it again.", event.title()));
    [lost, too_long, crash].into_iter().flatten().collect()
}

pub(super) fn too_short(run: &str, measures: &LoopMeasures) -> Option<String> {
    let (label, count) = (&measures.of.label, measures.of.steady().len());
    (count < MIN_FRAMES).then(|| {
        format!("{run} is too short: {label} has {count} frames after its start-up. Record at least {MIN_FRAMES}.")
    })
}

/// Tells of a loop whose program ended well before the baseline's did, both in frames and in time. It may have crashed
/// unseen, and what it did not get to may be what is slow.
pub(super) fn ended_early(
    run: &str,
    evidence: &Evidence,
    own: &LoopMeasures,
    baseline: &[&LoopMeasures],
) -> Option<String> {
    let taken_ns = |it: &LoopMeasures| it.of.span_ns().end() - it.of.steady()[0].start_ns;
    let is_short_of = |theirs: &&LoopMeasures| {
        own.statistics.count * 5 < theirs.statistics.count * 4 && taken_ns(own) < taken_ns(theirs) / 5 * 4
    };
    let has_ended = evidence.program_of(&own.of).ended_ns.is_some_and(|ended_ns| ended_ns <= *evidence.span_ns.end());
    let first = baseline.first().filter(|_| has_ended && baseline.iter().all(is_short_of))?;
    Some(format!(
        "{run} ended early: {} made {} frames in {}, against {} in {}. See whether it crashed, and run both equally long.",
        own.of.label,
        grouped(own.statistics.count),
        length(taken_ns(own)),
        grouped(first.statistics.count),
        length(taken_ns(first))
    ))
}

/// Returns how a run was made.
fn circumstances(run: &Analysis) -> [(&'static str, Option<String>); 5] {
    let board = &run.evidence.board;
    let name = Some(board.name.clone()).filter(|name| !name.is_empty());
    let modes =
        run.evidence.programs.first().map(|it| Vec::from_iter(it.modes.iter().map(|mode| mode.name())).join(", "));
    [
        ("board", [name, board.model.clone()].into_iter().flatten().reduce(|name, model| format!("{name}, {model}"))),
        ("L4T release", board.l4t.clone()),
        ("power mode", board.power_mode.clone()),
        ("tracing mode", modes),
        ("source of frames", run.loops().first().map(|of| of.source.to_owned())),
    ]
}

/// Returns a sentence for each circumstance in which a run differs from the baseline.
pub(super) fn differing_circumstances(baseline: &Analysis, other: &Analysis) -> impl Iterator<Item = String> {
    let differing = circumstances(baseline).into_iter().zip(circumstances(other)).filter(|(own, theirs)| own != theirs);
    differing.map(|((what, before), (_, after))| {
        let [before, after] = [before, after].map(|it| it.map_or_else(|| "unknown".to_owned(), |it| printable(&it)));
        format!("The {what} differs: {before} before, {after} after.")
    })
}

/// Returns a sentence for each thing that disturbed a run.
pub(super) fn disturbances(run: &str, analysis: &Analysis) -> Vec<String> {
    let had = |kind: &str| analysis.evidence.events.iter().any(|timed| timed.event.kind == kind);
    let has_rival = analysis.findings.iter().any(|it| it.kind == crate::analysis::findings::contention::GPU_CONTENTION);
    let faults = [
        (had(event::POWER_MODE), "changed its power mode on the way"),
        (had(event::THERMAL_THROTTLE) || had(event::OVER_CURRENT), "was throttled"),
        (has_rival, "lost the GPU to another process for a time"),
    ];
    faults.into_iter().filter(|(holds, _)| *holds).map(|(_, fault)| format!("{run} {fault}.")).collect()
}
