//! Helpers for what a sensor does less often than it is read.

pub(crate) const MILLISECOND_NS: u64 = 1_000_000;
pub(crate) const SECOND_NS: u64 = 1000 * MILLISECOND_NS;

/// Says once in each period that something is due.
pub(crate) struct Interval {
    period_ns: u64,
    due_ns: u64,
}

impl Interval {
    pub(crate) fn new(period_ns: u64) -> Self {
        Self { period_ns, due_ns: 0 }
    }

    pub(crate) fn is_due(&mut self, now_ns: u64) -> bool {
        // Ticks jitter, so one that is a little early counts.
        let is_due = now_ns + self.period_ns / 4 >= self.due_ns;
        if is_due {
            self.due_ns = self.due_ns.max(now_ns) + self.period_ns;
        }
        is_due
    }
}

/// The outcome of a search for files, made again now and then: drivers load late, and devices come and go.
pub(crate) struct CachedSearch<T> {
    found: Option<(u64, T)>,
}

impl<T> CachedSearch<T> {
    const LIFETIME_NS: u64 = 5 * SECOND_NS;

    pub(crate) fn new() -> Self {
        Self { found: None }
    }

    pub(crate) fn get(&mut self, now_ns: u64, search: impl FnOnce() -> T) -> &mut T {
        self.found.take_if(|(searched_ns, _)| now_ns.saturating_sub(*searched_ns) >= Self::LIFETIME_NS);
        &mut self.found.get_or_insert_with(|| (now_ns, search())).1
    }
}

/// The last value of each counter, by name.
#[derive(Default)]
pub(crate) struct CounterDeltas {
    before: Vec<(String, i64)>,
    now: Vec<(String, i64)>,
}

impl CounterDeltas {
    /// Starts a round, and forgets the counters that the last one did not have.
    pub(crate) fn next_round(&mut self) {
        self.before = std::mem::take(&mut self.now);
    }

    /// Notes a counter's value, and returns that of the last round.
    pub(crate) fn swap(&mut self, name: &str, value: i64) -> Option<i64> {
        self.now.push((name.to_owned(), value));
        self.before.iter().find(|(known, _)| known == name).map(|(_, before)| *before)
    }

    /// Notes a counter's value, and returns by how much it rose since the last round, unless it is new or was reset.
    pub(crate) fn rise(&mut self, name: &str, value: i64) -> Option<i64> {
        value.checked_sub(self.swap(name, value)?).filter(|&rise| rise >= 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pace_keeps_its_rate_under_fast_ticks_and_misses_no_jittering_one() {
        let count = |times_ms: &mut dyn Iterator<Item = u64>| {
            let mut interval = Interval::new(100 * MILLISECOND_NS);
            times_ms.filter(|time_ms| interval.is_due(time_ms * MILLISECOND_NS)).count()
        };
        assert_eq!(count(&mut (0..9950).step_by(5)), 100);
        assert_eq!(count(&mut (0..100).map(|tick| 100 * tick + tick % 2 * 9)), 100);
    }
}
