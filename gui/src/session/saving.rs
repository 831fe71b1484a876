//! Writes the files that the window is asked for, and notes into the recording that is open. One thread does one at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use tegralens_link::Ticket;
use tegralens_model::{Export, Format};
use tegralens_protocol::recording::Damage;
use tegralens_protocol::{Frame, Log, Note, Payload};

use super::{Shared, Wake};
use crate::draft::{self, Existing};
use crate::output::Output;
use crate::progress::Progress;
use crate::pull::{Pull, Pulled};
use crate::recorder;
use crate::source::InputFile;

/// Copied at once from the backlog, for which the window must wait.
const FRAMES_PER_LOCK: usize = 2048;

pub(crate) enum Content {
    /// Without a format, as a recording.
    Span(Option<Format>, RangeInclusive<i64>),
    /// From so long ago, or all of it.
    BlackBox(Ticket, Option<Duration>),
}

pub(crate) struct Order {
    pub(crate) content: Content,
    pub(crate) path: PathBuf,
    pub(crate) existing: Existing,
}

pub(crate) struct Saved {
    pub(crate) path: PathBuf,
    pub(crate) summary: String,
    pub(crate) is_recording: bool,
}

/// Saved notes are not worth a message.
type Outcome = anyhow::Result<Option<Saved>>;

/// By run and time.
type NoteEdits = BTreeMap<(u64, u64), Frame>;

/// Dropping it completes all that was asked for.
pub(crate) struct Saver {
    shared: Arc<Mutex<Shared>>,
    /// The one that is open.
    file: Option<InputFile>,
    /// Whether that is a recording, which can take them.
    pub(crate) writes_notes: bool,
    wake: Wake,
    /// Kept after they are written, so that an edit that failed is tried again with the next.
    edits: NoteEdits,
    has_new_edits: bool,
    waiting: Option<Order>,
    running: Option<(Arc<Progress>, Receiver<Outcome>)>,
    is_fetching: bool,
}

impl Saver {
    pub(super) fn new(shared: Arc<Mutex<Shared>>, file: Option<InputFile>, wake: Wake) -> Self {
        Self {
            shared,
            file,
            writes_notes: false,
            wake,
            edits: NoteEdits::new(),
            has_new_edits: false,
            waiting: None,
            running: None,
            is_fetching: false,
        }
    }

    pub(super) fn note_edit(&mut self, frame: Frame) {
        if let Some(key) = note_key(&frame).filter(|_| self.writes_notes) {
            self.edits.insert(key, frame);
            self.has_new_edits = true;
        }
    }

    pub(crate) fn save(&mut self, order: Order) -> anyhow::Result<()> {
        ensure!(self.waiting.is_none(), "two files are being saved already. Try again when one is done");
        let is_source = self.file.as_ref().is_some_and(|file| draft::is_same_file(&file.path, &order.path));
        ensure!(!is_source, "that is the recording that is open. Choose another name");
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
        self.is_fetching = self.waiting.as_ref().is_some_and(|order| matches!(order.content, Content::BlackBox(..)));
        let work: Box<dyn FnOnce() -> Outcome + Send> = if let Some(order) = self.waiting.take() {
            Box::new(move || carry_out(&shared, file.as_ref(), order, &watched).map(Some))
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

    /// Waits for all that was asked for. Only a fetch is cancelled: it may take hours, and the board keeps its data.
    pub(crate) fn finish(&mut self) {
        loop {
            self.progress().filter(|_| self.is_fetching).into_iter().for_each(Progress::cancel);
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

fn read_source(
    shared: &Mutex<Shared>,
    file: Option<&InputFile>,
    progress: &Arc<Progress>,
    take: impl FnMut(&Frame) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    match file {
        Some(file) => file.read(progress, take).map(drop),
        None => read_backlog(shared, progress, take),
    }
}

fn carry_out(
    shared: &Mutex<Shared>,
    source: Option<&InputFile>,
    Order { content, path, existing }: Order,
    progress: &Arc<Progress>,
) -> anyhow::Result<Saved> {
    let (format, range_ns) = match content {
        Content::Span(format, range_ns) => (format, range_ns),
        Content::BlackBox(ticket, since) => {
            let pull = Pull { ticket, since, until: Duration::ZERO, path, existing };
            let Pulled { store, problem } = pull.run(progress, |_| {})?;
            let problem = problem.map(|problem| format!(". The black box has paused: {problem}")).unwrap_or_default();
            return Ok(Saved { path: pull.path, summary: recorder::summary(&store) + &problem, is_recording: true });
        }
    };
    let (mut cutter, closing_frames) = {
        let store = &shared.lock().store;
        (store.cutter(range_ns.clone()), store.closing_frames(range_ns.clone()))
    };
    const GONE: &str = "the data of that span is no longer there. Select a later one";
    let fill = |file: &File| {
        let Some(format) = format else {
            let mut output = Output::new(file)?;
            read_source(shared, source, progress, |frame| {
                Ok(cutter.take(frame)?.iter().try_for_each(|it| output.write(it))?)
            })?;
            ensure!(cutter.has_begun(), GONE);
            closing_frames.iter().try_for_each(|frame| output.write(frame))?;
            return Ok(recorder::summary(&output.finish()?));
        };
        let mut export = Export::new(format, &shared.lock().store, range_ns, file)?;
        // The cutter only tells how far back the frames reach.
        read_source(shared, source, progress, |frame| Ok(cutter.take(frame).map(|_| export.take(frame))??))?;
        ensure!(cutter.has_begun(), GONE);
        Ok(export.finish()?)
    };
    let summary =
        draft::write(&path, existing, true, fill).with_context(|| format!("cannot save {}", path.display()))?;

    let is_short =
        |log| cutter.starts_late(log) && shared.lock().backlog.as_ref().is_some_and(|it| it.has_evicted(log));
    let lack = if Log::ALL.into_iter().any(is_short) { ", without its start, which had left memory" } else { "" };
    Ok(Saved { path, summary: summary + lack, is_recording: format.is_none() })
}

fn write_notes(source: &InputFile, edits: &NoteEdits, progress: &Arc<Progress>) -> anyhow::Result<()> {
    let fill = |file: &File| {
        let mut output = Output::new(file)?;
        let damage = source.read(progress, |frame| {
            if note_key(frame).is_none_or(|key| !edits.contains_key(&key)) {
                output.copy(frame)?;
            }
            Ok(())
        })?;
        // A copy would hide the damage, or cut a recorder off from its file.
        ensure!(damage == Damage::default(), "it is damaged, or still being written");
        let mut kept = edits.values().filter(|frame| Note::from_frame(frame).is_ok_and(|note| !note.text.is_empty()));
        kept.try_for_each(|note| output.copy(note))?;
        Ok(output.finish().map(drop)?)
    };
    draft::write(&source.path, Existing::Replace, true, fill).map_err(|error| {
        anyhow!("the notes are not saved in {}: {error:#}. Save writes a copy that has them", source.path.display())
    })
}
