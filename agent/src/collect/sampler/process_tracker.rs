//! Tracks which processes run, which have started and exited, and how large each was at most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tegralens_common::text;
use tegralens_protocol::{Container, Event, Process, ProcessTable, Usage, event};

use crate::collect::sensors::base::sample::ScannedProcess;

// A table goes out each second and is described in full each segment, so it lists only the processes that matter.
const MAX_GPU_HOLDERS: usize = 256;
const LARGEST_LISTED: usize = 24;
const BUSIEST_LISTED: usize = 8;
const MAX_CONTAINERS: usize = 128;

/// At most this many starts, and this many exits, are named in one scan. The rest, which are the smallest, become one
/// event with their number.
const MAX_NAMED_EVENTS: usize = 16;

const MAX_EXITED: usize = 32;

/// A process as it was last seen, and its peaks.
#[derive(Clone, Debug)]
pub(crate) struct TrackedProcess {
    pub(crate) process: Arc<Process>,
    pub(crate) peak_gpu_bytes: Option<u64>,
    pub(crate) peak_cpu_bytes: Option<u64>,
    last_scan: u64,
}

impl TrackedProcess {
    fn peak_bytes(&self) -> u64 {
        self.peak_gpu_bytes.unwrap_or(0).saturating_add(self.peak_cpu_bytes.unwrap_or(0))
    }
}

#[derive(Default)]
pub(crate) struct ProcessTracker {
    /// The running processes, by pid and start time.
    running: BTreeMap<(u32, Option<u64>), TrackedProcess>,
    /// The processes that have exited, each with the time at which it was missed, the oldest first.
    pub(crate) exited: VecDeque<(u64, TrackedProcess)>,
    scans: u64,
}

impl ProcessTracker {
    /// Takes a scan, and gives its starts and exits.
    pub(super) fn update(&mut self, now_ns: u64, scanned: Vec<ScannedProcess>) -> Vec<Event> {
        self.scans += 1;
        let mut started = Vec::new();
        for ScannedProcess { process, started_ticks } in scanned {
            let Usage { gpu_bytes, cpu_bytes, .. } = process.usage;
            let key = (process.pid, started_ticks);
            let mut tracked =
                TrackedProcess { process, peak_gpu_bytes: gpu_bytes, peak_cpu_bytes: cpu_bytes, last_scan: self.scans };
            match self.running.get_mut(&key) {
                Some(before) => {
                    tracked.peak_gpu_bytes = gpu_bytes.max(before.peak_gpu_bytes);
                    tracked.peak_cpu_bytes = cpu_bytes.max(before.peak_cpu_bytes);
                    *before = tracked;
                }
                None => {
                    // What the first scan finds was there before, and a row of the driver's alone is no process.
                    started.extend((self.scans > 1 && started_ticks.is_some()).then(|| tracked.clone()));
                    self.running.insert(key, tracked);
                }
            }
        }
        let gone = self.running.extract_if(.., |_, tracked| tracked.last_scan != self.scans);
        let mut exited: Vec<_> =
            gone.filter_map(|((_, started_ticks), tracked)| started_ticks.map(|_| tracked)).collect();

        let mut events = events_of(event::PROCESS_EXIT, &mut exited);
        events.extend(events_of(event::PROCESS_START, &mut started));
        exited.into_iter().take(MAX_EXITED).for_each(|tracked| self.remember(now_ns, tracked));
        events
    }

    /// Keeps a process that has exited. When the list is full, the smallest of the older half goes, so that a script's
    /// many small processes do not push out a large one.
    fn remember(&mut self, now_ns: u64, tracked: TrackedProcess) {
        if self.exited.len() >= MAX_EXITED {
            let smallest = (0..MAX_EXITED / 2).min_by_key(|&index| self.exited[index].1.peak_bytes());
            self.exited.remove(smallest.unwrap_or(0));
        }
        self.exited.push_back((now_ns, tracked));
    }

    /// Adds the GPU memory that an event's process was last seen with, which the kernel's log does not tell. The log's
    /// name for it may go on with the arguments of a title, and gives way to the one that is shown.
    pub(super) fn complete(&self, event: &mut Event) {
        let Some(process) = self.process_of(event) else { return };
        if let Some(name) = event.name().filter(|name| is_named(process, name)) {
            event.detail = event.detail.replace(name, &process.name);
        }
        event.process = Some((process.pid, process.name.clone()));
        event.gpu_bytes = process.usage.gpu_bytes;
        event.cpu_bytes = process.usage.cpu_bytes.filter(|_| event.gpu_bytes > Some(0)).or(event.cpu_bytes);
    }

    /// Finds an event's process. For a fault, the GPU's driver may give only a pid, only a name, or a thread's name.
    fn process_of(&self, event: &Event) -> Option<&Process> {
        let may_use_gpu = |process: &Process| event.kind == event::GPU_FAULT && process.usage.gpu_bytes != Some(0);
        let has_name = |process: &Process| event.name().is_some_and(|name| is_named(process, name));
        let running = self.running.values().map(|tracked| &*tracked.process);
        let Some(pid) = event.pid() else {
            let mut namesakes = running.filter(|process| has_name(process) && may_use_gpu(process));
            return namesakes.next().filter(|_| namesakes.next().is_none());
        };
        let mut all = running.chain(self.exited.iter().rev().map(|(_, tracked)| &*tracked.process));
        all.find(|process| process.pid == pid && (has_name(process) || may_use_gpu(process)))
    }

    /// The running processes: those that hold GPU memory first, and then by resident size.
    pub(crate) fn by_size(&self) -> Vec<&TrackedProcess> {
        let mut all_tracked: Vec<_> = self.running.values().collect();
        all_tracked.sort_by_cached_key(|tracked| size_order(&tracked.process.usage));
        all_tracked
    }

    /// The containers, the largest first.
    pub(crate) fn containers(&self) -> Vec<Container> {
        let mut sums = BTreeMap::<&str, Usage>::new();
        for Process { details, usage, .. } in self.running.values().map(|tracked| &*tracked.process) {
            let Some(name) = &details.container else { continue };
            let sum = sums.entry(name).or_default();
            let add =
                |one: Option<u64>, other: Option<u64>| [one, other].into_iter().flatten().reduce(u64::saturating_add);
            *sum = Usage {
                gpu_bytes: add(sum.gpu_bytes, usage.gpu_bytes),
                cpu_bytes: add(sum.cpu_bytes, usage.cpu_bytes),
                mapped_bytes: add(sum.mapped_bytes, usage.mapped_bytes),
                cpu_load_permille: [sum.cpu_load_permille, usage.cpu_load_permille]
                    .into_iter()
                    .flatten()
                    .reduce(u32::saturating_add),
            };
        }
        let mut containers: Vec<_> =
            sums.into_iter().map(|(name, usage)| Container { name: name.to_owned(), usage }).collect();
        containers.sort_by_key(|container| size_order(&container.usage));
        containers
    }

    pub(super) fn table(&self) -> ProcessTable {
        let mut listed: Vec<_> = self.by_size().into_iter().map(|tracked| &*tracked.process).collect();
        let holders =
            listed.iter().take(MAX_GPU_HOLDERS).take_while(|process| process.usage.gpu_bytes > Some(0)).count();
        let rest = listed.split_off(listed.len().min(holders + LARGEST_LISTED));
        let mut busy: Vec<_> = rest.into_iter().filter(|process| process.usage.cpu_load_permille > Some(0)).collect();
        busy.sort_by_key(|process| Reverse(process.usage.cpu_load_permille));
        listed.extend(busy.into_iter().take(BUSIEST_LISTED));

        let mut containers = self.containers();
        containers.truncate(MAX_CONTAINERS);
        let omitted = (self.running.len() - listed.len()) as u32;
        ProcessTable { processes: listed.into_iter().cloned().collect(), containers, omitted }
    }
}

fn is_named(process: &Process, logged_name: &str) -> bool {
    process.name == logged_name || process.name == text::first_word(logged_name)
}

fn size_order(usage: &Usage) -> Reverse<(Option<u64>, u64)> {
    Reverse((usage.gpu_bytes, usage.cpu_bytes.unwrap_or(0).saturating_add(usage.mapped_bytes.unwrap_or(0))))
}

/// Makes the events of one kind for `all_tracked`, which it sorts with the largest first.
fn events_of(kind: &str, all_tracked: &mut [TrackedProcess]) -> Vec<Event> {
    all_tracked.sort_by_key(|tracked| Reverse(tracked.peak_bytes()));
    let named_count = if all_tracked.len() > MAX_NAMED_EVENTS + 1 { MAX_NAMED_EVENTS } else { all_tracked.len() };
    let (named, rest) = all_tracked.split_at(named_count);
    let events = named.iter().map(|tracked| Event {
        process: Some((tracked.process.pid, tracked.process.name.clone())),
        gpu_bytes: tracked.peak_gpu_bytes,
        cpu_bytes: tracked.peak_cpu_bytes,
        ..Event::new(kind, "")
    });
    events.chain((!rest.is_empty()).then(|| Event { count: rest.len() as u32, ..Event::new(kind, "") })).collect()
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::ProcessDetails;

    use super::*;

    fn scanned_process(pid: u32, gpu_bytes: u64, cpu_bytes: u64) -> ScannedProcess {
        let mut process = Process::new(pid, "p");
        process.usage = Usage { gpu_bytes: Some(gpu_bytes), cpu_bytes: Some(cpu_bytes), ..Usage::default() };
        ScannedProcess { process: process.into(), started_ticks: Some(1) }
    }

    #[test]
    fn small_processes_are_listed_if_they_hold_gpu_memory_or_are_busy_and_count_in_their_container() {
        let mut scanned: Vec<_> = (1..=100).map(|pid| scanned_process(pid, u64::from(pid == 1), pid.into())).collect();
        Arc::make_mut(&mut scanned[1].process).usage.cpu_load_permille = Some(900);
        for seen in &mut scanned[..10] {
            Arc::make_mut(&mut seen.process).details =
                ProcessDetails { container: Some("ten".into()), ..ProcessDetails::default() }.into();
        }
        let mut processes = ProcessTracker::default();
        assert_eq!(processes.update(0, scanned), []);

        let table = processes.table();
        let pids: Vec<_> = table.processes.iter().map(|process| process.pid).collect();
        assert_eq!(pids, [1].into_iter().chain((77..=100).rev()).chain([2]).collect::<Vec<_>>());
        let usage = Usage { gpu_bytes: Some(1), cpu_bytes: Some(55), mapped_bytes: None, cpu_load_permille: Some(900) };
        assert_eq!((table.omitted, table.containers), (74, vec![Container { name: "ten".into(), usage }]));
    }

    #[test]
    fn a_fault_gets_the_half_of_its_process_that_the_driver_left_out_unless_that_is_a_guess() {
        let title = |gpu_bytes: [u64; 2], pid, name: &str| {
            let mut processes = ProcessTracker::default();
            processes.update(0, vec![scanned_process(1, gpu_bytes[0], 0), scanned_process(2, gpu_bytes[1], 0)]);
            let mut fault = Event { process: Some((pid, name.into())), ..Event::new(event::GPU_FAULT, "") };
            processes.complete(&mut fault);
            fault.who().unwrap()
        };
        assert_eq!([title([0, 5], 0, "p"), title([5, 5], 0, "p")], ["p (2)", "p"]);
        assert_eq!(
            [title([0, 5], 2, ""), title([0, 5], 2, "thread"), title([0, 5], 1, "")],
            ["p (2)", "p (2)", "a process (1)"]
        );
    }

    #[test]
    fn a_large_process_keeps_its_peak_through_a_flood_of_small_ones() {
        let mut processes = ProcessTracker::default();
        processes.update(0, vec![scanned_process(1, 3 << 30, 0)]);
        processes.update(1, vec![scanned_process(1, 1 << 30, 0)]);
        assert_eq!(processes.update(2, Vec::new())[0].title(), "p (1) exited, after a peak of 3.00 GiB of GPU memory");

        for scan in 1..10 {
            let events =
                processes.update(3, (0..100).map(|index| scanned_process(1000 * scan + index, 0, 9)).collect());
            let starts = events.iter().filter(|event| event.kind == event::PROCESS_START);
            assert_eq!((starts.clone().count(), starts.map(|event| event.count).sum()), (MAX_NAMED_EVENTS + 1, 100));
        }
        assert_eq!((processes.exited.len(), processes.exited[0].1.peak_gpu_bytes), (MAX_EXITED, Some(3 << 30)));
    }
}
