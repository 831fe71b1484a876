//! The process that samples the hardware counters. It ends when the agent closes its socket, which releases the
//! counters.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tegralens_common::text::cut;
use tegralens_common::{cupti_discovery, probe_socket};
use tegralens_protocol::{CounterColumn, Counters, Gap, GapCause, Metric, Payload};

use super::choice::full_names;
use super::cupti::{self, Chip, Cupti, Sample, Trigger};
use super::{CounterSelection, Explanation, compatible, failed};
use crate::host::clock::monotonic_ns;

const READ_PERIOD: Duration = Duration::from_millis(100);
const MAX_PROBLEM_BYTES: usize = 4096;

/// The exit code for a fault that another try would meet again.
pub(crate) const LASTING_FAULT: u8 = 2;

enum Stop {
    AgentLeft,
    Passing(Gap),
    Lasting(Gap),
}

impl From<io::Error> for Stop {
    fn from(_: io::Error) -> Self {
        Self::AgentLeft
    }
}

impl From<Gap> for Stop {
    fn from(gap: Gap) -> Self {
        if gap.cause == GapCause::Failed { Self::Passing(gap) } else { Self::Lasting(gap) }
    }
}

impl From<cupti::Refusal> for Stop {
    fn from(refusal: cupti::Refusal) -> Self {
        Gap::from(refusal).into()
    }
}

fn send(mut socket: &UnixStream, counters: &Counters) -> io::Result<()> {
    socket.write_all(counters.to_frame(monotonic_ns()).map_err(io::Error::other)?.as_bytes())
}

/// Samples until that fails or the agent leaves. Returns the exit code, and the fault that was reported to the agent.
pub(crate) fn run(
    root: &Path,
    runtime: &Path,
    wanted: &CounterSelection,
    rate_hz: u32,
) -> anyhow::Result<(u8, Option<Gap>)> {
    let socket = UnixStream::connect(runtime.join(probe_socket::FILE_NAME))
        .context("no agent is running. `tegralens-agent serve --counters` starts one, and this sampler")?;
    // An empty message goes first, so that the agent notices a crash in CUPTI.
    send(&socket, &Counters::default())?;
    let Err(stop) = sample(root, &socket, wanted, 1_000_000_000 / u64::from(rate_hz));
    let (code, gap) = match stop {
        Stop::AgentLeft => return Ok((0, None)),
        Stop::Passing(gap) => (1, gap),
        Stop::Lasting(gap) => (LASTING_FAULT, gap),
    };
    let problem = Some(Gap::new(gap.cause, cut(&gap.detail, MAX_PROBLEM_BYTES)));
    drop(send(&socket, &Counters { problem, ..Counters::default() }));
    Ok((code, Some(gap)))
}

fn open_chip(root: &Path) -> Result<Chip, Gap> {
    let cupti = Cupti::load()?;
    if cupti_discovery::lacks_privilege(root, rustix::process::geteuid().is_root()) {
        return Err(cupti::needs_root());
    }
    cupti.chip(&cupti.start_and_name_chip(compatible(root).contains("nvidia,tegra"))?, cupti.availability()?)
}

fn sample(
    root: &Path,
    socket: &UnixStream,
    wanted: &CounterSelection,
    period_ns: u64,
) -> Result<std::convert::Infallible, Stop> {
    let chip = open_chip(root)?;
    let counters = wanted.on(&chip).map_err(Stop::Lasting)?;
    if let Some(refusal) = Explanation::of(&chip, wanted)?.refusal() {
        return Err(Stop::Lasting(failed(refusal)));
    }
    let metrics = counters.iter().map(|counter| counter.metric()).collect();
    let mut batcher = Batcher::new(metrics, period_ns);
    loop {
        let mut session = chip.sample(&full_names(&counters), period_ns)?;
        batcher.begin_session(session.trigger);
        std::thread::sleep(READ_PERIOD);
        while let Some(samples) = session.take()? {
            let batches = batcher.take(&samples, monotonic_ns());
            // Sending an empty batch finds out whether the agent is still there.
            let sign_of_life = batches.is_empty().then(Counters::default);
            batches.iter().chain(&sign_of_life).try_for_each(|batch| send(socket, batch))?;
            std::thread::sleep(READ_PERIOD);
        }
        send(socket, &Counters::default())?;
    }
}

/// Makes wire frames of samples, and numbers them so that those that are missing can be counted.
struct Batcher {
    metrics: Vec<(Metric, f64)>,
    period_ns: u64,
    trigger: Trigger,
    is_first_of_session: bool,
    number: u64,
    /// The end of the last sample that was taken.
    end_ns: Option<u64>,
}

impl Batcher {
    fn new(metrics: Vec<(Metric, f64)>, period_ns: u64) -> Self {
        Self { metrics, period_ns, trigger: Trigger::Time, is_first_of_session: true, number: 0, end_ns: None }
    }

    fn begin_session(&mut self, trigger: Trigger) {
        (self.trigger, self.is_first_of_session) = (trigger, true);
    }

    fn take(&mut self, samples: &[Sample], now_ns: u64) -> Vec<Counters> {
        const SLACK_NS: u64 = 1_000_000_000;

        let length_ns = |sample: &Sample| sample.end_ns.wrapping_sub(sample.start_ns);
        let sound_ns = match self.trigger {
            Trigger::Time => self.period_ns - self.period_ns / 20..=self.period_ns + self.period_ns / 20,
            // This range covers a clock from 50 MHz to 4 GHz.
            Trigger::Cycles => self.period_ns / 4..=self.period_ns * 20,
        };
        // A session's first sample reaches back to before its start.
        let skipped = usize::from(!samples.is_empty() && std::mem::take(&mut self.is_first_of_session));
        let is_sound = |sample: &&Sample| sound_ns.contains(&length_ns(sample)) && sample.end_ns <= now_ns + SLACK_NS;
        let sound: Vec<_> = samples[skipped..].iter().filter(is_sound).collect();
        let batch = |run: &[&Sample]| {
            let (start_ns, end_ns, period_ns) = (run[0].start_ns, run[run.len() - 1].end_ns, length_ns(run[0]));
            let gap_ns = self.end_ns.replace(end_ns).map_or(0, |last_ns| start_ns.saturating_sub(last_ns));
            let number = self.number + (gap_ns + period_ns / 2) / period_ns;
            self.number = number + run.len() as u64;
            let column = |(index, (metric, scale)): (usize, &(Metric, f64))| {
                let raw = |it: &&Sample| {
                    Some(it.values[index] * scale).filter(|it| it.is_finite()).map(|it| it.round() as i64)
                };
                CounterColumn { metric: metric.clone(), raws: run.iter().map(raw).collect() }
            };
            Counters {
                number,
                start_ns,
                end_ns,
                columns: self.metrics.iter().enumerate().map(column).collect(),
                problem: None,
            }
        };
        // A wire frame's samples are of one length, and have no gap between them.
        let goes_on = |one: &&Sample, next: &&Sample| {
            let deviation_ns = one.end_ns.abs_diff(next.start_ns).max(length_ns(one).abs_diff(length_ns(next)));
            deviation_ns <= length_ns(one) / 20
        };
        sound.chunk_by(goes_on).map(batch).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_sample_is_dropped_and_a_gap_splits_the_frame_and_shows_in_the_numbers() {
        let metrics = vec![(Metric::new("counter.x", "percent").scaled(1, 10), 10.0)];
        let mut batcher = Batcher::new(metrics, 1000);
        let samples = [(0, 5000, 1.0), (5000, 6000, 2.04), (6000, 7001, f64::NAN), (10_000, 11_000, 3.0)];
        let samples = samples.map(|(start_ns, end_ns, value)| Sample { start_ns, end_ns, values: vec![value] });
        let batches = batcher.take(&samples, 20_000);
        let seen: Vec<_> = batches.iter().map(|it| (it.number, it.start_ns, &it.columns[0].raws[..])).collect();
        assert_eq!(seen, [(0, 5000, &[Some(20), None][..]), (5, 10_000, &[Some(30)])]);
    }

    #[test]
    fn samples_by_cycles_follow_the_clock_and_none_counts_as_lost() {
        let mut batcher = Batcher::new(vec![(Metric::new("counter.x", "percent"), 1.0)], 1000);
        batcher.begin_session(Trigger::Cycles);
        let ends_ns = [0, 2000, 5268, 8536, 10_000, 10_769, 11_538];
        let sample = |ends_ns: &[u64]| Sample { start_ns: ends_ns[0], end_ns: ends_ns[1], values: vec![1.0] };
        let batches = batcher.take(&Vec::from_iter(ends_ns.windows(2).map(sample)), 20_000);
        let seen: Vec<_> = batches.iter().map(|it| (it.number, it.samples(), it.period_ns())).collect();
        assert_eq!(seen, [(0, 2, 3268), (2, 1, 1464), (3, 2, 769)]);
    }
}
