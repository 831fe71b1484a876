//! The window as a whole: its panels, the sessions that are open, and how often it is drawn.

mod action;
mod actions;
mod discovery;
pub(super) mod settings_saver;
mod sidebar;
mod start;
mod top_bar;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use egui::{CentralPanel, Key, KeyboardShortcut, Margin, Modifiers, Panel, ThemePreference, Ui};
use tegralens_client::incidents::Place;
use tegralens_client::pull::Span;
use tegralens_client::session::{Content, RepaintLock, Session, SessionOpener, State};
use tegralens_client::source::Source;
use tegralens_link::Ticket;
use tegralens_model::output::Format;

use self::action::{Action, Saving};
use self::actions::Purpose;
use self::settings_saver::SettingsSaver;
use self::sidebar::Sidebar;
use self::start::StartScreen;
use super::dialogs::file_dialog::FileDialog;
use super::dialogs::help;
use super::dialogs::screenshot::Screenshot;
use super::drawing::{theme, widgets};
use super::scene::Request;
use super::timeline::navigation;
use super::views::session_view::SessionView;
use super::views::{analysis_runner, status};
use crate::commands::window_arguments::{Page, Theme};

/// How long new data may wait to be drawn: in a view that follows it, in a board's tile, and in a paused view.
const FOLLOWING_DELAY: Duration = Duration::from_millis(25);
const TILE_DELAY: Duration = Duration::from_secs(1);
const PAUSED_DELAY: Duration = Duration::from_secs(60);

/// This is long enough for a live plot to show a line in `--screenshot`.
const LIVE_WAIT: Duration = Duration::from_secs(3);

/// More messages would fill the window, so the oldest goes.
const MAX_MESSAGES: usize = 3;

#[derive(PartialEq)]
enum Message {
    /// A file was saved. `recording` is its path, if it can be opened.
    Saved {
        text: String,
        recording: Option<PathBuf>,
        is_complete: bool,
    },
    Error(String),
}

pub(super) struct App {
    pub(super) views: Vec<SessionView>,
    /// Sessions that have been closed, and are still writing a file.
    pub(super) closing: Vec<Session>,
    /// The files that are opened once a note has been written into them.
    files_to_open: BTreeSet<PathBuf>,
    pub(super) settings_saver: SettingsSaver,
    pub(super) screenshot: Option<Screenshot>,
    /// With `--screenshot`, this takes the outcome, after which the window closes.
    pub(super) exit_with: Option<mpsc::Sender<anyhow::Result<()>>>,
    /// `--theme`, which holds until the user chooses one.
    pub(super) theme_for_now: Option<Theme>,
    pub(super) tries_system_dialogs: bool,
    current: usize,
    /// The start screen, which is shown in place of the current session.
    start_screen: Option<StartScreen>,
    file_dialog: Option<(FileDialog, Purpose)>,
    shows_help: bool,
    messages: Vec<Message>,
    opener: SessionOpener,
    remembered: BTreeMap<String, Ticket>,
    /// Where Record writes and dialogs start.
    directory: PathBuf,
    opened: Instant,
    sessions_opened: u64,
}

impl App {
    pub(super) fn new(opener: SessionOpener, directory: PathBuf) -> Self {
        let (settings_saver, error) = SettingsSaver::load(opener.boards.directory.clone());
        let mut app = Self {
            views: Vec::new(),
            closing: Vec::new(),
            files_to_open: BTreeSet::new(),
            settings_saver,
            screenshot: None,
            exit_with: None,
            theme_for_now: None,
            tries_system_dialogs: false,
            current: 0,
            start_screen: Some(StartScreen::default()),
            file_dialog: None,
            shows_help: false,
            messages: Vec::new(),
            opener,
            remembered: BTreeMap::new(),
            directory,
            opened: Instant::now(),
            sessions_opened: 0,
        };
        app.report(error.map_or(Ok(()), Err));
        let listed = app.list_boards();
        app.report(listed);
        app
    }

    fn show_message(&mut self, message: Message) {
        // An error stays until it is dismissed.
        self.messages.retain(|known| matches!(known, Message::Error(_)) && *known != message);
        self.messages.push(message);
        self.messages.drain(..self.messages.len().saturating_sub(MAX_MESSAGES));
    }

    fn report(&mut self, outcome: anyhow::Result<()>) {
        outcome.err().into_iter().for_each(|error| self.show_message(Message::Error(format!("{error:#}"))));
    }

    fn shown(&self) -> Option<usize> {
        Some(self.current).filter(|&current| self.start_screen.is_none() && current < self.views.len())
    }

    pub(super) fn show(&mut self, ui: &mut Ui) {
        ui.set_theme(match self.theme_for_now.unwrap_or(self.settings_saver.settings.theme) {
            Theme::System => ThemePreference::System,
            Theme::Dark => ThemePreference::Dark,
            Theme::Light => ThemePreference::Light,
        });
        let repaint_lock = self.shown().map(|current| self.views[current].session.repaint_lock.clone());
        let _held = repaint_lock.as_ref().map(RepaintLock::hold);
        navigation::note_open_menus(ui);
        let (mut actions, theme) = (self.input_actions(ui), self.settings_saver.settings.theme);
        if ui.input(|input| input.events.contains(&egui::Event::WindowFocused(true))) {
            // The user may be back from a `deploy`. An error is dropped, since it was reported at the start.
            drop(self.list_boards());
        }
        self.dialogs_ui(ui);
        // This comes after the dialogs, which order files to be saved, and before the panels, which report them.
        self.poll_sessions();
        self.panels_ui(ui, &mut actions);
        self.theme_for_now.take_if(|_| self.settings_saver.settings.theme != theme);
        for action in actions {
            let outcome = self.act(ui, action);
            self.report(outcome);
            ui.request_repaint();
        }
        self.set_repaint_delays();
        self.step_screenshot(ui);
        if ui.input(|input| input.viewport().maximized != Some(true) && input.viewport().fullscreen != Some(true)) {
            let size = ui.content_rect().size() * ui.zoom_factor();
            self.settings_saver.settings.window_size = [size.x.round() as u16, size.y.round() as u16];
        }
        let kept = self.settings_saver.step(ui);
        self.report(kept);
    }

    fn input_actions(&self, ui: &Ui) -> Vec<Action> {
        let dropped =
            ui.input(|input| input.raw.dropped_files.iter().map(|file| file.path().to_owned()).collect::<Vec<_>>());
        let mut actions: Vec<_> = dropped.into_iter().map(|path| Action::Open(Source::Recording(path))).collect();
        let has_dialog = ui.memory(|memory| memory.top_modal_layer().is_some());
        let is_command = |key| {
            !has_dialog && ui.input_mut(|input| input.consume_shortcut(&KeyboardShortcut::new(Modifiers::COMMAND, key)))
        };
        actions.extend(is_command(Key::O).then_some(Action::AskForFile));
        actions.extend(is_command(Key::S).then_some(Action::Save(Saving::Selection)));
        let asks_for_help = ui.input(|input| input.key_pressed(Key::Questionmark) || input.key_pressed(Key::F1));
        actions.extend((asks_for_help && (self.shows_help || navigation::has_keys(ui))).then_some(Action::Help));
        actions
    }

    fn dialogs_ui(&mut self, ui: &Ui) {
        self.shows_help = self.shows_help && help::ui(ui);
        let outcome = self.file_dialog.as_mut().and_then(|(dialog, _)| dialog.ui(ui));
        if let Some(((_, purpose), outcome)) = self.file_dialog.take_if(|_| outcome.is_some()).zip(outcome) {
            let outcome = self.use_file(purpose, outcome);
            self.report(outcome);
        }
        let edited = self.shown().map_or(Ok(()), |current| self.views[current].dialogs_ui(ui));
        self.report(edited);
    }

    fn panels_ui(&mut self, ui: &mut Ui, actions: &mut Vec<Action>) {
        let (palette, shown) = (theme::palette(ui), self.shown());
        Panel::top("bar").frame(theme::panel(palette.panel).inner_margin(Margin::symmetric(8, 6))).show(ui, |ui| {
            top_bar::ui(ui, shown.map(|current| &self.views[current]), &mut self.settings_saver.settings, actions);
            self.closing.iter_mut().for_each(|session| top_bar::closing_ui(ui, session));
            self.messages.retain(|message| message_ui(ui, message, actions));
        });
        let settings = &mut self.settings_saver.settings;
        if settings.shows_sidebar {
            let others = self
                .views
                .iter_mut()
                .enumerate()
                .filter(|(index, view)| Some(*index) != shown && view.session.ticket.is_some());
            others.for_each(|(_, view)| view.update_health(ui));
            let (views, remembered, recent_files) = (&self.views[..], &self.remembered, &settings.recent_files[..]);
            let frame = theme::panel(palette.panel).inner_margin(Margin::symmetric(8, 5));
            let panel = Panel::left("sources").resizable(false).exact_size(sidebar::WIDTH).frame(frame);
            panel.show(ui, |ui| Sidebar { views, current: shown, remembered, recent_files, actions }.ui(ui));
        }
        if let Some(start_screen) = &mut self.start_screen {
            CentralPanel::default().show(ui, |ui| start_screen.ui(ui, &self.opener.boards, &self.remembered, actions));
        } else if let Some(current) = shown {
            let others = self.views.iter_mut().enumerate().filter(|(index, _)| *index != current);
            let others = others.filter(|_| settings.view == Page::Compare).map(|(_, view)| view.as_other(ui));
            let others: Vec<_> = others.collect();
            let requests = self.views[current].ui(ui, settings, &others);
            actions.extend(requests.into_iter().filter_map(|request| action_for(&self.views[current], request)));
        }
        if ui.input(|input| !input.raw.hovered_files.is_empty()) {
            let painter = ui.layer_painter(egui::LayerId::new(egui::Order::Foreground, egui::Id::unique("drop")));
            painter.rect_filled(ui.content_rect(), 0, palette.selection.gamma_multiply(0.85));
            painter.text(
                ui.content_rect().center(),
                egui::Align2::CENTER_CENTER,
                "Drop to open",
                theme::headline_font(),
                palette.strong,
            );
        }
    }

    fn set_repaint_delays(&self) {
        let shown = self.shown().map(|current| &self.views[current]);
        let is_paused = shown.is_some_and(|view| view.session.ticket.is_some() && !view.view.follows());
        for (index, view) in self.views.iter().enumerate() {
            let mut shared = view.session.lock();
            shared.repaint_delay = match (self.shown() == Some(index), &shared.state) {
                (true, State::Loading) => status::PROGRESS_DELAY,
                (true, _) if !self.settings_saver.settings.view.has_tracks() => analysis_runner::PERIOD,
                (true, _) if view.view.follows() => FOLLOWING_DELAY,
                (false, State::Live) if self.settings_saver.settings.shows_sidebar && !is_paused => TILE_DELAY,
                _ => PAUSED_DELAY,
            };
        }
    }

    fn step_screenshot(&mut self, ui: &Ui) {
        let is_settled = |view: &SessionView| match view.session.lock().state {
            State::Connecting | State::Loading => false,
            State::Live => self.opened.elapsed() >= LIVE_WAIT,
            _ => !view.is_working(),
        };
        let is_ready = self.exit_with.is_none() || self.views.iter().all(is_settled);
        let Some(outcome) = self.screenshot.as_mut().and_then(|screenshot| screenshot.step(ui, is_ready)) else {
            return;
        };
        self.screenshot = None;
        match (&self.exit_with, outcome) {
            (Some(exit_with), outcome) => {
                drop(exit_with.send(outcome.map(drop)));
                ui.send_viewport_cmd(egui::ViewportCommand::Close);
            }
            (None, Ok(path)) => self.show_message(Message::Saved {
                text: format!("Saved {}", path.display()),
                recording: None,
                is_complete: true,
            }),
            (None, Err(error)) => self.report(Err(error)),
        }
    }
}

/// Returns what the app must do for a request that a session's view has passed on.
fn action_for(view: &SessionView, request: Request) -> Option<Action> {
    Some(match request {
        Request::OpenFile => Action::AskForFile,
        Request::Connect => Action::Start,
        Request::SaveSelection => Action::Save(Saving::Selection),
        Request::SavePage(finding) => {
            let span_ns = view.page_span_ns(finding.as_deref())?;
            Action::SaveAtOnce(match finding {
                Some(finding) => Content::Finding(finding, span_ns),
                None => Content::Span(Some(Format::Html), span_ns),
            })
        }
        Request::SaveComparison(page) => Action::SaveAtOnce(Content::Comparison(page)),
        Request::FetchAround(time) => {
            Action::SaveAtOnce(Content::BlackBox(view.session.current_ticket()?, Span::Around(time)))
        }
        Request::OpenIncident(Place::Directory(directory), file) => {
            Action::Open(Source::Recording(directory.join(file.name)))
        }
        Request::OpenIncident(Place::Board, file) | Request::SaveIncidentPage(file) => {
            Action::SaveAtOnce(Content::Incident(view.session.current_ticket()?, file))
        }
        Request::Switch(_) | Request::EditNote(_) | Request::MarkSeen | Request::ToggleSeconds | Request::Show(_) => {
            return None;
        }
    })
}

/// Shows a message, and returns whether it stays.
fn message_ui(ui: &mut Ui, message: &Message, actions: &mut Vec<Action>) -> bool {
    let palette = theme::palette(ui);
    let (color, text, recording) = match message {
        Message::Saved { text, recording, is_complete } => {
            (if *is_complete { palette.good } else { palette.warning }, text, recording.as_ref())
        }
        Message::Error(error) => (palette.error, error, None),
    };
    let mut stays = true;
    widgets::notice_ui(ui, color, text, |ui| {
        if let Some(path) = recording.filter(|_| ui.button("Open it").clicked()) {
            actions.push(Action::Open(Source::Recording(path.clone())));
            stays = false;
        }
        stays &= !ui.button("Dismiss").clicked();
    });
    stays
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut Ui, _frame: &mut eframe::Frame) {
        self.show(ui);
    }
}
