//! Reads each sensor at its rate, and keeps the latest values.

mod latest;
mod process_tracker;
mod publisher;
mod recent_gpu_time;
mod schedule;
mod threads;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;

use super::counters::CounterState;
use super::sensors::base::gpu_time_state::GpuTimeState;
use super::sensors::{self, Sensor};
use crate::host::clock::monotonic_ns;
use crate::host::files::Root;
use crate::host::lock::lock;
use threads::SensorThreads;

pub(crate) use latest::LatestValues;
pub(crate) use process_tracker::{ProcessTracker, TrackedProcess};
pub(crate) use publisher::{Publisher, board_frame};
pub(crate) use recent_gpu_time::RecentGpuTime;
pub(crate) use schedule::Schedule;

/// The running sampler, which stops when it is dropped.
pub(crate) struct Sampler {
    threads: Arc<SensorThreads>,
    pub(crate) latest: Arc<Mutex<LatestValues>>,
}

impl Sampler {
    /// Starts sampling. Returns when the board is identified and each other sensor has answered, unless one is slow.
    pub(crate) fn start(
        sensors: &[Sensor],
        root: Arc<Root>,
        period: Duration,
        publisher: Option<Publisher>,
    ) -> anyhow::Result<Self> {
        let schedule = Schedule::new(sensors, root, period, publisher, monotonic_ns());
        let latest = Arc::clone(&schedule.latest);
        let threads = SensorThreads::start(schedule)
            .context("cannot start sampling. Raise the limits on threads and open files")?;
        let sampler = Self { threads, latest };
        sampler.wait_until(Duration::from_nanos(schedule::BOARD_PATIENCE_NS), |schedule| !schedule.awaits_board());
        sampler.wait_until(Duration::from_millis(100), |schedule| schedule.has_answers(1));
        Ok(sampler)
    }

    pub(crate) fn counters(&self) -> Arc<Mutex<CounterState>> {
        self.threads.lock().schedule.counters()
    }

    pub(crate) fn gpu_time(&self) -> Arc<Mutex<GpuTimeState>> {
        self.threads.lock().schedule.gpu_time()
    }

    pub(crate) fn stop(&self) {
        self.threads.stop();
    }

    fn wait_until(&self, patience: Duration, holds: impl Fn(&mut Schedule) -> bool) {
        let started = Instant::now();
        while !holds(&mut self.threads.lock().schedule) && started.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Samples until each sensor has had the two reads that a rate needs.
    pub(crate) fn sample_once(root: Arc<Root>) -> anyhow::Result<LatestValues> {
        // NVML can take seconds to start, and counts as hung until then.
        const PATIENCE_WITH_HANGS: Duration = Duration::from_secs(4);

        let sampler = Self::start(sensors::ALL, Arc::clone(&root), Duration::from_millis(200), None)?;
        let started = Instant::now();
        sampler.wait_until(4 * PATIENCE_WITH_HANGS, |schedule| {
            if !root.hangs.is_empty() && started.elapsed() < PATIENCE_WITH_HANGS {
                schedule.count_answers_anew();
            }
            schedule.has_answers(2)
        });
        // On a GPU under load, NVML needs a second to tell whose load it is.
        if lock(&sampler.gpu_time()).is_first_answer_due {
            let latest = Arc::clone(&sampler.latest);
            sampler.wait_until(Duration::from_millis(1500), |_| lock(&latest).gpu_time.source().is_some());
        }
        sampler.stop();
        Ok(std::mem::take(&mut lock(&sampler.latest)))
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tegralens_protocol::{GapCause, Metric};

    use super::*;
    use crate::collect::sensors::base::sample::{Sample, SensorReader};
    use crate::collect::sensors::base::shared::Shared;
    use crate::host::files::Files;

    /// Reads the files `a`, `b` and `c`, as far as they exist.
    fn three_files(files: Files, _: Arc<Shared>) -> SensorReader {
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
        let (directory, files) = crate::host::files::tree(&[("a", "1"), ("c", "3")]);
        let make_pipe = || rustix::fs::mkfifoat(rustix::fs::CWD, files.on_disk("b"), rustix::fs::Mode::RWXU).unwrap();
        let root = Arc::new(Root::new(directory.path()));
        let sampler =
            Sampler::start(&[Sensor::every(0, three_files)], Arc::clone(&root), Duration::from_millis(5), None)
                .unwrap();
        let reaches = |expected: [Result<i64, GapCause>; 3]| {
            let holds =
                || lock(&sampler.latest).readings().map(|(_, raw)| raw.clone().map_err(|gap| gap.cause)).eq(expected);
            sampler.wait_until(Duration::from_secs(300), |_| holds());
            holds()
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
        sampler.wait_until(Duration::from_secs(300), |_| root.hangs.is_empty());
        assert!(root.hangs.is_empty());
    }
}
