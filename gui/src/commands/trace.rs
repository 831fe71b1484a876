//! `tegralens trace`: lists a board's traced programs, or changes their mode.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::bail;
use tegralens_common::tracing_text::{Switched, status_lines, trace_verdict};
use tegralens_link::{Event, Start, Subscription, Ticket};
use tegralens_protocol::{Kind, Log, Payload, ProbeStatus, SetTracing, Source, Tracing};

/// The agent first sends the last seconds, which name every program. They are over once a wire frame is newer than the
/// connection, or none has come for this long.
const QUIET: Duration = Duration::from_millis(600);

/// A dormant probe looks for orders four times a second, and then may have to load CUPTI.
const PATIENCE: Duration = Duration::from_secs(5);

struct Programs {
    events: Receiver<Event>,
    pid: Option<u32>,
    /// The pid and the status of each program that runs, by source.
    running: BTreeMap<u32, (u32, ProbeStatus)>,
}

impl Programs {
    /// Takes the next wire frame, and returns its log and its time, if one comes `within` that time.
    fn follow(&mut self, within: Duration) -> anyhow::Result<Option<(Log, u64)>> {
        loop {
            match self.events.recv_timeout(within) {
                Ok(Event::Connected(_) | Event::Preview(_) | Event::Heads(_)) => {}
                Ok(Event::Disconnected(error)) => bail!(error),
                Ok(Event::Frame(frame)) => {
                    let source = (frame.kind() == Kind::SOURCE).then(|| Source::from_frame(&frame)).transpose()?;
                    match source.filter(|source| self.pid.is_none_or(|pid| pid == source.pid)) {
                        Some(Source { ended: true, .. }) => drop(self.running.remove(&frame.source())),
                        Some(Source { pid, status, .. }) => {
                            drop(self.running.insert(frame.source(), (pid, status.bounded())))
                        }
                        None => {}
                    }
                    return Ok(Some((frame.log(), frame.time_ns())));
                }
                Err(_) => return Ok(None),
            }
        }
    }

    fn catch_up(&mut self) -> anyhow::Result<()> {
        let Some((_, connected_ns)) = self.follow(Duration::MAX)? else { return Ok(()) };
        let mut heard = Instant::now();
        while heard.elapsed() < QUIET {
            match self.follow(QUIET)? {
                Some((Log::Activity, time_ns)) if time_ns > connected_ns => break,
                Some((Log::Activity, _)) => heard = Instant::now(),
                _ => {}
            }
        }
        Ok(())
    }

    fn all(&self, holds: impl Fn(&ProbeStatus) -> bool) -> bool {
        self.running.values().all(|(_, status)| holds(status))
    }
}

pub(crate) fn trace(ticket: Ticket, pid: Option<u32>, tracing: Option<Tracing>) -> anyhow::Result<()> {
    let (subscription, events) = Subscription::queued(ticket, Start::Now, 64)?;
    let mut programs = Programs { events, pid, running: BTreeMap::new() };
    programs.catch_up()?;

    let mut stdout = std::io::stdout();
    let has_switched = |status: &ProbeStatus| tracing.is_none_or(|asked| asked == status.tracing);
    if let Some(tracing) = tracing.filter(|_| !programs.running.is_empty()) {
        subscription.set_tracing(SetTracing { pid, tracing });
        // This waits for a moment even if all have switched: the order must leave, and a probe with a problem tries
        // again.
        let asked = Instant::now();
        while asked.elapsed() < if programs.all(has_switched) { QUIET } else { PATIENCE } {
            programs.follow(QUIET / 6)?;
        }
    }
    programs
        .running
        .values()
        .flat_map(|(pid, status)| status_lines(status, *pid))
        .try_for_each(|line| writeln!(stdout, "{line}"))?;

    let state = |(_, status): &(u32, ProbeStatus)| Switched {
        has_switched: has_switched(status),
        has_problem: status.problem.is_some(),
    };
    let states: Vec<_> = programs.running.values().map(state).collect();
    Ok(write!(stdout, "{}", trace_verdict(pid, tracing.is_some(), &states).map_err(anyhow::Error::msg)?)?)
}
