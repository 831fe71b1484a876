//! Every user process, with what it holds on the GPU.
//!
//! Most of a board's processes sleep. A process's CPU clock tells in one cheap call whether it has run at all, so the
//! files of those that have not are seldom read.

mod census;
mod container;
mod details;
mod resident;
mod secrets;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};
use tegralens_protocol::{Gap, GapCause, Metric, Process, metric};

use self::census::Births;
use self::details::Describer;
use self::resident::{Overlap, Sizes, Status};
use super::gpu::{self, GpuHolders};
use super::pace::SECOND_NS;
use super::{Read, Sample, Shared, Sighting, Tick};
use crate::files::Files;

/// Linux can take a sleeping process's pages, so each is looked at in one of so many scans. So is all of `/proc`.
const SCANS_PER_REFRESH: u32 = 30;

/// Between fork and exec a process has its parent's command line, so a new one is described twice.
const DESCRIPTIONS: u8 = 2;

#[derive(Default)]
struct Known {
    /// Of its directory. A pid that is used again gets another.
    inode: u64,
    last_listing: u32,
    is_kernel_thread: bool,
    /// `None` until its `stat` has been read, and for a zombie.
    process: Option<Process>,
    started_ticks: u64,
    cpu_ticks: u64,
    resident_pages: u64,
    status: Status,
    overlap: Overlap,
    descriptions_left: u8,
    cpu_clock_ns: Option<u128>,
    stat_hash: u64,
}

struct Processes {
    files: Files,
    shared: Arc<Shared>,
    gpu: gpu::Memory,
    known: BTreeMap<u32, Known>,
    births: Births,
    scans: u32,
    last_scan_ns: u64,
}

/// What all processes of one scan have in common.
struct Scan<'a> {
    files: &'a Files,
    describer: Describer<'a>,
    number: u32,
    elapsed_ns: u64,
    is_native: bool,
}

pub(super) fn sensor(files: Files, shared: Arc<Shared>) -> Read {
    let gpu = gpu::Memory::new(files.clone(), Arc::clone(&shared));
    let mut processes =
        Processes { files, shared, gpu, known: BTreeMap::new(), births: Births::default(), scans: 0, last_scan_ns: 0 };
    Box::new(move |tick| processes.read(tick))
}

impl Processes {
    fn read(&mut self, tick: Tick) -> Sample {
        let holders = self.gpu.holders(tick);
        let scanned = self.scan(tick, holders.as_ref().ok());
        let count = |name| Metric::new(name, metric::COUNT);
        let mut sample = Sample::default();
        let running = self.known.values().filter(|known| known.process.is_some()).count();
        sample.add(count(metric::PROCESS_COUNT), scanned.clone().map(|()| running as i64));
        let holding = holders.as_ref().map(|holders| holders.values().filter(|(_, bytes)| *bytes > 0).count() as i64);
        sample.add(count(metric::GPU_HOLDERS), holding.map_err(Gap::clone));
        sample.processes = scanned.is_ok().then(|| self.sightings(tick, holders.ok()));
        sample
    }

    fn scan(&mut self, tick: Tick, holders: Option<&GpuHolders>) -> Result<(), Gap> {
        let files = &self.files;
        self.scans = self.scans.wrapping_add(1);
        let mut scan = Scan {
            files,
            describer: Describer::new(files),
            number: self.scans,
            elapsed_ns: tick.now_ns.saturating_sub(std::mem::replace(&mut self.last_scan_ns, tick.now_ns)),
            is_native: census::is_native(files),
        };
        let born = scan.is_native.then(|| self.births.since_last_scan(files)).flatten();
        if let Some(born) = born.filter(|_| !scan.number.is_multiple_of(SCANS_PER_REFRESH)) {
            for pid in born.filter(|&pid| census::cpu_clock_ns(pid).is_some()) {
                self.known.entry(pid).or_default().is_kernel_thread = false;
            }
        } else {
            for (pid, inode) in census::list(files)? {
                let known = self.known.entry(pid).or_default();
                known.is_kernel_thread &= std::mem::replace(&mut known.inode, inode) == inode;
                known.last_listing = scan.number;
            }
            self.known.retain(|_, known| known.last_listing == scan.number);
        }
        self.known.retain(|&pid, known| {
            let holds_gpu_memory = holders.is_some_and(|holders| holders.contains_key(&pid));
            known.is_kernel_thread || known.update(pid, holds_gpu_memory, &mut scan)
        });
        Ok(())
    }

    fn sightings(&mut self, tick: Tick, mut holders: Option<GpuHolders>) -> Vec<Sighting> {
        // The driver's pids are the host's. Only there are kernel threads seen; elsewhere the names must agree too.
        let is_on_host = self.known.values().any(|known| known.is_kernel_thread);
        let all_anonymous_bytes = self.shared.all_anonymous_bytes.load(Ordering::Relaxed);
        let mut sightings = Vec::with_capacity(self.known.len());
        for (&pid, known) in &mut self.known {
            let Some(mut process) = known.process.clone() else { continue };
            process.usage.gpu_bytes = holders.as_mut().map(|holders| {
                let is_same = |(name, _): &(Option<String>, u64)| {
                    is_on_host || name.as_ref().is_none_or(|name| *name == process.name.trim())
                };
                if holders.get(&pid).is_some_and(is_same) {
                    holders.remove(&pid).map_or(0, |(_, bytes)| bytes)
                } else {
                    0
                }
            });
            let Status { anonymous_bytes, shared_bytes, mapped_bytes, .. } = known.status;
            // Without a split, all that is resident counts as its own.
            let anonymous_bytes = anonymous_bytes.unwrap_or(known.resident_pages.saturating_mul(procfs::page_size()));
            let sizes = Sizes { anonymous_bytes, gpu_bytes: process.usage.gpu_bytes.unwrap_or(0), all_anonymous_bytes };
            let own_bytes = anonymous_bytes - known.overlap.bytes(&self.files, pid, tick.now_ns, sizes);
            process.usage.cpu_bytes = Some(own_bytes.saturating_add(shared_bytes.unwrap_or(0)));
            process.usage.mapped_bytes = mapped_bytes;
            sightings.push(Sighting { process, started_ticks: Some(known.started_ticks) });
        }
        // The driver also lists the kernel, processes that have died, and those of other pid namespaces.
        for (pid, (name, bytes)) in holders.into_iter().flatten().filter(|(_, (_, bytes))| *bytes > 0) {
            let mut process = Process::new(pid, name.unwrap_or_else(|| "(not visible)".to_owned()));
            process.usage.gpu_bytes = Some(bytes);
            sightings.push(Sighting { process, started_ticks: None });
        }
        sightings
    }
}

impl Known {
    /// Gives false if the process is gone.
    fn update(&mut self, pid: u32, holds_gpu_memory: bool, scan: &mut Scan<'_>) -> bool {
        let is_refresh = pid % SCANS_PER_REFRESH == scan.number % SCANS_PER_REFRESH;
        let is_thorough = holds_gpu_memory || self.descriptions_left > 0 || is_refresh && !scan.is_native;
        let clock_ns = scan.is_native.then(|| census::cpu_clock_ns(pid)).flatten();
        let has_slept = std::mem::replace(&mut self.cpu_clock_ns, clock_ns) == clock_ns && clock_ns.is_some();
        self.process.iter_mut().for_each(|process| process.usage.cpu_load_permille = Some(0));
        if has_slept && !is_thorough && !is_refresh {
            return true;
        }

        let line = match scan.files.text(&format!("proc/{pid}/stat")) {
            Err(gap) if gap.cause == GapCause::NotOnBoard => return false,
            line => line.unwrap_or_default(),
        };
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        if self.stat_hash == hasher.finish() && !is_thorough {
            return true;
        }
        match parse(&line) {
            Some(stat) => {
                self.take(pid, stat, is_thorough, scan);
                self.stat_hash = hasher.finish();
            }
            None => self.process.iter_mut().for_each(|process| process.usage.cpu_load_permille = None),
        }
        true
    }

    fn take(&mut self, pid: u32, stat: Stat, is_thorough: bool, scan: &mut Scan<'_>) {
        self.is_kernel_thread = stat.flags & StatFlags::PF_KTHREAD.bits() != 0;
        // A first thread that has ended before the others shows as a zombie too.
        if self.is_kernel_thread || stat.state == 'Z' && stat.num_threads <= 1 {
            (self.process, self.descriptions_left) = (None, 0);
            return;
        }
        let is_new = self.process.is_none() || self.started_ticks != stat.starttime;
        let cpu_ticks = stat.utime.saturating_add(stat.stime);
        let spent_seconds = cpu_ticks.saturating_sub(self.cpu_ticks) as f64 / procfs::ticks_per_second() as f64;
        let permille = 1000.0 * spent_seconds * SECOND_NS as f64 / scan.elapsed_ns as f64;
        if is_new {
            self.overlap = Overlap::default();
        }
        if is_new || is_thorough || self.resident_pages != stat.rss {
            self.status = Status::read(scan.files, pid);
        }
        (self.started_ticks, self.cpu_ticks, self.resident_pages) = (stat.starttime, cpu_ticks, stat.rss);

        let process = self.process.get_or_insert_with(|| Process::new(pid, ""));
        if is_new || process.name != stat.comm {
            process.name = tegralens_protocol::text::cut(&stat.comm, 64).to_owned();
            self.descriptions_left = DESCRIPTIONS;
        }
        process.usage.cpu_load_permille = (!is_new && scan.elapsed_ns > 0).then(|| permille.round() as u32);
        if self.descriptions_left > 0 {
            self.descriptions_left -= 1;
            process.details = scan.describer.describe(pid, self.status.uid).into();
        }
    }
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
    use super::super::Bench;
    use super::*;

    const LINE: &str = "7 (a) (é b) S 1 7 7 0 -1 4194560 0 0 0 0 30 12 0 0 20 0 1 0 99 1000 250 0 0 0 0 0 0 0 0 0 0 0 0 0 17 0 0 0 0 0 0";

    #[test]
    fn no_cut_or_garbled_line_panics() {
        let stat = parse(LINE).unwrap();
        assert_eq!((stat.comm.as_str(), stat.utime, stat.rss), ("a) (é b", 30, 250));
        assert!(LINE.char_indices().take(60).all(|(at, _)| parse(&LINE[..at]).is_none()));
        assert!(["(", "()", "(a) S", ") (", "é(a) S", "1 (a)é", "1 (a) "].iter().all(|line| parse(line).is_none()));
    }

    #[test]
    fn a_load_needs_two_looks_at_one_process_with_time_between_them() {
        let mut bench = Bench::new(sensor, &[("proc/7/stat", LINE)]);
        let mut load_after = |pause_ns, line: &str| {
            bench.set("proc/7/stat", line);
            bench.sample_after(pause_ns).processes.unwrap()[0].process.usage.cpu_load_permille
        };
        assert_eq!(load_after(SECOND_NS, LINE), None);
        assert_eq!(load_after(0, &LINE.replace(" 30 ", " 31 ")), None);
        assert_eq!(load_after(2 * SECOND_NS, &LINE.replace(" 30 ", " 131 ")), Some(500));
        assert_eq!(load_after(SECOND_NS, &LINE.replace(" 30 ", " 131 ")), Some(0));
        assert_eq!(load_after(SECOND_NS, "garbled"), None);
        assert_eq!(load_after(SECOND_NS, &LINE.replace(" 99 ", " 500 ")), None, "its pid was used again");
    }

    #[test]
    fn in_a_container_a_host_pid_is_not_taken_for_another_process() {
        let clients = "CLIENT PROCESS PID SIZE\nuser Xorg 7 16K\ntotal 16K\n";
        let mut bench = Bench::new(sensor, &[("proc/7/stat", LINE), ("sys/kernel/debug/nvmap/iovmm/clients", clients)]);
        let sightings = bench.sample_after(0).processes.unwrap();
        let held: Vec<_> =
            sightings.iter().map(|seen| (seen.process.name.as_str(), seen.process.usage.gpu_bytes)).collect();
        assert_eq!(held, [("a) (é b", Some(0)), ("Xorg", Some(16 << 10))]);
    }
}
