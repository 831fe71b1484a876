//! Gives a language model one loop, whose frames are its steps.
//!
//! Its kernels change with each prompt and as its cache grows, so their sequence alone would cut it into pieces.

use super::joining::JoinedParts;
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::loops::{Delay, DelayKind, Loop, sample};
use crate::store::loops::FrameRecord;

/// Joins the loops that are a language model's into one. Returns that one and the others.
pub(super) fn take_loop(
    evidence: &Evidence,
    program: &TracedProgram,
    all: Vec<JoinedParts>,
) -> (Option<JoinedParts>, Vec<JoinedParts>) {
    // Frames that the user has named stay as they are.
    let Some(requests) = evidence.requests_of(program.index).filter(|_| evidence.frame_range.is_none()) else {
        return (None, all);
    };
    let is_models = |joined: &JoinedParts| {
        let streams = || joined.parts.iter().flat_map(|&part| &program.loop_detector.parts()[part].streams);
        let lies_in_request = |frame: &&FrameRecord| {
            let mut holders = requests.holding(frame.start_ns.midpoint(frame.end_ns));
            holders.any(|request| streams().any(|stream| *stream == request.stream))
        };
        2 * sample(&joined.frames).filter(lies_in_request).count() > sample(&joined.frames).len()
    };
    let (own, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_models);
    let mut joined = own.into_iter().reduce(|mut first, more| {
        first.parts.extend(more.parts);
        first
    });
    if let Some(JoinedParts { frames, .. }) = &mut joined {
        *frames = requests.all.iter().flat_map(|request| &request.frames).copied().collect();
        frames.sort_by_key(|frame| frame.start_ns);
    }
    (joined, others)
}

/// Excuses the waits for a request, and the prefills. Only a delay between two tokens can be a fault.
pub(super) fn excuse(evidence: &Evidence, own: &Loop, delays: &mut [Delay]) {
    let Some(requests) = evidence.requests_of(own.program).filter(|_| own.generates_tokens) else { return };
    for delay in delays {
        let (start_ns, end_ns) = (*delay.span_ns.start(), *delay.span_ns.end());
        if !requests.holding(end_ns).any(|request| request.first_end_ns <= start_ns) {
            (delay.kind, delay.dropped) = (DelayKind::Pause, 0);
        }
    }
}
