//! Tracks of metrics.

use egui::{Align2, Color32, Mesh, Painter, Pos2, Rect, Shape, Stroke, pos2};
use tegralens_model::{Series, Store};
use tegralens_protocol::metric;
use tegralens_protocol::text::quantity;

use super::axis::Axis;
use super::{theme, widgets};

const LEGEND_ROW_HEIGHT: f32 = 16.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    Area,
    Line,
    /// Drawn thin, and left out of the legend.
    Faint,
    /// In the legend alone, because it has another unit.
    Figure,
}

struct Curve<'a> {
    label: &'static str,
    series: &'a Series,
    color: Color32,
    look: Look,
}

pub(super) struct Plot<'a> {
    title: &'static str,
    /// The first decides the unit, and explains an empty plot.
    curves: Vec<Curve<'a>>,
}

pub(super) fn plots(store: &Store) -> [Plot<'_>; 3] {
    let curve = |label, name, color, look| Some(Curve { label, series: store.series(name)?, color, look });
    let plot = |title, curves: Vec<Option<_>>| Plot { title, curves: curves.into_iter().flatten().collect() };
    let has_swap = store.series(metric::SWAP_TOTAL).and_then(Series::min_mean_max).is_some_and(|[.., max]| max > 0.0);
    let cores = store.all_series().filter(|series| {
        series.name != metric::CPU_LOAD && series.name.starts_with("cpu.") && series.name.ends_with(".load")
    });
    let cores = cores.map(|series| Some(Curve { label: "", series, color: theme::CPU, look: Look::Faint }));
    [
        plot(
            "Memory",
            vec![
                curve("Used", metric::MEMORY_USED, theme::MEMORY, Look::Area),
                curve("GPU", metric::GPU_MEMORY, theme::GPU, Look::Line),
                curve("Swap", metric::SWAP_USED, theme::SWAP, Look::Line).filter(|_| has_swap),
            ],
        ),
        plot(
            "GPU",
            vec![
                curve("Load", metric::GPU_LOAD, theme::GPU, Look::Area),
                curve("Clock", metric::GPU_CLOCK, Color32::TRANSPARENT, Look::Figure),
            ],
        ),
        plot("CPU", [curve("All cores", metric::CPU_LOAD, theme::CPU, Look::Area)].into_iter().chain(cores).collect()),
    ]
}

impl Plot<'_> {
    /// Paints the legend left of the axis, with the values at `time_ns`, and the curves along it.
    pub(super) fn paint(&self, painter: &Painter, row: Rect, axis: &Axis, time_ns: i64) {
        let area = Rect::from_x_y_ranges(axis.x_range, row.y_range());
        self.paint_legend(painter, row.with_max_x(area.left() - 10.0), time_ns);
        let Some(main) = self.curves.first().map(|curve| curve.series) else { return };
        let painter = painter.with_clip_rect(area.intersect(painter.clip_rect()));

        let drawn = self.curves.iter().filter(|curve| curve.look != Look::Figure);
        let lines: Vec<_> = drawn.map(|curve| (curve, curve.series.lines(axis.range_ns(), axis.ns_in(1.0)))).collect();
        let highest =
            lines.iter().flat_map(|(_, lines)| lines.iter().flatten()).map(|&(_, value)| value).reduce(f64::max);
        let Some(highest) = highest else {
            if let Some(gap) = &main.gap {
                let message = widgets::sentence(&gap.to_string());
                let galley = painter.layout(message, theme::BODY, theme::TEXT_WEAK, area.width() - 24.0);
                painter.galley(area.center() - galley.size() / 2.0, galley, theme::TEXT_WEAK);
            }
            return;
        };
        let top = if main.unit == metric::PERCENT { 100.0 } else { round_size_above(highest) };
        let y_from_value = |value: f64| area.bottom() - 1.0 - (value / top) as f32 * (area.height() - 3.0);
        painter.hline(area.x_range(), y_from_value(top / 2.0), Stroke::new(1.0, theme::GRID));

        for (curve, lines) in lines.iter().rev() {
            for line in lines {
                let points = line.iter().map(|&(time_ns, value)| pos2(axis.x_from_time(time_ns), y_from_value(value)));
                paint_line(&painter, curve, as_steps(points), area.bottom());
            }
        }
        let label =
            painter.layout_no_wrap(quantity(top, &main.unit).replace(".0%", "%"), theme::SMALL, theme::TEXT_WEAK);
        let label_rect = Rect::from_min_size(area.left_top() + egui::vec2(4.0, 2.0), label.size());
        painter.rect_filled(label_rect.expand2(egui::vec2(3.0, 0.0)), theme::RADIUS, theme::PANEL.gamma_multiply(0.8));
        painter.galley(label_rect.min, label, theme::TEXT_WEAK);
    }

    fn paint_legend(&self, painter: &Painter, legend: Rect, time_ns: i64) {
        painter.text(legend.left_top(), Align2::LEFT_TOP, self.title, theme::BODY, theme::TEXT_STRONG);
        for (index, curve) in self.curves.iter().filter(|curve| curve.look != Look::Faint).enumerate() {
            let y = legend.top() + 10.0 + LEGEND_ROW_HEIGHT * (index + 1) as f32;
            let value = curve
                .series
                .value_at(time_ns)
                .map_or_else(|| "-".to_owned(), |value| quantity(value, &curve.series.unit));
            painter.circle_filled(pos2(legend.left() + 4.0, y), 3.5, curve.color);
            painter.text(
                pos2(legend.left() + 14.0, y),
                Align2::LEFT_CENTER,
                curve.label,
                theme::SMALL,
                theme::TEXT_WEAK,
            );
            painter.text(pos2(legend.right(), y), Align2::RIGHT_CENTER, value, theme::FIGURES, theme::TEXT);
        }
    }
}

/// The next of 1, 1.5, 2, 3, 4, 6… in binary units, so that the scale seldom changes.
fn round_size_above(bytes: f64) -> f64 {
    let power = bytes.max(1.0).log2().floor().exp2();
    if bytes < 1.5 * power { 1.5 * power } else { 2.0 * power }
}

/// A value holds until the next reading, as the legend has it. A slope would show values that were never read.
fn as_steps(points: impl Iterator<Item = Pos2>) -> Vec<Pos2> {
    let mut steps: Vec<Pos2> = Vec::new();
    for point in points {
        if let Some(&last) = steps.last().filter(|last| last.y != point.y && point.x - last.x > 2.0) {
            steps.push(pos2(point.x, last.y));
        }
        steps.push(point);
    }
    steps
}

fn paint_line(painter: &Painter, curve: &Curve<'_>, points: Vec<Pos2>, floor_y: f32) {
    if let [lone] = points[..] {
        painter.circle_filled(lone, 1.5, curve.color);
        return;
    }
    if curve.look == Look::Area {
        let mut mesh = Mesh::default();
        for (index, &point) in (0..).zip(&points) {
            mesh.colored_vertex(point, curve.color.gamma_multiply(0.22));
            mesh.colored_vertex(pos2(point.x, floor_y), curve.color.gamma_multiply(0.22));
            if index > 0 {
                mesh.add_triangle(2 * index - 2, 2 * index - 1, 2 * index);
                mesh.add_triangle(2 * index - 1, 2 * index, 2 * index + 1);
            }
        }
        painter.add(mesh);
    }
    let stroke = if curve.look == Look::Faint {
        Stroke::new(1.0, curve.color.gamma_multiply(0.25))
    } else {
        Stroke::new(1.5, curve.color)
    };
    painter.add(Shape::line(points, stroke));
}
