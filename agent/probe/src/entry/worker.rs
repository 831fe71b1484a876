//! The probe's main thread. It collects records, sends wire frames, and switches the mode when the agent asks.

use std::io::Write;
use std::time::Duration;

use tegralens_common::{probe_socket, text};
use tegralens_protocol::{Payload, ProbeCost, ProbeStatus, SEGMENT_NS, TraceMode};

use super::tracer::{self, TRACER};
use crate::base::clock::{monotonic_ns, thread_cpu_ns};
use crate::base::environment;
use crate::base::guard::{guarded, lock};
use crate::base::worker_thread::{self, EXIT_PATIENCE_NS};
use crate::collect::allocations::ALLOCATIONS;
use crate::collect::collector::{COLLECTOR, Collector};
use crate::collect::inbox::{self, ThreadSpan};
use crate::collect::{launchers, open_ranges, thread_names};
use crate::cpu::CpuSampling;
use crate::cuda::buffers::BUFFERS;
use crate::cuda::{driver, unseen};
use crate::opencl::{self, CommandPoller};
use crate::send::frame_sender::FrameSender;
use crate::send::outbox::Route;

/// How often CUPTI is flushed. With half a period for a buffer to fill, this sets how late a kernel reaches the viewer,
/// and how much a killed program takes with it.
const FLUSH_PERIOD_NS: u64 = 80_000_000;
const DORMANT_PERIOD_NS: u64 = 250_000_000;

/// How often the memory's level and the cost are sent. A viewer that joins finds both within its lead-in.
const REPEAT_PERIOD_NS: u64 = SEGMENT_NS / 2;

/// How soon a socket that was full is tried again.
const RETRY_NS: u64 = 5_000_000;

const MAX_DEVICES: u32 = 16;

fn is_gathering(now_ns: u64) -> bool {
    lock(&TRACER).bursts().is_some_and(|bursts| bursts.is_gathering(now_ns))
}

pub(crate) struct Worker {
    opencl_poller: CommandPoller,
    cpu_sampling: Option<CpuSampling>,
    /// Whether the environment asks for that from the start.
    starts_with_cpu: bool,
    senders: [FrameSender<Collector>; 2],
    status: ProbeStatus,
    /// The last status that all listeners were sent.
    sent_status: ProbeStatus,
    notes: Vec<ThreadSpan>,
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
        thread_names::ignore(comm.trim_end_matches('\n'));
        open_ranges::on_first_range(tracer::start_labels);
        let starts_with_cpu = environment::wants_cpu();
        launchers::want(starts_with_cpu);
        let mut tracer = lock(&TRACER);

        // Whoever sets `OPENCL_LAYERS` alone wants to see kernels.
        let default_mode = if opencl::is_in_use() { TraceMode::Kernels } else { TraceMode::Memory };
        match environment::first_tracing(default_mode) {
            Ok(tracing) => tracer.switch_to(tracing, true),
            Err(problem) => tracer.refuse(problem),
        }
        tracer.note_start(is_cuda);
        // Under `run` nothing is printed here, since `run` reports the problem itself.
        if let Some(problem) =
            tracer.problem().filter(|_| std::env::var_os(probe_socket::RUN_SOCKET_VARIABLE).is_none())
        {
            drop(writeln!(std::io::stderr(), "tegralens: not tracing {}: {problem}", text::printable(&program)));
        }
        drop(tracer);
        let mut worker = Self {
            opencl_poller: CommandPoller::default(),
            cpu_sampling: None,
            starts_with_cpu,
            senders: [Route::Agent, Route::Run].map(|route| FrameSender::new(route, &COLLECTOR)),
            status: ProbeStatus { program, ..ProbeStatus::default() },
            sent_status: ProbeStatus::default(),
            notes: Vec::new(),
            has_new_listener: false,
            repeated_ns: monotonic_ns(),
            cpu_ns: 0,
        };
        worker.send_status();
        worker.deliver();
        worker
    }

    /// Starts the thread. If the system gives none, nothing is sent.
    pub(crate) fn spawn(mut self) {
        worker_thread::spawn(move || {
            guarded(|| self.run());
            // The sockets stay open, and CUPTI as it is: the program is exiting, and its threads may still be in it.
            std::mem::forget(self);
        });
    }

    fn run(&mut self) {
        self.sample_cpu(self.starts_with_cpu);
        let mut flush_ns = monotonic_ns() + FLUSH_PERIOD_NS;
        while !worker_thread::is_exiting() {
            let now_ns = monotonic_ns();
            lock(&TRACER).check_cupti(now_ns);
            lock(&TRACER).advance(now_ns);
            self.take_thread_spans();
            if !is_gathering(now_ns) {
                self.opencl_poller.poll(false);
            }
            if now_ns >= flush_ns {
                self.collect(false);
                self.apply_requests();
                flush_ns = now_ns + if lock(&TRACER).is_dormant() { DORMANT_PERIOD_NS } else { FLUSH_PERIOD_NS };
            }
            self.send_status();
            let retry_ns = self.deliver().then(|| monotonic_ns() + RETRY_NS);
            let burst_ns = lock(&TRACER).bursts().map(|bursts| bursts.next_switch_ns);
            let wake_ns = [retry_ns, burst_ns].into_iter().flatten().fold(flush_ns, u64::min);
            std::thread::park_timeout(Duration::from_nanos(wake_ns.saturating_sub(monotonic_ns())));
        }
        // Passing the time zero keeps the probe from coming back now, since no other profiler has been quiet for long
        // enough by then.
        lock(&TRACER).check_cupti(0);
        self.take_thread_spans();
        self.opencl_poller.poll(true);
        self.collect(true);
        self.sample_cpu(false);
        self.send_status();
        self.deliver_last();
    }

    fn deliver_last(&mut self) {
        let deadline_ns = monotonic_ns() + EXIT_PATIENCE_NS;
        let mut waiting = Vec::from_iter(&mut self.senders);
        loop {
            waiting.retain_mut(|sender| sender.deliver_last(&self.status));
            if waiting.is_empty() || monotonic_ns() >= deadline_ns {
                break;
            }
            std::thread::sleep(Duration::from_nanos(RETRY_NS));
        }
        waiting.retain_mut(|sender| !sender.leave_count(&self.status));
        if !waiting.is_empty() {
            let program = text::printable(&self.status.program);
            drop(writeln!(std::io::stderr(), "tegralens: the end of {program}'s trace is lost: the agent is stalled"));
        }
    }

    fn take_thread_spans(&mut self) {
        let lost = inbox::take(&mut self.notes);
        let mut collector = lock(&COLLECTOR);
        collector.outbox.encoder.count_lost(lost);
        self.notes.drain(..).for_each(|note| collector.take_thread_span(note));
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

        // The tracer stays locked, so that another profiler cannot make the probe stand aside between the question and
        // the level.
        let tracer = lock(&TRACER);
        let mut collector = lock(&COLLECTOR);
        collector.end_quiet_graphs(if is_last { u64::MAX } else { now_ns });
        if may_seal {
            collector.seal();
        }
        if tracer.follows_memory() {
            collector.post_memory(now_ns, is_level_due, BUFFERS.record_progress(is_last));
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

    fn sample_cpu(&mut self, is_on: bool) {
        match self.cpu_sampling.take() {
            Some(sampling) if !is_on => sampling.stop(),
            None if is_on => self.cpu_sampling = CpuSampling::start().ok(),
            unchanged => self.cpu_sampling = unchanged,
        }
    }

    fn apply_requests(&mut self) {
        let [from_agent, _] = self.senders.each_mut().map(FrameSender::take_requests);
        from_agent.samples_cpu.into_iter().for_each(|is_on| self.sample_cpu(is_on));
        let mut tracer = lock(&TRACER);
        if let Some(tracing) = from_agent.tracing.filter(|&asked| asked != tracer.tracing || tracer.problem().is_some())
        {
            tracer.switch_to(tracing, false);
            let mut collector = lock(&COLLECTOR);
            (collector.records, collector.foreign_cpu_ns) = (0, 0);
            (self.status.cost, self.repeated_ns, self.cpu_ns) = (None, monotonic_ns(), thread_cpu_ns());
            self.has_new_listener = true;
        }
    }

    fn send_status(&mut self) {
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
        if *status != self.sent_status && status.to_frame(monotonic_ns()).is_ok_and(post) {
            self.sent_status = status.clone();
        }
        for sender in &mut self.senders {
            self.has_new_listener |= sender.connect(status);
        }
    }

    /// Sends what the sockets take, and returns whether more is waiting.
    fn deliver(&mut self) -> bool {
        self.senders.each_mut().map(FrameSender::deliver).contains(&true)
    }
}
