//! Names who took the memory before it ran out. Linux picks its victim by size, so that is often another process.

use std::ops::RangeInclusive;

use tegralens_common::text::length;
use tegralens_protocol::{Process, event, metric};

use super::finding::{Culprit, Finding};
use super::wording::{label_of, listed, size};
use crate::analysis::evidence::Evidence;
use crate::analysis::memory::{
    Growth, IN_A_PROCESS, MemoryCurve, ON_THE_BOARD, last_rise, start_of_rise, steady_growth,
};
use crate::analysis::units::{MIB, SECOND_NS};
use crate::store::processes::History;

/// Only the largest holders are looked at, since a small one cannot have taken much.
const SUSPECTS: usize = 16;
const SUSPECTS_LISTED: usize = 3;

/// Processes are read once a second, and less often on a board that thrashes.
const LAST_SEEN_NS: i64 = 5 * SECOND_NS;

/// A process that grew by less is not worth naming.
const LEAST_BYTES: f64 = 32.0 * MIB;

struct Suspect<'a> {
    history: &'a History<Process>,
    curve: MemoryCurve<'a>,
    /// The span in which it is known, up to the incident.
    life_ns: RangeInclusive<i64>,
    /// The most that it held in its last seconds.
    last_bytes: f64,
}

/// Adds to the finding of an incident who grew before it, from when and by how much. At a cgroup's limit only the
/// victim's container counts, or else the victim.
pub(super) fn name(evidence: &Evidence, finding: Finding, is_at_cgroup_limit: bool) -> Finding {
    let incident_ns = *finding.span_ns.start();
    let is_victim = |process: &Process| finding.process.as_ref().is_some_and(|(pid, _)| *pid == process.pid);
    let victim = evidence.processes.iter().map(|history| &history.last).find(|process| is_victim(process));
    let container = victim.and_then(|victim| victim.details.container.as_ref());
    let counts = |process: &Process| {
        !is_at_cgroup_limit
            || is_victim(process)
            || container.is_some() && process.details.container.as_ref() == container
    };
    // The GPU's driver charges nothing to a cgroup.
    let sides = if is_at_cgroup_limit || !evidence.shares_ram() { 1..2 } else { 0..2 };
    let suspects = suspects(evidence, incident_ns, sides.clone(), counts);
    let whole = match is_at_cgroup_limit {
        true => MemoryCurve::of(suspects.iter().flat_map(|suspect| &suspect.history.sizes[sides.clone()])),
        false => MemoryCurve::of_board(evidence),
    };
    let Some(rise) = rise_before(evidence, &whole, &suspects, incident_ns) else { return finding };

    let swap = |time_ns| evidence.value_at(metric::SWAP_USED, time_ns).unwrap_or(0.0);
    let swapped_bytes = (swap(*rise.span_ns.end()) - swap(*rise.span_ns.start())).max(0.0);
    let of_suspect = |suspect| Some((suspect, growth_of(suspect, *rise.span_ns.start(), swapped_bytes)?));
    let mut growers: Vec<_> = suspects.iter().filter_map(of_suspect).collect();
    growers.sort_by(|one, other| other.1.bytes().total_cmp(&one.1.bytes()));
    // Swap has no owner in the readings, so the culprit is measured against the rise of RAM.
    let culprit = growers.first().filter(|(_, growth)| growth.bytes() >= (rise.bytes() - swapped_bytes) / 4.0);

    let growth = culprit.map_or(&rise, |(_, growth)| growth);
    let of_others_bytes: f64 = growers.iter().skip(1).map(|(_, growth)| growth.bytes()).sum();
    // What the board gained beyond all resident sizes is in swap. It is the culprit's if hardly another process grew.
    let is_alone = culprit.is_some() && !is_at_cgroup_limit && of_others_bytes <= growth.bytes() / 4.0;
    let unowned_bytes = (rise.bytes() - of_others_bytes - growth.bytes()).min(swapped_bytes);
    let in_swap_bytes = Some(unowned_bytes).filter(|&bytes| is_alone && bytes >= LEAST_BYTES);
    let (from_ns, grown_bytes) = (*growth.span_ns.start(), growth.bytes() + in_swap_bytes.unwrap_or(0.0));
    let story = format!(
        "grown by {}{} in the {} from {} on",
        size(grown_bytes),
        in_swap_bytes.map(|bytes| format!(", about {} of it into swap,", size(bytes))).unwrap_or_default(),
        length(incident_ns - from_ns),
        evidence.time_of(from_ns)
    );
    let sentence = match culprit.map(|(suspect, _)| &suspect.history.last) {
        Some(process) if is_victim(process) => format!(" It had itself {story}."),
        Some(process) => format!(" The memory went to {}, which had {story}.", label_of(process)),
        None if rise.bytes() < ON_THE_BOARD.bytes => return finding,
        None if evidence.processes.is_empty() => {
            format!(" The memory in use had {story}; this source does not say whose it was.")
        }
        None => format!(" The memory in use had {story}, and no one process explains that."),
    };
    let grower = match culprit.map(|(suspect, _)| &suspect.history.last) {
        Some(process) if is_victim(process) && finding.kind.name == event::OOM_KILL => "it".to_owned(),
        Some(process) => label_of(process),
        None => "the memory in use".to_owned(),
    };
    let headline = format!("{}, after {grower} grew by {}", finding.headline, size(grown_bytes));
    let rows = growers.iter().take(SUSPECTS_LISTED).map(|(suspect, growth)| {
        format!("{} from {} to {}", label_of(&suspect.history.last), size(growth.first_bytes), size(growth.last_bytes))
    });
    let process = culprit.map(|(suspect, _)| (suspect.history.last.pid, suspect.history.last.name.clone()));
    let advice = match culprit.filter(|(suspect, _)| !is_victim(&suspect.history.last)) {
        Some((suspect, _)) => format!(
            "Find out why {} grew, or give it a limit (`docker run --memory`, `MemoryMax=`).",
            label_of(&suspect.history.last)
        ),
        None if culprit.is_some() && !is_at_cgroup_limit => {
            format!("Find out why it grew: look for a queue or a cache without a limit. {}", finding.advice)
        }
        None => finding.advice.clone(),
    };
    Finding {
        headline,
        summary: finding.summary.clone() + &sentence,
        advice,
        culprit: Some(Culprit { process, from_ns, grown_bytes }),
        ..finding
    }
    .with_fact("Grew most", listed(rows))
    .with_fact("Went to swap", (swapped_bytes >= LEAST_BYTES).then(|| format!("{} in that time", size(swapped_bytes))))
}

/// Returns the largest processes that were there at the incident.
fn suspects<'a>(
    evidence: &'a Evidence,
    incident_ns: i64,
    sides: std::ops::Range<usize>,
    counts: impl Fn(&Process) -> bool,
) -> Vec<Suspect<'a>> {
    let suspect = |history: &'a History<Process>| {
        let curve = MemoryCurve::of(&history.sizes[sides.clone()]);
        let (_, last_bytes) = curve.highest(&(incident_ns - LAST_SEEN_NS..=incident_ns))?;
        let life_ns = curve.span_ns(incident_ns)?;
        Some(Suspect { history, curve, life_ns: *life_ns.start()..=incident_ns.min(*life_ns.end()), last_bytes })
    };
    let mut all: Vec<_> =
        evidence.processes.iter().filter(|history| counts(&history.last)).filter_map(suspect).collect();
    all.sort_by(|one, other| other.last_bytes.total_cmp(&one.last_bytes));
    all.truncate(SUSPECTS);
    all
}

/// Returns the rise that led to the incident. A leak counts from its start, also if something else was the last straw.
/// What programs loaded before it does not count, or the largest would always be blamed.
fn rise_before(
    evidence: &Evidence,
    whole: &MemoryCurve<'_>,
    suspects: &[Suspect<'_>],
    incident_ns: i64,
) -> Option<Growth> {
    let last = last_rise(whole, &(*whole.span_ns(incident_ns)?.start()..=incident_ns))?;
    let of_whole =
        steady_growth(evidence, whole, &(*evidence.span_ns.start()..=*last.span_ns.end()), ON_THE_BOARD, None);
    let of_suspects = suspects.iter().filter_map(|suspect| {
        let (peak_ns, _) = suspect.curve.highest(&(suspect.life_ns.end() - LAST_SEEN_NS..=*suspect.life_ns.end()))?;
        steady_growth(evidence, &suspect.curve, &(*suspect.life_ns.start()..=peak_ns), IN_A_PROCESS, None)
    });
    let leaks = of_whole.into_iter().chain(of_suspects).filter(|leak| leak.bytes() >= last.last_bytes / 20.0);
    let Some(leak) = leaks.max_by(|one, other| one.bytes().total_cmp(&other.bytes())) else { return Some(last) };
    let from_ns = *leak.span_ns.start();
    Some(Growth { span_ns: from_ns..=*last.span_ns.end(), first_bytes: whole.value_at(from_ns)?, ..last })
}

/// Returns what a process gained since `from_ns`, and from when. `swapped_bytes` may have left it for swap.
fn growth_of(suspect: &Suspect<'_>, from_ns: i64, swapped_bytes: f64) -> Option<Growth> {
    let (born_ns, end_ns) = (*suspect.life_ns.start(), *suspect.life_ns.end());
    let (peak_ns, peak_bytes) = suspect.curve.highest(&(from_ns.max(born_ns)..=end_ns))?;
    // A peak that it gave back long before is not what filled the board.
    let last_bytes = peak_bytes.min(suspect.last_bytes + swapped_bytes);
    // A process that no table listed until then was new or small.
    let (start_ns, first_bytes) = match suspect.curve.value_at(from_ns) {
        Some(_) => start_of_rise(&suspect.curve, &(from_ns..=peak_ns))?,
        None => (born_ns.max(from_ns), 0.0),
    };
    let bytes_per_second = (last_bytes - first_bytes) * 1e9 / (peak_ns - start_ns).max(1) as f64;
    let growth =
        Growth { span_ns: start_ns..=peak_ns, first_bytes, last_bytes, bytes_per_second, has_come_back: false };
    Some(growth).filter(|growth| growth.bytes() >= LEAST_BYTES)
}
