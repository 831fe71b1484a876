//! Reads the ranges, the calls and the GPU's work of an export.

use std::io;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use tegralens_protocol::{Launch, NameId, Queue, Work};

use super::database::{Database, Row};
use crate::import::traces::{RangeKind, Thread, Trace};

const RANGES: &str = "NVTX_EVENTS";
const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const DRIVER_CALLS: &str = "CUPTI_ACTIVITY_KIND_DRIVER";
const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const MEMSETS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
pub(super) const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
pub(super) const TABLES: [&str; 7] = [RANGES, CALLS, DRIVER_CALLS, KERNELS, COPIES, MEMSETS, GRAPHS];

/// All of the GPU's work has these columns. Those of its own kind follow, from `FIRST_OWN` on.
const WORK_COLUMNS: &str = "start end deviceId contextId streamId correlationId globalPid graphId graphNodeId";
const FIRST_OWN: usize = 9;

/// The most texts and domains that are remembered.
const MAX_REMEMBERED: usize = 1 << 16;

/// Returns the process and the thread in one of Nsight's global ids.
pub(super) fn thread(global_id: i64) -> Thread {
    Thread { pid: (global_id >> 24) as u32 & 0xff_ffff, id: global_id as u32 & 0xff_ffff }
}

fn span_ns(row: &Row<'_>) -> Option<RangeInclusive<i64>> {
    Some(row.integer(0)?..=row.integer(1)?)
}

/// Returns CUPTI's number for a kind of memory. Nsight's is one less, and 7 where it is unknown.
fn memory_kind(nsights: Option<i64>) -> u8 {
    nsights.filter(|kind| (0..7).contains(kind)).map_or(0, |kind| kind as u8 + 1)
}

/// Returns CUPTI's number for a kind of copy. Nsight adds three for the migration of unified memory.
fn direction(nsights: u32) -> u8 {
    match nsights {
        0..=10 => nsights as u8,
        11 => 1,
        12 => 2,
        13 => 8,
        _ => 0,
    }
}

/// Takes the release off a call's name, as in `cudaLaunchKernel_ptsz_v7000`.
fn without_release(name: &str) -> &str {
    let is_release = |digits: &str| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let name = name.rsplit_once("_v").filter(|(_, digits)| is_release(digits)).map_or(name, |(stem, _)| stem);
    name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds")).unwrap_or(name)
}

pub(super) struct ActivityReader<'a, F> {
    database: &'a Database,
    trace: &'a mut Trace,
    text_of: F,
    /// The trace's ids of the names of kernels and calls, by Nsight's.
    names: HashMap<Option<i64>, Option<NameId>>,
    /// Whether a name was asked for that the file does not hold.
    lacks_names: bool,
}

/// Reads all activity into `trace`. Ranges come first, since of two events with the same times the first holds the other.
pub(super) fn read(database: &Database, trace: &mut Trace) -> io::Result<()> {
    let text_of = database.strings()?;
    let mut reader = ActivityReader { database, trace, text_of, names: HashMap::default(), lacks_names: false };
    reader.read_ranges()?;
    reader.read_calls(CALLS)?;
    reader.read_calls(DRIVER_CALLS)?;
    reader.read_kernels()?;
    reader.read_work(COPIES, "bytes copyKind srcKind dstKind", |_, row| {
        let [from_memory, to_memory] = [2, 3].map(|index| memory_kind(row.integer(FIRST_OWN + index)));
        let bytes = row.integer(FIRST_OWN)?.try_into().ok()?;
        Some(Work::Copy { direction: direction(row.small(FIRST_OWN + 1)), from_memory, to_memory, bytes })
    })?;
    reader
        .read_work(MEMSETS, "bytes", |_, row| Some(Work::Memset { bytes: row.integer(FIRST_OWN)?.try_into().ok()? }))?;
    reader.read_work(GRAPHS, "", |_, _| Some(Work::Graph))?;
    if reader.lacks_names {
        trace.about.note_loss("The file lacks some names, which are given by their numbers.");
    }
    Ok(())
}

impl<F: FnMut(Option<i64>) -> Option<String>> ActivityReader<'_, F> {
    fn text(&mut self, id: Option<i64>) -> String {
        (self.text_of)(id).unwrap_or_else(|| {
            self.lacks_names = true;
            format!("(name {})", id.unwrap_or(0))
        })
    }

    fn name(&mut self, id: Option<i64>, tidy: fn(&str) -> &str) -> Option<NameId> {
        if let Some(&name) = self.names.get(&id) {
            return name;
        }
        if self.names.len() >= MAX_REMEMBERED {
            self.names.clear();
        }
        let text = self.text(id);
        *self.names.entry(id).or_insert(self.trace.name(tidy(&text)))
    }

    /// Returns the message of an NVTX event, which is either in its row or registered.
    fn message(&mut self, row: &Row<'_>) -> String {
        match (row.text(4), row.integer(5)) {
            (Some(text), _) => text.into_owned(),
            (None, Some(id)) => self.text(Some(id)),
            (None, None) => "(no message)".to_owned(),
        }
    }

    fn read_ranges(&mut self) -> io::Result<()> {
        const COLUMNS: &str = "start end eventType globalTid text textId domainId";
        // These are Nsight's types of NVTX events.
        const MARK: i64 = 34;
        const THREAD_NAME: i64 = 39;
        const PUSHED: i64 = 59;
        const STARTED: i64 = 60;
        const DOMAIN: i64 = 75;

        let (database, mut domains) = (self.database, HashMap::default());
        database.scan(RANGES, COLUMNS, |row| {
            match (row.integer(2), row.integer(3).map(thread)) {
                (Some(DOMAIN), Some(thread)) if domains.len() < MAX_REMEMBERED => {
                    let name = tegralens_common::text::cut(&self.message(&row), 256).to_owned();
                    domains.insert((thread.pid, row.integer(6)), name);
                }
                (Some(THREAD_NAME), Some(thread)) => {
                    let name = self.message(&row);
                    self.trace.name_thread(thread, &name);
                }
                _ => {}
            }
            Ok(())
        })?;
        database.scan(RANGES, COLUMNS, |row| {
            let kind = match (row.integer(2), row.integer(1)) {
                (Some(MARK), _) => RangeKind::Mark,
                (Some(PUSHED), Some(_)) => RangeKind::Nested,
                (Some(STARTED), Some(_)) => RangeKind::Overlapping,
                (Some(PUSHED | STARTED), None) => RangeKind::Unended,
                _ => return Ok(()),
            };
            let Some((start_ns, thread)) = row.integer(0).zip(row.integer(3).map(thread)) else {
                self.trace.about.lost_events += 1;
                return Ok(());
            };
            let mut name = self.message(&row);
            if let Some(domain) = domains.get(&(thread.pid, row.integer(6))) {
                name = format!("{domain}:{name}");
            }
            let end_ns = if kind == RangeKind::Mark { start_ns } else { row.integer(1).unwrap_or(i64::MAX) };
            self.trace.add_range(thread, &name, kind, start_ns..=end_ns)
        })
    }

    fn read_calls(&mut self, table: &str) -> io::Result<()> {
        self.database.scan(table, "start end globalTid correlationId nameId", |row| {
            let Some((span_ns, thread)) = span_ns(&row).zip(row.integer(2).map(thread)) else {
                self.trace.about.lost_events += 1;
                return Ok(());
            };
            let name = self.name(row.integer(4), without_release);
            self.trace.add_call(thread, name, span_ns, row.small(3))
        })
    }

    fn read_kernels(&mut self) -> io::Result<()> {
        const COLUMNS: &str = "mangledName demangledName shortName gridX gridY gridZ blockX blockY blockZ registersPerThread \
                               staticSharedMemory dynamicSharedMemory localMemoryPerThread localMemoryTotal";

        self.read_work(KERNELS, COLUMNS, |reader, row| {
            // The mangled name comes first, since the probe has that too, and Nsight demangles in another style.
            let name = reader.name((0..3).find_map(|index| row.integer(FIRST_OWN + index)), |name| name)?;
            let small = |index: usize| row.small(FIRST_OWN + index);
            let launch = Launch {
                grid: [3, 4, 5].map(small),
                block: [6, 7, 8].map(small),
                registers: small(9).try_into().unwrap_or(0),
                static_shared_bytes: small(10),
                dynamic_shared_bytes: small(11),
                local_bytes: small(12),
                local_total_bytes: row.integer(FIRST_OWN + 13).map_or(0, i64::unsigned_abs),
            };
            Some(Work::Kernel { name, launch })
        })
    }

    fn read_work(
        &mut self,
        table: &str,
        own_columns: &str,
        work: fn(&mut Self, &Row<'_>) -> Option<Work>,
    ) -> io::Result<()> {
        self.database.scan(table, &format!("{WORK_COLUMNS} {own_columns}"), |row| {
            let Some((span_ns, work)) = span_ns(&row).and_then(|span_ns| Some((span_ns, work(self, &row)?))) else {
                self.trace.about.lost_events += 1;
                return Ok(());
            };
            let queue = Queue { device: row.small(2) & 0xffff, context: row.small(3), stream: row.small(4) };
            // A node's id has that of its graph in its upper half.
            let graph =
                Some(row.small(7)).filter(|&graph| graph != 0).unwrap_or((row.integer(8).unwrap_or(0) >> 32) as u32);
            let pid = row.integer(6).map(|id| thread(id).pid);
            self.trace.add_work(pid, (queue, graph, work), span_ns, row.small(5))
        })
    }
}
