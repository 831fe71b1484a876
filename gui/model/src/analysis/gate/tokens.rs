//! The figures of a language model's requests in one run.

use super::figures::{
    FIRST_TOKEN_P50, FIRST_TOKEN_WORST, Figure, REQUESTS, Reading, Role, STEP_RATE, TOKEN_ENERGY, TOKEN_GPU_TIME,
    TOKEN_INTERVAL_P50, TOKEN_INTERVAL_P99, TOKEN_RATE, TOKENS,
};
use super::noise::{self, BLOCKS};
use crate::analysis::evidence::TracedProgram;
use crate::analysis::summary::Analysis;
use crate::store::loops::median;

/// With fewer requests, the median time to the first token may be that of the one that warms up.
const MIN_REQUESTS: usize = 3;

/// Returns the figures of a program's requests, or none if it answers none.
pub(super) fn of_requests(analysis: &Analysis, program: &TracedProgram) -> Vec<Reading> {
    let Some(whole) = analysis.whole.requests.iter().find(|it| it.of.program == program.index) else {
        return Vec::new();
    };
    let intervals_ns: Vec<_> = whole.of.all.iter().flat_map(|request| request.intervals_ns()).collect();
    let has_blocks = intervals_ns.len() >= 2 * BLOCKS;
    let blocks = || intervals_ns.chunks_exact((intervals_ns.len() / BLOCKS).max(1)).filter(|_| has_blocks);
    let means: Vec<_> =
        blocks().map(|block| block.iter().map(|&it| it as f64).sum::<f64>() / block.len() as f64).collect();
    let medians: Vec<_> = blocks().filter_map(|block| Some(median(block.iter().copied())? as f64)).collect();
    let among =
        |figure: Figure, value: f64, blocks: &[f64]| figure.read(Some(value), noise::of_blocks(value, blocks.to_vec()));

    let [p50_ns, p99_ns] = whole.interval_ns.map(|it| it as f64);
    let tail = among(TOKEN_INTERVAL_P99, p99_ns, &medians).map(|paced| {
        let (chance_excess, tail_noise) = noise::of_tail(intervals_ns.clone());
        Reading { chance_excess, noise: paced.noise.map(|noise| noise + tail_noise), ..paced }
    });
    // Prompts differ, so the time to the first token strays as much between runs as it does between requests.
    let firsts_ns: Vec<_> = whole.of.all.iter().filter_map(|request| request.first_token_ns()).collect();
    let first = whole.first_token_ns.and_then(|[median_ns, _]| {
        let spread_ns = median(firsts_ns.iter().map(|it| (it - median_ns).abs()))? as f64;
        let role = if firsts_ns.len() >= MIN_REQUESTS { FIRST_TOKEN_P50.role } else { Role::Shown };
        Figure { role, ..FIRST_TOKEN_P50 }
            .read(Some(median_ns as f64), Some(4.0 * spread_ns / (firsts_ns.len() as f64).sqrt()))
    });
    let readings = [
        REQUESTS.read(Some(whole.count as f64), None),
        TOKENS.read(whole.counts_tokens.then_some(whole.steps as f64), None),
        among(if whole.counts_tokens { TOKEN_RATE } else { STEP_RATE }, whole.steps_per_s, &means),
        first,
        FIRST_TOKEN_WORST.read(whole.first_token_ns.map(|[_, worst_ns]| worst_ns as f64), None),
        among(TOKEN_INTERVAL_P50, p50_ns, &medians),
        tail,
        TOKEN_GPU_TIME.read(Some(whole.gpu_ns), Some(0.0)),
        whole.joules_per_step.filter(|_| whole.counts_tokens).and_then(|joules| among(TOKEN_ENERGY, joules, &means)),
    ];
    readings.into_iter().flatten().collect()
}
