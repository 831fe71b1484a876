//! Bounded reads of procfs and sysfs, with each failure as a gap.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tegralens_protocol::{Gap, GapCause, text};

/// `/proc/stat` on a large server, the longest file read, takes some tens of KiB.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) fn gap_from_io(path: &Path, error: &io::Error) -> Gap {
    let path = path.display();
    match error.kind() {
        ErrorKind::NotFound => Gap::new(GapCause::NotOnBoard, format!("there is no {path}")),
        ErrorKind::PermissionDenied => {
            Gap::new(GapCause::NeedsRoot, format!("{path} is closed to this user; start the agent with sudo"))
        }
        _ => Gap::new(GapCause::Failed, format!("cannot read {path}: {error}")),
    }
}

pub(super) fn garbled(path: &Path, wanted: &str) -> Gap {
    Gap::new(GapCause::Failed, format!("{} does not hold {wanted}", path.display()))
}

pub(super) fn read_text(path: &Path) -> Result<String, Gap> {
    open_and_read(path).map(|(_, text)| text)
}

fn open_and_read(path: &Path) -> Result<(File, String), Gap> {
    // A page at once: these files state no size, and each further read costs a system call.
    let mut bytes = Vec::with_capacity(4096);
    let file = File::open(path).and_then(|file| (&file).take(MAX_FILE_BYTES).read_to_end(&mut bytes).map(|_| file));
    Ok((file.map_err(|error| gap_from_io(path, &error))?, String::from_utf8_lossy(&bytes).into_owned()))
}

/// The files that one sensor reads on each tick, kept open: walking a path costs more than reading a small file.
///
/// Only for files that the kernel prints in one piece, as it does sysfs attributes, `meminfo` and `stat`.
#[derive(Default)]
pub(super) struct OpenFiles {
    files: HashMap<PathBuf, File>,
    buffer: Vec<u8>,
}

impl OpenFiles {
    pub(super) fn text(&mut self, path: &Path) -> Result<String, Gap> {
        // A device that has gone gives an error, and a file that was replaced has no links. Both are opened anew.
        if let Some(file) = self.files.get(path).filter(|file| file.metadata().is_ok_and(|file| file.nlink() > 0))
            && let Ok(read_bytes) = file.read_at(&mut self.buffer, 0)
            && read_bytes < self.buffer.len()
        {
            return Ok(String::from_utf8_lossy(&self.buffer[..read_bytes]).into_owned());
        }
        self.files.remove(path);
        let (file, text) = open_and_read(path)?;
        self.buffer.resize(self.buffer.len().max(2 * text.len() + 64), 0);
        self.files.insert(path.to_owned(), file);
        Ok(text)
    }

    /// A file's one number, from 0 to `max`.
    pub(super) fn number(&mut self, path: &Path, max: i64) -> Result<i64, Gap> {
        let number = self.text(path)?.trim().parse().ok().filter(|number| (0..=max).contains(number));
        number.ok_or_else(|| garbled(path, &format!("a number from 0 to {max}")))
    }
}

/// A file's first line, if it has any text.
pub(super) fn read_label(path: &Path) -> Option<String> {
    const MAX_LABEL_BYTES: usize = 200;
    let content = read_text(path).ok()?;
    let line = content.split(['\n', '\0']).next()?.trim();
    (!line.is_empty()).then(|| text::cut(line, MAX_LABEL_BYTES).to_owned())
}

/// The entries of a directory, in order. One that cannot be listed has none.
pub(super) fn entries(directory: &Path) -> Vec<(String, PathBuf)> {
    let listed = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        listed.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect();
    entries.sort();
    entries
}

/// The outcome of a search for files, made again now and then: drivers load late, and cores come and go.
pub(super) struct Search<T> {
    found: Option<(Instant, T)>,
}

impl<T> Search<T> {
    const LIFETIME: Duration = Duration::from_secs(2);

    pub(super) fn new() -> Self {
        Self { found: None }
    }

    pub(super) fn get(&mut self, search: impl FnOnce() -> T) -> &T {
        self.found.take_if(|(searched, _)| searched.elapsed() >= Self::LIFETIME);
        &self.found.get_or_insert_with(|| (Instant::now(), search())).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_file_is_followed_when_it_changes_grows_is_replaced_or_goes() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut files) = (directory.path().join("file"), OpenFiles::default());
        for (content, is_replaced) in
            [("12".into(), false), ("3".into(), false), ("4".repeat(9000), false), ("5".into(), true)]
        {
            if is_replaced {
                std::fs::remove_file(&path).unwrap();
            }
            std::fs::write(&path, &content).unwrap();
            assert_eq!(files.text(&path), Ok(content));
        }
        std::fs::remove_file(&path).unwrap();
        assert_eq!(files.text(&path).unwrap_err().cause, GapCause::NotOnBoard);
    }

    #[test]
    fn an_open_procfs_file_is_printed_anew() {
        let mut files = OpenFiles::default();
        let first = files.text(Path::new("/proc/uptime")).unwrap();
        std::thread::sleep(Duration::from_millis(30));
        assert_ne!(files.text(Path::new("/proc/uptime")).unwrap(), first);
    }
}
