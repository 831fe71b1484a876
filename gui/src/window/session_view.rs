//! All that is shown of one session, and what the user has chosen in it.

use egui::{Key, RichText, Ui};
use tegralens_model::Store;
use tegralens_protocol::text::quantity;
use tegralens_protocol::{SetTracing, metric};

use super::axis::View;
use super::kernels_page::KernelsPage;
use super::memory_page::MemoryPage;
use super::overview_page::OverviewPage;
use super::power_page::PowerPage;
use super::{programs, theme, widgets};
use crate::session::{Session, Shared, State};

/// More are in the report; these would fill the window.
const MAX_PROBLEMS_SHOWN: usize = 2;

/// What users know as a view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Page {
    #[default]
    Overview,
    Memory,
    Kernels,
    Power,
}

/// Which kernels stand out, and which are left out.
#[derive(Default)]
pub(super) struct Focus {
    /// An index into the totals.
    pub(super) selected: Option<usize>,
    pub(super) hides_tuning: bool,
}

/// What the pages have in common.
pub(super) struct Scene<'a> {
    pub(super) store: &'a Store,
    /// Whether no more data comes.
    pub(super) is_at_rest: bool,
    pub(super) view: &'a mut View,
    /// The time whose values are shown, unless that is the newest.
    pub(super) cursor_ns: Option<i64>,
    pub(super) focus: &'a mut Focus,
    /// Where a change of mode goes, while a board is there to take it.
    pub(super) order: Option<&'a mut Option<SetTracing>>,
}

impl Scene<'_> {
    pub(super) fn value(&self, metric: &str) -> Option<f64> {
        self.store.value_at(metric, self.cursor_ns.unwrap_or(i64::MAX))
    }
}

pub(super) struct SessionView {
    pub(super) session: Session,
    view: View,
    cursor_ns: Option<i64>,
    focus: Focus,
    overview: OverviewPage,
    memory: MemoryPage,
    kernels: KernelsPage,
    power: PowerPage,
}

impl SessionView {
    pub(super) fn new(session: Session) -> Self {
        let (focus, overview, memory, kernels, power) = Default::default();
        Self { session, view: View::LIVE, cursor_ns: None, focus, overview, memory, kernels, power }
    }

    pub(super) fn ui(&mut self, ui: &mut Ui, page: &mut Page) {
        let shared = self.session.lock();
        let store = &shared.store;
        let is_at_rest = matches!(shared.state, State::Loading | State::Loaded);
        // A file, or a replay that has ended, has nothing to follow.
        if is_at_rest && matches!(self.view, View::Following { .. }) {
            self.view = View::Whole;
        }

        if ui.input(|input| input.key_pressed(Key::Escape)) {
            self.focus.selected = None;
        }
        let mut chosen_order = None;
        let mut order = (shared.state == State::Live).then_some(&mut chosen_order);

        egui::Panel::top("toolbar").frame(theme::panel(theme::BACKGROUND)).show_separator_line(false).show(ui, |ui| {
            notices_ui(ui, &shared);
            if store.span_ns().is_some() {
                toolbar_ui(ui, store, is_at_rest, page, &mut self.view, order.as_deref_mut());
            } else if shared.state == State::Loaded {
                ui.weak("This recording holds no data.");
            } else if matches!(shared.state, State::Connecting | State::Live | State::Loading | State::Replaying) {
                ui.weak("Waiting for the first readings…");
            }
        });
        if store.span_ns().is_none() {
            egui::CentralPanel::default().show(ui, |_| {});
            return;
        }
        let scene =
            Scene { store, is_at_rest, view: &mut self.view, cursor_ns: self.cursor_ns, focus: &mut self.focus, order };
        let cursor_ns = match page {
            Page::Overview => self.overview.ui(ui, scene),
            Page::Memory => self.memory.ui(ui, scene),
            Page::Kernels => self.kernels.ui(ui, scene),
            Page::Power => self.power.ui(ui, scene),
        };
        chosen_order.into_iter().for_each(|order| self.session.set_tracing(order));
        // The panels are laid out before the tracks, so they learn of the cursor in the next pass.
        if std::mem::replace(&mut self.cursor_ns, cursor_ns) != cursor_ns {
            ui.request_repaint();
        }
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
        Some(format!("The program {} is not traced: {}", program.label(), program.status.problem.as_ref()?))
    });
    let losses = Some(store.loss_notices().join(" ")).filter(|losses| !losses.is_empty());
    for message in warning.iter().cloned().chain(losses).chain(problems.take(MAX_PROBLEMS_SHOWN)) {
        widgets::notice_ui(ui, theme::WARNING, &message, |_| {});
    }
}

fn toolbar_ui(
    ui: &mut Ui,
    store: &Store,
    is_at_rest: bool,
    page: &mut Page,
    view: &mut View,
    order: Option<&mut Option<SetTracing>>,
) {
    let Some(span_ns) = store.span_ns() else { return };
    ui.horizontal(|ui| {
        for (choice, label) in
            [(Page::Overview, "Overview"), (Page::Memory, "Memory"), (Page::Kernels, "Kernels"), (Page::Power, "Power")]
        {
            ui.selectable_value(page, choice, label);
        }
        ui.separator();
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
        order.into_iter().for_each(|order| programs::switch_all_ui(ui, store, order));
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
