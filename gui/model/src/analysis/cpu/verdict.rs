//! Finds which thread a late frame is due to, in which state it spent the extra time, and where.

use tegralens_common::text::duration;
use tegralens_protocol::{Function, Language, Origin, ThreadState};

use super::case::Case;
use super::culprit_function::{
    LEAST_SAMPLED_NS, OwnAndUsual, SAMPLE_PERIOD_NS, Suspect, WELL_SAMPLED, to_name, waits_for_gpu,
};
use super::thread_time::WeightedStack;
use crate::analysis::cpu_cause::{CpuCause, CpuCauseKind, CpuVerdict, Location};
use crate::analysis::units::SECOND_NS;

impl<'a> Case<'a> {
    pub(super) fn verdict(&self) -> CpuVerdict {
        let Case { of, batches, program, .. } = self;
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
        let around = self.batches.time_of(cause.thread, &outside_ns);
        let around_ns = match &cause.function {
            Some(Location { name, file, line }) => {
                let is_there = |stack: &WeightedStack<'_>| {
                    stack.calls.iter().any(|(it, at)| (&it.name, &it.file, *at) == (name, file, line.unwrap_or(0)))
                };
                let language = if line.is_some() { Language::Python } else { Language::Native };
                [ThreadState::Running, ThreadState::Asleep]
                    .map(|state| around.sampled_ns(language, state, is_there))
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
        let label = self.program.cpu.thread_label(thread);
        let mut verdict = CpuVerdict::unknown("Its thread did nothing for much longer than in usual frames.");
        verdict
            .facts
            .push(("Its thread (usual times in brackets)", format!("{label} {}", STATES.map(part).join(", "))));

        // A loop that has missed its beat waits for the next one, which is the effect and not the cause.
        // Within a frame such a sleep may also be the cause, so there it only comes last.
        let waits_for_beat = self.beat_ns.is_some_and(|period_ns| {
            times.own.state_ns(ThreadState::Asleep) < period_ns && times.usual_state_ns(ThreadState::Asleep) > 0.0
        }) && !self.sleeps_in_new_place(times);
        let is_effect = |state: &ThreadState| *state == ThreadState::Asleep && waits_for_beat;
        let extra_ns = |state: &ThreadState| times.extra_ns(*state);
        let states = STATES.iter().map(|(state, _)| *state).filter(|state| extra_ns(state) >= self.needed_ns);
        let states = states.filter(|state| !(self.is_wait && is_effect(state)));
        let Some(state) = states.max_by_key(|state| (!is_effect(state), extra_ns(state) as i64)) else {
            return verdict;
        };
        verdict.may_be_wait_for_beat = is_effect(&state);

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
            // Where the samples and the measured delay agree within one sample, the measured one is more exact.
            let measured_ns = named.usual_ns + times.extra_ns(state);
            let is_exact = (0.0..SAMPLE_PERIOD_NS).contains(&(named.own_ns - measured_ns));
            let time_ns = if is_exact { measured_ns } else { named.own_ns };
            (cause.time_ns, cause.usual_ns) = (time_ns as i64, named.usual_ns as i64);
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
        let share = [Language::Python, Language::Native]
            .map(|it| times.own.sampled_share(it, state))
            .into_iter()
            .fold(0.0, f64::max);
        let reason = match share >= WELL_SAMPLED && times.extra_ns(state) >= LEAST_SAMPLED_NS {
            true => "No one function with a name has most of that time.",
            false => "There are too few samples of it to name a function.",
        };
        let sentences = [reason.to_owned()].into_iter();
        Vec::from_iter(sentences.chain(self.program.cpu.probe_notes())).join(" ")
    }
}

/// The innermost calls of a chain, from the outside in.
fn stack_text(chain: &[Suspect<'_>]) -> String {
    const CALLS_SHOWN: usize = 8;

    let calls = chain.iter().take(CALLS_SHOWN).rev().map(|suspect| suspect.location().to_string().replace('`', ""));
    Vec::from_iter((chain.len() > CALLS_SHOWN).then(|| "…".to_owned()).into_iter().chain(calls)).join(" > ")
}
