//! Bounded reads of procfs and sysfs, with each failure as a gap.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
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
    // A page at once: these files state no size, and each further read costs a system call.
    let mut bytes = Vec::with_capacity(4096);
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| gap_from_io(path, &error))?;
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// A file's one number, from 0 to `max`.
pub(super) fn read_number(path: &Path, max: i64) -> Result<i64, Gap> {
    let number = read_text(path)?.trim().parse().ok().filter(|number| (0..=max).contains(number));
    number.ok_or_else(|| garbled(path, &format!("a number from 0 to {max}")))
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
