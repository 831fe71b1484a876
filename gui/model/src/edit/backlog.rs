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
    has_evicted: bool,
}

fn cost_bytes(frame: &Frame) -> usize {
    frame.as_bytes().len() + OVERHEAD_BYTES
}

impl Queue {
    /// Returns whether there was one. A `Board` wire frame moves to `opening`.
    fn evict_oldest(&mut self, opening: &mut Option<(u64, Frame)>) -> bool {
        let Some(oldest) = self.frames.pop_front() else { return false };
        self.bytes -= cost_bytes(&oldest.1);
        self.has_evicted = true;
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

    /// Whether any wire frame of a log has been evicted.
    pub fn has_evicted(&self, log: Log) -> bool {
        self.queues[log as usize].has_evicted
    }

    /// The time on the board's clock from which it has all, if it has evicted any. A segment that has lost its start
    /// cannot be read.
    pub fn whole_from_ns(&self) -> Option<u64> {
        let oldest = self.queues.iter().filter(|queue| queue.has_evicted).filter_map(|queue| queue.frames.front());
        oldest.map(|(_, frame)| frame.time_ns() + LEAD_IN_NS).max()
    }

    /// How many wire frames have come.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }
}
