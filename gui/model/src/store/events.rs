//! The events of a source, in order of time.

use std::ops::RangeInclusive;

use tegralens_protocol::{Event, event};

/// When this many are stored, half of them are dropped: the oldest first, and the notable ones last.
const MAX_EVENTS: usize = 1 << 16;

/// A process of this size matters to the ledger of a 4 GiB board.
const NOTABLE_BYTES: u64 = 128 << 20;

/// An event on the store's axis.
#[derive(Clone, Debug)]
pub struct TimedEvent {
    /// When it happened, or when the agent noticed it.
    pub time_ns: i64,
    /// What happened.
    pub event: Event,
    /// False for the starts and exits of small processes.
    pub is_notable: bool,
}

/// All events.
#[derive(Debug, Default)]
pub struct Events {
    events: Vec<TimedEvent>,
    /// How many old ones were dropped to make room.
    pub forgotten: u64,
}

pub(crate) fn is_notable_size(gpu_bytes: Option<u64>, cpu_bytes: Option<u64>) -> bool {
    gpu_bytes > Some(0) || cpu_bytes >= Some(NOTABLE_BYTES)
}

impl Events {
    pub(crate) fn add(&mut self, time_ns: i64, event: Event) {
        if self.events.len() >= MAX_EVENTS {
            let mut excess = MAX_EVENTS / 2;
            self.forgotten += excess as u64;
            for drops_notable in [false, true] {
                self.events.retain(|timed| {
                    let goes = excess > 0 && (drops_notable || !timed.is_notable);
                    excess -= usize::from(goes);
                    !goes
                });
            }
        }
        let is_notable = !event.is_routine() || is_notable_size(event.gpu_bytes, event.cpu_bytes);
        // A probe's events come a little late.
        let place = self.events.partition_point(|timed| timed.time_ns <= time_ns);
        self.events.insert(place, TimedEvent { time_ns, event, is_notable });
    }

    /// Marks a process's start as notable. A process starts small, so that is found out only later.
    pub(crate) fn promote_start(&mut self, pid: u32) {
        let is_its = |timed: &&mut TimedEvent| timed.event.process.as_ref().is_some_and(|(known, _)| *known == pid);
        if let Some(start) = self.events.iter_mut().rev().take(4096).find(is_its) {
            start.is_notable |= start.event.kind == event::PROCESS_START;
        }
    }

    pub(super) fn forget_before(&mut self, time_ns: i64) {
        // The search for leaks must know each reboot for as long as it has readings.
        self.events.retain(|timed| timed.time_ns >= time_ns || timed.event.kind == event::REBOOT);
    }

    /// Returns all events, the oldest first.
    pub fn all(&self) -> &[TimedEvent] {
        &self.events
    }

    /// Returns the events in a span of time.
    pub fn within(&self, range_ns: RangeInclusive<i64>) -> &[TimedEvent] {
        let from_start = &self.events[self.events.partition_point(|timed| timed.time_ns < *range_ns.start())..];
        &from_start[..from_start.partition_point(|timed| timed.time_ns <= *range_ns.end())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_starts_does_not_push_out_an_oom_kill() {
        let mut events = Events::default();
        events.add(0, Event::new(event::OOM_KILL, ""));
        (1..200_000).for_each(|time_ns| events.add(time_ns, Event::new(event::PROCESS_START, "")));
        assert_eq!(events.within(0..=10)[0].event.kind, event::OOM_KILL);
        assert!(events.all().len() <= MAX_EVENTS);
        assert_eq!(events.all().len() as u64 + events.forgotten, 200_000);
    }
}
