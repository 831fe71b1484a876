//! Counters of kernels and events, kept by a thread that follows both logs.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use tegralens_common::kernel_names::Label;
use tegralens_common::text::cut;
use tegralens_protocol::{Digest, Events, Frame, Kind, Operation, Payload, Source, Work, event};

use super::page::{Family, Page};
use super::processes::OTHERS;
use crate::history::digester::Digester;
use crate::history::{History, READ_PERIOD};
use crate::host::clock::monotonic_ns;
use crate::host::lock::lock;

/// Each row is two series. ResNet-50 has about 30 kernels, and a language model a few more.
const MAX_ROWS: usize = 200;

/// When all rows are taken, one that has been idle this long makes room: autotuning runs hundreds of kernels once.
/// It is longer than a scrape's interval, so that what the row counted has been seen.
const MAX_IDLE_NS: u64 = 300_000_000_000;

const MAX_NAME_BYTES: usize = 128;
const MAX_CACHED_NAMES: usize = 2048;

/// These start at zero, so that `increase` sees the first one.
const ALARMING_EVENTS: [&str; 7] = [
    event::OOM_KILL,
    event::ALLOCATION_FAILED,
    event::GPU_FAULT,
    event::OVER_CURRENT,
    event::THERMAL_THROTTLE,
    event::BLACK_BOX_PAUSED,
    event::BLACK_BOX_RESUMED,
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    program: String,
    kernel: String,
    class: &'static str,
}

#[derive(Default)]
struct Row {
    count: u64,
    total_ns: u64,
    last_ns: u64,
}

#[derive(Default)]
pub(super) struct Totals {
    rows: BTreeMap<Key, Row>,
    others: Row,
    lost: u64,
    /// The count of each kind of event. The kinds are bounded, since only the agent writes them.
    events: BTreeMap<String, u64>,
}

/// Starts the thread that counts. It ends when the totals are dropped.
pub(super) fn follow(history: &History) -> std::io::Result<Arc<Mutex<Totals>>> {
    let events = ALARMING_EVENTS.map(|kind| (kind.to_owned(), 0)).into();
    let totals = Arc::new(Mutex::new(Totals { events, ..Totals::default() }));
    let mut readings = history.cursor(tegralens_protocol::Log::Readings, tegralens_link::Start::Oldest, 0);
    let digester = history.observe(Digester::default());
    let (kept, mut name_cache) = (Arc::downgrade(&totals), KernelNameCache::default());
    let count = move || {
        while let Some(totals) = kept.upgrade() {
            readings.take_waiting().for_each(|frame| lock(&totals).take_events(&frame));
            let (now_ns, mut program) = (monotonic_ns(), String::new());
            let digested = lock(&digester).finish(now_ns);
            // Each program's digest follows its `Source`.
            for (_, frame, mut records) in digested {
                if frame.kind() == Kind::SOURCE {
                    program = Source::from_frame(&frame).map(|source| source.status.program).unwrap_or_default();
                } else if let Ok(digest) = Digest::from_frame(&frame) {
                    let keys = digest.operations.iter().map(|it| name_cache.key(&program, it, &digest.names));
                    let keys: Vec<_> = keys.collect();
                    lock(&totals).take_digest(&keys, &digest, now_ns);
                    records -= digest.records;
                }
                let mut totals = lock(&totals);
                totals.lost = totals.lost.saturating_add(records);
            }
            drop(totals);
            std::thread::sleep(READ_PERIOD);
        }
    };
    std::thread::Builder::new().name("totals".into()).spawn(count)?;
    Ok(totals)
}

/// Short names and classes by the hash of the mangled name, which can take kilobytes and is slow to demangle.
#[derive(Default)]
struct KernelNameCache(HashMap<u64, (String, &'static str)>);

impl KernelNameCache {
    fn key(&mut self, program: &str, operation: &Operation, names: &[String]) -> Key {
        let describe = || {
            let label = Label::of(operation, names);
            (cut(&label.short, MAX_NAME_BYTES).to_owned(), label.class().name())
        };
        if self.0.len() >= MAX_CACHED_NAMES {
            self.0.clear();
        }
        let (kernel, class) = match operation.work {
            Work::Kernel { name, .. } => {
                let hash = self.0.hasher().hash_one(names.get(name.0 as usize));
                self.0.entry(hash).or_insert_with(describe).clone()
            }
            // A graph's number differs from run to run.
            Work::Graph => ("[CUDA graph]".to_owned(), "work"),
            _ => describe(),
        };
        Key { program: cut(program, MAX_NAME_BYTES).to_owned(), kernel, class }
    }
}

impl Totals {
    fn take_events(&mut self, frame: &Frame) {
        let Some(Ok(Events(events))) = (frame.kind() == Kind::EVENTS).then(|| Events::from_frame(frame)) else {
            return;
        };
        for event in events {
            let count = self.events.entry(event.kind).or_default();
            *count = count.saturating_add(event.count.into());
        }
    }

    fn take_digest(&mut self, keys: &[Key], digest: &Digest, now_ns: u64) {
        let mut sums: Vec<_> = digest.periods.iter().flat_map(|period| &period.sums).collect();
        // The kernels that took longest get the rows that are left.
        sums.sort_by_key(|sum| std::cmp::Reverse(sum.total_ns));
        for (key, sum) in sums.into_iter().filter_map(|sum| Some((keys.get(sum.operation as usize)?, sum))) {
            let row = self.row(key, now_ns);
            *row = Row {
                count: row.count.saturating_add(sum.count),
                total_ns: row.total_ns.saturating_add(sum.total_ns),
                last_ns: now_ns,
            };
        }
    }

    fn row(&mut self, key: &Key, now_ns: u64) -> &mut Row {
        let is_full = self.rows.len() >= MAX_ROWS && !self.rows.contains_key(key);
        if is_full && self.rows.extract_if(.., |_, row| now_ns > row.last_ns + MAX_IDLE_NS).next().is_none() {
            return &mut self.others;
        }
        self.rows.entry(key.clone()).or_default()
    }

    pub(super) fn add_to(&self, page: &mut Page) {
        let runs =
            Family::counter("kernel_executions", "Kernels, copies and memsets. The mode sampled gives estimates.");
        let time = Family::counter("kernel_duration_seconds", "The sum of their durations.");
        let others = Key { program: OTHERS.into(), kernel: OTHERS.into(), class: "" };
        for (key, row) in self.rows.iter().chain([(&others, &self.others)]) {
            let labels = [("program", key.program.as_str()), ("kernel", &key.kernel), ("class", key.class)];
            page.add(&runs, &labels, row.count as f64);
            page.add(&time, &labels, row.total_ns as f64 / 1e9);
        }
        let lost = Family::counter("kernel_records_lost", "Records that are missing from the totals of kernels.");
        page.add(&lost, &[], self.lost as f64);
        let events = Family::counter("events", "Events since the agent started, such as OOM kills.");
        self.events.iter().for_each(|(kind, count)| page.add(&events, &[("kind", kind)], *count as f64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_bounded_and_idle_ones_make_room() {
        let mut totals = Totals::default();
        let mut run = |number: usize, now_ns| {
            let row = totals.row(&Key { program: "p".into(), kernel: number.to_string(), class: "work" }, now_ns);
            (row.count, row.last_ns) = (row.count + 1, now_ns);
            (totals.rows.len(), totals.others.count)
        };
        assert_eq!((0..MAX_ROWS + 5).map(|number| run(number, 0)).last(), Some((MAX_ROWS, 5)));
        assert_eq!(run(0, MAX_IDLE_NS), (MAX_ROWS, 5));
        assert_eq!(run(999, MAX_IDLE_NS + 1), (MAX_ROWS, 5));
        let count_of =
            |kernel: &str| totals.rows.iter().find(|(key, _)| key.kernel == kernel).map(|(_, row)| row.count);
        assert_eq!(["0", "1", "999"].map(count_of), [Some(2), None, Some(1)]);
    }
}
