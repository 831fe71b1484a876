//! Each process and container that a table has listed, with its last and its largest sizes.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use tegralens_protocol::{Container, Event, Process, ProcessTable, Usage};

use crate::events::is_notable_size;

/// Past it, the smaller half is forgotten.
const MAX_HOLDERS: usize = 16_384;

/// Changes of GPU memory over all processes, in 32 MiB. Past it the older half of each one's goes.
const MAX_GPU_STEPS: usize = 2 << 20;

/// One process or container.
#[derive(Clone, Debug, Default)]
pub struct History<T> {
    /// As it was last listed.
    pub last: T,
    /// The most GPU memory that it was seen to hold.
    pub peak_gpu_bytes: Option<u64>,
    /// The most CPU memory.
    pub peak_cpu_bytes: Option<u64>,
    /// Whether the last table has it. If not, it has exited or become too small to list.
    pub is_listed: bool,
    /// Whether it is known to have exited.
    pub has_exited: bool,
    /// Each change of its GPU memory.
    gpu_steps: Vec<(i64, u64)>,
}

impl<T> History<T> {
    fn note_peaks(&mut self, gpu_bytes: Option<u64>, cpu_bytes: Option<u64>) {
        (self.peak_gpu_bytes, self.peak_cpu_bytes) =
            (self.peak_gpu_bytes.max(gpu_bytes), self.peak_cpu_bytes.max(cpu_bytes));
    }

    fn list(&mut self, last: T, usage: Usage) {
        self.note_peaks(usage.gpu_bytes, usage.cpu_bytes);
        (self.last, self.is_listed, self.has_exited) = (last, true, false);
    }

    /// Gives whether that was a change.
    fn step_to(&mut self, time_ns: i64, bytes: u64) -> bool {
        let (last_ns, last_bytes) = self.gpu_steps.last().copied().unwrap_or((time_ns, 0));
        self.gpu_steps.extend((bytes != last_bytes).then_some((time_ns.max(last_ns), bytes)));
        bytes != last_bytes
    }

    fn steps_until(&self, time_ns: i64) -> usize {
        self.gpu_steps.partition_point(|&(step_ns, _)| step_ns <= time_ns)
    }

    /// The GPU memory that it was known to hold at a time.
    pub fn gpu_bytes_at(&self, time_ns: i64) -> u64 {
        self.steps_until(time_ns).checked_sub(1).map_or(0, |step| self.gpu_steps[step].1)
    }

    fn holds_gpu_memory_in(&self, range_ns: &RangeInclusive<i64>) -> bool {
        self.gpu_bytes_at(*range_ns.start()) > 0
            || self.steps_until(*range_ns.start()) < self.steps_until(*range_ns.end())
    }

    fn size_order(&self) -> Reverse<(Option<u64>, Option<u64>)> {
        Reverse((self.peak_gpu_bytes, self.peak_cpu_bytes))
    }
}

/// All processes and containers.
#[derive(Debug, Default)]
pub struct Processes {
    by_pid_and_name: HashMap<(u32, String), History<Process>>,
    listed: Vec<(u32, String)>,
    containers: HashMap<String, History<Container>>,
    gpu_steps: usize,
    /// How many small, idle processes the last table left out.
    pub omitted: u32,
}

impl Processes {
    /// Gives the pids that have just become large enough to matter.
    pub(crate) fn add(&mut self, time_ns: i64, table: ProcessTable) -> Vec<u32> {
        self.make_room();
        self.omitted = table.omitted;
        let before = std::mem::take(&mut self.listed);
        for key in &before {
            self.by_pid_and_name.get_mut(key).into_iter().for_each(|history| history.is_listed = false);
        }
        let mut grown = Vec::new();
        for process in table.processes {
            let (key, usage) = ((process.pid, process.name.clone()), process.usage);
            let history = self.by_pid_and_name.entry(key.clone()).or_default();
            if is_notable_size(usage.gpu_bytes, usage.cpu_bytes)
                && !is_notable_size(history.peak_gpu_bytes, history.peak_cpu_bytes)
            {
                grown.push(process.pid);
            }
            history.list(process, usage);
            self.gpu_steps += usize::from(history.step_to(time_ns, usage.gpu_bytes.unwrap_or(0)));
            self.listed.push(key);
        }
        for key in &before {
            if let Some(history) = self.by_pid_and_name.get_mut(key).filter(|history| !history.is_listed) {
                self.gpu_steps += usize::from(history.step_to(time_ns, 0));
            }
        }

        // A table lists every container that runs.
        self.containers.values_mut().for_each(|history| (history.is_listed, history.has_exited) = (false, true));
        for container in table.containers {
            let usage = container.usage;
            self.containers.entry(container.name.clone()).or_default().list(container, usage);
        }
        grown
    }

    fn make_room(&mut self) {
        fn keep_larger_half<K: Eq + std::hash::Hash, T>(histories: &mut HashMap<K, History<T>>) {
            if histories.len() > MAX_HOLDERS {
                let mut all: Vec<_> = histories.drain().collect();
                all.sort_by_key(|(_, history)| (!history.is_listed, history.size_order()));
                histories.extend(all.into_iter().take(MAX_HOLDERS / 2));
            }
        }
        keep_larger_half(&mut self.by_pid_and_name);
        keep_larger_half(&mut self.containers);
        if self.gpu_steps > MAX_GPU_STEPS {
            let halve = |history: &mut History<Process>| {
                history.gpu_steps = history.gpu_steps.split_off(history.gpu_steps.len() / 2);
                history.gpu_steps.len()
            };
            self.gpu_steps = self.by_pid_and_name.values_mut().map(halve).sum();
        }
    }

    /// The agent knows a process's peaks also from when it was too small to list, or nobody watched.
    pub(crate) fn note_exit(&mut self, exit: &Event) {
        if let Some(history) = exit.process.as_ref().and_then(|key| self.by_pid_and_name.get_mut(key)) {
            history.note_peaks(exit.gpu_bytes, exit.cpu_bytes);
            history.has_exited = true;
        }
    }

    /// The largest first: by GPU memory, then by CPU memory.
    pub fn by_peak(&self) -> Vec<&History<Process>> {
        Self::sorted(self.by_pid_and_name.values())
    }

    /// Those that held GPU memory in a span of time, the largest first.
    pub fn gpu_holders(&self, range_ns: &RangeInclusive<i64>) -> Vec<&History<Process>> {
        Self::sorted(self.by_pid_and_name.values().filter(|history| history.holds_gpu_memory_in(range_ns)))
    }

    fn sorted<'a>(histories: impl Iterator<Item = &'a History<Process>>) -> Vec<&'a History<Process>> {
        let mut all: Vec<_> = histories.collect();
        all.sort_by_key(|history| (history.size_order(), history.last.pid, &history.last.name));
        all
    }

    /// The largest first.
    pub fn containers(&self) -> Vec<&History<Container>> {
        let mut all: Vec<_> = self.containers.values().collect();
        all.sort_by_key(|history| (history.size_order(), &history.last.name));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_holds_gpu_memory_from_its_first_table_to_the_first_without_it() {
        let mut processes = Processes::default();
        for (time_ns, gpu_bytes) in [(10, Some(5)), (20, Some(5)), (30, Some(2)), (40, None)] {
            let listed = gpu_bytes.map(|_| {
                let mut process = Process::new(7, "yolo");
                process.usage.gpu_bytes = gpu_bytes;
                process
            });
            processes.add(time_ns, ProcessTable { processes: listed.into_iter().collect(), ..ProcessTable::default() });
        }
        let history = processes.by_peak()[0];
        assert_eq!([9, 10, 35, 40].map(|time_ns| history.gpu_bytes_at(time_ns)), [0, 5, 2, 0]);
        assert_eq!(
            [0..=9, 0..=10, 21..=22, 40..=50].map(|range_ns| processes.gpu_holders(&range_ns).len()),
            [0, 1, 1, 0]
        );
        assert_eq!((history.peak_gpu_bytes, history.is_listed), (Some(5), false));
    }
}
