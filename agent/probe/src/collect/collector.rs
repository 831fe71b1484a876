//! Turns kernels, calls, ranges and allocations into wire frames.

use std::sync::{LazyLock, Mutex};

use tegralens_protocol::{Operation, Payload, Queue, RangeLabel, Work};

use super::allocations::{ALLOCATIONS, Change, RecordProgress};
use super::execution::Execution;
use super::graphs::GraphMerger;
use super::inbox::{ThreadSpan, ThreadWork};
use super::sampling::SampleWeights;
use super::{launch_labels, launchers, open_ranges, thread_names};
use crate::base::guard::lock;
use crate::base::{clock, worker_thread};
use crate::send::outbox::{Outbox, OutboxOwner};

/// This is the second lock in the probe's lock order.
pub(crate) static COLLECTOR: LazyLock<Mutex<Collector>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub(crate) struct Collector {
    pub(crate) outbox: Outbox,
    /// Whether CUPTI reads the probe's clock, and not the wall clock.
    pub(crate) has_own_clock: bool,
    /// The weights of the bursts, while the mode is `sampled`.
    pub(crate) sample_weights: Option<SampleWeights>,
    graph_merger: Option<GraphMerger>,
    /// From when on the GPU's work is thrown away, where CUPTI cannot be stopped from recording it.
    pub(crate) unwanted_from_ns: Option<u64>,
    /// The start of the newest record, which shows that CUPTI worked then.
    pub(crate) newest_record_ns: u64,
    /// The records, and the CPU time on other threads, that the worker has not yet counted into the probe's cost.
    pub(crate) records: u64,
    pub(crate) foreign_cpu_ns: u64,
    /// The highest device number in a record so far.
    pub(crate) last_device: Option<u32>,
    clock_offset_ns: u64,
    now_ns: u64,
}

/// Locks the collector and sets its clocks for one of CUPTI's buffers, on whichever thread CUPTI delivers that.
pub(crate) fn collect<T>(take_records: impl FnOnce(&mut Collector) -> T) -> T {
    let cpu_before_ns = (!worker_thread::is_current()).then(clock::thread_cpu_ns);
    let mut collector = lock(&COLLECTOR);
    if !collector.has_own_clock {
        clock::align();
    }
    collector.clock_offset_ns = clock::steady_offset_ns();
    collector.now_ns = clock::monotonic_ns();
    let outcome = take_records(&mut collector);
    collector.foreign_cpu_ns += cpu_before_ns.map_or(0, |before_ns| clock::thread_cpu_ns() - before_ns);
    outcome
}

fn label_of_record(execution: &Execution) -> Option<RangeLabel> {
    open_ranges::has_had_range().then(|| launch_labels::label_of(execution)).flatten()
}

impl OutboxOwner for Collector {
    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn seal(&mut self) {
        Collector::seal(self);
    }
}

impl Collector {
    /// Takes an allocation or a free whose time is on CUPTI's clock.
    pub(crate) fn take_memory_change(&mut self, change: Change) {
        let time_ns = self.on_board_clock(change.time_ns).unwrap_or(self.now_ns);
        self.newest_record_ns = self.newest_record_ns.max(time_ns);
        lock(&ALLOCATIONS).note(Change { time_ns, ..change });
    }

    /// Counts records that CUPTI dropped or could not give. Allocations may have been among them.
    pub(crate) fn count_unread(&mut self, records: u64) {
        if records > 0 {
            self.outbox.encoder.count_lost(records);
            lock(&ALLOCATIONS).mark_partial();
        }
    }

    /// Queues what has changed in the program's memory. If nothing has and `is_due`, it queues the present level.
    pub(crate) fn post_memory(&mut self, now_ns: u64, is_due: bool, records: RecordProgress) {
        let memories = lock(&ALLOCATIONS).take(now_ns, is_due, records);
        for frame in memories.iter().filter_map(|memory| memory.to_frame(now_ns).ok()) {
            self.outbox.post(&frame);
        }
    }

    /// Converts one of CUPTI's times. Returns `None` for a record without times, and for one that a step of the wall
    /// clock has thrown far off.
    fn on_board_clock(&self, cupti_ns: u64) -> Option<u64> {
        const AHEAD_NS: u64 = 1_000_000_000;
        const BEHIND_NS: u64 = 86_400 * 1_000_000_000;

        let believed = self.now_ns.saturating_sub(BEHIND_NS)..self.now_ns + AHEAD_NS;
        Some(cupti_ns.wrapping_sub(self.clock_offset_ns)).filter(|time_ns| cupti_ns != 0 && believed.contains(time_ns))
    }

    /// Takes a kernel, a copy or a memset whose times are on CUPTI's clock.
    pub(crate) fn take_execution(&mut self, mut execution: Execution) {
        let Some(times) = self.on_board_clock(execution.start_ns).zip(self.on_board_clock(execution.end_ns)) else {
            return self.outbox.encoder.count_lost(self.unwanted_from_ns.is_none().into());
        };
        (execution.start_ns, execution.end_ns) = times;
        self.newest_record_ns = self.newest_record_ns.max(execution.start_ns);
        if self.unwanted_from_ns.is_some_and(|from_ns| execution.start_ns >= from_ns) {
            return;
        }
        self.last_device = self.last_device.max(Some(execution.operation.queue.device));
        if let Some(sample_weights) = &mut self.sample_weights {
            sample_weights.note(execution.correlation);
        }
        let whole = match &mut self.graph_merger {
            Some(graph_merger) if execution.operation.graph != 0 => graph_merger.add(execution),
            _ => Some(execution),
        };
        if let Some(execution) = whole {
            self.push(&execution, label_of_record(&execution).as_ref());
        }
    }

    fn push(&mut self, execution: &Execution, label: Option<&RangeLabel>) {
        launchers::note_work(execution);
        let Execution { operation, start_ns, end_ns, correlation, .. } = execution;
        self.outbox.encoder.push_labelled(operation, label, *start_ns, *end_ns, *correlation);
    }

    pub(crate) fn push_and_make_room(&mut self, execution: &Execution, label: Option<&RangeLabel>) {
        self.push(execution, label);
        if self.outbox.encoder.is_full() {
            self.seal();
        }
    }

    pub(crate) fn take_thread_span(&mut self, ThreadSpan { what, thread, start_ns, end_ns }: ThreadSpan) {
        self.records += 1;
        let encoder = &mut self.outbox.encoder;
        thread_names::with_name(thread, |name| encoder.name_thread(thread, name));
        let (work, correlation) = match what {
            ThreadWork::Call { name, range, correlation } => {
                let range = range.map(|range| encoder.name(&range));
                (Work::Call { name: encoder.name(name), thread, range }, correlation)
            }
            ThreadWork::Range { name, depth } => (Work::Range { name: encoder.name(&name), thread, depth }, 0),
        };
        let operation = Operation { queue: Queue::default(), graph: 0, work };
        self.push_and_make_room(&Execution { operation, start_ns, end_ns, correlation, node: 0 }, None);
    }

    /// Lets `push` add work that has no part in a burst's weight, and so needs wire frames of its own.
    pub(crate) fn take_unsampled(&mut self, lost: u64, push: impl FnOnce(&mut Self)) {
        let is_sampled = self.sample_weights.is_some();
        if is_sampled {
            self.seal();
        }
        self.outbox.encoder.count_lost(lost);
        push(self);
        if is_sampled {
            self.seal();
        }
    }

    pub(crate) fn fold_graphs(&mut self, is_wanted: bool) {
        self.end_quiet_graphs(u64::MAX);
        self.graph_merger = is_wanted.then(GraphMerger::default);
    }

    pub(crate) fn end_quiet_graphs(&mut self, now_ns: u64) {
        for launch in self.graph_merger.as_mut().map(|graph_merger| graph_merger.take_quiet(now_ns)).unwrap_or_default()
        {
            self.push_and_make_room(&launch, label_of_record(&launch).as_ref());
        }
    }

    /// Makes a wire frame of all that has been collected.
    pub(crate) fn seal(&mut self) {
        if let Some(weight) = self.sample_weights.as_mut().and_then(SampleWeights::take_weight) {
            self.outbox.encoder.weigh(weight);
        }
        self.outbox.seal(clock::monotonic_ns());
    }
}
