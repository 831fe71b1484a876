//! The Overview's row of headline figures.

use egui::{Color32, Pos2, Rect, Sense, Ui, vec2};
use tegralens_common::text::{printable, quantity};
use tegralens_model::analysis::{Request, Requests};
use tegralens_model::index::Series;
use tegralens_protocol::metric;

use crate::window::drawing::{theme, widgets};
use crate::window::scene::{self, Scene};
use crate::window::timeline::plot;

const HEIGHT: f32 = 52.0;
const GAP: f32 = 8.0;
const PADDING: f32 = 10.0;

struct Card<'a> {
    title: &'static str,
    series: Option<&'a Series>,
    color: Color32,
    /// The value that fills the meter.
    full: Option<f64>,
    /// What follows the figure.
    context: Option<String>,
    /// Whether the peak says more of a span of time than the mean.
    prefers_peak: bool,
}

pub(crate) fn ui(ui: &mut Ui, scene: &Scene<'_>) {
    let (store, palette) = (scene.store, scene.palette);
    // A recording's last moment says little, so without a cursor it is summed up, as a selection is.
    let sums_up = scene.cursor_ns.is_none() && (scene.is_at_rest || scene.focus.span_ns.is_some());
    let most = |name: &str| store.series(name)?.min_mean_max().map(|[.., most]| most);
    let hottest =
        scene::hottest(store, |it| if sums_up { Some(scene.min_mean_max(it)?[2]) } else { scene.value_of(it) });
    let total_bytes = most(metric::MEMORY_TOTAL);
    let card = |title, name, color, full| Card {
        title,
        series: store.series(name),
        color,
        full,
        context: None,
        prefers_peak: false,
    };
    let cards = [
        card("GPU", metric::GPU_LOAD, palette.gpu, Some(100.0)),
        Card {
            context: total_bytes.map(|bytes| format!("of {}", quantity(bytes, metric::BYTES))),
            prefers_peak: true,
            ..card("Memory", metric::MEMORY_USED, palette.memory, total_bytes)
        },
        card("Power", metric::POWER_TOTAL, palette.text, None),
        Card {
            title: "Hottest",
            series: hottest
                .map(|(_, series, _)| series)
                .or_else(|| Some(scene::family(store, "temperature.", "").next()?.1)),
            color: palette.heat,
            full: hottest.and_then(|(zone, ..)| most(&metric::throttle_point(zone))),
            context: hottest.map(|(zone, ..)| printable(zone)),
            prefers_peak: true,
        },
    ];
    let (_, row) = ui.allocate_space(vec2(ui.available_width() - theme::SCROLL_MARGIN, HEIGHT));
    let model = scene.language_models().max_by_key(|it| *it.all[it.all.len() - 1].span_ns.end());
    let width = (row.width() + GAP) / (cards.len() + model.iter().len()) as f32;
    let rect = |index: usize| Rect::from_min_size(row.min + vec2(index as f32 * width, 0.0), vec2(width - GAP, HEIGHT));
    cards.iter().enumerate().for_each(|(index, card)| card_ui(ui, scene, rect(index), card, sums_up));
    model.into_iter().for_each(|requests| tokens_ui(ui, scene, rect(cards.len()), requests, sums_up));
}

/// Shows a language model's rate. Between requests it is that of the last one, since a rate of nothing says nothing.
fn tokens_ui(ui: &Ui, scene: &Scene<'_>, rect: Rect, requests: &Requests, sums_up: bool) {
    let summary = scene.request_summaries().find(|summary| summary.of.program == requests.program);
    let last = requests.touching(&(i64::MIN..=scene.time_ns())).last();
    let (scope, rate) = match (sums_up, requests.rate.value_at(scene.time_ns())) {
        (true, _) => (", mean", summary.map(|summary| summary.steps_per_s)),
        (false, Some(rate)) => ("", Some(rate)),
        (false, None) => (", last request", last.map(Request::steps_per_s)),
    };
    let title = format!("{}s{scope}", if requests.noun() == "token" { "Token" } else { "Step" });
    let figure = rate.map_or_else(|| "No request".to_owned(), |rate| quantity(rate, metric::PER_SECOND));
    let (painter, palette) = (ui.painter(), scene.palette);
    let (font, color) =
        if rate.is_some() { (theme::headline_font(), palette.strong) } else { (theme::BODY, palette.weak) };
    let (at, width) = paint_panel(ui, scene, rect, &title);
    widgets::paint_line(painter, at, width, &figure, font, color);
    widgets::describe(&ui.interact(rect, ui.make_persistent_id("Tokens"), Sense::hover()), || {
        format!("{title} {figure}")
    });
    if let Some((rate, ceiling)) = rate.zip(summary.and_then(|summary| summary.ceiling.as_ref()?.steps_per_s)) {
        widgets::paint_meter(painter, meter_of(rect), (rate / ceiling) as f32, palette.accent);
    }
}

fn card_ui(ui: &Ui, scene: &Scene<'_>, rect: Rect, card: &Card<'_>, sums_up: bool) {
    let (painter, palette) = (ui.painter(), scene.palette);
    let statistics = card.series.and_then(|series| scene.min_mean_max(series));
    let (title, value) = match (sums_up && statistics.is_some(), card.prefers_peak) {
        (false, _) => (card.title.to_owned(), card.series.and_then(|series| scene.value_of(series))),
        (true, true) => (format!("{}, peak", card.title), statistics.map(|[.., most]| most)),
        (true, false) => (format!("{}, mean", card.title), statistics.map(|[_, mean, _]| mean)),
    };
    let (at, width) = paint_panel(ui, scene, rect, &title);
    let response = ui.interact(rect, ui.make_persistent_id(card.title), Sense::hover());
    let Some((value, series)) = value.zip(card.series) else {
        let is_unavailable = card.series.is_none_or(|series| series.count() == 0);
        let word = if is_unavailable { "Unavailable" } else { "No reading" };
        widgets::paint_line(painter, at, width, word, theme::BODY, palette.weak);
        widgets::describe(&response, || format!("{title} {word}"));
        if is_unavailable || card.series.is_some_and(|series| series.gap.is_some()) {
            response.on_hover_text(plot::absence(card.series));
        }
        return;
    };
    let figure = quantity(value, &series.unit);
    widgets::describe(&response, || format!("{title} {figure}"));
    let right = widgets::paint_line(painter, at, width, &figure, theme::headline_font(), palette.strong);
    let peak = statistics.map(|[.., most]| format!("peak {}", quantity(most, &series.unit)));
    if let Some(context) = card.context.as_ref().or(peak.as_ref()) {
        let galley = painter.layout_no_wrap(context.clone(), theme::SMALL, palette.weak);
        if right + 5.0 + galley.size().x <= rect.right() - 2.0 {
            painter.galley(egui::pos2(right + 5.0, at.y + 2.0 - galley.size().y / 2.0), galley, palette.weak);
        }
    }
    if let Some(full) = card.full {
        widgets::paint_meter(painter, meter_of(rect), (value / full) as f32, card.color);
    }
}

/// Paints a card's background and title. Returns where its figure begins, and how wide that may be.
fn paint_panel(ui: &Ui, scene: &Scene<'_>, rect: Rect, title: &str) -> (Pos2, f32) {
    let (painter, palette, inner) = (ui.painter(), scene.palette, rect.shrink2(vec2(PADDING, 0.0)));
    painter.rect_filled(rect, theme::RADIUS, palette.panel);
    widgets::paint_line(painter, inner.left_top() + vec2(0.0, 12.0), inner.width(), title, theme::SMALL, palette.weak);
    (inner.left_top() + vec2(0.0, 30.0), inner.width())
}

fn meter_of(card: Rect) -> Rect {
    Rect::from_x_y_ranges(card.x_range().shrink(PADDING), card.bottom() - 9.0..=card.bottom() - 6.0)
}
