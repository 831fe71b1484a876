//! One process from scan to scan, read no more than it has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};
use tegralens_common::text;
use tegralens_protocol::{GapCause, Process, Usage};

use super::details::DetailsReader;
use super::pids;
use super::resident::{Overlap, Sizes, Status};
use crate::collect::sensors::base::sample::{ScannedProcess, Tick};
use crate::collect::sensors::base::timing::SECOND_NS;
use crate::host::files::{Files, SensorFile};

/// Linux can take a sleeping process's pages, so each is read in full once in this many scans. So is all of `/proc`.
pub(super) const SCANS_PER_REFRESH: u32 = 30;

/// Between fork and exec a process has its parent's command line, so a new one is described twice.
const DESCRIPTIONS: u8 = 2;

/// `stat` has only the whole resident size. A change below this is taken for anonymous memory, without asking `status`.
const SMALL_CHANGE_BYTES: u64 = 256 << 10;

/// The `stat` files of processes that keep running stay open, up to this many.
const MAX_OPEN_FILES: usize = 128;

/// A small process that has been still for so many scans is looked at in every other one.
const SCANS_UNTIL_DORMANT: u32 = 5;
const MAX_DORMANT_BYTES: u64 = 32 << 20;

/// What all processes of one scan have in common.
pub(super) struct Scan<'a> {
    pub(super) files: &'a Files,
    pub(super) details_reader: DetailsReader<'a>,
    pub(super) number: u32,
    pub(super) tick: Tick,
    pub(super) is_native: bool,
    pub(super) open_files: usize,
}

#[derive(Default)]
pub(super) struct ProcessState {
    /// The inode of its directory. A pid that is used again gets another.
    pub(super) inode: u64,
    pub(super) last_listing: u32,
    pub(super) is_kernel_thread: bool,
    /// The process, which is `None` until its `stat` has been read, and for a zombie.
    pub(super) process: Option<Arc<Process>>,
    /// Its name as Linux and the GPU's driver have it, which may be more than is shown.
    pub(super) comm: String,
    started_ticks: u64,
    /// The CPU time that it had at `looked_ns`.
    cpu_ticks: u64,
    looked_ns: u64,
    cpu_load_permille: Option<u32>,
    cpu_clock_ns: Option<u64>,
    still_scans: u32,
    stat_hash: u64,
    open_stat: Option<Box<SensorFile>>,
    resident_bytes: u64,
    status: Status,
    resident_bytes_at_status: u64,
    overlap: Overlap,
    descriptions_left: u8,
}

impl ProcessState {
    /// Reads what may have changed. Returns false if the process is gone.
    pub(super) fn update(&mut self, pid: u32, holds_gpu_memory: bool, scan: &mut Scan<'_>) -> bool {
        let is_refresh = pid % SCANS_PER_REFRESH == scan.number % SCANS_PER_REFRESH;
        // A process that runs can change its title or its user, and a file that could not be read may be back.
        let may_be_outdated = |process: &Arc<Process>| {
            self.still_scans < SCANS_PER_REFRESH || process.details.command.is_none() || process.details.user.is_none()
        };
        if is_refresh && self.process.as_ref().is_some_and(may_be_outdated) {
            self.descriptions_left = self.descriptions_left.max(1);
        }
        let is_thorough = holds_gpu_memory || self.descriptions_left > 0 || is_refresh && !scan.is_native;
        let may_skip = !is_thorough && !is_refresh;
        let is_dormant = self.still_scans >= SCANS_UNTIL_DORMANT && self.resident_bytes < MAX_DORMANT_BYTES;
        if may_skip && is_dormant && !scan.tick.is_urgent && pid % 2 == scan.number % 2 {
            return true;
        }
        let elapsed_ns = scan.tick.now_ns.saturating_sub(std::mem::replace(&mut self.looked_ns, scan.tick.now_ns));
        let has_just_run = self.still_scans == 0 && self.descriptions_left == 0 && self.process.is_some();
        (self.cpu_load_permille, self.still_scans) = (Some(0), self.still_scans.saturating_add(1));
        let open_stat = self.open_stat.take();

        let clock_ns = scan.is_native.then(|| pids::cpu_clock_ns(pid)).flatten();
        if std::mem::replace(&mut self.cpu_clock_ns, clock_ns) != clock_ns {
            self.still_scans = 0;
        } else if clock_ns.is_some() && may_skip {
            return true;
        }

        let path = || format!("proc/{pid}/stat");
        let line = if has_just_run && self.still_scans == 0 && scan.open_files < MAX_OPEN_FILES {
            scan.open_files += 1;
            self.open_stat.insert(open_stat.unwrap_or_else(|| scan.files.source(path()).into())).text()
        } else {
            scan.files.text(&path())
        };
        let line = match line {
            Err(gap) if gap.cause == GapCause::NotOnBoard => return false,
            line => line.unwrap_or_default(),
        };
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        if self.stat_hash != hasher.finish() {
            self.still_scans = 0;
        } else if !is_thorough {
            return true;
        }
        match parse(&line) {
            Some(stat) => {
                self.take(pid, stat, elapsed_ns, is_thorough, scan);
                self.stat_hash = hasher.finish();
            }
            None => self.cpu_load_permille = None,
        }
        true
    }

    fn take(&mut self, pid: u32, stat: Stat, elapsed_ns: u64, is_thorough: bool, scan: &mut Scan<'_>) {
        self.is_kernel_thread = stat.flags & StatFlags::PF_KTHREAD.bits() != 0;
        // A first thread that has ended before the others shows as a zombie too.
        if self.is_kernel_thread || stat.state == 'Z' && stat.num_threads <= 1 {
            (self.process, self.descriptions_left) = (None, 0);
            return;
        }
        let name = text::cut(&stat.comm, 64);
        let is_new = self.process.is_none() || self.started_ticks != stat.starttime;
        if is_new || self.comm != name {
            (self.comm, self.overlap, self.descriptions_left) = (name.to_owned(), Overlap::default(), DESCRIPTIONS);
        }

        let cpu_ticks = stat.utime.saturating_add(stat.stime);
        let spent_seconds = cpu_ticks.saturating_sub(self.cpu_ticks) as f64 / procfs::ticks_per_second() as f64;
        let permille = 1000.0 * spent_seconds * SECOND_NS as f64 / elapsed_ns as f64;
        self.cpu_load_permille = (!is_new && elapsed_ns > 0).then(|| permille.round() as u32);
        (self.started_ticks, self.cpu_ticks) = (stat.starttime, cpu_ticks);

        self.resident_bytes = stat.rss.saturating_mul(procfs::page_size());
        let has_changed_size = self.resident_bytes.abs_diff(self.resident_bytes_at_status) >= SMALL_CHANGE_BYTES;
        if is_thorough || has_changed_size || self.descriptions_left > 0 {
            (self.status, self.resident_bytes_at_status) = (Status::read(scan.files, pid), self.resident_bytes);
        }
        if self.descriptions_left > 0 {
            self.descriptions_left -= 1;
            self.process = Some(scan.details_reader.describe(pid, name, self.status.uid).into());
        }
    }

    /// The process as of now. `all_anonymous_bytes` are the system's.
    pub(super) fn scanned_process(
        &mut self,
        files: &Files,
        now_ns: u64,
        gpu_bytes: Option<u64>,
        all_anonymous_bytes: u64,
    ) -> Option<ScannedProcess> {
        let process = self.process.as_mut()?;
        let Status { anonymous_bytes, shared_bytes, mapped_bytes, .. } = self.status;
        // Without a split, all that is resident counts as its own.
        let anonymous_bytes = anonymous_bytes.map_or(self.resident_bytes, |bytes| {
            bytes.saturating_add(self.resident_bytes).saturating_sub(self.resident_bytes_at_status)
        });
        let sizes = Sizes { anonymous_bytes, gpu_bytes: gpu_bytes.unwrap_or(0), all_anonymous_bytes };
        let own_bytes = anonymous_bytes - self.overlap.bytes(files, process.pid, now_ns, sizes);
        let cpu_bytes = Some(own_bytes.saturating_add(shared_bytes.unwrap_or(0)));
        let usage = Usage { gpu_bytes, cpu_bytes, mapped_bytes, cpu_load_permille: self.cpu_load_permille };
        if process.usage != usage {
            Arc::make_mut(process).usage = usage;
        }
        Some(ScannedProcess { process: Arc::clone(process), started_ticks: Some(self.started_ticks) })
    }
}

pub(super) fn parse(line: &str) -> Option<Stat> {
    // procfs slices around the brackets without checking, and would panic on a garbled line.
    let line = line.trim();
    let (open, close) = (line.find('(')?, line.rfind(')')?);
    let is_shaped = open < close && line[..open].ends_with(' ') && line[close..].starts_with(") ");
    is_shaped.then(|| Stat::from_read(line.as_bytes()).ok()).flatten()
}
