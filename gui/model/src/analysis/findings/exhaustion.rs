//! Memory that ran out without a kill on record. A tegrastats log has no kills, and a program can also die of a failed
//! allocation, or the board can hang.

use tegralens_common::text::length;
use tegralens_protocol::{event, metric};

use super::finding::{Finding, FindingKind, MAX_OF_A_KIND, Severity, Subject};
use super::memory_at::{MemoryAt, USE_LESS};
use super::wording::{percent, size};
use super::{culprit, kills};
use crate::analysis::evidence::Evidence;
use crate::analysis::memory::{Shortage, shortages};
use crate::analysis::units::SECOND_NS;

pub(crate) const MEMORY_EXHAUSTED: FindingKind = FindingKind {
    name: "memory_exhausted",
    title: "Memory ran out",
    severity: Severity::Failure,
    subject: Subject::Memory,
};

/// The same kind, where nothing shows that a program died of it.
pub(crate) const MEMORY_FULL: FindingKind = FindingKind { severity: Severity::Warning, ..MEMORY_EXHAUSTED };

/// A kill or an exit that lies this close to a shortage belongs to it.
const NEAR_NS: i64 = 5 * SECOND_NS;

/// Finds the shortages, the newest first, and those without harm last. One that has a kill is told by that finding.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let has_kill = |shortage: &Shortage| {
        let mut near =
            evidence.events_within(event::OOM_KILL, shortage.moment_ns - NEAR_NS..=shortage.until_ns + NEAR_NS);
        near.any(|timed| !kills::is_at_cgroup_limit(&timed.event))
    };
    let unexplained = shortages(evidence).into_iter().rev().filter(|shortage| !has_kill(shortage));
    let mut found: Vec<_> = unexplained.filter_map(|shortage| finding(evidence, &shortage)).collect();
    // That memory was full is no news beside an allocation that failed for it.
    let has_failure = |span_ns| evidence.events_within(event::ALLOCATION_FAILED, span_ns).next().is_some();
    found.retain(|finding| finding.kind == MEMORY_EXHAUSTED || !has_failure(finding.span_ns.clone()));
    found.sort_by_key(|finding| finding.kind != MEMORY_EXHAUSTED);
    let explained = found.into_iter().enumerate().map(|(index, finding)| {
        let moment = MemoryAt::before(evidence, *finding.span_ns.start(), 0);
        // The search is slow, and the older ones are only counted.
        moment.explain(if index < MAX_OF_A_KIND { culprit::name(evidence, finding, false) } else { finding })
    });
    explained.collect()
}

fn finding(evidence: &Evidence, &Shortage { moment_ns, until_ns, freed, breaks_off }: &Shortage) -> Option<Finding> {
    let value = |name| evidence.value_at(name, moment_ns);
    let total_bytes = value(metric::MEMORY_TOTAL)?;
    let taken_bytes = value(metric::MEMORY_AVAILABLE).map(|available| total_bytes - available);
    let ram_percent = percent(taken_bytes.or(value(metric::MEMORY_USED))?, total_bytes);
    let swap = value(metric::SWAP_USED).zip(value(metric::SWAP_TOTAL).filter(|&total| total > 0.0));
    let swap_percent = swap.map(|(used, total)| percent(used, total));
    let of_swap = swap_percent.map_or(", with no swap".to_owned(), |share| format!(" and swap at {share:.0}%"));

    // Of the processes that left as the memory came back, the largest is the likely victim.
    let exits = freed
        .into_iter()
        .flat_map(|(freed_ns, _)| evidence.events_within(event::PROCESS_EXIT, until_ns..=freed_ns + NEAR_NS));
    let exits = exits.map(|timed| {
        (timed.event.gpu_bytes.unwrap_or(0).saturating_add(timed.event.cpu_bytes.unwrap_or(0)), &timed.event)
    });
    let is_large = |(bytes, _): &(u64, _)| freed.is_some_and(|(_, freed_bytes)| *bytes as f64 >= freed_bytes / 4.0);
    let victim = exits.filter(is_large).max_by_key(|(bytes, _)| *bytes).map(|(_, exit)| exit);

    let (kind, end_ns, outcome) = match freed {
        Some((freed_ns, bytes)) => {
            let cause = victim
                .and_then(|exit| exit.who())
                .map_or("as when a program dies".to_owned(), |who| format!("as {who} ended"));
            let within = length(freed_ns - until_ns);
            (MEMORY_EXHAUSTED, freed_ns, format!("Then {} of RAM were freed within {within}, {cause}.", size(bytes)))
        }
        None if breaks_off => {
            (MEMORY_EXHAUSTED, until_ns, "Then the readings break off, as when a board hangs.".to_owned())
        }
        None if until_ns + NEAR_NS >= *evidence.span_ns.end() => {
            (MEMORY_FULL, until_ns, "It is still full where the data ends.".to_owned())
        }
        None => (MEMORY_FULL, until_ns, format!("RAM stayed tight for {}.", length(until_ns - moment_ns))),
    };
    let summary = format!("Memory ran out, with RAM at {ram_percent:.0}%{of_swap}. {outcome}");
    let advice = match evidence.processes.is_empty() {
        true => {
            "Read `journalctl -k` on the board, which names any process that Linux killed. Run the agent there, which tells whose memory it was."
        }
        false => USE_LESS,
    };
    let finding = Finding::new(kind, moment_ns..=end_ns, summary, advice);
    let finding = Finding { process: victim.and_then(|exit| exit.process.clone()), ..finding }
        .with_figure("ram_percent", ram_percent)
        .with_figure("swap_percent", swap_percent)
        .with_figure("freed_bytes", freed.map(|(_, bytes)| bytes));
    Some(finding)
}
