//! Writes what the history gains into the black box's files. It has no clock and no thread of its own.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tegralens_common::recording_writer::{Chunking, RecordingWriter};
use tegralens_common::text::printable;
use tegralens_link::{Inventory, Start};
use tegralens_protocol::{Event, Events, Log, Payload, Position, event};

use super::activity::ActivitySelector;
use super::storage::{self, BlackBoxStorage};
use crate::collect::sampler::{self, LatestValues};
use crate::history::{self, Cursor, History};
use crate::host::lock::lock;

use super::options::BlackBoxOptions;
use super::synced_file::SyncedFile;

/// This leaves a slow card well over a second of the five that a power cut may cost. Each sync wears some blocks.
const SYNC_PERIOD_NS: u64 = 3_000_000_000;

const RETRY_PERIOD_NS: u64 = 5_000_000_000;

struct OpenFile {
    writer: RecordingWriter<SyncedFile>,
    readings: Cursor,
    /// The bytes written, without detail frames and without the lead-in, which the file before has too.
    new_bytes: u64,
    detail_bytes: u64,
    /// The last wire frame of the activity log that is in this file or an earlier one.
    activity_written: Position,
}

impl OpenFile {
    /// Records that wire frames up to `position` did not fit, or came during a pause. A hole in the numbers would show
    /// only if others followed.
    fn count_dropped(&mut self, position: Position, time_ns: u64) -> io::Result<()> {
        if position.sequence > self.activity_written.sequence {
            let from = std::mem::replace(&mut self.activity_written, position);
            history::missed(Log::Activity, from, position, time_ns)
                .map_or(Ok(()), |frame| self.writer.write(&frame))?;
        }
        Ok(())
    }
}

/// How far the readings log has been followed.
#[derive(Clone, Copy)]
struct Progress {
    sequence: u64,
    /// The newest time in the wire frames so far.
    newest_ns: u64,
}

pub(crate) struct BlackBoxWriter {
    pub(crate) storage: BlackBoxStorage,
    history: Arc<History>,
    latest: Arc<Mutex<LatestValues>>,
    activity: ActivitySelector,
    file: Option<OpenFile>,
    started_ns: u64,
    /// The black box's clock at `started_ns`. It is read from the disk later, so that it does not hold up the agent's
    /// start.
    started_ms: Option<u64>,
    /// What has been handed to the file.
    written: Progress,
    /// What is known to be on the disk.
    synced: Progress,
    activity_synced: Position,
    /// When the next sync is due or, during a pause, the next try.
    due_ns: u64,
    problem: Option<String>,
    is_stopping: bool,
}

impl BlackBoxWriter {
    pub(crate) fn new(
        directory: PathBuf,
        options: BlackBoxOptions,
        history: Arc<History>,
        latest: Arc<Mutex<LatestValues>>,
        started_ns: u64,
    ) -> Self {
        Self {
            storage: BlackBoxStorage::new(directory, options.size_bytes),
            activity: ActivitySelector::new(&history, options, started_ns),
            history,
            latest,
            file: None,
            started_ns,
            started_ms: None,
            written: Progress { sequence: 0, newest_ns: started_ns },
            synced: Progress { sequence: 0, newest_ns: started_ns },
            activity_synced: Position::default(),
            due_ns: 0,
            problem: None,
            is_stopping: false,
        }
    }

    /// Writes what is new, and syncs if that is due. Call it twice a second.
    pub(crate) fn step(&mut self, now_ns: u64) {
        let is_due = now_ns >= self.due_ns;
        if self.file.is_none() && self.problem.is_some() && !is_due {
            // The kernels of a pause are numbered all the same, so that a reader counts them as lost.
            return drop(self.activity.take(now_ns, true));
        }
        let written = match self.write(now_ns, is_due) {
            // Somebody has deleted the open file, which is no reason to pause.
            Err(error) if error.kind() == ErrorKind::NotFound => self.write(now_ns, true),
            written => written,
        };
        let problem = written.err().map(|error| {
            (self.file, self.due_ns) = (None, now_ns + RETRY_PERIOD_NS);
            let fix = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "Free some space, and it goes on by itself",
                _ => "Mend that, or restart the agent with another --state-dir or --black-box",
            };
            format!("cannot write in {}: {error}. {fix}", self.storage.directory.display())
        });
        if problem.is_some() != self.problem.is_some() {
            self.announce(problem.as_deref(), now_ns);
        }
        self.problem = problem;
    }

    pub(crate) fn inventory(&mut self, now_ns: u64) -> Inventory {
        self.due_ns = 0;
        self.step(now_ns);
        Inventory { now_ms: self.box_ms(now_ns), files: self.storage.list(), problem: self.problem.clone() }
    }

    pub(crate) fn finish(mut self, now_ns: u64) {
        (self.due_ns, self.is_stopping) = (0, true);
        self.step(now_ns);
        let has_all = self.written.sequence == self.history.heads()[Log::Readings as usize].sequence;
        drop(if has_all { self.close() } else { self.close_as_continued() });
    }

    fn box_ms(&mut self, time_ns: u64) -> u64 {
        *self.started_ms.get_or_insert_with(|| self.storage.end_ms())
            + time_ns.saturating_sub(self.started_ns) / 1_000_000
    }

    /// Reports a pause or its end as an event. Viewers see it at once, and the black box once it writes again.
    fn announce(&self, problem: Option<&str>, now_ns: u64) {
        let kind = if problem.is_some() { event::BLACK_BOX_PAUSED } else { event::BLACK_BOX_RESUMED };
        let event = Event::new(kind, problem.unwrap_or_default());
        let detail = problem.map(|problem| format!(": {}", printable(problem))).unwrap_or_default();
        log::warn!("{}{detail}.", event.title());
        lock(&self.latest).remember([(now_ns, event.clone())]);
        if let Ok(frame) = Events(vec![event]).to_frame(now_ns) {
            self.history.append_readings(frame, 0);
        }
    }

    /// Opens a file that starts where the last one ends on the disk, with the segments that were open there.
    fn open(&mut self) -> io::Result<OpenFile> {
        let begin_ns = self.synced.newest_ns + 1;
        let box_ms = self.box_ms(begin_ns);
        self.storage.make_directory()?;
        self.storage.check_room(self.problem.is_some())?;
        let file = SyncedFile::create(&self.storage, box_ms, self.history.run_id)?;
        let mut writer = RecordingWriter::new(file, Chunking::Manual)?;
        let board = sampler::board_frame(&lock(&self.latest), self.history.run_id, begin_ns);
        writer.write_opening(&board.map_err(io::Error::other)?, begin_ns)?;
        self.written = self.synced;
        self.activity.begin_file();
        Ok(OpenFile {
            writer,
            readings: self.history.cursor(Log::Readings, Start::Now, begin_ns),
            new_bytes: 0,
            detail_bytes: 0,
            activity_written: self.activity_synced,
        })
    }

    fn close_as_continued(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.writer.write(&storage::continuation()?))?;
        self.close()
    }

    fn close(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |file| file.writer.finish().map(drop))
    }

    fn write(&mut self, now_ns: u64, is_due: bool) -> io::Result<()> {
        let mut must_sync = is_due || self.file.is_none();
        let mut file = self.file.take().map_or_else(|| self.open(), Ok)?;
        // After a pause there may be more than one file's worth.
        while file.new_bytes < 2 * self.storage.file_bytes()
            && let Some(frame) = file.readings.try_next()
        {
            file.writer.write(&frame)?;
            if let Some(position) = frame.position().filter(|position| position.sequence > self.written.sequence) {
                self.written =
                    Progress { sequence: position.sequence, newest_ns: self.written.newest_ns.max(frame.time_ns()) };
                file.new_bytes += frame.as_bytes().len() as u64;
                // A failure is synced at once, since the power may go next.
                for event in Events::from_frame(&frame).unwrap_or_default().0 {
                    must_sync |= self.activity.note_event(&self.history, &event, frame.time_ns(), now_ns);
                }
            }
        }
        // A file may grow to twice its size during a window of detail, since the next file could not go on with its
        // segments.
        let is_full = if self.activity.is_in_detail_window(now_ns) {
            file.new_bytes >= 2 * self.storage.file_bytes()
        } else {
            file.new_bytes + file.detail_bytes >= self.storage.file_bytes()
        };
        let mut before = self.activity.position();
        let (frames, has_flushed) = self.activity.take(now_ns, must_sync || is_full);
        for frame in frames {
            let (bytes, position) = (frame.as_bytes().len() as u64, frame.position().unwrap_or(before));
            if file.new_bytes + file.detail_bytes + bytes < self.storage.size_bytes / 2 {
                if frame.is_close_up() {
                    file.detail_bytes += bytes;
                } else {
                    file.new_bytes += bytes;
                }
                file.count_dropped(before, frame.time_ns())?;
                file.writer.write(&frame)?;
                file.activity_written = position;
            }
            before = position;
        }
        file.count_dropped(before, now_ns)?;
        if has_flushed {
            file.writer.flush()?;
            self.activity_synced = file.activity_written;
            (self.synced, self.due_ns) = (self.written, now_ns + SYNC_PERIOD_NS);
        }
        self.file = Some(file);
        let disk_space = if has_flushed { self.storage.check_room(false) } else { Ok(()) };
        if !self.is_stopping && (is_full || disk_space.is_err()) {
            self.close_as_continued().and(disk_space)
        } else {
            Ok(())
        }
    }
}
