//! The probe's one thread: it collects, sends, and obeys the agent.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use tegralens_protocol::{Payload, ProbeCost, ProbeStatus, SEGMENT_NS, TraceMode, Tracing, probe_socket, text};

use crate::allocations::ALLOCATIONS;
use crate::buffers::BUFFERS;
use crate::clock::{monotonic_ns, thread_cpu_ns};
use crate::collector::COLLECTOR;
use crate::courier::Courier;
use crate::inbox::{self, Note};
use crate::opencl::{self, Harvester};
use crate::outbox::Route;
use crate::tracer::TRACER;
use crate::{driver, guarded, lock, unseen};

/// With half of it for a buffer to fill, this sets how late a kernel reaches the viewer, and how much a killed program
/// takes with it.
const FLUSH_PERIOD_NS: u64 = 80_000_000;
const DORMANT_PERIOD_NS: u64 = 250_000_000;

/// How often the memory's level and the cost are told. A viewer that joins finds both within its lead-in.
const REPEAT_PERIOD_NS: u64 = SEGMENT_NS / 2;

/// How soon a socket that was full is tried again.
const RETRY_NS: u64 = 5_000_000;

/// The longest that a stalled agent delays the program's exit.
const EXIT_PATIENCE_NS: u64 = 1_000_000_000;

const MAX_DEVICES: u32 = 16;

static THREAD: OnceLock<Thread> = OnceLock::new();

/// Relaxed: the `unpark` that follows the store orders it.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static IS_DONE: (Mutex<bool>, Condvar) = (Mutex::new(false), Condvar::new());

thread_local!(static IS_WORKER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

pub(crate) fn has_started() -> bool {
    THREAD.get().is_some()
}

pub(crate) fn is_this_thread() -> bool {
    IS_WORKER.get()
}

/// Has the worker empty the inbox now.
pub(crate) fn hurry() {
    THREAD.get().into_iter().for_each(Thread::unpark);
}

/// Has the worker send what is left. It flushes, and not the caller: so the wait has a limit even if CUPTI hangs.
pub(crate) fn finish() {
    if has_started() && !IS_EXITING.swap(true, Ordering::Relaxed) {
        hurry();
        drop(IS_DONE.1.wait_timeout_while(lock(&IS_DONE.0), Duration::from_nanos(2 * EXIT_PATIENCE_NS), |done| !*done));
    }
}

/// What the environment asks for. Who sets `OPENCL_LAYERS` alone wants to see kernels.
pub(crate) fn first_tracing() -> Result<Tracing, String> {
    let word = std::env::var_os(probe_socket::MODE_VARIABLE).filter(|word| !word.is_empty());
    let default = if opencl::is_in_use() { TraceMode::Kernels } else { TraceMode::Memory };
    let mode = word.map_or(Ok(default), |word| word.to_string_lossy().parse());
    Ok(Tracing {
        mode: mode.map_err(|advice| format!("{} names no mode: {advice}", probe_socket::MODE_VARIABLE))?,
        nvtx: std::env::var_os(probe_socket::NVTX_VARIABLE).is_some_and(|value| value == "1"),
    })
}

fn is_gathering(now_ns: u64) -> bool {
    lock(&TRACER).bursts().is_some_and(|bursts| bursts.is_gathering(now_ns))
}

pub(crate) struct Worker {
    harvester: Harvester,
    couriers: [Courier; 2],
    status: ProbeStatus,
    /// The last that all listeners were sent.
    told: ProbeStatus,
    notes: Vec<Note>,
    has_new_listener: bool,
    /// When the cost was last worked out, and this thread's CPU time then.
    repeated_ns: u64,
    cpu_ns: u64,
}

impl Worker {
    pub(crate) fn start(is_cuda: bool) -> Self {
        let [comm, command_line] = ["/proc/self/comm", "/proc/self/cmdline"]
            .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned());
        let program = text::process_name(comm.trim_end_matches('\n'), &command_line).to_owned();
        let mut tracer = lock(&TRACER);
        match first_tracing() {
            Ok(tracing) => tracer.switch_to(tracing, true),
            Err(problem) => tracer.refuse(problem),
        }
        tracer.note_start(is_cuda);
        // `run` tells of it itself.
        if let Some(problem) =
            tracer.problem().filter(|_| std::env::var_os(probe_socket::RUN_SOCKET_VARIABLE).is_none())
        {
            drop(writeln!(std::io::stderr(), "tegralens: not tracing {}: {problem}", text::printable(&program)));
        }
        drop(tracer);
        let mut worker = Self {
            harvester: Harvester::default(),
            couriers: [Route::Agent, Route::Run].map(Courier::new),
            status: ProbeStatus { program, ..ProbeStatus::default() },
            told: ProbeStatus::default(),
            notes: Vec::new(),
            has_new_listener: false,
            repeated_ns: monotonic_ns(),
            cpu_ns: 0,
        };
        worker.tell_status();
        worker.deliver();
        worker
    }

    /// Without a thread to be had, nothing is sent.
    pub(crate) fn spawn(mut self) {
        let run = move || {
            IS_WORKER.set(true);
            guarded(|| self.run());
            // The sockets stay open, and CUPTI as it is: the program is exiting, and its threads may still be in it.
            std::mem::forget(self);
            *lock(&IS_DONE.0) = true;
            IS_DONE.1.notify_all();
        };
        let spawned = std::thread::Builder::new().name("tegralens".into()).spawn(run);
        spawned.into_iter().for_each(|handle| drop(THREAD.set(handle.thread().clone())));
    }

    fn run(&mut self) {
        let mut flush_ns = monotonic_ns() + FLUSH_PERIOD_NS;
        while !IS_EXITING.load(Ordering::Relaxed) {
            let now_ns = monotonic_ns();
            lock(&TRACER).look_at_cupti(now_ns);
            lock(&TRACER).advance(now_ns);
            self.take_notes();
            if !is_gathering(now_ns) {
                self.harvester.harvest(false);
            }
            if now_ns >= flush_ns {
                self.collect(false);
                self.obey();
                flush_ns = now_ns + if lock(&TRACER).is_dormant() { DORMANT_PERIOD_NS } else { FLUSH_PERIOD_NS };
            }
            self.tell_status();
            let retry_ns = self.deliver().then(|| monotonic_ns() + RETRY_NS);
            let burst_ns = lock(&TRACER).bursts().map(|bursts| bursts.next_switch_ns);
            let wake_ns = [retry_ns, burst_ns].into_iter().flatten().fold(flush_ns, u64::min);
            std::thread::park_timeout(Duration::from_nanos(wake_ns.saturating_sub(monotonic_ns())));
        }
        // At the time zero, no other profiler has been quiet for long enough for the probe to come back.
        lock(&TRACER).look_at_cupti(0);
        self.take_notes();
        self.harvester.harvest(true);
        self.collect(true);
        self.tell_status();
        self.deliver_last();
    }

    fn deliver_last(&mut self) {
        let deadline_ns = monotonic_ns() + EXIT_PATIENCE_NS;
        let mut waiting = Vec::from_iter(&mut self.couriers);
        loop {
            waiting.retain_mut(|courier| courier.deliver_last(&self.status));
            if waiting.is_empty() || monotonic_ns() >= deadline_ns {
                break;
            }
            std::thread::sleep(Duration::from_nanos(RETRY_NS));
        }
        waiting.retain_mut(|courier| !courier.leave_count(&self.status));
        if !waiting.is_empty() {
            let program = text::printable(&self.status.program);
            drop(writeln!(std::io::stderr(), "tegralens: the end of {program}'s trace is lost: the agent is stalled"));
        }
    }

    fn take_notes(&mut self) {
        let lost = inbox::take(&mut self.notes);
        let mut collector = lock(&COLLECTOR);
        collector.outbox.encoder.count_lost(lost);
        self.notes.drain(..).for_each(|note| collector.take_note(note));
    }

    fn collect(&mut self, is_last: bool) {
        lock(&TRACER).flush(is_last);
        BUFFERS.adapt_size();
        let now_ns = monotonic_ns();
        let is_repeat_due = now_ns >= self.repeated_ns + REPEAT_PERIOD_NS;
        let is_level_due = std::mem::take(&mut self.has_new_listener) || is_repeat_due || is_last;
        let (may_seal, is_dormant) = (is_last || !is_gathering(now_ns), lock(&TRACER).is_dormant());
        if is_repeat_due && lock(&TRACER).sees_cuda_kernels() {
            unseen::look_for_dla();
        }

        // Another profiler must not have the probe stand aside between the question and the level.
        let tracer = lock(&TRACER);
        let mut collector = lock(&COLLECTOR);
        collector.end_quiet_graphs(if is_last { u64::MAX } else { now_ns });
        if may_seal {
            collector.seal();
        }
        if tracer.follows_memory() {
            collector.post_memory(now_ns, is_level_due, is_last);
        }
        if is_repeat_due {
            let (cpu_ns, period_ns) = (thread_cpu_ns(), u128::from(now_ns - self.repeated_ns));
            let used_ns = cpu_ns - self.cpu_ns + std::mem::take(&mut collector.foreign_cpu_ns);
            let cost = ProbeCost {
                records_per_second: (u128::from(std::mem::take(&mut collector.records)) * 1_000_000_000 / period_ns)
                    as u32,
                cpu_ppm: (u128::from(used_ns) * 1_000_000 / period_ns) as u32,
            };
            (self.status.cost, self.repeated_ns, self.cpu_ns) = (Some(cost).filter(|_| !is_dormant), now_ns, cpu_ns);
        }
    }

    fn obey(&mut self) {
        let [from_agent, _] = self.couriers.each_mut().map(Courier::take_order);
        let mut tracer = lock(&TRACER);
        if let Some(tracing) = from_agent.filter(|&asked| asked != tracer.tracing || tracer.problem().is_some()) {
            tracer.switch_to(tracing, false);
            let mut collector = lock(&COLLECTOR);
            (collector.records, collector.foreign_cpu_ns) = (0, 0);
            (self.status.cost, self.repeated_ns, self.cpu_ns) = (None, monotonic_ns(), thread_cpu_ns());
            self.has_new_listener = true;
        }
    }

    fn tell_status(&mut self) {
        let status = &mut self.status;
        let tracer = lock(&TRACER);
        (status.tracing, (status.problem, status.notes)) = (tracer.tracing, tracer.problem_and_notes());
        drop(tracer);
        status.contexts = lock(&ALLOCATIONS).contexts();
        // A context or a record proves that the driver has started.
        let last_device = lock(&COLLECTOR).last_device.max(status.contexts.iter().map(|context| context.device).max());
        let unknown =
            status.devices.len() as u32..last_device.map_or(0, |last| last.saturating_add(1).min(MAX_DEVICES));
        status.devices.extend(unknown.map_while(driver::device));

        let post = |frame| lock(&COLLECTOR).outbox.post(&frame);
        if *status != self.told && status.to_frame(monotonic_ns()).is_ok_and(post) {
            self.told = status.clone();
        }
        for courier in &mut self.couriers {
            self.has_new_listener |= courier.connect(status);
        }
    }

    /// Says whether more waits.
    fn deliver(&mut self) -> bool {
        self.couriers.each_mut().map(Courier::deliver).contains(&true)
    }
}
