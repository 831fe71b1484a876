//! Every user process's resident memory and CPU load, from `/proc/PID/stat`.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::time::{Duration, Instant};

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};
use tegralens_protocol::{Metric, Process, metric};

use super::{Sample, Sensor, files};

const PERIOD: Duration = Duration::from_secs(1);

/// CPU ticks by pid and start time, which together outlast the reuse of a pid.
type CpuTicks = HashMap<(u32, u64), u64>;

pub(super) fn sensor(root: &Path) -> Sensor {
    let count_metric = Metric::new(metric::PROCESS_COUNT, metric::COUNT);
    let directory = root.join("proc");
    let mut last = (Instant::now(), CpuTicks::new());
    // Most of a board's processes, and never worth a second look. A pid that is used again gets another inode.
    let mut kernel_threads = HashSet::<(u32, u64)>::new();
    let metrics = vec![count_metric.clone()];
    let read = move || {
        let listing = std::fs::read_dir(&directory).map_err(|error| files::gap_from_io(&directory, &error))?;
        let (last_read, last_ticks) = std::mem::replace(&mut last, (Instant::now(), CpuTicks::new()));
        let elapsed_ticks = (last.0 - last_read).as_secs_f64() * procfs::ticks_per_second() as f64;

        let known_kernel_threads = std::mem::take(&mut kernel_threads);
        let mut processes = Vec::new();
        for entry in listing.flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let identity = (pid, entry.ino());
            if known_kernel_threads.contains(&identity) {
                kernel_threads.insert(identity);
                continue;
            }
            // A process that has just exited has no file any more.
            let Some(stat) = files::read_text(&entry.path().join("stat")).ok().and_then(|line| parse(&line)) else {
                continue;
            };
            if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 {
                kernel_threads.insert(identity);
                continue;
            }
            let (key, ticks) = ((pid, stat.starttime), stat.utime.saturating_add(stat.stime));
            last.1.insert(key, ticks);
            let mut process = Process::new(pid, stat.comm);
            process.cpu_bytes = stat.rss.checked_mul(procfs::page_size());
            process.cpu_load_permille = last_ticks
                .get(&key)
                .map(|&before| (1000.0 * ticks.saturating_sub(before) as f64 / elapsed_ticks).round() as u32);
            processes.push(process);
        }
        let count = processes.len() as i64;
        Ok(Sample { processes: Some(processes), ..Sample::of(count_metric.clone(), count) })
    };
    Sensor::cheap(metrics, read).at_most_every(PERIOD)
}

fn parse(line: &str) -> Option<Stat> {
    // procfs slices around the brackets without checking, and would panic on a garbled line.
    let line = line.trim();
    let (open, close) = (line.find('(')?, line.rfind(')')?);
    let is_shaped = open < close && line[..open].ends_with(' ') && line[close..].starts_with(") ");
    is_shaped.then(|| Stat::from_read(line.as_bytes()).ok()).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_or_garbled_line_panics() {
        let line = "7 (a) (é b) S 1 7 7 0 -1 4194560 0 0 0 0 30 12 0 0 20 0 1 0 99 1000 250 0 0 0 0 0 0 0 0 0 0 0 0 0 17 0 0 0 0 0 0";
        let stat = parse(line).unwrap();
        assert_eq!((stat.comm.as_str(), stat.utime, stat.rss), ("a) (é b", 30, 250));
        assert!(line.char_indices().take(60).all(|(at, _)| parse(&line[..at]).is_none()));
        assert!(["(", "()", "(a) S", ") (", "é(a) S", "1 (a)é", "1 (a) "].iter().all(|line| parse(line).is_none()));
    }
}
