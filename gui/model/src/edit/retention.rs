//! Decides what a view that follows a board without end forgets, and when.

use std::collections::VecDeque;
use std::time::Duration;

use super::backlog::Backlog;
use crate::analysis::Analysis;
use crate::store::Store;

const SECOND_NS: i64 = 1_000_000_000;

/// What is usual for a loop is learnt from this much of its past.
pub const REMEMBERED_NS: i64 = 600 * SECOND_NS;

/// While a rival has the GPU, the time before it is kept for this long at most, to compare with.
const LONGEST_REMEMBERED_NS: i64 = 3600 * SECOND_NS;

const PERIOD_NS: i64 = 10 * SECOND_NS;

/// With this many programs that have ended, or this many names, all programs are learnt anew.
const MAX_ENDED_PROGRAMS: usize = 16;
const MAX_NAMES: usize = 16_384;

/// Keeps a store from [`Store::for_following`] and its backlog short.
#[derive(Debug)]
pub struct Retention {
    backlog_ns: i64,
    /// How many wire frames had come by some times, the oldest first.
    marks: VecDeque<(i64, u64)>,
    /// How many programs had ended and how many names there were, just after programs were last learnt anew.
    renewed_with: (usize, usize),
}

impl Retention {
    /// The backlog will hold at least what has come within `backlog_length`, as far as its budget goes.
    pub fn new(backlog_length: Duration) -> Self {
        Self { backlog_ns: backlog_length.as_nanos() as i64, marks: VecDeque::new(), renewed_with: (0, 0) }
    }

    /// Forgets what is old. `analysis` is the newest of that store, so nothing goes that it has not seen.
    pub fn apply(&mut self, store: &mut Store, backlog: &mut Backlog, analysis: &Analysis) {
        let now_ns = *analysis.span_ns().end();
        if store.span_ns().is_none() || self.marks.back().is_some_and(|(last_ns, _)| now_ns - last_ns < PERIOD_NS) {
            return;
        }
        self.marks.push_back((now_ns, backlog.arrivals()));
        while let Some((_, number)) = self.marks.pop_front_if(|(time_ns, _)| now_ns - *time_ns >= self.backlog_ns) {
            backlog.evict_before(number);
        }

        let disturbed_ns = analysis.disturbed_since_ns();
        store.forget_before((disturbed_ns.unwrap_or(now_ns) - REMEMBERED_NS).max(now_ns - LONGEST_REMEMBERED_NS));
        // A loop that is learnt anew in the midst of a freeze or of contention would look well, so that is put off.
        let patience = if disturbed_ns.is_some() { 3 } else { 1 };
        let (ended, names) = crowding(store);
        let (ended_before, names_before) = self.renewed_with;
        if ended >= ended_before + patience * MAX_ENDED_PROGRAMS || names >= names_before + patience * MAX_NAMES {
            store.renew_activity(backlog.frames());
            self.renewed_with = crowding(store);
        }
    }
}

fn crowding(store: &Store) -> (usize, usize) {
    let activity = store.activity();
    (activity.programs().iter().filter(|program| !program.is_running).count(), activity.totals().len())
}
