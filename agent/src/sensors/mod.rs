//! One module for each source. A sensor reads under a root directory, keeps no history, and may block.

mod board;
mod cpu;
mod files;
mod gpu;
mod memory;
mod nvmap;
mod nvml;
mod processes;
mod tegra_gpu;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use tegralens_protocol::{Board, Gap, Metric, Process};

/// GPU memory by pid, with the driver's name for the process where it has one.
pub(crate) type GpuHolders = BTreeMap<u32, (Option<String>, u64)>;

/// What one read of one sensor gave.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sample {
    pub(crate) readings: Vec<(Metric, Result<i64, Gap>)>,
    pub(crate) processes: Option<Vec<Process>>,
    pub(crate) gpu_holders: Option<GpuHolders>,
    pub(crate) board: Option<Board>,
}

impl Sample {
    fn of(metric: Metric, raw: i64) -> Self {
        Self { readings: vec![(metric, Ok(raw))], ..Self::default() }
    }
}

pub(crate) type Read = Box<dyn FnMut() -> Result<Sample, Gap> + Send>;

pub(crate) struct Sensor {
    /// What gets the gap if the sensor fails or hangs before it has ever answered.
    pub(crate) metrics: Vec<Metric>,
    /// The least time between reads, whatever the sample rate.
    pub(crate) period: Duration,
    pub(crate) read: Read,
}

impl Sensor {
    fn cheap(metrics: Vec<Metric>, read: impl FnMut() -> Result<Sample, Gap> + Send + 'static) -> Self {
        Self { metrics, period: Duration::ZERO, read: Box::new(read) }
    }

    fn at_most_every(self, period: Duration) -> Self {
        Self { period, ..self }
    }
}

/// All sensors, the quickest first.
pub(crate) fn all(root: &Path) -> Vec<Sensor> {
    let [gpu_load, gpu_clock, gpu_memory] = gpu::sensors(root);
    vec![
        memory::sensor(root),
        cpu::load_sensor(root),
        cpu::clock_sensor(root),
        board::sensor(root),
        gpu_clock,
        gpu_load,
        gpu_memory,
        processes::sensor(root),
    ]
}
