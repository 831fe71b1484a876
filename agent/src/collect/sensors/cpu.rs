//! Each core's load from `/proc/stat`, and its clock from cpufreq.
//!
//! The procfs crate is not used, since it drops the cores' numbers, and power modes switch off cores in the middle.

use std::collections::BTreeMap;
use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::base::sample::{MAX_HERTZ, Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::CachedSearch;
use crate::host::files::{Files, SensorFile};

const DIRECTORY: &str = "sys/devices/system/cpu";

/// This limit bounds the metrics that a garbled file can define.
const MAX_CORES: u32 = 1024;

/// Ticks since boot.
#[derive(Clone, Copy)]
struct BusyAndIdle(u64, u64);

/// A core's number, or `None` for all cores together.
type CoreNumber = Option<u32>;

struct Core {
    metric: Arc<Metric>,
    last: Option<BusyAndIdle>,
}

impl Core {
    fn new(number: CoreNumber) -> Self {
        let name = number.map_or_else(|| metric::CPU_LOAD.to_owned(), metric::cpu_load);
        Self { metric: Metric::new(name, metric::PERCENT).into(), last: None }
    }

    /// Counters that went back, as they can on hotplug, or stood still give no reading this time.
    fn percent_until(&mut self, now: BusyAndIdle) -> Option<i64> {
        let before = self.last.replace(now)?;
        let (busy, idle) = (now.0.checked_sub(before.0)? as f64, now.1.checked_sub(before.1)? as f64);
        (busy + idle > 0.0).then(|| (100.0 * busy / (busy + idle)).round() as i64)
    }
}

fn offline() -> Gap {
    Gap::new(GapCause::Asleep, "the core is offline")
}

pub(super) fn load_sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let (mut stat, mut present) = (files.source("proc/stat"), CachedSearch::new());
    let mut cores = BTreeMap::from([(None, Core::new(None))]);
    let online_metric = Arc::new(Metric::new(metric::CPU_ONLINE, metric::COUNT));
    Box::new(move |tick| {
        let ticks = stat.parsed("any core's times", |stat| Some(ticks(stat)).filter(|ticks| !ticks.is_empty()));
        let present = present.get(tick.now_ns, || {
            files.label(&format!("{DIRECTORY}/present")).ok().and_then(|list| core_list(&list)).unwrap_or_default()
        });
        let listed = ticks.iter().flatten().map(|&(number, _)| number);
        for number in listed.chain(present.drain(..).map(Some)) {
            cores.entry(number).or_insert_with(|| Core::new(number));
        }

        let mut sample = Sample::default();
        for (number, core) in &mut cores {
            let outcome = match ticks.as_ref().map(|ticks| ticks.iter().find(|(listed, _)| listed == number)) {
                Ok(Some(&(_, now))) => core.percent_until(now).map(Ok),
                Ok(None) => Some(Err(offline())),
                Err(gap) => Some(Err(gap.clone())),
            };
            sample.add(Arc::clone(&core.metric), outcome);
        }
        let online = ticks.map(|ticks| ticks.iter().filter(|(number, _)| number.is_some()).count() as i64);
        sample.add(Arc::clone(&online_metric), online);
        sample
    })
}

fn ticks(stat: &str) -> Vec<(CoreNumber, BusyAndIdle)> {
    let parse = |line: &str| {
        let (number, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        let core = if number.is_empty() { None } else { Some(number.parse().ok().filter(|&core| core < MAX_CORES)?) };
        let (mut busy, mut idle, mut columns) = (0_u64, 0_u64, 0);
        // The guest times that follow are already within user and nice.
        for time in times.split_ascii_whitespace().take(8) {
            let sum = if matches!(columns, 3 | 4) { &mut idle } else { &mut busy };
            *sum = sum.checked_add(time.parse().ok()?)?;
            columns += 1;
        }
        (columns >= 5).then_some((core, BusyAndIdle(busy, idle)))
    };
    stat.lines().filter_map(parse).collect()
}

/// Parses a list of cores, in which `0,3-5` is 0, 3, 4 and 5.
fn core_list(list: &str) -> Option<Vec<u32>> {
    let mut cores = Vec::new();
    for range in list.trim().split(',').take(MAX_CORES as usize) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<u32>().ok()?..=last.parse().ok().filter(|&last| last < MAX_CORES)?);
    }
    Some(cores)
}

pub(super) fn clock_sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let (mut online, mut search) = (files.source(format!("{DIRECTORY}/online")), CachedSearch::new());
    Box::new(move |tick| {
        // An offline core may keep its file, and then shows its cluster's clock.
        let online = online.text().ok().and_then(|list| core_list(&list));
        let mut sample = Sample::default();
        for Cluster { clock, cores } in search.get(tick.now_ns, || clusters(&files)) {
            let mut kilohertz = None;
            for (core, metric) in cores {
                let is_offline = online.as_ref().is_some_and(|online| !online.contains(core));
                let mut read = || kilohertz.get_or_insert_with(|| clock.number(0..=MAX_HERTZ / 1000)).clone();
                sample.add(Arc::clone(metric), if is_offline { Err(offline()) } else { read() });
            }
        }
        sample
    })
}

/// Cores that share a clock, and so a file.
struct Cluster {
    clock: SensorFile,
    cores: Vec<(u32, Arc<Metric>)>,
}

fn clusters(files: &Files) -> Vec<Cluster> {
    // `cpuinfo_cur_freq` is avoided, since it measures by waiting in a loop.
    let path = |core| format!("{DIRECTORY}/cpu{core}/cpufreq/scaling_cur_freq");
    let names = files.list(DIRECTORY).unwrap_or_default();
    let numbers =
        names.iter().filter_map(|name| name.strip_prefix("cpu")?.parse().ok()).filter(|&core| core < MAX_CORES);
    let cores: Vec<(u32, _)> = numbers.map(|core| (core, files.inode(&path(core)))).collect();
    if cores.iter().all(|(_, inode)| inode.is_none()) {
        return Vec::new();
    }
    let metric = |core| Metric::new(metric::cpu_clock(core), metric::HERTZ).scaled(1000, 1).into();
    // A capture has no links, so it needs each core's file.
    let clusters = cores.chunk_by(|one, other| one.1.is_some() && one.1 == other.1 && !files.is_captured());
    let cluster = |cores: &[(u32, _)]| Cluster {
        clock: files.source(path(cores[0].0)),
        cores: cores.iter().map(|&(core, _)| (core, metric(core))).collect(),
    };
    clusters.map(cluster).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    fn loads(before: &str, after: &str) -> Vec<String> {
        let mut tester = SensorTester::new(load_sensor, &[("proc/stat", before)]);
        tester.readings();
        tester.set("proc/stat", after);
        tester.readings()
    }

    #[test]
    fn cores_keep_their_numbers_when_one_in_the_middle_goes_offline() {
        let before = "cpu  0 0 0 0 0 0 0 0\ncpu0 0 0 0 0 0 0 0 0\ncpu1 0 0 0 0 0 0 0 0\ncpu3 0 0 0 0 0 0 0 0\nintr 1 2";
        let after = "cpu  9 0 2 8 1 0 0 0 5 0\ncpu0 1 0 1 7 1 0 0 0 0 0\ncpu3 8 0 1 1 0 0 0 0 5 0\n";
        assert_eq!(
            loads(before, after),
            ["cpu.load=55", "cpu.0.load=20", "cpu.1.load=Asleep", "cpu.3.load=90", "cpu.online=2"]
        );
    }

    #[test]
    fn still_reset_or_garbled_counters_give_no_reading_rather_than_zero() {
        for after in ["cpu 5 0 0 5 0", "cpu 1 0 0 9 0"] {
            assert_eq!(loads("cpu 5 0 0 5 0", after), ["cpu.online=0"]);
        }
        assert!(ticks("cpu0 18446744073709551615 9 0 0 0\ncpux 1 1 1 1 1\ncpu1 1 1\ncpu").is_empty());
        assert_eq!(["0,3-5\n", "", "0-99999999"].map(core_list), [Some(vec![0, 3, 4, 5]), None, None]);
    }
}
