//! Small parts that several views share.

use std::sync::Arc;

use egui::{
    Align, Align2, Button, Color32, FontId, Galley, Label, Layout, Painter, Pos2, Rect, Response, RichText, Role,
    Sense, Stroke, StrokeKind, Ui, WidgetInfo, pos2, vec2,
};
use tegralens_common::text::{cut, printable, quantity};

use tegralens_model::output::shorten;

use super::theme;

pub(crate) use tegralens_common::text::{grouped, length};

/// A tinted box with a message, and whatever `extra_ui` adds after it.
pub(crate) fn notice_ui(ui: &mut Ui, color: Color32, message: &str, extra_ui: impl FnOnce(&mut Ui)) {
    theme::card(color.gamma_multiply(0.11)).inner_margin(egui::Margin::symmetric(10, 4)).show(ui, |ui| {
        ui.set_width(ui.available_width());
        ui.horizontal_wrapped(|ui| {
            ui.label(RichText::new(sentence(message)).color(color));
            extra_ui(ui);
        });
    });
}

/// Turns an error into a sentence. Errors are worded to follow `tegralens: `, and here they stand alone.
pub(crate) fn sentence(message: &str) -> String {
    let mut text = printable(message);
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if !text.ends_with(['.', '…']) {
        text.push('.');
    }
    text
}

pub(crate) fn title(ui: &Ui, text: impl Into<String>) -> RichText {
    RichText::new(text).font(theme::title_font()).color(theme::palette(ui).strong)
}

/// Lays out from the right, in the rest of a row.
pub(crate) fn right_ui<R>(ui: &mut Ui, content_ui: impl FnOnce(&mut Ui) -> R) -> R {
    ui.with_layout(Layout::right_to_left(Align::Center), content_ui).inner
}

/// Lays out from the left, in what a row from the right has left over.
pub(crate) fn left_ui<R>(ui: &mut Ui, content_ui: impl FnOnce(&mut Ui) -> R) -> R {
    ui.with_layout(Layout::left_to_right(Align::Center), content_ui).inner
}

/// A column in the middle of an otherwise empty view, with `top` of the height above it.
pub(crate) fn column_ui(ui: &mut Ui, top: f32, content_ui: impl FnOnce(&mut Ui)) {
    const WIDTH: f32 = 540.0;

    let free = ui.available_rect_before_wrap();
    let column =
        free.shrink2(vec2((free.width() - WIDTH).max(0.0) / 2.0, 0.0)).with_min_y(free.top() + top * free.height());
    ui.scope_builder(egui::UiBuilder::new().max_rect(column), |ui| {
        ui.spacing_mut().item_spacing.y = 10.0;
        content_ui(ui);
    });
}

/// The heading of a part of a side panel, with what `actions_ui` adds at its right.
pub(crate) fn section_ui(ui: &mut Ui, heading: &str, actions_ui: impl FnOnce(&mut Ui)) {
    ui.horizontal(|ui| {
        right_ui(ui, |ui| {
            actions_ui(ui);
            let text = RichText::new(heading).font(theme::title_font()).size(11.0).weak();
            left_ui(ui, |ui| ui.add(Label::new(text).truncate()));
        });
    });
}

/// A title, a large figure to its right, and a note below them.
pub(crate) fn headline_ui(ui: &mut Ui, heading: &str, figure: &str, color: Color32, note: &str) {
    ui.horizontal(|ui| {
        right_ui(ui, |ui| {
            ui.label(RichText::new(figure).font(theme::headline_font()).color(color));
            left_ui(ui, |ui| ui.add(Label::new(title(ui, heading)).truncate()));
        });
    });
    if !note.is_empty() {
        ui.add_space(-5.0);
        ui.label(RichText::new(note).small().weak());
    }
    ui.add_space(2.0);
}

/// A name at the left and its value at the right, in one low row.
pub(crate) fn fact_ui(ui: &mut Ui, name: &str, value: &str) {
    let palette = theme::palette(ui);
    let (rect, response) = ui.allocate_exact_size(vec2(ui.available_width(), 12.0), Sense::hover());
    describe(&response, || format!("{name} {value}"));
    let galley = line(ui.painter(), 0.7 * rect.width(), value, theme::TABLE, palette.text);
    let value_rect = Align2::RIGHT_CENTER.anchor_size(rect.right_center(), galley.size());
    ui.painter().galley(value_rect.min, galley, palette.text);
    paint_line(
        ui.painter(),
        rect.left_center(),
        value_rect.left() - rect.left() - 8.0,
        name,
        theme::TABLE,
        palette.weak,
    );
}

/// Names what was painted, for screen readers.
pub(crate) fn describe(response: &Response, text: impl Fn() -> String) {
    let kind = if response.sense.senses_click() { Role::Button } else { Role::Label };
    response.widget_info(|| WidgetInfo::labeled(kind, true, text()));
}

/// A button that shows its frame only under the pointer.
pub(crate) fn quiet_button(ui: &mut Ui, text: &str) -> Response {
    ui.add(Button::new(RichText::new(text).small().weak()).frame_when_inactive(false))
}

/// One of a row of tabs, underlined while it is the current one.
pub(crate) fn tab_ui(ui: &mut Ui, is_current: bool, label: &str) -> Response {
    let palette = theme::palette(ui);
    let galley = ui.painter().layout_no_wrap(label.to_owned(), theme::title_font(), Color32::PLACEHOLDER);
    let (rect, response) = ui.allocate_exact_size(vec2(galley.size().x + 10.0, 24.0), Sense::click());
    response.widget_info(|| WidgetInfo::selected(Role::Tab, true, is_current, label));
    let color = if is_current || response.hovered() || response.has_focus() { palette.strong } else { palette.weak };
    ui.painter().galley(rect.center() - galley.size() / 2.0, galley, color);
    if is_current {
        ui.painter().rect_filled(rect.with_min_y(rect.bottom() - 2.0).translate(vec2(0.0, 3.0)), 1, palette.accent);
    }
    response
}

#[derive(Clone, Copy)]
pub(crate) enum Icon {
    Sidebar,
    Inspector,
    Theme,
    Help,
    Close,
    Up,
    Down,
}

/// A button whose icon is drawn with lines, which stay sharp at any scale.
pub(crate) fn icon_button(ui: &mut Ui, icon: Icon, label: &str) -> Response {
    let palette = theme::palette(ui);
    let (rect, response) = ui.allocate_exact_size(vec2(24.0, ui.spacing().interact_size.y), Sense::click());
    describe(&response, || label.to_owned());
    let (painter, center) = (ui.painter(), rect.center());
    let is_lit = response.hovered() || response.has_focus();
    if is_lit {
        painter.rect_filled(rect, theme::RADIUS, palette.hovered);
    }
    let stroke = Stroke::new(1.3, if is_lit { palette.strong } else { palette.weak });
    let path = |points: &[(f32, f32)]| painter.line(points.iter().map(|&(x, y)| center + vec2(x, y)).collect(), stroke);
    match icon {
        Icon::Sidebar | Icon::Inspector => {
            let x = if matches!(icon, Icon::Sidebar) { -2.5 } else { 2.5 };
            painter.rect_stroke(Rect::from_center_size(center, vec2(16.0, 12.0)), 3, stroke, StrokeKind::Inside);
            path(&[(x, -5.0), (x, 5.0)]);
        }
        Icon::Theme => {
            painter.circle_stroke(center, 6.0, stroke);
            painter.with_clip_rect(rect.with_min_x(center.x)).circle_filled(center, 6.0, stroke.color);
        }
        Icon::Help => drop(painter.text(
            center,
            Align2::CENTER_CENTER,
            "?",
            FontId { size: 15.0, ..theme::title_font() },
            stroke.color,
        )),
        Icon::Close => drop([path(&[(-3.5, -3.5), (3.5, 3.5)]), path(&[(-3.5, 3.5), (3.5, -3.5)])]),
        Icon::Up => drop(path(&[(-4.0, 2.0), (0.0, -2.0), (4.0, 2.0)])),
        Icon::Down => drop(path(&[(-4.0, -2.0), (0.0, 2.0), (4.0, -2.0)])),
    }
    response.on_hover_text(label)
}

/// A command in a box, ready to copy.
pub(crate) fn command_ui(ui: &mut Ui, command: &str) {
    let palette = theme::palette(ui);
    let margin = egui::Margin { left: 9, right: 3, top: 3, bottom: 3 };
    theme::card(palette.background).stroke(Stroke::new(1.0, palette.border)).inner_margin(margin).show(ui, |ui| {
        ui.horizontal(|ui| {
            ui.set_max_width(ui.available_width().min(520.0));
            right_ui(ui, |ui| {
                if ui.button("Copy").clicked() {
                    ui.copy_text(command.to_owned());
                }
                left_ui(ui, |ui| ui.add(Label::new(RichText::new(command).monospace().color(palette.strong)).wrap()));
            });
        });
    });
}

/// A thin bar that is filled to `fraction`.
pub(crate) fn paint_meter(painter: &Painter, rect: Rect, fraction: f32, color: Color32) {
    painter.rect_filled(rect, 2, theme::palette(painter.ctx()).raised);
    painter.rect_filled(rect.with_max_x(rect.left() + fraction.clamp(0.0, 1.0) * rect.width()), 2, color);
}

pub(crate) fn meter_ui(ui: &mut Ui, width: f32, fraction: f32, color: Color32) {
    let (rect, _) = ui.allocate_exact_size(vec2(width, 4.0), Sense::hover());
    paint_meter(ui.painter(), rect, fraction, color);
}

/// One line, with an ellipsis where it would pass `width`.
pub(crate) fn line(painter: &Painter, width: f32, text: &str, font: FontId, color: Color32) -> Arc<Galley> {
    // The text is first cut to far more than fits, which saves laying out a name of kilobytes.
    let text = printable(cut(text, (width as usize).saturating_add(8)));
    let whole = painter.layout_no_wrap(text.clone(), font.clone(), color);
    if whole.size().x <= width {
        return whole;
    }
    let mut job = egui::text::LayoutJob::simple_singleline(text, font, color);
    // The width is rounded, so that a label whose room changes with a zoom is mostly found in egui's cache.
    job.wrap = egui::text::TextWrapping::truncate_at_width((width / 6.0).floor() * 6.0);
    painter.layout_job(job)
}

pub(crate) fn save_page_button(ui: &mut Ui) -> Response {
    ui.button("Save a page").on_hover_text("One HTML file to send, in the working directory")
}

/// Shortens a name to `width`, and keeps where it differs from its neighbours. Those are asked for only if it is too
/// wide.
pub(crate) fn fitted(
    painter: &Painter,
    width: f32,
    name: String,
    font: FontId,
    neighbours: impl FnOnce() -> Vec<String>,
) -> String {
    /// No font of the window has wider letters, and no name is shown with more.
    const WIDEST_LETTER: f32 = 12.0;
    const MAX_BYTES: usize = 400;

    let width_of = |text: &str| painter.layout_no_wrap(text.to_owned(), font.clone(), Color32::PLACEHOLDER).size().x;
    let name = cut(&name, MAX_BYTES);
    if name.len() as f32 * WIDEST_LETTER <= width || width_of(name) <= width {
        return name.to_owned();
    }
    let (neighbours, mut text) = (neighbours(), name.to_owned());
    // Letters differ in width, so the first guess may still be too wide.
    for _ in 0..3 {
        let chars = (text.chars().count() as f32 * width / width_of(&text)) as usize;
        text = shorten(name, neighbours.iter().map(|other| cut(other, MAX_BYTES)), chars.max(2));
        if width_of(&text) <= width {
            break;
        }
    }
    text
}

/// Paints a [`line()`] from `left_center` on, and returns where it ends.
pub(crate) fn paint_line(
    painter: &Painter,
    left_center: Pos2,
    width: f32,
    text: &str,
    font: FontId,
    color: Color32,
) -> f32 {
    let galley = line(painter, width, text, font, color);
    let right = left_center.x + galley.size().x;
    painter.galley(pos2(left_center.x, left_center.y - galley.size().y / 2.0), galley, color);
    right
}

pub(crate) fn quantity_or_dash(value: Option<f64>, unit: &str) -> String {
    value.map_or_else(|| "-".to_owned(), |value| quantity(value, unit))
}

pub(crate) fn marked(is_estimate: bool, figure: &str) -> String {
    format!("{}{figure}", if is_estimate && figure != "-" { "≈" } else { "" })
}
