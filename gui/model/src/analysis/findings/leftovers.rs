//! Finds memory that stayed in use after its process had exited.

use tegralens_common::text::length;
use tegralens_protocol::metric::Band;
use tegralens_protocol::{Process, event};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::wording::{label_of, listed, size};
use crate::analysis::evidence::Evidence;
use crate::analysis::units::{MIB, SECOND_NS};
use crate::store::processes::History;

pub(crate) const MEMORY_NOT_RETURNED: FindingKind = FindingKind {
    name: "memory_not_returned",
    title: "Memory not returned",
    severity: Severity::Warning,
    subject: Subject::Memory,
};

/// Drivers free in the background, and processes are read once a second.
const SETTLING_NS: i64 = 3 * SECOND_NS;
const WATCHED_NS: i64 = 10 * SECOND_NS;

/// The ledger's sources are read moments apart, which makes them differ by less than this.
const LEAST_BYTES: f64 = 128.0 * MIB;

/// Where memory can stay, whether it can be had back, and how.
const PLACES: [(&str, &str, &str); 4] = [
    (
        "in the GPU pool",
        "Linux takes the pool back on demand",
        "To empty the pool now, run `sync; echo 3 | sudo tee /proc/sys/vm/drop_caches`. Nothing is lost, though tegrastats counts it as used.",
    ),
    (
        "in GPU buffers that no process lists",
        "those cannot be reclaimed while a descriptor or a device holds them",
        "Restart the service that shared the buffers, such as nvargus-daemon. nvmap lists them in /sys/kernel/debug/nvmap/iovmm/orphan_handles.",
    ),
    (
        "with a driver that reports no figure",
        "the readings do not show whether it can be reclaimed",
        "Run `sync; echo 3 | sudo tee /proc/sys/vm/drop_caches`. On Thor this is usually the GPU driver's pool, which that empties.",
    ),
    (
        "in shared memory",
        "that cannot be reclaimed until its files or segments are removed",
        "Look in /dev/shm and in `ipcs -m`, and remove what the program left.",
    ),
];

/// Finds the processes that left memory behind, the newest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let exits = evidence.events.iter().rev().filter(|timed| timed.event.kind == event::PROCESS_EXIT);
    let finding = |timed: &crate::store::events::TimedEvent| {
        let (pid, name) = timed.event.process.as_ref()?;
        let history = evidence.processes.iter().find(|it| it.last.pid == *pid && it.last.name == *name)?;
        after_exit(evidence, history, timed.time_ns)
    };
    exits.filter_map(finding).collect()
}

fn after_exit(evidence: &Evidence, history: &History<Process>, exit_ns: i64) -> Option<Finding> {
    let held = |history: &History<Process>, side: usize, time_ns| history.sizes[side].value_at(time_ns).unwrap_or(0.0);
    // The process may have freed much in its last seconds, so its largest moment counts. Of equal moments, the newest
    // wins.
    let moments_ns = (1..=WATCHED_NS / SECOND_NS).rev().map(|seconds| exit_ns - seconds * SECOND_NS);
    let all_held = |time_ns| held(history, 0, time_ns) + held(history, 1, time_ns);
    let before_ns = moments_ns.max_by(|&one, &other| all_held(one).total_cmp(&all_held(other)))?;
    let held_bytes = Some(all_held(before_ns)).filter(|&bytes| bytes >= LEAST_BYTES)?;
    let started_ns = *history.sizes[1].span_ns(exit_ns)?.start() - SECOND_NS;

    let stayed = |after_ns: i64| {
        let rise = |band: Band, from_ns| {
            Some(evidence.value_at(band.metric_name(), after_ns)? - evidence.value_at(band.metric_name(), from_ns)?)
        };
        // This is what the bands gained beyond what processes are known to hold.
        let unowned = |side, bands: &[Band]| {
            let owned: f64 =
                evidence.processes.iter().map(|it| held(it, side, after_ns) - held(it, side, before_ns)).sum();
            Some(bands.iter().map(|&band| rise(band, before_ns)).sum::<Option<f64>>()? - owned)
        };
        let shared = unowned(1, &[Band::Programs, Band::Shared]).zip(rise(Band::Shared, started_ns));
        let of_gpu = [
            rise(Band::GpuPool, before_ns),
            unowned(0, &[Band::Gpu]),
            rise(Band::Gpu, before_ns).and(rise(Band::Unexplained, before_ns)),
        ];
        let [pool, orphans, driver] = of_gpu.map(|bytes| bytes.unwrap_or(0.0).min(held(history, 0, before_ns)));
        [pool, orphans, driver, shared.map_or(0.0, |(unowned, new)| unowned.min(new).min(held(history, 1, before_ns)))]
    };
    let last_ns =
        Some((exit_ns + WATCHED_NS).min(*evidence.span_ns.end())).filter(|&it| it >= exit_ns + SETTLING_NS)?;
    let least_bytes = LEAST_BYTES.max(held_bytes / 20.0);
    let places =
        stayed(exit_ns + SETTLING_NS).into_iter().zip(stayed(last_ns)).map(|(early, late)| early.min(late)).zip(PLACES);
    let mut places: Vec<_> = places.filter(|(bytes, _)| *bytes >= least_bytes).collect();
    places.sort_by(|one, other| other.0.total_cmp(&one.0));

    let summary = format!(
        "{} after {} left with {}, {} stayed: {}.",
        length(last_ns - exit_ns),
        label_of(&history.last),
        size(held_bytes),
        listed(places.iter().map(|(bytes, (place, ..))| format!("{} {place}", size(*bytes))))?,
        listed(places.iter().map(|(_, (_, fate, _))| (*fate).to_owned()))?
    );
    let advice: Vec<_> = places.iter().map(|(_, (.., advice))| *advice).collect();
    let free = [before_ns, last_ns].map(|time_ns| evidence.value_at(Band::Free.metric_name(), time_ns));
    let finding = Finding::new(MEMORY_NOT_RETURNED, before_ns..=last_ns, summary, advice.join(" "))
        .headed(format!(
            "{} stayed in use after {} had exited",
            size(places.iter().map(|(bytes, _)| bytes).sum()),
            label_of(&history.last)
        ))
        .about(Some(history.last.pid), &history.last.name)
        .with_fact(
            "Free",
            free[0].zip(free[1]).map(|(before, after)| format!("{} before, {} after", size(before), size(after))),
        )
        .with_figure("held_bytes", held_bytes)
        .with_figure("stayed_bytes", places.iter().map(|(bytes, _)| bytes).sum::<f64>());
    Some(finding)
}
