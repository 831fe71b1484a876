//! Draws egui's triangles on the CPU. The renderer of `egui_kittest` needs a GPU or a Vulkan driver, and the tests must
//! run without either.

use egui::epaint::{ImageData, Mesh, Primitive, Vertex};
use egui::{Color32, ColorImage, Pos2, Rect, TextureId, TexturesDelta};
use egui_kittest::TestRenderer;
use image::RgbaImage;

/// The window's only texture is egui's font atlas, which also has the white texel that plain shapes use.
#[derive(Default)]
pub(super) struct SoftwareRenderer {
    atlas: ColorImage,
}

impl TestRenderer for SoftwareRenderer {
    fn handle_delta(&mut self, delta: &mut TexturesDelta) {
        for (id, changes) in &delta.set {
            assert_eq!(*id, TextureId::default());
            for change in changes {
                let ImageData::Color(patch) = &change.image;
                let Some([left, top]) = change.pos else {
                    self.atlas = (**patch).clone();
                    continue;
                };
                for (index, &texel) in patch.pixels().iter().enumerate() {
                    self.atlas[(left + index % patch.width(), top + index / patch.width())] = texel;
                }
            }
        }
        delta.clear();
    }

    fn render(&mut self, context: &egui::Context, output: &egui::FullOutput) -> Result<RgbaImage, String> {
        assert_eq!(output.pixels_per_point, 1.0);
        let screen = context.content_rect();
        let mut picture = RgbaImage::from_pixel(screen.width() as u32, screen.height() as u32, [0, 0, 0, 255].into());
        for clipped in context.tessellate(output.shapes.clone(), 1.0) {
            let Primitive::Mesh(Mesh { indices, vertices, .. }) = &clipped.primitive else { continue };
            for triangle in indices.chunks_exact(3) {
                let corners = [0, 1, 2].map(|corner| vertices[triangle[corner] as usize]);
                self.draw_triangle(&mut picture, corners, clipped.clip_rect.intersect(screen));
            }
        }
        Ok(picture)
    }
}

/// Returns twice the area of a triangle, with a sign that tells which way it winds.
fn signed_area(from: Pos2, to: Pos2, point: [f64; 2]) -> f64 {
    let [from_x, from_y, to_x, to_y] = [from.x, from.y, to.x, to.y].map(f64::from);
    (to_x - from_x) * (point[1] - from_y) - (to_y - from_y) * (point[0] - from_x)
}

impl SoftwareRenderer {
    fn draw_triangle(&self, picture: &mut RgbaImage, [a, b, c]: [Vertex; 3], clip: Rect) {
        let area = signed_area(a.pos, b.pos, [c.pos.x.into(), c.pos.y.into()]);
        let bounds = Rect::from_points(&[a.pos, b.pos, c.pos]).expand(0.5).intersect(clip);
        if area == 0.0 {
            return;
        }
        let is_uniform = (a.color, a.uv) == (b.color, b.uv) && (a.color, a.uv) == (c.color, c.uv);
        let uniform_color = is_uniform.then(|| self.shade([a, b, c], [1.0, 0.0, 0.0]));
        for y in bounds.top().round() as u32..bounds.bottom().round() as u32 {
            for x in bounds.left().round() as u32..bounds.right().round() as u32 {
                // The point lies just off the pixel's middle, so that an edge that two triangles share is drawn once.
                let point = [f64::from(x) + 0.500_13, f64::from(y) + 0.500_07];
                let of_a = signed_area(b.pos, c.pos, point) / area;
                let of_b = signed_area(c.pos, a.pos, point) / area;
                let of_c = 1.0 - of_a - of_b;
                if of_a >= 0.0 && of_b >= 0.0 && of_c >= 0.0 {
                    let color = uniform_color.unwrap_or_else(|| self.shade([a, b, c], [of_a, of_b, of_c]));
                    // Colours are premultiplied and blended in gamma space, as egui's own painters do it.
                    let pixel = &mut picture.get_pixel_mut(x, y).0;
                    let uncovered = 1.0 - color[3] / 255.0;
                    for channel in 0..3 {
                        pixel[channel] = (color[channel] + f64::from(pixel[channel]) * uncovered + 0.5) as u8;
                    }
                }
            }
        }
    }

    /// Returns the colour at the point that has these weights of the three corners.
    fn shade(&self, corners: [Vertex; 3], weights: [f64; 3]) -> [f64; 4] {
        let interpolate = |value: &dyn Fn(&Vertex) -> f32| {
            (0..3).map(|corner| weights[corner] * f64::from(value(&corners[corner]))).sum::<f64>()
        };
        let texel = self.sample(interpolate(&|corner| corner.uv.x), interpolate(&|corner| corner.uv.y));
        [0, 1, 2, 3].map(|channel| interpolate(&|corner| corner.color[channel].into()) * texel[channel] / 255.0)
    }

    /// Reads the atlas with linear filtering. Both coordinates go from 0 to 1.
    fn sample(&self, u: f64, v: f64) -> [f64; 4] {
        let (width, height) = (self.atlas.width(), self.atlas.height());
        let (x, y) = ((u * width as f64 - 0.5).max(0.0), (v * height as f64 - 0.5).max(0.0));
        let mut color = [0.0; 4];
        for (row, row_weight) in [(y as usize, 1.0 - y.fract()), (y as usize + 1, y.fract())] {
            for (column, column_weight) in [(x as usize, 1.0 - x.fract()), (x as usize + 1, x.fract())] {
                let texel: Color32 = self.atlas[(column.min(width - 1), row.min(height - 1))];
                for (channel, sum) in color.iter_mut().enumerate() {
                    *sum += row_weight * column_weight * f64::from(texel[channel]);
                }
            }
        }
        color
    }
}
