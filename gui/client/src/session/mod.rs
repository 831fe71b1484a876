//! One open source: its store, the thread that fills it, and what is being written from it.

mod loading;
mod recording;
mod saving;
mod shared;
mod writing;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use jiff::tz::TimeZone;
use parking_lot::{Mutex, MutexGuard};
use tegralens_link::{Event, Start, Subscription, Switch, Ticket, Wish};
use tegralens_model::analysis::Analysis;
use tegralens_model::edit::{Backlog, Retention};
use tegralens_model::import::{Delivery, Input, OwningDecoder};
use tegralens_model::store::{FrameOptions, Store};

use crate::boards::{self, Boards};
use crate::input_file::{InputFile, LogOptions};
use crate::pull::dates::viewer_clock;
use crate::source::Source;
use tegralens_model::import::Progress;

pub use recording::Recording;
pub use saving::Saver;

pub use shared::{RepaintLock, Shared, State, Wake};
pub use writing::{Content, SaveRequest, Saved};

/// The backlog of a session that keeps only what is recent. It holds two minutes of 25,000 kernels a second.
const RECENT_BACKLOG_BYTES: usize = 16 << 20;

/// Such a session is looked at once a second.
const RECENT_BATCH_PERIOD: Duration = Duration::from_secs(1);

/// How much of a source a session keeps.
#[derive(Clone, Copy)]
pub enum Keeping {
    /// Every reading and kernel, as far as this many bytes go.
    Detail(usize),
    /// What findings and totals need. A live source's stays small if [`Session::forget_old`] is called.
    Recent,
}

/// What all sessions of a window are opened with.
#[derive(Clone)]
pub struct SessionOpener {
    /// Where a board that answers is remembered.
    pub boards: Boards,
    /// How much each session keeps.
    pub keeping: Keeping,
    /// How logs are read.
    pub logs: LogOptions,
    /// How a loop's frames are found and judged.
    pub frames: FrameOptions,
    /// The zone in which times of day are shown and typed.
    pub zone: TimeZone,
    /// How a session asks for a repaint.
    pub wake: Wake,
}

/// One open source.
pub struct Session {
    /// What to call it until the board gives its name.
    label: String,
    shared: Arc<Mutex<Shared>>,
    /// The window holds this during a repaint, and the threads that fill the store wait for it.
    pub repaint_lock: RepaintLock,
    wake: Wake,
    /// The ticket, for a live source.
    pub ticket: Option<Ticket>,
    /// The path, for a recording or a log.
    pub path: Option<PathBuf>,
    /// How far its file has been read.
    pub loading: Arc<Progress>,
    /// Writes the files that are made from it.
    pub saver: Saver,
    // These are dropped in this order, so that the recorder and the viewer disconnect before an embedded agent stops.
    /// The recording that is being made of it.
    pub recording: Option<Recording>,
    subscription: Option<Subscription>,
    #[cfg(target_os = "linux")]
    agent: Option<crate::local::OwnAgent>,
}

impl SessionOpener {
    /// Opens a source, and starts the threads that fill its store.
    pub fn open(&self, source: Source) -> anyhow::Result<Session> {
        match source {
            Source::Board(ticket) => self.connect(ticket, Some(self.boards.clone())),
            Source::Recording(path) => {
                let label = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                let mut session = self.session(label, State::Loading, Some(std::path::absolute(&path)?));
                let delivery = if path.is_file() { Delivery::Batched } else { Delivery::EachFrame };
                let input = InputFile { path, logs: self.logs.clone() }.open(&session.loading)?;
                session.saver.writes_notes = input.is_plain_recording();
                session.load(input, delivery)?;
                Ok(session)
            }
            #[cfg(feature = "demo")]
            Source::Demo => {
                static DEMO: &[u8] = include_bytes!("../../../assets/demo.mcap");
                const ABOUT: &str = "This is a real recording from an NVIDIA H100 in a server, not from a Jetson.";

                let session = self.session("Demo".into(), State::Loading, None);
                let remark = tegralens_protocol::Remark { text: ABOUT.to_owned(), is_loss: false };
                session.lock().store.ingest(&tegralens_protocol::Payload::to_frame(&remark, 0)?);
                session.load(Input::new(DEMO, Default::default())?, Delivery::Batched)?;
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
        let (store, backlog_bytes) = match (self.keeping, &path) {
            (Keeping::Detail(bytes), Some(_)) => (Store::with_budget(bytes), 0),
            // Wire frames take a fifth of what their kernels take in the store, so with this share both reach about as
            // far back.
            (Keeping::Detail(bytes), None) => (Store::with_budget(bytes - bytes / 6), bytes / 6),
            (Keeping::Recent, Some(_)) => (Store::for_totals(i64::MIN..=i64::MAX), 0),
            (Keeping::Recent, None) => (Store::for_following(), RECENT_BACKLOG_BYTES),
        };
        let mut store = store.with_frame_options(self.frames.clone());
        store.clock_mut().set_zone(self.zone.clone());
        let shared = Arc::new(Mutex::new(Shared {
            store,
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
                path.clone().map(|path| InputFile { path, logs: self.logs.clone() }),
                self.wake.clone(),
            ),
            shared,
            repaint_lock: RepaintLock::default(),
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
        let (repaint_lock, mut to_remember, mut decoder) = (session.repaint_lock.clone(), None, None);
        let batch_period = if matches!(self.keeping, Keeping::Recent) { RECENT_BATCH_PERIOD } else { Duration::ZERO };
        session.subscription =
            Some(Subscription::start(ticket, Wish { start: Start::Oldest, batch_period }, move |event| {
                let decoder = decoder.get_or_insert_with(|| {
                    crate::priority::lower();
                    OwningDecoder::default()
                });
                // A wire frame is decoded before the store is locked, which shortens the window's wait by a third.
                let decoded = if let Event::Frame(frame) = &event { Some(decoder.decode(frame.clone())) } else { None };
                repaint_lock.wait();
                let mut shared = shared.lock();
                let before = shared.state.clone();
                match event {
                    Event::Connected(ticket, greeting) => {
                        viewer_clock(&greeting, SystemTime::now()).iter().for_each(|date| shared.store.ingest(date));
                        // Only a changed ticket is remembered, so that a board that the user has forgotten stays forgotten.
                        to_remember = Some(ticket.clone()).filter(|_| shared.reached.as_ref() != Some(&ticket));
                        (shared.state, shared.reached) = (State::Live, Some(ticket));
                    }
                    Event::Frame(frame) => {
                        shared.keep(&frame);
                        if let Some(mut work) =
                            decoded.and_then(|decoded| shared.store.ingest_without_loop_work(decoded))
                        {
                            MutexGuard::unlocked(&mut shared, || {
                                work.run();
                                repaint_lock.wait();
                            });
                            shared.store.finish_loop_work(work);
                        }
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
                let delay = if shared.state == before {
                    has_data.then_some(shared.repaint_delay)
                } else {
                    Some(Duration::ZERO)
                };
                drop(shared);
                if let Some(delay) = delay {
                    wake(delay);
                }
            })?);
        Ok(session)
    }
}

impl Session {
    fn load(&self, input: Input, delivery: Delivery) -> std::io::Result<()> {
        loading::start(
            input,
            delivery,
            &self.shared,
            self.repaint_lock.clone(),
            Arc::clone(&self.loading),
            self.wake.clone(),
        )
    }

    /// Whether this is the session of that file.
    pub fn has_opened(&self, path: &Path) -> bool {
        self.path.is_some() && self.path == std::path::absolute(path).ok()
    }

    /// Locks its store and its state. Its threads wait meanwhile.
    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }

    /// Returns the ticket for a second connection to its board.
    pub fn current_ticket(&self) -> Option<Ticket> {
        self.lock().reached.clone().or_else(|| self.ticket.clone())
    }

    /// Says why it has an agent of its own and what that cannot see, if it has one.
    pub fn own_agent_notice(&self) -> Option<&str> {
        #[cfg(target_os = "linux")]
        return self.agent.as_ref().map(|agent| agent.notice.as_str());
        #[cfg(not(target_os = "linux"))]
        None
    }

    /// Forgets what is old of a live source. `analysis` is the newest of its store.
    pub fn forget_old(&self, retention: &mut Retention, analysis: &Analysis) {
        if let Shared { store, backlog: Some(backlog), .. } = &mut *self.lock() {
            retention.apply(store, backlog, analysis);
        }
    }

    /// The span that a live source could still save whole.
    pub fn saveable_ns(&self) -> Option<std::ops::RangeInclusive<i64>> {
        let shared = self.lock();
        let (from_ns, to_ns) = shared.store.span_ns()?.into_inner();
        let whole_ns =
            shared.backlog.as_ref()?.whole_from_ns().map(|board_ns| shared.store.boot_ns() + board_ns as i64);
        Some(whole_ns.filter(|whole_ns| (from_ns..to_ns).contains(whole_ns)).unwrap_or(from_ns)..=to_ns)
    }

    /// Asks the board to change what it records.
    pub fn switch(&self, switch: Switch) {
        self.subscription.iter().for_each(|subscription| subscription.switch(switch));
    }

    /// What to call it, safe to print.
    pub fn label(&self) -> String {
        let shared = self.lock();
        let host_name =
            shared.store.board().map(|board| &board.name).filter(|it| self.ticket.is_some() && !it.is_empty());
        tegralens_common::text::printable(shared.remembered_as.as_ref().or(host_name).unwrap_or(&self.label))
    }

    /// Returns a name for a file that is made from it: its label and the time, without an extension.
    pub fn file_stem(&self) -> String {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        format!("{}-{time}", boards::plain_name(self.label().trim_end_matches(".mcap").trim_end_matches(".log")))
    }

    /// Returns a path in `directory` that no file has, with its name and `suffix` before the extension.
    pub fn new_path(&self, directory: &Path, suffix: &str, extension: &str) -> PathBuf {
        let names = boards::numbered_names(self.file_stem() + suffix);
        names.map(|name| directory.join(format!("{name}.{extension}"))).find(|path| !path.exists()).unwrap_or_default()
    }

    /// Sets a note, or removes it if the text is empty. The change also goes to the file that is open or being
    /// recorded.
    pub fn set_note(&mut self, time_ns: i64, text: &str) -> anyhow::Result<()> {
        let frame = self.lock().store.set_note(time_ns, text);
        let frame = frame.context("there is no room for a note there. Remove others, or choose a moment with data")?;
        self.recording.iter().for_each(|recording| recording.add(frame.clone()));
        self.saver.note_edit(frame);
        Ok(())
    }

    /// Returns the outcomes of the files that have been completed since the last call.
    pub fn finished_files(&mut self) -> Vec<anyhow::Result<Saved>> {
        let recorded =
            self.recording.take_if(|recording| recording.has_ended()).map(|mut recording| recording.finish());
        self.saver.poll().into_iter().chain(recorded).collect()
    }

    /// Whether a file is still being written from it.
    pub fn is_writing(&self) -> bool {
        self.recording.is_some() || self.saver.is_busy()
    }

    /// Starts recording the board to a new file in `directory`.
    pub fn start_recording(&mut self, directory: &Path) -> anyhow::Result<()> {
        let ticket = self.current_ticket().context("only a live board can be recorded")?;
        let path = self.new_path(directory, "", "mcap");
        self.recording = Some(Recording::start(ticket, path, self.wake.clone())?);
        Ok(())
    }
}
