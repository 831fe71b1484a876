//! Follows the history into the black box's files. It has no clock and no thread of its own.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tegralens_link::{Inventory, Start};
use tegralens_protocol::recording::Writer;
use tegralens_protocol::text::printable;
use tegralens_protocol::{Begin, Event, Events, Log, Payload, Position, event, print_message};

use super::BlackBoxOptions;
use super::kernels::Kernels;
use super::shelf::{self, Shelf, Tape};
use crate::history::{self, Cursor, History};
use crate::lock;
use crate::sampler::{self, Latest};

/// It leaves a slow card well over a second of the five that a power cut may cost. Each sync wears some blocks.
const SYNC_PERIOD_NS: u64 = 3_000_000_000;

const RETRY_PERIOD_NS: u64 = 5_000_000_000;

struct OpenFile {
    writer: Writer<Tape>,
    readings: Cursor,
    /// Without the lead-in, which the file before it has too, and without close-ups.
    new_bytes: u64,
    close_up_bytes: u64,
    /// The last frame of the activity log that is in this file or an earlier one.
    activity_written: Position,
}

impl OpenFile {
    /// Frames up to `position` did not fit, or came during a pause. A hole in the numbers would show only if others followed.
    fn count_dropped(&mut self, position: Position, time_ns: u64) -> io::Result<()> {
        if position.sequence > self.activity_written.sequence {
            let from = std::mem::replace(&mut self.activity_written, position);
            history::missed(Log::Activity, from, position, time_ns)
                .map_or(Ok(()), |frame| self.writer.write(&frame))?;
        }
        Ok(())
    }
}

pub(crate) struct Scribe {
    pub(crate) shelf: Shelf,
    history: Arc<History>,
    latest: Arc<Mutex<Latest>>,
    kernels: Kernels,
    file: Option<OpenFile>,
    started_ns: u64,
    /// The black box's clock at that moment. It is read from the disk, which must not hold up the agent's start.
    started_ms: Option<u64>,
    /// The number of the last frame of the readings log that was written, and the newest time in them.
    written: (u64, u64),
    /// The same of those that are on the disk.
    synced: (u64, u64),
    activity_synced: Position,
    /// For the next sync, or while paused for the next try.
    due_ns: u64,
    problem: Option<String>,
    is_stopping: bool,
}

impl Scribe {
    pub(crate) fn new(
        directory: PathBuf,
        options: BlackBoxOptions,
        history: Arc<History>,
        latest: Arc<Mutex<Latest>>,
        started_ns: u64,
    ) -> Self {
        Self {
            shelf: Shelf::new(directory, options.size_bytes),
            kernels: Kernels::new(history.cursor(Log::Activity, Start::Oldest, 0), options, started_ns),
            history,
            latest,
            file: None,
            started_ns,
            started_ms: None,
            written: (0, started_ns),
            synced: (0, started_ns),
            activity_synced: Position::default(),
            due_ns: 0,
            problem: None,
            is_stopping: false,
        }
    }

    /// Call it twice a second.
    pub(crate) fn step(&mut self, now_ns: u64) {
        let is_due = now_ns >= self.due_ns;
        if self.file.is_none() && self.problem.is_some() && !is_due {
            // They are numbered all the same, so that a reader counts them as lost.
            return drop(self.kernels.take(now_ns, true));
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
            format!("cannot write in {}: {error}. {fix}", self.shelf.directory.display())
        });
        if problem.is_some() != self.problem.is_some() {
            self.announce(problem.as_deref(), now_ns);
        }
        self.problem = problem;
    }

    pub(crate) fn inventory(&mut self, now_ns: u64) -> Inventory {
        self.due_ns = 0;
        self.step(now_ns);
        Inventory { now_ms: self.box_ms(now_ns), files: self.shelf.list(), problem: self.problem.clone() }
    }

    pub(crate) fn finish(mut self, now_ns: u64) {
        (self.due_ns, self.is_stopping) = (0, true);
        self.step(now_ns);
        let has_all = self.written.0 == self.history.heads()[Log::Readings as usize].sequence;
        drop(if has_all { self.close() } else { self.close_to_go_on() });
    }

    fn box_ms(&mut self, time_ns: u64) -> u64 {
        *self.started_ms.get_or_insert_with(|| self.shelf.end_ms())
            + time_ns.saturating_sub(self.started_ns) / 1_000_000
    }

    /// Viewers see the event, and so does the black box once it writes again.
    fn announce(&self, problem: Option<&str>, now_ns: u64) {
        let kind = if problem.is_some() { event::BLACK_BOX_PAUSED } else { event::BLACK_BOX_RESUMED };
        let event = Event::new(kind, problem.unwrap_or_default());
        let detail = problem.map(|problem| format!(": {}", printable(problem))).unwrap_or_default();
        print_message!("tegralens-agent: {}{detail}.", event.title());
        lock(&self.latest).remember([(now_ns, event.clone())]);
        if let Ok(frame) = Events(vec![event]).to_frame(now_ns) {
            self.history.append(Log::Readings, 0, frame, 0);
        }
    }

    /// It takes up where the last file ends on the disk, with the segments that were open there.
    fn open(&mut self, now_ns: u64) -> io::Result<OpenFile> {
        let begin_ns = self.synced.1 + 1;
        let box_ms = self.box_ms(begin_ns);
        self.shelf.make_directory()?;
        self.shelf.check_room(self.problem.is_some())?;
        let mut writer = Writer::new(self.shelf.create(box_ms, self.history.run_id)?)?;
        let board = sampler::board_frame(&lock(&self.latest), self.history.run_id, begin_ns, now_ns);
        for frame in [board, Begin.to_frame(begin_ns)] {
            writer.write(&frame.map_err(io::Error::other)?)?;
        }
        self.written = self.synced;
        self.kernels.begin_file();
        Ok(OpenFile {
            writer,
            readings: self.history.cursor(Log::Readings, Start::Now, begin_ns),
            new_bytes: 0,
            close_up_bytes: 0,
            activity_written: self.activity_synced,
        })
    }

    fn close_to_go_on(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.writer.write(&shelf::continuation()?))?;
        self.close()
    }

    fn close(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |file| file.writer.finish()?.flush())
    }

    fn write(&mut self, now_ns: u64, is_due: bool) -> io::Result<()> {
        let mut must_sync = is_due || self.file.is_none();
        let mut file = self.file.take().map_or_else(|| self.open(now_ns), Ok)?;
        // After a pause there may be more than one file's worth.
        while file.new_bytes < 2 * self.shelf.file_bytes()
            && let Some(frame) = file.readings.try_next()
        {
            file.writer.write(&frame)?;
            if let Some(position) = frame.position().filter(|position| position.sequence > self.written.0) {
                self.written = (position.sequence, self.written.1.max(frame.time_ns()));
                file.new_bytes += frame.as_bytes().len() as u64;
                // What follows a failure may be the end of the power.
                for event in Events::from_frame(&frame).unwrap_or_default().0 {
                    must_sync |= self.kernels.note_event(&self.history, &event, frame.time_ns(), now_ns);
                }
            }
        }
        // The next file could not go on with a close-up's segments.
        let is_full = if self.kernels.is_in_close_up(now_ns) {
            file.new_bytes >= 2 * self.shelf.file_bytes()
        } else {
            file.new_bytes + file.close_up_bytes >= self.shelf.file_bytes()
        };
        let mut before = self.kernels.position();
        let (frames, has_flushed) = self.kernels.take(now_ns, must_sync || is_full);
        for frame in frames {
            let (bytes, position) = (frame.as_bytes().len() as u64, frame.position().unwrap_or(before));
            if file.new_bytes + file.close_up_bytes + bytes < self.shelf.size_bytes / 2 {
                *(if frame.is_close_up() { &mut file.close_up_bytes } else { &mut file.new_bytes }) += bytes;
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
        let room = if has_flushed { self.shelf.check_room(false) } else { Ok(()) };
        if !self.is_stopping && (is_full || room.is_err()) { self.close_to_go_on().and(room) } else { Ok(()) }
    }
}
