//! Serves viewers. Each is a few cursors on the history, so a slow one costs the others nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tegralens_link::{
    Close, Fetch, FetchIncidentFile, FrameSender, Identity, Inventory, Listener, Request, ResumePoint, Start, Switch,
    UnverifiedClient, Versions, Viewer,
};
use tegralens_protocol::{Frame, Log, Payload};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::spawn_blocking;

use super::batching::Batches;
use super::black_box::BlackBoxAccess;
use super::catch_up;
use super::watcher::WatcherState;
use crate::collect::intake::ProbeRegistry;
use crate::collect::sampler::{self, LatestValues};
use crate::collect::sensors::base::gpu_time_state::GpuTimeState;
use crate::history::{Cursor, FrameSink, History};
use crate::host::clock::monotonic_ns;
use crate::host::lock::lock;
use crate::host::versions;

/// A viewer that has stalled holds up to 2 MiB of unsent wire frames.
const MAX_VIEWERS: usize = 16;

/// How many wire frames wait between the thread that reads the black box and a viewer.
const QUEUED_FRAMES: usize = 64;

const FETCHED_BYTES_AT_ONCE: u64 = 64 << 10;

#[derive(Clone)]
pub(crate) struct ViewerServer {
    history: Arc<History>,
    latest: Arc<Mutex<LatestValues>>,
    probes: Arc<ProbeRegistry>,
    gpu_time: Arc<Mutex<GpuTimeState>>,
    black_box: Option<BlackBoxAccess>,
    identity: watch::Receiver<Identity>,
    announces: bool,
    free_slots: Arc<Semaphore>,
    is_stopping: watch::Sender<bool>,
    pub(super) watcher: Arc<WatcherState>,
    /// Where the versions of the board's software are read, unless the agent is simulated.
    pub(super) root: Option<PathBuf>,
    /// Tells the board's time in nanoseconds. A simulated agent has its own.
    pub(super) clock: Arc<dyn Fn() -> u64 + Send + Sync>,
}

impl ViewerServer {
    pub(crate) fn new(
        history: Arc<History>,
        latest: Arc<Mutex<LatestValues>>,
        probes: Arc<ProbeRegistry>,
        gpu_time: Arc<Mutex<GpuTimeState>>,
        black_box: Option<BlackBoxAccess>,
        identity: watch::Receiver<Identity>,
        announces: bool,
    ) -> Self {
        Self {
            history,
            latest,
            probes,
            gpu_time,
            black_box,
            identity,
            announces,
            is_stopping: watch::Sender::default(),
            watcher: Arc::default(),
            root: None,
            clock: Arc::new(monotonic_ns),
            free_slots: Arc::new(Semaphore::new(MAX_VIEWERS)),
        }
    }

    pub(crate) async fn serve(&self, listener: &Listener) {
        while let Some(client) = listener.accept().await {
            tokio::spawn(self.clone().serve_one(client));
        }
    }

    /// Has what waits for a batch sent at once, and all that still comes.
    pub(crate) fn stop_batching(&self) {
        self.is_stopping.send_replace(true);
    }

    async fn serve_one(mut self, client: UnverifiedClient) {
        let secret = self.identity.borrow_and_update().secret();
        let Some(mut viewer) = client.authenticate(secret).await else { return };
        let Ok(_slot) = self.free_slots.try_acquire() else { return viewer.close(Close::Busy) };
        let mut identity = self.identity.clone();
        let reason = tokio::select! {
            // A rotation is checked first, so that a secret that was rotated during the handshake gets no data.
            biased;
            Ok(()) = identity.changed() => Close::WrongSecret,
            _ = self.stream_to(&mut viewer) => Close::Leaving,
        };
        viewer.close(reason);
    }

    /// The `Board` wire frame of this moment.
    fn present(&self) -> Option<Frame> {
        let now_ns = (self.clock)();
        sampler::board_frame(&lock(&self.latest), self.history.run_id, now_ns).ok()
    }

    async fn stream_to(&self, viewer: &mut Viewer) -> Option<()> {
        let (run_id, board) = (self.history.run_id, self.present()?);
        let [readings, activity] = Log::ALL.map(|log| self.history.cursor(log, viewer.start, board.time_ns()));
        let [to_readings, to_activity] =
            viewer.welcome(run_id, [readings.position, activity.position], self.announces, &board).await.ok()?;
        let (takes_logs, batches) = (viewer.start != Start::Never, &Batches::new(self.is_stopping.subscribe()));
        tokio::select! {
            biased;
            ended = self.forward_readings(readings, to_readings, batches), if takes_logs => ended,
            ended = forward(activity.skipping_ahead(), to_activity, batches), if takes_logs => ended,
            // A preview may last, so as many requests are answered at once as a viewer may make.
            () = self.answer(viewer, batches) => None,
            () = self.answer(viewer, batches) => None,
        }
    }

    /// Sends the readings log. What has left the history comes from the black box, as far as that has it.
    async fn forward_readings(&self, mut cursor: Cursor, mut sender: FrameSender, batches: &Batches) -> Option<()> {
        loop {
            let reached = cursor.position;
            if let Some(BlackBoxAccess { storage, .. }) = self.black_box.clone().filter(|_| cursor.has_fallen_off()) {
                let run_id = self.history.run_id;
                let mut frames = read_from_disk(Box::new(move |send| storage.replay(run_id, reached, send).map(drop)));
                while let Some(frame) = frames.recv().await {
                    cursor.position = frame.position()?;
                    sender.send(&frame).await.ok()?;
                }
            }
            if cursor.position == reached {
                sender.send(&batches.next(&mut cursor).await?).await.ok()?;
            }
        }
    }

    /// Answers requests. An answer that fails is no error, since a viewer stops one when it has what it wanted.
    async fn answer(&self, viewer: &Viewer, batches: &Batches) {
        while let Some((request, sender)) = viewer.next_request().await {
            match request {
                Request::Switch(Switch::Tracing(request)) => self.probes.ask(request.pid, &request),
                Request::Switch(Switch::CpuSampling(request)) => self.probes.ask(request.pid, &request),
                Request::Switch(Switch::GpuTime(request)) => lock(&self.gpu_time).ask(request, (self.clock)()),
                Request::Preview => {
                    _ = forward(self.history.cursor(Log::Readings, Start::Now, (self.clock)()), sender, batches).await
                }
                Request::List => _ = self.send_inventory(sender).await,
                Request::Fetch(fetch) => _ = self.send_file(fetch, sender).await,
                Request::CatchUp(resume_point) => _ = self.send_earlier_runs(resume_point, sender).await,
                Request::Heads => _ = self.send_heads(sender).await,
                Request::ListIncidents => _ = self.send_incidents(sender).await,
                Request::FetchIncidentFile(fetch) => _ = self.send_incident_file(fetch, sender).await,
                Request::WatchFigures(figures) => self.watcher.take(figures, (self.clock)()),
                Request::Batching(period) => batches.set_period(period),
                Request::Versions => _ = self.send_versions(sender).await,
            }
        }
    }

    async fn send_heads(&self, mut sender: FrameSender) -> Option<()> {
        // The time comes first, so that all wire frames up to it lie before the heads.
        let now_ns = (self.clock)();
        sender.send_heads(self.history.run_id, self.history.heads(), self.announces, now_ns).await.ok()
    }

    async fn send_earlier_runs(&self, resume_point: ResumePoint, mut sender: FrameSender) -> Option<()> {
        let (history, black_box, present) = (Arc::clone(&self.history), self.black_box.clone(), self.present()?);
        let mut frames = read_from_disk(Box::new(move |send| {
            catch_up::send_earlier_runs(
                resume_point,
                &history,
                black_box.as_ref().map(|it| &it.storage),
                &present,
                send,
            )
        }));
        while let Some(frame) = frames.recv().await {
            sender.send(&frame).await.ok()?;
        }
        self.send_heads(sender).await
    }

    async fn send_inventory(&self, mut sender: FrameSender) -> Option<()> {
        let none = |problem: &str| Inventory { problem: Some(problem.to_owned()), ..Inventory::default() };
        let inventory = match &self.black_box {
            Some(black_box) => {
                black_box.inventory().await.unwrap_or_else(|| none("its disk does not answer. Try again later"))
            }
            None => none(
                "the agent keeps none. Start it with `tegralens-agent serve --black-box 256MiB`, or set black-box in its configuration",
            ),
        };
        sender.send(&inventory.to_frame((self.clock)()).ok()?).await.ok()
    }

    async fn send_file(&self, Fetch { file, from_byte }: Fetch, sender: FrameSender) -> Option<()> {
        let path = self.black_box.as_ref()?.storage.path(&file);
        send_part(Box::new(|| File::open(path).ok()), from_byte..file.bytes, sender).await
    }

    async fn send_incident_file(&self, fetch: FetchIncidentFile, sender: FrameSender) -> Option<()> {
        let (watcher, part) = (Arc::clone(&self.watcher), fetch.from_byte..fetch.file.bytes);
        send_part(Box::new(move || watcher.open(&fetch.file)), part, sender).await
    }

    async fn send_incidents(&self, mut sender: FrameSender) -> Option<()> {
        let (watcher, now_ns) = (Arc::clone(&self.watcher), (self.clock)());
        let mut answer = read_from_disk(Box::new(move |send| send(watcher.list(now_ns).to_frame(now_ns).ok()?)));
        sender.send(&answer.recv().await?).await.ok()
    }

    async fn send_versions(&self, mut sender: FrameSender) -> Option<()> {
        let (root, now_ns) = (self.root.clone()?, (self.clock)());
        let mut answer =
            read_from_disk(Box::new(move |send| send(Versions(versions::of_board(&root)).to_frame(now_ns).ok()?)));
        sender.send(&answer.recv().await?).await.ok()
    }
}

async fn send_part(
    open: Box<dyn FnOnce() -> Option<File> + Send>,
    mut part: std::ops::Range<u64>,
    mut sender: FrameSender,
) -> Option<()> {
    // An open file can still be read after rotation has deleted it.
    let opened = Arc::new(spawn_blocking(open).await.ok()??);
    while let bytes @ 1.. = part.end.saturating_sub(part.start).min(FETCHED_BYTES_AT_ONCE) {
        let (opened, mut piece) = (Arc::clone(&opened), vec![0; bytes as usize]);
        let read = spawn_blocking(move || opened.read_exact_at(&mut piece, part.start).map(|()| piece));
        sender.send_bytes(&read.await.ok()?.ok()?).await.ok()?;
        part.start += bytes;
    }
    Some(())
}

type DiskReader = Box<dyn FnOnce(FrameSink<'_>) -> Option<()> + Send>;

/// Runs `read` where it may block, at the pace at which its wire frames are taken.
fn read_from_disk(read: DiskReader) -> mpsc::Receiver<Frame> {
    let (found, frames) = mpsc::channel(QUEUED_FRAMES);
    spawn_blocking(move || read(&mut |frame| found.blocking_send(frame).ok()));
    frames
}

async fn forward(mut cursor: Cursor, mut sender: FrameSender, batches: &Batches) -> Option<()> {
    loop {
        sender.send(&batches.next(&mut cursor).await?).await.ok()?;
    }
}
