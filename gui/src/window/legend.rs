//! A track's title and values, left of the axis.

use egui::{Align2, Color32, Painter, Rect, pos2};
use tegralens_protocol::text::quantity;

use super::axis::Axis;
use super::{theme, widgets};

const TITLE_HEIGHT: f32 = 20.0;
const ROW_HEIGHT: f32 = 15.0;

/// Less leaves no room for a curve.
const LEAST_ROWS: usize = 3;

pub(super) struct Entry<'a> {
    pub(super) color: Color32,
    pub(super) label: &'a str,
    pub(super) value: Option<f64>,
    pub(super) unit: &'a str,
}

pub(super) fn height(entries: usize) -> f32 {
    TITLE_HEIGHT + ROW_HEIGHT * entries.max(LEAST_ROWS) as f32
}

pub(super) fn paint<'a>(
    painter: &Painter,
    row: Rect,
    axis: &Axis,
    title: &str,
    entries: impl Iterator<Item = Entry<'a>>,
) {
    let legend = row.with_max_x(axis.x_range.min - 10.0);
    painter.text(legend.left_top(), Align2::LEFT_TOP, title, theme::BODY, theme::TEXT_STRONG);
    for (index, Entry { color, label, value, unit }) in entries.enumerate() {
        let y = legend.top() + TITLE_HEIGHT + ROW_HEIGHT * (index as f32 + 0.5);
        let value = value.map_or_else(|| "-".to_owned(), |value| quantity(value, unit));
        let figure = painter.text(pos2(legend.right(), y), Align2::RIGHT_CENTER, value, theme::FIGURES, theme::TEXT);
        painter.circle_filled(pos2(legend.left() + 4.0, y), 4.0, color);
        let left = legend.left() + 14.0;
        widgets::paint_line(painter, pos2(left, y), figure.left() - left - 4.0, label, theme::SMALL, theme::TEXT_WEAK);
    }
}
