//! The agent without its threads, its clock and its sockets, for tests, benchmarks and fuzzers that live a week in minutes.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tegralens_link::{Bookmark, Inventory, Start};
use tegralens_protocol::{DecodeError, Frame, Log, Position};

use crate::black_box::{self, Scribe};
use crate::files::Root;
use crate::history::{Cursor, History};
use crate::intake::{Probe, Probes};
use crate::sampler::{Publisher, Schedule};
use crate::{BlackBoxOptions, catch_up, lock, places, sampler, sensors};

/// The two streams of one viewer's connection.
pub struct Streams {
    /// Where they start.
    pub start: Bookmark,
    cursors: [Cursor; 2],
}

impl Streams {
    /// The next frame of a log, if one waits.
    pub fn next(&mut self, log: Log) -> Option<Frame> {
        self.cursors[log as usize].try_next()
    }
}

/// See the module.
pub struct Stepper {
    history: Arc<History>,
    schedule: Schedule,
    pub(crate) scribe: Scribe,
    cursors: [Cursor; 2],
    probes: Arc<Probes>,
    connections: u32,
}

impl Stepper {
    /// On the board at `root`, with a black box in `state`.
    pub fn new(root: &Path, state: PathBuf, options: BlackBoxOptions, period: Duration, now_ns: u64) -> Self {
        let (runtime, root) = (state.join("run"), Arc::new(Root::new(root)));
        drop(places::create_directory(&runtime));
        let history = Arc::new(History::of_new_run().noted_in(&runtime));
        let schedule = Schedule::new(&sensors::ALL, root, period, Some(Publisher::quiet(Arc::clone(&history))), now_ns);
        let (latest, counters) = (Arc::clone(&schedule.latest), schedule.counters());
        Self {
            scribe: Scribe::new(black_box::directory(state), options, Arc::clone(&history), latest, now_ns),
            cursors: Log::ALL.map(|log| history.cursor(log, Start::Oldest, 0)),
            history,
            probes: Arc::new(Probes::feeding(counters, Arc::clone(&schedule.latest))),
            schedule,
            connections: 0,
        }
    }

    /// As `serve --counters` does.
    pub fn expect_sampler(&self, now_ns: u64) {
        lock(&self.schedule.counters()).expect_sampler(now_ns);
    }

    /// Reads the sensors that are due.
    pub fn sample(&mut self, now_ns: u64) {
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
        self.scribe.step(now_ns);
        self.cursors.iter_mut().flat_map(Cursor::take_waiting).collect()
    }

    /// As when it is asked to stop: the black box is completed.
    pub fn stop(self, now_ns: u64) {
        self.scribe.finish(now_ns);
    }

    /// What a pull is told.
    pub fn inventory(&mut self, now_ns: u64) -> Inventory {
        self.scribe.inventory(now_ns)
    }

    /// The position of each log's newest frame.
    pub fn heads(&self) -> [Position; 2] {
        self.history.heads()
    }

    /// A viewer connects, for the first time or with its `bookmark`. It is first sent the frames that this gives.
    pub fn connect(&self, bookmark: Option<Bookmark>, now_ns: u64) -> Option<(Vec<Frame>, Streams)> {
        let run_id = self.history.run_id;
        let present = sampler::board_frame(&lock(&self.schedule.latest), run_id, now_ns, now_ns).ok()?;
        let mut frames = Vec::new();
        if let Some(bookmark) = bookmark.filter(|bookmark| bookmark.run_id != run_id) {
            catch_up::send_earlier_runs(bookmark, &self.history, Some(&self.scribe.shelf), &present, &mut |frame| {
                frames.push(frame);
                Some(())
            })?;
        }
        frames.push(present);
        let start =
            bookmark.map_or(Start::Now, |Bookmark { run_id, positions, .. }| Start::Resume { run_id, positions });
        let [readings, activity] = Log::ALL.map(|log| self.history.cursor(log, start, now_ns));
        let start = Bookmark { run_id, positions: [readings.position, activity.position], time_ns: now_ns };
        Some((frames, Streams { start, cursors: [readings, activity.leaping()] }))
    }

    /// A probe connects, sends `bytes` and leaves. The inner error is why the agent dropped it.
    pub fn hear_probe(&mut self, pid: u32, bytes: &[u8], now_ns: u64) -> std::io::Result<Result<(), DecodeError>> {
        self.connections += 1;
        let seat =
            self.probes.seat(self.connections, pid, UnixStream::pair()?.0).ok_or(std::io::ErrorKind::AddrInUse)?;
        let mut probe = Probe::new(seat, Arc::downgrade(&self.history));
        let outcome = probe.hear(bytes, || now_ns, drop);
        probe.announce(true, now_ns);
        Ok(outcome)
    }
}
