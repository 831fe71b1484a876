//! Sums up the activity log by program, second and name, and thins the programs' memory curves to the second.

use std::collections::{BTreeMap, HashMap};

use tegralens_protocol::{
    ActivityBatch, CudaMemory, Digest, Frame, MemoryLevel, Missed, NameId, Operation, Payload, Period, Position,
    Source, Sum, Work,
};

use super::observer::{Activity, ActivityObserver};

const SECOND_NS: u64 = 1_000_000_000;

// These limits are for one program between two syncs, and are ten times what a large model needs. The rest is counted
// as lost.
const MAX_SUMS: usize = 4096;
const MAX_NAME_BYTES: usize = 256 << 10;

/// This is more than can connect between two syncs. A program that has ended is forgotten at the next sync.
const MAX_PROGRAMS: usize = 1024;

/// How many changes of mode are kept of one program between two syncs.
const MAX_CHANGES: usize = 8;

/// A program that is silent for this long has ended. Its probe announces itself far more often.
const MAX_SILENCE_NS: u64 = 30 * SECOND_NS;

/// What makes executions one row of a report.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Kernel(String),
    /// The direction, and whether the copy is OpenCL's.
    Copy(u8, bool),
    Memset(bool),
    Graph(u32),
}

/// One name in the digest that is being made.
struct Row {
    max_ns: u64,
    /// The last period that has a sum for this name, counted from 1.
    period_number: usize,
    /// The index of that sum within its period.
    sum_index: usize,
    /// When the longest execution of that sum ended.
    longest_end_ns: u64,
}

#[derive(Default)]
struct PendingDigest {
    digest: Digest,
    indexes: HashMap<Key, usize>,
    rows: Vec<Row>,
    /// The row of each operation id of the open segment, filled in on first use.
    slots: Vec<Option<usize>>,
    sums: usize,
    name_bytes: usize,
}

#[derive(Default)]
struct Program {
    /// The program's last `Source`, with its time.
    source: Option<(Source, u64)>,
    /// The moments since the last digest at which its mode or its problem changed.
    changes: Vec<(Source, u64)>,
    memory: Option<CudaMemory>,
    pending: PendingDigest,
    busy_until_ns: u64,
}

#[derive(Default)]
pub(crate) struct Digester {
    programs: BTreeMap<u32, Program>,
    lost: u64,
    /// The position of the last wire frame that has been summed up.
    pub(crate) position: Position,
}

impl ActivityObserver for Digester {
    fn observe(&mut self, frame: &Frame, activity: &Activity<'_>, lost: u64) {
        self.position = frame.position().unwrap_or(self.position);
        self.lost = self.lost.saturating_add(lost);
        let has_room = self.programs.len() < MAX_PROGRAMS || self.programs.contains_key(&frame.source());
        let program = (has_room && frame.source() != 0).then(|| self.programs.entry(frame.source()).or_default());
        match (activity, program) {
            (Activity::Source(source), Some(program)) => program.note_source((*source).clone(), frame.time_ns()),
            (Activity::Memory(memory), Some(program)) => program.add_memory((*memory).clone()),
            (Activity::Batch(batch), Some(program)) => self.lost = self.lost.saturating_add(program.add(frame, batch)),
            (Activity::Batch(batch), None) => self.lost = self.lost.saturating_add(batch.spans.len() as u64),
            (Activity::Source(_) | Activity::Memory(_), None) | (Activity::Other, _) => {}
        }
    }
}

impl Digester {
    /// Returns the wire frames for all that has been summed up, each with its source and with what it adds to the
    /// tally.
    pub(crate) fn finish(&mut self, now_ns: u64) -> Vec<(u32, Frame, u64)> {
        let mut frames = Vec::new();
        self.programs.retain(|&id, program| {
            let mut push = |frame: Result<Frame, _>, records: u64| match frame {
                Ok(frame) => frames.push((id, frame, records)),
                Err(_) => self.lost = self.lost.saturating_add(records),
            };
            let Some((source, announced_ns)) = &program.source else {
                self.lost = self.lost.saturating_add(program.pending.digest.records);
                return false;
            };
            // A program that has ended must not seem to have run until now.
            let last_seen_ns = if source.ended { *announced_ns } else { now_ns };
            for (source, time_ns) in program.changes.drain(..).chain([(source.clone(), last_seen_ns)]) {
                push(Source { ended: false, ..source }.to_frame(time_ns), 0);
            }
            if let Some(memory) = program.memory.take() {
                push(memory.to_frame(now_ns), 0);
            }
            program.pending.end_period();
            let PendingDigest { digest, .. } = std::mem::take(&mut program.pending);
            if digest.records > 0 {
                push(digest.to_frame(now_ns), digest.records);
            }
            let has_ended = source.ended || now_ns > announced_ns + MAX_SILENCE_NS;
            if has_ended {
                push(Source { ended: true, ..source.clone() }.to_frame(last_seen_ns), 0);
            }
            !has_ended
        });
        // With no program left to carry a loss, it needs a wire frame of its own.
        if frames.is_empty() && self.lost > 0 {
            frames.extend(Missed { frames: 1, items: self.lost }.to_frame(now_ns).map(|frame| (0, frame, 0)));
        }
        if let Some((_, _, records)) = frames.last_mut() {
            *records = records.saturating_add(std::mem::take(&mut self.lost));
        }
        frames
    }
}

impl Program {
    fn note_source(&mut self, source: Source, time_ns: u64) {
        let (status, last) = (&source.status, self.source.as_ref().map(|(last, _)| &last.status));
        let has_changed = last.map_or(status.problem.is_some(), |last| {
            (last.tracing.mode, &last.problem) != (status.tracing.mode, &status.problem)
        });
        // Once the list is full it ends with a problem, so that too much counts as not traced, and never too little.
        let ends_with_problem = self.changes.last().is_some_and(|(last, _)| last.status.problem.is_some());
        let must_be_kept = status.problem.is_some() && !ends_with_problem;
        if has_changed && (self.changes.len() < MAX_CHANGES || must_be_kept) {
            self.changes.push((source.clone(), time_ns));
        }
        self.source = Some((source, time_ns));
    }

    /// Keeps the peak and the last level of each second. Failures are events too, so none is lost with the other
    /// levels.
    fn add_memory(&mut self, mut memory: CudaMemory) {
        let CudaMemory { mut levels, mut failures, .. } = self.memory.take().unwrap_or_default();
        levels.append(&mut memory.levels);
        for second in levels.chunk_by(|one, next| one.time_ns / SECOND_NS == next.time_ns / SECOND_NS) {
            let peak = second.iter().copied().max_by_key(MemoryLevel::total_bytes);
            memory.levels.extend(peak.into_iter().chain(second.last().copied()));
        }
        memory.levels.dedup();
        memory.levels.drain(..memory.levels.len().saturating_sub(CudaMemory::MAX_LEVELS));
        failures.append(&mut memory.failures);
        memory.failures = failures.split_off(failures.len().saturating_sub(CudaMemory::MAX_FAILURES));
        self.memory = Some(memory);
    }

    /// Adds a batch, and returns how many of its executions found no room.
    fn add(&mut self, frame: &Frame, batch: &ActivityBatch<'_>) -> u64 {
        let (pending, sent_ns) = (&mut self.pending, frame.time_ns());
        if frame.starts_segment() {
            pending.slots.clear();
        }
        pending.slots.resize(batch.operations.len(), None);
        let mut spans: Vec<_> =
            batch.spans.iter().filter(|it| batch.operations[it.operation].work.is_on_gpu()).collect();
        spans.sort_unstable_by_key(|span| span.start_ns);

        // A new segment starts a new period. Detail frames begin with a segment, and so cover whole periods.
        let goes_on = |period: &Period| {
            !frame.starts_segment()
                && period.sent_ns[0] / SECOND_NS == sent_ns / SECOND_NS
                && period.weight == batch.weight
        };
        let Some(first) = spans.first().filter(|_| pending.sums < MAX_SUMS) else { return spans.len() as u64 };
        if !pending.digest.periods.last().is_some_and(goes_on) {
            pending.end_period();
            let period =
                Period { from_ns: first.start_ns, sent_ns: [sent_ns; 2], weight: batch.weight, ..Period::default() };
            pending.digest.periods.push(period);
            pending.sums += 1;
        }
        let mut lost = 0;
        for span in spans {
            let (operation, duration_ns) = (&batch.operations[span.operation], span.end_ns - span.start_ns);
            pending.slots[span.operation] =
                pending.slots[span.operation].or_else(|| pending.row(operation, batch.names));
            let is_added =
                pending.slots[span.operation].and_then(|row| pending.add(row, operation, duration_ns, span.end_ns));
            lost += u64::from(is_added.is_none());
            let Some(period) = pending.digest.periods.last_mut() else { continue };
            (period.from_ns, period.to_ns) = (period.from_ns.min(span.start_ns), period.to_ns.max(span.end_ns));
            period.busy_ns += span.end_ns.saturating_sub(span.start_ns.max(self.busy_until_ns));
            period.sent_ns[1] = sent_ns;
            self.busy_until_ns = self.busy_until_ns.max(span.end_ns);
        }
        lost
    }
}

impl PendingDigest {
    fn row(&mut self, operation: &Operation, names: &[String]) -> Option<usize> {
        let key = match operation.work {
            Work::Kernel { name, .. } => Key::Kernel(names[name.0 as usize].clone()),
            Work::Copy { direction, .. } => Key::Copy(direction, operation.queue.opencl_device().is_some()),
            Work::Memset { .. } => Key::Memset(operation.queue.opencl_device().is_some()),
            _ => Key::Graph(operation.graph),
        };
        if let Some(&row) = self.indexes.get(&key) {
            return Some(row);
        }
        if self.rows.len() >= MAX_SUMS || self.name_bytes >= MAX_NAME_BYTES {
            return None;
        }
        let mut operation = *operation;
        if let (Key::Kernel(text), Work::Kernel { name, .. }) = (&key, &mut operation.work) {
            *name = NameId(self.digest.names.len() as u32);
            self.digest.names.push(text.clone());
            self.name_bytes += text.len();
        }
        self.digest.operations.push(operation);
        self.rows.push(Row { max_ns: 0, period_number: 0, sum_index: 0, longest_end_ns: 0 });
        Some(*self.indexes.entry(key).or_insert(self.rows.len() - 1))
    }

    /// Adds one execution to the last period. Returns `None` if there is no room for it.
    fn add(&mut self, index: usize, operation: &Operation, duration_ns: u64, end_ns: u64) -> Option<()> {
        let (number, row) = (self.digest.periods.len(), &mut self.rows[index]);
        let period = self.digest.periods.last_mut()?;
        if row.period_number != number {
            self.sums = Some(self.sums + 1).filter(|&sums| sums <= MAX_SUMS)?;
            (row.period_number, row.sum_index, row.longest_end_ns) = (number, period.sums.len(), 0);
            period.sums.push(Sum { operation: index as u32, min_ns: u64::MAX, ..Sum::default() });
        }
        let (sum, times) = (&mut period.sums[row.sum_index], u64::from(period.weight.unwrap_or(1)));
        sum.count = Some(sum.count + times).filter(|&count| count <= Sum::MAX_COUNT)?;
        sum.total_ns = sum.total_ns.saturating_add(duration_ns.saturating_mul(times));
        sum.min_ns = sum.min_ns.min(duration_ns);
        if duration_ns >= sum.max_ns {
            (sum.max_ns, row.longest_end_ns) = (duration_ns, end_ns);
        }
        if let Work::Copy { bytes, .. } | Work::Memset { bytes } = operation.work {
            sum.bytes = sum.bytes.saturating_add(bytes.saturating_mul(times));
        }
        if duration_ns > row.max_ns {
            row.max_ns = duration_ns;
            let known = std::mem::replace(&mut self.digest.operations[index], *operation).work;
            if let (Work::Kernel { name: known, .. }, Work::Kernel { name, .. }) =
                (known, &mut self.digest.operations[index].work)
            {
                *name = known;
            }
        }
        self.digest.records += 1;
        Some(())
    }

    /// Fills in the ages of the longest executions, which count back from the period's end.
    fn end_period(&mut self) {
        let Some(Period { to_ns, sums, .. }) = self.digest.periods.last_mut() else { return };
        for sum in sums {
            sum.longest_age_ns = *to_ns - self.rows[sum.operation as usize].longest_end_ns;
        }
    }
}
