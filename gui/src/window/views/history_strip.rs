//! The whole history as a strip, with the view as a handle on it.

use egui::{Align2, CursorIcon, Rangef, Rect, Sense, Stroke, StrokeKind, Ui, vec2};
use tegralens_model::index::Series;
use tegralens_model::store::Store;
use tegralens_protocol::{Log, metric};

use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::Scene;
use crate::window::scene::axis::{Axis, View};
use crate::window::timeline::marks::Marks;
use crate::window::timeline::pins::Pins;
use crate::window::timeline::plot::{self, CurveStyle};

pub(crate) const HEIGHT: f32 = 36.0;
const LEAST_HANDLE_WIDTH: f32 = 6.0;
const GRIP_POINTS: f32 = 5.0;

#[derive(Clone, Copy)]
enum DragHandle {
    /// The whole handle is held. This is the time from the view's start to the pointer.
    Whole(i64),
    /// One edge is held. This is the edge that stays.
    Edge(i64),
}

#[derive(Default)]
pub(crate) struct HistoryStrip {
    grip: Option<DragHandle>,
}

/// Returns the metric that best shows when a board was at work, and its name.
pub(crate) fn load(store: &Store) -> Option<(&Series, &'static str)> {
    let candidates = [(metric::GPU_LOAD, "GPU"), (metric::CPU_LOAD, "CPU")];
    candidates.into_iter().find_map(|(name, label)| Some((store.series(name).filter(|it| it.count() > 0)?, label)))
}

/// Draws that metric, from 0 to 100%.
pub(crate) fn paint_load(canvas: &mut Canvas, axis: &Axis, store: &Store) {
    let Some((series, _)) = load(store) else { return };
    let (area, palette) = (canvas.area, theme::palette(canvas.context()));
    let color = if series.name == metric::GPU_LOAD { palette.gpu } else { palette.cpu };
    let y_from_percent =
        |percent: f64| area.bottom() - 1.0 - (percent / 100.0).clamp(0.0, 1.0) as f32 * (area.height() - 2.0);
    let lines = series.lines(axis.past_ns(), axis.ns_in(plot::BUCKET_POINTS));
    plot::paint_lines(canvas, axis, &lines, y_from_percent, palette.faded(color, 0.8), CurveStyle::Area);
}

impl HistoryStrip {
    pub(crate) fn ui(&mut self, ui: &mut Ui, scene: &mut Scene<'_>) {
        let (row, palette) = (ui.allocate_space(vec2(ui.available_width(), HEIGHT)).1, scene.palette);
        let area = row.with_min_x(row.left() + 78.0);
        let response = ui.interact(area, ui.make_persistent_id("history"), Sense::CLICK | Sense::DRAG);
        widgets::describe(&response, || "History".to_owned());
        let axis = Axis::new(View::Whole, &scene.whole_ns, area.x_range());
        self.interact(ui, scene, &axis, &response);

        let painter = ui.painter();
        let length = widgets::length(scene.whole_ns.end() - scene.whole_ns.start());
        painter.text(row.left_top() + vec2(0.0, 3.0), Align2::LEFT_TOP, length, theme::title_font(), palette.text);
        let subject = load(scene.store).map_or_else(|| "History".to_owned(), |(_, label)| format!("{label} load"));
        painter.text(row.left_bottom() - vec2(0.0, 3.0), Align2::LEFT_BOTTOM, subject, theme::SMALL, palette.weak);
        painter.rect_filled(area, 3, palette.background);
        let mut canvas = Canvas::new(painter, area.with_min_y(area.top() + 4.0));
        paint_load(&mut canvas, &axis, scene.store);
        canvas.finish();
        let marks = Marks::new(scene, &axis);
        marks.paint(painter, area, Log::Readings);
        marks.paint_underlines(painter, area);

        let over = |x_range: Rangef| Rect::from_x_y_ranges(x_range.intersection(area.x_range()), area.y_range());
        let handle = over(axis.x_from_range(&scene.range_ns(), LEAST_HANDLE_WIDTH));
        for outside in [area.with_max_x(handle.left()), area.with_min_x(handle.right())] {
            painter.rect_filled(outside, 0, palette.panel.gamma_multiply(0.45));
        }
        if let Some(span_ns) = &scene.focus.span_ns {
            painter.rect_filled(over(axis.x_from_range(span_ns, 2.0)), 0, palette.accent.gamma_multiply(0.3));
        }
        painter.rect_stroke(handle, 3, Stroke::new(1.5, palette.accent), StrokeKind::Middle);
        for x in [handle.left(), handle.right()].into_iter().filter(|_| handle.width() > 4.0 * GRIP_POINTS) {
            painter.rect_filled(
                Rect::from_center_size(egui::pos2(x, area.center().y), vec2(5.0, 16.0)),
                2,
                palette.accent,
            );
        }
        Pins::new(scene, &axis).paint_heads(painter, area.top() + 5.0);
        if let Some(pointer) = response.hover_pos() {
            response.on_hover_text_at_pointer(axis.label(&scene.times, axis.time_from_x(pointer.x)));
        }
    }

    /// The handle is dragged whole or by an edge, and a press beside it brings it there.
    fn interact(&mut self, ui: &Ui, scene: &mut Scene<'_>, axis: &Axis, response: &egui::Response) {
        let range_ns = scene.range_ns();
        let (handle, width_ns) = (axis.x_from_range(&range_ns, LEAST_HANDLE_WIDTH), range_ns.end() - range_ns.start());
        let time_at = |x: f32| axis.time_from_x(axis.x_range.clamp(x));
        let grip_at = |x: f32| match [handle.min, handle.max]
            .map(|edge| handle.span() > 4.0 * GRIP_POINTS && (edge - x).abs() <= GRIP_POINTS)
        {
            [true, _] => DragHandle::Edge(*range_ns.end()),
            [_, true] => DragHandle::Edge(*range_ns.start()),
            _ if handle.contains(x) => DragHandle::Whole(time_at(x) - range_ns.start()),
            _ => DragHandle::Whole(width_ns / 2),
        };
        if let Some(grip) = self.grip.or(response.hover_pos().map(|pointer| grip_at(pointer.x))) {
            ui.set_cursor_icon(if matches!(grip, DragHandle::Edge(_)) {
                CursorIcon::ResizeHorizontal
            } else {
                CursorIcon::Grab
            });
        }
        let Some(pointer) = response.interact_pointer_pos().filter(|_| response.dragged() || response.clicked()) else {
            self.grip = None;
            return;
        };
        let origin = ui.input(|input| input.pointer.press_origin()).unwrap_or(pointer);
        let view = match *self.grip.get_or_insert_with(|| grip_at(origin.x)) {
            DragHandle::Whole(offset_ns) => View::Fixed { start_ns: time_at(pointer.x) - offset_ns, width_ns },
            DragHandle::Edge(far_ns) => {
                View::Fixed { start_ns: far_ns.min(time_at(pointer.x)), width_ns: (far_ns - time_at(pointer.x)).abs() }
            }
        };
        *scene.view = if response.double_clicked() { View::Whole } else { view.moved(&scene.whole_ns, 1.0, 0.0, 0.0) };
    }
}
