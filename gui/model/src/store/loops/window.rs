//! The executions that the loop detector works on at one time, and the frames that it finds among them.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

/// A program that does nothing for longer has paused, and is not slow.
pub(crate) const PAUSE_NS: i64 = 1_000_000_000;

/// A rest is longer than any gap between the launches of a busy thread.
pub(super) const REST_NS: i64 = 500_000;

/// What an execution means for the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A kernel, or a whole graph.
    Kernel,
    TuningKernel,
    /// A kernel of a backward pass or of an optimiser.
    TrainingKernel,
    Upload,
    Download,
    OtherTransfer,
    /// A call that waits for the GPU.
    Wait,
    Range,
    /// A range that the user has named, or that is called a frame.
    FrameRange,
}

impl Role {
    pub(super) fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::TuningKernel | Self::TrainingKernel)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Execution {
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    pub(crate) totals: u32,
    /// This tells launch shapes and sizes apart. For a range, it is a hash of the name without its numbers.
    pub(crate) variant: u32,
    /// The stream that it ran on, or a range's thread.
    pub(crate) place: u32,
    /// The thread that launched it, or 0 if it has no label that says so.
    pub(crate) launcher: u32,
    /// The totals of the innermost layer that it ran in. For a range, it is a hash of the name with its numbers.
    pub(crate) layer: u32,
    /// For a kernel this holds its [`Cues`](super::Cues), and for a copy its size in bytes.
    pub(crate) cue: u32,
    /// The low bits of its correlation id, which the nodes of one graph launch share, or of a range's number.
    pub(crate) launch: u16,
    /// The graph that it ran in, or 0 outside a graph.
    pub(crate) graph: u8,
    pub(crate) role: Role,
}

impl Execution {
    pub(crate) const NO_LAYER: u32 = u32::MAX;

    pub(super) fn duration_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }

    /// Whether it is a copy to or from the host, or part of a graph, which the host launches as a whole.
    pub(super) fn crosses_to_host(&self) -> bool {
        matches!(self.role, Role::Upload | Role::Download) || self.graph != 0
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

/// Some of the GPU's work, in order of start.
#[derive(Default)]
pub(super) struct ExecutionWindow {
    pub(super) executions: Vec<Execution>,
    /// For each execution, the index of its key in `keys`.
    pub(super) symbols: Vec<u32>,
    pub(super) keys: Vec<u64>,
    /// The keys that another loop on the stream has too. Some of their executions may be that loop's.
    pub(super) shared_keys: HashSet<u64>,
}

impl ExecutionWindow {
    pub(super) fn of(mut executions: Vec<Execution>) -> Self {
        if !executions.is_sorted_by_key(|execution| execution.start_ns) {
            executions.sort_by_key(|execution| execution.start_ns);
        }
        let (symbols, keys) = numbered(executions.iter().map(Execution::key));
        Self { executions, symbols, keys, shared_keys: HashSet::default() }
    }

    pub(super) fn executions_before(&self, time_ns: i64) -> usize {
        self.executions.partition_point(|execution| execution.start_ns < time_ns)
    }

    /// Makes a frame that lasts from the start of its first execution to the end of its last.
    pub(super) fn frame(&self, executions: Range<usize>) -> FrameBounds {
        let start_ns = self.executions[executions.start].start_ns;
        let ends_ns = self.executions[executions.clone()].iter().map(|execution| execution.end_ns);
        FrameBounds { start_ns, end_ns: ends_ns.fold(start_ns, i64::max), executions }
    }

    /// Returns the idle time between an execution and the one before it.
    pub(super) fn gap_before_ns(&self, index: usize) -> i64 {
        let earlier = index.checked_sub(1).map(|earlier| &self.executions[earlier]);
        earlier.map_or(0, |earlier| (self.executions[index].start_ns - earlier.end_ns).max(0))
    }
}

/// Numbers keys in the order of their first appearance. Returns each key's number, and each number's key.
pub(super) fn numbered(all: impl Iterator<Item = u64>) -> (Vec<u32>, Vec<u64>) {
    const RECENT_BITS: u32 = 12;

    let (mut numbers, mut keys) = (HashMap::default(), Vec::new());
    // Nearly all keys are known. The number that a key's slot last gave is tried first, which takes half the time of the map.
    let mut recent = [0_u32; 1 << RECENT_BITS];
    let number = |key: u64| {
        let slot = &mut recent[(spread(key) >> (u64::BITS - RECENT_BITS)) as usize];
        if keys.get(*slot as usize) != Some(&key) {
            *slot = *numbers.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() as u32 - 1
            });
        }
        *slot
    };
    (all.map(number).collect(), keys)
}

/// Spreads a key over all bits, so that sums of keys seldom agree by chance.
pub(super) fn spread(key: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

    key.wrapping_add(1).wrapping_mul(ODD).rotate_left(29).wrapping_mul(ODD)
}

/// Returns up to `wanted` indexes from all over a list. Their distances vary, so that they cannot all hit a job that
/// comes every few frames.
pub(crate) fn sampled(count: usize, wanted: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
    let wanted = wanted.min(count);
    (0..wanted).map(move |index| {
        let (from, to) = (index * count / wanted, (index + 1) * count / wanted);
        from + (spread(index as u64) >> 32) as usize % (to - from)
    })
}

pub(crate) fn median(values: impl IntoIterator<Item = i64>) -> Option<i64> {
    let mut values: Vec<_> = values.into_iter().collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable(middle).1)
}

/// What tells one frame from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FrameSource {
    Range {
        totals: u32,
        /// The number that all the names have, if they have one. It is `None` if they differ in a number.
        number: Option<u16>,
        /// Whether the user named the range, or its name says that it is a frame.
        is_named: bool,
    },
    Graph,
    #[default]
    Sequence,
}
