//! One of the program's threads, as the sampler looks at it about 200 times a second.

use std::ops::Range;
use std::sync::Arc;

use tegralens_common::cpu_rights::CpuRights;
use tegralens_protocol::{Blocker, Language, Rival, SamplingGaps, ThreadState, Timed};

use super::batch::{RawSample, RawThread};
use super::mappings::Mappings;
use super::own_memory::OwnMemory;
use super::perf::{Record, Registers, Ring};
use super::python::Interpreter;
use super::rivals::CoreHistory;
use super::stack::{PERIOD_NS, Stack};
use super::states::{StateLog, Sums, Switch};
use super::thread_files::{self, Blocked};
use crate::base::clock::monotonic_ns;

/// Threads that launch no work have their native stacks sampled this many times less often.
const RARER: u64 = 4;

/// Each native sample interrupts its thread, and a Python sample does not. So where Python's stacks tell what a thread
/// does, its native ones are sampled this many times less often.
const RARER_IN_PYTHON: u64 = 2;

/// A shorter wait for a core is not looked into.
const LEAST_WAIT_NS: u64 = 1_000_000;
const MAX_RIVALS: usize = 200;

/// This bounds a batch to about 3 MiB.
pub(super) const MAX_CALLS_PER_BATCH: usize = 128 << 10;

/// What all threads are read with.
pub(super) struct Readers {
    pub(super) rights: CpuRights,
    pub(super) memory: OwnMemory,
    pub(super) mappings: Mappings,
    pub(super) python: Option<Interpreter>,
    pub(super) cores: CoreHistory,
    pub(super) gaps: SamplingGaps,
    /// How many calls the stacks of the batch have.
    pub(super) calls: usize,
    /// Whether a thread got no rings although the program has the rights.
    pub(super) lacks_rings: bool,
    /// Room for the records of a ring.
    pub(super) records: Vec<u8>,
}

impl Readers {
    /// Counts a stack, and returns it if it is to be kept.
    fn keep(&mut self, stack: Stack) -> Option<Arc<Stack>> {
        if stack.calls.is_empty() || self.calls + stack.calls.len() > MAX_CALLS_PER_BATCH {
            self.gaps.lost_samples += 1;
            return None;
        }
        self.calls += stack.calls.len();
        self.gaps.cut_stacks += u32::from(stack.is_cut);
        Some(Arc::new(stack))
    }

    fn python_stack(&mut self, thread: u32, is_asleep: bool) -> Option<Arc<Stack>> {
        let stack = self.python.as_mut()?.stack(&mut self.memory, thread, is_asleep)?;
        self.keep(stack)
    }
}

/// A sleep that still lasts. Its stacks are read once, and stand for all of it.
struct Sleep {
    /// From when on its samples are still to be added.
    since_ns: u64,
    /// When it began and ended by the switch records, where there are any.
    began_ns: Option<u64>,
    ended_ns: Option<u64>,
    blocker: Blocker,
    stacks: [Option<Arc<Stack>>; 2],
}

pub(super) struct SampledThread {
    id: u32,
    name: String,
    pub(super) is_foremost: bool,
    /// Whether it ran Python for most of the last batch in which it ran.
    runs_python: bool,
    switches: Option<Ring>,
    stacks: Option<Ring>,
    /// Linux's sums at the last look, and when that was.
    sums: Sums,
    looked_ns: u64,
    /// The registers with which it last left a core.
    last_registers: Option<Registers>,
    states: StateLog,
    sleep: Option<Sleep>,
    samples: [Vec<Timed<RawSample>>; 2],
    rivals: Vec<Timed<Rival>>,
}

impl SampledThread {
    pub(super) fn start(id: u32, is_foremost: bool, readers: &mut Readers) -> Option<Self> {
        let has_perf = readers.rights > CpuRights::ProcOnly;
        let switches = has_perf.then(|| Ring::of_thread_switches(id, readers.rights > CpuRights::UserCode).ok());
        let sums = Sums { running_ns: thread_files::running_ns(id)?, waiting_ns: thread_files::waiting_ns(id)? };
        let (now_ns, blocked) = (monotonic_ns(), thread_files::blocked(id));
        let mut thread = Self {
            id,
            name: thread_files::name(id)?,
            is_foremost,
            runs_python: false,
            switches: switches.flatten(),
            stacks: None,
            sums,
            looked_ns: now_ns,
            last_registers: None,
            states: StateLog::new(now_ns, if blocked.is_some() { ThreadState::Asleep } else { ThreadState::Running }),
            sleep: None,
            samples: Default::default(),
            rivals: Vec::new(),
        };
        thread.open_stacks(readers);
        thread.sleep = blocked.and_then(|blocked| thread.read_sleep(&blocked, now_ns, readers));
        Some(thread)
    }

    fn stack_period_ns(&self) -> u64 {
        match (self.is_foremost, self.runs_python) {
            (true, false) => PERIOD_NS,
            (true, true) => RARER_IN_PYTHON * PERIOD_NS,
            (false, _) => RARER * PERIOD_NS,
        }
    }

    /// Sets the rate of native samples by the batch that is about to be taken.
    pub(super) fn follow_language(&mut self, readers: &mut Readers) {
        let [native_ns, python_ns] = self.samples.each_ref().map(|samples| {
            samples.iter().filter(|it| it.value.blocker.is_none()).map(|it| it.end_ns - it.start_ns).sum::<u64>()
        });
        let runs_python = 2 * python_ns > native_ns;
        if self.is_foremost && native_ns >= 10 * PERIOD_NS && runs_python != self.runs_python {
            self.runs_python = runs_python;
            self.open_stacks(readers);
        }
    }

    /// Opens the ring of stacks at the thread's rate. It has room for 35 ms of a foremost thread, and 60 ms of another.
    pub(super) fn open_stacks(&mut self, readers: &mut Readers) {
        if readers.rights > CpuRights::ProcOnly {
            let (sees_kernel, bytes) = (readers.rights > CpuRights::UserCode, if self.is_foremost { 256 } else { 128 });
            self.stacks = None;
            self.stacks = Ring::of_stacks(self.id, self.stack_period_ns(), sees_kernel, bytes << 10).ok();
            let lacks_rings = self.stacks.is_none() || self.switches.is_none();
            readers.lacks_rings |= lacks_rings && thread_files::waiting_ns(self.id).is_some();
        }
    }

    /// Looks at the thread. Returns whether it still lives.
    pub(super) fn look(&mut self, readers: &mut Readers) -> bool {
        let has_switched = self.switches.as_ref().is_none_or(Ring::has_news);
        if !has_switched && self.sleep.is_some() {
            self.looked_ns = monotonic_ns();
            return true;
        }
        let Some(running_ns) = thread_files::running_ns(self.id) else { return false };
        let now_ns = monotonic_ns();
        let last_look_ns = std::mem::replace(&mut self.looked_ns, now_ns);
        let has_run = running_ns != self.sums.running_ns;
        if !has_run && self.sleep.is_some() {
            return true;
        }
        let blocked = if has_run {
            self.follow_states(running_ns, last_look_ns, readers)
        } else {
            thread_files::blocked(self.id)
        };
        self.end_sleep(last_look_ns);

        // A look that comes late cannot tell what the thread did long before it.
        let since_ns = last_look_ns.max(now_ns - 2 * PERIOD_NS);
        readers.gaps.lost_samples += ((since_ns - last_look_ns) / PERIOD_NS) as u32 * u32::from(has_run);
        if let Some(blocked) = blocked {
            self.sleep = self.read_sleep(&blocked, since_ns, readers);
        } else if has_run && let Some(stack) = readers.python_stack(self.id, false) {
            let value = RawSample { stack, blocker: None };
            self.samples[Language::Python as usize].push(Timed { start_ns: since_ns, end_ns: now_ns, value });
        }
        self.take_running_stacks(readers);
        true
    }

    /// Brings the states up to date, and returns where the thread is blocked if it is.
    fn follow_states(&mut self, running_ns: u64, last_look_ns: u64, readers: &mut Readers) -> Option<Blocked> {
        let (mut waiting_ns, mut is_whole) = (self.sums.waiting_ns, self.switches.is_some());
        readers.records.clear();
        // The sum of waits must count the same arrivals as the records do, so both are read again after a switch.
        for _ in 0..3 {
            if self.switches.as_ref().is_none_or(Ring::has_news) {
                is_whole &= self.switches.as_mut().is_some_and(|ring| !ring.take(&mut readers.records));
                waiting_ns = thread_files::waiting_ns(self.id).unwrap_or(waiting_ns);
            }
            if !is_whole {
                break;
            }
        }
        let earlier = std::mem::replace(&mut self.sums, Sums { running_ns, waiting_ns });
        let sums = Sums {
            running_ns: running_ns.saturating_sub(earlier.running_ns),
            waiting_ns: waiting_ns.saturating_sub(earlier.waiting_ns),
        };
        let switches: Vec<_> = Record::all(&readers.records).filter_map(|record| self.switch_of(record)).collect();
        if !is_whole {
            let blocked = thread_files::blocked(self.id);
            self.states.take_sums(sums, blocked.is_none(), [last_look_ns, self.looked_ns]);
            return blocked;
        }
        self.sleep.iter_mut().for_each(|sleep| sleep.ended_ns = switches.first().map(|switch| switch.time_ns));
        for wait in self.states.take_switches(&switches, sums.waiting_ns) {
            if wait.end_ns - wait.start_ns >= LEAST_WAIT_NS && self.is_foremost && self.rivals.len() < MAX_RIVALS {
                self.rivals.extend(readers.cores.rivals(&wait));
            }
        }
        (self.states.state() == ThreadState::Asleep).then(|| thread_files::blocked(self.id))?
    }

    fn switch_of(&mut self, mut record: Record<'_>) -> Option<Switch> {
        let (time_ns, (core, _)) = (record.word()?, record.halves()?);
        if record.kind == Record::SAMPLE {
            self.last_registers = record.registers();
        }
        let state = match (record.is_leaving(), record.is_preempted()) {
            (false, _) => ThreadState::Running,
            (true, true) => ThreadState::Waiting,
            (true, false) => ThreadState::Asleep,
        };
        (record.kind == Record::THREAD_SWITCH).then_some(Switch { time_ns, core, state })
    }

    /// Returns `None` if the thread woke while its stacks were read.
    fn read_sleep(&self, blocked: &Blocked, since_ns: u64, readers: &mut Readers) -> Option<Sleep> {
        let running_ns = thread_files::running_ns(self.id);
        let Readers { memory, mappings, python, .. } = readers;
        memory.forget();
        let gil = python.as_ref().filter(|python| blocked.futex.is_some_and(|futex| python.is_gil(futex)));
        let holder = gil.map(|python| python.gil_holder(memory).map_or(0, |(holder, _)| holder));
        let native = blocked.registers.map(|known| {
            let is_same = |all: &Registers| {
                (all.stack_pointer, all.program_counter) == (known.stack_pointer, known.program_counter)
            };
            let registers = self.last_registers.filter(is_same).unwrap_or(known);
            mappings.unwind(registers, since_ns, &mut |address| memory.u64_at(address, 0))
        });
        let stacks = [native.and_then(|stack| readers.keep(stack)), readers.python_stack(self.id, true)];
        let has_woken = running_ns != Some(self.sums.running_ns) || thread_files::running_ns(self.id) != running_ns;
        let blocker = holder.map_or(blocked.blocker, |holder| Blocker::Gil { holder });
        let began_ns = self.switches.as_ref().map(|_| self.states.since_ns());
        (!has_woken).then_some(Sleep { since_ns, began_ns, ended_ns: None, blocker, stacks })
    }

    /// Adds the samples of the sleep up to the last look that found it. Every long sleep is found, and so gets its exact
    /// times. A short one stands for a whole period, and thereby for the short ones that no look has found.
    fn add_sleep(&mut self, looked_ns: u64) {
        let Some(sleep) = &mut self.sleep else { return };
        let exact_ns = sleep.began_ns.map(|began_ns| began_ns..sleep.ended_ns.unwrap_or(looked_ns));
        let exact_ns = exact_ns.filter(|exact_ns| exact_ns.end >= exact_ns.start + PERIOD_NS);
        let Range { start: start_ns, end: end_ns } = exact_ns.unwrap_or(sleep.since_ns..looked_ns);
        (sleep.since_ns, sleep.began_ns) = (end_ns, sleep.began_ns.map(|_| end_ns));
        for (samples, stack) in self.samples.iter_mut().zip(sleep.stacks.clone()) {
            let value = stack.map(|stack| RawSample { stack, blocker: Some(sleep.blocker) });
            samples.extend(value.map(|value| Timed { start_ns, end_ns, value }));
        }
    }

    fn end_sleep(&mut self, looked_ns: u64) {
        self.add_sleep(looked_ns);
        self.sleep = None;
    }

    fn take_running_stacks(&mut self, readers: &mut Readers) {
        let period_ns = self.stack_period_ns();
        let Some(ring) = self.stacks.as_mut().filter(|ring| ring.has_news()) else { return };
        let mut records = std::mem::take(&mut readers.records);
        records.clear();
        ring.take(&mut records);
        for mut record in Record::all(&records) {
            // A sample begins with its time, and a loss with the event's id and the count.
            let Some(end_ns) = record.word() else { continue };
            if record.kind == Record::LOST {
                readers.gaps.lost_samples += record.word().unwrap_or(0).min(1 << 20) as u32;
            } else if record.kind == Record::SAMPLE {
                let stack = record.registers().zip(record.stack()).map(|(registers, bytes)| {
                    readers.mappings.unwind(registers, end_ns, &mut |address| {
                        let offset = address.checked_sub(registers.stack_pointer)? as usize;
                        Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
                    })
                });
                let value = readers.keep(stack.unwrap_or_default()).map(|stack| RawSample { stack, blocker: None });
                let start_ns = end_ns.saturating_sub(period_ns);
                self.samples[Language::Native as usize].extend(value.map(|value| Timed { start_ns, end_ns, value }));
            }
        }
        readers.records = records;
    }

    /// Takes what has been gathered. A thread that has woken and still waits for a core keeps that time for later,
    /// since only the wait's end tells how much of it was sleep.
    pub(super) fn take(&mut self) -> RawThread {
        let is_undecided = match self.states.state() {
            ThreadState::Asleep => thread_files::blocked(self.id).is_none() || self.has_run_since_look(),
            _ => self.switches.is_none(),
        };
        if !is_undecided {
            self.states.hold_until(self.looked_ns);
            self.add_sleep(self.looked_ns);
        }
        self.name = thread_files::name(self.id).unwrap_or(std::mem::take(&mut self.name));
        RawThread {
            id: self.id,
            name: self.name.clone(),
            is_foremost: self.is_foremost,
            states: self.states.take_spans(),
            samples: std::mem::take(&mut self.samples),
            rivals: std::mem::take(&mut self.rivals),
        }
    }

    fn has_run_since_look(&self) -> bool {
        thread_files::running_ns(self.id).is_some_and(|running_ns| running_ns != self.sums.running_ns)
    }
}
