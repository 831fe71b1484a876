//! Asks for a file with the system's dialog, or with our own where the system has none.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use egui::{Id, Modal, Ui};

use super::file_browser::FileBrowser;
use super::theme;
use crate::draft::Existing;

/// rfd answers a missing dialog as it does a cancelled one, but no person cancels this fast.
const LEAST_TIME_TO_CANCEL: Duration = Duration::from_millis(400);

#[derive(Clone)]
pub(super) struct Wanted {
    pub(super) title: &'static str,
    pub(super) extension: &'static str,
    pub(super) directory: PathBuf,
    /// Suggested for a file that is to be written.
    pub(super) stem: Option<String>,
}

impl Wanted {
    /// Of the files that are listed.
    pub(super) fn extensions(&self) -> &[&'static str] {
        if self.stem.is_some() { std::slice::from_ref(&self.extension) } else { &crate::source::EXTENSIONS }
    }

    /// Adds the extension to a name for saving that lacks it. Nobody has agreed to replace a file of that new name.
    pub(super) fn completed(&self, path: &Path, existing: Existing) -> Outcome {
        if self.stem.is_none() || path.extension().is_some_and(|it| it.eq_ignore_ascii_case(self.extension)) {
            Outcome::Chosen(path.to_owned(), existing)
        } else {
            Outcome::Chosen(path.with_added_extension(self.extension), Existing::Keep)
        }
    }
}

pub(super) enum Outcome {
    Chosen(PathBuf, Existing),
    Cancelled,
}

pub(super) enum FileDialog {
    /// With the choice, and how long it took.
    System(Wanted, Receiver<(Option<PathBuf>, Duration)>),
    Own(FileBrowser),
}

impl FileDialog {
    pub(super) fn new(context: &egui::Context, wanted: Wanted, tries_system: bool) -> Self {
        if !tries_system {
            return Self::Own(FileBrowser::new(wanted));
        }
        let dialog = rfd::AsyncFileDialog::new().set_title(wanted.title).set_directory(&wanted.directory);
        let dialog = dialog.add_filter(format!("*.{}", wanted.extensions().join(", *.")), wanted.extensions());
        let (started, context, (sender, answer)) = (Instant::now(), context.clone(), mpsc::channel());
        // Made on this thread, as macOS demands, and awaited on another, so that the plots keep moving.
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

    pub(super) fn ui(&mut self, ui: &Ui) -> Option<Outcome> {
        let (wanted, answer) = match self {
            Self::Own(browser) => return browser.ui(ui),
            Self::System(wanted, answer) => (wanted, answer.try_recv()),
        };
        let wants_own = match answer {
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
        if wants_own {
            *self = Self::Own(FileBrowser::new(wanted.clone()));
            ui.request_repaint();
        }
        None
    }
}
