//! Keeps a session's findings, frames and energy up to date on other threads.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tegralens_client::session::{Shared, State};
use tegralens_model::analysis::{Analysis, Evidence, Measures};

use crate::window::scene::worker::Worker;

/// How often live data is analysed, unless that would take more than a tenth of a core.
pub(crate) const PERIOD: Duration = Duration::from_secs(1);

/// The same for a board of which only the tile is shown.
pub(crate) const TILE_PERIOD: Duration = Duration::from_secs(5);

const RESTS_PER_WORK: u32 = 10;

/// What tells that the store has changed: its executions, its newest moment and its events.
type Revision = (u64, Option<i64>, usize);

#[derive(Default)]
pub(crate) struct AnalysisRunner {
    whole: Worker<Revision, (Arc<Analysis>, Duration)>,
    selection: Worker<(RangeInclusive<i64>, Revision), Measures>,
    asked: Option<(Revision, Instant)>,
}

impl AnalysisRunner {
    /// Starts the analyses that are due. The view calls it in each repaint. Live data is analysed once a `period`.
    pub(crate) fn update(
        &mut self,
        context: &egui::Context,
        shared: &Shared,
        span_ns: Option<&RangeInclusive<i64>>,
        period: Duration,
    ) {
        let store = &shared.store;
        if shared.state == State::Loading || store.span_ns().is_none() {
            return;
        }
        let rest = self.whole.latest().map_or(period, |(_, (_, taken))| period.max(*taken * RESTS_PER_WORK));
        let is_moving = shared.state == State::Live;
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

    pub(crate) fn analysis(&self) -> Option<&Arc<Analysis>> {
        self.whole.latest().map(|(_, (analysis, _))| analysis)
    }

    /// Returns the measures of the selection, or of the previous one while that is being measured. Without a selection,
    /// they are of all data.
    pub(crate) fn measures(&self, has_selection: bool) -> Option<&Measures> {
        match has_selection {
            true => self.selection.latest().map(|(_, measures)| measures),
            false => self.analysis().map(|analysis| &analysis.whole),
        }
    }

    pub(crate) fn is_working(&self) -> bool {
        self.whole.is_running() || self.selection.is_running()
    }
}
