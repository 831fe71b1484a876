//! Every user process, with what it holds on the GPU.
//!
//! Most of a board's processes sleep. A process's CPU clock tells in one cheap call whether it has run at all, so the
//! files of those that have not are seldom read.

mod container;
mod details;
mod pids;
mod program;
mod resident;
mod secrets;
mod state;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tegralens_protocol::{Gap, Metric, Process, metric};

use super::base::nvml::GpuHolders;
use super::base::sample::{Sample, ScannedProcess, SensorReader, Tick};
use super::base::shared::Shared;
use super::gpu;
use crate::host::files::Files;
use crate::host::lock::lock;
use details::DetailsReader;
use pids::NewPids;
use state::{ProcessState, SCANS_PER_REFRESH, Scan};

struct Processes {
    files: Files,
    shared: Arc<Shared>,
    gpu: gpu::Memory,
    known: BTreeMap<u32, ProcessState>,
    new_pids: NewPids,
    scans: u32,
}

pub(super) fn sensor(files: Files, shared: Arc<Shared>) -> SensorReader {
    let gpu = gpu::Memory::new(files.clone(), Arc::clone(&shared));
    let mut processes =
        Processes { files, shared, gpu, known: BTreeMap::new(), new_pids: NewPids::default(), scans: 0 };
    Box::new(move |tick| processes.read(tick))
}

fn only_awake_holder(scanned: &[ScannedProcess]) -> Option<u32> {
    let processes = scanned.iter().filter(|seen| seen.started_ticks.is_some()).map(|seen| &seen.process);
    let mut awake = processes.filter(|it| it.usage.gpu_bytes > Some(0) && it.usage.cpu_load_permille != Some(0));
    awake.next().filter(|_| awake.next().is_none()).map(|process| process.pid)
}

impl Processes {
    fn read(&mut self, tick: Tick) -> Sample {
        let holders = self.gpu.holders(tick);
        let holding = holders.as_ref().map(|holders| holders.values().filter(|(_, bytes)| *bytes > 0).count() as i64);
        let count = |name| Metric::new(name, metric::COUNT);
        let mut sample = Sample::default();
        sample.add(count(metric::GPU_HOLDERS), holding.map_err(Gap::clone));

        let scanned = self.scan(tick, holders.as_ref().ok()).map(|()| self.scanned(tick, holders.ok()));
        let running = scanned.as_ref().map(|all| all.iter().filter(|seen| seen.started_ticks.is_some()).count() as i64);
        sample.add(count(metric::PROCESS_COUNT), running.map_err(Gap::clone));
        lock(&self.shared.gpu_time).only_awake_holder = scanned.as_deref().ok().and_then(only_awake_holder);
        Sample { processes: scanned.ok(), ..sample }
    }

    fn scan(&mut self, tick: Tick, holders: Option<&GpuHolders>) -> Result<(), Gap> {
        let files = &self.files;
        self.scans = self.scans.wrapping_add(1);
        let (number, is_native) = (self.scans, pids::is_native(files));
        let new_pids = is_native.then(|| self.new_pids.since_last_scan(files)).flatten();
        if let Some(new_pids) = new_pids.filter(|_| !number.is_multiple_of(SCANS_PER_REFRESH)) {
            for pid in new_pids.filter(|&pid| pids::is_process(pid)) {
                self.known.entry(pid).or_default().is_kernel_thread = false;
            }
        } else {
            for (pid, inode) in pids::list(files)? {
                let known = self.known.entry(pid).or_default();
                known.is_kernel_thread &= std::mem::replace(&mut known.inode, inode) == inode;
                known.last_listing = number;
            }
            self.known.retain(|_, known| known.last_listing == number);
        }
        let mut scan =
            Scan { files, details_reader: DetailsReader::new(files), number, tick, is_native, open_files: 0 };
        self.known.retain(|&pid, known| {
            let holds_gpu_memory = holders.is_some_and(|holders| holders.contains_key(&pid));
            known.is_kernel_thread || known.update(pid, holds_gpu_memory, &mut scan)
        });
        Ok(())
    }

    fn scanned(&mut self, tick: Tick, mut holders: Option<GpuHolders>) -> Vec<ScannedProcess> {
        // The driver's pids are the host's, and only on the host are kernel threads seen. Elsewhere the names must
        // agree too.
        let is_on_host = self.known.values().any(|known| known.is_kernel_thread);
        let all_anonymous_bytes = self.shared.all_anonymous_bytes.load(Ordering::Relaxed);
        let mut scanned = Vec::with_capacity(self.known.len());
        for (pid, known) in &mut self.known {
            if known.process.is_none() {
                continue;
            }
            let is_same = |(name, _): &(Option<String>, u64)| {
                is_on_host || name.as_ref().is_none_or(|name| *name == known.comm.trim())
            };
            let gpu_bytes = holders.as_mut().map(|holders| {
                let row = holders.get(pid).is_some_and(is_same).then(|| holders.remove(pid)).flatten();
                row.map_or(0, |(_, bytes)| bytes)
            });
            scanned.extend(known.scanned_process(&self.files, tick.now_ns, gpu_bytes, all_anonymous_bytes));
        }
        // The driver also lists the kernel, processes that have died, and those of other pid namespaces.
        for (pid, (name, bytes)) in holders.into_iter().flatten().filter(|(_, (_, bytes))| *bytes > 0) {
            let mut process = Process::new(pid, name.unwrap_or_else(|| "(not visible)".to_owned()));
            process.usage.gpu_bytes = Some(bytes);
            scanned.push(ScannedProcess { process: process.into(), started_ticks: None });
        }
        scanned
    }
}

#[cfg(test)]
mod tests {
    use super::state::parse;
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;
    use crate::collect::sensors::base::timing::SECOND_NS;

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
        let mut tester = SensorTester::new(sensor, &[("proc/7/stat", LINE)]);
        let mut load_after = |pause_ns, line: &str| {
            tester.set("proc/7/stat", line);
            tester.sample_after(pause_ns).processes.unwrap()[0].process.usage.cpu_load_permille
        };
        assert_eq!(load_after(SECOND_NS, LINE), None);
        assert_eq!(load_after(0, &LINE.replace(" 30 ", " 31 ")), None);
        assert_eq!(load_after(2 * SECOND_NS, &LINE.replace(" 30 ", " 131 ")), Some(500));
        assert_eq!(load_after(SECOND_NS, &LINE.replace(" 30 ", " 131 ")), Some(0));
        assert_eq!(load_after(SECOND_NS, "garbled"), None);
        assert_eq!(load_after(SECOND_NS, &LINE.replace(" 99 ", " 500 ")), None, "its pid was used again");
    }

    #[test]
    fn an_idle_process_that_is_read_less_often_gets_its_load_over_the_longer_time() {
        for idle_scans in [10, 11] {
            let mut tester = SensorTester::new(sensor, &[("proc/7/stat", LINE)]);
            (0..idle_scans).for_each(|_| drop(tester.sample_after(SECOND_NS)));
            tester.set("proc/7/stat", &LINE.replace(" 30 ", " 130 "));
            let loads =
                [(); 2].map(|()| tester.sample_after(SECOND_NS).processes.unwrap()[0].process.usage.cpu_load_permille);
            assert!(loads == [Some(500), Some(0)] || loads == [Some(0), Some(500)], "{loads:?}");
        }
    }

    #[test]
    fn a_command_line_that_could_not_be_read_comes_back() {
        let mut tester = SensorTester::new(sensor, &[("proc/7/stat", LINE)]);
        let command = |tester: &mut SensorTester| {
            tester.sample_after(SECOND_NS).processes.unwrap()[0].process.details.command.clone()
        };
        assert!((0..100).all(|_| command(&mut tester).is_none()));
        tester.set("proc/7/cmdline", "/bin/late\0");
        assert!((0..SCANS_PER_REFRESH).any(|_| command(&mut tester).as_deref() == Some("/bin/late")));
    }

    #[test]
    fn in_a_container_a_host_pid_is_not_taken_for_another_process() {
        let clients = "CLIENT PROCESS PID SIZE\nuser Xorg 7 16K\ntotal 16K\n";
        let mut tester =
            SensorTester::new(sensor, &[("proc/7/stat", LINE), ("sys/kernel/debug/nvmap/iovmm/clients", clients)]);
        let scanned = tester.sample_after(0).processes.unwrap();
        let held: Vec<_> =
            scanned.iter().map(|seen| (seen.process.name.as_str(), seen.process.usage.gpu_bytes)).collect();
        assert_eq!(held, [("a) (é b", Some(0)), ("Xorg", Some(16 << 10))]);
    }
}
