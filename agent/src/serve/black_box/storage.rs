//! The black box's files. Their names order them, so neither an index nor the wall clock is needed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tegralens_common::black_box_outline::Outline;
use tegralens_link::BlackBoxFile;
use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Frame, Kind, Payload, Remark};

/// What each file begins with, outside the logs.
pub(super) const OPENING_KINDS: [Kind; 2] = [Kind::BOARD, Kind::BEGIN];

/// This is 36 years. Sums of such times in nanoseconds fit an `i64`.
const MAX_BOX_MS: u64 = 1 << 40;

/// The free and the whole size of the disk that a path is on.
pub(super) type DiskSpaceReader = fn(&Path) -> io::Result<[u64; 2]>;

#[derive(Clone)]
pub(crate) struct BlackBoxStorage {
    pub(super) directory: PathBuf,
    pub(super) size_bytes: u64,
    pub(super) disk_space: DiskSpaceReader,
    /// The files that begin before this time are known to hold only the board's own data. Only the writer uses it.
    pub(super) board_only_before_ms: Arc<AtomicU64>,
}

impl BlackBoxStorage {
    pub(crate) fn new(directory: PathBuf, size_bytes: u64) -> Self {
        let disk_space = |path: &Path| {
            let disk = rustix::fs::statvfs(path)?;
            Ok([disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize)))
        };
        Self { directory, size_bytes, disk_space, board_only_before_ms: Arc::default() }
    }

    pub(crate) fn path(&self, file: &BlackBoxFile) -> PathBuf {
        self.directory.join(format!("{:013}-{:016x}.mcap", file.box_ms, file.run_id))
    }

    /// Lists the files, the oldest first. A file with another name is not ours, and is never touched.
    pub(super) fn list(&self) -> Vec<BlackBoxFile> {
        let parse = |entry: std::fs::DirEntry| {
            let (name, metadata) = (entry.file_name(), entry.metadata().ok().filter(|it| it.is_file())?);
            let (time, run) = name.to_str()?.strip_suffix(".mcap")?.split_once('-')?;
            let (box_ms, run_id) = (time.parse().ok()?, u64::from_str_radix(run, 16).ok()?);
            Some(BlackBoxFile { box_ms, run_id, bytes: metadata.len() })
                .filter(|it| box_ms < MAX_BOX_MS && self.path(it) == entry.path())
        };
        let mut files: Vec<_> =
            std::fs::read_dir(&self.directory).into_iter().flatten().flatten().filter_map(parse).collect();
        files.sort_by_key(|file| file.box_ms);
        files
    }

    pub(super) fn frames(&self, file: &BlackBoxFile) -> Frames {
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

    /// How many bytes of wire frames go into one file. Small files make a short pull quick, and rotation gentle.
    pub(super) fn file_bytes(&self) -> u64 {
        (self.size_bytes / 8).min(1 << 20).max(self.size_bytes / 1024)
    }

    /// Fails while the disk is nearly full, since the rest is for the board's own work. Ending a pause takes a quarter
    /// more, so that a disk at the limit does not start and stop it again and again.
    pub(super) fn check_room(&self, is_paused: bool) -> io::Result<()> {
        const MAX_RESERVE_BYTES: u64 = 256 << 20;

        let [free_bytes, all_bytes] = (self.disk_space)(&self.directory)?;
        let reserve_bytes = MAX_RESERVE_BYTES.min(all_bytes / 20);
        let needed_bytes = reserve_bytes / 4 * if is_paused { 5 } else { 4 };
        let is_nearly_full = free_bytes < needed_bytes;
        if is_nearly_full { Err(io::Error::new(ErrorKind::StorageFull, "the disk is nearly full")) } else { Ok(()) }
    }

    pub(super) fn make_directory(&self) -> io::Result<()> {
        self.directory.parent().map_or(Ok(()), crate::host::directories::create_directory)?;
        // The directory is private, since it tells who ran what, and when.
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)
    }
}

/// The remark that ends each file but the last of its run, so that a reader can tell when the next file is missing.
pub(super) fn continuation() -> io::Result<Frame> {
    Remark { text: "The black box goes on in its next file.".into(), is_loss: false }
        .to_frame(0)
        .map_err(io::Error::other)
}

/// The wire frames of one file, as far as they can be read.
pub(super) struct Frames {
    reader: Option<Reader<File>>,
    /// The outline of the wire frames that have been read.
    pub(super) outline: Outline,
}

impl Frames {
    /// Whether the agent closed this file when it stopped. Ask once all has been read.
    pub(super) fn ends_run(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| self.outline.ends_run(reader.damage()))
    }
}

impl Iterator for Frames {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        self.reader.as_mut()?.next_frame().ok()?.inspect(|frame| self.outline.note(frame))
    }
}
