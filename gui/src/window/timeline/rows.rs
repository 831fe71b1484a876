//! Gives each track its row, with the grid below it and the marks above it.

use egui::{Pos2, Rangef, Rect, Ui, vec2};
use tegralens_protocol::Log;

use super::marks::Marks;
use super::pins::Pins;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::theme;
use crate::window::scene::axis::Axis;

/// What all rows of one repaint have in common.
pub(super) struct Rows<'a> {
    pub(super) axis: &'a Axis,
    pub(super) ticks: &'a [(i64, String)],
    pub(super) marks: &'a Marks,
    pub(super) pins: &'a Pins<'a>,
    /// The pointer, while it is over the axis and drags nothing.
    pub(super) pointer: Option<Pos2>,
}

impl Rows<'_> {
    pub(super) fn legend_of(&self, row: Rect) -> Rect {
        row.with_max_x(self.axis.x_range.min - 10.0)
    }

    /// Adds a row. Returns the legend's place, and the area, which has its background and its grid.
    pub(super) fn add(&self, ui: &mut Ui, height: f32) -> (Rect, Rect) {
        let (_, row) = ui.allocate_space(vec2(ui.available_width(), height));
        let area = Rect::from_x_y_ranges(self.axis.x_range, row.y_range());
        if ui.is_rect_visible(row) {
            let (palette, mut canvas) = (theme::palette(ui), Canvas::new(ui.painter(), area));
            ui.painter().rect_filled(area, 3, palette.track);
            for x in self.ticks.iter().map(|(time_ns, _)| self.axis.x_from_time(*time_ns)) {
                canvas.fill(Rangef::new(x - 0.5, x - 0.5 + canvas.pixel()), area.y_range(), palette.grid);
            }
            canvas.finish();
        }
        (self.legend_of(row), area)
    }

    /// Lays over an area what goes across all tracks.
    pub(super) fn finish(&self, ui: &Ui, area: Rect, log: Log) {
        self.marks.paint(ui.painter(), area, log);
        self.pins.paint_needles(ui.painter(), area);
    }

    pub(super) fn pointer_in(&self, ui: &Ui, area: Rect) -> Option<Pos2> {
        self.pointer.filter(|&pointer| area.intersect(ui.clip_rect()).contains(pointer))
    }
}
