//! Chooses which threads are sampled, where a program has too many for all.

use std::collections::BTreeMap;

use super::thread_files;

/// Each takes up to 300 KiB of perf rings.
pub(super) const MAX_THREADS: usize = 32;

/// A thread that has launched work keeps its place for this long after it was last seen to.
const LAUNCHER_PATIENCE_NS: u64 = 30_000_000_000;

/// A thread that is sampled gives way only to one that has run twice as long and this much more.
const HEAD_START_NS: u64 = 1_000_000;

#[derive(Default)]
pub(super) struct Roster {
    /// Each thread's CPU time at the last choice.
    running_ns: BTreeMap<u32, u64>,
    launched_ns: BTreeMap<u32, u64>,
}

impl Roster {
    /// Notes that a thread launches work. Returns whether that is news.
    pub(super) fn note_launcher(&mut self, thread: u32, now_ns: u64) -> bool {
        self.launched_ns.insert(thread, now_ns).is_none()
    }

    /// Whether a thread is the main one or launches work.
    pub(super) fn is_foremost(&self, thread: u32) -> bool {
        thread == std::process::id() || self.launched_ns.contains_key(&thread)
    }

    /// Returns the threads to sample: the foremost, and then the busiest. It also returns how many are left out.
    pub(super) fn choose(
        &mut self,
        now_ns: u64,
        helpers: &[u32],
        is_sampled: impl Fn(u32) -> bool,
    ) -> (Vec<u32>, usize) {
        let threads = thread_files::all_threads().into_iter().filter(|thread| !helpers.contains(thread));
        let earlier_ns = std::mem::take(&mut self.running_ns);
        self.running_ns.extend(threads.filter_map(|thread| Some((thread, thread_files::running_ns(thread)?))));
        self.launched_ns
            .retain(|thread, seen_ns| self.running_ns.contains_key(thread) && now_ns < *seen_ns + LAUNCHER_PATIENCE_NS);

        let mut ranked = std::collections::BinaryHeap::new();
        for (&thread, running_ns) in &self.running_ns {
            let ran_ns = running_ns.saturating_sub(earlier_ns.get(&thread).copied().unwrap_or(0));
            let score_ns = if is_sampled(thread) { 2 * ran_ns + HEAD_START_NS } else { ran_ns };
            ranked.push((self.is_foremost(thread), score_ns, thread));
        }
        let chosen = std::iter::from_fn(|| ranked.pop()).take(MAX_THREADS).map(|(.., thread)| thread).collect();
        (chosen, ranked.len())
    }
}
