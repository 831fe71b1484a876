//! Works out what the probe notes while a program runs: how deep each range lies, and in which ranges each piece of the
//! GPU's work was launched. It takes a trace's events in the order of their starts.

use std::sync::Arc;

use foldhash::HashMap;
use tegralens_common::range_names::{self, Families, PYTORCH};
use tegralens_common::text::grouped;
use tegralens_protocol::{NameId, Operation, Queue, RangeLabel, Work};

use super::trace::{Description, RangeKind, Subject};

/// More open ranges of one thread than this label nothing.
const MAX_OPEN_RANGES: usize = 64;
const MAX_THREADS: usize = 4096;

/// A launch is remembered for at least this many later ones, which is far more than CUDA's queues hold.
const LAUNCHES_REMEMBERED: usize = 1 << 16;

/// One execution, as the probe would have sent it. Its names are ids of the trace.
pub(super) struct Execution {
    pub(super) process: usize,
    pub(super) operation: Operation,
    pub(super) label: Option<RangeLabel>,
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) correlation: u32,
}

struct OpenRange {
    name: NameId,
    kind: RangeKind,
    end_ns: i64,
    has_launched: bool,
}

#[derive(Default)]
struct ThreadState {
    ranges: Vec<OpenRange>,
    /// Whether its launches go into a graph, and not to the GPU.
    is_capturing: bool,
}

impl ThreadState {
    /// Closes the ranges that what lies in a span is not within. Old traces round to microseconds, so times often meet.
    fn close_before(&mut self, start_ns: i64, end_ns: i64) {
        self.ranges.retain(|range| range.end_ns > start_ns || range.end_ns >= end_ns);
    }
}

struct Launch {
    process: usize,
    label: Option<RangeLabel>,
    is_of_graph: bool,
    /// The graph's number, once its first node has been seen.
    graph: Option<u32>,
}

#[derive(Default)]
pub(super) struct Labeller {
    threads: HashMap<(usize, u32), ThreadState>,
    /// The newer launches and the older ones, by their keys.
    launches: [HashMap<u64, Launch>; 2],
    families: Families,
    /// What each range's name comes to as a layer, or `None` if it is a library's bookkeeping.
    layer_names: HashMap<u32, Option<Arc<str>>>,
    /// The number of each graph that the trace does not name, by the subject of its first node.
    graphs: HashMap<u32, u32>,
    /// The process of the work that names none and has no call.
    pub(super) main_process: usize,
    work: u64,
    work_without_call: u64,
    launches_without_work: u64,
}

impl Labeller {
    /// Takes the next event. A range without an end gives no execution.
    pub(super) fn take(
        &mut self,
        about: &Description,
        subject: u32,
        [start_ns, end_ns]: [i64; 2],
        correlation: u32,
    ) -> Option<Execution> {
        let on_host = |work| Operation { queue: Queue::default(), graph: 0, work };
        let (process, operation, label) = match about.subjects[subject as usize] {
            Subject::Range { process, thread, name, kind } => {
                let depth =
                    self.open_range((process, thread), OpenRange { name, kind, end_ns, has_launched: false }, start_ns);
                (process, on_host(Work::Range { name, thread, depth }), (kind != RangeKind::Unended).then_some(None)?)
            }
            Subject::Call { process, thread, name } => {
                let key = about.launch_key(Some(process), correlation);
                let range = self.note_call(about, (process, thread), about.name(name), [start_ns, end_ns], key);
                (process, on_host(Work::Call { name, thread, range }), None)
            }
            Subject::Work { process, operation } => {
                self.place_work(process, operation, subject, about.launch_key(process, correlation))
            }
            Subject::Reading(_) => return None,
        };
        Some(Execution { process, operation, label, start_ns, end_ns, correlation })
    }

    fn thread(&mut self, key: (usize, u32), start_ns: i64, end_ns: i64) -> &mut ThreadState {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&key) {
            // Threads come and go. Those that are in no range have nothing to remember.
            self.threads.retain(|_, thread| thread.ranges.iter().any(|range| range.end_ns >= start_ns));
            if self.threads.len() >= MAX_THREADS / 2 {
                self.threads.clear();
            }
        }
        let thread = self.threads.entry(key).or_default();
        thread.close_before(start_ns, end_ns);
        thread
    }

    /// Returns how many ranges it is nested in, if it is of a kind that nests.
    fn open_range(&mut self, thread: (usize, u32), range: OpenRange, start_ns: i64) -> Option<u8> {
        let nests = |range: &OpenRange| !matches!(range.kind, RangeKind::Overlapping | RangeKind::Mark);
        let open = &mut self.thread(thread, start_ns, range.end_ns).ranges;
        let depth = nests(&range).then(|| open.iter().filter(|outer| nests(outer)).count() as u8);
        if range.kind != RangeKind::Mark && open.len() < MAX_OPEN_RANGES {
            open.push(range);
        }
        depth
    }

    /// Returns the innermost range that the call was made in.
    fn note_call(
        &mut self,
        about: &Description,
        (process, thread_id): (usize, u32),
        name: &str,
        [start_ns, end_ns]: [i64; 2],
        key: u64,
    ) -> Option<NameId> {
        // A call of the runtime and the driver's call within it share their id.
        let is_known = self.launches[0].get(&key).is_some_and(|launch| launch.process == process);
        let thread = self.thread((process, thread_id), start_ns, end_ns);
        let innermost =
            thread.ranges.iter().rfind(|it| !range_names::is_internal(about.name(it.name))).map(|it| it.name);
        if !about.launches.contains(key) {
            thread.is_capturing = name.contains("BeginCapture") || thread.is_capturing && !name.contains("EndCapture");
            let is_lost = !thread.is_capturing && (name.contains("LaunchKernel") || name.contains("GraphLaunch"));
            self.launches_without_work += u64::from(is_lost);
        } else if !is_known {
            let label = self.label(about, (process, thread_id));
            if self.launches[0].len() >= LAUNCHES_REMEMBERED {
                self.launches[1] = std::mem::take(&mut self.launches[0]);
            }
            self.launches[0]
                .insert(key, Launch { process, label, is_of_graph: name.contains("GraphLaunch"), graph: None });
        }
        innermost
    }

    /// Returns the label of a launch that a thread makes now, unless it is in no layer.
    fn label(&mut self, about: &Description, thread: (usize, u32)) -> Option<RangeLabel> {
        let (mut layers, mut begun) = (Vec::<Arc<str>>::new(), 0);
        for range in &mut self.threads.get_mut(&thread)?.ranges {
            let is_first = !std::mem::replace(&mut range.has_launched, true);
            let layer = self.layer_names.entry(range.name.0).or_insert_with(|| {
                let name = about.name(range.name);
                let folded = || self.families.fold(name.strip_prefix(PYTORCH).unwrap_or(name)).name.into();
                (!range_names::is_internal(name)).then(folded)
            });
            let Some(layer) = layer else { continue };
            match (range.kind, layers.last()) {
                (RangeKind::Operator, Some(outer)) if outer.starts_with("aten::") => continue,
                // A pipeline starts its next batch while the last one is still open, and the two do not nest.
                (RangeKind::Overlapping, Some(outer)) if outer == layer => {}
                _ if layers.len() == RangeLabel::MAX_DEPTH => continue,
                _ => layers.push(Arc::clone(layer)),
            }
            begun |= u32::from(is_first) << (layers.len() - 1);
        }
        (!layers.is_empty()).then(|| RangeLabel { ranges: layers.into(), begun, captured: 0, thread: thread.1 })
    }

    /// Gives some of the GPU's work the process, the label and the graph of its launch.
    fn place_work(
        &mut self,
        process: Option<usize>,
        mut operation: Operation,
        subject: u32,
        key: u64,
    ) -> (usize, Operation, Option<RangeLabel>) {
        self.work += 1;
        let Some(launch) = self.launches.iter_mut().find_map(|launches| launches.get_mut(&key)) else {
            self.work_without_call += 1;
            return (process.unwrap_or(self.main_process), operation, None);
        };
        if launch.is_of_graph && operation.graph == 0 {
            let next = self.graphs.len() as u32 + 1;
            operation.graph = *launch.graph.get_or_insert_with(|| *self.graphs.entry(subject).or_insert(next));
        }
        let label = launch.label.clone();
        // Of the nodes of a graph, only the first begins the runs of its layers.
        launch.label.iter_mut().for_each(|label| label.begun = 0);
        (process.unwrap_or(launch.process), operation, label)
    }

    /// Says what did not match up, once all events have been taken.
    pub(super) fn add_remarks(&self, about: &mut Description) {
        let [launches, work] = [self.launches_without_work, self.work_without_call].map(grouped);
        match (self.work, self.launches_without_work) {
            (0, 0) => about.remark("The trace has no work of a GPU."),
            (0, _) => about.note_loss(format!(
                "The trace has launches, but none of their kernels, which its profiler has missed: {launches}."
            )),
            (_, 0) => {}
            _ => about.remark(format!(
                "Launches whose kernels are not in the trace, as when it ends before they run: {launches}."
            )),
        }
        if self.work_without_call > 0 {
            about.remark(format!(
                "Kernels and copies whose calls are not in the trace, and which so belong to no layer: {work}."
            ));
        }
    }
}
