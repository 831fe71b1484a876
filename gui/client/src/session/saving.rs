//! Writes the files that the window is asked for, one at a time, on another thread.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;
use tegralens_protocol::Frame;

use super::shared::{Shared, Wake};
use super::writing::{Content, NoteEdits, SaveRequest, Saved, note_key, write_file, write_notes};
use crate::input_file::InputFile;
use tegralens_model::import::Progress;

/// The outcome of a job. It is `None` for saved notes, which are not worth a message.
type Outcome = anyhow::Result<Option<Saved>>;

/// The queue of a session's files to write. Dropping it completes all that was asked for.
pub struct Saver {
    shared: Arc<Mutex<Shared>>,
    /// The file that is open.
    file: Option<InputFile>,
    /// Whether that file is a recording, which can take notes.
    pub writes_notes: bool,
    wake: Wake,
    /// The edits are kept after they are written, so that one that failed is tried again with the next.
    edits: NoteEdits,
    has_new_edits: bool,
    waiting: Option<SaveRequest>,
    running: Option<(Arc<Progress>, Receiver<Outcome>)>,
    /// What the job that was started last does.
    job: Job,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Job {
    SaveSpan,
    FetchBlackBox,
    WriteNotes,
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
            job: Job::SaveSpan,
        }
    }

    pub(super) fn note_edit(&mut self, frame: Frame) {
        if let Some(key) = note_key(&frame).filter(|_| self.writes_notes) {
            self.edits.insert(key, frame);
            self.has_new_edits = true;
        }
    }

    /// Queues a file. It starts with the next [`poll`](Self::poll).
    pub fn save(&mut self, order: SaveRequest) -> anyhow::Result<()> {
        ensure!(self.waiting.is_none(), "two files are being saved already. Try again when one is done");
        let is_source = self.file.as_ref().is_some_and(|file| file.reads(&order.path));
        ensure!(!is_source, "that is the recording that is open. Choose another name");
        self.waiting = Some(order);
        Ok(())
    }

    /// Whether anything is being written, or waits to be.
    pub fn is_busy(&self) -> bool {
        self.running.is_some() || self.waiting.is_some() || self.has_new_edits
    }

    /// Whether a note is still on its way into the file that is open.
    pub fn has_unsaved_notes(&self) -> bool {
        self.has_new_edits || self.running.is_some() && self.job == Job::WriteNotes
    }

    /// Whether what is being written comes from a black box.
    pub fn is_fetching(&self) -> bool {
        self.running.is_some() && self.job == Job::FetchBlackBox
    }

    /// The progress of what is being written.
    pub fn progress(&self) -> Option<&Progress> {
        self.running.as_ref().map(|(progress, _)| &**progress)
    }

    /// Starts what waits, and returns the outcome of what has ended. What the user has cancelled has no outcome.
    pub fn poll(&mut self) -> Option<anyhow::Result<Saved>> {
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
        self.job = match self.waiting.as_ref().map(|order| &order.content) {
            Some(Content::Span(..) | Content::Finding(..) | Content::Comparison(_) | Content::Incident(..)) => {
                Job::SaveSpan
            }
            Some(Content::BlackBox(..)) => Job::FetchBlackBox,
            None => Job::WriteNotes,
        };
        let work: Box<dyn FnOnce() -> Outcome + Send> = if let Some(order) = self.waiting.take() {
            Box::new(move || write_file(&shared, file.as_ref(), order, &watched).map(Some))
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

    /// Waits for all that was asked for, when the window is closed. Only a fetch is cancelled: it may take hours, and
    /// the board keeps its data.
    fn finish(&mut self) {
        loop {
            if self.job == Job::FetchBlackBox
                && let Some(progress) = self.progress()
            {
                progress.cancel();
            }
            if let Some(Ok(Err(error))) = self.running.take().map(|(_, outcome)| outcome.recv()) {
                log::warn!("{}", tegralens_common::text::printable(&format!("{error:#}")));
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
