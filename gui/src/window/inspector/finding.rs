//! The finding that is open, with its advice and its evidence.

use egui::{Label, RichText, Ui};

use crate::window::drawing::{theme, widgets};
use crate::window::scene::Scene;

pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>) {
    let Some(finding) = &scene.focus.finding else { return };
    let mut is_closed = false;
    widgets::section_ui(ui, "Finding", |ui| {
        is_closed = widgets::icon_button(ui, widgets::Icon::Close, "Close the finding").clicked();
        if widgets::quiet_button(ui, "Copy").clicked() {
            let facts = finding.evidence.iter().map(|(label, text)| format!("{label}: {text}\n"));
            ui.copy_text(format!("{}\n{}Try: {}\n", finding.summary, facts.collect::<String>(), finding.advice));
        }
    });
    ui.label(widgets::title(ui, finding.kind.title).size(14.0).color(scene.palette.severity(finding.kind.severity)));
    ui.label(RichText::new(&finding.summary).color(scene.palette.strong));
    let facts = finding.evidence.iter().map(|(label, text)| (*label, text));
    for (label, text) in [("Try", &finding.advice)].into_iter().chain(facts) {
        let mut job = egui::text::LayoutJob::default();
        for (text, color) in [(&format!("{label}  "), scene.palette.weak), (text, scene.palette.text)] {
            job.append(text, 0.0, egui::TextFormat::simple(theme::TABLE, color));
        }
        ui.add(Label::new(job).wrap());
    }
    ui.separator();
    scene.focus.finding.take_if(|_| is_closed);
}
