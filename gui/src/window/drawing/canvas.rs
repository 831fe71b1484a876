//! Thousands of rectangles as one mesh, on whole pixels. They have no soft edge, which would show as a seam.

use egui::{Color32, Mesh, Painter, Rangef, Rect, Stroke, pos2};

pub(crate) struct Canvas {
    painter: Painter,
    mesh: Mesh,
    pixels_per_point: f32,
    points_per_pixel: f32,
    pub(crate) area: Rect,
}

impl Canvas {
    pub(crate) fn new(painter: &Painter, area: Rect) -> Self {
        let pixels_per_point = painter.pixels_per_point();
        Self {
            painter: painter.with_clip_rect(area),
            mesh: Mesh::default(),
            pixels_per_point,
            points_per_pixel: pixels_per_point.recip(),
            area,
        }
    }

    pub(crate) fn context(&self) -> &egui::Context {
        self.painter.ctx()
    }

    /// The width of one pixel.
    pub(crate) fn pixel(&self) -> f32 {
        self.points_per_pixel
    }

    #[inline]
    pub(crate) fn snapped(&self, point: f32) -> f32 {
        // `round` is a call into libm on plain x86-64. What lies left of the window is clipped anyway.
        (point * self.pixels_per_point + 0.5) as i32 as f32 * self.points_per_pixel
    }

    #[inline]
    pub(crate) fn fill(&mut self, x: Rangef, y: Rangef, color: Color32) {
        let [left, right, top, bottom] = [x.min, x.max, y.min, y.max].map(|point| self.snapped(point));
        if left < right && top < bottom {
            let first = self.mesh.vertices.len() as u32;
            let corners = [pos2(left, top), pos2(right, top), pos2(left, bottom), pos2(right, bottom)];
            self.mesh.indices.extend([0, 1, 2, 2, 1, 3].map(|corner| first + corner));
            self.mesh.vertices.extend(corners.map(|corner| egui::epaint::Vertex::untextured(corner, color)));
        }
    }

    pub(crate) fn reserve(&mut self, rectangles: usize) {
        self.mesh.reserve_vertices(4 * rectangles);
        self.mesh.reserve_triangles(2 * rectangles);
    }

    /// Paints the mesh, and returns a painter for what goes on top.
    pub(crate) fn finish(self) -> Painter {
        self.painter.add(self.mesh);
        self.painter
    }
}

/// Slanted lines, which mean that something is missing.
pub(crate) fn paint_hatch(painter: &Painter, rect: Rect, color: Color32) {
    const SPACING: f32 = 9.0;

    let painter = painter.with_clip_rect(rect);
    let visible = painter.clip_rect();
    painter.rect_filled(visible, 0, color.gamma_multiply(if visible.width() < SPACING { 0.45 } else { 0.08 }));
    let mut x = visible.left() - visible.height();
    while x < visible.right() && visible.width() >= SPACING {
        let ends = [pos2(x, visible.bottom()), pos2(x + visible.height(), visible.top())];
        painter.line_segment(ends, Stroke::new(1.0, color.gamma_multiply(0.4)));
        x += SPACING;
    }
}
