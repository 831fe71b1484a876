//! How far the kernel's log has been read, and the events that are being joined.

use tegralens_protocol::Event;

use super::timing::SECOND_NS;

/// One fault prints dozens of lines, and an alarm repeats. Those within this time of an event become one more.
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
        burst.held = Some(Event { count, ..event });
        None
    }

    /// What the bursts that are over by `time_ns` held back, each with its end.
    pub(crate) fn close(&mut self, time_ns: u64) -> impl Iterator<Item = (u64, Event)> {
        self.0
            .extract_if(.., move |burst| burst.until_ns <= time_ns)
            .filter_map(|burst| Some((burst.until_ns, burst.held?)))
    }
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
    pub(crate) bursts: Bursts,
}
