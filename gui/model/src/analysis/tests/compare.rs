use super::*;
use crate::analysis::comparison::{Comparison, Verdict};

/// Each frame strays by up to 10%, the pace drifts by 2%, and one frame in a hundred takes three times as long.
fn noisy(seed: u64, scale: f64) -> Script {
    let mut random = fastrand::Rng::with_seed(seed);
    let phase = 6.0 * random.f64();
    let run = |gpu: &mut Gpu| {
        for index in 0..400 {
            let stray = (0.9 + 0.2 * random.f64()) * (1.0 + 0.02 * (phase + f64::from(index) / 100.0).sin());
            gpu.range("frame", |gpu| {
                gpu.network(scale * stray);
                gpu.rest(if random.u8(..100) == 0 { 20 * MS } else { 0 });
            });
        }
    };
    Script::new().program(7, "app", run).metric(metric::POWER_TOTAL, 6, |_| 10.0)
}

fn compare(before: Script, after: Script) -> Comparison {
    Comparison::of(&before.analysis(), &after.analysis(), Some(5.0))
}

#[test]
fn noise_trips_no_gate_and_a_slower_run_does() {
    let runs: Vec<_> = (0..12).map(|seed| noisy(seed, 1.0).analysis()).collect();
    let slower = noisy(99, 1.15).analysis();
    for before in &runs {
        for after in &runs {
            assert_eq!(Comparison::of(before, after, Some(5.0)).regressions, [""; 0]);
        }
        assert!(Comparison::of(before, &slower, Some(5.0)).regressions.contains(&"gpu_time"));
        assert_eq!(Comparison::of(&slower, before, Some(5.0)).regressions, [""; 0]);
        assert_eq!(Comparison::of(before, &slower, None).regressions, [""; 0]);
    }
}

fn with_last_kernel(frames: u64, name: &str) -> Script {
    Script::new().program(7, "app", |gpu| {
        gpu.camera(frames, |gpu, _| {
            gpu.network(1.0);
            gpu.kernel(name, MS);
        });
    })
}

#[test]
fn kernels_are_per_frame_however_long_the_runs_with_new_and_vanished_ones() {
    let comparison = compare(with_last_kernel(100, "old"), with_last_kernel(300, "fresh"));
    let row = |name: &str| comparison.kernels.iter().find(|it| it.name == name).unwrap().cells();
    assert_eq!((comparison.per, &comparison.regressions[..]), ("frame", &[][..]));
    assert_eq!(row("conv"), ["6.40 ms", "6.40 ms", "+0.0%", "8"]);
    assert_eq!([&row("old")[2], &row("fresh")[2]], ["vanished", "new"]);
}

#[test]
fn without_frames_it_is_per_second_and_gates_the_boards_figures() {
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
    assert_eq!(compare(log(10.0, 2000.0), log(10.3, 2150.0)).regressions, [""; 0]);
}

#[test]
fn other_circumstances_are_warned_of_and_a_run_without_work_cannot_pass() {
    let mut other = Script::new().program(7, "app", |gpu| {
        gpu.source.status.tracing.mode = TraceMode::Full;
        gpu.camera(100, |gpu, _| gpu.network(1.0));
    });
    (other.board.model, other.board.power_mode) = (Some("Orin Nano".into()), Some("7W".into()));
    let warnings = compare(with_last_kernel(100, "k"), other).warnings.join("\n");
    for what in ["The board differs", "power mode differs: unknown before, 7W after", "The tracing mode differs"] {
        assert!(warnings.contains(what), "{warnings}");
    }
    assert_eq!(compare(with_last_kernel(100, "k"), with_last_kernel(100, "k")).warnings, [""; 0]);
    assert!(compare(noisy(1, 1.0), Script::new().metric(metric::POWER_TOTAL, 6, |_| 10.0)).why_inconclusive.is_some());
}
