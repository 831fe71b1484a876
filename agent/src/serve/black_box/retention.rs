//! Keeps the black box within its size, and a third of it for the board's own data.
//!
//! Any local program can send a flood of kernels. So the oldest files are not simply deleted: first they lose what
//! programs have sent, and only when such files fill their third does the oldest of them go.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::Ordering::Relaxed;

use tegralens_common::black_box_outline::Outline;
use tegralens_common::recording_writer::{Chunking, RecordingWriter};
use tegralens_link::BlackBoxFile;
use tegralens_protocol::{Log, MissingSpan, Payload};

use super::storage::{self, BlackBoxStorage};

// The atomic is accessed with relaxed ordering, since only one thread writes the black box.

/// An agent that keeps restarting makes many small files.
const MAX_FILES: usize = 4096;

/// What a file takes of the disk is a multiple of this.
const BLOCK_BYTES: u64 = 4096;

/// Chunks are small, since one is held in memory until it is written, and again when it is read.
const CHUNK_BYTES: usize = 32 << 10;

/// This is no recording's name, so a draft that a power cut has left is not listed, and is written over.
const DRAFT_NAME: &str = "draft";

const KERNELS_DELETED: &str = "the black box has deleted older kernels, to keep the readings of that time";

/// Deletes or thins the files before the one that is being written.
pub(super) struct Retention {
    storage: BlackBoxStorage,
    /// The files, the oldest first.
    files: Vec<BlackBoxFile>,
}

fn on_disk(files: &[BlackBoxFile]) -> u64 {
    files.iter().map(|file| file.bytes.next_multiple_of(BLOCK_BYTES)).sum()
}

impl Retention {
    pub(super) fn new(storage: BlackBoxStorage, run_id: u64) -> Self {
        let retention = Self { files: storage.list(), storage };
        if retention.newest().is_some_and(|newest| newest.run_id != run_id) {
            retention.storage.board_only_before_ms.fetch_max(retention.left_by_earlier_runs_ms(), Relaxed);
        }
        retention
    }

    /// The time before which earlier runs have left only the board's own data.
    ///
    /// A full black box that has lost its first file has had its third cleared. Reading all that again would slow each
    /// start.
    fn left_by_earlier_runs_ms(&self) -> u64 {
        let has_rotated = self.files.first().is_some_and(|oldest| oldest.box_ms > 0);
        let is_full = on_disk(&self.files) + 2 * self.storage.file_bytes() >= self.storage.size_bytes;
        let mut bytes = 2 * self.storage.file_bytes();
        let first_unknown = self.files.iter().find(|file| {
            bytes += file.bytes;
            bytes > self.share_bytes()
        });
        first_unknown.filter(|_| has_rotated && is_full).map_or(0, |file| file.box_ms)
    }

    pub(super) fn newest(&self) -> Option<&BlackBoxFile> {
        self.files.last()
    }

    fn share_bytes(&self) -> u64 {
        self.storage.size_bytes / 3
    }

    /// Makes room for the open file to grow to `open_bytes`.
    pub(super) fn make(&mut self, open_bytes: u64) -> io::Result<()> {
        let room_bytes = self.storage.size_bytes.checked_sub(open_bytes.next_multiple_of(BLOCK_BYTES));
        let room_bytes =
            room_bytes.ok_or_else(|| io::Error::other("a few seconds take more than all of --black-box"))?;
        // A draft needs room too.
        let room_bytes = room_bytes.saturating_sub(self.storage.file_bytes());
        while on_disk(&self.files) > room_bytes || self.files.len() >= MAX_FILES {
            let board_only =
                self.files.partition_point(|file| file.box_ms < self.storage.board_only_before_ms.load(Relaxed));
            let has_its_share = on_disk(&self.files[..board_only]) >= self.share_bytes() || board_only >= MAX_FILES / 2;
            match self.files.get(board_only).copied().filter(|_| !has_its_share) {
                None => self.delete(0)?,
                Some(next) => {
                    if self.storage.frames(&next).any(|frame| frame.log() == Log::Activity) {
                        self.remove_program_data(board_only)?;
                    }
                    self.storage.board_only_before_ms.store(next.box_ms + 1, Relaxed);
                }
            }
        }
        Ok(())
    }

    fn delete(&mut self, index: usize) -> io::Result<()> {
        match std::fs::remove_file(self.storage.path(&self.files.remove(index))) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Writes the readings of the file at `index` and of its neighbours into one file, which takes their place.
    ///
    /// In a flood a file has only a moment's readings, which would be outweighed by its lead-in and its last block.
    fn remove_program_data(&mut self, index: usize) -> io::Result<()> {
        let (run_id, file_bytes) = (self.files[index].run_id, self.storage.file_bytes());
        let can_be_joined =
            |before: &usize| self.files[*before].run_id == run_id && self.files[*before].bytes < file_bytes / 2;
        let first = index.checked_sub(1).filter(can_be_joined).unwrap_or(index);
        let draft_path = self.storage.directory.join(DRAFT_NAME);
        let draft = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft_path)?;

        let mut writer = RecordingWriter::new(BufWriter::new(&draft), Chunking::BySize(CHUNK_BYTES))?;
        let mut outline = Outline::default();
        let (mut end, mut sequence, mut ends_run) = (first, 0, false);
        // An eighth of the box at a time keeps the same readings from being written again and again.
        while end <= index
            || self.files.get(end).is_some_and(|next| next.run_id == run_id)
                && on_disk(&self.files[index..end]) < self.storage.size_bytes / 8
                && draft.metadata()?.len() < file_bytes / 2
        {
            let mut frames = self.storage.frames(&self.files[end]);
            for frame in frames.by_ref() {
                outline.note(&frame);
                let is_kept = match frame.position() {
                    Some(position) => frame.log() == Log::Readings && position.sequence > sequence,
                    None => sequence == 0 && storage::OPENING_KINDS.contains(&frame.kind()),
                };
                if is_kept {
                    sequence = frame.position().map_or(0, |position| position.sequence);
                    writer.write(&frame)?;
                }
            }
            (end, ends_run) = (end + 1, frames.ends_run());
        }

        if let Some([first_ns, last_ns]) = outline.activity_ns {
            let length_ns = Some(last_ns - first_ns);
            let span = MissingSpan { run_id, length_ns, logs: [false, true], reason: KERNELS_DELETED.into() };
            writer.write(&span.to_frame(first_ns).map_err(io::Error::other)?)?;
        }
        if !ends_run {
            writer.write(&storage::continuation()?)?;
        }
        writer.finish()?;
        draft.sync_data()?;
        // Until the other files are deleted, their readings are there twice, and a reader takes each once.
        std::fs::rename(&draft_path, self.storage.path(&self.files[first]))?;
        File::open(&self.storage.directory)?.sync_all()?;
        self.files[first].bytes = draft.metadata()?.len();
        (first + 1..end).try_for_each(|_| self.delete(first + 1))
    }
}
