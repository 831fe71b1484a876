//! Findings and frames of what real programs did on a real GPU. `gpu/answers.py` made the recordings.

use serde_json::json;
use tegralens_tests::{Rig, asset, output_of};

use super::{findings, fixture};
use crate::ORIN;

#[test]
fn resnet_without_marks_has_its_120_frames_and_the_stall_in_the_80th() {
    let (rig, file) = (Rig::new(ORIN), fixture("stall"));
    let report = rig.report(&file);
    assert_eq!([&report["frames"][0]["source"], &report["frames"][0]["count"]], [&json!("sequence"), &json!(120)]);
    let stall = &findings(&report, "slow_frame")[0];
    assert_eq!(stall["figures"]["frame_number"], 80.0);
    assert!((20e6..22e6).contains(&stall["figures"]["gap_ns"].as_f64().unwrap()), "{stall}");
    assert!(stall["from_s"].as_f64() < stall["to_s"].as_f64() && stall["advice"].is_string());
    let text = output_of(rig.laptop(&["report", "--evidence"]).arg(&file));
    assert!(text.contains("Frame 80 of python3") && text.contains("Energy per frame"), "{text}");
}

#[test]
fn a_leak_through_cuda_malloc_is_named() {
    let leaks = findings(&Rig::new(ORIN).report(fixture("leak")), "memory_leak");
    assert!(matches!(&leaks[..], [leak] if leak["name"] == "workload"), "{leaks:?}");
}

#[test]
fn pytorch_that_freed_its_cache_and_tried_again_has_not_failed() {
    let rig = Rig::new(ORIN);
    let [retried, failed] = ["retry", "memory"].map(|name| findings(&rig.report(fixture(name)), "allocation_failed"));
    assert_eq!([&retried[0]["severity"], &failed[0]["severity"]], ["warning", "failure"]);
    // The cached tensor has 46,455,799,808 bytes, and PyTorch rounds a segment up to 2 MiB.
    assert_eq!(retried[0]["figures"]["held_bytes"], 46_455_799_808_u64.next_multiple_of(2 << 20) as f64);
    assert!(
        retried[0]["summary"].as_str().unwrap().contains("It recovered: it freed 43.3 GiB and got it"),
        "{retried:?}"
    );
}

#[test]
fn the_trials_of_autotuning_are_no_frames() {
    let report = Rig::new(ORIN).report(fixture("jax"));
    assert_eq!((&report["frames"], findings(&report, "tuning_kernels").len()), (&json!([]), 1));
}

#[test]
fn logs_have_energy_and_compare_per_second() {
    let (rig, log) = (Rig::new(ORIN), asset("data/tegrastats/thor.log"));
    assert!(rig.report(&log)["energy_j"].as_f64() > Some(0.0));
    assert!(output_of(rig.laptop(&["compare"]).args([&log, &log])).contains("Mean power"));
}
