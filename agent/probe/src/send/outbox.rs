//! The bounded queues between the encoder and the sockets.

use std::collections::VecDeque;

use tegralens_protocol::{ActivityEncoder, Frame, Log, Position};

/// This is two seconds of the fastest launch storm, and half a minute of ResNet-50.
const MAX_QUEUED_BYTES: usize = 4 << 20;

/// This is half an hour of the mode `memory`.
const MAX_QUEUED_FRAMES: usize = 2048;

/// Who gets the wire frames. Each route has its own queue, so a stalled agent takes nothing from `run`'s summary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    Agent,
    Run,
}

/// A wire frame, and how many operations would be lost with it.
pub(crate) struct QueuedFrame {
    pub(crate) frame: Frame,
    pub(crate) operations: u64,
}

/// Ends the encoder's wire frame. The envelope's tally says how many operations it stands for, so that an agent that
/// has no room for this program can count them without decoding anything.
fn finish(encoder: &mut ActivityEncoder, now_ns: u64) -> Option<Frame> {
    let position = Position { sequence: 1, tally: encoder.pending_operations() };
    Some(encoder.finish(now_ns).ok()??.stamped(Log::Activity, 0, position))
}

#[derive(Default)]
struct RouteQueue {
    is_open: bool,
    /// Whether the route has had all of the present segment. If not, later wire frames would refer to what a lost one
    /// defined.
    is_in_step: bool,
    queue: VecDeque<QueuedFrame>,
    queued_bytes: usize,
    /// Operations that the route has lost, and whose count it has not been sent yet.
    lost: u64,
}

impl RouteQueue {
    fn offer(&mut self, frame: &Frame, operations: u64) -> bool {
        let bytes = self.queued_bytes + frame.as_bytes().len();
        let has_room = self.is_open && bytes <= MAX_QUEUED_BYTES && self.queue.len() < MAX_QUEUED_FRAMES;
        if has_room {
            self.queued_bytes = bytes;
            self.queue.push_back(QueuedFrame { frame: frame.clone(), operations });
        }
        has_room
    }

    fn waits_for_segment(&self) -> bool {
        self.is_open && !self.is_in_step && self.queued_bytes <= MAX_QUEUED_BYTES / 2
    }

    /// Queues the count of lost operations. That takes a segment of its own, so it is done only while the route is out
    /// of step.
    fn queue_loss_count(&mut self, now_ns: u64) {
        let mut encoder = ActivityEncoder::default();
        encoder.count_lost(self.lost);
        if finish(&mut encoder, now_ns).is_some_and(|frame| self.offer(&frame, self.lost)) {
            self.lost = 0;
        }
    }
}

/// Whatever holds the outbox and fills its encoder.
pub(crate) trait OutboxOwner {
    fn outbox(&mut self) -> &mut Outbox;

    /// Turns all that has been collected into a wire frame.
    fn seal(&mut self);
}

#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) encoder: ActivityEncoder,
    route_queues: [RouteQueue; 2],
}

impl Outbox {
    /// Turns what the encoder holds into a wire frame, and queues it or counts it as lost.
    pub(crate) fn seal(&mut self, now_ns: u64) {
        let operations = self.encoder.pending_operations();
        let labels = self.encoder.finish_labels(now_ns).ok().flatten();
        let labels = labels.map(|labels| labels.stamped(Log::Activity, 0, Position { sequence: 1, tally: 0 }));
        let frame = finish(&mut self.encoder, now_ns);
        for route_queue in &mut self.route_queues {
            if route_queue.waits_for_segment() {
                route_queue.queue_loss_count(now_ns);
            }
            if operations > 0 {
                let may_follow =
                    |frame: &&Frame| route_queue.is_in_step || frame.starts_segment() && route_queue.lost == 0;
                route_queue.is_in_step = frame.as_ref().filter(may_follow).is_some_and(|frame| {
                    labels.iter().all(|labels| route_queue.offer(labels, 0)) && route_queue.offer(frame, operations)
                });
                route_queue.lost += if route_queue.is_in_step { 0 } else { operations };
            }
        }
        if self.route_queues.iter().any(RouteQueue::waits_for_segment) {
            self.encoder = ActivityEncoder::default();
        }
    }

    /// Queues a wire frame that stands alone and will be repeated. Returns whether each open route had room.
    pub(crate) fn post(&mut self, frame: &Frame) -> bool {
        self.route_queues.each_mut().map(|route_queue| !route_queue.is_open || route_queue.offer(frame, 0)) == [true; 2]
    }

    pub(crate) fn pop(&mut self, route: Route) -> Option<QueuedFrame> {
        let route_queue = &mut self.route_queues[route as usize];
        let queued = route_queue.queue.pop_front()?;
        route_queue.queued_bytes -= queued.frame.as_bytes().len();
        Some(queued)
    }

    /// Opens a route, which takes wire frames from the segment that the next [`seal`](Self::seal) begins.
    pub(crate) fn open(&mut self, route: Route) {
        self.route_queues[route as usize].is_open = true;
    }

    /// Closes a route, and counts as lost all that waits in it and `also_lost` more.
    pub(crate) fn close(&mut self, route: Route, also_lost: u64) {
        let route_queue = &mut self.route_queues[route as usize];
        let queued: u64 = route_queue.queue.iter().map(|queued| queued.operations).sum();
        *route_queue = RouteQueue { lost: route_queue.lost + queued + also_lost, ..RouteQueue::default() };
    }
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::{Decoder, Message, Operation, Queue, Work};

    use super::*;

    /// How many operations the route's wire frames hold, and how many they say were lost.
    fn drain(outbox: &mut Outbox, route: Route, decoder: &mut Decoder) -> [u64; 2] {
        std::iter::from_fn(|| outbox.pop(route)).fold([0, 0], |[arrived, lost], queued| {
            assert_eq!(queued.frame.position().unwrap().tally, queued.operations);
            let as_agent_has_it = queued.frame.stamped(Log::Activity, 1, Position::default());
            let Message::Activity(batch) = decoder.decode(&as_agent_has_it).unwrap().message else { panic!() };
            [arrived + batch.spans.len() as u64, lost + batch.lost]
        })
    }

    #[test]
    fn a_stalled_agent_costs_bounded_memory_and_none_of_runs_frames_and_every_loss_is_counted() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut outbox = Outbox::default();
        let [mut to_agent, mut to_run]: [Decoder; 2] = Default::default();
        let mut accounted = [0, 0];
        outbox.open(Route::Run);
        for batch in 0..100 {
            match batch {
                2 | 95 => outbox.open(Route::Agent),
                93 => outbox.close(Route::Agent, 0),
                _ => {}
            }
            for _ in 0..4000 {
                let work = Work::Memset { bytes: random.u64(..) };
                let operation = Operation { queue: Queue::default(), graph: 0, work };
                outbox.encoder.push(&operation, random.u64(1..1 << 56), random.u64(1 << 57..1 << 58), 0);
                if outbox.encoder.is_full() {
                    outbox.seal(1);
                }
            }
            outbox.seal(1);
            assert!(outbox.route_queues[Route::Agent as usize].queued_bytes <= MAX_QUEUED_BYTES);
            assert_eq!(drain(&mut outbox, Route::Run, &mut to_run), [4000, 0]);
            if batch == 80 || batch > 90 {
                let counts = drain(&mut outbox, Route::Agent, &mut to_agent);
                accounted = [accounted[0] + counts[0], accounted[1] + counts[1]];
            }
        }
        assert!(accounted[1] > 10 * 4000);
        assert_eq!(accounted[0] + accounted[1], 100 * 4000);
    }
}
