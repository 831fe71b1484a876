//! What one line of the kernel's log says.

use tegralens_common::text;
use tegralens_protocol::event::UNKNOWN_PID;
use tegralens_protocol::{Event, event};

use crate::collect::sensors::base::kernel_log_progress::Channel;

const MAX_NAME_BYTES: usize = 64;

/// nvgpu's debug messages say ERR too, so only these phrases count. The first row is of work that has failed, and the
/// rest are of a GPU that did not start or has gone.
const NVGPU_FAULTS: [&[&str]; 3] = [
    &["mmu fault", "page fault error", "error notifier set", "ctxsw timeout", "job on channel", "sm err"],
    &["acr bootstrap failed", "bootstrap hs acr failed", "acr boot", "acr load failed", "ucode loading failed"],
    &["failed initialization for", "pmu boot timed out", "disappeared from bus", "sw quiesce"],
];

const NVRM_FAULTS: [&str; 5] =
    ["xid (", "gpu has fallen off", "rminitadapter failed", "nv_err_reset_required", "nv_err_gpu_is_lost"];

/// These look like faults and are none. Notifier 43 and Xid 45 clean up after a program that was stopped, Xid 63 and 92
/// tell of corrected errors, and the GPU at address 0 is Orin's display.
const NO_FAULTS: [&str; 5] = ["notifier set to 43 ", "): 45,", "): 63,", "): 92,", "gpu 0000:00:00.0"];

#[derive(Debug)]
pub(super) enum Line {
    /// It is an event by itself.
    Event(Event),
    /// The OOM killer has started, or has said why. Linux 4.9 does not repeat that where it names its victim.
    OomCause { is_cgroup_limit: bool },
    /// It is one of the lines of a GPU fault, and may name the channel and the process whose work has failed.
    Fault { channel: Option<u32>, process: Option<(u32, String)> },
    /// nvgpu lists all channels around a fault, also those of bystanders.
    Channel(Channel),
    /// The GPU's driver did not find a file. That alone is no fault, since it then looks in another place.
    MissingFirmware,
}

pub(super) fn parse(message: &str) -> Option<Line> {
    let of_kind = |kind| Some(Line::Event(Event::new(kind, message)));
    if let Some(victim) = oom_victim(message) {
        let kibibytes = |key| number_after::<u64>(message, key);
        let cpu_bytes = kibibytes("anon-rss:")
            .and_then(|own| own.checked_add(kibibytes("shmem-rss:").unwrap_or(0))?.checked_mul(1024));
        return Some(Line::Event(Event { cpu_bytes, process: Some(victim), ..Event::new(event::OOM_KILL, message) }));
    }
    let lower = message.to_ascii_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
    if has(&["invoked oom-killer", ": kill process ", "as a result of limit of", "oom-kill:constraint"]) {
        return Some(Line::OomCause {
            is_cgroup_limit: has(&["memory cgroup", "result of limit", "constraint_memcg"]),
        });
    }
    if has(&["oc alarm"]) {
        return of_kind(event::OVER_CURRENT);
    }
    if let Some(channel) = listed_channel(message) {
        return Some(Line::Channel(channel));
    }

    let (is_nvgpu, is_nvrm) = (has(&["nvgpu", "gk20a"]), has(&["nvrm:"]));
    let has_failed_to_allocate = has(&["alloc"]) && has(&["fail", "error 12"]);
    // NVRM says "Alloc" of any object that it makes, and nvgpu allocates channels and ids too.
    let lacks_memory = has(&["page allocation failure"])
        || is_nvrm && has(&["nv_err_no_memory", "status=0x00000051"])
        || is_nvgpu && has_failed_to_allocate && has(&["dma alloc", "memory", "sysmem", "vidmem", "buffer", "-12"])
        || has(&["nvmap", "cma_alloc"])
            && has_failed_to_allocate
            && !has(&["from_va", " -14", " -22", "ret: -16", "ret: -4"])
        || (is_nvgpu || has(&["nvmap"])) && has(&["more than available memory", "out of memory"]);
    let is_fault = is_nvrm && has(&NVRM_FAULTS)
        || is_nvgpu && (NVGPU_FAULTS.into_iter().any(has) || has(&["finalize_poweron"]) && has(&["fail"]));
    if lacks_memory {
        of_kind(event::ALLOCATION_FAILED)
    } else if is_fault && !has(&NO_FAULTS) {
        let channel = ["for ch ", " ch id: ", "channel "].into_iter().find_map(|key| number_after(message, key));
        Some(Line::Fault { channel, process: faulting_process(message) })
    } else {
        (is_nvgpu && has(&["firmware load for"])).then_some(Line::MissingFirmware)
    }
}

fn short(name: &str) -> String {
    text::cut(name, MAX_NAME_BYTES).to_owned()
}

fn leading_number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim_start().split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

fn number_after<T: std::str::FromStr>(message: &str, key: &str) -> Option<T> {
    leading_number(message.split_once(key)?.1)
}

/// Parses `Killed process 7 (name) total-vm:…`, or `Killing 'name' (7)` from the low-memory killer of L4T 32.
fn oom_victim(message: &str) -> Option<(u32, String)> {
    if let Some((_, rest)) = message.split_once("Killed process ") {
        let (pid, rest) = rest.split_once(" (")?;
        let (name, _) = rest.rsplit_once(") total-vm").or_else(|| rest.rsplit_once(')'))?;
        return Some((pid.parse().ok()?, short(name)));
    }
    let (name, rest) = message.split_once("lowmemorykiller: Killing '")?.1.split_once("' ")?;
    Some((number_after(rest, "(")?, short(name)))
}

/// Parses an Xid's `pid=7, name=python`, of which older drivers give only the pid, or nvgpu's `owned by python`.
fn faulting_process(message: &str) -> Option<(u32, String)> {
    if let Some((_, name)) = message.split_once(" owned by ") {
        return Some((UNKNOWN_PID, short(name.trim_end())));
    }
    let name = message.split_once("name=").and_then(|(_, rest)| rest.split(',').next());
    Some((number_after(message, "pid=").filter(|&pid| pid != UNKNOWN_PID)?, short(name.unwrap_or(""))))
}

/// Parses `491-ga10b, TSG: 6, pid 7, thread name python, refs: 2`. Before L4T 36 it has no name, and on L4T 32 no TSG.
/// Some releases start with `Channel ID: 491`.
fn listed_channel(message: &str) -> Option<Channel> {
    let (before, after) = message.split_once(", pid ").filter(|(_, after)| after.contains(", refs"))?;
    let id = number_after(before, "Channel ID: ")
        .or_else(|| leading_number(before.split(',').next()?.rsplit(' ').next()?))?;
    let name = after.split_once(", thread name ").and_then(|(_, rest)| rest.rsplit_once(", refs"));
    Some(Channel { id, pid: leading_number(after)?, name: short(name.map_or("", |(name, _)| name)) })
}
