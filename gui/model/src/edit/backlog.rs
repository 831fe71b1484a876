//! Keeps a live source's newest wire frames unchanged, so that a span can be saved after the fact.

use std::collections::VecDeque;

use tegralens_protocol::{Frame, Kind, LEAD_IN_NS, Log};

/// What a wire frame costs besides its bytes: the counts of its `Arc`, its slot in the queue and the allocator's share.
const OVERHEAD_BYTES: usize = 64;

#[derive(Debug, Default)]
struct Queue {
    /// The wire frames, each with its number of arrival.
    frames: VecDeque<(u64, Frame)>,
    bytes: usize,
    /// The time of the newest wire frame that was evicted, on the board's clock.
    evicted_until_ns: Option<u64>,
}

fn cost_bytes(frame: &Frame) -> usize {
    frame.as_bytes().len() + OVERHEAD_BYTES
}

impl Queue {
    /// Returns whether there was one. A `Board` wire frame moves to `opening`.
    fn evict_oldest(&mut self, opening: &mut Option<(u64, Frame)>) -> bool {
        let Some(oldest) = self.frames.pop_front() else { return false };
        self.bytes -= cost_bytes(&oldest.1);
        self.evicted_until_ns = Some(oldest.1.time_ns());
        if oldest.1.kind() == Kind::BOARD {
            *opening = Some(oldest);
        }
        true
    }
}

/// The newest wire frames of a source. Each log has its own queue, so that a flood of kernels evicts no reading.
#[derive(Debug)]
pub struct Backlog {
    queues: [Queue; 2],
    budget_bytes: usize,
    arrivals: u64,
    /// The last `Board` wire frame that was evicted. It tells which run the wire frames after it belong to.
    opening: Option<(u64, Frame)>,
}

impl Backlog {
    /// Makes an empty backlog. Each log is assured half of the budget, and may take what the other leaves.
    pub fn new(budget_bytes: usize) -> Self {
        Self { queues: Default::default(), budget_bytes, arrivals: 0, opening: None }
    }

    /// Adds the next wire frame, and evicts the oldest ones that no longer fit.
    pub fn push(&mut self, frame: Frame) {
        let queue = &mut self.queues[frame.log() as usize];
        queue.bytes += cost_bytes(&frame);
        queue.frames.push_back((self.arrivals, frame));
        self.arrivals += 1;
        let mut room_bytes = self.budget_bytes - self.queues[Log::Activity as usize].bytes.min(self.budget_bytes / 2);
        for queue in &mut self.queues {
            while queue.bytes > room_bytes && queue.evict_oldest(&mut self.opening) {}
            room_bytes = self.budget_bytes - queue.bytes;
        }
    }

    /// Evicts the wire frames that came before the one with this number.
    pub(super) fn evict_before(&mut self, number: u64) {
        for queue in &mut self.queues {
            while queue.frames.front().is_some_and(|(oldest, _)| *oldest < number) {
                queue.evict_oldest(&mut self.opening);
            }
        }
    }

    /// Returns all of its wire frames in the order of their arrival.
    pub fn frames(&self) -> impl Iterator<Item = Frame> + use<> {
        self.read(0, usize::MAX).into_iter().map(|(_, frame)| frame)
    }

    /// Returns up to `count` wire frames from the number `from` on, in the order of their arrival, each with its
    /// number.
    pub fn read(&self, from: u64, count: usize) -> Vec<(u64, Frame)> {
        let opening = self.opening.iter().filter(|(number, _)| *number >= from);
        let from = from.max(self.opening.as_ref().map_or(0, |(number, _)| *number));
        let queued = Log::ALL.into_iter().flat_map(|log| {
            let frames = &self.queues[log as usize].frames;
            frames.range(frames.partition_point(|(number, _)| *number < from)..).take(count)
        });
        let mut frames: Vec<_> = opening.chain(queued).cloned().collect();
        frames.sort_by_key(|(number, _)| *number);
        frames.truncate(count);
        frames
    }

    /// Returns the logs that have lost wire frames which a span from this time on the board's clock would need.
    pub fn logs_cut_after(&self, board_ns: i64) -> Vec<Log> {
        let is_cut = |log: &Log| self.queues[*log as usize].evicted_until_ns.is_some_and(|it| it as i64 >= board_ns);
        Log::ALL.into_iter().filter(is_cut).collect()
    }

    /// The time on the board's clock from which it has all, if it has evicted any. A segment that has lost its start
    /// cannot be read.
    pub fn whole_from_ns(&self) -> Option<u64> {
        self.queues.iter().filter_map(|queue| Some(queue.evicted_until_ns? + LEAD_IN_NS)).max()
    }

    /// How many wire frames have come.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }
}
