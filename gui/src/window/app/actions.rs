//! Carries out the user's actions: opening, closing, recording, saving, exporting and fetching.

use std::time::Duration;

use tegralens_client::atomic_file::Existing;
use tegralens_client::incidents::IncidentFeed;
use tegralens_client::pull::{Edge, Span};
use tegralens_client::session::{Content, SaveRequest, Saved, Session, State};
use tegralens_client::source::Source;
use tegralens_model::output::{Format, Table};

use super::action::{Action, Saving};
use super::start::StartScreen;
use super::{App, Message};
use crate::commands::file_span::Moment;
use crate::commands::window_arguments::Page;
use crate::window::dialogs::file_dialog::{FileDialog, FileRequest, Outcome};
use crate::window::dialogs::screenshot::Screenshot;
use crate::window::views::session_view::SessionView;

/// What the file dialog that is open is for.
pub(super) enum Purpose {
    Open,
    /// Save something of the session with this id.
    File(u64, Content),
    Picture,
}

impl App {
    pub(super) fn act(&mut self, context: &egui::Context, action: Action) -> anyhow::Result<()> {
        match action {
            Action::Open(source) => self.open(source)?,
            Action::Show(index) => (self.current, self.start_screen) = (index, None),
            Action::Close(index) => self.close(index),
            Action::Start => self.start_screen = Some(StartScreen::default()),
            Action::AskForFile => {
                self.ask(context, Purpose::Open, "Open a recording or a tegrastats log", "mcap", None)
            }
            Action::Save(saving) => self.ask_where_to_save(context, saving),
            Action::SaveAtOnce(content) => {
                let session = &mut self.views[self.current].session;
                let path = match &content {
                    Content::Incident(_, file) => self.directory.join(&file.name),
                    Content::BlackBox(..) => session.new_path(&self.directory, "-black-box", "mcap"),
                    _ => session.new_path(&self.directory, "", Format::Html.extension()),
                };
                // An incident that was fetched before may have been given notes since.
                if matches!(content, Content::Incident(..)) && path.exists() {
                    let is_page = path.extension().is_some_and(|it| it == Format::Html.extension());
                    anyhow::ensure!(!is_page, "that page is saved already, as {}", path.display());
                    return self.open(Source::Recording(path));
                }
                session.saver.save(SaveRequest { content, path, existing: Existing::Keep })?;
            }
            Action::ToggleRecording => match &mut self.views[self.current].session {
                Session { recording: Some(recording), .. } => recording.stop(),
                session => session.start_recording(&self.directory)?,
            },
            Action::Forget(name) => self.opener.boards.forget(&name).and_then(|()| self.list_boards())?,
            Action::Help => self.shows_help = !self.shows_help,
        }
        Ok(())
    }

    /// Opens a source. One that is open already is only shown, unless opening it anew could give more.
    pub(crate) fn open(&mut self, source: Source) -> anyhow::Result<()> {
        if let Source::Recording(path) = &source {
            let mut sessions = self.views.iter().map(|view| &view.session).chain(&self.closing);
            if sessions.any(|session| session.has_opened(path) && session.saver.has_unsaved_notes()) {
                self.files_to_open.insert(path.clone());
                return Ok(());
            }
        }
        let known = self.views.iter().position(|SessionView { session, .. }| match &source {
            Source::Board(ticket) => {
                session.ticket.as_ref().is_some_and(|known| known.fingerprint == ticket.fingerprint)
            }
            Source::Recording(path) => session.has_opened(path),
            _ => false,
        });
        let session = known.map(|index| &self.views[index].session);
        let is_same = match (&source, session) {
            (Source::Board(ticket), Some(session)) => {
                let is_its = [session.ticket.clone(), session.current_ticket()].contains(&Some(ticket.clone()));
                is_its && !matches!(session.lock().state, State::Failed(_))
            }
            _ => false,
        };
        // Only a file or an empty session is replaced, since what an earlier connection has brought must not be lost.
        let replaced =
            known.filter(|_| session.is_some_and(|it| it.path.is_some() || it.lock().store.span_ns().is_none()));
        if let Some(index) = known.filter(|_| is_same) {
            (self.current, self.start_screen) = (index, None);
            return Ok(());
        }
        if matches!(source, Source::Demo) {
            self.settings_saver.settings.view = Page::Overview;
        }
        let is_this_machine = !matches!(source, Source::Board(_));
        let session = self.opener.open(source)?;
        let (boards, wake) = (self.opener.boards.clone(), self.opener.wake.clone());
        let start = |ticket| IncidentFeed::start(ticket, boards, is_this_machine, false, move || wake(Duration::ZERO));
        let incidents = session.ticket.clone().map(start).transpose()?;
        let view = SessionView::new(session, incidents, self.sessions_opened);
        self.sessions_opened += 1;
        view.session.path.iter().for_each(|path| self.settings_saver.settings.note_file(path));
        (self.current, self.start_screen) = (replaced.unwrap_or(self.views.len()), None);
        match replaced {
            Some(index) => {
                let earlier = std::mem::replace(&mut self.views[index], view);
                self.close_session(earlier.session);
            }
            None => self.views.push(view),
        }
        Ok(())
    }

    /// Opens the boards that were open when the window was last closed.
    pub(crate) fn reopen_boards(&mut self) {
        let names = &self.settings_saver.settings.open_boards;
        for ticket in names.iter().filter_map(|name| self.remembered.get(name).cloned()).collect::<Vec<_>>() {
            let opened = self.open(Source::Board(ticket));
            self.report(opened);
        }
        self.current = 0;
    }

    fn close(&mut self, index: usize) {
        let session = self.views.remove(index).session;
        let closed = session.ticket.as_ref().map(|ticket| ticket.fingerprint);
        self.close_session(session);
        let is_closed =
            |name: &String| closed.is_some() && self.remembered.get(name).map(|it| it.fingerprint) == closed;
        self.settings_saver.settings.open_boards.retain(|name| !is_closed(name));
        self.current = (self.current - usize::from(index < self.current)).min(self.views.len().saturating_sub(1));
        if self.views.is_empty() {
            self.start_screen = Some(StartScreen::default());
        }
    }

    pub(super) fn list_boards(&mut self) -> anyhow::Result<()> {
        self.opener.boards.list().map(|boards| self.remembered = boards)
    }

    /// Notes the boards that have answered, and reports the files that are done.
    pub(super) fn poll_sessions(&mut self) {
        let sessions = self.views.iter_mut().map(|view| &mut view.session).chain(&mut self.closing);
        let outcomes: Vec<_> = sessions.flat_map(Session::finished_files).collect();
        outcomes.into_iter().for_each(|saved| self.report_saved(saved));
        self.closing.retain(Session::is_writing);
        for path in std::mem::take(&mut self.files_to_open) {
            let opened = self.open(Source::Recording(path));
            self.report(opened);
        }
        for index in 0..self.views.len() {
            let name = self.views[index].session.lock().remembered_as.clone();
            if let Some(name) = name.filter(|name| !self.settings_saver.settings.open_boards.contains(name)) {
                self.settings_saver.settings.open_boards.push(name);
                let listed = self.list_boards();
                self.report(listed);
            }
        }
    }

    fn report_saved(&mut self, saved: anyhow::Result<Saved>) {
        match saved {
            Ok(Saved { path, summary, is_recording, is_complete, sought, is_wanted_open }) => {
                let text = format!("Saved {}: {summary}", path.display());
                if is_recording {
                    self.settings_saver.settings.note_file(&path);
                }
                let recording = is_recording.then(|| path.clone()).filter(|_| !is_wanted_open);
                self.show_message(Message::Saved { text, recording, is_complete });
                if is_wanted_open {
                    let opened = self.open(Source::Recording(path));
                    let opened = opened.map(|()| self.views[self.current].go_to.wanted = sought.map(Moment::TimeOfDay));
                    self.report(opened);
                }
            }
            Err(error) => self.report(Err(error)),
        }
    }

    /// Closes a session. What is being written from it goes on without its view, so that the window never waits for
    /// that.
    fn close_session(&mut self, mut session: Session) {
        session.recording.iter_mut().filter(|recording| !recording.is_stopping).for_each(|recording| recording.stop());
        self.closing.extend(session.is_writing().then_some(session));
    }

    fn ask(
        &mut self,
        context: &egui::Context,
        purpose: Purpose,
        title: &'static str,
        extension: &'static str,
        stem: Option<String>,
    ) {
        let wanted = FileRequest { title, extension, directory: self.directory.clone(), stem };
        self.file_dialog = Some((FileDialog::new(context, wanted, self.tries_system_dialogs), purpose));
    }

    fn ask_where_to_save(&mut self, context: &egui::Context, saving: Saving) {
        let Some(view) = self.shown().map(|current| &self.views[current]) else { return };
        let (stem, whole_ns) = (Some(view.session.file_stem()), view.session.lock().store.span_ns());
        let selection_ns = view.focus.span_ns.clone().filter(|_| saving != Saving::All);
        let (title, format) = match (saving, selection_ns.is_some()) {
            (Saving::Picture, _) => {
                return self.ask(context, Purpose::Picture, "Save the window as a PNG", "png", stem);
            }
            (Saving::BlackBox(since), _) => {
                let Some(ticket) = view.session.current_ticket() else { return };
                let purpose = Purpose::File(
                    view.id,
                    Content::BlackBox(ticket, Span::Between { since: since.map(Edge::Ago), until: None }),
                );
                return self.ask(context, purpose, "Fetch the black box", "mcap", stem.map(|stem| stem + "-black-box"));
            }
            (Saving::Export(format), true) => ("Export the selection", Some(format)),
            (Saving::Export(format), false) => ("Export all", Some(format)),
            (_, true) => ("Save the selection", None),
            (_, false) => ("Save all", None),
        };
        if let Some(range_ns) = selection_ns.or(whole_ns) {
            let suffix = match (format, format.and_then(Format::table)) {
                (Some(Format::Foxglove), _) => "-foxglove".to_owned(),
                (_, None | Some(Table::Metrics)) => String::new(),
                (_, Some(table)) => format!("-{}", table.name()),
            };
            let stem = stem.map(|stem| stem + &suffix);
            let purpose = Purpose::File(view.id, Content::Span(format, range_ns));
            self.ask(context, purpose, title, format.map_or("mcap", Format::extension), stem);
        }
    }

    pub(super) fn use_file(&mut self, purpose: Purpose, outcome: Outcome) -> anyhow::Result<()> {
        let Outcome::Chosen(path, existing) = outcome else { return Ok(()) };
        let is_recorded_to = |session: &Session| session.recording.as_ref().is_some_and(|it| it.path == path);
        match purpose {
            Purpose::Open => self.open(Source::Recording(path))?,
            _ if self.views.iter().map(|view| &view.session).chain(&self.closing).any(is_recorded_to) => {
                anyhow::bail!("that file is being recorded to. Choose another name")
            }
            Purpose::Picture => self.screenshot = Some(Screenshot::new(path, existing)),
            Purpose::File(id, content) => {
                let view = self.views.iter_mut().find(|view| view.id == id);
                view.map(|view| view.session.saver.save(SaveRequest { content, path, existing })).transpose()?;
            }
        }
        Ok(())
    }
}
