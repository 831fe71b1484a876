//! A layer: how long its runs take on the GPU, and which kernels they are made of.

use egui::{RichText, Ui};
use tegralens_common::text::{cut, duration_or_dash, printable};
use tegralens_model::store::Bar;

use super::histogram;
use crate::window::drawing::widgets::{self, fact_ui, marked};
use crate::window::scene::work_labels::NAME_BYTES;
use crate::window::scene::{Picked, Scene};

const MAX_KERNELS: usize = 8;

pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, index: usize, bar: Option<&Bar>) {
    let (activity, time) = (scene.store.activity(), |time_ns: u64| duration_or_dash(Some(time_ns)));
    let totals = &activity.totals()[index];
    if totals.label.full != totals.label.short {
        ui.label(RichText::new(printable(cut(&totals.label.full, NAME_BYTES))).small().weak());
    }
    if let Some(bar) = bar {
        fact_ui(ui, "This run, with its gaps", &time(bar.duration_ns()));
        fact_ui(ui, "It began at", &scene.time_label(bar.start_ns, 1000));
    }
    let tables = scene.analysis.into_iter().flat_map(|analysis| &analysis.layers);
    let mut rows = tables.filter(|table| table.program == totals.program).flat_map(|table| &table.rows);
    let Some(row) = rows.find(|row| row.totals.contains(&index)) else { return drop(ui.separator()) };

    let count = marked(row.is_estimate, &widgets::grouped(row.count));
    widgets::section_ui(ui, &format!("GPU time of all {count} runs"), |_| {});
    histogram::ui(ui, Some(&totals.durations).filter(|durations| durations.count > 0), None);
    fact_ui(ui, "Median, p99", &[row.p50_ns, row.p99_ns].map(duration_or_dash).join(", "));
    fact_ui(ui, "Total GPU time", &marked(row.is_estimate, &time(row.gpu_ns)));
    for (title, time_ns) in
        [("Reformatting", row.reformat_ns), ("Copies", row.copy_ns)].into_iter().filter(|it| it.1 > 0)
    {
        fact_ui(ui, title, &format!("{}, {:.1}% of it", time(time_ns), 100.0 * time_ns as f64 / row.gpu_ns as f64));
    }
    if let Some(tally) = totals.tally()
        && ui.button(format!("Go to the slowest, {}", time(totals.durations.max_ns))).clicked()
    {
        scene.go_to(tally.longest);
    }
    widgets::section_ui(ui, "Its kernels and copies, the heaviest first", |_| {});
    for &kernel in row.kernels.iter().take(MAX_KERNELS) {
        if ui.link(printable(cut(&activity.totals()[kernel].label.short, 48))).clicked() {
            scene.focus.picked = Some(Picked::Name(kernel));
        }
    }
    if row.kernels.len() > MAX_KERNELS {
        ui.weak(format!("and {} more", row.kernels.len() - MAX_KERNELS));
    }
    ui.separator();
}
