//! The alerts that wait for one recipient. They go out in order, on another thread, and are tried again within bounds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tegralens_common::text::{cut, printable};

use super::recipients::{Recipient, Refusal};
use crate::incidents::{Alert, AlertState, Status};

/// How long one try may take.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The pauses after the failed tries of one alert.
const PAUSES_S: [u64; 7] = [1, 4, 15, 60, 240, 600, 1800];

/// An alert that has waited this long behind others gets one try.
const MAX_AGE: Duration = Duration::from_hours(1);

const MAX_WAITING: usize = 128;

struct Waiting {
    incident: String,
    status: Status,
    json: Arc<str>,
    queued: Instant,
    failed_tries: usize,
}

pub(super) struct Outbox {
    pub(super) recipient: Recipient,
    pub(super) time_limit: Duration,
    waiting: VecDeque<Waiting>,
    next_try: Option<Instant>,
    /// The try of the first alert that is under way.
    running: Option<JoinHandle<Result<(), Refusal>>>,
}

impl Outbox {
    pub(super) fn new(recipient: Recipient) -> Self {
        Self { recipient, time_limit: TIME_LIMIT, waiting: VecDeque::new(), next_try: None, running: None }
    }

    fn alert(&self, status: Status, state: AlertState, problem: Option<&str>) -> Alert {
        Alert {
            status,
            to: self.recipient.name().to_owned(),
            state,
            problem: problem.map(|it| printable(cut(it, 200))),
        }
    }

    /// Queues an alert, and returns its state.
    pub(super) fn push(&mut self, incident: &str, status: Status, json: Arc<str>, now: Instant) -> Alert {
        if self.waiting.len() >= MAX_WAITING {
            return self.alert(status, AlertState::Failed, Some("too many alerts wait already"));
        }
        self.waiting.push_back(Waiting { incident: incident.to_owned(), status, json, queued: now, failed_tries: 0 });
        self.alert(status, AlertState::Waiting, None)
    }

    pub(super) fn is_trying(&self) -> bool {
        self.running.is_some()
    }

    /// Starts what is due. Returns an incident and the state of its alert, when a try has ended.
    pub(super) fn poll(&mut self, now: Instant) -> Option<(String, Alert)> {
        let ended = self.running.take_if(|running| running.is_finished());
        let outcome =
            ended.and_then(|ended| self.conclude(ended.join().unwrap_or_else(|_| Err("it crashed".into())), now));
        if let Some(first) = self.waiting.front().filter(|_| self.running.is_none() && self.next_try <= Some(now)) {
            let (recipient, json, limit) = (self.recipient.clone(), Arc::clone(&first.json), self.time_limit);
            self.running = std::thread::Builder::new().spawn(move || recipient.tell(&json, limit)).ok();
        }
        outcome
    }

    fn conclude(&mut self, outcome: Result<(), Refusal>, now: Instant) -> Option<(String, Alert)> {
        let mut tried = self.waiting.pop_front()?;
        let Err(Refusal { reason, is_final }) = outcome else {
            return Some((tried.incident, self.alert(tried.status, AlertState::Sent, None)));
        };
        let pause_s = PAUSES_S.get(tried.failed_tries).filter(|_| !is_final && now - tried.queued < MAX_AGE);
        self.next_try = pause_s.map(|seconds| now + Duration::from_secs(*seconds));
        let state = if pause_s.is_some() { AlertState::Waiting } else { AlertState::Failed };
        let outcome = (tried.incident.clone(), self.alert(tried.status, state, Some(&reason)));
        if pause_s.is_some() {
            tried.failed_tries += 1;
            self.waiting.push_front(tried);
        }
        Some(outcome)
    }
}
