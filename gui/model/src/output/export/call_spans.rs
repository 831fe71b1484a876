//! Turns a thread's samples into slices. Samples in a row that have the same outer calls share those calls' slices.

use std::ops::Range;

use tegralens_protocol::{CpuSamples, StackNode, StackSample, Timed};

/// Samples that are this close count as following each other.
const JOINED_PAUSE_NS: u64 = 1_000_000;

/// Returns each call's span on the board's clock. A call comes after those within it. None begins before
/// `since_ns`, where the last batch's calls ended.
pub(super) fn call_spans<'a>(
    batch: &'a CpuSamples,
    samples: &[Timed<StackSample>],
    since_ns: u64,
) -> Vec<(Range<u64>, &'a StackNode)> {
    let (mut spans, mut open, mut until_ns) = (Vec::new(), Vec::<(u64, &StackNode)>::new(), since_ns);
    for sample in samples {
        // Samples stand for the time around them, and so may overlap a little.
        let is_joined = !open.is_empty() && sample.start_ns <= until_ns + JOINED_PAUSE_NS;
        let start_ns = if is_joined { until_ns } else { sample.start_ns.max(until_ns) };
        if sample.end_ns <= start_ns {
            continue;
        }
        let mut calls: Vec<_> = batch.calls(sample.value.stack).collect();
        calls.reverse();
        let is_same =
            |((_, earlier), call): &(&(u64, &StackNode), &&StackNode)| is_joined && earlier.function == call.function;
        let shared = open.iter().zip(&calls).take_while(is_same).count();
        spans.extend(open.drain(shared..).rev().map(|(from_ns, call)| (from_ns..until_ns, call)));
        open.extend(calls[shared..].iter().map(|call| (start_ns, *call)));
        until_ns = sample.end_ns;
    }
    spans.extend(open.into_iter().rev().map(|(from_ns, call)| (from_ns..until_ns, call)));
    spans
}
