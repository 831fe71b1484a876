//! The command line of `tegralens`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand};
use tegralens_client::boards::Boards;
use tegralens_client::pull::{Edge, Pull, Span};
use tegralens_client::recorder::Recorder;
use tegralens_client::source::{self, Source};
use tegralens_common::text::printable;
use tegralens_link::Ticket;
use tegralens_protocol::{TraceMode, Tracing};

use crate::commands::arguments::{
    BoardArgument, OutputArguments, UsageError, parse_duration, parse_moment, path_parser,
};
use crate::commands::boards::BoardList;
use crate::commands::deploy::Deploy;
use crate::commands::export::ExportArguments;
use crate::commands::file_span::Moment;
use crate::commands::gates::{Check, Compare, GateFailed};
use crate::commands::report::ReportArguments;
use crate::commands::top::TopArguments;
use crate::commands::watch::{self, WatchArguments};
use crate::commands::window_arguments::WindowArguments;
use crate::commands::{manuals, record, trace};

#[cfg(feature = "window")]
use crate::window::open as open_window;

/// Shows what a Jetson's memory, GPU and CUDA kernels are doing, live
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    /// What to open in the window: a remembered board's name, a recording, a trace, a log, or - to read a ticket from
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
    /// Install or upgrade the agent and tegralens on a board over ssh, and remember the board
    Deploy(Deploy),
    /// List, add and forget remembered boards
    Boards(BoardList),
    /// Open the window on this Linux machine's live data
    #[cfg(all(target_os = "linux", feature = "window"))]
    Local(WindowArguments),
    /// Open a real recording of two cameras on an NVIDIA H100, with slow frames to look into
    #[cfg(feature = "window")]
    Demo(WindowArguments),
    /// Show a board live in this terminal, or a recording, a trace or a log
    Top(TopArguments),
    /// Save each warning and failure of a board with the data around it, and tell somebody
    Watch(WatchArguments),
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
    /// Fetch what a board has recorded by itself (its black box), or a span of that, as one recording
    Pull {
        #[command(flatten)]
        board: BoardArgument,
        #[command(flatten)]
        output: OutputArguments,
        /// Begin at this time of day, such as 03:12 or "2026-12-28 03:12", or this long ago, such as 1h. Only time in
        /// which the agent ran counts [default: with the oldest data]
        #[arg(long, value_name = "TIME", value_parser = parse_moment)]
        since: Option<Moment>,
        /// End at this time of day, or this long ago [default: now]
        #[arg(long, value_name = "TIME", value_parser = parse_moment)]
        until: Option<Moment>,
        /// Fetch the incidents that the board's watcher has saved instead. The output is then a directory
        #[arg(long, conflicts_with_all = ["since", "until", "force"])]
        incidents: bool,
    },
    /// Print what went wrong in a recording, a trace or a log, and where its time, memory and energy went
    Report(ReportArguments),
    /// Print what changed between runs: frame times, drops, tokens, layers, kernels, memory, energy and temperature
    Compare(Compare),
    /// Check one run against limits and forbidden findings, as in CI; the exit code is 3 if it fails
    Check(Check),
    /// Turn a recording, a trace or a log into a page to send, a table, or a file for Perfetto or Foxglove
    Export(ExportArguments),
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
        /// Sample the programs' threads, to see which function or which other process made a frame slow
        #[arg(long, overrides_with = "no_cpu")]
        cpu: bool,
        /// Stop sampling them
        #[arg(long)]
        no_cpu: bool,
        /// Measure each process's GPU time for this long, up to 1h, on a board that does not do so by default
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        gpu_time: Option<Duration>,
    },
    /// Write man pages and shell completions into a directory such as ~/.local/share
    Manuals {
        /// Where man, bash-completion, zsh and fish are made
        #[arg(value_parser = path_parser())]
        directory: PathBuf,
        /// Those of tegralens-agent instead
        #[cfg(target_os = "linux")]
        #[arg(long)]
        agent: bool,
    },
}

fn mode_parser() -> impl TypedValueParser<Value = TraceMode> {
    let modes = TraceMode::ALL.map(|mode| PossibleValue::new(mode.name()).help(mode.description()));
    PossibleValuesParser::new(modes).try_map(|name| name.parse::<TraceMode>())
}

/// Does what the command line says.
pub fn run() -> ExitCode {
    tegralens_common::logging::init();
    let arguments = Arguments::try_parse().unwrap_or_else(|error| exit_with_usage(&error));
    match execute(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<GateFailed>() => ExitCode::from(3),
        Err(error) if error.is::<UsageError>() => {
            Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, error).exit()
        }
        Err(error) => {
            if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
                log::error!("{}", printable(&format!("{error:#}")));
            }
            ExitCode::FAILURE
        }
    }
}

/// Prints a usage error and exits. clap would repeat the argument that it trips over, which may be a ticket.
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
            open_window(sources, boards, window)
        }
        Some(Command::Deploy(deploy)) => match deploy.run(&boards)?.filter(|_| deploy.open) {
            Some(ticket) => open_window(vec![Source::Board(ticket)], boards, window),
            None => Ok(()),
        },
        Some(Command::Boards(list)) => list.run(&boards),
        #[cfg(target_os = "linux")]
        Some(Command::Manuals { directory, agent: true }) => {
            manuals::write(tegralens_agent::cli::command(), &directory)
        }
        Some(Command::Manuals { directory, .. }) => manuals::write(Arguments::command(), &directory),
        #[cfg(all(target_os = "linux", feature = "window"))]
        Some(Command::Local(window)) => open_window(vec![Source::ThisMachine], boards, window),
        #[cfg(feature = "window")]
        Some(Command::Demo(window)) => open_window(vec![Source::Demo], boards, window),
        Some(Command::Top(top)) => crate::terminal::run(top.open(boards.clone())?, boards),
        Some(Command::Watch(watch)) => watch.run(&boards),
        Some(Command::Record { board, output, duration }) => {
            let (ticket, destination) = (board.ticket(&boards)?, output.destination(true)?);
            record::record(&Recorder { ticket, destination, duration, notes: None }, &boards)
        }
        Some(Command::Pull { board, output, incidents: true, .. }) => {
            watch::pull_incidents(board.ticket(&boards)?, output.directory()?)
        }
        Some(Command::Pull { board, output, since, until, .. }) => {
            let [since, until] = [since, until].map(|moment| {
                moment.map(|moment| match moment {
                    Moment::Length(ago) => Edge::Ago(ago),
                    Moment::TimeOfDay(time) => Edge::At(time),
                })
            });
            if let (Some(Edge::Ago(since)), Edge::Ago(until)) = (since, until.unwrap_or(Edge::Ago(Duration::ZERO)))
                && since <= until
            {
                bail!(UsageError("--since must be longer ago than --until, and than now"));
            }
            let (ticket, destination) = (board.ticket(&boards)?, output.destination(true)?);
            record::pull(
                &Pull { ticket, span: Span::Between { since, until }, zone: jiff::tz::TimeZone::system(), destination },
                &boards,
            )
        }
        Some(Command::Report(report)) => report.run(),
        Some(Command::Compare(compare)) => compare.run(),
        Some(Command::Check(check)) => check.run(),
        Some(Command::Export(export)) => export.run(),
        Some(Command::Trace { mut board, mut mode, pid, nvtx, cpu, no_cpu, gpu_time }) => {
            // Where the board need not be named, a single word is the mode, unless a board has that name.
            if let Some(word) = board.board.as_ref().filter(|_| mode.is_none())
                && let Ok(named) = word.parse::<TraceMode>()
                && !boards.list()?.contains_key(word)
            {
                (board.board, mode) = (None, Some(named));
            }
            if nvtx && mode.is_none() {
                bail!(UsageError("--nvtx needs a mode, such as kernels"));
            }
            let (tracing, samples_cpu) = (mode.map(|mode| Tracing { mode, nvtx }), (cpu || no_cpu).then_some(cpu));
            trace::trace(board.ticket(&boards)?, pid, &trace::Changes { tracing, samples_cpu, gpu_time })
        }
    }
}

#[cfg(not(feature = "window"))]
fn open_window(_: Vec<Source>, _: Boards, _: WindowArguments) -> anyhow::Result<()> {
    bail!(
        "this build has no window. `tegralens top` shows the same in a terminal, and `tegralens --help` lists the other commands"
    )
}
