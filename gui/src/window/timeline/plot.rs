//! A track of curves.

use egui::{Color32, Painter, Rangef, Rect, Stroke, pos2, vec2};
use tegralens_common::text::quantity;
use tegralens_model::index::Series;
use tegralens_model::store::Store;
use tegralens_protocol::metric;

use super::legend::Entry;
use super::track::Track;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::{theme, widgets};
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

/// Readings this close are drawn as one stroke from the lowest to the highest.
pub(crate) const BUCKET_POINTS: f32 = 2.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CurveStyle {
    Area,
    Line,
    /// A thin line.
    Faint,
    /// A threshold.
    Dashed,
    /// No line, but only a value in the legend, because it has another unit.
    Figure,
}

pub(super) enum Values<'a> {
    Stored(&'a Series),
    /// The mean of each bucket, for what swings so fast that its extremes would fill the track.
    Means(&'a Series),
    /// A series that was worked out for this view.
    Derived(Box<Series>),
}

pub(super) struct Curve<'a> {
    /// A curve with an empty label is left out of the legend.
    pub(super) label: String,
    pub(super) values: Values<'a>,
    pub(super) color: Color32,
    pub(super) style: CurveStyle,
}

impl<'a> Curve<'a> {
    pub(super) fn new(label: impl Into<String>, series: &'a Series, color: Color32, style: CurveStyle) -> Self {
        Self { label: label.into(), values: Values::Stored(series), color, style }
    }

    /// Makes a curve, if the store knows the metric, be it only as a gap.
    pub(super) fn of(store: &'a Store, label: &str, name: &str, color: Color32, style: CurveStyle) -> Option<Self> {
        Some(Self::new(label, store.series(name)?, color, style))
    }

    fn series(&self) -> &Series {
        match &self.values {
            Values::Stored(series) | Values::Means(series) => series,
            Values::Derived(series) => series,
        }
    }
}

pub(super) struct Plot<'a> {
    /// The curves. The first decides the unit.
    curves: Vec<Curve<'a>>,
    /// Why there is nothing to draw, if no curve has ever had a value.
    absence: Option<String>,
}

impl<'a> Plot<'a> {
    /// Makes a plot. Stored curves without any value are left out. If all are, the first explains why.
    pub(super) fn new(curves: impl IntoIterator<Item = Option<Curve<'a>>>) -> Self {
        let mut curves: Vec<_> = curves.into_iter().flatten().collect();
        let absence = absence(curves.first().map(Curve::series));
        curves.retain(|curve| curve.series().count() > 0 || matches!(curve.values, Values::Derived(_)));
        let is_empty = curves.iter().all(|curve| curve.style == CurveStyle::Figure);
        Self { curves, absence: is_empty.then_some(absence) }
    }

    fn listed(&self) -> impl Iterator<Item = &Curve<'a>> {
        self.curves.iter().filter(|curve| !curve.label.is_empty())
    }
}

/// Whether some series, which share a scale, would all be drawn as flat lines. One that begins or ends in view is not.
pub(super) fn are_steady<'a>(all: impl Iterator<Item = &'a Series>, axis: &Axis) -> bool {
    /// A change of this share of the scale is two or three pixels high.
    const FLAT_SHARE: f64 = 0.04;
    const FLAT_CELSIUS: f64 = 2.0;

    let (range_ns, mut extremes, mut unit) = (axis.past_ns(), Vec::new(), "");
    for series in all {
        let Some([least, _, most]) = series.min_mean_max_within(&range_ns) else { continue };
        // A series may begin a moment after its source. One that has ended would leave its row only a dash to show.
        let margin_ns = (range_ns.end() - range_ns.start()) / 12;
        let inner_ns = [range_ns.start() + margin_ns, *range_ns.end()];
        let is_partial = inner_ns.iter().any(|&time_ns| series.value_at(time_ns).is_none());
        extremes.push((if is_partial { least.min(0.0) } else { least }, most));
        unit = &series.unit;
    }
    let Some(whole) = extremes.iter().copied().reduce(|one, other| (one.0.min(other.0), one.1.max(other.1))) else {
        return false;
    };
    let (bottom, top) = scale(whole, unit);
    let flat = if unit == metric::CELSIUS { FLAT_CELSIUS } else { FLAT_SHARE * (top - bottom) };
    extremes.iter().all(|(least, most)| most - least <= flat)
}

/// Why a metric has no values.
pub(crate) fn absence(series: Option<&Series>) -> String {
    match series.and_then(|series| series.gap.as_ref()) {
        Some(gap) => widgets::sentence(&gap.to_string()),
        None => "This source has no such readings.".to_owned(),
    }
}

impl Track for Plot<'_> {
    fn absence(&self) -> Option<String> {
        self.absence.clone()
    }

    fn is_quiet(&self, axis: &Axis) -> bool {
        let drawn = self.curves.iter().filter(|curve| matches!(curve.style, CurveStyle::Area | CurveStyle::Line));
        are_steady(drawn.map(Curve::series), axis)
    }

    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry> {
        let entry = |curve: &Curve<'_>| Entry {
            color: if curve.style == CurveStyle::Figure { Color32::TRANSPARENT } else { curve.color },
            label: curve.label.clone(),
            value: widgets::quantity_or_dash(scene.value_of(curve.series()), &curve.series().unit),
        };
        self.listed().map(entry).collect()
    }

    fn paint(&self, mut canvas: Canvas, axis: &Axis, scene: &Scene<'_>, emphasis: Option<usize>) {
        let (area, palette) = (canvas.area, scene.palette);
        // Many curves cost much, and where they are dense they hide each other's detail anyway.
        let bucket_ns = axis.ns_in(BUCKET_POINTS * (1 + self.curves.len() / 4).min(3) as f32);
        let drawn = self.curves.iter().filter(|curve| curve.style != CurveStyle::Figure);
        let lines_of = |curve: &Curve<'_>| match curve.values {
            Values::Means(series) => series.mean_lines(axis.past_ns(), bucket_ns),
            _ => curve.series().lines(axis.past_ns(), bucket_ns),
        };
        let lines: Vec<_> = drawn.map(|curve| (curve, lines_of(curve))).collect();
        let values = lines.iter().flat_map(|(_, lines)| lines.iter().flatten()).map(|&(_, value)| (value, value));
        let extremes = values.reduce(|(lowest, highest), (value, _)| {
            (if value < lowest { value } else { lowest }, if value > highest { value } else { highest })
        });
        let Some((main, _)) = lines.first() else { return };
        let Some(extremes) = extremes else { return paint_gap(&canvas.finish(), area, main.series()) };
        let (bottom, top) = scale(extremes, &main.series().unit);
        let y_from_value =
            |value: f64| area.bottom() - 1.5 - ((value - bottom) / (top - bottom)) as f32 * (area.height() - 3.0);
        let middle_y = y_from_value(bottom.midpoint(top));
        canvas.fill(area.x_range(), Rangef::new(middle_y, middle_y + canvas.pixel()), palette.grid);

        let emphasized =
            emphasis.and_then(|index| self.listed().nth(index)).filter(|it| it.style != CurveStyle::Figure);
        let is_emphasized = |curve| emphasized.is_some_and(|emphasized| std::ptr::eq(emphasized, curve));
        let (front, back): (Vec<_>, Vec<_>) = lines.iter().rev().partition(|(curve, _)| is_emphasized(*curve));
        for (curve, lines) in back.into_iter().chain(front) {
            let is_dimmed = emphasized.is_some() && !is_emphasized(*curve);
            let color = if is_dimmed { palette.faded(curve.color, 0.2) } else { curve.color };
            paint_lines(&mut canvas, axis, lines, y_from_value, color, curve.style);
        }
        let painter = canvas.finish();
        for curve in self.listed().filter(|curve| matches!(curve.style, CurveStyle::Area | CurveStyle::Line)) {
            if let Some((time_ns, value)) = scene.cursor_ns.and_then(|it| Some((it, curve.series().value_at(it)?))) {
                let at = pos2(axis.x_from_time(time_ns), y_from_value(value));
                painter.circle(at, 3.0, curve.color, Stroke::new(1.0, palette.track));
            }
        }
        paint_scale(&painter, area, (bottom, top), &main.series().unit);
    }
}

/// Paints lines as steps, since a value holds until the next reading. A slope would show values that were never read.
pub(crate) fn paint_lines(
    canvas: &mut Canvas,
    axis: &Axis,
    lines: &[Vec<(i64, f64)>],
    y_from_value: impl Fn(f64) -> f32,
    color: Color32,
    style: CurveStyle,
) {
    const DASH_POINTS: f32 = 10.0;

    let area = canvas.area;
    let width =
        if matches!(style, CurveStyle::Faint | CurveStyle::Dashed) { canvas.pixel() } else { canvas.snapped(1.4) };
    let color = if style == CurveStyle::Faint { theme::palette(canvas.context()).faded(color, 0.25) } else { color };
    let thick = |from: f32, to: f32| Rangef::new(from - width / 2.0, to + width / 2.0);
    let (x_range, tint) = (area.x_range().expand(4.0), color.gamma_multiply(0.15));
    for line in lines {
        canvas.reserve(line.len());
        let points = line.iter().map(|&(time_ns, it)| (x_range.clamp(axis.x_from_time(time_ns)), y_from_value(it)));
        let mut points = points.peekable();
        let mut before_y = None;
        while let Some((left, mut y)) = points.next() {
            let (mut right, mut top, mut bottom) = (left, y.min(before_y.unwrap_or(y)), y.max(before_y.unwrap_or(y)));
            while let Some(near) = points.next_if(|&(x, _)| x - left < BUCKET_POINTS) {
                (right, y) = near;
                (top, bottom) = (top.min(y), bottom.max(y));
            }
            let mut held_to = right;
            while let Some((x, _)) = points.next_if(|&(_, next_y)| next_y == y) {
                held_to = x;
            }
            held_to = points.peek().map_or(held_to, |&(x, _)| x);
            before_y = Some(y);

            if style == CurveStyle::Area {
                canvas.fill(Rangef::new(left, held_to), Rangef::new(y, area.bottom()), tint);
            }
            if style == CurveStyle::Dashed {
                for x in (0..).map(|dash| left + dash as f32 * DASH_POINTS).take_while(|&x| x < held_to) {
                    canvas.fill(Rangef::new(x, held_to.min(x + 0.6 * DASH_POINTS)), thick(y, y), color);
                }
                continue;
            }
            canvas.fill(thick(left, right), thick(top, bottom), color);
            if held_to - right > width {
                canvas.fill(thick(right, held_to), thick(y, y), color);
            }
        }
    }
}

/// Says why a view has none of a metric that has values elsewhere.
pub(super) fn paint_gap(painter: &Painter, area: Rect, series: &Series) {
    let message = if series.gap.is_some() { absence(Some(series)) } else { "Nothing in this span.".to_owned() };
    paint_message(painter, area, &message);
}

pub(super) fn paint_message(painter: &Painter, area: Rect, message: &str) {
    let color = theme::palette(painter.ctx()).weak;
    widgets::paint_line(
        painter,
        area.left_center() + vec2(10.0, 0.0),
        area.width() - 20.0,
        message,
        theme::TABLE,
        color,
    );
}

/// Labels the top, the middle where there is room, and the bottom unless that is zero.
pub(super) fn paint_scale(painter: &Painter, area: Rect, (bottom, top): (f64, f64), unit: &str) {
    let palette = theme::palette(painter.ctx());
    let middle = (area.height() > 80.0).then_some((bottom.midpoint(top), area.center().y - 7.0));
    let floor = (bottom != 0.0).then_some((bottom, area.bottom() - 16.0));
    for (value, y) in [(top, area.top() + 2.0)].into_iter().chain(middle).chain(floor) {
        let text = quantity(value, unit).replace(".0%", "%").replace(".00 ", " ").replace(".0 ", " ");
        let label = painter.layout_no_wrap(text, theme::SMALL, palette.weak);
        let label_rect = Rect::from_min_size(pos2(area.left() + 5.0, y), label.size());
        painter.rect_filled(label_rect.expand2(vec2(3.0, 0.0)), 3, palette.track.gamma_multiply(0.85));
        painter.galley(label_rect.min, label, palette.weak);
    }
}

/// Returns round values below and above the data, so that the scale seldom changes.
fn scale((lowest, highest): (f64, f64), unit: &str) -> (f64, f64) {
    let above = |size: f64| match unit {
        metric::PERCENT if size <= 100.001 => 100.0,
        metric::BYTES | metric::BYTES_PER_SECOND => round_size_above(size),
        _ => {
            let power = 10_f64.powf(size.max(1.0).log10().floor());
            let mut tops = [2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|factor| factor * power);
            tops.find(|&top| top > size).unwrap_or(10.0 * power)
        }
    };
    match unit {
        metric::CELSIUS => (10.0 * (lowest / 10.0).floor(), 10.0 * ((highest / 10.0).floor() + 1.0)),
        _ => (if lowest < 0.0 { -above(-lowest) } else { 0.0 }, above(highest)),
    }
}

/// The next of 1, 1.5, 2, 3, 4, 6… in binary units.
pub(super) fn round_size_above(bytes: f64) -> f64 {
    let power = bytes.max(1.0).log2().floor().exp2();
    if bytes < 1.5 * power { 1.5 * power } else { 2.0 * power }
}
