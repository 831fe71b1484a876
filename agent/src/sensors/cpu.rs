//! Each core's load from `/proc/stat`, and its clock from cpufreq.
//!
//! Not through the procfs crate, which drops the cores' numbers: power modes switch off cores in the middle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::files::{self, OpenFiles, Search};
use super::{Sample, Sensor};

/// Linux counts in ticks of 10 ms, so a load over less than five of them says little.
const LOAD_PERIOD: Duration = Duration::from_millis(50);

/// Bounds the metrics that a garbled file can define.
const MAX_CORES: u32 = 1024;

/// Ticks since boot. The key `None` is all cores together.
type Ticks = BTreeMap<Option<u32>, BusyAndIdle>;

#[derive(Clone, Copy)]
struct BusyAndIdle(u64, u64);

fn load_metric(core: Option<u32>) -> Metric {
    Metric::new(core.map_or_else(|| metric::CPU_LOAD.to_owned(), metric::cpu_load), metric::PERCENT)
}

pub(super) fn load_sensor(root: &Path) -> Sensor {
    let path = root.join("proc/stat");
    let (mut open, mut last) = (OpenFiles::default(), Ticks::new());
    let read = move || {
        let now = ticks(&open.text(&path)?);
        if now.is_empty() {
            return Err(files::garbled(&path, "any core's times"));
        }
        Ok(Sample { readings: loads(&mut last, &now), ..Sample::default() })
    };
    Sensor::cheap(vec![load_metric(None)], read).at_most_every(LOAD_PERIOD)
}

fn ticks(stat: &str) -> Ticks {
    let parse = |line: &str| {
        let (number, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        let core = if number.is_empty() { None } else { Some(number.parse().ok().filter(|&core| core < MAX_CORES)?) };
        // The guest times that follow are already within user and nice.
        let times: Vec<u64> =
            times.split_ascii_whitespace().take(8).map(|time| time.parse().ok()).collect::<Option<_>>()?;
        let idle = times.get(3)?.checked_add(*times.get(4)?)?;
        let total = times.iter().try_fold(0_u64, |total, &time| total.checked_add(time))?;
        Some((core, BusyAndIdle(total - idle, idle)))
    };
    stat.lines().filter_map(parse).collect()
}

/// Whole percents since `last`, which keeps the cores that have gone offline.
fn loads(last: &mut Ticks, now: &Ticks) -> Vec<(Metric, Result<i64, Gap>)> {
    let mut readings = Vec::new();
    for (&core, before) in last.iter() {
        let Some(after) = now.get(&core) else {
            readings.push((load_metric(core), Err(Gap::new(GapCause::Asleep, "the core is offline"))));
            continue;
        };
        // Counters that went back, as they can on hotplug, or stood still give no reading this time.
        if let Some((busy, idle)) = after.0.checked_sub(before.0).zip(after.1.checked_sub(before.1))
            && (busy, idle) != (0, 0)
        {
            let percent = 100.0 * busy as f64 / (busy as f64 + idle as f64);
            readings.push((load_metric(core), Ok(percent.round() as i64)));
        }
    }
    last.extend(now);
    readings
}

pub(super) fn clock_sensor(root: &Path) -> Sensor {
    const MAX_KILOHERTZ: i64 = 100_000_000;

    let directory = root.join("sys/devices/system/cpu");
    let (mut open, mut search) = (OpenFiles::default(), Search::new());
    Sensor::cheap(Vec::new(), move || {
        let readings = search.get(|| clock_files(&directory)).iter().map(|(core, path)| {
            let kilohertz = open.number(path, MAX_KILOHERTZ).map_err(|gap| {
                let is_offline = open.number(&directory.join(format!("cpu{core}/online")), 1) == Ok(0);
                if is_offline { Gap::new(GapCause::Asleep, "the core is offline") } else { gap }
            });
            (Metric::new(metric::cpu_clock(*core), metric::HERTZ).scaled(1000, 1), kilohertz)
        });
        Ok(Sample { readings: readings.collect(), ..Sample::default() })
    })
}

/// Not `cpuinfo_cur_freq`, which measures by waiting in a loop.
fn clock_files(directory: &Path) -> Vec<(u32, PathBuf)> {
    let cores = files::entries(directory)
        .into_iter()
        .filter_map(|(name, path)| Some((name.strip_prefix("cpu")?.parse().ok()?, path)));
    let clocks = cores.map(|(core, path)| (core, path.join("cpufreq/scaling_cur_freq")));
    clocks.filter(|(core, path)| *core < MAX_CORES && path.exists()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named_loads(before: &str, after: &str) -> Vec<(String, Result<i64, GapCause>)> {
        let readings = loads(&mut ticks(before), &ticks(after)).into_iter();
        readings.map(|(metric, value)| (metric.name, value.map_err(|gap| gap.cause))).collect()
    }

    #[test]
    fn cores_keep_their_numbers_when_one_in_the_middle_goes_offline() {
        let before = "cpu  0 0 0 0 0 0 0 0\ncpu0 0 0 0 0 0 0 0 0\ncpu1 0 0 0 0 0 0 0 0\ncpu3 0 0 0 0 0 0 0 0\nintr 1 2";
        let after = "cpu  9 0 2 8 1 0 0 0 5 0\ncpu0 1 0 1 7 1 0 0 0 0 0\ncpu3 8 0 1 1 0 0 0 0 5 0\n";
        let expected = [
            ("cpu.load", Ok(55)),
            ("cpu.0.load", Ok(20)),
            ("cpu.1.load", Err(GapCause::Asleep)),
            ("cpu.3.load", Ok(90)),
        ];
        assert_eq!(named_loads(before, after), expected.map(|(name, value)| (name.to_owned(), value)));
    }

    #[test]
    fn still_reset_or_garbled_counters_give_no_reading_rather_than_zero() {
        assert_eq!(named_loads("cpu0 5 0 0 5 0", "cpu0 5 0 0 5 0"), []);
        assert_eq!(named_loads("cpu0 5 0 0 5 0", "cpu0 1 0 0 9 0"), []);
        assert!(ticks("cpu0 18446744073709551615 9 0 0 0\ncpux 1 1 1 1 1\ncpu1 1 1\ncpu").is_empty());
    }
}
