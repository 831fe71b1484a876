//! Lays out all that is shown of one session, and keeps what the user has chosen in it.

use std::ops::RangeInclusive;

use egui::{CentralPanel, Frame, Margin, Panel, Ui};
use tegralens_client::incidents::IncidentFeed;
use tegralens_client::session::{Session, State};
use tegralens_model::analysis::Finding;
use tegralens_model::store::{SpanStatistics, Store};

use super::analysis_runner::{self, AnalysisRunner};
use super::comparison::{CompareView, Other};
use super::go_to::GoTo;
use super::history_strip::HistoryStrip;
use super::{cards, findings, status, toolbar};
use crate::commands::window_arguments::Page;
use crate::window::dialogs::note_editor::{NoteEditor, Outcome};
use crate::window::drawing::theme;
use crate::window::inspector;
use crate::window::scene::axis::View;
use crate::window::scene::filter::Matches;
use crate::window::scene::worker::Worker;
use crate::window::scene::{self, Focus, Request, Scene};
use crate::window::settings::Settings;
use crate::window::tables::Tables;
use crate::window::timeline::{Timeline, catalog};

/// The selection, the totals whose durations are wanted, and the revision of the data.
type Question = (RangeInclusive<i64>, Option<usize>, u64);

/// The state of the view's parts, which outlives a repaint.
#[derive(Default)]
struct Parts {
    timeline: Timeline,
    tables: Tables,
    strip: HistoryStrip,
    comparison: CompareView,
}

pub(crate) struct SessionView {
    pub(crate) session: Session,
    /// The incidents of a live board.
    pub(crate) incidents: Option<IncidentFeed>,
    pub(crate) view: View,
    pub(crate) focus: Focus,
    /// This tells its widgets from another session's.
    pub(crate) id: u64,
    pub(crate) go_to: GoTo,
    /// The findings that ended by this time have been seen.
    pub(crate) seen_until_ns: Option<i64>,
    cursor_ns: Option<i64>,
    matches: Matches,
    statistics: Worker<Question, SpanStatistics>,
    /// The kernel that the inspector showed in the last repaint.
    examined: Option<usize>,
    analysis_runner: AnalysisRunner,
    parts: Parts,
    note_editor: Option<NoteEditor>,
}

impl SessionView {
    pub(crate) fn new(session: Session, incidents: Option<IncidentFeed>, id: u64) -> Self {
        let (focus, cursor_ns, matches, statistics, examined, analysis_runner, parts, note_editor) = Default::default();
        Self {
            session,
            incidents,
            view: View::LIVE,
            focus,
            id,
            go_to: GoTo::default(),
            seen_until_ns: None,
            cursor_ns,
            matches,
            statistics,
            examined,
            analysis_runner,
            parts,
            note_editor,
        }
    }

    /// Whether another thread is still working something out for it.
    pub(crate) fn is_working(&self) -> bool {
        self.statistics.is_running()
            || self.analysis_runner.is_working()
            || self.parts.timeline.is_working()
            || self.parts.tables.is_working()
            || self.parts.comparison.is_working()
    }

    /// Returns what another session needs to compare with this one, while this one is not shown.
    pub(crate) fn as_other(&mut self, context: &egui::Context) -> Other {
        self.analysis_runner.update(context, &self.session.lock(), None, analysis_runner::PERIOD);
        Other { id: self.id, label: self.session.label(), analysis: self.analysis_runner.analysis().cloned() }
    }

    /// Keeps the findings of a board up to date for its tile, while it is not shown.
    pub(crate) fn update_health(&mut self, context: &egui::Context) {
        self.analysis_runner.update(context, &self.session.lock(), None, analysis_runner::TILE_PERIOD);
    }

    /// Returns the failures and warnings that have not been marked as seen, or have gone on since. The gravest comes
    /// first, and of those the newest. It is `None` until the first analysis is done.
    pub(crate) fn open_findings(&self) -> Option<Vec<&Finding>> {
        let is_open = |it: &&Finding| Some(*it.span_ns.end()) > self.seen_until_ns;
        let mut open: Vec<_> = self.analysis_runner.analysis()?.problems().filter(is_open).collect();
        open.sort_by_key(|finding| (finding.kind.severity, std::cmp::Reverse(*finding.span_ns.end())));
        Some(open)
    }

    /// Returns the span that a page on a finding covers, or else the selection or all.
    pub(crate) fn page_span_ns(&self, finding: Option<&Finding>) -> Option<RangeInclusive<i64>> {
        let of_chart = |finding: &Finding| self.analysis_runner.analysis()?.chart(finding).map(|chart| chart.range_ns);
        let of_finding = finding.map(|finding| of_chart(finding).unwrap_or_else(|| finding.shown_ns()));
        of_finding.or(self.focus.span_ns.clone()).or_else(|| self.session.lock().store.span_ns())
    }

    /// Shows the session, and returns the requests that only the app can meet.
    pub(crate) fn ui(&mut self, ui: &mut Ui, settings: &mut Settings, others: &[Other]) -> Vec<Request> {
        let mut requests = Vec::new();
        self.content_ui(ui, settings, others, &mut requests);
        requests.retain(|request| {
            match request {
                Request::Switch(switch) => self.session.switch(*switch),
                Request::EditNote(time_ns) => {
                    self.note_editor = Some(self.note_editor_at(*time_ns, settings.counts_seconds))
                }
                Request::ToggleSeconds => settings.counts_seconds ^= true,
                Request::Show(page) => {
                    settings.view = *page;
                    settings.shows_inspector |= self.focus.finding.is_some();
                }
                Request::MarkSeen => {
                    let findings = self.analysis_runner.analysis().into_iter().flat_map(|analysis| &analysis.findings);
                    self.seen_until_ns = findings.map(|finding| *finding.span_ns.end()).max();
                }
                Request::SaveSelection
                | Request::SavePage(_)
                | Request::SaveComparison(_)
                | Request::FetchAround(_)
                | Request::OpenIncident(..)
                | Request::SaveIncidentPage(_)
                | Request::OpenFile
                | Request::Connect => return true,
            }
            ui.request_repaint();
            false
        });
        requests
    }

    /// Shows the note editor. It is called before [`ui`](Self::ui), so that the key that opens the editor is not typed
    /// into it.
    pub(crate) fn dialogs_ui(&mut self, ui: &Ui) -> anyhow::Result<()> {
        let outcome = self.note_editor.as_mut().and_then(|editor| editor.ui(ui));
        match self.note_editor.take_if(|_| outcome.is_some()).zip(outcome) {
            Some((editor, Outcome::Done(text))) => self.session.set_note(editor.time_ns, &text),
            _ => Ok(()),
        }
    }

    fn note_editor_at(&self, time_ns: i64, counts_seconds: bool) -> NoteEditor {
        let fate = match (self.session.saver.writes_notes, &self.session.recording) {
            (true, _) => "It is saved in this recording.",
            (_, Some(_)) => {
                "It goes into the running recording, if that has this moment, and into any span that you save."
            }
            _ => "It goes into any span that you save. Until then it is only in this window.",
        };
        let store = &self.session.lock().store;
        let time = store.time_labels().counting_seconds(counts_seconds).moment(time_ns, 1_000_000);
        NoteEditor::new(time_ns, &time, store.notes().get(&time_ns), fate)
    }

    fn content_ui(&mut self, ui: &mut Ui, settings: &mut Settings, others: &[Other], requests: &mut Vec<Request>) {
        let label = self.session.label();
        let (shared, palette) = (self.session.lock(), theme::palette(ui));
        let store = &shared.store;
        let Some(whole_ns) = store.span_ns() else {
            CentralPanel::default().show(ui, |ui| status::screen_ui(ui, &self.session, &shared, requests));
            return;
        };
        let is_at_rest = self.session.ticket.is_none();
        // A file has nothing to follow.
        if is_at_rest && matches!(self.view, View::Following { .. }) {
            self.view = View::Whole;
        }
        self.matches.update(&self.focus.filter, store.activity());
        count(ui, &mut self.statistics, store, self.focus.span_ns.clone(), self.examined);
        self.analysis_runner.update(ui, &shared, self.focus.span_ns.as_ref(), analysis_runner::PERIOD);
        let statistics = self.statistics.latest();
        let before = (self.view, self.cursor_ns, self.focus.clone(), self.examined, settings.view);
        let mut scene = Scene {
            store,
            palette,
            whole_ns,
            times: store.time_labels().counting_seconds(settings.counts_seconds),
            is_at_rest,
            is_live: shared.state == State::Live,
            view: &mut self.view,
            cursor_ns: self.cursor_ns,
            is_counting: statistics.map(|((span_ns, ..), _)| span_ns) != self.focus.span_ns.as_ref(),
            analysis: self.analysis_runner.analysis(),
            measures: self.analysis_runner.measures(self.focus.span_ns.is_some()),
            focus: &mut self.focus,
            matches: &self.matches.by_totals,
            statistics: statistics.map(|(_, statistics)| statistics),
            requests,
        };
        let page = settings.view;
        if scene.analysis.is_some() {
            self.go_to.go(&mut scene, page);
        }
        let mut keys = settings.tracks.get(&page).cloned().unwrap_or_else(|| catalog::default_keys(page));
        Panel::top("toolbar").frame(theme::panel(palette.panel).inner_margin(Margin::symmetric(12, 5))).show(
            ui,
            |ui| {
                settings.view = toolbar::ui(ui, &mut scene, page, &mut keys, &mut self.go_to);
                self.go_to.answer_ui(ui, &mut scene);
                status::notices_ui(ui, &self.session, &shared, &mut scene);
            },
        );
        if page.has_tracks() {
            self.parts.tracks_ui(ui, &mut scene, settings, (page, &mut keys), self.id);
        } else {
            CentralPanel::default().frame(central_frame(palette)).show(ui, |ui| match page {
                Page::Compare => {
                    ui.push_id(self.id, |ui| self.parts.comparison.ui(ui, &mut scene, &label, others)).inner
                }
                _ => findings::ui(
                    ui,
                    &mut scene,
                    &self.incidents.as_ref().map(IncidentFeed::listing).unwrap_or_default(),
                ),
            });
            // These views have no time axis to pause, so they refresh as long as the board is live.
            if scene.is_live {
                ui.request_repaint_after(analysis_runner::PERIOD);
            }
        }
        if keys == catalog::default_keys(page) {
            settings.tracks.remove(&page);
        } else {
            settings.tracks.insert(page, keys);
        }
        self.examined = scene.focus.totals().or_else(|| inspector::top_kernel(&scene));
        self.cursor_ns = scene.cursor_ns;
        // Panels that were laid out earlier learn of a change in the next pass.
        if before != (self.view, self.cursor_ns, self.focus.clone(), self.examined, settings.view) {
            ui.request_repaint();
        }
    }
}

fn count(
    ui: &Ui,
    worker: &mut Worker<Question, SpanStatistics>,
    store: &Store,
    span_ns: Option<RangeInclusive<i64>>,
    examined: Option<usize>,
) {
    let Some(span_ns) = span_ns else { return *worker = Worker::default() };
    worker.ask(ui, (span_ns.clone(), examined, scene::revision_until(store, *span_ns.end())), || {
        let snapshot = store.activity().snapshot();
        move || snapshot.statistics(&span_ns, examined)
    });
}

fn central_frame(palette: &theme::Palette) -> Frame {
    Frame::NONE.fill(palette.background).inner_margin(Margin { left: 12, right: 0, top: 4, bottom: 5 })
}

impl Parts {
    /// Shows a view that has tracks. `keys` are those tracks.
    fn tracks_ui(
        &mut self,
        ui: &mut Ui,
        scene: &mut Scene<'_>,
        settings: &mut Settings,
        (page, keys): (Page, &mut Vec<String>),
        id: u64,
    ) {
        let palette = scene.palette;
        let is_dragging = ui.input(|input| input.pointer.any_down());

        Panel::bottom("history").frame(theme::panel(palette.panel)).show(ui, |ui| self.strip.ui(ui, scene));
        if settings.shows_inspector {
            let widths = 250.0..=(0.4 * ui.available_width()).max(250.0);
            let panel = Panel::right("inspector")
                .resizable(true)
                .default_size(settings.inspector_width.into())
                .size_range(widths);
            let shown = panel
                .frame(Frame::NONE.fill(palette.panel))
                .show(ui, |ui| ui.push_id(id, |ui| inspector::ui(ui, scene, page)));
            if is_dragging {
                settings.inspector_width = shown.response.rect.width() as u16;
            }
        }
        let height = settings.tables_height.map_or((0.31 * ui.available_height()).round(), f32::from);
        let panel = Panel::bottom("tables")
            .resizable(true)
            .default_size(height)
            .size_range(40.0..=(ui.available_height() - 130.0).max(40.0));
        let frame = Frame::NONE.fill(palette.background).inner_margin(Margin { left: 12, right: 2, top: 4, bottom: 0 });
        let shown = panel.frame(frame).show(ui, |ui| {
            ui.take_available_space();
            ui.push_id(id, |ui| self.tables.ui(ui, scene, page, keys));
        });
        if is_dragging && (shown.response.rect.height() - height).abs() > 2.0 {
            settings.tables_height = Some(shown.response.rect.height() as u16);
        }
        CentralPanel::default().frame(central_frame(palette)).show(ui, |ui| {
            if page == Page::Overview {
                ui.add_space(4.0);
                cards::ui(ui, scene);
                ui.add_space(-4.0);
            }
            ui.push_id((id, page), |ui| self.timeline.ui(ui, scene, keys));
        });
    }
}
