//! One lane for each CUDA stream, and for each thread's calls and ranges.

use egui::{Pos2, Rangef, Rect, Ui, pos2};
use tegralens_model::{Activity, Bar, Detail, Lane, Piece, Place};
use tegralens_protocol::text::{duration, printable, size_or_dash};

use super::axis::Axis;
use super::session_view::Focus;
use super::{inspector, theme, widgets};

pub(super) const LANE_HEIGHT: f32 = 30.0;

/// Bars closer than this fold into one.
const FOLD_POINTS: f32 = 2.0;
const LABEL_FROM_POINTS: f32 = 36.0;

/// Paints a lane, all but what is selected dimmed, and gives the piece under `pointer`.
pub(super) fn paint_lane(
    ui: &Ui,
    row: Rect,
    axis: &Axis,
    activity: &Activity,
    lane: &Lane,
    focus: &Focus,
    pointer: Option<Pos2>,
) -> Option<Piece> {
    let label_width = axis.x_range.min - row.left() - 10.0;
    let place = match lane.place {
        Place::Stream(queue) if activity.programs()[lane.program].is_sampled => {
            format!("stream {}, sampled", queue.stream)
        }
        Place::Stream(queue) => format!("stream {}", queue.stream),
        Place::Ranges { thread, depth: Some(depth) } => format!("thread {thread}, NVTX level {}", u32::from(depth) + 1),
        Place::Ranges { thread, depth: None } => format!("thread {thread}, NVTX marks and spans"),
        Place::Calls { thread } => format!("thread {thread}, calls"),
    };
    let labels =
        [(activity.programs()[lane.program].label(), 8.0, theme::TEXT_STRONG), (place, 22.0, theme::TEXT_WEAK)];
    for (label, y, color) in labels {
        widgets::paint_line(ui.painter(), pos2(row.left(), row.top() + y), label_width, &label, theme::SMALL, color);
    }

    let area = Rect::from_x_y_ranges(axis.x_range, row.y_range());
    let painter = ui.painter_at(area);
    let mut hovered = None;
    let is_shown = |bar: &Bar| !(focus.hides_tuning && activity.totals()[bar.totals as usize].is_tuning());
    let crowd_color = if matches!(lane.place, Place::Stream(_)) { theme::GPU } else { theme::CPU };
    for piece in lane.pieces(axis.range_ns(), axis.ns_in(FOLD_POINTS), is_shown) {
        let left = axis.x_from_time(piece.start_ns);
        let x_range = Rangef::new(left, axis.x_from_time(piece.end_ns).max(left + 1.0));
        let bar = Rect::from_x_y_ranges(x_range, area.y_range().shrink(3.0));
        let totals = &activity.totals()[piece.bar.totals as usize];
        // No one colour is true of many kernels, so a crowd is shaded by how busy it is.
        let is_crowd = piece.count > 4;
        let color = if is_crowd {
            crowd_color.gamma_multiply(0.3 + 0.7 * piece.busy_fraction)
        } else {
            theme::work_color(totals)
        };
        let is_dimmed = !is_crowd && focus.selected.is_some_and(|selected| selected != piece.bar.totals as usize);
        let mut mesh = egui::Mesh::default();
        // A plain mesh has no soft edge, which would show as a seam between pieces.
        mesh.add_colored_rect(bar, if is_dimmed { color.gamma_multiply(0.25) } else { color });
        painter.add(mesh);

        let visible = bar.intersect(area);
        if piece.count == 1 && visible.width() >= LABEL_FROM_POINTS {
            let (name, at) = (&totals.label.short, visible.left_center() + egui::vec2(4.0, 0.0));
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
    ui.set_max_width(520.0);
    if piece.count > 1 {
        let (count, length) = (widgets::grouped(piece.count as u64), duration((piece.end_ns - piece.start_ns) as f64));
        ui.label(format!("{count} operations in {length}, about {:.0}% busy", 100.0 * piece.busy_fraction));
        ui.weak("Zoom in with W or Ctrl and the wheel to tell them apart.");
        return;
    }
    let totals = &activity.totals()[piece.bar.totals as usize];
    inspector::name_ui(ui, &totals.label, totals.category);
    let length = duration((piece.end_ns - piece.start_ns) as f64);
    match activity.detail(&piece.bar) {
        Detail::Launch(device, launch) => {
            inspector::launch_ui(ui, &format!("{length}, "), &activity.programs()[totals.program], device, &launch);
        }
        Detail::Bytes(bytes) => drop(ui.label(format!("{length}, {}", size_or_dash(Some(bytes))))),
        Detail::Call(_) | Detail::Bare => drop(ui.label(length)),
    }
    if let Some(cause) = activity.cause(&piece.bar).filter(|_| totals.category.is_on_gpu()) {
        let range = cause.range.map(|range| format!(", in the range “{}”", range.label.full)).unwrap_or_default();
        let wait = duration((piece.start_ns - cause.bar.start_ns).max(0) as f64);
        ui.label(printable(&format!(
            "Launched {wait} earlier by {} on thread {}{range}.",
            cause.call.label.full, cause.thread
        )));
    }
}
