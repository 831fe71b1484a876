//! The panel at the right: what is picked, the selection, and what the view has to say of its own subject.

mod counters;
pub(super) mod finding;
mod histogram;
mod layer;
mod measures;
mod memory;
mod power;
mod process;
pub(super) mod programs;
mod span;
mod work;

use egui::{ScrollArea, Ui};
use tegralens_model::store::Category;

use super::scene::{Picked, Scene};
use crate::commands::window_arguments::Page;

/// Returns the kernel with the most time. It is explained while none is picked, since it is the one that people ask
/// about.
pub(super) fn top_kernel(scene: &Scene<'_>) -> Option<usize> {
    let kernels = scene.matching().filter(|(_, totals)| totals.category == Category::Kernel);
    kernels.filter_map(|(index, _)| Some((scene.tally(index)?.total_ns, index))).max().map(|(_, index)| index)
}

pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, page: Page) {
    // The scroll bar floats in the panel's margin.
    let margin = egui::Margin { left: 12, right: 14, top: 2, bottom: 10 };
    let finding_ns = scene.focus.finding.as_ref().map(|finding| finding.span_ns.clone());
    let scroll =
        ScrollArea::vertical().id_salt((page, scene.focus.totals(), scene.focus.span_ns.is_some(), finding_ns));
    scroll
        .auto_shrink(false)
        .show(ui, |ui| egui::Frame::NONE.inner_margin(margin).show(ui, |ui| sections_ui(ui, scene, page)));
}

fn sections_ui(ui: &mut Ui, scene: &mut Scene<'_>, page: Page) {
    finding::ui(ui, scene);
    // A kernel that was picked is what the user asks about, so nothing pushes it down.
    if scene.focus.totals().is_none() && (page == Page::Overview || scene.focus.span_ns.is_some()) {
        finding::list_ui(ui, scene);
    }
    match (scene.focus.totals(), scene.focus.picked.clone()) {
        (Some(totals), _) => work::ui(ui, scene, totals),
        (_, Some(Picked::Process(key))) => process::ui(ui, scene, &key),
        _ => {}
    }
    span::ui(ui, scene);
    let has_selection = scene.focus.span_ns.is_some();
    if matches!(page, Page::Overview | Page::Kernels | Page::Power) {
        measures::requests_ui(ui, scene);
    }
    if page == Page::Kernels || has_selection && page == Page::Overview {
        measures::frames_ui(ui, scene, false);
    }
    if has_selection && page != Page::Power {
        measures::energy_ui(ui, scene, false);
    }
    let top_kernel_ui = |ui: &mut Ui, scene: &mut Scene<'_>| {
        if let Some(totals) = top_kernel(scene).filter(|_| scene.focus.picked.is_none()) {
            work::ui(ui, scene, totals);
        }
    };
    match page {
        Page::Overview => {
            process::holders_ui(ui, scene);
            programs::ui(ui, scene, false);
            ui.separator();
            top_kernel_ui(ui, scene);
        }
        Page::Memory => memory::ui(ui, scene),
        Page::Kernels => {
            top_kernel_ui(ui, scene);
            programs::ui(ui, scene, true);
        }
        Page::Power => {
            power::ui(ui, scene);
            ui.separator();
            measures::energy_ui(ui, scene, true);
            measures::frames_ui(ui, scene, true);
        }
        Page::Findings | Page::Compare => {}
    }
}
