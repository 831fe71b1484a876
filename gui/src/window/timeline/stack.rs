//! Tracks of sizes that lie on top of each other: the ledger, and the GPU's memory by process.

use egui::{Color32, Rangef, Rect};
use tegralens_common::memory_text;
use tegralens_model::index::Series;
use tegralens_model::store::History;
use tegralens_protocol::Process;
use tegralens_protocol::metric::{self, BYTES, Band};

use super::legend::Entry;
use super::plot;
use super::track::Track;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::theme::{self, Palette};
use crate::window::drawing::widgets::quantity_or_dash;
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

/// The bands above the GPU's own, from what is held to what is free.
const BANDS_UPWARDS: [Band; 7] =
    [Band::GpuPool, Band::Programs, Band::Shared, Band::Zram, Band::Kernel, Band::Unexplained, Band::Cache];

/// The processes in view that have a shade of their own.
pub(crate) struct GpuSplit<'a> {
    holders: Vec<&'a History<Process>>,
    palette: &'static Palette,
}

impl<'a> GpuSplit<'a> {
    pub(crate) fn new(scene: &Scene<'a>) -> Self {
        let mut holders = scene.store.processes().gpu_holders(&scene.range_ns());
        holders.truncate(scene.palette.gpu_holders.len());
        Self { holders, palette: scene.palette }
    }

    pub(crate) fn color_of(&self, process: &History<Process>) -> Option<Color32> {
        let index = self.holders.iter().position(|holder| std::ptr::eq(*holder, process))?;
        Some(self.palette.gpu_holders[index])
    }

    /// Adds each holder's part of `total`, and then the rest.
    fn layers(&self, total: f64, time_ns: i64, layers: &mut Vec<(f64, Color32)>) {
        let first = layers.len();
        let parts = self.holders.iter().map(|holder| holder.gpu_bytes_at(time_ns) as f64);
        layers.extend(parts.zip(self.palette.gpu_holders));
        // Process tables are read less often than the total. What has been freed since was most likely the largest
        // holder's.
        let mut rest = total;
        for (bytes, _) in layers[first..].iter_mut().rev() {
            *bytes = bytes.min(rest);
            rest -= *bytes;
        }
        let is_all = self.holders.is_empty();
        layers.push((rest, if is_all { self.palette.band(Band::Gpu) } else { self.palette.other_gpu_holders }));
    }
}

/// Each column looks up all of its layers, so columns are wider than a plot's buckets.
const COLUMN_POINTS: f32 = 6.0;

/// `lines` give the stack's height, and `layers_at` its sizes at a time, from the bottom.
///
/// A column shows the moment at which the stack was highest in it, and is paler above the lowest.
fn paint_columns(
    mut canvas: Canvas,
    axis: &Axis,
    top: f64,
    lines: &[Vec<(i64, f64)>],
    layers_at: impl Fn(i64, &mut Vec<(f64, Color32)>),
) {
    let (area, veil) = (canvas.area, theme::palette(canvas.context()).track.gamma_multiply(0.45));
    let y_range = |from: f64, to: f64| Rangef::new(to_y(area, to / top), to_y(area, from / top));
    let mut layers = Vec::new();
    let mut paint = |x_range: Rangef, (time_ns, highest): (i64, f64), lowest: f64| {
        layers_at(time_ns, &mut layers);
        let mut below = 0.0;
        for (bytes, color) in layers.drain(..).filter(|(bytes, _)| *bytes > 0.0) {
            canvas.fill(x_range, y_range(below, below + bytes), color);
            below += bytes;
        }
        canvas.fill(x_range, y_range(lowest, highest), veil);
    };
    let column_ns = axis.ns_in(COLUMN_POINTS).max(1);
    for line in lines {
        let mut columns =
            line.chunk_by(|one, next| one.0.div_euclid(column_ns) == next.0.div_euclid(column_ns)).peekable();
        let mut painted_to = f32::MIN;
        while let Some(column) = columns.next() {
            let (first, last) = (column[0], column[column.len() - 1]);
            let peak = column.iter().fold(first, |peak, &point| if point.1 > peak.1 { point } else { peak });
            let lowest = column.iter().fold(first.1, |lowest, point| lowest.min(point.1));
            let (left, last_x) = (axis.x_from_time(first.0).max(painted_to), axis.x_from_time(last.0));
            // A peak stays a point wide, however brief it was.
            let peak_to = last_x.max(left + 1.0);
            painted_to = columns.peek().map_or(peak_to, |next| axis.x_from_time(next[0].0).max(peak_to));
            let is_held = painted_to - peak_to > COLUMN_POINTS && column.len() > 1;
            paint(Rangef::new(left, if is_held { peak_to } else { painted_to }), peak, lowest);
            if is_held {
                paint(Rangef::new(peak_to, painted_to), last, last.1);
            }
        }
    }
    plot::paint_scale(&canvas.finish(), area, (0.0, top), BYTES);
}

fn to_y(area: Rect, share: f64) -> f32 {
    area.bottom() - share as f32 * area.height()
}

fn lines_in_view(series: &Series, axis: &Axis) -> Vec<Vec<(i64, f64)>> {
    series.lines(axis.past_ns(), axis.ns_in(COLUMN_POINTS))
}

fn absence(series: Option<&Series>) -> Option<String> {
    series.is_none_or(|series| series.count() == 0).then(|| plot::absence(series))
}

pub(super) struct Ledger<'a> {
    /// The free memory, which decides where columns begin.
    free: Option<&'a Series>,
    split: GpuSplit<'a>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(scene: &Scene<'a>) -> Self {
        Self { free: scene.store.series(Band::Free.metric_name()), split: GpuSplit::new(scene) }
    }
}

impl Track for Ledger<'_> {
    fn absence(&self) -> Option<String> {
        absence(self.free)
    }

    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry> {
        let downwards = [Band::Free].into_iter().chain(BANDS_UPWARDS.into_iter().rev()).chain([Band::Gpu]);
        let entry = |band| Entry {
            color: scene.palette.band(band),
            label: memory_text::band(band).0.to_owned(),
            value: quantity_or_dash(scene.value(band.metric_name()), BYTES),
        };
        downwards.map(entry).collect()
    }

    fn paint(&self, canvas: Canvas, axis: &Axis, scene: &Scene<'_>, _: Option<usize>) {
        let Some(free) = self.free else { return };
        let (area, mut lines) = (canvas.area, lines_in_view(free, axis));
        let total = scene.store.series(metric::MEMORY_TOTAL).and_then(Series::min_mean_max).map(|[.., most]| most);
        let Some(total) = total.filter(|&total| total > 0.0 && !lines.is_empty()) else {
            return plot::paint_gap(&canvas.finish(), area, free);
        };
        let series = |band: Band| scene.store.series(band.metric_name());
        let (gpu, above) = (series(Band::Gpu), BANDS_UPWARDS.map(|band| (series(band), scene.palette.band(band))));
        lines.iter_mut().flatten().for_each(|(_, bytes)| *bytes = total - *bytes);
        // Where little is used, the bands would be too thin to see.
        let most_taken = lines.iter().flatten().map(|&(_, taken)| taken).fold(0.0, f64::max);
        let top = if most_taken < total / 4.0 { plot::round_size_above(most_taken) } else { total };
        paint_columns(canvas, axis, top, &lines, |time_ns, layers| {
            let bytes = |series: Option<&Series>| series.and_then(|series| series.value_at(time_ns)).unwrap_or(0.0);
            self.split.layers(bytes(gpu), time_ns, layers);
            layers.extend(above.iter().map(|&(series, color)| (bytes(series), color)));
        });
    }
}

/// The GPU's band on a scale of its own, or a desktop GPU's own memory.
pub(super) struct GpuMemory<'a> {
    total: Option<&'a Series>,
    split: GpuSplit<'a>,
}

impl<'a> GpuMemory<'a> {
    pub(super) fn new(scene: &Scene<'a>) -> Self {
        Self { total: scene.store.series(metric::GPU_MEMORY), split: GpuSplit::new(scene) }
    }
}

impl Track for GpuMemory<'_> {
    fn absence(&self) -> Option<String> {
        absence(self.total)
    }

    fn is_quiet(&self, axis: &Axis) -> bool {
        plot::are_steady(self.total.into_iter(), axis)
    }

    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry> {
        let (total, mut layers) = (scene.value(metric::GPU_MEMORY), Vec::new());
        self.split.layers(total.unwrap_or(0.0), scene.time_ns(), &mut layers);
        let rest = if self.split.holders.is_empty() { "All processes" } else { "Others" };
        let labels: Vec<_> = self.split.holders.iter().map(|holder| holder.last.name.as_str()).chain([rest]).collect();
        let entry = |((bytes, color), label): ((f64, Color32), &str)| Entry {
            color,
            label: label.to_owned(),
            value: quantity_or_dash(total.map(|_| bytes), BYTES),
        };
        layers.into_iter().zip(labels).rev().map(entry).collect()
    }

    fn paint(&self, canvas: Canvas, axis: &Axis, _: &Scene<'_>, _: Option<usize>) {
        let Some(total) = self.total else { return };
        let (area, lines) = (canvas.area, lines_in_view(total, axis));
        let Some(highest) = lines.iter().flatten().map(|&(_, bytes)| bytes).reduce(f64::max) else {
            return plot::paint_gap(&canvas.finish(), area, total);
        };
        paint_columns(canvas, axis, plot::round_size_above(highest), &lines, |time_ns, layers| {
            self.split.layers(total.value_at(time_ns).unwrap_or(0.0), time_ns, layers);
        });
    }
}
