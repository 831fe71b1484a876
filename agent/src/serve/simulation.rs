//! The agent without its threads, its clock and its sockets, so that tests, benchmarks and fuzzers can run it on
//! virtual time.

use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tegralens_link::{Identity, Inventory, Listener, ResumePoint, Start, Ticket};
use tegralens_protocol::{DecodeError, Frame, Log, Position};
use tokio::sync::watch;

use super::agent::RunningAgent;
use super::black_box::{self, BlackBoxAccess, BlackBoxOptions, BlackBoxWriter};
use super::catch_up;
use super::viewers::ViewerServer;
use crate::collect::intake::{ProbeConnection, ProbeRegistry};
use crate::collect::sampler::{self, Publisher, Schedule};
use crate::collect::sensors;
use crate::history::{Cursor, History};
use crate::host::directories;
use crate::host::files::Root;
use crate::host::lock::lock;

/// The two streams of one viewer's connection.
pub struct Streams {
    /// Where the streams start.
    pub start: ResumePoint,
    cursors: [Cursor; 2],
}

impl Streams {
    /// The next wire frame of a log, if one waits.
    pub fn next(&mut self, log: Log) -> Option<Frame> {
        self.cursors[log as usize].try_next()
    }
}

/// An agent that does something only when it is called, and takes the time as an argument.
pub struct SimulatedAgent {
    history: Arc<History>,
    schedule: Schedule,
    pub(crate) black_box_writer: BlackBoxWriter,
    cursors: [Cursor; 2],
    probes: Arc<ProbeRegistry>,
    connections: u32,
    last_inventory: Option<Inventory>,
    /// The time of the last sample, which viewers take for the present.
    now_ns: Arc<AtomicU64>,
}

impl SimulatedAgent {
    /// Starts an agent on the board at `root`, with a black box in `state`.
    pub fn new(root: &Path, state: PathBuf, options: BlackBoxOptions, period: Duration, now_ns: u64) -> Self {
        let (runtime, root) = (state.join("run"), Arc::new(Root::new(root)));
        drop(directories::create_directory(&runtime));
        let history = Arc::new(History::of_new_run().noted_in(&runtime));
        let schedule = Schedule::new(sensors::ALL, root, period, Some(Publisher::quiet(Arc::clone(&history))), now_ns);
        let (latest, counters) = (Arc::clone(&schedule.latest), schedule.counters());
        Self {
            black_box_writer: BlackBoxWriter::new(
                black_box::directory(state),
                options,
                Arc::clone(&history),
                latest,
                now_ns,
            ),
            cursors: Log::ALL.map(|log| history.cursor(log, Start::Oldest, 0)),
            history,
            probes: Arc::new(ProbeRegistry::new(counters, Arc::clone(&schedule.latest))),
            schedule,
            connections: 0,
            last_inventory: None,
            now_ns: Arc::new(now_ns.into()),
        }
    }

    /// Serves viewers over QUIC on loopback, until the result is dropped. The board's time still moves only when the
    /// caller samples.
    pub fn serve(&self) -> anyhow::Result<(Ticket, RunningAgent)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let identity = Identity::generate()?;
        let listener = {
            let _entered = runtime.enter();
            Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &identity)?
        };
        let ticket = Ticket::new(listener.address()?.to_string(), &identity);
        let identity = watch::Sender::new(identity);
        let black_box = BlackBoxAccess::to_files(self.black_box_writer.storage.clone(), self.last_inventory.clone());
        let mut server = ViewerServer::new(
            Arc::clone(&self.history),
            Arc::clone(&self.schedule.latest),
            Arc::clone(&self.probes),
            Arc::default(),
            Some(black_box),
            identity.subscribe(),
            false,
        );
        let now_ns = Arc::clone(&self.now_ns);
        server.clock = Arc::new(move || now_ns.load(Relaxed));
        let running = RunningAgent::spawn(move |stopped| {
            runtime.block_on(async {
                tokio::select! {
                    () = server.serve(&listener) => {}
                    _ = stopped => {}
                }
            });
            drop(identity);
        })?;
        Ok((ticket, running))
    }

    /// Sets the board's wall clock, which from then on moves with the simulated time.
    pub fn set_wall_clock(&self, now_ns: u64, wall_clock_ns: i64) {
        lock(&self.schedule.latest).simulated_wall_offset_ns = Some(wall_clock_ns - now_ns as i64);
    }

    /// Makes the agent expect a counter sampler, as `serve --counters` does.
    pub fn expect_sampler(&self, now_ns: u64) {
        lock(&self.schedule.counters()).expect_sampler(now_ns);
    }

    /// Reads the sensors that are due.
    pub fn sample(&mut self, now_ns: u64) {
        // Relaxed ordering is enough, since the time guards no other memory.
        self.now_ns.store(now_ns, Relaxed);
        self.schedule.tick_if_due(now_ns);
        while self.schedule.has_jobs() {
            while let Some(job) = self.schedule.next_job() {
                self.schedule.take(job.run(), now_ns);
            }
            self.schedule.publish(now_ns);
        }
    }

    /// Lets the black box write, and gives what a viewer would have got since the last call.
    pub fn write(&mut self, now_ns: u64) -> Vec<Frame> {
        self.black_box_writer.step(now_ns);
        self.cursors.iter_mut().flat_map(Cursor::take_waiting).collect()
    }

    /// Stops as the agent does at a signal, which completes the black box.
    pub fn stop(self, now_ns: u64) {
        self.black_box_writer.finish(now_ns);
    }

    /// What the black box would answer to a pull. Viewers of a later [`serve`](Self::serve) get that answer too.
    pub fn inventory(&mut self, now_ns: u64) -> Inventory {
        self.last_inventory.insert(self.black_box_writer.inventory(now_ns)).clone()
    }

    /// The position of each log's newest wire frame.
    pub fn heads(&self) -> [Position; 2] {
        self.history.heads()
    }

    /// A viewer connects, for the first time or with its `resume_point`. It is first sent the wire frames that this
    /// gives.
    pub fn connect(&self, resume_point: Option<ResumePoint>, now_ns: u64) -> Option<(Vec<Frame>, Streams)> {
        let run_id = self.history.run_id;
        let present = sampler::board_frame(&lock(&self.schedule.latest), run_id, now_ns).ok()?;
        let mut frames = Vec::new();
        if let Some(resume_point) = resume_point.filter(|resume_point| resume_point.run_id != run_id) {
            catch_up::send_earlier_runs(
                resume_point,
                &self.history,
                Some(&self.black_box_writer.storage),
                &present,
                &mut |frame| {
                    frames.push(frame);
                    Some(())
                },
            )?;
        }
        frames.push(present);
        let start = resume_point
            .map_or(Start::Now, |ResumePoint { run_id, positions, .. }| Start::Resume { run_id, positions });
        let [readings, activity] = Log::ALL.map(|log| self.history.cursor(log, start, now_ns));
        let start = ResumePoint { run_id, positions: [readings.position, activity.position], time_ns: now_ns };
        Some((frames, Streams { start, cursors: [readings, activity.skipping_ahead()] }))
    }

    /// A probe connects, sends `bytes` and leaves. The inner error is why the agent dropped it.
    pub fn receive_from_probe(
        &mut self,
        pid: u32,
        bytes: &[u8],
        now_ns: u64,
    ) -> std::io::Result<Result<(), DecodeError>> {
        self.connections += 1;
        let registration =
            self.probes.register(self.connections, pid, UnixStream::pair()?.0).ok_or(std::io::ErrorKind::AddrInUse)?;
        let mut probe = ProbeConnection::new(registration, Arc::downgrade(&self.history));
        let outcome = probe.take_bytes(bytes, || now_ns, drop);
        probe.announce(true, now_ns);
        Ok(outcome)
    }
}
