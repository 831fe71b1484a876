//! The top of the window: which source this is, its state, and what can be done with it.

use std::time::Duration;

use egui::{Button, Label, Popup, RichText, Ui};
use tegralens_client::session::{Session, State};
use tegralens_model::output::{Format, Table};

use super::action::{Action, Saving};
use crate::commands::window_arguments::Theme;
use crate::window::drawing::theme;
use crate::window::drawing::widgets::{self, Icon};
use crate::window::inspector::programs;
use crate::window::settings::Settings;
use crate::window::views::session_view::SessionView;
use crate::window::views::status;

pub(super) fn ui(ui: &mut Ui, view: Option<&SessionView>, settings: &mut Settings, actions: &mut Vec<Action>) {
    ui.horizontal(|ui| {
        settings.shows_sidebar ^=
            widgets::icon_button(ui, Icon::Sidebar, "Show or hide the boards and recordings").clicked();
        // The row is laid out from the right, so that the buttons get their room first.
        widgets::right_ui(ui, |ui| {
            ui.spacing_mut().item_spacing.x = 2.0;
            settings.shows_inspector ^=
                widgets::icon_button(ui, Icon::Inspector, "Show or hide the inspector").clicked();
            actions.extend(widgets::icon_button(ui, Icon::Help, "Keys and mouse").clicked().then_some(Action::Help));
            ui.spacing_mut().item_spacing.x = 8.0;
            Popup::menu(&widgets::icon_button(ui, Icon::Theme, "Theme")).show(|ui| {
                for (theme, label) in [(Theme::System, "As the system"), (Theme::Dark, "Dark"), (Theme::Light, "Light")]
                {
                    ui.radio_value(&mut settings.theme, theme, label);
                }
            });
            let Some(view) = view else {
                return drop(widgets::left_ui(ui, |ui| ui.label(widgets::title(ui, "tegralens"))));
            };
            export_ui(ui, view, actions);
            save_ui(ui, view, actions);
            // In this place, the progress bar moves nothing that the user is about to click.
            if let Some(progress) = view.session.saver.progress() {
                let (size, layout) =
                    (egui::vec2(240.0, ui.available_height()), egui::Layout::left_to_right(egui::Align::Center));
                ui.allocate_ui_with_layout(size, layout, |ui| {
                    status::progress_ui(
                        ui,
                        if view.session.saver.is_fetching() { "Fetching" } else { "Saving" },
                        progress,
                    )
                });
            }
            record_ui(ui, &view.session, actions);
            let shared = view.session.lock();
            let order = (shared.state == State::Live).then(|| programs::switch_all_ui(ui, &shared.store)).flatten();
            drop(shared);
            order.into_iter().for_each(|order| view.session.switch(order));
            widgets::left_ui(ui, |ui| title_ui(ui, view));
        });
    });
}

fn title_ui(ui: &mut Ui, view: &SessionView) {
    let (label, palette) = (view.session.label(), theme::palette(ui));
    let shared = view.session.lock();
    let (word, color) = status::word(&view.session, &shared, palette);
    let word = if shared.state == State::Live && !view.view.follows() { "Live, view paused" } else { word };
    ui.scope(|ui| {
        ui.set_max_width(0.4 * ui.available_width());
        ui.add(Label::new(widgets::title(ui, &label).size(13.5)).truncate());
    });
    let galley = ui.painter().layout_no_wrap(word.to_owned(), theme::SMALL, color);
    let (pill, response) = ui.allocate_exact_size(galley.size() + egui::vec2(16.0, 5.0), egui::Sense::hover());
    widgets::describe(&response, || word.to_owned());
    ui.painter().rect_filled(pill, 9, color.gamma_multiply(0.14));
    ui.painter().galley(pill.center() - galley.size() / 2.0, galley, color);
    if let Some(title) = shared.store.board().map(|board| board.title()) {
        let title = title.strip_prefix(&format!("{label} · ")).unwrap_or(&title);
        ui.add(Label::new(RichText::new(if title == label { "" } else { title }).weak()).truncate());
    }
}

fn save_ui(ui: &mut Ui, view: &SessionView, actions: &mut Vec<Action>) {
    let has_data = view.session.lock().store.span_ns().is_some();
    ui.menu_button("Save", |ui| {
        for (saving, label, is_possible, why_not) in [
            (
                Saving::Selection,
                "The selection as a recording…",
                view.focus.span_ns.is_some(),
                "Drag across the tracks to select a span",
            ),
            (Saving::All, "All data as a recording…", has_data, "There is no data yet"),
            (Saving::Picture, "The window as a PNG…", true, ""),
        ] {
            let button = ui.add_enabled(is_possible, Button::new(label)).on_disabled_hover_text(why_not);
            actions.extend(button.clicked().then_some(Action::Save(saving)));
        }
        if view.session.ticket.is_some() {
            ui.separator();
            ui.weak("From the board's black box");
            for (label, minutes) in [
                ("The last 10 minutes…", Some(10)),
                ("The last hour…", Some(60)),
                ("The last day…", Some(1440)),
                ("All that it holds…", None),
            ] {
                let saving = Saving::BlackBox(minutes.map(Duration::from_mins));
                actions.extend(ui.button(label).clicked().then_some(Action::Save(saving)));
            }
        }
    });
}

fn export_ui(ui: &mut Ui, view: &SessionView, actions: &mut Vec<Action>) {
    ui.menu_button("Export", |ui| {
        let store = &view.session.lock().store;
        let (has_data, has_work) = (store.span_ns().is_some(), !store.activity().totals().is_empty());
        ui.weak(if view.focus.span_ns.is_some() {
            "Of the selection"
        } else {
            "Of all data, since nothing is selected"
        });
        let mut button_ui = |ui: &mut Ui, format: Format, label: &str, is_possible: bool| {
            let button = ui.add_enabled(is_possible, Button::new(label)).on_disabled_hover_text("There are none yet");
            actions.extend(button.clicked().then_some(Action::Save(Saving::Export(format))));
        };
        let tables = [
            (Table::Metrics, "Metrics", store.all_series().next().is_some()),
            (Table::Kernels, "Kernels", has_work),
            (Table::Frames, "Frames", has_work),
            (Table::Layers, "Layers", store.activity().has_layers()),
            (Table::Processes, "Processes", !store.processes().by_peak().is_empty()),
            (Table::Requests, "Requests", has_work),
        ];
        button_ui(ui, Format::Html, "A page to send, as HTML…", has_data);
        for (table, name, is_possible) in tables {
            button_ui(ui, Format::Csv(table), &format!("{name} as CSV…"), is_possible);
        }
        ui.menu_button("A table as Parquet", |ui| {
            for (table, name, is_possible) in tables {
                button_ui(ui, Format::Parquet(table), &format!("{name}…"), is_possible);
            }
        });
        button_ui(ui, Format::Perfetto, "A trace for Perfetto…", has_data);
        button_ui(ui, Format::Foxglove, "An MCAP file for Foxglove…", has_data);
    });
}

/// Shows a recorder that waits for what is still on its way. Returns whether the user gives that up.
fn finishing_ui(ui: &mut Ui, awaited_items: u64) -> bool {
    ui.request_repaint_after(status::PROGRESS_DELAY);
    let gives_up =
        awaited_items > 0 && ui.button("Stop waiting").on_hover_text("The rest is counted as lost").clicked();
    ui.weak(match awaited_items {
        0 => "Finishing the recording…".to_owned(),
        items => format!("{} kernels and readings are on their way…", widgets::grouped(items)),
    });
    gives_up
}

/// A row for each file that is still being written from a source that has been closed.
pub(super) fn closing_ui(ui: &mut Ui, session: &mut Session) {
    if let Some(progress) = session.saver.progress() {
        ui.horizontal(|ui| status::progress_ui(ui, &format!("Saving from {}", session.label()), progress));
    }
    if let Some(recording) = &mut session.recording
        && ui.horizontal(|ui| finishing_ui(ui, recording.awaited_items())).inner
    {
        recording.stop();
    }
}

fn record_ui(ui: &mut Ui, session: &Session, actions: &mut Vec<Action>) {
    let palette = theme::palette(ui);
    if let Some(recording) = session.recording.as_ref().filter(|recording| recording.is_stopping) {
        actions.extend(finishing_ui(ui, recording.awaited_items()).then_some(Action::ToggleRecording));
    } else if let Some(recording) = &session.recording {
        let (elapsed, path) = (recording.started.elapsed(), recording.path.display().to_string());
        ui.request_repaint_after(Duration::from_secs(1) - Duration::from_nanos(elapsed.subsec_nanos().into()));
        let button = ui.button(RichText::new("Stop recording").color(palette.error)).on_hover_text(path);
        actions.extend(button.clicked().then_some(Action::ToggleRecording));
        ui.colored_label(palette.error, format!("{}:{:02}", elapsed.as_secs() / 60, elapsed.as_secs() % 60));
    } else if session.ticket.is_some() {
        let is_live = session.lock().state == State::Live;
        let button = ui.add_enabled(is_live, Button::new("Record")).on_hover_text(
            "Records from now on, to a file in the working directory. Save writes what has come already.",
        );
        actions.extend(button.clicked().then_some(Action::ToggleRecording));
    }
}
