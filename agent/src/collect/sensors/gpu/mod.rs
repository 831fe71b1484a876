//! The GPU's load, clock and memory, each from Tegra's own files where they exist and else from NVML.
//!
//! That NVML starts proves nothing: on Orin it does, and then supports no metric.

mod find;
mod nvmap;

use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::base::nvml::{GpuHolders, Nvml};
use super::base::sample::{MAX_HERTZ, Sample, SensorReader, Tick};
use super::base::shared::{GpuTotal, Shared};
use super::base::timing::{CachedSearch, MILLISECOND_NS};
use crate::host::files::{self, Files, NVML, SensorFile};
use crate::host::lock::lock;

pub(super) use self::find::Gpu;
pub(super) use self::nvmap::Counter;

const THOR_DEVICE: &str = "sys/bus/pci/devices/0000:01:00.0";

/// The GPU with what Linux knows of its power, which can be read without waking it.
struct Device {
    gpu: Gpu,
    runtime_status: Option<SensorFile>,
    /// How long it must be left alone to power down, if it is allowed to.
    idle_delay_ns: Option<u64>,
}

impl Device {
    fn find(files: &Files) -> Self {
        const USUAL_DELAY_MS: i64 = 500;

        let gpu = Gpu::find(files);
        let setting = |path: String| files.label(&path).ok();
        let (device, may_power_down, delay_file) = match &gpu {
            Gpu::Nvgpu(device) => (
                device.as_str(),
                setting(format!("{device}/railgate_enable")).is_none_or(|flag| flag != "0"),
                "railgate_delay",
            ),
            Gpu::Thor => {
                let is_automatic = setting(format!("{THOR_DEVICE}/power/control")).is_some_and(|mode| mode == "auto");
                (THOR_DEVICE, is_automatic, "power/autosuspend_delay_ms")
            }
            Gpu::OtherTegra | Gpu::NoTegra => return Self { gpu, runtime_status: None, idle_delay_ns: None },
        };
        let delay_ms = files.source(format!("{device}/{delay_file}")).number(0..=60_000).unwrap_or(USUAL_DELAY_MS);
        Self {
            runtime_status: files.find(&format!("{device}/power/runtime_status")).ok(),
            idle_delay_ns: may_power_down.then_some(delay_ms as u64 * MILLISECOND_NS),
            gpu,
        }
    }

    fn is_off(&mut self) -> bool {
        self.runtime_status
            .as_mut()
            .is_some_and(|status| status.text().is_ok_and(|status| status.trim() == "suspended"))
    }
}

pub(super) fn load_sensor(files: Files, shared: Arc<Shared>) -> SensorReader {
    let metric = Arc::new(Metric::new(metric::GPU_LOAD, metric::PERCENT).scaled(1, 10));
    let mut search = CachedSearch::new();
    Box::new(move |Tick { now_ns, .. }| {
        let (load, device) = search.get(now_ns, || {
            let device = Device::find(&files);
            (
                if let Gpu::Nvgpu(device) = &device.gpu { Some(files.source(format!("{device}/load"))) } else { None },
                device,
            )
        });
        let is_off = device.is_off();
        // The trace of context switches keeps the GPU awake anyway, and needs each load.
        let is_traced = load.is_some() && lock(&shared.gpu_time).wants_trace(now_ns);
        let is_paused = lock(&shared.gpu_idle_pause).lasts_at(now_ns) && !is_traced;
        if is_paused && !is_off {
            lock(&shared.gpu_time).note_load(0);
            return Sample::skipped();
        }
        let permille = match load {
            // nvgpu answers for a GPU that is off without waking it, and NVML may not.
            Some(load) => load.number(0..=1000),
            None if is_off => Ok(0),
            None => files.watched(NVML, || shared.nvml.load_percent()).map(|percent| 10 * i64::from(percent)),
        };
        lock(&shared.gpu_idle_pause).note_load(now_ns, permille == Ok(0), device.idle_delay_ns.filter(|_| !is_off));
        permille.iter().for_each(|&permille| lock(&shared.gpu_time).note_load(permille));
        let mut sample = Sample::default();
        sample.add(Arc::clone(&metric), permille);
        sample
    })
}

pub(super) fn clock_sensor(files: Files, shared: Arc<Shared>) -> SensorReader {
    let metric = Arc::new(Metric::new(metric::GPU_CLOCK, metric::HERTZ));
    let mut search = CachedSearch::new();
    Box::new(move |tick| {
        let found = search.get(tick.now_ns, || {
            let gpu = Gpu::find(&files);
            (gpu.clock(&files).map(|path| files.source(path)), gpu)
        });
        let hertz = match found {
            (Some(clock), _) => clock.number(0..=MAX_HERTZ),
            (None, Gpu::Nvgpu(_) | Gpu::Thor) => {
                Err(Gap::new(GapCause::Asleep, "its devfreq node appears at the GPU's first use"))
            }
            _ => {
                files.watched(NVML, || shared.nvml.clock_megahertz()).map(|megahertz| 1_000_000 * i64::from(megahertz))
            }
        };
        hertz.iter().for_each(|&hertz| lock(&shared.gpu_idle_pause).note_clock(hertz));
        let mut sample = Sample::default();
        sample.add(Arc::clone(&metric), running_clock(hertz));
        sample
    })
}

/// Thor's driver gives a clock of 0 for a part that is suspended.
pub(super) fn running_clock(hertz: Result<i64, Gap>) -> Result<i64, Gap> {
    hertz.and_then(|hertz| if hertz == 0 { Err(files::switched_off()) } else { Ok(hertz) })
}

/// A GPU that is no part of a Tegra. Only NVML reports its power and heat.
pub(super) struct DiscreteGpu {
    files: Files,
    shared: Arc<Shared>,
    is_possible: CachedSearch<bool>,
}

impl DiscreteGpu {
    pub(super) fn new(files: &Files, shared: Arc<Shared>) -> Self {
        Self { files: files.clone(), shared, is_possible: CachedSearch::new() }
    }

    /// Reads one value. Returns `None` where there is no such GPU, or it does not report the value.
    fn read(&mut self, now_ns: u64, read: fn(&Nvml) -> Result<u32, Gap>) -> Option<Result<i64, Gap>> {
        let is_possible = *self.is_possible.get(now_ns, || matches!(Gpu::find(&self.files), Gpu::NoTegra));
        let value = is_possible.then(|| self.files.watched(NVML, || read(&self.shared.nvml)).map(i64::from));
        value.filter(|value| !value.as_ref().is_err_and(|gap| gap.cause == GapCause::NotOnBoard))
    }

    pub(super) fn milliwatts(&mut self, now_ns: u64) -> Option<Result<i64, Gap>> {
        self.read(now_ns, Nvml::milliwatts)
    }

    pub(super) fn millidegrees(&mut self, now_ns: u64) -> Option<Result<i64, Gap>> {
        self.read(now_ns, Nvml::celsius).map(|celsius| Ok(1000 * celsius?))
    }
}

/// Reads who holds GPU memory, and tells the ledger the total.
pub(super) struct Memory {
    files: Files,
    shared: Arc<Shared>,
    search: CachedSearch<Device>,
    last: Option<(GpuTotal, GpuHolders)>,
}

impl Memory {
    pub(super) fn new(files: Files, shared: Arc<Shared>) -> Self {
        Self { files, shared, search: CachedSearch::new(), last: None }
    }

    pub(super) fn holders(&mut self, tick: Tick) -> Result<GpuHolders, Gap> {
        let Self { files, shared, search, last } = self;
        let device = search.get(tick.now_ns, || Device::find(files));
        let from_nvmap = || nvmap::read(files, last.as_ref().map(|(total, _)| *total));
        let from_nvml = |is_in_ram| {
            let (bytes, holders) = files.watched(NVML, || shared.nvml.memory())?;
            // A process that is listed holds a context at least, so such zeros stand for figures that NVML lacks.
            if bytes == 0 && !holders.is_empty() {
                return Err(Gap::new(GapCause::NotOnBoard, "NVML lists the GPU's processes without their memory"));
            }
            Ok((GpuTotal { bytes, is_in_ram, ..GpuTotal::default() }, holders))
        };
        let table = match device.gpu {
            // Thor's nvmap table shows 0K for every CUDA program.
            Gpu::Thor => {
                let is_asleep = device.is_off() || lock(&shared.gpu_idle_pause).lasts_at(tick.now_ns);
                last.clone().filter(|_| is_asleep && !tick.is_urgent).map_or_else(|| from_nvml(true), Ok)
            }
            Gpu::Nvgpu(_) => from_nvmap(),
            Gpu::OtherTegra => from_nvmap().or_else(|gap| from_nvml(true).map_err(|_| gap)),
            Gpu::NoTegra => from_nvmap().or_else(|_| from_nvml(false)),
        };
        *last = table.clone().ok();
        *lock(&shared.gpu_total) = Some(table.as_ref().map(|(total, _)| *total).map_err(Gap::clone));
        table.map(|(_, holders)| holders)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::gpu_idle::IdlePause;
    use crate::collect::sensors::base::tester::SensorTester;

    const LOAD: &str = "sys/devices/gpu.0/load";

    /// The longest time without a read, in ten seconds at 100 Hz.
    fn longest_pause_ms(contents: &[(&str, &str)]) -> u64 {
        let mut tester = SensorTester::new(load_sensor, contents);
        let skips: Vec<_> = (0..1000).map(|_| tester.sample_after(10 * MILLISECOND_NS).is_skipped).collect();
        10 + 10 * skips.split(|is_skipped| !is_skipped).map(<[_]>::len).max().unwrap() as u64
    }

    #[test]
    fn only_an_idle_gpu_that_could_power_down_is_left_alone() {
        assert_eq!(longest_pause_ms(&[(LOAD, "0")]), 800);
        assert_eq!(longest_pause_ms(&[(LOAD, "0"), ("sys/devices/gpu.0/railgate_delay", "2000")]), 2300);
        assert_eq!(longest_pause_ms(&[(LOAD, "1")]), 10);
        assert_eq!(longest_pause_ms(&[(LOAD, "0"), ("sys/devices/gpu.0/railgate_enable", "0")]), 10);
        assert_eq!(longest_pause_ms(&[(LOAD, "0"), ("sys/devices/gpu.0/power/runtime_status", "suspended\n")]), 10);
    }

    #[test]
    fn a_rising_clock_ends_the_rest() {
        let mut rest = IdlePause::default();
        rest.note_clock(306);
        [0, 2000].into_iter().for_each(|time_ms| rest.note_load(time_ms * MILLISECOND_NS, true, Some(0)));
        let lasts_after = [306, 408].map(|hertz| {
            rest.note_clock(hertz);
            rest.lasts_at(2100 * MILLISECOND_NS)
        });
        assert_eq!(lasts_after, [true, false]);
    }

    #[test]
    fn after_a_pause_that_hid_the_start_of_work_the_next_one_takes_a_long_rest() {
        let mut tester = SensorTester::new(load_sensor, &[(LOAD, "0")]);
        let mut skips = |load, ticks| {
            tester.set(LOAD, load);
            (0..ticks).filter(|_| tester.sample_after(100 * MILLISECOND_NS).is_skipped).count()
        };
        assert_eq!([skips("0", 15), skips("900", 15), skips("0", 290), skips("0", 40)], [2, 5, 0, 14]);
    }

    #[test]
    fn a_clock_of_zero_is_a_gpu_that_sleeps() {
        let mut tester = SensorTester::new(clock_sensor, &[("sys/class/devfreq/gpu-gpc-0/cur_freq", "0")]);
        assert_eq!(tester.readings(), ["gpu.clock=Asleep"]);
    }

    #[test]
    fn a_thor_that_is_off_is_not_asked_through_nvml() {
        let status = format!("{THOR_DEVICE}/power/runtime_status");
        let mut tester =
            SensorTester::new(load_sensor, &[("sys/class/devfreq/gpu-gpc-0/cur_freq", "1"), (&status, "suspended")]);
        assert_eq!(tester.readings(), ["gpu.load=0"]);
    }

    #[test]
    fn a_devfreq_node_that_appears_late_is_found() {
        let mut tester = SensorTester::new(clock_sensor, &[(LOAD, "0")]);
        assert_eq!(tester.readings(), ["gpu.clock=Asleep"]);
        tester.set("sys/class/devfreq/17000000.gpu/cur_freq", "306000000");
        assert!((0..5).any(|_| tester.readings() == ["gpu.clock=306000000"]));
    }
}
