//! What the window remembers from one start to the next, in `window.json` beside the boards.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tegralens_client::atomic_file::{self, Existing};

use crate::commands::window_arguments::{Page, Theme};

const FORMAT: u32 = 1;
const MAX_RECENT_FILES: usize = 8;

/// The agent takes 16 viewers, and a sidebar has no room for more tiles.
const MAX_OPEN_BOARDS: usize = 32;
const MAX_TRACKS: usize = 64;

/// The settings of the window. Sizes are in points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    format: u32,
    pub(crate) theme: Theme,
    pub(crate) view: Page,
    pub(crate) window_size: [u16; 2],
    pub(crate) shows_sidebar: bool,
    pub(crate) shows_inspector: bool,
    /// Whether times count from the start, in place of the time of day.
    pub(crate) counts_seconds: bool,
    pub(crate) inspector_width: u16,
    /// The height of the tables. Until the user drags it, it follows the window's height.
    pub(crate) tables_height: Option<u16>,
    /// The keys of the tracks, from the top, for each view that the user has changed.
    pub(crate) tracks: BTreeMap<Page, Vec<String>>,
    /// The files that were opened last, the newest first.
    pub(crate) recent_files: Vec<PathBuf>,
    /// Remembered boards, which open again when nothing else is named.
    pub(crate) open_boards: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            format: FORMAT,
            theme: Theme::default(),
            view: Page::default(),
            window_size: [1440, 860],
            shows_sidebar: true,
            shows_inspector: true,
            counts_seconds: false,
            inspector_width: 320,
            tables_height: None,
            tracks: BTreeMap::new(),
            recent_files: Vec::new(),
            open_boards: Vec::new(),
        }
    }
}

fn file_in(directory: &Path) -> PathBuf {
    directory.join("window.json")
}

impl Settings {
    /// Reads the settings. After an error, the caller must leave the file alone.
    pub(crate) fn load(directory: &Path) -> anyhow::Result<Self> {
        let file = file_in(directory);
        let read = || {
            let text = match std::fs::read_to_string(&file) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
                text => text?,
            };
            let settings: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            ensure!(settings.format == FORMAT, "it comes from a later release");
            Ok(settings)
        };
        let mut settings = read().map_err(|error| {
            anyhow!("cannot read {} ({error}), so the layout is not remembered. Mend it or delete it", file.display())
        })?;
        settings.recent_files.truncate(MAX_RECENT_FILES);
        settings.open_boards.truncate(MAX_OPEN_BOARDS);
        settings.tracks.values_mut().for_each(|keys| keys.truncate(MAX_TRACKS));
        Ok(settings)
    }

    pub(crate) fn save(&self, directory: &Path) -> anyhow::Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        let write = || {
            std::fs::create_dir_all(directory)?;
            atomic_file::write(&file_in(directory), Existing::Replace, false, |mut file| {
                Ok(file.write_all(text.as_bytes())?)
            })
        };
        write().with_context(|| format!("cannot remember the layout in {}", directory.display()))
    }

    pub(crate) fn note_file(&mut self, path: &Path) {
        // A path that is not Unicode is not remembered, since JSON cannot hold it.
        if let Some(path) = std::path::absolute(path).ok().filter(|path| path.to_str().is_some()) {
            self.recent_files.retain(|known| *known != path);
            self.recent_files.insert(0, path);
            self.recent_files.truncate(MAX_RECENT_FILES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/golden/1");
        let saved = serde_json::to_value(Settings::load(&golden).unwrap()).unwrap();
        let stored: serde_json::Value = serde_json::from_slice(&std::fs::read(file_in(&golden)).unwrap()).unwrap();
        assert!(stored.as_object().unwrap().iter().all(|(key, value)| saved[key] == *value));
    }
}
