//! The Findings view.

use egui::{ScrollArea, Sense, Ui, UiBuilder};
use tegralens_client::incidents::Listing;
use tegralens_model::analysis::Finding;

use crate::window::drawing::{theme, widgets};
use crate::window::inspector::finding;
use crate::window::scene::{Request, Scene};

/// Longer lines are hard to read.
const MAX_WIDTH: f32 = 1180.0;

/// A wider card has its picture beside its text.
const SIDE_BY_SIDE_WIDTH: f32 = 700.0;

/// Only this many findings of a kind show more than their headline, until they are opened.
const EXPLAINED_OF_A_KIND: usize = 3;

pub(crate) fn ui(ui: &mut Ui, scene: &mut Scene<'_>, incidents: &Listing) {
    super::incidents::ui(ui, scene, incidents, MAX_WIDTH);
    let Some(analysis) = scene.analysis.filter(|analysis| !analysis.findings.is_empty()) else {
        return widgets::column_ui(ui, 0.25, |ui| nothing_ui(ui, scene));
    };
    ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        ui.set_max_width((ui.available_width() - theme::SCROLL_MARGIN).min(MAX_WIDTH));
        ui.add_space(2.0);
        ui.horizontal(|ui| {
            ui.weak(format!("From {}. Click a finding to see it in the tracks.", scene.times.range(&scene.whole_ns)));
            widgets::right_ui(ui, |ui| {
                let hint = "The board's tile then tells only of what happens from now on";
                if !scene.is_at_rest && ui.button("Mark all as seen").on_hover_text(hint).clicked() {
                    scene.requests.push(Request::MarkSeen);
                }
            });
        });
        for kind in analysis.by_severity().chunk_by(|one, next| one.kind.name == next.kind.name) {
            for (index, finding) in kind.iter().enumerate() {
                card_ui(ui, scene, finding, index);
            }
        }
        if analysis.omitted_findings > 0 {
            ui.weak(format!("{} more of those kinds are left out.", analysis.omitted_findings));
        }
    });
}

fn nothing_ui(ui: &mut Ui, scene: &Scene<'_>) {
    if scene.analysis.is_none() {
        return drop(ui.weak("Looking for findings…"));
    }
    ui.heading(if scene.is_at_rest { "No findings" } else { "No findings so far" });
    ui.label("GPU faults, a lack of memory, leaks, freezes, throttling, rivals for the GPU, slow frames, a GPU that waits and waste are listed here, each with its evidence.");
    if scene.store.activity().totals().is_empty() {
        ui.weak("No kernels were traced, so only memory, power and heat were looked at.");
    }
}

/// Shows one finding. `index` counts those of its kind.
fn card_ui(ui: &mut Ui, scene: &mut Scene<'_>, finding: &Finding, index: usize) {
    // The card senses clicks beneath its own buttons.
    let builder =
        UiBuilder::new().id_salt((finding.kind.name, finding.kind.severity as u8, index)).sense(Sense::click());
    let card = theme::card(scene.palette.panel).inner_margin(egui::Margin { left: 16, right: 12, top: 9, bottom: 7 });
    let shown = ui.scope_builder(builder, |ui| {
        card.show(ui, |ui| {
            ui.set_width(ui.available_width());
            ui.spacing_mut().item_spacing.y = 4.0;
            match index < EXPLAINED_OF_A_KIND {
                true => explained_ui(ui, scene, finding),
                false => finding::heading_ui(ui, scene, finding, 12.5),
            }
        })
    });
    if finding::card_frame_ui(ui, scene, finding, shown.response) {
        scene.show_finding(finding);
    }
}

fn explained_ui(ui: &mut Ui, scene: &mut Scene<'_>, finding: &Finding) {
    let is_wide = ui.available_width() >= SIDE_BY_SIDE_WIDTH;
    let text_ui = |ui: &mut Ui, scene: &mut Scene<'_>| {
        finding::heading_ui(ui, scene, finding, 15.0);
        if !is_wide {
            finding::chart_ui(ui, scene, finding, 56.0);
        }
        finding::next_step_ui(ui, finding);
        finding::save_page_ui(ui, scene, finding);
    };
    if is_wide {
        ui.spacing_mut().item_spacing.x = 24.0;
        ui.columns_const(|[left, right]| {
            left.vertical(|ui| text_ui(ui, scene));
            finding::chart_ui(right, scene, finding, 72.0);
        });
    } else {
        text_ui(ui, scene);
    }
    finding::evidence_ui(ui, finding);
}
