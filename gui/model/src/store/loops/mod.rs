//! Cuts a program's work into frames, for each stream and for each thread that marks them, and notes where each second
//! went. It also cuts a language model's work into steps.
//!
//! Executions are worked through in windows as they arrive, and only a few bytes for each frame stay. That is why this
//! is part of the store and not of the analysis: a report needs no single kernels, and frames outlast the detail that
//! the memory budget evicts. The analysis joins the parts into loops, and judges their frames.

mod anchors;
mod cues;
mod cycles;
mod frame_log;
mod marked_streams;
mod marks;
mod parts;
mod rests;
mod same_model;
mod shared_stream;
mod slices;
mod slow;
mod steps;
mod streams;
mod window;

use std::sync::Arc;

use crate::index::Evictable;

use self::marks::MarkedLoop;
use self::parts::LoopParts;
use self::slices::TimeSlices;
use self::steps::StepCutter;
use self::streams::StreamQueues;
use self::window::ExecutionWindow;

pub(crate) use self::cues::Cues;
pub(crate) use self::frame_log::FrameRecord;
pub(crate) use self::parts::{Contents, LoopPart, Origin};
pub(crate) use self::slices::{Gaps, INPUT_GAP_NS, LAUNCH_GAP_NS, TINY_KERNEL_NS, TimeSlice};
pub(crate) use self::slow::{Gap, OwnAndUsual, SlowFrame};
pub(crate) use self::steps::StepRecord;
pub(crate) use self::window::{Execution, FrameSource, PAUSE_NS, Role, median, sampled};

/// A window of this many executions takes 3 MiB, and holds five frames of 10,000 kernels.
pub(crate) const WINDOW_EXECUTIONS: usize = 1 << 16;

/// CUPTI's records are at most a flush period out of order.
const DISORDER_NS: i64 = 300_000_000;

/// What the user says of a program's frames.
#[derive(Clone, Debug, Default)]
pub struct FrameOptions {
    /// The prefix of the names of the NVTX ranges that are the frames.
    pub range: Option<String>,
    /// The time that a frame may take, in place of the beat.
    pub deadline: Option<std::time::Duration>,
    /// How much of a language model each step reads, in place of the size that the trace suggests.
    pub model_bytes: Option<u64>,
}

/// The loop detector of one program. A clone shares nearly all of its memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct LoopDetector {
    pending: Vec<Arc<Vec<Execution>>>,
    pending_executions: usize,
    window_executions: usize,
    /// Work that starts before this time has come too late, and is left out.
    settled_ns: Option<i64>,
    newest_ns: Option<i64>,
    streams: StreamQueues,
    parts: LoopParts,
    slices: TimeSlices,
    step_cutter: StepCutter,
    /// What it has been told and has not done yet, while that is left to a copy on another thread.
    queue: Option<Vec<Step>>,
}

/// Executions that are listed only when the detector gets to them.
pub(crate) trait ExecutionBatch: std::fmt::Debug + Send + Sync {
    fn executions(&self) -> Vec<Execution>;
}

#[derive(Clone, Debug)]
enum Step {
    /// Some executions, and the size of the window from then on.
    Add(Arc<dyn ExecutionBatch>, usize),
    Interrupt,
}

/// What has arrived since the last window, by its sort.
#[derive(Default)]
struct Arrivals {
    window: ExecutionWindow,
    ranges: Vec<Execution>,
    wait_ends_ns: Vec<i64>,
    waits: Vec<Execution>,
}

impl LoopDetector {
    /// Takes a batch, in which the last execution ends at `newest_ns`.
    pub(crate) fn add(&mut self, batch: Arc<dyn ExecutionBatch>, newest_ns: Option<i64>, window_executions: usize) {
        self.newest_ns = self.newest_ns.max(newest_ns);
        match &mut self.queue {
            Some(queue) => queue.push(Step::Add(batch, window_executions)),
            None => self.add_pending(batch.executions(), window_executions),
        }
    }

    fn add_pending(&mut self, executions: Vec<Execution>, window_executions: usize) {
        self.pending_executions += executions.len();
        self.pending.extend((!executions.is_empty()).then(|| executions.into()));
        self.window_executions = window_executions;
    }

    /// Makes it only queue what it is told, until [`catch_up`](Self::catch_up).
    pub(crate) fn defer(&mut self) {
        self.queue.get_or_insert_default();
    }

    pub(crate) fn queued_steps(&self) -> usize {
        self.queue.as_ref().map_or(0, Vec::len)
    }

    /// Does all that is queued.
    pub(crate) fn catch_up(&mut self) {
        for step in self.queue.take().into_iter().flatten() {
            match step {
                Step::Add(batch, window_executions) => {
                    self.add_pending(batch.executions(), window_executions);
                    if self.has_full_window() {
                        self.work_through_window();
                    }
                }
                Step::Interrupt => self.interrupt(),
            }
        }
    }

    /// Takes over from a copy that has caught up with the first `steps` of its queue.
    pub(crate) fn replace_by(&mut self, copy: Self, steps: usize) {
        let queue = self.queue.as_mut().map(|queue| queue.split_off(steps));
        *self = Self { queue, newest_ns: self.newest_ns, ..copy };
    }

    pub(crate) fn has_full_window(&self) -> bool {
        self.pending_executions >= self.window_executions
    }

    pub(crate) fn work_through_window(&mut self) {
        self.work_through(false);
    }

    /// Whether a pause lies between the newest execution and `time_ns`.
    pub(crate) fn pauses_before(&self, time_ns: i64) -> bool {
        self.newest_ns.is_some_and(|newest_ns| time_ns - newest_ns > PAUSE_NS)
    }

    /// Notes that the trace ends or has a hole, so that no frame and no gap spans that.
    pub(crate) fn interrupt(&mut self) {
        if let Some(queue) = &mut self.queue {
            return queue.push(Step::Interrupt);
        }
        self.finish();
        self.parts.holes += 1;
    }

    /// Cuts all that has arrived into frames.
    pub(crate) fn finish(&mut self) {
        self.catch_up();
        if self.pending_executions > 0 {
            self.work_through(true);
        }
        self.streams.finish(&mut self.parts);
        self.step_cutter.finish();
    }

    /// Forgets what lies before a time. The newest frames of each part stay, so a loop that stands still stays known.
    pub(crate) fn forget_before(&mut self, time_ns: i64) {
        self.frame_logs().for_each(|log| log.evict_detail_until(time_ns));
        Arc::make_mut(&mut self.slices.all).retain(|slice| slice.end_ns >= time_ns);
        for part in &mut self.parts.all {
            Arc::make_mut(&mut part.slow).retain(|frame| *frame.span_ns.end() >= time_ns);
        }
    }

    fn take_arrivals(&mut self) -> Arrivals {
        let from_ns = self.settled_ns.unwrap_or(i64::MIN);
        let (mut arrivals, mut work) = (Arrivals::default(), Vec::with_capacity(self.pending_executions));
        for batch in std::mem::take(&mut self.pending) {
            // Most batches hold only work of the GPU, and copying one as a whole is quicker.
            let is_work = |it: &Execution| !matches!(it.role, Role::Range | Role::FrameRange | Role::Wait);
            if batch.iter().fold(true, |all, it| all & is_work(it) & (it.start_ns >= from_ns)) {
                work.extend_from_slice(&batch);
                continue;
            }
            for execution in batch.iter() {
                match execution.role {
                    // A range arrives when it ends, which for a frame that stands still is long after its start.
                    Role::Range | Role::FrameRange => arrivals.ranges.push(*execution),
                    _ if execution.start_ns < from_ns => {}
                    Role::Wait => arrivals.waits.push(*execution),
                    _ => work.push(*execution),
                }
            }
        }

        arrivals.ranges.sort_by_key(|range| range.start_ns);
        arrivals.wait_ends_ns = arrivals.waits.iter().map(|wait| wait.end_ns).collect();
        arrivals.wait_ends_ns.sort_unstable();
        Arrivals { window: ExecutionWindow::of(work), ..arrivals }
    }

    fn work_through(&mut self, is_last: bool) {
        let arrivals = self.take_arrivals();
        let Arrivals { window, ranges, waits, wait_ends_ns } = &arrivals;
        let mut marked = marks::loops(ranges, &self.parts.all);
        marked_streams::assign(window, &mut marked);

        let later = |from_ns: i64| {
            let others = ranges.iter().chain(waits).filter(|execution| execution.start_ns >= from_ns);
            let mut executions = window.executions[window.executions_before(from_ns)..].to_vec();
            executions.extend(others);
            Arc::new(executions)
        };
        let rest = arrivals.settled_ns(&marked).filter(|_| !is_last).map(|settled_ns| (settled_ns, later(settled_ns)));
        // If too little was settled, as when all executions start at once, nothing is carried over. Else they would
        // stay for ever.
        let rest = rest.filter(|(_, rest)| rest.len() <= self.pending_executions / 4 * 3);
        let until_ns = rest.as_ref().map_or(i64::MAX, |(settled_ns, _)| *settled_ns);

        let settled = &window.executions[..window.executions_before(until_ns)];
        let cut_frames = || {
            marked.iter().for_each(|marked| marked.add_to(&mut self.parts, window, until_ns));
            if marked.is_empty() {
                self.streams.add(settled);
            } else {
                self.streams.add(&marked_streams::unclaimed(settled, &marked));
            }
            self.streams.cut_full_queues(&mut self.parts, self.window_executions);
        };
        side_by_side(cut_frames, || {
            self.slices.add(window, wait_ends_ns, until_ns);
            self.step_cutter.add(settled);
        });

        self.pending_executions = rest.as_ref().map_or(0, |(_, rest)| rest.len());
        self.settled_ns = rest.as_ref().map(|(settled_ns, _)| *settled_ns);
        self.pending.extend(rest.map(|(_, rest)| rest));
    }

    pub(crate) fn parts(&self) -> &[LoopPart] {
        &self.parts.all
    }

    /// How many frames and steps are no longer known, for lack of room.
    pub(crate) fn forgotten_frames(&self) -> u64 {
        self.parts.left_out
            + self.step_cutter.steps.forgotten
            + self.parts().iter().map(|part| part.frames.forgotten).sum::<u64>()
    }

    /// The end of the newest execution that it has seen.
    pub(crate) fn newest_ns(&self) -> Option<i64> {
        self.newest_ns
    }

    pub(crate) fn slices(&self) -> &[TimeSlice] {
        &self.slices.all
    }

    /// The steps that may be a language model's. Each stream's are in order.
    pub(crate) fn steps(&self) -> Vec<StepRecord> {
        self.step_cutter.steps.to_vec()
    }

    /// What the program copied to the GPU before it first ran a model.
    pub(crate) fn loaded_bytes(&self) -> u64 {
        self.step_cutter.loaded_bytes
    }

    pub(crate) fn frame_logs(&mut self) -> impl Iterator<Item = &mut dyn Evictable> {
        let frames = self.parts.all.iter_mut().map(|part| &mut part.frames as &mut dyn Evictable);
        frames.chain([&mut self.step_cutter.steps as &mut dyn Evictable])
    }
}

/// Does two things, at once if this is one of the threads that fill a store from a file.
fn side_by_side(one: impl FnOnce() + Send, other: impl FnOnce() + Send) {
    #[cfg(feature = "parallel")]
    if rayon::current_thread_index().is_some() {
        rayon::join(one, other);
        return;
    }
    one();
    other();
}

impl Arrivals {
    /// Returns the time up to which the window is taken to be whole. That is the start of a marked frame if possible,
    /// and covers at least half of the window.
    fn settled_ns(&self, marked: &[MarkedLoop]) -> Option<i64> {
        let work = &self.window.executions;
        let most = if work.len() >= self.ranges.len() { work } else { &self.ranges };
        let at = |eighths: usize| Some(most.get(most.len() * eighths / 8)?.start_ns);
        let horizon_ns = (most.last()?.start_ns - DISORDER_NS).clamp(at(6)?, at(7)?);
        let starts_ns = marked.iter().flat_map(|marked| &marked.ranges).map(|range| range.start_ns);
        let frame_ns = starts_ns.filter(|&start_ns| start_ns <= horizon_ns).max();
        frame_ns.filter(|&start_ns| Some(start_ns) >= at(4)).or(Some(horizon_ns))
    }
}
