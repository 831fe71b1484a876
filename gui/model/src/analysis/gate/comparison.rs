//! What changed between runs. Serialised it is the JSON, whose keys are public.

use std::collections::BTreeMap;

use serde::Serialize;
use tegralens_common::text::printable;

use super::difference::{Difference, Verdict};
use super::figures::{self, BOARD_MEMORY, Figure, GPU_TIME_A_SECOND, POWER, Reading, Role, SAME_LAUNCHES};
use super::kernels::{KernelChange, Kernels};
use super::matching::{self, Pair};
use super::{Outcome, doubts, tokens};
use crate::analysis::evidence::TracedProgram;
use crate::analysis::layers::LayerRow;
use crate::analysis::summary::{Analysis, LoopMeasures};

/// A larger percentage says only that the value before was next to nothing.
const MAX_PERCENT: f64 = 10_000.0;

/// What the user asks of a comparison.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    /// By how much a figure may be worse. Without this, nothing fails.
    pub fail_over_percent: Option<f64>,
    /// The programs to compare though they differ.
    pub pairs: Vec<Pair>,
}

/// One figure of both sides.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// The figure's key in JSON.
    pub name: &'static str,
    /// The figure's name for people.
    #[serde(skip)]
    pub title: &'static str,
    /// The loop, the program or the board that it is of, in words that are safe to print.
    #[serde(skip)]
    pub subject: String,
    /// The name of that program in the baseline.
    pub program: Option<String>,
    /// The number of that loop in the baseline.
    pub r#loop: Option<usize>,
    /// The unit of both values.
    pub unit: &'static str,
    /// The mean of the runs before, or `None` if one lacks it.
    pub before: Option<f64>,
    /// The same of the runs after.
    pub after: Option<f64>,
    /// The change, in percent of the value before.
    pub change_percent: Option<f64>,
    /// By how much equal runs may differ, in the figure's unit. `None` if they are too short to tell.
    pub noise: Option<f64>,
    /// The same in percent of the value before.
    pub noise_percent: Option<f64>,
    /// Whether it can fail a gate.
    pub gated: bool,
    /// What the change means, or `None` if the noise is unknown.
    pub verdict: Option<Verdict>,
}

/// What changed between the runs before and those after.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    /// What the kernels' figures are per: `frame`, or `second` unless all runs have frames.
    pub per: &'static str,
    /// The limit of the gate.
    pub fail_over_percent: Option<f64>,
    /// What the gate comes to, if there is one.
    pub outcome: Option<Outcome>,
    /// The names of the changes that are beyond it.
    pub regressions: Vec<&'static str>,
    /// Why a gate cannot pass on these runs, each reason with what to do. Safe to print.
    pub doubts: Vec<String>,
    /// Why the runs may differ for other reasons than the one under test. Safe to print.
    pub warnings: Vec<String>,
    /// The figures that either side has: those of each loop and program, the busiest first, and then the board's.
    pub changes: Vec<Change>,
    /// Whose kernels are listed: the first loop or program with a regression, or else the busiest.
    pub kernels_of: Option<String>,
    /// The kernels, the one with the largest difference in time first.
    pub kernels: Vec<KernelChange>,
    /// That program's layers. The one whose own time differs most comes first, and so before those around it.
    pub layers: Vec<KernelChange>,
}

/// A comparison in the making. Its runs are those before, and then those after.
struct Builder<'a> {
    runs: Vec<&'a Analysis>,
    before_count: usize,
    gate: &'a Gate,
    made: Comparison,
    /// Doubts that stand in the way of a pass, but not of a failure.
    lesser_doubts: Vec<String>,
    lists_regression: bool,
    /// Whether no program gets through more launches than it did, so that more power is a loss.
    does_no_more: bool,
}

impl Comparison {
    /// Compares runs. Each side must have at least one. Programs and loops are named as in the first run before.
    pub fn of(before: &[&Analysis], after: &[&Analysis], gate: &Gate) -> Self {
        let made = Self { per: "second", fail_over_percent: gate.fail_over_percent, ..Self::default() };
        let (runs, before_count, lesser_doubts) = ([before, after].concat(), before.len(), Vec::new());
        let mut builder =
            Builder { runs, before_count, gate, made, lesser_doubts, lists_regression: false, does_no_more: true };
        builder.add_circumstances();
        builder.add_programs();
        builder.add_board();
        builder.finish()
    }
}

impl<'a> Builder<'a> {
    fn name_of(&self, run: usize) -> String {
        match (run.checked_sub(self.before_count), self.runs.len()) {
            (None, 2) => "The first run".to_owned(),
            (Some(_), 2) => "The second run".to_owned(),
            (None, _) => format!("Run {} before", run + 1),
            (Some(run), _) => format!("Run {} after", run + 1),
        }
    }

    fn add_circumstances(&mut self) {
        for (index, run) in self.runs.iter().enumerate() {
            let name = self.name_of(index);
            self.made.doubts.extend(doubts::of_run(&name, &run.evidence));
            for warning in doubts::differing_circumstances(self.runs[0], run).chain(doubts::disturbances(&name, run)) {
                self.made.warnings.extend((!self.made.warnings.contains(&warning)).then_some(warning));
            }
        }
    }

    fn add_programs(&mut self) {
        let (baseline, mut all) = (&self.runs[0].evidence, Vec::new());
        for (index, run) in self.runs.clone().into_iter().enumerate() {
            let pairs = if index < self.before_count { &[][..] } else { &self.gate.pairs };
            let (matches, new) = matching::programs(baseline, &run.evidence, pairs);
            let name = self.name_of(index);
            for (own, matched) in
                baseline.programs.iter().zip(&matches).filter(|(it, _)| matching::program_matters(baseline, it))
            {
                self.made.doubts.extend(match matched {
                    None => Some(format!("{name} lacks {}. See whether that program ran, and was traced alike.", own.label)),
                    Some(matched) => matched.is_doubtful.then(|| {
                        let (theirs, pair) = (&matched.other.label, printable(&format!("{}={}", own.name, matched.other.name)));
                        format!("{name} is of another program: {theirs} has other kernels than {}. To compare them all the same, add --pair {pair}.", own.label)
                    }),
                });
            }
            let new = new.into_iter().filter(|program| matching::program_matters(&run.evidence, program));
            self.lesser_doubts.extend(new.map(|it| {
                format!("{name} has {}, which the baseline lacks. Record a baseline with it, or name its counterpart with --pair.", it.label)
            }));
            all.push(matches);
        }
        for pair in &self.gate.pairs {
            let has = |run: usize, word: &str| {
                self.runs[run].evidence.programs.iter().any(|it| matching::is_called(it, word))
            };
            let lacking =
                [(0, &pair.before), (self.before_count, &pair.after)].into_iter().find(|(run, word)| !has(*run, word));
            let doubt = |(run, word): (usize, &String)| {
                let known =
                    Vec::from_iter(self.runs[run].evidence.programs.iter().map(|it| it.label.as_str())).join(", ");
                format!("{} has no program \"{}\" for --pair. It has: {known}.", self.name_of(run), printable(word))
            };
            self.made.doubts.extend(lacking.map(doubt));
        }
        for index in 0..baseline.programs.len() {
            let programs: Option<Vec<_>> = all.iter().map(|matches| Some(matches[index].as_ref()?.other)).collect();
            programs.into_iter().for_each(|programs| self.add_program(&programs));
        }
    }

    /// Adds one program, which `programs` has for each run.
    fn add_program(&mut self, programs: &[&'a TracedProgram]) {
        let runs: Vec<_> = self.runs.iter().copied().zip(programs.iter().copied()).collect();
        let (own_loops, mut all) = (matching::loops_of(runs[0].0, runs[0].1), Vec::new());
        for (index, run) in runs.iter().enumerate() {
            let ((matches, new), name) = (matching::loops(runs[0], *run), self.name_of(index));
            let lacking = own_loops.iter().zip(&matches).filter(|(own, matched)| {
                matched.as_ref().is_none_or(|it| it.is_doubtful) && matching::loop_matters(&runs[0].0.evidence, own)
            });
            self.lesser_doubts.extend(lacking.map(|(own, _)| {
                format!("{name} lacks the frames of {}. See whether that loop ran, and was traced alike.", own.of.label)
            }));
            let new = new.into_iter().filter(|it| !own_loops.is_empty() && matching::loop_matters(&run.0.evidence, it));
            self.lesser_doubts.extend(new.map(|it| {
                format!("{name} has a loop that the baseline lacks: {}. Record a baseline with it.", it.of.label)
            }));
            all.push(matches);
        }
        let of_loop =
            |index: usize| all.iter().map(|matches| Some(matches[index].as_ref()?.other)).collect::<Option<Vec<_>>>();
        let loops: Vec<_> = (0..own_loops.len()).filter_map(of_loop).collect();
        loops.iter().for_each(|measures| self.add_loop(programs, measures));

        let mut readings: Vec<_> = runs
            .iter()
            .map(|(run, it)| [tokens::of_requests(run, it), figures::of_memory(&run.evidence, it)].concat())
            .collect();
        let kernels: Vec<_> = runs.iter().map(|(run, program)| Kernels::of_second(&run.evidence, program)).collect();
        let [before, after] = self.sides(&kernels).map(Kernels::mean_of);
        self.does_no_more &= loops.is_empty() && after.count() <= 1.02 * before.count();
        if loops.is_empty() {
            for ((readings, kernels), program) in readings.iter_mut().zip(&kernels).zip(programs) {
                let same = SAME_LAUNCHES.of(program).read(kernels.time_of_launches_ns(&before), Some(0.0));
                readings.splice(0..0, GPU_TIME_A_SECOND.read(kernels.time_ns(), None).into_iter().chain(same));
            }
        }
        let has_regression = self.add(&programs[0].label, Some(programs[0]), None, &readings);
        if loops.is_empty() {
            self.offer_kernels(&programs[0].label, programs, "second", &kernels, has_regression);
        }
    }

    fn add_loop(&mut self, programs: &[&TracedProgram], loops: &[&'a LoopMeasures]) {
        let runs: Vec<_> = self.runs.iter().map(|run| &run.evidence).zip(loops.iter().copied()).collect();
        let (own, matters) = (&loops[0].of, matching::loop_matters(runs[0].0, loops[0]));
        for (index, (evidence, measures)) in runs.iter().enumerate().filter(|_| matters) {
            let name = self.name_of(index);
            let ended_early = doubts::ended_early(&name, evidence, measures, &loops[..self.before_count]);
            self.made.doubts.extend(doubts::too_short(&name, measures));
            self.lesser_doubts.extend(ended_early);
        }
        let mut readings: Vec<_> =
            runs.iter().map(|(evidence, measures)| figures::of_loop(evidence, measures)).collect();
        readings.iter_mut().flatten().filter(|_| !matters).for_each(|reading| reading.figure.role = Role::Shown);
        let has_regression = self.add(&own.label, Some(programs[0]), Some(own.number), &readings);
        let kernels: Vec<_> =
            runs.iter().map(|(evidence, measures)| Kernels::of_loop(evidence, &measures.of)).collect();
        self.offer_kernels(&own.label, programs, "frame", &kernels, has_regression);
    }

    fn add_board(&mut self) {
        let has_programs = self.runs.iter().any(|run| !run.evidence.programs.is_empty());
        let has_frames = self.made.changes.iter().any(|change| change.r#loop.is_some());
        let mut readings: Vec<_> = self.runs.iter().map(|run| figures::of_board(&run.evidence)).collect();
        for readings in &mut readings {
            readings.retain(|reading| reading.figure != POWER || !has_frames);
            // A traced program has memory figures of its own, and draws more power if it gets faster.
            let is_shown = |it: &&mut Reading| {
                has_programs && it.figure == BOARD_MEMORY || !self.does_no_more && it.figure == POWER
            };
            readings.iter_mut().filter(is_shown).for_each(|reading| reading.figure.role = Role::Shown);
        }
        self.add("The board", None, None, &readings);
    }

    fn sides<'b, T>(&self, of_runs: &'b [T]) -> [&'b [T]; 2] {
        of_runs.split_at(self.before_count).into()
    }

    fn offer_kernels(
        &mut self,
        subject: &str,
        programs: &[&TracedProgram],
        per: &'static str,
        kernels: &[Kernels<'_>],
        has_regression: bool,
    ) {
        if self.made.kernels_of.is_none() || has_regression && !self.lists_regression {
            let [before, after] = self.sides(kernels).map(Kernels::mean_of);
            (self.made.kernels_of, self.made.per, self.made.kernels) =
                (Some(subject.to_owned()), per, before.changes(&after));
            self.made.layers = self.layer_changes(programs, per == "frame");
            self.lists_regression = has_regression;
        }
    }

    fn layer_changes(&self, programs: &[&TracedProgram], is_per_frame: bool) -> Vec<KernelChange> {
        let changes = |part: fn(&LayerRow) -> u64| {
            let runs = self.runs.iter().zip(programs);
            let layers: Vec<_> =
                runs.map(|(run, program)| Kernels::of_layers(run, program, is_per_frame, part)).collect();
            // A run without labels has not lost its layers.
            let all_have_layers = layers.iter().all(|layers| layers.kinds() > 0);
            let [before, after] = self.sides(&layers).map(Kernels::mean_of);
            if all_have_layers { before.changes(&after) } else { Vec::new() }
        };
        let ranks: BTreeMap<_, _> = changes(|row| row.own_ns).into_iter().map(|it| it.name).zip(0..).collect();
        let mut layers = changes(|row| row.gpu_ns);
        layers.sort_by_key(|layer| ranks.get(&layer.name).copied());
        layers
    }

    /// Adds the figures of one subject, which `readings` has for each run. Returns whether one is a regression.
    fn add(
        &mut self,
        subject: &str,
        program: Option<&TracedProgram>,
        number: Option<usize>,
        readings: &[Vec<Reading>],
    ) -> bool {
        let mut has_regression = false;
        for name in figures::ALL.map(|figure| figure.name) {
            let of_runs: Vec<_> =
                readings.iter().map(|all| all.iter().find(|it| it.figure.name == name).copied()).collect();
            // The widest noise of any run counts, as where one was sampled.
            let figures = of_runs.iter().flatten().map(|reading| reading.figure);
            let Some(figure) = figures.reduce(|first, it| Figure {
                least_noise: if it.least_noise > first.least_noise { it.least_noise } else { first.least_noise },
                ..first
            }) else {
                continue;
            };
            let sides = self.sides(&of_runs).map(|side| side.iter().copied().collect::<Option<Vec<_>>>());
            let [before, after] = sides
                .each_ref()
                .map(|side| side.as_ref().map(|it| it.iter().map(|it| it.value).sum::<f64>() / it.len() as f64));
            let difference =
                sides[0].as_ref().zip(sides[1].as_ref()).map(|(before, after)| Difference::of(figure, [before, after]));
            let verdict = difference.and_then(|difference| difference.verdict(self.gate.fail_over_percent));
            if figure.role == Role::Gated && before.is_some() && after.is_none() {
                let what = figure.title.to_lowercase();
                self.lesser_doubts
                    .push(format!("Only the baseline has the {what} of {subject}. Record both runs in the same way."));
            }
            let percent =
                |part: Option<f64>| Some(100.0 * part? / before?.abs()).filter(|percent| percent.abs() < MAX_PERCENT);
            let noise = difference.and_then(|difference| difference.noise);
            has_regression |= verdict == Some(Verdict::Regression);
            self.made.changes.push(Change {
                name,
                title: figure.title,
                subject: subject.to_owned(),
                program: program.map(|program| program.name.clone()),
                r#loop: number,
                unit: figure.unit,
                before,
                after,
                change_percent: percent(before.zip(after).map(|(before, after)| after - before)),
                noise,
                noise_percent: percent(noise),
                gated: figure.role != Role::Shown,
                verdict,
            });
        }
        has_regression
    }

    fn finish(self) -> Comparison {
        let Self { mut made, mut lesser_doubts, .. } = self;
        let with = |verdict: Verdict| made.changes.iter().filter(move |change| change.verdict == Some(verdict));
        for change in with(Verdict::Regression) {
            made.regressions.extend((!made.regressions.contains(&change.name)).then_some(change.name));
        }
        let noisy: Vec<_> =
            with(Verdict::TooNoisy).map(|it| format!("{} of {}", it.title.to_lowercase(), it.subject)).collect();
        if !noisy.is_empty() {
            lesser_doubts.push(format!(
                "The noise could hide a regression of twice the limit, in the {}. Give more runs with --before and --after, record for longer, or raise the limit.",
                noisy.join("; ")
            ));
        }
        let is_unjudged =
            |change: &Change| change.gated && change.verdict.is_none() && change.before.and(change.after).is_some();
        if made.changes.iter().any(is_unjudged) || !made.changes.iter().any(|it| it.gated && it.verdict.is_some()) {
            let doubt =
                "The runs have too little in common that can be judged. Record both for longer, and trace the program.";
            lesser_doubts.extend(made.doubts.is_empty().then(|| doubt.to_owned()));
        }
        let has_failed = made.doubts.is_empty() && !made.regressions.is_empty();
        made.doubts.extend(lesser_doubts);
        made.outcome = made.fail_over_percent.map(|_| match (has_failed, made.doubts.is_empty()) {
            (true, _) => Outcome::Failed,
            (_, true) => Outcome::Passed,
            _ => Outcome::CannotJudge,
        });
        made
    }
}
