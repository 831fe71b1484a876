//! Loops, drops, freezes and rivals in real programs on a real GPU. Each program counted its frames and its drops by
//! its own clock. The counts here also have its warm-up, where that is a frame like the others.

use serde_json::{Value, json};
use tegralens_tests::{Rig, output_of};

use super::{findings, fixture};
use crate::ORIN;

fn report(name: &str) -> Value {
    Rig::new(ORIN).report(fixture(&format!("loops/{name}")))
}

/// Returns each loop's count, its beat to the hertz and its drops, and the kinds of the warnings.
fn answer(report: &Value) -> Value {
    let of_loop = |it: &Value| json!([it["count"], it["beat_hz"].as_f64().map(|hz| hz.round() as u64), it["dropped"]]);
    let mut loops: Vec<_> = report["frames"].as_array().unwrap().iter().map(of_loop).collect();
    loops.sort_by_key(|it| std::cmp::Reverse(it[0].as_u64()));
    let warnings = report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] != "hint");
    json!([loops, Vec::from_iter(warnings.map(|it| &it["kind"]))])
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, slack: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() <= slack, "{found} is not {expected}");
}

#[test]
fn two_cameras_are_two_loops_and_only_the_frame_that_slept_is_slow() {
    let report = report("robot");
    assert_eq!(answer(&report), json!([[[301, 30, 1], [101, 10, 0]], ["slow_frame"]]));
    let (loops, slow) = (&report["frames"], &findings(&report, "slow_frame")[0]);
    assert_eq!(
        json!([loops[0]["loop"], loops[0]["streams"], loops[1]["loop"], loops[1]["streams"]]),
        json!([0, [17], 1, [13]])
    );
    assert_eq!((&slow["loop"], &slow["figures"]["frame_number"]), (&json!(0), &json!(152.0)));
    assert_near(&loops[0]["p50_ns"], 3.7e6, 0.1e6);
    assert_near(&loops[0]["interval_p50_ns"], 33.3e6, 0.1e6);
}

#[test]
fn a_silence_of_three_seconds_is_one_freeze_between_frames_or_within_one() {
    for (name, place) in [("blackout", "between frames 121 and 122"), ("freeze", "within frame 122")] {
        let report = report(name);
        assert_eq!(answer(&report), json!([[[241, 30, 90]], ["freeze"]]));
        let freeze = &findings(&report, "freeze")[0];
        assert!(freeze["summary"].as_str().unwrap().contains(place), "{freeze}");
        assert_near(&freeze["figures"]["duration_ns"], 3e9, 0.05e9);
        assert_near(&report["frames"][0]["rate_hz"], 239.0 / 329.0 * 30.0, 0.05);
    }
}

#[test]
fn four_hiccups_are_one_finding_with_their_pattern() {
    let report = report("hiccup");
    assert_eq!(answer(&report), json!([[[401, 60, 8]], ["slow_frame"]]));
    let slow = &findings(&report, "slow_frame")[0];
    assert!(slow["summary"].as_str().unwrap().contains("every 100th frame"), "{slow}");
    assert_eq!(
        (&slow["figures"]["frames_count"], &slow["evidence"][0]["text"]),
        (&json!(4.0), &json!("52, 152, 252 and 352"))
    );
}

#[test]
fn the_process_that_took_the_gpu_is_the_suspect_and_one_that_only_held_it_is_not() {
    let victim = report("victim");
    assert_eq!(answer(&victim), json!([[[481, 40, 0]], ["gpu_contention"]]));
    let contention = &findings(&victim, "gpu_contention")[0];
    assert_near(&contention["from_s"], 10.6, 0.1);
    assert_near(&contention["to_s"], 12.6, 0.1);
    assert_eq!(contention["suspects"], json!([{"pid": 1225, "name": "python"}]));
    let among_holders = findings(&report("rival_among_holders"), "gpu_contention");
    assert_eq!(among_holders[0]["suspects"], json!([{"pid": 1824, "name": "python3"}]));
}

#[test]
fn a_trainings_start_up_and_evaluations_are_named_and_are_no_faults() {
    assert_eq!(answer(&report("train")), json!([[[160, null, null]], []]));
    let text = output_of(Rig::new(ORIN).laptop(&["report"]).arg(fixture("loops/train")));
    assert!(text.contains("Start-up took 9.53 s") && text.contains("by design, about every 40 frames"), "{text}");
}

#[test]
fn a_language_model_that_waits_for_requests_is_not_frozen() {
    // The memory of the first really grows.
    assert_eq!(answer(&report("llm"))[1], json!(["memory_leak"]));
    assert_eq!(answer(&report("llama-cpp"))[1], json!([]));
}

#[test]
fn programs_of_other_shapes_have_their_loops_and_only_the_planted_faults() {
    for (name, right) in [
        ("twins_on_one_stream", json!([[[211, 30, 0], [190, 27, 0]], []])),
        ("twin_on_one_stream_dark", json!([[[191, 25, 0], [120, 20, 32]], ["freeze"]])),
        ("three_rates", json!([[[361, 60, 0], [121, 20, 0], [31, 5, 0]], []])),
        ("boxes", json!([[[101, 15, 1]], ["slow_frame"]])),
        ("victim_beside_another", json!([[[141, 20, 0], [57, 8, 0]], ["gpu_contention"]])),
        ("text_embeddings", json!([[[908, null, null]], []])),
        // These two made 190 and 180 frames, of which the first is taken for loading.
        ("two_graphs", json!([[[189, 30, 0]], []])),
        ("tracker_between_detections", json!([[[179, 30, 0]], []])),
        ("hitch_and_two_freezes", json!([[[261, 60, 153]], ["freeze", "freeze", "slow_frame"]])),
        ("speech_chunks", json!([[[37, 5, 0]], []])),
    ] {
        assert_eq!(answer(&report(name)), right, "{name}");
    }
}

#[test]
fn a_deadline_overrides_the_beat() {
    let rig = Rig::new(ORIN);
    let with_deadline = |deadline: &str| -> Value {
        let mut command = rig.laptop(&["report", "--json", "--deadline", deadline]);
        serde_json::from_str(&output_of(command.arg(fixture("loops/hiccup")))).unwrap()
    };
    assert_eq!(with_deadline("50ms")["frames"][0]["slow_count"], 0);
    assert_eq!(with_deadline("20ms")["frames"][0]["slow_count"], 4);
    assert_eq!(with_deadline("1ms")["frames"][0]["slow_count"], 400);
}
