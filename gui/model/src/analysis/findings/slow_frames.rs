//! Reports how each of the slowest frames differs from the median frame around it.

use std::ops::RangeInclusive;

use tegralens_common::text::{grouped, quantity};
use tegralens_protocol::metric::{self, HERTZ};

use super::finding::{Finding, FindingKind, Severity, Subject};
use super::wording::{length_ns, listed, percent, time};
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::store::loops::{OwnAndUsual, SlowFrame};

pub(crate) const SLOW_FRAME: FindingKind =
    FindingKind { name: "slow_frame", title: "Slow frame", severity: Severity::Warning, subject: Subject::Kernels };

const CPU_ADVICE: &str = "The program gave the GPU nothing to do, so look at its CPU side: a lock, I/O, garbage collection, a late input. The mode `full` shows its calls and NVTX ranges there.";

/// Finds the slow frames, the slowest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let mut found = Vec::new();
    for program in &evidence.programs {
        let Some(frames) = program.loop_detector.frames() else { continue };
        for frame in frames.slow.iter().filter(|frame| !evidence.has_hole_in(program, &frame.span_ns)) {
            let how_many = format!("{} of {}", grouped(frames.slow_count), grouped(frames.count()));
            found.push((frame.delay.excess_ns(), finding(evidence, program, frame).with_fact("Slow frames", how_many)));
        }
    }
    found.sort_by_key(|(excess_ns, _)| std::cmp::Reverse(*excess_ns));
    found.into_iter().map(|(_, finding)| finding).collect()
}

fn against(time_ns: OwnAndUsual) -> String {
    format!("{} instead of {}", time(time_ns.own), time(time_ns.usual))
}

fn finding(evidence: &Evidence, program: &TracedProgram, frame: &SlowFrame) -> Finding {
    let (excess_ns, time_ns) = (frame.delay.excess_ns(), frame.delay.time_ns);
    let (mut differences, mut advice) = (Vec::new(), CPU_ADVICE);
    let opening = if frame.delay.is_wait {
        differences.push(format!("the gap since the frame before was {}", against(time_ns)));
        format!("began {} late", time(excess_ns))
    } else {
        advice = own_differences(evidence, frame, &mut differences);
        format!("took {}, against {} for the median frame around it", time(time_ns.own), time(time_ns.usual))
    };
    let clocks = [&frame.span_ns, &frame.usual_span_ns].map(|span_ns| evidence.mean(metric::GPU_CLOCK, span_ns));
    let has_longer_kernels = !frame.delay.is_wait && frame.busy_ns.excess() >= excess_ns / 3;
    if let [Some(own), Some(usual)] = clocks
        && has_longer_kernels
        && own < 0.9 * usual
    {
        differences.push(format!("the GPU clock read {} instead of {}", quantity(own, HERTZ), quantity(usual, HERTZ)));
        advice =
            "If the board was not throttled then, its governor lowered the clock; `sudo jetson_clocks` holds it up.";
    }
    if let Some((other, busy_ns)) = competing_program(evidence, program, frame) {
        differences.push(format!("{} had work on the GPU for about {} of it", other.label, time(busy_ns)));
        advice = "Processes take turns on the GPU. Move the other one's work out of this time, or run both in one process on streams of different priority.";
    }
    let differences = listed(differences).unwrap_or_else(|| "no one difference stands out".to_owned());
    let summary = format!("Frame {} of {} {opening}: {differences}.", grouped(frame.number), program.label);
    let gap_ns = if frame.delay.is_wait { time_ns } else { frame.gap.length_ns };
    let if_traced = |text: String| (frame.executions.usual > 0).then_some(text);
    Finding::new(SLOW_FRAME, frame.span_ns.clone(), summary, advice)
        .about(program.pid, &program.name)
        .with_fact("GPU busy", if_traced(against(frame.busy_ns)))
        .with_fact("Longest gap within it", if_traced(against(frame.gap.length_ns)))
        .with_fact(
            "Kernels and copies",
            if_traced(format!("{}, and {} in the median frame", frame.executions.own, frame.executions.usual)),
        )
        .with_fact("GPU clock", clocks[0].map(|hertz| format!("{} at the nearest readings", quantity(hertz, HERTZ))))
        .with_figure("frame_number", frame.number as f64)
        .with_figure("excess_ns", excess_ns as f64)
        .with_figure("gap_ns", (frame.executions.usual > 0).then_some(gap_ns.own as f64))
}

/// Adds each difference that accounts for a third of the excess or more, and returns the advice for the largest.
fn own_differences(evidence: &Evidence, frame: &SlowFrame, differences: &mut Vec<String>) -> &'static str {
    if frame.executions.own == 0 && frame.executions.usual == 0 {
        differences.push("its kernels were not traced".to_owned());
        return "Trace in the mode `kernels` or `full` to see where the time went.";
    }
    let (excess_ns, busy_ns, gap) = (frame.delay.excess_ns(), frame.busy_ns, frame.gap);
    let idle_ns = excess_ns - busy_ns.excess();
    if gap.length_ns.excess() >= excess_ns / 3 {
        let place = match gap.between.map(|totals| Some(evidence.short_name(totals?))) {
            [Some(before), Some(after)] => format!(" between {before} and {after}"),
            [None, Some(after)] => format!(" before its first work, {after}"),
            [Some(before), None] => format!(" after its last work, {before}"),
            [None, None] => String::new(),
        };
        differences.push(format!("a gap of {} on the GPU{place}", time(gap.length_ns.own)));
    } else if idle_ns >= excess_ns / 3 {
        differences.push(format!(
            "the GPU idled {} longer, in gaps of up to {}",
            time(idle_ns),
            time(gap.length_ns.own)
        ));
    }
    if busy_ns.excess() < excess_ns / 3 {
        return CPU_ADVICE;
    }
    let has_more = percent(frame.executions.excess() as f64, frame.executions.usual as f64) >= 10.0;
    let grown = frame.grown.filter(|(_, time_ns)| time_ns.excess() >= busy_ns.excess() / 2);
    let grown =
        grown.map(|(totals, time_ns)| format!(", above all {} with {}", evidence.short_name(totals), against(time_ns)));
    let what = if has_more {
        format!("{} kernels and copies instead of {}, for", frame.executions.own, frame.executions.usual)
    } else {
        "longer kernels,".to_owned()
    };
    differences.push(format!("{what} {}{}", against(busy_ns), grown.unwrap_or_default()));
    match (idle_ns > busy_ns.excess(), has_more) {
        (true, _) => CPU_ADVICE,
        (_, true) => "The frame did more work. Select it to list its kernels, and spread or bound what it adds.",
        _ => {
            "See whether the input was larger. A kernel's time also includes turns of other processes on the GPU, traced or not."
        }
    }
}

/// Returns another program that had notably more on the GPU in this frame than in the median one, and its time there.
fn competing_program<'a>(
    evidence: &'a Evidence,
    program: &TracedProgram,
    frame: &SlowFrame,
) -> Option<(&'a TracedProgram, i64)> {
    let busy = |other: &TracedProgram, span_ns: &RangeInclusive<i64>| {
        if length_ns(span_ns) > 0 { other.busy.percent_between(*span_ns.start(), *span_ns.end()) / 100.0 } else { 0.0 }
    };
    let others = evidence.programs.iter().filter(|other| other.index != program.index && !other.is_sampled);
    let others = others.filter_map(|other| {
        let (own, usual) = (busy(other, &frame.span_ns), busy(other, &frame.usual_span_ns));
        let [busy_ns, more_ns] = [own, own - usual].map(|share| (share * length_ns(&frame.span_ns) as f64) as i64);
        (more_ns >= frame.delay.excess_ns() / 3).then_some((other, busy_ns))
    });
    others.max_by_key(|(_, busy_ns)| *busy_ns)
}
