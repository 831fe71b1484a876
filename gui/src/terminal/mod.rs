//! `tegralens top`: the view in a terminal.
//!
//! Once a second the [`source`] makes a [`snapshot`], the [`view`] turns that into lines with its [`pages`], and the
//! [`screen`] sends what has changed.

mod kernel_rates;
mod keys;
mod pages;
mod screen;
mod snapshot;
mod source;
mod table;
mod text;
mod view;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Context;
use ratatui::crossterm::event::{self, Event};
use tegralens_client::boards::Boards;
use tegralens_client::stop::StopRequest;

use self::keys::Order;
use self::pages::Canvas;
use self::screen::Screen;
use self::snapshot::Snapshot;
use self::source::Source;
use self::view::{Heading, View};
use crate::commands::top::{Opened, Silence};

const SECOND_NS: i64 = 1_000_000_000;

const PERIOD: Duration = Duration::from_secs(1);

/// Until the first full picture is there, and while a file is being saved, it looks more often.
const BUSY_PERIOD: Duration = Duration::from_millis(200);

struct Top {
    // The terminal is given back first, since the source may take a moment to finish a file.
    screen: Screen,
    _silence: Silence,
    source: Source,
    view: View,
    snapshot: Snapshot,
}

/// Shows a session until the user leaves or a signal comes.
pub(crate) fn run(Opened { session, is_this_machine, silence }: Opened, boards: Boards) -> anyhow::Result<()> {
    let (stop, is_to_suspend) = (StopRequest::from_signals()?, Arc::<AtomicBool>::default());
    #[cfg(unix)]
    for (signal, flag) in
        [(signal_hook::consts::SIGQUIT, &stop.is_asked), (signal_hook::consts::SIGTSTP, &is_to_suspend)]
    {
        signal_hook::flag::register(signal, Arc::clone(flag))?;
    }
    let source = Source::new(session, is_this_machine, boards)?;
    let screen = Screen::take().context("cannot take over the terminal. For text, use `tegralens-agent status`")?;

    let top = Top { screen, source, view: View::default(), snapshot: Snapshot::default(), _silence: silence };
    let outcome = top.run(&stop.is_asked, &is_to_suspend);
    outcome.or_else(|error| if stop.has_hung_up.load(Relaxed) { Ok(()) } else { Err(error) })
}

/// Reads keys on a thread of its own, since crossterm never returns from a terminal that has hung up.
fn events() -> std::io::Result<Receiver<Event>> {
    let (sender, events) = mpsc::sync_channel(64);
    std::thread::Builder::new()
        .name("keys".into())
        .spawn(move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {})?;
    Ok(events)
}

impl Top {
    fn run(mut self, is_to_stop: &AtomicBool, is_to_suspend: &AtomicBool) -> anyhow::Result<()> {
        let (events, mut due) = (events()?, Instant::now());
        while !is_to_stop.load(Relaxed) {
            anyhow::ensure!(self.screen.is_taken(), "a part of tegralens has crashed; please report the message above");
            if Instant::now() >= due {
                // A file that has been read stays as it is.
                if self.source.is_live() || self.source.is_starting() {
                    self.refresh();
                }
                self.view.message = self.source.saved().or(self.view.message.take());
                let is_busy = self.source.is_starting() || self.source.session.is_writing();
                due = Instant::now() + if is_busy { BUSY_PERIOD } else { PERIOD };
            }
            self.draw()?;
            let order = match events.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Event::Key(key)) if !key.is_release() => self.view.press(key, &self.snapshot),
                Ok(Event::Resize(..)) => Some(Order::Redraw),
                Ok(_) | Err(RecvTimeoutError::Timeout) => is_to_suspend.swap(false, Relaxed).then_some(Order::Suspend),
                Err(RecvTimeoutError::Disconnected) => anyhow::bail!("cannot read the terminal's keys"),
            };
            match order {
                Some(Order::Quit) => break,
                #[cfg(unix)]
                Some(Order::Suspend) => self.screen.suspend()?,
                #[cfg(not(unix))]
                Some(Order::Suspend) => {}
                Some(Order::Redraw) => self.screen.forget(),
                Some(Order::Refresh) => self.refresh(),
                Some(Order::Save) => {
                    self.view.message = Some(
                        self.source
                            .save()
                            .map_or_else(|error| format!("Not saved: {error:#}."), |()| "Saving.".to_owned()),
                    );
                    due = Instant::now();
                }
                Some(Order::Switch(switch)) => self.switch(switch),
                None => {}
            }
        }
        Ok(())
    }

    /// A paused view takes its snapshots too, since those keep the session small.
    fn refresh(&mut self) {
        let snapshot = self.source.snapshot(self.view.cursor_ns);
        if !self.view.is_paused {
            self.snapshot = snapshot;
        }
    }

    fn switch(&mut self, switch: tegralens_link::Switch) {
        match self.source.trouble() {
            Ok(None) => self.source.session.switch(switch),
            _ => self.view.message = Some("Nothing was switched, since the board is not connected.".to_owned()),
        }
    }

    fn draw(&mut self) -> anyhow::Result<()> {
        let (label, trouble, look) = (self.source.session.label(), self.source.trouble()?, self.screen.look);
        let heading =
            Heading { label: &label, trouble: trouble.as_deref(), notice: self.source.session.own_agent_notice() };
        Ok(self.screen.draw(|width, height| {
            self.view.lines(Canvas { snapshot: &self.snapshot, look, width, height }, &heading)
        })?)
    }
}
