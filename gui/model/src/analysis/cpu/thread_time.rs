//! What one thread did within some spans of time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use tegralens_protocol::{Blocker, CpuSamples, Function, Language, Rival, ThreadSamples, ThreadState, Timed};

use crate::store::CpuLog;

/// Each takes up to a few hundred KiB.
const MAX_DECODED_BATCHES: usize = 64;

/// The batches around the moment that is being looked into.
#[derive(Default)]
pub(super) struct DecodedBatches {
    /// Each batch by its index, with what turns its times into those of the axis.
    by_index: BTreeMap<usize, (i64, CpuSamples)>,
}

/// A sample, with the time that it stands for within the spans.
pub(super) struct WeightedStack<'a> {
    /// Each function and its line, the innermost first.
    pub(super) calls: Vec<(&'a Function, u32)>,
    pub(super) blocker: Option<Blocker>,
    pub(super) time_ns: f64,
}

impl WeightedStack<'_> {
    pub(super) fn has(&self, function: &Function) -> bool {
        self.calls.iter().any(|(called, _)| *called == function)
    }
}

#[derive(Default)]
pub(super) struct ThreadTime<'a> {
    /// Its time in each state.
    states_ns: [f64; 3],
    stacks: [Vec<WeightedStack<'a>>; 2],
    pub(super) rivals: Vec<(&'a Rival, f64)>,
}

impl<'a> ThreadTime<'a> {
    pub(super) fn state_ns(&self, state: ThreadState) -> f64 {
        self.states_ns[state as usize]
    }

    /// For how long its state is known.
    pub(super) fn covered_ns(&self) -> f64 {
        self.states_ns.iter().sum()
    }

    /// Its samples in a state. A thread that waits for a core has none.
    pub(super) fn stacks(
        &self,
        language: Language,
        state: ThreadState,
    ) -> impl Iterator<Item = &WeightedStack<'a>> + Clone {
        let state_of = |stack: &WeightedStack<'_>| stack.blocker.map_or(ThreadState::Running, |_| ThreadState::Asleep);
        self.stacks[language as usize].iter().filter(move |stack| state_of(stack) == state)
    }

    /// The share of its time in a state that its samples stand for. It is about 1, unless samples were lost.
    pub(super) fn sampled_share(&self, language: Language, state: ThreadState) -> f64 {
        self.sampled_ns(language, state, |_| true) / self.state_ns(state).max(1.0)
    }

    /// The time that some of its samples in a state stand for.
    pub(super) fn sampled_ns(
        &self,
        language: Language,
        state: ThreadState,
        counts: impl Fn(&WeightedStack<'a>) -> bool,
    ) -> f64 {
        self.stacks(language, state).filter(|stack| counts(stack)).map(|stack| stack.time_ns).sum()
    }
}

/// How much of a value's time lies within spans that are in order and apart.
fn overlap_ns<T>(timed: &Timed<T>, offset_ns: i64, spans_ns: &[RangeInclusive<i64>]) -> f64 {
    let (start_ns, end_ns) = (timed.start_ns as i64 + offset_ns, timed.end_ns as i64 + offset_ns);
    let later = &spans_ns[spans_ns.partition_point(|span_ns| *span_ns.end() <= start_ns)..];
    let touched = later.iter().take_while(|span_ns| *span_ns.start() < end_ns);
    touched.map(|span_ns| (end_ns.min(*span_ns.end()) - start_ns.max(*span_ns.start())).max(0) as f64).sum()
}

impl DecodedBatches {
    /// Decodes the batches near a span, and lets go of all others.
    pub(super) fn move_to(&mut self, log: &CpuLog, range_ns: &RangeInclusive<i64>) {
        let indexes = log.indexes_near(range_ns);
        self.by_index.retain(|index, _| indexes.contains(index));
        for index in indexes.take(MAX_DECODED_BATCHES) {
            self.by_index.entry(index).or_insert_with(|| (log.batch(index).offset_ns, log.batch(index).decode()));
        }
    }

    fn threads(&self) -> impl Iterator<Item = (i64, &CpuSamples, &ThreadSamples)> {
        let batches = self.by_index.values();
        batches.flat_map(|(offset_ns, batch)| batch.threads.iter().map(move |thread| (*offset_ns, batch, thread)))
    }

    pub(super) fn thread_ids(&self) -> BTreeSet<u32> {
        self.threads().map(|(.., thread)| thread.id).collect()
    }

    /// The threads whose work ran on one of some streams in a span.
    pub(super) fn launchers(&self, streams: &[u32], range_ns: &RangeInclusive<i64>) -> BTreeSet<u32> {
        let has_launched = |&(offset_ns, _, thread): &(i64, &CpuSamples, &ThreadSamples)| {
            let mut launches = thread.launches.iter().filter(|launch| streams.contains(&launch.value));
            launches.any(|it| {
                it.start_ns as i64 + offset_ns <= *range_ns.end() && it.end_ns as i64 + offset_ns >= *range_ns.start()
            })
        };
        self.threads().filter(has_launched).map(|(.., thread)| thread.id).collect()
    }

    /// Sums up a thread within spans that are in order and apart.
    pub(super) fn time_of(&self, id: u32, spans_ns: &[RangeInclusive<i64>]) -> ThreadTime<'_> {
        let mut time = ThreadTime::default();
        for (offset_ns, batch, thread) in self.threads().filter(|(.., thread)| thread.id == id) {
            for span in &thread.states {
                time.states_ns[span.value as usize] += overlap_ns(span, offset_ns, spans_ns);
            }
            let rivals = thread.rivals.iter().map(|rival| (&rival.value, overlap_ns(rival, offset_ns, spans_ns)));
            time.rivals.extend(rivals.filter(|(_, time_ns)| *time_ns > 0.0));
            for (stacks, samples) in time.stacks.iter_mut().zip(&thread.samples) {
                for sample in samples {
                    let time_ns = overlap_ns(sample, offset_ns, spans_ns);
                    if time_ns > 0.0 {
                        let calls = batch.calls(sample.value.stack);
                        let calls = calls.map(|call| (&batch.functions[call.function as usize], call.line)).collect();
                        stacks.push(WeightedStack { calls, blocker: sample.value.blocker, time_ns });
                    }
                }
            }
        }
        time
    }
}
