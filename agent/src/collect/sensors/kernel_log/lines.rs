//! The kernel's messages that are events.

use tegralens_common::text;
use tegralens_protocol::{Event, event};

const MAX_NAME_BYTES: usize = 64;

pub(super) fn event(message: &str) -> Option<Event> {
    let has = |parts: &[&str]| parts.iter().any(|part| message.contains(part));
    let of_kind = |kind, process| Some(Event { process, ..Event::new(kind, message) });

    if let Some(victim) = oom_victim(message) {
        let kibibytes = |key| number_after::<u64>(message, key);
        let cpu_bytes = kibibytes("anon-rss:")
            .and_then(|own| own.checked_add(kibibytes("shmem-rss:").unwrap_or(0))?.checked_mul(1024));
        return Some(Event { cpu_bytes, ..of_kind(event::OOM_KILL, Some(victim))? });
    }
    if has(&["OC ALARM"]) {
        return of_kind(event::OVER_CURRENT, None);
    }
    let lower = message.to_ascii_lowercase();
    let is_from_gpu = ["nvmap", "nvgpu", "nvrm", "gk20a"].iter().any(|driver| lower.contains(driver));
    let lacks_memory = lower.contains("alloc") && (lower.contains("fail") || lower.contains("error 12"))
        || ["more than available memory", "out of memory"].iter().any(|part| lower.contains(part));
    if is_from_gpu && lacks_memory || has(&["page allocation failure"]) || has(&["cma_alloc"]) && lacks_memory {
        return of_kind(event::ALLOCATION_FAILED, None);
    }
    // The driver's debug messages say ERR too, so only these phrases count.
    let faults = ["xid (", "mmu fault", "error notifier set", "ctxsw timeout", "sm err", "gpu has fallen off"];
    if is_from_gpu && faults.iter().any(|fault| lower.contains(fault)) {
        let name = || message.split_once("name=")?.1.split(',').next();
        return of_kind(event::GPU_FAULT, number_after(message, "pid=").zip(name().map(short)));
    }
    None
}

fn short(name: &str) -> String {
    text::cut(name, MAX_NAME_BYTES).to_owned()
}

fn number_after<T: std::str::FromStr>(message: &str, key: &str) -> Option<T> {
    message.split_once(key)?.1.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_told_from_the_lines_around_it() {
        for (message, title) in [
            (
                "Out of memory: Killed process 77 (a) (b) total-vm:9kB, anon-rss:1048000kB, file-rss:4kB, shmem-rss:576kB, UID:0",
                "Out of memory: a) (b (77) was killed, holding 1.00 GiB of CPU memory",
            ),
            ("Killed process 5 (nvmap alloc fail) total-vm:9kB", "Out of memory: nvmap alloc fail (5) was killed"),
            ("lowmemorykiller: Killing 'python3' (901), adj 0,", "Out of memory: python3 (901) was killed"),
            ("nvmap: nvmap_alloc_handle() failed to allocate 4096 bytes", "An allocation failed"),
            (
                "nvgpu: 17000000.gpu nvgpu_dma_print_err:101 [INFO] DMA alloc FAILED: [sysmem] size=9",
                "An allocation failed",
            ),
            ("cma: cma_alloc: linux,cma: alloc failed, req-size: 62864 pages, ret: -12", "An allocation failed"),
            ("trtexec: page allocation failure: order:4, mode:0x40cc0", "An allocation failed"),
            ("nvgpu: 17000000.gpu gv11b_fb_mmu_fault_info_dump:294 [ERR] [MMU FAULT] mmu engine id: 64", "GPU fault"),
            ("NVRM: Xid (PCI:0000:01:00): 31, pid=14292, name=python, Ch 8", "GPU fault in python (14292)"),
            (
                "NVRM: Xid (PCI:0000:01:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
                "GPU fault",
            ),
            ("soctherm: OC ALARM 0x00000001", "Over-current alarm"),
            ("Out of memory: Kill process 77 (python3) score 900 or sacrifice child", ""),
            ("python3 invoked oom-killer: gfp_mask=0x100cca", ""),
            ("oom_reaper: reaped process 77 (python3), now anon-rss:0kB", ""),
            ("nvmap_heap_init: nvmap_heap_init: created heap block cache", ""),
            ("usb 1-2: failed to allocate bandwidth", ""),
        ] {
            assert_eq!(event(message).map(|event| event.title()).unwrap_or_default(), title, "{message}");
            message.char_indices().for_each(|(at, _)| drop(event(&message[..at])));
        }
    }
}
