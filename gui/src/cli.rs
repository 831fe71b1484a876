//! The laptop's command line.

use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand};
use tegralens_link::Ticket;
use tegralens_model::Format;
use tegralens_protocol::text::printable;
use tegralens_protocol::{TraceMode, Tracing, print_message};

use crate::board_list::BoardList;
use crate::boards::Boards;
use crate::commands::Reading;
use crate::deploy::Deploy;
use crate::destination::{self, Destination};
use crate::draft::Existing;
use crate::pull::Pull;
use crate::recorder::Recorder;
use crate::source::{self, InputFile, Source};
use crate::window::{self, WindowArguments};
use crate::{commands, manuals, switch};

/// Shows what a Jetson's memory, GPU and CUDA kernels are doing, live
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    /// What to open in the window: a remembered board's name, a recording, a tegrastats log, or - to read a ticket from
    /// standard input [default: $TEGRALENS_TICKET]
    #[arg(value_name = "SOURCE")]
    sources: Vec<OsString>,
    #[command(flatten)]
    window: WindowArguments,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Install or upgrade the agent on a board over ssh, and remember the board
    Deploy(Deploy),
    /// List, add and forget remembered boards
    Boards(BoardList),
    /// Open the window on this Linux machine's live data
    #[cfg(target_os = "linux")]
    Local(WindowArguments),
    /// Replay a real recording of ResNet-50 on an NVIDIA H200
    Demo(WindowArguments),
    /// Record a board to a file, without a window
    Record {
        #[command(flatten)]
        board: BoardArgument,
        #[command(flatten)]
        output: OutputArguments,
        /// Stop after this long, such as 30s or 5m [default: at Ctrl-C]
        #[arg(long, value_parser = parse_duration)]
        duration: Option<Duration>,
    },
    /// Fetch a board's black box, or a span of it, as one recording
    Pull {
        #[command(flatten)]
        board: BoardArgument,
        #[command(flatten)]
        output: OutputArguments,
        /// Begin this long ago, such as 1h. Only time in which the agent ran counts [default: with the oldest]
        #[arg(long, value_name = "T", value_parser = parse_duration)]
        since: Option<Duration>,
        /// End this long ago [default: now]
        #[arg(long, value_name = "T", value_parser = parse_duration)]
        until: Option<Duration>,
    },
    /// Print the findings, frames, energy, metrics, processes and kernels of a recording or a tegrastats log
    Report {
        /// A recording or a tegrastats log
        file: PathBuf,
        #[command(flatten)]
        input: InputArguments,
        #[command(flatten)]
        frames: FrameArguments,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Leave out autotuning's own kernels, such as XLA's redzone_checker
        #[arg(long)]
        hide_tuning: bool,
    },
    /// Print what changed between two runs: frame time, kernels, memory, energy and temperature
    Compare {
        /// A recording or a tegrastats log
        before: PathBuf,
        /// Likewise
        after: PathBuf,
        /// Exit with 3 if a gated figure is worse by more than this and its noise, such as 5%
        #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
        fail_over: Option<f64>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        input: InputArguments,
        #[command(flatten)]
        frames: FrameArguments,
    },
    /// Write a recording or a tegrastats log for a spreadsheet or for Perfetto
    Export {
        /// A recording or a tegrastats log
        file: PathBuf,
        #[command(flatten)]
        input: InputArguments,
        /// What to write
        #[arg(long, value_enum)]
        format: ExportFormat,
        /// What a CSV file holds [default: metrics]
        #[arg(long, value_enum)]
        table: Option<Table>,
        #[command(flatten)]
        output: OutputArguments,
    },
    /// List a board's traced programs, or change what they record
    Trace {
        #[command(flatten)]
        board: BoardArgument,
        /// The new mode [default: only list the programs]
        #[arg(value_parser = mode_parser())]
        mode: Option<TraceMode>,
        /// Only this program [default: all]
        #[arg(long)]
        pid: Option<u32>,
        /// Record NVTX ranges too; `full` always does
        #[arg(long)]
        nvtx: bool,
    },
    /// Write man pages and shell completions, as for ~/.local/share
    Manuals {
        /// Where man, bash-completion, zsh and fish are made
        #[arg(value_parser = destination::path_parser())]
        directory: PathBuf,
        /// Those of tegralens-agent instead
        #[cfg(target_os = "linux")]
        #[arg(long)]
        agent: bool,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExportFormat {
    /// A table, safe to open in a spreadsheet
    Csv,
    /// A JSON trace with kernels, ranges and counters, for ui.perfetto.dev
    Perfetto,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Table {
    /// A row for each moment, and a column for each metric
    Metrics,
    /// A row for each kernel, copy, call and range
    Kernels,
}

#[derive(clap::Args)]
pub(crate) struct BoardArgument {
    /// A remembered board's name, or - to read its ticket from standard input [default: $TEGRALENS_TICKET]
    board: Option<String>,
}

impl BoardArgument {
    pub(crate) fn ticket(&self, boards: &Boards) -> anyhow::Result<Ticket> {
        if self.board.is_none() && source::ticket_variable().is_none() {
            let message =
                "name a remembered board, give - to read a ticket from standard input, or set TEGRALENS_TICKET";
            Arguments::command().error(clap::error::ErrorKind::MissingRequiredArgument, message).exit();
        }
        source::ticket_from_argument(self.board.as_deref(), boards)
    }
}

#[derive(clap::Args)]
struct OutputArguments {
    /// The file to write, or - for standard output
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    force: bool,
}

impl OutputArguments {
    /// It fails at once where the work would be in vain.
    fn destination(self, is_binary: bool) -> anyhow::Result<Destination> {
        if self.output.as_os_str() != "-" {
            let existing = Existing::allowed(&self.output, self.force)?;
            return Ok(Destination::File(self.output, existing));
        }
        if is_binary && std::io::stdout().is_terminal() {
            exit_with_conflict("a recording is not for a terminal. Redirect standard output, or name a file");
        }
        Ok(Destination::StandardOutput)
    }
}

#[derive(clap::Args)]
pub(crate) struct LogArguments {
    /// The time between the samples of a tegrastats log that has no times, such as 500ms [default: 1s]
    #[arg(long, value_name = "T", value_parser = parse_interval)]
    pub(crate) interval: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct FrameArguments {
    /// Take frames from the NVTX ranges whose names begin with this [default: find them]
    #[arg(long = "frames", value_name = "RANGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) range: Option<String>,
}

#[derive(clap::Args)]
struct InputArguments {
    /// Leave out what comes before this time since the beginning, such as 10s
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Leave out what comes after this time since the beginning
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    to: Option<Duration>,
    #[command(flatten)]
    logs: LogArguments,
}

impl InputArguments {
    fn file(&self, path: PathBuf) -> InputFile {
        InputFile { path, interval: self.logs.interval }
    }

    /// Since a file's beginning.
    fn clip_ns(&self) -> RangeInclusive<i64> {
        if self.from.zip(self.to).is_some_and(|(from, to)| from > to) {
            exit_with_conflict("--from must not be later than --to");
        }
        let nanoseconds = |time: Duration| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX);
        self.from.map_or(i64::MIN, nanoseconds)..=self.to.map_or(i64::MAX, nanoseconds)
    }
}

fn exit_with_conflict(message: &str) -> ! {
    Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit()
}

/// A whole number alone is milliseconds to tegrastats and seconds to our other flags, so it is neither here.
fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let interval = parse_duration(text).ok().filter(|_| text.parse::<u64>().is_err());
    let is_sound = |interval: &Duration| (Duration::from_millis(1)..=Duration::from_hours(24)).contains(interval);
    interval.filter(is_sound).ok_or("write it with its unit, like 500ms or 2s, from 1ms to 24h")
}

/// Without its sign, 0.05 could mean 5%.
fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number.filter(|percent| (0.0..1e6).contains(percent)).ok_or("write it with a percent sign, like 5% or 2.5%")
}

fn mode_parser() -> impl TypedValueParser<Value = TraceMode> {
    let modes = TraceMode::ALL.map(|mode| PossibleValue::new(mode.name()).help(mode.description()));
    PossibleValuesParser::new(modes).try_map(|name| name.parse::<TraceMode>())
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let bare_seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    bare_seconds.or_else(|| humantime::parse_duration(text).ok()).ok_or("write it like 500ms, 30s, 5m or 2h")
}

/// What `compare` has already told in full.
#[derive(Debug)]
struct Regression;

impl std::fmt::Display for Regression {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a regression")
    }
}

/// Does what the command line says.
pub fn run() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| exit_with_usage(&error));
    match execute(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Regression>() => ExitCode::from(3),
        Err(error) => {
            if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
                print_message!("tegralens: {}", printable(&format!("{error:#}")));
            }
            ExitCode::FAILURE
        }
    }
}

/// clap repeats the argument that it trips over, which may be a ticket.
fn exit_with_usage(error: &clap::Error) -> ! {
    let text = error.to_string();
    let mut tickets =
        std::env::args_os().filter_map(|word| word.into_string().ok()).filter(|word| Ticket::is_intended_by(word));
    if tickets.any(|ticket| text.contains(&ticket)) {
        Arguments::command().error(error.kind(), "a ticket does not belong in that place").exit();
    }
    error.exit()
}

fn execute(Arguments { sources, window, command }: Arguments) -> anyhow::Result<()> {
    let boards = Boards::of_this_user();
    match command {
        None => {
            let mut sources: Vec<_> =
                sources.iter().map(|text| Source::resolve(text, &boards)).collect::<Result<_, _>>()?;
            if sources.is_empty() && source::ticket_variable().is_some() {
                sources.push(Source::Board(source::ticket_from_argument(None, &boards)?));
            }
            window::open(sources, boards, window)
        }
        Some(Command::Deploy(deploy)) => match deploy.run(&boards)?.filter(|_| deploy.open) {
            Some(ticket) => window::open(vec![Source::Board(ticket)], boards, window),
            None => Ok(()),
        },
        Some(Command::Boards(list)) => list.run(&boards),
        #[cfg(target_os = "linux")]
        Some(Command::Manuals { directory, agent: true }) => {
            manuals::write(tegralens_agent::cli::command(), &directory)
        }
        Some(Command::Manuals { directory, .. }) => manuals::write(Arguments::command(), &directory),
        #[cfg(target_os = "linux")]
        Some(Command::Local(window)) => window::open(vec![Source::ThisMachine], boards, window),
        Some(Command::Demo(window)) => window::open(vec![Source::Demo], boards, window),
        Some(Command::Record { board, output, duration }) => {
            let (ticket, destination) = (board.ticket(&boards)?, output.destination(true)?);
            commands::record(&Recorder { ticket, destination, duration, notes: None }, &boards)
        }
        Some(Command::Pull { board, output, since, until }) => {
            if since.is_some_and(|since| since <= until.unwrap_or_default()) {
                exit_with_conflict("--since must be longer ago than --until, and than now");
            }
            let (ticket, destination) = (board.ticket(&boards)?, output.destination(true)?);
            commands::pull(&Pull { ticket, since, until: until.unwrap_or_default(), destination }, &boards)
        }
        Some(Command::Report { file, input, frames, json, hide_tuning }) => {
            let reading = Reading { clip_ns: input.clip_ns(), frame_range: frames.range };
            commands::report(&input.file(file), &reading, json, hide_tuning)
        }
        Some(Command::Compare { before, after, fail_over, json, input, frames }) => {
            let reading = Reading { clip_ns: input.clip_ns(), frame_range: frames.range };
            let has_regressed =
                commands::compare(&[before, after].map(|it| input.file(it)), &reading, fail_over, json)?;
            if has_regressed { Err(anyhow::Error::msg(Regression)) } else { Ok(()) }
        }
        Some(Command::Export { file, input, format, table, output }) => {
            let format = match (format, table) {
                (ExportFormat::Csv, None | Some(Table::Metrics)) => Format::MetricsCsv,
                (ExportFormat::Csv, Some(Table::Kernels)) => Format::KernelsCsv,
                (ExportFormat::Perfetto, None) => Format::Perfetto,
                (ExportFormat::Perfetto, Some(_)) => {
                    exit_with_conflict("--table is for --format csv; a trace has both")
                }
            };
            commands::export(&input.file(file), input.clip_ns(), format, &output.destination(false)?)
        }
        Some(Command::Trace { mut board, mut mode, pid, nvtx }) => {
            // With the board in the environment, a single word is the mode, unless a board has that name.
            if let Some(word) = board.board.as_ref().filter(|_| mode.is_none() && source::ticket_variable().is_some())
                && let Ok(named) = word.parse::<TraceMode>()
                && !boards.list()?.contains_key(word)
            {
                (board.board, mode) = (None, Some(named));
            }
            if nvtx && mode.is_none() {
                exit_with_conflict("--nvtx needs a mode, such as kernels");
            }
            switch::trace(board.ticket(&boards)?, pid, mode.map(|mode| Tracing { mode, nvtx }))
        }
    }
}
