//! Finds a program's loop: its frames, the slow ones among them, and where each second went.
//!
//! Executions are worked through in windows as they arrive, and only the results stay. That is why this is part of the
//! store and not of the analysis: a report needs no single kernels, a live board costs no more after a day, and frames
//! outlast the detail that the memory budget evicts.

mod cycles;
mod frames;
mod marks;
mod slices;
mod slow;
mod window;

use std::sync::Arc;

use self::window::{ExecutionWindow, PAUSE_NS};
use crate::index::Series;
use cycles::FrameAnchor;
use slices::TimeSlices;

pub(crate) use self::window::{Execution, FrameSource, Role};
pub(crate) use frames::active_spans;
pub use frames::{FrameStatistics, Frames};
pub(crate) use slices::{TINY_KERNEL_NS, TimeSlice};
pub(crate) use slow::{OwnAndUsual, SlowFrame};

/// A window of this many executions takes 2 MiB, and holds five frames of 10,000 kernels.
pub(crate) const WINDOW_EXECUTIONS: usize = 1 << 16;

/// The loop detector of one program. A clone shares nearly all of its memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct LoopDetector {
    pending: Vec<Arc<Vec<Execution>>>,
    pending_executions: usize,
    /// An execution that starts before this time has come too late, and is left out.
    settled_ns: Option<i64>,
    newest_ns: Option<i64>,
    marked: Frames,
    unmarked: Frames,
    /// What marked the last frames, so that the next window is split in the same way.
    range: Option<u64>,
    anchor: Option<FrameAnchor>,
    slices: TimeSlices,
}

impl LoopDetector {
    pub(crate) fn add(&mut self, executions: Vec<Execution>, window_executions: usize) {
        self.newest_ns = self.newest_ns.max(executions.iter().map(|execution| execution.end_ns).max());
        self.pending_executions += executions.len();
        self.pending.extend((!executions.is_empty()).then(|| executions.into()));
        if self.pending_executions >= window_executions {
            self.work_through(false);
        }
    }

    /// Whether a pause lies between the newest execution and `time_ns`.
    pub(crate) fn pauses_before(&self, time_ns: i64) -> bool {
        self.newest_ns.is_some_and(|newest_ns| time_ns - newest_ns > PAUSE_NS)
    }

    /// Ends the window where the trace ends or has a hole, so that no frame and no gap spans that.
    pub(crate) fn interrupt(&mut self) {
        if self.pending_executions > 0 {
            self.work_through(true);
        }
    }

    fn work_through(&mut self, is_last: bool) {
        let batches = std::mem::take(&mut self.pending);
        let window = ExecutionWindow::of(&batches, self.settled_ns.unwrap_or(i64::MIN));
        let mut runs = marks::runs(&window, &mut self.range);
        let is_marked = !runs.is_empty();
        if !is_marked {
            runs = cycles::runs(&window, &mut self.anchor);
        }
        runs.sort_by_key(|run| run.frames[0].start_ns);

        let later = |from_ns| {
            let mut executions = Vec::with_capacity(self.pending_executions / 4);
            batches
                .iter()
                .for_each(|batch| executions.extend(batch.iter().filter(|execution| execution.start_ns >= from_ns)));
            Arc::new(executions)
        };
        let settled = window.settled_ns(&runs).filter(|_| !is_last);
        let rest = settled.map(|settled_ns| (settled_ns, later(settled_ns)));
        // If too little was settled, as when all executions start at once, nothing is carried over. Else they would
        // stay for ever.
        let rest = rest.filter(|(_, rest)| rest.len() <= self.pending_executions / 4 * 3);
        let until_ns = rest.as_ref().map_or(i64::MAX, |(settled_ns, _)| *settled_ns);

        let frames = if is_marked { &mut self.marked } else { &mut self.unmarked };
        for run in &runs {
            frames.add(&window, run, Some(run.frames[0].start_ns) == self.settled_ns, until_ns);
        }
        self.slices.add(&window, &runs, until_ns);
        self.pending_executions = rest.as_ref().map_or(0, |(_, rest)| rest.len());
        self.settled_ns = rest.as_ref().map(|(settled_ns, _)| *settled_ns);
        self.pending.extend(rest.map(|(_, rest)| rest));
    }

    /// Returns the frames that NVTX ranges mark, unless those cover only a little of the work, as ranges around loading
    /// do.
    pub(crate) fn frames(&self) -> Option<&Frames> {
        let is_marked = self.marked.is_named || self.marked.executions.saturating_mul(4) >= self.unmarked.executions;
        Some(if is_marked { &self.marked } else { &self.unmarked }).filter(|frames| frames.count() > 0)
    }

    pub(crate) fn slices(&self) -> &[TimeSlice] {
        &self.slices.all
    }

    pub(crate) fn all_series(&mut self) -> [&mut Series; 2] {
        [&mut self.marked.times, &mut self.unmarked.times]
    }
}
