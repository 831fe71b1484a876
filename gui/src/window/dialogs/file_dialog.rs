//! Asks for a file with the system's dialog. Where the system has none, the user types a path.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use egui::{Id, Key, Modal, TextEdit, Ui};
use tegralens_client::atomic_file::Existing;

use crate::window::drawing::{theme, widgets};

/// rfd answers a missing dialog as it does a cancelled one, but no person cancels this fast.
const LEAST_TIME_TO_CANCEL: Duration = Duration::from_millis(400);

const NO_DIALOG: &str = "This desktop has no file dialog. To get one, install xdg-desktop-portal-gtk or zenity. \
                         Until then, type a path, or drop a file on the window to open it.";

#[derive(Clone)]
pub(crate) struct FileRequest {
    pub(crate) title: &'static str,
    pub(crate) extension: &'static str,
    pub(crate) directory: PathBuf,
    /// The name that is suggested for a file that is to be written.
    pub(crate) stem: Option<String>,
}

impl FileRequest {
    /// The extensions of the files that are listed.
    pub(crate) fn extensions(&self) -> &[&'static str] {
        if self.stem.is_some() { std::slice::from_ref(&self.extension) } else { &tegralens_client::source::EXTENSIONS }
    }

    /// Adds the extension to a name for saving that lacks it. Nobody has agreed to replace a file of that new name.
    pub(crate) fn completed(&self, path: &Path, existing: Existing) -> Outcome {
        if self.stem.is_none() || path.extension().is_some_and(|it| it.eq_ignore_ascii_case(self.extension)) {
            Outcome::Chosen(path.to_owned(), existing)
        } else {
            Outcome::Chosen(path.with_added_extension(self.extension), Existing::Keep)
        }
    }
}

pub(crate) enum Outcome {
    Chosen(PathBuf, Existing),
    Cancelled,
}

pub(crate) enum FileDialog {
    /// The system's dialog, which answers with the choice and how long it took.
    System(FileRequest, Receiver<(Option<PathBuf>, Duration)>),
    /// A field for a path, where the system has no dialog.
    Typed(FileRequest, String),
}

impl FileDialog {
    fn typed(wanted: FileRequest) -> Self {
        let name = wanted.stem.as_ref().map(|stem| format!("{stem}.{}", wanted.extension)).unwrap_or_default();
        let typed = wanted.directory.join(name).display().to_string();
        Self::Typed(wanted, typed)
    }

    pub(crate) fn new(context: &egui::Context, wanted: FileRequest, tries_system: bool) -> Self {
        if !tries_system {
            return Self::typed(wanted);
        }
        let dialog = rfd::AsyncFileDialog::new().set_title(wanted.title).set_directory(&wanted.directory);
        let dialog = dialog.add_filter(format!("*.{}", wanted.extensions().join(", *.")), wanted.extensions());
        let (started, context, (sender, answer)) = (Instant::now(), context.clone(), mpsc::channel());
        // The dialog is made on this thread, as macOS demands, and awaited on another, so that the plots keep moving.
        let choice: std::pin::Pin<Box<dyn Future<Output = _> + Send>> = match &wanted.stem {
            Some(stem) => Box::pin(dialog.set_file_name(format!("{stem}.{}", wanted.extension)).save_file()),
            None => Box::pin(dialog.add_filter("All files", &["*"]).pick_file()),
        };
        std::thread::spawn(move || {
            drop(sender.send((pollster::block_on(choice).map(PathBuf::from), started.elapsed())));
            context.request_repaint();
        });
        Self::System(wanted, answer)
    }

    pub(crate) fn ui(&mut self, ui: &Ui) -> Option<Outcome> {
        let (wanted, answer) = match self {
            Self::Typed(wanted, typed) => return typed_path_ui(ui, wanted, typed),
            Self::System(wanted, answer) => (wanted, answer.try_recv()),
        };
        let has_no_dialog = match answer {
            Ok((Some(path), _)) => return Some(wanted.completed(&path, Existing::Replace)),
            Ok((None, taken)) if taken >= LEAST_TIME_TO_CANCEL => return Some(Outcome::Cancelled),
            Err(mpsc::TryRecvError::Empty) => {
                let modal = Modal::new(Id::unique("system dialog")).frame(theme::dialog(ui)).show(ui, |ui| {
                    ui.label("Choose the file in the system's dialog.");
                    ui.button("I see no dialog").clicked()
                });
                modal.inner
            }
            _ => true,
        };
        if has_no_dialog {
            *self = Self::typed(wanted.clone());
            ui.request_repaint();
        }
        None
    }
}

fn typed_path_ui(ui: &Ui, wanted: &FileRequest, typed: &mut String) -> Option<Outcome> {
    let modal = Modal::new(Id::unique("file")).frame(theme::dialog(ui)).show(ui, |ui| {
        ui.set_width(520.0);
        ui.label(widgets::title(ui, wanted.title));
        ui.weak(NO_DIALOG);
        let field = ui.add(TextEdit::singleline(typed).margin(egui::vec2(8.0, 5.0)).desired_width(f32::INFINITY));
        let is_entered = field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter));
        if ui.memory(|memory| memory.focused().is_none()) {
            field.request_focus();
        }
        ui.horizontal(|ui| buttons_ui(ui, wanted, &wanted.directory.join(typed.trim()), is_entered)).inner
    });
    let is_dismissed = modal.should_close();
    modal.inner.or(is_dismissed.then_some(Outcome::Cancelled))
}

fn buttons_ui(ui: &mut Ui, wanted: &FileRequest, path: &Path, is_entered: bool) -> Option<Outcome> {
    let (label, hint, existing) = match wanted.stem {
        Some(_) if path.is_file() => ("Replace the file", "A file has this name already.", Existing::Replace),
        Some(_) => ("Save here", "", Existing::Keep),
        None => ("Open", "", Existing::Keep),
    };
    let is_file_name = !path.is_dir();
    let is_clicked = ui.add_enabled(is_file_name, egui::Button::new(label)).clicked();
    let is_cancelled = ui.button("Cancel").clicked();
    ui.weak(if is_file_name { hint } else { "Add the file's name." });
    // Enter alone never replaces a file.
    if is_clicked || is_entered && is_file_name && existing == Existing::Keep {
        return Some(wanted.completed(path, existing));
    }
    is_cancelled.then_some(Outcome::Cancelled)
}
