//! Real traces of PyTorch and Nsight Systems, beside tegralens's own recordings of the same programs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};
use tegralens_tests::{Rig, asset, error_of, output_of};

use crate::ORIN;

/// The first kernel of `detector.json.gz` runs at 14:09:55.5 UTC, and its last 2 s later.
const TRACED_AT_S: i64 = 1_798_898_995;

fn trace(name: &str) -> PathBuf {
    asset(&format!("data/fixtures/traces/{name}"))
}

fn by_name(report: &Value, list: &str, key: &str) -> BTreeMap<String, u64> {
    let rows = report[list].as_array().unwrap().iter();
    rows.map(|row| (row["name"].to_string(), row[key].as_u64().unwrap())).collect()
}

fn verdict(report: &Value) -> Value {
    let frames = report["frames"].as_array().unwrap().iter();
    let frames: Vec<_> = frames.map(|it| json!([it["source"], it["count"], it["dropped"]])).collect();
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "hint");
    json!([report["complete"], frames, Vec::from_iter(findings.map(|finding| &finding["kind"]))])
}

#[test]
fn three_tools_give_the_same_kernels_frames_and_findings_for_one_program() {
    let rig = Rig::new(ORIN);
    let cases = [
        ("detector", json!([true, [["nvtx", 61, 0]], []]), [7_532_566, 7_498_383]),
        ("stalled", json!([true, [["nvtx", 61, 2]], ["slow_frame"]]), [7_531_955, 7_610_583]),
        ("graphed", json!([true, [["graph", 61, 0]], []]), [7_634_450, 197_474]),
    ];
    for (name, expected, totals_ns) in cases {
        let [own, pytorch, nsight] =
            ["mcap", "json.gz", "sqlite.gz"].map(|end| rig.report(trace(&format!("{name}.{end}"))));
        assert_eq!([&own, &pytorch, &nsight].map(verdict), [(); 3].map(|()| expected.clone()), "{name}");
        assert_eq!([&pytorch, &nsight].map(|it| by_name(it, "kernels", "total_ns").values().sum::<u64>()), totals_ns);
        assert_eq!(by_name(&pytorch, "kernels", "count"), by_name(&own, "kernels", "count"), "{name}");
        assert_eq!(
            [&pytorch, &nsight].map(|it| by_name(it, "transfers", "bytes")),
            [(); 2].map(|()| by_name(&own, "transfers", "bytes"))
        );
        // Nsight Systems has traced the graph as a whole.
        if name != "graphed" {
            assert_eq!(by_name(&nsight, "kernels", "count"), by_name(&own, "kernels", "count"), "{name}");
            assert_eq!(by_name(&nsight, "layers", "count"), by_name(&own, "layers", "count"), "{name}");
            let occupancy = |report: &Value| {
                report["kernels"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| (it["name"].to_string(), it["occupancy"].clone()))
                    .collect::<BTreeMap<_, _>>()
            };
            assert_eq!([occupancy(&pytorch), occupancy(&nsight)], [occupancy(&own), occupancy(&own)]);
        }
    }
    let metrics = &rig.report(trace("detector.sqlite.gz"))["metrics"];
    let (active, clock) = (&metrics["counter.sm_active"], &metrics["counter.gpc_clock_frequency"]);
    assert_eq!(
        json!([active["count"], active["max"], clock["max"], clock["unit"]]),
        json!([150, 1.0, 1_980_000_338.0, "hertz"])
    );
}

#[test]
fn gates_and_pages_work_on_traces_and_do_not_pass_what_a_trace_cannot_show() {
    let rig = Rig::new(ORIN);
    let status = |file: &str, flags: &[&str]| {
        rig.laptop(&["check"]).arg(trace(file)).args(flags).output().unwrap().status.code()
    };
    for end in ["json.gz", "sqlite.gz"] {
        let [healthy, stalled] = ["detector", "stalled"].map(|name| format!("{name}.{end}"));
        assert_eq!([&healthy, &stalled].map(|file| status(file, &["--max", "dropped_frames=0"])), [Some(0), Some(3)]);
        for kind in ["memory_leak", "oom_kill", "allocation_failed", "memory_exhausted"] {
            assert_eq!(status(&healthy, &["--forbid", kind]), Some(1), "{kind}");
        }
        let compared = output_of(rig.laptop(&["compare", "--json"]).arg(trace("detector.mcap")).arg(trace(&stalled)));
        assert!(compared.contains("dropped_frames"));
        let page = output_of(rig.laptop(&["export", "--format", "html", "--output", "-"]).arg(trace(&stalled)));
        assert!(page.contains("began late") && page.contains("backbone"));
    }
}

/// Writes a log whose board is `zone_s` ahead of UTC. It draws 12 W in the trace's minute, and 5 W at other times.
fn write_log(rig: &Rig, name: &str, zone_s: i64, around_s: i64) {
    let line = |second: i64| {
        let time = jiff::Timestamp::from_second(TRACED_AT_S + second + zone_s).unwrap();
        let milliwatts = if second.abs() < 30 { 12_000 } else { 5000 };
        match name.ends_with(".csv") {
            true => format!("{},40,{milliwatts}\n", time.strftime("%Y-%m-%d %H:%M:%S")),
            false => {
                let format = if name == "undated.log" { "%H:%M:%S" } else { "%m-%d-%Y %H:%M:%S" };
                format!("{} RAM 9/99MB (lfb 1x4MB) CPU [40%@102] VDD_IN {milliwatts}mW/1mW\n", time.strftime(format))
                    .repeat(10)
            }
        }
    };
    let head = if name.ends_with(".csv") { "time,CPU1,Power TOT\n" } else { "" };
    std::fs::write(rig.path(name), head.to_owned() + &(-around_s..around_s).map(line).collect::<String>()).unwrap();
}

#[test]
fn a_log_beside_a_trace_gives_joules_for_each_frame_and_a_doubtful_zone_is_asked_for() {
    let rig = Rig::new(ORIN);
    let command = |flags: &str| {
        let mut command = rig.laptop(&["report", "--json"]);
        command.arg(trace("detector.json.gz")).args(flags.split(' '));
        command
    };
    let joules = |flags: &str| {
        let report: Value = serde_json::from_str(&output_of(&mut command(flags))).unwrap();
        assert_eq!((&report["complete"], &report["frames"][0]["count"]), (&json!(true), &json!(61)));
        (report["frames"][0]["energy"]["rails"][0]["joules"].as_f64().unwrap() * 100.0).round() / 100.0
    };
    write_log(&rig, "here.log", 0, 60);
    write_log(&rig, "berlin.log", 3600, 60);
    write_log(&rig, "undated.log", 36_000, 60);
    write_log(&rig, "long.csv", -3600, 4000);
    for flags in [
        "--log here.log",
        "--log berlin.log --log here.log",
        "--log berlin.log --log-zone +01:00",
        "--log undated.log --log-zone +10:00",
    ] {
        assert_eq!(joules(flags), 0.4, "{flags}");
    }
    assert!(error_of(&mut command("--log berlin.log")).contains("add --log-zone +01:00"));
    assert!(error_of(&mut command("--log long.csv")).contains("covers the trace in several"));

    // A log at 1 Hz cannot resolve 2 s for the report, but each frame's row has its estimate.
    let mut export =
        rig.laptop(&["export", "--format", "csv", "--table", "frames", "--output", "-", "--log", "long.csv"]);
    let table = output_of(export.args(["--log-zone", "-01:00"]).arg(trace("detector.json.gz")));
    let frames: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(table.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert!(
        frames[5..60].iter().all(|frame| (frame["energy_j"].parse::<f64>().unwrap() - 0.4).abs() < 0.02),
        "{table}"
    );
    assert_eq!((frames.len(), &frames[60]["energy_j"][..], &frames[5]["at"][..19]), (61, "", "2027-01-02T14:09:55"));

    std::fs::write(rig.path("bare.log"), "RAM 9/99MB (lfb 1x4MB) CPU [40%@102] VDD_IN 1/1\n").unwrap();
    assert!(error_of(&mut command("--log bare.log")).contains("has no times of day"));
    assert!(
        error_of(rig.laptop(&["report", "--log", "here.log"]).arg(trace("detector.mcap")))
            .contains("readings of its own")
    );
    let mut replacing =
        rig.laptop(&["export", "--format", "html", "--force", "--output", "here.log", "--log", "here.log"]);
    assert!(error_of(replacing.arg(trace("detector.json.gz"))).contains("would replace"));
}

#[test]
fn the_tables_of_frames_and_processes_agree_with_the_report() {
    let (rig, file) = (Rig::new(ORIN), trace("stalled.mcap"));
    let (report, table) = (rig.report(&file), |name: &str| {
        let csv = output_of(rig.laptop(&["export", "--format", "csv", "--output", "-", "--table", name]).arg(&file));
        csv::Reader::from_reader(csv.as_bytes())
            .deserialize()
            .map(Result::unwrap)
            .collect::<Vec<BTreeMap<String, String>>>()
    });
    let numbers = |rows: &[BTreeMap<String, String>], column: &str| {
        Vec::from_iter(rows.iter().filter_map(|row| row[column].parse::<u64>().ok()))
    };
    let frames = table("frames");
    assert_eq!(numbers(&frames, "frame"), Vec::from_iter(1..=61));
    assert_eq!(numbers(&frames, "dropped").iter().sum::<u64>(), report["frames"][0]["dropped"]);
    assert_eq!(frames.iter().filter(|frame| frame["late"] == "true").count(), 1);
    assert_eq!(
        *numbers(&table("processes"), "gpu_bytes").iter().max().unwrap(),
        report["processes"][0]["peak_gpu_bytes"]
    );
}
