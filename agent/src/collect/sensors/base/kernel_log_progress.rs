//! How far the kernel's log has been read, and the events that are being joined.

use tegralens_protocol::Event;

use super::timing::SECOND_NS;

/// A driver retries, and an alarm repeats. The events within this time of one become one more.
const BURST_NS: u64 = 2 * SECOND_NS;

/// Joins events of one kind that come close together.
#[derive(Clone, Default)]
pub(crate) struct Bursts(Vec<Burst>);

#[derive(Clone)]
struct Burst {
    kind: String,
    until_ns: u64,
    held: Option<Event>,
}

impl Bursts {
    /// Adds an event, and returns it if it opens a burst.
    pub(crate) fn add(&mut self, time_ns: u64, event: Event) -> Option<Event> {
        let Some(burst) = self.0.iter_mut().find(|burst| burst.kind == event.kind) else {
            self.0.push(Burst { kind: event.kind.clone(), until_ns: time_ns.saturating_add(BURST_NS), held: None });
            return Some(event);
        };
        let count = burst.held.as_ref().map_or(1, |held| held.count.saturating_add(1));
        let process = event.process.or_else(|| burst.held.take()?.process);
        burst.held = Some(Event { count, process, ..event });
        None
    }

    /// What the bursts that are over by `time_ns` held back, each with its end.
    pub(crate) fn close(&mut self, time_ns: u64) -> impl Iterator<Item = (u64, Event)> {
        self.0
            .extract_if(.., move |burst| burst.until_ns <= time_ns)
            .filter_map(|burst| Some((burst.until_ns, burst.held?)))
    }
}

/// A channel to the GPU, with the thread that opened it. The name is empty where the driver gives none.
#[derive(Clone, Debug)]
pub(crate) struct Channel {
    pub(crate) id: u32,
    pub(crate) pid: u32,
    pub(crate) name: String,
}

/// A GPU fault whose lines may still be coming.
#[derive(Clone)]
pub(crate) struct OpenFault {
    pub(crate) event: Event,
    pub(crate) time_ns: u64,
    pub(crate) channel: Option<u32>,
    /// The process with which it has been sent, if it has been.
    pub(crate) sent: Option<Option<(u32, String)>>,
}

/// What earlier lines said that a later one needs. The times are those of the log's own clock.
#[derive(Clone, Default)]
pub(crate) struct EarlierLines {
    /// When a cgroup's limit was given as the cause of a kill that has no victim yet.
    pub(crate) cgroup_limit_ns: Option<u64>,
    pub(crate) missing_firmware: Option<(u64, String)>,
    pub(crate) channels: Vec<Channel>,
    pub(crate) fault: Option<OpenFault>,
    /// When the GPU's driver last wrote of a fault or a channel, and that on the monotonic clock.
    pub(crate) last_gpu_line_ns: (u64, u64),
}

/// What has been passed on. It outlasts the sensor, which is built anew after a stall, as in an OOM storm.
#[derive(Clone, Default)]
pub(crate) struct KernelLogProgress {
    /// Whether the end has been reached once. From then on, no line is of the past.
    pub(crate) has_caught_up: bool,
    pub(crate) last_sequence: Option<u64>,
    /// Where an earlier run in this boot has stopped. What follows happened while no agent ran, and is reported.
    pub(crate) first_unreported_line: Option<u64>,
    pub(crate) lost_lines: u64,
    pub(crate) earlier_lines: EarlierLines,
    pub(crate) bursts: Bursts,
}
