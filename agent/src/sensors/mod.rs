//! One module for each source. A sensor reads under a root directory, keeps no history, and may block.

mod board;
mod counters;
mod cpu;
mod emc;
mod engines;
mod fan;
mod gpu;
mod hwmon;
mod kernel_log;
mod memory;
mod own_cost;
mod pace;
mod processes;
mod rails;
mod thermal;
mod throttling;
mod traffic;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use tegralens_protocol::{Board, Event, Gap, Metric, Process};

pub(crate) use self::board::{DPKG_STATUS, POWER_CONFIGURATION, POWER_CONFIGURATION_POINTER, names_power_mode};
use self::pace::{MILLISECOND_NS, SECOND_NS};
use crate::counters::Feed;
use crate::files::Files;

/// No clock of a board is near it.
const MAX_HERTZ: i64 = 100_000_000_000;

/// When and why a sensor is read.
#[derive(Clone, Copy)]
pub(crate) struct Tick {
    pub(crate) now_ns: u64,
    /// Fresh values are wanted, also of what a sensor would read less often.
    pub(crate) is_urgent: bool,
}

/// A process, with the start time that tells it from an earlier one of its pid.
#[derive(Clone, Debug)]
pub(crate) struct Sighting {
    /// The same from scan to scan while nothing about it changes.
    pub(crate) process: Arc<Process>,
    /// `None` for one that only the GPU's driver lists.
    pub(crate) started_ticks: Option<u64>,
}

/// A raw value, or why there is none. `None` leaves the last one standing.
pub(crate) type Outcome = Option<Result<i64, Gap>>;

/// What one read of one sensor gave. A metric that an earlier sample had, and this one lacks, has lost its source.
#[derive(Debug, Default)]
pub(crate) struct Sample {
    pub(crate) readings: Vec<(Arc<Metric>, Outcome)>,
    pub(crate) processes: Option<Vec<Sighting>>,
    pub(crate) board: Option<Board>,
    pub(crate) events: Vec<Event>,
    /// With their times, from before the agent started.
    pub(crate) past_events: Vec<(u64, Event)>,
    /// Likewise, from between the end of its last run and its start.
    pub(crate) missed_events: Vec<(u64, Event)>,
    /// The number of the next line of the kernel's log, if that has changed.
    pub(crate) next_kernel_line: Option<u64>,
    /// The sensor did not look this time, and all that it last said stands.
    pub(crate) is_skipped: bool,
}

impl Sample {
    fn skipped() -> Self {
        Self { is_skipped: true, ..Self::default() }
    }

    /// Sensors that are read on each tick keep their metrics, and pass clones of the `Arc`.
    pub(crate) fn add(&mut self, metric: impl Into<Arc<Metric>>, outcome: impl Into<Outcome>) {
        self.readings.push((metric.into(), outcome.into()));
    }
}

/// What one sensor learns and another needs. No lock here is held across a read.
#[derive(Default)]
pub(crate) struct Shared {
    nvml: gpu::Nvml,
    gpu_rest: Mutex<gpu::Rest>,
    gpu_total: Mutex<Option<Result<gpu::Total, Gap>>>,
    /// `AnonPages`, or zero while it is unknown.
    all_anonymous_bytes: AtomicU64,
    kernel_log: Mutex<kernel_log::Log>,
    pub(crate) counters: Arc<Mutex<Feed>>,
    pub(crate) late_samples: AtomicU64,
}

impl Shared {
    /// An earlier run has read the kernel's log up to this line. Call it before the first read.
    pub(crate) fn resume_kernel_log_at(&self, line: Option<u64>) {
        crate::lock(&self.kernel_log).first_unreported_line = line;
    }
}

pub(crate) type Read = Box<dyn FnMut(Tick) -> Sample + Send>;

#[derive(Clone, Copy)]
pub(crate) struct Sensor {
    /// The least time between reads, whatever the sample rate.
    pub(crate) period_ns: u64,
    /// Whether it is read at once when memory has run out or the GPU has failed.
    pub(crate) follows_failures: bool,
    /// Whether it tells which board this is. The other sensors wait for its first answer.
    pub(crate) identifies_board: bool,
    /// It reads nothing yet, and is called again after a hang.
    pub(crate) build: fn(Files, Arc<Shared>) -> Read,
}

impl Sensor {
    pub(crate) const fn every(period_ns: u64, build: fn(Files, Arc<Shared>) -> Read) -> Self {
        Self { period_ns, follows_failures: false, identifies_board: false, build }
    }

    const fn and_on_failures(self) -> Self {
        Self { follows_failures: true, ..self }
    }
}

/// The quickest first.
pub(crate) const ALL: [Sensor; 18] = [
    Sensor::every(0, memory::sensor).and_on_failures(),
    // Linux counts in ticks of 10 ms, so a load over less than five of them says little.
    Sensor::every(50 * MILLISECOND_NS, cpu::load_sensor),
    Sensor::every(0, cpu::clock_sensor),
    Sensor::every(0, kernel_log::sensor),
    Sensor::every(0, gpu::clock_sensor),
    Sensor::every(0, gpu::load_sensor),
    // These wait for the BPMP coprocessor or the I2C bus.
    Sensor::every(200 * MILLISECOND_NS, emc::sensor),
    Sensor::every(200 * MILLISECOND_NS, rails::sensor),
    Sensor::every(SECOND_NS, thermal::sensor),
    Sensor::every(SECOND_NS, throttling::sensor),
    Sensor::every(SECOND_NS, fan::sensor),
    // Slower than an engine's idle timer, so that reading its load cannot keep it awake.
    Sensor::every(SECOND_NS, engines::sensor),
    Sensor { identifies_board: true, ..Sensor::every(SECOND_NS, board::sensor) },
    Sensor::every(SECOND_NS, traffic::sensor),
    Sensor::every(SECOND_NS, counters::sensor),
    Sensor::every(SECOND_NS, own_cost::sensor),
    Sensor::every(SECOND_NS, memory::strain_sensor).and_on_failures(),
    Sensor::every(SECOND_NS, processes::sensor).and_on_failures(),
];

/// Reads a sensor on a temporary tree.
#[cfg(test)]
struct Bench {
    files: Files,
    read: Read,
    now_ns: u64,
    _directory: tempfile::TempDir,
}

#[cfg(test)]
impl Bench {
    fn new(build: fn(Files, Arc<Shared>) -> Read, contents: &[(&str, &str)]) -> Self {
        let (directory, files) = crate::files::tree(contents);
        Self { read: build(files.clone(), Arc::default()), files, now_ns: 0, _directory: directory }
    }

    fn set(&self, path: &str, content: &str) {
        std::fs::create_dir_all(self.files.on_disk(path).parent().unwrap()).unwrap();
        std::fs::write(self.files.on_disk(path), content).unwrap();
    }

    fn sample_after(&mut self, pause_ns: u64) -> Sample {
        self.now_ns += pause_ns;
        (self.read)(Tick { now_ns: self.now_ns, is_urgent: false })
    }

    /// Each reading as `name=value` or `name=Cause`, a second after the last.
    fn readings(&mut self) -> Vec<String> {
        let shown = self.sample_after(SECOND_NS).readings.into_iter().filter_map(|(metric, outcome)| {
            Some(match outcome? {
                Ok(raw) => format!("{}={}", metric.name, metric.value_from_raw(raw)),
                Err(gap) => format!("{}={:?}", metric.name, gap.cause),
            })
        });
        shown.collect()
    }
}
