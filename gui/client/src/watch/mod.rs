//! `tegralens watch`: follows a board, saves each incident, and tells somebody.
//!
//! The [`Watcher`] finds incidents. The keeper puts them into the archive, and their alerts into the outboxes.

mod archive;
mod capture;
mod causes;
mod keeper;
mod outbox;
mod recipients;
mod tallies;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod watcher;

use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use anyhow::bail;
use jiff::tz::TimeZone;
use tegralens_link::{Event, LinkError, Start, Subscription, Ticket, WatchFigures, Wish};
use tegralens_protocol::{Board, Payload};

use self::keeper::Keeper;
use crate::stop::StopRequest;

pub use self::capture::Capture;
pub use self::recipients::{Recipient, WEBHOOK_VARIABLE};
pub use self::watcher::{Rules, Update, Watcher};

/// This many wire frames wait while the disk is slow, which is some 20 s. After them the agent's history holds more.
const QUEUED_EVENTS: usize = 512;

const BATCH_PERIOD: Duration = Duration::from_millis(500);
const POLL_PERIOD: Duration = Duration::from_millis(250);
const FIGURES_PERIOD: Duration = Duration::from_secs(2);

/// A board that sends nothing for this long is an incident. A restart of its agent takes less.
const SILENCE: Duration = Duration::from_secs(30);

/// What to watch, and what to do with incidents.
pub struct Watch {
    /// The board.
    pub ticket: Ticket,
    /// Where incidents are saved.
    pub directory: PathBuf,
    /// How much they may take there.
    pub size_bytes: u64,
    /// Who is told.
    pub recipients: Vec<Recipient>,
    /// What to look for.
    pub rules: Rules,
}

/// A watch under way.
struct Running {
    watcher: Watcher,
    keeper: Keeper,
    /// When the board last sent anything, unless its silence has been told of.
    heard: Option<Instant>,
    /// Why there is no connection, if there is none.
    outage: Option<LinkError>,
}

impl Watch {
    /// Watches until it is asked to stop, or until the agent refuses it. `on_start` is called once the directory is its own.
    pub fn run(self, stop: &StopRequest, on_start: impl FnOnce()) -> anyhow::Result<()> {
        let started = Instant::now();
        let keeper = Keeper::open(&self.directory, self.size_bytes, &self.recipients, started)?;
        on_start();
        let watcher = Watcher::new(self.rules, TimeZone::system(), keeper.records());
        let mut running = Running { watcher, keeper, heard: None, outage: None };
        // On the board, batches spare its CPU. Elsewhere they would lose the last moment of a board that dies.
        let is_on_board = self.ticket.address().parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
        let batch_period = if is_on_board { BATCH_PERIOD } else { Duration::ZERO };
        let (subscription, events) =
            Subscription::queued(self.ticket, Wish { start: Start::Oldest, batch_period }, QUEUED_EVENTS)?;
        let watcher_id = std::hash::RandomState::new().hash_one(started);
        let (mut polled, mut published) = (started, started);
        while !stop.is_asked.load(Relaxed) && !running.outage.as_ref().is_some_and(LinkError::is_final) {
            match events.recv_timeout(POLL_PERIOD) {
                Ok(event) => running.take(event),
                Err(_) => running.check_for_silence(),
            }
            if polled.elapsed() >= POLL_PERIOD {
                polled = Instant::now();
                running.keeper.poll(polled);
            }
            if published.elapsed() >= FIGURES_PERIOD {
                published = Instant::now();
                subscription.publish(WatchFigures { watcher_id, ..running.keeper.add_to(running.watcher.figures()) });
            }
        }
        events.try_iter().take(QUEUED_EVENTS).for_each(|event| running.take(event));
        running.finish()
    }
}

impl Running {
    fn keep(&mut self, updates: Vec<Update>) {
        updates.into_iter().for_each(|update| self.keeper.take(update, Instant::now()));
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Connected(_, greeting) => {
                log::info!("Watching {}.", Board::from_frame(&greeting).unwrap_or_default().title());
                self.watcher.connected(&greeting, SystemTime::now());
                self.outage = None;
            }
            Event::Frame(frame) => {
                self.heard = Some(Instant::now());
                let updates = self.watcher.take(frame);
                self.keep(updates);
            }
            Event::Disconnected(error) => {
                if self.outage.is_none() && !error.is_final() {
                    log::info!("Trying again: {error}.");
                }
                self.outage = Some(error);
            }
            Event::Preview(_) | Event::Heads(_) => {}
        }
    }

    fn check_for_silence(&mut self) {
        if self.heard.take_if(|heard| heard.elapsed() >= SILENCE).is_some() {
            let reason =
                self.outage.as_ref().map_or_else(|| "its agent has no readings".to_owned(), LinkError::to_string);
            let updates = self.watcher.note_silence(&reason);
            self.keep(updates);
        }
    }

    /// Saves what is left, and gives the alerts that are due one try. The next watcher tries the others.
    fn finish(mut self) -> anyhow::Result<()> {
        let updates = match self
            .outage
            .clone()
            .filter(|error| matches!(error, LinkError::AnotherKey(_) | LinkError::Incompatible(_)))
        {
            Some(error) if self.heard.is_some() => self.watcher.note_silence(&error.to_string()),
            _ => self.watcher.finish(),
        };
        self.keep(updates);
        let stopped = Instant::now();
        self.keeper.archive.write(stopped, true);
        self.keeper.poll(stopped);
        while self.keeper.is_sending() && stopped.elapsed() < outbox::TIME_LIMIT + POLL_PERIOD {
            std::thread::sleep(Duration::from_millis(20));
            self.keeper.poll(stopped);
        }
        self.keeper.archive.write(stopped, true);
        if let Some(problem) = self.keeper.problem() {
            bail!("incidents are lost. {problem}");
        }
        self.outage.filter(LinkError::is_final).map_or(Ok(()), |error| Err(error.into()))
    }
}
