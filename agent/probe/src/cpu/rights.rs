//! How much Linux lets this program see of itself, and what to tell the user about the rest.

use tegralens_common::cpu_rights::{self, CpuRights};

use super::perf::Ring;
use crate::collect::inbox::thread_id;

/// Finds the rights by trying them. Returns them with a sentence on what they leave out.
pub(super) fn find() -> (CpuRights, Option<String>) {
    let is_in_container = cpu_rights::is_in_container();
    // A container's filter refuses a call with an error. Others, such as systemd's, kill the program for it.
    if has_system_call_filter() && !is_in_container {
        return (CpuRights::ProcOnly, Some(format!("{} {}", CpuRights::ProcOnly.lacks(), cpu_rights::FILTER_REASON)));
    }
    let can_open = |sees_kernel| Ring::of_thread_switches(thread_id(), sees_kernel).is_ok();
    let rights = if !can_open(false) {
        CpuRights::ProcOnly
    } else if !can_open(true) {
        CpuRights::UserCode
    } else if Ring::of_core_switches(0).is_err() {
        CpuRights::OwnThreads
    } else {
        return (CpuRights::All, None);
    };
    let fix = if is_in_container { cpu_rights::CONTAINER_FIX } else { "`tegralens-agent doctor` has the fix." };
    (rights, Some(format!("{} {fix}", rights.lacks())))
}

fn has_system_call_filter() -> bool {
    let status = std::fs::read("/proc/thread-self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    status.lines().filter_map(|line| line.strip_prefix("Seccomp:")).any(|mode| mode.trim() != "0")
}
