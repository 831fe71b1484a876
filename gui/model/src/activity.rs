//! Kernels, copies and memsets: totals for all of them, and single executions as far as the budget goes.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use tegralens_protocol::{ActivityBatch, Operation, Queue, Source, Work};

use crate::timeline::Timeline;
use crate::{Bar, Durations, Lane, names};

// Far above real use. What does not fit is counted in `unsorted`, except a launch shape, which is only not shown.
const MAX_PROGRAMS: usize = 16_384;
const MAX_TOTALS: usize = 1 << 17;
const MAX_NAME_BYTES: usize = 64 << 20;
const MAX_LANES: usize = 1024;
const MAX_WORKS: usize = 1 << 18;

/// A program that had the probe loaded.
#[derive(Debug)]
pub struct Program {
    /// `None` if damage took the frame that gave it.
    pub pid: Option<u32>,
    /// Linux's `comm`.
    pub name: String,
    /// Why it is not traced, and the fix.
    pub problem: Option<String>,
    /// Whether its probe is still connected.
    pub is_running: bool,
}

impl Program {
    /// Such as `python3 (4242)`, safe to print.
    pub fn label(&self) -> String {
        let name = tegralens_protocol::text::printable(&self.name);
        self.pid.map_or_else(|| name.clone(), |pid| format!("{name} ({pid})"))
    }
}

/// All executions of one name in one program.
#[derive(Debug)]
pub struct Totals {
    /// An index into [`Activity::programs`].
    pub program: usize,
    /// Demangled; for copies and memsets, as nvprof calls them.
    pub name: Arc<str>,
    /// False for copies and memsets.
    pub is_kernel: bool,
    /// How often and how long.
    pub durations: Durations,
    /// What copies and memsets moved.
    pub bytes: u64,
}

/// A bounded list in which each key has one entry.
#[derive(Debug)]
struct Table<K, V> {
    indexes: HashMap<K, usize>,
    entries: Vec<V>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { indexes: HashMap::default(), entries: Vec::new() }
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    fn index(&mut self, key: K, limit: usize, new: impl FnOnce() -> V) -> Option<usize> {
        if let Some(&index) = self.indexes.get(&key) {
            return Some(index);
        }
        (self.entries.len() < limit).then(|| {
            self.indexes.insert(key, self.entries.len());
            self.entries.push(new());
            self.entries.len() - 1
        })
    }
}

/// Where the executions of one of a segment's operations go.
#[derive(Clone, Copy, Debug)]
struct Destination {
    totals: usize,
    lane: Option<usize>,
    work: u32,
    bytes: u64,
}

#[derive(Debug)]
struct OpenSource {
    program: usize,
    /// By the segment's operation ids, filled in on first use.
    destinations: Vec<Option<Destination>>,
}

/// All GPU activity.
#[derive(Debug, Default)]
pub struct Activity {
    programs: Table<(Option<u32>, String), Program>,
    totals: Table<(usize, bool, Arc<str>), Totals>,
    lanes: Table<(usize, Queue), Lane>,
    works: Table<Work, Work>,
    demangled: HashMap<String, Arc<str>>,
    name_bytes: usize,
    sources: HashMap<u32, OpenSource>,
    max_bars: usize,
    bar_count: usize,
    /// Executions that are in the totals but not in a lane, for want of room.
    pub undrawn: u64,
    /// Executions that are not even in the totals, because of too many programs or names.
    pub(crate) unsorted: u64,
}

impl Activity {
    pub(crate) fn new(max_bars: usize) -> Self {
        Self { max_bars, ..Self::default() }
    }

    /// In the order of their first appearance.
    pub fn programs(&self) -> &[Program] {
        &self.programs.entries
    }

    /// In the order of their first appearance.
    pub fn totals(&self) -> &[Totals] {
        &self.totals.entries
    }

    /// In the order of their first appearance.
    pub fn lanes(&self) -> &[Lane] {
        &self.lanes.entries
    }

    /// A bar's launch shape or size.
    pub fn work(&self, bar: &Bar) -> Option<&Work> {
        self.works.entries.get(bar.work as usize)
    }

    /// The sum of all durations, of which a share is taken.
    pub fn total_ns(&self) -> f64 {
        self.totals().iter().map(|totals| totals.durations.total_ns as f64).sum()
    }

    /// Source ids hold within one run of the agent.
    pub(crate) fn end_run(&mut self) {
        self.sources.clear();
        self.programs.entries.iter_mut().for_each(|program| program.is_running = false);
    }

    fn program(&mut self, pid: Option<u32>, name: &str) -> Option<usize> {
        let new = || Program { pid, name: name.to_owned(), problem: None, is_running: false };
        self.programs.index((pid, name.to_owned()), MAX_PROGRAMS, new)
    }

    pub(crate) fn note_source(&mut self, id: u32, source: &Source) -> Option<&mut Program> {
        let open = self.sources.remove(&id);
        let index = self.program(Some(source.pid), &source.status.program)?;
        if !source.ended && self.sources.len() < MAX_PROGRAMS {
            let open = open.filter(|open| open.program == index);
            self.sources.insert(id, open.unwrap_or(OpenSource { program: index, destinations: Vec::new() }));
        }
        let program = &mut self.programs.entries[index];
        program.is_running = !source.ended;
        Some(program)
    }

    pub(crate) fn add(
        &mut self,
        source_id: u32,
        starts_segment: bool,
        batch: &ActivityBatch<'_>,
        timeline: &mut Timeline,
    ) {
        let known = self.sources.remove(&source_id);
        let unknown = || Some(OpenSource { program: self.program(None, "(unknown)")?, destinations: Vec::new() });
        let Some(mut source) = known.or_else(unknown) else {
            self.unsorted += batch.spans.len() as u64;
            return;
        };
        if starts_segment {
            source.destinations.clear();
        }
        source.destinations.resize(batch.operations.len(), None);

        for span in &batch.spans {
            let (start_ns, end_ns) = (timeline.axis_from_board(span.start_ns), timeline.axis_from_board(span.end_ns));
            // By its end, so that adjoining clips count each execution once.
            if !timeline.admit(end_ns) {
                continue;
            }
            let slot = &mut source.destinations[span.operation];
            *slot = slot.or_else(|| self.destination(source.program, &batch.operations[span.operation], batch.names));
            let Some(Destination { totals, lane, work, bytes }) = *slot else {
                self.unsorted += 1;
                continue;
            };
            let entry = &mut self.totals.entries[totals];
            entry.durations.add(span.end_ns - span.start_ns);
            entry.bytes = entry.bytes.saturating_add(bytes);
            if let Some(lane) = lane {
                self.lanes.entries[lane].bars.push(Bar { start_ns, end_ns, totals: totals as u32, work });
                self.bar_count += 1;
            } else {
                self.undrawn += 1;
            }
        }
        if self.sources.len() < MAX_PROGRAMS {
            self.sources.insert(source_id, source);
        }
        self.lanes.entries.iter_mut().for_each(Lane::settle);
        self.keep_within_budget();
    }

    fn destination(&mut self, program: usize, operation: &Operation, names: &[String]) -> Option<Destination> {
        let mut work = operation.work;
        let (name, is_kernel, bytes) = match &mut work {
            Work::Kernel { name, .. } => {
                // The id means nothing outside its segment.
                let mangled = &names[std::mem::take(&mut name.0) as usize];
                (self.demangle(mangled)?, true, 0)
            }
            Work::Copy { direction, bytes, .. } => (names::copy(*direction).into(), false, *bytes),
            Work::Memset { bytes } => (names::MEMSET.into(), false, *bytes),
        };
        let key = (program, is_kernel, Arc::clone(&name));
        let totals = self.totals.index(key, MAX_TOTALS, || Totals {
            program,
            name,
            is_kernel,
            durations: Durations::default(),
            bytes: 0,
        })?;
        let max_lanes = if self.max_bars == 0 { 0 } else { MAX_LANES };
        let lane = self.lanes.index((program, operation.queue), max_lanes, || Lane::new(program, operation.queue));
        let work = self.works.index(work, MAX_WORKS, || work).map_or(u32::MAX, |index| index as u32);
        Some(Destination { totals, lane, work, bytes })
    }

    fn demangle(&mut self, mangled: &str) -> Option<Arc<str>> {
        if !self.demangled.contains_key(mangled) && self.name_bytes < MAX_NAME_BYTES {
            let name = names::demangled(mangled);
            self.name_bytes += mangled.len() + name.len();
            self.demangled.insert(mangled.to_owned(), name.into());
        }
        self.demangled.get(mangled).cloned()
    }

    /// Forgets the oldest quarter of the fullest lane, and all that is as old in the others.
    fn keep_within_budget(&mut self) {
        while self.bar_count > self.max_bars
            && let Some(fullest) = self.lanes().iter().map(|lane| &lane.bars).max_by_key(|bars| bars.len())
        {
            let until_ns = fullest[fullest.len() / 4].start_ns;
            let forgotten: usize = self.lanes.entries.iter_mut().map(|lane| lane.forget_until(until_ns)).sum();
            self.bar_count -= forgotten;
            self.undrawn += forgotten as u64;
        }
    }
}
