//! Follows allocations and frees, so that the program's CUDA memory is a curve.
//!
//! Changes come out of order, since each thread fills its own buffer. For each address the latest in time holds, and a
//! free leaves a mark for a while, in case its allocation is still to come.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{LazyLock, Mutex};

use tegralens_protocol::{Context, CudaMemory, FailedAllocation, MemoryKind, MemoryLevel};

/// This many blocks take about 6 MiB. Frameworks hold some thousands.
const MAX_BLOCKS: usize = 1 << 16;
const MAX_PENDING: usize = 4096;
const MAX_CONTEXTS: usize = 64;

/// How long a free is remembered, which is far longer than CUPTI holds a record back.
const MARK_LIFE_NS: u64 = 10_000_000_000;

/// How long a failure waits for the records of what was allocated before it. A busy GPU holds them back for 100 ms.
const FAILURE_PATIENCE_NS: u64 = 150_000_000;

/// The stack limit of a new context on every GPU from the Jetson Nano on.
const DEFAULT_STACK_LIMIT_BYTES: u64 = 1024;

pub(crate) static ALLOCATIONS: LazyLock<Mutex<Allocations>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    pub(crate) time_ns: u64,
    pub(crate) address: u64,
    pub(crate) action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Allocate {
        kind: MemoryKind,
        bytes: u64,
        context: u32,
    },
    Free,
    /// Frees all that is mapped in `bytes` bytes from the address on.
    Unmap {
        bytes: u64,
    },
    /// The pool at the address has this size, perhaps after an allocation from it or a free.
    SizePool {
        bytes: u64,
        is_allocation: Option<bool>,
    },
    /// Frees all of a context's memory. CUPTI gives no record of that.
    EndContext(u32),
}

/// How far CUPTI's records have come.
#[derive(Clone, Copy)]
pub(crate) struct RecordProgress {
    /// All changes before this time have been noted.
    pub(crate) known_until_ns: u64,
    /// Whether more records can still come, and so can be waited for.
    pub(crate) may_wait: bool,
}

/// What is known of one address. A block of no bytes marks a free.
#[derive(Clone, Copy)]
struct Block {
    time_ns: u64,
    bytes: u64,
    kind: MemoryKind,
    context: u32,
}

#[derive(Default)]
pub(crate) struct Allocations {
    pending: Vec<Change>,
    /// The failures in order of time. They wait among the pending changes, so that each is sent with what was held at
    /// its moment.
    pending_failures: VecDeque<FailedAllocation>,
    blocks: BTreeMap<u64, Block>,
    held: MemoryLevel,
    /// Payloads that end with a failure, and so are complete.
    finished: Vec<CudaMemory>,
    /// The next payload. Its counts continue from one payload to the next.
    next: CudaMemory,
    contexts: BTreeMap<u32, Context>,
    /// Whether a stack limit may have been set unseen.
    has_missed_calls: bool,
    ended_ns_by_context: BTreeMap<u32, u64>,
    swept_ns: u64,
}

impl Allocations {
    /// Starts afresh in a program that may hold memory already. The counts continue.
    pub(crate) fn restart(&mut self) {
        let CudaMemory { allocations, frees, failed, .. } = self.next;
        let next = CudaMemory { is_partial: true, allocations, frees, failed, ..CudaMemory::default() };
        *self = Self { next, has_missed_calls: true, ..Self::default() };
    }

    pub(crate) fn mark_partial(&mut self) {
        self.next.is_partial = true;
    }

    pub(crate) fn note(&mut self, change: Change) {
        if let Action::EndContext(id) = change.action {
            self.contexts.remove(&id);
        }
        self.pending.push(change);
        if self.pending.len() >= MAX_PENDING {
            self.settle(u64::MAX);
        }
    }

    pub(crate) fn note_failure(&mut self, mut failure: FailedAllocation) {
        self.next.failed += 1;
        if self.finished.len() + self.pending_failures.len() >= CudaMemory::MAX_FAILURES {
            let earlier = self.pending_failures.pop_back().or_else(|| self.finished.pop()?.failures.pop());
            failure.count = failure.count.saturating_add(earlier.map_or(0, |earlier| earlier.count));
        }
        self.pending_failures.push_back(failure);
    }

    /// Whether [`note_context`](Self::note_context) would learn anything without a limit.
    pub(crate) fn lacks_context(&self, id: u32) -> bool {
        !self.has_missed_calls && !self.contexts.contains_key(&id)
    }

    /// Notes a context. `limit_bytes` is its stack limit, if the program has set or read one.
    pub(crate) fn note_context(&mut self, id: u32, device: u32, limit_bytes: Option<u64>) {
        if self.contexts.len() < MAX_CONTEXTS || self.contexts.contains_key(&id) {
            let default = Context { id, device, stack_limit_bytes: DEFAULT_STACK_LIMIT_BYTES };
            let context = self.contexts.entry(id).or_insert(default);
            context.stack_limit_bytes = limit_bytes.unwrap_or(context.stack_limit_bytes);
        }
    }

    pub(crate) fn contexts(&self) -> Vec<Context> {
        self.contexts.values().copied().collect()
    }

    /// Returns what has changed since the last call. If nothing has and `is_due`, it returns the present level.
    ///
    /// A payload with a failure ends at that failure, so its last level is exactly what the program held then.
    pub(crate) fn take(&mut self, now_ns: u64, is_due: bool, records: RecordProgress) -> Vec<CudaMemory> {
        let lacks_records = |failure: &FailedAllocation| failure.time_ns > records.known_until_ns;
        let must_wait = |failure: &FailedAllocation| {
            records.may_wait && lacks_records(failure) && now_ns < failure.time_ns + FAILURE_PATIENCE_NS
        };
        if !self.pending_failures.front().is_some_and(must_wait) {
            self.settle(records.known_until_ns);
            if self.next.levels.is_empty() && is_due {
                self.add_level(now_ns);
            }
            if !self.next.levels.is_empty() {
                self.finish_frame(None, false);
            }
        }
        std::mem::take(&mut self.finished)
    }

    fn finish_frame(&mut self, failure: Option<FailedAllocation>, lacks_records: bool) {
        let (levels, failures) = (std::mem::take(&mut self.next.levels), Vec::from_iter(failure));
        let is_partial = self.next.is_partial || lacks_records;
        self.finished.push(CudaMemory { levels, failures, is_partial, ..self.next.clone() });
    }

    fn finish_failures_before(&mut self, time_ns: u64, known_until_ns: u64) {
        while let Some(failure) = self.pending_failures.pop_front_if(|failure| failure.time_ns < time_ns) {
            self.add_level(failure.time_ns);
            let lacks_records = failure.time_ns > known_until_ns;
            self.finish_frame(Some(failure), lacks_records);
        }
    }

    fn settle(&mut self, known_until_ns: u64) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|change| change.time_ns);
        for change in pending {
            self.finish_failures_before(change.time_ns, known_until_ns);
            self.apply(change);
            self.add_level(change.time_ns);
        }
        self.finish_failures_before(u64::MAX, known_until_ns);
        let is_crowded = self.blocks.len() >= MAX_BLOCKS / 2;
        let sweep_period_ns = if is_crowded { MARK_LIFE_NS / 100 } else { MARK_LIFE_NS };
        if self.held.time_ns >= self.swept_ns + sweep_period_ns {
            let swept_ns = std::mem::replace(&mut self.swept_ns, self.held.time_ns);
            self.blocks.retain(|_, block| block.bytes > 0 || block.time_ns > swept_ns);
        }
    }

    /// Appends the present level. When the payload is full, the higher of each two levels stands for both, so the curve
    /// is never too low.
    fn add_level(&mut self, time_ns: u64) {
        self.held.time_ns = self.held.time_ns.max(time_ns);
        let levels = &mut self.next.levels;
        if levels.len() >= CudaMemory::MAX_LEVELS {
            let higher = |pair: &[MemoryLevel]| {
                Some(MemoryLevel {
                    time_ns: pair.first()?.time_ns,
                    ..*pair.iter().max_by_key(|level| level.total_bytes())?
                })
            };
            *levels = levels.chunks(2).filter_map(higher).collect();
        }
        levels.push(self.held);
    }

    fn apply(&mut self, Change { time_ns, address, action }: Change) {
        match action {
            Action::Allocate { kind, bytes, context } => {
                self.next.allocations[kind as usize] += 1;
                self.place(address, Block { time_ns, bytes, kind, context });
                if let Some(&ended_ns) = self.ended_ns_by_context.get(&context).filter(|&&ended_ns| ended_ns > time_ns)
                {
                    self.free(address, ended_ns);
                }
            }
            Action::Free => self.free(address, time_ns),
            Action::Unmap { bytes } => {
                let within = self.blocks.range(address..address.saturating_add(bytes));
                let mapped = within.filter(|(_, block)| block.kind == MemoryKind::Mapped).map(|(&address, _)| address);
                for address in mapped.collect::<Vec<_>>() {
                    self.free(address, time_ns);
                }
            }
            Action::SizePool { bytes, is_allocation } => {
                let CudaMemory { allocations, frees, .. } = &mut self.next;
                match is_allocation {
                    Some(true) => allocations[MemoryKind::Pool as usize] += 1,
                    Some(false) => frees[MemoryKind::Pool as usize] += 1,
                    None => {}
                }
                let block = Block { time_ns, bytes, kind: MemoryKind::Pool, context: 0 };
                if let Some(replaced) = self.swap(address, block) {
                    self.held.bytes[replaced.kind as usize] -= replaced.bytes;
                }
            }
            Action::EndContext(id) => {
                if self.ended_ns_by_context.len() >= MAX_CONTEXTS {
                    self.ended_ns_by_context.pop_first();
                }
                self.ended_ns_by_context.insert(id, time_ns);
                let of_context = self.blocks.iter().filter(|(_, block)| block.context == id);
                let addresses: Vec<_> = of_context.map(|(&address, _)| address).collect();
                addresses.into_iter().for_each(|address| self.free(address, time_ns));
            }
        }
    }

    fn free(&mut self, address: u64, time_ns: u64) {
        self.place(address, Block { time_ns, bytes: 0, kind: MemoryKind::Device, context: 0 });
    }

    /// Puts a block at an address. Whichever block gives way has been freed.
    fn place(&mut self, address: u64, block: Block) {
        if let Some(gone) = self.swap(address, block).filter(|gone| gone.bytes > 0) {
            self.held.bytes[gone.kind as usize] -= gone.bytes;
            self.next.frees[gone.kind as usize] += 1;
        }
    }

    /// Counts `block` as held, and gives the earlier of it and the one at its address.
    fn swap(&mut self, address: u64, block: Block) -> Option<Block> {
        // Sums of 65,536 such sizes cannot overflow.
        const MAX_BYTES: u64 = 1 << 47;

        let known = self.blocks.get(&address).copied();
        if known.is_none() && self.blocks.len() >= MAX_BLOCKS || block.bytes > MAX_BYTES {
            self.next.is_partial |= block.bytes > 0;
            return None;
        }
        self.held.bytes[block.kind as usize] += block.bytes;
        if known.is_some_and(|known| known.time_ns > block.time_ns) {
            Some(block)
        } else {
            self.blocks.insert(address, block)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocate(time_ns: u64, address: u64, kind: MemoryKind, bytes: u64) -> Change {
        let context = u32::from(kind != MemoryKind::Mapped);
        Change { time_ns, address, action: Action::Allocate { kind, bytes, context } }
    }

    const ALL_KNOWN: RecordProgress = RecordProgress { known_until_ns: u64::MAX, may_wait: true };

    fn failure(time_ns: u64) -> FailedAllocation {
        FailedAllocation { time_ns, count: 1, call: "cuMemAlloc".into(), asked_bytes: Some(9), error: 2 }
    }

    /// For each failure: how many it stands for, and what was held, if that is known.
    fn held_at_failures(memories: &[CudaMemory]) -> Vec<(u32, Option<u64>)> {
        let of_frame = |memory: &CudaMemory| {
            let held_bytes = memory.levels.last()?.total_bytes();
            Some((memory.failures.first()?.count, (!memory.is_partial).then_some(held_bytes)))
        };
        memories.iter().filter_map(of_frame).collect()
    }

    #[test]
    fn a_failure_is_told_with_what_was_held_at_its_moment_however_the_records_come() {
        let mut allocations = Allocations::default();
        allocations.note(allocate(1, 100, MemoryKind::Device, 43));
        allocations.take(2, false, ALL_KNOWN);
        // The cache is freed right after the failure, and a storm of changes follows.
        allocations.note_failure(failure(10));
        allocations.note(Change { time_ns: 11, address: 100, action: Action::Free });
        (12..200).for_each(|time_ns| allocations.note(allocate(time_ns, time_ns, MemoryKind::Device, 1)));
        let held_back = RecordProgress { known_until_ns: 3, may_wait: true };
        assert_eq!(allocations.take(300, true, held_back), []);
        allocations.note(allocate(5, 1000, MemoryKind::Device, 7));
        assert_eq!(held_at_failures(&allocations.take(400, false, ALL_KNOWN)), [(1, Some(50))]);

        allocations.note_failure(failure(500));
        assert_eq!(held_at_failures(&allocations.take(500 + FAILURE_PATIENCE_NS, false, held_back)), [(1, None)]);
        assert!(!allocations.take(1 << 40, true, ALL_KNOWN)[0].is_partial);
    }

    #[test]
    fn a_storm_of_failures_is_counted_in_a_few_frames() {
        let mut allocations = Allocations::default();
        for time_ns in 0..10_000 {
            allocations.note(allocate(2 * time_ns, 1, MemoryKind::Device, 5));
            allocations.note_failure(failure(2 * time_ns + 1));
        }
        let sent_status = held_at_failures(&allocations.take(0, false, ALL_KNOWN));
        assert_eq!(sent_status, [1, 1, 1, 9997].map(|count| (count, Some(5))));
    }

    /// The last payload, when one is taken between any two changes so that sorting cannot help.
    fn outcome(changes: &[Change]) -> CudaMemory {
        let mut allocations = Allocations::default();
        let frames = changes.iter().filter_map(|&change| {
            allocations.note(change);
            allocations.take(0, false, ALL_KNOWN).pop()
        });
        frames.last().unwrap()
    }

    #[test]
    fn the_order_of_arrival_does_not_matter() {
        let mut random = fastrand::Rng::with_seed(4);
        let (mut changes, mut held) = (Vec::new(), BTreeMap::new());
        for time_ns in 1..2000 {
            let (address, bytes) = (random.u64(..40), random.u64(1..1000));
            changes.push(if held.remove(&address).is_some() {
                Change { time_ns, address, action: Action::Free }
            } else {
                held.insert(address, bytes);
                allocate(time_ns, address, MemoryKind::Device, bytes)
            });
        }
        random.shuffle(&mut changes);
        let memory = outcome(&changes);
        assert_eq!(memory.levels.last().unwrap().total_bytes(), held.values().sum());
        assert_eq!(memory.allocations[0] - memory.frees[0], held.len() as u64);
    }

    #[test]
    fn a_reset_frees_its_context_also_when_the_records_come_after_it() {
        let memory = outcome(&[
            allocate(1, 100, MemoryKind::Device, 7),
            Change { time_ns: 5, address: 0, action: Action::EndContext(1) },
            allocate(2, 200, MemoryKind::Pinned, 8),
            allocate(6, 100, MemoryKind::Device, 9),
        ]);
        assert_eq!(memory.levels[0].bytes, [9, 0, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn one_unmap_frees_several_mappings_and_a_pool_counts_by_its_size() {
        let size_pool = |time_ns, bytes| Change {
            time_ns,
            address: 9000,
            action: Action::SizePool { bytes, is_allocation: Some(true) },
        };
        let mapped = [0, 10, 20].map(|address| allocate(1, address, MemoryKind::Mapped, 10));
        let unmap = Change { time_ns: 2, address: 0, action: Action::Unmap { bytes: 20 } };
        let memory = outcome(&[&mapped[..], &[unmap, size_pool(3, 32), size_pool(4, 64)]].concat());
        assert_eq!((memory.levels[0].bytes, memory.frees), ([0, 0, 0, 0, 64, 10, 0], [0, 0, 0, 0, 0, 2, 0]));
    }

    #[test]
    fn a_restart_forgets_what_was_held_and_keeps_the_counts() {
        let mut allocations = Allocations::default();
        allocations.note(allocate(1, 100, MemoryKind::Device, 7));
        allocations.take(2, false, ALL_KNOWN);
        allocations.restart();
        allocations.note(allocate(3, 200, MemoryKind::Device, 9));
        let memory = allocations.take(4, false, ALL_KNOWN).remove(0);
        assert_eq!((memory.levels[0].total_bytes(), memory.allocations[0], memory.is_partial), (9, 2, true));
    }

    #[test]
    fn a_storm_keeps_its_peak_and_a_leak_stays_bounded() {
        let mut allocations = Allocations::default();
        for index in 0..5000 {
            allocations.note(allocate(2 * index, 1, MemoryKind::Device, if index == 77 { 999 } else { 1 }));
            allocations.note(Change { time_ns: 2 * index + 1, address: 1, action: Action::Free });
        }
        let levels = allocations.take(0, false, ALL_KNOWN).remove(0).levels;
        assert_eq!(levels[0].time_ns, 0);
        let levels: Vec<_> = levels.iter().map(MemoryLevel::total_bytes).collect();
        assert!(levels.len() <= CudaMemory::MAX_LEVELS && levels.contains(&999) && levels.ends_with(&[0]));

        (0..100_000).for_each(|address| allocations.note(allocate(20_000, address, MemoryKind::Device, 1)));
        assert!(allocations.take(0, false, ALL_KNOWN).remove(0).is_partial && allocations.blocks.len() <= MAX_BLOCKS);
    }
}
