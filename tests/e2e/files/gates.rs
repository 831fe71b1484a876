//! What `compare` and `check` print for real recordings, and their exit codes.

use serde_json::{Value, json};
use tegralens_tests::Rig;

use super::fixture;
use crate::ORIN;

/// Runs a command line in which `@NAME` is a fixture. Returns the exit code, and all that it printed.
fn gate(rig: &Rig, line: &str) -> (i32, String) {
    let word = |word: &str| word.strip_prefix('@').map_or_else(|| word.into(), fixture);
    let output = rig.laptop(&[]).args(line.split_whitespace().map(word)).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_gates(rig: &Rig, cases: &[(&str, i32, &str)]) {
    for (line, code, words) in cases {
        let (found, text) = gate(rig, line);
        assert!(found == *code && text.contains(words), "{line} gave {found}: {text}");
    }
}

fn json_of(rig: &Rig, line: &str) -> Value {
    serde_json::from_str(&gate(rig, line).1).unwrap()
}

#[test]
fn compare_tells_a_pass_a_regression_and_wrong_usage_apart() {
    let rig = Rig::new(ORIN);
    assert_gates(
        &rig,
        &[
            ("compare @loops/robot @loops/robot --fail-over 5%", 0, "Passed"),
            ("compare @stall @slowed --fail-over 5%", 3, "Failed, worse by more than 5%"),
            ("compare @slowed @stall --fail-over 5%", 0, "better"),
            ("compare @stall @slowed", 0, "worse"),
            ("compare --before @stall @stall --after @slowed @slowed --fail-over 5%", 3, "Frame rate -28.9%"),
            ("compare @stall @slowed --fail-over 0.05", 2, "with a percent sign"),
            ("compare --before @stall", 2, "--after"),
            ("compare absent.mcap @stall", 1, "absent.mcap"),
        ],
    );
    let json = json_of(&rig, "compare @stall @slowed --json --fail-over 5%");
    assert!(json["per"] == "frame" && json["regressions"].as_array().unwrap().contains(&json!("frame_time_p50")));
}

#[test]
fn a_run_that_is_cut_short_or_of_another_program_cannot_pass() {
    let rig = Rig::new(ORIN);
    let whole = std::fs::read(fixture("loops/robot")).unwrap();
    std::fs::write(rig.path("cut.mcap"), &whole[..whole.len() * 9 / 10]).unwrap();
    assert_gates(
        &rig,
        &[
            ("compare @loops/robot cut.mcap --fail-over 5%", 1, "The second run is not complete"),
            ("check cut.mcap --max frame_time_p99=33ms", 1, "The run is not complete"),
            ("compare @loops/robot @loops/robot --fail-over 5% --to 16s", 1, "too short"),
            ("compare @slowed @memory --fail-over 5%", 1, "the gate cannot judge"),
            ("compare @loops/victim @loops/hiccup --fail-over 5%", 1, "add --pair python=python"),
            ("compare @loops/victim @loops/hiccup --fail-over 5% --pair python=python", 3, "Dropped frames +8"),
        ],
    );
}

#[test]
fn check_holds_each_loop_to_the_budgets_and_cannot_pass_on_what_the_file_lacks() {
    let rig = Rig::new(ORIN);
    assert_gates(
        &rig,
        &[
            (
                "check @loops/robot --max frame_time_p99=33ms --max peak_board_memory=6GiB --forbid memory_leak",
                0,
                "Passed",
            ),
            ("check @loops/robot --max dropped_frames=0", 3, "FAILED  python (653), loop 0"),
            ("check @loops/robot --max dropped_frames=0 --loop 1", 0, "Passed"),
            ("check @loops/robot --min frame_rate=29.5", 3, "FAILED  python (653), loop 1"),
            ("check @loops/blackout --forbid freeze", 3, "stood still for 3.03 s"),
            ("check @loops/train --forbid warning", 0, "Passed"),
            ("check @loops/train --max dropped_frames=0", 1, "--deadline"),
            ("check @memory --max frame_time_p99=33ms", 1, "has no frame_time_p99"),
            ("check @stall --max frame_time=33ms", 2, "frame_time_p50, frame_time_p99"),
            ("check @stall --max frame_time_p99=33", 2, "ns, us, µs, ms, s"),
            ("check @stall --forbid leak", 2, "memory_leak"),
            ("check @stall", 2, "--max"),
        ],
    );
    let json = json_of(&rig, "check @loops/hiccup --max dropped_frames=0 --json");
    let row = &json["checks"][0];
    assert_eq!(
        json!([json["outcome"], row["name"], row["limit"], row["value"]]),
        json!(["failed", "dropped_frames", 0.0, 8.0])
    );
}
