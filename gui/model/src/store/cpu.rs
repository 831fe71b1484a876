//! What one program's threads did on the CPU.
//!
//! Their states are kept unpacked, since each repaint reads them. Their stacks stay in their wire frames, which take a
//! fifth of the memory, and are decoded when a finding or a flame graph asks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_common::text::{grouped, printable};
use tegralens_protocol::{CpuSamples, Frame, ThreadSamples, ThreadState};

use super::timeline::Timeline;
use crate::index::Evictable;

/// When a program has had more threads, the half that ran least is no longer listed.
const MAX_THREADS: usize = 1024;
const MAX_STREAMS_PER_THREAD: usize = 64;

/// A wait for a core is sent when it ends, and a launch when its work has run. Both may then lie this far back.
const LATEST_ARRIVAL_NS: i64 = 3_000_000_000;

/// The time in each state, indexed by [`ThreadState`].
pub type StateTimes = [i64; 3];

/// One thread over the whole run.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    /// Its name, or nothing if it has only that of its process.
    pub name: String,
    /// Its time in each state.
    pub times_ns: StateTimes,
    /// The streams that it was seen to launch work on.
    pub streams: BTreeSet<u32>,
}

/// One thread's states in one batch.
#[derive(Debug)]
struct BatchThread {
    id: u32,
    span_ns: RangeInclusive<i64>,
    times_ns: StateTimes,
    /// Each span's start and end in microseconds from the start of `span_ns`.
    states: Box<[(u32, u32, ThreadState)]>,
}

/// About a second of samples.
#[derive(Debug)]
pub(crate) struct CpuBatch {
    span_ns: RangeInclusive<i64>,
    /// What turns a time of the wire frame into one on the axis.
    pub(crate) offset_ns: i64,
    frame: Frame,
    threads: Vec<BatchThread>,
    bytes: usize,
}

impl CpuBatch {
    pub(crate) fn decode(&self) -> CpuSamples {
        // It has been decoded once before.
        CpuSamples::from_frame(&self.frame).unwrap_or_default()
    }
}

/// What could not be recorded, over the whole run.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct CpuGaps {
    /// Stacks that were due, but could not be read or found no room.
    pub lost_samples: u64,
    /// Stacks that lack their outer calls.
    pub cut_stacks: u64,
    /// The most threads that were left out at one time.
    pub unsampled_threads: u64,
    /// Children that it forked, which are not sampled.
    pub forks: u64,
}

/// A program's samples. A clone shares the batches.
#[derive(Clone, Debug, Default)]
pub struct CpuLog {
    batches: VecDeque<Arc<CpuBatch>>,
    bytes: usize,
    /// Each thread by its id, as the program sees that.
    pub threads: BTreeMap<u32, Thread>,
    /// Whether the last batch said that more would come.
    pub is_on: bool,
    /// How much time the batches have covered.
    pub sampled_ns: i64,
    /// What is missing in that time.
    pub gaps: CpuGaps,
    /// The time up to which samples have left memory.
    pub forgotten_until_ns: Option<i64>,
    /// How many batches have come.
    pub revision: u64,
    probe_notes: Vec<String>,
}

fn batch_thread(thread: &ThreadSamples, offset_ns: i64) -> Option<BatchThread> {
    let start_ns = thread.states.iter().map(|span| span.start_ns).min()?;
    let end_ns = thread.states.iter().map(|span| span.end_ns).max()?;
    let microseconds = |time_ns: u64| u32::try_from((time_ns - start_ns) / 1000).unwrap_or(u32::MAX);
    let states: Box<[_]> =
        thread.states.iter().map(|it| (microseconds(it.start_ns), microseconds(it.end_ns), it.value)).collect();
    let mut times_ns = StateTimes::default();
    states.iter().for_each(|&(from_us, to_us, state)| times_ns[state as usize] += 1000 * i64::from(to_us - from_us));
    Some(BatchThread {
        id: thread.id,
        span_ns: start_ns as i64 + offset_ns..=end_ns as i64 + offset_ns,
        times_ns,
        states,
    })
}

impl CpuLog {
    pub(crate) fn add(&mut self, frame: &Frame, mut samples: CpuSamples, timeline: &Timeline) {
        let offset_ns = timeline.axis_from_board(0);
        (self.is_on, self.revision) = (!samples.is_last, self.revision + 1);
        self.probe_notes.clone_from(&samples.notes);
        let whole_ns = samples.earliest_ns() as i64 + offset_ns..=samples.end_ns as i64 + offset_ns;
        let is_new =
            |kept_ns: &RangeInclusive<i64>| self.batches.back().is_none_or(|last| last.span_ns.end() < kept_ns.end());
        let Some(kept_ns) = timeline.kept_part(whole_ns.clone()).filter(is_new) else { return };
        let mut frame = frame.clone();
        if kept_ns != whole_ns {
            samples.clip((kept_ns.start() - offset_ns) as u64, (kept_ns.end() - offset_ns) as u64);
            let Ok(clipped) = samples.to_frame(frame.time_ns()) else { return };
            frame = clipped;
        }
        self.sampled_ns = self.sampled_ns.saturating_add((samples.end_ns - samples.start_ns) as i64);
        self.gaps.lost_samples += u64::from(samples.gaps.lost_samples);
        self.gaps.cut_stacks += u64::from(samples.gaps.cut_stacks);
        self.gaps.forks += u64::from(samples.gaps.forks);
        self.gaps.unsampled_threads = self.gaps.unsampled_threads.max(samples.gaps.unsampled_threads.into());

        self.make_room_for_threads();
        let mut threads = Vec::new();
        for sampled in &samples.threads {
            let thread = self.threads.entry(sampled.id).or_default();
            let room = MAX_STREAMS_PER_THREAD.saturating_sub(thread.streams.len());
            thread.streams.extend(sampled.launches.iter().map(|launch| launch.value).take(room));
            if let Some(states) = batch_thread(sampled, offset_ns) {
                thread.name.clone_from(&sampled.name);
                thread.times_ns = [0, 1, 2].map(|state| thread.times_ns[state].saturating_add(states.times_ns[state]));
                threads.push(states);
            }
        }
        let of_threads: usize = threads.iter().map(|it| size_of_val(it) + size_of_val(&*it.states)).sum();
        let bytes = size_of::<CpuBatch>() + frame.as_bytes().len() + of_threads;
        let span_ns = samples.start_ns as i64 + offset_ns..=*kept_ns.end();
        self.bytes += bytes;
        self.batches.push_back(Arc::new(CpuBatch { span_ns, offset_ns, frame, threads, bytes }));
    }

    fn make_room_for_threads(&mut self) {
        if self.threads.len() > MAX_THREADS {
            let mut all = Vec::from_iter(std::mem::take(&mut self.threads));
            all.sort_by_key(|(_, thread)| std::cmp::Reverse(thread.times_ns[ThreadState::Running as usize]));
            self.threads.extend(all.into_iter().take(MAX_THREADS / 2));
        }
    }

    /// Whether the program's threads were ever sampled.
    pub fn has_samples(&self) -> bool {
        !self.threads.is_empty()
    }

    /// The indexes of the batches that may hold something of a span.
    pub(crate) fn indexes_near(&self, range_ns: &RangeInclusive<i64>) -> std::ops::Range<usize> {
        let first = self.batches.partition_point(|batch| batch.span_ns.end() < range_ns.start());
        let until_ns = range_ns.end().saturating_add(LATEST_ARRIVAL_NS);
        first
            ..self
                .batches
                .partition_point(|batch| *batch.span_ns.end() <= until_ns)
                .max((first + 1).min(self.batches.len()))
    }

    pub(crate) fn batch(&self, index: usize) -> &CpuBatch {
        &self.batches[index]
    }

    /// Passes a thread's states near a span to `take`, in order: a span of time, and the time of each state within it.
    /// With `is_coarse` those spans are whole batches.
    pub fn for_each_state(
        &self,
        thread: u32,
        range_ns: &RangeInclusive<i64>,
        is_coarse: bool,
        mut take: impl FnMut(RangeInclusive<i64>, StateTimes),
    ) {
        let threads = self.batches.range(self.indexes_near(range_ns)).flat_map(|batch| &batch.threads);
        for BatchThread { span_ns, times_ns, states, .. } in threads.filter(|it| it.id == thread) {
            if is_coarse {
                take(span_ns.clone(), *times_ns);
                continue;
            }
            for &(from_us, to_us, state) in states {
                let [from_ns, to_ns] = [from_us, to_us].map(|time_us| span_ns.start() + 1000 * i64::from(time_us));
                let mut times_ns = StateTimes::default();
                times_ns[state as usize] = to_ns - from_ns;
                if from_ns <= *range_ns.end() && to_ns >= *range_ns.start() {
                    take(from_ns..=to_ns, times_ns);
                }
            }
        }
    }

    /// A thread's name and id, safe to print.
    pub fn thread_label(&self, id: u32) -> String {
        match self.threads.get(&id).filter(|thread| !thread.name.is_empty()) {
            Some(thread) => format!("{} ({id})", printable(&thread.name)),
            None => format!("thread {id}"),
        }
    }

    /// The threads, of which those that launch work come first, and then those that ran longest.
    pub fn threads_by_rank(&self) -> Vec<(u32, &Thread)> {
        let mut all: Vec<_> = self.threads.iter().map(|(&id, thread)| (id, thread)).collect();
        all.sort_by_key(|(_, it)| {
            (it.streams.is_empty(), std::cmp::Reverse(it.times_ns[ThreadState::Running as usize]))
        });
        all
    }

    /// The probe's sentences on what it cannot see, safe to print.
    pub fn probe_notes(&self) -> impl Iterator<Item = String> {
        self.probe_notes.iter().map(|note| printable(note))
    }

    /// Sentences on all that the samples leave out, safe to print.
    pub fn notes(&self) -> Vec<String> {
        let CpuGaps { lost_samples, cut_stacks, unsampled_threads, forks } = self.gaps;
        let counts = [
            ("stacks lost", lost_samples),
            ("stacks without their outer calls", cut_stacks),
            ("threads beyond the most that are sampled", unsampled_threads),
            ("forked children, which are not sampled", forks),
        ];
        let counts =
            counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {}", grouped(*count)));
        let counts = Some(Vec::from_iter(counts).join("; "))
            .filter(|it| !it.is_empty())
            .map(|it| format!("Gaps in the samples: {it}."));
        let forgotten =
            self.forgotten_until_ns.map(|_| "The oldest samples have left memory, and are in no profile.".to_owned());
        self.probe_notes().chain(counts).chain(forgotten).collect()
    }

    fn batches_until(&self, until_ns: i64) -> usize {
        self.batches.partition_point(|batch| *batch.span_ns.end() <= until_ns)
    }
}

impl Evictable for CpuLog {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn detail_bytes_until(&self, until_ns: i64) -> usize {
        self.batches.range(..self.batches_until(until_ns)).map(|batch| batch.bytes).sum()
    }

    fn evict_detail_until(&mut self, until_ns: i64) {
        for batch in self.batches.drain(..self.batches_until(until_ns)) {
            (self.bytes, self.forgotten_until_ns) = (self.bytes - batch.bytes, Some(*batch.span_ns.end()));
        }
    }

    /// Evicted batches leave only the threads' totals.
    fn coarsen(&mut self, _: u8) {}
}
