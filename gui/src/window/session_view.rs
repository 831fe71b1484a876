//! All that is shown of one session, and what the user has chosen in it.

use egui::{Key, Panel, RichText, Ui};
use tegralens_model::Store;
use tegralens_protocol::metric;
use tegralens_protocol::text::quantity;

use super::axis::View;
use super::table::Sort;
use super::{tables, theme, tracks, widgets};
use crate::session::{Session, Shared, State};

/// More are in the report; these would fill the window.
const MAX_PROBLEMS_SHOWN: usize = 2;

pub(super) struct SessionView {
    pub(super) session: Session,
    view: View,
    selected_totals: Option<usize>,
    kernel_sort: Sort,
    /// The table of peaks has other columns than the live one.
    process_sorts: [Sort; 2],
}

impl SessionView {
    pub(super) fn new(session: Session) -> Self {
        Self {
            session,
            view: View::LIVE,
            selected_totals: None,
            kernel_sort: Sort::default(),
            process_sorts: Default::default(),
        }
    }

    pub(super) fn ui(&mut self, ui: &mut Ui) {
        let shared = self.session.lock();
        let store = &shared.store;
        let is_at_rest = matches!(shared.state, State::Loading | State::Loaded);
        // A file, or a replay that has ended, has nothing to follow.
        if is_at_rest && matches!(self.view, View::Following { .. }) {
            self.view = View::Whole;
        }
        if ui.input(|input| input.key_pressed(Key::Escape)) {
            self.selected_totals = None;
        }

        if store.span_ns().is_some() {
            let tables =
                Panel::bottom("tables").resizable(true).default_size(0.32 * ui.available_height()).min_size(90.0);
            tables.frame(egui::Frame::NONE.fill(theme::PANEL)).show(ui, |ui| {
                let processes = Panel::right("processes").resizable(true).default_size(420.0).size_range(300.0..=700.0);
                processes.frame(theme::panel(theme::PANEL)).show(ui, |ui| {
                    tables::process_table_ui(ui, store, is_at_rest, &mut self.process_sorts[usize::from(is_at_rest)]);
                });
                egui::CentralPanel::default().frame(theme::panel(theme::PANEL)).show(ui, |ui| {
                    tables::kernel_table_ui(ui, store.activity(), &mut self.kernel_sort, &mut self.selected_totals);
                });
            });
        }
        egui::CentralPanel::default().frame(theme::panel(theme::BACKGROUND)).show(ui, |ui| {
            notices_ui(ui, &shared);
            if store.span_ns().is_some() {
                toolbar_ui(ui, store, is_at_rest, &mut self.view);
                tracks::tracks_ui(ui, store, &mut self.view, &mut self.selected_totals);
            } else if shared.state == State::Loaded {
                ui.weak("This recording holds no data.");
            } else if matches!(shared.state, State::Connecting | State::Live | State::Loading | State::Replaying) {
                ui.weak("Waiting for the first readings…");
            }
        });
    }
}

fn notices_ui(ui: &mut Ui, Shared { store, state, warning }: &Shared) {
    match state {
        State::Reconnecting(reason) => widgets::notice_ui(ui, theme::WARNING, reason, |_| {}),
        State::Failed(reason) => widgets::notice_ui(ui, theme::ERROR, reason, |_| {}),
        _ => {}
    }
    // The problem of a program that has ended stays until newer programs have come.
    let programs = store.activity().programs().iter().rev().enumerate();
    let current = programs.filter(|(age, program)| program.is_running || *age < MAX_PROBLEMS_SHOWN);
    let problems = current.filter_map(|(_, program)| {
        Some(format!("The program {} is not traced: {}", program.label(), program.problem.as_ref()?))
    });
    let losses = Some(store.loss_notices().join(" ")).filter(|losses| !losses.is_empty());
    for message in warning.iter().cloned().chain(losses).chain(problems.take(MAX_PROBLEMS_SHOWN)) {
        widgets::notice_ui(ui, theme::WARNING, &message, |_| {});
    }
}

fn toolbar_ui(ui: &mut Ui, store: &Store, is_at_rest: bool, view: &mut View) {
    let Some(span_ns) = store.span_ns() else { return };
    ui.horizontal(|ui| {
        if !is_at_rest {
            let is_paused = matches!(view, View::Fixed { .. });
            let pressed_space = !ui.egui_wants_keyboard_input() && ui.input(|input| input.key_pressed(Key::Space));
            if ui.button(if is_paused { "Follow" } else { "Pause" }).on_hover_text("Space").clicked() || pressed_space {
                *view = if is_paused { view.following(&span_ns) } else { view.moved(&span_ns, 1.0, 0.0, 0.0) };
            }
        }
        if ui.button("Show all").on_hover_text("Double-click a track").clicked() {
            *view = View::Whole;
        }
        if let Some(total) = store.series(metric::MEMORY_TOTAL).and_then(|series| series.min_mean_max()) {
            ui.weak(format!("{} of RAM", quantity(total[2], metric::BYTES)));
        }
        if store.activity().undrawn > 0 {
            ui.weak(format!("{} older kernels are in the table only", widgets::grouped(store.activity().undrawn)));
        }
        ui.with_layout(egui::Layout::right_to_left(egui::Align::Center), |ui| {
            ui.add(
                egui::Label::new(RichText::new("Drag or A, D to pan · Ctrl+wheel or W, S to zoom").small().weak())
                    .truncate(),
            );
        });
    });
}
