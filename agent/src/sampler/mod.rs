//! Asks each sensor when it is due, and turns the answers into frames.

mod latest;
mod pool;

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tegralens_protocol::{
    Board, EncodeError, Frame, Gap, GapCause, Log, Metric, Payload, ProcessesEncoder, ReadingsEncoder,
};

pub(crate) use self::latest::Latest;
use self::pool::{Job, Pool};
use crate::history::History;
use crate::sensors::{self, Read, Sample, Sensor};
use crate::{lock, monotonic_ns};

/// After this long without an answer, a sensor's metrics become gaps.
const HANG_NS: u64 = 2_000_000_000;

struct Slot {
    /// `None` while a thread is reading it.
    read: Option<Read>,
    period_ns: u64,
    due_ns: u64,
    asked_ns: u64,
    /// All that it has given, for the gap when it fails.
    metrics: Vec<Metric>,
}

pub(crate) struct Sampler {
    slots: Vec<Slot>,
    pool: Pool,
    period_ns: u64,
    pub(crate) latest: Arc<Mutex<Latest>>,
    readings: ReadingsEncoder,
    tables: ProcessesEncoder,
    history: Arc<History>,
}

impl Sampler {
    pub(crate) fn new(root: &Path, period: Duration, history: Arc<History>) -> Self {
        Self::with_sensors(sensors::all(root), period, history)
    }

    fn with_sensors(sensors: Vec<Sensor>, period: Duration, history: Arc<History>) -> Self {
        let slot = |Sensor { metrics, period, read }| Slot {
            read: Some(read),
            period_ns: period.as_nanos() as u64,
            due_ns: 0,
            asked_ns: 0,
            metrics,
        };
        Self {
            latest: Arc::new(Mutex::new(Latest(vec![Sample::default(); sensors.len()]))),
            slots: sensors.into_iter().map(slot).collect(),
            pool: Pool::default(),
            period_ns: period.as_nanos() as u64,
            readings: ReadingsEncoder::default(),
            tables: ProcessesEncoder::default(),
            history,
        }
    }

    /// Ticks, a period from now and on, until the sender of `stop` is dropped.
    pub(crate) fn run(mut self, stop: &Receiver<()>) {
        let mut next_ns = monotonic_ns();
        loop {
            let now_ns = monotonic_ns();
            next_ns += self.period_ns;
            if next_ns < now_ns {
                // Ticks that a stall has cost are not made up for in a burst.
                next_ns = now_ns + self.period_ns;
            }
            if stop.recv_timeout(Duration::from_nanos(next_ns - now_ns)) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            self.tick(monotonic_ns());
        }
    }

    /// Whether no sensor is still being read.
    pub(crate) fn is_settled(&self) -> bool {
        self.slots.iter().all(|slot| slot.read.is_some())
    }

    pub(crate) fn tick(&mut self, now_ns: u64) {
        let mut jobs = Vec::new();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            // Ticks jitter, so the one nearest to the due time takes it.
            if now_ns + self.period_ns / 2 >= slot.due_ns
                && let Some(read) = slot.read.take()
            {
                (slot.asked_ns, slot.due_ns) = (now_ns, now_ns + slot.period_ns);
                jobs.push(Job { slot: index, read });
            }
        }

        let mut answers = Vec::new();
        for (job, answer) in self.pool.run(jobs) {
            let slot = &mut self.slots[job.slot];
            slot.read = Some(job.read);
            // After a hang, the value is of the moment when the file woke up.
            answers.push((job.slot, if now_ns - slot.asked_ns < HANG_NS { slot.asked_ns } else { now_ns }, answer));
        }
        for (index, slot) in self.slots.iter().enumerate() {
            if slot.read.is_none() && now_ns - slot.asked_ns >= HANG_NS {
                answers.push((index, now_ns, Err(Gap::new(GapCause::Failed, "reading it hangs"))));
            }
        }
        answers.sort_by_key(|&(index, time_ns, _)| (time_ns, index));
        if let Err(error) = self.publish(now_ns, answers) {
            eprintln!("tegralens-agent: a sample was lost: {error}");
        }
    }

    fn publish(&mut self, now_ns: u64, answers: Vec<(usize, u64, Result<Sample, Gap>)>) -> Result<(), EncodeError> {
        let mut latest = lock(&self.latest);
        let mut has_new_table = false;
        for (index, time_ns, answer) in answers {
            let known = &mut self.slots[index].metrics;
            let sample = answer.unwrap_or_else(|gap| Sample {
                readings: known.iter().map(|metric| (metric.clone(), Err(gap.clone()))).collect(),
                ..Sample::default()
            });
            for (position, (metric, raw)) in sample.readings.iter().enumerate() {
                self.readings.push(time_ns, metric, raw.as_ref().copied());
                if known.get(position) != Some(metric) && !known.contains(metric) {
                    known.push(metric.clone());
                }
            }
            has_new_table |= sample.processes.is_some() || sample.gpu_holders.is_some();
            latest.0[index] = sample;
        }

        let values = self.readings.pending_values();
        if let Some(frame) = self.readings.finish()? {
            if frame.starts_segment() {
                self.history.append(Log::Readings, 0, board_frame(&latest, self.history.run_id)?, 0);
            }
            self.history.append(Log::Readings, 0, frame, values);
        }
        if has_new_table {
            self.history.append(Log::Readings, 0, self.tables.encode(now_ns, &latest.process_table())?, 0);
        }
        Ok(())
    }
}

/// The board as of now, with both clocks read together.
pub(crate) fn board_frame(latest: &Latest, run_id: u64) -> Result<Frame, EncodeError> {
    let wall_clock_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64);
    Board { run_id, wall_clock_ns, ..latest.board() }.to_frame(monotonic_ns())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_sensor_becomes_a_gap_holds_up_no_other_and_comes_back() {
        let sensor = |name: &str, mut raw: Box<dyn FnMut() -> i64 + Send>| {
            let metric = Metric::new(name, "count");
            let metrics = vec![metric.clone()];
            let read = move || Ok(Sample { readings: vec![(metric.clone(), Ok(raw()))], ..Sample::default() });
            Sensor { metrics, period: Duration::ZERO, read: Box::new(read) }
        };
        let (release, released) = std::sync::mpsc::channel::<i64>();
        let sensors =
            vec![sensor("hung", Box::new(move || released.recv().unwrap_or(7))), sensor("sound", Box::new(|| 5))];
        let mut sampler = Sampler::with_sensors(sensors, Duration::from_secs(1), Arc::new(History::new(1)));

        let mut now_ns = 0;
        let mut reaches = |expected: [Result<i64, GapCause>; 2]| {
            (0..1000).any(|_| {
                now_ns += 1_000_000_000;
                sampler.tick(now_ns);
                lock(&sampler.latest).readings().map(|(_, raw)| raw.clone().map_err(|gap| gap.cause)).eq(expected)
            })
        };
        assert!(reaches([Err(GapCause::Failed), Ok(5)]));
        drop(release);
        assert!(reaches([Ok(7), Ok(5)]));
    }
}
