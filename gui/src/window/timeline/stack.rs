//! Tracks of sizes that lie on top of each other: the ledger, and the GPU's memory by process.

use egui::{Color32, Rangef};
use tegralens_model::{History, Series};
use tegralens_protocol::metric::{self, BYTES, Band};
use tegralens_protocol::{Process, explain};

use super::axis::Axis;
use super::canvas::Canvas;
use super::legend::Entry;
use super::{Track, plot};
use crate::window::scene::Scene;
use crate::window::theme::Palette;
use crate::window::widgets::quantity_or_dash;

/// Above the GPU's own, from what is held to what can be had.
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
        // Tables are slower than the total. What has been freed since was most likely the largest holder's.
        let mut rest = total;
        for (bytes, _) in layers[first..].iter_mut().rev() {
            *bytes = bytes.min(rest);
            rest -= *bytes;
        }
        let is_all = self.holders.is_empty();
        layers.push((rest, if is_all { self.palette.band(Band::Gpu) } else { self.palette.other_gpu_holders }));
    }
}

/// Paints a column from each time of `lines` to the next. `layers_at` gives a column's sizes, from the bottom.
fn paint_columns(
    mut canvas: Canvas,
    axis: &Axis,
    top: f64,
    lines: &[Vec<(i64, f64)>],
    layers_at: impl Fn(i64, &mut Vec<(f64, Color32)>),
) {
    let area = canvas.area;
    let y_from_bytes = |bytes: f64| area.bottom() - (bytes / top) as f32 * area.height();
    let mut layers = Vec::new();
    for line in lines {
        let mut painted_to = f32::MIN;
        for (index, &(time_ns, value)) in line.iter().enumerate() {
            let x = axis.x_from_time(time_ns);
            let next_x = line.get(index + 1).map_or(x, |&(next_ns, _)| axis.x_from_time(next_ns));
            // A peak or a dip stays a point wide, however brief it was. What lies on the way to one need not.
            let neighbours = index.checked_sub(1).and_then(|before| line.get(before).zip(line.get(index + 1)));
            let is_turn = neighbours.is_none_or(|(before, after)| (value - before.1) * (after.1 - value) <= 0.0);
            let left = x.max(painted_to).min(x + 1.0);
            let right = if is_turn { next_x.max(left + 1.0) } else { next_x };
            if canvas.snapped(right) <= canvas.snapped(left) {
                continue;
            }
            painted_to = right;
            layers_at(time_ns, &mut layers);
            let mut below = 0.0;
            for (bytes, color) in layers.drain(..).filter(|(bytes, _)| *bytes > 0.0) {
                canvas.fill(
                    Rangef::new(left, right),
                    Rangef::new(y_from_bytes(below + bytes), y_from_bytes(below)),
                    color,
                );
                below += bytes;
            }
        }
    }
    plot::paint_scale(&canvas.finish(), area, (0.0, top), BYTES);
}

/// The moments at which `series` was lowest and highest within each bucket.
fn lines_in_view(series: &Series, axis: &Axis) -> Vec<Vec<(i64, f64)>> {
    series.lines(axis.past_ns(), axis.ns_in(1.5 * plot::BUCKET_POINTS))
}

fn absence(series: Option<&Series>) -> Option<String> {
    series.is_none_or(|series| series.count() == 0).then(|| plot::absence(series))
}

pub(super) struct Ledger<'a> {
    /// The one that decides where columns begin.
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
            label: explain::band(band).0.to_owned(),
            value: quantity_or_dash(scene.value(band.metric_name()), BYTES),
        };
        downwards.map(entry).collect()
    }

    fn paint(&self, canvas: Canvas, axis: &Axis, scene: &Scene<'_>, _: Option<usize>) {
        let Some(free) = self.free else { return };
        let (area, lines) = (canvas.area, lines_in_view(free, axis));
        let total = scene.store.series(metric::MEMORY_TOTAL).and_then(Series::min_mean_max).map(|[.., most]| most);
        let Some(total) = total.filter(|&total| total > 0.0 && !lines.is_empty()) else {
            return plot::paint_gap(&canvas.finish(), area, free);
        };
        let series = |band: Band| scene.store.series(band.metric_name());
        let (gpu, above) = (series(Band::Gpu), BANDS_UPWARDS.map(|band| (series(band), scene.palette.band(band))));
        // Where little is used, the bands would be too thin to see.
        let most_taken = lines.iter().flatten().map(|(_, free)| total - free).fold(0.0, f64::max);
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
