//! Finds frames from NVTX ranges: those that are named as frames, or else the repeating ones that cover the most time.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::window::{Execution, ExecutionWindow, FrameBounds, FrameRun, FrameSource, PAUSE_NS, Role, median};

const MIN_REPEATS: usize = 4;

/// This many names are tried, since each phase of a program may have its own.
const MAX_NAMES: usize = 16;

/// Finds the runs of frames in a window. `known` is the name that marked the last window's frames, and is updated.
pub(super) fn runs(window: &ExecutionWindow, known: &mut Option<u64>) -> Vec<FrameRun> {
    let is_named = window.ranges.iter().any(|range| range.role == Role::FrameRange);
    let mut names: Vec<_> = by_name(window, is_named).into_iter().collect();
    names.retain(|(key, ranges)| is_named || ranges.len() >= MIN_REPEATS || Some(*key) == *known);
    let cover_ns =
        |ranges: &[Execution]| ranges.iter().fold(0_i64, |sum, range| sum.saturating_add(range.duration_ns()));
    names.sort_by_cached_key(|(key, ranges)| (Reverse(cover_ns(ranges)), *key));

    let mut runs: Vec<FrameRun> = Vec::new();
    for (rank, (_, ranges)) in names.iter().enumerate().take(MAX_NAMES) {
        let has_numbers = ranges.iter().any(|range| range.totals != ranges[0].totals);
        let marker = FrameSource::Range { totals: ranges[0].totals, has_numbers, is_named };
        let taken = runs.len();
        for stretch in stretches(ranges).filter(|stretch| rank == 0 || stretch.len() >= MIN_REPEATS) {
            let (from_ns, to_ns) = (stretch[0].start_ns, stretch[stretch.len() - 1].end_ns);
            let is_apart =
                |run: &FrameRun| to_ns <= run.frames[0].start_ns || run.frames[run.frames.len() - 1].end_ns <= from_ns;
            if runs[..taken].iter().all(is_apart) {
                runs.push(FrameRun { marker, frames: frames(window, stretch) });
            }
        }
    }
    let covered: usize = runs.iter().flat_map(|run| &run.frames).map(|frame| frame.executions.len()).sum();
    if !is_named && covered * 4 < window.executions.len() {
        return Vec::new();
    }
    *known = names.first().map(|(key, _)| *key);
    runs
}

/// Groups the ranges by name. Names that differ only in a number are one, unless each repeats, as `layer1` and `layer2`
/// do.
fn by_name(window: &ExecutionWindow, is_named: bool) -> HashMap<u64, Vec<Execution>> {
    let is_wanted =
        |range: &&Execution| if is_named { range.role == Role::FrameRange } else { range.duration_ns() > 0 };
    let (mut counts, mut names) = (HashMap::<u32, usize>::default(), HashMap::<u64, Vec<Execution>>::default());
    window.ranges.iter().for_each(|range| *counts.entry(range.totals).or_default() += 1);
    for range in window.ranges.iter().filter(is_wanted) {
        let key = if is_named || counts[&range.totals] == 1 { range.variant.into() } else { 1 << 63 | range.key() };
        names.entry(key).or_default().push(*range);
    }
    names
}

/// Splits the ranges where they pause.
fn stretches(ranges: &[Execution]) -> impl Iterator<Item = &[Execution]> {
    let mut periods_ns: Vec<_> = ranges.windows(2).map(|pair| pair[1].start_ns - pair[0].start_ns).collect();
    let pause_ns = median(&mut periods_ns).unwrap_or(0).saturating_mul(10).max(PAUSE_NS);
    ranges.chunk_by(move |one, next| next.start_ns - one.end_ns <= pause_ns)
}

/// Makes a frame of each range. The GPU may run a range's work after its end, so a frame has all that starts before the
/// next.
fn frames(window: &ExecutionWindow, ranges: &[Execution]) -> Vec<FrameBounds> {
    let frame = |(index, range): (usize, &Execution)| {
        let last_period_ns = || range.start_ns - ranges[index.saturating_sub(1)].start_ns;
        let next_ns = ranges.get(index + 1).map(|next| next.start_ns);
        let until_ns = next_ns.unwrap_or_else(|| range.end_ns.max(range.start_ns + last_period_ns()));
        let executions = window.executions_before(range.start_ns)..window.executions_before(until_ns);
        // A mark has no end of its own.
        let work_end_ns =
            || window.executions[executions.clone()].iter().map(|execution| execution.end_ns).max().unwrap_or(until_ns);
        FrameBounds {
            start_ns: range.start_ns,
            end_ns: if range.duration_ns() > 0 { range.end_ns } else { work_end_ns() },
            executions,
        }
    };
    ranges.iter().enumerate().map(frame).collect()
}
