//! Saves each incident and then tells its recipients, and keeps account of both.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde_json::json;
use tegralens_common::text::{cut, printable_json};
use tegralens_link::WatchFigures;

use super::archive::Archive;
use super::outbox::Outbox;
use super::recipients::Recipient;
use super::watcher::Update;
use crate::incidents::{Alert, AlertState, Record, Status};

pub(super) struct Keeper {
    pub(super) archive: Archive,
    pub(super) outboxes: Vec<Outbox>,
    /// The number of the newest incident.
    last_number: u64,
    incidents: u64,
    undelivered: u64,
}

/// Replaces what chat services take for a mention or a link, since a program chooses its own names.
fn for_chat(text: &str) -> String {
    text.replace('<', "‹").replace('>', "›").replace('@', "＠").replace("](", "] (")
}

impl Keeper {
    /// Opens the directory, and queues the alerts that an earlier watcher has left waiting.
    pub(super) fn open(
        directory: &Path,
        size_bytes: u64,
        recipients: &[Recipient],
        now: Instant,
    ) -> anyhow::Result<Self> {
        let outboxes = recipients.iter().cloned().map(Outbox::new).collect();
        let archive = Archive::open(directory, size_bytes)?;
        let last_number = archive.entries.values().map(|entry| entry.record.number()).max().unwrap_or(0);
        let mut keeper = Self { archive, outboxes, last_number, incidents: 0, undelivered: 0 };
        for Record { incident, alerts, .. } in keeper.records() {
            for alert in alerts.into_iter().filter(|alert| alert.state == AlertState::Waiting) {
                match keeper.outboxes.iter().position(|outbox| outbox.recipient.name() == alert.to) {
                    Some(outbox) => keeper.queue(outbox, &incident, alert.status, now),
                    None => {
                        let problem = Some("the watcher was started anew without it".to_owned());
                        keeper.note(&incident, Alert { state: AlertState::Failed, problem, ..alert }, now);
                    }
                }
            }
        }
        Ok(keeper)
    }

    pub(super) fn records(&self) -> Vec<Record> {
        self.archive.entries.values().map(|entry| entry.record.clone()).collect()
    }

    pub(super) fn take(&mut self, Update { record, capture }: Update, now: Instant) {
        let (incident, status) = (record.incident.clone(), record.status);
        let has_begun = record.number() > self.last_number;
        self.last_number = self.last_number.max(record.number());
        if self.archive.entries.contains_key(&incident) {
            self.archive.change(&incident, status == Status::Ended, now, |known| {
                (known.status, known.count, known.last_at, known.resume) =
                    (status, record.count, record.last_at, record.resume);
            });
        } else if has_begun || status == Status::Ended {
            // One that was deleted for room while it was open comes back, without its files, to tell of its end.
            self.archive.add(record, capture, now);
        }
        self.incidents += u64::from(has_begun);
        let news = [has_begun.then_some(Status::Open), (status == Status::Ended).then_some(status)];
        news.into_iter().flatten().for_each(|status| self.tell(&incident, status, now));
    }

    fn tell(&mut self, incident: &str, status: Status, now: Instant) {
        // The record says that the alerts are due before they go out, so that a power cut loses none.
        for to in Vec::from_iter(self.outboxes.iter().map(|outbox| outbox.recipient.name())) {
            self.note(incident, Alert { status, to: to.to_owned(), state: AlertState::Waiting, problem: None }, now);
        }
        self.archive.write(now, false);
        if let Some(entry) = self.archive.entries.get(incident) {
            log::info!("{}", entry.record.announcement(status));
            let page = self.archive.path(entry, "html").filter(|_| status == Status::Open);
            page.iter().for_each(|page| log::info!("Saved {}, with its recording.", page.display()));
        }
        (0..self.outboxes.len()).for_each(|outbox| self.queue(outbox, incident, status, now));
    }

    fn queue(&mut self, outbox: usize, incident: &str, status: Status, now: Instant) {
        let Some(json) = self.json_of(incident, status) else { return };
        let alert = self.outboxes[outbox].push(incident, status, json, now);
        if alert.state == AlertState::Failed {
            self.note(incident, alert, now);
        }
    }

    /// Returns an alert: the finding's keys, with those of the incident beside them.
    fn json_of(&self, incident: &str, status: Status) -> Option<Arc<str>> {
        let entry = self.archive.entries.get(incident)?;
        let (record, [recording, page]) = (&entry.record, ["mcap", "html"].map(|it| self.archive.path(entry, it)));
        let unsaved = self.archive.failure.as_ref().filter(|_| entry.is_unsaved()).map(|(reason, _)| reason);
        let mut text = record.announcement(status);
        if status == Status::Open {
            text += &unsaved
                .map_or_else(|| format!(" Incident {incident}."), |why| format!(" It is not saved yet: {why}."));
        }
        text.extend(
            (self.undelivered > 0).then(|| format!(" Earlier alerts that were not delivered: {}.", self.undelivered)),
        );
        let mut keys = record.finding.clone();
        keys.extend(
            [
                ("text", json!(for_chat(&text))),
                ("status", json!(status)),
                ("count", json!(record.count)),
                ("board", json!(record.board)),
                ("incident", json!(incident)),
                ("first_at", json!(record.first_at)),
                ("last_at", json!(record.last_at)),
                ("recording", json!(recording.as_deref().map(Path::to_string_lossy))),
                ("page", json!(page.as_deref().map(Path::to_string_lossy))),
                ("problem", json!(unsaved.or(record.problem.as_ref()))),
            ]
            .map(|(key, value)| (key.to_owned(), value)),
        );
        Some(printable_json(&serde_json::to_string(&keys).ok()?).into())
    }

    /// Notes how far an alert has come.
    fn note(&mut self, incident: &str, alert: Alert, now: Instant) {
        if let Some(problem) = &alert.problem {
            let next = if alert.state == AlertState::Failed { "It is given up" } else { "It will be tried again" };
            log::warn!("the alert of {incident} was not taken by the {}: {problem}. {next}", alert.to);
        }
        self.undelivered += u64::from(alert.state == AlertState::Failed);
        self.archive.change(incident, true, now, |record| {
            record.alerts.retain(|known| (known.status, &known.to) != (alert.status, &alert.to));
            record.alerts.push(alert);
        });
    }

    /// Sends and writes what is due.
    pub(super) fn poll(&mut self, now: Instant) {
        let ended: Vec<_> = self.outboxes.iter_mut().filter_map(|outbox| outbox.poll(now)).collect();
        ended.into_iter().for_each(|(incident, alert)| self.note(&incident, alert, now));
        self.archive.write(now, false);
    }

    pub(super) fn is_sending(&self) -> bool {
        self.outboxes.iter().any(Outbox::is_trying)
    }

    /// Says which incidents wait for the disk, and why.
    pub(super) fn problem(&self) -> Option<String> {
        let (reason, _) = self.archive.failure.as_ref()?;
        let unsaved: Vec<_> = self.archive.entries.values().filter(|entry| entry.is_unsaved()).collect();
        let newest = &unsaved.last()?.record;
        let (count, when, headline) = (unsaved.len(), newest.when(), newest.text("headline"));
        Some(format!(
            "Not saved: {count}, the newest at {when} ({}). The watcher {}.",
            cut(&headline, 200),
            cut(reason, 400)
        ))
    }

    pub(super) fn add_to(&self, figures: WatchFigures) -> WatchFigures {
        WatchFigures {
            incidents: self.incidents,
            unsaved: self.archive.entries.values().filter(|entry| entry.is_unsaved()).count() as u64,
            lost: self.archive.lost,
            undelivered: self.undelivered,
            problem: self.problem(),
            ..figures
        }
    }
}
