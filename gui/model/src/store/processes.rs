//! Each process and container that a table has listed, with its last and its largest sizes.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use tegralens_protocol::{Container, Event, GpuTime, Process, ProcessTable, Usage, metric};

use super::events::is_notable_size;
use super::gpu_shares::GpuShares;
use crate::index::Series;
use crate::index::series::Weighting;

/// When more processes or containers are known, the smaller half is dropped.
const MAX_HOLDERS: usize = 16_384;

/// What a process or container took in a span of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanUsage {
    /// The sizes at the end of the span, and the mean load.
    pub usage: Usage,
    /// The most GPU memory.
    pub peak_gpu_bytes: Option<u64>,
    /// The most CPU memory.
    pub peak_cpu_bytes: Option<u64>,
}

/// The usage of one process or container over time.
#[derive(Clone, Debug, Default)]
pub struct History<T> {
    /// The process or container as it was last listed.
    pub last: T,
    /// The most GPU memory that it was seen to hold.
    pub peak_gpu_bytes: Option<u64>,
    /// The most CPU memory.
    pub peak_cpu_bytes: Option<u64>,
    /// Whether the last table lists it. If not, it has exited or become too small to list.
    pub is_listed: bool,
    /// Whether it is known to have exited.
    pub has_exited: bool,
    /// Each change of its GPU memory, CPU memory and mapped files, with a gap while it is not listed.
    pub(crate) sizes: [Series; 3],
    pub(crate) load_permille: Series,
    /// Its estimated share of the GPU's time in percent, which [`GpuShares::mean_percent`] reads.
    pub gpu_share: Series,
}

impl<T> History<T> {
    fn note_peaks(&mut self, gpu_bytes: Option<u64>, cpu_bytes: Option<u64>) {
        (self.peak_gpu_bytes, self.peak_cpu_bytes) =
            (self.peak_gpu_bytes.max(gpu_bytes), self.peak_cpu_bytes.max(cpu_bytes));
    }

    fn list(&mut self, time_ns: i64, last: T, usage: Usage) {
        self.note_peaks(usage.gpu_bytes, usage.cpu_bytes);
        self.note_usage(time_ns, usage);
        (self.last, self.is_listed, self.has_exited) = (last, true, false);
    }

    fn note_usage(&mut self, time_ns: i64, usage: Usage) {
        for (series, bytes) in self.sizes.iter_mut().zip([usage.gpu_bytes, usage.cpu_bytes, usage.mapped_bytes]) {
            if !std::mem::replace(&mut series.is_level, true) {
                series.unit = metric::BYTES.to_owned();
            }
            series.set_level(time_ns, bytes.map(|bytes| bytes as f64));
        }
        self.load_permille.weighting = Weighting::SincePrevious;
        match usage.cpu_load_permille {
            Some(permille) => self.load_permille.push(time_ns, permille.into()),
            None => self.load_permille.set_level(time_ns, None),
        }
    }

    fn all_series(&mut self) -> impl Iterator<Item = &mut Series> {
        self.sizes.iter_mut().chain([&mut self.load_permille, &mut self.gpu_share])
    }

    fn note_gpu_share(&mut self, time_ns: i64, percent: f64) {
        if percent > 0.0 {
            self.gpu_share.push(time_ns, percent);
        } else if self.gpu_share.count() > 0 {
            self.gpu_share.set_level(time_ns, Some(0.0));
        }
    }

    /// The GPU memory that it was known to hold at a time.
    pub fn gpu_bytes_at(&self, time_ns: i64) -> u64 {
        self.sizes[0].value_at(time_ns).map_or(0, |bytes| bytes as u64)
    }

    /// Its CPU memory over time.
    pub fn cpu_bytes(&self) -> &Series {
        &self.sizes[1]
    }

    /// Returns its usage in a span of time, or `None` if it was not listed then.
    pub fn within(&self, range_ns: &RangeInclusive<i64>) -> Option<SpanUsage> {
        let [peak_gpu_bytes, peak_cpu_bytes] = [0, 1].map(|size| peak_within(&self.sizes[size], range_ns));
        peak_gpu_bytes.or(peak_cpu_bytes)?;
        let mut usage = Usage::default();
        [usage.gpu_bytes, usage.cpu_bytes, usage.mapped_bytes] =
            self.sizes.each_ref().map(|series| series.value_at(*range_ns.end()).map(|bytes| bytes as u64));
        usage.cpu_load_permille =
            self.load_permille.min_mean_max_within(range_ns).map(|[_, mean, _]| mean.round() as u32);
        Some(SpanUsage { usage, peak_gpu_bytes, peak_cpu_bytes })
    }

    pub(crate) fn holds_gpu_memory_in(&self, range_ns: &RangeInclusive<i64>) -> bool {
        self.peak_gpu_bytes > Some(0) && peak_within(&self.sizes[0], range_ns) > Some(0)
    }

    fn was_listed_since(&self, time_ns: i64) -> bool {
        self.is_listed || self.sizes.iter().filter_map(|size| size.span_ns(time_ns)).any(|it| *it.end() >= time_ns)
    }

    fn size_order(&self) -> Reverse<(Option<u64>, Option<u64>)> {
        Reverse((self.peak_gpu_bytes, self.peak_cpu_bytes))
    }
}

fn peak_within(sizes: &Series, range_ns: &RangeInclusive<i64>) -> Option<u64> {
    sizes.min_mean_max_within(range_ns).map(|[.., most]| most as u64)
}

/// All processes and containers.
#[derive(Debug, Default)]
pub struct Processes {
    by_pid_and_name: HashMap<(u32, String), History<Process>>,
    listed: Vec<(u32, String)>,
    containers: HashMap<String, History<Container>>,
    /// How many small, idle processes the last table left out.
    pub omitted: u32,
    /// What the processes' shares of the GPU add up to.
    pub gpu_shares: GpuShares,
    /// The processes that had a share of the last measured second.
    sharing_gpu: Vec<(u32, String)>,
}

impl Processes {
    /// Whether the source has listed none, as a tegrastats log never does.
    pub fn is_empty(&self) -> bool {
        self.by_pid_and_name.is_empty()
    }

    /// Adds a table, and returns the pids that have just become large enough to matter.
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
            history.list(time_ns, process, usage);
            self.listed.push(key);
        }
        for key in &before {
            if let Some(history) = self.by_pid_and_name.get_mut(key).filter(|history| !history.is_listed) {
                history.note_usage(time_ns, Usage::default());
            }
        }

        // A table lists every container that runs.
        self.containers.values_mut().for_each(|history| (history.is_listed, history.has_exited) = (false, true));
        for container in table.containers {
            let usage = container.usage;
            self.containers.entry(container.name.clone()).or_default().list(time_ns, container, usage);
        }
        let gone = self.containers.values_mut().filter(|history| !history.is_listed);
        gone.for_each(|history| history.note_usage(time_ns, Usage::default()));
        grown
    }

    /// Adds the shares of one measured second. That of a process which no table has listed is unattributed.
    pub(crate) fn add_gpu_time(&mut self, span_ns: &RangeInclusive<i64>, time: &GpuTime) {
        let percent = |permille: u16| f64::from(permille) / 10.0;
        // A process that has exited in this second is no longer listed.
        let key_of = |pid: u32| self.listed.iter().chain(&self.sharing_gpu).find(|key| key.0 == pid).cloned();
        let shares = time.shares_permille.iter().filter_map(|&(pid, permille)| Some((key_of(pid)?, percent(permille))));
        let shares: HashMap<_, _> = shares.collect();
        let earlier = std::mem::replace(&mut self.sharing_gpu, shares.keys().cloned().collect());
        let mut of_containers = HashMap::<String, f64>::default();
        for key in earlier.iter().filter(|key| !shares.contains_key(key)).chain(shares.keys()) {
            let (Some(history), share) = (self.by_pid_and_name.get_mut(key), shares.get(key).copied().unwrap_or(0.0))
            else {
                continue;
            };
            history.note_gpu_share(*span_ns.start(), share);
            history
                .last
                .details
                .container
                .iter()
                .for_each(|name| *of_containers.entry(name.clone()).or_default() += share);
        }
        for (name, share) in of_containers {
            self.containers
                .get_mut(&name)
                .into_iter()
                .for_each(|history| history.note_gpu_share(*span_ns.start(), share));
        }
        let load = percent(time.load_permille());
        self.gpu_shares.add(span_ns, load, (load - shares.values().sum::<f64>()).max(0.0));
        self.gpu_shares.source = Some(time.source);
        self.gpu_shares.shared_seconds += u64::from(shares.len() > 1);
    }

    /// A process's or a container's estimated share of the GPU in a span, if that was measured then.
    pub fn gpu_percent<T>(&self, history: &History<T>, range_ns: &RangeInclusive<i64>) -> Option<f64> {
        self.gpu_shares.mean_percent(&history.gpu_share, range_ns)
    }

    /// Returns the processes that had a share of the GPU in a span, the largest share first.
    pub fn gpu_users(&self, range_ns: &RangeInclusive<i64>) -> Vec<&History<Process>> {
        let users = self.by_pid_and_name.values().filter(|history| history.gpu_share.count() > 0);
        let users = users.filter_map(|it| Some((it, self.gpu_percent(it, range_ns).filter(|&percent| percent > 0.0)?)));
        let mut users: Vec<_> = users.collect();
        users.sort_by(|one, other| other.1.total_cmp(&one.1).then(one.0.last.pid.cmp(&other.0.last.pid)));
        users.into_iter().map(|(history, _)| history).collect()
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
    }

    /// Forgets those that have not been listed since a time.
    pub(super) fn forget_before(&mut self, time_ns: i64) {
        self.by_pid_and_name.retain(|_, history| history.was_listed_since(time_ns));
        self.containers.retain(|_, history| history.was_listed_since(time_ns));
    }

    pub(crate) fn all_series(&mut self) -> impl Iterator<Item = &mut Series> {
        let of_processes = self.by_pid_and_name.values_mut().flat_map(History::all_series);
        let of_shares = [&mut self.gpu_shares.load, &mut self.gpu_shares.unattributed];
        of_processes.chain(self.containers.values_mut().flat_map(History::all_series)).chain(of_shares)
    }

    /// Returns the history of one process.
    pub fn get(&self, pid_and_name: &(u32, String)) -> Option<&History<Process>> {
        self.by_pid_and_name.get(pid_and_name)
    }

    /// Notes an exit. The event has the process's peaks also from when it was too small to list, or nobody watched.
    pub(crate) fn note_exit(&mut self, exit: &Event) {
        if let Some(history) = exit.process.as_ref().and_then(|key| self.by_pid_and_name.get_mut(key)) {
            history.note_peaks(exit.gpu_bytes, exit.cpu_bytes);
            history.has_exited = true;
        }
    }

    /// Returns all processes, the largest first: by GPU memory, then by CPU memory.
    pub fn by_peak(&self) -> Vec<&History<Process>> {
        Self::sorted(self.by_pid_and_name.values())
    }

    /// Returns at most `count` processes. The listed ones are chosen first, and then the largest.
    pub(crate) fn foremost(&self, count: usize) -> Vec<History<Process>> {
        let mut all: Vec<_> = self.by_pid_and_name.values().collect();
        let peak_bytes = |it: &History<Process>| it.peak_gpu_bytes.max(it.peak_cpu_bytes);
        if all.len() > count {
            all.select_nth_unstable_by_key(count, |it| (!it.is_listed, Reverse(peak_bytes(it)), it.last.pid));
        }
        Self::sorted(all.into_iter().take(count)).into_iter().cloned().collect()
    }

    /// Returns the processes that held GPU memory in a span of time, the largest first.
    pub fn gpu_holders(&self, range_ns: &RangeInclusive<i64>) -> Vec<&History<Process>> {
        Self::sorted(self.by_pid_and_name.values().filter(|history| history.holds_gpu_memory_in(range_ns)))
    }

    /// Returns the `count` processes that held the most CPU memory in a span of time, the largest first.
    pub fn cpu_holders(&self, range_ns: &RangeInclusive<i64>, count: usize) -> Vec<&History<Process>> {
        let mut all: Vec<_> = self.by_pid_and_name.values().collect();
        all.sort_unstable_by_key(|history| (Reverse(history.peak_cpu_bytes), history.last.pid));
        let mut largest = Vec::<(Option<u64>, &History<Process>)>::new();
        for history in all {
            // No process holds more in the span than at its peak, so the rest need not be looked at.
            if largest.len() == count && largest.last().is_none_or(|(bytes, _)| *bytes >= history.peak_cpu_bytes) {
                break;
            }
            if let bytes @ Some(1..) = peak_within(history.cpu_bytes(), range_ns) {
                largest.insert(largest.partition_point(|(larger, _)| *larger >= bytes), (bytes, history));
                largest.truncate(count);
            }
        }
        largest.into_iter().map(|(_, history)| history).collect()
    }

    fn sorted<'a>(histories: impl Iterator<Item = &'a History<Process>>) -> Vec<&'a History<Process>> {
        let mut all: Vec<_> = histories.collect();
        all.sort_by_key(|history| (history.size_order(), history.last.pid, &history.last.name));
        all
    }

    /// Returns all containers, the largest first.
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
        let peaks = [0..=9, 15..=35, 31..=45, 41..=50].map(|range_ns| history.within(&range_ns));
        let peaks = peaks.map(|usage| usage.map(|it| (it.peak_gpu_bytes, it.usage.gpu_bytes)));
        assert_eq!(peaks, [None, Some((Some(5), Some(2))), Some((Some(2), None)), None]);
        assert_eq!((history.peak_gpu_bytes, history.is_listed), (Some(5), false));
    }
}
