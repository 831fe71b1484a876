//! A program that had the probe loaded: its mode, its memory and its contexts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use tegralens_protocol::{CudaMemory, Device, Launch, MemoryKind, ProbeStatus, Queue, Source, TraceMode, metric};

use super::busy::Busy;
use super::occupancy::Occupancy;
use super::stack::{ContextUse, LocalTotals, Stack};
use super::totals::Category;
use super::untraced::{UntracedSpan, UntracedSpans};
use crate::index::Series;
use crate::store::cpu::CpuLog;
use crate::store::holes::Hole;
use crate::store::loops::LoopDetector;
use crate::store::timeline::Timeline;

const MAX_CONTEXTS: usize = 64;
const MAX_THREAD_NAMES: usize = 1024;
const MAX_CORRECTIONS: usize = 256;

/// What a program holds through CUDA's allocators.
#[derive(Clone, Debug)]
pub struct HeldMemory {
    /// The memory of all kinds together.
    pub total: Series,
    /// The memory of each [`MemoryKind`]. A series begins when there first is some of its kind.
    pub kinds: [Series; 7],
    /// The last payload, for its running counts and its last level.
    pub last: CudaMemory,
    corrections: VecDeque<Correction>,
}

/// Corrects an event of release 0.1.0, which recordings keep. That agent gave a failed allocation the level that
/// followed it, if its wire frame had no earlier level.
#[derive(Clone, Copy, Debug)]
struct Correction {
    time_ns: i64,
    stated_bytes: u64,
    held_bytes: u64,
}

impl HeldMemory {
    /// Returns what the program held at a failed allocation, whose event states `stated_bytes`.
    pub(crate) fn held_at_failure(&self, time_ns: i64, stated_bytes: u64) -> u64 {
        let correction = self.corrections.iter().find(|it| (it.time_ns, it.stated_bytes) == (time_ns, stated_bytes));
        correction.map_or(stated_bytes, |correction| correction.held_bytes)
    }

    fn note_failures(&mut self, frame: &CudaMemory, timeline: &Timeline) {
        let Some((before, after)) = self.last.levels.last().zip(frame.levels.first()) else { return };
        let early = frame.failures.iter().filter(|failure| failure.time_ns < after.time_ns);
        self.corrections.extend(early.map(|failure| Correction {
            time_ns: timeline.axis_from_board(failure.time_ns),
            stated_bytes: after.total_bytes(),
            held_bytes: before.total_bytes(),
        }));
        self.corrections.drain(..self.corrections.len().saturating_sub(MAX_CORRECTIONS));
    }

    pub(super) fn all_series(&mut self) -> impl Iterator<Item = &mut Series> {
        self.kinds.iter_mut().chain([&mut self.total])
    }
}

/// A program that had the probe loaded.
#[derive(Debug, Default)]
pub struct Program {
    /// The pid, or `None` if the wire frame that gave it was lost.
    pub pid: Option<u32>,
    /// What its probe last said. Its `program` is Linux's `comm`.
    pub status: ProbeStatus,
    /// All modes that it was traced in.
    pub modes: BTreeSet<TraceMode>,
    /// Whether its probe is still connected.
    pub is_running: bool,
    /// When the agent last told of it, which for a program that has ended is its end.
    pub(crate) announced_ns: Option<i64>,
    /// When it had work on the GPU.
    pub busy: Busy,
    /// Whether any of its work is scaled up from a sample.
    pub is_sampled: bool,
    /// Whether any of its work was launched in an NVTX range.
    pub has_layers: bool,
    /// What it has allocated, unless that was never traced.
    pub memory: Option<Box<HeldMemory>>,
    /// What its threads did, if they were sampled.
    pub cpu: CpuLog,
    /// When its probe's connection was seen to end. That is unknown if the agent stopped first.
    pub(crate) ended_ns: Option<i64>,
    pub(crate) loop_detector: LoopDetector,
    pub(super) untraced: UntracedSpans,
    thread_names: BTreeMap<u32, String>,
    contexts: BTreeMap<u32, ContextUse>,
    /// The local memory of its kernels, by device.
    local_totals: BTreeMap<u32, LocalTotals>,
}

impl Program {
    pub(super) fn new(pid: Option<u32>, name: &str) -> Self {
        Self { pid, status: ProbeStatus { program: name.to_owned(), ..ProbeStatus::default() }, ..Self::default() }
    }

    /// Returns a label such as `python3 (4242)`, safe to print.
    pub fn label(&self) -> String {
        let name = tegralens_common::text::printable(&self.status.program);
        self.pid.map_or_else(|| name.clone(), |pid| format!("{name} ({pid})"))
    }

    /// Whether its GPU work is tied to what is of a category: to its calls, or to its ranges.
    pub fn knows_work_of(&self, category: Category) -> bool {
        let is_full = self.modes.contains(&TraceMode::Full);
        category == Category::Call && is_full || category == Category::Range && (is_full || self.has_layers)
    }

    /// Returns a label such as `decoder (4243)` or `thread 4243`, safe to print.
    pub fn thread_label(&self, thread: u32) -> String {
        let name = self.thread_names.get(&thread).map(|name| tegralens_common::text::printable(name));
        name.map_or_else(|| format!("thread {thread}"), |name| format!("{name} ({thread})"))
    }

    pub(super) fn name_threads(&mut self, names: &BTreeMap<u32, String>) {
        for (&thread, name) in names {
            if self.thread_names.len() < MAX_THREAD_NAMES || self.thread_names.contains_key(&thread) {
                name.clone_into(self.thread_names.entry(thread).or_default());
            }
        }
    }

    /// Returns the spans in which its kernels were not recorded, cut to `range_ns`.
    pub fn untraced(&self, range_ns: RangeInclusive<i64>) -> impl Iterator<Item = UntracedSpan<'_>> {
        self.untraced.within(range_ns)
    }

    /// Whether a problem stopped the tracing for a time, while at other times it worked.
    pub(crate) fn was_interrupted(&self) -> bool {
        self.untraced.has_problems() && !self.modes.is_empty()
    }

    /// Returns the time from the start of its first work to the end of its last, without the time in which it was not
    /// traced.
    pub fn traced_span_ns(&self) -> Option<u64> {
        let span_ns = self.busy.span_ns()?;
        let untraced_ns: u64 = self.untraced(span_ns.clone()).map(|span| span.duration_ns()).sum();
        // Work that was under way when tracing stopped is known, and reaches into such a span.
        Some(span_ns.end().abs_diff(*span_ns.start()).saturating_sub(untraced_ns).max(self.busy.total_ns()))
    }

    /// Returns the busy share of the traced span.
    pub fn busy_percent(&self) -> Option<f64> {
        Some(100.0 * self.busy.total_ns() as f64 / self.traced_span_ns()?.max(1) as f64)
    }

    /// Returns [`Busy::curve`] without values where the program was not traced.
    pub fn busy_curve(&self, range_ns: RangeInclusive<i64>, bucket_ns: i64, holes: &[Hole]) -> Series {
        let untraced = self.untraced(range_ns.clone()).map(|span| Hole::counted(span.range_ns, 0));
        let mut holes: Vec<_> = holes.iter().cloned().chain(untraced).collect();
        holes.sort_by_key(|hole| *hole.range_ns.start());
        // Holes within others are dropped, so that the rest are in order by their ends too.
        holes.dedup_by(|later, kept| later.range_ns.end() <= kept.range_ns.end());
        self.busy.curve(range_ns, bucket_ns, &holes)
    }

    /// Takes a status of its probe. `is_kept` is false for a status from before the part that the store keeps.
    pub(crate) fn note_status(&mut self, Source { mut status, ended, .. }: Source, time_ns: i64, is_kept: bool) {
        self.announced_ns = Some(time_ns);
        if !is_kept {
            self.modes.clear();
            self.untraced = UntracedSpans::default();
            // A program that was over before the kept part has no problem within it.
            status.problem.take_if(|_| ended);
            self.memory.take_if(|_| ended);
        }
        self.modes.extend((status.problem.is_none() && (is_kept || !ended)).then_some(status.tracing.mode));
        // The end of an old connection says nothing of a probe that has a new one.
        if !(ended && self.is_running) {
            self.untraced.note(time_ns, status.problem.as_deref(), status.tracing.mode.sees_kernels());
        }
        if ended && !self.is_running {
            self.untraced.close();
        }
        for context in &status.contexts {
            self.context(context.id, context.device)
                .into_iter()
                .for_each(|known| known.set_limit(context.stack_limit_bytes));
        }
        let is_blind = status.tracing.mode == TraceMode::Off || status.problem.is_some();
        if is_blind || status.tracing != self.status.tracing {
            self.loop_detector.interrupt();
        }
        self.status = status;
        if is_blind {
            self.interrupt_memory();
        }
    }

    pub(super) fn end(&mut self) {
        self.is_running = false;
        self.busy.end();
        self.loop_detector.interrupt();
        self.interrupt_memory();
    }

    pub(super) fn interrupt_memory(&mut self) {
        self.memory.iter_mut().flat_map(|memory| memory.all_series()).for_each(Series::interrupt);
    }

    pub(super) fn add_memory(&mut self, frame: CudaMemory, timeline: &mut Timeline) {
        let series = |name: &str| {
            let mut series = Series::new(name.to_owned(), metric::BYTES.to_owned());
            series.is_level = true;
            series
        };
        let mut is_kept = false;
        for level in &frame.levels {
            let time_ns = timeline.axis_from_board(level.time_ns);
            let time_ns = timeline.held_at(time_ns).inspect(|_| self.memory = None).unwrap_or(time_ns);
            if !timeline.admit(time_ns) {
                continue;
            }
            let memory = self.memory.get_or_insert_with(|| {
                let kinds = MemoryKind::ALL.map(|kind| series(kind.name()));
                Box::new(HeldMemory {
                    total: series("total"),
                    kinds,
                    last: CudaMemory::default(),
                    corrections: VecDeque::new(),
                })
            });
            memory.total.push(time_ns, level.total_bytes() as f64);
            for (series, bytes) in
                memory.kinds.iter_mut().zip(level.bytes).filter(|(it, bytes)| it.count() > 0 || *bytes > 0)
            {
                if series.count() == 0 && memory.total.count() > 1 {
                    series.push(time_ns, 0.0);
                }
                series.push(time_ns, bytes as f64);
            }
            is_kept = true;
        }
        if let Some(memory) = self.memory.as_mut().filter(|_| is_kept) {
            memory.note_failures(&frame, timeline);
            memory.last = frame;
        }
    }

    fn context(&mut self, id: u32, device: u32) -> Option<&mut ContextUse> {
        (self.contexts.len() < MAX_CONTEXTS || self.contexts.contains_key(&id))
            .then(|| self.contexts.entry(id).or_insert_with(|| ContextUse::on(device)))
    }

    pub(super) fn note_launch(&mut self, queue: Queue, launch: &Launch, totals: usize) {
        if queue.opencl_device().is_none()
            && let Some(context) = self.context(queue.context, queue.device)
        {
            context.note_launch(launch, totals);
            let device = context.device;
            self.local_totals.entry(device).or_default().note_launch(launch, totals);
        }
    }

    fn device(&self, id: u32) -> Option<&Device> {
        self.status.devices.iter().find(|device| device.id == id)
    }

    /// Returns the occupancy of a launch, or `None` if the probe could not ask the GPU for its limits.
    pub fn occupancy(&self, device: u32, launch: &Launch) -> Option<Occupancy> {
        Occupancy::of(self.device(device)?, launch)
    }

    /// The local memory of each thread of a launch, if it was measured.
    pub fn local_bytes(&self, device: u32, launch: &Launch) -> Option<u64> {
        self.local_totals.get(&device)?.local_bytes(self.device(device)?, launch)
    }

    /// Returns the stack of each context, also of those that have ended.
    pub fn stacks(&self) -> impl Iterator<Item = Stack> {
        self.contexts.iter().map(|(&id, context)| {
            context.stack(id, self.device(context.device), self.local_totals.get(&context.device))
        })
    }
}
