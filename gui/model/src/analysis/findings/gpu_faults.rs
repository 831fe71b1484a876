//! Faults that the GPU's driver has logged: what kind each was, and whose work it hit.

use tegralens_protocol::{Event, event};

use super::finding::{Finding, FindingKind, Severity, Subject};
use crate::analysis::evidence::{Burst, Evidence};

pub(crate) const GPU_FAULT: FindingKind =
    FindingKind { name: event::GPU_FAULT, title: "GPU fault", severity: Severity::Failure, subject: Subject::Kernels };

/// One sort of fault, and the phrases by which the driver's lines show it.
struct Cause {
    phrases: &'static [&'static str],
    what: &'static str,
    advice: &'static str,
}

/// The first that fits holds. The numbers are those of nvgpu's error notifiers, which are also NVRM's Xids.
const CAUSES: [Cause; 6] = [
    Cause {
        phrases: &["firmware load"],
        what: "The GPU did not start, since its firmware could not be loaded",
        advice: "Reinstall nvidia-l4t-firmware in the kernel's release, and check that /lib/firmware is mounted when the driver loads. Then reboot.",
    },
    Cause {
        phrases: &["acr", "poweron", "ucode", "pmu boot", "rminitadapter"],
        what: "The GPU did not start",
        advice: "Check that the bootloader, the kernel and the driver are of one L4T release, and that the supply is strong enough. Then reboot.",
    },
    Cause {
        phrases: &["fallen off", "from bus", "gpu_is_lost", "reset_required", "quiesce"],
        what: "The driver lost the GPU, which needs a reset",
        advice: "Reboot the board. If it comes back, check the supply and the cooling, and read the lines before it with `sudo dmesg`.",
    },
    Cause {
        phrases: &["mmu fault", "page fault", "set to 31 ", "): 31,"],
        what: "The GPU touched an address that is not mapped",
        advice: "Look for a buffer that is freed while the GPU uses it, or an index out of bounds. The tool compute-sanitizer, or cuda-memcheck on JetPack 4, names the kernel.",
    },
    Cause {
        phrases: &["timeout", "timed out", "set to 8 ", "): 8,"],
        what: "Work on the GPU did not end in time",
        advice: "Look for a kernel that loops for ever or runs for seconds, and split it.",
    },
    Cause {
        phrases: &["sm err", "exception", "set to 13 ", "): 13,"],
        what: "A kernel raised an exception on the GPU",
        advice: "Run the program under compute-sanitizer, or cuda-memcheck on JetPack 4, which names the kernel and the line.",
    },
];

const OTHER: Cause = Cause {
    phrases: &[],
    what: "The GPU's driver reported a fault",
    advice: "Read the lines around it with `sudo dmesg`, and restart the program.",
};

/// Finds the faults, the newest first. Those that follow each other closely are one, unless they name two processes.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let is_same = |one: &Event, next: &Event| match (
        one.pid().zip(next.pid()),
        one.process.as_ref().zip(next.process.as_ref()),
    ) {
        (Some((pid, next_pid)), _) => pid == next_pid,
        (None, Some(((_, name), (_, next_name)))) => name == next_name || one.pid().or(next.pid()).is_some(),
        (None, None) => true,
    };
    evidence.bursts(event::GPU_FAULT, is_same).iter().rev().map(finding).collect()
}

fn finding(burst: &Burst<'_>) -> Finding {
    let (first, named) = (&burst.first().event, &burst.best_named().event);
    let lines = format!("{} {}", first.detail, named.detail).to_ascii_lowercase();
    // A process's name could hold one of the phrases.
    let name = named.process.as_ref().map(|(_, name)| name.to_ascii_lowercase()).unwrap_or_default();
    let lines = ["owned by ", "name="].iter().fold(lines, |lines, key| lines.replace(&format!("{key}{name}"), ""));
    let cause = CAUSES.iter().find(|cause| cause.phrases.iter().any(|phrase| lines.contains(phrase))).unwrap_or(&OTHER);

    let whose = named.who().map(|who| format!(", in the work of {who}")).unwrap_or_default();
    let finding = Finding::new(GPU_FAULT, burst.span_ns(), format!("{}{whose}.", cause.what), cause.advice)
        .headed(format!("{}{whose}", cause.what));
    Finding {
        process: named.process.clone(),
        cause: Some(cause.what.to_owned()),
        moment_ns: Some(burst.first().time_ns),
        ..finding
    }
    .reported_as(first)
    .with_fact("Reports", (burst.count() > 1).then(|| format!("{} in a row", burst.count())))
}
