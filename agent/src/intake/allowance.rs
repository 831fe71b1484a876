//! Holds a client to a rate, and lets it catch up after a pause.

use std::time::Duration;

/// What a probe queues for a stalled agent passes within this.
const BURST_NS: u64 = 2_000_000_000;

/// Each thing costs some time, and a client may spend it as fast as it passes.
#[derive(Default)]
pub(super) struct Allowance {
    spent_until_ns: u64,
}

impl Allowance {
    /// Gives how long to wait before the next thing.
    pub(super) fn spend(&mut self, cost_ns: u64, now_ns: u64) -> Duration {
        self.spent_until_ns = self.spent_until_ns.max(now_ns).saturating_add(cost_ns);
        Duration::from_nanos(self.spent_until_ns.saturating_sub(now_ns + BURST_NS))
    }

    /// For what is refused, and not waited with: whether the client is less than `burst_ns` ahead of its rate.
    pub(super) fn has_room(&self, burst_ns: u64, now_ns: u64) -> bool {
        self.spent_until_ns <= now_ns + burst_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_its_burst_and_then_the_rate() {
        let (mut allowance, mut now_ns) = (Allowance::default(), 0);
        for _ in 0..1000 {
            now_ns += allowance.spend(10_000_000, now_ns).as_nanos() as u64;
        }
        assert_eq!(now_ns, 10_000_000_000 - BURST_NS);
        assert!(allowance.has_room(BURST_NS, now_ns) && !allowance.has_room(BURST_NS - 1, now_ns));
    }
}
