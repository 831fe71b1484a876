//! The frame of the window: the bar of open sources, Record and Open, and the view below.

use std::path::PathBuf;
use std::time::Duration;

use egui::{Align, Button, CentralPanel, Layout, Panel, RichText, Ui};

use super::open_dialog::{OpenDialog, Outcome};
use super::screenshot::Screenshot;
use super::session_view::{Page, SessionView};
use super::start::StartScreen;
use super::{theme, widgets};
use crate::boards::Boards;
use crate::session::{Session, State, Wake};
use crate::source::Source;

enum Message {
    Saved { path: PathBuf, summary: String },
    Error(String),
}

pub(super) struct App {
    sessions: Vec<SessionView>,
    current: usize,
    /// Shown in place of the current session.
    start_screen: Option<StartScreen>,
    open_dialog: Option<OpenDialog>,
    message: Option<Message>,
    boards: Boards,
    /// Where Record writes and Open starts.
    directory: PathBuf,
    wake: Wake,
    /// The same for all sessions, so that two can be compared by their tabs.
    pub(super) page: Page,
    pub(super) screenshot: Option<Screenshot>,
}

impl App {
    pub(super) fn new(sessions: Vec<Session>, boards: Boards, directory: PathBuf, wake: Wake) -> Self {
        Self {
            start_screen: sessions.is_empty().then(|| StartScreen::new(&boards)),
            sessions: sessions.into_iter().map(SessionView::new).collect(),
            current: 0,
            open_dialog: None,
            message: None,
            boards,
            directory,
            wake,
            page: Page::default(),
            screenshot: None,
        }
    }

    fn open(&mut self, source: Source) {
        match Session::open(source, &self.boards, self.wake.clone()) {
            Ok(session) => {
                (self.current, self.start_screen, self.message) = (self.sessions.len(), None, None);
                self.sessions.push(SessionView::new(session));
            }
            Err(error) => self.message = Some(Message::Error(format!("{error:#}"))),
        }
    }

    fn close(&mut self, index: usize) {
        self.stop_recording(index);
        self.sessions.remove(index);
        self.current = if index < self.current {
            self.current - 1
        } else {
            self.current.min(self.sessions.len().saturating_sub(1))
        };
        if self.sessions.is_empty() {
            self.start_screen = Some(StartScreen::new(&self.boards));
        }
    }

    fn stop_recording(&mut self, index: usize) {
        if let Some(mut recording) = self.sessions[index].session.recording.take() {
            self.message = Some(match recording.finish() {
                Ok(summary) => Message::Saved { path: recording.path.clone(), summary },
                Err(error) => Message::Error(format!("{error:#}")),
            });
        }
    }

    pub(super) fn show(&mut self, ui: &mut Ui) {
        for path in
            ui.input(|input| input.raw.dropped_files.iter().map(|file| file.path().to_owned()).collect::<Vec<_>>())
        {
            self.open(Source::Recording(path));
        }
        for index in 0..self.sessions.len() {
            if self.sessions[index].session.recording.as_ref().is_some_and(|recording| recording.has_ended()) {
                self.stop_recording(index);
            }
        }

        Panel::top("bar").frame(theme::panel(theme::PANEL)).show(ui, |ui| {
            ui.horizontal(|ui| ui.with_layout(Layout::right_to_left(Align::Center), |ui| self.bar_ui(ui)));
            self.message_ui(ui);
        });
        if let Some(start_screen) = &mut self.start_screen {
            let chosen = CentralPanel::default().show(ui, |ui| start_screen.ui(ui, &self.boards)).inner;
            chosen.into_iter().for_each(|source| self.open(source));
        } else if let Some(view) = self.sessions.get_mut(self.current) {
            view.ui(ui, &mut self.page);
        }
        if let Some(outcome) = self.open_dialog.as_mut().and_then(|dialog| dialog.ui(ui)) {
            self.open_dialog = None;
            if let Outcome::Chosen(path) = outcome {
                self.open(Source::Recording(path));
            }
        }
        if let Some(screenshot) = &mut self.screenshot {
            let any =
                |is_meant: fn(&State) -> bool| self.sessions.iter().any(|view| is_meant(&view.session.lock().state));
            screenshot.step(
                ui,
                any(|state| matches!(state, State::Connecting | State::Loading)),
                any(|state| matches!(state, State::Live | State::Replaying)),
            );
        }
    }

    /// From the right: the buttons get their room first.
    fn bar_ui(&mut self, ui: &mut Ui) {
        if ui.button("Open…").clicked() {
            self.open_dialog = Some(OpenDialog::new(&self.directory));
        }
        if self.start_screen.is_none() {
            if ui.button("Connect…").clicked() {
                self.start_screen = Some(StartScreen::new(&self.boards));
            }
            self.record_ui(ui);
        }
        ui.with_layout(Layout::left_to_right(Align::Center), |ui| {
            self.tabs_ui(ui);
            match self.sessions.get(self.current).filter(|_| self.start_screen.is_none()) {
                Some(view) => status_ui(ui, &view.session),
                None if self.sessions.is_empty() => drop(ui.strong("tegralens")),
                None => {}
            }
        });
    }

    fn tabs_ui(&mut self, ui: &mut Ui) {
        let mut closed = None;
        for (index, view) in self.sessions.iter().enumerate() {
            let is_current = index == self.current && self.start_screen.is_none();
            let label = view.session.label() + if view.session.recording.is_some() { " ⏺" } else { "" };
            if ui.selectable_label(is_current, label).clicked() {
                (self.current, self.start_screen) = (index, None);
            }
            if is_current && ui.add(Button::new("×").frame(false)).on_hover_text("Close").clicked() {
                closed = Some(index);
            }
        }
        closed.into_iter().for_each(|index| self.close(index));
    }

    fn record_ui(&mut self, ui: &mut Ui) {
        let Some(session) = self.sessions.get_mut(self.current).map(|view| &mut view.session) else { return };
        if let Some(recording) = &session.recording {
            let (seconds, path) = (recording.started.elapsed().as_secs(), recording.path.display().to_string());
            ui.request_repaint_after(Duration::from_millis(500));
            let is_stopped =
                ui.button(RichText::new("Stop recording").color(theme::ERROR)).on_hover_text(path).clicked();
            ui.monospace(format!("{}:{:02}", seconds / 60, seconds % 60));
            if is_stopped {
                self.stop_recording(self.current);
            }
        } else if session.ticket.is_some() {
            let is_live = session.lock().state == State::Live;
            let button = ui
                .add_enabled(is_live, Button::new("Record"))
                .on_hover_text(format!("To a new file in {}", self.directory.display()));
            if button.clicked() {
                let started = session.start_recording(&self.directory, self.wake.clone());
                self.message = started.err().map(|error| Message::Error(format!("{error:#}")));
            }
        }
    }

    fn message_ui(&mut self, ui: &mut Ui) {
        let (color, text, saved) = match &self.message {
            None => return,
            Some(Message::Saved { path, summary }) => {
                (theme::GOOD, format!("Saved {}: {summary}", path.display()), Some(path.clone()))
            }
            Some(Message::Error(error)) => (theme::ERROR, error.clone(), None),
        };
        widgets::notice_ui(ui, color, &text, |ui| {
            if let Some(path) = saved
                && ui.button("Open it").clicked()
            {
                self.open(Source::Recording(path));
            }
            if ui.button("Dismiss").clicked() {
                self.message = None;
            }
        });
    }
}

fn status_ui(ui: &mut Ui, session: &Session) {
    let shared = session.lock();
    let (word, color) = match shared.state {
        State::Connecting => ("Connecting…", theme::TEXT_WEAK),
        State::Live => ("Live", theme::GOOD),
        State::Reconnecting(_) => ("Reconnecting…", theme::WARNING),
        State::Loading => ("Loading…", theme::TEXT_WEAK),
        State::Replaying => ("Replay", theme::MEMORY),
        State::Loaded => ("Recorded", theme::MEMORY),
        State::Failed(_) if session.ticket.is_some() => ("Refused", theme::ERROR),
        State::Failed(_) => ("Unreadable", theme::ERROR),
    };
    ui.separator();
    ui.colored_label(color, word);
    if let Some(board) = shared.store.board() {
        ui.add(egui::Label::new(RichText::new(board.title()).weak()).truncate());
    }
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut Ui, _frame: &mut eframe::Frame) {
        self.show(ui);
    }
}
