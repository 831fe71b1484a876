//! The probes that are connected, so that they can be listed and told of another mode.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use rustix::net::SendFlags;
use serde::{Deserialize, Serialize};
use tegralens_common::tracing_text::{cpu_lines, status_lines};
use tegralens_protocol::{Event, Payload, ProbeStatus, TraceMode};

use super::rate_limiter::RateLimiter;
use crate::collect::counters::CounterState;
use crate::collect::sampler::LatestValues;
use crate::host::clock::monotonic_ns;
use crate::host::lock::lock;

/// Each traced program has one connection and one thread in the agent.
pub(super) const MAX_PROBES: usize = 128;

/// A process may have one connection, and one that is on its way out. So one process cannot take all of them.
const MAX_CONNECTIONS_PER_PROCESS: usize = 2;

/// Programs' events share the readings log, and must not push the readings out of it or of the black box. So all
/// programs together get 100 bytes a second, which is a tenth of what the readings take, after a first 12 kB.
const EVENT_BYTE_COST_NS: u64 = 10_000_000;
const EVENT_BURST_NS: u64 = 12_000 * EVENT_BYTE_COST_NS;

/// A program that has the probe loaded, as `trace` shows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct TracedProgram {
    /// The program's pid as the agent sees it.
    pub pid: u32,
    /// The mode that it was last asked for, as `Tracing` displays it.
    pub tracing: String,
    /// Whether it cannot trace in that mode.
    pub has_problem: bool,
    /// Whether its threads are being sampled.
    #[serde(default)]
    pub samples_cpu: bool,
    /// The lines that `trace` prints for it.
    pub lines: Vec<String>,
}

struct Entry {
    pid: u32,
    stream: Arc<UnixStream>,
    status: Option<ProbeStatus>,
    /// While its threads are sampled, the notes on what that leaves out.
    cpu_notes: Option<Vec<String>>,
}

#[derive(Default)]
pub(crate) struct ProbeRegistry {
    by_id: Mutex<BTreeMap<u32, Entry>>,
    events: Mutex<RateLimiter>,
    counters: Arc<Mutex<CounterState>>,
    /// Where `status` finds the events.
    latest: Arc<Mutex<LatestValues>>,
    // Relaxed ordering is enough for these, as they guard no other memory.
    last_id: AtomicU32,
    left_failures: AtomicU32,
}

impl ProbeRegistry {
    pub(crate) fn new(counters: Arc<Mutex<CounterState>>, latest: Arc<Mutex<LatestValues>>) -> Self {
        Self { counters, latest, ..Self::default() }
    }

    /// Registers a connection. Returns `None` for a process that has enough connections.
    pub(crate) fn register(self: &Arc<Self>, id: u32, pid: u32, stream: UnixStream) -> Option<Registration> {
        self.last_id.store(id, Ordering::Relaxed);
        let mut by_id = lock(&self.by_id);
        // Each process outside the agent's pid namespace shows as 0.
        (pid == 0 || by_id.values().filter(|entry| entry.pid == pid).count() < MAX_CONNECTIONS_PER_PROCESS).then(|| {
            let stream = Arc::new(stream);
            by_id.insert(id, Entry { pid, stream: Arc::clone(&stream), status: None, cpu_notes: None });
            Registration { id, pid, stream, probes: Arc::clone(self) }
        })
    }

    /// Passes a request on to one program's probe, or to all. This never waits, so a probe that does not read its
    /// socket misses it.
    pub(crate) fn ask(&self, pid: Option<u32>, request: &impl Payload) {
        let Ok(frame) = request.to_frame(monotonic_ns()) else { return };
        for entry in lock(&self.by_id).values().filter(|entry| pid.is_none_or(|pid| pid == entry.pid)) {
            let _ = rustix::net::send(&entry.stream, frame.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    pub(crate) fn programs(&self) -> Vec<TracedProgram> {
        let describe = |Entry { pid, status, cpu_notes, .. }: &Entry| {
            let status = status.as_ref()?;
            let (tracing, has_problem) = (status.tracing.to_string(), status.problem.is_some());
            Some(TracedProgram {
                pid: *pid,
                tracing,
                has_problem,
                samples_cpu: cpu_notes.is_some(),
                lines: [status_lines(status, *pid), cpu_lines(cpu_notes.as_deref())].concat(),
            })
        };
        lock(&self.by_id).values().filter_map(describe).collect()
    }

    /// The mode of each program whose probe has no problem.
    pub(crate) fn working_modes(&self) -> Vec<TraceMode> {
        let mode = |entry: &Entry| entry.status.as_ref().filter(|it| it.problem.is_none()).map(|it| it.tracing.mode);
        lock(&self.by_id).values().filter_map(mode).collect()
    }

    /// Has each connection end once what it has sent so far is read.
    pub(crate) fn stop_listening(&self) {
        lock(&self.by_id).values().for_each(|entry| drop(entry.stream.shutdown(std::net::Shutdown::Read)));
    }

    /// The id of the last connection, which changes with each that is taken.
    pub(crate) fn last_id(&self) -> u32 {
        self.last_id.load(Ordering::Relaxed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.by_id).is_empty()
    }
}

/// One connection's place in the registry, until it is dropped.
pub(crate) struct Registration {
    pub(super) id: u32,
    pub(super) pid: u32,
    pub(super) stream: Arc<UnixStream>,
    probes: Arc<ProbeRegistry>,
}

impl Registration {
    pub(super) fn set_status(&self, status: &ProbeStatus) {
        lock(&self.probes.by_id).entry(self.id).and_modify(|entry| entry.status = Some(status.clone()));
    }

    pub(super) fn set_cpu_notes(&self, notes: Option<Vec<String>>) {
        lock(&self.probes.by_id).entry(self.id).and_modify(|entry| entry.cpu_notes = notes);
    }

    /// The counters' state, or `None` for a client that is neither root nor the agent's own user, since counters speak
    /// for the whole board.
    pub(super) fn counters(&self) -> Option<&Mutex<CounterState>> {
        let user = rustix::net::sockopt::socket_peercred(&*self.stream).ok()?.uid;
        (user.is_root() || user == rustix::process::geteuid()).then_some(&*self.probes.counters)
    }

    pub(super) fn remember(&self, time_ns: u64, event: Event) {
        lock(&self.probes.latest).remember([(time_ns, event)]);
    }

    pub(super) fn may_add_event(&self, now_ns: u64) -> bool {
        lock(&self.probes.events).has_room(EVENT_BURST_NS, now_ns)
    }

    pub(super) fn pay_for_event(&self, bytes: usize, now_ns: u64) {
        lock(&self.probes.events).spend(bytes as u64 * EVENT_BYTE_COST_NS, now_ns);
    }

    /// Counts failed allocations that their program has left behind. Returns whether none were waiting.
    pub(super) fn leave_failures(&self, count: u32) -> bool {
        let add = |waiting: u32| Some(waiting.saturating_add(count));
        self.probes.left_failures.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) == Ok(0)
    }

    pub(super) fn take_left_failures(&self) -> u32 {
        self.probes.left_failures.swap(0, Ordering::Relaxed)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.probes.by_id).remove(&self.id);
    }
}
