//! One open source: its store, and the thread that fills it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use tegralens_link::{Event, Start, Subscription, Ticket};
use tegralens_model::Store;
use tegralens_protocol::SetTracing;
use tegralens_protocol::recording::Reader;

use crate::boards::{self, Boards};
use crate::recorder::{self, Recorder};
use crate::source::{self, Source};

static DEMO: &[u8] = include_bytes!("../assets/demo.mcap");

/// Tells the window that there is something new.
pub(crate) type Wake = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Connecting,
    Live,
    Reconnecting(String),
    Loading,
    Replaying,
    Loaded,
    /// For good: refused by the agent, or unreadable.
    Failed(String),
}

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) state: State,
    /// A fault that stops nothing.
    pub(crate) warning: Option<String>,
}

pub(crate) struct Session {
    /// What to call it until the board gives its name.
    label: String,
    shared: Arc<Mutex<Shared>>,
    /// Of a live source.
    pub(crate) ticket: Option<Ticket>,
    // Dropped in this order: the recorder and the viewer say goodbye before an embedded agent goes.
    pub(crate) recording: Option<Recording>,
    subscription: Option<Subscription>,
    #[cfg(target_os = "linux")]
    agent: Option<tegralens_agent::RunningAgent>,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    fn new(label: String, state: State) -> Self {
        Self {
            label,
            shared: Arc::new(Mutex::new(Shared { state, ..Shared::default() })),
            ticket: None,
            recording: None,
            subscription: None,
            #[cfg(target_os = "linux")]
            agent: None,
        }
    }

    pub(crate) fn open(source: Source, boards: &Boards, wake: Wake) -> anyhow::Result<Self> {
        match source {
            Source::Board(ticket) => Self::connect(ticket, Some(boards.clone()), wake),
            Source::Recording(path) => {
                let label = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                Self::read(label, source::open_recording(&path)?, State::Loading, wake)
            }
            Source::Demo => Self::read("Demo".into(), Reader::new(DEMO)?, State::Replaying, wake),
            #[cfg(target_os = "linux")]
            Source::ThisMachine => {
                let (ticket, agent) = crate::local::agent()?;
                let mut session = Self::connect(ticket, None, wake)?;
                session.agent = agent;
                Ok(session)
            }
        }
    }

    fn connect(ticket: Ticket, mut remember_in: Option<Boards>, wake: Wake) -> anyhow::Result<Self> {
        let mut session = Self::new(ticket.address.clone(), State::Connecting);
        session.ticket = Some(ticket.clone());
        let shared = Arc::clone(&session.shared);
        session.subscription = Some(Subscription::start(ticket.clone(), Start::Oldest, move |event| {
            let mut shared = lock(&shared);
            match event {
                Event::Connected => shared.state = State::Live,
                Event::Frame(frame) => shared.store.ingest(&frame),
                Event::Disconnected(error) if error.is_final() => shared.state = State::Failed(error.to_string()),
                Event::Disconnected(error) => shared.state = State::Reconnecting(error.to_string()),
            }
            if let Some(board) = shared.store.board()
                && let Some(boards) = remember_in.take()
            {
                shared.warning = boards.remember(&board.name, &ticket).err().map(|error| format!("{error:#}"));
            }
            drop(shared);
            wake();
        })?);
        Ok(session)
    }

    fn read(
        label: String,
        reader: Reader<impl Read + Send + 'static>,
        state: State,
        wake: Wake,
    ) -> anyhow::Result<Self> {
        let is_paced = state == State::Replaying;
        let session = Self::new(label, state);
        let shared = Arc::downgrade(&session.shared);
        std::thread::Builder::new().name("reader".into()).spawn(move || feed(reader, &shared, is_paced, &wake))?;
        Ok(session)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Shared> {
        lock(&self.shared)
    }

    pub(crate) fn set_tracing(&self, order: SetTracing) {
        self.subscription.iter().for_each(|subscription| subscription.set_tracing(order));
    }

    pub(crate) fn label(&self) -> String {
        let host_name = self.lock().store.board().map(|board| board.name.clone());
        let name = host_name.filter(|name| self.ticket.is_some() && !name.is_empty());
        tegralens_protocol::text::printable(name.as_ref().unwrap_or(&self.label))
    }

    /// Records into `directory`, under the board's name and the time.
    pub(crate) fn start_recording(&mut self, directory: &Path, wake: Wake) -> anyhow::Result<()> {
        let ticket = self.ticket.clone().context("only a live board can be recorded")?;
        let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string().replace([':', '-'], "");
        let stem = format!("{}-{time}", boards::plain_name(&self.label()));
        let mut paths = boards::numbered_names(stem).map(|stem| directory.join(stem + ".mcap"));
        let path = paths.find(|path| !path.exists()).unwrap_or_default();

        let recorder = Recorder { ticket, path: path.clone(), duration: None, replaces: false };
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || {
            let outcome = recorder.run(&stopped, |_| {}).map(|store| recorder::summary(&store));
            wake();
            outcome
        })?;
        self.recording = Some(Recording { path, started: Instant::now(), stop, thread: Some(thread) });
        Ok(())
    }
}

/// Fills the store until the file ends or the session is closed.
fn feed(mut reader: Reader<impl Read>, shared: &Weak<Mutex<Shared>>, is_paced: bool, wake: &Wake) {
    let started = Instant::now();
    let mut first_ns = None;
    loop {
        let next = reader.next_frame();
        if let (true, Ok(Some(frame))) = (is_paced, &next) {
            let due = Duration::from_nanos(frame.time_ns().saturating_sub(*first_ns.get_or_insert(frame.time_ns())));
            std::thread::sleep(due.saturating_sub(started.elapsed()));
        }
        let Some(shared) = shared.upgrade() else { return };
        let mut shared = lock(&shared);
        match &next {
            Ok(Some(frame)) => shared.store.ingest(frame),
            Ok(None) => shared.state = State::Loaded,
            Err(error) => shared.state = State::Failed(format!("cannot read the rest of the file: {error}")),
        }
        let has_ended = !matches!(next, Ok(Some(_)));
        if has_ended {
            shared.store.note_damage(reader.damage());
        }
        drop(shared);
        wake();
        if has_ended {
            return;
        }
    }
}

/// A recording in progress. Dropping it completes the file.
pub(crate) struct Recording {
    pub(crate) path: PathBuf,
    pub(crate) started: Instant,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<anyhow::Result<String>>>,
}

impl Recording {
    pub(crate) fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Completes the file, and says what it holds.
    pub(crate) fn finish(&mut self) -> anyhow::Result<String> {
        // Relaxed, like the recorder's load: the flag guards no other memory.
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().and_then(|thread| thread.join().ok()).context("the recorder crashed; please report this")?
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.thread.is_some()
            && let Err(error) = self.finish()
        {
            eprintln!("tegralens: {error:#}");
        }
    }
}
