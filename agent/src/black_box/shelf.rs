//! The black box's files. Their names order them, so neither an index nor the wall clock is needed.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tegralens_link::BoxFile;
use tegralens_protocol::recording::{Damage, Outline, Reader};
use tegralens_protocol::{Frame, Kind, Payload, Remark};

use super::room::Room;

/// What each file begins with, outside the logs.
pub(super) const OPENING_KINDS: [Kind; 2] = [Kind::BOARD, Kind::BEGIN];

/// 36 years. Sums of such times in nanoseconds fit an `i64`.
const MAX_BOX_MS: u64 = 1 << 40;

/// The free and the whole size of the disk that a path is on.
pub(super) type Gauge = fn(&Path) -> io::Result<[u64; 2]>;

#[derive(Clone)]
pub(crate) struct Shelf {
    pub(super) directory: PathBuf,
    pub(super) size_bytes: u64,
    pub(super) gauge: Gauge,
    /// The files that begin before this time are known to hold only the board's own data. Only the writer uses it.
    pub(super) board_only_before_ms: Arc<AtomicU64>,
}

impl Shelf {
    pub(crate) fn new(directory: PathBuf, size_bytes: u64) -> Self {
        let gauge = |path: &Path| {
            let disk = rustix::fs::statvfs(path)?;
            Ok([disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize)))
        };
        Self { directory, size_bytes, gauge, board_only_before_ms: Arc::default() }
    }

    pub(crate) fn path(&self, file: &BoxFile) -> PathBuf {
        self.directory.join(format!("{:013}-{:016x}.mcap", file.box_ms, file.run_id))
    }

    /// The oldest first. What has another name is not ours, and is never touched.
    pub(super) fn list(&self) -> Vec<BoxFile> {
        let parse = |entry: std::fs::DirEntry| {
            let (name, metadata) = (entry.file_name(), entry.metadata().ok().filter(|it| it.is_file())?);
            let (time, run) = name.to_str()?.strip_suffix(".mcap")?.split_once('-')?;
            let (box_ms, run_id) = (time.parse().ok()?, u64::from_str_radix(run, 16).ok()?);
            Some(BoxFile { box_ms, run_id, bytes: metadata.len() })
                .filter(|it| box_ms < MAX_BOX_MS && self.path(it) == entry.path())
        };
        let mut files: Vec<_> =
            std::fs::read_dir(&self.directory).into_iter().flatten().flatten().filter_map(parse).collect();
        files.sort_by_key(|file| file.box_ms);
        files
    }

    pub(super) fn frames(&self, file: &BoxFile) -> Frames {
        Frames {
            reader: File::open(self.path(file)).ok().and_then(|file| Reader::new(file).ok()),
            outline: Outline::default(),
        }
    }

    /// Where the black box's clock stopped.
    pub(super) fn end_ms(&self) -> u64 {
        let Some(last) = self.list().pop() else { return 0 };
        let mut frames = self.frames(&last);
        frames.by_ref().for_each(drop);
        frames.outline.end_ms(last.box_ms) + 1
    }

    /// Of frames, in one file. Small files make a short pull quick, and rotation gentle.
    pub(super) fn file_bytes(&self) -> u64 {
        (self.size_bytes / 8).min(1 << 20).max(self.size_bytes / 1024)
    }

    /// Fails while the disk is nearly full: the rest is for the board's own work. To end a pause takes a quarter more,
    /// so that a disk at the limit does not make it flicker.
    pub(super) fn check_room(&self, is_paused: bool) -> io::Result<()> {
        const MAX_RESERVE_BYTES: u64 = 256 << 20;

        let [free_bytes, all_bytes] = (self.gauge)(&self.directory)?;
        let is_nearly_full = free_bytes < MAX_RESERVE_BYTES.min(all_bytes / 20) / 4 * (4 + u64::from(is_paused));
        if is_nearly_full { Err(io::Error::new(ErrorKind::StorageFull, "the disk is nearly full")) } else { Ok(()) }
    }

    pub(super) fn make_directory(&self) -> io::Result<()> {
        self.directory.parent().map_or(Ok(()), crate::places::create_directory)?;
        // It tells who ran what, and when.
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)
    }

    /// A new file, which is after all others even if `box_ms` is not.
    pub(super) fn create(&self, box_ms: u64, run_id: u64) -> io::Result<Tape> {
        let room = Room::new(self.clone(), run_id);
        let box_ms = room.newest().map_or(box_ms, |last| box_ms.max(last.box_ms + 1));
        let path = self.path(&BoxFile { box_ms, run_id, bytes: 0 });
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let tape = Tape { path, file, room, pending: Vec::new(), bytes: 0, has_failed: false };
        // Else a power cut could take the name, and with it all of the file.
        File::open(&self.directory)?.sync_all()?;
        Ok(tape)
    }
}

/// Ends each file but the last of its run, so that a reader can tell when the next one is not there.
pub(super) fn continuation() -> io::Result<Frame> {
    Remark { text: "The black box goes on in its next file.".into(), is_loss: false }
        .to_frame(0)
        .map_err(io::Error::other)
}

/// The frames of one file, as far as they can be read.
pub(super) struct Frames {
    reader: Option<Reader<File>>,
    /// Of those that have been read.
    pub(super) outline: Outline,
}

impl Frames {
    /// Once all are read: whether the agent closed this file when it stopped.
    pub(super) fn ends_run(&self) -> bool {
        !self.outline.is_continued && self.reader.as_ref().is_some_and(|reader| reader.damage() == Damage::default())
    }
}

impl Iterator for Frames {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        self.reader.as_mut()?.next_frame().ok()?.inspect(|frame| self.outline.note(frame))
    }
}

/// The file that is being written. Each flush first makes the room that it needs, and ends with a sync.
pub(super) struct Tape {
    path: PathBuf,
    file: File,
    room: Room,
    pending: Vec<u8>,
    bytes: u64,
    /// Such a file must not get its end when the writer is dropped, or it would look whole.
    has_failed: bool,
}

impl Write for Tape {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() || std::mem::replace(&mut self.has_failed, true) {
            return Ok(());
        }
        if self.file.metadata()?.nlink() == 0 {
            return Err(io::Error::new(ErrorKind::NotFound, "its file was deleted"));
        }
        self.room.make(self.bytes + pending.len() as u64)?;
        self.file.write_all(&pending)?;
        self.bytes += pending.len() as u64;
        self.file.sync_data()?;
        self.has_failed = false;
        Ok(())
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        if self.bytes == 0 {
            drop(std::fs::remove_file(&self.path));
        }
    }
}
