//! The GPU's load as a stack of the processes' shares, with the unattributed part on top.

use egui::{Color32, Rangef};
use tegralens_model::index::Series;
use tegralens_model::store::GpuShares;
use tegralens_protocol::GapCause;
use tegralens_protocol::metric::{self, PERCENT};

use super::legend::Entry;
use super::plot;
use super::stack::GpuSplit;
use super::track::Track;
use crate::window::drawing::canvas::Canvas;
use crate::window::drawing::widgets::quantity_or_dash;
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

const PROCESSES_SHOWN: usize = 4;
const COLUMN_POINTS: f32 = 4.0;

pub(super) struct GpuTime<'a> {
    shares: &'a GpuShares,
    /// The processes in view that have the largest shares, from the bottom of the stack.
    processes: Vec<(String, &'a Series, Color32)>,
    has_others: bool,
    problem: Option<String>,
}

impl<'a> GpuTime<'a> {
    /// Returns `None` where nobody has asked for the shares, or the GPU has never been used.
    pub(super) fn new(scene: &Scene<'a>) -> Option<Self> {
        let (shares, metric) = (&scene.store.processes().gpu_shares, scene.store.series(metric::GPU_UNATTRIBUTED));
        let has_failed = metric.and_then(|it| it.gap.as_ref()).is_some_and(|gap| gap.cause != GapCause::Asleep);
        let problem = (has_failed && shares.source.is_none()).then(|| plot::absence(metric));
        let mut users = scene.store.processes().gpu_users(&scene.range_ns());
        let has_others = users.len() > PROCESSES_SHOWN;
        users.truncate(PROCESSES_SHOWN);
        // An order by size would swap the colours whenever two shares cross.
        users.sort_by_key(|user| user.last.pid);
        let split = GpuSplit::new(scene);
        let processes = users.into_iter().enumerate().map(|(index, user)| {
            // A process keeps the colour that it has in the memory's stack and in the table. Those are greens, as the
            // first curve is.
            let color = split.color_of(user).unwrap_or(scene.palette.curve(1 + index));
            (format!("{} ({})", user.last.name, user.last.pid), &user.gpu_share, color)
        });
        (shares.source.is_some() || problem.is_some()).then(|| Self {
            shares,
            processes: processes.collect(),
            has_others,
            problem,
        })
    }

    /// The share of each process, of all others, and the unattributed one. `percent` reads one series.
    fn layers(&self, scene: &Scene<'_>, percent: impl Fn(&Series) -> Option<f64>) -> Vec<(&str, Option<f64>, Color32)> {
        let (load, unattributed) = (percent(&self.shares.load), percent(&self.shares.unattributed));
        let mut layers = Vec::new();
        for (label, share, color) in &self.processes {
            layers.push((label.as_str(), load.map(|_| percent(share).unwrap_or(0.0)), *color));
        }
        let named: f64 = layers.iter().filter_map(|(_, percent, _)| *percent).sum();
        let others = load.zip(unattributed).map(|(load, unattributed)| (load - unattributed - named).max(0.0));
        layers.extend(self.has_others.then_some(("Others", others, scene.palette.other_gpu_holders)));
        layers.push(("Unattributed", unattributed, scene.palette.faded(scene.palette.weak, 0.5)));
        layers
    }
}

impl Track for GpuTime<'_> {
    fn absence(&self) -> Option<String> {
        self.problem.clone()
    }

    fn is_quiet(&self, axis: &Axis) -> bool {
        plot::are_steady(self.processes.iter().map(|(_, share, _)| *share).chain([&self.shares.load]), axis)
    }

    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry> {
        // The newest second has not been measured yet.
        let is_measured = self.shares.until_ns.is_some_and(|until_ns| scene.time_ns() < until_ns + 2_000_000_000);
        let layers = self.layers(scene, |series| series.value_at(scene.time_ns()).filter(|_| is_measured));
        let entry = |(label, percent, color): (&str, _, _)| Entry {
            color,
            label: label.to_owned(),
            value: quantity_or_dash(percent, PERCENT),
        };
        layers.into_iter().rev().map(entry).collect()
    }

    fn paint(&self, mut canvas: Canvas, axis: &Axis, scene: &Scene<'_>, _: Option<usize>) {
        let (area, range_ns, column_ns) = (canvas.area, axis.past_ns(), axis.ns_in(COLUMN_POINTS).max(1));
        let until_ns = self.shares.until_ns.unwrap_or(i64::MIN).min(*range_ns.end());
        let y_of = |percent: f64| area.bottom() - percent as f32 / 100.0 * area.height();
        for column in range_ns.start().div_euclid(column_ns)..=until_ns.div_euclid(column_ns) {
            let (from_ns, to_ns) = (column * column_ns, ((column + 1) * column_ns).min(until_ns));
            let percent = |series: &Series| match column_ns < 1_000_000_000 {
                true => series.value_at(from_ns.midpoint(to_ns)),
                false => self.shares.mean_percent(series, &(from_ns..=to_ns)),
            };
            let (x_range, mut below) = (Rangef::new(axis.x_from_time(from_ns), axis.x_from_time(to_ns)), 0.0);
            for (_, percent, color) in self.layers(scene, percent) {
                let above = below + percent.unwrap_or(0.0);
                canvas.fill(x_range, Rangef::new(y_of(above), y_of(below)), color);
                below = above;
            }
        }
        plot::paint_scale(&canvas.finish(), area, (0.0, 100.0), PERCENT);
    }
}
