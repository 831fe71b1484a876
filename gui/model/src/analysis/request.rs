//! The requests that a language model has answered.

use std::ops::RangeInclusive;

use tegralens_protocol::metric;

use crate::index::Series;
use crate::store::loops::{Cues, FrameRecord, StepRecord};

/// The plotted rate is a mean over about this long.
const RATE_PERIOD_NS: i64 = 250_000_000;

/// A token's number takes four bytes in Edge-LLM, vLLM and MLC.
const TOKEN_BYTES: u32 = 4;

/// One prompt and its answer. Requests that a server answers together are one.
#[derive(Clone, Debug)]
pub struct Request {
    /// Its number within its program, counted from 1.
    pub number: usize,
    /// From its first work on the GPU to its last token.
    pub span_ns: RangeInclusive<i64>,
    /// When its first step ended.
    pub first_end_ns: i64,
    /// How long the GPU worked for the prefill, or `None` if the request began before the trace did.
    pub prefill_gpu_ns: Option<i64>,
    /// How long the GPU worked after the first token.
    pub decode_gpu_ns: i64,
    /// Whether each step is known to have made one token.
    pub counts_tokens: bool,
    pub(crate) stream: u32,
    /// Its steps as the frames of a loop. There are at least two.
    pub(crate) frames: Vec<FrameRecord>,
}

impl Request {
    /// There are at least two steps.
    pub(super) fn of(steps: &[StepRecord], has_prefill: bool) -> Self {
        let (first, later) = (&steps[0], &steps[1..]);
        let has_one_output = |step: &StepRecord| step.has_one_output || step.output_bytes == TOKEN_BYTES;
        // The last step's copy may still be on its way.
        let judged = &later[..(later.len() - 1).max(1)];
        let frame = |&StepRecord { start_ns, end_ns, busy_ns, follows_hole, .. }: &StepRecord| {
            let flags = if follows_hole { FrameRecord::FOLLOWS_HOLE } else { 0 };
            FrameRecord { start_ns, end_ns: end_ns.max(start_ns), busy_ns, flags, ..FrameRecord::default() }
        };
        Self {
            number: 0,
            span_ns: first.start_ns..=later[later.len() - 1].end_ns,
            first_end_ns: first.end_ns,
            prefill_gpu_ns: has_prefill.then_some((first.busy_ns as i64).min(first.end_ns - first.start_ns).max(0)),
            decode_gpu_ns: later.iter().map(|step| f64::from(step.busy_ns)).sum::<f64>() as i64,
            counts_tokens: judged.iter().all(|step| has_one_output(step) && !step.cues.has(Cues::SPECULATION)),
            stream: first.stream,
            frames: steps.iter().map(frame).collect(),
        }
    }

    /// The time from each step's end to that of the next.
    pub(crate) fn intervals_ns(&self) -> impl Iterator<Item = i64> {
        self.frames.windows(2).map(|pair| (pair[1].end_ns - pair[0].end_ns).max(0))
    }

    /// How many times the model ran, with the prefill.
    pub fn steps(&self) -> u64 {
        self.frames.len() as u64
    }

    /// The time from its first work on the GPU to its first token.
    pub fn first_token_ns(&self) -> Option<i64> {
        self.prefill_gpu_ns.map(|_| self.first_end_ns - self.span_ns.start())
    }

    /// From its first token to its last.
    pub fn decode_ns(&self) -> RangeInclusive<i64> {
        self.first_end_ns..=*self.span_ns.end()
    }

    /// The length of that span.
    pub fn decode_time_ns(&self) -> i64 {
        self.span_ns.end() - self.first_end_ns
    }

    /// The rate of its steps after the first.
    pub fn steps_per_s(&self) -> f64 {
        1e9 * (self.frames.len() - 1) as f64 / self.decode_time_ns().max(1) as f64
    }

    /// What its steps are called.
    pub fn noun(&self) -> &'static str {
        noun(self.counts_tokens)
    }
}

pub(super) fn noun(counts_tokens: bool) -> &'static str {
    if counts_tokens { "token" } else { "step" }
}

/// One program's requests.
#[derive(Debug)]
pub struct Requests {
    /// An index into [`Activity::programs`](crate::store::Activity::programs).
    pub program: usize,
    /// The program's label, safe to print.
    pub label: String,
    /// There is at least one, and they are in order of start.
    pub all: Vec<Request>,
    /// The steps a second while it decodes. It has no value between requests.
    pub rate: Series,
}

impl Requests {
    /// Numbers the requests. Returns `None` if there are none.
    pub(super) fn new(program: usize, label: &str, mut all: Vec<Request>) -> Option<Self> {
        all.sort_by_key(|request| *request.span_ns.start());
        all.iter_mut().zip(1..).for_each(|(request, number)| request.number = number);
        (!all.is_empty()).then(|| Self { program, label: label.to_owned(), rate: rate(&all), all })
    }

    /// What its steps are called.
    pub fn noun(&self) -> &'static str {
        noun(self.all.iter().all(|request| request.counts_tokens))
    }

    /// Returns the requests that lie in a span wholly or in part.
    pub fn touching<'a>(&'a self, span_ns: &RangeInclusive<i64>) -> impl Iterator<Item = &'a Request> + use<'a> {
        let (from_ns, begun) = (*span_ns.start(), self.all.partition_point(|it| it.span_ns.start() <= span_ns.end()));
        self.all[..begun].iter().filter(move |request| *request.span_ns.end() >= from_ns)
    }

    /// Returns the requests that are being answered at a moment. Those on several streams may overlap.
    pub(super) fn holding(&self, time_ns: i64) -> impl Iterator<Item = &Request> {
        const MAX_OVERLAPPING: usize = 16;

        let begun = &self.all[..self.all.partition_point(|request| *request.span_ns.start() <= time_ns)];
        begun.iter().rev().take(MAX_OVERLAPPING).filter(move |request| request.span_ns.contains(&time_ns))
    }
}

/// Plots the rate of decoding. Of requests that overlap, the earlier one is shown.
fn rate(requests: &[Request]) -> Series {
    let (mut series, mut drawn_ns) = (Series::new("rate".to_owned(), metric::PER_SECOND.to_owned()), i64::MIN);
    for request in requests {
        let (mut from_ns, mut now_ns, mut steps) = (request.first_end_ns, request.first_end_ns, 0.0);
        for interval_ns in request.intervals_ns() {
            (now_ns, steps) = (now_ns + interval_ns, steps + 1.0);
            let left_ns = request.span_ns.end() - now_ns;
            if left_ns <= 0 || now_ns - from_ns >= RATE_PERIOD_NS && left_ns >= RATE_PERIOD_NS / 2 {
                for time_ns in [from_ns + 1, now_ns].into_iter().filter(|_| drawn_ns <= from_ns && from_ns < now_ns) {
                    series.push(time_ns, 1e9 * steps / (now_ns - from_ns).max(1) as f64);
                }
                (drawn_ns, from_ns, steps) = (drawn_ns.max(now_ns), now_ns, 0.0);
            }
        }
        series.interrupt();
    }
    series
}
