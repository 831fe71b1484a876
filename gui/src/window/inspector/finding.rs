//! A finding as a headline, a picture and a next step, and the list of those near the selection.

use egui::text::LayoutJob;
use egui::{CollapsingHeader, Label, RichText, Sense, TextFormat, Ui};
use tegralens_model::analysis::Finding;

use crate::commands::window_arguments::Page;
use crate::window::drawing::{chart, theme, widgets};
use crate::window::scene::{Request, Scene};

/// The view Findings has the rest.
const MAX_LISTED: usize = 4;

/// Commands and functions stand between backticks for a terminal.
pub(crate) fn plain(text: &str) -> String {
    text.replace('`', "")
}

fn labelled_ui(ui: &mut Ui, label: &str, text: &str) {
    let (palette, mut job) = (theme::palette(ui), LayoutJob::default());
    for (text, color) in [(format!("{label}  "), palette.weak), (plain(text), palette.text)] {
        job.append(&text, 0.0, TextFormat::simple(theme::TABLE, color));
    }
    ui.add(Label::new(job).wrap());
}

/// Shows how grave a finding is and when it happened, and below that its headline.
pub(crate) fn heading_ui(ui: &mut Ui, scene: &Scene<'_>, finding: &Finding, size: f32) {
    let (severity, mut job) = (finding.kind.severity, LayoutJob::default());
    job.append(severity.word(), 0.0, TextFormat::simple(theme::title_font(), scene.palette.severity(severity)));
    job.append(&finding.when(&scene.times), 8.0, TextFormat::simple(theme::TABLE, scene.palette.weak));
    ui.add(Label::new(job).wrap());
    ui.add(Label::new(widgets::title(ui, plain(&finding.headline)).size(size)).wrap());
}

pub(crate) fn chart_ui(ui: &mut Ui, scene: &Scene<'_>, finding: &Finding, height: f32) {
    if let Some(picture) = scene.analysis.and_then(|analysis| analysis.chart(finding)) {
        chart::ui(ui, &picture, &scene.times, scene.palette.severity_fill(finding.kind.severity), height);
    }
}

pub(crate) fn next_step_ui(ui: &mut Ui, finding: &Finding) {
    labelled_ui(ui, "Next", finding.next_step().0);
}

pub(crate) fn evidence_ui(ui: &mut Ui, finding: &Finding) {
    let id = (finding.kind.name, finding.span_ns.start(), &finding.process, finding.loop_number);
    CollapsingHeader::new(RichText::new("Evidence").weak()).id_salt(id).show_unindented(ui, |ui| {
        ui.add(Label::new(plain(&finding.summary)).wrap());
        finding.details().for_each(|(label, text)| labelled_ui(ui, label, text));
    });
}

pub(crate) fn save_page_ui(ui: &mut Ui, scene: &mut Scene<'_>, finding: &Finding) {
    if widgets::save_page_button(ui).clicked() {
        scene.requests.push(Request::SavePage(Some(finding.clone().into())));
    }
}

/// Shows the finding that is open.
pub(super) fn ui(ui: &mut Ui, scene: &mut Scene<'_>) {
    let Some(finding) = scene.focus.finding.clone() else { return };
    let mut is_closed = false;
    widgets::section_ui(ui, "Finding", |ui| {
        is_closed = widgets::icon_button(ui, widgets::Icon::Close, "Close the finding").clicked();
        if widgets::quiet_button(ui, "Copy").clicked() {
            let facts = String::from_iter(finding.details().map(|(label, text)| format!("{label}: {text}\n")));
            let (when, next) = (finding.when(&scene.times), finding.next_step().0);
            ui.copy_text(format!("{when}: {}\nNext: {next}\n{}\n{facts}", finding.headline, finding.summary));
        }
        save_page_ui(ui, scene, &finding);
    });
    heading_ui(ui, scene, &finding, 14.0);
    chart_ui(ui, scene, &finding, 64.0);
    next_step_ui(ui, &finding);
    evidence_ui(ui, &finding);
    ui.separator();
    scene.focus.finding.take_if(|_| is_closed);
}

/// Lists the findings that went on in the selection, or else the gravest of all. A click opens one.
pub(super) fn list_ui(ui: &mut Ui, scene: &mut Scene<'_>) {
    let Some(mut all) = scene.analysis.map(|analysis| analysis.by_severity()) else { return };
    let (open, span_ns) = (scene.focus.finding.as_ref(), scene.focus.span_ns.as_ref());
    let is_open = |finding: &Finding| {
        open.is_some_and(|it| (it.kind, it.span_ns.start()) == (finding.kind, finding.span_ns.start()))
    };
    all.retain(|finding| !is_open(finding) && span_ns.is_none_or(|span_ns| finding.touches(span_ns)));
    if all.is_empty() {
        return;
    }
    let heading = match (open, span_ns) {
        (Some(_), Some(_)) => "Also in this span",
        (None, Some(_)) => "Findings in the selection",
        (_, None) => "Findings",
    };
    widgets::section_ui(ui, heading, |ui| {
        if all.len() > MAX_LISTED && widgets::quiet_button(ui, &format!("{} more", all.len() - MAX_LISTED)).clicked() {
            scene.requests.push(Request::Show(Page::Findings));
        }
    });
    for (index, finding) in all.into_iter().take(MAX_LISTED).enumerate() {
        let card = theme::card(scene.palette.background).inner_margin(egui::Margin::symmetric(10, 6)).show(ui, |ui| {
            ui.set_width(ui.available_width());
            ui.spacing_mut().item_spacing.y = 2.0;
            heading_ui(ui, scene, finding, 12.0);
        });
        let response = ui.interact(card.response.rect, ui.make_persistent_id(("finding", index)), Sense::click());
        if card_frame_ui(ui, scene, finding, response) {
            scene.show_finding(finding);
        }
    }
    ui.separator();
}

/// Marks a card with its finding's colour, and as something to click. Returns whether it was clicked.
pub(crate) fn card_frame_ui(ui: &Ui, scene: &Scene<'_>, finding: &Finding, response: egui::Response) -> bool {
    let (rect, palette) = (response.rect, scene.palette);
    widgets::describe(&response, || format!("Finding: {}", finding.kind.title));
    ui.painter().rect_filled(rect.with_max_x(rect.left() + 3.0), 2, palette.severity_fill(finding.kind.severity));
    if response.hovered() || response.has_focus() {
        ui.painter().rect_stroke(rect, theme::RADIUS, egui::Stroke::new(1.0, palette.accent), egui::StrokeKind::Inside);
    }
    response.on_hover_cursor(egui::CursorIcon::PointingHand).clicked()
}
