//! Which sensor is read when, and what becomes of its answer. It has no clock and no thread of its own.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tegralens_protocol::{Event, Gap, GapCause};

use super::latest::{Changes, LatestValues};
use super::publisher::Publisher;
use crate::collect::counters::CounterState;
use crate::collect::sensors::Sensor;
use crate::collect::sensors::base::gpu_time_state::GpuTimeState;
use crate::collect::sensors::base::sample::{Sample, SensorReader, Tick};
use crate::collect::sensors::base::shared::Shared;
use crate::host::files::{Files, Root};
use crate::host::lock::lock;

/// A sensor that is seen in one call for this long is built anew, and goes on without that file.
const STUCK_NS: u64 = 500_000_000;

/// If a stuck sensor cannot be built anew, all its metrics become gaps after this long.
const HANG_NS: u64 = 3_000_000_000;

/// The least time between the extra reads after failures. Failures come in storms, and a look at all processes is not
/// free.
const FAILURE_PAUSE_NS: u64 = 250_000_000;

/// If the board is not identified after this long, readings without its name are better than none.
pub(super) const BOARD_PATIENCE_NS: u64 = 10_000_000_000;

struct Slot {
    sensor: Sensor,
    files: Files,
    generation: u64,
    /// The sensor's reader, which is `None` while it is queued or being read.
    read: Option<SensorReader>,
    due_ns: u64,
    is_urgent: bool,
    answers: u32,
    /// The call that it was last seen in, and since when.
    seen_in: Option<(u64, u64)>,
}

impl Slot {
    fn new(sensor: Sensor, generation: u64, root: &Arc<Root>, shared: &Arc<Shared>) -> Self {
        let files = Files::new(Arc::clone(root));
        let read = Some((sensor.build)(files.clone(), Arc::clone(shared)));
        Self { sensor, files, generation, read, due_ns: 0, is_urgent: false, answers: 0, seen_in: None }
    }

    /// Abandons the call that the sensor is stuck in. This takes two looks at one call, so that a pause of the whole
    /// agent is not taken for a hang.
    fn abandon_if_stuck(&mut self, now_ns: u64) -> bool {
        let call = self.read.is_none().then(|| self.files.watch.call()).flatten();
        self.seen_in = call.map(|call| self.seen_in.filter(|&(seen, _)| seen == call).unwrap_or((call, now_ns)));
        self.seen_in.is_some_and(|(call, since_ns)| now_ns - since_ns >= STUCK_NS && self.files.abandon(call))
    }
}

/// One read of one sensor. The job owns the sensor's reader meanwhile.
pub(crate) struct Job {
    slot: usize,
    /// How often its sensor had been built anew.
    generation: u64,
    tick: Tick,
    read: SensorReader,
}

pub(crate) type Answer = (Job, Result<Sample, Gap>);

impl Job {
    /// Reads the sensor, which may block.
    pub(crate) fn run(mut self) -> Answer {
        let sample = catch_unwind(AssertUnwindSafe(|| (self.read)(self.tick)));
        (self, sample.map_err(|_| Gap::new(GapCause::Failed, "its reader crashed; please report this")))
    }
}

pub(crate) struct Schedule {
    root: Arc<Root>,
    shared: Arc<Shared>,
    slots: Vec<Slot>,
    pub(super) period_ns: u64,
    pub(super) next_tick_ns: u64,
    next_failure_look_ns: u64,
    /// Until the board is identified, or this time has come, nothing else is read. The first readings would otherwise
    /// go out with no host name or boot id, and a laptop would remember the board without its name.
    board_deadline_ns: Option<u64>,
    queue: VecDeque<Job>,
    /// The answers that have not been published, each with its time and its slot.
    answers: Vec<(u64, usize, Result<Sample, Gap>)>,
    pub(crate) latest: Arc<Mutex<LatestValues>>,
    /// Without a publisher this is a single look, and every sensor is read on every tick.
    publisher: Option<Publisher>,
}

impl Schedule {
    pub(crate) fn new(
        sensors: &[Sensor],
        root: Arc<Root>,
        period: Duration,
        publisher: Option<Publisher>,
        now_ns: u64,
    ) -> Self {
        let shared = Arc::default();
        Self {
            slots: sensors.iter().map(|&sensor| Slot::new(sensor, 0, &root, &shared)).collect(),
            root,
            shared,
            period_ns: period.as_nanos() as u64,
            next_tick_ns: now_ns,
            next_failure_look_ns: 0,
            board_deadline_ns: sensors.iter().any(|sensor| sensor.identifies_board).then(|| now_ns + BOARD_PATIENCE_NS),
            queue: VecDeque::new(),
            answers: Vec::new(),
            latest: Arc::default(),
            publisher,
        }
    }

    /// The state that the sensor of GPU time reads.
    pub(crate) fn gpu_time(&self) -> Arc<Mutex<GpuTimeState>> {
        Arc::clone(&self.shared.gpu_time)
    }

    /// The state that the sensor of the hardware counters reads.
    pub(crate) fn counters(&self) -> Arc<Mutex<CounterState>> {
        Arc::clone(&self.shared.counters)
    }

    /// Whether each sensor has been read `count` times since it was built, and all of that is published.
    pub(super) fn has_answers(&self, count: u32) -> bool {
        self.answers.is_empty() && self.slots.iter().all(|slot| slot.answers >= count)
    }

    pub(super) fn awaits_board(&self) -> bool {
        self.board_deadline_ns.is_some()
    }

    pub(super) fn count_answers_anew(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.answers = 0);
    }

    pub(crate) fn tick_if_due(&mut self, now_ns: u64) {
        let Some(delay_ns) = now_ns.checked_sub(self.next_tick_ns) else { return };
        // Ticks that a stall has cost are not made up for in a burst.
        let missed = delay_ns / self.period_ns;
        self.next_tick_ns += (missed + 1) * self.period_ns;

        for (index, slot) in self.slots.iter_mut().enumerate() {
            slot.is_urgent |= self.publisher.is_none();
            if slot.abandon_if_stuck(now_ns) {
                *slot = Slot::new(slot.sensor, slot.generation + 1, &self.root, &self.shared);
            } else if slot.seen_in.is_some_and(|(_, since_ns)| now_ns - since_ns >= HANG_NS) {
                self.answers.push((now_ns, index, Err(Gap::new(GapCause::Failed, "reading it hangs"))));
            }
        }
        self.board_deadline_ns.take_if(|deadline_ns| now_ns >= *deadline_ns);
        let awaits_board = self.awaits_board();
        // Ticks jitter, so the one nearest to the due time takes it.
        let half_period_ns = self.period_ns / 2;
        let is_any_busy = self.enqueue(now_ns, |slot| {
            let is_due = slot.is_urgent || now_ns + half_period_ns >= slot.due_ns;
            is_due && (slot.sensor.identifies_board || !awaits_board)
        });
        self.shared.late_samples.fetch_add(missed + u64::from(is_any_busy), Ordering::Relaxed);
    }

    /// Queues the sensors that are due. Returns whether one of them is still busy.
    fn enqueue(&mut self, now_ns: u64, is_due: impl Fn(&Slot) -> bool) -> bool {
        let mut is_any_busy = false;
        for (index, slot) in self.slots.iter_mut().enumerate().filter(|(_, slot)| is_due(slot)) {
            let Some(read) = slot.read.take() else {
                is_any_busy = true;
                continue;
            };
            slot.due_ns = now_ns + slot.sensor.period_ns;
            let tick = Tick { now_ns, is_urgent: std::mem::take(&mut slot.is_urgent) };
            self.queue.push_back(Job { slot: index, generation: slot.generation, tick, read });
        }
        // The quickest sensors go first, also before slow ones that an earlier tick has left.
        self.queue.make_contiguous().sort_by_key(|job| job.slot);
        is_any_busy
    }

    pub(crate) fn has_jobs(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(crate) fn next_job(&mut self) -> Option<Job> {
        self.queue.pop_front()
    }

    pub(crate) fn take(&mut self, (job, answer): Answer, now_ns: u64) {
        let slot = &mut self.slots[job.slot];
        if job.generation == slot.generation {
            (slot.read, slot.answers) = (Some(job.read), slot.answers.saturating_add(1));
            // After a hang, the value is of the moment when the file woke up.
            let has_hung = now_ns.saturating_sub(job.tick.now_ns) >= STUCK_NS;
            self.answers.push((if has_hung { now_ns } else { job.tick.now_ns }, job.slot, answer));
        }
    }

    /// Passes on the answers that have come. One that identifies the board, or tells of a failure, brings new jobs.
    pub(crate) fn publish(&mut self, now_ns: u64) {
        if self.answers.is_empty() {
            return;
        }
        self.answers.sort_by_key(|&(time_ns, index, _)| (time_ns, index));
        let has_board = self.answers.iter().any(|&(_, index, _)| self.slots[index].sensor.identifies_board);
        let (mut latest, mut changes) = (lock(&self.latest), Changes::default());
        for (time_ns, index, answer) in self.answers.drain(..) {
            latest.take(index, time_ns, answer, &mut changes, |metric, id, raw| {
                self.publisher.iter_mut().for_each(|publisher| publisher.push(time_ns, metric, id, raw));
            });
        }
        let has_failure = changes.events.iter().any(Event::is_failure);
        if let Some(publisher) = &mut self.publisher {
            if has_board && self.board_deadline_ns.is_some() {
                self.shared.resume_kernel_log_at(publisher.begin_run(&latest.board.boot_id));
            }
            publisher.finish(now_ns, &latest, changes);
        }
        drop(latest);

        if has_board && self.board_deadline_ns.take().is_some() {
            self.enqueue(now_ns, |slot| !slot.sensor.identifies_board);
        }
        if has_failure && now_ns >= self.next_failure_look_ns {
            self.next_failure_look_ns = now_ns + FAILURE_PAUSE_NS;
            self.slots.iter_mut().for_each(|slot| slot.is_urgent |= slot.sensor.follows_failures);
            self.enqueue(now_ns, |slot| slot.is_urgent);
        }
    }
}

#[cfg(test)]
mod tests {
    use tegralens_protocol::{Metric, event};

    use super::*;
    use crate::history::History;

    #[test]
    fn other_sensors_wait_for_the_board_until_it_answers_or_the_patience_ends() {
        fn empty(_: Files, _: Arc<Shared>) -> SensorReader {
            Box::new(|_| Sample::default())
        }
        let sensors = [Sensor::every(0, empty), Sensor { identifies_board: true, ..Sensor::every(0, empty) }];
        for board_answers in [true, false] {
            let root = Arc::new(Root::new("/".as_ref()));
            let mut schedule = Schedule::new(&sensors, root, Duration::from_nanos(10), None, 0);
            schedule.tick_if_due(0);
            let board_job = schedule.next_job().unwrap();
            schedule.tick_if_due(10);
            assert_eq!((board_job.slot, schedule.has_jobs()), (1, false));

            if board_answers {
                schedule.take(board_job.run(), 15);
                schedule.publish(15);
            } else {
                schedule.tick_if_due(BOARD_PATIENCE_NS);
            }
            assert_eq!((schedule.next_job().map(|job| job.slot), schedule.awaits_board()), (Some(0), false));
        }
    }

    #[test]
    fn a_failure_brings_a_slow_sensor_forward_and_missed_ticks_are_counted() {
        fn failing(_: Files, _: Arc<Shared>) -> SensorReader {
            Box::new(|tick| {
                let events = (tick.now_ns == 20).then(|| Event::new(event::ALLOCATION_FAILED, ""));
                Sample { events: events.into_iter().collect(), ..Sample::default() }
            })
        }
        fn counting(_: Files, _: Arc<Shared>) -> SensorReader {
            let mut reads = 0;
            Box::new(move |_| {
                reads += 1;
                Sample { readings: vec![(Metric::new("reads", "count").into(), Some(Ok(reads)))], ..Sample::default() }
            })
        }
        let sensors =
            [Sensor::every(0, failing), Sensor { follows_failures: true, ..Sensor::every(1 << 40, counting) }];
        let (root, publisher) = (Arc::new(Root::new("/".as_ref())), Publisher::new(Arc::new(History::of_new_run())));
        let mut schedule = Schedule::new(&sensors, root, Duration::from_nanos(10), Some(publisher), 0);
        let reads = [0, 10, 20, 65].map(|now_ns| {
            schedule.tick_if_due(now_ns);
            while let Some(job) = schedule.next_job() {
                schedule.take(job.run(), now_ns);
                schedule.publish(now_ns);
            }
            lock(&schedule.latest).readings().next().unwrap().1.clone().unwrap()
        });
        assert_eq!(
            (reads, schedule.shared.late_samples.load(Ordering::Relaxed), schedule.next_tick_ns),
            ([1, 1, 2, 2], 3, 70)
        );
    }
}
