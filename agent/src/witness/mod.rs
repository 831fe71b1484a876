//! What `run` keeps beside its program: an agent of its own, without a port, that the program's probes also send to.
//!
//! So the summary and `--output` hold that program alone, and need no running agent.

mod summary;

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
pub use summary::Summary;
use tegralens_link::Start;
use tegralens_protocol::recording::{Syncer, Writer};
use tegralens_protocol::{Begin, Frame, Log, Payload, Remark, probe_socket};
use tokio::sync::oneshot;

use crate::files::Root;
use crate::history::{Cursor, History};
use crate::intake::{self, Probes};
use crate::sampler::{self, Publisher, Sampler};
use crate::{DEFAULT_RATE_HZ, lock, monotonic_ns, sensors};

/// The activity log holds about a second of the fastest storm.
const READ_PERIOD: Duration = Duration::from_millis(50);

/// What a killed `run` loses of its recording at most.
const FLUSH_PERIOD: Duration = Duration::from_secs(1);

/// For the probes' last frames, once the program has exited.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);

/// What the program did, and whether all of it could be written.
pub type Outcome = (Summary, io::Result<()>);

/// Listens until it is finished.
pub struct Witness {
    directory: tempfile::TempDir,
    probes: Arc<Probes>,
    stop: oneshot::Sender<Option<Remark>>,
    thread: JoinHandle<Outcome>,
}

impl Witness {
    /// With an `output`, it also samples the board at `root`, and records both.
    pub fn start(root: &Path, output: Option<File>) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listen = || {
            // The program may give up its user. Only who knows the directory's name can enter.
            let directory = tempfile::Builder::new().prefix("tegralens-run-").tempdir()?;
            let (_entered, path) = (runtime.enter(), directory.path().join(probe_socket::FILE_NAME));
            let listener = tokio::net::UnixListener::bind(&path)?;
            std::fs::set_permissions(&path, Permissions::from_mode(0o666))?;
            std::fs::set_permissions(directory.path(), Permissions::from_mode(0o711))?;
            io::Result::Ok((directory, listener))
        };
        let (directory, listener) =
            listen().context("cannot make a socket among the temporary files. Set TMPDIR to a short, writable path")?;

        let history = Arc::new(History::of_new_run());
        let cursors = Log::ALL.map(|log| history.cursor(log, Start::Oldest, 0));
        let tape = output.map(|file| Tape::start(file, root, &history)).transpose()?;
        let mut reader = Reader { cursors, summary: Summary::default(), tape, written: Ok(()) };
        let (stop, stopped) = oneshot::channel();
        let registry = Arc::<Probes>::default();
        let probes = Arc::clone(&registry);
        let thread = std::thread::Builder::new().name("witness".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = intake::serve(listener, &history, &probes) => {}
                    () = reader.follow(stopped, &probes) => {}
                }
            });
            reader.finish()
        })?;
        Ok(Self { directory, probes: registry, stop, thread })
    }

    /// Where the probes are to send.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join(probe_socket::FILE_NAME)
    }

    /// Whether any probe is connected.
    pub fn has_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    /// Takes in what has been sent, and completes the recording. `remark` goes into it and into the summary.
    pub fn finish(self, remark: Option<Remark>) -> anyhow::Result<Outcome> {
        drop(self.stop.send(remark));
        self.thread.join().ok().context("the summary crashed; please report this")
    }
}

struct Tape {
    writer: Writer<File>,
    flushed: Instant,
    _sampler: Sampler,
    _syncer: Syncer,
}

impl Tape {
    fn start(file: File, root: &Path, history: &Arc<History>) -> anyhow::Result<Self> {
        let (period, publisher) =
            (Duration::from_secs_f64(DEFAULT_RATE_HZ.recip()), Publisher::quiet(Arc::clone(history)));
        let began_ns = monotonic_ns();
        let sampler = Sampler::start(&sensors::ALL, Arc::new(Root::new(root)), period, Some(publisher))?;
        let board = sampler::board_frame(&lock(&sampler.latest), history.run_id, began_ns, monotonic_ns())?;
        let (syncer, mut writer) = (Syncer::start(&file)?, Writer::new(file)?);
        writer.write(&board)?;
        writer.write(&Begin.to_frame(began_ns)?)?;
        writer.flush().context("cannot write the recording. Choose another place")?;
        Ok(Self { writer, flushed: Instant::now(), _sampler: sampler, _syncer: syncer })
    }
}

struct Reader {
    cursors: [Cursor; 2],
    summary: Summary,
    tape: Option<Tape>,
    written: io::Result<()>,
}

impl Reader {
    async fn follow(&mut self, mut stopped: oneshot::Receiver<Option<Remark>>, probes: &Probes) {
        let remark = loop {
            match tokio::time::timeout(READ_PERIOD, &mut stopped).await {
                Ok(remark) => break remark.ok().flatten(),
                Err(_) => self.read(),
            }
        };
        let deadline = Instant::now() + DRAIN_PATIENCE;
        let is_drained = loop {
            // Lets the connections that wait be taken.
            let last_id = probes.last_id();
            tokio::time::sleep(READ_PERIOD / 5).await;
            probes.stop_listening();
            let is_drained = probes.is_empty() && probes.last_id() == last_id;
            self.read();
            if is_drained || Instant::now() >= deadline {
                break is_drained;
            }
        };
        let text = "The probes had sent more than could be read in time, so the end of the trace is missing.";
        let remarks = remark.into_iter().chain((!is_drained).then(|| Remark { text: text.into(), is_loss: true }));
        self.take(&Vec::from_iter(remarks.filter_map(|remark| remark.to_frame(monotonic_ns()).ok())));
    }

    fn read(&mut self) {
        let frames: Vec<_> = self.cursors.iter_mut().flat_map(Cursor::take_waiting).collect();
        self.take(&frames);
    }

    fn take(&mut self, frames: &[Frame]) {
        frames.iter().for_each(|frame| self.summary.take(frame));
        let Some(tape) = self.tape.as_mut().filter(|_| self.written.is_ok()) else { return };
        self.written = frames.iter().try_for_each(|frame| tape.writer.write(frame));
        if self.written.is_ok() && tape.flushed.elapsed() + READ_PERIOD >= FLUSH_PERIOD {
            (self.written, tape.flushed) = (tape.writer.flush(), Instant::now());
        }
    }

    fn finish(self) -> Outcome {
        let close = |()| self.tape.map_or(Ok(()), |tape| tape.writer.finish().map(drop));
        (self.summary, self.written.and_then(close))
    }
}
