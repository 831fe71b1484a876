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

/// All programs are learnt anew when this many have ended, or when there are this many more names. Each name's
/// statistics take some 10 KiB.
const MAX_ENDED_PROGRAMS: usize = 16;
const MAX_ENDED_NAMES: usize = 512;
const MAX_NAMES: usize = 2048;

/// Keeps a store from [`Store::for_following`] and its backlog short.
#[derive(Debug)]
pub struct Retention {
    backlog_ns: i64,
    /// How many wire frames had come by some times, the oldest first.
    marks: VecDeque<(i64, u64)>,
    /// What [`crowding`] gave just after programs were last learnt anew.
    renewed_with: [usize; 3],
    /// The time before which nothing is known of programs since then.
    renewed_from_ns: Option<i64>,
}

impl Retention {
    /// The backlog will hold at least what has come within `backlog_length`, as far as its budget goes.
    pub fn new(backlog_length: Duration) -> Self {
        Self {
            backlog_ns: backlog_length.as_nanos() as i64,
            marks: VecDeque::new(),
            renewed_with: [0; 3],
            renewed_from_ns: None,
        }
    }

    /// Returns the time from which an analysis at `now_ns` can find all that has happened.
    pub fn remembers_from_ns(&self, now_ns: i64) -> i64 {
        self.renewed_from_ns.unwrap_or(i64::MIN).max(now_ns - REMEMBERED_NS)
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
        let (counts, limits) = (crowding(store), [MAX_ENDED_PROGRAMS, MAX_ENDED_NAMES, MAX_NAMES]);
        if (0..3).any(|index| counts[index] >= self.renewed_with[index] + patience * limits[index]) {
            self.renewed_from_ns =
                Some(now_ns - self.backlog_ns).max(backlog.whole_from_ns().map(|it| store.boot_ns() + it as i64));
            store.renew_activity(backlog.frames());
            self.renewed_with = crowding(store);
        }
    }
}

/// Counts the programs that have ended, their names, and all names.
fn crowding(store: &Store) -> [usize; 3] {
    let (programs, totals) = (store.activity().programs(), store.activity().totals());
    let ended_names = totals.iter().filter(|totals| !programs[totals.program].is_running).count();
    [programs.iter().filter(|program| !program.is_running).count(), ended_names, totals.len()]
}
