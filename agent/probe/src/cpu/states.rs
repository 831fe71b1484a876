//! Divides a thread's time into running, waiting for a core and sleeping.
//!
//! Switch records tell when it was on a core, but not when it woke. Linux's sum of its waits tells how much of the time
//! off a core was a wait, and a wait is always the end of such a time.

use tegralens_protocol::{ThreadState, Timed};

/// More changes between two looks than this are kept as sums.
const MAX_SPANS_PER_LOOK: usize = 8;

/// A thread's arrival on a core, or its leaving.
#[derive(Clone, Copy, Debug)]
pub(super) struct Switch {
    pub(super) time_ns: u64,
    pub(super) core: u32,
    /// The state that begins. Before Linux 4.17, a thread that is preempted seems to fall asleep.
    pub(super) state: ThreadState,
}

/// How long a thread has run and has waited since the last look.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sums {
    pub(super) running_ns: u64,
    pub(super) waiting_ns: u64,
}

pub(super) struct StateLog {
    spans: Vec<Timed<ThreadState>>,
    /// The last change. What follows it is not yet in `spans`.
    open: Switch,
}

fn push(spans: &mut Vec<Timed<ThreadState>>, start_ns: u64, end_ns: u64, state: ThreadState) {
    match spans.last_mut() {
        _ if end_ns <= start_ns => {}
        Some(last) if last.value == state && last.end_ns == start_ns => last.end_ns = end_ns,
        _ => spans.push(Timed { start_ns, end_ns, value: state }),
    }
}

impl StateLog {
    pub(super) fn new(time_ns: u64, state: ThreadState) -> Self {
        Self { spans: Vec::new(), open: Switch { time_ns, core: u32::MAX, state } }
    }

    pub(super) fn state(&self) -> ThreadState {
        self.open.state
    }

    /// When that state began.
    pub(super) fn since_ns(&self) -> u64 {
        self.open.time_ns
    }

    fn close(&mut self, end_ns: u64, state: ThreadState) {
        push(&mut self.spans, self.open.time_ns, end_ns, state);
        self.open.time_ns = self.open.time_ns.max(end_ns);
    }

    /// Takes the switches since the last look. Returns the waits, each with the core that was waited for.
    pub(super) fn take_switches(&mut self, switches: &[Switch], waiting_ns: u64) -> Vec<Timed<u32>> {
        let befores = || std::iter::once(&self.open).chain(switches).zip(switches);
        let off_core_ns = |state| -> u64 {
            let ended = befores().filter(|(before, next)| before.state == state && next.state == ThreadState::Running);
            ended.map(|(before, next)| next.time_ns.saturating_sub(before.time_ns)).sum()
        };
        let after_sleeps_ns = waiting_ns.saturating_sub(off_core_ns(ThreadState::Waiting));
        let share_of_sleeps = (after_sleeps_ns as f64 / off_core_ns(ThreadState::Asleep).max(1) as f64).min(1.0);

        let (mut waits, first_new) = (Vec::new(), self.spans.len());
        for next in switches {
            let (before, end_ns) = (self.open, next.time_ns.max(self.open.time_ns));
            if next.state != ThreadState::Running {
                self.close(end_ns, ThreadState::Running);
            } else {
                let is_preempted = before.state == ThreadState::Waiting;
                let share = if is_preempted { 1.0 } else { share_of_sleeps };
                let start_ns = end_ns - ((end_ns - before.time_ns) as f64 * share) as u64;
                self.close(start_ns, ThreadState::Asleep);
                self.close(end_ns, ThreadState::Waiting);
                waits.push(Timed { start_ns, end_ns, value: if is_preempted { before.core } else { next.core } });
            }
            self.open = Switch { time_ns: end_ns, ..*next };
        }
        if self.spans.len() > first_new + MAX_SPANS_PER_LOOK {
            let new = self.spans.split_off(first_new);
            self.spans.extend(coarsened(&new, 2_000_000));
        }
        waits
    }

    /// Takes the sums of a thread that has run since `last_look_ns`, where its switches are not known.
    pub(super) fn take_sums(&mut self, sums: Sums, is_ready: bool, [last_look_ns, now_ns]: [u64; 2]) {
        let open_ns = now_ns.saturating_sub(self.open.time_ns);
        let running_ns = sums.running_ns.min(open_ns);
        let waiting_ns = sums.waiting_ns.min(open_ns - running_ns);
        let rest_ns = open_ns - running_ns - waiting_ns;
        let was_asleep = self.open.state == ThreadState::Asleep;
        if was_asleep {
            self.close(self.open.time_ns + rest_ns, ThreadState::Asleep);
        }
        self.close(self.open.time_ns + waiting_ns, ThreadState::Waiting);
        self.close(self.open.time_ns + running_ns, ThreadState::Running);
        // The time since the last look may be a wait that has not ended, so it stays open.
        self.close(if is_ready { last_look_ns } else { now_ns }, ThreadState::Asleep);
        self.open.state = if is_ready { ThreadState::Running } else { ThreadState::Asleep };
    }

    /// Notes that the last state still holds.
    pub(super) fn hold_until(&mut self, time_ns: u64) {
        self.close(time_ns, self.open.state);
    }

    pub(super) fn take_spans(&mut self) -> Vec<Timed<ThreadState>> {
        std::mem::take(&mut self.spans)
    }
}

/// Replaces each run of short spans by at most three that have the same sums.
pub(super) fn coarsened(spans: &[Timed<ThreadState>], window_ns: u64) -> Vec<Timed<ThreadState>> {
    let (mut result, mut rest) = (Vec::new(), spans);
    while let Some(first) = rest.first() {
        let joins = |pair: &&[Timed<ThreadState>]| {
            pair[0].end_ns == pair[1].start_ns && pair[1].end_ns - first.start_ns <= window_ns
        };
        let group;
        (group, rest) = rest.split_at(1 + rest.windows(2).take_while(joins).count());
        let mut start_ns = first.start_ns;
        for state in [ThreadState::Asleep, ThreadState::Waiting, ThreadState::Running] {
            let sum_ns: u64 = group.iter().filter(|it| it.value == state).map(|it| it.end_ns - it.start_ns).sum();
            push(&mut result, start_ns, start_ns + sum_ns, state);
            start_ns += sum_ns;
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::ThreadState::{Asleep, Running, Waiting};

    use super::*;

    fn spans(log: &mut StateLog) -> Vec<(u64, ThreadState)> {
        let spans = log.take_spans();
        assert!(spans.windows(2).all(|pair| pair[0].end_ns == pair[1].start_ns));
        spans.iter().map(|span| (span.end_ns, span.value)).collect()
    }

    #[test]
    fn a_wait_after_a_sleep_is_its_end_and_a_preemption_is_found_also_on_an_old_kernel() {
        for preempted in [Waiting, Asleep] {
            let mut log = StateLog::new(0, Running);
            let mut look = |switches: &[(u64, u32, ThreadState)], waiting_ns| {
                let switches = switches.iter().map(|&(time_ns, core, state)| Switch { time_ns, core, state });
                let waits = log.take_switches(&Vec::from_iter(switches), waiting_ns);
                Vec::from_iter(waits.iter().map(|wait| (wait.start_ns, wait.end_ns, wait.value)))
            };
            assert_eq!(look(&[(10, 0, Asleep)], 0), []);
            assert_eq!(look(&[(50, 1, Running), (60, 1, preempted)], 30), [(20, 50, 1)]);
            assert_eq!(look(&[(90, 1, Running)], 30), [(60, 90, 1)]);
            log.hold_until(100);
            let expected = [(10, Running), (20, Asleep), (50, Waiting), (60, Running), (90, Waiting), (100, Running)];
            assert_eq!(spans(&mut log), expected);
        }
    }

    #[test]
    fn sums_alone_place_a_wait_that_is_counted_only_when_it_ends() {
        let mut log = StateLog::new(0, Asleep);
        log.take_sums(Sums { running_ns: 3, waiting_ns: 0 }, true, [15, 20]);
        log.take_sums(Sums { running_ns: 1, waiting_ns: 0 }, true, [20, 25]);
        log.take_sums(Sums { running_ns: 2, waiting_ns: 31 }, false, [50, 55]);
        assert_eq!(spans(&mut log), [(17, Asleep), (21, Running), (52, Waiting), (54, Running), (55, Asleep)]);
    }

    #[test]
    fn coarse_spans_keep_each_states_sum_and_the_long_ones_their_place() {
        let (mut random, mut fine, mut end_ns) = (fastrand::Rng::with_seed(3), Vec::new(), 0);
        for index in 0..1000 {
            let start_ns = end_ns;
            end_ns += if index == 500 { 40_000 } else { random.u64(1..100) };
            fine.push(Timed { start_ns, end_ns, value: [Running, Waiting, Asleep][index % 3] });
        }
        let coarse = coarsened(&fine, 2000);
        let sum = |spans: &[Timed<ThreadState>], state| -> u64 {
            spans.iter().filter(|span| span.value == state).map(|span| span.end_ns - span.start_ns).sum()
        };
        assert!([Running, Waiting, Asleep].iter().all(|&state| sum(&fine, state) == sum(&coarse, state)));
        assert!(coarse.len() < 100 && coarse.iter().any(|span| span.start_ns == fine[500].start_ns));
    }
}
