//! Asks each sensor when it is due, and replaces one that is stuck.

mod latest;
mod pool;
mod publisher;
mod roster;

use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tegralens_protocol::{Gap, GapCause, event};

pub(crate) use self::latest::Latest;
use self::latest::News;
use self::pool::{Job, Pool};
pub(crate) use self::publisher::{Publisher, board_frame};
pub(crate) use self::roster::Life;
use crate::files::{Files, Root};
use crate::sensors::{self, Read, Sample, Sensor, Shared, Tick};
use crate::{lock, monotonic_ns};

/// A sensor that is seen in one call for this long is built anew, and goes on without that file.
const STUCK_NS: u64 = 500_000_000;

/// After this long without an answer, all of a sensor's metrics become gaps.
const HANG_NS: u64 = 3_000_000_000;

/// Failures come in storms, and a look at all processes is not free.
const FAILURE_PAUSE_NS: u64 = 250_000_000;

struct Slot {
    sensor: Sensor,
    files: Files,
    generation: u64,
    /// `None` while a thread is reading it.
    read: Option<Read>,
    due_ns: u64,
    asked_ns: u64,
    is_urgent: bool,
    /// The call that it was last seen in, and since when.
    seen_in: Option<(u64, u64)>,
}

impl Slot {
    fn new(sensor: Sensor, generation: u64, root: &Arc<Root>, shared: &Arc<Shared>) -> Self {
        let files = Files::new(Arc::clone(root));
        let read = Some((sensor.build)(files.clone(), Arc::clone(shared)));
        Self { sensor, files, generation, read, due_ns: 0, asked_ns: 0, is_urgent: false, seen_in: None }
    }

    /// It takes two looks at one call, so that a pause of the whole agent is not taken for a hang.
    fn abandon_if_stuck(&mut self, now_ns: u64) -> bool {
        let call = self.read.is_none().then(|| self.files.watch.call()).flatten();
        self.seen_in = call.map(|call| self.seen_in.filter(|&(seen, _)| seen == call).unwrap_or((call, now_ns)));
        self.seen_in.is_some_and(|(call, since_ns)| now_ns - since_ns >= STUCK_NS && self.files.abandon(call))
    }
}

pub(crate) struct Sampler {
    root: Arc<Root>,
    shared: Arc<Shared>,
    slots: Vec<Slot>,
    pool: Pool,
    period_ns: u64,
    next_failure_look_ns: u64,
    pub(crate) latest: Arc<Mutex<Latest>>,
    publisher: Option<Publisher>,
}

impl Sampler {
    pub(crate) fn new(sensors: &[Sensor], root: Arc<Root>, period: Duration, publisher: Option<Publisher>) -> Self {
        let shared = Arc::default();
        Self {
            slots: sensors.iter().map(|&sensor| Slot::new(sensor, 0, &root, &shared)).collect(),
            root,
            shared,
            pool: Pool::default(),
            period_ns: period.as_nanos() as u64,
            next_failure_look_ns: 0,
            latest: Arc::default(),
            publisher,
        }
    }

    /// Reads all sensors until each has had the two reads that a rate needs.
    pub(crate) fn look_once(root: Arc<Root>) -> Latest {
        const PERIOD: Duration = Duration::from_millis(200);
        // NVML can take seconds to start, and counts as hung until then.
        const TICKS_FOR_HANGS: usize = 15;
        const MAX_TICKS: usize = 50;

        let mut sampler = Self::new(&sensors::ALL, root, PERIOD, None);
        let mut calm_ticks = 0;
        for tick in 1..=MAX_TICKS {
            let had_hangs = !sampler.root.hangs.is_empty() && tick < TICKS_FOR_HANGS;
            sampler.slots.iter_mut().for_each(|slot| slot.is_urgent = true);
            sampler.tick(monotonic_ns());
            sampler.settle(PERIOD);
            let is_calm = !had_hangs && sampler.slots.iter().all(|slot| slot.read.is_some());
            calm_ticks = if is_calm { calm_ticks + 1 } else { 0 };
            if calm_ticks == 2 {
                break;
            }
            std::thread::sleep(PERIOD * u32::from(sampler.slots.iter().all(|slot| slot.read.is_some())));
        }
        std::mem::take(&mut lock(&sampler.latest))
    }

    /// Takes late answers until none is missing, or `patience` is over.
    fn settle(&mut self, patience: Duration) {
        const STEPS: u32 = 20;
        for _ in 0..STEPS {
            if self.slots.iter().all(|slot| slot.read.is_some()) {
                return;
            }
            std::thread::sleep(patience / STEPS);
            self.gather(monotonic_ns(), Vec::new());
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
                let missed = (now_ns - next_ns).div_ceil(self.period_ns);
                self.shared.late_samples.fetch_add(missed, Ordering::Relaxed);
                next_ns += missed * self.period_ns;
            }
            if stop.recv_timeout(Duration::from_nanos(next_ns - now_ns)) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            self.tick(monotonic_ns());
        }
    }

    pub(crate) fn tick(&mut self, now_ns: u64) {
        for slot in &mut self.slots {
            if slot.abandon_if_stuck(now_ns) {
                *slot = Slot::new(slot.sensor, slot.generation + 1, &self.root, &self.shared);
            }
        }
        // Ticks jitter, so the one nearest to the due time takes it.
        let half_period_ns = self.period_ns / 2;
        let jobs = self.jobs(now_ns, |slot| slot.is_urgent || now_ns + half_period_ns >= slot.due_ns);
        if self.gather(now_ns, jobs) && now_ns >= self.next_failure_look_ns {
            self.next_failure_look_ns = now_ns + FAILURE_PAUSE_NS;
            let now_ns = now_ns.max(monotonic_ns());
            let jobs = self.jobs(now_ns, |slot| slot.is_urgent);
            self.gather(now_ns, jobs);
        }
    }

    fn jobs(&mut self, now_ns: u64, is_due: impl Fn(&Slot) -> bool) -> Vec<Job> {
        let mut jobs = Vec::new();
        let mut is_late = false;
        for (index, slot) in self.slots.iter_mut().enumerate().filter(|(_, slot)| is_due(slot)) {
            let Some(read) = slot.read.take() else {
                is_late = true;
                continue;
            };
            (slot.asked_ns, slot.due_ns) = (now_ns, now_ns + slot.sensor.period_ns);
            let tick = Tick { now_ns, is_urgent: std::mem::take(&mut slot.is_urgent) };
            jobs.push(Job { slot: index, generation: slot.generation, tick, read });
        }
        self.shared.late_samples.fetch_add(is_late.into(), Ordering::Relaxed);
        jobs
    }

    /// Runs `jobs` and passes on all answers that have come. Gives whether one tells of a failure.
    fn gather(&mut self, now_ns: u64, jobs: Vec<Job>) -> bool {
        let mut answers: Vec<(u64, usize, Result<Sample, Gap>)> = Vec::new();
        for (job, answer) in self.pool.run(jobs) {
            let slot = &mut self.slots[job.slot];
            if job.generation == slot.generation {
                slot.read = Some(job.read);
                // After a hang, the value is of the moment when the file woke up.
                let has_hung = now_ns.saturating_sub(slot.asked_ns) >= HANG_NS;
                answers.push((if has_hung { now_ns } else { slot.asked_ns }, job.slot, answer));
            }
        }
        for (index, slot) in self.slots.iter().enumerate() {
            if slot.read.is_none() && now_ns.saturating_sub(slot.asked_ns) >= HANG_NS {
                answers.push((now_ns, index, Err(Gap::new(GapCause::Failed, "reading it hangs"))));
            }
        }
        answers.sort_by_key(|&(time_ns, index, _)| (time_ns, index));

        let (mut latest, mut news) = (lock(&self.latest), News::default());
        for (time_ns, index, answer) in answers {
            latest.take(index, time_ns, answer, &mut news, |metric, raw| {
                self.publisher.iter_mut().for_each(|publisher| publisher.push(time_ns, metric, raw));
            });
        }
        let failures = [event::OOM_KILL, event::ALLOCATION_FAILED, event::GPU_FAULT];
        let has_failure = news.events.iter().any(|event| failures.contains(&event.kind.as_str()));
        self.slots.iter_mut().for_each(|slot| slot.is_urgent |= has_failure && slot.sensor.follows_failures);
        if let Some(publisher) = &mut self.publisher {
            publisher.finish(now_ns, &latest, news);
        }
        has_failure
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tegralens_protocol::{Event, Metric};

    use super::*;

    /// Reads the files `a`, `b` and `c`, as far as they exist.
    fn three_files(files: Files, _: Arc<Shared>) -> Read {
        Box::new(move |_| {
            let mut sample = Sample::default();
            for mut source in ["a", "b", "c"].into_iter().filter_map(|name| files.find(name).ok()) {
                sample.add(Metric::new(source.path.clone(), "count"), source.number(0..=9));
            }
            sample
        })
    }

    #[test]
    fn a_hung_or_vanished_file_costs_one_reading_of_its_sensor_and_comes_back() {
        let (directory, files) = crate::files::tree(&[("a", "1"), ("c", "3")]);
        let make_pipe = || rustix::fs::mkfifoat(rustix::fs::CWD, files.on_disk("b"), rustix::fs::Mode::RWXU).unwrap();
        let root = Arc::new(Root::new(directory.path()));
        let mut sampler =
            Sampler::new(&[Sensor::every(0, three_files)], Arc::clone(&root), Duration::from_secs(1), None);
        let mut now_ns = 0;
        let mut reaches = |expected: [Result<i64, GapCause>; 3]| {
            (0..5000).any(|_| {
                now_ns += 100_000_000;
                sampler.tick(now_ns);
                std::thread::sleep(Duration::from_millis(1));
                lock(&sampler.latest).readings().map(|(_, raw)| raw.clone().map_err(|gap| gap.cause)).eq(expected)
            })
        };

        make_pipe();
        assert!(reaches([Ok(1), Err(GapCause::Failed), Ok(3)]));
        std::fs::rename(files.on_disk("b"), files.on_disk("pipe")).unwrap();
        std::fs::write(files.on_disk("b"), "2").unwrap();
        assert!(reaches([Ok(1), Ok(2), Ok(3)]), "another file at that path");
        std::fs::remove_file(files.on_disk("c")).unwrap();
        assert!(reaches([Ok(1), Ok(2), Err(GapCause::NotOnBoard)]));

        assert!(!root.hangs.is_empty());
        std::fs::File::create(files.on_disk("pipe")).unwrap().write_all(b"5").unwrap();
        assert!((0..5000).any(|_| {
            std::thread::sleep(Duration::from_millis(1));
            root.hangs.is_empty()
        }));
    }

    #[test]
    fn a_failure_brings_a_slow_sensor_forward() {
        fn failing(_: Files, _: Arc<Shared>) -> Read {
            Box::new(|tick| {
                let events = (tick.now_ns == 2).then(|| Event::new(event::ALLOCATION_FAILED, ""));
                Sample { events: events.into_iter().collect(), ..Sample::default() }
            })
        }
        fn counting(_: Files, _: Arc<Shared>) -> Read {
            let mut reads = 0;
            Box::new(move |_| {
                reads += 1;
                Sample { readings: vec![(Metric::new("reads", "count").into(), Some(Ok(reads)))], ..Sample::default() }
            })
        }
        let hourly = Sensor { follows_failures: true, ..Sensor::every(3_600_000_000_000, counting) };
        let mut sampler =
            Sampler::new(&[Sensor::every(0, failing), hourly], Arc::new(Root::new("/".as_ref())), Duration::ZERO, None);
        let reads = [0, 1, 2, 3].map(|now_ns| {
            sampler.tick(now_ns);
            sampler.settle(Duration::from_secs(20));
            lock(&sampler.latest).readings().next().unwrap().1.clone().unwrap()
        });
        assert_eq!([reads[1], reads[3]], [1, 2]);
    }
}
