//! The thread that looks at the program's threads, and hands a batch on each second.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::Duration;

use tegralens_common::cpu_rights::CpuRights;
use tegralens_protocol::SamplingGaps;

use super::batch::{RawBatch, RawThread};
use super::mappings::Mappings;
use super::own_memory::OwnMemory;
use super::python::Interpreter;
use super::rivals::CoreHistory;
use super::roster::Roster;
use super::sampled_thread::{Readers, SampledThread};
use super::stack::PERIOD_NS;
use super::{rights, thread_files};
use crate::base::clock::monotonic_ns;
use crate::collect::inbox::thread_id;
use crate::collect::launchers;

const BATCH_NS: u64 = 1_000_000_000;

/// How often the threads and the libraries are listed. A thread that lives less long may be missed.
const CHOICE_PERIOD_NS: u64 = 250_000_000;

/// Listing hundreds of threads takes a millisecond, so it is done less often.
const CHOICE_PAUSE_PER_THREAD_NS: u64 = 1_000_000;

const MAX_ENDED_THREADS: usize = 96;

const NO_MEMORY: &str = "Python's functions and sleeping threads' stacks are not seen: Linux closes /proc/self/mem to a \
                         program that has changed its user or has file capabilities.";
const NO_SUMS: &str = "No thread is sampled, since /proc/self/task has no schedstat here.";
const NO_RINGS: &str = "Some threads have no native stacks while they run, since the program may lock too little memory. \
                        Raise its `ulimit -l` to 8192.";

/// Relaxed ordering is enough, as this guards no other memory.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Counts a child that the program has forked.
pub(crate) fn note_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

struct Sampler {
    readers: Readers,
    roster: Roster,
    /// The probe's own threads.
    helpers: [u32; 3],
    threads: BTreeMap<u32, SampledThread>,
    /// The threads that have ended or lost their place during this batch.
    ended: Vec<RawThread>,
    notes: Vec<String>,
    python_note: Option<String>,
    batch_start_ns: u64,
    next_choice_ns: u64,
}

/// Samples until `is_stopping`. `helpers` are the probe's other threads.
pub(super) fn run(helpers: [u32; 2], is_stopping: &AtomicBool, batches: &SyncSender<RawBatch>) {
    let mut sampler = Sampler::new([helpers[0], helpers[1], thread_id()]);
    // The first batch is empty, and tells that the sampling is on.
    sampler.hand_on(batches, false);
    let mut due_ns = monotonic_ns();
    while !is_stopping.load(Ordering::Relaxed) {
        sampler.look();
        if monotonic_ns() >= sampler.batch_start_ns + BATCH_NS {
            sampler.hand_on(batches, false);
        }
        let now_ns = monotonic_ns();
        due_ns = (due_ns + PERIOD_NS).max(now_ns + PERIOD_NS / 2);
        std::thread::sleep(Duration::from_nanos(due_ns - now_ns));
    }
    sampler.look();
    sampler.hand_on(batches, true);
}

impl Sampler {
    fn new(helpers: [u32; 3]) -> Self {
        let ((rights, note), memory) = (rights::find(), OwnMemory::open());
        let mut notes = Vec::from_iter(note);
        notes.extend((!memory.is_readable()).then(|| NO_MEMORY.to_owned()));
        notes.extend(thread_files::waiting_ns(thread_id()).is_none().then(|| NO_SUMS.to_owned()));
        FORKS.store(0, Ordering::Relaxed);
        let readers = Readers {
            rights,
            memory,
            mappings: Mappings::default(),
            python: None,
            cores: if rights == CpuRights::All { CoreHistory::open() } else { CoreHistory::default() },
            gaps: SamplingGaps::default(),
            calls: 0,
            lacks_rings: false,
            records: Vec::new(),
        };
        let (roster, threads, ended) = Default::default();
        let batch_start_ns = monotonic_ns();
        Self { readers, roster, helpers, threads, ended, notes, python_note: None, batch_start_ns, next_choice_ns: 0 }
    }

    fn look(&mut self) {
        let now_ns = monotonic_ns();
        let mut has_new_launcher = false;
        for thread in launchers::threads() {
            has_new_launcher |= self.roster.note_launcher(thread, now_ns);
        }
        if has_new_launcher || now_ns >= self.next_choice_ns {
            self.follow_libraries(now_ns);
            self.choose_threads(now_ns);
        }
        let ended = self.threads.iter_mut().filter_map(|(&id, thread)| (!thread.look(&mut self.readers)).then_some(id));
        Vec::from_iter(ended).into_iter().for_each(|id| self.end(id));
    }

    fn follow_libraries(&mut self, now_ns: u64) {
        let Readers { mappings, memory, python, .. } = &mut self.readers;
        if mappings.follow_changes(now_ns) && python.is_none() && self.python_note.is_none() && memory.is_readable() {
            match mappings.python_candidates().iter().find_map(|library| Interpreter::find(library, memory)) {
                Some(Ok(found)) => *python = Some(found),
                Some(Err(note)) => self.python_note = Some(note),
                None => {}
            }
        }
        python.iter_mut().for_each(|python| python.list_threads(memory));
    }

    fn choose_threads(&mut self, now_ns: u64) {
        let (chosen, left_out) = self.roster.choose(now_ns, &self.helpers, |id| self.threads.contains_key(&id));
        self.next_choice_ns = now_ns + CHOICE_PERIOD_NS + left_out as u64 * CHOICE_PAUSE_PER_THREAD_NS;
        self.readers.gaps.unsampled_threads = self.readers.gaps.unsampled_threads.max(left_out as u32);
        let displaced = Vec::from_iter(self.threads.keys().copied().filter(|id| !chosen.contains(id)));
        displaced.into_iter().for_each(|id| self.end(id));
        for id in chosen {
            let is_foremost = self.roster.is_foremost(id);
            match self.threads.get_mut(&id) {
                Some(thread) if is_foremost && !thread.is_foremost => {
                    thread.is_foremost = true;
                    thread.open_stacks(&mut self.readers);
                }
                Some(_) => {}
                None => {
                    self.threads.extend(SampledThread::start(id, is_foremost, &mut self.readers).map(|it| (id, it)))
                }
            }
        }
    }

    fn end(&mut self, id: u32) {
        let Some(mut thread) = self.threads.remove(&id) else { return };
        let last = thread.take();
        if self.ended.len() < MAX_ENDED_THREADS {
            self.ended.push(last);
        } else {
            self.readers.gaps.lost_samples += last.sample_count();
        }
    }

    fn hand_on(&mut self, batches: &SyncSender<RawBatch>, is_last: bool) {
        let mut threads = std::mem::take(&mut self.ended);
        for thread in self.threads.values_mut() {
            thread.follow_language(&mut self.readers);
            threads.push(thread.take());
        }
        let mut notes = self.notes.clone();
        notes.extend(self.python_note.clone().into_iter().chain(self.readers.lacks_rings.then(|| NO_RINGS.into())));
        let gaps = SamplingGaps { forks: FORKS.swap(0, Ordering::Relaxed), ..std::mem::take(&mut self.readers.gaps) };
        let end_ns = monotonic_ns();
        let start_ns = std::mem::replace(&mut self.batch_start_ns, end_ns);
        let batch = RawBatch { start_ns, end_ns, is_last, threads, launches: launchers::take_runs(), gaps, notes };
        self.readers.calls = 0;
        if is_last {
            drop(batches.send(batch));
        } else if let Err(TrySendError::Full(RawBatch { threads, mut gaps, .. })) = batches.try_send(batch) {
            gaps.lost_samples += threads.iter().map(RawThread::sample_count).sum::<u32>();
            self.readers.gaps = gaps;
        }
    }
}
