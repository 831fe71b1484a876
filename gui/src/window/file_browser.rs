//! Our own file dialog: type a path, or click through directories.

use std::path::{Path, PathBuf};

use egui::{Id, Key, Modal, ScrollArea, TextEdit, Ui};
use tegralens_protocol::text::printable;

use super::file_dialog::{Outcome, Wanted};
use super::{theme, widgets};
use crate::draft::Existing;

/// Of a larger directory only so many entries are listed; a path can always be typed.
const MAX_ENTRIES: usize = 2000;

pub(super) struct FileBrowser {
    wanted: Wanted,
    typed: String,
    /// Labels and paths: the parent, the files of the wanted kind, the directories.
    entries: Vec<(String, PathBuf)>,
}

impl FileBrowser {
    pub(super) fn new(wanted: Wanted) -> Self {
        let paths = std::fs::read_dir(&wanted.directory).into_iter().flatten().flatten().map(|entry| entry.path());
        let entries = paths.filter_map(|path| {
            let (name, is_directory) = (printable(&path.file_name()?.to_string_lossy()), path.is_dir());
            let is_wanted =
                is_directory || path.extension().is_some_and(|it| wanted.extensions().iter().any(|known| it == *known));
            (!name.starts_with('.') && is_wanted).then_some((is_directory, name, path))
        });
        let mut entries: Vec<_> = entries.take(MAX_ENTRIES).collect();
        entries.sort();
        let parent = wanted.directory.parent().map(|parent| (true, "..".to_owned(), parent.to_owned()));
        let labelled = parent.into_iter().chain(entries);
        let entries =
            labelled.map(|(is_directory, name, path)| (if is_directory { name + "/" } else { name }, path)).collect();
        let name = wanted.stem.as_ref().map(|stem| format!("{stem}.{}", wanted.extension)).unwrap_or_default();
        Self { typed: wanted.directory.join(name).display().to_string(), entries, wanted }
    }

    pub(super) fn ui(&mut self, ui: &Ui) -> Option<Outcome> {
        let modal = Modal::new(Id::unique("file")).frame(theme::dialog(ui)).show(ui, |ui| self.content_ui(ui));
        let is_dismissed = modal.should_close();
        match modal.inner {
            Some(Outcome::Chosen(directory, _)) if directory.is_dir() => {
                *self = Self::new(Wanted { directory, ..self.wanted.clone() });
                None
            }
            Some(Outcome::Chosen(path, existing)) => Some(self.wanted.completed(&path, existing)),
            outcome => outcome.or(is_dismissed.then_some(Outcome::Cancelled)),
        }
    }

    fn content_ui(&mut self, ui: &mut Ui) -> Option<Outcome> {
        let (mut outcome, saves) = (None, self.wanted.stem.is_some());
        ui.set_width(520.0);
        ui.label(widgets::title(ui, self.wanted.title));
        let field =
            ui.add(TextEdit::singleline(&mut self.typed).margin(egui::vec2(8.0, 5.0)).desired_width(f32::INFINITY));
        let is_entered = field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter));
        if ui.memory(|memory| memory.focused().is_none()) {
            field.request_focus();
        }
        ScrollArea::vertical().max_height(260.0).min_scrolled_height(260.0).auto_shrink(false).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 0.0;
            ui.with_layout(egui::Layout::top_down_justified(egui::Align::Min), |ui| {
                for (label, path) in
                    self.entries.iter().filter(|(label, _)| ui.selectable_label(false, label).clicked())
                {
                    if saves && !label.ends_with('/') {
                        self.typed = path.display().to_string();
                    } else {
                        outcome = Some(Outcome::Chosen(path.clone(), Existing::Keep));
                    }
                }
            });
        });
        let path = self.wanted.directory.join(Path::new(self.typed.trim()));
        let replaces = saves && path.is_file();
        ui.horizontal(|ui| {
            let is_entered = is_entered && !replaces;
            if ui
                .button(if replaces {
                    "Replace the file"
                } else if saves {
                    "Save here"
                } else {
                    "Open"
                })
                .clicked()
                || is_entered
            {
                outcome = Some(Outcome::Chosen(path, if replaces { Existing::Replace } else { Existing::Keep }));
            }
            if ui.button("Cancel").clicked() {
                outcome = Some(Outcome::Cancelled);
            }
            ui.weak(if replaces {
                "A file has this name already."
            } else if saves {
                ""
            } else {
                "Or drop a file on the window."
            });
        });
        outcome
    }
}
