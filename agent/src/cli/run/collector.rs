//! Collects what `run` needs: it is an agent without a port, to which the program's probes also send.
//!
//! So the summary and `--output` hold that program alone, and need no running agent.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use tegralens_common::probe_socket;
use tegralens_common::recording_writer::RecordingWriter;
use tegralens_link::Start;
use tegralens_protocol::{Event, Events, Frame, Log, Payload, Remark};
use tokio::sync::oneshot;

use crate::collect::intake::{self, ProbeRegistry};
use crate::collect::sampler::{self, Publisher, Sampler};
use crate::collect::sensors;
use crate::history::{Cursor, History};
use crate::host::clock::monotonic_ns;
use crate::host::files::Root;
use crate::host::lock::lock;
use crate::serve::agent::DEFAULT_RATE_HZ;

pub(super) use super::summary::Summary;

/// The activity log holds about a second of the fastest storm.
const READ_PERIOD: Duration = Duration::from_millis(50);

/// How long the probes' last wire frames are waited for, once the program has exited.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);

/// What the program did, and whether all of it could be written.
pub(super) type Outcome = (Summary, io::Result<()>);

/// Listens until it is finished.
pub(super) struct RunCollector {
    directory: tempfile::TempDir,
    history: Arc<History>,
    probes: Arc<ProbeRegistry>,
    stop: oneshot::Sender<Option<Remark>>,
    thread: JoinHandle<Outcome>,
}

impl RunCollector {
    /// Starts listening. With an `output`, it also samples the board at `root`, and records both.
    pub(super) fn start(root: &Path, output: Option<File>) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listen = || {
            // The socket is open to all, since the program may give up its user. Only who knows the directory's name
            // can reach it.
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
        let recording = output.map(|file| RunRecording::start(file, root, &history)).transpose()?;
        let mut reader = HistoryReader {
            cursors,
            summary: history.observe(Summary::default()),
            missed_records: 0,
            recording,
            written: Ok(()),
        };
        let (stop, stopped) = oneshot::channel();
        let registry = Arc::<ProbeRegistry>::default();
        let (probes, shared_history) = (Arc::clone(&registry), Arc::clone(&history));
        let thread = std::thread::Builder::new().name("collector".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = intake::serve(listener, &history, &probes) => {}
                    () = reader.follow(stopped, &probes) => {}
                }
            });
            reader.finish()
        })?;
        Ok(Self { directory, history: shared_history, probes: registry, stop, thread })
    }

    /// Where the probes are to send.
    pub(super) fn socket(&self) -> PathBuf {
        self.directory.path().join(probe_socket::FILE_NAME)
    }

    /// Whether any probe is connected.
    pub(super) fn has_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    /// Adds an event that happens now.
    pub(super) fn add_event(&self, event: Event) {
        if let Ok(frame) = Events(vec![event]).to_frame(monotonic_ns()) {
            self.history.append_readings(frame, 0);
        }
    }

    /// Takes in what has been sent, and completes the recording. `remark` goes into it and into the summary.
    pub(super) fn finish(self, remark: Option<Remark>) -> anyhow::Result<Outcome> {
        drop(self.stop.send(remark));
        self.thread.join().ok().context("the summary crashed; please report this")
    }
}

struct RunRecording {
    writer: RecordingWriter<File>,
    _sampler: Sampler,
}

impl RunRecording {
    fn start(file: File, root: &Path, history: &Arc<History>) -> anyhow::Result<Self> {
        let (period, publisher) =
            (Duration::from_secs_f64(DEFAULT_RATE_HZ.recip()), Publisher::quiet(Arc::clone(history)));
        let began_ns = monotonic_ns();
        let sampler = Sampler::start(sensors::ALL, Arc::new(Root::new(root)), period, Some(publisher))?;
        let board = sampler::board_frame(&lock(&sampler.latest), history.run_id, began_ns)?;
        let mut writer = RecordingWriter::live(file)?;
        writer.write_opening(&board, began_ns)?;
        writer.flush().context("cannot write the recording. Choose another place")?;
        Ok(Self { writer, _sampler: sampler })
    }
}

struct HistoryReader {
    cursors: [Cursor; 2],
    summary: Arc<std::sync::Mutex<Summary>>,
    /// How many operations left the history before they could be written.
    missed_records: u64,
    recording: Option<RunRecording>,
    written: io::Result<()>,
}

impl HistoryReader {
    async fn follow(&mut self, mut stopped: oneshot::Receiver<Option<Remark>>, probes: &ProbeRegistry) {
        let remark = loop {
            match tokio::time::timeout(READ_PERIOD, &mut stopped).await {
                Ok(remark) => break remark.ok().flatten(),
                Err(_) => self.read(),
            }
        };
        let deadline = Instant::now() + DRAIN_PATIENCE;
        let is_drained = loop {
            // The pause lets the intake accept the connections that wait.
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
        for frame in frames {
            lock(&self.summary).take_notice(frame);
            if frame.log() == Log::Activity
                && let Ok(missed) = tegralens_protocol::Missed::from_frame(frame)
            {
                self.missed_records += missed.items;
            }
        }
        let Some(recording) = self.recording.as_mut().filter(|_| self.written.is_ok()) else { return };
        self.written = frames.iter().try_for_each(|frame| recording.writer.write(frame));
        if self.written.is_ok() {
            self.written = recording.writer.flush_if_due(READ_PERIOD);
        }
    }

    fn finish(self) -> Outcome {
        let mut summary = std::mem::take(&mut *lock(&self.summary));
        if self.recording.is_some() && self.missed_records > 0 {
            summary
                .remarks
                .push(format!("Warning: {} records came faster than they could be written.", self.missed_records));
        }
        let close = |()| self.recording.map_or(Ok(()), |recording| recording.writer.finish().map(drop));
        (summary, self.written.and_then(close))
    }
}
