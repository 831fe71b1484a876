//! What all parts of a session's view share in one repaint: the data, what the user has chosen, and what they ask for.

pub(crate) mod axis;
pub(crate) mod filter;
mod findings;
pub(crate) mod tracing_hints;
pub(crate) mod work_labels;
pub(crate) mod worker;

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_client::incidents::Place;
use tegralens_link::{IncidentFile, Switch};
use tegralens_model::analysis::{Analysis, Finding, Measures, RequestSummary, Requests};
use tegralens_model::clock::{TimeLabels, TimeOfDay};
use tegralens_model::index::{GpuWork, Series};
use tegralens_model::output::Document;
use tegralens_model::store::{Bar, History, Program, SpanStatistics, SpanUsage, Store, Tally, Totals};
use tegralens_protocol::{Usage, metric};

use self::axis::View;
use self::filter::Filter;
use super::drawing::theme::Palette;
use crate::commands::window_arguments::Page;

/// What the inspector is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Picked {
    /// All executions of a name, as an index into the totals.
    Name(usize),
    Bar(Bar),
    Process((u32, String)),
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Focus {
    /// The selection.
    pub(crate) span_ns: Option<RangeInclusive<i64>>,
    pub(crate) picked: Option<Picked>,
    /// The finding that is open, as it was when it was opened.
    pub(crate) finding: Option<Finding>,
    pub(crate) filter: Filter,
    /// Whether the lane of the picked bar is to be scrolled to.
    pub(crate) reveals_bar: bool,
}

impl Focus {
    pub(crate) fn totals(&self) -> Option<usize> {
        match self.picked {
            Some(Picked::Name(totals)) => Some(totals),
            _ => self.bar().map(|bar| bar.totals as usize),
        }
    }

    pub(crate) fn toggle(&mut self, picked: Picked) {
        self.picked = Some(picked).filter(|picked| self.picked.as_ref() != Some(picked));
    }

    pub(crate) fn bar(&self) -> Option<Bar> {
        if let Some(Picked::Bar(bar)) = self.picked { Some(bar) } else { None }
    }
}

/// What cannot be done while the store is locked for drawing.
pub(crate) enum Request {
    Switch(Switch),
    EditNote(i64),
    SaveSelection,
    /// Write a page at once, on a finding or else on the selection.
    SavePage(Option<Box<Finding>>),
    SaveComparison(Document),
    /// Fetch the span around a time from the board's black box, and open it there.
    FetchAround(TimeOfDay),
    /// Open an incident's recording, which is fetched first if it is on the board.
    OpenIncident(Place, IncidentFile),
    /// Fetch an incident's page from the board.
    SaveIncidentPage(IncidentFile),
    /// Count the findings so far as seen, so that the board's tile tells only of new ones.
    MarkSeen,
    /// Switch between the time of day and the time since the start.
    ToggleSeconds,
    Show(Page),
    OpenFile,
    /// The start screen, for another ticket.
    Connect,
}

pub(crate) struct Scene<'a> {
    pub(crate) store: &'a Store,
    pub(crate) palette: &'static Palette,
    /// All the time with data.
    pub(crate) whole_ns: RangeInclusive<i64>,
    pub(crate) times: TimeLabels<'a>,
    /// Whether there is no live edge to follow.
    pub(crate) is_at_rest: bool,
    /// Whether a board is there to take orders.
    pub(crate) is_live: bool,
    pub(crate) view: &'a mut View,
    /// The time under the pointer.
    pub(crate) cursor_ns: Option<i64>,
    pub(crate) focus: &'a mut Focus,
    /// For each index of totals, whether the filter lets it through.
    pub(crate) matches: &'a Arc<Vec<bool>>,
    /// The statistics of the selection, or of the previous one while they are being counted.
    pub(crate) statistics: Option<&'a SpanStatistics>,
    pub(crate) is_counting: bool,
    /// The analysis, which may be a second or so behind the store.
    pub(crate) analysis: Option<&'a Arc<Analysis>>,
    /// The frames and the energy of the selection, or else of all data.
    pub(crate) measures: Option<&'a Measures>,
    pub(crate) requests: &'a mut Vec<Request>,
}

/// Returns a number that changes whenever executions that end by `until_ns` may have come in, and stays once those are
/// long past.
pub(crate) fn revision_until(store: &Store, until_ns: i64) -> u64 {
    const LATEST_ARRIVAL_NS: i64 = 10_000_000_000;

    let activity = store.activity();
    if activity.newest_ns > Some(until_ns + LATEST_ARRIVAL_NS) { u64::MAX } else { activity.revision }
}

/// Returns the metrics with a value whose names are `prefix`, a part, and `suffix`, each with that part.
pub(crate) fn family<'a>(
    store: &'a Store,
    prefix: &'a str,
    suffix: &'a str,
) -> impl Iterator<Item = (&'a str, &'a Series)> {
    let read = store.all_series().filter(|series| series.count() > 0 && series.name != metric::POWER_TOTAL);
    read.filter_map(move |series| Some((series.name.strip_prefix(prefix)?.strip_suffix(suffix)?, series)))
}

/// Returns the zone for which `degrees` is highest.
pub(crate) fn hottest(store: &Store, degrees: impl Fn(&Series) -> Option<f64>) -> Option<(&str, &Series, f64)> {
    let zones = family(store, "temperature.", "").filter_map(|(zone, series)| Some((zone, series, degrees(series)?)));
    zones.max_by(|one, other| one.2.total_cmp(&other.2))
}

/// Returns the programs with their indexes. Those that run come before all that have ended.
pub(crate) fn newest_programs(store: &Store) -> impl Iterator<Item = (usize, &Program)> {
    let programs = || store.activity().programs().iter().enumerate().rev();
    programs().filter(|(_, it)| it.is_running).chain(programs().filter(|(_, it)| !it.is_running))
}

impl<'a> Scene<'a> {
    pub(crate) fn range_ns(&self) -> RangeInclusive<i64> {
        self.view.range_ns(&self.whole_ns)
    }

    /// The moment whose values are shown: under the pointer, else that of a failure whose span is selected, else the
    /// end of the selection or of the view.
    pub(crate) fn time_ns(&self) -> i64 {
        let end_ns = *self.focus.span_ns.clone().unwrap_or_else(|| self.range_ns()).end();
        let is_selected = |finding: &&Finding| (finding.span_ns.end()..=finding.shown_ns().end()).contains(&&end_ns);
        let failure_ns = self.focus.finding.as_ref().filter(is_selected).and_then(|finding| finding.moment_ns);
        self.cursor_ns.or(failure_ns).unwrap_or(end_ns).min(*self.whole_ns.end())
    }

    /// That moment in words.
    pub(crate) fn moment(&self) -> String {
        let range_ns = self.range_ns();
        let is_now = self.is_live && self.time_ns() == *self.whole_ns.end();
        if is_now {
            "now".to_owned()
        } else {
            format!("at {}", self.time_label(self.time_ns(), (range_ns.end() - range_ns.start()) / 200))
        }
    }

    pub(crate) fn value(&self, metric: &str) -> Option<f64> {
        self.value_of(self.store.series(metric)?)
    }

    /// At the newest moment, a gap that has just begun counts.
    pub(crate) fn value_of(&self, series: &Series) -> Option<f64> {
        series.value_at(self.time_ns() + i64::from(self.time_ns() == *self.whole_ns.end()))
    }

    /// Returns a series's least, mean and most in the selection, or else in all data.
    pub(crate) fn min_mean_max(&self, series: &Series) -> Option<[f64; 3]> {
        self.focus.span_ns.as_ref().map_or_else(|| series.min_mean_max(), |span_ns| series.min_mean_max_within(span_ns))
    }

    /// Returns the statistics of a name in the selection, or else in all data.
    pub(crate) fn tally(&self, totals: usize) -> Option<Tally> {
        match self.focus.span_ns {
            Some(_) => self.statistics?.tally(totals),
            None => self.store.activity().totals()[totals].tally(),
        }
    }

    /// Returns what a call or range launched in the selection, or else in all data.
    pub(crate) fn launched(&self, totals: usize) -> GpuWork {
        let in_span = self.statistics.filter(|_| self.focus.span_ns.is_some());
        in_span.map_or(self.store.activity().totals()[totals].launched, |statistics| statistics.launched(totals))
    }

    /// Returns the usage of a process or container in the selection, or else in all data. `None` if it was not listed
    /// in the selection.
    pub(crate) fn usage<T>(&self, history: &History<T>, last: Usage) -> Option<SpanUsage> {
        let History { peak_gpu_bytes, peak_cpu_bytes, is_listed, .. } = *history;
        let in_all =
            SpanUsage { usage: if is_listed { last } else { Usage::default() }, peak_gpu_bytes, peak_cpu_bytes };
        self.focus.span_ns.as_ref().map_or(Some(in_all), |span_ns| history.within(span_ns))
    }

    /// Returns the estimated share of the GPU of a process or container in the selection, or else in all data.
    pub(crate) fn gpu_percent<T>(&self, history: &History<T>) -> Option<f64> {
        self.store.processes().gpu_percent(history, self.focus.span_ns.as_ref().unwrap_or(&self.whole_ns))
    }

    /// Returns the totals that pass the filter, each with its index.
    pub(crate) fn matching(&self) -> impl Iterator<Item = (usize, &'a Totals)> + use<'a> {
        let matches = self.matches;
        self.store.activity().totals().iter().enumerate().filter(|(index, _)| matches[*index])
    }

    /// Returns what the requests of the programs that pass the filter come to, in the selection or else in all data.
    pub(crate) fn request_summaries(&self) -> impl Iterator<Item = &'a RequestSummary> {
        let all = self.measures.into_iter().flat_map(|measures| &measures.requests);
        all.filter(|summary| self.focus.filter.admits_program(summary.of.program))
    }

    /// Returns the requests of each language model that passes the filter.
    pub(crate) fn language_models(&self) -> impl Iterator<Item = &'a Requests> {
        let all = self.analysis.into_iter().flat_map(|analysis| analysis.requests()).map(Arc::as_ref);
        all.filter(|requests| self.focus.filter.admits_program(requests.program))
    }

    /// Selects a frame or a request, zooms to it, and opens the finding that it is part of.
    pub(crate) fn open(&mut self, span_ns: RangeInclusive<i64>) {
        self.focus.finding = self.analysis.and_then(|analysis| analysis.finding_about(&span_ns)).cloned();
        (*self.view, self.focus.picked) = (View::fitting(&span_ns), None);
        self.focus.span_ns = Some(span_ns);
    }

    /// Returns a label for a time, as precise as `step_ns`.
    pub(crate) fn time_label(&self, time_ns: i64, step_ns: i64) -> String {
        self.times.moment(time_ns, step_ns)
    }

    /// Picks a bar and brings it into view, at a zoom that shows it among its neighbours.
    pub(crate) fn go_to(&mut self, bar: Bar) {
        (self.focus.picked, self.focus.reveals_bar) = (Some(Picked::Bar(bar)), true);
        *self.view = self.view.showing(&self.whole_ns, bar.start_ns..=bar.end_ns);
    }

    /// Goes to the next match of the search, or to the one before: from the picked bar, else from the edge of the view.
    pub(crate) fn go_to_match(&mut self, goes_back: bool) {
        // The search may have changed in this very repaint, so `matches` may be behind.
        let (filter, only) = (&self.focus.filter, self.focus.totals().filter(|_| !self.focus.filter.is_set()));
        let targets = filter.targets(self.store.activity());
        let is_wanted = |totals: u32| targets[totals as usize] && only.is_none_or(|only| only == totals as usize);
        let at = |start_ns| Bar { start_ns, end_ns: i64::MIN, ..Bar::default() };
        let nearest = |from: Bar| {
            let bars = self.store.activity().lanes().iter().filter_map(|lane| lane.step(&from, goes_back, &is_wanted));
            if goes_back { bars.max() } else { bars.min() }
        };
        let (edge_ns, far_end_ns) =
            if goes_back { (*self.range_ns().end(), i64::MAX) } else { (*self.range_ns().start(), i64::MIN) };
        if let Some(bar) = nearest(self.focus.bar().unwrap_or(at(edge_ns))).or_else(|| nearest(at(far_end_ns))) {
            self.go_to(bar);
        }
    }
}
