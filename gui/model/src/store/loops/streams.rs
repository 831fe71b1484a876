//! Collects each stream's unmarked work until there is enough of it to find frames. A slow loop beside a fast one thus
//! gets a window of its own length.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::cycles::{self, Cut};
use super::parts::{FrameRun, LoopParts, Origin, frames_of};
use super::shared_stream;
use super::window::{Execution, ExecutionWindow, FrameBounds};

/// Streams that come and go count as this one, since a program may make a stream for each frame.
const BRIEF_STREAMS: u32 = u32::MAX;
const MAX_QUEUES: usize = 48;

/// A stream that is in use for less than this is brief, until it comes again in a later window.
const LASTING_NS: i64 = 200_000_000;
const BRIEF_STREAMS_REMEMBERED: usize = 64;

/// This many frames are carried over to the next window, which may be the last, so that it has enough of them.
const CARRIED_FRAMES: usize = 10;

/// It takes more frames to tell the loops on one stream apart.
const CARRIED_SHARED_FRAMES: usize = 48;

#[derive(Clone, Debug, Default)]
struct Queue {
    chunks: Vec<Arc<Vec<Execution>>>,
    executions: usize,
    /// How its last window was cut, so that the next is cut in the same way. Loops that share it have one each.
    cuts: Vec<Option<Cut>>,
    /// Where the executions begin that the first of those loops has carried over.
    carried_ns: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct StreamQueues {
    queues: BTreeMap<u32, Queue>,
    brief: VecDeque<u32>,
}

impl StreamQueues {
    /// Adds executions, which are in order of start.
    pub(super) fn add(&mut self, executions: &[Execution]) {
        // The driver runs a graph's branches on streams of its own, which it makes after the program's.
        let mut stream_of_graph = [u32::MAX; 1 << u8::BITS];
        for node in executions.iter().filter(|execution| execution.graph != 0) {
            stream_of_graph[usize::from(node.graph)] = stream_of_graph[usize::from(node.graph)].min(node.place);
        }
        let stream_of = |it: &Execution| if it.graph == 0 { it.place } else { stream_of_graph[usize::from(it.graph)] };
        let mut runs_by_stream = BTreeMap::<u32, Vec<&[Execution]>>::new();
        for run in executions.chunk_by(|one, next| stream_of(one) == stream_of(next)) {
            runs_by_stream.entry(stream_of(&run[0])).or_default().push(run);
        }

        let mut brief = Vec::new();
        for (stream, runs) in runs_by_stream {
            let executions = runs.concat();
            let lasts = executions[executions.len() - 1].start_ns - executions[0].start_ns >= LASTING_NS;
            let has_room = self.queues.len() < MAX_QUEUES;
            if self.queues.contains_key(&stream) || has_room && (lasts || self.is_back(stream, executions.len())) {
                self.queues.entry(stream).or_default().push(executions);
            } else {
                self.brief.push_front(stream);
                brief.extend(executions);
            }
        }
        self.brief.truncate(BRIEF_STREAMS_REMEMBERED);
        if !brief.is_empty() {
            self.queues.entry(BRIEF_STREAMS).or_default().push(brief);
        }
    }

    /// Whether a stream is more than brief though its work in this window is: it was seen before, or it fills a good
    /// part of the window.
    fn is_back(&self, stream: u32, executions: usize) -> bool {
        self.brief.contains(&stream) || executions >= super::WINDOW_EXECUTIONS / 16
    }

    /// Cuts frames from the longest queues, until none has a window's worth and all together have less than two.
    pub(super) fn cut_full_queues(&mut self, parts: &mut LoopParts, window_executions: usize) {
        loop {
            let all: usize = self.queues.values().map(|queue| queue.executions).sum();
            let Some((&stream, longest)) = self.queues.iter_mut().max_by_key(|(_, queue)| queue.executions) else {
                return;
            };
            if longest.executions < window_executions && all < 2 * window_executions {
                return;
            }
            longest.cut(stream, parts, false);
        }
    }

    /// Cuts all that is left. Streams that have no frames alone are tried together.
    pub(super) fn finish(&mut self, parts: &mut LoopParts) {
        let mut together = self.queues.remove(&BRIEF_STREAMS).unwrap_or_default();
        for (&stream, queue) in self.queues.iter_mut().filter(|(_, queue)| queue.executions > 0) {
            let chunks = queue.chunks.clone();
            queue.cut(stream, parts, true);
            if queue.cuts.iter().all(Option::is_none) {
                together.chunks.extend(chunks);
            }
        }
        if !together.chunks.is_empty() {
            together.cut(BRIEF_STREAMS, parts, true);
        }
        self.queues.insert(BRIEF_STREAMS, together);
        self.queues.retain(|_, queue| queue.cuts.iter().any(Option::is_some));
    }
}

impl Queue {
    fn push(&mut self, executions: Vec<Execution>) {
        self.executions += executions.len();
        self.chunks.push(executions.into());
    }

    /// Cuts frames. Unless this is the last window, up to half of the executions stay for the next.
    fn cut(&mut self, stream: u32, parts: &mut LoopParts, is_last: bool) {
        let chunks = std::mem::take(&mut self.chunks);
        let executions = chunks.iter().map(|chunk| &chunk[..]).collect::<Vec<_>>().concat();
        self.executions = 0;
        let all = ExecutionWindow::of(executions);
        let middle_ns = all.executions[all.executions.len() / 2].start_ns;
        let mut windows = shared_stream::separate(all, &self.cuts);
        // Two loops with one model at one rate have nothing else that tells which was which.
        let has_carried = |it: &ExecutionWindow| it.executions.first().map(|first| first.start_ns) == self.carried_ns;
        if let Some(first) = windows.iter().position(has_carried) {
            windows.swap(0, first);
        }
        self.cuts.resize(windows.len(), None);
        let runs: Vec<_> = windows.iter().zip(&mut self.cuts).map(|(window, cut)| cycles::runs(window, cut)).collect();
        let carried_ns = if is_last { i64::MAX } else { carried_ns(&windows, &runs, middle_ns + 1) };
        for (index, (window, runs)) in windows.iter().zip(&runs).enumerate() {
            // A frame that begins earlier is settled as a whole.
            let last_settled = frames_of(runs).rfind(|frame| frame.start_ns < carried_ns);
            let settled = window.executions_before(carried_ns).max(last_settled.map_or(0, |it| it.executions.end));
            runs.iter().for_each(|run| parts.add(Origin::Stream { stream, index }, window, run, carried_ns));
            if index == 0 {
                self.carried_ns = window.executions.get(settled).map(|execution| execution.start_ns);
            }
            if settled < window.executions.len() {
                self.push(window.executions[settled..].to_vec());
            }
        }
    }
}

/// Returns the time from which the work of all loops on a stream is carried over. It is at `earliest_ns` or later.
fn carried_ns(windows: &[ExecutionWindow], runs: &[Vec<FrameRun>], earliest_ns: i64) -> i64 {
    let frames = if windows.len() > 1 { CARRIED_SHARED_FRAMES } else { CARRIED_FRAMES };
    let wanted_ns = |(window, runs): (&ExecutionWindow, &Vec<FrameRun>)| {
        let starts_ns = frames_of(runs).rev().take(frames).map(|frame| frame.start_ns);
        let last_quarter = || Some(window.executions.get(window.executions.len() * 3 / 4)?.start_ns);
        starts_ns.filter(|start_ns| *start_ns >= earliest_ns).last().or_else(last_quarter)
    };
    let wanted_ns = windows.iter().zip(runs).filter_map(wanted_ns).min().unwrap_or(i64::MAX).max(earliest_ns);
    // The next window must tell which loop its first frame is of, so that one should run alone.
    let is_alone = |own: &&FrameBounds| {
        let mut others = runs[1..].iter().flat_map(|runs| frames_of(runs));
        others.all(|other| other.end_ns < own.start_ns || own.end_ns < other.start_ns)
    };
    let mut later = frames_of(&runs[0]).filter(|frame| frame.start_ns >= wanted_ns).take(frames / 2);
    later.find(is_alone).filter(|_| windows.len() > 1).map_or(wanted_ns, |frame| frame.start_ns)
}
