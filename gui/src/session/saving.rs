//! Writes a span as a recording of its own, and notes into the recording that is open. One thread does one at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufWriter;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use tegralens_model::Store;
use tegralens_protocol::recording::{Damage, Writer};
use tegralens_protocol::{Frame, Log, Note, Payload};

use super::{Progress, Shared, Wake};
use crate::draft::{self, Existing};
use crate::{recorder, source};

/// Copied at once from the backlog, for which the window must wait.
const FRAMES_PER_LOCK: usize = 2048;

pub(crate) struct SpanOrder {
    pub(crate) range_ns: RangeInclusive<i64>,
    pub(crate) path: PathBuf,
    pub(crate) existing: Existing,
}

pub(crate) struct Saved {
    pub(crate) path: PathBuf,
    pub(crate) summary: String,
}

/// Saved notes are not worth a message.
type Outcome = anyhow::Result<Option<Saved>>;

/// By run and time.
type NoteEdits = BTreeMap<(u64, u64), Frame>;

/// Dropping it completes all that was asked for.
pub(crate) struct Saver {
    shared: Arc<Mutex<Shared>>,
    /// The recording that is open.
    file: Option<PathBuf>,
    wake: Wake,
    /// Kept after they are written, so that an edit that failed is tried again with the next.
    edits: NoteEdits,
    has_new_edits: bool,
    waiting: Option<SpanOrder>,
    running: Option<(Arc<Progress>, Receiver<Outcome>)>,
}

impl Saver {
    pub(super) fn new(shared: Arc<Mutex<Shared>>, file: Option<PathBuf>, wake: Wake) -> Self {
        Self { shared, file, wake, edits: NoteEdits::new(), has_new_edits: false, waiting: None, running: None }
    }

    pub(super) fn note_edit(&mut self, frame: Frame) {
        if let Some(key) = note_key(&frame).filter(|_| self.file.is_some()) {
            self.edits.insert(key, frame);
            self.has_new_edits = true;
        }
    }

    pub(crate) fn save_span(&mut self, order: SpanOrder) -> anyhow::Result<()> {
        ensure!(self.waiting.is_none(), "two files are being saved already. Try again when one is done");
        let is_source =
            self.file.as_ref().is_some_and(|file| file.canonicalize().ok() == order.path.canonicalize().ok());
        ensure!(!is_source || !order.path.exists(), "that is the recording that is open. Choose another name");
        self.waiting = Some(order);
        Ok(())
    }

    /// Of what is being written.
    pub(crate) fn progress(&self) -> Option<&Progress> {
        self.running.as_ref().map(|(progress, _)| &**progress)
    }

    /// Starts what waits, and gives the outcome of what has ended. What the user has cancelled has none.
    pub(crate) fn poll(&mut self) -> Option<anyhow::Result<Saved>> {
        let outcome = match self.running.as_ref().map(|(_, outcome)| outcome.try_recv()) {
            Some(Err(TryRecvError::Empty)) => return None,
            Some(ended) => ended.unwrap_or_else(|_| Err(anyhow!("saving crashed; please report this"))),
            None => Ok(None),
        };
        let was_cancelled = self.running.take().is_some_and(|(progress, _)| progress.is_cancelled());
        self.start_next();
        outcome.transpose().filter(|outcome| outcome.is_ok() || !was_cancelled)
    }

    fn start_next(&mut self) {
        let (shared, file, progress) = (Arc::clone(&self.shared), self.file.clone(), Arc::<Progress>::default());
        let watched = Arc::clone(&progress);
        let work: Box<dyn FnOnce() -> Outcome + Send> = if let Some(order) = self.waiting.take() {
            Box::new(move || write_span(&shared, file.as_deref(), order, &watched).map(Some))
        } else if let Some(file) = file.filter(|_| std::mem::take(&mut self.has_new_edits)) {
            let edits = self.edits.clone();
            Box::new(move || write_notes(&file, &edits, &watched).map(|()| None))
        } else {
            return;
        };
        let ((sender, outcome), wake) = (mpsc::channel(), self.wake.clone());
        std::thread::spawn(move || {
            drop(sender.send(work()));
            wake(Duration::ZERO);
        });
        self.running = Some((progress, outcome));
    }

    /// Waits for all that was asked for.
    pub(crate) fn finish(&mut self) {
        loop {
            if let Some(Ok(Err(error))) = self.running.take().map(|(_, outcome)| outcome.recv()) {
                eprintln!("tegralens: {}", tegralens_protocol::text::printable(&format!("{error:#}")));
            }
            self.start_next();
            if self.running.is_none() {
                return;
            }
        }
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        self.finish();
    }
}

fn note_key(frame: &Frame) -> Option<(u64, u64)> {
    Note::from_frame(frame).ok().map(|note| (note.run_id, frame.time_ns()))
}

/// Ends a chunk for each second, as the recorder does, so that damage costs no more than in the original.
struct Output<'a> {
    writer: Writer<BufWriter<&'a File>>,
    flushed_ns: u64,
}

impl<'a> Output<'a> {
    fn new(file: &'a File) -> std::io::Result<Self> {
        Ok(Self { writer: Writer::new(BufWriter::new(file))?, flushed_ns: 0 })
    }

    fn write(&mut self, frame: &Frame) -> std::io::Result<()> {
        if frame.time_ns().abs_diff(self.flushed_ns) >= 1_000_000_000 {
            self.flushed_ns = frame.time_ns();
            self.writer.flush()?;
        }
        self.writer.write(frame)
    }

    fn finish(self) -> std::io::Result<()> {
        std::io::Write::flush(&mut self.writer.finish()?)
    }
}

fn read_file(
    file: &Path,
    progress: &Arc<Progress>,
    mut take: impl FnMut(&Frame) -> anyhow::Result<()>,
) -> anyhow::Result<Damage> {
    let mut reader = source::open_recording(file, progress)?;
    while let Some(frame) = reader.next_frame()? {
        take(&frame)?;
    }
    Ok(reader.damage())
}

fn read_backlog(
    shared: &Mutex<Shared>,
    progress: &Progress,
    mut take: impl FnMut(&Frame) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut next, end) = (0, shared.lock().backlog.as_ref().map_or(0, |backlog| backlog.arrivals()));
    while next < end {
        ensure!(!progress.is_cancelled(), "it was cancelled");
        let frames =
            shared.lock().backlog.as_ref().map(|backlog| backlog.read(next, FRAMES_PER_LOCK)).unwrap_or_default();
        frames.iter().try_for_each(|(_, frame)| take(frame))?;
        next = frames.last().map_or(end, |(number, _)| number + 1);
        progress.set(next, end);
    }
    Ok(())
}

fn write_span(
    shared: &Mutex<Shared>,
    source: Option<&Path>,
    SpanOrder { range_ns, path, existing }: SpanOrder,
    progress: &Arc<Progress>,
) -> anyhow::Result<Saved> {
    let (mut cutter, notes) = {
        let store = &shared.lock().store;
        (store.cutter(range_ns.clone()), store.note_frames(range_ns))
    };
    let mut written = Store::for_totals(i64::MIN..=i64::MAX);
    let fill = |file: &File| {
        let mut output = Output::new(file)?;
        let take = |frame: &Frame| {
            Ok(cutter.take(frame)?.iter().try_for_each(|frame| {
                written.ingest(frame);
                output.write(frame)
            })?)
        };
        match source {
            Some(source) => drop(read_file(source, progress, take)?),
            None => read_backlog(shared, progress, take)?,
        }
        ensure!(cutter.has_begun(), "the data of that span is no longer there. Select a later one");
        notes.iter().try_for_each(|note| output.write(note))?;
        Ok(output.finish()?)
    };
    draft::write(&path, existing, true, fill).with_context(|| format!("cannot save {}", path.display()))?;

    let is_short =
        |log| cutter.starts_late(log) && shared.lock().backlog.as_ref().is_some_and(|it| it.has_evicted(log));
    let lack = if Log::ALL.into_iter().any(is_short) { ", without its start, which had left memory" } else { "" };
    Ok(Saved { path, summary: recorder::summary(&written) + lack })
}

fn write_notes(path: &Path, edits: &NoteEdits, progress: &Arc<Progress>) -> anyhow::Result<()> {
    let fill = |file: &File| {
        let mut output = Output::new(file)?;
        let damage = read_file(path, progress, |frame| {
            if note_key(frame).is_none_or(|key| !edits.contains_key(&key)) {
                output.write(frame)?;
            }
            Ok(())
        })?;
        // A copy would hide the damage, or cut a recorder off from its file.
        ensure!(damage == Damage::default(), "it is damaged, or still being written");
        let mut kept = edits.values().filter(|frame| Note::from_frame(frame).is_ok_and(|note| !note.text.is_empty()));
        kept.try_for_each(|note| output.writer.write(note))?;
        Ok(output.finish()?)
    };
    draft::write(path, Existing::Replace, true, fill).map_err(|error| {
        anyhow!("the notes are not saved in {}: {error:#}. Save writes a copy that has them", path.display())
    })
}
