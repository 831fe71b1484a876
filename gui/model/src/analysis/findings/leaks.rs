//! Finds memory whose floor rises steadily up to the end. That tells a leak from a load, which levels off, and from a
//! sawtooth, which comes back. Cache is not counted.

use std::ops::RangeInclusive;

use tegralens_common::text::{grouped, length};
use tegralens_protocol::{event, metric};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::wording::{MIB, SECOND_NS, label_of, length_ns, size};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::index::Series;

pub(crate) const MEMORY_LEAK: FindingKind =
    FindingKind { name: "memory_leak", title: "Memory leak", severity: Severity::Warning, subject: Subject::Memory };

/// A span is split into this many parts, whose lowest values are its floor.
const PARTS: i64 = 12;

/// How long and how far memory must grow.
#[derive(Clone, Copy)]
struct GrowthThreshold {
    length_ns: i64,
    bytes: f64,
}

const IN_A_PROCESS: GrowthThreshold = GrowthThreshold { length_ns: 20 * SECOND_NS, bytes: 16.0 * MIB };

/// Less growth is enough while frames run, since the program has loaded its model by then.
const WHILE_FRAMES_RUN: GrowthThreshold = GrowthThreshold { length_ns: 4 * SECOND_NS, bytes: 8.0 * MIB };

/// The whole board needs more growth, since programs that start one after another look like a leak for a while.
const ON_THE_BOARD: GrowthThreshold = GrowthThreshold { length_ns: 240 * SECOND_NS, bytes: 64.0 * MIB };

struct Growth {
    span_ns: RangeInclusive<i64>,
    first_bytes: f64,
    last_bytes: f64,
    bytes_per_second: f64,
}

/// Finds the leaks, the quickest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut found: Vec<(f64, Finding)> = Vec::new();
    for program in &evidence.programs {
        let Some(memory) = &program.memory else { continue };
        let Some(growth) = growth(evidence, &memory.total, IN_A_PROCESS, Some(program)) else { continue };
        let rise = |series: &Series| {
            series.value_at(*growth.span_ns.end()).unwrap_or(0.0)
                - series.value_at(*growth.span_ns.start()).unwrap_or(0.0)
        };
        let kind = memory.kinds.iter().enumerate().max_by(|one, other| rise(one.1).total_cmp(&rise(other.1)));
        let calls = kind.map(|(kind, series)| {
            let [allocations, frees] = [memory.last.allocations, memory.last.frees].map(|counts| grouped(counts[kind]));
            format!("most of it is {} memory, with {allocations} allocations and {frees} frees so far", series.name)
        });
        let finding = finding(evidence, &format!("The GPU memory of {}", program.label), &growth, true);
        found
            .push((growth.bytes_per_second, finding.about(program.pid, &program.name).with_fact("Allocations", calls)));
    }
    let traced: Vec<_> = found.iter().filter_map(|(_, finding)| Some(finding.process.as_ref()?.0)).collect();
    for history in &evidence.processes {
        let (process, pid) = (&history.last, history.last.pid);
        let program = evidence.programs.iter().find(|program| program.pid == Some(pid));
        for (series, side) in history.sizes.iter().zip(["GPU", "CPU"]).skip(traced.contains(&pid).into()) {
            if let Some(growth) = growth(evidence, series, IN_A_PROCESS, program) {
                let finding =
                    finding(evidence, &format!("The {side} memory of {}", label_of(process)), &growth, side == "GPU");
                found.push((growth.bytes_per_second, finding.about(Some(pid), &process.name)));
            }
        }
    }
    found.sort_by(|one, other| other.0.total_cmp(&one.0));
    if found.is_empty() {
        return of_board(evidence).into_iter().collect();
    }
    found.into_iter().map(|(_, finding)| finding).collect()
}

fn of_board(evidence: &Evidence) -> Option<Finding> {
    let growth = growth(evidence, evidence.series(metric::MEMORY_USED)?, ON_THE_BOARD, None)?;
    let advice = if evidence.processes.is_empty() {
        "This source lists no processes. Run the agent on the board, which tells whose memory it is."
    } else {
        "No one process explains it. See which band of the ledger grows; without root, GPU memory is in `unexplained`."
    };
    Some(Finding { advice: advice.to_owned(), ..finding(evidence, "The board's used memory", &growth, false) })
}

fn finding(evidence: &Evidence, whose: &str, growth: &Growth, is_on_gpu: bool) -> Finding {
    let Growth { span_ns, first_bytes, last_bytes, bytes_per_second } = growth;
    let value = |name| evidence.value_at(name, *span_ns.end());
    let unused = || Some(value(metric::MEMORY_TOTAL)? - value(metric::MEMORY_USED)?);
    let left_bytes =
        value(metric::MEMORY_GPU_HEADROOM).filter(|_| is_on_gpu).or(value(metric::MEMORY_AVAILABLE)).or_else(unused);
    let left_bytes = left_bytes.filter(|_| !is_on_gpu || evidence.shares_ram()).map(|bytes| bytes.max(0.0));
    let left_s = left_bytes.map(|bytes| bytes / bytes_per_second);
    let outlook = match left_bytes.zip(left_s) {
        Some((bytes, seconds)) => {
            format!("at which the {} left would last {}", size(bytes), length((seconds * 1e9) as i64))
        }
        None => "and how much is left for it is not known".to_owned(),
    };
    let per_hour = bytes_per_second * 3600.0 / MIB;
    let rate = if per_hour < 10.0 { format!("{per_hour:.1}") } else { grouped(per_hour.round() as u64) };
    let summary = format!(
        "{whose} grew steadily from {} to {} in {}: {rate} MiB per hour, {outlook}.",
        size(*first_bytes),
        size(*last_bytes),
        length(length_ns(span_ns))
    );
    let advice = if is_on_gpu {
        "Look for a buffer that is allocated in each frame and not freed, or for tensors that a list keeps. If it is a cache that fills, give it a limit."
    } else {
        "Look for a queue, a list or a cache without a limit; heaptrack or Python's tracemalloc names the line."
    };
    Finding::new(MEMORY_LEAK, span_ns.clone(), summary, advice)
        .with_fact("Growth", format!("{} a second, and still going at the end of the span", size(*bytes_per_second)))
        .with_figure("mib_per_hour", per_hour)
        .with_figure("time_left_s", left_s)
}

/// Returns the growth over the longest span that shows one.
fn growth(
    evidence: &Evidence,
    series: &Series,
    least: GrowthThreshold,
    program: Option<&TracedProgram>,
) -> Option<Growth> {
    let life_ns = series.span_ns(*evidence.span_ns.end())?;
    let end_ns = end_of_work_ns(evidence, series, *life_ns.end())?;
    let frames = program.and_then(|program| program.loop_detector.frames());
    let mut width_ns = (end_ns - life_ns.start()) / PARTS;
    while width_ns * PARTS >= WHILE_FRAMES_RUN.length_ns {
        let part_ns = |index: i64| end_ns - (PARTS - index) * width_ns..=end_ns - (PARTS - index - 1) * width_ns;
        let has_frames =
            frames.is_some_and(|it| (0..PARTS - 1).all(|index| it.times.count_within(&part_ns(index)) > 0));
        let least = if has_frames { WHILE_FRAMES_RUN } else { least };
        let floor = |index| series.min_mean_max_within(&part_ns(index)).map(|[lowest, ..]| lowest);
        let floors = (0..PARTS).map(floor).collect::<Option<Vec<_>>>().filter(|_| width_ns * PARTS >= least.length_ns);
        if let Some(floors) = floors.filter(|floors| rises_steadily(floors, least.bytes)) {
            let (span_ns, bytes) = (*part_ns(0).start()..=end_ns, floors[floors.len() - 1] - floors[0]);
            let parts_before = ((span_ns.start() - life_ns.start()) / width_ns).min(4 * PARTS);
            let earlier: Vec<_> = (-parts_before..PARTS).filter_map(floor).collect();
            let read_bytes =
                evidence.mean(metric::DISK_READ, &span_ns).map(|rate| rate * length_ns(&span_ns) as f64 / 1e9);
            let is_loading = !has_frames && read_bytes.is_some_and(|read| (0.7 * bytes..=3.0 * bytes).contains(&read));
            let bytes_per_second = bytes * 1e9 / ((PARTS - 1) * width_ns) as f64;
            let last_bytes = series.value_at(end_ns)?;
            let growth = Growth { span_ns, first_bytes: floors[0], last_bytes, bytes_per_second };
            return Some(growth).filter(|_| !is_loading && !levels_off(&floors) && !has_come_back(&earlier, bytes));
        }
        width_ns -= width_ns / 4;
    }
    None
}

/// Returns where a growth may end. What a program frees on its way out does not count, nor does the time after a kill
/// or a failed allocation.
fn end_of_work_ns(evidence: &Evidence, series: &Series, last_ns: i64) -> Option<i64> {
    let [_, (peak_ns, peak)] =
        series.extreme_readings(&(last_ns - 5 * SECOND_NS..=last_ns)).unwrap_or([(last_ns, 0.0); 2]);
    let is_leaving = last_ns < *evidence.span_ns.end() - SECOND_NS || series.value_at(last_ns)? < 0.9 * peak;
    let [_, (top_ns, _)] = series.extreme_readings(&(i64::MIN..=last_ns))?;
    let is_failure = |kind: &str| [event::OOM_KILL, event::ALLOCATION_FAILED].contains(&kind);
    let has_failed = evidence
        .events
        .iter()
        .any(|it| it.time_ns.abs_diff(top_ns) < 3 * SECOND_NS as u64 && is_failure(&it.event.kind));
    Some(if has_failed {
        top_ns
    } else if is_leaving {
        peak_ns
    } else {
        last_ns
    })
}

/// Whether the floor rises in nearly each part, by no one large step, and about as fast at the end as before.
fn rises_steadily(floors: &[f64], least_bytes: f64) -> bool {
    let steps: Vec<_> = floors.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let (bytes, last_bytes) = (steps.iter().sum::<f64>(), steps.iter().rev().take(3).sum::<f64>());
    let mean_bytes = bytes / steps.len() as f64;
    bytes >= least_bytes
        && steps.iter().filter(|&&step| step > mean_bytes / 5.0).count() + 2 >= steps.len()
        && steps.iter().all(|step| step.abs() <= 3.0 * mean_bytes)
        && last_bytes >= 2.0 * mean_bytes
}

/// Whether the growth slows down. Any curve looks straight over a short span, so only the longest span is tested. The
/// first part is left out, since it may hold the end of a load.
fn levels_off(floors: &[f64]) -> bool {
    let [first, middle, last] = [1, floors.len() / 2, floors.len() - 1].map(|index| floors[index]);
    last - middle < 0.75 * (middle - first)
}

/// Whether an earlier slow rise was given back, so that this one is the last tooth of a saw.
fn has_come_back(floors: &[f64], risen_bytes: f64) -> bool {
    const RISING_PARTS: usize = 4;

    floors.windows(RISING_PARTS).enumerate().any(|(index, rise)| {
        let (top, bytes) = (rise[RISING_PARTS - 1], rise[RISING_PARTS - 1] - rise[0]);
        rise.is_sorted_by(|one, next| one < next)
            && bytes >= risen_bytes / 10.0
            && floors[index + RISING_PARTS..].iter().any(|&later| later <= top - bytes)
    })
}
