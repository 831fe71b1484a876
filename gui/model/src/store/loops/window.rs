//! The executions that the loop detector works on at one time, and the frames that it finds among them.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

/// CUPTI's records are at most a flush period out of order.
const DISORDER_NS: i64 = 300_000_000;

/// A program that does nothing for longer has paused, and is not slow.
pub(crate) const PAUSE_NS: i64 = 1_000_000_000;

/// What an execution means for the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// A kernel, or a whole graph.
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
pub(crate) struct Execution {
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    pub(crate) totals: u32,
    /// This tells launch shapes and sizes apart. For a range, it is a hash of the name without its numbers.
    pub(crate) variant: u32,
    pub(crate) correlation: u32,
    /// The graph that it ran in, or 0 outside a graph.
    pub(crate) graph: u16,
    pub(crate) role: Role,
    pub(crate) is_tuning: bool,
}

impl Execution {
    pub(super) fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }

    /// Returns a key that is equal for the same kernel in the same shape.
    pub(super) fn key(&self) -> u64 {
        u64::from(self.totals) << 32 | u64::from(self.variant)
    }

    pub(super) fn totals_of(key: u64) -> u32 {
        (key >> 32) as u32
    }
}

/// One frame of a window.
#[derive(Clone, Debug)]
pub(super) struct FrameBounds {
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) executions: Range<usize>,
}

/// Frames that follow each other.
pub(super) struct FrameRun {
    pub(super) marker: FrameSource,
    pub(super) frames: Vec<FrameBounds>,
}

/// The GPU's work in one window, in order of start.
#[derive(Default)]
pub(super) struct ExecutionWindow {
    pub(super) executions: Vec<Execution>,
    /// For each execution, the index of its key in `keys`.
    pub(super) symbols: Vec<u32>,
    pub(super) keys: Vec<u64>,
    pub(super) ranges: Vec<Execution>,
    pub(super) wait_ends_ns: Vec<i64>,
}

impl ExecutionWindow {
    pub(super) fn of(batches: &[Arc<Vec<Execution>>], from_ns: i64) -> Self {
        let mut window = Self::default();
        window.executions.reserve(batches.iter().map(|batch| batch.len()).sum());
        for execution in batches.iter().flat_map(|batch| batch.iter()).filter(|execution| execution.start_ns >= from_ns)
        {
            match execution.role {
                Role::Wait => window.wait_ends_ns.push(execution.end_ns),
                Role::Range | Role::FrameRange => window.ranges.push(*execution),
                _ => window.executions.push(*execution),
            }
        }
        window.executions.sort_by_key(|execution| execution.start_ns);
        window.ranges.sort_by_key(|range| range.start_ns);
        window.wait_ends_ns.sort_unstable();
        let mut symbols = HashMap::default();
        let symbol = |execution: &Execution| {
            *symbols.entry(execution.key()).or_insert_with(|| {
                window.keys.push(execution.key());
                window.keys.len() as u32 - 1
            })
        };
        window.symbols = window.executions.iter().map(symbol).collect();
        window
    }

    pub(super) fn executions_before(&self, time_ns: i64) -> usize {
        self.executions.partition_point(|execution| execution.start_ns < time_ns)
    }

    /// Returns the time up to which the window is taken to be whole. That is a frame's start if possible, and covers at
    /// least half of the window.
    pub(super) fn settled_ns(&self, runs: &[FrameRun]) -> Option<i64> {
        let most = if self.executions.len() >= self.ranges.len() { &self.executions } else { &self.ranges };
        let at = |eighths: usize| Some(most.get(most.len() * eighths / 8)?.start_ns);
        let horizon_ns = (most.last()?.start_ns - DISORDER_NS).clamp(at(6)?, at(7)?);
        let starts_ns = runs.iter().flat_map(|run| &run.frames).map(|frame| frame.start_ns);
        let frame_ns = starts_ns.filter(|&start_ns| start_ns <= horizon_ns).max();
        frame_ns.filter(|&start_ns| Some(start_ns) >= at(4)).or(Some(horizon_ns))
    }
}

pub(super) fn median(values: &mut [i64]) -> Option<i64> {
    (!values.is_empty()).then(|| *values.select_nth_unstable(values.len() / 2).1)
}

/// What tells one frame from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FrameSource {
    Range {
        totals: u32,
        /// Whether the names differ in a number.
        has_numbers: bool,
        /// Whether the user named the range, or its name says that it is a frame.
        is_named: bool,
    },
    Graph,
    #[default]
    Sequence,
}
