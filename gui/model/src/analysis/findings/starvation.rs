//! Finds a GPU that waits on the CPU. Time between frames may be a wait for a camera, so it counts only while the CPU
//! works.

use tegralens_common::text::{grouped, length};
use tegralens_protocol::metric;

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::wording::{percent, time};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::units::SECOND_NS;
use crate::store::loops::{TINY_KERNEL_NS, TimeSlice};

pub(crate) const GPU_STARVED: FindingKind = FindingKind {
    name: "gpu_starved",
    title: "The GPU waits on the CPU",
    severity: Severity::Warning,
    subject: Subject::Kernels,
};

const STARVED_PERCENT: f64 = 40.0;

/// Above this load, the gaps are another process's turn.
const BUSY_BOARD_PERCENT: f64 = 85.0;

/// This is the load of a thread that never sleeps, in thousandths of a core.
const WORKING_PERMILLE: f64 = 900.0;

/// The GPU must starve for this long, since loading a model starves it for a while too.
const LEAST_NS: i64 = 2 * SECOND_NS;
const SURELY_LONG_NS: i64 = 30 * SECOND_NS;

/// For each sort of gap in [`TimeSlice::gaps`]: where such gaps lie, and what to try.
const SORTS: [(&str, &str); 4] = [
    (
        "between launches",
        "Capture the frame in a CUDA graph, fuse kernels (TensorRT, torch.compile), or use a larger batch. Tracing itself adds about 2 µs to each launch.",
    ),
    (
        "after a synchronisation or a copy to the host",
        "Keep results on the GPU until the frame's end (no .item(), .cpu() or cudaStreamSynchronize in between), or queue the next frame before waiting for this one.",
    ),
    (
        "of over 100 µs with nothing launched",
        "See what the CPU does in them: the mode `full` shows its calls and NVTX ranges. Move that work to the GPU or to another thread.",
    ),
    (
        "between frames, while the process kept a core busy",
        "Prepare the next frame on another thread while the GPU runs this one, or move the preprocessing to the GPU.",
    ),
];

pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    evidence.programs.iter().filter_map(|program| of_program(evidence, program)).collect()
}

fn idle_ns(slice: &TimeSlice) -> f64 {
    slice.gaps.iter().map(|gaps| gaps.total_ns as f64).sum()
}

fn idle_percent(slice: &TimeSlice) -> f64 {
    percent(idle_ns(slice), idle_ns(slice) + slice.busy_ns as f64)
}

fn of_program(evidence: &Evidence, program: &TracedProgram) -> Option<Finding> {
    let (cpu_load, frames) =
        (evidence.process_of(program).map(|process| &process.load_permille), program.loop_detector.frames());
    let (mut starved, mut starved_ns, mut all_ns) = (None::<TimeSlice>, 0_i64, 0_i64);
    for slice in
        program.loop_detector.slices().iter().filter(|slice| slice.kernels > 0 && slice.start_ns < slice.end_ns)
    {
        let (span_ns, mut slice) = (slice.start_ns..=slice.end_ns, TimeSlice { heaviest: Vec::new(), ..*slice });
        all_ns = all_ns.saturating_add(slice.end_ns - slice.start_ns);
        // A load reading covers the second before it.
        let load = cpu_load.and_then(|load| load.value_at(slice.end_ns + SECOND_NS / 2));
        let has_frames = frames.is_some_and(|frames| frames.times.count_within(&span_ns) > 0);
        if load < Some(WORKING_PERMILLE) || !has_frames {
            slice.gaps[TimeSlice::BETWEEN_FRAMES] = Default::default();
        }
        let is_shared = || {
            let others = evidence.programs.iter().filter(|other| other.index != program.index);
            let others: f64 = others.map(|other| other.busy.percent_between(slice.start_ns, slice.end_ns)).sum();
            others > idle_percent(&slice) / 2.0 || evidence.mean(metric::GPU_LOAD, &span_ns) > Some(BUSY_BOARD_PERCENT)
        };
        // A few tiny kernels now and then are no starvation.
        let matters = idle_ns(&slice) >= (slice.end_ns - slice.start_ns) as f64 / 20.0;
        if matters
            && idle_percent(&slice) >= STARVED_PERCENT
            && !evidence.has_hole_in(program, &span_ns)
            && !is_shared()
        {
            starved_ns = starved_ns.saturating_add(slice.end_ns - slice.start_ns);
            starved.get_or_insert_with(|| TimeSlice { start_ns: slice.start_ns, ..TimeSlice::default() }).join(&slice);
        }
    }
    let is_lasting = starved_ns >= LEAST_NS.max(all_ns / 3).min(SURELY_LONG_NS);
    starved.filter(|_| is_lasting).map(|starved| finding(program, &starved, starved_ns))
}

fn finding(program: &TracedProgram, starved: &TimeSlice, starved_ns: i64) -> Finding {
    let mut sorts: Vec<_> = starved.gaps.iter().zip(SORTS).filter(|(gaps, _)| gaps.count > 0).collect();
    sorts.sort_by_key(|(gaps, _)| std::cmp::Reverse(gaps.total_ns));
    let words = sorts.iter().map(|(gaps, (place, _))| {
        let (share, mean) = (percent(gaps.total_ns as f64, idle_ns(starved)), time(gaps.total_ns / gaps.count as i64));
        format!("{share:.0}% of it in {} gaps {place}, {mean} on average", grouped(gaps.count))
    });
    let words: Vec<_> = words.collect();
    let tiny_percent = percent(starved.tiny_kernels as f64, starved.kernels as f64);
    let tiny =
        format!("{tiny_percent:.0}% of {} kernels ran for under {}", grouped(starved.kernels), time(TINY_KERNEL_NS));
    let is_within = starved.gaps[TimeSlice::BETWEEN_FRAMES].count == 0 && program.loop_detector.frames().is_some();
    let summary = format!(
        "For {}, the GPU was idle {:.0}% of the time {} {}: {}{}.",
        length(starved_ns),
        idle_percent(starved),
        if is_within { "within the frames of" } else { "that it worked for" },
        program.label,
        words[0],
        if tiny_percent >= 50.0 { format!(", and {tiny}") } else { String::new() }
    );
    let finding = Finding::new(GPU_STARVED, starved.start_ns..=starved.end_ns, summary, sorts[0].1.1);
    words
        .into_iter()
        .fold(finding, |finding, words| finding.with_fact("Idle time", words))
        .about(program.pid, &program.name)
        .with_fact("Launches", tiny)
        .with_figure("idle_percent", idle_percent(starved))
        .with_figure("tiny_kernels_percent", tiny_percent)
}
