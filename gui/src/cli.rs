//! The laptop's commands.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand};
use tegralens_link::Ticket;
use tegralens_model::{Report, Store};
use tegralens_protocol::text::printable;
use tegralens_protocol::{TraceMode, Tracing};

use crate::boards::Boards;
use crate::recorder::{self, Progress, Recorder};
use crate::source::{self, Source};
use crate::switch;
use crate::window::{self, WindowArguments};

/// Shows what a Jetson's memory, GPU and CUDA kernels are doing, live
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    /// What to open in the window: a ticket, a remembered board's name or a recording
    #[arg(value_name = "SOURCE")]
    sources: Vec<OsString>,
    #[command(flatten)]
    window: WindowArguments,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Open the window on this Linux machine's live data
    #[cfg(target_os = "linux")]
    Local(WindowArguments),
    /// Replay a real recording of ResNet-50 on an NVIDIA H200
    Demo(WindowArguments),
    /// Record a board to a file, without a window
    Record {
        /// A ticket, or a remembered board's name
        board: String,
        /// The recording to write, usually NAME.mcap
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// Stop after this long, such as 30s or 5m [default: at Ctrl-C]
        #[arg(long, value_parser = parse_duration)]
        duration: Option<Duration>,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Print a recording's metrics, processes, events and kernels
    Report {
        /// A recording
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Leave out what comes before this time since the beginning, such as 10s
        #[arg(long, value_name = "T", value_parser = parse_duration)]
        from: Option<Duration>,
        /// Leave out what comes after this time since the beginning
        #[arg(long, value_name = "T", value_parser = parse_duration)]
        to: Option<Duration>,
        /// Leave out autotuning's own kernels, such as XLA's redzone_checker
        #[arg(long)]
        hide_tuning: bool,
    },
    /// List a board's traced programs, or change what they record
    Trace {
        /// A ticket, or a remembered board's name
        board: String,
        /// The new mode [default: only list the programs]
        #[arg(value_parser = mode_parser())]
        mode: Option<TraceMode>,
        /// Only this program [default: all]
        #[arg(long)]
        pid: Option<u32>,
        /// Record NVTX ranges too; `full` always does
        #[arg(long, requires = "mode")]
        nvtx: bool,
    },
}

fn mode_parser() -> impl TypedValueParser<Value = TraceMode> {
    let modes = TraceMode::ALL.map(|mode| PossibleValue::new(mode.name()).help(mode.description()));
    PossibleValuesParser::new(modes).try_map(|name| name.parse::<TraceMode>())
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let bare_seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    bare_seconds.or_else(|| humantime::parse_duration(text).ok()).ok_or("write it like 500ms, 30s, 5m or 2h")
}

/// Does what the command line says.
pub fn run() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| exit_with_usage(&error));
    match execute(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
                eprintln!("tegralens: {}", printable(&format!("{error:#}")));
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
            let sources = sources.iter().map(|text| Source::resolve(text, &boards)).collect::<Result<_, _>>()?;
            window::open(sources, boards, window)
        }
        #[cfg(target_os = "linux")]
        Some(Command::Local(window)) => window::open(vec![Source::ThisMachine], boards, window),
        Some(Command::Demo(window)) => window::open(vec![Source::Demo], boards, window),
        Some(Command::Record { board, output, duration, force }) => record(
            &Recorder {
                ticket: source::ticket_of(&board, &boards)?,
                path: output,
                duration,
                replaces: force,
                notes: None,
            },
            &boards,
        ),
        Some(Command::Report { file, json, from, to, hide_tuning }) => report(&file, json, from, to, hide_tuning),
        Some(Command::Trace { board, mode, pid, nvtx }) => {
            switch::trace(source::ticket_of(&board, &boards)?, pid, mode.map(|mode| Tracing { mode, nvtx }))
        }
    }
}

fn record(recorder: &Recorder, boards: &Boards) -> anyhow::Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    let on_signal = Arc::clone(&stop);
    // Relaxed, like the recorder's load: the flag guards no other memory.
    ctrlc::set_handler(move || on_signal.store(true, Ordering::Relaxed))?;

    let path = printable(&recorder.path.display().to_string());
    let store = recorder.run(&stop, |progress| match progress {
        Progress::Started(board) => {
            if let Err(error) = boards.remember(&board.name, &recorder.ticket) {
                eprintln!("tegralens: {error:#}");
            }
            eprintln!("Recording {} to {path}. Ctrl-C stops.", board.title());
        }
        Progress::Interrupted(error) => eprintln!("Reconnecting: {error}."),
        Progress::Resumed => eprintln!("Connected again."),
    })?;
    store.loss_notices().iter().for_each(|notice| eprintln!("Warning: {notice}"));
    eprintln!("Saved {path}: {}.", recorder::summary(&store));
    Ok(())
}

fn report(
    file: &Path,
    json: bool,
    from: Option<Duration>,
    to: Option<Duration>,
    hides_tuning: bool,
) -> anyhow::Result<()> {
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        Arguments::command()
            .error(clap::error::ErrorKind::ArgumentConflict, "--from must not be later than --to")
            .exit();
    }
    let nanoseconds = |time: Duration| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX);
    let mut store = Store::for_totals(from.map_or(i64::MIN, nanoseconds)..=to.map_or(i64::MAX, nanoseconds));
    let mut reader = source::open_recording(file, &Arc::default())?;
    while let Some(frame) = reader.next_frame().with_context(|| format!("cannot read {}", file.display()))? {
        store.ingest(&frame);
    }
    store.note_damage(reader.damage());
    ensure!(
        store.span_ns().is_some() || from.or(to).is_none(),
        "the recording has nothing between --from and --to. Without them, the report gives its length"
    );

    let report = Report::of(&store, hides_tuning);
    let text = if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
