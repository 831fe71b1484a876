use super::*;
use crate::analysis::{Budget, Check, Demands, Forbidden, Outcome};

/// Two cameras, of which the second drops three frames, on a board with 3 GiB in use.
fn robot() -> Analysis {
    let script = app(|gpu| {
        gpu.on_stream(1, |gpu| gpu.beat(30.0, 240, |gpu, _| gpu.infer("a", 1.0)));
        gpu.on_stream(2, |gpu| gpu.beat(10.0, 77, |gpu, index| gpu.infer("b", if index == 40 { 35.0 } else { 1.0 })));
    });
    script.metric(metric::MEMORY_USED, 8, |_| 3072.0 * MIB).analysis()
}

/// Holds a run to demands that are written as on the command line.
fn outcome(analysis: &Analysis, words: &str) -> Outcome {
    let mut demands = Demands::default();
    for pair in words.split(' ').collect::<Vec<_>>().chunks(2) {
        match pair[0] {
            "--max" => demands.max.push(pair[1].parse().unwrap()),
            "--min" => demands.min.push(pair[1].parse().unwrap()),
            "--forbid" => demands.forbidden.push(pair[1].parse().unwrap()),
            "--loop" => demands.loop_number = pair[1].parse().ok(),
            _ => demands.program = Some(pair[1].to_owned()),
        }
    }
    Check::of(analysis, &demands).outcome
}

#[test]
fn a_budget_holds_for_each_loop_unless_one_is_chosen() {
    let analysis = robot();
    for (words, expected) in [
        ("--max frame_time_p50=11ms --max dropped_frames=3 --max peak_board_memory=3GiB", Outcome::Passed),
        ("--max peak_board_memory=3GB", Outcome::Failed),
        ("--max dropped_frames=2", Outcome::Failed),
        ("--max dropped_frames=0 --min frame_rate=29.9 --forbid warning --loop 0", Outcome::Passed),
        ("--min frame_rate=29.9", Outcome::Failed),
        ("--forbid slow_frame --program app", Outcome::Failed),
        ("--forbid freeze --forbid memory_leak --forbid failure", Outcome::Passed),
    ] {
        assert_eq!(outcome(&analysis, words), expected, "{words}");
    }
}

#[test]
fn what_a_run_lacks_cannot_pass() {
    let (robot, free) = (robot(), app(|gpu| gpu.free(100, |gpu, _| gpu.infer("a", 1.0))).analysis());
    let log = Script::new().metric(metric::MEMORY_USED, 8, |_| MIB).analysis();
    let brief = app(|gpu| gpu.beat(10.0, 12, |gpu, _| gpu.infer("a", 1.0))).analysis();
    for (analysis, words) in [
        (&robot, "--max energy=1J"),
        (&robot, "--forbid thermal_throttle"),
        (&robot, "--max freezes=0 --loop 2"),
        (&robot, "--forbid failure --program other"),
        (&free, "--max dropped_frames=0"),
        (&log, "--max frame_time_p99=1s"),
        (&log, "--forbid freeze"),
        (&brief, "--max frame_time_p99=1s"),
    ] {
        assert_eq!(outcome(analysis, words), Outcome::CannotJudge, "{words}");
    }
    assert_eq!(outcome(&robot, "--max energy=1J --max dropped_frames=0"), Outcome::Failed);
}

#[test]
fn an_unknown_name_or_unit_lists_the_known_ones() {
    let parsed = |text: &str| text.parse::<Budget>().map_err(|error| error.to_string());
    assert_eq!(parsed("frame_time_p99=33ms"), parsed("frame_time_p99 = 33000 µs"));
    for (text, words) in [
        ("fps=30", "frames, frame_rate, frame_time_p50"),
        ("frame_time_p99=33", "ns, us, µs, ms, s"),
        ("frame_time_p99", "ns, us, µs, ms, s"),
        ("peak_board_memory=6ms", "B, KiB, MiB, GiB"),
        ("dropped_frames=-1", "without a unit"),
        ("energy=nanJ", "mJ"),
    ] {
        assert!(parsed(text).unwrap_err().contains(words), "{text}");
    }
    assert!("leak".parse::<Forbidden>().unwrap_err().to_string().contains("memory_leak, freeze"));
}
