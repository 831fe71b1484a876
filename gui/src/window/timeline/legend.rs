//! A track's title and values, left of the axis and in its tooltip.

use egui::{Align2, Color32, Painter, Pos2, Rect, Sense, Ui, pos2, vec2};

use tegralens_common::text::printable;

use crate::window::drawing::{theme, widgets};

const TITLE_HEIGHT: f32 = 18.0;
const ROW_HEIGHT: f32 = 14.0;

/// A lower track has no room for a curve.
const LEAST_HEIGHT: f32 = 50.0;

pub(crate) struct Entry {
    pub(crate) color: Color32,
    pub(crate) label: String,
    pub(crate) value: String,
}

pub(super) fn height(entries: usize) -> f32 {
    LEAST_HEIGHT.max(TITLE_HEIGHT + ROW_HEIGHT * entries as f32)
}

/// The entry under `pointer`.
pub(super) fn entry_at(legend: Rect, pointer: Pos2) -> Option<usize> {
    let below_title = legend.with_min_y(legend.top() + TITLE_HEIGHT);
    below_title.contains(pointer).then(|| ((pointer.y - below_title.top()) / ROW_HEIGHT) as usize)
}

pub(super) fn paint(painter: &Painter, legend: Rect, title: &str, entries: &[Entry]) {
    let (palette, at) = (theme::palette(painter.ctx()), legend.left_top() + vec2(0.0, TITLE_HEIGHT / 2.0));
    widgets::paint_line(painter, at, legend.width(), title, theme::title_font(), palette.strong);
    paint_entries(painter, legend.with_min_y(legend.top() + TITLE_HEIGHT), entries);
}

fn paint_entries(painter: &Painter, rect: Rect, entries: &[Entry]) {
    let palette = theme::palette(painter.ctx());
    for (index, Entry { color, label, value }) in entries.iter().enumerate() {
        let y = rect.top() + ROW_HEIGHT * (index as f32 + 0.5);
        let figure = painter.text(pos2(rect.right(), y), Align2::RIGHT_CENTER, value, theme::SMALL, palette.text);
        painter.rect_filled(Rect::from_center_size(pos2(rect.left() + 4.0, y), vec2(8.0, 8.0)), 2, *color);
        let left = rect.left() + 13.0;
        let (width, neighbours) =
            (figure.left() - left - 4.0, || entries.iter().map(|entry| printable(&entry.label)).collect());
        let label = widgets::fitted(painter, width, printable(label), theme::SMALL, neighbours);
        widgets::paint_line(painter, pos2(left, y), width + 6.0, &label, theme::SMALL, palette.weak);
    }
}

pub(super) fn tooltip_ui(ui: &mut Ui, time: &str, entries: &[Entry]) {
    ui.label(widgets::title(ui, time));
    let (rect, _) = ui.allocate_exact_size(vec2(240.0, ROW_HEIGHT * entries.len() as f32), Sense::hover());
    paint_entries(ui.painter(), rect, entries);
}
