//! Bounded reads of a board's files, with each failure as a gap. Paths are relative to the root.

mod hangs;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use tegralens_common::text;
use tegralens_protocol::{Gap, GapCause};

use super::lock::lock;

pub(crate) use hangs::{CallWatch, Hangs, NVML};

/// `/proc/stat` on a large server, the longest file that is sampled, takes some tens of KiB.
const MAX_FILE_BYTES: usize = 1 << 20;

const PAGE_BYTES: usize = 4096;

/// The kernel prints whole lines until a page is full, so a read that gives less than this has reached the end.
const FULL_READ_BYTES: usize = 3072;

/// All that was looked at: a file's bytes, or `None` for a directory.
pub(crate) type Journal = Mutex<BTreeMap<String, Option<Vec<u8>>>>;

/// What the sensors of one sampler have in common.
pub(crate) struct Root {
    directory: PathBuf,
    pub(crate) hangs: Hangs,
    pub(crate) journal: Option<Journal>,
    /// Whether the owner has asked for whole command lines.
    shows_arguments: bool,
}

impl Root {
    pub(crate) fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), hangs: Hangs::default(), journal: None, shows_arguments: false }
    }

    pub(crate) fn showing_arguments(self, shows_arguments: bool) -> Self {
        Self { shows_arguments, ..self }
    }

    pub(crate) fn with_journal(directory: &Path) -> Self {
        Self { journal: Some(Journal::default()), ..Self::new(directory) }
    }
}

/// One sensor's access to the board's files.
#[derive(Clone)]
pub(crate) struct Files {
    root: Arc<Root>,
    pub(crate) watch: Arc<CallWatch>,
}

impl Files {
    pub(crate) fn new(root: Arc<Root>) -> Self {
        Self { root, watch: Arc::default() }
    }

    pub(crate) fn on_disk(&self, path: &str) -> PathBuf {
        self.root.directory.join(path)
    }

    /// Runs a call that may block, so that the sampler can tell which one did.
    pub(crate) fn watched<T>(&self, path: &str, call: impl FnOnce() -> Result<T, Gap>) -> Result<T, Gap> {
        self.watch.around(&self.root.hangs, path, || self.inode(path), call)
    }

    pub(crate) fn inode(&self, path: &str) -> Option<u64> {
        self.on_disk(path).metadata().ok().map(|file| file.ino())
    }

    pub(crate) fn is_captured(&self) -> bool {
        self.root.journal.is_some()
    }

    pub(crate) fn shows_arguments(&self) -> bool {
        self.root.shows_arguments
    }

    /// Where a link points, unless it may not be read.
    pub(crate) fn link(&self, path: &str) -> Option<String> {
        let target = self.watched(path, || self.on_disk(path).read_link().map_err(|error| gap_from_io(path, &error)));
        // Linux adds this once a program's file has been replaced.
        Some(target.ok()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
    }

    /// Gives up on the call that this sensor is stuck in, unless too many are stuck already.
    pub(crate) fn abandon(&self, call: u64) -> bool {
        self.watch.abandon(&self.root.hangs, call)
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.watch.is_abandoned()
    }

    fn note(&self, path: &str, content: Option<&[u8]>) {
        if let Some(journal) = &self.root.journal {
            lock(journal).insert(path.to_owned(), content.map(<[u8]>::to_vec));
        }
    }

    fn open_and_read(&self, path: &str) -> Result<(File, Vec<u8>), Gap> {
        let open_and_read = || {
            let file = File::open(self.on_disk(path))?;
            let mut bytes = Vec::new();
            read_all(&mut bytes, |page, _| Ok(rustix::io::read(&file, page)?.0))?;
            Ok((file, bytes))
        };
        let (file, bytes) = self.watched(path, || open_and_read().map_err(|error| gap_from_io(path, &error)))?;
        self.note(path, Some(&bytes));
        Ok((file, bytes))
    }

    pub(crate) fn text(&self, path: &str) -> Result<String, Gap> {
        self.open_and_read(path).map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A file's first line, which must have some text.
    pub(crate) fn label(&self, path: &str) -> Result<String, Gap> {
        const MAX_LABEL_BYTES: usize = 200;
        let content = self.text(path)?;
        let line = content.split(['\n', '\0']).next().unwrap_or_default().trim();
        if line.is_empty() { Err(garbled(path, "any text")) } else { Ok(text::cut(line, MAX_LABEL_BYTES).to_owned()) }
    }

    /// The names in a directory, in order.
    pub(crate) fn list(&self, directory: &str) -> Result<Vec<String>, Gap> {
        let listing = std::fs::read_dir(self.on_disk(directory)).map_err(|error| gap_from_io(directory, &error))?;
        let mut names: Vec<_> = listing.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        // Shorter names come first, so that thermal_zone10 follows thermal_zone9.
        names.sort_unstable_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
        self.note(directory, None);
        Ok(names)
    }

    /// The paths in a directory whose names are wanted. One that cannot be listed has none.
    pub(crate) fn paths_in(&self, directory: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let names = self.list(directory).unwrap_or_default().into_iter().filter(|name| is_wanted(name));
        names.map(|name| format!("{directory}/{name}")).collect()
    }

    /// Returns the file at `path`, if it exists. Behind a closed directory, such as debugfs, nobody can tell.
    pub(crate) fn find(&self, path: &str) -> Result<SensorFile, Gap> {
        let metadata = self.on_disk(path).metadata().map_err(|error| gap_from_io(path, &error))?;
        if let Some(journal) = &self.root.journal {
            lock(journal).entry(path.to_owned()).or_insert((!metadata.is_dir()).then(Vec::new));
        }
        Ok(self.source(path))
    }

    pub(crate) fn exists(&self, path: &str) -> bool {
        self.find(path).is_ok()
    }

    /// Returns the first file that exists. If none does, the gap is that of the first which root might see, or else
    /// that of the first.
    pub(crate) fn first(&self, paths: &[impl AsRef<str>]) -> Result<SensorFile, Gap> {
        let mut gaps = Vec::new();
        for path in paths {
            match self.find(path.as_ref()) {
                Ok(source) => return Ok(source),
                Err(gap) => gaps.push(gap),
            }
        }
        let gap = gaps.into_iter().min_by_key(|gap| gap.cause != GapCause::NeedsRoot);
        Err(gap.unwrap_or_else(|| Gap::new(GapCause::NotOnBoard, "there is no file for it")))
    }

    pub(crate) fn source(&self, path: impl Into<String>) -> SensorFile {
        SensorFile { files: self.clone(), path: path.into(), open: None, bytes: Vec::new() }
    }

    /// Adds the fix to the gap of a file in debugfs, if that is not mounted.
    pub(crate) fn blame_debugfs(&self, gap: Gap) -> Gap {
        let is_unmounted = || self.list("sys/kernel/debug").map_or(true, |names| names.is_empty());
        if gap.cause == GapCause::NotOnBoard && is_unmounted() {
            let fix = "run `sudo mount -t debugfs none /sys/kernel/debug`, or bind that directory into the container";
            return Gap::new(gap.cause, format!("debugfs is not mounted; {fix}"));
        }
        gap
    }
}

/// A file that is read again and again, and so kept open: walking a path costs more than reading a small file.
pub(crate) struct SensorFile {
    files: Files,
    pub(crate) path: String,
    /// The open file, and whether it lies on a disk, where it can be replaced.
    open: Option<(File, bool)>,
    /// The bytes of the last read. The buffer is reused, since most reads are of a few bytes on each tick.
    bytes: Vec<u8>,
}

impl SensorFile {
    pub(crate) fn text(&mut self) -> Result<String, Gap> {
        self.read().map(Cow::into_owned)
    }

    fn read(&mut self) -> Result<Cow<'_, str>, Gap> {
        // A device that has gone gives an error, and a file that was replaced has no links. Both are opened anew.
        if let Some((file, is_on_disk)) = self.open.take()
            && (!is_on_disk || rustix::fs::fstat(&file).is_ok_and(|file| file.st_nlink > 0))
        {
            let mut from_start =
                || read_all(&mut self.bytes, |page, offset| Ok(rustix::io::pread(&file, page, offset)?.0));
            if self.files.watched(&self.path, || Ok(from_start()))?.is_ok() {
                self.open = Some((file, is_on_disk));
                return Ok(String::from_utf8_lossy(&self.bytes));
            }
        }
        let (file, bytes) = self.files.open_and_read(&self.path)?;
        // procfs, sysfs and debugfs have no blocks.
        let is_on_disk = rustix::fs::fstatfs(&file).map_or(true, |filesystem| filesystem.f_blocks > 0);
        (self.open, self.bytes) = (Some((file, is_on_disk)), bytes);
        Ok(String::from_utf8_lossy(&self.bytes))
    }

    /// The file's one number.
    pub(crate) fn number(&mut self, range: RangeInclusive<i64>) -> Result<i64, Gap> {
        let number = self.read()?.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| self.garbled(&format!("a number from {} to {}", range.start(), range.end())))
    }

    /// What `parse` makes of the text, which should be `wanted`.
    pub(crate) fn parsed<T>(&mut self, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Gap> {
        parse(&self.read()?).ok_or_else(|| self.garbled(wanted))
    }

    pub(crate) fn garbled(&self, wanted: &str) -> Gap {
        garbled(&self.path, wanted)
    }
}

/// The number in a file that may not have been found.
pub(crate) fn number_in(source: &mut Result<SensorFile, Gap>, range: RangeInclusive<i64>) -> Result<i64, Gap> {
    source.as_mut().map_err(|gap| gap.clone())?.number(range)
}

/// Replaces `bytes`. `read_at` fills a buffer from an offset, and gives the filled part.
fn read_all(
    bytes: &mut Vec<u8>,
    mut read_at: impl FnMut(&mut [MaybeUninit<u8>], u64) -> Result<&mut [u8], Errno>,
) -> io::Result<()> {
    let mut page = [MaybeUninit::uninit(); PAGE_BYTES];
    bytes.clear();
    loop {
        let filled = read_at(&mut page, bytes.len() as u64)?;
        bytes.extend_from_slice(filled);
        if filled.len() < FULL_READ_BYTES || bytes.len() >= MAX_FILE_BYTES {
            return Ok(());
        }
    }
}

pub(crate) fn gap_from_io(path: &str, error: &io::Error) -> Gap {
    match (error.kind(), Errno::from_io_error(error)) {
        (ErrorKind::NotFound, _) | (_, Some(Errno::SRCH)) => {
            Gap::new(GapCause::NotOnBoard, format!("there is no /{path}"))
        }
        (_, Some(Errno::OPNOTSUPP)) => Gap::new(GapCause::NotOnBoard, format!("this kernel does not support /{path}")),
        (ErrorKind::PermissionDenied, _) => {
            // All of debugfs gets one reason, since it is the directory that is closed.
            let path = if path.starts_with("sys/kernel/debug/") { "sys/kernel/debug" } else { path };
            Gap::new(GapCause::NeedsRoot, format!("/{path} is closed to this user; start the agent with sudo"))
        }
        // This is how Tegra's drivers say that a block has no power. Waiting for readiness would last for ever.
        (_, Some(Errno::AGAIN | Errno::NODATA)) => switched_off(),
        _ => Gap::new(GapCause::Failed, format!("cannot read /{path}: {error}")),
    }
}

pub(crate) fn switched_off() -> Gap {
    Gap::new(GapCause::Asleep, "that part of the chip is switched off")
}

pub(crate) fn garbled(path: &str, wanted: &str) -> Gap {
    Gap::new(GapCause::Failed, format!("/{path} does not hold {wanted}"))
}

/// A temporary root with these files.
#[cfg(test)]
pub(crate) fn tree(contents: &[(&str, &str)]) -> (tempfile::TempDir, Files) {
    let directory = tempfile::tempdir().unwrap();
    for (path, content) in contents {
        let path = directory.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    let files = Files::new(Arc::new(Root::new(directory.path())));
    (directory, files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_file_is_followed_when_it_changes_grows_is_replaced_or_goes() {
        let (_directory, files) = tree(&[]);
        let (path, mut source) = (files.on_disk("file"), files.source("file"));
        for (content, is_replaced) in
            [("12".into(), false), ("3".into(), false), ("4".repeat(9000), false), ("5".into(), true)]
        {
            if is_replaced {
                std::fs::remove_file(&path).unwrap();
            }
            std::fs::write(&path, &content).unwrap();
            assert_eq!(source.text(), Ok(content));
        }
        std::fs::remove_file(&path).unwrap();
        assert_eq!(source.text().unwrap_err().cause, GapCause::NotOnBoard);
    }

    #[test]
    fn an_open_procfs_file_is_printed_anew_and_to_its_end() {
        let files = Files::new(Arc::new(Root::new(Path::new("/"))));
        let mut uptime = files.source("proc/uptime");
        let first = uptime.text().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(30));
        assert_ne!(uptime.text().unwrap(), first);

        let mut long = files.source("proc/self/smaps");
        for _ in 0..2 {
            assert!(long.text().unwrap().contains("[stack]"));
        }
    }

    #[test]
    fn a_thermal_zone_that_says_try_again_is_asleep() {
        let cause = |errno: Errno| gap_from_io("temp", &errno.into()).cause;
        assert_eq!(
            [Errno::AGAIN, Errno::NODATA, Errno::INVAL].map(cause),
            [GapCause::Asleep, GapCause::Asleep, GapCause::Failed]
        );
    }
}
