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
