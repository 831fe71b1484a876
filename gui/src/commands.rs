//! What the commands that need no window do and print.

use std::io::{IsTerminal, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tegralens_link::Ticket;
use tegralens_model::{Analysis, Comparison, Evidence, Export, Format, RecorderState, Report, Store};
use tegralens_protocol::text::{grouped, printable_json, size_or_dash};
use tegralens_protocol::{Board, print_message};

use crate::boards::Boards;
use crate::destination::Destination;
use crate::draft;
use crate::progress::Progress;
use crate::pull::{Pull, Pulled};
use crate::recorder::{self, Recorder};
use crate::signals::StopRequest;
use crate::source::InputFile;

const WHOLE_NS: RangeInclusive<i64> = i64::MIN..=i64::MAX;

const NOTHING_BETWEEN: &str =
    "the recording has nothing between --from and --to. Without them, the report gives its length";

fn remember(boards: &Boards, board: &Board, ticket: &Ticket) {
    if let Err(error) = boards.remember(&board.name, ticket) {
        print_message!("tegralens: {error:#}");
    }
}

fn tell_of_saved(store: &Store, destination: &Destination, summary: &str) {
    store.loss_notices().iter().for_each(|notice| print_message!("Warning: {notice}"));
    store.remarks().iter().for_each(|remark| print_message!("{remark}"));
    print_message!("Saved {}{destination}: {summary}.", if destination.path().is_some() { "" } else { "to " });
}

/// Ctrl-C cancels it, so that no draft is left behind.
fn cancellable() -> anyhow::Result<Arc<Progress>> {
    Ok(Progress::cancelled_by(StopRequest::from_signals()?.is_asked).into())
}

pub(crate) fn record(recorder: &Recorder, boards: &Boards) -> anyhow::Result<()> {
    let store = recorder.run(&StopRequest::from_signals()?, |progress| match progress {
        recorder::Progress::Started(board, ticket) => {
            remember(boards, board, ticket);
            print_message!("Recording {} to {}. Ctrl-C stops.", board.title(), recorder.destination);
        }
        recorder::Progress::Interrupted(error) => print_message!("Reconnecting: {error}."),
        recorder::Progress::Resumed => print_message!("Connected again."),
        recorder::Progress::Waiting(items) => print_message!(
            "Waiting for {} kernels and readings that are on their way, for {} s in all. Ctrl-C gives up.",
            grouped(items),
            RecorderState::PATIENCE.as_secs()
        ),
    })?;
    tell_of_saved(&store, &recorder.destination, &recorder::summary(&store));
    Ok(())
}

pub(crate) fn pull(pull: &Pull, boards: &Boards) -> anyhow::Result<()> {
    // A terminal's line is overwritten. A log gets a line for each tenth.
    let (step, end) = if std::io::stderr().is_terminal() { (1, '\r') } else { (10, '\n') };
    let (progress, mut shown_percent) = (cancellable()?, 0);
    let Pulled { store, problem, ticket } = pull.run(&progress, |error| {
        error.into_iter().for_each(|error| print_message!("Reconnecting: {error}."));
        let percent = (100.0 * progress.fraction()) as u32 / step * step;
        if std::mem::replace(&mut shown_percent, percent) != percent {
            drop(write!(std::io::stderr(), "Fetched {percent}% of {}{end}", size_or_dash(Some(progress.total()))));
        }
    })?;
    store.board().into_iter().for_each(|board| remember(boards, board, &ticket));
    problem.into_iter().for_each(|problem| print_message!("Warning: the black box has paused: {problem}."));
    tell_of_saved(&store, &pull.destination, &recorder::summary(&store));
    Ok(())
}

/// What a report or a comparison takes of a file.
pub(crate) struct Reading {
    pub(crate) clip_ns: RangeInclusive<i64>,
    pub(crate) frame_range: Option<String>,
}

impl Reading {
    fn of(&self, file: &InputFile) -> anyhow::Result<Store> {
        let store = file.fill(Store::for_totals(self.clip_ns.clone()).with_frame_range(self.frame_range.clone()))?;
        ensure!(store.span_ns().is_some() || self.clip_ns == WHOLE_NS, NOTHING_BETWEEN);
        Ok(store)
    }
}

fn print(subject: &(impl serde::Serialize + std::fmt::Display), json: bool) -> anyhow::Result<()> {
    let text = if json {
        format!("{}\n", printable_json(&serde_json::to_string_pretty(subject)?))
    } else {
        subject.to_string()
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

pub(crate) fn report(file: &InputFile, reading: &Reading, json: bool, hides_tuning: bool) -> anyhow::Result<()> {
    print(&Report::of(&reading.of(file)?, hides_tuning), json)
}

/// Gives whether it found a regression.
pub(crate) fn compare(
    files: &[InputFile; 2],
    reading: &Reading,
    fail_over_percent: Option<f64>,
    json: bool,
) -> anyhow::Result<bool> {
    let analyse = |file: &InputFile| {
        let store = reading.of(file)?;
        ensure!(store.span_ns().is_some(), "{} holds no data. Record for some seconds", file.path.display());
        Ok(Analysis::of(Evidence::of(&store)))
    };
    let comparison = Comparison::of(&analyse(&files[0])?, &analyse(&files[1])?, fail_over_percent);
    // A reader that has left, such as `head`, must not hide the verdict.
    let printed = print(&comparison, json);
    if !comparison.regressions.is_empty() {
        return Ok(true);
    }
    match comparison.blindness.filter(|_| fail_over_percent.is_some()) {
        Some(reason) => bail!("the gate cannot judge: {reason}"),
        None => printed.map(|()| false),
    }
}

/// The file is read twice: first for its columns and its time axis.
pub(crate) fn export(
    file: &InputFile,
    clip_ns: RangeInclusive<i64>,
    format: Format,
    destination: &Destination,
) -> anyhow::Result<()> {
    ensure!(
        !destination.path().is_some_and(|path| draft::is_same_file(&file.path, path)),
        "that would replace the file that is read. Choose another --output"
    );
    let store = file.fill(Store::for_totals(WHOLE_NS))?;
    ensure!(file.path.is_file(), "a pipe cannot be read twice, as an export needs. Save it to a file first");
    let (whole_ns, zero_ns) =
        store.span_ns().zip(store.zero_ns()).context("it holds no data. Record for some seconds")?;
    let range_ns = clip_ns.start().saturating_add(zero_ns)..=clip_ns.end().saturating_add(zero_ns);
    ensure!(range_ns.start() <= whole_ns.end() && whole_ns.start() <= range_ns.end(), NOTHING_BETWEEN);
    ensure!(
        format != Format::KernelsCsv || !store.activity().totals().is_empty(),
        "it holds no kernels. Trace a program with `tegralens-agent run` while you record, or export --table metrics"
    );
    let progress = cancellable()?;
    let summary = destination.write(|output| {
        let mut export = Export::new(format, &store, range_ns, output)?;
        file.read(&progress, |frame| Ok(export.take(frame)?))?;
        Ok(export.finish()?)
    });
    tell_of_saved(&store, destination, &summary?);
    Ok(())
}
