//! NVML, loaded when first needed. It creates no CUDA context.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use tegralens_protocol::{Gap, GapCause};

use crate::host::lock::lock;

/// GPU memory by pid, with the driver's name for the process where it has one.
pub(crate) type GpuHolders = std::collections::BTreeMap<u32, (Option<String>, u64)>;

/// The driver may be loaded after the agent.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

type Loaded = Result<Arc<nvml_wrapper::Nvml>, Gap>;

#[derive(Default)]
pub(crate) struct Nvml {
    /// This stays locked while the library starts, which is one of the watched calls.
    last_attempt: Mutex<Option<(Instant, Loaded)>>,
}

impl Nvml {
    fn library(&self) -> Loaded {
        let mut attempt = lock(&self.last_attempt);
        attempt.take_if(|(when, loaded)| loaded.is_err() && when.elapsed() >= RETRY_PAUSE);
        attempt.get_or_insert_with(|| (Instant::now(), nvml_wrapper::Nvml::init().map(Arc::new).map_err(gap))).1.clone()
    }

    /// The load of the first GPU.
    pub(crate) fn load_percent(&self) -> Result<u32, Gap> {
        Ok(self.library()?.device_by_index(0).and_then(|gpu| gpu.utilization_rates()).map_err(gap)?.gpu)
    }

    /// The clock of the first GPU.
    pub(crate) fn clock_megahertz(&self) -> Result<u32, Gap> {
        self.library()?.device_by_index(0).and_then(|gpu| gpu.clock_info(Clock::Graphics)).map_err(gap)
    }

    /// The power of the first GPU with its memory. From Ampere on, it is the mean of the last second.
    pub(crate) fn milliwatts(&self) -> Result<u32, Gap> {
        self.library()?.device_by_index(0).and_then(|gpu| gpu.power_usage()).map_err(gap)
    }

    /// The temperature of the first GPU.
    pub(crate) fn celsius(&self) -> Result<u32, Gap> {
        self.library()?.device_by_index(0).and_then(|gpu| gpu.temperature(TemperatureSensor::Gpu)).map_err(gap)
    }

    /// Each process's share of the first GPU in percent since a time of NVML's, and the time of the newest sample.
    pub(crate) fn shares_since(&self, since_us: u64) -> Result<(Vec<(u32, u32)>, u64), Gap> {
        let samples = match self.library()?.device_by_index(0).and_then(|gpu| gpu.process_utilization_stats(since_us)) {
            Err(NvmlError::NotFound) => Vec::new(),
            answer => answer.map_err(gap)?,
        };
        // Some drivers pad the list with rows that are out of range.
        let sound = || samples.iter().filter(|sample| sample.pid != 0 && sample.sm_util <= 100);
        let newest_us = sound().map(|sample| sample.timestamp).fold(since_us, u64::max);
        Ok((sound().map(|sample| (sample.pid, sample.sm_util)).collect(), newest_us))
    }

    /// The total and the holders, over all GPUs. On Thor their sum is the only total there is.
    pub(crate) fn memory(&self) -> Result<(u64, GpuHolders), Gap> {
        let library = self.library()?;
        let mut holders = GpuHolders::new();
        for index in 0..library.device_count().map_err(gap)?.max(1) {
            let gpu = library.device_by_index(index).map_err(gap)?;
            let mut listed = gpu.running_compute_processes().map_err(gap)?;
            listed.extend(gpu.running_graphics_processes().unwrap_or_default());

            let mut on_this_gpu = std::collections::BTreeMap::<u32, u64>::new();
            for process in listed {
                let UsedGpuMemory::Used(bytes) = process.used_gpu_memory else {
                    return Err(Gap::new(GapCause::NotOnBoard, "NVML does not tell this GPU's memory by process"));
                };
                // A process in both lists has the same memory in both.
                on_this_gpu.entry(process.pid).and_modify(|known| *known = bytes.max(*known)).or_insert(bytes);
            }
            for (pid, bytes) in on_this_gpu {
                let (_, held_bytes) = holders.entry(pid).or_default();
                *held_bytes = held_bytes.saturating_add(bytes);
            }
        }
        Ok((holders.values().fold(0, |sum, (_, bytes)| bytes.saturating_add(sum)), holders))
    }
}

fn gap(error: NvmlError) -> Gap {
    match error {
        NvmlError::LibloadingError(_) => {
            Gap::new(GapCause::NotOnBoard, "there is no Tegra GPU in sysfs, and no NVIDIA driver (libnvidia-ml.so.1)")
        }
        NvmlError::DriverNotLoaded => Gap::new(GapCause::NotOnBoard, "NVIDIA's driver is not loaded"),
        NvmlError::NotSupported => Gap::new(GapCause::NotOnBoard, "NVML does not tell this for this GPU"),
        NvmlError::NoPermission => {
            Gap::new(GapCause::NeedsRoot, "NVML is closed to this user; start the agent with sudo")
        }
        other => Gap::new(GapCause::Failed, format!("NVML says: {other}")),
    }
}
