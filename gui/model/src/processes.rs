//! Each process that a table has listed, with its last and its largest sizes.

use std::cmp::Reverse;

use foldhash::HashMap;
use tegralens_protocol::{Process, ProcessTable};

/// Past it, the smaller half of those that are no longer listed is forgotten.
const MAX_PROCESSES: usize = 16_384;

/// One process.
#[derive(Clone, Debug)]
pub struct ProcessHistory {
    /// As it was last listed.
    pub last: Process,
    /// The most GPU memory that it was seen to hold.
    pub peak_gpu_bytes: Option<u64>,
    /// Its largest resident set.
    pub peak_cpu_bytes: Option<u64>,
    /// Whether the last table has it. If not, it has exited or become too small to list.
    pub is_listed: bool,
}

/// All processes.
#[derive(Debug, Default)]
pub struct Processes {
    by_pid_and_name: HashMap<(u32, String), ProcessHistory>,
    listed: Vec<(u32, String)>,
    /// How many small, idle processes the last table left out.
    pub omitted: u32,
}

impl Processes {
    pub(crate) fn add(&mut self, table: ProcessTable) {
        for key in self.listed.drain(..) {
            self.by_pid_and_name.entry(key).and_modify(|history| history.is_listed = false);
        }
        if self.by_pid_and_name.len() > MAX_PROCESSES {
            let kept = self.by_peak().into_iter().take(MAX_PROCESSES / 2).cloned();
            self.by_pid_and_name =
                kept.map(|history| ((history.last.pid, history.last.name.clone()), history)).collect();
        }
        self.omitted = table.omitted;
        for last in table.processes {
            let key = (last.pid, last.name.clone());
            let before = self.by_pid_and_name.get(&key);
            let peak_gpu_bytes = before.and_then(|before| before.peak_gpu_bytes).max(last.gpu_bytes);
            let peak_cpu_bytes = before.and_then(|before| before.peak_cpu_bytes).max(last.cpu_bytes);
            self.listed.push(key.clone());
            self.by_pid_and_name.insert(key, ProcessHistory { last, peak_gpu_bytes, peak_cpu_bytes, is_listed: true });
        }
    }

    /// The largest first: by GPU memory, then by resident set.
    pub fn by_peak(&self) -> Vec<&ProcessHistory> {
        let mut all: Vec<_> = self.by_pid_and_name.values().collect();
        all.sort_by_key(|history| {
            (Reverse((history.peak_gpu_bytes, history.peak_cpu_bytes)), history.last.pid, &history.last.name)
        });
        all
    }
}
