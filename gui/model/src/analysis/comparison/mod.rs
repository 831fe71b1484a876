//! What changed between two runs. Serialised it is the JSON, whose keys are public; displayed it is the text.

mod run;
mod text;

use serde::Serialize;
use tegralens_common::text::{JOULES, NANOSECONDS, printable};
use tegralens_protocol::event;
use tegralens_protocol::metric::{self, BYTES, CELSIUS, HERTZ, WATTS};

use super::summary::Analysis;
use run::{Figure, RunFigures};

/// Two equal runs differ by more than either does within itself, since each process gets other cores and pages.
const LEAST_NOISE_PERCENT: f64 = 1.0;

/// Allocators and drivers round to blocks of some MiB.
const MEMORY_NOISE_BYTES: f64 = (16 << 20) as f64;

/// Caches and other programs move the whole board's figure.
const BOARD_MEMORY_NOISE_BYTES: f64 = (128 << 20) as f64;

/// What a change means, given the noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Better by more than the noise.
    Better,
    /// Within the noise.
    Same,
    /// Worse by more than the noise.
    Worse,
    /// Worse by more than the limit and the noise together.
    Regression,
}

/// One figure of both runs.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// The figure's key in JSON.
    pub name: &'static str,
    /// The figure's name for people.
    #[serde(skip)]
    pub title: &'static str,
    /// The unit of both values.
    pub unit: &'static str,
    /// The value of the first run, or `None` if that run lacks it.
    pub before: Option<f64>,
    /// The value of the second run, or `None` if that run lacks it.
    pub after: Option<f64>,
    /// The change, in percent of the value before.
    pub change_percent: Option<f64>,
    /// How much of a change the runs' own spread could explain. `None` if they are too short to tell.
    pub noise_percent: Option<f64>,
    /// Whether it can fail a gate.
    pub gated: bool,
    /// What the change means, or `None` if the noise is unknown.
    pub verdict: Option<Verdict>,
}

/// One kernel, copy or graph in both runs, for each frame or each second.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "a side that lacks it has no figures")]
pub struct KernelChange {
    pub name: String,
    pub short_name: String,
    /// Which runs have it: `new`, `vanished` or `both`.
    pub status: &'static str,
    pub before_count: Option<f64>,
    pub after_count: Option<f64>,
    pub before_ns: Option<f64>,
    pub after_ns: Option<f64>,
    pub change_percent: Option<f64>,
}

impl KernelChange {
    /// The time that it adds, or saves.
    pub fn added_ns(&self) -> f64 {
        self.after_ns.unwrap_or(0.0) - self.before_ns.unwrap_or(0.0)
    }
}

/// What changed between two runs.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// What the figures are per: `frame` if both runs have frames, and else `second`.
    pub per: &'static str,
    /// The limit of the gate.
    pub fail_over_percent: Option<f64>,
    /// The names of the changes that are beyond it.
    pub regressions: Vec<&'static str>,
    /// Why the runs may differ for other reasons than the one under test. Safe to print.
    pub warnings: Vec<String>,
    /// The figures that either run has.
    pub changes: Vec<Change>,
    /// The kernels, the one with the largest difference in time first.
    pub kernels: Vec<KernelChange>,
    /// Why a gate that passes would prove nothing, if that is so.
    #[serde(skip)]
    pub why_inconclusive: Option<&'static str>,
}

/// How a figure is judged.
#[derive(Clone, Copy)]
struct Rule {
    is_gated: bool,
    is_more_better: bool,
    /// The least noise, in the figure's own unit.
    least_noise: f64,
}

const GATED: Rule = Rule { is_gated: true, is_more_better: false, least_noise: 0.0 };
const SHOWN: Rule = Rule { is_gated: false, ..GATED };
const MEMORY: Rule = Rule { least_noise: MEMORY_NOISE_BYTES, ..GATED };

fn percent_of(change: f64, before: f64) -> Option<f64> {
    Some(100.0 * change / before).filter(|percent| percent.is_finite())
}

impl Comparison {
    /// Compares two runs. With a limit, a gated figure that is worse by more than the limit and its noise is a
    /// regression.
    pub fn of(before: &Analysis, after: &Analysis, fail_over_percent: Option<f64>) -> Self {
        let has_frames = [before, after].map(|analysis| !analysis.whole.frames.is_empty());
        let is_per_frame = has_frames == [true; 2];
        let runs = [before, after].map(|analysis| RunFigures::of(analysis, is_per_frame));
        let mut comparison = Self {
            per: if is_per_frame { "frame" } else { "second" },
            fail_over_percent,
            regressions: Vec::new(),
            warnings: warnings(&runs, has_frames),
            changes: Vec::new(),
            kernels: kernels(&runs),
            why_inconclusive: None,
        };
        comparison.add_times(&runs, is_per_frame);
        comparison.add_resources(&runs, is_per_frame);
        let has_kernels =
            |side: fn(&KernelChange) -> Option<f64>| comparison.kernels.iter().any(|it| side(it).is_some());
        comparison.why_inconclusive = if has_frames == [true, false]
            || has_kernels(|it| it.before_ns) && !has_kernels(|it| it.after_ns)
        {
            Some(
                "the first run has frames or kernels that the second lacks. See whether the program ran, and was traced alike",
            )
        } else if !comparison.changes.iter().any(|change| change.gated && change.verdict.is_some()) {
            Some("the runs have no figure in common that can be judged. Record both for longer, and trace the program")
        } else {
            None
        };
        comparison
    }

    fn add_times(&mut self, runs: &[RunFigures<'_>; 2], is_per_frame: bool) {
        let of_frames = |figure| runs.each_ref().map(|run| run.of_frames(figure));
        let bare = |figures: [Option<Figure>; 2]| figures.map(|it| it.map(|it| Figure { spread: None, ..it }));
        self.add("frames", "Frames", metric::COUNT, SHOWN, bare(of_frames(|it| Some(it.count as f64))));
        self.add("frame_rate", "Frame rate", HERTZ, Rule { is_more_better: true, ..GATED }, of_frames(|it| it.rate_hz));
        self.add("frame_time_p50", "Frame time, p50", NANOSECONDS, GATED, of_frames(|it| Some(it.p50_ns as f64)));
        self.add("frame_time_p99", "Frame time, p99", NANOSECONDS, SHOWN, of_frames(|it| Some(it.p99_ns as f64)));
        self.add(
            "frame_time_worst",
            "Frame time, worst",
            NANOSECONDS,
            SHOWN,
            bare(of_frames(|it| Some(it.worst_ns as f64))),
        );

        // Sampled totals are estimates, good to about a fifth.
        let noise_percent = if runs.iter().any(|run| run.program.is_some_and(|it| it.is_sampled)) { 20.0 } else { 2.0 };
        let sum = |time_ns: &dyn Fn(&KernelChange) -> Option<f64>| {
            self.kernels.iter().filter_map(time_ns).reduce(|sum, more| sum + more)
        };
        let totals_ns = [sum(&|it| it.before_ns), sum(&|it| it.after_ns)];
        // More time in a second may be more work done. So the first run's launches are priced at each run's durations.
        let same_ns = [
            sum(&|it| it.after_ns.and(it.before_ns)),
            sum(&|it| Some(it.before_count? * it.after_ns? / it.after_count?)),
        ];
        let rule = |[before_ns, _]: [Option<f64>; 2]| Rule {
            least_noise: before_ns.unwrap_or(0.0) * noise_percent / 100.0,
            ..GATED
        };
        let [totals, same] = [totals_ns, same_ns].map(|times_ns| times_ns.map(|it| it.map(Figure::exact)));
        if is_per_frame {
            self.add("gpu_time", "GPU time a frame", NANOSECONDS, rule(totals_ns), totals);
        } else {
            self.add("gpu_time", "GPU time a second", NANOSECONDS, SHOWN, bare(totals));
            self.add("same_launches_time", "The same launches", NANOSECONDS, rule(same_ns), same);
        }
    }

    fn add_resources(&mut self, runs: &[RunFigures<'_>; 2], is_per_frame: bool) {
        let each = |figure: &dyn Fn(&RunFigures<'_>) -> Option<Figure>| runs.each_ref().map(figure);
        let cuda = each(&|run| run.peak(run.program?.memory.as_ref().map(|memory| &memory.total)));
        self.add("peak_cuda_memory", "Peak allocated", BYTES, MEMORY, cuda);
        self.add("peak_gpu_memory", "Peak GPU memory of the process", BYTES, MEMORY, each(&|run| run.process_peak(0)));
        // Processes are read once a second, which may miss a peak while a model loads.
        self.add(
            "peak_cpu_memory",
            "Peak CPU memory of the process",
            BYTES,
            Rule { is_gated: false, ..MEMORY },
            each(&|run| run.process_peak(1)),
        );
        let of_board = Rule {
            is_gated: runs.iter().all(|run| run.program.is_none()),
            least_noise: BOARD_MEMORY_NOISE_BYTES,
            ..GATED
        };
        let used = each(&|run| run.peak(run.evidence.series(metric::MEMORY_USED)));
        self.add("peak_board_memory", "Peak memory of the board", BYTES, of_board, used);
        if is_per_frame {
            self.add("energy", "Energy a frame", JOULES, GATED, each(&|run| run.energy()));
        } else {
            // Power is not gated for a traced program, since one that gets faster draws more.
            self.add(
                "power",
                "Energy a second",
                WATTS,
                Rule { least_noise: 0.0, ..of_board },
                each(&|run| run.energy()),
            );
        }
        self.add(
            "peak_temperature",
            "Peak temperature",
            CELSIUS,
            Rule { least_noise: 2.0, ..SHOWN },
            each(&|run| run.hottest()),
        );
    }

    fn add(
        &mut self,
        name: &'static str,
        title: &'static str,
        unit: &'static str,
        rule: Rule,
        figures: [Option<Figure>; 2],
    ) {
        let [before, after] = figures.map(|figure| figure.map(|figure| figure.value));
        let change_percent = before.zip(after).and_then(|(before, after)| percent_of(after - before, before));
        let noise_percent = figures[0].zip(figures[1]).and_then(|(before, after)| {
            // The noise is how far each run strays towards the other.
            let (lower, higher) = if after.value >= before.value { (before, after) } else { (after, before) };
            let noise = lower.spread?[1] - lower.value + higher.value - higher.spread?[0];
            Some(percent_of(noise.max(rule.least_noise), before.value.abs())?.max(LEAST_NOISE_PERCENT))
        });
        let verdict = change_percent.zip(noise_percent).map(|(change, noise)| {
            match if rule.is_more_better { -change } else { change } {
                loss if rule.is_gated && self.fail_over_percent.is_some_and(|limit| loss > limit + noise) => {
                    Verdict::Regression
                }
                loss if loss > noise => Verdict::Worse,
                loss if loss < -noise => Verdict::Better,
                _ => Verdict::Same,
            }
        });
        self.regressions.extend((verdict == Some(Verdict::Regression)).then_some(name));
        let change =
            Change { name, title, unit, before, after, change_percent, noise_percent, gated: rule.is_gated, verdict };
        self.changes.extend(before.or(after).map(|_| change));
    }
}

fn kernels(runs: &[RunFigures<'_>; 2]) -> Vec<KernelChange> {
    let [before, after] = runs.each_ref().map(RunFigures::kernels);
    let new = after.iter().filter(|(full, _)| !before.contains_key(*full));
    let change = |(full, (name, _)): (&&str, &(&crate::analysis::evidence::NameTotals, _))| {
        let [before, after] = [&before, &after].map(|kernels| kernels.get(full).map(|(_, sums)| *sums));
        KernelChange {
            name: (*full).to_owned(),
            short_name: name.label.short.clone(),
            status: if before.is_none() {
                "new"
            } else if after.is_none() {
                "vanished"
            } else {
                "both"
            },
            before_count: before.map(|[count, _]| count),
            after_count: after.map(|[count, _]| count),
            before_ns: before.map(|[_, time_ns]| time_ns),
            after_ns: after.map(|[_, time_ns]| time_ns),
            change_percent: before.zip(after).and_then(|(before, after)| percent_of(after[1] - before[1], before[1])),
        }
    };
    let mut kernels: Vec<_> = before.iter().chain(new).map(change).collect();
    kernels.sort_by(|one, other| other.added_ns().abs().total_cmp(&one.added_ns().abs()));
    kernels
}

fn warnings(runs: &[RunFigures<'_>; 2], has_frames: [bool; 2]) -> Vec<String> {
    let [before, after] = runs.each_ref().map(RunFigures::circumstances);
    let differing = before.into_iter().zip(after).filter(|(before, after)| before != after);
    let mut warnings: Vec<_> = differing
        .map(|((what, before), (_, after))| {
            let [before, after] =
                [before, after].map(|it| it.map_or_else(|| "unknown".to_owned(), |it| printable(&it)));
            format!("The {what} differs: {before} before, {after} after.")
        })
        .collect();
    for ((run, which), has_own) in runs.iter().zip(["first", "second"]).zip(has_frames) {
        let had = |kind: &str| run.evidence.events.iter().any(|timed| timed.event.kind == kind);
        let faults = [
            (has_own && run.frames.is_none(), "is the only one with frames, so both are taken per second"),
            (run.frames.is_some_and(|frames| frames.statistics.count < 15), "has too few frames to judge their times"),
            (run.evidence.has_losses, "has lost data, so its figures may be too low"),
            (had(event::POWER_MODE), "changed its power mode on the way"),
            (had(event::THERMAL_THROTTLE) || had(event::OVER_CURRENT), "was throttled"),
        ];
        warnings.extend(
            faults.into_iter().filter(|(holds, _)| *holds).map(|(_, fault)| format!("The {which} run {fault}.")),
        );
    }
    warnings
}
