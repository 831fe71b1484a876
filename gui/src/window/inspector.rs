//! What the selected kernel is.

use egui::{Label, RichText, Ui};
use tegralens_model::{Activity, Category, Program};
use tegralens_protocol::Launch;
use tegralens_protocol::kernel_names::Label as KernelLabel;
use tegralens_protocol::text::{cut, printable, size_or_dash};

use super::session_view::Focus;
use super::{theme, widgets};

/// The rest of a longer name is in the clipboard after Copy name, and in the report.
const NAME_BYTES: usize = 360;

/// Without a selection it shows the kernel at the top, since that is the one that people ask about.
pub(super) fn inspector_ui(ui: &mut Ui, activity: &Activity, focus: &Focus) {
    let kernels =
        activity.gpu_totals(focus.hides_tuning).map(|(_, totals)| totals).filter(|it| it.category == Category::Kernel);
    let selected = focus.selected.and_then(|index| activity.totals().get(index));
    let Some(totals) = selected.or_else(|| kernels.max_by_key(|totals| totals.durations.total_ns)) else { return };
    ui.horizontal(|ui| {
        ui.weak(if selected.is_some() { "Selected" } else { "The kernel with the most time" });
        if ui.small_button("Copy name").clicked() {
            ui.copy_text(printable(&totals.label.full));
        }
    });
    name_ui(ui, &totals.label, totals.category);
    if let Some((device, launch)) = totals.longest_launch {
        launch_ui(ui, "Its longest launch: ", &activity.programs()[totals.program], device, &launch);
    }
    ui.separator();
}

/// The short name, what it is for, and the full name.
pub(super) fn name_ui(ui: &mut Ui, label: &KernelLabel, category: Category) {
    ui.add(Label::new(RichText::new(printable(&label.short)).color(theme::TEXT_STRONG)).wrap());
    match label.meaning {
        Some(meaning) => {
            let text = format!("{}, {}: {}.", meaning.owner, meaning.class.name(), meaning.purpose);
            ui.colored_label(theme::class_color(meaning.class), text);
        }
        None if category == Category::Kernel => drop(ui.weak("No library that tegralens knows has this kernel.")),
        None => {}
    }
    if label.full != label.short {
        let full = printable(cut(&label.full, NAME_BYTES)) + if label.full.len() > NAME_BYTES { "…" } else { "" };
        ui.label(RichText::new(full).small().weak());
    }
}

pub(super) fn launch_ui(ui: &mut Ui, lead: &str, program: &Program, device: u32, launch: &Launch) {
    let [grid, block] = [launch.grid, launch.block].map(|[x, y, z]| format!("{x}×{y}×{z}"));
    let shared = size_or_dash(Some(u64::from(launch.static_shared_bytes) + u64::from(launch.dynamic_shared_bytes)));
    let local = program.local_bytes(device, launch).map(|bytes| format!(", {} local", size_or_dash(Some(bytes))));
    let shape = format!(
        "{lead}grid {grid}, block {block}, {} registers, {shared} shared{}.",
        launch.registers,
        local.unwrap_or_default()
    );
    let occupancy = program.occupancy(device, launch).map(|occupancy| format!(" {}", occupancy.explain()));
    ui.label(RichText::new(widgets::sentence(&(shape + &occupancy.unwrap_or_default()))).small());
}
