//! Holds a client to a rate, and lets it catch up after a pause.

use std::time::Duration;

/// What a probe queues for a stalled agent passes within this time.
const BURST_NS: u64 = 2_000_000_000;

/// Each action costs some time, and a client may spend time as fast as it passes.
#[derive(Default)]
pub(super) struct RateLimiter {
    spent_until_ns: u64,
}

impl RateLimiter {
    /// Charges for an action, and returns how long to wait before the next.
    pub(super) fn spend(&mut self, cost_ns: u64, now_ns: u64) -> Duration {
        self.spent_until_ns = self.spent_until_ns.max(now_ns).saturating_add(cost_ns);
        Duration::from_nanos(self.spent_until_ns.saturating_sub(now_ns + BURST_NS))
    }

    /// Whether the client is less than `burst_ns` ahead of its rate. This is for actions that are refused instead of
    /// delayed.
    pub(super) fn has_room(&self, burst_ns: u64, now_ns: u64) -> bool {
        self.spent_until_ns <= now_ns + burst_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_its_burst_and_then_the_rate() {
        let (mut rate_limiter, mut now_ns) = (RateLimiter::default(), 0);
        for _ in 0..1000 {
            now_ns += rate_limiter.spend(10_000_000, now_ns).as_nanos() as u64;
        }
        assert_eq!(now_ns, 10_000_000_000 - BURST_NS);
        assert!(rate_limiter.has_room(BURST_NS, now_ns) && !rate_limiter.has_room(BURST_NS - 1, now_ns));
    }
}
