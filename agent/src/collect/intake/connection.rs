//! One probe's connection. This is the only place on the board where its batches are decoded.

use std::io::{ErrorKind, Read};
use std::sync::Weak;
use std::time::Duration;

use tegralens_common::text;
use tegralens_protocol::{
    CudaMemory, DecodeError, Decoder, Event, Events, Frame, FrameSplitter, Kind, Log, MemoryLevel, Message, Payload,
    Position, ProbeStatus, SEGMENT_NS, Source, event,
};

use super::rate_limiter::RateLimiter;
use super::registry::Registration;
use crate::history::History;
use crate::history::observer::Activity;
use crate::host::clock::monotonic_ns;
use crate::host::lock::lock;

/// How often each source is announced. Even with the wait for the next wire frame on top, a viewer that joins finds
/// each source within its lead-in.
const ANNOUNCE_PERIOD_NS: u64 = SEGMENT_NS / 2;

// A connection may send 200 wire frames, 10 MB or 4 million operations a second. The fastest storm needs a quarter of
// that.
const FRAME_COST_NS: u64 = 5_000_000;
const BYTE_COST_NS: u64 = 100;
const OPERATION_COST_NS: u64 = 250;

// After its first ten, a program gets an event every two seconds. One that keeps retrying then leaves the others room.
const EVENT_COST_NS: u64 = 2_000_000_000;
const EVENT_BURST_NS: u64 = 10 * EVENT_COST_NS;

/// Linux's names have 15 bytes.
const MAX_NAME_IN_EVENT_BYTES: usize = 64;

pub(crate) struct ProbeConnection {
    registration: Registration,
    /// The probe's status, which is `None` until its first wire frame.
    status: Option<ProbeStatus>,
    /// If this is the counter sampler, which has no status: whether its last wire frame reported a fault.
    sampler_has_failed: Option<bool>,
    announced_ns: u64,
    splitter: FrameSplitter,
    decoder: Decoder,
    rate_limiter: RateLimiter,
    event_limiter: RateLimiter,
    /// A failed allocation that there was no room for yet, with its time. Later ones are counted into it.
    waiting_event: Option<(u64, Event)>,
    /// What the program held at the end of its last wire frame of memory.
    last_level: Option<MemoryLevel>,
    history: Weak<History>,
}

impl ProbeConnection {
    pub(crate) fn new(registration: Registration, history: Weak<History>) -> Self {
        let (splitter, decoder, rate_limiter) = Default::default();
        Self {
            registration,
            status: None,
            sampler_has_failed: None,
            announced_ns: 0,
            splitter,
            decoder,
            rate_limiter,
            event_limiter: RateLimiter::default(),
            waiting_event: None,
            last_level: None,
            history,
        }
    }

    pub(super) fn follow(mut self) {
        if let Err(error) = self.receive() {
            log::warn!("dropped the probe of process {}: {error}", self.registration.pid);
            if let Some(status) = &mut self.status {
                status.problem = Some(format!("the agent dropped its probe, because {error}. Restart the program"));
            }
        }
        self.announce(true, monotonic_ns());
        if let Some((has_failed, counter_state)) = self.sampler_has_failed.zip(self.registration.counters()) {
            lock(counter_state).disconnect(has_failed);
        }
        self.pass_on_last_event();
    }

    /// Reports the failure that is still waiting. It is often what ended the program, so the program's own rate limit
    /// does not apply.
    fn pass_on_last_event(&mut self) {
        /// All programs together get about one event in this time.
        const PATIENCE: Duration = Duration::from_secs(2);

        self.event_limiter = RateLimiter::default();
        self.offer_event(monotonic_ns());
        let Some((time_ns, event)) = self.waiting_event.take() else { return };
        // In a flood, the first to end waits for the others, and one event counts the failures of them all.
        if self.registration.leave_failures(event.count) {
            std::thread::sleep(PATIENCE);
            let count = self.registration.take_left_failures();
            let of_several =
                || Event { count, ..Event::new(event::ALLOCATION_FAILED, "in several programs that have ended") };
            self.add_event(time_ns, if count == event.count { event } else { of_several() }, monotonic_ns());
        }
    }

    fn receive(&mut self) -> Result<(), DecodeError> {
        let stream = std::sync::Arc::clone(&self.registration.stream);
        let patience = Some(Duration::from_nanos(ANNOUNCE_PERIOD_NS));
        let is_ready = stream.set_nonblocking(false).and(stream.set_read_timeout(patience)).is_ok();
        let (mut buffer, connected_ns) = (vec![0; 32 << 10], monotonic_ns());
        while is_ready && self.history.strong_count() > 0 {
            match (&*stream).read(&mut buffer) {
                Ok(read_bytes @ 1..) => self.take_bytes(&buffer[..read_bytes], monotonic_ns, std::thread::sleep)?,
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                _ => break,
            }
            // A client that has never said who it is does not get to keep its place.
            if self.is_unidentified() && monotonic_ns() >= connected_ns + ANNOUNCE_PERIOD_NS {
                break;
            }
            if monotonic_ns() >= self.announced_ns + ANNOUNCE_PERIOD_NS {
                self.announce(false, monotonic_ns());
            }
            self.offer_event(monotonic_ns());
        }
        Ok(())
    }

    /// Takes the next bytes of the connection, and calls `wait` to hold it to its rate.
    pub(crate) fn take_bytes(
        &mut self,
        bytes: &[u8],
        clock: impl Fn() -> u64,
        wait: impl Fn(Duration),
    ) -> Result<(), DecodeError> {
        self.splitter.push(bytes);
        while let Some(frame) = self.splitter.pop()? {
            let bytes = frame.as_bytes().len() as u64;
            let cost_ns = FRAME_COST_NS.max(bytes * BYTE_COST_NS).max(self.take(frame, clock())? * OPERATION_COST_NS);
            wait(self.rate_limiter.spend(cost_ns, clock()));
        }
        Ok(())
    }

    /// Takes one wire frame, and returns how many operations had to be decoded.
    fn take(&mut self, frame: Frame, now_ns: u64) -> Result<u64, DecodeError> {
        if self.sampler_has_failed.is_some() || self.status.is_none() && frame.kind() == Kind::COUNTERS {
            return self.take_counters(frame, now_ns);
        }
        if self.status.is_none() || frame.kind() == Kind::PROBE_STATUS {
            self.registration.set_status(self.status.insert(ProbeStatus::from_frame(&frame)?.bounded()));
            // A span in which the program is not traced begins and ends at the probe's time, however late it is read.
            self.announce(false, frame.time_ns().clamp(now_ns.saturating_sub(ANNOUNCE_PERIOD_NS), now_ns));
            return Ok(0);
        }
        // Whatever it claims to be, a connection is one source.
        let frame = frame.stamped(Log::Activity, self.registration.id, Position::default());
        // The decoded batch borrows from the decoder, which therefore leaves `self` for a moment.
        let mut decoder = std::mem::take(&mut self.decoder);
        let outcome = decoder.decode(&frame).and_then(|decoded| self.take_message(&frame, decoded.message, now_ns));
        self.decoder = decoder;
        outcome
    }

    fn take_message(&mut self, frame: &Frame, message: Message<'_>, now_ns: u64) -> Result<u64, DecodeError> {
        if !message.is_sent_by_probes() {
            return Err(DecodeError::Malformed("a probe may not send it"));
        }
        let (activity, lost) = if let Message::Activity(batch) = &message {
            (Activity::Batch(batch), batch.lost)
        } else if let Message::CudaMemory(memory) = &message {
            self.take_failures(memory, now_ns);
            (Activity::Memory(memory), 0)
        } else if let Message::CpuSamples(samples) = &message {
            self.registration.set_cpu_notes((!samples.is_last).then(|| samples.notes.clone()));
            (Activity::Other, 0)
        } else {
            (Activity::Other, 0)
        };
        if frame.starts_segment() {
            self.announce(false, now_ns);
        }
        self.append(frame.clone(), &activity, lost);
        Ok(activity.operations())
    }

    /// Whether the client has not yet said who it is.
    pub(super) fn is_unidentified(&self) -> bool {
        self.status.is_none() && self.sampler_has_failed.is_none()
    }

    /// Takes the status of a probe whose other wire frames are only counted. The first is passed on at once, and later
    /// ones with the next announcement.
    pub(super) fn take_overflow_status(&mut self, frame: &Frame) -> Result<(), DecodeError> {
        let problem = format!(
            "the agent takes the records of {} programs at once, and only counts those of further ones. \
             Load the probe into fewer programs",
            super::registry::MAX_PROBES
        );
        let status = ProbeStatus { problem: Some(problem), ..ProbeStatus::from_frame(frame)?.bounded() };
        self.registration.set_status(&status);
        if self.status.replace(status).is_none() {
            self.announce(false, monotonic_ns());
        }
        Ok(())
    }

    fn take_counters(&mut self, frame: Frame, now_ns: u64) -> Result<u64, DecodeError> {
        const UNWANTED: DecodeError =
            DecodeError::Malformed("counters are taken from one sampler, and only with --counters");

        let Message::Counters(counters) = self.decoder.decode(&frame)?.message else { return Err(UNWANTED) };
        let mut counter_state = lock(self.registration.counters().ok_or(UNWANTED)?);
        if self.sampler_has_failed.is_none() && !counter_state.connect(now_ns) {
            return Err(UNWANTED);
        }
        counter_state.take(&counters, now_ns);
        drop(counter_state);
        self.sampler_has_failed = Some(counters.problem.is_some());
        // Counters belong to the board, like readings, but go into the activity log because they are as many as
        // kernels.
        if let Some(history) = self.history.upgrade().filter(|_| counters.samples() > 0) {
            history.append_activity(0, frame, &Activity::Other, 0);
        }
        Ok((counters.samples() * counters.columns.len()) as u64)
    }

    /// Turns failed allocations into events, which outlast a flood of kernels and stand beside those of the kernel's
    /// log.
    fn take_failures(&mut self, memory: &CudaMemory, now_ns: u64) {
        const OUT_OF_MEMORY: u32 = 2;

        for failure in &memory.failures {
            let held =
                memory.levels.iter().rfind(|level| level.time_ns <= failure.time_ns).or(self.last_level.as_ref());
            let detail = match failure.error {
                OUT_OF_MEMORY => format!("{} gave CUDA_ERROR_OUT_OF_MEMORY", failure.call),
                code if (code as i32) < 0 => format!("{} gave OpenCL error {}", failure.call, code as i32),
                code => format!("{} gave CUDA error {code}", failure.call),
            };
            let event = Event {
                count: failure.count.saturating_add(self.waiting_event.as_ref().map_or(0, |(_, event)| event.count)),
                process: self.status.as_ref().map(|status| {
                    (self.registration.pid, text::cut(&status.program, MAX_NAME_IN_EVENT_BYTES).to_owned())
                }),
                gpu_bytes: held.filter(|_| !memory.is_partial).map(|level| level.total_bytes()),
                asked_bytes: failure.asked_bytes,
                ..Event::new(event::ALLOCATION_FAILED, &detail)
            };
            // The readings log is searched by time, so a client's time is kept close to the present.
            self.waiting_event = Some((failure.time_ns.clamp(now_ns.saturating_sub(SEGMENT_NS), now_ns), event));
            self.offer_event(now_ns);
        }
        self.last_level = memory.levels.last().copied();
    }

    fn offer_event(&mut self, now_ns: u64) {
        let has_room =
            || self.event_limiter.has_room(EVENT_BURST_NS, now_ns) && self.registration.may_add_event(now_ns);
        if let Some((time_ns, event)) = self.waiting_event.take_if(|_| has_room()) {
            self.event_limiter.spend(EVENT_COST_NS, now_ns);
            self.add_event(time_ns, event, now_ns);
        }
    }

    fn add_event(&self, time_ns: u64, event: Event, now_ns: u64) {
        self.registration.remember(time_ns, event.clone());
        if let (Ok(frame), Some(history)) = (Events(vec![event]).to_frame(time_ns), self.history.upgrade()) {
            self.registration.pay_for_event(frame.as_bytes().len(), now_ns);
            history.append_readings(frame, 0);
        }
    }

    pub(crate) fn announce(&mut self, ended: bool, now_ns: u64) {
        self.announce_with_loss(ended, now_ns, 0);
    }

    /// Announces the source, and adds `lost` to the log's tally. A reader counts as lost what the tally gains without
    /// any operation being delivered.
    pub(super) fn announce_with_loss(&mut self, ended: bool, now_ns: u64, lost: u64) {
        self.announced_ns = now_ns;
        let Some(status) = self.status.clone() else { return };
        let source = Source { pid: self.registration.pid, status, ended };
        if let Ok(frame) = source.to_frame(now_ns) {
            self.append(frame, &Activity::Source(&source), lost);
        }
    }

    fn append(&self, frame: Frame, activity: &Activity<'_>, lost: u64) {
        if let Some(history) = self.history.upgrade() {
            history.append_activity(self.registration.id, frame, activity, lost);
        }
    }
}
