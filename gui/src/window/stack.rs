//! Tracks of sizes that lie on top of each other: the ledger, and the GPU's memory by process.

use std::ops::RangeInclusive;

use egui::{Color32, Mesh, Painter, Rect};
use tegralens_model::{History, Series, Store};
use tegralens_protocol::metric::{self, BYTES, Band};
use tegralens_protocol::{Process, explain};

use super::axis::Axis;
use super::legend::{self, Entry};
use super::tracks::Track;
use super::{plot, theme};

/// Above the GPU's own, from what is held to what can be had.
const BANDS_UPWARDS: [Band; 7] =
    [Band::GpuPool, Band::Programs, Band::Shared, Band::Zram, Band::Kernel, Band::Unexplained, Band::Cache];

/// The processes that have a shade of their own.
pub(super) struct GpuSplit<'a> {
    holders: Vec<&'a History<Process>>,
}

impl<'a> GpuSplit<'a> {
    pub(super) fn new(store: &'a Store, range_ns: &RangeInclusive<i64>) -> Self {
        let mut holders = store.processes().gpu_holders(range_ns);
        holders.truncate(theme::GPU_HOLDERS.len());
        Self { holders }
    }

    pub(super) fn color_of(&self, process: &History<Process>) -> Option<Color32> {
        self.holders.iter().position(|holder| std::ptr::eq(*holder, process)).map(|index| theme::GPU_HOLDERS[index])
    }

    /// Adds each holder's part of `total`, and then the rest.
    fn layers(&self, total: f64, time_ns: i64, layers: &mut Vec<(f64, Color32)>) {
        let first = layers.len();
        let parts = self.holders.iter().map(|holder| holder.gpu_bytes_at(time_ns) as f64);
        layers.extend(parts.zip(theme::GPU_HOLDERS));
        // Tables are slower than the total. What has been freed since was most likely the largest holder's.
        let mut rest = total;
        for (bytes, _) in layers[first..].iter_mut().rev() {
            *bytes = bytes.min(rest);
            rest -= *bytes;
        }
        layers.push((rest, if self.holders.is_empty() { theme::GPU } else { theme::OTHER_GPU_HOLDERS }));
    }
}

/// Paints a column from each time of `lines` to the next. `layers_at` gives a column's sizes, from the bottom.
fn paint_columns(
    painter: &Painter,
    area: Rect,
    axis: &Axis,
    top: f64,
    lines: &[Vec<(i64, f64)>],
    layers_at: impl Fn(i64, &mut Vec<(f64, Color32)>),
) {
    let painter = painter.with_clip_rect(area.intersect(painter.clip_rect()));
    let y_from_bytes = |bytes: f64| area.bottom() - (bytes / top) as f32 * area.height();
    let (mut mesh, mut layers) = (Mesh::default(), Vec::new());
    for line in lines {
        for (index, &(time_ns, _)) in line.iter().enumerate() {
            let left = axis.x_from_time(time_ns);
            // A peak stays a point wide, however brief it was.
            let right = line.get(index + 1).map_or(left, |&(next_ns, _)| axis.x_from_time(next_ns)).max(left + 1.0);
            layers_at(time_ns, &mut layers);
            let mut below = 0.0;
            for (bytes, color) in layers.drain(..).filter(|(bytes, _)| *bytes > 0.0) {
                mesh.add_colored_rect(
                    Rect::from_x_y_ranges(left..=right, y_from_bytes(below + bytes)..=y_from_bytes(below)),
                    color,
                );
                below += bytes;
            }
        }
    }
    painter.add(mesh);
    plot::paint_scale(&painter, area, (0.0, top), BYTES);
}

/// The moments at which `series` was lowest and highest within each point of the axis.
fn lines_in_view(series: Option<&Series>, axis: &Axis) -> Vec<Vec<(i64, f64)>> {
    series.map(|series| series.lines(axis.range_ns(), axis.ns_in(1.0))).unwrap_or_default()
}

pub(super) struct Ledger<'a> {
    pub(super) store: &'a Store,
    pub(super) split: &'a GpuSplit<'a>,
}

impl Track for Ledger<'_> {
    fn least_height(&self) -> f32 {
        legend::height(Band::ALL.len())
    }

    fn paint(&self, painter: &Painter, row: Rect, axis: &Axis, time_ns: i64) {
        let series = |band: Band| self.store.series(band.metric_name());
        let downwards = [Band::Free].into_iter().chain(BANDS_UPWARDS.into_iter().rev()).chain([Band::Gpu]);
        let entries = downwards.map(|band| Entry {
            color: theme::band_color(band),
            label: explain::band(band).0,
            value: series(band).and_then(|series| series.value_at(time_ns)),
            unit: BYTES,
        });
        legend::paint(painter, row, axis, "All RAM", entries);

        let area = Rect::from_x_y_ranges(axis.x_range, row.y_range());
        let lines = lines_in_view(series(Band::Free), axis);
        let total = self.store.series(metric::MEMORY_TOTAL).and_then(Series::min_mean_max).map(|[.., most]| most);
        let Some(total) = total.filter(|&total| total > 0.0 && !lines.is_empty()) else {
            return plot::paint_absence(painter, area, series(Band::Free));
        };
        let (gpu, above) = (series(Band::Gpu), BANDS_UPWARDS.map(|band| (series(band), theme::band_color(band))));
        // Where little is used, the bands would be too thin to see.
        let most_taken = lines.iter().flatten().map(|(_, free)| total - free).fold(0.0, f64::max);
        let top = if most_taken < total / 4.0 { plot::round_size_above(most_taken) } else { total };
        paint_columns(painter, area, axis, top, &lines, |time_ns, layers| {
            let bytes = |series: Option<&Series>| series.and_then(|series| series.value_at(time_ns)).unwrap_or(0.0);
            self.split.layers(bytes(gpu), time_ns, layers);
            layers.extend(above.iter().map(|&(series, color)| (bytes(series), color)));
        });
    }
}

/// The GPU's band on a scale of its own, or a desktop GPU's own memory.
pub(super) struct GpuMemory<'a> {
    pub(super) store: &'a Store,
    pub(super) split: &'a GpuSplit<'a>,
}

impl Track for GpuMemory<'_> {
    fn least_height(&self) -> f32 {
        legend::height(self.split.holders.len() + 1)
    }

    fn paint(&self, painter: &Painter, row: Rect, axis: &Axis, time_ns: i64) {
        let series = self.store.series(metric::GPU_MEMORY);
        let total_at = |time_ns| series.and_then(|series| series.value_at(time_ns));
        let mut layers = Vec::new();
        self.split.layers(total_at(time_ns).unwrap_or(0.0), time_ns, &mut layers);
        let rest = if self.split.holders.is_empty() { "All processes" } else { "Others" };
        let labels: Vec<_> = self.split.holders.iter().map(|holder| holder.last.name.as_str()).chain([rest]).collect();
        let entries = layers.iter().zip(labels).rev();
        let entries = entries.map(|(&(bytes, color), label)| Entry {
            color,
            label,
            value: total_at(time_ns).map(|_| bytes),
            unit: BYTES,
        });
        legend::paint(painter, row, axis, "GPU memory by process", entries);

        let area = Rect::from_x_y_ranges(axis.x_range, row.y_range());
        let lines = lines_in_view(series, axis);
        let Some(highest) = lines.iter().flatten().map(|&(_, bytes)| bytes).reduce(f64::max) else {
            return plot::paint_absence(painter, area, series);
        };
        paint_columns(painter, area, axis, plot::round_size_above(highest), &lines, |time_ns, layers| {
            self.split.layers(total_at(time_ns).unwrap_or(0.0), time_ns, layers);
        });
    }
}
