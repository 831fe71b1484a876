//! The ruler, and what is laid over all tracks: the selection and the cursor.

use egui::{Align2, Color32, Painter, Rangef, Rect, Stroke, pos2, vec2};

use crate::window::drawing::{theme, widgets};
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

pub(super) const HEIGHT: f32 = 22.0;

/// Paints the ruler. `ruler` lies over the axis, and the base of its labels goes to its left.
pub(super) fn paint(painter: &Painter, ruler: Rect, axis: &Axis, base: Option<&str>, ticks: &[(i64, String)]) {
    let palette = theme::palette(painter.ctx());
    if let Some(base) = base {
        painter.text(
            pos2(ruler.left() - 10.0, ruler.center().y),
            Align2::RIGHT_CENTER,
            base,
            theme::SMALL,
            palette.text,
        );
    }
    for (time_ns, label) in ticks {
        let x = axis.x_from_time(*time_ns);
        painter.vline(x, Rangef::new(ruler.top() + 6.0, ruler.bottom()), Stroke::new(1.0, palette.hovered));
        let galley = painter.layout_no_wrap(label.clone(), theme::SMALL, palette.weak);
        if x + 5.0 + galley.size().x <= ruler.right() {
            painter.galley(pos2(x + 5.0, ruler.center().y - galley.size().y / 2.0), galley, palette.weak);
        }
    }
}

/// Paints the selection and the cursor. `area` begins with the ruler.
pub(super) fn paint_overlay(painter: &Painter, area: Rect, axis: &Axis, scene: &Scene<'_>) {
    let (painter, palette) = (painter.with_clip_rect(area.expand2(vec2(1.0, 0.0))), scene.palette);
    let below_ruler = Rangef::new(area.top() + HEIGHT, area.bottom());
    let selected =
        scene.focus.span_ns.as_ref().map(|span_ns| (axis.x_from_range(span_ns, 1.0), span_ns.end() - span_ns.start()));
    let mut taken = Rect::NOTHING;
    if let Some((x_range, length_ns)) = selected.filter(|(x_range, _)| x_range.intersects(area.x_range())) {
        painter.rect_filled(Rect::from_x_y_ranges(x_range, below_ruler), 0, palette.accent.gamma_multiply(0.1));
        painter.hline(x_range, below_ruler.min, Stroke::new(2.0, palette.accent));
        for x in [x_range.min, x_range.max] {
            painter.vline(x, below_ruler, Stroke::new(1.0, palette.accent));
        }
        let (middle, colors) = (x_range.intersection(area.x_range()).center(), [palette.accent, palette.background]);
        taken = paint_chip(&painter, area, middle, widgets::length(length_ns), colors, taken);
    }
    if let Some(cursor_ns) = scene.cursor_ns {
        let x = axis.x_from_time(cursor_ns);
        painter.vline(x, below_ruler, Stroke::new(1.0, palette.weak));
        paint_chip(&painter, area, x, axis.label(cursor_ns), [palette.hovered, palette.strong], taken);
    }
}

/// Paints a small label, unless it would cover what is `taken`. Returns its place.
fn paint_chip(painter: &Painter, area: Rect, x: f32, text: String, [fill, color]: [Color32; 2], taken: Rect) -> Rect {
    let galley = painter.layout_no_wrap(text, theme::SMALL, color);
    let size = galley.size() + vec2(12.0, 4.0);
    let x = x.min(area.right() - size.x / 2.0).max(area.left() + size.x / 2.0);
    let chip = Rect::from_center_size(pos2(x, area.top() + HEIGHT / 2.0), size);
    if !chip.intersects(taken) {
        painter.rect_filled(chip, 4, fill);
        painter.galley(chip.center() - galley.size() / 2.0, galley, color);
    }
    chip
}
