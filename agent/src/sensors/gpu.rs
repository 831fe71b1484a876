//! The GPU's load, clock and memory, each from Tegra's own files where they exist and else from NVML.
//!
//! That NVML starts proves nothing: on Orin it does, and then supports no metric.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::files::{OpenFiles, Search};
use super::nvml::Nvml;
use super::tegra_gpu::{self, TegraGpu};
use super::{Sample, Sensor, nvmap};

/// nvmap walks every buffer under the allocator's locks to print its table.
const MEMORY_PERIOD: Duration = Duration::from_secs(1);

const MAX_HERTZ: i64 = 100_000_000_000;

struct Sources {
    root: PathBuf,
    open: OpenFiles,
    nvml: Arc<Nvml>,
}

/// Load, clock and memory. They are three, so that a load file that hangs with the GPU holds up neither of the others.
pub(super) fn sensors(root: &Path) -> [Sensor; 3] {
    type ReadGpu = fn(&mut Sources, &TegraGpu, Metric) -> Result<Sample, Gap>;

    let nvml = Arc::new(Nvml::default());
    let sensor = |metric: Metric, read: ReadGpu| {
        let mut sources = Sources { root: root.to_owned(), open: OpenFiles::default(), nvml: Arc::clone(&nvml) };
        let mut search = Search::new();
        Sensor::cheap(vec![metric.clone()], move || {
            let tegra = search.get(|| tegra_gpu::find(&sources.root));
            read(&mut sources, tegra, metric.clone())
        })
    };
    [
        sensor(Metric::new(metric::GPU_LOAD, metric::PERCENT).scaled(1, 10), read_load),
        sensor(Metric::new(metric::GPU_CLOCK, metric::HERTZ), read_clock),
        sensor(Metric::new(metric::GPU_MEMORY, metric::BYTES).scaled(1024, 1), read_memory)
            .at_most_every(MEMORY_PERIOD),
    ]
}

fn read_load(Sources { open, nvml, .. }: &mut Sources, tegra: &TegraGpu, metric: Metric) -> Result<Sample, Gap> {
    let permille = match &tegra.load {
        Some(path) => open.number(path, 1000)?,
        None => 10 * i64::from(nvml.load_percent()?),
    };
    Ok(Sample::of(metric, permille))
}

fn read_clock(Sources { open, nvml, .. }: &mut Sources, tegra: &TegraGpu, metric: Metric) -> Result<Sample, Gap> {
    let hertz = match &tegra.clock {
        Some(path) => open.number(path, MAX_HERTZ)?,
        None if tegra.load.is_some() => {
            return Err(Gap::new(GapCause::Asleep, "its devfreq node appears at the GPU's first use"));
        }
        None => 1_000_000 * i64::from(nvml.clock_megahertz()?),
    };
    Ok(Sample::of(metric, hertz))
}

fn read_memory(Sources { root, nvml, .. }: &mut Sources, tegra: &TegraGpu, metric: Metric) -> Result<Sample, Gap> {
    let (total_bytes, holders) = match tegra {
        // Its nvmap table shows 0K for every CUDA program.
        TegraGpu { is_thor: true, .. } => nvml.memory()?,
        TegraGpu { load: Some(_), .. } => nvmap::read(root)?,
        _ => nvmap::read(root).or_else(|_| nvml.memory())?,
    };
    Ok(Sample { gpu_holders: Some(holders), ..Sample::of(metric, (total_bytes / 1024) as i64) })
}
