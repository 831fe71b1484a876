//! The ruler, and what is laid over all tracks: the selection and the cursor.

use egui::{Color32, Painter, Rangef, Rect, Sense, Stroke, Ui, pos2, vec2};

use crate::window::drawing::{theme, widgets};
use crate::window::scene::axis::Axis;
use crate::window::scene::{Request, Scene};

pub(super) const HEIGHT: f32 = 22.0;

/// Shows left of the ruler what its labels count from: the date and the zone, or the start. A click switches.
pub(super) fn corner_ui(ui: &Ui, scene: &mut Scene<'_>, rect: Rect, base: Option<&str>) {
    let start_ns = *scene.range_ns().start();
    let (text, hint) = match (scene.times.date_and_zone(start_ns), scene.store.clock().wall_ns(start_ns)) {
        (Some((date, zone)), _) => {
            let id =
                scene.store.clock().zone_id().map(|id| format!("Times are in the zone {id}. ")).unwrap_or_default();
            (format!("{} {zone}", base.unwrap_or(&date)), id + "Click or press T for the time since the start.")
        }
        (None, Some(_)) => {
            (base.unwrap_or("Since the start").to_owned(), "Click or press T for the time of day.".to_owned())
        }
        (None, None) => {
            (base.unwrap_or("Since the start").to_owned(), "The source does not know the time of day here.".to_owned())
        }
    };
    let response = ui.interact(rect, ui.make_persistent_id("clock"), Sense::click());
    widgets::describe(&response, || text.clone());
    let color = if response.hovered() { scene.palette.strong } else { scene.palette.text };
    widgets::paint_line(ui.painter(), rect.left_center(), rect.width(), &text, theme::SMALL, color);
    scene.requests.extend(response.on_hover_text(hint).clicked().then_some(Request::ToggleSeconds));
}

/// Paints the ruler, which lies over the axis.
pub(super) fn paint(painter: &Painter, ruler: Rect, axis: &Axis, ticks: &[(i64, String)]) {
    let palette = theme::palette(painter.ctx());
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
        paint_chip(&painter, area, x, axis.label(&scene.times, cursor_ns), [palette.hovered, palette.strong], taken);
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
