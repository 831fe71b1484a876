//! What a sensor is asked, and what it answers.

use std::sync::Arc;

use tegralens_protocol::{Board, Event, Gap, GpuTime, Metric, Process};

/// No clock of a board is near this limit.
pub(crate) const MAX_HERTZ: i64 = 100_000_000_000;

/// When and why a sensor is read.
#[derive(Clone, Copy)]
pub(crate) struct Tick {
    pub(crate) now_ns: u64,
    /// Whether fresh values are wanted, also of what a sensor would read less often.
    pub(crate) is_urgent: bool,
}

/// A process, with the start time that tells it from an earlier one of its pid.
#[derive(Clone, Debug)]
pub(crate) struct ScannedProcess {
    /// The process, which is the same `Arc` from scan to scan while nothing about it changes.
    pub(crate) process: Arc<Process>,
    /// Its start time, or `None` for one that only the GPU's driver lists.
    pub(crate) started_ticks: Option<u64>,
}

/// A raw value, or why there is none. `None` leaves the last one standing.
pub(crate) type Outcome = Option<Result<i64, Gap>>;

/// What one read of one sensor gave. A metric that an earlier sample had, and this one lacks, has lost its source.
#[derive(Debug, Default)]
pub(crate) struct Sample {
    pub(crate) readings: Vec<(Arc<Metric>, Outcome)>,
    pub(crate) processes: Option<Vec<ScannedProcess>>,
    /// The processes' shares of the last second, or `Some(None)` when their measuring ends.
    pub(crate) gpu_time: Option<Option<GpuTime>>,
    pub(crate) board: Option<Board>,
    pub(crate) events: Vec<Event>,
    /// The events from before the agent started, with their times.
    pub(crate) past_events: Vec<(u64, Event)>,
    /// The events from between the agent's last run and this one, with their times.
    pub(crate) missed_events: Vec<(u64, Event)>,
    /// The number of the next line of the kernel's log, if that has changed.
    pub(crate) next_kernel_line: Option<u64>,
    /// Whether the sensor did not look this time, so that all that it last said stands.
    pub(crate) is_skipped: bool,
}

impl Sample {
    pub(crate) fn skipped() -> Self {
        Self { is_skipped: true, ..Self::default() }
    }

    /// Adds a reading. Sensors that are read on each tick keep their metrics, and pass clones of the `Arc`.
    pub(crate) fn add(&mut self, metric: impl Into<Arc<Metric>>, outcome: impl Into<Outcome>) {
        self.readings.push((metric.into(), outcome.into()));
    }
}

/// Reads a sensor once.
pub(crate) type SensorReader = Box<dyn FnMut(Tick) -> Sample + Send>;
