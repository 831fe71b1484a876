//! Adds up each run of a layer, from its first kernel until the next run begins.

use foldhash::HashMap;
use tegralens_protocol::Queue;

use crate::store::activity::bar::Bar;

/// Beyond this many threads and graphs, those that have been silent for longest have their runs closed.
const MAX_LAUNCHERS: usize = 64;

/// A graph's launch is over after so long without a node.
const QUIET_NS: i64 = 2_000_000_000;

/// What runs a layer. One launcher's runs of a layer follow each other, and those of two may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Launcher {
    Thread { program: usize, thread: u32 },
    Graph { program: usize, graph: u32 },
}

/// One of the layers that an operation lies in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    pub(super) layer: u32,
    pub(super) launcher: Launcher,
    /// Whether the operation is the first in a run of this layer.
    pub(super) begins_run: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// From its first work to the end of its last. The totals are the layer's.
    pub(super) bar: Bar,
    /// The sum of its kernels and copies.
    pub(super) gpu_ns: u64,
    /// The stream of its first work.
    pub(super) queue: Queue,
    pub(super) depth: u8,
    /// Whether its first operation has come. The nodes of a graph with branches come in any order.
    has_beginning: bool,
    /// The number of the last operation that it took.
    last_operation: u64,
}

#[derive(Clone, Copy, Debug)]
struct Latest {
    operation: u64,
    correlation: u32,
    end_ns: i64,
}

#[derive(Debug, Default)]
pub(super) struct OpenRuns {
    runs: HashMap<(Launcher, u32), Run>,
    latest: HashMap<Launcher, Latest>,
    operations: u64,
    /// The runs that are over, for the caller to take.
    pub(super) closed: Vec<Run>,
}

impl OpenRuns {
    pub(super) fn add(&mut self, levels: &[Level], queue: Queue, work: &Bar) {
        self.operations += 1;
        for (depth, &Level { layer, launcher, begins_run }) in levels.iter().enumerate() {
            let bar = Bar { totals: layer, detail: u32::MAX, ..*work };
            let new = Run { bar, gpu_ns: 0, queue, depth: depth as u8, has_beginning: false, last_operation: 0 };
            let run = self.runs.entry((launcher, layer)).or_insert(new);
            let is_next = match launcher {
                _ if run.last_operation == 0 => false,
                Launcher::Thread { .. } => begins_run,
                Launcher::Graph { .. } => run.bar.correlation != work.correlation || begins_run && run.has_beginning,
            };
            if is_next {
                self.closed.push(std::mem::replace(run, new));
            }
            (run.bar.start_ns, run.bar.end_ns) = (run.bar.start_ns.min(work.start_ns), run.bar.end_ns.max(work.end_ns));
            run.gpu_ns = run.gpu_ns.saturating_add(work.duration_ns());
            (run.has_beginning, run.last_operation) = (run.has_beginning || begins_run, self.operations);
            if levels.get(depth + 1).is_none_or(|inner| inner.launcher != launcher) {
                let latest = Latest { operation: self.operations, correlation: work.correlation, end_ns: work.end_ns };
                self.latest.insert(launcher, latest);
            }
        }
    }

    /// Closes the runs that a thread has left, and those of a graph's earlier launches.
    pub(super) fn close_finished(&mut self, now_ns: i64) {
        self.latest.retain(|launcher, it| matches!(launcher, Launcher::Thread { .. }) || now_ns - it.end_ns < QUIET_NS);
        if self.latest.len() > MAX_LAUNCHERS {
            let mut newest: Vec<_> = self.latest.values().map(|latest| latest.operation).collect();
            let least = *newest.select_nth_unstable(self.latest.len() - MAX_LAUNCHERS).1;
            self.latest.retain(|_, latest| latest.operation >= least);
        }
        let is_over = |&(launcher, _): &(Launcher, u32), run: &mut Run| {
            self.latest.get(&launcher).is_none_or(|latest| match launcher {
                Launcher::Thread { .. } => latest.operation != run.last_operation,
                Launcher::Graph { .. } => latest.correlation != run.bar.correlation,
            })
        };
        self.closed.extend(self.runs.extract_if(is_over).map(|(_, run)| run));
    }

    /// Closes all runs of a program, whose trace ends or has a hole.
    pub(super) fn close_all_of(&mut self, index: usize) {
        self.latest.retain(|&(Launcher::Thread { program, .. } | Launcher::Graph { program, .. }), _| program != index);
        self.closed.extend(self.runs.extract_if(|(it, _), _| !self.latest.contains_key(it)).map(|(_, run)| run));
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &Run> {
        self.runs.values()
    }
}
