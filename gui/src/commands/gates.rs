//! `tegralens compare` and `tegralens check`, whose exit codes a CI job acts on.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use tegralens_model::analysis::{
    self, Analysis, Budget, Comparison, Demands, Evidence, Forbidden, Gate, Outcome, Pair,
};

use super::arguments::{FrameArguments, InputArguments, parse_percent};
use super::report::{ReadOptions, print};

/// The analyses of all runs are in memory at once.
const MAX_RUNS_A_SIDE: usize = 64;

/// A gate has failed. The command has printed why, so this only sets the exit code.
#[derive(Debug, thiserror::Error)]
#[error("a gate has failed")]
pub(crate) struct GateFailed;

/// The arguments that both commands have.
#[derive(clap::Args)]
struct Reading {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArguments,
    #[command(flatten)]
    frames: FrameArguments,
}

impl Reading {
    fn analyse(&self, path: &Path) -> anyhow::Result<Analysis> {
        let options = ReadOptions { clip_ns: self.input.clip_ns()?, frames: self.frames.options() };
        let store = options.of(&self.input.file(path.to_owned()))?;
        ensure!(store.span_ns().is_some(), "{} holds no data. Record for some seconds", path.display());
        Ok(Analysis::of(Evidence::of(&store)))
    }
}

/// Turns an outcome into the command's result. A reader that has left, such as `head`, must not hide the verdict.
fn conclude(outcome: Option<Outcome>, doubts: &[String], printed: anyhow::Result<()>) -> anyhow::Result<()> {
    match outcome {
        Some(Outcome::Failed) => bail!(GateFailed),
        Some(Outcome::CannotJudge) => bail!("the gate cannot judge. {}", doubts.first().map_or("", String::as_str)),
        Some(Outcome::Passed) | None => printed,
    }
}

#[derive(clap::Args)]
pub(crate) struct Compare {
    /// A recording or a tegrastats log
    #[arg(value_name = "BEFORE", required_unless_present_any = ["before", "after"], requires = "second")]
    first: Option<PathBuf>,
    /// The run to compare it with
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,
    /// Repeated runs of the baseline, in place of BEFORE. They show how noisy the machine is
    #[arg(long, value_name = "FILE", num_args = 1..=MAX_RUNS_A_SIDE, requires = "after", conflicts_with = "first")]
    before: Vec<PathBuf>,
    /// Repeated runs to compare with them, in place of AFTER
    #[arg(long, value_name = "FILE", num_args = 1..=MAX_RUNS_A_SIDE, requires = "before", conflicts_with = "first")]
    after: Vec<PathBuf>,
    /// Exit with 3 if a gated figure is worse by more than this and its noise, such as 5%, and with 1 if the runs do
    /// not tell
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
    /// Compare two different programs, each by its name or pid, such as python3=trtexec
    #[arg(long, value_name = "BEFORE=AFTER")]
    pair: Vec<Pair>,
    #[command(flatten)]
    reading: Reading,
}

impl Compare {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let analyse = |single: &Option<PathBuf>, repeated: &[PathBuf]| {
            single.iter().chain(repeated).map(|path| self.reading.analyse(path)).collect::<anyhow::Result<Vec<_>>>()
        };
        let sides = [analyse(&self.first, &self.before)?, analyse(&self.second, &self.after)?];
        let [before, after] = sides.each_ref().map(|side| side.iter().collect::<Vec<_>>());
        let comparison = Comparison::of(&before, &after, &Gate { fail_over_percent: self.fail_over, pairs: self.pair });
        conclude(comparison.outcome, &comparison.doubts, print(&comparison, self.reading.json))
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("demands").required(true).multiple(true))]
pub(crate) struct Check {
    /// A recording or a tegrastats log
    file: PathBuf,
    /// The most that a figure may be, such as frame_time_p99=33ms, dropped_frames=0 or peak_board_memory=6GiB
    #[arg(long, value_name = "NAME=VALUE", group = "demands")]
    max: Vec<Budget>,
    /// The least that a figure may be, such as frame_rate=29.5
    #[arg(long, value_name = "NAME=VALUE", group = "demands")]
    min: Vec<Budget>,
    /// A kind of finding that the run must not have, such as memory_leak; or `warning` for any warning or failure
    #[arg(long, value_name = "KIND", group = "demands")]
    forbid: Vec<Forbidden>,
    /// Only this program, by its name or pid [default: each]
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    /// Only the loop with this number in the report [default: each]
    #[arg(long = "loop", value_name = "NUMBER")]
    loop_number: Option<usize>,
    #[command(flatten)]
    reading: Reading,
}

impl Check {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let Self { file, max, min, forbid, program, loop_number, reading } = self;
        let demands = Demands { max, min, forbidden: forbid, program, loop_number };
        let check = analysis::Check::of(&reading.analyse(&file)?, &demands);
        conclude(Some(check.outcome), &check.doubts, print(&check, reading.json))
    }
}
