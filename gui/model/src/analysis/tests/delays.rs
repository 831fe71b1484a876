//! Beats, drops, freezes, and the delays that are none of those.

use std::time::Duration;

use super::*;
use crate::analysis::findings::freezes::FREEZE;
use crate::analysis::findings::slow_frames::SLOW_FRAME;

/// A camera of 300 frames at 30 Hz. `stall_ms` gives the stall before a frame, and that within it.
fn stalling(stall_ms: impl Fn(u64) -> (u64, u64)) -> Script {
    app(|gpu| {
        gpu.beat(30.0, 300, |gpu, index| {
            let (before_ms, within_ms) = stall_ms(index);
            gpu.rest(before_ms * MS);
            gpu.copy(1, 20 * US);
            gpu.rest(within_ms * MS);
            gpu.network(0.4);
            gpu.copy(2, 5 * US);
        });
    })
}

fn with_deadline(script: Script, deadline_ms: u64) -> Analysis {
    script.analysis_with(FrameOptions { deadline: Some(Duration::from_millis(deadline_ms)), ..FrameOptions::default() })
}

#[test]
fn random_cameras_drop_what_they_are_known_to_and_their_healthy_twins_nothing() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (hz, is_marked) = (random.choice([5.0, 12.0, 25.0, 30.0, 60.0, 120.0]).unwrap(), random.bool());
        let (period_ns, load) = (1e9 / hz, 0.05 + 0.5 * random.f64());
        let jitter_ns = (period_ns * random.choice([0.001, 0.02, 0.2]).unwrap()) as u64;
        let mut stalls: Vec<_> =
            (0..seed % 5).map(|index| (10 + 45 * index + random.u64(..40), random.u64(1..4))).collect();
        stalls.retain(|_| seed % 2 == 0);
        let is_within = random.bool();
        let frame = |gpu: &mut Gpu, stall_ns: u64| {
            gpu.copy(1, 20 * US);
            gpu.rest(stall_ns);
            gpu.infer("a", load * period_ns / 1e7);
        };
        let script = app(|gpu| {
            gpu.beat(hz, 200, |gpu, index| {
                let beats = stalls.iter().find(|(at, _)| *at == index).map_or(0, |(_, beats)| *beats);
                let stall_ns = (beats as f64 * period_ns) as u64;
                gpu.rest(random.u64(..jitter_ns) + if is_within { 0 } else { stall_ns });
                let run = |gpu: &mut Gpu| frame(gpu, if is_within { stall_ns } else { 0 });
                if is_marked { gpu.range("frame", run) } else { run(gpu) }
            });
        });
        let analysis = script.analysis();
        let found = analysis.whole.frames[0].statistics;
        let expected = (200, Some(stalls.iter().map(|(_, beats)| beats).sum()), stalls.len() as u64);
        assert_eq!((found.count, found.dropped, found.slow_count), expected, "seed {seed}");
        assert_near(found.beat_hz.unwrap(), hz, 0.5);
        assert_eq!(warnings(&analysis).is_empty(), stalls.is_empty(), "seed {seed}");
    }
}

#[test]
fn random_loops_that_run_free_have_no_beat_and_no_warning() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (scale, rest_us) = (0.2 + 4.0 * random.f64(), random.choice([0, 300, 5000, 20_000]).unwrap());
        let script = app(|gpu| {
            gpu.random = random.fork();
            gpu.free(random.u64(150..400), |gpu, _| {
                gpu.rest_about(rest_us * US);
                if seed % 2 == 0 { gpu.range("step", |gpu| gpu.infer("a", scale)) } else { gpu.infer("a", scale) }
            });
        });
        let analysis = script.analysis();
        assert_eq!((loops(&analysis)[0].1, warnings(&analysis)), (None, vec![]), "seed {seed}");
    }
}

#[test]
fn a_delay_that_costs_a_loop_without_a_beat_next_to_nothing_is_only_a_hint() {
    let severity = |frames: u64, stall_ms: u64| {
        let stalling = |gpu: &mut Gpu, index| {
            gpu.rest(if index == 77 { stall_ms * MS } else { 0 });
            gpu.infer("a", 1.0);
        };
        app(|gpu| gpu.free(frames, stalling)).analysis().findings[0].kind.severity
    };
    assert_eq!(
        [severity(900, 25), severity(200, 25), severity(3000, 80)],
        [Severity::Hint, Severity::Warning, Severity::Warning]
    );
}

#[test]
fn a_long_frame_that_keeps_its_beat_is_not_slow_unless_it_misses_the_deadline() {
    let script = || stalling(|index| (0, if index % 100 == 50 { 20 } else { 0 }));
    script().assert_silent();
    let analysis = with_deadline(script(), 15);
    assert_says(&analysis.findings[0], &["3 frames", "every 100th frame", "against a deadline of 15.0 ms"]);
    assert_eq!(loops(&analysis), [(300, Some((300, 0)))]);

    let lenient = with_deadline(stalling(|index| (0, if index == 50 { 45 } else { 0 })), 60);
    assert_eq!((loops(&lenient), warnings(&lenient)), (vec![(300, Some((300, 1)))], vec![]));
}

#[test]
fn a_deadline_shows_the_beat_of_a_loop_that_is_always_too_slow_or_runs_free() {
    let skipping = || app(|gpu| gpu.beat(30.0, 100, |gpu, _| gpu.infer("a", 4.0)));
    assert_eq!(loops(&skipping().analysis()), [(100, Some((150, 0)))]);
    assert_eq!(loops(&with_deadline(skipping(), 33)), [(100, Some((300, 99)))]);
    let free = app(|gpu| gpu.free(100, |gpu, index| gpu.infer("a", if index == 40 { 2.5 } else { 1.0 })));
    assert_eq!(loops(&with_deadline(free, 20)), [(100, Some((500, 1)))]);
}

#[test]
fn slow_frames_are_one_finding_for_each_cause_and_the_costliest_comes_first() {
    let found = stalling(|index| (if index == 77 { 400 } else { 0 }, if index % 60 == 30 { 40 } else { 0 }))
        .findings(SLOW_FRAME);
    let figures: Vec<_> = found.iter().map(|it| (figure(it, "frames_count"), figure(it, "dropped_count"))).collect();
    assert_eq!(figures, [(1.0, 12.0), (5.0, 5.0)]);
    assert_says(&found[1], &["5 frames of app (7) were slow, every 60th frame", "31, 91, 151, 211 and 271"]);
}

#[test]
fn each_freeze_stands_alone_and_the_rate_counts_it() {
    let script = stalling(|index| (if index == 100 { 2000 } else { 0 }, if index == 200 { 3000 } else { 0 }));
    let analysis = script.analysis();
    assert_eq!((loops(&analysis), warnings(&analysis)), (vec![(300, Some((300, 150)))], vec!["freeze"; 2]));
    assert_says(&analysis.findings[0], &["3.00 s within frame 201", "dropped 90 frames"]);
    assert_says(&analysis.findings[1], &["between frames 100 and 101", "dropped 60 frames"]);
    assert_near(analysis.whole.frames[0].statistics.rate_hz.unwrap(), 20.0, 0.5);

    let regular = stalling(|index| (if index % 100 == 50 { 1500 } else { 0 }, 0));
    assert_eq!(regular.findings(FREEZE).len(), 3);
}

#[test]
fn a_silence_up_to_the_end_is_a_freeze_only_while_the_program_lives() {
    let with = |exit_after_ms: Option<u64>| {
        let script = app(|gpu| {
            gpu.beat(30.0, 150, |gpu, _| gpu.infer("a", 1.0));
            gpu.rest(exit_after_ms.unwrap_or(0) * MS);
            exit_after_ms.inspect(|_| gpu.exit());
        });
        script.metric(metric::CPU_LOAD, 9, |_| 1.0)
    };
    assert_says(&with(None).only(FREEZE), &["from frame 150 to the end of the data", "dropped 120 frames"]);
    assert_says(&with(Some(4000)).only(FREEZE), &["4.00 s"]);
    with(Some(800)).assert_silent();
}

#[test]
fn a_server_that_waits_for_requests_is_not_frozen_but_one_that_hangs_in_a_request_is() {
    let single = |hang_ms: u64| {
        app(|gpu| {
            gpu.free(120, |gpu, index| {
                let wait_ns = (-gpu.random.f64().ln() * 3e8) as u64;
                gpu.rest(wait_ns + if index % 40 == 20 { 5 * SECOND } else { 0 });
                gpu.copy(1, 20 * US);
                gpu.rest(if index == 70 { hang_ms * MS } else { 0 });
                gpu.network(1.0);
                gpu.copy(2, 5 * US);
            });
        })
    };
    single(0).metric(metric::CPU_LOAD, 80, |_| 1.0).assert_silent();
    assert_says(&single(2000).only(FREEZE), &["within frame 71"]);

    let tokens = |prompt_ms: u64| {
        app(|gpu| {
            for count in [400, 250] {
                (0..prompt_ms).for_each(|_| gpu.kernel("prefill", MS));
                gpu.free(count, |gpu, _| gpu.infer("decode", 1.0));
                gpu.rest(3 * SECOND);
            }
        })
    };
    tokens(30).assert_silent();
    assert_says(&tokens(0).only(FREEZE), &["between frames 400 and 401"]);
}

#[test]
fn start_up_is_named_and_is_in_neither_the_rate_nor_the_times() {
    let script = app(|gpu| {
        gpu.infer("a", 80.0);
        gpu.free(9, |gpu, _| gpu.infer("a", 1.0));
        gpu.rest(2 * SECOND);
        gpu.beat(30.0, 200, |gpu, _| gpu.infer("a", 1.0));
    });
    let analysis = script.analysis();
    let frames = &analysis.whole.frames[0];
    assert_eq!(
        (loops(&analysis), frames.statistics.startup_count, warnings(&analysis)),
        (vec![(210, Some((300, 0)))], 10, vec![])
    );
    assert!(frames.statistics.worst_ns < 11_000_000 && frames.of.notes[0].contains("the first 10 frames"));
    assert_near(frames.statistics.rate_hz.unwrap(), 30.0, 0.1);
}

#[test]
fn what_a_training_does_in_each_epoch_is_named_and_a_stall_elsewhere_is_still_found() {
    let training = |epochs: u64, evaluations: u64, stall_ms: u64| {
        app(|gpu| {
            for epoch in 0..epochs {
                gpu.free(70, |gpu, index| {
                    gpu.rest(if (epoch, index) == (1, 33) { stall_ms * MS } else { 0 });
                    gpu.copy(1, 20 * US);
                    gpu.network(1.0);
                    gpu.kernel("conv_backward", 8 * MS);
                });
                gpu.free(evaluations, |gpu, _| gpu.infer("", 1.0));
                gpu.rest(1500 * MS);
            }
        })
    };
    for (epochs, evaluations) in [(2, 0), (3, 1), (4, 12), (6, 0)] {
        let analysis = training(epochs, evaluations, 0).analysis();
        assert_eq!((loops(&analysis), warnings(&analysis)), (vec![(70 * epochs, None)], vec![]), "{epochs} epochs");
        assert!(analysis.loops()[0].notes.concat().contains("by design"), "{:?}", analysis.loops()[0].notes);
        assert_eq!(warnings(&training(epochs, evaluations, 2000).analysis()), ["freeze"], "{epochs} epochs");
    }
}

#[test]
fn neither_a_change_of_beat_nor_one_of_model_drops_frames() {
    for rates_hz in [[30.0, 20.0], [10.0, 30.0], [25.0, 60.0]] {
        let analysis = app(|gpu| {
            for hz in rates_hz {
                gpu.beat(hz, 150, |gpu, _| gpu.infer("a", 0.5));
                gpu.rest((1e9 / hz) as u64 - 5 * MS);
            }
        })
        .analysis();
        assert_eq!(
            (analysis.whole.frames[0].statistics.dropped, warnings(&analysis)),
            (Some(0), vec![]),
            "{rates_hz:?}"
        );
    }
    let switching = app(|gpu| {
        for model in ["day", "night", "day"] {
            gpu.beat(30.0, 120, |gpu, _| (0..3).for_each(|layer| gpu.kernel(&format!("{model}{layer}"), MS)));
            gpu.rest(30 * MS);
        }
    });
    switching.assert_silent();
}

#[test]
fn a_loop_that_catches_up_drops_nothing_and_one_that_falls_behind_drops_the_difference() {
    let queued = |scale: fn(u64) -> f64| {
        let script = app(|gpu| {
            for index in 0..300 {
                gpu.now_ns = gpu.now_ns.max(index * 20 * MS) + gpu.random.u64(..100 * US);
                gpu.infer("a", scale(index));
            }
        });
        script.analysis()
    };
    let once = queued(|index| if index == 100 { 20.0 } else { 0.5 });
    assert_eq!((loops(&once), warnings(&once)), (vec![(300, Some((500, 0)))], vec!["slow_frame"]));
    let for_good = queued(|index| if index >= 200 { 2.5 } else { 0.5 });
    assert_near(for_good.whole.frames[0].statistics.dropped.unwrap() as f64, 25.0, 8.0);
    assert_eq!(warnings(&for_good), ["slow_frame"]);
}
