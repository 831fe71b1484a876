//! tegrastats logs through the real command: our own samples, and those that users have published.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value, json};
use tegralens_tests::{Rig, asset, error_of, output_of};

use crate::ORIN;

/// In the terms of `expected.json`.
fn summary(report: &Value) -> Value {
    let metrics = report["metrics"].as_object().unwrap();
    let figure = |name: &str, key: &str, scale: f64| {
        metrics.get(name).map(|metric| (metric[key].as_f64().unwrap() * scale * 1000.0).round() / 1000.0)
    };
    let mebibytes = |name, key| figure(name, key, 1.0 / f64::from(1 << 20));
    let named = |prefix| metrics.keys().filter(move |name| name.starts_with(prefix));
    let is_core = |core: &u32| {
        [metrics, report["unavailable"].as_object().unwrap()]
            .iter()
            .any(|it| it.contains_key(&format!("cpu.{core}.load")))
    };
    let rails = named("power.").filter(|name| *name != "power.total");
    json!({
        "samples": figure("memory.used", "count", 1.0),
        "ram_used_mb_max": mebibytes("memory.used", "max"),
        "ram_used_mb_min": mebibytes("memory.used", "min"),
        "ram_total_mb": mebibytes("memory.total", "max"),
        "gpu_load_pct_max": figure("gpu.load", "max", 1.0),
        "gpu_load_pct_mean": figure("gpu.load", "mean", 1.0),
        "cpu_cores": (0..).take_while(is_core).count() as f64,
        "temp_c_max": named("temperature.").filter_map(|name| figure(name, "max", 1.0)).reduce(f64::max),
        "rails": rails.map(|name| (name["power.".len()..].to_owned(), json!(figure(name, "max", 1000.0)))).collect::<Map<_, _>>(),
    })
}

fn with_floats(value: &Value) -> Value {
    match value {
        Value::Object(members) => members.iter().map(|(key, value)| (key.clone(), with_floats(value))).collect(),
        other => json!(other.as_f64()),
    }
}

fn assert_matches_expected(directory: &Path) {
    let expected: Map<_, _> = serde_json::from_slice(&std::fs::read(directory.join("expected.json")).unwrap()).unwrap();
    let (rig, logs) = (Rig::new(ORIN), std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()));
    assert_eq!(logs.filter(|path| path.extension().is_some_and(|it| it == "log")).count(), expected.len());
    for (name, expected) in &expected {
        let report = rig.report(directory.join(name));
        assert_eq!(summary(&report), with_floats(expected), "{name}");
        assert!(!report["remarks"].to_string().contains("no known form"), "{name}: {}", report["remarks"]);
        // None of them is hot enough to throttle, and memory rises only while programs load.
        assert_eq!(report["findings"], serde_json::json!([]), "{name}");
    }
}

#[test]
fn our_samples_give_what_is_expected() {
    assert_matches_expected(&asset("data/tegrastats"));
}

#[test]
#[ignore = "needs the logs that users published: see tests/system/logs.sh"]
fn published_logs_give_what_is_expected() {
    assert_matches_expected(Path::new(&std::env::var_os("TEGRALENS_LOGS").unwrap()));
}

#[test]
fn a_log_has_the_names_that_the_agent_gives() {
    let names = |json: Value| {
        ["metrics", "unavailable"]
            .map(|key| json[key].as_object().unwrap().clone())
            .into_iter()
            .flatten()
            .map(|(name, _)| name)
    };
    let of_boards: BTreeSet<_> =
        tegralens_tests::boards().iter().flat_map(|board| names(Rig::new(board).status())).collect();
    let logs = ["orin.log", "nano-terminal.log", "xavier-script.log", "thor.log"];
    let of_logs: BTreeSet<_> =
        logs.iter().flat_map(|log| names(Rig::new(ORIN).report(asset("data/tegrastats").join(log)))).collect();
    // A tree's counters stand still, so it gives no CPU load.
    let only_in_logs: Vec<_> = of_logs.difference(&of_boards).filter(|name| !name.starts_with("cpu.")).collect();
    assert_eq!(
        only_in_logs,
        ["iram.total", "iram.used", "mts.background", "mts.foreground", "power.NC", "swap.cached"]
    );
}

#[test]
fn a_cut_line_and_assumed_times_are_said_and_an_interval_is_taken() {
    let rig = Rig::new(ORIN);
    let text = |log: &str, flags: &[&str]| {
        output_of(rig.laptop(&["report"]).arg(asset("data/tegrastats").join(log)).args(flags))
    };
    assert!(text("orin.log", &[]).contains("Warning: The log's last line has no line end and may be cut"));
    assert_eq!(rig.report(asset("data/tegrastats/orin.log"))["complete"], false);
    assert!(
        text("nano-terminal.log", &[])
            .starts_with("tegrastats log: 1.0 s\nThe log has no times, so its samples are taken to be 1 s")
    );
    assert!(text("nano-terminal.log", &["--interval", "200ms"]).starts_with("tegrastats log: 0.2 s\n\n"));
    assert_eq!(rig.laptop(&["report", "any.log", "--interval", "500"]).output().unwrap().status.code(), Some(2));
    assert!(error_of(&mut rig.laptop(&["absent.log"])).contains("cannot open absent.log"));
}
