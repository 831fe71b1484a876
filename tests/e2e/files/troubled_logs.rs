//! tegrastats logs in the shapes that users have reported, from `data/cases`. Each is beside a healthy twin.

use serde_json::{Value, json};
use tegralens_tests::{Rig, asset, output_of};

use crate::ORIN;

fn case(name: &str) -> String {
    std::fs::read_to_string(asset(&format!("data/cases/{name}.log"))).unwrap()
}

fn report_with(log: &str, flags: &[&str]) -> Value {
    let rig = Rig::new(ORIN);
    std::fs::write(rig.path("log"), log).unwrap();
    serde_json::from_str(&output_of(rig.laptop(&["report", "log", "--json"]).args(flags))).unwrap()
}

fn report(log: &str) -> Value {
    report_with(log, &[])
}

fn rounded(value: &Value) -> f64 {
    (value.as_f64().unwrap() * 100.0).round() / 100.0
}

fn findings(log: &str) -> Value {
    let row = |finding: &Value| json!([finding["kind"], finding["severity"], rounded(&finding["from_s"])]);
    report(log)["findings"].as_array().unwrap().iter().map(row).collect()
}

/// Replaces the number after `key` on each line. `value` gets the line's index and that number.
fn with_values(log: &str, key: &str, value: impl Fn(usize, f64) -> f64) -> String {
    let changed = |(index, line): (usize, &str)| {
        let (before, rest) = line.split_once(key).unwrap();
        let (number, after) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit() && it != '.').unwrap());
        format!("{before}{key}{}{after}", value(index, number.parse().unwrap()))
    };
    log.split_inclusive('\n').enumerate().map(changed).collect()
}

#[test]
fn each_log_has_its_true_length_and_energy() {
    for (name, seconds, joules) in [
        ("energy-partial-seconds", 3.75, 150.0),
        ("energy-partial-seconds-short", 2.2, 22.0),
        ("wrapped-by-terminal", 19.0, 133.0),
        ("wrapped-by-forum", 19.0, 133.0),
        ("times-docker-json", 120.0, 840.0),
        ("times-date-lines", 240.0, 1680.0),
        ("times-journald", 140_419.0, 266.0),
    ] {
        let report = report(&case(name));
        assert_eq!([&report["duration_s"], &report["energy_j"]].map(rounded), [seconds, joules], "{name}");
        assert_eq!(json!([report["findings"], report["complete"]]), json!([[], name != "times-journald"]), "{name}");
        assert_eq!(report["remarks"].as_array().unwrap().len(), usize::from(name.starts_with("wrapped")), "{name}");
    }
    let metrics = &report(&case("wrapped-by-terminal"))["metrics"];
    let zones = metrics.as_object().unwrap().keys().filter(|name| name.starts_with("temperature."));
    assert_eq!((metrics["gpu.clock"]["min"].as_f64(), zones.count()), (Some(1.3e9), 7));
}

#[test]
fn the_pause_between_two_runs_is_not_the_pace_of_the_readings() {
    let notes = |flags| report_with(&case("energy-two-runs"), flags)["energy"]["notes"].to_string();
    let across = notes(&["--from", "3.75s", "--to", "3600s"]);
    assert!(across.contains("read every 100 ms") && across.contains("not read for 59 min 56 s"), "{across}");
    let within = notes(&["--to", "3.75s"]);
    assert!(!within.contains("read every") && !within.contains("not read"), "{within}");
}

#[test]
fn memory_that_runs_out_is_found_and_a_model_that_fits_and_leaves_is_not() {
    let log = case("memory-exhausted");
    assert_eq!(findings(&log), json!([["memory_exhausted", "failure", 27.0]]));
    let finding = &report(&log)["findings"][0];
    let summary = finding["summary"].as_str().unwrap();
    assert!(summary.contains("RAM at 97% and swap at 99%. Then 3.73 GiB of RAM were freed within 2.00 s"), "{summary}");
    assert_eq!(
        finding["culprit"],
        json!({"pid": null, "name": null, "at": "2026-02-09T16:40:19.000", "from_s": 19.0, "grown_bytes": 6585.0 * 1_048_576.0})
    );

    let cut: String = log.split_inclusive('\n').take(28).collect();
    assert_eq!(findings(&cut), json!([["memory_exhausted", "warning", 27.0]]));
    let without_swap = with_values(&log, "SWAP ", |_, _| 0.0).replace("/3804MB", "/0MB");
    assert_eq!(findings(&without_swap), json!([["memory_exhausted", "failure", 26.0]]));

    let with_room_in_swap = with_values(&log, "SWAP ", |_, mib| mib.min(900.0));
    let fitting =
        with_values(&without_swap, "RAM ", |second, _| if (5..40).contains(&second) { 7350.0 } else { 2000.0 });
    assert_eq!([findings(&with_room_in_swap), findings(&fitting)], [json!([]), json!([])]);
}

#[test]
fn a_leak_into_swap_is_found_though_it_ended_in_a_crash() {
    let log = case("leak-then-crash");
    assert_eq!(findings(&log), json!([["memory_exhausted", "failure", 2190.0], ["memory_leak", "warning", 0.0]]));
    let leak = &report(&log)["findings"][1];
    assert!(
        (leak["figures"]["mib_per_hour"].as_f64().unwrap() - 14_400.0).abs() < 30.0 && leak["to_s"] == 2190.0,
        "{leak}"
    );
    // At 1,200 s, 410 MiB of RAM and all 3,804 MiB of swap are left, and 4 MiB go each second.
    let early = &report_with(&log, &["--to", "1200s"])["findings"][0];
    assert!((early["figures"]["time_left_s"].as_f64().unwrap() - 1053.5).abs() < 5.0, "{early}");

    let without_swap = with_values(&log, "SWAP ", |_, _| 0.0);
    let with_ram = |mib: fn(f64) -> f64| findings(&with_values(&without_swap, "RAM ", |index, _| mib(index as f64)));
    let restarted = with_ram(|index| if index < 60.0 { 2400.0 + 50.0 * (index - 20.0).max(0.0) } else { 1200.0 });
    assert_eq!(restarted, json!([["memory_leak", "warning", 600.0]]));
    let (collected, loaded) = (
        with_ram(|index| 2400.0 + 50.0 * (index % 20.0)),
        with_ram(|index| if index < 60.0 { (1200.0 + 900.0 * index).min(6000.0) } else { 1200.0 }),
    );
    assert_eq!([collected, loaded], [json!([]), json!([])]);
}

#[test]
fn heat_is_judged_by_the_limits_of_the_chip_without_the_gpus_clock() {
    let (xavier, orin) = (case("hot-without-gpu-clock-xavier"), case("hot-without-gpu-clock-orin"));
    for (log, from_s, peak) in [(&xavier, 38.0, 89.5), (&orin, 36.0, 99.72)] {
        assert_eq!(findings(log), json!([["thermal_throttle", "warning", from_s]]));
        assert_eq!(rounded(&report(log)["findings"][0]["figures"]["peak_celsius"]), peak);
    }
    let cooled = |log: &str, zones: &[&str], by: f64| {
        zones
            .iter()
            .fold(log.to_owned(), |log, zone| with_values(&log, &format!(" {zone}@"), |_, celsius| celsius - by))
    };
    let warm_orin = cooled(&orin, &["cpu", "gpu", "tj"], 4.0);
    let (fast, slow) = warm_orin.split_at(warm_orin.len() / 2);
    let busy_cores = |log: &str| with_values(log, "CPU [", |_, _| 99.0);
    let in_lower_power_mode = busy_cores(&[fast, &slow.replace("@1510", "@1190")].concat());
    for twin in [
        xavier.replace("@1113", "@1190"),
        cooled(&xavier, &["CPU", "GPU", "AUX"], 20.0),
        in_lower_power_mode,
        orin.replace("soc0@", "soc012@"),
    ] {
        assert_eq!(findings(&twin), json!([]));
    }
}
