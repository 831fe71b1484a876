//! Holds the settings, and writes them a moment after they have changed.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::window::settings::Settings;

/// Resizing a panel or the window changes the settings in every repaint, so writing waits this long.
const DELAY: Duration = Duration::from_secs(1);

/// The settings and their file. Dropping it writes what is left.
pub(crate) struct SettingsSaver {
    pub(crate) settings: Settings,
    written: Settings,
    /// Where to write, or `None` if nothing is to be written.
    directory: Option<PathBuf>,
    changed: Option<Instant>,
}

impl SettingsSaver {
    /// Loads the settings. A file that cannot be read is left as it is, and the error is returned.
    pub(crate) fn load(directory: Option<PathBuf>) -> (Self, Option<anyhow::Error>) {
        let (settings, error) = match directory.as_deref().map(Settings::load).transpose() {
            Ok(settings) => (settings.unwrap_or_default(), None),
            Err(error) => (Settings::default(), Some(error)),
        };
        let directory = directory.filter(|_| error.is_none());
        (Self { written: settings.clone(), settings, directory, changed: None }, error)
    }

    pub(crate) fn stop_writing(&mut self) {
        self.directory = None;
    }

    /// Writes the settings if that is due. The app calls it in each repaint.
    pub(crate) fn step(&mut self, context: &egui::Context) -> anyhow::Result<()> {
        if self.settings != self.written {
            match DELAY.checked_sub(self.changed.get_or_insert_with(Instant::now).elapsed()) {
                Some(left) => context.request_repaint_after(left),
                None => return self.write(),
            }
        }
        Ok(())
    }

    /// Writes the settings. After one failure it tries no more, so that the user is told once.
    fn write(&mut self) -> anyhow::Result<()> {
        (self.written, self.changed) = (self.settings.clone(), None);
        let outcome = self.directory.as_deref().map_or(Ok(()), |directory| self.settings.save(directory));
        outcome.inspect_err(|_| self.stop_writing())
    }
}

impl Drop for SettingsSaver {
    fn drop(&mut self) {
        if self.settings != self.written
            && let Err(error) = self.write()
        {
            log::warn!("{error:#}");
        }
    }
}
