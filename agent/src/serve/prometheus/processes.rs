//! Memory and load by process name and container. A pid would make a new series of each start.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tegralens_protocol::{Process, Usage};

use super::page::{Family, Page};
use crate::collect::sampler::{ProcessTracker, RecentGpuTime};

/// The GPU's holders come first, then the largest. The rest is summed up.
const MAX_NAMES: usize = 32;

/// What stands for all that has no series of its own.
pub(super) const OTHERS: &str = "(others)";

pub(super) fn add(page: &mut Page, processes: &ProcessTracker, gpu_time: &RecentGpuTime) {
    let mut groups = BTreeMap::<_, Vec<&Process>>::new();
    for process in processes.by_size().into_iter().map(|tracked| &tracked.process) {
        let container = process.details.container.as_deref().unwrap_or_default();
        groups.entry((process.name.as_str(), container)).or_default().push(process);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(_, group)| {
        let sum = |part: fn(&Usage) -> Option<u64>| sum(group, part).unwrap_or(0);
        Reverse((sum(|usage| usage.gpu_bytes), sum(|usage| usage.cpu_bytes)))
    });

    let families = [
        Family::gauge("process_instances", "How many processes have this name."),
        Family::gauge("process_gpu_memory_bytes", "GPU memory of the processes of this name."),
        Family::gauge("process_cpu_memory_bytes", "Their resident anonymous and shared memory, without GPU memory."),
        Family::gauge("process_mapped_memory_bytes", "Their resident pages of files, which others may share."),
        Family::gauge("process_cpu_load_ratio", "Their share of one core."),
        Family::gauge("process_gpu_load_ratio", "Their estimated share of the GPU's time in the last 5 s."),
    ];
    for (rank, (key, group)) in groups.into_iter().enumerate() {
        let (name, container) = if rank < MAX_NAMES { key } else { (OTHERS, "") };
        let sum = |part: fn(&Usage) -> Option<u64>| sum(&group, part).map(|sum| sum as f64);
        let values = [
            Some(group.len() as f64),
            sum(|usage| usage.gpu_bytes),
            sum(|usage| usage.cpu_bytes),
            sum(|usage| usage.mapped_bytes),
            sum(|usage| usage.cpu_load_permille.map(u64::from)).map(|permille| permille / 1000.0),
            gpu_time.percent_of(&|pid| group.iter().any(|process| process.pid == pid)).map(|percent| percent / 100.0),
        ];
        for (family, value) in families.iter().zip(values).filter_map(|(family, value)| Some((family, value?))) {
            page.add(family, &[("name", name), ("container", container)], value);
        }
    }
}

/// The sum of one part of the processes' usage, or `None` if no process has that part.
fn sum(group: &[&Process], part: fn(&Usage) -> Option<u64>) -> Option<u64> {
    group.iter().filter_map(|process| part(&process.usage)).reduce(u64::saturating_add)
}
