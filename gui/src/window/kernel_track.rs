//! One lane of kernels, copies and memsets for each CUDA stream.

use egui::{Pos2, Rangef, Rect, Ui, pos2};
use tegralens_model::{Activity, Lane, Piece, names};
use tegralens_protocol::Work;
use tegralens_protocol::text::{self, duration, size_or_dash};

use super::axis::Axis;
use super::{theme, widgets};

pub(super) const LANE_HEIGHT: f32 = 30.0;

/// Bars closer than this fold into one.
const FOLD_POINTS: f32 = 2.0;
const LABEL_FROM_POINTS: f32 = 36.0;

/// Paints a lane, all but the `selected` totals dimmed, and gives the piece under `pointer`.
pub(super) fn paint_lane(
    ui: &Ui,
    row: Rect,
    axis: &Axis,
    activity: &Activity,
    lane: &Lane,
    selected: Option<usize>,
    pointer: Option<Pos2>,
) -> Option<Piece> {
    let label_width = axis.x_range.min - row.left() - 10.0;
    let labels = [
        (activity.programs()[lane.program].label(), 8.0, theme::TEXT_STRONG),
        (format!("stream {}", lane.queue.stream), 22.0, theme::TEXT_WEAK),
    ];
    for (label, y, color) in labels {
        widgets::paint_line(ui.painter(), pos2(row.left(), row.top() + y), label_width, &label, theme::SMALL, color);
    }

    let area = Rect::from_x_y_ranges(axis.x_range, row.y_range());
    let painter = ui.painter_at(area);
    let mut hovered = None;
    for piece in lane.pieces(axis.range_ns(), axis.ns_in(FOLD_POINTS)) {
        let left = axis.x_from_time(piece.start_ns);
        let x_range = Rangef::new(left, axis.x_from_time(piece.end_ns).max(left + 1.0));
        let bar = Rect::from_x_y_ranges(x_range, area.y_range().shrink(3.0));
        let totals = &activity.totals()[piece.bar.totals as usize];
        // No one colour is true of many kernels, so a crowd is shaded by how busy it is.
        let is_crowd = piece.count > 4;
        let color = if is_crowd {
            theme::GPU.gamma_multiply(0.3 + 0.7 * piece.busy_fraction)
        } else {
            theme::work_color(totals)
        };
        let is_dimmed = !is_crowd && selected.is_some_and(|selected| selected != piece.bar.totals as usize);
        let mut mesh = egui::Mesh::default();
        // A plain mesh has no soft edge, which would show as a seam between pieces.
        mesh.add_colored_rect(bar, if is_dimmed { color.gamma_multiply(0.25) } else { color });
        painter.add(mesh);

        let visible = bar.intersect(area);
        if piece.count == 1 && visible.width() >= LABEL_FROM_POINTS {
            let (name, at) = (names::without_return_type(&totals.name), visible.left_center() + egui::vec2(4.0, 0.0));
            let color = if is_dimmed { theme::TEXT_WEAK } else { theme::TEXT_ON_BAR };
            widgets::paint_line(&painter, at, visible.width() - 8.0, name, theme::SMALL, color);
        }
        if pointer.is_some_and(|pointer| area.contains(pointer) && bar.expand2(egui::vec2(1.0, 3.0)).contains(pointer))
        {
            hovered = Some(piece);
        }
    }
    hovered
}

pub(super) fn piece_tooltip_ui(ui: &mut Ui, activity: &Activity, piece: &Piece) {
    const NAME_BYTES: usize = 600;

    ui.set_max_width(520.0);
    if piece.count > 1 {
        let (count, length) = (widgets::grouped(piece.count as u64), duration((piece.end_ns - piece.start_ns) as f64));
        ui.label(format!("{count} operations in {length}, about {:.0}% busy", 100.0 * piece.busy_fraction));
        ui.weak("Zoom in with W or Ctrl and the wheel to tell them apart.");
        return;
    }
    let name = &activity.totals()[piece.bar.totals as usize].name;
    ui.label(text::printable(text::cut(name, NAME_BYTES)) + if name.len() > NAME_BYTES { "…" } else { "" });
    let details = match activity.work(&piece.bar) {
        Some(Work::Kernel { launch, .. }) => {
            let [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("{x}×{y}×{z}"));
            let shared =
                size_or_dash(Some(u64::from(launch.static_shared_bytes) + u64::from(launch.dynamic_shared_bytes)));
            format!(" · grid {grid} · block {block} · {} registers · {shared} shared", launch.registers)
        }
        Some(Work::Copy { bytes, .. } | Work::Memset { bytes }) => format!(" · {}", size_or_dash(Some(*bytes))),
        None => String::new(),
    };
    ui.weak(duration((piece.end_ns - piece.start_ns) as f64) + &details);
}
