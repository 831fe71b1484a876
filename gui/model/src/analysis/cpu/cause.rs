//! Finds what the thread behind a late frame did, by comparing it with the same part of the usual frames around it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tegralens_common::text::{duration, printable};
use tegralens_protocol::{Blocker, Function, Language, Origin, Rival, ThreadState};

use super::culprit_function::{LEAST_SAMPLED_NS, OwnAndUsual, Suspect, to_name, waits_for_gpu};
use super::phrases::{CpuCause, CpuCauseKind, Holder, Location};
use super::thread_time::{DecodedBatches, WeightedStack};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::{Delay, Loop};
use crate::analysis::units::SECOND_NS;

/// A late frame is compared with up to this many usual ones on either side, as far as they lie this near.
const NEIGHBOURS: usize = 20;
const NEAR_NS: i64 = 5 * SECOND_NS;

/// Of a longer delay only the start is looked at.
const LONGEST_NS: i64 = 10 * SECOND_NS;

/// What the samples say of one late frame.
#[derive(Clone, Debug)]
pub(crate) struct CpuVerdict {
    pub(crate) cause: Option<CpuCause>,
    /// A sentence on what the samples cannot tell.
    pub(crate) doubt: Option<String>,
    pub(crate) facts: Vec<(&'static str, String)>,
}

impl CpuVerdict {
    pub(crate) fn unknown(doubt: &str) -> Self {
        Self { cause: None, doubt: Some(doubt.to_owned()), facts: Vec::new() }
    }
}

/// Looks into the delays of one loop. That is quickest in order of time.
pub(crate) struct CauseFinder<'a> {
    evidence: &'a Evidence,
    program: &'a TracedProgram,
    of: &'a Loop,
    batches: DecodedBatches,
}

impl<'a> CauseFinder<'a> {
    /// Returns `None` for a program whose threads were never sampled.
    pub(crate) fn new(evidence: &'a Evidence, of: &'a Loop) -> Option<Self> {
        let program = evidence.program_of(of);
        program.cpu.has_samples().then(|| Self { evidence, program, of, batches: DecodedBatches::default() })
    }

    /// The same part of the frames around a delay that were on time, in order and apart.
    fn usual_spans_ns(&self, delay: &Delay, own_ns: &RangeInclusive<i64>) -> Vec<RangeInclusive<i64>> {
        let (frames, delays) = (&self.of.frames, &self.of.delays);
        let is_on_time = |index: &usize| {
            let later = &delays[delays.partition_point(|other| other.frame + 1 < *index)..];
            later.first().is_none_or(|other| other.frame > *index)
        };
        let indexes = delay.frame.saturating_sub(NEIGHBOURS).max(self.of.startup + 1)
            ..frames.len().min(delay.frame + NEIGHBOURS + 1);
        let (mut spans_ns, mut until_ns) = (Vec::new(), i64::MIN);
        for index in indexes.filter(is_on_time) {
            let (before, frame) = (&frames[index - 1], &frames[index]);
            let (from_ns, to_ns) =
                if delay.is_wait { (before.end_ns, frame.start_ns) } else { (frame.start_ns, frame.end_ns) };
            if from_ns >= own_ns.start() - NEAR_NS && to_ns <= own_ns.end() + NEAR_NS {
                let from_ns = from_ns.max(until_ns);
                until_ns = to_ns.max(from_ns);
                spans_ns.push(from_ns..=until_ns);
            }
        }
        spans_ns
    }

    pub(crate) fn explain(&mut self, delay: &Delay) -> CpuVerdict {
        let start_ns = *delay.span_ns.start();
        let own_ns = start_ns..=(*delay.span_ns.end()).min(start_ns + LONGEST_NS);
        let usual_ns = self.usual_spans_ns(delay, &own_ns);
        let first_ns = usual_ns.first().map_or(start_ns, |first| start_ns.min(*first.start()));
        let around_ns = first_ns..=*usual_ns.last().map_or(own_ns.end(), |last| last.end().max(own_ns.end()));
        self.batches.move_to(&self.program.cpu, &(first_ns - SECOND_NS..=*around_ns.end()));

        let idle_ns = match delay.is_wait {
            true => delay.excess_ns(),
            false => delay.excess_ns() - (self.of.frames[delay.frame].busy_ns as i64 - self.of.usual.busy_ns).max(0),
        };
        let case = Case {
            finder: self,
            needed_ns: idle_ns.min(LONGEST_NS) as f64 / 3.0,
            beat_ns: self.of.period_ns(delay.frame).filter(|_| delay.is_wait),
            own_ns,
            usual_ns,
            around_ns,
        };
        case.verdict()
    }
}

/// One delay, with the batches around it at hand.
struct Case<'a> {
    finder: &'a CauseFinder<'a>,
    own_ns: RangeInclusive<i64>,
    usual_ns: Vec<RangeInclusive<i64>>,
    /// From the first of all those spans to the last.
    around_ns: RangeInclusive<i64>,
    /// How much extra time a cause must have.
    needed_ns: f64,
    /// The period of the loop's beat, if the delay is a wait between two frames.
    beat_ns: Option<f64>,
}

fn length_ns(span_ns: &RangeInclusive<i64>) -> f64 {
    (span_ns.end() - span_ns.start()) as f64
}

impl<'a> Case<'a> {
    /// Returns `None` for a thread that was not sampled for most of the delay.
    fn times_of(&self, thread: u32) -> Option<OwnAndUsual<'a>> {
        let batches = &self.finder.batches;
        let own = batches.time_of(thread, std::slice::from_ref(&self.own_ns));
        // The newest second of a program that runs has not arrived.
        let length = length_ns(&self.own_ns);
        (own.covered_ns() >= (0.8 * length).min((length - 1.5e9).max(0.25e9))).then_some(())?;
        let usual = batches.time_of(thread, &self.usual_ns);
        let all_ns: f64 = self.usual_ns.iter().map(length_ns).sum();
        let share = if all_ns > 0.0 { usual.covered_ns() / all_ns } else { 1.0 };
        Some(OwnAndUsual { own, usual, usual_frames: (share * self.usual_ns.len() as f64).max(0.001) })
    }

    fn verdict(&self) -> CpuVerdict {
        let CauseFinder { of, batches, program, .. } = self.finder;
        let interval_ns = of.usual.interval_ns.min(SECOND_NS);
        let near_ns = self.own_ns.start() - interval_ns..=self.own_ns.end() + interval_ns;
        let mut threads = batches.launchers(&of.streams, &near_ns);
        if threads.is_empty() {
            threads = batches.launchers(&of.streams, &(i64::MIN..=i64::MAX));
        }
        let times: Vec<_> = threads.iter().filter_map(|&thread| Some((thread, self.times_of(thread)?))).collect();
        if times.is_empty() {
            return CpuVerdict::unknown(match program.cpu.forgotten_until_ns >= Some(*self.own_ns.start()) {
                true => "The samples of its thread have left memory; a shorter span has them.",
                false => "The thread that launches its work was not sampled then.",
            });
        }
        if times.iter().any(|(_, times)| times.usual_frames < 1.5) {
            return CpuVerdict::unknown("Too few usual frames around it were sampled to compare its thread with.");
        }
        let verdicts = times.iter().map(|(thread, times)| (self.verdict_on(*thread, times), times));
        // A thread that does in the delay what it always does is another loop's, or only waits for the one at fault.
        let rank = |(verdict, times): &(CpuVerdict, &OwnAndUsual<'a>)| {
            let rank_of =
                |cause: &CpuCause| (threads.len() > 1 && !self.stands_out(cause, times), cause.kind, -cause.time_ns);
            (verdict.cause.is_none(), verdict.cause.as_ref().map(rank_of))
        };
        verdicts.min_by_key(rank).map_or_else(|| CpuVerdict::unknown(""), |(verdict, _)| verdict)
    }

    /// Whether a cause has a much larger share of the delay than of all the time around it.
    fn stands_out(&self, cause: &CpuCause, times: &OwnAndUsual<'a>) -> bool {
        let outside_ns = [*self.around_ns.start()..=*self.own_ns.start(), *self.own_ns.end()..=*self.around_ns.end()];
        let around = self.finder.batches.time_of(cause.thread, &outside_ns);
        let around_ns = match &cause.function {
            Some(Location { name, file, line }) => {
                let is_there = |stack: &WeightedStack<'_>| {
                    stack.calls.iter().any(|(it, at)| (&it.name, &it.file, *at) == (name, file, line.unwrap_or(0)))
                };
                let language = if line.is_some() { Language::Python } else { Language::Native };
                [ThreadState::Running, ThreadState::Asleep]
                    .map(|state| around.time_where(language, state, is_there))
                    .iter()
                    .sum()
            }
            None if cause.kind == CpuCauseKind::Core => around.state_ns(ThreadState::Waiting),
            None if cause.kind == CpuCauseKind::Running => around.state_ns(ThreadState::Running),
            None => around.state_ns(ThreadState::Asleep),
        };
        cause.time_ns as f64 / times.own.covered_ns() > 2.0 * around_ns / around.covered_ns().max(1.0)
    }

    fn verdict_on(&self, thread: u32, times: &OwnAndUsual<'a>) -> CpuVerdict {
        const STATES: [(ThreadState, &str); 3] = [
            (ThreadState::Running, "ran"),
            (ThreadState::Waiting, "waited for a core"),
            (ThreadState::Asleep, "slept"),
        ];

        let part = |(state, verb): (ThreadState, &str)| {
            format!("{verb} {} ({})", duration(times.own.state_ns(state)), duration(times.usual_state_ns(state)))
        };
        let label = self.finder.program.cpu.thread_label(thread);
        let mut verdict = CpuVerdict::unknown("Its thread did nothing for much longer than in usual frames.");
        verdict.facts.push(("Thread, and usually", format!("{label} {}", STATES.map(part).join(", "))));

        // A loop that has missed its beat waits for the next one, which is the effect and not the cause.
        let waits_for_beat = self.beat_ns.is_some_and(|period_ns| {
            times.own.state_ns(ThreadState::Asleep) < period_ns && times.usual_state_ns(ThreadState::Asleep) > 0.0
        });
        let extra_ns = |state: &ThreadState| times.extra_ns(*state);
        let states = STATES.iter().map(|(state, _)| *state).filter(|state| extra_ns(state) >= self.needed_ns);
        let states =
            states.filter(|&state| state != ThreadState::Asleep || !waits_for_beat || self.sleeps_in_new_place(times));
        let Some(state) = states.max_by(|one, other| extra_ns(one).total_cmp(&extra_ns(other))) else { return verdict };

        let (time_ns, usual_ns) = (times.own.state_ns(state) as i64, times.usual_state_ns(state) as i64);
        let (function, called_from, within, holder) = Default::default();
        let kind = [CpuCauseKind::Running, CpuCauseKind::Core, CpuCauseKind::Asleep][state as usize];
        let mut cause = CpuCause { kind, thread, time_ns, usual_ns, function, called_from, within, holder };
        verdict.doubt = match state {
            ThreadState::Waiting => self.name_rival(&mut cause, times),
            _ => self.locate(&mut cause, times, state, &mut verdict.facts),
        };
        CpuVerdict { cause: Some(cause), ..verdict }
    }

    fn sleeps_in_new_place(&self, times: &OwnAndUsual<'a>) -> bool {
        let chains =
            [Language::Python, Language::Native].map(|it| times.suspects(it, ThreadState::Asleep, self.needed_ns));
        chains.iter().flatten().any(|suspect| suspect.is_new() && suspect.function.origin == Origin::Program)
    }

    /// Names where the thread ran or slept. Returns a doubt if the samples do not tell.
    fn locate(
        &self,
        cause: &mut CpuCause,
        times: &OwnAndUsual<'a>,
        state: ThreadState,
        facts: &mut Vec<(&'static str, String)>,
    ) -> Option<String> {
        let [python, native] =
            [Language::Python, Language::Native].map(|it| times.suspects(it, state, times.extra_ns(state)));
        for (label, chain) in [("Python's stack", &python), ("Native stack", &native)] {
            facts.extend((!chain.is_empty()).then(|| (label, stack_text(chain))));
        }
        let is_python = !python.is_empty();
        let chain = if is_python { &python } else { &native };
        if let Some(index) = to_name(chain) {
            let (named, is_own) = (&chain[index], |suspect: &&Suspect<'_>| suspect.function.origin == Origin::Program);
            (cause.time_ns, cause.usual_ns) = (named.own_ns as i64, named.usual_ns as i64);
            cause.function = Some(named.location());
            // A function that is not seen in usual frames may just be short, unless a callee of the named one is too.
            let new_callers = chain[index + 1..].iter().filter(is_own).take_while(|caller| caller.is_new());
            let has_usual_caller = chain[index + 1..].iter().filter(is_own).any(|caller| !caller.is_new());
            cause.called_from = new_callers.last().filter(|_| has_usual_caller).map(Suspect::location);
            let callees = if is_python { &native[..] } else { &native[..index] };
            let is_telling =
                |it: &&Suspect<'_>| it.function.origin != Origin::Runtime && it.function.name != it.function.file;
            let callee = callees.iter().filter(is_telling).find(is_own).or_else(|| callees.iter().find(is_telling));
            cause.within = callee.filter(|_| state == ThreadState::Running).map(Suspect::location);
        }
        if let Some(wait) = native.iter().rfind(|suspect| waits_for_gpu(suspect.function)) {
            (cause.kind, cause.within) =
                (CpuCauseKind::Gpu, Some(wait.location()).filter(|it| cause.function.as_ref() != Some(it)));
        } else if python.first().is_some_and(|it| it.function.name == Function::GARBAGE_COLLECTION) {
            (cause.kind, cause.within) = (CpuCauseKind::GarbageCollection, None);
        } else if state == ThreadState::Asleep {
            self.name_blocker(cause, times);
        }
        cause.function.is_none().then(|| self.why_no_function(times, state))
    }

    fn why_no_function(&self, times: &OwnAndUsual<'a>, state: ThreadState) -> String {
        let sampled_ns = |language| times.own.stacks(language, state).map(|stack| stack.time_ns).sum::<f64>();
        let sampled_ns = sampled_ns(Language::Python).max(sampled_ns(Language::Native));
        let reason = match sampled_ns >= LEAST_SAMPLED_NS.max(times.own.state_ns(state) / 2.0) {
            true => "No one function with a name has most of that time.",
            false => "There are too few samples of it to name a function.",
        };
        let sentences = [reason.to_owned()].into_iter();
        Vec::from_iter(sentences.chain(self.finder.program.cpu.probe_notes())).join(" ")
    }

    fn name_blocker(&self, cause: &mut CpuCause, times: &OwnAndUsual<'a>) {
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
            let running_share = |span_ns: &RangeInclusive<i64>| {
                let mut running_ns = 0;
                self.finder.program.cpu.for_each_state(*thread, span_ns, false, |part_ns, times_ns| {
                    let within_ns = part_ns.end().min(span_ns.end()) - part_ns.start().max(span_ns.start());
                    running_ns += within_ns.min(times_ns[ThreadState::Running as usize]);
                });
                running_ns as f64
            };
            let (own_ns, all_ns) = (running_share(&self.own_ns), running_share(&self.around_ns));
            let usual_share = (all_ns - own_ns) / (length_ns(&self.around_ns) - length_ns(&self.own_ns)).max(1.0);
            own_ns - usual_share * length_ns(&self.own_ns) >= (cause.time_ns - cause.usual_ns) as f64 / 2.0
        };
        let mut busy = self.finder.batches.thread_ids().into_iter().filter(|&it| it != cause.thread).filter(is_busy);
        busy.next().filter(|_| busy.next().is_none())
    }

    /// Another thread of the program, with the function that it ran for most of the delay.
    fn holding_thread(&self, thread: u32) -> Holder {
        let own = self.finder.batches.time_of(thread, std::slice::from_ref(&self.own_ns));
        let times = OwnAndUsual { own, usual: Default::default(), usual_frames: 1.0 };
        let states = [ThreadState::Running, ThreadState::Asleep];
        let state = states[usize::from(times.own.state_ns(states[0]) < LEAST_SAMPLED_NS)];
        let named = |language| {
            let chain = times.suspects(language, state, times.own.state_ns(state));
            to_name(&chain).map(|index| chain[index].location())
        };
        let label = self.finder.program.cpu.thread_label(thread);
        let name = if label.starts_with("thread ") { label } else { format!("thread {label}") };
        Holder {
            pid: None,
            thread: Some(thread),
            name,
            function: named(Language::Python).or_else(|| named(Language::Native)),
        }
    }

    /// Names who had the core. Returns a doubt if that is not known.
    fn name_rival(&self, cause: &mut CpuCause, times: &OwnAndUsual<'a>) -> Option<String> {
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
        let CauseFinder { evidence, program, .. } = self.finder;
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

/// The innermost calls of a chain, from the outside in.
fn stack_text(chain: &[Suspect<'_>]) -> String {
    const CALLS_SHOWN: usize = 8;

    let calls = chain.iter().take(CALLS_SHOWN).rev().map(|suspect| suspect.location().to_string().replace('`', ""));
    Vec::from_iter((chain.len() > CALLS_SHOWN).then(|| "…".to_owned()).into_iter().chain(calls)).join(" > ")
}
