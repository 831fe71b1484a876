//! Means of signals whose truth is known, from the agent's sensors to the report and the comparison.

use std::time::Duration;

use serde_json::Value;
use tegralens_tests::{Rig, output_of};

use super::virtual_time::VirtualRun;
use crate::{GPU_LOAD_FILE, ORIN};

#[track_caller]
fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() <= tolerance, "{found} is not {expected}");
}

#[test]
fn a_gpu_that_is_busy_half_of_the_time_has_a_mean_load_of_half() {
    // The agent leaves an idle GPU alone for a while. In these cycles, work starts before, in and after such a pause.
    for half_cycle_ticks in [10, 15, 20, 30, 35, 50] {
        let rig = Rig::new(ORIN);
        let mut run = VirtualRun::new(&rig);
        for load in ["0\n", "1000\n"].into_iter().cycle().take(2 * (200 / half_cycle_ticks) as usize) {
            rig.set(GPU_LOAD_FILE, load);
            run.tick(half_cycle_ticks);
        }
        assert_near(&run.report()["metrics"]["gpu.load"]["mean"], 50.0, 1.5);
    }
}

/// Under load the agent gets to sample only every 2 s. For half of the time the cores are busy and the module draws 22.5 W
/// instead of 14.5 W.
#[test]
fn a_sampler_that_stalls_under_load_does_not_hide_the_load() {
    let rig = Rig::new(ORIN);
    let (mut run, mut ticks) = (VirtualRun::new(&rig), [0, 0]);
    for cycle in 0..40 {
        let is_busy = cycle % 2 == 1;
        let (pause_ms, samples) = if is_busy { (2000, 1) } else { (200, 10) };
        for sample in 1..=samples {
            ticks[usize::from(!is_busy)] += pause_ms / 10;
            rig.set("proc/stat", &format!("cpu  {} 0 0 {} 0 0 0 0 0 0\n", ticks[0], ticks[1]));
            // A rail's reading is of the moment, and so tells of the time that follows it.
            let is_busy_next = is_busy != (sample == samples);
            rig.set("sys/class/hwmon/hwmon1/curr1_input", if is_busy_next { "800\n" } else { "400\n" });
            run.sample_after(Duration::from_millis(pause_ms));
        }
    }
    let report = run.report();
    assert_near(&report["metrics"]["cpu.load"]["mean"], 50.0, 0.5);
    assert_near(&report["metrics"]["power.total"]["mean"], 18.5, 0.05);
    assert_near(&report["energy"]["rails"][0]["mean_watts"], 18.5, 0.05);
    let compared: Value =
        serde_json::from_str(&output_of(&mut rig.laptop(&["compare", "run.mcap", "run.mcap", "--json"]))).unwrap();
    let power = compared["changes"].as_array().unwrap().iter().find(|change| change["name"] == "power").unwrap();
    assert_near(&power["before"], 18.5, 0.05);
}

#[test]
fn a_gap_and_a_hole_weigh_nothing_and_the_reading_before_a_gap_its_whole_step() {
    let rig = Rig::new(ORIN);
    let mut run = VirtualRun::new(&rig);
    for _ in 0..20 {
        for load in ["900\n", "garbled\n", "garbled\n", "300\n", "300\n"] {
            rig.set(GPU_LOAD_FILE, load);
            run.tick(1);
        }
    }
    assert_near(&run.report()["metrics"]["gpu.load"]["mean"], 50.0, 1e-6);
    run.sample_after(Duration::from_secs(3600));
    assert_near(&run.report()["metrics"]["gpu.load"]["mean"], 50.0, 0.01);
}
