//! What traced programs did: totals for all of it, and single executions as far as the budget goes.

mod bar;
mod busy;
mod cells;
mod correlation;
mod counters;
mod digests;
mod intake;
mod jobs;
pub(crate) mod labels;
mod lane;
pub(crate) mod layers;
mod loop_roles;
pub(crate) mod occupancy;
mod periods;
mod program;
mod routed;
mod span;
mod stack;
mod table;
mod totals;
mod untraced;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use bar::{Bar, Detail, Tally};
pub use busy::Busy;
pub use cells::{Cell, LaneCells};
use foldhash::HashMap;
use tegralens_protocol::{CpuSamples, CudaMemory, Frame, Source, TraceMode};

use super::loops::FrameOptions;
use super::timeline::Timeline;
use crate::index::{Evictable, GpuWork, LodIndex, Series};
use crate::store::loops::LoopDetector;
use intake::OpenSource;
use layers::{LayerTotals, Layers, OwnWork};
use periods::Periods;
use table::Table;
use totals::AllTotals;

pub use counters::{CounterFigures, Counters};

pub(crate) use jobs::Job;
pub use lane::{Lane, Place};
pub use program::{HeldMemory, Program};
pub use span::{Snapshot, SpanStatistics};
pub use stack::Stack;
pub use totals::{Category, Totals};
pub use untraced::UntracedSpan;

/// This limit is far above real use. What does not fit is counted in `unsorted`.
const MAX_PROGRAMS: usize = 16_384;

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

/// All GPU activity.
#[derive(Debug, Default)]
pub struct Activity {
    programs: Table<(Option<u32>, String), Program>,
    totals: AllTotals,
    lanes: Table<(usize, Place), Lane>,
    /// Each detail with the totals of the innermost layer that it ran in.
    details: Table<(Detail, Option<u32>), (Detail, Option<u32>)>,
    layers: Layers,
    sources: HashMap<u32, OpenSource>,
    keeps_bars: bool,
    /// The batches that wait for each program's lanes, while a [`Filler`](super::Filler) leaves those to other threads.
    waiting_batches: Option<BTreeMap<usize, Vec<Arc<routed::RoutedBatch>>>>,
    /// Whether all programs together get the memory for finding frames that each would otherwise get.
    pub(super) shares_one_window: bool,
    pub(crate) frame_options: FrameOptions,
    pub(super) skips_frames: bool,
    /// What calls launched and what ran directly in ranges and layers, as bars that are only added up and never drawn.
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

    /// Whether any program has layers.
    pub fn has_layers(&self) -> bool {
        self.programs().iter().any(|program| program.has_layers)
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
        Snapshot {
            lanes: self.lanes().to_vec(),
            launched: self.launched.clone(),
            periods: self.periods.clone(),
            merged: self.totals.merged.clone(),
        }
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

    pub(super) fn loop_detector_mut(&mut self, program: usize) -> &mut LoopDetector {
        &mut self.programs.entries[program].loop_detector
    }

    pub(crate) fn frame_logs(&mut self) -> Vec<&mut dyn Evictable> {
        self.programs.entries.iter_mut().flat_map(|program| program.loop_detector.frame_logs()).collect()
    }

    pub(crate) fn cpu_logs(&mut self) -> Vec<&mut dyn Evictable> {
        self.programs.entries.iter_mut().map(|program| &mut program.cpu as &mut dyn Evictable).collect()
    }

    pub(crate) fn indexes(&mut self) -> Vec<&mut dyn Evictable> {
        let all = self.lanes.entries.iter_mut().map(|lane| &mut lane.bars).chain([&mut self.launched]);
        all.map(|bars| bars as &mut dyn Evictable)
            .chain(self.counters.series.iter_mut().map(Series::index_mut))
            .collect()
    }

    /// A bar's launch shape, size or number.
    pub fn detail(&self, bar: &Bar) -> Detail {
        match self.totals()[bar.totals as usize].category {
            Category::Range if bar.detail != u32::MAX => {
                Detail::Number(u64::from(bar.detail) << 32 | u64::from(bar.correlation))
            }
            _ => self.details.entries.get(bar.detail as usize).map_or(Detail::Bare, |(detail, _)| *detail),
        }
    }

    /// The index of the totals of the innermost layer that a kernel or a copy ran in.
    pub fn layer_of(&self, bar: &Bar) -> Option<usize> {
        let (_, layer) = self.details.entries.get(bar.detail as usize)?;
        layer.filter(|_| self.totals()[bar.totals as usize].category.is_on_gpu()).map(|layer| layer as usize)
    }

    /// Copies the figures of all layers, and what ran directly in each.
    pub(crate) fn layer_totals(&self) -> (Vec<LayerTotals>, Vec<OwnWork>) {
        (self.layers.totals(&self.totals), self.layers.own_work().to_vec())
    }

    /// Whether some layers share a row for lack of room.
    pub(crate) fn has_too_many_layers(&self) -> bool {
        self.layers.has_overflowed()
    }

    /// Returns the call behind a bar of the GPU, or the call that a bar is. Calls are known in the mode `full`.
    pub fn cause(&self, bar: &Bar) -> Option<Cause<'_>> {
        let totals = &self.totals()[bar.totals as usize];
        let lanes = self.lanes().iter().filter(|lane| {
            lane.program == totals.program && !matches!(totals.category, Category::Range | Category::Layer)
        });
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
        std::mem::take(&mut self.sources).into_values().for_each(|source| self.close_layers_of(source.program));
        for program in self.programs.entries.iter_mut().filter(|program| program.is_running) {
            program.end();
            program.untraced.close();
        }
    }

    pub(super) fn forget_before(&mut self, time_ns: i64) {
        for program in &mut self.programs.entries {
            program.loop_detector.forget_before(time_ns);
            program.busy.forget_before(time_ns);
            program.cpu.evict_detail_until(time_ns);
        }
    }

    /// Notes that wire frames were missed, which leaves a gap in the memory curves and in the loops.
    pub(crate) fn note_hole(&mut self) {
        for program in Vec::from_iter(self.sources.values().map(|source| source.program)) {
            self.programs.entries[program].interrupt_memory();
            self.programs.entries[program].loop_detector.interrupt();
            self.close_layers_of(program);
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
        if !is_running || source.status.tracing != self.programs.entries[index].status.tracing {
            self.close_layers_of(index);
        }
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
        known.or_else(|| self.program(None, "(unknown)").map(OpenSource::of))
    }

    fn keep_open(&mut self, id: u32, source: OpenSource) {
        if self.sources.len() < MAX_PROGRAMS {
            self.sources.insert(id, source);
        }
    }

    pub(crate) fn add_cpu_samples(&mut self, frame: &Frame, samples: CpuSamples, timeline: &Timeline) {
        // Samples from just before the source was first announced lie in a reader's lead-in.
        let Some(source) = self.sources.get(&frame.source()) else { return };
        self.programs.entries[source.program].cpu.add(frame, samples, timeline);
    }

    pub(crate) fn add_memory(&mut self, source_id: u32, memory: CudaMemory, timeline: &mut Timeline) {
        // A level from just before the source was first announced can be skipped, since it is repeated within seconds.
        let Some(source) = self.sources.get(&source_id) else { return };
        self.programs.entries[source.program].add_memory(memory, timeline);
    }
}

fn sum<'a>(all: impl Iterator<Item = &'a Totals>) -> GpuWork {
    let mut sum = GpuWork::default();
    all.for_each(|Totals { durations, .. }| sum.add(GpuWork { count: durations.count, total_ns: durations.total_ns }));
    sum
}
