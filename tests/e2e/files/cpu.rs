//! Real recordings with samples of the CPU and with GPU time by process, from PyTorch on an H100.

use serde_json::json;
use tegralens_tests::{Rig, output_of};

use super::*;
use crate::ORIN;

fn report(name: &str) -> Value {
    Rig::new(ORIN).report(fixture(&format!("cpu/{name}")))
}

#[test]
fn a_hiccup_names_its_function_in_its_four_frames_and_nowhere_else() {
    let report = report("hiccup");
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(finding["evidence"][0], json!({"label": "Frames", "text": "52, 152, 252 and 352"}));
    assert_eq!(finding["cpu"]["function"], json!({"name": "flush_detections", "file": "apps.py", "line": 25}));
    assert!(finding["summary"].as_str().unwrap().ends_with("about 40.7 ms in `flush_detections` (apps.py:25)."));

    let functions = report["cpu"][0]["functions"].as_array().unwrap();
    let flush = functions.iter().find(|row| row["name"] == "flush_detections").unwrap();
    assert!((150e6..170e6).contains(&flush["running_ns"].as_f64().unwrap()), "four times 40 ms: {flush}");
    assert_eq!(report["cpu"][0]["threads"][0]["id"], report["cpu"][0]["pid"]);
}

#[test]
fn of_two_cameras_on_one_stream_the_one_that_stalled_is_blamed_and_healthy_ones_are_not() {
    let stall = &findings(&report("one_stream_stall"), "slow_frame")[0]["cpu"];
    assert_eq!((&stall["kind"], &stall["function"]["line"]), (&json!("asleep"), &json!(82)));
    assert_eq!(findings(&report("garbage_collection"), "slow_frame")[0]["cpu"]["kind"], "garbage_collection");
    assert_eq!(report("twin_cameras")["findings"], json!([]));
}

#[test]
fn a_victim_names_the_untraced_process_whose_share_rose() {
    let report = report("victim");
    let finding = &findings(&report, "gpu_contention")[0];
    assert_eq!((&finding["pid"], &finding["suspects"]), (&json!(844), &json!([{"pid": 843, "name": "python3"}])));
    assert!(finding["summary"].as_str().unwrap().contains("python3 (843) had the GPU for an estimated"), "{finding}");
}

#[test]
fn the_shares_of_a_run_add_up_to_its_mean_load_though_it_began_idle() {
    let report = report("victim");
    let shares: f64 = report["processes"].as_array().unwrap().iter().filter_map(|it| it["gpu_percent"].as_f64()).sum();
    let load = &report["metrics"]["gpu.load"];
    let sum = shares + report["gpu_time"]["unattributed_percent"].as_f64().unwrap();
    assert!((sum - load["mean"].as_f64().unwrap()).abs() < 0.5, "{sum} against {load}");
}

#[test]
fn a_span_has_only_its_own_samples_and_the_same_cause() {
    let (rig, path) = (Rig::new(ORIN), fixture("cpu/hiccup"));
    let of_span = |from, to| {
        let output = output_of(rig.laptop(&["report", "--json", "--from", from, "--to", to]).arg(&path));
        serde_json::from_str::<Value>(&output).unwrap()
    };
    let (calm, slow) = (of_span("10.6", "11.8"), of_span("11.3", "12.8"));
    assert!(!calm["cpu"].to_string().contains("flush_detections"));
    assert!((calm["cpu"][0]["sampled_s"].as_f64().unwrap() - 1.2).abs() < 0.001);
    assert_eq!(findings(&slow, "slow_frame")[0]["cpu"]["function"]["name"], "flush_detections");
}

#[test]
fn perfetto_gets_states_and_stacks_whose_slices_nest() {
    let rig = Rig::new(ORIN);
    output_of(rig.laptop(&["export", "--format", "perfetto", "--output", "trace.json"]).arg(fixture("cpu/hiccup")));
    let trace: Value = serde_json::from_slice(&std::fs::read(rig.path("trace.json")).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let tracks: Vec<_> =
        events.iter().filter(|it| it["name"] == "thread_name").map(|it| it["args"]["name"].as_str().unwrap()).collect();
    assert!(
        ["State of thread 668", "Python stacks of thread 668", "Native stacks of thread 668"]
            .iter()
            .all(|it| tracks.contains(it))
    );
    assert!(!tracks.iter().any(|track| track.contains("thread 668, overlapping")), "{tracks:?}");
    let flushes = events.iter().filter(|event| event["name"] == "flush_detections");
    let flushed_us: f64 = flushes.map(|event| event["dur"].as_f64().unwrap()).sum();
    assert!((150e3..170e3).contains(&flushed_us), "{flushed_us}");
    assert!(events.iter().any(|event| event["name"] == "GPU time, estimated"));
}

#[test]
fn the_picture_of_four_slow_frames_has_four_peaks_and_none_for_the_start_up() {
    let rig = Rig::new(ORIN);
    let text = output_of(rig.laptop(&["report"]).arg(fixture("cpu/hiccup")));
    let picture = text.lines().find(|line| line.contains('█')).unwrap();
    assert_eq!(picture.split(|block| block != '█').filter(|peak| !peak.is_empty()).count(), 4, "{picture}");
}
