use super::*;
use crate::analysis::findings::throttling::{OVER_CURRENT, THERMAL_THROTTLE};

/// `during` from 20 s to 30 s, and else `usual`.
fn episode(usual: f64, during: f64) -> impl Fn(f64) -> f64 {
    move |time_s| if (20.0..30.0).contains(&time_s) { during } else { usual }
}

/// What a tegrastats log has too.
fn readings(celsius: f64, hertz: f64, load: f64) -> Script {
    Script::new()
        .metric("temperature.gpu", 40, episode(80.0, celsius))
        .metric("temperature.board", 40, |_| 50.0)
        .metric(metric::GPU_CLOCK, 40, episode(1.2e9, hertz))
        .metric(metric::GPU_LOAD, 40, episode(99.0, load))
}

fn with_kernels(script: Script, slower: f64) -> Script {
    script.program(7, "app", |gpu| {
        gpu.camera(1990, |gpu, _| gpu.network(episode(1.0, slower)(gpu.now_ns as f64 / 1e9)));
    })
}

#[test]
fn throttling_tells_the_sensor_the_clock_and_how_the_same_kernels_fared() {
    let script = with_kernels(readings(99.5, 8e8, 99.0), 1.5).metric(&metric::throttle_point("gpu"), 40, |_| 99.0);
    let finding = script.metric(metric::THROTTLE_ACTIVE, 40, episode(0.0, 1.0)).only(THERMAL_THROTTLE);
    assert_says(
        &finding,
        &["sensor gpu at up to 99.5", "throttles at 99", "GPU clock fell from 1.20 GHz to 800 MHz", "50% slower"],
    );
    assert_eq!(finding.span_ns, 20_000_000_000..=30_000_000_000);
    with_kernels(readings(95.0, 1.2e9, 99.0), 1.0).metric(metric::THROTTLE_ACTIVE, 40, |_| 0.0).assert_silent();
}

#[test]
fn without_a_throttle_state_it_takes_heat_and_a_low_clock_under_full_load() {
    assert_says(&readings(99.0, 8e8, 99.0).only(THERMAL_THROTTLE), &["A clock stayed low under full load", "inferred"]);
    for (celsius, hertz, load) in [(99.0, 1.2e9, 99.0), (70.0, 8e8, 99.0), (99.0, 3e8, 10.0)] {
        readings(celsius, hertz, load).assert_silent();
    }
}

#[test]
fn over_current_alarms_are_counted_and_no_effect_is_claimed_that_was_not_seen() {
    let with = |alarms| {
        let script =
            with_kernels(readings(80.0, 1.2e9, 99.0), 1.0).metric(metric::POWER_TOTAL, 40, episode(15.0, 24.5));
        script.metric(metric::OVER_CURRENT_COUNT, 40, episode(0.0, alarms)).metric(
            "over_current.oc3",
            40,
            episode(0.0, alarms),
        )
    };
    assert_says(
        &with(2.0).only(OVER_CURRENT),
        &["OC3 fired 200 times", "24.5 W", "clocks read no lower", "ran no slower"],
    );
    with(0.0).assert_silent();
}
