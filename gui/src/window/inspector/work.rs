//! What a kernel, copy, call or range is, how long it takes, and how it was launched.

use egui::{RichText, Ui};
use tegralens_common::text::{cut, duration_or_dash, printable, size_or_dash};
use tegralens_model::store::{Bar, Category, Detail, Program};
use tegralens_protocol::{Launch, Queue};

use super::{counters, histogram, layer};
use crate::window::drawing::theme;
use crate::window::drawing::widgets::{self, Icon, fact_ui, marked};
use crate::window::scene::Scene;
use crate::window::scene::work_labels::{NAME_BYTES, cause_ui, name_ui};

pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, index: usize) {
    let activity = scene.store.activity();
    let (totals, bar) = (&activity.totals()[index], scene.focus.bar());
    let heading = match totals.category {
        _ if scene.focus.picked.is_none() => "Kernel with the most time",
        Category::Kernel => "Kernel",
        Category::Transfer => "Copy or memset",
        Category::Graph => "CUDA graph",
        Category::Call => "Call",
        Category::Range => "NVTX range",
        Category::Layer => "Layer",
    };
    widgets::section_ui(ui, heading, |ui| {
        if scene.focus.picked.is_some() && widgets::icon_button(ui, Icon::Close, "Deselect").clicked() {
            scene.focus.picked = None;
        }
        if widgets::quiet_button(ui, "Copy name").clicked() {
            ui.copy_text(printable(&totals.label.full));
        }
    });
    name_ui(ui, totals);
    if totals.category == Category::Layer {
        return layer::ui(ui, scene, index, bar.as_ref());
    }
    if let Some(bar) = &bar {
        fact_ui(ui, "This call took", &duration_or_dash(Some(bar.duration_ns())));
        fact_ui(ui, "It began at", &scene.time_label(bar.start_ns, 1000));
        if let Detail::Bytes(bytes) = activity.detail(bar) {
            let rate = size_or_dash(Some((bytes as f64 * 1e9 / bar.duration_ns().max(1) as f64) as u64));
            fact_ui(ui, "It moved", &format!("{}, at {rate}/s", size_or_dash(Some(bytes))));
        }
        cause_ui(ui, activity, bar);
    }
    if totals.category.is_on_gpu() {
        counters::ui(ui, scene, totals, bar.as_ref());
    }
    durations_ui(ui, scene, index, bar.as_ref());
    let own_launch = bar
        .and_then(|bar| if let Detail::Launch(device, it) = activity.detail(&bar) { Some((device, it)) } else { None });
    if let Some((device, launch)) = own_launch.or(totals.longest_launch) {
        widgets::section_ui(ui, if own_launch.is_some() { "This launch" } else { "Its slowest launch" }, |_| {});
        launch_ui(ui, &activity.programs()[totals.program], device, &launch);
    }
    if totals.label.full != totals.label.short {
        let full = &totals.label.full;
        widgets::section_ui(ui, "Full name", |_| {});
        let text = printable(cut(full, NAME_BYTES)) + if full.len() > NAME_BYTES { "…" } else { "" };
        ui.label(RichText::new(text).small().weak());
    }
    ui.separator();
}

fn durations_ui(ui: &mut Ui, scene: &mut Scene<'_>, index: usize, bar: Option<&Bar>) {
    let Some(tally) = scene.tally(index) else {
        return drop(ui.weak(if scene.focus.span_ns.is_some() {
            "None ended in the selection."
        } else {
            "None has ended yet."
        }));
    };
    let count = marked(tally.is_estimate, &widgets::grouped(tally.count));
    let scope = if scene.focus.span_ns.is_some() { " in the selection" } else { "" };
    widgets::section_ui(ui, &format!("{count} call{}{scope}", if tally.count == 1 { "" } else { "s" }), |_| {});
    let (durations, is_sample) = match scene.statistics {
        Some(statistics) => {
            let durations = statistics.durations.as_ref().filter(|(examined, it)| *examined == index && it.count > 0);
            (durations.map(|(_, durations)| durations), statistics.durations_are_sampled)
        }
        None => (Some(&scene.store.activity().totals()[index].durations), false),
    };
    if durations.map_or(is_sample && !scene.is_counting, |durations| durations.has_sums) {
        ui.label(RichText::new("Only summaries of them remain, so there is no histogram.").small().weak());
    } else {
        histogram::ui(ui, durations, bar.map(Bar::duration_ns));
    }
    let percentile = |percent| marked(is_sample, &duration_or_dash(durations.and_then(|it| it.percentile_ns(percent))));
    let total = marked(tally.is_estimate, &duration_or_dash(Some(tally.total_ns)));
    ui.spacing_mut().item_spacing.x = 18.0;
    ui.columns_const(|[left, right]| {
        fact_ui(left, "Total", &total);
        fact_ui(left, "Mean", &duration_or_dash(Some(tally.mean_ns())));
        fact_ui(right, "Median", &percentile(50));
        fact_ui(right, "p99", &percentile(99));
    });
    ui.spacing_mut().item_spacing.x = 8.0;
    ui.add_space(2.0);
    if ui.button(format!("Go to the slowest, {}", duration_or_dash(Some(tally.longest.duration_ns())))).clicked() {
        scene.go_to(tally.longest);
    }
}

fn launch_ui(ui: &mut Ui, program: &Program, device: u32, launch: &Launch) {
    let [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("{x} × {y} × {z}"));
    if (Queue { device, ..Queue::default() }).opencl_device().is_some() {
        fact_ui(ui, "Global work size", &grid);
        return fact_ui(ui, "Local work size", if launch.block == [0; 3] { "the driver's choice" } else { &block });
    }
    fact_ui(ui, "Grid", &grid);
    fact_ui(ui, "Block", &block);
    fact_ui(ui, "Registers per thread", &launch.registers.to_string());
    let shared_bytes = u64::from(launch.static_shared_bytes) + u64::from(launch.dynamic_shared_bytes);
    fact_ui(ui, "Shared memory per block", &size_or_dash(Some(shared_bytes)));
    fact_ui(ui, "Local memory per thread", &size_or_dash(program.local_bytes(device, launch)));
    if let Some(occupancy) = program.occupancy(device, launch) {
        ui.add_space(2.0);
        widgets::meter_ui(ui, ui.available_width(), occupancy.percent as f32 / 100.0, theme::palette(ui).gpu);
        ui.label(RichText::new(widgets::sentence(&occupancy.explain())).small());
    }
}
