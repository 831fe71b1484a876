//! Frames from NVTX ranges: those that are named frames, or else the repeating ones that cover the most time.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Cut, Marker, PAUSE_NS, Role, Run, Step, Window, median};

const MIN_REPEATS: usize = 4;

/// So many names are tried, since a program's phases may each have their own.
const MAX_NAMES: usize = 16;

/// `known` is the name that marked the last window's frames.
pub(super) fn runs(window: &Window, known: &mut Option<u64>) -> Vec<Run> {
    let is_named = window.ranges.iter().any(|range| range.role == Role::FrameRange);
    let mut names: Vec<_> = by_name(window, is_named).into_iter().collect();
    names.retain(|(key, ranges)| is_named || ranges.len() >= MIN_REPEATS || Some(*key) == *known);
    let cover_ns = |ranges: &[Step]| ranges.iter().fold(0_i64, |sum, range| sum.saturating_add(range.duration_ns()));
    names.sort_by_cached_key(|(key, ranges)| (Reverse(cover_ns(ranges)), *key));

    let mut runs: Vec<Run> = Vec::new();
    for (rank, (_, ranges)) in names.iter().enumerate().take(MAX_NAMES) {
        let has_numbers = ranges.iter().any(|range| range.totals != ranges[0].totals);
        let marker = Marker::Range { totals: ranges[0].totals, has_numbers, is_named };
        let taken = runs.len();
        for spell in spells(ranges).filter(|spell| rank == 0 || spell.len() >= MIN_REPEATS) {
            let (from_ns, to_ns) = (spell[0].start_ns, spell[spell.len() - 1].end_ns);
            let is_apart = |run: &Run| to_ns <= run.cuts[0].start_ns || run.cuts[run.cuts.len() - 1].end_ns <= from_ns;
            if runs[..taken].iter().all(is_apart) {
                runs.push(Run { marker, cuts: cuts(window, spell) });
            }
        }
    }
    let covered: usize = runs.iter().flat_map(|run| &run.cuts).map(|cut| cut.steps.len()).sum();
    if !is_named && covered * 4 < window.steps.len() {
        return Vec::new();
    }
    *known = names.first().map(|(key, _)| *key);
    runs
}

/// Names that differ only in a number are one, unless each of them repeats, as `layer1` and `layer2` do.
fn by_name(window: &Window, is_named: bool) -> HashMap<u64, Vec<Step>> {
    let is_wanted = |range: &&Step| if is_named { range.role == Role::FrameRange } else { range.duration_ns() > 0 };
    let (mut counts, mut names) = (HashMap::<u32, usize>::default(), HashMap::<u64, Vec<Step>>::default());
    window.ranges.iter().for_each(|range| *counts.entry(range.totals).or_default() += 1);
    for range in window.ranges.iter().filter(is_wanted) {
        let key = if is_named || counts[&range.totals] == 1 { range.variant.into() } else { 1 << 63 | range.key() };
        names.entry(key).or_default().push(*range);
    }
    names
}

/// Splits them where they pause.
fn spells(ranges: &[Step]) -> impl Iterator<Item = &[Step]> {
    let mut periods_ns: Vec<_> = ranges.windows(2).map(|pair| pair[1].start_ns - pair[0].start_ns).collect();
    let pause_ns = median(&mut periods_ns).unwrap_or(0).saturating_mul(10).max(PAUSE_NS);
    ranges.chunk_by(move |one, next| next.start_ns - one.end_ns <= pause_ns)
}

/// The GPU may run a range's work after the range has ended, so a frame has all that starts before the next.
fn cuts(window: &Window, ranges: &[Step]) -> Vec<Cut> {
    let cut = |(index, range): (usize, &Step)| {
        let last_period_ns = || range.start_ns - ranges[index.saturating_sub(1)].start_ns;
        let next_ns = ranges.get(index + 1).map(|next| next.start_ns);
        let until_ns = next_ns.unwrap_or_else(|| range.end_ns.max(range.start_ns + last_period_ns()));
        let steps = window.steps_before(range.start_ns)..window.steps_before(until_ns);
        // A mark has no end of its own.
        let work_end_ns = || window.steps[steps.clone()].iter().map(|step| step.end_ns).max().unwrap_or(until_ns);
        Cut {
            start_ns: range.start_ns,
            end_ns: if range.duration_ns() > 0 { range.end_ns } else { work_end_ns() },
            steps,
        }
    };
    ranges.iter().enumerate().map(cut).collect()
}
