//! Counts frames, drops and tokens from one analysis to the next, for `/metrics`.

use std::collections::BTreeMap;

use tegralens_common::text::cut;
use tegralens_link::{LoopFigures, ModelFigures};
use tegralens_model::analysis::Analysis;
use tegralens_model::store::Store;

use super::causes::SETTLING_NS;

/// Prometheus gets the busiest ones.
const MAX_LOOPS: usize = 32;
const MAX_MODELS: usize = 8;

pub(super) const MAX_NAME_BYTES: usize = 64;

/// A model's rate is that of its requests in this much of the past.
const RATE_NS: i64 = 10_000_000_000;

#[derive(Default)]
pub(super) struct Tallies {
    /// The loops by their pid and their identity.
    pub(super) loops: BTreeMap<(u32, String), LoopFigures>,
    pub(super) models: BTreeMap<u32, ModelFigures>,
    counted_until_ns: Option<i64>,
}

impl Tallies {
    pub(super) fn update(&mut self, store: &Store, analysis: &Analysis) {
        let now_ns = *analysis.span_ns().end();
        let from_ns = self.counted_until_ns.replace(now_ns - SETTLING_NS).map_or(i64::MIN, |until_ns| until_ns + 1);
        // What is new here was not found in earlier analyses, so all of its past counts.
        let uncounted_ns = |is_known: bool| if is_known { from_ns } else { i64::MIN }..=now_ns - SETTLING_NS;
        let program_of = |index: usize| {
            let program = store.activity().programs().get(index).filter(|program| program.is_running)?;
            Some((cut(&program.status.program, MAX_NAME_BYTES).to_owned(), program.pid?))
        };

        let earlier = std::mem::take(&mut self.loops);
        for pace in analysis.paces().into_iter().take(MAX_LOOPS) {
            let Some((program, pid)) = program_of(pace.of.program) else { continue };
            let mut key = (pid, pace.of.identity());
            while self.loops.contains_key(&key) {
                key.1.push('+');
            }
            let known = earlier.get(&key);
            let (frames, dropped) = pace.of.count_within(&uncounted_ns(known.is_some()));
            let figures = LoopFigures {
                program,
                pid,
                number: pace.of.number as u32,
                rate_hz: pace.rate_hz,
                beat_hz: pace.statistics.map_or(known.and_then(|it| it.beat_hz), |it| it.beat_hz),
                time_p99_ns: pace.statistics.map(|it| it.p99_ns),
                frames: known.map_or(0, |it| it.frames) + frames,
                dropped: known.and_then(|it| it.dropped).into_iter().chain(dropped).reduce(u64::saturating_add),
            };
            self.loops.insert(key, figures);
        }

        // A model that has been idle for long has no requests left in memory, and keeps its count.
        let programs = store.activity().programs();
        self.models.retain(|pid, _| programs.iter().any(|program| program.is_running && program.pid == Some(*pid)));
        self.models.values_mut().for_each(|model| model.steps_per_s = None);
        let recent = (!analysis.requests().is_empty()).then(|| analysis.measure(&(now_ns - RATE_NS..=now_ns)).requests);
        for requests in analysis.requests() {
            let Some((program, pid)) = program_of(requests.program) else { continue };
            let steps = requests.steps_within(&uncounted_ns(self.models.contains_key(&pid)));
            if self.models.len() < MAX_MODELS || self.models.contains_key(&pid) {
                let model = self.models.entry(pid).or_insert(ModelFigures { program, pid, ..ModelFigures::default() });
                model.steps += steps;
                model.counts_tokens = requests.all.iter().all(|request| request.counts_tokens);
                model.steps_per_s =
                    recent.iter().flatten().find(|it| it.of.program == requests.program).map(|it| it.steps_per_s);
            }
        }
    }
}
