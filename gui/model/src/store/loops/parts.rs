//! The frames that one stream runs, or that one thread marks. The analysis joins such parts into loops.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::frame_log::{FrameLog, FrameRecord};
use super::slow::{self, SlowFrame};
use super::window::{Execution, ExecutionWindow, FrameBounds, FrameSource, Role, sampled, spread};
use crate::index::GpuWork;

/// PyTorch hands out 32 streams in turn, and a program may have some phases on each.
const MAX_PARTS: usize = 96;
const MAX_STREAMS_NAMED: usize = 64;

/// Where a part's frames were found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// One of the loops on a stream.
    Stream { stream: u32, index: usize },
    /// The ranges with one name on one thread.
    Marks { thread: u32, name: u64 },
}

/// What a usual frame of a part consists of.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    /// The totals of each of its executions, sorted.
    names: Arc<[u32]>,
    pub(crate) has_kernels: bool,
    pub(crate) uploads: bool,
    pub(crate) downloads: bool,
}

impl Contents {
    fn of(executions: &[Execution]) -> Self {
        let mut names: Vec<_> = executions.iter().map(|execution| execution.totals).collect();
        names.sort_unstable();
        let has = |role: Role| executions.iter().any(|execution| execution.role == role);
        Self {
            names: names.into(),
            has_kernels: executions.iter().any(|execution| execution.role.is_kernel()),
            uploads: has(Role::Upload),
            downloads: has(Role::Download),
        }
    }

    /// Returns the share of the larger frame's executions that the other has too.
    pub(crate) fn likeness(&self, other: &Self) -> f64 {
        let (mut theirs, mut common) = (other.names.iter().peekable(), 0);
        for name in self.names.iter() {
            while theirs.next_if(|their| *their < name).is_some() {}
            common += usize::from(theirs.next_if_eq(&name).is_some());
        }
        common as f64 / self.names.len().max(other.names.len()).max(1) as f64
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LoopPart {
    pub(crate) origin: Origin,
    pub(crate) source: FrameSource,
    pub(crate) contents: Contents,
    pub(crate) frames: FrameLog,
    pub(crate) streams: BTreeSet<u32>,
    /// What ran in the frames, by the index of its totals.
    pub(crate) work: Arc<HashMap<u32, GpuWork>>,
    /// The GPU time in the frames, by the innermost layer.
    pub(crate) layer_ns: Arc<HashMap<u32, u64>>,
    /// How the longest frames differ from usual ones.
    pub(crate) slow: Arc<Vec<SlowFrame>>,
    /// How many holes the trace had up to its last frame.
    holes: u64,
    /// What one of its newest frames consists of, since that may have changed.
    latest: Contents,
}

/// Frames of a window that follow each other.
pub(super) struct FrameRun {
    pub(super) source: FrameSource,
    pub(super) frames: Vec<FrameBounds>,
    /// What these threads have launched lies within the frames, but is another loop's work.
    pub(super) other_threads: Vec<u32>,
}

impl FrameRun {
    fn owns(&self, execution: &Execution) -> bool {
        !self.other_threads.contains(&execution.launcher)
    }

    fn own_work(&self, window: &ExecutionWindow, frame: &FrameBounds) -> Vec<Execution> {
        window.executions[frame.executions.clone()].iter().filter(|it| self.owns(it)).copied().collect()
    }
}

pub(super) fn frames_of(runs: &[FrameRun]) -> impl DoubleEndedIterator<Item = &FrameBounds> {
    runs.iter().flat_map(|run| &run.frames)
}

/// All parts of one program.
#[derive(Clone, Debug, Default)]
pub(super) struct LoopParts {
    pub(super) all: Vec<LoopPart>,
    /// How many holes the trace has had.
    pub(super) holes: u64,
    /// How many frames were found after there was no room for their part.
    pub(super) left_out: u64,
}

impl LoopParts {
    /// Adds the frames of `run` that start before `until_ns`.
    pub(super) fn add(&mut self, origin: Origin, window: &ExecutionWindow, run: &FrameRun, until_ns: i64) {
        let settled = &run.frames[..run.frames.partition_point(|frame| frame.start_ns < until_ns)];
        let Some(first) = settled.first() else { return };
        let usual = run.own_work(window, usual_frame(settled));
        let contents = Contents::of(&usual);
        let Some(index) = self.index_of(origin, run.source, &contents, first.start_ns) else {
            return self.left_out += settled.len() as u64;
        };
        let part = &mut self.all[index];
        if settled.len() as u64 >= part.frames.count().min(16) {
            (part.contents, part.source) = (contents, run.source);
        }
        for execution in usual {
            if part.streams.len() < MAX_STREAMS_NAMED {
                part.streams.insert(execution.place);
            }
        }
        let newest = usual_frame(&settled[settled.len().saturating_sub(5)..]);
        part.latest = Contents::of(&run.own_work(window, newest));
        part.add_frames(window, run, settled, self.holes);
        slow::keep_slowest(&mut part.slow, window, &run.frames, settled.len());
    }

    /// Finds or makes the part that some frames continue. On a stream, that is the part whose frames are most like them.
    fn index_of(&mut self, origin: Origin, source: FrameSource, contents: &Contents, from_ns: i64) -> Option<usize> {
        let is_marked = matches!(origin, Origin::Marks { .. });
        let is_earlier = |part: &LoopPart| part.frames.last().is_none_or(|last| last.start_ns < from_ns);
        let known = self.all.iter().enumerate().filter(|(_, it)| it.origin == origin && (is_marked || is_earlier(it)));
        let likeness = known.map(|(index, part)| (index, if is_marked { 1.0 } else { part.likeness(contents) }));
        let best = likeness.filter(|(_, likeness)| *likeness >= 0.5).max_by(|one, other| one.1.total_cmp(&other.1));
        if let Some((index, _)) = best {
            return Some(index);
        }
        let (contents, frames, streams, work, layer_ns, slow, latest) = Default::default();
        let part =
            LoopPart { origin, source, contents, frames, streams, work, layer_ns, slow, holes: self.holes, latest };
        if self.all.len() >= MAX_PARTS {
            // A part that has stopped makes room, the one with the fewest frames first.
            let stopped = self.all.iter().enumerate().filter(|(_, part)| is_earlier(part));
            let (smallest, _) = stopped.min_by_key(|(_, part)| part.frames.count())?;
            self.left_out += self.all.remove(smallest).frames.count();
        }
        self.all.push(part);
        Some(self.all.len() - 1)
    }
}

/// Returns a frame with the median number of executions.
fn usual_frame(frames: &[FrameBounds]) -> &FrameBounds {
    let mut sample: Vec<_> = sampled(frames.len(), 32).map(|index| &frames[index]).collect();
    let middle = sample.len() / 2;
    sample.select_nth_unstable_by_key(middle, |frame| frame.executions.len()).1
}

impl LoopPart {
    fn likeness(&self, contents: &Contents) -> f64 {
        self.contents.likeness(contents).max(self.latest.likeness(contents))
    }

    fn add_frames(&mut self, window: &ExecutionWindow, run: &FrameRun, frames: &[FrameBounds], holes: u64) {
        let (mut sums, mut done) = (vec![GpuWork::default(); window.keys.len()], 0);
        for frame in frames {
            if self.frames.last().is_some_and(|last| last.start_ns >= frame.start_ns) {
                continue;
            }
            let mut record = record_of(window, run, frame, &mut sums);
            if std::mem::replace(&mut self.holes, holes) != holes {
                record.flags |= FrameRecord::FOLLOWS_HOLE;
            }
            if std::mem::replace(&mut done, frame.executions.end) < frame.executions.start {
                record.flags |= FrameRecord::FOLLOWS_OTHER_WORK;
            }
            self.frames.push(record);
            let layer_ns = Arc::make_mut(&mut self.layer_ns);
            let is_alike = |one: &Execution, next: &Execution| one.layer == next.layer && one.launcher == next.launcher;
            for alike in window.executions[frame.executions.clone()].chunk_by(is_alike).filter(|it| run.owns(&it[0])) {
                let sum_ns = layer_ns.entry(alike[0].layer).or_default();
                *sum_ns = alike.iter().fold(*sum_ns, |sum_ns, it| sum_ns.saturating_add(it.duration_ns() as u64));
            }
        }
        let work = Arc::make_mut(&mut self.work);
        for (key, sum) in window.keys.iter().zip(sums).filter(|(_, sum)| sum.count > 0) {
            work.entry(Execution::totals_of(*key)).or_default().add(sum);
        }
    }
}

/// Sums a frame up, and adds its executions to `sums`, which are by symbol.
fn record_of(window: &ExecutionWindow, run: &FrameRun, frame: &FrameBounds, sums: &mut [GpuWork]) -> FrameRecord {
    let (mut busy_ns, mut shape, mut flags) = (0_i64, 0_u64, 0);
    let (mut reached_ns, mut last_totals, mut longest_gap) = (frame.start_ns, u32::MAX, (0, u32::MAX));
    let symbols = &window.symbols[frame.executions.clone()];
    for (execution, &symbol) in window.executions[frame.executions.clone()].iter().zip(symbols) {
        if run.owns(execution) {
            sums[symbol as usize].add(GpuWork { count: 1, total_ns: execution.duration_ns() as u64 });
            busy_ns = busy_ns.saturating_add(execution.duration_ns());
            // A sum does not depend on the order, which varies between streams.
            shape = shape.wrapping_add(spread(execution.key()));
            flags |= if execution.role == Role::TrainingKernel { FrameRecord::TRAINS } else { 0 };
        } else {
            flags |= FrameRecord::HOLDS_OTHER_WORK;
        }
        if execution.start_ns - reached_ns > longest_gap.0 {
            longest_gap = (execution.start_ns - reached_ns, last_totals);
        }
        (reached_ns, last_totals) = (reached_ns.max(execution.end_ns), execution.totals);
    }
    FrameRecord {
        start_ns: frame.start_ns,
        end_ns: frame.end_ns,
        busy_ns: busy_ns as f32,
        shape: (shape >> 48) as u16,
        gap_place: longest_gap.1 as u8,
        flags,
    }
}
