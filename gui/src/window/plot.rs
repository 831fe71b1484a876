//! A track of curves.

use egui::{Color32, Mesh, Painter, Pos2, Rangef, Rect, Shape, Stroke, pos2};
use tegralens_model::{Series, Store};
use tegralens_protocol::metric;
use tegralens_protocol::text::quantity;

use super::axis::Axis;
use super::legend::{self, Entry};
use super::tracks::Track;
use super::{theme, widgets};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    Area,
    Line,
    /// Drawn thin.
    Faint,
    /// A threshold.
    Dashed,
    /// The background is tinted wherever it is above zero.
    Shade,
    /// The same for a count, which is of the time before its reading.
    ShadeBefore,
    /// In the legend alone, because it has another unit.
    Figure,
}

pub(super) struct Curve<'a> {
    /// Without one it is left out of the legend.
    pub(super) label: String,
    pub(super) series: &'a Series,
    pub(super) color: Color32,
    pub(super) look: Look,
}

impl<'a> Curve<'a> {
    /// If the store knows the metric, be it only as a gap.
    pub(super) fn of(store: &'a Store, label: &str, name: &str, color: Color32, look: Look) -> Option<Self> {
        Some(Self { label: label.to_owned(), series: store.series(name)?, color, look })
    }

    fn is_shade(&self) -> bool {
        matches!(self.look, Look::Shade | Look::ShadeBefore)
    }

    fn has_values(&self) -> bool {
        self.series.count() > 0
    }
}

pub(super) struct Plot<'a> {
    title: &'static str,
    /// The first decides the unit, and explains an empty plot.
    curves: Vec<Curve<'a>>,
}

impl<'a> Plot<'a> {
    /// Curves without any value are left out, but for the first.
    pub(super) fn new(title: &'static str, curves: impl IntoIterator<Item = Option<Curve<'a>>>) -> Self {
        let curves =
            curves.into_iter().flatten().enumerate().filter(|(index, curve)| *index == 0 || curve.has_values());
        Self { title, curves: curves.map(|(_, curve)| curve).collect() }
    }

    pub(super) fn has_values(&self) -> bool {
        self.curves.iter().any(|curve| curve.has_values() && !curve.is_shade())
    }

    fn listed(&self) -> impl Iterator<Item = &Curve<'a>> {
        self.curves.iter().filter(|curve| !curve.label.is_empty())
    }
}

impl Track for Plot<'_> {
    fn least_height(&self) -> f32 {
        legend::height(self.listed().count())
    }

    fn paint(&self, painter: &Painter, row: Rect, axis: &Axis, time_ns: i64) {
        let entries = self.listed().map(|curve| Entry {
            color: if curve.look == Look::Figure { Color32::TRANSPARENT } else { curve.color },
            label: &curve.label,
            value: curve.series.value_at(time_ns),
            unit: &curve.series.unit,
        });
        legend::paint(painter, row, axis, self.title, entries);
        let area = Rect::from_x_y_ranges(axis.x_range, row.y_range());
        let painter = painter.with_clip_rect(area.intersect(painter.clip_rect()));

        let drawn = self.curves.iter().filter(|curve| curve.look != Look::Figure);
        let range_ns = *axis.range_ns().start()..=axis.newest_ns.min(*axis.range_ns().end());
        let lines = drawn.map(|curve| (curve, curve.series.lines(range_ns.clone(), axis.ns_in(1.0))));
        let (shades, lines): (Vec<_>, Vec<_>) = lines.partition(|(curve, _)| curve.is_shade());
        for (curve, lines) in shades {
            let deciding = usize::from(curve.look == Look::ShadeBefore);
            for pair in lines.iter().flat_map(|line| line.windows(2)).filter(|pair| pair[deciding].1 > 0.0) {
                let x_range = Rangef::new(axis.x_from_time(pair[0].0).round(), axis.x_from_time(pair[1].0).round());
                painter.rect_filled(
                    Rect::from_x_y_ranges(x_range, area.y_range()),
                    0,
                    curve.color.gamma_multiply(0.16),
                );
            }
        }
        let values = lines.iter().flat_map(|(_, lines)| lines.iter().flatten()).map(|&(_, value)| (value, value));
        let extremes = values.reduce(|(lowest, highest), (value, _)| (lowest.min(value), highest.max(value)));
        let main = self.curves.first().map(|curve| curve.series);
        let Some((extremes, main)) = extremes.zip(main) else { return paint_absence(&painter, area, main) };
        let (bottom, top) = scale(extremes, &main.unit);
        let y_from_value =
            |value: f64| area.bottom() - 1.0 - ((value - bottom) / (top - bottom)) as f32 * (area.height() - 3.0);
        painter.hline(area.x_range(), y_from_value(bottom.midpoint(top)), Stroke::new(1.0, theme::GRID));

        for (curve, lines) in lines.iter().rev() {
            for line in lines {
                let points = line.iter().map(|&(time_ns, value)| pos2(axis.x_from_time(time_ns), y_from_value(value)));
                paint_line(&painter, curve, as_steps(points), area.bottom());
            }
        }
        paint_scale(&painter, area, (bottom, top), &main.unit);
    }
}

/// Says why a track is empty.
pub(super) fn paint_absence(painter: &Painter, area: Rect, series: Option<&Series>) {
    let message = match series.map(|series| &series.gap) {
        Some(Some(gap)) => widgets::sentence(&gap.to_string()),
        Some(None) => return,
        None => "This source has no such readings.".to_owned(),
    };
    let galley = painter.layout(message, theme::BODY, theme::TEXT_WEAK, area.width() - 24.0);
    painter.galley(area.center() - galley.size() / 2.0, galley, theme::TEXT_WEAK);
}

/// Labels the top, and the bottom unless that is zero.
pub(super) fn paint_scale(painter: &Painter, area: Rect, (bottom, top): (f64, f64), unit: &str) {
    let labels = [(top, area.top() + 2.0)].into_iter().chain((bottom != 0.0).then_some((bottom, area.bottom() - 16.0)));
    for (value, y) in labels {
        let text = quantity(value, unit).replace(".0%", "%").replace(".0 °", " °");
        let label = painter.layout_no_wrap(text, theme::SMALL, theme::TEXT_WEAK);
        let label_rect = Rect::from_min_size(pos2(area.left() + 4.0, y), label.size());
        painter.rect_filled(label_rect.expand2(egui::vec2(3.0, 0.0)), theme::RADIUS, theme::PANEL.gamma_multiply(0.8));
        painter.galley(label_rect.min, label, theme::TEXT_WEAK);
    }
}

/// Round values below and above the data, so that the scale seldom changes.
fn scale((lowest, highest): (f64, f64), unit: &str) -> (f64, f64) {
    match unit {
        metric::PERCENT => (0.0, 100.0),
        metric::BYTES | metric::BYTES_PER_SECOND => (0.0, round_size_above(highest)),
        metric::CELSIUS => (10.0 * (lowest / 10.0).floor(), 10.0 * ((highest / 10.0).floor() + 1.0)),
        _ => {
            let power = 10_f64.powf(highest.max(1.0).log10().floor());
            let mut tops = [2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|factor| factor * power);
            (0.0, tops.find(|&top| top > highest).unwrap_or(10.0 * power))
        }
    }
}

/// The next of 1, 1.5, 2, 3, 4, 6… in binary units.
pub(super) fn round_size_above(bytes: f64) -> f64 {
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
    if curve.look == Look::Dashed {
        let x_range = painter.clip_rect().x_range();
        let in_view: Vec<_> = points.iter().map(|point| pos2(x_range.clamp(point.x), point.y)).collect();
        painter.extend(Shape::dashed_line(&in_view, Stroke::new(1.0, curve.color), 6.0, 4.0));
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
