//! Failed allocations and OOM kills: who, how much, what the memory looked like, and what stood in the way.

use std::ops::RangeInclusive;

use tegralens_common::memory_text;
use tegralens_common::text::printable;
use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::{Event, event};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::wording::{MIB, SECOND_NS, label, label_of, listed, size};
use crate::analysis::evidence::Evidence;
use crate::store::events::TimedEvent;

pub(crate) const OOM_KILL: FindingKind = FindingKind {
    name: event::OOM_KILL,
    title: "Killed for lack of memory",
    severity: Severity::Failure,
    subject: Subject::Memory,
};
pub(crate) const ALLOCATION_FAILED: FindingKind = FindingKind {
    name: event::ALLOCATION_FAILED,
    title: "An allocation failed",
    severity: Severity::Failure,
    subject: Subject::Memory,
};

/// A program that retries fails again within this time.
const RETRY_NS: i64 = 10 * SECOND_NS;

/// A victim's memory is free again by the time that the kill is logged.
const BEFORE_A_KILL_NS: i64 = 2 * SECOND_NS;

/// This is the page size of every L4T kernel, unless it is built otherwise.
const PAGE_BYTES: u64 = 4096;

const HOLDERS_LISTED: usize = 4;

const USE_LESS: &str = "Lower the batch size, the precision or the workspace, or stop one of the largest holders.";
const DROP_CACHES: &str = "Before the program starts, run `sync; echo 3 | sudo tee /proc/sys/vm/drop_caches`, which empties the page cache and the GPU pool.";

/// Finds the kills, and then the failed allocations, each the newest first. Retries count as one finding.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let is_failure = |it: &&TimedEvent| [event::OOM_KILL, event::ALLOCATION_FAILED].contains(&it.event.kind.as_str());
    let mut bursts: Vec<(&TimedEvent, i64, u64)> = Vec::new();
    for timed in evidence.events.iter().filter(is_failure) {
        let Event { kind, process, count, .. } = &timed.event;
        let mut recent = bursts.iter_mut().rev().take(16).filter(|(_, last_ns, _)| timed.time_ns - last_ns <= RETRY_NS);
        match recent.find(|(first, ..)| first.event.kind == *kind && first.event.process == *process) {
            Some((_, last_ns, times)) => (*last_ns, *times) = (timed.time_ns, *times + u64::from(*count)),
            None => bursts.push((timed, timed.time_ns, (*count).into())),
        }
    }
    let finding = |(first, last_ns, times): (&TimedEvent, i64, u64)| {
        let (is_kill, span_ns) = (first.event.kind == event::OOM_KILL, first.time_ns..=last_ns);
        let moment = MemoryAt::before(evidence, first.time_ns, if is_kill { BEFORE_A_KILL_NS } else { 0 });
        let finding = match is_kill {
            true => kill(&moment, &first.event, span_ns),
            false => failed_allocation(
                &moment,
                &Event { gpu_bytes: held_bytes(evidence, first), ..first.event.clone() },
                span_ns,
                times,
            ),
        };
        Finding { process: first.event.process.clone(), moment_ns: Some(moment.time_ns), ..finding }
            .with_fact("Ledger", moment.ledger())
            .with_fact("Largest holders", moment.holders())
            .with_fact("Reported as", Some(printable(&first.event.detail)).filter(|detail| !detail.is_empty()))
            .with_figure("free_bytes", moment.band(Band::Free))
            .with_figure("cache_bytes", moment.band(Band::Cache))
            .with_figure("gpu_pool_bytes", moment.band(Band::GpuPool))
    };
    let mut found: Vec<_> = bursts.into_iter().rev().map(finding).collect();
    found.sort_by_key(|finding| finding.kind != OOM_KILL);
    found
}

/// What the program had allocated when it failed.
fn held_bytes(evidence: &Evidence, TimedEvent { time_ns, event, .. }: &TimedEvent) -> Option<u64> {
    let (stated_bytes, pid) = (event.gpu_bytes?, event.process.as_ref().map(|(pid, _)| *pid));
    let memory = evidence.programs.iter().find(|program| program.pid == pid).and_then(|it| it.memory.as_ref());
    Some(memory.map_or(stated_bytes, |memory| memory.held_at_failure(*time_ns, stated_bytes)))
}

/// The memory at one instant.
struct MemoryAt<'a> {
    evidence: &'a Evidence,
    time_ns: i64,
}

impl<'a> MemoryAt<'a> {
    /// Chooses the instant with the least memory available, up to `reach_ns` before `time_ns`.
    fn before(evidence: &'a Evidence, time_ns: i64, reach_ns: i64) -> Self {
        let available = evidence.series(metric::MEMORY_AVAILABLE);
        let tightest = available.and_then(|series| series.extreme_readings(&(time_ns - reach_ns..=time_ns)));
        Self { evidence, time_ns: tightest.map_or(time_ns, |[(lowest_ns, _), _]| lowest_ns) }
    }

    fn value(&self, name: &str) -> Option<f64> {
        self.evidence.value_at(name, self.time_ns)
    }

    fn band(&self, band: Band) -> Option<f64> {
        self.value(band.metric_name())
    }

    fn ledger(&self) -> Option<String> {
        let bands = Band::ALL
            .into_iter()
            .filter_map(|band| Some(format!("{} {}", memory_text::band(band).0, size(self.band(band)?))));
        Some(format!("{}, of {}", listed(bands)?, size(self.value(metric::MEMORY_TOTAL)?)))
    }

    fn holders(&self) -> Option<String> {
        let sizes =
            self.evidence.processes.iter().map(|it| (it, [0, 1].map(|side| it.sizes[side].value_at(self.time_ns))));
        let mut sizes: Vec<_> = sizes.map(|(it, sizes)| (sizes.iter().flatten().sum::<f64>(), it, sizes)).collect();
        sizes.sort_by(|one, other| other.0.total_cmp(&one.0));
        listed(sizes.iter().take(HOLDERS_LISTED).filter(|(bytes, ..)| *bytes > 0.0).map(|(_, history, sizes)| {
            let sides = sizes.iter().zip(["GPU", "CPU"]);
            let sides =
                sides.filter_map(|(bytes, side)| Some(format!("{} {side}", size(bytes.filter(|&it| it > 0.0)?))));
            format!("{} with {}", label_of(&history.last), sides.collect::<Vec<_>>().join(" + "))
        }))
    }

    /// Returns the bytes that Linux could take back, and that in words.
    fn reclaimable(&self) -> (f64, Option<String>) {
        let parts = [(Band::Cache, "page cache"), (Band::GpuPool, "GPU pool")];
        let parts = parts.into_iter().filter_map(|(band, name)| Some((self.band(band).filter(|&it| it >= MIB)?, name)));
        let (bytes, words): (Vec<_>, Vec<_>) =
            parts.map(|(bytes, name)| (bytes, format!("{} of {name}", size(bytes)))).unzip();
        (bytes.iter().sum(), listed(words))
    }
}

fn kill(moment: &MemoryAt<'_>, event: &Event, span_ns: RangeInclusive<i64>) -> Finding {
    let who = event.process.as_ref().map_or_else(|| "a process".to_owned(), |(pid, name)| label(*pid, name));
    let sides = [(event.gpu_bytes, "GPU"), (event.cpu_bytes, "CPU")].into_iter();
    let held =
        listed(sides.filter_map(|(bytes, side)| {
            Some(format!("{} of {side} memory", size(bytes.filter(|&it| it > 0)? as f64)))
        }));
    let held = held.map(|held| format!(", which held {held},")).unwrap_or_default();
    let (reclaimable_bytes, reclaimable) = moment.reclaimable();
    let is_much = moment.value(metric::MEMORY_TOTAL).is_some_and(|total| reclaimable_bytes > total / 20.0);
    let (circumstance, advice) = match (moment.band(Band::Free), reclaimable.filter(|_| is_much)) {
        _ if event.detail.contains("cgroup out of memory") => (
            "at the memory limit of its container or service".to_owned(),
            "Raise that limit (`docker run --memory`, `MemoryMax=`), or have the program use less.",
        ),
        (None, _) => ("for lack of memory, of which there is no reading then".to_owned(), USE_LESS),
        (Some(free), Some(reclaimable)) => (
            format!("when the tightest reading had {} free, beside {reclaimable}", size(free)),
            "Much could still be reclaimed at that reading, so either memory went faster than it is read, or those pages were locked or dirty. Raise the agent's --rate to see which, and look at the largest holders.",
        ),
        (Some(free), None) => (
            format!(
                "when the tightest reading had {} free, and little page cache or GPU pool to take back",
                size(free)
            ),
            "Linux picks its victim by CPU memory, so look at the largest holders too. Have one of them use less; swap helps only CPU memory.",
        ),
    };
    Finding::new(OOM_KILL, span_ns, format!("Linux killed {who}{held} {circumstance}."), advice)
}

/// What a failed allocation wanted.
struct Request {
    bytes: Option<f64>,
    is_contiguous: bool,
    is_from_cma: bool,
}

impl Request {
    fn of(event: &Event) -> Self {
        let number = |key: &str| {
            event.detail.split_once(key)?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        let block = number("order:").filter(|&order| order < 32).map(|order| PAGE_BYTES << order);
        let cma = number("req-size: ").map(|pages| pages.saturating_mul(PAGE_BYTES));
        let bytes = event.asked_bytes.or(block).or(cma).or_else(|| number("allocate ")).or_else(|| number("size="));
        Self { bytes: bytes.map(|it| it as f64), is_contiguous: block > Some(PAGE_BYTES), is_from_cma: cma.is_some() }
    }
}

fn failed_allocation(moment: &MemoryAt<'_>, event: &Event, span_ns: RangeInclusive<i64>, times: u64) -> Finding {
    let request = Request::of(event);
    let logged_name = event.detail.split_once(": page allocation failure").map(|(name, _)| printable(name));
    let who = event.process.as_ref().map(|(pid, name)| label(*pid, name)).or(logged_name);
    let what = request.bytes.map_or_else(|| "memory".to_owned(), size);
    let again = if times > 1 { format!(", the first of {times} failures") } else { String::new() };
    let (verdict, advice) = likely_cause(moment, event, &request);
    let summary = format!("{} could not get {what}{again}: {verdict}.", who.unwrap_or_else(|| "A driver".to_owned()));
    let block = memory_text::memory_details(|name| moment.value(name)).into_iter();
    let block = block.filter(|(label, _)| ["CMA", "Largest free block"].contains(label));
    block
        .fold(Finding::new(ALLOCATION_FAILED, span_ns, summary, advice), |it, (label, text)| it.with_fact(label, text))
        .with_fact("It had allocated", event.gpu_bytes.map(|bytes| size(bytes as f64)))
        .with_figure("asked_bytes", request.bytes)
        .with_figure("held_bytes", event.gpu_bytes.map(|bytes| bytes as f64))
}

/// Returns the cause as the second half of a sentence, and what to try.
fn likely_cause(moment: &MemoryAt<'_>, event: &Event, request: &Request) -> (String, &'static str) {
    const UNKNOWN: &str = "Raise the agent's --rate to see a short peak, and read the kernel's log with `sudo dmesg`.";

    if event.detail.ends_with("OpenCL error -61") {
        return (
            "that is more than the OpenCL device allows for one buffer".into(),
            "Split it into buffers of at most CL_DEVICE_MAX_MEM_ALLOC_SIZE.",
        );
    }
    let is_from_cuda = event.detail.starts_with("cu") && event.detail.contains(" gave ");
    if is_from_cuda && !event.detail.contains("OUT_OF_MEMORY") {
        return (
            "CUDA gave another error than a lack of memory".into(),
            "Look that error up: the size may be wrong, or an earlier call may have failed.",
        );
    }
    if is_from_cuda && !event.detail.contains("Host") && !moment.evidence.shares_ram() {
        // In a container, NVML may list no process.
        let held = moment.value(metric::GPU_MEMORY).filter(|&bytes| bytes >= event.gpu_bytes.unwrap_or(1) as f64);
        let held = held.map(|bytes| format!(", of which programs held {}", size(bytes)));
        return (format!("this GPU has memory of its own{}", held.unwrap_or_default()), USE_LESS);
    }
    let Some(free) = moment.band(Band::Free) else { return ("there is no reading of the memory then".into(), UNKNOWN) };
    let cma_free = moment.value(metric::MEMORY_CMA_FREE);
    // The GPU's driver cannot use free CMA.
    let free = (free - cma_free.filter(|_| !request.is_contiguous).unwrap_or(0.0)).max(0.0);
    let (reclaimable_bytes, reclaimable) = moment.reclaimable();
    let beside = reclaimable.as_ref().map(|words| format!(", beside {words}")).unwrap_or_default();
    let Some(asked) = request.bytes else {
        return (
            format!("the log gives no size, and {} was free{beside}", size(free)),
            "Trace the program in the mode `memory`, which records what it asks for.",
        );
    };
    let block = moment.value(metric::MEMORY_LARGEST_FREE_BLOCK).filter(|&block| request.is_contiguous && block < asked);
    let total = moment.value(metric::MEMORY_TOTAL).filter(|&total| asked > total);
    match (total, cma_free.filter(|_| request.is_from_cma), block, reclaimable) {
        (Some(total), ..) => (format!("that is more than all {} of RAM", size(total)), USE_LESS),
        (_, Some(cma_free), ..) if cma_free < asked => (
            format!("it had to be in one piece, and only {} of the CMA area was free", size(cma_free)),
            "Use fewer or smaller camera and codec buffers, or enlarge the area with `cma=` on the kernel's command line.",
        ),
        (_, None, Some(block), _) if free >= asked => (
            format!(
                "fragmentation stood in the way, since {} was free but its largest block was {}",
                size(free),
                size(block)
            ),
            "Allocate such buffers soon after boot, or first run `echo 1 | sudo tee /proc/sys/vm/compact_memory`.",
        ),
        _ if asked > free + reclaimable_bytes => (
            format!(
                "{} was free{beside}, which is {} too little even with all that can be reclaimed",
                size(free),
                size(asked - free - reclaimable_bytes)
            ),
            USE_LESS,
        ),
        (.., Some(reclaimable)) if asked > free => (
            format!("only {} was free, and the rest would first have had to come out of {reclaimable}", size(free)),
            DROP_CACHES,
        ),
        _ => (
            format!("{} was free at the last reading, so the readings do not show what stood in the way", size(free)),
            UNKNOWN,
        ),
    }
}
