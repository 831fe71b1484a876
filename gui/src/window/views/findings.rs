//! The Findings view, and the way from a finding to its evidence.

use egui::{RichText, ScrollArea, Sense, Stroke, Ui};
use tegralens_model::analysis::{Finding, Subject};

use crate::commands::window_arguments::Page;
use crate::window::drawing::theme::{self};
use crate::window::drawing::widgets;
use crate::window::scene::axis::View;
use crate::window::scene::{Picked, Scene};

/// Longer lines are hard to read.
const MAX_WIDTH: f32 = 900.0;

/// Only this many findings of a kind show their advice. The rest show their sentence alone, until they are opened.
const ADVISED_OF_A_KIND: usize = 1;

/// Shows the view, and returns the page with the evidence of a finding that was clicked.
pub(crate) fn ui(ui: &mut Ui, scene: &mut Scene<'_>) -> Option<Page> {
    let Some(analysis) = scene.analysis.filter(|analysis| !analysis.findings.is_empty()) else {
        widgets::column_ui(ui, 0.25, |ui| nothing_ui(ui, scene));
        return None;
    };
    let mut clicked = None;
    ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        ui.set_max_width((ui.available_width() - theme::SCROLL_MARGIN).min(MAX_WIDTH));
        ui.add_space(6.0);
        for kind in analysis.findings.chunk_by(|one, next| one.kind.name == next.kind.name) {
            for (index, finding) in kind.iter().enumerate() {
                clicked = card_ui(ui, scene, finding, index).then_some(finding).or(clicked);
            }
        }
        if analysis.omitted_findings > 0 {
            ui.weak(format!("{} more of those kinds are left out.", analysis.omitted_findings));
        }
    });
    clicked.map(|finding| go_to(scene, finding))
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

/// Shows one finding, and returns whether it was clicked.
fn card_ui(ui: &mut Ui, scene: &Scene<'_>, finding: &Finding, index: usize) -> bool {
    let (palette, color) = (scene.palette, scene.palette.severity(finding.kind.severity));
    let card = theme::card(palette.panel).inner_margin(egui::Margin { left: 16, right: 12, top: 5, bottom: 9 });
    let shown = card.show(ui, |ui| {
        ui.set_width(ui.available_width());
        ui.spacing_mut().item_spacing.y = 3.0;
        ui.horizontal(|ui| {
            ui.label(widgets::title(ui, finding.kind.title).color(color));
            ui.label(RichText::new(when(scene, finding)).small().weak());
            widgets::right_ui(ui, |ui| ui.label(RichText::new("Show the evidence").small().color(palette.accent)));
        });
        ui.label(RichText::new(&finding.summary).color(palette.strong));
        if index < ADVISED_OF_A_KIND {
            ui.label(RichText::new(format!("Try: {}", finding.advice)).weak());
        }
    });
    let rect = shown.response.rect;
    let response = ui.interact(rect, ui.make_persistent_id((finding.kind.name, index)), Sense::click());
    widgets::describe(&response, || format!("Finding: {}", finding.kind.title));
    ui.painter().rect_filled(rect.with_max_x(rect.left() + 3.0), 2, color);
    if response.hovered() || response.has_focus() {
        ui.painter().rect_stroke(rect, theme::RADIUS, Stroke::new(1.0, palette.accent), egui::StrokeKind::Inside);
    }
    response.on_hover_cursor(egui::CursorIcon::PointingHand).clicked()
}

fn when(scene: &Scene<'_>, finding: &Finding) -> String {
    let length_ns = finding.span_ns.end() - finding.span_ns.start();
    let start = scene
        .time_label((*finding.span_ns.start()).max(scene.zero_ns), (length_ns / 10).clamp(1_000_000, 1_000_000_000));
    if length_ns == 0 { format!("at {start}") } else { format!("from {start}, for {}", widgets::length(length_ns)) }
}

/// Selects a finding's span, with enough around it to show what is usual.
fn go_to(scene: &mut Scene<'_>, finding: &Finding) -> Page {
    let (span_ns, whole_ns) = (finding.shown_ns(), &scene.whole_ns);
    let (start_ns, end_ns) = ((*span_ns.start()).max(*whole_ns.start()), (*span_ns.end()).min(*whole_ns.end()));
    let margin_ns = (end_ns - start_ns) / 2;
    *scene.view =
        View::fitting(&((start_ns - margin_ns).max(*whole_ns.start())..=(end_ns + margin_ns).min(*whole_ns.end())))
            .moved(whole_ns, 1.0, 0.0, 0.0);
    scene.focus.span_ns = (start_ns < end_ns).then_some(start_ns..=end_ns);
    (scene.focus.finding, scene.focus.filter, scene.cursor_ns) = (Some(finding.clone()), Default::default(), None);
    let is_of_memory = finding.kind.subject == Subject::Memory;
    let culprit = finding.culprit.as_ref().and_then(|culprit| culprit.process.clone());
    let process =
        culprit.or(finding.process.clone()).filter(|key| is_of_memory && scene.store.processes().get(key).is_some());
    scene.focus.picked = process.map(Picked::Process);
    match finding.kind.subject {
        Subject::Memory => Page::Memory,
        Subject::Kernels => Page::Kernels,
        Subject::Power => Page::Power,
    }
}
