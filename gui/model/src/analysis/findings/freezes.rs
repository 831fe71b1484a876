//! Reports each time that a loop stood still for a second or more.

use std::cmp::Reverse;

use tegralens_common::text::{grouped, length};

use super::finding::{Finding, FindingKind, MAX_OF_A_KIND, Severity, Subject};
use super::frame_differences::{details_of, gap_place};
use super::wording::time;
use crate::analysis::cpu::CauseFinder;
use crate::analysis::evidence::Evidence;
use crate::analysis::loops::{Delay, DelayKind, Loop};

pub(crate) const FREEZE: FindingKind =
    FindingKind { name: "freeze", title: "A loop froze", severity: Severity::Warning, subject: Subject::Kernels };

/// Finds the freezes, the longest first.
pub(super) fn find(evidence: &Evidence) -> Vec<Finding> {
    let delays = evidence.loops.iter().flat_map(|of| of.delays.iter().map(move |delay| (of, delay)));
    let mut freezes: Vec<_> = delays.filter(|(_, delay)| delay.is_freeze()).collect();
    freezes.sort_by_key(|(_, delay)| Reverse(delay.excess_ns()));
    freezes
        .into_iter()
        .enumerate()
        .map(|(rank, (of, delay))| finding(evidence, of, delay, rank < MAX_OF_A_KIND))
        .collect()
}

/// Only the findings that will be listed are worth a look at the samples.
fn finding(evidence: &Evidence, of: &Loop, delay: &Delay, is_listed: bool) -> Finding {
    const INPUT_ADVICE: &str = "Look at where its frames come from: the camera, its driver or the network, and at what its thread waited for then.";

    let (program, number) = (evidence.program_of(of), of.frame_number(delay.frame));
    let silence_ns = if delay.is_wait { delay.time_ns.own } else { delay.excess_ns() };
    let busy_ns = of.frames[delay.frame].busy_ns as i64;
    let (place, advice) = match delay.kind {
        DelayKind::FinalFreeze => {
            (format!("from frame {} to the end of the data, while the program lived", grouped(number)), INPUT_ADVICE)
        }
        _ if delay.is_wait => (format!("between frames {} and {}", grouped(number - 1), grouped(number)), INPUT_ADVICE),
        _ if busy_ns > silence_ns / 2 => (
            format!("within frame {}, whose kernels ran for {}", grouped(number), time(busy_ns)),
            "Select the frame in the window to see which kernel ran so long, and whether another process had the GPU.",
        ),
        _ => {
            let gap = details_of(program, of, delay).map(|details| gap_place(evidence, details.gap));
            (
                format!("within frame {}{}", grouped(number), gap.unwrap_or_default()),
                "Look at what its thread waited for there: a lock, I/O or another process. It gave the GPU nothing to do.",
            )
        }
    };
    let has_beat = of.has_beat();
    let dropped = if has_beat { format!(", and dropped {} frames", grouped(delay.dropped)) } else { String::new() };
    let mut summary = format!("{} stood still for {} {place}{dropped}.", of.label, length(silence_ns));
    let has_idled = delay.is_wait || busy_ns <= silence_ns / 2;
    let verdict = CauseFinder::new(evidence, of).filter(|_| is_listed && has_idled).map(|mut it| it.explain(delay));
    summary.extend(verdict.iter().flat_map(|it| &it.cause).map(|cause| format!(" Its thread was {}.", cause.doing())));
    let others = evidence.loops.iter().filter(|other| !std::ptr::eq(other.as_ref(), of));
    let running =
        others.filter(|other| other.indexes_within(&delay.span_ns).len() > 2).map(|other| other.label.clone());
    Finding::new(FREEZE, delay.span_ns.clone(), summary, advice)
        .headed(format!("{} stood still for {}", of.label, length(silence_ns)))
        .about_loop(program, of)
        .with_cpu(verdict)
        .with_fact("Usual interval", time(of.usual.interval_ns))
        .with_fact("Still running", Some(running.take(4).collect::<Vec<_>>().join("; ")).filter(|it| !it.is_empty()))
        .with_figure("frame_number", number as f64)
        .with_figure("duration_ns", silence_ns as f64)
        .with_figure("dropped_count", has_beat.then_some(delay.dropped as f64))
}
