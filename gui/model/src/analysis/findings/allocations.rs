//! Failed allocations: who wanted how much, what stood in the way, and whether the program recovered.

use std::ops::RangeInclusive;

use tegralens_common::memory_text;
use tegralens_common::text::printable;
use tegralens_protocol::metric::{self, Band};
use tegralens_protocol::{Event, event};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::memory_at::{MemoryAt, USE_LESS};
use super::wording::{size, time};
use crate::analysis::evidence::{Burst, Evidence, TracedProgram};
use crate::analysis::units::SECOND_NS;
use crate::store::events::TimedEvent;

pub(crate) const ALLOCATION_FAILED: FindingKind = FindingKind {
    name: event::ALLOCATION_FAILED,
    title: "An allocation failed",
    severity: Severity::Failure,
    subject: Subject::Memory,
};

/// The same kind, where the program recovered or nothing shows that one was harmed.
pub(crate) const ALLOCATION_RETRIED: FindingKind =
    FindingKind { title: "An allocation failed at first", severity: Severity::Warning, ..ALLOCATION_FAILED };

/// An allocator that frees its cache and tries again has done so within this time.
const RECOVERY_NS: i64 = 5 * SECOND_NS;

/// A driver's line and a program's failure that lie this close together tell of one request.
const SAME_REQUEST_NS: i64 = 2 * SECOND_NS;

/// This is the page size of every L4T kernel, unless it is built otherwise.
const PAGE_BYTES: u64 = 4096;

const DROP_CACHES: &str = "Before the program starts, run `sync; echo 3 | sudo tee /proc/sys/vm/drop_caches`, which empties the page cache and the GPU pool.";

/// Finds the failed allocations, the newest first, and those without harm last. Retries count as one finding.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let is_retry =
        |first: &Event, next: &Event| first.process == next.process && is_tentative(first) == is_tentative(next);
    let bursts = evidence.bursts(event::ALLOCATION_FAILED, is_retry);
    let mut found: Vec<_> = bursts.iter().rev().map(|burst| of_burst(evidence, burst)).collect();

    // A driver's line is about the request of a traced program near it. That program knows better how it ended.
    let of_programs = found.iter().filter(|finding| finding.process.is_some());
    let of_programs: Vec<_> = of_programs.map(|finding| (finding.span_ns.clone(), finding.kind)).collect();
    found.retain(|finding| {
        let covers = |span_ns: &RangeInclusive<i64>| {
            span_ns.start() - SAME_REQUEST_NS <= *finding.span_ns.start()
                && *finding.span_ns.end() <= span_ns.end() + 2 * SAME_REQUEST_NS
        };
        let is_outranked = |kind: &FindingKind| [*kind, finding.kind].contains(&ALLOCATION_RETRIED);
        finding.process.is_some() || !of_programs.iter().any(|(span_ns, kind)| covers(span_ns) && is_outranked(kind))
    });
    found.sort_by_key(|finding| finding.kind != ALLOCATION_FAILED);
    found
}

/// Whether it is a line of the driver of Thor and of desktop GPUs, which also logs the tries that it makes up for.
fn is_tentative(event: &Event) -> bool {
    event.detail.contains("NVRM")
}

fn of_burst(evidence: &Evidence, burst: &Burst<'_>) -> Finding {
    let (first, span_ns) = (burst.first(), burst.span_ns());
    let moment = MemoryAt::before(evidence, first.time_ns, 0);
    let event = Event { gpu_bytes: held_bytes(evidence, first), ..first.event.clone() };
    let mut finding = failed_allocation(&moment, &event, span_ns, burst.count());
    if let Some(recovery) = recovery(evidence, burst.last()) {
        finding.kind = ALLOCATION_RETRIED;
        finding.summary += &format!(" It recovered: {recovery}.");
        finding.headline += " at first, and recovered";
        finding.advice += " Nothing was lost, but a retry takes time and memory is nearly full.";
    } else if is_tentative(&event) {
        let times = if burst.count() > 1 { format!(" {} times", burst.count()) } else { String::new() };
        finding.kind = ALLOCATION_RETRIED;
        finding.summary = format!(
            "The GPU's driver logged a lack of memory{times}. It also does so when it then gets the memory in another \
             way, and nothing here shows that a program failed."
        );
        finding.headline = "The GPU's driver logged a lack of memory".to_owned();
        finding.advice = match evidence.traces_memory_at(first.time_ns) {
            true => "If a program did fail, look among those that are not traced.",
            false => "If a program did fail, trace it in the mode `memory`, which records what it asks for.",
        }
        .to_owned();
    }
    moment.explain(Finding { process: event.process.clone(), ..finding }).reported_as(&event)
}

fn program_of<'a>(evidence: &'a Evidence, event: &Event) -> Option<&'a TracedProgram> {
    evidence.programs.iter().find(|program| program.pid.is_some() && program.pid == event.pid())
}

/// What the program had allocated when it failed.
fn held_bytes(evidence: &Evidence, TimedEvent { time_ns, event, .. }: &TimedEvent) -> Option<u64> {
    let (stated_bytes, memory) = (event.gpu_bytes?, program_of(evidence, event).and_then(|it| it.memory.as_ref()));
    Some(memory.map_or(stated_bytes, |memory| memory.held_at_failure(*time_ns, stated_bytes)))
}

/// Says how a traced program recovered from the last of its failures, if its memory shows that it did. It must get what it
/// asked for, or get a good part of that and go on working, as after halving its batch.
fn recovery(evidence: &Evidence, failure: &TimedEvent) -> Option<String> {
    let (program, asked_bytes) = (program_of(evidence, &failure.event)?, failure.event.asked_bytes? as f64);
    let (levels, failed_ns) = (&program.memory.as_ref()?.total, failure.time_ns);
    let held_bytes = levels.value_at(failed_ns)?;
    let (mut lowest_bytes, mut best) = (held_bytes, (0.0, failed_ns, held_bytes));
    levels.for_each_reading(&(failed_ns + 1..=failed_ns + RECOVERY_NS), |time_ns, bytes| {
        lowest_bytes = lowest_bytes.min(bytes);
        if best.0 < asked_bytes && bytes - lowest_bytes > best.0 {
            best = (bytes - lowest_bytes, time_ns, lowest_bytes);
        }
    });
    let (got_bytes, got_ns, lowest_bytes) = best;
    let works_on = program.busy.span_ns().is_some_and(|busy_ns| *busy_ns.end() > got_ns + SECOND_NS);
    let got = match got_bytes / asked_bytes {
        0.99.. => "got it".to_owned(),
        0.25.. if works_on => format!("went on with {}", size(got_bytes)),
        _ => return None,
    };
    let freed = (lowest_bytes < held_bytes).then(|| format!("freed {} and ", size(held_bytes - lowest_bytes)));
    Some(format!("it {}{got}, {} later", freed.unwrap_or_default(), time(got_ns - failed_ns)))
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
    let who = event.who().or(logged_name);
    let what = request.bytes.map_or_else(|| "memory".to_owned(), size);
    let again = if times > 1 { format!(", the first of {times} failures") } else { String::new() };
    let (verdict, advice) = likely_cause(moment, event, &request);
    let headline = format!("{} could not get {what}", who.unwrap_or_else(|| "A driver".to_owned()));
    let summary = format!("{headline}{again}: {verdict}.");
    let block = memory_text::memory_details(|name| moment.value(name)).into_iter();
    let block = block.filter(|(label, _)| ["CMA", "Largest free block"].contains(label));
    block
        .fold(Finding::new(ALLOCATION_FAILED, span_ns, summary, advice).headed(headline), |it, (label, text)| {
            it.with_fact(label, text)
        })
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
            match moment.evidence.traces_memory_at(moment.time_ns) {
                true => "Look among the programs that are not traced, and at the kernel's log with `sudo dmesg`.",
                false => "Trace the program in the mode `memory`, which records what it asks for.",
            },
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
