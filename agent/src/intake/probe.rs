//! One probe's connection. Each frame is decoded before it is passed on.

use std::io::{ErrorKind, Read};
use std::sync::Weak;
use std::time::Duration;

use tegralens_protocol::{
    CudaMemory, DecodeError, Decoder, Event, Events, Frame, FrameSplitter, Kind, Log, MemoryLevel, Message, Payload,
    Position, ProbeStatus, SEGMENT_NS, Source, event, print_message, text,
};

use super::allowance::Allowance;
use super::registry::Seat;
use crate::history::History;
use crate::{lock, monotonic_ns};

/// With the wait for a frame that may come on top, a viewer that joins still finds each source within its lead-in.
const ANNOUNCE_PERIOD_NS: u64 = SEGMENT_NS / 2;

// A connection may send 200 frames, 10 MB or 4 million operations a second. The fastest storm needs a quarter of that.
const FRAME_COST_NS: u64 = 5_000_000;
const BYTE_COST_NS: u64 = 100;
const OPERATION_COST_NS: u64 = 250;

// After its first ten, a program gets an event every two seconds. One that keeps retrying then leaves the others room.
const EVENT_COST_NS: u64 = 2_000_000_000;
const EVENT_BURST_NS: u64 = 10 * EVENT_COST_NS;

/// Linux's names have 15 bytes.
const MAX_NAME_IN_EVENT_BYTES: usize = 64;

pub(crate) struct Probe {
    seat: Seat,
    /// `None` until its first frame.
    status: Option<ProbeStatus>,
    /// Of the counter sampler, which has no status: whether its last frame told of a fault.
    sampler_has_failed: Option<bool>,
    announced_ns: u64,
    splitter: FrameSplitter,
    decoder: Decoder,
    allowance: Allowance,
    event_allowance: Allowance,
    /// A failed allocation that there was no room for yet, with its time. Later ones are counted into it.
    waiting_event: Option<(u64, Event)>,
    /// What the program held at the end of its last frame of memory.
    last_level: Option<MemoryLevel>,
    history: Weak<History>,
}

impl Probe {
    pub(crate) fn new(seat: Seat, history: Weak<History>) -> Self {
        let (splitter, decoder, allowance) = Default::default();
        Self {
            seat,
            status: None,
            sampler_has_failed: None,
            announced_ns: 0,
            splitter,
            decoder,
            allowance,
            event_allowance: Allowance::default(),
            waiting_event: None,
            last_level: None,
            history,
        }
    }

    pub(super) fn follow(mut self) {
        if let Err(error) = self.receive() {
            print_message!("tegralens-agent: dropped the probe of process {}: {error}", self.seat.pid);
            if let Some(status) = &mut self.status {
                status.problem = Some(format!("the agent dropped its probe, because {error}. Restart the program"));
            }
        }
        self.announce(true, monotonic_ns());
        if let Some((has_failed, feed)) = self.sampler_has_failed.zip(self.seat.counters()) {
            lock(feed).disconnect(has_failed);
        }
        self.pass_on_last_event();
    }

    /// The last failure is often what ended the program, so it does not wait for the program's own allowance.
    fn pass_on_last_event(&mut self) {
        /// All programs together get about one event in this time.
        const PATIENCE: Duration = Duration::from_secs(2);

        self.event_allowance = Allowance::default();
        self.offer_event(monotonic_ns());
        let Some((time_ns, event)) = self.waiting_event.take() else { return };
        // In a flood, the first to end waits for the others, and one event counts the failures of them all.
        if self.seat.leave_failures(event.count) {
            std::thread::sleep(PATIENCE);
            let count = self.seat.take_left_failures();
            let of_several =
                || Event { count, ..Event::new(event::ALLOCATION_FAILED, "in several programs that have ended") };
            self.add_event(time_ns, if count == event.count { event } else { of_several() }, monotonic_ns());
        }
    }

    fn receive(&mut self) -> Result<(), DecodeError> {
        let stream = std::sync::Arc::clone(&self.seat.stream);
        let patience = Some(Duration::from_nanos(ANNOUNCE_PERIOD_NS));
        let is_ready = stream.set_nonblocking(false).and(stream.set_read_timeout(patience)).is_ok();
        let (mut buffer, connected_ns) = (vec![0; 32 << 10], monotonic_ns());
        while is_ready && self.history.strong_count() > 0 {
            match (&*stream).read(&mut buffer) {
                Ok(read_bytes @ 1..) => self.hear(&buffer[..read_bytes], monotonic_ns, std::thread::sleep)?,
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                _ => break,
            }
            // A client that has never said who it is does not get to keep its place.
            if self.is_mute() && monotonic_ns() >= connected_ns + ANNOUNCE_PERIOD_NS {
                break;
            }
            if monotonic_ns() >= self.announced_ns + ANNOUNCE_PERIOD_NS {
                self.announce(false, monotonic_ns());
            }
            self.offer_event(monotonic_ns());
        }
        Ok(())
    }

    /// Takes the next bytes of the connection, and has `wait` hold it to its rate.
    pub(crate) fn hear(
        &mut self,
        bytes: &[u8],
        clock: impl Fn() -> u64,
        wait: impl Fn(Duration),
    ) -> Result<(), DecodeError> {
        self.splitter.push(bytes);
        while let Some(frame) = self.splitter.pop()? {
            let bytes = frame.as_bytes().len() as u64;
            let cost_ns = FRAME_COST_NS.max(bytes * BYTE_COST_NS).max(self.take(frame, clock())? * OPERATION_COST_NS);
            wait(self.allowance.spend(cost_ns, clock()));
        }
        Ok(())
    }

    /// Gives how many operations had to be decoded.
    fn take(&mut self, frame: Frame, now_ns: u64) -> Result<u64, DecodeError> {
        if self.sampler_has_failed.is_some() || self.status.is_none() && frame.kind() == Kind::COUNTERS {
            return self.take_counters(frame, now_ns);
        }
        if self.status.is_none() || frame.kind() == Kind::PROBE_STATUS {
            self.seat.set_status(self.status.insert(ProbeStatus::from_frame(&frame)?.bounded()));
            // A span in which the program is not traced begins and ends at the probe's time, however late it is read.
            self.announce(false, frame.time_ns().clamp(now_ns.saturating_sub(ANNOUNCE_PERIOD_NS), now_ns));
            return Ok(0);
        }
        // Whatever it claims to be, a connection is one source.
        let frame = frame.stamped(Log::Activity, self.seat.id, Position::default());
        let (decoded, lost) = match self.decoder.decode(&frame)?.message {
            Message::Activity(batch) => (batch.spans.len() as u64, batch.lost),
            Message::CudaMemory(memory) => {
                self.take_failures(memory, now_ns);
                (0, 0)
            }
            // A later probe's. A later viewer may know it, and any other counts it.
            Message::Unknown => (0, 0),
            _ => return Err(DecodeError::Malformed("a probe may not send it")),
        };
        if frame.starts_segment() {
            self.announce(false, now_ns);
        }
        self.append(frame, decoded + lost);
        Ok(decoded)
    }

    /// Whether it has not said who it is.
    pub(super) fn is_mute(&self) -> bool {
        self.status.is_none() && self.sampler_has_failed.is_none()
    }

    /// For a probe whose other frames are only counted. Its first status is passed on at once, and later ones in time.
    pub(super) fn take_status_without_place(&mut self, frame: &Frame) -> Result<(), DecodeError> {
        let problem = format!(
            "the agent takes the records of {} programs at once, and only counts those of further ones. \
             Load the probe into fewer programs",
            super::MAX_PROBES
        );
        let status = ProbeStatus { problem: Some(problem), ..ProbeStatus::from_frame(frame)?.bounded() };
        self.seat.set_status(&status);
        if self.status.replace(status).is_none() {
            self.announce(false, monotonic_ns());
        }
        Ok(())
    }

    fn take_counters(&mut self, frame: Frame, now_ns: u64) -> Result<u64, DecodeError> {
        const UNWANTED: DecodeError =
            DecodeError::Malformed("counters are taken from one sampler, and only with --counters");

        let Message::Counters(counters) = self.decoder.decode(&frame)?.message else { return Err(UNWANTED) };
        let mut feed = lock(self.seat.counters().ok_or(UNWANTED)?);
        if self.sampler_has_failed.is_none() && !feed.connect(now_ns) {
            return Err(UNWANTED);
        }
        feed.take(&counters, now_ns);
        drop(feed);
        self.sampler_has_failed = Some(counters.problem.is_some());
        // They are the board's, like readings, but as many as kernels.
        if let Some(history) = self.history.upgrade().filter(|_| counters.samples() > 0) {
            history.append(Log::Activity, 0, frame, 0);
        }
        Ok((counters.samples() * counters.columns.len()) as u64)
    }

    /// As events they outlast a flood of kernels, and stand beside those of the kernel's log.
    fn take_failures(&mut self, memory: CudaMemory, now_ns: u64) {
        const OUT_OF_MEMORY: u32 = 2;

        for failure in memory.failures {
            let held =
                memory.levels.iter().rfind(|level| level.time_ns <= failure.time_ns).or(self.last_level.as_ref());
            let detail = match failure.error {
                OUT_OF_MEMORY => format!("{} gave CUDA_ERROR_OUT_OF_MEMORY", failure.call),
                code if (code as i32) < 0 => format!("{} gave OpenCL error {}", failure.call, code as i32),
                code => format!("{} gave CUDA error {code}", failure.call),
            };
            let event = Event {
                count: failure.count.saturating_add(self.waiting_event.as_ref().map_or(0, |(_, event)| event.count)),
                process: self
                    .status
                    .as_ref()
                    .map(|status| (self.seat.pid, text::cut(&status.program, MAX_NAME_IN_EVENT_BYTES).to_owned())),
                gpu_bytes: held.filter(|_| !memory.is_partial).map(|level| level.total_bytes()),
                asked_bytes: failure.asked_bytes,
                ..Event::new(event::ALLOCATION_FAILED, &detail)
            };
            // The readings' log is searched by time, so a client does not get to choose just any.
            self.waiting_event = Some((failure.time_ns.clamp(now_ns.saturating_sub(SEGMENT_NS), now_ns), event));
            self.offer_event(now_ns);
        }
        self.last_level = memory.levels.last().copied();
    }

    fn offer_event(&mut self, now_ns: u64) {
        let has_room = || self.event_allowance.has_room(EVENT_BURST_NS, now_ns) && self.seat.may_add_event(now_ns);
        if let Some((time_ns, event)) = self.waiting_event.take_if(|_| has_room()) {
            self.event_allowance.spend(EVENT_COST_NS, now_ns);
            self.add_event(time_ns, event, now_ns);
        }
    }

    fn add_event(&self, time_ns: u64, event: Event, now_ns: u64) {
        self.seat.remember(time_ns, event.clone());
        if let (Ok(frame), Some(history)) = (Events(vec![event]).to_frame(time_ns), self.history.upgrade()) {
            self.seat.pay_for_event(frame.as_bytes().len(), now_ns);
            history.append(Log::Readings, 0, frame, 0);
        }
    }

    pub(crate) fn announce(&mut self, ended: bool, now_ns: u64) {
        self.announce_with_loss(ended, now_ns, 0);
    }

    /// A reader counts as lost what the log's tally gains without any operation being delivered.
    pub(super) fn announce_with_loss(&mut self, ended: bool, now_ns: u64, lost: u64) {
        self.announced_ns = now_ns;
        let source = self.status.clone().map(|status| Source { pid: self.seat.pid, status, ended });
        if let Some(Ok(frame)) = source.map(|source| source.to_frame(self.announced_ns)) {
            self.append(frame, lost);
        }
    }

    fn append(&self, frame: Frame, operations: u64) {
        if let Some(history) = self.history.upgrade() {
            history.append(Log::Activity, self.seat.id, frame, operations);
        }
    }
}
