//! One process, and the few that hold the most memory.

use std::cmp::Reverse;

use egui::{RichText, Sense, Ui, vec2};
use tegralens_common::text::{load_or_dash, printable, size_or_dash};
use tegralens_model::store::SpanUsage;
use tegralens_protocol::{Usage, metric};

use super::programs;
use crate::window::drawing::widgets::{self, Icon, fact_ui};
use crate::window::scene::{Picked, Scene};

const HOLDERS_SHOWN: usize = 5;

pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, key: &(u32, String)) {
    let Some(history) = scene.store.processes().get(key) else { return };
    let (process, details) = (&history.last, &history.last.details);
    widgets::section_ui(ui, if history.has_exited { "Process that has exited" } else { "Process" }, |ui| {
        if widgets::icon_button(ui, Icon::Close, "Deselect").clicked() {
            scene.focus.picked = None;
        }
    });
    ui.label(widgets::title(ui, printable(&format!("{} ({})", process.name, process.pid))).size(13.5));
    details.command.iter().for_each(|command| drop(ui.label(RichText::new(printable(command)).monospace().weak())));
    for (name, value) in [("User", &details.user), ("Container", &details.container), ("ROS 2 node", &details.ros_node)]
    {
        value.iter().for_each(|value| fact_ui(ui, name, value));
    }
    match scene.usage(history, process.usage) {
        Some(SpanUsage { usage, peak_gpu_bytes, peak_cpu_bytes }) => {
            for (name, bytes) in [
                ("GPU memory", usage.gpu_bytes),
                ("Peak GPU memory", peak_gpu_bytes),
                ("CPU memory", usage.cpu_bytes),
                ("Peak CPU memory", peak_cpu_bytes),
                ("Mapped files", usage.mapped_bytes),
            ] {
                fact_ui(ui, name, &size_or_dash(bytes));
            }
            fact_ui(ui, "CPU load, 100% a core", &load_or_dash(usage.cpu_load_permille));
            if let Some(percent) = scene.gpu_percent(history) {
                fact_ui(ui, "GPU time, estimated", &widgets::quantity_or_dash(Some(percent), metric::PERCENT));
            }
        }
        None => drop(ui.weak("It was not listed in the selection.")),
    }
    if programs::could_be_traced(scene.store, history) {
        programs::how_to_trace_ui(ui, scene.store, process);
    }
    ui.separator();
}

/// Shows the largest holders of memory: as they are now on a live board, and at their peaks in a recording or a
/// selection.
pub(super) fn holders_ui(ui: &mut Ui, scene: &mut Scene<'_>) {
    let (palette, shows_peaks) = (scene.palette, scene.is_at_rest || scene.focus.span_ns.is_some());
    let holders = scene.store.processes().by_peak().into_iter().filter_map(|history| {
        let SpanUsage { usage: Usage { gpu_bytes, cpu_bytes, .. }, peak_gpu_bytes, peak_cpu_bytes } =
            scene.usage(history, history.last.usage)?;
        let [gpu, cpu] = if shows_peaks { [peak_gpu_bytes, peak_cpu_bytes] } else { [gpu_bytes, cpu_bytes] };
        Some((&history.last, gpu.unwrap_or(0), gpu.unwrap_or(0).saturating_add(cpu.unwrap_or(0))))
    });
    let mut holders: Vec<_> = holders.filter(|&(.., bytes)| bytes > 0).collect();
    holders.sort_by_key(|&(.., bytes)| Reverse(bytes));
    let Some(&(.., most_bytes)) = holders.first() else { return };
    widgets::section_ui(ui, if shows_peaks { "Most memory, at their peaks" } else { "Most memory" }, |ui| {
        let knows_gpu = scene.store.series(metric::GPU_HOLDERS).is_none_or(|series| series.gap.is_none());
        for (label, color) in
            [("CPU", palette.memory), ("GPU", palette.gpu)].into_iter().take(1 + usize::from(knows_gpu))
        {
            ui.label(RichText::new(label).small().weak());
            ui.add_space(-4.0);
            let (_, dot) = ui.allocate_space(vec2(8.0, 8.0));
            ui.painter().rect_filled(dot, 2, color);
        }
    });
    for &(process, gpu_bytes, bytes) in holders.iter().take(HOLDERS_SHOWN) {
        let row = ui.scope(|ui| {
            fact_ui(ui, &format!("{} ({})", process.name, process.pid), &size_or_dash(Some(bytes)));
            let (_, meter) = ui.allocate_space(vec2(ui.available_width(), 4.0));
            let meter = meter.translate(vec2(0.0, -2.0));
            widgets::paint_meter(ui.painter(), meter, bytes as f32 / most_bytes as f32, palette.memory);
            let gpu_width = meter.width() * gpu_bytes as f32 / most_bytes as f32;
            ui.painter().rect_filled(meter.with_max_x(meter.left() + gpu_width), 2, palette.gpu);
        });
        if row.response.interact(Sense::CLICK).on_hover_cursor(egui::CursorIcon::PointingHand).clicked() {
            scene.focus.toggle(Picked::Process((process.pid, process.name.clone())));
        }
    }
    ui.separator();
}
