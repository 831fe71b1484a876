//! Credits the GPU's work to the layers that it was launched in or, in a graph, captured in.
//!
//! A layer has totals like a kernel's, whose durations are the GPU time of its runs. Its bars reach from a run's first
//! work to its last.

pub(crate) mod path;
mod runs;
mod tree;

use tegralens_protocol::{Operation, Queue, RangeLabel};

use self::runs::{Launcher, Level, OpenRuns, Run};
use self::tree::LayerTree;
use super::bar::{Bar, Detail};
use super::lane::{Lane, Place};
use super::totals::{AllTotals, Category};
use crate::index::{Durations, GpuWork};

pub(crate) use self::tree::OwnWork;

/// Deeper layers are counted, but have no lane.
pub(super) const DEPTHS_WITH_LANES: u8 = 6;

/// The layers that all executions of one of a segment's operations lie in.
#[derive(Debug)]
pub(super) struct OperationLayers {
    /// The outermost comes first, and there is at least one.
    levels: Vec<Level>,
    queue: Queue,
    own_work: usize,
    /// The totals of the innermost NVTX range, if no call ties the work to that.
    pub(super) range: Option<usize>,
}

impl OperationLayers {
    pub(super) fn innermost(&self) -> u32 {
        self.levels[self.levels.len() - 1].layer
    }
}

/// A copy of one layer's figures, for the analysis.
#[derive(Debug)]
pub(crate) struct LayerTotals {
    pub(crate) totals: u32,
    pub(crate) parent: Option<u32>,
    /// The GPU time of each run.
    pub(crate) runs: Durations,
}

#[derive(Debug, Default)]
pub(super) struct Layers {
    tree: LayerTree,
    open_runs: OpenRuns,
}

impl Layers {
    /// Finds or makes the layers of an operation whose totals are `kernel`.
    pub(super) fn of_operation(
        &mut self,
        totals: &mut AllTotals,
        kernel: usize,
        operation: &Operation,
        label: &RangeLabel,
    ) -> Option<OperationLayers> {
        let (program, mut levels) = (totals.table.entries[kernel].program, Vec::<Level>::new());
        for (index, name) in path::layers_of(label) {
            let parent = levels.last().map(|level| level.layer);
            let Some(layer) = self.tree.child(totals, program, parent, name) else { break };
            let launcher = match index + usize::from(label.captured) >= label.ranges.len() {
                true => Launcher::Graph { program, graph: operation.graph },
                false => Launcher::Thread { program, thread: label.thread },
            };
            levels.push(Level { layer, launcher, begins_run: label.begun >> index & 1 == 1 });
        }
        let own_work = self.tree.own_work_index(levels.last()?.layer, kernel as u32)?;
        Some(OperationLayers { levels, queue: operation.queue, own_work, range: None })
    }

    /// Takes one execution. A thread's must come in the order of their launches.
    pub(super) fn add(&mut self, layers: &OperationLayers, bar: &Bar) {
        self.tree.own_work.entries[layers.own_work].work.add(bar.work());
        self.open_runs.add(&layers.levels, layers.queue, bar);
    }

    pub(super) fn close_finished_runs(&mut self, now_ns: i64) {
        self.open_runs.close_finished(now_ns);
    }

    pub(super) fn close_runs_of(&mut self, program: usize) {
        self.open_runs.close_all_of(program);
    }

    /// Counts the runs that are over, and gives `draw` each one's bar with an empty lane of the place that it belongs to.
    pub(super) fn count_closed_runs(&mut self, totals: &mut AllTotals, mut draw: impl FnMut(Lane, Bar)) {
        self.open_runs.closed.sort_unstable_by_key(|run| (run.bar, run.depth));
        for Run { bar, gpu_ns, queue, depth, .. } in self.open_runs.closed.drain(..) {
            let totals = &mut totals.table.entries[bar.totals as usize];
            debug_assert_eq!(totals.category, Category::Layer);
            totals.note_extremes_of(&bar, gpu_ns, &Detail::Bare);
            totals.durations.add(gpu_ns, bar.times());
            totals.is_estimate |= bar.weight > 0;
            if depth < DEPTHS_WITH_LANES {
                draw(Lane::new(totals.program, Place::Layers { queue, depth }), bar);
            }
        }
    }

    /// Copies each layer's figures, with the runs that are still open. A parent comes before its children.
    pub(super) fn totals(&self, all: &AllTotals) -> Vec<LayerTotals> {
        let copy = |&(totals, parent): &(u32, _)| LayerTotals {
            totals,
            parent,
            runs: all.table.entries[totals as usize].durations.clone(),
        };
        let mut layers: Vec<_> = self.tree.layers.iter().map(copy).collect();
        for run in self.open_runs.open() {
            let index = layers.partition_point(|layer| layer.totals < run.bar.totals);
            layers[index].runs.add(run.gpu_ns, run.bar.times());
        }
        layers
    }

    pub(super) fn own_work(&self) -> &[OwnWork] {
        &self.tree.own_work.entries
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.tree.has_overflowed
    }
}

/// Joins executions that follow each other in one layer or range, so that a selection's index needs fewer bars.
pub(super) fn joined(all: impl Iterator<Item = (usize, Bar)>) -> Vec<(usize, GpuWork, i64)> {
    let mut sums = Vec::<(usize, GpuWork, i64)>::new();
    let mut last_end_ns = 0;
    for (totals, bar) in all {
        /// Work that lies further apart may belong to different selections.
        const MAX_GAP_NS: i64 = 20_000;

        match sums
            .last_mut()
            .filter(|sum| sum.0 == totals && bar.start_ns - last_end_ns < MAX_GAP_NS && sum.1.count < 64)
        {
            Some((_, work, end_ns)) => {
                work.add(bar.work());
                *end_ns = bar.end_ns.max(*end_ns);
            }
            None => sums.push((totals, bar.work(), bar.end_ns)),
        }
        last_end_ns = bar.end_ns;
    }
    sums
}
