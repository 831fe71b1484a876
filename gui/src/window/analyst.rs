//! Keeps a session's findings, frames and energy up to date on other threads.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tegralens_model::{Analysis, Evidence, Measures};

use super::worker::Worker;
use crate::session::{Shared, State};

/// How often live data is looked at, unless that would take more than a tenth of a core.
pub(super) const PERIOD: Duration = Duration::from_secs(1);
const RESTS_PER_WORK: u32 = 10;

/// The store's executions, its newest moment and its events.
type Revision = (u64, Option<i64>, usize);

#[derive(Default)]
pub(super) struct Analyst {
    whole: Worker<Revision, (Arc<Analysis>, Duration)>,
    selection: Worker<(RangeInclusive<i64>, Revision), Measures>,
    asked: Option<(Revision, Instant)>,
}

impl Analyst {
    /// Call it each frame.
    pub(super) fn update(&mut self, context: &egui::Context, shared: &Shared, span_ns: Option<&RangeInclusive<i64>>) {
        let store = &shared.store;
        if shared.state == State::Loading || store.span_ns().is_none() {
            return;
        }
        let rest = self.whole.latest().map_or(PERIOD, |(_, (_, taken))| PERIOD.max(*taken * RESTS_PER_WORK));
        let is_moving = matches!(shared.state, State::Live | State::Replaying);
        self.asked.take_if(|(_, asked)| !is_moving || asked.elapsed() >= rest);
        let (revision, _) = *self.asked.get_or_insert_with(|| {
            let newest_ns = store.span_ns().map(|span_ns| *span_ns.end());
            ((store.activity().revision, newest_ns, store.events().all().len()), Instant::now())
        });
        self.whole.ask(context, revision, || {
            let (evidence, started) = (Evidence::of(store), Instant::now());
            move || (Arc::new(Analysis::of(evidence)), started.elapsed())
        });
        let Some((span_ns, (revision, (analysis, _)))) = span_ns.zip(self.whole.latest()) else {
            return self.selection = Worker::default();
        };
        self.selection.ask(context, (span_ns.clone(), *revision), || {
            let (analysis, span_ns) = (Arc::clone(analysis), span_ns.clone());
            move || analysis.measure(&span_ns)
        });
    }

    pub(super) fn analysis(&self) -> Option<&Arc<Analysis>> {
        self.whole.latest().map(|(_, (analysis, _))| analysis)
    }

    /// Of the selection, or of the one before it while that is being measured. Without one, of all.
    pub(super) fn measures(&self, has_selection: bool) -> Option<&Measures> {
        match has_selection {
            true => self.selection.latest().map(|(_, measures)| measures),
            false => self.analysis().map(|analysis| &analysis.whole),
        }
    }

    pub(super) fn is_working(&self) -> bool {
        self.whole.is_running() || self.selection.is_running()
    }
}
