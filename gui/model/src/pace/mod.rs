//! The rhythm of one program: its frames, the slow ones among them, and where each second went.
//!
//! Executions are worked through in windows as they arrive, and only the results stay. So a report needs no single
//! kernels, a live board costs no more after a day, and frames outlast the detail that the budget takes.

mod cycles;
mod frames;
mod marks;
mod slices;
mod slow;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

pub use self::frames::{FrameStatistics, Frames};
pub(crate) use self::frames::{Marker, active_spans};
pub(crate) use self::slices::{Slice, TINY_KERNEL_NS};
pub(crate) use self::slow::{Contrast, SlowFrame};
use self::{cycles::Anchor, slices::Slices};
use crate::Series;

/// 2 MiB, and enough for five frames of 10,000 kernels.
pub(crate) const WINDOW_STEPS: usize = 1 << 16;

/// CUPTI's records are at most a flush period out of order.
const DISORDER_NS: i64 = 300_000_000;

/// A program that does nothing for longer has paused, and is not slow.
pub(crate) const PAUSE_NS: i64 = 1_000_000_000;

/// What an execution means for the rhythm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// Or a whole graph.
    Kernel,
    Upload,
    Download,
    OtherTransfer,
    /// A call that waits for the GPU.
    Wait,
    Range,
    /// A range that the user has named, or that is called a frame.
    FrameRange,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    pub(crate) totals: u32,
    /// Tells launch shapes and sizes apart. Of a range, a hash of its name without numbers.
    pub(crate) variant: u32,
    pub(crate) correlation: u32,
    /// 0 outside a graph.
    pub(crate) graph: u16,
    pub(crate) role: Role,
    pub(crate) is_tuning: bool,
}

impl Step {
    fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }

    /// The same for the same kernel in the same shape.
    fn key(&self) -> u64 {
        u64::from(self.totals) << 32 | u64::from(self.variant)
    }

    fn totals_of(key: u64) -> u32 {
        (key >> 32) as u32
    }
}

/// One frame of a window.
#[derive(Clone, Debug)]
struct Cut {
    start_ns: i64,
    end_ns: i64,
    steps: Range<usize>,
}

/// Frames that follow each other.
struct Run {
    marker: Marker,
    cuts: Vec<Cut>,
}

/// The GPU's work in one window, in order of start.
#[derive(Default)]
struct Window {
    steps: Vec<Step>,
    /// For each step a small number, which stands for its key.
    symbols: Vec<u32>,
    keys: Vec<u64>,
    ranges: Vec<Step>,
    wait_ends_ns: Vec<i64>,
}

impl Window {
    fn of(batches: &[Arc<Vec<Step>>], from_ns: i64) -> Self {
        let mut window = Self::default();
        window.steps.reserve(batches.iter().map(|batch| batch.len()).sum());
        for step in batches.iter().flat_map(|batch| batch.iter()).filter(|step| step.start_ns >= from_ns) {
            match step.role {
                Role::Wait => window.wait_ends_ns.push(step.end_ns),
                Role::Range | Role::FrameRange => window.ranges.push(*step),
                _ => window.steps.push(*step),
            }
        }
        window.steps.sort_by_key(|step| step.start_ns);
        window.ranges.sort_by_key(|range| range.start_ns);
        window.wait_ends_ns.sort_unstable();
        let mut symbols = HashMap::default();
        let symbol = |step: &Step| {
            *symbols.entry(step.key()).or_insert_with(|| {
                window.keys.push(step.key());
                window.keys.len() as u32 - 1
            })
        };
        window.symbols = window.steps.iter().map(symbol).collect();
        window
    }

    fn steps_before(&self, time_ns: i64) -> usize {
        self.steps.partition_point(|step| step.start_ns < time_ns)
    }

    /// Up to when it is taken to be whole: to the start of a frame if it can be, and at least half of it.
    fn settled_ns(&self, runs: &[Run]) -> Option<i64> {
        let most = if self.steps.len() >= self.ranges.len() { &self.steps } else { &self.ranges };
        let at = |eighths: usize| Some(most.get(most.len() * eighths / 8)?.start_ns);
        let horizon_ns = (most.last()?.start_ns - DISORDER_NS).clamp(at(6)?, at(7)?);
        let starts_ns = runs.iter().flat_map(|run| &run.cuts).map(|cut| cut.start_ns);
        let frame_ns = starts_ns.filter(|&start_ns| start_ns <= horizon_ns).max();
        frame_ns.filter(|&start_ns| Some(start_ns) >= at(4)).or(Some(horizon_ns))
    }
}

fn median(values: &mut [i64]) -> Option<i64> {
    (!values.is_empty()).then(|| *values.select_nth_unstable(values.len() / 2).1)
}

/// See the module. A clone shares nearly all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pace {
    pending: Vec<Arc<Vec<Step>>>,
    pending_steps: usize,
    /// What starts earlier has come too late.
    settled_ns: Option<i64>,
    newest_ns: Option<i64>,
    marked: Frames,
    unmarked: Frames,
    /// What marked the last frames, so that the next window cuts them alike.
    range: Option<u64>,
    anchor: Option<Anchor>,
    slices: Slices,
}

impl Pace {
    pub(crate) fn add(&mut self, steps: Vec<Step>, window_steps: usize) {
        self.newest_ns = self.newest_ns.max(steps.iter().map(|step| step.end_ns).max());
        self.pending_steps += steps.len();
        self.pending.extend((!steps.is_empty()).then(|| steps.into()));
        if self.pending_steps >= window_steps {
            self.work_through(false);
        }
    }

    /// Whether so long a time lies between what it has and `time_ns`.
    pub(crate) fn pauses_before(&self, time_ns: i64) -> bool {
        self.newest_ns.is_some_and(|newest_ns| time_ns - newest_ns > PAUSE_NS)
    }

    /// Call it where the trace ends or has a hole, so that no frame and no gap spans that.
    pub(crate) fn interrupt(&mut self) {
        if self.pending_steps > 0 {
            self.work_through(true);
        }
    }

    fn work_through(&mut self, is_last: bool) {
        let batches = std::mem::take(&mut self.pending);
        let window = Window::of(&batches, self.settled_ns.unwrap_or(i64::MIN));
        let mut runs = marks::runs(&window, &mut self.range);
        let is_marked = !runs.is_empty();
        if !is_marked {
            runs = cycles::runs(&window, &mut self.anchor);
        }
        runs.sort_by_key(|run| run.cuts[0].start_ns);

        let later = |from_ns| {
            let mut steps = Vec::with_capacity(self.pending_steps / 4);
            batches.iter().for_each(|batch| steps.extend(batch.iter().filter(|step| step.start_ns >= from_ns)));
            Arc::new(steps)
        };
        let settled = window.settled_ns(&runs).filter(|_| !is_last);
        let rest = settled.map(|settled_ns| (settled_ns, later(settled_ns)));
        // Steps that all start at once must not stay for ever.
        let rest = rest.filter(|(_, rest)| rest.len() <= self.pending_steps / 4 * 3);
        let until_ns = rest.as_ref().map_or(i64::MAX, |(settled_ns, _)| *settled_ns);

        let frames = if is_marked { &mut self.marked } else { &mut self.unmarked };
        for run in &runs {
            frames.add(&window, run, Some(run.cuts[0].start_ns) == self.settled_ns, until_ns);
        }
        self.slices.add(&window, &runs, until_ns);
        self.pending_steps = rest.as_ref().map_or(0, |(_, rest)| rest.len());
        self.settled_ns = rest.as_ref().map(|(settled_ns, _)| *settled_ns);
        self.pending.extend(rest.map(|(_, rest)| rest));
    }

    /// Those of NVTX ranges, unless these cover only a little of the work, as ranges around loading do.
    pub(crate) fn frames(&self) -> Option<&Frames> {
        let is_marked = self.marked.is_named || self.marked.steps.saturating_mul(4) >= self.unmarked.steps;
        Some(if is_marked { &self.marked } else { &self.unmarked }).filter(|frames| frames.count() > 0)
    }

    pub(crate) fn slices(&self) -> &[Slice] {
        &self.slices.all
    }

    pub(crate) fn all_series(&mut self) -> [&mut Series; 2] {
        [&mut self.marked.times, &mut self.unmarked.times]
    }
}
