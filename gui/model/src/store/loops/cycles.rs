//! Cuts a stream's work into frames without marks, from the cycle in which its kernels, copies and graph launches
//! repeat.

use std::ops::Range;

use super::anchors::{FrameAnchor, MIN_EVEN_CYCLES, Phase, Sequence, usual_distance};
use super::parts::{FrameRun, frames_of};
use super::rests::Bursts;
use super::window::{Execution, ExecutionWindow, FrameBounds, FrameSource, Role, median};

/// What repeats for a shorter time is the layers of one pass.
const MIN_RUN_NS: i64 = 200_000_000;
const LONG_RUN_EXECUTIONS: usize = 8192;

/// Work that comes this long after a whole frame is not part of it.
const APART_NS: i64 = 100_000_000;

const MAX_PHASES: usize = 16;

/// How a stream's work is cut into frames.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    AtAnchor { anchor: FrameAnchor, ignores_shapes: bool },
    AtRests(Bursts),
}

impl Cut {
    /// Whether a window is nearly all usual frames of this cut, so that no other needs to be looked for.
    pub(super) fn fits(&self, window: &ExecutionWindow) -> bool {
        let Self::AtAnchor { anchor, .. } = self else { return false };
        let Some(symbol) = window.keys.iter().position(|key| *key == anchor.key) else { return false };
        let cycles = window.symbols.split(|other| *other as usize == symbol);
        let usual = cycles.filter(|cycle| cycle.len() + 1 == anchor.length).count();
        usual * anchor.length * 20 >= window.symbols.len() * 19
    }
}

/// Finds the runs of frames in a window, in order. `known` is how the last window was cut, and is updated.
pub(super) fn runs(window: &ExecutionWindow, known: &mut Option<Cut>) -> Vec<FrameRun> {
    let is_settled = known.is_some_and(|cut| cut.fits(window));
    let (mut runs, mut cut) = at_best_anchors(window, *known, is_settled);

    let known_bursts = if let Some(Cut::AtRests(bursts)) = *known { Some(bursts) } else { None };
    let lengths = frames_of(&runs).map(|frame| frame.executions.len() as i64);
    let usual_length = median(lengths).unwrap_or(0) as usize;
    // A loader's workers hand over whole frames in bursts too, but less evenly than a camera would.
    let is_whole = |frame: &FrameBounds| {
        let has = |role: Role| window.executions[frame.executions.clone()].iter().any(|it| it.role == role);
        has(Role::Upload) && has(Role::Download) && frame.executions.len() == usual_length
    };
    let whole = frames_of(&runs).filter(|frame| !is_settled && is_whole(frame));
    let exactness = if whole.count() * usual_length * 10 >= window.executions.len() * 9 { 100 } else { 8 };
    let bursts = if is_settled { None } else { Bursts::find(window, exactness).or(known_bursts) };
    if let Some(bursts) = bursts.filter(|bursts| are_better(bursts, &runs, usual_length)) {
        let frames: Vec<_> =
            bursts.split(window, known.is_some()).into_iter().map(|executions| window.frame(executions)).collect();
        if let Some(run) = run_of(window, frames, known_bursts.is_some()) {
            (runs, cut) = (vec![run], Some(Cut::AtRests(bursts)));
        }
    }
    *known = cut.or(*known);
    runs
}

/// Cuts a window at anchors that go by the kernels' shapes, or only by their names. The way of the last window is kept
/// while it covers most of the work.
fn at_best_anchors(window: &ExecutionWindow, known: Option<Cut>, is_settled: bool) -> (Vec<FrameRun>, Option<Cut>) {
    let ignores_shapes = matches!(known, Some(Cut::AtAnchor { ignores_shapes: true, .. }));
    let first = at_anchors(window, known, ignores_shapes, is_settled);
    // Where each input has another size, only the layers repeat exactly, and the copies are between them.
    let may_be_layers = !matches!(known, Some(Cut::AtAnchor { .. }))
        && !crosses_to_host(window, &first.0)
        && window.executions.iter().any(Execution::crosses_to_host);
    if !may_be_layers && covered(&first.0) * 5 >= window.executions.len() * 3 {
        return first;
    }
    let other = at_anchors(window, known, !ignores_shapes, false);
    let has_whole_frames = may_be_layers && crosses_to_host(window, &other.0);
    let needed = if has_whole_frames { covered(&first.0) * 4 / 5 } else { covered(&first.0) * 5 / 4 };
    if covered(&other.0) > needed { other } else { first }
}

/// Returns how many executions the frames hold.
fn covered(runs: &[FrameRun]) -> usize {
    frames_of(runs).map(|frame| frame.executions.len()).sum()
}

/// Whether the bursts are the frames, and not an anchor's `runs`. An anchor is the surer sign, unless bursts have several
/// of its cycles, or frames of different sorts take turns.
fn are_better(bursts: &Bursts, runs: &[FrameRun], usual_length: usize) -> bool {
    let count = frames_of(runs).count();
    let intervals_ns = || runs.iter().flat_map(|run| run.frames.windows(2)).map(|it| it[1].start_ns - it[0].start_ns);
    let some_have_several = || intervals_ns().filter(|it| *it < bursts.period_ns / 2).count() * 8 > count;
    let take_turns = || median(intervals_ns()).is_some_and(|cycle_ns| cycle_ns / 5 >= bursts.period_ns / 2);
    bursts.length * 5 >= usual_length.min(covered(runs) / count.max(1)) * 9
        || bursts.is_exact && (some_have_several() || take_turns())
}

/// Whether most frames cross to the host.
fn crosses_to_host(window: &ExecutionWindow, runs: &[FrameRun]) -> bool {
    let frames = || frames_of(runs).map(|frame| &window.executions[frame.executions.clone()]);
    frames().filter(|frame| frame.iter().any(Execution::crosses_to_host)).count() * 3 > frames().count() * 2
}

/// Cuts each phase of a window at its own anchor. Returns the runs, and the cut of the newest.
fn at_anchors(
    window: &ExecutionWindow,
    known: Option<Cut>,
    ignores_shapes: bool,
    is_settled: bool,
) -> (Vec<FrameRun>, Option<Cut>) {
    let known = match known {
        Some(Cut::AtAnchor { anchor, ignores_shapes: ignored }) if ignored == ignores_shapes => Some(anchor),
        _ => None,
    };
    let sequence = Sequence::of(window, ignores_shapes);
    let mut phases = vec![sequence.whole(window)];
    let mut found: Vec<(FrameRun, FrameAnchor)> = Vec::new();
    for _ in 0..if is_settled { 1 } else { MAX_PHASES } {
        let Some(phase) = phases.pop() else { break };
        let anchor = if is_settled { known } else { phase.anchor(known).or(known) };
        let Some(anchor) = anchor else { continue };
        let (mut done, found_before) = (0, found.len());
        for (items, run) in split(&phase, anchor, known.is_some_and(|known| known.key == anchor.key)) {
            phases.push(phase.part(done..items.start));
            done = items.end;
            found.push((run, anchor));
        }
        phases.extend((found.len() > found_before).then(|| phase.part(done..phase.items.len())));
        phases.retain(|phase| !phase.items.is_empty());
        phases.sort_by_key(|phase| phase.items.len());
    }
    found.sort_by_key(|(run, _)| run.frames[0].start_ns);
    let cut = found.last().map(|&(_, anchor)| Cut::AtAnchor { anchor, ignores_shapes });
    (found.into_iter().map(|(run, _)| run).collect(), cut)
}

/// Splits a phase into frames, and returns each run of them with the items that it takes.
fn split(phase: &Phase<'_>, anchor: FrameAnchor, is_known: bool) -> Vec<(Range<usize>, FrameRun)> {
    let places = phase.symbol_of(anchor.key).map(|symbol| phase.places(symbol)).unwrap_or_default();
    let earliest = [0].into_iter().chain(places.iter().map(|place| place + 1));
    let starts: Vec<_> =
        places.iter().zip(earliest).filter_map(|(&place, from)| start_of(phase, anchor, from, place)).collect();
    let length = usual_distance(&starts).filter(|_| starts.len() > MIN_EVEN_CYCLES).unwrap_or(anchor.length);
    let cycles = || (0..starts.len()).map(|it| starts[it]..starts.get(it + 1).copied().unwrap_or(phase.items.len()));
    // A short cycle is loading if it has no kernel, and a trial of autotuning if all other frames are of one length.
    let is_fixed = cycles().filter(|cycle| cycle.len() == length).count() * 5 >= starts.len() * 3;
    let works = |item: usize| phase.execution(item).role.is_kernel() || phase.execution(item).graph != 0;
    let may_be_frame = |cycle: &Range<usize>| {
        cycle.len() * 2 >= length || cycle.clone().any(works) && !(is_fixed && cycle.len() * 4 < length)
    };
    // A loop may have two sorts of frames, and the last one is whole if it is as long as many others.
    let is_common = |cycle: &Range<usize>| cycles().filter(|it| it.len() == cycle.len()).count() * 4 > starts.len() + 4;
    let frame_of = |cycle: Range<usize>| match cycle.end == phase.items.len() && is_common(&cycle) {
        true => Some(cycle),
        false => items_of(phase, anchor, length, cycle),
    };
    let frames: Vec<_> = cycles().filter(may_be_frame).filter_map(frame_of).collect();

    let executions = |items: &Range<usize>| phase.execution_index(items.start)..phase.execution_index(items.end);
    let bounds = |items: &[Range<usize>]| items.iter().map(|items| phase.window.frame(executions(items))).collect();
    let stretches = || frames.chunk_by(|one, next| one.end == next.start);
    // Once a stretch has shown that these are frames, a few of them between other work are frames too.
    let are_frames = is_known || stretches().any(|items| run_of(phase.window, bounds(items), false).is_some());
    let run = |items: &[Range<usize>]| {
        Some((items[0].start..items[items.len() - 1].end, run_of(phase.window, bounds(items), true)?))
    };
    stretches().filter(|_| are_frames).filter_map(run).collect()
}

/// Returns the first item of the frame whose anchor is at `place`. It is at `earliest` or later.
fn start_of(phase: &Phase<'_>, anchor: FrameAnchor, earliest: usize, place: usize) -> Option<usize> {
    let is_first = |item: &usize| phase.execution(*item).totals == anchor.first;
    let usual = place.checked_sub(anchor.lead).filter(|item| *item >= earliest);
    if anchor.lead == 0 || usual.as_ref().is_some_and(is_first) {
        return usual;
    }
    // The trace may begin within this frame.
    if usual.is_none() && earliest == 0 {
        return None;
    }
    let near = place.saturating_sub(2 * anchor.lead + 2).max(earliest)..=place;
    near.max_by_key(|item| phase.gap_before_ns(*item).saturating_mul(if is_first(item) { 16 } else { 1 }))
}

/// Returns the items of the frame that begins a cycle, if one does. A long cycle is a frame and other work, or a frame
/// that autotuning has stretched.
fn items_of(phase: &Phase<'_>, anchor: FrameAnchor, length: usize, cycle: Range<usize>) -> Option<Range<usize>> {
    let is_last_cycle = cycle.end == phase.items.len();
    let ends_at = |end: usize| phase.execution(end - 1).totals == anchor.last;
    if !is_last_cycle && cycle.len() <= 4 * length + 8 {
        // What comes long after a whole frame leads up to the next, as a request's prompt does.
        let mut tail = cycle.start + length..cycle.end;
        let is_apart = |&item: &usize| ends_at(item) && phase.gap_before_ns(item) >= APART_NS;
        return Some(cycle.start..tail.find(is_apart).unwrap_or(cycle.end));
    }
    let usual_end = (cycle.start + length).min(cycle.end);
    if cycle.len() * 10 < length * 9 && !(ends_at(cycle.end) && cycle.len() * 2 > length) {
        None
    } else if !ends_at(usual_end) && ends_at(cycle.end) && cycle.len() <= 32 * length {
        Some(cycle)
    } else {
        Some(cycle.start..usual_end)
    }
}

/// Whether cycles last only through a few pauses, and differ in their work. The layers of a model's first passes do, since
/// libraries load between them.
fn are_layers_with_pauses(frames: &[FrameBounds]) -> bool {
    let interval_ns = median(frames.windows(2).map(|pair| pair[1].start_ns - pair[0].start_ns)).unwrap_or(0);
    let lengths = || frames.iter().map(|frame| frame.executions.len() as i64);
    let usual = median(lengths());
    interval_ns.saturating_mul(frames.len() as i64) < MIN_RUN_NS
        && lengths().filter(|length| Some(*length) == usual).count() * 2 < frames.len()
}

/// Makes a run of some frames, unless they are too few to tell, or the trials of autotuning.
fn run_of(window: &ExecutionWindow, frames: Vec<FrameBounds>, is_sure: bool) -> Option<FrameRun> {
    let (first, last) = frames.first().zip(frames.last())?;
    let is_long = last.end_ns - first.start_ns >= MIN_RUN_NS && !are_layers_with_pauses(&frames)
        || last.executions.end - first.executions.start >= LONG_RUN_EXECUTIONS;
    let usual = &window.executions[frames[frames.len() / 2].executions.clone()];
    let is_trial = usual.iter().any(|execution| execution.role == Role::TuningKernel);
    let source = if usual.iter().any(|it| it.graph != 0) { FrameSource::Graph } else { FrameSource::Sequence };
    let is_loop = !is_trial && (is_sure || is_long && frames.len() > MIN_EVEN_CYCLES);
    is_loop.then_some(FrameRun { source, frames, other_threads: Vec::new() })
}
