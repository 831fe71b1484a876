//! Collects each stream's unmarked work until there is enough of it to find frames. A slow loop beside a fast one thus
//! gets a window of its own length.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::cycles::{self, Cut};
use super::parts::{LoopParts, Origin};
use super::shared_stream;
use super::window::{Execution, ExecutionWindow};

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
        let mut by_stream = BTreeMap::<u32, Vec<Execution>>::new();
        for run in executions.chunk_by(|one, next| stream_of(one) == stream_of(next)) {
            by_stream.entry(stream_of(&run[0])).or_default().extend_from_slice(run);
        }

        let mut brief = Vec::new();
        for (stream, executions) in by_stream {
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
        let mut windows = shared_stream::separate(ExecutionWindow::of(executions), &self.cuts);
        // Two loops with one model at one rate have nothing else that tells which was which.
        let has_carried = |it: &ExecutionWindow| it.executions.first().map(|first| first.start_ns) == self.carried_ns;
        if let Some(first) = windows.iter().position(has_carried) {
            windows.swap(0, first);
        }
        self.cuts.resize(windows.len(), None);
        for (index, window) in windows.iter().enumerate() {
            let runs = cycles::runs(window, &mut self.cuts[index]);
            let count = window.executions.len();
            let firsts = runs.iter().flat_map(|run| &run.frames).map(|frame| frame.executions.start).rev();
            let carried_from = firsts
                .take(if windows.len() > 1 { CARRIED_SHARED_FRAMES } else { CARRIED_FRAMES })
                .filter(|&first| 2 * first >= count)
                .last();
            let carried_from = if is_last { count } else { carried_from.unwrap_or(count - count / 4) };
            let until_ns = window.executions.get(carried_from).map_or(i64::MAX, |execution| execution.start_ns);
            runs.iter().for_each(|run| parts.add(Origin::Stream { stream, index }, window, run, until_ns));
            if index == 0 {
                self.carried_ns = Some(until_ns);
            }
            if carried_from < count {
                self.push(window.executions[carried_from..].to_vec());
            }
        }
    }
}
