//! Paints the picture of a finding.

use egui::{Align2, Color32, Rangef, Rect, Sense, Ui, pos2, vec2};
use tegralens_common::text::quantity;
use tegralens_model::analysis::{Chart, ChartCurve, CurveRole};
use tegralens_model::clock::TimeLabels;

use super::canvas::Canvas;
use super::{theme, widgets};

const TEXT_HEIGHT: f32 = 15.0;
const TICK_SPACING: f32 = 90.0;

/// Shows a chart in the rest of a row, with its legend above and its times below. `color` is that of its subject.
pub(crate) fn ui(ui: &mut Ui, chart: &Chart, times: &TimeLabels<'_>, color: Color32, plot_height: f32) {
    let (rect, response) =
        ui.allocate_exact_size(vec2(ui.available_width(), plot_height + 2.0 * TEXT_HEIGHT), Sense::hover());
    widgets::describe(&response, || format!("Chart of {}", chart.title));
    let (area, palette, painter) = (rect.shrink2(vec2(0.0, TEXT_HEIGHT)), theme::palette(ui), ui.painter());
    let color_of = |curve: &ChartCurve| match curve.role {
        CurveRole::Subject => color,
        CurveRole::Context => palette.faded(palette.memory, 0.7),
        CurveRole::Limit => palette.weak,
    };

    let mut left = rect.left();
    for curve in &chart.curves {
        let y = rect.top() + TEXT_HEIGHT / 2.0 - 1.0;
        if rect.right() - left > 40.0 {
            painter.rect_filled(Rect::from_center_size(pos2(left + 3.5, y), vec2(7.0, 7.0)), 2, color_of(curve));
            left = 10.0
                + widgets::paint_line(
                    painter,
                    pos2(left + 11.0, y),
                    rect.right() - left - 11.0,
                    &curve.label,
                    theme::SMALL,
                    palette.weak,
                );
        }
    }

    painter.rect_filled(area, 3, palette.background);
    let x_of = |time_ns: i64| area.left() + chart.share_of(time_ns) as f32 * area.width();
    let mut canvas = Canvas::new(painter, area);
    if let Some(marked_ns) = &chart.marked_ns {
        let x_range = Rangef::new(x_of(*marked_ns.start()), x_of(*marked_ns.end()));
        let (x_range, strength) = if x_range.span() < 2.0 { (x_range.expand(0.75), 0.6) } else { (x_range, 0.1) };
        canvas.fill(x_range, area.y_range(), color.gamma_multiply(strength));
    }
    chart.curves.iter().rev().for_each(|curve| paint_curve(&mut canvas, chart, curve, color_of(curve)));
    canvas.finish();

    let (bottom, top) = chart.scale();
    for (value, y) in
        [(top, area.top() + 1.0), (bottom, area.bottom() - TEXT_HEIGHT)].into_iter().filter(|(value, _)| *value != 0.0)
    {
        let galley = painter.layout_no_wrap(quantity(value, chart.unit), theme::SMALL, palette.weak);
        let label = Rect::from_min_size(pos2(area.left() + 4.0, y), galley.size());
        painter.rect_filled(label.expand2(vec2(3.0, 0.0)), 3, palette.background.gamma_multiply(0.85));
        painter.galley(label.min, galley, palette.weak);
    }
    let length_ns = chart.range_ns.end() - chart.range_ns.start();
    for (time_ns, label) in times.ticks(&chart.range_ns, (length_ns as f32 * TICK_SPACING / area.width()) as i64).all {
        let galley = painter.layout_no_wrap(label, theme::SMALL, palette.weak);
        let place = Align2::CENTER_TOP.anchor_size(pos2(x_of(time_ns), area.bottom() + 2.0), galley.size());
        if rect.x_range().contains(place.left()) && rect.x_range().contains(place.right()) {
            painter.galley(place.min, galley, palette.weak);
        }
    }
}

fn paint_curve(canvas: &mut Canvas, chart: &Chart, curve: &ChartCurve, color: Color32) {
    let (area, (bottom, top)) = (canvas.area, chart.scale());
    let y_of = |value: f64| {
        area.bottom() - 1.0 - ((value - bottom) / (top - bottom)).clamp(0.0, 1.0) as f32 * (area.height() - 4.0)
    };
    let (width, mut last_y) = (area.width() / Chart::COLUMNS as f32, None);
    for (index, y) in curve.values.iter().map(|value| value.map(y_of)).enumerate() {
        let (left, before) = (area.left() + index as f32 * width, std::mem::replace(&mut last_y, y));
        let (Some(y), x_range) = (y, Rangef::new(left, left + width.max(1.0))) else { continue };
        match curve.role {
            _ if chart.has_bars => canvas.fill(x_range, Rangef::new(y, area.bottom()), color),
            CurveRole::Limit if index % 8 >= 5 => {}
            CurveRole::Limit => canvas.fill(x_range, Rangef::point(y).expand(0.5), color),
            _ => {
                let before = before.unwrap_or(y);
                canvas.fill(x_range, Rangef::point(y).expand(0.8), color);
                canvas.fill(Rangef::point(left).expand(0.7), Rangef::new(y.min(before), y.max(before)), color);
            }
        }
    }
}
