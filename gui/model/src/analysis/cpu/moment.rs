//! What one thread did at one moment.

use std::ops::RangeInclusive;

use tegralens_common::text::printable;
use tegralens_protocol::{Blocker, Language, Rival, ThreadState};

use super::thread_time::DecodedBatches;
use crate::analysis::cpu_cause::Location;
use crate::store::CpuLog;

/// A thread's state at a moment, and where it was.
#[derive(Clone, Debug)]
pub struct ThreadMoment {
    /// Its state.
    pub state: ThreadState,
    /// For how long it was in that, as far as the seconds around the moment tell.
    pub span_ns: RangeInclusive<i64>,
    /// A sentence on what it waited for, safe to print.
    pub reason: Option<String>,
    /// The sample of that moment, the innermost call first. It is Python's if there is one.
    pub calls: Vec<Location>,
}

impl ThreadMoment {
    /// Returns `None` if the thread was not sampled then.
    pub fn of(log: &CpuLog, thread: u32, time_ns: i64) -> Option<Self> {
        const REACH_NS: i64 = 10_000_000_000;

        let mut spans = Vec::<(RangeInclusive<i64>, usize)>::new();
        log.for_each_state(thread, &(time_ns - REACH_NS..=time_ns + REACH_NS), false, |span_ns, times_ns| {
            let state = times_ns.iter().position(|&time_ns| time_ns > 0);
            // A state that lasts over the end of a batch comes in two parts.
            match spans.last_mut().filter(|(last, it)| Some(*it) == state && span_ns.start() - last.end() < 10_000) {
                Some((last, _)) => *last = *last.start()..=*span_ns.end(),
                None => spans.extend(state.map(|state| (span_ns, state))),
            }
        });
        let (span_ns, state) = spans.into_iter().find(|(span_ns, _)| span_ns.contains(&time_ns))?;
        let state = [ThreadState::Running, ThreadState::Waiting, ThreadState::Asleep][state];

        let (mut batches, moment_ns) = (DecodedBatches::default(), [time_ns..=time_ns + 1]);
        batches.move_to(log, &moment_ns[0]);
        let time = batches.time_of(thread, &moment_ns);
        let stack = [Language::Python, Language::Native].iter().find_map(|&it| time.stacks(it, state).next());
        let of_rival = time.rivals.first().map(|(rival, _)| match rival {
            Rival::Process { pid, name } => printable(&format!("{name} ({pid}) had the core.")),
            Rival::Thread { id, .. } => format!("Its own {} had the core.", log.thread_label(*id)),
            Rival::Unseen => "The core was idle, or ran a process outside its container.".to_owned(),
        });
        let of_blocker = stack.and_then(|stack| stack.blocker).and_then(|blocker| {
            Some(match blocker {
                Blocker::Lock => "It waited for a lock or a condition.".to_owned(),
                Blocker::Gil { holder: 0 } => "It waited for the GIL.".to_owned(),
                Blocker::Gil { holder } => format!("It waited for the GIL, which {} held.", log.thread_label(holder)),
                Blocker::Io => "It waited for a file, a pipe or a socket.".to_owned(),
                Blocker::Driver => "It waited in a device's driver.".to_owned(),
                Blocker::PageFault => "It waited for a page from disk or swap.".to_owned(),
                Blocker::Timer | Blocker::Other => return None,
            })
        });
        let calls = stack.iter().flat_map(|stack| &stack.calls).map(|&(function, line)| Location::of(function, line));
        Some(Self { state, span_ns, reason: of_rival.or(of_blocker), calls: calls.collect() })
    }
}
