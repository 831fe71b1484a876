//! `tegralens compare` and `tegralens check`, whose exit codes a CI job acts on.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use tegralens_client::atomic_file::Existing;
use tegralens_client::destination::Destination;
use tegralens_model::analysis::{
    self, Analysis, Budget, Comparison, Demands, Evidence, Forbidden, Gate, Outcome, Pair,
};

use super::arguments::{FrameArguments, InputArguments, parse_percent, path_parser};
use super::report::{print_json, print_text};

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
        let store = self.input.span()?.read(&self.input.file(path.to_owned()), self.frames.options())?;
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
    /// The earlier run: a recording, a trace or a log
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
    /// Fail if a figure that is marked with * is worse by more than this, such as 5%, beyond its noise. The
    /// exit code is then 3, or 1 if the runs cannot tell
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
    /// Compare two different programs, each by its name or pid, such as python3=trtexec
    #[arg(long, value_name = "BEFORE=AFTER")]
    pair: Vec<Pair>,
    /// Also write the comparison as a page to send, such as change.html
    #[arg(long, short, visible_alias = "html", value_name = "FILE", value_parser = path_parser())]
    output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Compare {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let paths = [(&self.first, &self.before), (&self.second, &self.after)]
            .map(|(single, repeated)| Vec::from_iter(single.iter().chain(repeated)));
        let destination = self.output.map(|output| {
            let is_read = paths.iter().flatten().any(|path| self.reading.input.file(path.to_path_buf()).reads(&output));
            ensure!(!is_read, "that would replace a file that is read. Choose another --output");
            Existing::allowed(&output, self.force).map(|existing| Destination::File(output, existing))
        });
        let destination = destination.transpose()?;
        let analyse =
            |side: &[&PathBuf]| side.iter().map(|path| self.reading.analyse(path)).collect::<anyhow::Result<Vec<_>>>();
        let sides = [analyse(&paths[0])?, analyse(&paths[1])?];
        let [before, after] = sides.each_ref().map(|side| side.iter().collect::<Vec<_>>());
        let comparison = Comparison::of(&before, &after, &Gate { fail_over_percent: self.fail_over, pairs: self.pair });
        if let Some(destination) = destination {
            // The page is for others, so it has the files' names and not their folders.
            let name = |path: &&PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let named = [0, 1].map(|side| Vec::from_iter(paths[side].iter().map(name).zip(&sides[side])));
            let page = comparison.page([&named[0], &named[1]]).to_html();
            destination.write(|mut file| Ok(file.write_all(page.as_bytes())?))?;
            log::info!("Saved {destination}.");
        }
        let printed =
            if self.reading.json { print_json(&comparison) } else { print_text(&comparison.document(), false) };
        conclude(comparison.outcome, &comparison.doubts, printed)
    }
}

/// What `check` and `watch` hold a run to.
#[derive(clap::Args)]
pub(super) struct DemandArguments {
    /// The most that a figure may be, such as frame_time_p99=33ms, dropped_frames=0 or peak_board_memory=6GiB. An
    /// unknown name gets the list of all
    #[arg(long, value_name = "NAME=VALUE")]
    max: Vec<Budget>,
    /// The least that a figure may be, such as frame_rate=29.5
    #[arg(long, value_name = "NAME=VALUE")]
    min: Vec<Budget>,
    /// A kind of finding that the run must not have, such as memory_leak; or `warning` for any warning or failure
    #[arg(long, value_name = "KIND")]
    forbid: Vec<Forbidden>,
    /// Only this program, by its name or pid [default: each]
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    /// Only the loop with this number in the report [default: each]
    #[arg(long = "loop", value_name = "NUMBER")]
    loop_number: Option<usize>,
}

impl From<DemandArguments> for Demands {
    fn from(DemandArguments { max, min, forbid, program, loop_number }: DemandArguments) -> Self {
        Self { max, min, forbidden: forbid, program, loop_number }
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("demands").args(["max", "min", "forbid"]).required(true).multiple(true))]
pub(crate) struct Check {
    /// A recording, a trace of Nsight Systems or PyTorch, or a log of tegrastats or jtop
    file: PathBuf,
    #[command(flatten)]
    demands: DemandArguments,
    #[command(flatten)]
    reading: Reading,
}

impl Check {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let Self { file, demands, reading } = self;
        let check = analysis::Check::of(&reading.analyse(&file)?, &demands.into());
        let printed = if reading.json { print_json(&check) } else { print_text(&check.document(), false) };
        conclude(Some(check.outcome), &check.doubts, printed)
    }
}
