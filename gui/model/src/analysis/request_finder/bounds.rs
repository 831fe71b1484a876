//! Tells which of a stream's steps are a language model's, and where each request begins.
//!
//! A request is a prefill and the decode steps after it. It takes positive evidence: a camera also repeats a model and
//! copies a few bytes to the host.

use std::ops::Range;

use crate::store::loops::{Cues, PAUSE_NS, StepRecord, median};

/// A decode step's input is a token and its position for each of a few sequences.
const MAX_TOKEN_INPUT_BYTES: u32 = 64;

/// A server's step also takes tables of its cache, and gives a token for each of many sequences.
const MAX_SERVER_BYTES: u32 = 4096;

/// llama.cpp reads a prompt that it has cached as one token, so there only a rest tells of the next request.
const GGML_PAUSE_NS: i64 = PAUSE_NS / 4;

/// vLLM's prefill is at least this many graphs.
const PIECEWISE_GRAPHS: u8 = 4;

/// The steps of one request, as indexes into its stream's.
pub(super) struct Bounds {
    pub(super) steps: Range<usize>,
    /// Whether the first is its prefill. If not, it began before the trace did.
    pub(super) has_prefill: bool,
}

/// What a stream's steps show as a whole.
struct Traits {
    is_ggml: bool,
    /// Whether a runtime's own kernels or ranges are among them.
    is_runtime: bool,
    /// Whether each step reads all earlier tokens again, and so is unlike the one before.
    lacks_cache: bool,
}

impl Traits {
    fn of(steps: &[StepRecord]) -> Self {
        let runtime = Cues::KV_CACHE.and(Cues::NAMED_DECODE).and(Cues::NAMED_RUNTIME).and(Cues::SPECULATION);
        let is_ggml = |it: &StepRecord| it.cues.has(Cues::GGML_VECTOR) && it.picks() && !it.cues.has(Cues::CONVOLUTION);
        let grows = |pair: &&[StepRecord]| {
            let (before, step) = (&pair[0], &pair[1]);
            before.lookup_rows > 0 && step.lookup_rows.wrapping_sub(before.lookup_rows) == 1 && step.picks()
        };
        Self {
            is_ggml: steps.iter().any(is_ggml),
            is_runtime: steps.iter().any(|step| step.cues.has(runtime)),
            lacks_cache: steps.windows(2).filter(grows).count() * 3 > steps.len().max(9),
        }
    }

    /// Whether a step can be one of decoding, whatever its neighbours are.
    fn may_decode(&self, step: &StepRecord) -> bool {
        let is_other_work = step.cues.has(Cues::CONVOLUTION.and(Cues::TRAINING).and(Cues::NAMED_PREFILL));
        let is_small = step.input_bytes.max(step.output_bytes) <= MAX_SERVER_BYTES;
        let looks_up = step.cues.has(Cues::LOOKUP_OF_FEW) && step.input_bytes <= MAX_TOKEN_INPUT_BYTES
            || step.cues.has(Cues::LOOKUP) && self.lacks_cache;
        step.cues.has(Cues::NAMED_DECODE)
            || !is_other_work
                && (self.is_ggml && step.picks()
                    || looks_up && step.picks()
                    || (self.is_runtime || step.graph_launches > 0) && is_small)
    }

    /// Whether the step at an index reads a prompt.
    fn is_prefill(&self, steps: &[StepRecord], index: usize) -> bool {
        let (step, next) = (&steps[index], steps.get(index + 1).filter(|next| !next.follows_hole));
        let before = steps[..index].last().filter(|_| !step.follows_hole);
        if step.cues.has(Cues::NAMED_DECODE) || !self.may_decode(step) {
            return !step.cues.has(Cues::NAMED_DECODE);
        }
        let rest_ns = before.map_or(0, |before| step.start_ns - before.end_ns);
        let pause_ns =
            if self.is_ggml { GGML_PAUSE_NS } else { PAUSE_NS }.max((step.end_ns - step.start_ns).saturating_mul(4));
        let is_smaller = |other: &StepRecord| other.input_bytes < step.input_bytes / 3 * 2;
        // A server's input is larger in any step that adds a block to its cache.
        let has_prompt = next.or(before).is_some_and(is_smaller)
            && before.is_none_or(|before| is_smaller(before) || before.is_new() && rest_ns > GGML_PAUSE_NS)
            && (self.lacks_cache || step.is_new());
        // llama.cpp runs a step without its graph whenever its cache has grown, so there a new shape says nothing.
        let stands_out =
            step.is_new() && !self.is_ggml && !self.lacks_cache && next.is_some_and(|next| is_unlike_next(step, next));
        has_prompt || stands_out || rest_ns >= pause_ns
    }

    /// Whether a request alone shows that it is a language model's.
    fn is_sure(&self, steps: &[StepRecord]) -> bool {
        let (first, last) = (&steps[0], &steps[steps.len() - 1]);
        let reads_text =
            |step: &StepRecord| step.cues.has(Cues::LOOKUP) && step.cues.has(Cues::ATTENTION) && step.picks();
        let is_piecewise = first.graph_launches >= PIECEWISE_GRAPHS && last.graph_launches == 1 && last.picks();
        self.is_ggml
            || self.is_runtime
            || steps.len() > 3 && (reads_text(last) || is_piecewise)
            || steps.len() > 3 && reads_text(first) && last.cues.has(Cues::WHOLE_GRAPH)
    }
}

/// Whether a step with new kernels is a prefill. The first decode step has new kernels too, and so has a step of a batch
/// that has changed its size, but the steps after those repeat them.
fn is_unlike_next(step: &StepRecord, next: &StepRecord) -> bool {
    // A step that is cut short differs from the next as well.
    let is_whole = !step.follows_hole || step.lookup_rows > next.lookup_rows || step.busy_ns > 1.5 * next.busy_ns;
    is_whole && !next.repeats_last
}

/// Whether a request is shaped like a runtime's, though no kernel's name says so: other work, and then without a rest a
/// graph and a choice for each step.
fn is_likely(steps: &[StepRecord]) -> bool {
    let (first, later) = (&steps[0], &steps[1..]);
    let rest_ns = median(steps.windows(2).map(|pair| pair[1].start_ns - pair[0].end_ns));
    !first.cues.has(Cues::CONVOLUTION)
        && first.is_new()
        && later.len() > 3
        && later.iter().all(|step| step.graph_launches > 0 && step.cues.has(Cues::CHOICE))
        && rest_ns < median(later.iter().map(|step| step.end_ns - step.start_ns))
}

/// Finds the requests among one stream's steps.
pub(super) fn find(steps: &[StepRecord]) -> Vec<Bounds> {
    let (traits, mut all) = (Traits::of(steps), Vec::<Bounds>::new());
    for (index, step) in steps.iter().enumerate() {
        let has_prefill = traits.is_prefill(steps, index);
        match all.last_mut().filter(|_| !has_prefill && !step.follows_hole) {
            Some(open) => open.steps.end = index + 1,
            None => all.push(Bounds { steps: index..index + 1, has_prefill: has_prefill || !step.follows_hole }),
        }
    }
    // A prefill alone is a warm-up, a text that was scored, or another model's work.
    all.retain(|bounds| bounds.steps.len() > 1);
    let of = |bounds: &Bounds| &steps[bounds.steps.clone()];
    let is_language_model = all.iter().any(|bounds| traits.is_sure(of(bounds)))
        || all.iter().filter(|bounds| bounds.has_prefill && is_likely(of(bounds))).count() >= 2;
    if is_language_model { all } else { Vec::new() }
}
