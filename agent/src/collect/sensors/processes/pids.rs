//! Finds which pids to look at, and which of them have run, while reading as little of procfs as possible.

use std::ops::RangeInclusive;
use std::os::unix::fs::DirEntryExt;
use std::time::Duration;

use tegralens_protocol::Gap;

use crate::host::files::{self, Files};

const MAX_PROCESSES: usize = 1 << 16;

/// Asking about this many pids still costs less than listing `/proc`.
const MAX_PROBED: u32 = 256;

/// Whether the root's pids are the ones that this process's system calls use.
pub(super) fn is_native(files: &Files) -> bool {
    std::fs::read_link(files.on_disk("proc/self")).is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string())
}

/// The CPU time of all of a process's threads. Any user may ask.
pub(super) fn cpu_clock_ns(pid: u32) -> Option<u64> {
    // This is the id that clock_getcpuclockid gives, without that function's own system call.
    let clock = nix::time::ClockId::from_raw((!(pid as i32) << 3) | 2);
    clock.now().ok().map(|time| Duration::from(time).as_nanos() as u64)
}

/// Whether `pid` is a process. A thread's id has no CPU clock of this kind, unless it is the asking thread's.
pub(super) fn is_process(pid: u32) -> bool {
    cpu_clock_ns(pid).is_some() && pid != nix::unistd::gettid().as_raw() as u32
}

/// Each pid, with its directory's inode.
pub(super) fn list(files: &Files) -> Result<impl Iterator<Item = (u32, u64)> + use<>, Gap> {
    let listing = std::fs::read_dir(files.on_disk("proc")).map_err(|error| files::gap_from_io("proc", &error))?;
    let pids = listing.flatten().filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())));
    Ok(pids.take(MAX_PROCESSES))
}

/// Finds new processes without listing `/proc`: pids are handed out in order, and `/proc/loadavg` ends with the last.
#[derive(Default)]
pub(super) struct NewPids {
    /// The last pid at the scan before the last, and at the last scan.
    last_pids: [Option<u32>; 2],
}

impl NewPids {
    /// The range of pids that holds every process that is new since the last call, if that range is small.
    pub(super) fn since_last_scan(&mut self, files: &Files) -> Option<RangeInclusive<u32>> {
        let last_pid = files.label("proc/loadavg").ok().and_then(|line| line.rsplit(' ').next()?.parse().ok());
        // The range starts two scans back, since a pid is handed out a moment before its process exists.
        let earlier = self.last_pids[0];
        self.last_pids = [self.last_pids[1], last_pid];
        let (earlier, last_pid): (u32, u32) = earlier.zip(last_pid)?;
        (last_pid.checked_sub(earlier)? <= MAX_PROBED).then(|| earlier.saturating_add(1)..=last_pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_clock_is_that_of_the_whole_process() {
        let by_libc = nix::time::clock_getcpuclockid(nix::unistd::Pid::this()).unwrap();
        let before = Duration::from(by_libc.now().unwrap()).as_nanos();
        let ours = cpu_clock_ns(std::process::id()).unwrap().into();
        assert!((before..=Duration::from(by_libc.now().unwrap()).as_nanos()).contains(&ours));
    }

    #[test]
    fn no_thread_is_taken_for_a_process() {
        let outer = std::thread::spawn(|| {
            let id = nix::unistd::gettid().as_raw() as u32;
            [is_process(id), std::thread::spawn(move || is_process(id)).join().unwrap(), is_process(std::process::id())]
        });
        assert_eq!(outer.join().unwrap(), [false, false, true]);
    }

    #[test]
    fn many_new_pids_or_a_wrap_call_for_a_listing() {
        let ((_directory, files), mut new_pids) =
            (crate::host::files::tree(&[("proc/loadavg", "")]), NewPids::default());
        let ranges = [100, 105, 110, 9000, 9001, 9002, 300].map(|last_pid| {
            std::fs::write(files.on_disk("proc/loadavg"), format!("0.1 0.2 0.3 1/80 {last_pid}\n")).unwrap();
            new_pids.since_last_scan(&files)
        });
        assert_eq!(ranges, [None, None, Some(101..=110), None, None, Some(9001..=9002), None]);
    }
}
