//! A live source's newest frames as they came, so that a span can be saved after the fact.

use std::collections::VecDeque;

use tegralens_protocol::{Frame, Kind, Log};

/// The counts of a frame's `Arc`, its slot here and the allocator's share.
const OVERHEAD_BYTES: usize = 64;

#[derive(Debug, Default)]
struct Queue {
    /// Each with its number of arrival.
    frames: VecDeque<(u64, Frame)>,
    bytes: usize,
    has_evicted: bool,
}

/// Each log has a queue of its own, so that a flood of kernels evicts no reading.
#[derive(Debug)]
pub struct Backlog {
    queues: [Queue; 2],
    budget_bytes: usize,
    arrivals: u64,
    /// The last board frame to have left, which tells whose the frames after it are.
    opening: Option<(u64, Frame)>,
}

impl Backlog {
    /// Each log has a claim to half of the budget, and may take what the other leaves.
    pub fn new(budget_bytes: usize) -> Self {
        Self { queues: Default::default(), budget_bytes, arrivals: 0, opening: None }
    }

    /// Takes the next frame.
    pub fn push(&mut self, frame: Frame) {
        let cost_bytes = |frame: &Frame| frame.as_bytes().len() + OVERHEAD_BYTES;
        let queue = &mut self.queues[frame.log() as usize];
        queue.bytes += cost_bytes(&frame);
        queue.frames.push_back((self.arrivals, frame));
        self.arrivals += 1;
        let mut room_bytes = self.budget_bytes - self.queues[Log::Activity as usize].bytes.min(self.budget_bytes / 2);
        for queue in &mut self.queues {
            while queue.bytes > room_bytes
                && let Some(oldest) = queue.frames.pop_front()
            {
                queue.bytes -= cost_bytes(&oldest.1);
                queue.has_evicted = true;
                self.opening = Some(oldest).filter(|(_, frame)| frame.kind() == Kind::BOARD).or(self.opening.take());
            }
            room_bytes = self.budget_bytes - queue.bytes;
        }
    }

    /// Up to `count` frames from the number `from` on, in the order of their arrival, each with its number.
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

    /// Whether any frame of a log has had to go.
    pub fn has_evicted(&self, log: Log) -> bool {
        self.queues[log as usize].has_evicted
    }

    /// How many frames have come.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }
}
