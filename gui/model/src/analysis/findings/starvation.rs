//! Finds a GPU that waits on the CPU. Time between frames may be a wait for input, so it counts only while the CPU
//! works. A loop that keeps its beat is as fast as it needs to be.

use std::ops::RangeInclusive;

use tegralens_common::text::{grouped, length};
use tegralens_protocol::metric;

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::wording::{percent, time};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::{DelayKind, Loop};
use crate::analysis::units::SECOND_NS;
use crate::store::loops::{FrameRecord, Gaps, INPUT_GAP_NS, LAUNCH_GAP_NS, PAUSE_NS, TINY_KERNEL_NS, TimeSlice};

pub(crate) const GPU_STARVED: FindingKind = FindingKind {
    name: "gpu_starved",
    title: "The GPU waits on the CPU",
    severity: Severity::Warning,
    subject: Subject::Kernels,
};

/// Eager frameworks launch small kernels one by one, and a server is as fast as its requests. Neither is a fault.
pub(crate) const LAUNCH_BOUND: FindingKind = FindingKind { severity: Severity::Hint, ..GPU_STARVED };

/// A loop keeps its beat if fewer of its frames than one in this many are slow.
const FRAMES_PER_SLOW_ONE: usize = 5;

/// Once a slice's gaps are sorted for this finding, those between frames have this index.
const BETWEEN_FRAMES: usize = 3;

const STARVED_PERCENT: f64 = 40.0;

/// Above this load, the gaps are another process's turn.
const BUSY_BOARD_PERCENT: f64 = 85.0;

/// This is the load of a thread that never sleeps, in thousandths of a core.
const WORKING_PERMILLE: f64 = 900.0;

/// The GPU must starve for this long, since loading a model starves it for a while too.
const LEAST_NS: i64 = 2 * SECOND_NS;
const SURELY_LONG_NS: i64 = 30 * SECOND_NS;

/// For each sort of gap: where such gaps lie, and what to try.
const SORTS: [(&str, &str); 4] = [
    (
        "between launches",
        "Capture the frame in a CUDA graph, fuse kernels (TensorRT, torch.compile), or use a larger batch. Tracing itself adds about 2 µs to each launch.",
    ),
    (
        "after a synchronisation or a copy to the host",
        "Keep results on the GPU until the frame's end (no .item(), .cpu() or cudaStreamSynchronize in between), or queue the next frame before waiting for this one.",
    ),
    ("of over 100 µs with nothing launched", "Move what the CPU does in those gaps to the GPU or to another thread."),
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

/// Sorts a slice's gaps into those within frames and those between them. Without frames, a long gap may be a wait for
/// input.
fn sort_gaps(slice: &mut TimeSlice, of: Option<&Loop>) {
    let indexes = of.map_or(0..0, |of| of.indexes_within(&(slice.start_ns..=slice.end_ns)));
    let frames = of.map_or(&[][..], |of| &of.frames[indexes.start.saturating_sub(1)..indexes.end]);
    let (gaps, mut between) = (&mut slice.gaps, Gaps::default());
    let waits_ns = frames.windows(2).map(|pair: &[FrameRecord]| pair[1].start_ns - pair[0].end_ns);
    for wait_ns in waits_ns.filter(|wait_ns| (LAUNCH_GAP_NS..=PAUSE_NS).contains(wait_ns)) {
        let sorts = match wait_ns {
            INPUT_GAP_NS.. => [TimeSlice::LONG_SYNCHRONISING, TimeSlice::LONG_STALLING],
            _ => [TimeSlice::SYNCHRONISING, TimeSlice::STALLING],
        };
        // A range can begin before its first kernel, so the GPU's gap may be longer than the wait, but not shorter.
        let sort = if gaps[sorts[0]].total_ns >= wait_ns { sorts[0] } else { sorts[1] };
        let taken_ns = wait_ns.min(gaps[sort].total_ns);
        gaps[sort] = Gaps { count: gaps[sort].count.saturating_sub(1), total_ns: gaps[sort].total_ns - taken_ns };
        between = Gaps { count: between.count + 1, total_ns: between.total_ns + taken_ns };
    }
    for (long, short) in
        [(TimeSlice::LONG_SYNCHRONISING, TimeSlice::SYNCHRONISING), (TimeSlice::LONG_STALLING, TimeSlice::STALLING)]
    {
        let long = std::mem::take(&mut gaps[long]);
        if !indexes.is_empty() {
            gaps[short] =
                Gaps { count: gaps[short].count + long.count, total_ns: gaps[short].total_ns + long.total_ns };
        }
    }
    gaps[BETWEEN_FRAMES] = between;
}

/// Whether the beat or the user's deadline says how fast a loop must be.
fn is_held_to_time(evidence: &Evidence, of: &Loop) -> bool {
    of.has_beat() || evidence.deadline_ns.is_some()
}

/// Whether a loop's idle time in a span needs no explaining: it starts up or is on time.
fn is_accounted_for(evidence: &Evidence, of: &Loop, span_ns: &RangeInclusive<i64>) -> bool {
    let indexes = of.indexes_within(span_ns);
    let later = &of.delays[of.delays.partition_point(|delay| delay.frame < indexes.start)..];
    let slow = later.iter().take_while(|delay| delay.frame < indexes.end).filter(|delay| delay.kind == DelayKind::Slow);
    let is_on_time = is_held_to_time(evidence, of) && slow.count() * FRAMES_PER_SLOW_ONE <= indexes.len();
    is_on_time || *span_ns.start() < of.steady()[0].start_ns && of.startup > 0
}

fn of_program(evidence: &Evidence, program: &TracedProgram) -> Option<Finding> {
    let (cpu_load, mut starved_loop) = (evidence.process_of(program).map(|process| &process.load_permille), None);
    let (mut starved, mut starved_ns, mut all_ns) = (None::<TimeSlice>, 0_i64, 0_i64);
    for slice in
        program.loop_detector.slices().iter().filter(|slice| slice.kernels > 0 && slice.start_ns < slice.end_ns)
    {
        let (span_ns, mut slice) = (slice.start_ns..=slice.end_ns, TimeSlice { heaviest: Vec::new(), ..*slice });
        all_ns = all_ns.saturating_add(slice.end_ns - slice.start_ns);
        // A load reading covers the second before it.
        let load = cpu_load.and_then(|load| load.value_at(slice.end_ns + SECOND_NS / 2));
        let of = evidence.loops_of(program).find(|of| !of.indexes_within(&span_ns).is_empty());
        // Beside a program's loops, other work is its loading and its other phases.
        let has_loops = evidence.loops_of(program).next().is_some();
        if of.map_or(has_loops, |of| is_accounted_for(evidence, of, &span_ns)) {
            continue;
        }
        sort_gaps(&mut slice, of);
        if load < Some(WORKING_PERMILLE) {
            slice.gaps[BETWEEN_FRAMES] = Gaps::default();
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
            starved_loop = starved_loop.or(of);
            starved_ns = starved_ns.saturating_add(slice.end_ns - slice.start_ns);
            starved.get_or_insert_with(|| TimeSlice { start_ns: slice.start_ns, ..TimeSlice::default() }).join(&slice);
        }
    }
    let is_lasting = starved_ns >= LEAST_NS.max(all_ns / 3).min(SURELY_LONG_NS);
    let starved = starved.filter(|_| is_lasting)?;
    let most = starved.gaps.iter().max_by_key(|gaps| gaps.total_ns)?;
    let has_brief_gaps = most.total_ns < INPUT_GAP_NS.saturating_mul(most.count as i64);
    let is_no_fault = has_brief_gaps || starved_loop.is_some_and(|of| of.serves_requests);
    let kind = if is_no_fault && !starved_loop.is_some_and(|of| is_held_to_time(evidence, of)) {
        LAUNCH_BOUND
    } else {
        GPU_STARVED
    };
    Some(Finding {
        kind,
        loop_number: starved_loop.map(|of| of.number),
        ..finding(program, &starved, starved_ns, starved_loop)
    })
}

fn finding(program: &TracedProgram, starved: &TimeSlice, starved_ns: i64, of: Option<&Loop>) -> Finding {
    let mut sorts: Vec<_> = starved.gaps.iter().zip(SORTS).filter(|(gaps, _)| gaps.total_ns > 0).collect();
    sorts.sort_by_key(|(gaps, _)| std::cmp::Reverse(gaps.total_ns));
    let words = sorts.iter().map(|(gaps, (place, _))| {
        let (share, mean) =
            (percent(gaps.total_ns as f64, idle_ns(starved)), time(gaps.total_ns / gaps.count.max(1) as i64));
        format!("{share:.0}% of it in {} gaps {place}, {mean} on average", grouped(gaps.count))
    });
    let words: Vec<_> = words.collect();
    let tiny_percent = percent(starved.tiny_kernels as f64, starved.kernels as f64);
    let tiny =
        format!("{tiny_percent:.0}% of {} kernels ran for under {}", grouped(starved.kernels), time(TINY_KERNEL_NS));
    let is_within = starved.gaps[BETWEEN_FRAMES].count == 0 && of.is_some();
    let summary = format!(
        "For {}, the GPU was idle {:.0}% of the time {} {}: {}{}.",
        length(starved_ns),
        idle_percent(starved),
        if is_within { "within the frames of" } else { "that it worked for" },
        program.label,
        words[0],
        if tiny_percent >= 50.0 { format!(", and {tiny}") } else { String::new() }
    );
    let advice = match sorts[0].1 {
        sort if sort == SORTS[0] && of.is_some_and(|of| of.source == "graph") => {
            "Fuse kernels (TensorRT, torch.compile), or use a larger batch.".to_owned()
        }
        sort if sort == SORTS[2] => format!("{} {}", sort.1, program.how_to_see_cpu_side()),
        (_, advice) => advice.to_owned(),
    };
    let headline = format!("The GPU waited for {} {:.0}% of the time", program.label, idle_percent(starved));
    let finding = Finding::new(GPU_STARVED, starved.start_ns..=starved.end_ns, summary, advice).headed(headline);
    words
        .into_iter()
        .fold(finding, |finding, words| finding.with_fact("Idle time", words))
        .about(program.pid, &program.name)
        .with_fact("Launches", tiny)
        .with_figure("idle_percent", idle_percent(starved))
        .with_figure("tiny_kernels_percent", tiny_percent)
}
