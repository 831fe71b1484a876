//! Chooses a recording: type a path, or click through directories.

use std::path::{Path, PathBuf};

use egui::{Id, Key, Modal, ScrollArea, TextEdit, Ui};
use tegralens_protocol::text::printable;

use super::theme;

/// Of a larger directory only so many entries are listed; a path can always be typed.
const MAX_ENTRIES: usize = 2000;

pub(super) enum Outcome {
    Chosen(PathBuf),
    Cancelled,
}

pub(super) struct OpenDialog {
    typed: String,
    /// Labels and paths: the parent, the recordings, the directories.
    entries: Vec<(String, PathBuf)>,
}

impl OpenDialog {
    pub(super) fn new(directory: &Path) -> Self {
        let paths = std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
        let entries = paths.filter_map(|path| {
            let name = printable(&path.file_name()?.to_string_lossy());
            let is_directory = path.is_dir();
            (!name.starts_with('.') && (is_directory || name.ends_with(".mcap"))).then_some((is_directory, name, path))
        });
        let mut entries: Vec<_> = entries.take(MAX_ENTRIES).collect();
        entries.sort();
        let parent = directory.parent().map(|parent| (true, "..".to_owned(), parent.to_owned()));
        let labelled = parent
            .into_iter()
            .chain(entries)
            .map(|(is_directory, name, path)| (if is_directory { name + "/" } else { name }, path));
        Self { typed: directory.join("").display().to_string(), entries: labelled.collect() }
    }

    pub(super) fn ui(&mut self, ui: &Ui) -> Option<Outcome> {
        let modal = Modal::new(Id::unique("open"))
            .frame(theme::card(theme::PANEL).inner_margin(16))
            .show(ui, |ui| self.content_ui(ui));
        let is_dismissed = modal.should_close();
        match modal.inner {
            Some(Outcome::Chosen(path)) if path.is_dir() => {
                *self = Self::new(&path);
                None
            }
            outcome => outcome.or(is_dismissed.then_some(Outcome::Cancelled)),
        }
    }

    fn content_ui(&mut self, ui: &mut Ui) -> Option<Outcome> {
        let mut outcome = None;
        ui.set_width(520.0);
        ui.strong("Open a recording");
        let field =
            ui.add(TextEdit::singleline(&mut self.typed).margin(egui::vec2(8.0, 5.0)).desired_width(f32::INFINITY));
        ScrollArea::vertical().max_height(280.0).min_scrolled_height(280.0).auto_shrink(false).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 0.0;
            ui.with_layout(egui::Layout::top_down_justified(egui::Align::Min), |ui| {
                for (label, path) in &self.entries {
                    if ui.selectable_label(false, label).clicked() {
                        outcome = Some(Outcome::Chosen(path.clone()));
                    }
                }
            });
        });
        ui.horizontal(|ui| {
            if ui.button("Open").clicked() || field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter)) {
                outcome = Some(Outcome::Chosen(self.typed.trim().into()));
            }
            if ui.button("Cancel").clicked() {
                outcome = Some(Outcome::Cancelled);
            }
            ui.weak("Or drop a file on the window.");
        });
        outcome
    }
}
