//! What some of a program's requests come to together.

use std::sync::Arc;

use tegralens_common::text::{JOULES, duration, grouped, quantity};

use super::Ceiling;
use crate::analysis::energy::EnergyMeter;
use crate::analysis::evidence::Evidence;
use crate::analysis::loops::percentiles;
use crate::analysis::request::{Request, Requests, noun};
use crate::index::series::extend_spans;

/// A step that waits for more than this share of its time is bound by the CPU.
const IDLE_SHARE: f64 = 0.3;

/// The figures of one request or of several.
#[derive(Clone, Debug)]
pub struct RequestSummary {
    /// All of the program's requests.
    pub of: Arc<Requests>,
    /// How many of them this is about.
    pub count: u64,
    /// How many times the model ran for those.
    pub steps: u64,
    /// Whether each step is known to have made one token.
    pub counts_tokens: bool,
    /// The rate of the steps after each request's first.
    pub steps_per_s: f64,
    /// The median and the longest time to the first token, unless no prefill was seen.
    pub first_token_ns: Option<[i64; 2]>,
    /// The p50 and the p99 of the time between two steps.
    pub interval_ns: [i64; 2],
    /// The mean time for which the GPU works in a decode step.
    pub gpu_ns: f64,
    /// The mean time for which it idles in one.
    pub gap_ns: f64,
    /// The whole module's energy during the requests, for each step.
    pub joules_per_step: Option<f64>,
    /// What the memory would allow.
    pub ceiling: Option<Ceiling>,
}

impl RequestSummary {
    /// Returns `None` if no request is `chosen`.
    pub(crate) fn of(
        evidence: &Evidence,
        meter: Option<&EnergyMeter<'_>>,
        of: &Arc<Requests>,
        chosen: &[&Request],
    ) -> Option<Self> {
        let intervals_ns: Vec<_> = chosen.iter().flat_map(|request| request.intervals_ns()).collect();
        let (decode_steps, steps) = (intervals_ns.len() as f64, chosen.iter().map(|request| request.steps()).sum());
        let interval_ns = intervals_ns.iter().map(|&it| it as f64).sum::<f64>() / decode_steps;
        let gpu_ns = (chosen.iter().map(|it| it.decode_gpu_ns as f64).sum::<f64>() / decode_steps).min(interval_ns);
        let program = evidence.programs.iter().find(|program| program.index == of.program)?;
        let decode_spans_ns: Vec<_> = chosen.iter().map(|request| request.decode_ns()).collect();
        let mut spans_ns = Vec::new();
        chosen.iter().for_each(|request| extend_spans(&mut spans_ns, request.span_ns.clone(), 0));
        let firsts_ns = chosen.iter().filter_map(|request| request.first_token_ns()).collect();
        Some(Self {
            of: Arc::clone(of),
            count: chosen.len() as u64,
            steps,
            counts_tokens: chosen.iter().all(|request| request.counts_tokens),
            steps_per_s: 1e9 / interval_ns,
            first_token_ns: percentiles(firsts_ns).map(|[p50_ns, _, worst_ns]| [p50_ns, worst_ns]),
            interval_ns: percentiles(intervals_ns).map(|[p50_ns, p99_ns, _]| [p50_ns, p99_ns])?,
            gpu_ns,
            gap_ns: interval_ns - gpu_ns,
            joules_per_step: meter.and_then(|meter| meter.total_joules(&spans_ns)).map(|joules| joules / steps as f64),
            ceiling: Ceiling::of(evidence, program, &decode_spans_ns, [interval_ns, gpu_ns]),
        })
    }

    /// What its steps are called.
    pub fn noun(&self) -> &'static str {
        noun(self.counts_tokens)
    }

    /// Returns its figures, each with a title.
    pub fn facts(&self) -> Vec<(String, String)> {
        let (noun, time) = (self.noun(), |time_ns: i64| duration(time_ns as f64));
        let first = self.first_token_ns.map(|[median_ns, worst_ns]| match self.count {
            1 => time(median_ns),
            _ => format!("p50 {}, worst {}", time(median_ns), time(worst_ns)),
        });
        let facts = [
            (
                "Output".to_owned(),
                Some(format!("{} {noun}s, at {:.1} a second", grouped(self.steps), self.steps_per_s)),
            ),
            ("First token".to_owned(), first),
            (
                format!("Between {noun}s"),
                Some(format!("p50 {}, p99 {}", time(self.interval_ns[0]), time(self.interval_ns[1]))),
            ),
            (
                format!("Each {noun}"),
                Some(format!("{} on the GPU, {} idle", duration(self.gpu_ns), duration(self.gap_ns))),
            ),
            (format!("Energy per {noun}"), self.joules_per_step.map(|joules| quantity(joules, JOULES))),
        ];
        facts.into_iter().filter_map(|(title, text)| Some((title, text?))).collect()
    }

    /// Returns sentences on why it is not faster, safe to print.
    pub fn notes(&self) -> Vec<String> {
        let (noun, idle_share) = (self.noun(), self.gap_ns / (self.gap_ns + self.gpu_ns));
        let unsure = "A step may hold several tokens, as in a batch or in speculative decoding, so steps are counted.";
        let waits = format!(
            "The GPU waits for the CPU in {:.0}% of a {noun}'s time. Without those gaps it would make {:.1} a second. They are usually the sampling on the CPU, or launches that are in no CUDA graph.",
            100.0 * idle_share,
            1e9 / self.gpu_ns.max(1.0)
        );
        let own = [(!self.counts_tokens).then(|| unsure.to_owned()), (idle_share > IDLE_SHARE).then_some(waits)];
        own.into_iter().flatten().chain(self.ceiling.iter().flat_map(|ceiling| ceiling.sentences.clone())).collect()
    }
}
