//! Turns a second of the sampler's stacks into a wire frame, and queues that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use tegralens_common::text::cut;
use tegralens_protocol::{
    Blocker, CpuSamples, Function, Rival, SamplingGaps, StackNode, StackSample, ThreadSamples, ThreadState, Timed,
};

use super::byte_budget::{self, ByteBudget};
use super::native::Symbols;
use super::stack::{Call, PERIOD_NS, Stack};
use super::thread_files;
use crate::base::guard::lock;
use crate::base::worker_thread;
use crate::collect::collector::COLLECTOR;
use crate::collect::launchers::LaunchRun;
use crate::collect::thread_names;

#[derive(Clone)]
pub(super) struct RawSample {
    pub(super) stack: Arc<Stack>,
    pub(super) blocker: Option<Blocker>,
}

pub(super) struct RawThread {
    pub(super) id: u32,
    pub(super) name: String,
    pub(super) is_foremost: bool,
    pub(super) states: Vec<Timed<ThreadState>>,
    pub(super) samples: [Vec<Timed<RawSample>>; 2],
    pub(super) rivals: Vec<Timed<Rival>>,
}

impl RawThread {
    pub(super) fn sample_count(&self) -> u32 {
        self.samples.iter().map(|samples| samples.len() as u32).sum()
    }
}

pub(super) struct RawBatch {
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) is_last: bool,
    pub(super) threads: Vec<RawThread>,
    pub(super) launches: Vec<LaunchRun>,
    pub(super) gaps: SamplingGaps,
    pub(super) notes: Vec<String>,
}

/// Names and sends batches until the sampler has ended.
pub(super) fn name_and_send(batches: &Receiver<RawBatch>) {
    let (mut symbols, mut budget, mut unsent_samples) = (Symbols::default(), ByteBudget::default(), 0);
    for mut batch in batches {
        batch.gaps.lost_samples = batch.gaps.lost_samples.saturating_add(unsent_samples);
        let foremost = Vec::from_iter(batch.threads.iter().filter(|it| it.is_foremost).map(|thread| thread.id));
        let mut samples = named(batch, &mut symbols);
        let frame = budget.fit(&mut samples, &foremost);
        let is_queued = frame.is_some_and(|frame| lock(&COLLECTOR).outbox.post(&frame));
        let count = samples.threads.iter().map(byte_budget::sample_count).sum::<u32>();
        unsent_samples = if is_queued { 0 } else { samples.gaps.lost_samples.saturating_add(count) };
        worker_thread::wake();
    }
}

/// Gives each function and each stack of a wire frame its index.
struct StackTable<'a> {
    symbols: &'a Symbols,
    unseen_callers: Arc<Function>,
    functions: Vec<Function>,
    function_indexes: BTreeMap<Arc<Function>, u32>,
    /// Most functions come again as the same `Arc`, which is quicker to find than their texts.
    indexes_by_address: BTreeMap<usize, u32>,
    stacks: Vec<StackNode>,
    stack_indexes: BTreeMap<(Option<u32>, u32, u32), u32>,
}

impl StackTable<'_> {
    fn function(&mut self, function: &Arc<Function>) -> u32 {
        *self.indexes_by_address.entry(Arc::as_ptr(function).addr()).or_insert_with(|| {
            *self.function_indexes.entry(Arc::clone(function)).or_insert_with(|| {
                self.functions.push(Function::clone(function));
                self.functions.len() as u32 - 1
            })
        })
    }

    fn stack(&mut self, stack: &Stack) -> Option<u32> {
        let (symbols, mut caller) = (self.symbols, None::<u32>);
        let unseen = Call::Named(Arc::clone(&self.unseen_callers), 0);
        for call in stack.is_cut.then_some(&unseen).into_iter().chain(stack.calls.iter().rev()) {
            let (function, line) = match call {
                Call::Native(library, address) => (symbols.function(library, *address)?, 0),
                Call::Named(function, line) => (function, *line),
            };
            let (is_whole_library, function) = (function.name == function.file, self.function(function));
            // Calls within a library without symbols all have its name, so they count as one.
            if !is_whole_library || caller.is_none_or(|caller| self.stacks[caller as usize].function != function) {
                caller = Some(*self.stack_indexes.entry((caller, function, line)).or_insert_with(|| {
                    self.stacks.push(StackNode { caller, function, line });
                    self.stacks.len() as u32 - 1
                }));
            }
        }
        caller
    }
}

fn named(batch: RawBatch, symbols: &mut Symbols) -> CpuSamples {
    let RawBatch { start_ns, end_ns, is_last, threads: raw_threads, launches, mut gaps, notes } = batch;
    let calls =
        raw_threads.iter().flat_map(|thread| thread.samples.iter().flatten()).flat_map(|it| &it.value.stack.calls);
    symbols.learn(calls.filter_map(|call| match call {
        Call::Native(library, address) => Some((library, *address)),
        Call::Named(..) => None,
    }));
    let mut table = StackTable {
        symbols,
        unseen_callers: Arc::new(Function { name: Function::UNSEEN_CALLERS.into(), ..Function::default() }),
        functions: Vec::new(),
        function_indexes: BTreeMap::new(),
        indexes_by_address: BTreeMap::new(),
        stacks: Vec::new(),
        stack_indexes: BTreeMap::new(),
    };
    let (mut threads, process_name) = (Vec::new(), thread_files::name(std::process::id()));
    for raw in &raw_threads {
        let mut name = if Some(&raw.name) == process_name.as_ref() { String::new() } else { raw.name.clone() };
        thread_names::with_name(raw.id, |given| name = cut(given, CpuSamples::MAX_NAME_BYTES).to_owned());
        let (states, rivals) = (raw.states.clone(), raw.rivals.clone());
        let mut thread = ThreadSamples { id: raw.id, name, states, rivals, ..ThreadSamples::default() };
        for (samples, raw_samples) in thread.samples.iter_mut().zip(&raw.samples) {
            for Timed { start_ns, end_ns, value: RawSample { stack, blocker } } in raw_samples {
                match table.stack(stack) {
                    Some(stack) => {
                        let value = StackSample { stack, blocker: *blocker };
                        add_sample(samples, Timed { start_ns: *start_ns, end_ns: *end_ns, value }, &raw.states);
                    }
                    None => gaps.lost_samples += 1,
                }
            }
        }
        threads.push(thread);
    }
    for LaunchRun { thread: id, stream } in launches {
        let has_room = threads.len() < CpuSamples::MAX_THREADS;
        match threads.iter_mut().find(|thread| thread.id == id) {
            Some(thread) => thread.launches.push(stream),
            None if has_room => threads.push(ThreadSamples { id, launches: vec![stream], ..ThreadSamples::default() }),
            None => {}
        }
    }
    CpuSamples { start_ns, end_ns, is_last, functions: table.functions, stacks: table.stacks, threads, gaps, notes }
}

/// Adds a sample in its place by time. A sleep seems to last until its thread runs, so a long wait at its end is cut.
fn add_sample(samples: &mut Vec<Timed<StackSample>>, mut sample: Timed<StackSample>, states: &[Timed<ThreadState>]) {
    let at_end = states.get(states.partition_point(|span| span.end_ns < sample.end_ns));
    if sample.value.blocker.is_some()
        && let Some(wait) = at_end.filter(|it| it.value == ThreadState::Waiting && it.end_ns - it.start_ns > PERIOD_NS)
    {
        sample.end_ns = sample.end_ns.min(wait.start_ns);
    }
    if sample.start_ns < sample.end_ns {
        samples.insert(samples.partition_point(|earlier| earlier.start_ns <= sample.start_ns), sample);
    }
}
