//! Leaks: whose memory grew steadily, how fast, and how long the rest would last. Cache is not counted.

use tegralens_common::text::{grouped, length};
use tegralens_protocol::metric::{self, Band};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::wording::{label_of, size};
use crate::analysis::evidence::Evidence;
use crate::analysis::memory::{End, Growth, Leak, LeakSearch, ON_THE_BOARD};
use crate::analysis::units::MIB;
use crate::clock::{length_ns, overlap};
use crate::index::Series;

pub(crate) const MEMORY_LEAK: FindingKind =
    FindingKind { name: "memory_leak", title: "Memory leak", severity: Severity::Warning, subject: Subject::Memory };

/// Finds the leaks, the quickest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let search = LeakSearch::new(evidence);
    let mut found: Vec<(f64, Finding)> = Vec::new();
    for program in &evidence.programs {
        let Some(memory) = &program.memory else { continue };
        // A traced program is known by its connection, which no reboot outlasts.
        let Some(leak) = search.in_process(&memory.total, Some(program), true).into_iter().next() else { continue };
        let rise = |series: &Series| {
            series.value_at(*leak.growth.span_ns.end()).unwrap_or(0.0)
                - series.value_at(*leak.growth.span_ns.start()).unwrap_or(0.0)
        };
        let kind = memory.kinds.iter().enumerate().max_by(|one, other| rise(one.1).total_cmp(&rise(other.1)));
        let calls = kind.map(|(kind, series)| {
            let [allocations, frees] = [memory.last.allocations, memory.last.frees].map(|counts| grouped(counts[kind]));
            format!("most of it is {} memory, with {allocations} allocations and {frees} frees so far", series.name)
        });
        let finding = finding(evidence, &format!("The GPU memory of {}", program.label), &leak, true);
        let finding = finding.about(program.pid, &program.name).with_fact("Allocations", calls);
        found.push((leak.growth.bytes_per_second, finding));
    }
    let traced: Vec<_> = found.iter().filter_map(|(_, finding)| Some(finding.process.as_ref()?.0)).collect();
    for history in &evidence.processes {
        let (process, pid) = (&history.last, history.last.pid);
        let program = evidence.programs.iter().find(|program| program.pid == Some(pid));
        for (series, side) in history.sizes.iter().zip(["GPU", "CPU"]).skip(traced.contains(&pid).into()) {
            for leak in search.in_process(series, program, side == "GPU") {
                let whose = format!("The {side} memory of {}", label_of(process));
                let finding = finding(evidence, &whose, &leak, side == "GPU").about(Some(pid), &process.name);
                found.push((leak.growth.bytes_per_second, finding));
            }
        }
    }
    let mut unexplained = search.on_board();

    unexplained.retain(|leak| !found.iter().any(|(_, finding)| overlap(&finding.span_ns, &leak.growth.span_ns)));
    found.extend(unexplained.iter().map(|leak| (leak.growth.bytes_per_second, of_board(evidence, leak))));
    found.sort_by(|one, other| other.0.total_cmp(&one.0));
    found.into_iter().map(|(_, finding)| finding).collect()
}

fn of_board(evidence: &Evidence, leak: &Leak) -> Finding {
    let advice = if evidence.processes.is_empty() {
        "Run the agent on the board, which tells whose memory it is. This source lists no processes."
    } else {
        "See which part of the RAM grows in the view Memory, since no one process explains it. Without root, GPU memory is in `unexplained`."
    };
    let swap = |time_ns: &i64| evidence.value_at(metric::SWAP_USED, *time_ns).unwrap_or(0.0);
    let has_swapped = swap(leak.growth.span_ns.end()) >= ON_THE_BOARD.bytes;
    let whose = if has_swapped { "The board's used RAM and swap" } else { "The board's used memory" };
    Finding { advice: advice.to_owned(), ..finding(evidence, whose, leak, false) }
}

/// Returns how much a leak could still take at a time, and how much of that is swap.
fn room_bytes(evidence: &Evidence, time_ns: i64, is_on_gpu: bool) -> Option<(f64, f64)> {
    let value = |name| evidence.value_at(name, time_ns);
    let unused = || Some(value(metric::MEMORY_TOTAL)? - value(metric::MEMORY_USED)?);
    let ram_bytes =
        value(metric::MEMORY_GPU_HEADROOM).filter(|_| is_on_gpu).or(value(metric::MEMORY_AVAILABLE)).or_else(unused);
    let ram_bytes = ram_bytes.filter(|_| !is_on_gpu || evidence.shares_ram())?.max(0.0);

    let swap_bytes = value(metric::SWAP_TOTAL).zip(value(metric::SWAP_USED)).map_or(0.0, |(total, used)| total - used);
    // GPU memory cannot be swapped. It gains only what programs can make room for.
    let swap_bytes = swap_bytes.min(value(Band::Programs.metric_name()).filter(|_| is_on_gpu).unwrap_or(f64::INFINITY));
    // What goes to zram takes RAM again. How much shows only once it holds enough.
    let zram =
        value(Band::Zram.metric_name()).zip(value(metric::ZRAM_STORED).filter(|&stored| stored >= ON_THE_BOARD.bytes));
    let gained_bytes = (swap_bytes * zram.map_or(1.0, |(cost, stored)| 1.0 - cost / stored)).max(0.0);
    Some((ram_bytes + gained_bytes, gained_bytes))
}

fn finding(evidence: &Evidence, whose: &str, leak: &Leak, is_on_gpu: bool) -> Finding {
    let Growth { span_ns, first_bytes, last_bytes, bytes_per_second, .. } = &leak.growth;
    let room = room_bytes(evidence, *span_ns.end(), is_on_gpu);
    let left_s = room.map(|(bytes, _)| bytes / bytes_per_second);
    let outlook = match (leak.end, room.zip(left_s)) {
        (End::OutOfMemory, _) => "until memory ran out".to_owned(),
        (_, Some(((bytes, swap_bytes), seconds))) => {
            let with_swap = if swap_bytes >= MIB { " in RAM and swap" } else { "" };
            let verb = if leak.end == End::StillGoing { "would last" } else { "would have lasted" };
            format!("at which the {} left{with_swap} {verb} {}", size(bytes), length((seconds * 1e9) as i64))
        }
        (_, None) => "and how much is left for it is not known".to_owned(),
    };
    let per_hour = bytes_per_second * 3600.0 / MIB;
    let rate = if per_hour < 10.0 { format!("{per_hour:.1}") } else { grouped(per_hour.round() as u64) };
    let summary = format!(
        "{whose} grew steadily from {} to {}{} in {}: {rate} MiB per hour, {outlook}.",
        size(*first_bytes),
        size(*last_bytes),
        if leak.into_swap.is_some() { " and on into swap" } else { "" },
        length(length_ns(span_ns))
    );
    let advice = if is_on_gpu {
        "Look for a buffer that is allocated in each frame and not freed, or for tensors that a list keeps. If it is a cache that fills, give it a limit."
    } else {
        "Look for a queue, a list or a cache without a limit; heaptrack or Python's tracemalloc names the line."
    };
    let ending = match leak.end {
        End::StillGoing => "and still going at the end of the span",
        End::OutOfMemory => "until memory ran out",
        End::Reboot => "until the board rebooted",
        End::Freed => "until it was freed all at once, as at an exit or a restart",
    };
    let swapped =
        leak.into_swap.map(|(from_ns, bytes)| format!("{}, from {} on", size(bytes), evidence.time_of(from_ns)));
    let cause = Some(if is_on_gpu { "GPU" } else { "CPU" }.to_owned());
    Finding { cause, ..Finding::new(MEMORY_LEAK, span_ns.clone(), summary, advice) }
        .headed(format!("{whose} grew steadily, at {rate} MiB per hour"))
        .with_fact("Growth", format!("{} a second, {ending}", size(*bytes_per_second)))
        .with_fact("Went to swap", swapped)
        .with_figure("mib_per_hour", per_hour)
        .with_figure("time_left_s", left_s)
}
