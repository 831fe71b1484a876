//! What an importer collects of a trace, in any order.
//!
//! All that repeats is kept once as a [`Subject`], so that an event takes 24 bytes whatever its name.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringTreemap;
use tegralens_common::range_names;
use tegralens_common::text::{cut, without_numbers};
use tegralens_protocol::{Device, Metric, NameId, Operation, Queue, Remark, Work};

use super::sorter::{Event, RUN_EVENTS, Sorter};

// What lies beyond these limits is counted as lost. This many events take 12 GiB in a temporary file.
const MAX_EVENTS: u64 = 1 << 29;
const MAX_SUBJECTS: usize = 1 << 20;
/// A decoder follows twice as many sources.
const MAX_PROCESSES: usize = 128;
const MAX_THREAD_NAMES: usize = 1 << 16;

/// Names take at most this much. Ranges lose their numbers from half of it on, or from half of the subjects.
const MAX_NAME_BYTES: usize = 128 << 20;

/// The wire format cuts longer names too.
const MAX_BYTES_OF_ONE_NAME: usize = 16 << 10;

/// The GPU's clock is mapped onto the CPU's with an error, so work can seem to start before its call. It is sorted as if
/// it began this much later.
pub(super) const CLOCK_ERROR_NS: i64 = 10_000_000;

/// The median of this many starts tells in which year the trace lies.
const SAMPLED_STARTS: usize = 1024;

/// How a range relates to the others of its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::import) enum RangeKind {
    /// It lies within the ranges that were open at its start.
    Nested,
    /// The same, for an operator of PyTorch. What an ATen operator calls is no layer of its own.
    Operator,
    /// The same, but the trace ends before the range does.
    Unended,
    /// It was started and ended by its id, and may overlap others.
    Overlapping,
    Mark,
}

/// What an event is an execution or a reading of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// The GPU's work. Without a process, it belongs to that of its call.
    Work {
        process: Option<usize>,
        operation: Operation,
    },
    Call {
        process: usize,
        thread: u32,
        name: NameId,
    },
    Range {
        process: usize,
        thread: u32,
        name: NameId,
        kind: RangeKind,
    },
    /// An index into the trace's metrics.
    Reading(usize),
}

/// Where in a program a call or a range was.
#[derive(Clone, Copy, Debug)]
pub(in crate::import) struct Thread {
    pub(in crate::import) pid: u32,
    pub(in crate::import) id: u32,
}

#[derive(Default)]
pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) calls: u64,
}

/// All that a trace says beside its events.
#[derive(Default)]
pub(in crate::import) struct Description {
    /// What to call the source, such as `PyTorch trace`.
    pub(in crate::import) title: &'static str,
    pub(in crate::import) gpu_name: Option<String>,
    pub(in crate::import) devices: Vec<Device>,
    /// What turns an event's time into nanoseconds since 1970.
    pub(in crate::import) unix_offset_ns: Option<i64>,
    pub(in crate::import) metrics: Vec<Metric>,
    /// Whether the GPU's work names its process, within which correlation ids then count.
    pub(in crate::import) has_ids_by_process: bool,
    /// Events that ran, but cannot be read or have no room.
    pub(in crate::import) lost_events: u64,
    pub(super) remarks: Vec<Remark>,
    pub(super) names: Vec<Arc<str>>,
    pub(super) subjects: Vec<Subject>,
    pub(super) processes: Vec<Process>,
    pub(super) process_names: BTreeMap<u32, String>,
    pub(super) thread_names: BTreeMap<(u32, u32), String>,
    /// The keys of the calls that the GPU has work of.
    pub(super) launches: RoaringTreemap,
    pub(super) events: u64,
    pub(super) last_start_ns: Option<i64>,
    pub(super) sampled_starts_ns: Vec<i64>,
}

impl Description {
    /// Returns what a call shares with its work.
    pub(super) fn launch_key(&self, process: Option<usize>, correlation: u32) -> u64 {
        (process.filter(|_| self.has_ids_by_process).unwrap_or(0) as u64) << 32 | u64::from(correlation)
    }

    pub(super) fn name(&self, id: NameId) -> &Arc<str> {
        &self.names[id.0 as usize]
    }

    /// Adds a sentence on how to read the trace.
    pub(in crate::import) fn remark(&mut self, text: impl Into<String>) {
        self.remarks.push(Remark { text: text.into(), is_loss: false });
    }

    /// Adds a sentence on data that is missing, which makes the whole incomplete.
    pub(in crate::import) fn note_loss(&mut self, text: impl Into<String>) {
        self.remarks.push(Remark { text: text.into(), is_loss: true });
    }
}

/// A trace that is being collected.
pub(in crate::import) struct Trace {
    pub(in crate::import) about: Description,
    pub(super) sorter: Sorter,
    name_ids: HashMap<Arc<str>, NameId>,
    name_bytes: usize,
    subject_ids: HashMap<Subject, u32>,
}

impl Trace {
    pub(in crate::import) fn new(about: Description) -> Self {
        let (name_ids, name_bytes, subject_ids) = Default::default();
        Self { about, sorter: Sorter::new(RUN_EVENTS), name_ids, name_bytes, subject_ids }
    }

    pub(in crate::import) fn is_empty(&self) -> bool {
        self.about.events == 0
    }

    /// Returns the id of a name, unless there is no room for it.
    pub(in crate::import) fn name(&mut self, name: &str) -> Option<NameId> {
        /// This covers the name's place in the list and in the map.
        const OVERHEAD_BYTES: usize = 80;

        let name = cut(name, MAX_BYTES_OF_ONE_NAME);
        if let Some(&id) = self.name_ids.get(name) {
            return Some(id);
        }
        self.name_bytes =
            Some(self.name_bytes + name.len() + OVERHEAD_BYTES).filter(|&bytes| bytes <= MAX_NAME_BYTES)?;
        let (id, name) = (NameId(self.about.names.len() as u32), Arc::<str>::from(name));
        self.about.names.push(Arc::clone(&name));
        self.name_ids.insert(name, id);
        Some(id)
    }

    fn process(&mut self, pid: u32) -> Option<usize> {
        let processes = &mut self.about.processes;
        processes.iter().position(|process| process.pid == pid).or_else(|| {
            (processes.len() < MAX_PROCESSES).then(|| {
                processes.push(Process { pid, calls: 0 });
                processes.len() - 1
            })
        })
    }

    pub(in crate::import) fn name_process(&mut self, pid: u32, name: &str) {
        if self.about.process_names.len() < MAX_THREAD_NAMES {
            self.about.process_names.insert(pid, cut(name, 256).to_owned());
        }
    }

    pub(in crate::import) fn name_thread(&mut self, thread: Thread, name: &str) {
        if self.about.thread_names.len() < MAX_THREAD_NAMES {
            self.about.thread_names.insert((thread.pid, thread.id), cut(name, 256).to_owned());
        }
    }

    /// Adds a kernel, a copy, a memset or a graph. Its correlation id is 0 if it has none.
    pub(in crate::import) fn add_work(
        &mut self,
        pid: Option<u32>,
        (queue, graph, work): (Queue, u32, Work),
        span_ns: RangeInclusive<i64>,
        correlation: u32,
    ) -> io::Result<()> {
        let process = pid.map_or(Some(None), |pid| self.process(pid).map(Some));
        if let Some(process) = process.filter(|_| correlation != 0 && self.about.events < MAX_EVENTS) {
            self.about.launches.insert(self.about.launch_key(process, correlation));
        }
        let subject = process.map(|process| Subject::Work { process, operation: Operation { queue, graph, work } });
        self.add_span(subject, span_ns, correlation)
    }

    pub(in crate::import) fn add_call(
        &mut self,
        thread: Thread,
        name: Option<NameId>,
        span_ns: RangeInclusive<i64>,
        correlation: u32,
    ) -> io::Result<()> {
        let process = self.process(thread.pid).inspect(|&process| self.about.processes[process].calls += 1);
        let subject = process.zip(name).map(|(process, name)| Subject::Call { process, thread: thread.id, name });
        self.add_span(subject, span_ns, correlation)
    }

    pub(in crate::import) fn add_range(
        &mut self,
        thread: Thread,
        name: &str,
        kind: RangeKind,
        span_ns: RangeInclusive<i64>,
    ) -> io::Result<()> {
        // `emit_nvtx` numbers each operator, which would make a name of each execution.
        let folded = name.contains(" = ").then(|| range_names::fold(name).name);
        let name = folded.as_deref().filter(|folded| name.starts_with(folded)).unwrap_or(name);
        let is_crowded = self.name_bytes > MAX_NAME_BYTES / 2 || self.about.subjects.len() > MAX_SUBJECTS / 2;
        let name = if is_crowded && !self.name_ids.contains_key(name) {
            self.name(&without_numbers(name))
        } else {
            self.name(name)
        };
        let process = self.process(thread.pid);
        let subject =
            process.zip(name).map(|(process, name)| Subject::Range { process, thread: thread.id, name, kind });
        self.add_span(subject, span_ns, 0)
    }

    /// Adds a raw reading of the metric with an index.
    pub(in crate::import) fn add_reading(&mut self, metric: usize, time_ns: i64, raw: i64) -> io::Result<()> {
        self.add(Some(Subject::Reading(metric)), time_ns, raw, 0)
    }

    fn add_span(&mut self, subject: Option<Subject>, span_ns: RangeInclusive<i64>, correlation: u32) -> io::Result<()> {
        let (start_ns, end_ns) = span_ns.into_inner();
        let lag_ns = if matches!(subject, Some(Subject::Work { .. })) { CLOCK_ERROR_NS } else { 0 };
        let duration_ns = end_ns.saturating_sub(start_ns);
        self.add(subject.filter(|_| duration_ns >= 0), start_ns.saturating_add(lag_ns), duration_ns, correlation)
    }

    fn add(&mut self, subject: Option<Subject>, order_ns: i64, value: i64, correlation: u32) -> io::Result<()> {
        let Some(subject) = subject.and_then(|it| self.subject_id(it)).filter(|_| self.about.events < MAX_EVENTS)
        else {
            self.about.lost_events += 1;
            return Ok(());
        };
        self.about.events += 1;
        self.about.last_start_ns = self.about.last_start_ns.max(Some(order_ns));
        if self.about.sampled_starts_ns.len() < SAMPLED_STARTS {
            self.about.sampled_starts_ns.push(order_ns);
        }
        self.sorter.push(Event { order_ns, value, correlation, subject })
    }

    fn subject_id(&mut self, subject: Subject) -> Option<u32> {
        let subjects = &mut self.about.subjects;
        self.subject_ids.get(&subject).copied().or_else(|| {
            let id = (subjects.len() < MAX_SUBJECTS).then_some(subjects.len() as u32)?;
            subjects.push(subject);
            self.subject_ids.insert(subject, id);
            Some(id)
        })
    }
}
