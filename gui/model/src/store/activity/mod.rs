//! What traced programs did: totals for all of it, and single executions as far as the budget goes.

mod bar;
mod busy;
mod cells;
mod correlation;
mod counters;
mod digests;
pub(crate) mod labels;
mod lane;
#[cfg(test)]
mod lane_tests;
mod loop_roles;
pub(crate) mod occupancy;
mod periods;
mod program;
mod span;
mod stack;
mod table;
mod totals;
mod untraced;

pub use bar::{Bar, Detail, Tally};
pub use busy::Busy;
pub use cells::{Cell, LaneCells};
use foldhash::HashMap;
use tegralens_protocol::{ActivityBatch, CudaMemory, Frame, Operation, Source, TraceMode, Work};

use super::loops::FrameOptions;
use super::timeline::Timeline;
use crate::index::{Evictable, GpuWork, LodIndex, Series};
use correlation::CallCorrelator;
use loop_roles::LoopRole;
use periods::Periods;
use table::Table;
use totals::AllTotals;

pub use counters::{CounterFigures, Counters};

pub use lane::{Lane, Place};
pub use program::{HeldMemory, Program};
pub use span::{Snapshot, SpanStatistics};
pub use stack::Stack;
pub use totals::{Category, Totals};
pub use untraced::UntracedSpan;

// These limits are far above real use. What does not fit is counted in `unsorted`. A detail that does not fit is not
// shown.
const MAX_PROGRAMS: usize = 16_384;
const MAX_LANES: usize = 1024;
const MAX_DETAILS: usize = 1 << 18;

/// The call that launched some of the GPU's work.
#[derive(Clone, Copy, Debug)]
pub struct Cause<'a> {
    /// When it was made.
    pub bar: Bar,
    /// Which call.
    pub call: &'a Totals,
    /// The thread that made it.
    pub thread: u32,
    /// The NVTX range that it was made in.
    pub range: Option<&'a Totals>,
}

/// Where the executions of one of a segment's operations go.
#[derive(Clone, Copy, Debug)]
struct Destination {
    totals: usize,
    lane: Option<usize>,
    detail: Detail,
    detail_index: u32,
    is_on_gpu: bool,
    loop_role: Option<LoopRole>,
}

#[derive(Debug, Default)]
struct OpenSource {
    program: usize,
    /// The destination of each of the segment's operation ids, filled in on first use.
    destinations: Vec<Option<Destination>>,
    /// This exists once the program has been in the mode `full`.
    correlator: Option<CallCorrelator>,
}

/// All GPU activity.
#[derive(Debug, Default)]
pub struct Activity {
    programs: Table<(Option<u32>, String), Program>,
    totals: AllTotals,
    lanes: Table<(usize, Place), Lane>,
    details: Table<Detail, Detail>,
    sources: HashMap<u32, OpenSource>,
    keeps_bars: bool,
    pub(crate) frame_options: FrameOptions,
    /// What calls and ranges launched, as bars that end where the call ends. They are only added up, and never drawn.
    launched: LodIndex<Bar>,
    periods: Periods,
    counters: Counters,
    /// How many executions it has taken in.
    pub revision: u64,
    /// When the latest of them ended.
    pub newest_ns: Option<i64>,
    /// Executions that are in the totals but not in a lane, because of too many streams and threads.
    pub undrawn: u64,
    /// Executions that are not even in the totals, because of too many programs or names.
    pub(crate) unsorted: u64,
}

impl Activity {
    pub(crate) fn new(keeps_bars: bool) -> Self {
        Self { keeps_bars, ..Self::default() }
    }

    /// Returns the programs in the order of their first appearance.
    pub fn programs(&self) -> &[Program] {
        &self.programs.entries
    }

    /// Returns the totals of each name, in the order of their first appearance.
    pub fn totals(&self) -> &[Totals] {
        &self.totals.table.entries
    }

    /// Returns the sum of the GPU's work, which each name's share is taken of.
    pub fn gpu_work(&self, hides_tuning: bool) -> GpuWork {
        sum(self.totals().iter().filter(|totals| totals.category.is_on_gpu() && !(hides_tuning && totals.is_tuning())))
    }

    /// The sum of the tuning kernels.
    pub fn tuning_work(&self) -> GpuWork {
        sum(self.totals().iter().filter(|totals| totals.is_tuning()))
    }

    /// Returns the lanes in the order of their first appearance.
    pub fn lanes(&self) -> &[Lane] {
        &self.lanes.entries
    }

    pub(crate) fn kernel_labels(&self) -> &labels::KernelLabels {
        &self.totals.labels
    }

    /// The samples of the hardware counters.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(crate) fn add_counters(
        &mut self,
        frame: &Frame,
        batch: &tegralens_protocol::Counters,
        timeline: &mut Timeline,
    ) {
        self.counters.add(batch, frame.is_close_up(), timeline, &mut self.totals.table.entries);
    }

    /// Returns a copy for statistics on another thread. Only each lane's newest bars are copied, and the rest is
    /// shared.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { lanes: self.lanes().to_vec(), launched: self.launched.clone(), periods: self.periods.clone() }
    }

    /// The index of the lane that has `bar`, unless that has left memory.
    pub fn lane_of(&self, bar: &Bar) -> Option<usize> {
        let program = self.totals()[bar.totals as usize].program;
        let has_it = |lane: &Lane| lane.find_recent(bar.start_ns, |other| other == bar).is_some();
        self.lanes().iter().position(|lane| lane.program == program && has_it(lane))
    }

    pub(crate) fn all_series(&mut self) -> impl Iterator<Item = &mut Series> {
        let memories = self.programs.entries.iter_mut().filter_map(|program| program.memory.as_mut());
        memories.flat_map(|memory| memory.all_series())
    }

    pub(crate) fn frame_logs(&mut self) -> Vec<&mut dyn Evictable> {
        self.programs
            .entries
            .iter_mut()
            .flat_map(|program| program.loop_detector.frame_logs())
            .map(|log| log as &mut dyn Evictable)
            .collect()
    }

    pub(crate) fn indexes(&mut self) -> Vec<&mut dyn Evictable> {
        let all = self.lanes.entries.iter_mut().map(|lane| &mut lane.bars).chain([&mut self.launched]);
        all.map(|bars| bars as &mut dyn Evictable)
            .chain(self.counters.series.iter_mut().map(Series::index_mut))
            .collect()
    }

    /// A bar's launch shape or size.
    pub fn detail(&self, bar: &Bar) -> Detail {
        self.details.entries.get(bar.detail as usize).copied().unwrap_or(Detail::Bare)
    }

    /// Returns the call behind a bar of the GPU, or the call that a bar is. Calls are known in the mode `full`.
    pub fn cause(&self, bar: &Bar) -> Option<Cause<'_>> {
        let totals = &self.totals()[bar.totals as usize];
        let lanes =
            self.lanes().iter().filter(|lane| lane.program == totals.program && totals.category != Category::Range);
        lanes
            .filter_map(|lane| if let Place::Calls { thread } = lane.place { Some((lane, thread)) } else { None })
            .find_map(|(lane, thread)| {
                let bar = lane.find_recent(bar.end_ns, |call| call.correlation == bar.correlation)?;
                let range = if let Detail::Call(range) = self.detail(&bar) { range } else { None };
                Some(Cause {
                    bar,
                    call: &self.totals()[bar.totals as usize],
                    thread,
                    range: range.map(|it| &self.totals()[it]),
                })
            })
    }

    /// Explains one of a program's stacks, in text that is safe to print.
    pub fn explain_stack(&self, stack: &Stack) -> String {
        let deepest = stack.deepest_totals.map(|totals| self.totals()[totals].label.short.as_str());
        tegralens_common::text::printable(&stack.explain(deepest))
    }

    /// Ends all programs, since source ids hold only within one run of the agent.
    pub(crate) fn end_run(&mut self) {
        self.sources.clear();
        for program in self.programs.entries.iter_mut().filter(|program| program.is_running) {
            program.end();
            program.untraced.close();
        }
    }

    /// Notes that wire frames were missed, which leaves a gap in the memory curves and in the loops.
    pub(crate) fn note_hole(&mut self) {
        for source in self.sources.values() {
            self.programs.entries[source.program].interrupt_memory();
            self.programs.entries[source.program].loop_detector.interrupt();
        }
    }

    fn program(&mut self, pid: Option<u32>, name: &str) -> Option<usize> {
        self.programs.index((pid, name.to_owned()), MAX_PROGRAMS, || Program::new(pid, name))
    }

    pub(crate) fn note_source(&mut self, id: u32, source: &Source) -> Option<&mut Program> {
        let open = self.sources.remove(&id);
        let index = self.program(Some(source.pid), &source.status.program)?;
        if let Some(displaced) = open.as_ref().filter(|open| open.program != index) {
            self.programs.entries[displaced.program].loop_detector.interrupt();
        }
        if !source.ended {
            let mut open = open.filter(|open| open.program == index).unwrap_or_default();
            open.program = index;
            if source.status.tracing.mode == TraceMode::Full {
                open.correlator.get_or_insert_default();
            }
            self.keep_open(id, open);
        }
        // A probe that has reconnected may be there before its old connection is seen to end.
        let is_running = !source.ended || self.sources.values().any(|open| open.program == index);
        let program = &mut self.programs.entries[index];
        if is_running {
            program.is_running = true
        } else {
            program.end()
        }
        Some(program)
    }

    fn take_source(&mut self, id: u32) -> Option<OpenSource> {
        let known = self.sources.remove(&id);
        known.or_else(|| Some(OpenSource { program: self.program(None, "(unknown)")?, ..OpenSource::default() }))
    }

    fn keep_open(&mut self, id: u32, source: OpenSource) {
        if self.sources.len() < MAX_PROGRAMS {
            self.sources.insert(id, source);
        }
    }

    pub(crate) fn add_memory(&mut self, source_id: u32, memory: CudaMemory, timeline: &mut Timeline) {
        // A level from just before the source was first announced can be skipped, since it is repeated within seconds.
        let Some(source) = self.sources.get(&source_id) else { return };
        self.programs.entries[source.program].add_memory(memory, timeline);
    }

    pub(crate) fn add(&mut self, frame: &Frame, batch: &ActivityBatch<'_>, timeline: &mut Timeline) {
        let Some(mut source) = self.take_source(frame.source()) else {
            self.unsorted += batch.spans.len() as u64;
            return;
        };
        let is_summed = frame.is_close_up() && self.periods.cover(source.program, frame.time_ns());
        if frame.starts_segment() {
            source.destinations.clear();
        }
        source.destinations.resize(batch.operations.len(), None);

        let (mut on_gpu, mut executions) =
            (Vec::with_capacity(batch.spans.len()), Vec::with_capacity(batch.spans.len()));
        // An execution belongs where it ends, so that adjoining clips count each once.
        let ends_ns = || batch.spans.iter().map(|span| span.end_ns);
        let bounds_ns = [ends_ns().min(), ends_ns().max()].map(|end_ns| Some(timeline.axis_from_board(end_ns?)));
        let keeps_all = bounds_ns.into_iter().flatten().all(|end_ns| timeline.admit(end_ns));
        self.newest_ns = self.newest_ns.max(bounds_ns[1]);
        for span in &batch.spans {
            let (start_ns, end_ns) = (timeline.axis_from_board(span.start_ns), timeline.axis_from_board(span.end_ns));
            if !keeps_all && !timeline.admit(end_ns) {
                continue;
            }
            let slot = &mut source.destinations[span.operation];
            if slot.is_none() {
                *slot = self.destination(source.program, &batch.operations[span.operation], batch.names);
            }
            let Some(destination) = slot else {
                self.unsorted += 1;
                continue;
            };
            let is_on_gpu = destination.is_on_gpu;
            let (totals, detail) = (destination.totals as u32, destination.detail_index);
            let weight = batch.weight.filter(|_| is_on_gpu).unwrap_or(0);
            let bar = Bar { start_ns, end_ns, totals, detail, correlation: span.correlation, weight };
            if !(is_summed && is_on_gpu) {
                self.count(destination, &bar);
                on_gpu.extend(is_on_gpu.then_some((start_ns, end_ns)));
            }
            if bar.duration_ns() >= counters::LEAST_PERIOD_NS && is_on_gpu {
                self.counters.note_call(bar, &mut self.totals.table.entries);
            }
            if let Some(loop_role) = destination.loop_role.filter(|_| weight == 0) {
                executions.push(loop_role.execution(&bar));
            }
            source.correlator.iter_mut().for_each(|correlator| self.correlate(destination, &bar, correlator));
            match destination.lane {
                Some(lane) => self.lanes.entries[lane].bars.push(bar),
                None => self.undrawn += 1,
            }
        }
        let window_executions = self.window_executions();
        let program = &mut self.programs.entries[source.program];
        // A black box has no single kernels between its windows of detail.
        let follows_pause = bounds_ns[0].is_some_and(|first_end_ns| program.loop_detector.pauses_before(first_end_ns));
        if batch.lost > 0 || frame.is_close_up() && follows_pause {
            program.loop_detector.interrupt();
        }
        program.loop_detector.add(executions, window_executions);
        program.busy.add(&on_gpu, batch.weight);
        program.is_sampled |= batch.weight.is_some() && !on_gpu.is_empty();
        self.revision += batch.spans.len() as u64;
        self.keep_open(frame.source(), source);
    }

    #[inline(always)]
    fn count(&mut self, destination: &Destination, bar: &Bar) {
        let totals = &mut self.totals.table.entries[destination.totals];
        totals.note_extremes(bar, &destination.detail);
        if let Detail::Bytes(bytes) = destination.detail {
            totals.bytes = totals.bytes.saturating_add(bytes.saturating_mul(bar.times()));
        }
        totals.durations.add(bar.duration_ns(), bar.times());
        totals.is_estimate |= bar.weight > 0;
    }

    /// Credits the GPU's work to the call and the range that launched it, once both the work and the call are known.
    #[inline(never)]
    fn correlate(&mut self, destination: &Destination, bar: &Bar, correlator: &mut CallCorrelator) {
        let matched = match destination.detail {
            Detail::Call(range) => correlator.note_call(bar.correlation, (destination.totals, range, bar.end_ns)),
            _ if self.totals()[destination.totals].category == Category::Range => None,
            _ => correlator.note_work(bar.correlation, GpuWork { count: 1, total_ns: bar.duration_ns() }),
        };
        let Some(((call, range, end_ns), work)) = matched else { return };
        for totals in range.into_iter().chain([call]) {
            self.totals.table.entries[totals].launched.add(work);
            if self.keeps_bars {
                let instant = Bar { start_ns: end_ns, end_ns, totals: totals as u32, ..Bar::default() };
                self.launched.push(Bar { start_ns: end_ns - work.total_ns.min(1 << 60) as i64, ..instant });
                if let weight @ 1.. = work.count as u32 - 1 {
                    self.launched.push(Bar { weight, ..instant });
                }
            }
        }
    }

    #[cold]
    fn destination(&mut self, program: usize, operation: &Operation, names: &[String]) -> Option<Destination> {
        let totals = self.totals.index(program, operation, names)?;
        let stream = Place::Stream(operation.queue);
        let (place, detail) = match operation.work {
            Work::Kernel { launch, .. } => {
                self.programs.entries[program].note_launch(operation.queue, &launch, totals);
                (stream, Detail::Launch(operation.queue.device, launch))
            }
            Work::Copy { bytes, .. } | Work::Memset { bytes } => (stream, Detail::Bytes(bytes)),
            Work::Graph => (stream, Detail::Bare),
            Work::Call { thread, range, .. } => {
                let range =
                    range.and_then(|name| self.totals.host_index(program, Category::Range, &names[name.0 as usize]));
                (Place::Calls { thread }, Detail::Call(range))
            }
            Work::Range { thread, depth, .. } => (Place::Ranges { thread, depth }, Detail::Bare),
        };
        // Threads that come and go must leave room for streams.
        let max_lanes = if place == stream { MAX_LANES } else { MAX_LANES / 2 };
        let lane = self
            .lanes
            .index((program, place), if self.keeps_bars { max_lanes } else { 0 }, || Lane::new(program, place));
        let detail_index = self.details.index(detail, MAX_DETAILS, || detail).map_or(u32::MAX, |index| index as u32);
        let loop_role = self.loop_role(operation, names, totals, detail_index);
        Some(Destination { totals, lane, detail, detail_index, is_on_gpu: place == stream, loop_role })
    }
}

fn sum<'a>(all: impl Iterator<Item = &'a Totals>) -> GpuWork {
    let mut sum = GpuWork::default();
    all.for_each(|Totals { durations, .. }| sum.add(GpuWork { count: durations.count, total_ns: durations.total_ns }));
    sum
}
