//! The GPU's load, clock and memory, each from Tegra's own files where they exist and else from NVML.
//!
//! That NVML starts proves nothing: on Orin it does, and then supports no metric.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::files::{self, Search};
use super::nvml::Nvml;
use super::tegra_gpu::{self, TegraGpu};
use super::{Sample, Sensor, nvmap};

/// nvmap walks every buffer under the allocator's locks to print its table.
const MEMORY_PERIOD: Duration = Duration::from_secs(1);

const MAX_HERTZ: i64 = 100_000_000_000;

/// Load, clock and memory. They are three, so that a load file that hangs with the GPU holds up neither of the others.
pub(super) fn sensors(root: &Path) -> [Sensor; 3] {
    type ReadGpu = fn(&Path, &TegraGpu, &Nvml, Metric) -> Result<Sample, Gap>;

    let nvml = Arc::new(Nvml::default());
    let sensor = |metric: Metric, read: ReadGpu| {
        let (root, nvml, mut search) = (root.to_owned(), Arc::clone(&nvml), Search::new());
        Sensor::cheap(vec![metric.clone()], move || {
            read(&root, search.get(|| tegra_gpu::find(&root)), &nvml, metric.clone())
        })
    };
    [
        sensor(Metric::new(metric::GPU_LOAD, metric::PERCENT).scaled(1, 10), read_load),
        sensor(Metric::new(metric::GPU_CLOCK, metric::HERTZ), read_clock),
        sensor(Metric::new(metric::GPU_MEMORY, metric::BYTES).scaled(1024, 1), read_memory)
            .at_most_every(MEMORY_PERIOD),
    ]
}

fn read_load(_: &Path, tegra: &TegraGpu, nvml: &Nvml, metric: Metric) -> Result<Sample, Gap> {
    let permille = match &tegra.load {
        Some(path) => files::read_number(path, 1000)?,
        None => 10 * i64::from(nvml.load_percent()?),
    };
    Ok(Sample::of(metric, permille))
}

fn read_clock(_: &Path, tegra: &TegraGpu, nvml: &Nvml, metric: Metric) -> Result<Sample, Gap> {
    let hertz = match &tegra.clock {
        Some(path) => files::read_number(path, MAX_HERTZ)?,
        None if tegra.load.is_some() => {
            return Err(Gap::new(GapCause::Asleep, "its devfreq node appears at the GPU's first use"));
        }
        None => 1_000_000 * i64::from(nvml.clock_megahertz()?),
    };
    Ok(Sample::of(metric, hertz))
}

fn read_memory(root: &Path, tegra: &TegraGpu, nvml: &Nvml, metric: Metric) -> Result<Sample, Gap> {
    let (total_bytes, holders) = match tegra {
        // Its nvmap table shows 0K for every CUDA program.
        TegraGpu { is_thor: true, .. } => nvml.memory()?,
        TegraGpu { load: Some(_), .. } => nvmap::read(root)?,
        _ => nvmap::read(root).or_else(|_| nvml.memory())?,
    };
    Ok(Sample { gpu_holders: Some(holders), ..Sample::of(metric, (total_bytes / 1024) as i64) })
}
