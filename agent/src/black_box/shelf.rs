//! The black box's files. Their names order them, so neither an index nor the wall clock is needed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tegralens_link::BoxFile;
use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Frame, Kind, Log};

/// An agent that keeps restarting makes many small ones.
const MAX_FILES: usize = 4096;

/// What a file takes of the disk is a multiple of this.
const BLOCK_BYTES: u64 = 4096;

/// 36 years. Sums of such times in nanoseconds fit an `i64`.
const MAX_BOX_MS: u64 = 1 << 40;

/// The free and the whole size of the disk that a path is on.
pub(super) type Gauge = fn(&Path) -> io::Result<[u64; 2]>;

#[derive(Clone)]
pub(crate) struct Shelf {
    pub(super) directory: PathBuf,
    pub(super) size_bytes: u64,
    pub(super) gauge: Gauge,
}

impl Shelf {
    pub(crate) fn new(directory: PathBuf, size_bytes: u64) -> Self {
        let gauge = |path: &Path| {
            let disk = rustix::fs::statvfs(path)?;
            Ok([disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize)))
        };
        Self { directory, size_bytes, gauge }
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

    /// As far as they can be read.
    fn frames(&self, file: &BoxFile) -> impl Iterator<Item = Frame> + use<> {
        let mut reader = File::open(self.path(file)).ok().and_then(|file| Reader::new(file).ok());
        std::iter::from_fn(move || reader.as_mut()?.next_frame().ok()?)
    }

    /// Where the black box's clock stopped.
    pub(super) fn end_ms(&self) -> u64 {
        let Some(last) = self.list().pop() else { return 0 };
        let (mut begin_ns, mut end_ns) = (None, 0);
        for frame in self.frames(&last).filter(|frame| frame.log() == Log::Readings) {
            begin_ns = begin_ns.or((frame.kind() != Kind::BOARD).then(|| frame.time_ns()));
            end_ns = end_ns.max(frame.time_ns());
        }
        last.box_ms + end_ns.saturating_sub(begin_ns.unwrap_or(end_ns)) / 1_000_000 + 1
    }

    /// The frames of one run's readings log after `sequence`, each once, as far as they are here.
    pub(crate) fn readings_after(&self, run_id: u64, mut sequence: u64) -> impl Iterator<Item = Frame> {
        let number = |frame: &Frame| Some(frame.position().filter(|_| frame.log() == Log::Readings)?.sequence);
        let mut files = self.list();
        files.retain(|file| file.run_id == run_id);
        let starts_in_time =
            |file: &BoxFile| self.frames(file).find_map(|it| number(&it)).is_some_and(|it| it <= sequence + 1);
        files.drain(..files.iter().rposition(starts_in_time).unwrap_or(0));
        files.into_iter().flat_map(|file| self.frames(&file)).filter(move |frame| {
            number(frame).filter(|&next| next > sequence).inspect(|&next| sequence = next).is_some()
        })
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
        // Command lines are in it.
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)
    }

    /// A new file, which is after all others even if `box_ms` is not.
    pub(super) fn create(&self, box_ms: u64, run_id: u64) -> io::Result<Tape> {
        let older = VecDeque::from(self.list());
        let box_ms = older.back().map_or(box_ms, |last| box_ms.max(last.box_ms + 1));
        let path = self.path(&BoxFile { box_ms, run_id, bytes: 0 });
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let tape = Tape { shelf: self.clone(), path, file, older, pending: Vec::new(), bytes: 0 };
        // Else a power cut could take the name, and with it all of the file.
        File::open(&self.directory)?.sync_all()?;
        Ok(tape)
    }
}

/// The file that is being written. Each flush first deletes what it needs room for, and ends with a sync.
pub(super) struct Tape {
    shelf: Shelf,
    path: PathBuf,
    file: File,
    older: VecDeque<BoxFile>,
    pending: Vec<u8>,
    bytes: u64,
}

impl Tape {
    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let on_disk = |bytes: u64| bytes.next_multiple_of(BLOCK_BYTES);
        let room_bytes = self.shelf.size_bytes.checked_sub(on_disk(bytes));
        let room_bytes =
            room_bytes.ok_or_else(|| io::Error::other("a few seconds take more than all of --black-box"))?;
        let mut older_bytes: u64 = self.older.iter().map(|file| on_disk(file.bytes)).sum();
        while (older_bytes > room_bytes || self.older.len() >= MAX_FILES)
            && let Some(oldest) = self.older.pop_front()
        {
            older_bytes -= on_disk(oldest.bytes);
            match std::fs::remove_file(self.shelf.path(&oldest)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Write for Tape {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.is_empty() {
            return Ok(());
        }
        self.make_room(self.bytes + pending.len() as u64)?;
        self.file.write_all(&pending)?;
        self.bytes += pending.len() as u64;
        self.file.sync_data()
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        if self.bytes == 0 {
            drop(std::fs::remove_file(&self.path));
        }
    }
}
