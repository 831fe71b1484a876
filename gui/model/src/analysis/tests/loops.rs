//! Which streams and threads make one loop, and which make several.

use super::*;

/// Runs two cameras for 8 s. Each is a stream, a model and a rate.
fn two_cameras(plans: [(u32, &str, f64); 2], offset_ns: u64, is_marked: bool) -> Analysis {
    let script = app(|gpu| {
        for (stream, model, hz) in plans {
            gpu.on_stream(stream, |gpu| {
                gpu.beat(hz, (8.0 * hz) as u64, |gpu, index| match is_marked {
                    true => gpu.range(&format!("frame {index}"), |gpu| gpu.infer(model, 0.4)),
                    false => gpu.infer(model, 0.4),
                });
            });
            gpu.rest(offset_ns);
        }
    });
    script.analysis()
}

#[test]
fn two_cameras_are_two_loops_whatever_their_models_rates_phases_and_marks() {
    for (second_model, second_hz) in [("b", 10.0), ("b", 30.0), ("a", 29.0), ("a", 29.875), ("a", 30.0), ("a", 15.0)] {
        for (offset_ms, is_marked) in [0, 2, 7, 11, 24].into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let analysis = two_cameras([(1, "a", 30.0), (2, second_model, second_hz)], offset_ms * MS, is_marked);
            let second = ((8.0 * second_hz) as u64, Some(((10.0_f64 * second_hz).round() as u64, 0)));
            let case = format!("{second_model} at {second_hz} Hz and {offset_ms} ms, marked: {is_marked}");
            assert_eq!(
                (loops(&analysis), warnings(&analysis)),
                (vec![(240, Some((300, 0))), second], vec![]),
                "{case}"
            );
            let mut streams: Vec<_> = analysis.loops().iter().map(|it| it.streams.clone()).collect();
            streams.sort();
            assert_eq!(streams, [[1], [2]], "{case}");
        }
    }
}

#[test]
fn two_cameras_on_one_stream_are_two_loops() {
    for (second_model, second_hz) in [("b", 11.0), ("b", 29.0), ("a", 27.0), ("a", 11.0)] {
        let analysis = two_cameras([(7, "a", 30.0), (7, second_model, second_hz)], 9 * MS, false);
        let second = ((8.0 * second_hz) as u64, Some(((10.0 * second_hz) as u64, 0)));
        let case = format!("{second_model} at {second_hz} Hz");
        assert_eq!((loops(&analysis), warnings(&analysis)), (vec![(240, Some((300, 0))), second], vec![]), "{case}");
    }
}

/// Runs a thread for each plan on one stream, for 8 s. A plan is a range's name, a period and the time of each of a
/// frame's ten kernels. Where frames overlap, the threads' kernels take turns.
fn threads_on_one_stream(plans: &[(&str, u64, u64)]) -> Analysis {
    let script = app(|gpu| {
        // Each thread has the start of its frame, and how many of its kernels have run.
        let mut threads: Vec<_> = (0..plans.len() as u64).map(|index| (index * 3 * MS, 0)).collect();
        while let Some(due_ns) = threads.iter().map(|(start_ns, _)| *start_ns).min().filter(|it| *it < 8000 * MS) {
            gpu.now_ns = gpu.now_ns.max(due_ns);
            for (index, (&(name, period_ns, kernel_ns), (start_ns, done))) in plans.iter().zip(&mut threads).enumerate()
            {
                if *start_ns > gpu.now_ns {
                    continue;
                }
                gpu.thread = Some(100 + index as u32);
                match *done {
                    0 => gpu.copy(1, 20 * US),
                    11 => gpu.copy(2, 5 * US),
                    _ => gpu.kernel(&format!("conv{done}"), kernel_ns),
                }
                *done = (*done + 1) % 12;
                if *done == 0 {
                    gpu.end_range(name, *start_ns);
                    *start_ns = (*start_ns + period_ns).max(gpu.now_ns + 30 * US);
                }
            }
        }
    });
    script.analysis()
}

#[test]
fn threads_that_share_a_stream_each_have_only_their_own_work() {
    let cases: [&[(&str, u64, u64)]; 6] = [
        &[("frame", 33 * MS, 1000 * US)],
        &[("frame", 33 * MS, 1000 * US), ("frame", 50 * MS, 600 * US)],
        &[("detect", 33 * MS, 1000 * US), ("segment", 50 * MS, 600 * US)],
        &[("frame", 0, 1000 * US), ("frame", 0, 600 * US)],
        &[("detect", 0, 1000 * US), ("segment", 70 * MS, 600 * US)],
        &[("detect", 33 * MS, 700 * US), ("segment", 41 * MS, 500 * US), ("pose", 100 * MS, 300 * US)],
    ];
    for plans in cases {
        let analysis = threads_on_one_stream(plans);
        let mut found_ns: Vec<_> =
            analysis.loops().iter().map(|it| it.busy_ns() as u64 / it.frames.len() as u64).collect();
        found_ns.sort_by_key(|busy_ns| std::cmp::Reverse(*busy_ns));
        let expected_ns: Vec<_> = plans.iter().map(|(.., kernel_ns)| 10 * kernel_ns + 25 * US).collect();
        assert_eq!(found_ns, expected_ns, "{plans:?}");
        assert!(analysis.findings.is_empty(), "{plans:?}: {:?}", analysis.findings);
    }
}

#[test]
fn threads_that_do_one_frame_together_on_one_stream_count_its_work_once() {
    for (outer, inner) in [("frame", "frame"), ("frame", "infer"), ("process", "infer")] {
        for is_within in [false, true] {
            let script = app(|gpu| {
                for frame in 0..200 {
                    gpu.now_ns = frame * 33 * MS;
                    let start_ns = gpu.now_ns;
                    gpu.thread = Some(100);
                    gpu.copy(1, 200 * US);
                    gpu.kernel("resize", 800 * US);
                    if !is_within {
                        gpu.end_range(outer, start_ns);
                    }
                    gpu.thread = Some(101);
                    gpu.range(inner, |gpu| (0..10).for_each(|layer| gpu.kernel(&format!("conv{layer}"), MS)));
                    if is_within {
                        gpu.thread = Some(100);
                        gpu.end_range(outer, start_ns);
                    }
                }
            });
            let busy_ns: f64 = script.analysis().loops().iter().map(|it| it.busy_ns()).sum();
            assert_eq!(busy_ns as u64, 200 * 11 * MS, "{outer}, {inner}, within: {is_within}");
        }
    }
}

#[test]
fn a_pipeline_is_one_loop_whose_frames_last_from_its_first_stage_to_its_last() {
    for is_marked in [false, true] {
        let stage = |gpu: &mut Gpu, stream: u32, name: &str, work: &dyn Fn(&mut Gpu)| {
            gpu.stream = stream;
            if is_marked {
                gpu.range(name, |gpu| work(gpu))
            } else {
                work(gpu)
            }
            gpu.rest_about(200 * US);
        };
        let script = app(|gpu| {
            gpu.beat(50.0, 300, |gpu, _| {
                gpu.on_stream(0, |gpu| {
                    stage(gpu, 1, "prepare", &|gpu| {
                        gpu.copy(1, MS);
                        gpu.kernel("resize", 4 * MS);
                    });
                    stage(gpu, 2, "infer", &|gpu| gpu.network(1.5));
                    stage(gpu, 3, "publish", &|gpu| {
                        gpu.kernel("draw", 9 * MS);
                        gpu.copy(2, MS);
                    });
                });
            });
        });
        let analysis = Script { board: Board::default(), ..script }.analysis();
        assert_eq!((loops(&analysis), warnings(&analysis)), (vec![(300, Some((500, 0)))], vec![]), "{is_marked}");
        let frames = &analysis.whole.frames[0];
        assert_eq!(frames.of.streams, [1, 2, 3]);
        assert_near(frames.statistics.p50_ns as f64, 30.4e6, 1.0);
        assert_near(frames.statistics.interval_p50_ns.unwrap() as f64, 20e6, 1.0);
    }
}

#[test]
fn streams_that_take_turns_are_one_loop() {
    for streams in [2, 3, 32, 1000] {
        let script = app(|gpu| {
            gpu.beat(30.0, 300, |gpu, index| {
                gpu.stream = 1 + index as u32 % streams;
                gpu.infer("a", 1.0);
            });
        });
        assert_eq!(loops(&script.analysis()), [(300, Some((300, 0)))], "{streams} streams");
    }
}

#[test]
fn a_frame_may_be_one_kernel_many_times_or_have_a_job_now_and_then() {
    let repeating = app(|gpu| gpu.beat(25.0, 200, |gpu, _| (0..20).for_each(|_| gpu.kernel("blur", 300 * US))));
    assert_eq!(loops(&repeating.analysis()), [(200, Some((250, 0)))]);
    for every in 2..=12 {
        let script = app(|gpu| {
            gpu.beat(25.0, 240, |gpu, index| {
                gpu.infer("light", 0.3);
                (0..2 * u8::from(index % every == 0)).for_each(|_| gpu.network(0.8));
            });
        });
        let analysis = script.analysis();
        assert_eq!((loops(&analysis), warnings(&analysis)), (vec![(240, Some((250, 0)))], vec![]), "every {every}");
    }
}

#[test]
fn loops_are_whole_across_windows_and_a_slow_one_beside_a_fast_one_too() {
    for is_marked in [false, true] {
        let frame = |gpu: &mut Gpu, model: &str, scale: f64| match is_marked {
            true => gpu.range("frame", |gpu| gpu.infer(model, scale)),
            false => gpu.infer(model, scale),
        };
        let script = app(|gpu| {
            gpu.on_stream(1, |gpu| gpu.beat(1000.0, 16_000, |gpu, _| frame(gpu, "fast", 0.03)));
            gpu.on_stream(2, |gpu| gpu.beat(1.0, 16, |gpu, _| frame(gpu, "slow", 3.0)));
        });
        let analysis = script.analysis();
        let counts: Vec<_> = loops(&analysis).iter().map(|(count, _)| *count).collect();
        assert_eq!((counts, warnings(&analysis)), (vec![16_000, 16], vec![]), "marked: {is_marked}");
    }
}

#[test]
fn loops_share_the_energy_by_their_time_on_the_gpu() {
    let script = app(|gpu| {
        gpu.on_stream(1, |gpu| gpu.beat(30.0, 240, |gpu, _| gpu.infer("a", 1.0)));
        gpu.on_stream(2, |gpu| gpu.beat(10.0, 80, |gpu, _| gpu.infer("b", 1.0)));
    });
    let whole = script.metric(metric::POWER_TOTAL, 8, |_| 12.0).analysis().whole;
    for frames in &whole.frames {
        assert_near(frames.energy.as_ref().unwrap().total().unwrap().joules, 12.0 / 40.0, 2.0);
    }
    assert_eq!(whole.frames.len(), 2);
}

#[test]
fn the_oldest_frames_leave_a_small_budget_and_are_counted() {
    let script = app(|gpu| gpu.beat(500.0, 40_000, |gpu, _| gpu.range("frame", |gpu| gpu.kernel("k", MS))));
    let analysis = Analysis::of(Evidence::of(&script.fill(Store::with_budget(1 << 20))));
    let kept = analysis.whole.frames[0].statistics.count;
    assert!(kept < 30_000 && analysis.remarks[0].contains(&format!("oldest {} frames", 40_000 - kept)), "{kept}");
}

#[test]
fn a_fast_camera_is_no_stage_of_a_slow_one_on_the_same_clock() {
    let script = app(|gpu| {
        gpu.on_stream(1, |gpu| gpu.beat(5.0, 40, |gpu, _| gpu.infer("slow", 1.3)));
        gpu.on_stream(2, |gpu| gpu.beat(60.0, 480, |gpu, _| gpu.network(0.1)));
    });
    assert_eq!(loops(&script.analysis()), [(480, Some((600, 0))), (40, Some((50, 0)))]);
}

#[test]
fn loops_on_one_stream_stay_whole_across_windows() {
    for (second_model, second_hz) in [("a", 27.0), ("a", 29.0), ("b", 11.0)] {
        let script = app(|gpu| {
            for (model, hz) in [("a", 30.0), (second_model, second_hz)] {
                gpu.on_stream(7, |gpu| gpu.beat(hz, (200.0 * hz) as u64, |gpu, _| gpu.infer(model, 0.4)));
            }
        });
        let second = ((200.0 * second_hz) as u64, Some(((10.0 * second_hz) as u64, 0)));
        assert_eq!(loops(&script.analysis()), [(6000, Some((300, 0))), second], "{second_model} at {second_hz} Hz");
    }
}

#[test]
fn two_graphs_in_a_row_are_one_frame() {
    for frames in [190, 191, 2600] {
        let script = app(|gpu| {
            gpu.beat(30.0, frames, |gpu, _| {
                for (graph, networks) in [(1, 3), (2, 1)] {
                    gpu.copy(1, 20 * US);
                    (gpu.graph, gpu.launches) = (graph, gpu.launches + 1);
                    (0..networks).for_each(|_| gpu.network(0.1));
                    gpu.graph = 0;
                    gpu.copy(2, 5 * US);
                    gpu.rest(4 * MS);
                }
            });
        });
        assert_eq!(loops(&script.analysis()), [(frames, Some((300, 0)))]);
    }
}

#[test]
fn layers_are_no_frames_where_each_input_has_another_size() {
    let script = app(|gpu| {
        gpu.free(600, |gpu, _| {
            let blocks = gpu.random.u32(1..9);
            gpu.work(Work::Copy { direction: 1, from_memory: 1, to_memory: 3, bytes: blocks.into() }, 20 * US);
            for _ in 0..6 {
                gpu.kernel("norm", 50 * US);
                ["attention", "linear"]
                    .iter()
                    .for_each(|it| gpu.kernel_of_size(it, blocks, u64::from(blocks) * 50 * US));
            }
        });
    });
    assert_eq!(loops(&script.analysis()), [(600, None)]);
}

#[test]
fn a_detector_and_a_tracker_that_take_turns_are_one_loop() {
    for every in 3..=10 {
        let script = app(|gpu| {
            gpu.beat(30.0, 300, |gpu, index| match index % every {
                0 => (0..3).for_each(|_| gpu.infer("detect", 0.4)),
                _ => gpu.infer("track", 0.2),
            });
        });
        let analysis = script.analysis();
        // The first frame may be taken for loading, since it is unlike most.
        assert!(matches!(loops(&analysis)[..], [(299..=300, Some((300, 0)))]), "every {every}");
        assert_eq!(warnings(&analysis), [""; 0], "every {every}");
    }
}

#[test]
fn crops_belong_to_their_frame_also_where_it_begins_late() {
    for (most_crops, jitter_ms) in [(2, 0), (8, 0), (2, 10), (8, 10)] {
        let script = app(|gpu| {
            gpu.beat(20.0, 200, |gpu, _| {
                let late_ns = gpu.random.u64(..=jitter_ms * MS);
                gpu.rest(late_ns);
                gpu.infer("detect", 0.5);
                gpu.kernel("boxes", 100 * US);
                (0..gpu.random.u8(..most_crops)).for_each(|_| gpu.infer("classify", 0.1));
            });
        });
        let analysis = script.analysis();
        assert!(matches!(loops(&analysis)[..], [(199..=200, Some((200, 0)))]), "{:?}", loops(&analysis));
        assert_eq!(warnings(&analysis), [""; 0]);
    }
}

#[test]
fn batches_that_a_loader_hands_over_in_pairs_are_frames_without_a_beat() {
    let script = app(|gpu| {
        gpu.free(300, |gpu, index| {
            gpu.rest_about(if index % 2 == 0 { 40 * MS } else { MS });
            gpu.infer("a", 0.4);
        });
    });
    assert_eq!(loops(&script.analysis()), [(300, None)]);
}

#[test]
fn any_jumble_of_work_gives_frames_in_order_and_equals_itself() {
    for seed in 0..200 {
        let script = app(|gpu| {
            gpu.random = fastrand::Rng::with_seed(seed);
            let mut random = gpu.random.fork();
            for _ in 0..random.u8(1..6) {
                let [work_ns, rest_ns, jump_ns] =
                    [(); 3].map(|()| random.choice([0, 1, US, MS, 40 * MS, 1 << 46]).unwrap());
                let (streams, kernels, mark) = (random.u32(1..5), random.u8(..5), random.choice(["", "frame", "step"]));
                let began_ns = gpu.now_ns;
                for _ in 0..random.choice([1, 2, 5, 30, 300]).unwrap() {
                    (gpu.stream, gpu.graph) = (random.u32(..streams), u32::from(random.u8(..9) == 0));
                    let mut frame = |gpu: &mut Gpu| {
                        gpu.copy(random.u8(1..3), work_ns / 8);
                        (0..kernels).for_each(|index| gpu.kernel(&format!("k{index}"), work_ns));
                    };
                    if mark == Some("") {
                        frame(gpu)
                    } else {
                        gpu.range(mark.unwrap(), frame)
                    }
                    gpu.rest_about(rest_ns + if random.u8(..20) == 0 { jump_ns } else { 0 });
                }
                gpu.now_ns = if random.bool() { began_ns } else { gpu.now_ns };
            }
        });
        let deadline = (seed % 3 == 0).then(|| std::time::Duration::from_millis(seed % 40));
        let analysis = script.analysis_with(FrameOptions { deadline, ..FrameOptions::default() });
        assert!(analysis.loops().iter().all(|it| it.frames.is_sorted_by_key(|frame| frame.start_ns)), "seed {seed}");
        let gate = crate::analysis::Gate { fail_over_percent: Some(5.0), pairs: Vec::new() };
        let comparison = crate::analysis::Comparison::of(&[&analysis], &[&analysis], &gate);
        assert!(comparison.regressions.is_empty(), "seed {seed}: {comparison:?}");
    }
}
