//! `tegralens trace`: lists a board's traced programs, or changes their mode.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::bail;
use tegralens_common::tracing_text::{Switched, cpu_lines, status_lines, trace_verdict};
use tegralens_link::{Event, Start, Subscription, Switch, Ticket};
use tegralens_protocol::{
    CpuSamples, Kind, Log, MeasureGpuTime, Payload, ProbeStatus, SetCpuSampling, SetTracing, Source, Tracing,
};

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
    /// The sampler's notes, for each source whose threads are sampled.
    cpu_notes: BTreeMap<u32, Vec<String>>,
}

/// What `trace` is to change.
pub(crate) struct Changes {
    pub(crate) tracing: Option<Tracing>,
    pub(crate) samples_cpu: Option<bool>,
    pub(crate) gpu_time: Option<Duration>,
}

impl Programs {
    /// Takes the next wire frame, and returns its log and its time, if one comes `within` that time.
    fn follow(&mut self, within: Duration) -> anyhow::Result<Option<(Log, u64)>> {
        loop {
            match self.events.recv_timeout(within) {
                Ok(Event::Connected(..) | Event::Preview(_) | Event::Heads(_)) => {}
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
                    match CpuSamples::from_frame(&frame) {
                        Ok(samples) if samples.is_last => drop(self.cpu_notes.remove(&frame.source())),
                        Ok(samples) => drop(self.cpu_notes.insert(frame.source(), samples.notes)),
                        Err(_) => {}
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

    fn has_switched(&self, source: u32, changes: &Changes) -> bool {
        changes.tracing.is_none_or(|asked| asked == self.running[&source].1.tracing)
            && changes.samples_cpu.is_none_or(|is_on| is_on == self.cpu_notes.contains_key(&source))
    }
}

pub(crate) fn trace(ticket: Ticket, pid: Option<u32>, changes: &Changes) -> anyhow::Result<()> {
    let (subscription, events) = Subscription::queued(ticket, Start::Now, 64)?;
    let mut programs = Programs { events, pid, running: BTreeMap::new(), cpu_notes: BTreeMap::new() };
    programs.catch_up()?;

    let mut stdout = std::io::stdout();
    let is_switch = changes.tracing.is_some() || changes.samples_cpu.is_some();
    let seconds = changes.gpu_time.map(|it| it.as_secs_f64().ceil().min(MeasureGpuTime::MAX_SECONDS.into()) as u32);
    let switches = [
        changes.tracing.map(|tracing| Switch::Tracing(SetTracing { pid, tracing })),
        changes.samples_cpu.map(|is_on| Switch::CpuSampling(SetCpuSampling { pid, is_on })),
        seconds.map(|seconds| Switch::GpuTime(MeasureGpuTime { seconds })),
    ];
    if is_switch && !programs.running.is_empty() || seconds.is_some() {
        switches.into_iter().flatten().for_each(|switch| subscription.switch(switch));
        // This waits for a moment even if all have switched: the order must leave, and a probe with a problem tries
        // again.
        let asked = Instant::now();
        let have_all_switched =
            |programs: &Programs| programs.running.keys().all(|&it| programs.has_switched(it, changes));
        while asked.elapsed() < if have_all_switched(&programs) { QUIET } else { PATIENCE } {
            programs.follow(QUIET / 6)?;
        }
    }
    if let Some(seconds) = seconds {
        writeln!(
            stdout,
            "Asked for {seconds} s of GPU time by process. `tegralens-agent doctor` says whether it works."
        )?;
        if !is_switch {
            return Ok(());
        }
    }
    let mut states = Vec::new();
    for (&source, (pid, status)) in &programs.running {
        let lines = [status_lines(status, *pid), cpu_lines(programs.cpu_notes.get(&source).map(Vec::as_slice))];
        lines.iter().flatten().try_for_each(|line| writeln!(stdout, "{line}"))?;
        let has_problem = status.problem.is_some() && changes.tracing.is_some();
        states.push(Switched { has_switched: programs.has_switched(source, changes), has_problem });
    }
    Ok(write!(stdout, "{}", trace_verdict(pid, is_switch, &states).map_err(anyhow::Error::msg)?)?)
}
