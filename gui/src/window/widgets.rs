//! Small parts that several views share.

use egui::{Color32, FontId, Painter, Pos2, RichText, Ui};

use super::theme;

/// A tinted box with a message, and whatever `extra_ui` adds after it.
pub(super) fn notice_ui(ui: &mut Ui, color: Color32, message: &str, extra_ui: impl FnOnce(&mut Ui)) {
    theme::card(color.gamma_multiply(0.12)).show(ui, |ui| {
        ui.set_width(ui.available_width());
        ui.horizontal_wrapped(|ui| {
            ui.label(RichText::new(sentence(message)).color(color));
            extra_ui(ui);
        });
    });
}

/// Errors are worded to follow `tegralens: `, and here they stand alone.
pub(super) fn sentence(message: &str) -> String {
    let mut text = tegralens_protocol::text::printable(message);
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if !text.ends_with('.') {
        text.push('.');
    }
    text
}

/// A title, a large figure to its right, and a note below them.
pub(super) fn headline_ui(ui: &mut Ui, title: &str, figure: RichText, note: &str) {
    ui.horizontal(|ui| {
        ui.strong(title);
        ui.with_layout(egui::Layout::right_to_left(egui::Align::Center), |ui| {
            ui.add(egui::Label::new(figure.font(theme::HEADLINE)).truncate())
        });
    });
    if !note.is_empty() {
        ui.add_space(-4.0);
        ui.label(RichText::new(note).small().weak());
    }
    ui.add_space(2.0);
}

/// The panel below the tracks, which keeps its height from page to page.
pub(super) fn tables_panel(ui: &Ui) -> egui::Panel {
    egui::Panel::bottom("tables").resizable(true).default_size(0.3 * ui.available_height()).min_size(90.0)
}

pub(super) fn command_ui(ui: &mut Ui, command: &str) {
    ui.label(RichText::new(command).monospace().color(theme::TEXT_STRONG));
    if ui.small_button("Copy").clicked() {
        ui.copy_text(command.to_owned());
    }
}

/// Paints one line from `left_center` on, with an ellipsis where it would pass `width`.
pub(super) fn paint_line(painter: &Painter, left_center: Pos2, width: f32, text: &str, font: FontId, color: Color32) {
    // Far more than fits: it spares the layout of a name of kilobytes.
    let text = tegralens_protocol::text::printable(tegralens_protocol::text::cut(text, width as usize));
    let mut job = egui::text::LayoutJob::simple_singleline(text, font, color);
    job.wrap = egui::text::TextWrapping::truncate_at_width(width);
    let galley = painter.layout_job(job);
    painter.galley(left_center - egui::vec2(0.0, galley.size().y / 2.0), galley, color);
}

/// `1234567` as `1,234,567`.
pub(super) fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}
