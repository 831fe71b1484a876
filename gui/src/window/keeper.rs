//! Keeps the settings, and writes them a moment after they have changed.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tegralens_protocol::print_message;

use crate::settings::Settings;

/// A panel or the window that is being resized changes them in every frame.
const DELAY: Duration = Duration::from_secs(1);

/// Dropping it writes what is left.
pub(super) struct Keeper {
    pub(super) settings: Settings,
    written: Settings,
    /// `None` if nothing is to be written.
    directory: Option<PathBuf>,
    changed: Option<Instant>,
}

impl Keeper {
    /// Settings that cannot be read are left as they are, and the error is given.
    pub(super) fn load(directory: Option<PathBuf>) -> (Self, Option<anyhow::Error>) {
        let (settings, error) = match directory.as_deref().map(Settings::load).transpose() {
            Ok(settings) => (settings.unwrap_or_default(), None),
            Err(error) => (Settings::default(), Some(error)),
        };
        let directory = directory.filter(|_| error.is_none());
        (Self { written: settings.clone(), settings, directory, changed: None }, error)
    }

    pub(super) fn stop_writing(&mut self) {
        self.directory = None;
    }

    /// Call it each frame.
    pub(super) fn step(&mut self, context: &egui::Context) -> anyhow::Result<()> {
        if self.settings != self.written {
            match DELAY.checked_sub(self.changed.get_or_insert_with(Instant::now).elapsed()) {
                Some(left) => context.request_repaint_after(left),
                None => return self.write(),
            }
        }
        Ok(())
    }

    /// After one failure it tries no more, so that the user is told once.
    fn write(&mut self) -> anyhow::Result<()> {
        (self.written, self.changed) = (self.settings.clone(), None);
        let outcome = self.directory.as_deref().map_or(Ok(()), |directory| self.settings.save(directory));
        outcome.inspect_err(|_| self.stop_writing())
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if self.settings != self.written
            && let Err(error) = self.write()
        {
            print_message!("tegralens: {error:#}");
        }
    }
}
