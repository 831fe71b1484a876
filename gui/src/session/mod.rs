//! One open source: its store, the thread that fills it, and what is being written from it.

mod feed;
mod recording;
mod saving;
mod writing;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
// Its mutex is fair, so a thread that reads a file at full speed cannot starve the window.
use parking_lot::{Mutex, MutexGuard};
use tegralens_link::{Event, Start, Subscription, Ticket};
use tegralens_model::{Backlog, Input, Store};
use tegralens_protocol::{Frame, SetTracing};

use self::recording::Recording;
use self::saving::Saver;
pub(crate) use self::writing::{Content, Order, Saved};
use crate::boards::{self, Boards};
use crate::progress::Progress;
use crate::source::{InputFile, Source};

static DEMO: &[u8] = include_bytes!("../../assets/demo.mcap");

/// Asks the window to draw within this time.
pub(crate) type Wake = Arc<dyn Fn(Duration) + Send + Sync>;

/// What all sessions of a window are opened with.
#[derive(Clone)]
pub(crate) struct Opener {
    pub(crate) boards: Boards,
    /// For each session.
    pub(crate) budget_bytes: usize,
    /// Between the samples of a tegrastats log that has no times.
    pub(crate) interval: Option<Duration>,
    /// How the names begin of the NVTX ranges that are frames.
    pub(crate) frame_range: Option<String>,
    pub(crate) wake: Wake,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Connecting,
    Live,
    /// Also before the first connection.
    Reconnecting(String),
    Loading,
    Replaying,
    Loaded,
    /// The user has stopped the loading.
    Cancelled,
    /// For good: refused by the agent, or unreadable.
    Failed(String),
}

pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) state: State,
    /// A fault that stops nothing.
    pub(crate) warning: Option<String>,
    /// The board's name among the remembered ones, once it has answered.
    pub(crate) remembered_as: Option<String>,
    /// The ticket with what the last connection has taught, such as a new address.
    reached: Option<Ticket>,
    /// How long new data may wait to be drawn. The window lengthens it while that would change little.
    pub(crate) repaint_delay: Duration,
    /// Unless a file has the frames.
    backlog: Option<Backlog>,
}

impl Shared {
    fn keep(&mut self, frame: &Frame) {
        if let Some(backlog) = &mut self.backlog {
            backlog.push(frame.clone());
        }
    }
}

pub(crate) struct Session {
    /// What to call it until the board gives its name.
    label: String,
    shared: Arc<Mutex<Shared>>,
    wake: Wake,
    /// Of a live source.
    pub(crate) ticket: Option<Ticket>,
    /// Of a recording or a log.
    pub(crate) path: Option<PathBuf>,
    pub(crate) loading: Arc<Progress>,
    pub(crate) saver: Saver,
    // Dropped in this order: the recorder and the viewer say goodbye before an embedded agent goes.
    pub(crate) recording: Option<Recording>,
    subscription: Option<Subscription>,
    #[cfg(target_os = "linux")]
    agent: Option<tegralens_agent::RunningAgent>,
}

impl Opener {
    pub(crate) fn open(&self, source: Source) -> anyhow::Result<Session> {
        match source {
            Source::Board(ticket) => self.connect(ticket, Some(self.boards.clone())),
            Source::Recording(path) => {
                let label = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                let mut session = self.session(label, State::Loading, Some(std::path::absolute(&path)?));
                let input = InputFile { path, interval: self.interval }.open(&session.loading)?;
                session.saver.writes_notes = input.is_plain_recording();
                feed::start(input, &session)?;
                Ok(session)
            }
            Source::Demo => {
                let session = self.session("Demo".into(), State::Replaying, None);
                feed::start(Input::new(DEMO, None)?, &session)?;
                Ok(session)
            }
            #[cfg(target_os = "linux")]
            Source::ThisMachine => {
                let (ticket, agent) = crate::local::agent()?;
                let mut session = self.connect(ticket, None)?;
                session.agent = agent;
                Ok(session)
            }
        }
    }

    fn session(&self, label: String, state: State, path: Option<PathBuf>) -> Session {
        // Frames take a fifth of what their kernels do in the store, so both reach about as far back.
        let backlog_bytes = if path.is_some() { 0 } else { self.budget_bytes / 6 };
        let shared = Arc::new(Mutex::new(Shared {
            store: Store::with_budget(self.budget_bytes - backlog_bytes).with_frame_range(self.frame_range.clone()),
            state,
            warning: None,
            remembered_as: None,
            reached: None,
            repaint_delay: Duration::ZERO,
            backlog: path.is_none().then(|| Backlog::new(backlog_bytes)),
        }));
        Session {
            label,
            saver: Saver::new(
                Arc::clone(&shared),
                path.clone().map(|path| InputFile { path, interval: self.interval }),
                self.wake.clone(),
            ),
            shared,
            wake: self.wake.clone(),
            ticket: None,
            path,
            loading: Arc::default(),
            recording: None,
            subscription: None,
            #[cfg(target_os = "linux")]
            agent: None,
        }
    }

    fn connect(&self, ticket: Ticket, remember_in: Option<Boards>) -> anyhow::Result<Session> {
        let mut session = self.session(ticket.address().to_owned(), State::Connecting, None);
        session.ticket = Some(ticket.clone());
        let (shared, wake) = (Arc::clone(&session.shared), self.wake.clone());
        let mut to_remember = None;
        session.subscription = Some(Subscription::start(ticket, Start::Oldest, move |event| {
            let mut shared = shared.lock();
            let before = shared.state.clone();
            match event {
                Event::Connected(ticket) => {
                    // Only news, so that a board that the user has forgotten stays so.
                    to_remember = Some(ticket.clone()).filter(|_| shared.reached.as_ref() != Some(&ticket));
                    (shared.state, shared.reached) = (State::Live, Some(ticket));
                }
                Event::Frame(frame) => {
                    shared.keep(&frame);
                    shared.store.ingest(&frame);
                }
                Event::Heads(_) => {}
                Event::Preview(frame) => shared.store.preview(&frame),
                Event::Disconnected(error) if error.is_final() => shared.state = State::Failed(error.to_string()),
                Event::Disconnected(error) => shared.state = State::Reconnecting(error.to_string()),
            }
            if let Some(board) = shared.store.board()
                && let Some((boards, ticket)) = remember_in.as_ref().zip(to_remember.take())
            {
                match boards.remember(&board.name, &ticket) {
                    Ok(name) => shared.remembered_as = Some(name),
                    Err(error) => shared.warning = Some(format!("{error:#}")),
                }
            }
            let has_data = shared.state == State::Live;
            let delay =
                if shared.state == before { has_data.then_some(shared.repaint_delay) } else { Some(Duration::ZERO) };
            drop(shared);
            delay.into_iter().for_each(&*wake);
        })?);
        Ok(session)
    }
}

impl Session {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }

    /// For a second connection to its board.
    pub(crate) fn current_ticket(&self) -> Option<Ticket> {
        self.lock().reached.clone().or_else(|| self.ticket.clone())
    }

    pub(crate) fn set_tracing(&self, order: SetTracing) {
        self.subscription.iter().for_each(|subscription| subscription.set_tracing(order));
    }

    pub(crate) fn label(&self) -> String {
        let shared = self.lock();
        let host_name =
            shared.store.board().map(|board| &board.name).filter(|it| self.ticket.is_some() && !it.is_empty());
        tegralens_protocol::text::printable(shared.remembered_as.as_ref().or(host_name).unwrap_or(&self.label))
    }

    /// For a file made from it: its name and the time, without an extension.
    pub(crate) fn file_stem(&self) -> String {
        let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string().replace([':', '-'], "");
        format!("{}-{time}", boards::plain_name(self.label().trim_end_matches(".mcap").trim_end_matches(".log")))
    }

    /// An empty text removes the note. The change also goes to the file that is open or being recorded.
    pub(crate) fn set_note(&mut self, time_ns: i64, text: &str) -> anyhow::Result<()> {
        let frame = self.lock().store.set_note(time_ns, text);
        let frame = frame.context("there is no room for a note there. Remove others, or choose a moment with data")?;
        self.recording.iter().for_each(|recording| recording.add(frame.clone()));
        self.saver.note_edit(frame);
        Ok(())
    }

    /// The outcomes of the files that have been completed since the last call.
    pub(crate) fn finished_files(&mut self) -> Vec<anyhow::Result<Saved>> {
        let recorded =
            self.recording.take_if(|recording| recording.has_ended()).map(|mut recording| recording.finish());
        self.saver.poll().into_iter().chain(recorded).collect()
    }

    /// Whether a file is still being written from it.
    pub(crate) fn is_writing(&self) -> bool {
        self.recording.is_some() || self.saver.is_busy()
    }

    pub(crate) fn start_recording(&mut self, directory: &Path) -> anyhow::Result<()> {
        let ticket = self.current_ticket().context("only a live board can be recorded")?;
        let mut paths = boards::numbered_names(self.file_stem()).map(|stem| directory.join(stem + ".mcap"));
        let path = paths.find(|path| !path.exists()).unwrap_or_default();
        self.recording = Some(Recording::start(ticket, path, self.wake.clone())?);
        Ok(())
    }
}
