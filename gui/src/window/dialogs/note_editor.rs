//! The dialog in which a note is written, changed or removed.

use egui::{Id, Key, Modal, TextEdit, Ui};
use tegralens_model::store::MAX_NOTE_BYTES;

use crate::window::drawing::{theme, widgets};

pub(crate) struct NoteEditor {
    pub(crate) time_ns: i64,
    heading: String,
    text: String,
    is_new: bool,
    /// Where the note will be kept.
    fate: &'static str,
}

pub(crate) enum Outcome {
    /// The note's new text. An empty text removes the note.
    Done(String),
    Cancelled,
}

impl NoteEditor {
    pub(crate) fn new(time_ns: i64, time: &str, text: Option<&String>, fate: &'static str) -> Self {
        Self {
            time_ns,
            heading: format!("Note at {time}"),
            text: text.cloned().unwrap_or_default(),
            is_new: text.is_none(),
            fate,
        }
    }

    pub(crate) fn ui(&mut self, ui: &Ui) -> Option<Outcome> {
        let modal = Modal::new(Id::unique("note")).frame(theme::dialog(ui)).show(ui, |ui| {
            ui.set_width(420.0);
            ui.label(widgets::title(ui, &self.heading));
            // A character takes up to four bytes.
            let field =
                TextEdit::singleline(&mut self.text).hint_text("What happened here?").char_limit(MAX_NOTE_BYTES / 4);
            let field = ui.add(field.margin(egui::vec2(8.0, 5.0)).desired_width(f32::INFINITY));
            let is_entered = field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter));
            if ui.memory(|memory| memory.focused().is_none()) {
                field.request_focus();
            }
            ui.weak(self.fate);
            ui.horizontal(|ui| {
                let is_done = ui.button("Pin the note").clicked() || is_entered;
                let is_removed = !self.is_new && ui.button("Remove").clicked();
                let text = if is_removed { "" } else { self.text.trim() };
                let cancelled = ui.button("Cancel").clicked().then_some(Outcome::Cancelled);
                (is_done || is_removed).then(|| Outcome::Done(text.to_owned())).or(cancelled)
            })
        });
        let is_dismissed = modal.should_close();
        modal.inner.inner.or(is_dismissed.then_some(Outcome::Cancelled))
    }
}
