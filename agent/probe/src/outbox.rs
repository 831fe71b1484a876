//! The bounded queue between CUPTI's callbacks and the socket.

use std::collections::VecDeque;

use tegralens_protocol::{ActivityEncoder, Frame};

/// Two seconds of the fastest launch storm, and half a minute of ResNet-50.
const MAX_QUEUED_BYTES: usize = 4 << 20;

/// A frame, and how many operations would be lost with it.
pub(crate) struct Parcel {
    pub(crate) frame: Frame,
    pub(crate) operations: u64,
}

#[derive(Default)]
pub(crate) struct Outbox {
    pub(crate) encoder: ActivityEncoder,
    queue: VecDeque<Parcel>,
    queued_bytes: usize,
}

impl Outbox {
    /// Turns what the encoder holds into a queued frame. If there is no room, it is counted in the next one.
    pub(crate) fn seal(&mut self, now_ns: u64) {
        let operations = self.encoder.pending_operations();
        match self.encoder.finish(now_ns) {
            Ok(None) => {}
            Ok(Some(frame)) if self.queued_bytes + frame.as_bytes().len() <= MAX_QUEUED_BYTES => {
                self.queued_bytes += frame.as_bytes().len();
                self.queue.push_back(Parcel { frame, operations });
            }
            _ => self.restart_segment(operations),
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Parcel> {
        let parcel = self.queue.pop_front()?;
        self.queued_bytes -= parcel.frame.as_bytes().len();
        Some(parcel)
    }

    /// Counts as lost all that waits and `also_lost` more, so that the next frame suits a new connection.
    pub(crate) fn abandon(&mut self, also_lost: u64) {
        let queued: u64 = self.queue.drain(..).map(|parcel| parcel.operations).sum();
        self.queued_bytes = 0;
        self.restart_segment(queued + self.encoder.pending_operations() + also_lost);
    }

    /// Later frames would refer to what a lost one defined.
    fn restart_segment(&mut self, lost: u64) {
        self.encoder = ActivityEncoder::default();
        self.encoder.count_lost(lost);
    }
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::{Decoder, Message, Operation, Queue, Work};

    use super::*;

    #[test]
    fn a_stalled_agent_costs_bounded_memory_and_every_loss_is_counted() {
        let mut outbox = Outbox::default();
        let mut pushed = 0_u64;
        let mut push_batch = |outbox: &mut Outbox| {
            for _ in 0..4000 {
                pushed += 1;
                let noise =
                    pushed.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32).wrapping_mul(0x2545_f491_4f6c_dd1d);
                let operation = Operation { queue: Queue::default(), graph: 0, work: Work::Memset { bytes: noise } };
                outbox.encoder.push(&operation, 1 + (noise >> 8), (1 << 58) + (noise >> 9), 0);
                if outbox.encoder.is_full() {
                    outbox.seal(1);
                }
            }
            outbox.seal(1);
        };
        for _ in 0..70 {
            push_batch(&mut outbox);
            assert!(outbox.queued_bytes <= MAX_QUEUED_BYTES);
        }

        let mut decoder = Decoder::default();
        let (mut arrived, mut lost) = (0, 0);
        for _ in 0..2 {
            while let Some(parcel) = outbox.pop() {
                let Message::Activity(batch) = decoder.decode(&parcel.frame).unwrap().message else { panic!() };
                arrived += batch.spans.len() as u64;
                lost += batch.lost;
            }
            push_batch(&mut outbox);
        }
        assert!(lost > 0);
        assert_eq!(arrived + lost, 71 * 4000);
    }
}
