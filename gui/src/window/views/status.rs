//! The state of a session: as a word, as notices above its tracks, and as a screen while it has no data.

use egui::{Color32, RichText, Ui};
use tegralens_client::session::{Session, Shared, State};
use tegralens_common::text::cut;
use tegralens_model::import::Progress;
use tegralens_protocol::metric::COUNTERS_RATE;
use tegralens_protocol::{GapCause, Log};

use crate::window::drawing::theme::{self, Palette};
use crate::window::drawing::widgets;
use crate::window::scene::{Request, Scene};

/// More problems would fill the window. The report has them all.
const MAX_PROBLEMS_SHOWN: usize = 2;
const MAX_REASON_BYTES: usize = 400;

/// A file waits for the store during a repaint, so it loads faster with few repaints.
pub(crate) const PROGRESS_DELAY: std::time::Duration = std::time::Duration::from_millis(200);

pub(crate) fn word(session: &Session, shared: &Shared, palette: &Palette) -> (&'static str, Color32) {
    match shared.state {
        State::Connecting => ("Connecting…", palette.weak),
        State::Live => ("Live", palette.good),
        State::Reconnecting(_) if shared.store.board().is_none() => ("Unreachable", palette.warning),
        State::Reconnecting(_) => ("Reconnecting…", palette.warning),
        State::Loading => ("Loading…", palette.weak),
        State::Loaded => ("Recorded", palette.accent),
        State::Cancelled => ("Partly loaded", palette.warning),
        State::Failed(_) if session.ticket.is_some() => ("Refused", palette.error),
        State::Failed(_) => ("Unreadable", palette.error),
    }
}

/// Shows a progress bar in the rest of a row.
pub(crate) fn progress_ui(ui: &mut Ui, verb: &str, progress: &Progress) {
    let palette = theme::palette(ui);
    ui.request_repaint_after(PROGRESS_DELAY);
    ui.label(format!("{verb}… {:.0}%", 100.0 * progress.fraction()));
    widgets::right_ui(ui, |ui| {
        if ui.button("Cancel").clicked() {
            progress.cancel();
        }
        widgets::meter_ui(ui, ui.available_width(), progress.fraction(), palette.accent);
    });
}

fn new_ticket_ui(ui: &mut Ui, session: &Session, requests: &mut Vec<Request>) {
    if session.ticket.is_some() && ui.button("Paste another ticket…").clicked() {
        requests.push(Request::Connect);
    }
}

pub(crate) fn notices_ui(ui: &mut Ui, session: &Session, shared: &Shared, scene: &mut Scene<'_>) {
    let (palette, store) = (theme::palette(ui), &shared.store);
    match &shared.state {
        State::Reconnecting(reason) => {
            widgets::notice_ui(
                ui,
                palette.warning,
                &format!("{reason}. This is the last data; tegralens keeps trying"),
                |_| {},
            );
        }
        State::Failed(reason) => {
            widgets::notice_ui(ui, palette.error, reason, |ui| new_ticket_ui(ui, session, scene.requests))
        }
        State::Loading => drop(ui.horizontal(|ui| progress_ui(ui, "Loading", &session.loading))),
        State::Cancelled => {
            let percent = 100.0 * session.loading.fraction();
            let message = format!(
                "loading was cancelled, and this is the first {percent:.0}% of the file. Open it again to see all"
            );
            widgets::notice_ui(ui, palette.warning, &message, |_| {});
        }
        State::Connecting | State::Live | State::Loaded => {}
    }

    // The problem of a program that has ended stays until newer programs have come.
    let programs = store.activity().programs().iter().rev().enumerate();
    let current = programs.filter(|(age, program)| program.is_running || *age < MAX_PROBLEMS_SHOWN);
    let problems = current.filter_map(|(_, program)| {
        Some(format!("The program {} is not traced: {}", program.label(), program.status.problem.as_ref()?))
    });
    let undrawn = Some(store.activity().undrawn).filter(|&count| count > 0);
    let undrawn = undrawn.map(|it| {
        format!(
            "{} operations are in no lane and no selection, because there are too many streams and threads.",
            widgets::grouped(it)
        )
    });
    let losses =
        Some(store.loss_notices().into_iter().chain(undrawn).collect::<Vec<_>>().join(" ")).filter(|it| !it.is_empty());
    let counters = store.series(COUNTERS_RATE).and_then(|series| series.gap.as_ref());
    let counters = counters.filter(|gap| gap.cause != GapCause::Asleep);
    let counters = counters.map(|gap| format!("No hardware counters: {}", cut(&gap.detail, MAX_REASON_BYTES)));
    for message in shared.warning.iter().cloned().chain(losses).chain(counters).chain(problems.take(MAX_PROBLEMS_SHOWN))
    {
        widgets::notice_ui(ui, palette.warning, &message, |_| {});
    }
    if let Some(lag_ns) = store.backfill_ns() {
        let text = format!(
            "The newest readings are live. The {} before them are still on their way.",
            widgets::length(lag_ns)
        );
        widgets::notice_ui(ui, palette.accent, &text, |_| {});
    }
    let limits = scene.analysis.map(|analysis| analysis.remarks.clone()).unwrap_or_default();
    if let remarks @ [_, ..] = &[store.remarks(), limits].concat()[..] {
        ui.label(RichText::new(remarks.join(" ")).small().weak());
    }
    let summarized = Log::ALL.into_iter().zip(["readings", "kernels"]).filter_map(|(log, what)| {
        Some(format!("{what} before {}", scene.time_label(store.detail_from_ns(log)?, 1_000_000_000)))
    });
    if let what @ [_, ..] = &summarized.collect::<Vec<_>>()[..] {
        let text =
            format!("Only summaries remain of {}. Start with a larger --memory to keep more.", what.join(" and of "));
        ui.label(RichText::new(text).small().weak());
    }
}

/// Shows the state in place of the whole view, while there is no data.
pub(crate) fn screen_ui(ui: &mut Ui, session: &Session, shared: &Shared, requests: &mut Vec<Request>) {
    let palette = theme::palette(ui);
    let address = session.ticket.as_ref().map(|ticket| ticket.address()).unwrap_or_default();
    let (heading, color, text) = match &shared.state {
        State::Connecting => {
            (format!("Connecting to {address}"), palette.strong, "This takes a moment on a good link.")
        }
        State::Live => ("Connected".to_owned(), palette.good, "Waiting for the first readings…"),
        State::Reconnecting(reason) => (format!("Cannot reach {address}"), palette.warning, reason.as_str()),
        State::Failed(reason) if session.ticket.is_some() => {
            (format!("Refused by {address}"), palette.error, reason.as_str())
        }
        State::Failed(reason) => ("Unreadable".to_owned(), palette.error, reason.as_str()),
        State::Loading => ("Opening the recording".to_owned(), palette.strong, "Its first data is on the way."),
        State::Cancelled => ("Loading was cancelled".to_owned(), palette.warning, "Open the file again to see it."),
        State::Loaded => {
            ("This recording holds no data".to_owned(), palette.strong, "Record for a few seconds at least.")
        }
    };
    widgets::column_ui(ui, 0.25, |ui| {
        ui.heading(RichText::new(heading).color(color));
        ui.label(widgets::sentence(text));
        match &shared.state {
            State::Connecting | State::Live => drop(ui.spinner()),
            State::Loading => drop(ui.horizontal(|ui| progress_ui(ui, "Loading", &session.loading))),
            State::Reconnecting(_) => {
                widgets::command_ui(ui, "sudo systemctl start tegralens-agent");
                ui.weak("tegralens keeps trying, and shows the board as soon as it answers.");
                new_ticket_ui(ui, session, requests);
            }
            State::Failed(_) if session.ticket.is_some() => {
                widgets::command_ui(ui, "sudo tegralens-agent ticket");
                new_ticket_ui(ui, session, requests);
            }
            _ => shared.store.loss_notices().iter().for_each(|it| widgets::notice_ui(ui, palette.warning, it, |_| {})),
        }
    });
}
