//! OOM kills: who was killed, what the memory looked like, and who had taken it.

use std::ops::RangeInclusive;

use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::{Event, event};

use super::culprit;
use super::finding::{Finding, FindingKind, MAX_OF_A_KIND, Severity, Subject};
use super::memory_at::{MemoryAt, USE_LESS};
use super::wording::{listed, size};
use crate::analysis::evidence::Evidence;
use crate::analysis::units::SECOND_NS;

pub(crate) const OOM_KILL: FindingKind = FindingKind {
    name: event::OOM_KILL,
    title: "Killed for lack of memory",
    severity: Severity::Failure,
    subject: Subject::Memory,
};

/// A victim's memory is free again by the time that the kill is logged.
const BEFORE_A_KILL_NS: i64 = 2 * SECOND_NS;

/// Finds the kills, the newest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let bursts = evidence.bursts(event::OOM_KILL, |first, next| first.process == next.process);
    let findings = bursts.iter().rev().enumerate().map(|(index, burst)| {
        let (first, span_ns) = (&burst.first().event, burst.span_ns());
        let moment = MemoryAt::before(evidence, *span_ns.start(), BEFORE_A_KILL_NS);
        let mut finding = Finding { process: first.process.clone(), ..kill(&moment, first, span_ns) };
        // The search is slow, and the older kills are only counted.
        if index < MAX_OF_A_KIND {
            finding = culprit::name(evidence, finding, is_at_cgroup_limit(first));
        }
        moment.explain(finding).reported_as(first)
    });
    findings.collect()
}

pub(super) fn is_at_cgroup_limit(kill: &Event) -> bool {
    kill.detail.contains("cgroup out of memory")
}

fn kill(moment: &MemoryAt<'_>, event: &Event, span_ns: RangeInclusive<i64>) -> Finding {
    let who = event.who().unwrap_or_else(|| "a process".to_owned());
    let sides = [(event.gpu_bytes, "GPU"), (event.cpu_bytes, "CPU")].into_iter();
    let held =
        listed(sides.filter_map(|(bytes, side)| {
            Some(format!("{} of {side} memory", size(bytes.filter(|&it| it > 0)? as f64)))
        }));
    let held = held.map(|held| format!(", which held {held},")).unwrap_or_default();
    let (reclaimable_bytes, reclaimable) = moment.reclaimable();
    let is_much = moment.value(metric::MEMORY_TOTAL).is_some_and(|total| reclaimable_bytes > total / 20.0);
    let (circumstance, advice) = match (moment.band(Band::Free), reclaimable.filter(|_| is_much)) {
        _ if is_at_cgroup_limit(event) => (
            "at the memory limit of its container or service".to_owned(),
            "Raise that limit (`docker run --memory`, `MemoryMax=`), or have the program use less.",
        ),
        (None, _) => ("for lack of memory, of which there is no reading then".to_owned(), USE_LESS),
        (Some(free), Some(reclaimable)) => (
            format!("when the tightest reading had {} free, beside {reclaimable}", size(free)),
            "Have one of the largest holders use less. Much could still be reclaimed at that reading, so either memory went faster than it is read, or those pages were locked or dirty; a higher --rate of the agent shows which.",
        ),
        (Some(free), None) => (
            format!(
                "when the tightest reading had {} free, and little page cache or GPU pool to take back",
                size(free)
            ),
            "Have one of the largest holders use less. Linux picks its victim by CPU memory alone, and swap helps only that.",
        ),
    };
    Finding::new(OOM_KILL, span_ns, format!("Linux killed {who}{held} {circumstance}."), advice).headed(format!(
        "Linux killed {who} {}",
        if is_at_cgroup_limit(event) { "at its memory limit" } else { "for lack of memory" }
    ))
}
