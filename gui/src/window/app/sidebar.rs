//! The panel at the left: a tile for each board, the recordings that are open, and those that were.

use std::collections::BTreeMap;
use std::path::Path;

use egui::{Align2, Rect, Response, ScrollArea, Sense, Stroke, StrokeKind, Ui, pos2, vec2};
use tegralens_client::session::State;
use tegralens_client::source::Source;
use tegralens_common::text::{printable, quantity};
use tegralens_link::Ticket;
use tegralens_model::analysis::Finding;
use tegralens_model::store::Store;
use tegralens_protocol::metric;

use super::action::Action;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::theme;
use crate::window::drawing::widgets::{self, Icon};
use crate::window::inspector::finding::plain;
use crate::window::scene;
use crate::window::scene::axis::{Axis, View};
use crate::window::views::session_view::SessionView;
use crate::window::views::{history_strip, status};

pub(super) const WIDTH: f32 = 196.0;
const ROW_HEIGHT: f32 = 26.0;
const TILE_HEIGHT: f32 = 118.0;
const HEALTH_HEIGHT: f32 = 18.0;

pub(super) struct Sidebar<'a> {
    pub(super) views: &'a [SessionView],
    pub(super) current: Option<usize>,
    pub(super) remembered: &'a BTreeMap<String, Ticket>,
    pub(super) recent_files: &'a [std::path::PathBuf],
    pub(super) actions: &'a mut Vec<Action>,
}

pub(super) fn file_name(path: &Path) -> String {
    printable(&path.file_name().unwrap_or_default().to_string_lossy())
}

impl Sidebar<'_> {
    pub(super) fn ui(&mut self, ui: &mut Ui) {
        ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 4.0;
            self.boards_ui(ui);
            ui.add_space(6.0);
            self.recordings_ui(ui);
        });
    }

    fn boards_ui(&mut self, ui: &mut Ui) {
        widgets::section_ui(ui, " Boards", |ui| {
            self.actions.extend(widgets::quiet_button(ui, "Connect…").clicked().then_some(Action::Start))
        });
        let (views, mut is_empty) = (self.views, true);
        for (index, _) in views.iter().enumerate().filter(|(_, view)| view.session.ticket.is_some()) {
            self.session_ui(ui, index);
            is_empty = false;
        }
        let is_open = |ticket: &Ticket| {
            views.iter().flat_map(|view| &view.session.ticket).any(|it| it.fingerprint == ticket.fingerprint)
        };
        for (name, ticket) in self.remembered.iter().filter(|(_, ticket)| !is_open(ticket)) {
            let response =
                closed_ui(ui, &printable(name)).on_hover_text(format!("Connect to {}", ticket.addresses.join(", ")));
            self.actions.extend(response.clicked().then(|| Action::Open(Source::Board(ticket.clone()))));
            response.context_menu(|ui| {
                self.actions.extend(ui.button("Forget this board").clicked().then(|| Action::Forget(name.clone())))
            });
            is_empty = false;
        }
        hint_ui(ui, is_empty, "None yet");
    }

    fn recordings_ui(&mut self, ui: &mut Ui) {
        widgets::section_ui(ui, " Recordings", |ui| {
            self.actions.extend(widgets::quiet_button(ui, "Open…").clicked().then_some(Action::AskForFile))
        });
        let (views, mut is_empty) = (self.views, self.recent_files.is_empty());
        for (index, _) in views.iter().enumerate().filter(|(_, view)| view.session.ticket.is_none()) {
            self.session_ui(ui, index);
            is_empty = false;
        }
        for path in
            self.recent_files.iter().filter(|&path| views.iter().all(|view| view.session.path.as_ref() != Some(path)))
        {
            let response = closed_ui(ui, &file_name(path)).on_hover_text(printable(&path.display().to_string()));
            self.actions.extend(response.clicked().then(|| Action::Open(Source::Recording(path.clone()))));
        }
        hint_ui(ui, is_empty, "Drop a file on the window");
    }

    fn session_ui(&mut self, ui: &mut Ui, index: usize) {
        let (session, palette) = (&self.views[index].session, theme::palette(ui));
        let (label, is_board, is_current) = (session.label(), session.ticket.is_some(), self.current == Some(index));
        let shared = session.lock();
        let has_figures = is_board && shared.store.span_ns().is_some();
        let height = if has_figures {
            TILE_HEIGHT
        } else if is_board {
            ROW_HEIGHT + 16.0
        } else {
            ROW_HEIGHT
        };
        let (rect, response) = ui.allocate_exact_size(vec2(ui.available_width(), height), Sense::click());
        let (word, color) = status::word(session, &shared, palette);
        widgets::describe(&response, || format!("Show {label}"));
        let open = self.views[index].open_findings().filter(|_| has_figures);
        let worst = open.as_ref().and_then(|open| open.first());
        let health_color = worst.map(|finding| palette.severity(finding.kind.severity));
        self.actions.extend(response.clicked().then_some(Action::Show(index)));
        if !ui.is_rect_visible(rect) {
            return;
        }
        let (painter, inner) = (ui.painter().clone(), rect.shrink2(vec2(8.0, 0.0)));
        let stroke = Stroke::new(
            1.0,
            if is_current {
                palette.accent
            } else if response.hovered() {
                palette.weak
            } else {
                palette.border
            },
        );
        let fill = health_color.map_or(palette.background, |color| palette.background.lerp_to_gamma(color, 0.1));
        painter.rect(rect, theme::RADIUS, fill, stroke, StrokeKind::Inside);
        let head = inner.left_top() + vec2(0.0, ROW_HEIGHT / 2.0);
        painter.circle_filled(
            head + vec2(3.5, 0.0),
            3.5,
            if session.recording.is_some() { palette.error } else { health_color.unwrap_or(color) },
        );
        widgets::paint_line(
            &painter,
            head + vec2(13.0, 0.0),
            inner.width() - 30.0,
            &label,
            theme::title_font(),
            palette.strong,
        );
        let corner = Rect::from_center_size(pos2(rect.right() - 13.0, head.y), vec2(24.0, 24.0));
        if widgets::icon_button(
            &mut ui.new_child(egui::UiBuilder::new().id_salt(index).max_rect(corner)),
            Icon::Close,
            &format!("Close {label}"),
        )
        .clicked()
        {
            self.actions.push(Action::Close(index));
        }
        let last_line = inner.left_bottom() - vec2(0.0, if has_figures { 15.0 } else { 12.0 });
        if has_figures {
            let row =
                Rect::from_min_size(inner.left_top() + vec2(0.0, ROW_HEIGHT - 3.0), vec2(inner.width(), HEALTH_HEIGHT));
            let incidents = self.views[index].incidents.as_ref().map_or(0, |feed| feed.listing().incidents.len());
            health_ui(ui, row, (index, &shared.store), open.as_deref(), self.views[index].seen_until_ns, incidents);
            paint_figures(
                &painter,
                inner.with_min_y(inner.top() + ROW_HEIGHT + HEALTH_HEIGHT),
                &shared.store,
                shared.state == State::Live,
            );
        }
        if is_board && (shared.state != State::Live || !has_figures) {
            widgets::paint_line(&painter, last_line, inner.width(), word, theme::SMALL, color);
        }
    }
}

/// Shows a board's worst open finding in words. `index` is that of its session.
fn health_ui(
    ui: &Ui,
    row: Rect,
    (index, store): (usize, &Store),
    open: Option<&[&Finding]>,
    seen_until_ns: Option<i64>,
    incidents: usize,
) {
    const MAX_IN_TOOLTIP: usize = 6;

    let (palette, times) = (theme::palette(ui), store.time_labels());
    let (text, font, color) = match open {
        None => ("Looking for findings…".to_owned(), theme::SMALL, palette.weak),
        Some([]) if incidents > 0 => (format!("Incidents saved: {incidents}"), theme::SMALL, palette.text),
        // The window knows nothing of the night before it was opened, and must not vouch for that.
        Some([]) => {
            let since_ns = store.span_ns().map(|span_ns| *span_ns.start()).max(seen_until_ns);
            let since_ns = since_ns.filter(|&since_ns| times.is_time_of_day(since_ns));
            let since = since_ns.map(|since_ns| format!("since {}", times.short(since_ns, 1_000_000_000)));
            (format!("No findings {}", since.as_deref().unwrap_or("so far")), theme::SMALL, palette.weak)
        }
        Some([worst, ..]) => (worst.kind.title.to_owned(), theme::title_font(), palette.severity(worst.kind.severity)),
    };
    widgets::paint_line(ui.painter(), row.left_center(), row.width() + 6.0, &text, font, color);
    let response = ui.interact(row, ui.make_persistent_id(("health", index)), Sense::hover());
    widgets::describe(&response, || format!("Health: {text}"));
    response.on_hover_ui(|ui| {
        for finding in open.unwrap_or_default().iter().take(MAX_IN_TOOLTIP) {
            ui.colored_label(
                palette.severity(finding.kind.severity),
                format!("{}: {}", finding.when(&times), plain(&finding.headline)),
            );
        }
        let range = store.span_ns().map(|span_ns| times.range(&span_ns)).unwrap_or_default();
        ui.weak(format!(
            "The window has this board from {range}. Findings stay open until you mark them as seen, under Findings."
        ));
    });
}

/// Paints the newest figures, and below them the last half minute's load unless the board is not live.
fn paint_figures(painter: &egui::Painter, rect: Rect, store: &Store, is_live: bool) {
    let palette = theme::palette(painter.ctx());
    let newest = |series: &tegralens_model::index::Series| Some(quantity(series.value_at(i64::MAX)?, &series.unit));
    let hottest = scene::hottest(store, |series| series.value_at(i64::MAX)).map(|(_, series, _)| series);
    let (load, load_name) = history_strip::load(store).unzip();
    let figures = [
        (load_name.unwrap_or("GPU"), load),
        ("RAM", store.series(metric::MEMORY_USED)),
        ("Power", store.series(metric::POWER_TOTAL)),
        ("Heat", hottest),
    ];
    for (index, (name, series)) in figures.into_iter().enumerate() {
        let at = rect.left_top() + vec2((index % 2) as f32 * 0.5 * rect.width(), 6.0 + (index / 2) as f32 * 16.0);
        let value = series.and_then(newest);
        let text = match value {
            // Watts and degrees speak for themselves.
            Some(value) if index >= 2 => value,
            value => format!("{name} {}", value.as_deref().unwrap_or("-")),
        };
        painter.text(at, Align2::LEFT_CENTER, text, theme::SMALL, if is_live { palette.text } else { palette.weak });
    }
    if let Some(whole_ns) = store.span_ns().filter(|_| is_live) {
        let area = Rect::from_x_y_ranges(rect.x_range(), rect.top() + 36.0..=rect.bottom() - 8.0);
        let mut canvas = Canvas::new(painter, area);
        history_strip::paint_load(&mut canvas, &Axis::new(View::LIVE, &whole_ns, area.x_range()), store);
        canvas.finish();
    }
}

/// Shows a board or a file that is known, and not open.
fn closed_ui(ui: &mut Ui, name: &str) -> Response {
    let palette = theme::palette(ui);
    let (rect, response) = ui.allocate_exact_size(vec2(ui.available_width(), ROW_HEIGHT - 4.0), Sense::click());
    widgets::describe(&response, || format!("Open {name}"));
    let is_lit = response.hovered() || response.has_focus();
    if is_lit {
        ui.painter().rect_filled(rect, theme::RADIUS, palette.raised);
    }
    ui.painter().circle_stroke(rect.left_center() + vec2(11.5, 0.0), 3.0, Stroke::new(1.0, palette.weak));
    let color = if is_lit { palette.strong } else { palette.weak };
    widgets::paint_line(
        ui.painter(),
        rect.left_center() + vec2(21.0, 0.0),
        rect.width() - 25.0,
        name,
        theme::TABLE,
        color,
    );
    response
}

fn hint_ui(ui: &mut Ui, is_shown: bool, hint: &str) {
    if is_shown {
        ui.label(egui::RichText::new(format!(" {hint}")).small().weak());
    }
}
