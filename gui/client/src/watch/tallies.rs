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
    /// The name of each running program, and what tells it from others of that name. Pids would make ever new series.
    programs: BTreeMap<u32, (String, u32)>,
    counted_until_ns: Option<i64>,
}

impl Tallies {
    fn name_programs(&mut self, store: &Store) {
        let running = || store.activity().programs().iter().filter(|program| program.is_running);
        self.programs.retain(|pid, _| running().any(|program| program.pid == Some(*pid)));
        for (pid, program) in running().filter_map(|program| Some((program.pid?, program))) {
            let name = cut(&program.status.program, MAX_NAME_BYTES).to_owned();
            let is_free = |copy: &u32| self.programs.values().all(|known| (&known.0, &known.1) != (&name, copy));
            let copy = (0..).find(is_free).unwrap_or(0);
            self.programs.entry(pid).or_insert((name, copy));
        }
    }

    pub(super) fn update(&mut self, store: &Store, analysis: &Analysis) {
        let now_ns = *analysis.span_ns().end();
        let from_ns = self.counted_until_ns.replace(now_ns - SETTLING_NS).map_or(i64::MIN, |until_ns| until_ns + 1);
        // What is new here was not found in earlier analyses, so all of its past counts.
        let uncounted_ns = |is_known: bool| if is_known { from_ns } else { i64::MIN }..=now_ns - SETTLING_NS;
        self.name_programs(store);
        let program_of = |index: usize| {
            let pid = store.activity().programs().get(index).filter(|program| program.is_running)?.pid?;
            Some((pid, self.programs.get(&pid)?.clone()))
        };

        let earlier = std::mem::take(&mut self.loops);
        for pace in analysis.paces().into_iter().take(MAX_LOOPS) {
            let Some((pid, (program, copy))) = program_of(pace.of.program) else { continue };
            let mut key = (pid, pace.of.identity());
            while self.loops.contains_key(&key) {
                key.1.push('+');
            }
            let known = earlier.get(&key);
            // A loop keeps its series when another one grows busier, and so takes its number in the report.
            let is_free =
                |number: &u32| earlier.iter().chain(&self.loops).all(|(key, it)| (key.0, it.number) != (pid, *number));
            let number = known.map(|it| it.number).or_else(|| (pace.of.number as u32..).find(is_free)).unwrap_or(0);
            let (frames, dropped) = pace.of.count_within(&uncounted_ns(known.is_some()));
            let figures = LoopFigures {
                program,
                copy,
                number,
                rate_hz: pace.rate_hz,
                beat_hz: pace.statistics.map_or(known.and_then(|it| it.beat_hz), |it| it.beat_hz),
                time_p99_ns: pace.statistics.map(|it| it.p99_ns),
                frames: known.map_or(0, |it| it.frames) + frames,
                dropped: known.and_then(|it| it.dropped).into_iter().chain(dropped).reduce(u64::saturating_add),
            };
            self.loops.insert(key, figures);
        }

        // A model that has been idle for long has no requests left in memory, and keeps its count.
        self.models.retain(|pid, _| self.programs.contains_key(pid));
        self.models.values_mut().for_each(|model| model.steps_per_s = None);
        let recent = (!analysis.requests().is_empty()).then(|| analysis.measure(&(now_ns - RATE_NS..=now_ns)).requests);
        for requests in analysis.requests() {
            let Some((pid, (program, copy))) = program_of(requests.program) else { continue };
            let steps = requests.steps_within(&uncounted_ns(self.models.contains_key(&pid)));
            if self.models.len() < MAX_MODELS || self.models.contains_key(&pid) {
                let model = self.models.entry(pid).or_insert(ModelFigures { program, copy, ..ModelFigures::default() });
                model.steps += steps;
                model.counts_tokens = requests.all.iter().all(|request| request.counts_tokens);
                model.steps_per_s =
                    recent.iter().flatten().find(|it| it.of.program == requests.program).map(|it| it.steps_per_s);
            }
        }
    }
}
