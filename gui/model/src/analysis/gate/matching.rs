//! Tells which program and which loop of one run is which of another. Pids differ between runs, and many programs are
//! called `python3`, so it goes by their kernels.

use std::str::FromStr;

use super::kernels::Kernels;
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::summary::{Analysis, LoopMeasures};

/// Programs of one name are the same if this share of their launches is, and programs of two names if nearly all are.
const SAME_UNDER_ONE_NAME: f64 = 0.6;
const SAME_UNDER_TWO_NAMES: f64 = 0.9;

/// If they also have equally many kinds of kernels, some were renamed, and this share is enough.
const SAME_BUT_RENAMED: f64 = 0.05;

/// A program or a loop with less of the GPU time need not be in each run.
const NEGLIGIBLE_SHARE: f64 = 0.02;

/// Two programs that the user wants compared, each by its name or its pid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub(super) before: String,
    pub(super) after: String,
}

impl FromStr for Pair {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let names = text.split_once('=').filter(|(before, after)| !before.is_empty() && !after.is_empty());
        let (before, after) = names.ok_or("write a name or a pid for each side, like python3=trtexec")?;
        Ok(Self { before: before.to_owned(), after: after.to_owned() })
    }
}

/// Whether a word of the user's is a program's name or pid. Linux keeps 15 bytes of a name.
pub(super) fn is_called(program: &TracedProgram, word: &str) -> bool {
    let is_cut_name = program.name.len() == 15 && word.starts_with(&program.name);
    program.name == word || is_cut_name || program.pid.is_some_and(|pid| word.parse() == Ok(pid))
}

/// The counterpart that a program or a loop has in another run.
pub(super) struct Match<'a, T> {
    pub(super) other: &'a T,
    /// Whether it was taken only for want of a better one.
    pub(super) is_doubtful: bool,
}

/// For each of the baseline's, its counterpart; and those of the other run that are left over.
pub(super) type Matches<'a, T> = (Vec<Option<Match<'a, T>>>, Vec<&'a T>);

/// Pairs greedily, the best fit first. `fit` gives a score, and whether that is enough to be sure.
fn best_pairs<'a, T>(count: usize, others: Vec<&'a T>, fit: impl Fn(usize, usize) -> (f64, bool)) -> Matches<'a, T> {
    let pairs = (0..count).flat_map(|own| (0..others.len()).map(move |other| (own, other)));
    let mut fits: Vec<_> = pairs.map(|(own, other)| (own, other, fit(own, other))).collect();
    fits.sort_by(|(.., one), (.., other)| other.1.cmp(&one.1).then(other.0.total_cmp(&one.0)));
    let mut matches: Vec<_> = std::iter::repeat_with(|| None).take(count).collect();
    let mut left: Vec<_> = others.into_iter().map(Some).collect();
    for (own, other, (_, is_sure)) in fits {
        // The busiest of both runs are shown side by side in any case.
        if matches[own].is_none() && (is_sure || own == 0) {
            matches[own] = left[other].take().map(|other| Match { other, is_doubtful: !is_sure });
        }
    }
    (matches, left.into_iter().flatten().collect())
}

/// Matches the programs of `other` with those of `baseline`.
pub(super) fn programs<'a>(baseline: &Evidence, other: &'a Evidence, pairs: &[Pair]) -> Matches<'a, TracedProgram> {
    let kernels =
        [baseline, other].map(|run| Vec::from_iter(run.programs.iter().map(|it| Kernels::of_second(run, it))));
    let fit = |own_index: usize, other_index: usize| {
        let (own, theirs) = (&baseline.programs[own_index], &other.programs[other_index]);
        let likeness = kernels[0][own_index].likeness(&kernels[1][other_index]);
        let [own_command, their_command] = [(baseline, own), (other, theirs)]
            .map(|(run, program)| run.process_of(program).and_then(|process| process.last.details.command.as_deref()));
        let has_same_name = own.name == theirs.name;
        let is_asked_for = pairs.iter().any(|pair| is_called(own, &pair.before) && is_called(theirs, &pair.after));
        let needed = match (has_same_name, kernels[0][own_index].kinds() == kernels[1][other_index].kinds()) {
            (true, true) => SAME_BUT_RENAMED,
            (true, false) => SAME_UNDER_ONE_NAME,
            (false, _) => SAME_UNDER_TWO_NAMES,
        };
        let is_sure = is_asked_for || likeness.map_or(has_same_name, |likeness| likeness >= needed);
        let signs = [is_asked_for, is_asked_for, has_same_name, own_command.is_some() && own_command == their_command];
        // Of equal programs, the busiest goes with the busiest.
        let distance = own_index.abs_diff(other_index) as f64 / 1000.0;
        (likeness.unwrap_or(0.0) + signs.iter().filter(|sign| **sign).count() as f64 - distance, is_sure)
    };
    best_pairs(baseline.programs.len(), other.programs.iter().collect(), fit)
}

pub(super) fn loops_of<'a>(run: &'a Analysis, program: &TracedProgram) -> Vec<&'a LoopMeasures> {
    run.whole.frames.iter().filter(|measures| measures.of.program == program.index).collect()
}

/// Matches the loops of two programs that are known to belong together. Loops with the same model go by their rates.
pub(super) fn loops<'a>(
    baseline: (&Analysis, &TracedProgram),
    other: (&'a Analysis, &TracedProgram),
) -> Matches<'a, LoopMeasures> {
    let (own, theirs) = (loops_of(baseline.0, baseline.1), loops_of(other.0, other.1));
    let kernels = [(baseline.0, &own), (other.0, &theirs)]
        .map(|(run, loops)| Vec::from_iter(loops.iter().map(|it| Kernels::of_loop(&run.evidence, &it.of))));
    let fit = |own_index: usize, other_index: usize| {
        let (one, other) = (own[own_index], theirs[other_index]);
        let likeness = kernels[0][own_index].likeness(&kernels[1][other_index]).unwrap_or(0.0);
        let rates = [one, other].map(|it| it.statistics.beat_hz.or(it.statistics.rate_hz).unwrap_or(1.0));
        let closeness = rates[0].min(rates[1]) / rates[0].max(rates[1]);
        let has_same_range = one.of.range.is_some() && one.of.range == other.of.range;
        let places =
            f64::from(u8::from(has_same_range)) + f64::from(u8::from(one.of.streams == other.of.streams)) / 200.0;
        let is_sure = own.len() == theirs.len() || likeness >= SAME_UNDER_ONE_NAME;
        (likeness + closeness + places, is_sure)
    };
    best_pairs(own.len(), theirs.clone(), fit)
}

/// Whether a program does enough that a comparison must have it.
pub(super) fn program_matters(run: &Evidence, program: &TracedProgram) -> bool {
    let all_ns: u64 = run.programs.iter().map(|it| it.busy.total_ns()).sum();
    let has_share = program.busy.total_ns() as f64 >= NEGLIGIBLE_SHARE * all_ns as f64;
    has_share || run.loops_of(program).any(|of| of.has_beat())
}

pub(super) fn loop_matters(run: &Evidence, measures: &LoopMeasures) -> bool {
    let all_ns = run.program_of(&measures.of).busy.total_ns() as f64;
    measures.of.number == 0
        || measures.statistics.beat_hz.is_some()
        || measures.of.busy_ns() >= 5.0 * NEGLIGIBLE_SHARE * all_ns
}
