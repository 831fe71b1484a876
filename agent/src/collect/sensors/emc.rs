//! The memory controller's clock and load.

use std::sync::Arc;

use tegralens_protocol::{Gap, GapCause, Metric, metric};

use super::base::sample::{MAX_HERTZ, Sample, SensorReader};
use super::base::shared::Shared;
use super::base::timing::CachedSearch;
use super::gpu::Gpu;
use crate::host::files::{self, Files, SensorFile};

/// The files with the clock in hertz: Thor's, that of TX2 to Orin, and then those of Nano and TX1.
const CLOCKS: [&str; 5] = [
    "sys/class/devfreq/bwmgr/cur_freq",
    "sys/kernel/debug/bpmp/debug/clk/emc/rate",
    "sys/kernel/debug/clk/emc/clk_rate",
    "sys/kernel/debug/clk/override.emc/clk_rate",
    "sys/kernel/debug/tegra_bwmgr/emc_rate",
];

/// The files with busy cycles in kHz: that up to L4T 35, and that of L4T 36.
const ACTIVITIES: [&str; 2] = ["sys/kernel/actmon_avg_activity/mc_all", "sys/kernel/debug/cactmon/mc_all"];

/// Thor and L4T 39 have only this file. Its unit is not documented; busy cycles in 20 ms fits the published readings.
const BPMP_ACTIVITY: &str = "sys/kernel/debug/bpmp/debug/actmon/mc_all_avg_activity";
const BPMP_PERIODS_PER_SECOND: i64 = 50;

struct Sources {
    clock: Result<SensorFile, Gap>,
    activity: Result<SensorFile, Gap>,
}

fn find(files: &Files) -> Sources {
    let is_tegra = Gpu::find(files) != Gpu::NoTegra;
    let first = |paths: &[&str]| {
        files.first(paths).map_err(|gap| match is_tegra {
            true => files.blame_debugfs(gap),
            false => Gap::new(GapCause::NotOnBoard, "only a Tegra has this memory controller"),
        })
    };
    Sources { clock: first(&CLOCKS), activity: first(&[ACTIVITIES[0], ACTIVITIES[1], BPMP_ACTIVITY]) }
}

pub(super) fn sensor(files: Files, _: Arc<Shared>) -> SensorReader {
    let mut search = CachedSearch::new();
    Box::new(move |tick| {
        let Sources { clock, activity } = search.get(tick.now_ns, || find(&files));
        let hertz = files::number_in(clock, 1..=MAX_HERTZ);
        let is_estimate = activity.as_ref().is_ok_and(|activity| activity.path == BPMP_ACTIVITY);
        let steps_per_second = if is_estimate { BPMP_PERIODS_PER_SECOND } else { 1000 };
        let permille = files::number_in(activity, 0..=MAX_HERTZ / steps_per_second).and_then(|steps| {
            // The activity is a moving average, so it can be above a clock that has just fallen.
            Ok((1000.0 * (steps * steps_per_second) as f64 / hertz.clone()? as f64).round().min(1000.0) as i64)
        });

        let load = |name| Metric::new(name, metric::PERCENT).scaled(1, 10);
        let mut sample = Sample::default();
        sample.add(Metric::new(metric::EMC_CLOCK, metric::HERTZ), hertz);
        if is_estimate {
            let reason = "this board's counter has no documented unit; emc.load_estimate is an estimate from it";
            sample.add(load(metric::EMC_LOAD), Err(Gap::new(GapCause::NotOnBoard, reason)));
        }
        sample.add(load(if is_estimate { metric::EMC_LOAD_ESTIMATE } else { metric::EMC_LOAD }), permille);
        sample
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collect::sensors::base::tester::SensorTester;

    #[test]
    fn a_clock_of_zero_divides_nothing() {
        let mut tester = SensorTester::new(sensor, &[(CLOCKS[1], "0"), (ACTIVITIES[1], "5")]);
        assert_eq!(tester.readings(), ["emc.clock=Failed", "emc.load=Failed"]);
    }

    #[test]
    fn a_missing_activity_file_costs_only_the_load() {
        let mut tester = SensorTester::new(sensor, &[(CLOCKS[1], "204000000")]);
        assert_eq!(tester.readings(), ["emc.clock=204000000", "emc.load=NotOnBoard"]);
    }
}
