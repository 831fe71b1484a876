use super::*;
use crate::analysis::{Comparison, Gate, Outcome, Verdict};

const GATE: Gate = Gate { fail_over_percent: Some(5.0), pairs: Vec::new() };

fn compare(before: Script, after: Script) -> Comparison {
    Comparison::of(&[&before.analysis()], &[&after.analysis()], &GATE)
}

/// How a simulated machine disturbs its runs, in shares of a frame's time.
#[derive(Clone, Copy, Debug)]
struct Machine {
    /// From frame to frame.
    jitter: f64,
    /// Of a pace that wanders within seconds.
    wander: f64,
    /// From run to run, which no run shows within itself.
    offset: f64,
    /// The share of frames that take three times as long.
    hitches: f64,
}

fn simulated(machine: Machine, random: &mut fastrand::Rng, scale: f64) -> Analysis {
    const MEMORY: f64 = 0.97;

    let mut normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
    let (offset, mut pace) = (machine.offset * normal(), normal());
    let script = app(|gpu| {
        gpu.random = fastrand::Rng::with_seed(normal().to_bits());
        gpu.free(300, |gpu, _| {
            pace = MEMORY * pace + (1.0 - MEMORY * MEMORY).sqrt() * normal();
            let time_ns = 1e7 * scale * (1.0 + offset + machine.wander * pace + machine.jitter * normal());
            gpu.range("frame", |gpu| {
                gpu.kernel("network", time_ns as u64);
                let hitch_ns = if gpu.random.f64() < machine.hitches { 20 * MS } else { 0 };
                gpu.rest(hitch_ns);
            });
        });
    });
    script.analysis()
}

/// Returns the percentages of pairs that pass and that fail.
fn passed_and_failed(machine: Machine, runs_a_side: usize, scale: f64) -> (f64, f64) {
    const RUNS: usize = 150;
    const PAIRS: usize = 600;

    let mut random = fastrand::Rng::with_seed(1);
    let pools = [1.0, scale].map(|scale| Vec::from_iter((0..RUNS).map(|_| simulated(machine, &mut random, scale))));
    let outcome = |_| {
        let [before, after] = pools.each_ref().map(|pool| random.choose_multiple(pool.iter(), runs_a_side));
        Comparison::of(&before, &after, &GATE).outcome
    };
    let outcomes: Vec<_> = (0..PAIRS).map(outcome).collect();
    let percent = |wanted| 100.0 * outcomes.iter().filter(|it| **it == Some(wanted)).count() as f64 / PAIRS as f64;
    (percent(Outcome::Passed), percent(Outcome::Failed))
}

/// With `--nocapture`, this prints the table of docs/performance.md.
#[test]
fn under_2_percent_of_equal_pairs_fail_and_under_2_percent_of_those_worse_by_twice_the_limit_pass() {
    let quiet = Machine { jitter: 0.02, wander: 0.005, offset: 0.005, hitches: 0.0 };
    let cases = [
        (quiet, 1, 95.0),
        (Machine { jitter: 0.1, hitches: 0.01, ..quiet }, 1, 50.0),
        (Machine { jitter: 0.05, wander: 0.03, ..quiet }, 1, 60.0),
        (Machine { jitter: 0.05, wander: 0.08, hitches: 0.01, ..quiet }, 1, 0.0),
        (Machine { jitter: 0.05, wander: 0.03, offset: 0.02, ..quiet }, 3, 60.0),
        (Machine { offset: 0.05, ..quiet }, 3, 0.0),
        (Machine { offset: 0.05, ..quiet }, 8, 60.0),
    ];
    for (machine, runs_a_side, least_passed) in cases {
        let [(passed, failed), (worse_passed, worse_failed)] =
            [1.0, 1.1].map(|it| passed_and_failed(machine, runs_a_side, it));
        println!(
            "{machine:?} × {runs_a_side}: equal {passed:.1} {failed:.1}, worse {worse_passed:.1} {worse_failed:.1}"
        );
        // A gate that never judges would meet the first two.
        assert!(failed < 2.0 && worse_passed < 2.0 && passed >= least_passed, "{machine:?} × {runs_a_side}");
    }
}

/// A loop of 1,000 frames that runs free.
fn running(frame: impl FnMut(&mut Gpu, u64)) -> Script {
    app(|gpu| gpu.free(1000, frame))
}

fn healthy() -> Script {
    running(|gpu, _| gpu.infer("a", 0.7))
}

#[track_caller]
fn assert_fails(comparison: &Comparison, name: &str) {
    assert!(comparison.outcome == Some(Outcome::Failed) && comparison.regressions.contains(&name), "{comparison:?}");
}

#[track_caller]
fn assert_cannot_judge(comparison: &Comparison, words: &str) {
    assert!(
        comparison.outcome == Some(Outcome::CannotJudge) && comparison.doubts.concat().contains(words),
        "{comparison:?}"
    );
}

#[test]
fn a_regression_in_part_of_a_run_is_not_taken_for_its_noise() {
    assert_eq!(compare(healthy(), healthy()).outcome, Some(Outcome::Passed));
    let tiring = running(|gpu, index| gpu.infer("a", if index < 750 { 0.7 } else { 2.1 }));
    assert_fails(&compare(healthy(), tiring), "frame_rate");
    let stalling = |every: u64, stall_ms: u64| {
        running(move |gpu, index| {
            gpu.rest(if index % every == every / 2 { stall_ms * MS } else { 0 });
            gpu.infer("a", 0.7);
        })
    };
    assert_fails(&compare(healthy(), stalling(140, 300)), "slow_frames");
    assert_fails(&compare(healthy(), stalling(1000, 1100)), "freezes");
    let with_tail = running(|gpu, index| gpu.infer("a", if index % 40 == 7 { 1.1 } else { 0.7 }));
    assert_eq!(compare(healthy(), with_tail).regressions, ["frame_time_p99", "frame_interval_p99"]);

    let drawing = |script: Script, watts: f64| {
        script.metric(metric::POWER_TOTAL, 7, |time_s| if time_s < 3.5 { 10.0 } else { watts })
    };
    assert_fails(&compare(drawing(healthy(), 10.0), drawing(healthy(), 13.0)), "energy");
    assert_fails(&compare(drawing(Script::new(), 10.0), drawing(Script::new(), 13.0)), "power");
}

#[test]
fn each_program_and_each_loop_is_gated() {
    let robot = |first_pid: u32, [front, rear, planner]: [f64; 3], stall_ms: u64| {
        let cameras = Script::new().program(first_pid, "python3", |gpu| {
            gpu.on_stream(1, |gpu| gpu.beat(30.0, 240, |gpu, _| gpu.infer("a", front)));
            gpu.on_stream(2, |gpu| {
                gpu.beat(28.0, 224, |gpu, index| {
                    gpu.rest(if index % 30 == 15 { stall_ms * MS } else { 0 });
                    gpu.infer("a", rear);
                });
            });
        });
        cameras.program(first_pid + 1, "python3", |gpu| gpu.beat(10.0, 80, |gpu, _| gpu.infer("plan", planner)))
    };
    let regressed = |scales: [f64; 3], stall_ms: u64| {
        let comparison = compare(robot(7, [1.0, 1.0, 0.5], 0), robot(70, scales, stall_ms));
        let failed = comparison.changes.iter().filter(|it| it.verdict == Some(Verdict::Regression));
        let mut subjects: Vec<_> = failed.map(|change| change.subject.clone()).collect();
        subjects.dedup();
        (subjects.join("; "), comparison.regressions.contains(&"dropped_frames"))
    };
    assert_eq!(regressed([1.0, 1.0, 0.5], 0), (String::new(), false));
    assert_eq!(regressed([1.0, 1.0, 0.6], 0), ("python3 (8)".to_owned(), false));
    assert_eq!(regressed([1.0, 1.3, 0.5], 0), ("python3 (7), loop 1".to_owned(), false));
    assert_eq!(regressed([1.0, 1.0, 0.5], 40), ("python3 (7), loop 1".to_owned(), true));
}

fn with_last_kernel(frames: u64, name: &str, duration_ms: u64) -> Script {
    app(|gpu| {
        gpu.camera(frames, |gpu, _| {
            gpu.network(1.0);
            gpu.kernel(name, duration_ms * MS);
        });
    })
}

#[test]
fn kernels_are_per_frame_however_long_the_runs_with_new_and_vanished_ones() {
    let comparison = compare(with_last_kernel(100, "old", 1), with_last_kernel(300, "fresh", 1));
    let row = |name: &str| comparison.kernels.iter().find(|it| it.name == name).unwrap().cells();
    assert_eq!((comparison.per, comparison.outcome), ("frame", Some(Outcome::Passed)));
    assert_eq!(row("conv"), ["6.40 ms", "6.40 ms", "+0.0%", "8"]);
    assert_eq!([&row("old")[2], &row("fresh")[2]], ["vanished", "new"]);
}

#[test]
fn a_slower_kernel_fails_under_a_new_name_too() {
    assert_fails(&compare(with_last_kernel(100, "old", 1), with_last_kernel(100, "fresh", 3)), "gpu_time");
    let without_frames = |name: &str, duration_us: u64| {
        app(|gpu| {
            for _ in 0..5000 {
                match gpu.random.u8(..20) {
                    ..8 => gpu.kernel(name, duration_us * US),
                    other => gpu.kernel(&format!("k{other}"), 300 * US),
                }
            }
        })
    };
    assert_fails(&compare(without_frames("old", 300), without_frames("fresh", 450)), "same_launches_time");
    assert_eq!(compare(without_frames("old", 300), without_frames("fresh", 300)).outcome, Some(Outcome::Passed));
}

#[test]
fn without_a_program_it_is_per_second_and_gates_the_boards_figures() {
    let log = |watts: f64, used_mib: f64| {
        let script =
            Script::new().metric(metric::POWER_TOTAL, 30, |_| watts).metric("temperature.cpu", 30, |_| 5.0 * watts);
        script.metric(metric::MEMORY_USED, 30, |_| used_mib * MIB)
    };
    let comparison = compare(log(10.0, 2000.0), log(12.0, 3000.0));
    assert_eq!((comparison.per, &comparison.regressions[..]), ("second", &["peak_board_memory", "power"][..]));
    assert_eq!(
        comparison.changes.last().map(|it| (it.name, it.verdict)),
        Some(("peak_temperature", Some(Verdict::Worse)))
    );
    assert_eq!(compare(log(10.0, 2000.0), log(10.3, 2150.0)).outcome, Some(Outcome::Passed));

    // Beside next to nothing, a percentage would have nine digits.
    let tiny = compare(log(10.0, 1e-5), log(10.0, 2.0));
    assert_eq!(
        (tiny.changes[0].noise_percent, &tiny.changes[0].cells()[2..4]),
        (None, &["+2.00 MiB", "128 MiB"].map(String::from)[..])
    );
}

#[test]
fn a_run_that_is_short_crashed_without_work_or_noisy_cannot_pass() {
    let ending = |frames: u64| {
        app(|gpu| {
            gpu.free(frames, |gpu, _| gpu.infer("a", 0.7));
            gpu.exit();
        })
    };
    assert_eq!(compare(ending(1000), ending(900)).outcome, Some(Outcome::Passed));
    assert_cannot_judge(&compare(ending(1000), ending(500)), "ended early");
    let failure = Event::new(tegralens_protocol::event::PROGRAM_FAILED, "signal: 11 (SIGSEGV)");
    assert_cannot_judge(&compare(ending(1000), ending(1000).event(7, failure)), "SIGSEGV");
    assert_cannot_judge(&compare(with_last_kernel(100, "k", 1), with_last_kernel(15, "k", 1)), "too short");
    assert_cannot_judge(&compare(healthy(), Script::new().metric(metric::POWER_TOTAL, 6, |_| 10.0)), "lacks app (7)");
    let wandering = || running(|gpu, index| gpu.infer("a", 1.0 + 0.2 * (index as f64 / 90.0).sin()));
    assert_cannot_judge(&compare(wandering(), wandering()), "--before and --after");
}

#[test]
fn another_program_is_compared_only_on_purpose() {
    let port = |duration_ms: u64| {
        let frame =
            |gpu: &mut Gpu, _| ["fused_a", "fused_b"].into_iter().for_each(|it| gpu.kernel(it, duration_ms * MS));
        Script::new().program(9, "trtexec", |gpu| gpu.free(1000, frame))
    };
    assert_cannot_judge(&compare(healthy(), port(2)), "--pair app=trtexec");
    let paired = |after: Script, pair: &str| {
        let gate = Gate { pairs: vec![pair.parse().unwrap()], ..GATE };
        Comparison::of(&[&healthy().analysis()], &[&after.analysis()], &gate)
    };
    assert_eq!(paired(port(2), "app=trtexec").outcome, Some(Outcome::Passed));
    assert_fails(&paired(port(5), "7=9"), "frame_time_p50");
    assert_cannot_judge(&paired(port(2), "app=trt"), "It has: trtexec (9)");
}

#[test]
fn other_circumstances_are_warned_of() {
    let mut other = app(|gpu| {
        gpu.source.status.tracing.mode = TraceMode::Full;
        gpu.camera(100, |gpu, _| gpu.network(1.0));
    });
    (other.board.model, other.board.power_mode) = (Some("Orin Nano".into()), Some("7W".into()));
    let warnings = compare(with_last_kernel(100, "k", 1), other).warnings.join("\n");
    for what in ["The board differs", "power mode differs: unknown before, 7W after", "The tracing mode differs"] {
        assert!(warnings.contains(what), "{warnings}");
    }
    assert_eq!(compare(healthy(), healthy()).warnings, [""; 0]);
}
