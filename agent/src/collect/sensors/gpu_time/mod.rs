//! Divides the GPU's load among the processes, once a second: by nvgpu's context switches where that driver runs, and
//! else by NVML. The load is the measured figure, so the shares are scaled to fit it, and the rest is unattributed.

mod switch_device;
mod switch_records;

use std::collections::BTreeMap;
use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, GpuTime, GpuTimeSource, Metric, metric};

use self::switch_device::SwitchDevice;
use self::switch_records::{SwitchLog, busy_shares};
use super::base::sample::{Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::{CachedSearch, MILLISECOND_NS, SECOND_NS};
use super::gpu::Gpu;
use crate::host::files::{Files, NVML};
use crate::host::lock::lock;

/// A tick may come a little early.
const PERIOD_NS: u64 = SECOND_NS - 20 * MILLISECOND_NS;

/// Opening the trace wakes the GPU, so a failure is not tried again at once.
const RETRY_PAUSE_NS: u64 = 10 * SECOND_NS;

/// The time that is being summed up.
#[derive(Default)]
struct Period {
    start_ns: u64,
    /// For how long the load is known, and for how long the GPU was busy in all and with each process.
    known_ns: f64,
    busy_ns: f64,
    by_pid_ns: BTreeMap<u32, f64>,
}

impl Period {
    fn finish(self, now_ns: u64, source: GpuTimeSource) -> Option<GpuTime> {
        let attributed_ns: f64 = self.by_pid_ns.values().sum();
        let scale = (self.busy_ns / attributed_ns).min(1.0) * 1000.0 / self.known_ns;
        let shares = self.by_pid_ns.into_iter().map(|(pid, busy_ns)| (pid, (busy_ns * scale + 0.001) as u16));
        let shares_permille: Vec<_> =
            shares.filter(|&(pid, permille)| pid != 0 && permille > 0).take(GpuTime::MAX_PROCESSES).collect();
        let load_permille = (self.busy_ns * 1000.0 / self.known_ns).round() as u16;
        let unattributed_permille = load_permille.saturating_sub(shares_permille.iter().map(|(_, it)| it).sum());
        let length_ns = now_ns - self.start_ns;
        (self.known_ns > 0.0).then_some(GpuTime { length_ns, source, shares_permille, unattributed_permille })
    }
}

/// Divides a period's busy time by NVML's means, which are over the `unasked_ns` since its last answer.
///
/// Their ratios count, since the load lags behind them. But NVML forgets a process that has ended, whose time must not
/// go to the others. So the processes get at most what their rounded means allow, and that lag.
fn divide_load(busy_ns: f64, percents: &[(u32, u32)], unasked_ns: u64) -> BTreeMap<u32, f64> {
    const LOAD_LAG_NS: f64 = 200_000_000.0;

    let sum: f64 = percents.iter().map(|(_, percent)| f64::from(*percent)).sum();
    let most_ns = (sum + percents.len() as f64) / 100.0 * unasked_ns as f64 + LOAD_LAG_NS;
    percents.iter().map(|&(pid, percent)| (pid, busy_ns.min(most_ns) * f64::from(percent) / sum.max(1.0))).collect()
}

struct GpuTimeSensor {
    files: Files,
    shared: Arc<Shared>,
    has_nvgpu: CachedSearch<bool>,
    period: Option<Period>,
    /// The time up to which `period` has been summed up.
    summed_ns: u64,
    trace: Option<(SwitchDevice, SwitchLog)>,
    trace_failed_ns: Option<u64>,
    has_traced: bool,
    /// The time of NVML's last sample, on its own clock.
    last_sample_us: u64,
    /// When NVML was last asked.
    asked_ns: u64,
    /// Whether NVML has ever named a process. Until then, its silence may mean that it cannot.
    has_named: bool,
}

pub(super) fn sensor(files: Files, shared: Arc<Shared>) -> SensorReader {
    let mut sensor = GpuTimeSensor {
        files,
        shared,
        has_nvgpu: CachedSearch::new(),
        period: None,
        summed_ns: 0,
        trace: None,
        trace_failed_ns: None,
        has_traced: false,
        last_sample_us: 0,
        asked_ns: 0,
        has_named: false,
    };
    Box::new(move |tick| {
        let has_nvgpu = *sensor.has_nvgpu.get(tick.now_ns, || matches!(Gpu::find(&sensor.files), Gpu::Nvgpu(_)));
        let sample = if has_nvgpu { sensor.read_switches(tick.now_ns) } else { sensor.read_nvml(tick.now_ns) };
        sample.unwrap_or_else(Sample::skipped)
    })
}

fn sample_of(time: Result<GpuTime, Gap>) -> Sample {
    let mut sample = Sample::default();
    let unattributed = time.as_ref().map(|time| i64::from(time.unattributed_permille)).map_err(Gap::clone);
    sample.add(Metric::new(metric::GPU_UNATTRIBUTED, metric::PERCENT).scaled(1, 10), unattributed);
    Sample { gpu_time: Some(time.ok()), ..sample }
}

impl GpuTimeSensor {
    /// Adds the load since the last tick to the period. Returns it, with the length of that time.
    fn add_load(&mut self, now_ns: u64) -> Option<(f64, f64)> {
        let load = lock(&self.shared.gpu_time).take_load();
        let Some(period) = &mut self.period else {
            (self.period, self.summed_ns) = (Some(Period { start_ns: now_ns, ..Period::default() }), now_ns);
            return load.map(|load| (load, 0.0));
        };
        let load = load?;
        let length_ns = (now_ns - std::mem::replace(&mut self.summed_ns, now_ns)) as f64;
        (period.known_ns, period.busy_ns) = (period.known_ns + length_ns, period.busy_ns + load * length_ns);
        Some((load, length_ns))
    }

    fn take_period_if_over(&mut self, now_ns: u64) -> Option<Period> {
        let period = self.period.as_mut().filter(|period| now_ns >= period.start_ns + PERIOD_NS)?;
        Some(std::mem::replace(period, Period { start_ns: now_ns, ..Period::default() }))
    }

    fn ask_nvml(&mut self, now_ns: u64) -> Result<Vec<(u32, u32)>, Gap> {
        self.asked_ns = now_ns;
        let (percents, last_sample_us) =
            self.files.watched(NVML, || self.shared.nvml.shares_since(self.last_sample_us))?;
        self.last_sample_us = last_sample_us;
        Ok(percents)
    }

    fn read_nvml(&mut self, now_ns: u64) -> Option<Sample> {
        let (load, _) = self.add_load(now_ns)?;
        // The driver notes pids only while somebody asks, and its first answer is of an unknown time.
        if self.last_sample_us == 0 && load > 0.0 {
            let is_supported = self.ask_nvml(now_ns).is_ok();
            self.last_sample_us = self.last_sample_us.max(1);
            self.period = Some(Period { start_ns: now_ns, ..Period::default() });
            lock(&self.shared.gpu_time).is_first_answer_due = is_supported;
        }
        let mut period = self.take_period_if_over(now_ns)?;
        lock(&self.shared.gpu_time).is_first_answer_due = false;
        // An idle GPU is not asked, since that could keep it from powering down.
        let unasked_ns = now_ns - self.asked_ns;
        let percents = if period.busy_ns > 0.0 { self.ask_nvml(now_ns) } else { Ok(Vec::new()) };
        self.has_named |= percents.as_ref().is_ok_and(|percents| !percents.is_empty());
        let time = percents.map(|percents| {
            period.by_pid_ns = divide_load(period.busy_ns, &percents, unasked_ns);
            period.finish(now_ns, GpuTimeSource::Nvml)
        });
        time.transpose().filter(|_| self.has_named).map(sample_of)
    }

    fn read_switches(&mut self, now_ns: u64) -> Option<Sample> {
        if !lock(&self.shared.gpu_time).wants_trace(now_ns) {
            (self.trace, self.period, self.trace_failed_ns) = (None, None, None);
            let is_news = std::mem::take(&mut self.has_traced);
            return is_news.then(|| sample_of(Err(Gap::new(GapCause::Asleep, "its measuring has been switched off"))));
        }
        self.has_traced = true;
        if self.trace_failed_ns.is_some_and(|failed_ns| now_ns < failed_ns + RETRY_PAUSE_NS) {
            return None;
        }
        if let Err(gap) = self.follow_switches(now_ns) {
            (self.trace, self.period, self.trace_failed_ns) = (None, None, Some(now_ns));
            return Some(sample_of(Err(gap)));
        }
        let time = self.take_period_if_over(now_ns)?.finish(now_ns, GpuTimeSource::ContextSwitches)?;
        let mut sample = sample_of(Ok(time));
        sample
            .add(Metric::new(metric::GPU_SWITCHES_LOST, metric::COUNT), Ok(self.trace.as_ref()?.1.lost_records as i64));
        Some(sample)
    }

    fn follow_switches(&mut self, now_ns: u64) -> Result<(), Gap> {
        if self.trace.is_none() {
            let device = SwitchDevice::open(&self.files)?;
            let log = SwitchLog::new(device.read(&self.files)?.1);
            self.trace = Some((device, log));
        }
        let Some((load, length_ns)) = self.add_load(now_ns) else { return Ok(()) };
        let Some(((device, log), period)) = self.trace.as_mut().zip(self.period.as_mut()) else { return Ok(()) };
        let (records, gpu_now) = device.read(&self.files)?;
        let mut turns = log.take(&records, gpu_now);
        // A program that has the GPU to itself causes no switch. It must be awake to give the GPU work.
        if let Some(pid) = lock(&self.shared.gpu_time).only_awake_holder.filter(|_| !log.has_had_records) {
            turns.iter_mut().for_each(|turn| turn.pid = pid);
        }
        for (pid, share) in busy_shares(&turns, load) {
            *period.by_pid_ns.entry(pid).or_default() += share * length_ns;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_of_a_process_that_has_ended_goes_to_no_other() {
        assert_eq!(divide_load(0.9e9, &[(1, 60), (2, 20)], SECOND_NS), [(1, 0.675e9), (2, 0.225e9)].into());
        assert_eq!(divide_load(0.9e9, &[(2, 19)], SECOND_NS), [(2, 0.4e9)].into());
        // After a rest of 99 s, a second of full load is a mean of 1%.
        assert_eq!(divide_load(1e9, &[(2, 1)], 100 * SECOND_NS), [(2, 1e9)].into());
    }
}
