//! Makes one event of the several lines in which the kernel tells of an OOM kill or a GPU fault.

use tegralens_common::text::cut;
use tegralens_protocol::event::UNKNOWN_PID;
use tegralens_protocol::{Event, event};

use super::lines::{self, Line};
use crate::collect::sensors::base::kernel_log_progress::{EarlierLines, OpenFault};
use crate::collect::sensors::base::timing::{MILLISECOND_NS, SECOND_NS};

/// Lines that are further apart than this tell of different things.
const MAX_PAUSE_NS: u64 = 2 * SECOND_NS;

/// A fault that never stops printing becomes a new event this often.
const MAX_FAULT_NS: u64 = 10 * SECOND_NS;

/// A fault waits this long for the line with its pid. If that comes later, as over a serial console, it is a second event.
const PID_PATIENCE_NS: u64 = 300 * MILLISECOND_NS;

/// nvgpu has this many channels.
const MAX_CHANNELS: usize = 512;

/// An event's detail has room for three lines of this length.
const MAX_LINE_BYTES: usize = 320;

/// How Linux 5 starts the line of a kill at a cgroup's limit.
const CGROUP_CAUSE: &str = "Memory cgroup out of memory: ";

impl EarlierLines {
    /// Takes a line with the time that the log gives it, and returns the event that it completes or ends, with its time.
    pub(super) fn take(&mut self, message: &str, logged_ns: u64, time_ns: u64) -> Option<(u64, Event)> {
        let line = lines::parse(message)?;
        let is_recent = |earlier_ns: u64| logged_ns.abs_diff(earlier_ns) <= MAX_PAUSE_NS;
        match line {
            Line::Event(mut event) => {
                // The cause is used up by its victim, whose pid and name may differ from those in the cause's line.
                let cause_ns = self.cgroup_limit_ns.take_if(|_| event.kind == event::OOM_KILL);
                if cause_ns.is_some_and(is_recent) && message.starts_with("Killed process") {
                    event.detail = Event::new(event::OOM_KILL, &format!("{CGROUP_CAUSE}{message}")).detail;
                }
                Some((time_ns, event))
            }
            Line::OomCause { is_cgroup_limit } => {
                self.cgroup_limit_ns = is_cgroup_limit.then_some(logged_ns);
                None
            }
            Line::MissingFirmware => {
                self.missing_firmware = Some((logged_ns, cut(message, MAX_LINE_BYTES).to_owned()));
                None
            }
            Line::Channel(channel) => {
                let ended = self.go_on(logged_ns, time_ns, false);
                self.channels.retain(|known| known.id != channel.id);
                self.channels.extend((self.channels.len() < MAX_CHANNELS).then_some(channel));
                ended
            }
            Line::Fault { channel, process } => {
                let pid_of =
                    |process: &Option<(u32, String)>| process.as_ref().map(|it| it.0).filter(|&it| it != UNKNOWN_PID);
                let pids = self.fault.as_ref().and_then(|fault| pid_of(&fault.event.process)).zip(pid_of(&process));
                let ended = self.go_on(logged_ns, time_ns, pids.is_some_and(|(known, next)| known != next));
                let line = cut(message, MAX_LINE_BYTES);
                let firmware = self.missing_firmware.take().filter(|(earlier_ns, _)| is_recent(*earlier_ns));
                let fault = self.fault.get_or_insert_with(|| {
                    let detail = firmware.map_or_else(|| line.to_owned(), |(_, earlier)| format!("{earlier} | {line}"));
                    OpenFault { event: Event::new(event::GPU_FAULT, &detail), time_ns, channel: None, sent: None }
                });
                // The first channel and the first name are those of the culprit. Others may be reset with it.
                fault.channel = fault.channel.or(channel);
                if fault.event.process.is_none() && process.is_some() {
                    fault.event.process = process;
                    if !fault.event.detail.ends_with(line) {
                        fault.event.detail.extend([" | ", line]);
                    }
                }
                ended
            }
        }
    }

    /// Notes a line of the GPU's driver. It ends the open fault if it comes after a pause or `is_of_another`.
    fn go_on(&mut self, logged_ns: u64, time_ns: u64, is_of_another: bool) -> Option<(u64, Event)> {
        let (last_logged_ns, _) = std::mem::replace(&mut self.last_gpu_line_ns, (logged_ns, time_ns));
        let has_lasted = self.fault.as_ref().is_some_and(|fault| time_ns.saturating_sub(fault.time_ns) >= MAX_FAULT_NS);
        (is_of_another || has_lasted || logged_ns.abs_diff(last_logged_ns) > MAX_PAUSE_NS)
            .then(|| self.end_fault())
            .flatten()
    }

    /// Returns the open fault once it has its pid or has waited long enough. It is called when no more lines wait.
    pub(super) fn due_fault(&mut self, now_ns: u64) -> Option<(u64, Event)> {
        if now_ns.saturating_sub(self.last_gpu_line_ns.1) > MAX_PAUSE_NS {
            return self.end_fault();
        }
        self.unsent_fault(|fault| {
            fault.event.pid().is_some() || now_ns.saturating_sub(fault.time_ns) >= PID_PATIENCE_NS
        })
    }

    pub(super) fn end_fault(&mut self) -> Option<(u64, Event)> {
        let unsent = self.unsent_fault(|_| true);
        (self.fault, self.channels) = (None, Vec::new());
        unsent
    }

    /// Returns the open fault if it `is_ready`, unless it has been sent with all that is known of its process.
    fn unsent_fault(&mut self, is_ready: impl Fn(&OpenFault) -> bool) -> Option<(u64, Event)> {
        let fault = self.fault.as_mut()?;
        if let Some(listed) =
            self.channels.iter().find(|it| Some(it.id) == fault.channel && fault.event.pid().is_none())
        {
            let name = fault.event.name().unwrap_or(&listed.name).to_owned();
            fault.event.process = Some((listed.pid, name));
        }
        if !is_ready(fault) || fault.sent.as_ref() == Some(&fault.event.process) {
            return None;
        }
        fault.sent = Some(fault.event.process.clone());
        Some((fault.time_ns, fault.event.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The events of a log whose lines are 1 ms apart. An empty line stands for a pause of 5 s.
    fn events(log: &str) -> Vec<Event> {
        let (mut earlier, mut time_ns) = (EarlierLines::default(), 0);
        let mut events = Vec::new();
        for line in log.lines().map(str::trim_start) {
            time_ns += if line.is_empty() { 5 * SECOND_NS } else { MILLISECOND_NS };
            events.extend(earlier.take(line, time_ns, time_ns));
            line.char_indices().for_each(|(at, _)| drop(lines::parse(&line[..at])));
        }
        events.into_iter().chain(earlier.end_fault()).map(|(_, event)| event).collect()
    }

    fn titles(log: &str) -> String {
        events(log).iter().map(Event::title).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn each_kind_is_told_from_the_lines_around_it() {
        const FAILED: &str = "An allocation failed";
        for (message, title) in [
            (
                "Out of memory: Killed process 77 (a) (b) total-vm:9kB, anon-rss:1048000kB, file-rss:4kB, shmem-rss:576kB, UID:0",
                "Out of memory: a) (b (77) was killed, holding 1.00 GiB of CPU memory",
            ),
            ("Killed process 5 (nvmap alloc fail) total-vm:9kB", "Out of memory: nvmap alloc fail (5) was killed"),
            ("lowmemorykiller: Killing 'python3' (901), adj 0,", "Out of memory: python3 (901) was killed"),
            ("nvmap: nvmap_alloc_handle() failed to allocate 4096 bytes", FAILED),
            ("nvgpu: 17000000.gpu nvgpu_dma_print_err:101 [INFO] DMA alloc FAILED: [sysmem] size=9", FAILED),
            ("cma: cma_alloc: linux,cma: alloc failed, req-size: 62864 pages, ret: -12", FAILED),
            ("trtexec: page allocation failure: order:4, mode:0x40cc0", FAILED),
            ("NVRM: rpcRmApiAlloc_GSP: GspRmAlloc failed: hClass=0x0000c86f; status=0x00000051", FAILED),
            ("nvgpu: 17000000.gpu gv11b_fb_mmu_fault_info_dump:294 [ERR] [MMU FAULT] mmu engine id: 64", "GPU fault"),
            ("nvgpu: 57000000.gpu gk20a_finalize_poweron:328 [ERR] failed to init gk20a gr", "GPU fault"),
            ("NVRM: GPU 0000:01:00.0: RmInitAdapter failed! (0x62:0x40:2168)", "GPU fault"),
            ("NVRM: Xid (PCI:0000:01:00): 31, pid=14292, name=python, Ch 8", "GPU fault in python (14292)"),
            ("NVRM: Xid (PCI:0000:01:00): 13, pid=14292, Graphics Exception", "GPU fault in a process (14292)"),
            (
                "NVRM: Xid (PCI:0000:01:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
                "GPU fault",
            ),
            ("nvgpu: 17000000.gpu f:143 [ERR] error notifier set to 8 for ch 5 owned by a b", "GPU fault in a b"),
            ("soctherm: OC ALARM 0x00000001", "Over-current alarm"),
        ] {
            assert_eq!(titles(message), title, "{message}");
        }
    }

    #[test]
    fn the_lines_of_healthy_boards_are_no_events() {
        let log = "Out of memory: Kill process 77 (python3) score 900 or sacrifice child
            python3 invoked oom-killer: gfp_mask=0x100cca
            oom_reaper: reaped process 77 (python3), now anon-rss:0kB
            nvmap_heap_init: nvmap_heap_init: created heap block cache
            nvmap_alloc_handle: PID 7: python3: WARNING: All NvMap Allocations must have a tag
            nvmap: alloc_handle_from_va failed -14
            usb 1-2: failed to allocate bandwidth
            cma: cma_alloc: linux,cma: alloc failed, req-size: 16 pages, ret: -16
            gk20a 57000000.gpu: Direct firmware load for gm20b/gpmu_ucode.bin failed with error -2
            iwlwifi 0000:01:00.0: Direct firmware load for iwlwifi-8265-36.ucode failed with error -2
            nvgpu: 17000000.gv11b nvgpu_tsg_open:90 [ERR] failed to allocate a TSG id
            nvgpu: 57000000.gpu nvgpu_set_error_notifier_locked:137 [ERR] error notifier set to 43 for ch 507
            tegra-vi4 15700000.vi: error notifier set to 1
            __ga10b__ 511-ga10b, TSG: 0, pid 1304, thread name Xorg, refs: 2, deterministic: no
            NVRM: No NVIDIA GPU found.
            NVRM: rpcRmApiAlloc_dce: NVRM_RPC_DCE: Failed RM alloc call hClass:0x9072 result 0xffff
            NVRM: Xid (PCI:0000:01:00): 45, pid=7, name=python, Ch 00000008";
        assert_eq!(titles(log), "");
    }

    #[test]
    fn a_fault_is_one_event_with_the_owner_of_its_channel_in_each_releases_words() {
        let of_l4t_32 = "nvgpu: 57000000.gpu gk20a_channel_timeout_handler:1573 [ERR]  Job on channel 507 timed out
            507-gm20b, pid 7563, refs: 3:
            511-gm20b, pid 1304, refs: 2:
            nvgpu: 57000000.gpu nvgpu_set_error_notifier_locked:137  [ERR]  error notifier set to 8 for ch 507";
        let of_l4t_35 = "__gv11b__ 511-gv11b, TSG: 0, pid 1304, refs: 2, deterministic: no
            __gv11b__ 509-gv11b, TSG: 2, pid 88, refs: 2, deterministic: no
            nvgpu: 17000000.gv11b nvgpu_set_err_notifier_locked:149  [ERR]  error notifier set to 13 for ch 509";
        let of_others = "nvgpu: 17000000.gpu f:143 [ERR]  error notifier set to 31 for ch 3 owned by cuda-EvtHandlr
            Channel ID: 3, TSG ID: 1, pid 99, refs 2; deterministic = no";
        assert_eq!(
            titles(&[of_l4t_32, of_l4t_35, of_others].join("\n\n")),
            "GPU fault in a process (7563); GPU fault in a process (88); GPU fault in cuda-EvtHandlr (99)"
        );
        let later = "nvgpu: 17000000.gv11b f:149  [ERR]  error notifier set to 13 for ch 509";
        assert_eq!(titles(&[of_l4t_35, later].join("\n\n")), "GPU fault in a process (88); GPU fault");
        let two = "NVRM: Xid (PCI:0): 31, pid=1, name=a, x\nNVRM: Xid (PCI:0): 43, pid=1, name=a, x\nNVRM: Xid (PCI:0): 31, pid=2, name=b, x";
        assert_eq!(titles(two), "GPU fault in a (1); GPU fault in b (2)");
    }

    #[test]
    fn only_the_victim_that_follows_it_has_a_cgroups_limit_as_its_cause() {
        let (cause, kill) =
            ("Memory cgroup out of memory: Kill process 8 (parent) score 9", "Killed process 7 (a) total-vm:9kB");
        let of_board = "Out of memory: Kill process 7 (a) score 9";
        for (log, expected) in [
            (format!("{cause}\n{kill}\n{kill}"), vec![true, false]),
            (format!("{cause}\n\n{kill}"), vec![false]),
            (format!("{cause}\n{of_board}\n{kill}"), vec![false]),
            (format!("{cause}\nOut of memory: {kill}"), vec![false]),
        ] {
            let at_limit: Vec<_> = events(&log).iter().map(|kill| kill.detail.contains(CGROUP_CAUSE)).collect();
            assert_eq!(at_limit, expected, "{log}");
        }
    }
}
