//! Finds what a thread waited for, and who had it: a core, the GIL or a lock.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tegralens_common::text::printable;
use tegralens_protocol::{Blocker, Language, Rival, ThreadState};

use super::case::{Case, length_ns};
use super::culprit_function::{LEAST_SAMPLED_NS, OwnAndUsual, to_name};
use super::thread_time::WeightedStack;
use crate::analysis::cpu_cause::{CpuCause, CpuCauseKind, Holder};
use crate::analysis::units::SECOND_NS;

impl<'a> Case<'a> {
    pub(super) fn name_blocker(&self, cause: &mut CpuCause, times: &OwnAndUsual<'a>) {
        let kind_of = |stack: &WeightedStack<'_>| match stack.blocker {
            Some(Blocker::Gil { .. }) => CpuCauseKind::Gil,
            Some(Blocker::Lock) => CpuCauseKind::Lock,
            Some(Blocker::Io | Blocker::Driver) => CpuCauseKind::Io,
            Some(Blocker::PageFault) => CpuCauseKind::PageFault,
            Some(Blocker::Timer | Blocker::Other) | None => CpuCauseKind::Asleep,
        };
        let has_native = times.own.stacks(Language::Native, ThreadState::Asleep).next().is_some();
        let language = if has_native { Language::Native } else { Language::Python };
        for kind in [CpuCauseKind::Gil, CpuCauseKind::Lock, CpuCauseKind::Io, CpuCauseKind::PageFault] {
            let (own_ns, usual_ns) = times.times_where(language, ThreadState::Asleep, |stack| kind_of(stack) == kind);
            if own_ns - usual_ns > times.extra_ns(ThreadState::Asleep) / 2.0 {
                (cause.kind, cause.time_ns, cause.usual_ns) = (kind, own_ns as i64, usual_ns as i64);
            }
        }
        if cause.kind == CpuCauseKind::Gil {
            let holders = times.own.stacks(language, ThreadState::Asleep).filter_map(|stack| match stack.blocker {
                Some(Blocker::Gil { holder: holder @ 1.. }) => Some((holder, stack.time_ns)),
                _ => None,
            });
            cause.holder = with_most(holders, cause.time_ns as f64 / 2.0).map(|thread| self.holding_thread(thread));
        } else if cause.kind == CpuCauseKind::Lock {
            cause.holder = self.busy_meanwhile(cause).map(|thread| self.holding_thread(thread));
        }
    }

    /// The one other thread that ran for most of a wait, and that mostly does not run.
    fn busy_meanwhile(&self, cause: &CpuCause) -> Option<u32> {
        let is_busy = |thread: &u32| {
            let running_ns_in = |span_ns: &RangeInclusive<i64>| {
                let mut running_ns = 0;
                self.program.cpu.for_each_state(*thread, span_ns, false, |part_ns, times_ns| {
                    let within_ns = part_ns.end().min(span_ns.end()) - part_ns.start().max(span_ns.start());
                    running_ns += within_ns.min(times_ns[ThreadState::Running as usize]);
                });
                running_ns as f64
            };
            let (own_ns, all_ns) = (running_ns_in(&self.own_ns), running_ns_in(&self.around_ns));
            let usual_share = (all_ns - own_ns) / (length_ns(&self.around_ns) - length_ns(&self.own_ns)).max(1.0);
            own_ns - usual_share * length_ns(&self.own_ns) >= (cause.time_ns - cause.usual_ns) as f64 / 2.0
        };
        let mut busy = self.batches.thread_ids().into_iter().filter(|&it| it != cause.thread).filter(is_busy);
        busy.next().filter(|_| busy.next().is_none())
    }

    /// Another thread of the program, with the function that it ran for most of the delay.
    fn holding_thread(&self, thread: u32) -> Holder {
        let own = self.batches.time_of(thread, std::slice::from_ref(&self.own_ns));
        let times = OwnAndUsual { own, usual: Default::default(), usual_frames: 1.0 };
        let states = [ThreadState::Running, ThreadState::Asleep];
        let state = states[usize::from(times.own.state_ns(states[0]) < LEAST_SAMPLED_NS)];
        let named = |language| {
            let chain = times.suspects(language, state, times.own.state_ns(state));
            to_name(&chain).map(|index| chain[index].location())
        };
        let label = self.program.cpu.thread_label(thread);
        let name = if label.starts_with("thread ") { label } else { format!("thread {label}") };
        Holder {
            pid: None,
            thread: Some(thread),
            name,
            function: named(Language::Python).or_else(|| named(Language::Native)),
        }
    }

    /// Names who had the core. Returns a doubt if that is not known.
    pub(super) fn name_rival(&self, cause: &mut CpuCause, times: &OwnAndUsual<'a>) -> Option<String> {
        // A build starts many processes of one name.
        let merged = |rival: &Rival| match rival {
            Rival::Process { name, .. } if !name.is_empty() => Rival::Process { pid: 0, name: name.clone() },
            other => other.clone(),
        };
        let rivals = || times.own.rivals.iter().copied();
        let most = with_most(rivals().map(|(rival, time_ns)| (merged(rival), time_ns)), cause.time_ns as f64 / 2.0);
        match rivals().map(|(rival, _)| rival).find(|rival| Some(merged(rival)) == most) {
            Some(Rival::Process { pid, name }) => {
                cause.holder = Some(Holder { pid: Some(*pid), thread: None, name: name.clone(), function: None });
                None
            }
            Some(Rival::Thread { id, .. }) => {
                cause.holder = Some(self.holding_thread(*id));
                None
            }
            Some(Rival::Unseen) => Some(format!(
                "The core was idle, as under a CPU quota, or ran a process outside its container.{}",
                self.busiest_other_process(cause)
            )),
            None if times.own.rivals.is_empty() => {
                Some(format!("Who had the core was not seen.{}", self.busiest_other_process(cause)))
            }
            None => Some("No one process had the core for most of that time.".to_owned()),
        }
    }

    /// A sentence with a space before it, if the table of processes has one that ran for long enough in that second.
    fn busiest_other_process(&self, cause: &CpuCause) -> String {
        let Case { evidence, program, .. } = self;
        let read_ns = *self.own_ns.start()..=self.own_ns.end() + SECOND_NS;
        let others = evidence.processes.iter().filter(|process| Some(process.last.pid) != program.pid);
        let loads =
            others.filter_map(|process| Some((process, process.load_permille.extreme_readings(&read_ns)?[1].1)));
        let least_permille = (cause.time_ns as f64 / 2e6).min(500.0);
        let busiest =
            loads.filter(|(_, permille)| *permille >= least_permille).max_by(|one, other| one.1.total_cmp(&other.1));
        busiest.map_or_else(String::new, |(process, permille)| {
            let (name, pid) = (printable(&process.last.name), process.last.pid);
            format!(
                " The busiest other process in that second was {name} ({pid}), with {:.0}% of a core.",
                permille / 10.0
            )
        })
    }
}

/// Sums times by their key, and returns the key that has more than `least_ns`.
fn with_most<K: Ord>(times: impl Iterator<Item = (K, f64)>, least_ns: f64) -> Option<K> {
    let mut sums = BTreeMap::<K, f64>::new();
    times.for_each(|(key, time_ns)| *sums.entry(key).or_default() += time_ns);
    let most = sums.into_iter().max_by(|one, other| one.1.total_cmp(&other.1));
    most.filter(|(_, sum_ns)| *sum_ns > least_ns).map(|(key, _)| key)
}
