//! How much Linux lets this program see of itself, and what to tell the user about the rest.

use tegralens_common::cpu_rights::{self, CpuRights, Filter};

use super::perf::Ring;
use crate::collect::inbox::thread_id;

/// Finds the rights by trying them. Returns them with a sentence on what they leave out.
pub(super) fn find() -> (CpuRights, Option<String>) {
    let filter = Filter::own();
    if filter == Filter::Unknown {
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
    let fix =
        if filter == Filter::OfContainer { cpu_rights::CONTAINER_FIX } else { "`tegralens-agent doctor` has the fix." };
    (rights, Some(format!("{} {fix}", rights.lacks())))
}
