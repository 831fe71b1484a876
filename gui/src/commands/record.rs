//! `tegralens record` and `tegralens pull`.

use std::io::{IsTerminal, Write};

use tegralens_client::boards::Boards;
use tegralens_client::incidents;
use tegralens_client::pull::{Pull, Pulled};
use tegralens_client::recorder::{self, Recorder};
use tegralens_client::stop::StopRequest;
use tegralens_common::text::{grouped, size_or_dash};
use tegralens_link::Ticket;
use tegralens_model::edit::RecorderState;
use tegralens_protocol::Board;

use super::saving::{cancellable, print_saved};

fn remember(boards: &Boards, board: &Board, ticket: &Ticket) {
    if let Err(error) = boards.remember(&board.name, ticket) {
        log::warn!("{error:#}");
    }
}

pub(crate) fn record(recorder: &Recorder, boards: &Boards) -> anyhow::Result<()> {
    let store = recorder.run(&StopRequest::from_signals()?, |progress| match progress {
        recorder::RecorderEvent::Started(board, ticket) => {
            remember(boards, board, ticket);
            log::info!("Recording {} to {}. Ctrl-C stops.", board.title(), recorder.destination);
        }
        recorder::RecorderEvent::Interrupted(error) => log::info!("Reconnecting: {error}."),
        recorder::RecorderEvent::Resumed => log::info!("Connected again."),
        recorder::RecorderEvent::Waiting(items) => log::info!(
            "Waiting for {} kernels and readings that are on their way, for {} s in all. Ctrl-C gives up.",
            grouped(items),
            RecorderState::PATIENCE.as_secs()
        ),
    })?;
    print_saved(&store, &recorder.destination, &recorder::summary(&store));
    Ok(())
}

pub(crate) fn pull(pull: &Pull, boards: &Boards) -> anyhow::Result<()> {
    // On a terminal, one line is overwritten. A log gets a line for each tenth.
    let (step, end) = if std::io::stderr().is_terminal() { (1, '\r') } else { (10, '\n') };
    let (progress, mut shown_percent) = (cancellable()?, 0);
    let Pulled { store, problem, ticket } = pull.run(&progress, |error| {
        error.into_iter().for_each(|error| log::info!("Reconnecting: {error}."));
        let percent = (100.0 * progress.fraction()) as u32 / step * step;
        if progress.total() > 0 && std::mem::replace(&mut shown_percent, percent) != percent {
            drop(write!(std::io::stderr(), "Fetched {percent}% of {}{end}", size_or_dash(Some(progress.total()))));
        }
    })?;
    store.board().into_iter().for_each(|board| remember(boards, board, &ticket));
    problem.into_iter().for_each(|problem| log::info!("Warning: the black box has paused: {problem}."));
    let span_ns = store.span_ns().filter(|span_ns| store.time_labels().is_time_of_day(*span_ns.end()));
    let range = span_ns.map(|span_ns| format!(", from {}", store.time_labels().range(&span_ns)));
    print_saved(&store, &pull.destination, &(recorder::summary(&store) + &range.unwrap_or_default()));
    if let Ok(count @ 1..) = incidents::count_on_board(ticket, &progress) {
        log::info!("Incidents on the board: {count}. `pull --incidents --output DIR` fetches them.");
    }
    Ok(())
}
