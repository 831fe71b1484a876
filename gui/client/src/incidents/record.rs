//! The JSON file of an incident. It lies beside the recording and the page, and has the same name.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tegralens_common::text::{grouped, printable};
use tegralens_model::analysis::Severity;

pub(crate) const FORMAT: u32 = 1;

/// Whether a cause goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It has been seen lately.
    Open,
    /// It has not been seen for a while.
    Ended,
}

/// How far an alert has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertState {
    /// It is still being tried.
    Waiting,
    /// Its recipient has taken it.
    Sent,
    /// It has been given up on.
    Failed,
}

/// One alert to one recipient.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    /// What it tells.
    pub status: Status,
    /// `exec` or `webhook`.
    pub to: String,
    /// How far it has come.
    pub state: AlertState,
    /// Why the last try failed.
    pub problem: Option<String>,
}

/// What a watcher that starts anew needs, so that it tells nothing twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resume {
    /// The kind of finding, and what it is about.
    pub subject: String,
    /// What tells it from other causes of that.
    pub cause: Option<String>,
    /// The boot in which it was last seen.
    pub boot_id: String,
    /// When that was, on the board's clock.
    pub last_ns: i64,
}

/// What is known of an incident.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The version of this file's format.
    pub format: u32,
    /// Its files' name without an extension. It begins with its number.
    pub incident: String,
    /// The board's host name.
    pub board: String,
    /// Whether its cause goes on.
    pub status: Status,
    /// How often that has happened.
    pub count: u64,
    /// When it was first seen, if the board knows the time of day.
    pub first_at: Option<String>,
    /// When it was last seen.
    pub last_at: Option<String>,
    /// The finding when it was first seen, as `report --json` has it.
    pub finding: Map<String, Value>,
    /// Why its recording or its page is missing or has holes.
    pub problem: Option<String>,
    /// Who has been told.
    pub alerts: Vec<Alert>,
    /// This is the watcher's own, and no public key.
    pub resume: Resume,
}

impl Record {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes).ok().filter(|record| record.format == FORMAT)
    }

    /// Its number. Those of one directory count from 1.
    pub fn number(&self) -> u64 {
        self.incident.split('-').next().and_then(|number| number.parse::<u32>().ok()).map_or(0, u64::from)
    }

    /// How much its finding matters.
    pub fn severity(&self) -> Severity {
        self.finding.get("severity").and_then(|it| Severity::deserialize(it).ok()).unwrap_or(Severity::Warning)
    }

    /// Returns a text of its finding, such as `headline`, safe to print.
    pub fn text(&self, key: &str) -> String {
        printable(self.finding.get(key).and_then(Value::as_str).unwrap_or_default())
    }

    /// Returns the label and the text of each fact of its finding, safe to print.
    pub fn evidence(&self) -> impl Iterator<Item = (String, String)> {
        let facts = self.finding.get("evidence").and_then(Value::as_array).into_iter().flatten();
        facts.filter_map(|fact| Some((printable(fact["label"].as_str()?), printable(fact["text"].as_str()?))))
    }

    fn untold(&self) -> Option<&Alert> {
        self.alerts.iter().find(|alert| alert.state != AlertState::Sent && alert.problem.is_some())
    }

    /// Whether anything has gone wrong in keeping it or in telling it.
    pub fn has_trouble(&self) -> bool {
        self.problem.is_some() || self.untold().is_some()
    }

    /// When it was first seen, by the watcher's clock, such as `2027-01-02 03:12:07`.
    pub fn when(&self) -> String {
        time_of_day(self.first_at.as_deref())
    }

    /// Says whether it goes on, how often it happened, and what has gone wrong in keeping and telling it.
    pub fn outcome(&self) -> String {
        let status = if self.status == Status::Open { "open" } else { "ended" };
        let count = (self.count > 1).then(|| format!("{} times", grouped(self.count)));
        let untold = self
            .untold()
            .map(|alert| format!("not told by {}: {}", alert.to, alert.problem.as_deref().unwrap_or_default()));
        let parts: Vec<_> =
            [Some(status.to_owned()), count, untold, self.problem.clone()].into_iter().flatten().collect();
        printable(&parts.join(", "))
    }

    /// Says in a few sentences what has begun or ended, safe to print.
    pub fn announcement(&self, status: Status) -> String {
        let (board, times) = (printable(&self.board), grouped(self.count));
        match status {
            Status::Open => format!("{board}: {} at {}. {}", self.text("severity"), self.when(), self.text("summary")),
            Status::Ended => {
                let how_often = if self.count > 1 { format!("{times} times, ") } else { String::new() };
                let last = time_of_day(self.last_at.as_deref());
                format!("{board}: ended, seen {how_often}last at {last}. It was: {}.", self.text("headline"))
            }
        }
    }
}

fn time_of_day(iso: Option<&str>) -> String {
    iso.and_then(|iso| iso.get(..19))
        .map_or_else(|| "an unknown time".to_owned(), |it| printable(&it.replace('T', " ")))
}
