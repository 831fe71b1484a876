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

    /// For what is refused, and not waited with.
    pub(super) fn try_spend(&mut self, cost_ns: u64, now_ns: u64) -> bool {
        let is_allowed = self.spent_until_ns <= now_ns + BURST_NS;
        if is_allowed {
            self.spend(cost_ns, now_ns);
        }
        is_allowed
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
        assert_eq!((0..9).filter(|_| allowance.try_spend(1, now_ns)).count(), 1);
    }
}
