use super::*;

/// The source, the count and the median time.
fn frames(script: Script) -> Option<(&'static str, u64, u64)> {
    let whole = script.analysis().whole;
    whole.frames.first().map(|it| (it.of.source, it.statistics.count, it.statistics.p50_ns as u64))
}

#[test]
fn ranges_that_are_called_frames_win_over_those_within_and_around_them() {
    let script = app(|gpu| {
        for _ in 0..5 {
            gpu.range("epoch", |gpu| {
                gpu.camera(20, |gpu, index| {
                    gpu.range(&format!("frame {index}"), |gpu| gpu.range("backbone", |gpu| gpu.network(1.0)));
                });
            });
        }
    });
    let frames = script.analysis().whole.frames.remove(0);
    assert_eq!((frames.of.range.as_deref(), frames.statistics.count), (Some("frame #"), 100));
    assert_eq!(frames.statistics.rate_hz, Some(50.0));
}

#[test]
fn other_ranges_count_if_they_repeat_and_the_user_can_name_one() {
    let script = || {
        app(|gpu| {
            gpu.camera(50, |gpu, _| {
                gpu.range("step", |gpu| (0..2).for_each(|_| gpu.range("half", |gpu| gpu.network(0.4))));
                gpu.now_ns += 1;
            });
        })
    };
    assert_eq!(frames(script()).map(|(source, ..)| source), Some("nvtx"));
    let named =
        |name: &str| script().analysis_with(FrameOptions { range: Some(name.into()), ..FrameOptions::default() });
    assert_eq!(["st", "half"].map(|name| named(name).whole.frames[0].statistics.count), [50, 100]);
    assert!(named("nothing").remarks[0].contains("No NVTX range begins with \"nothing\""));
}

#[test]
fn a_range_around_loading_marks_no_frames() {
    let script = app(|gpu| {
        (0..6).for_each(|_| gpu.range("load", |gpu| gpu.copy(1, MS)));
        gpu.rest(SECOND);
        gpu.camera(100, |gpu, _| gpu.network(1.0));
    });
    assert_eq!(frames(script), Some(("sequence", 100, 10 * MS)));
}

#[test]
fn a_range_around_a_detail_or_a_librarys_operation_marks_no_frames() {
    let detail = app(|gpu| {
        gpu.camera(100, |gpu, _| {
            gpu.network(1.0);
            gpu.range("boxes", |gpu| gpu.kernel("select", MS));
        });
    });
    let library = app(|gpu| {
        gpu.camera(100, |gpu, _| {
            gpu.copy(1, MS);
            (0..2).for_each(|_| gpu.range("CCCL:thrust::sort", |gpu| gpu.network(0.5)));
        });
    });
    assert_eq!([frames(detail), frames(library)], [Some(("sequence", 100, 11 * MS)); 2]);
}

#[test]
fn a_range_that_only_launches_the_work_marks_frames() {
    let script = app(|gpu| {
        gpu.camera(100, |gpu, _| {
            gpu.range("enqueue", |gpu| gpu.rest(100 * US));
            gpu.rest(200 * US);
            gpu.network(1.0);
        });
    });
    assert_eq!(frames(script).map(|(source, count, _)| (source, count)), Some(("nvtx", 100)));
}

#[test]
fn a_graph_launch_is_a_frame() {
    let script = app(|gpu| {
        gpu.camera(100, |gpu, _| {
            (gpu.graph, gpu.launches) = (3, gpu.launches + 1);
            gpu.network(1.0);
        });
    });
    assert_eq!(frames(script), Some(("graph", 100, 10 * MS)));
}

#[test]
fn without_marks_the_count_is_exact_across_windows_whether_or_not_the_gpu_rests_or_copies() {
    for (rests, copies) in [(true, true), (true, false), (false, true), (false, false)] {
        let script = app(|gpu| {
            for _ in 0..9000 {
                (0..u8::from(copies)).for_each(|_| gpu.copy(1, 0));
                gpu.network(0.1);
                gpu.rest(if rests { MS } else { 2 * US });
            }
        });
        assert_eq!(frames(script), Some(("sequence", 9000, MS)), "rests: {rests}, copies: {copies}");
    }
}

#[test]
fn neither_a_job_in_every_tenth_frame_nor_a_varying_number_of_kernels_changes_the_count() {
    let mut random = fastrand::Rng::with_seed(1);
    let script = app(|gpu| {
        gpu.camera(500, |gpu, index| {
            gpu.copy(1, 50 * US);
            gpu.network(1.0);
            (0..random.u8(..4)).for_each(|_| gpu.kernel("crop", 20 * US));
            (0..u8::from(index % 10 == 0)).for_each(|_| gpu.kernel("re_identify", 100 * US));
            gpu.copy(2, 10 * US);
        });
    });
    assert_eq!(frames(script).map(|(_, count, _)| count), Some(500));
}

#[test]
fn kernels_in_no_order_and_a_single_pass_have_no_frames() {
    let mut random = fastrand::Rng::with_seed(1);
    let disorder = app(|gpu| (0..20_000).for_each(|_| gpu.kernel(&format!("k{}", random.u8(..50)), random.u64(..MS))));
    assert_eq!([frames(disorder), frames(app(|gpu| gpu.network(1.0)))], [None; 2]);
}

#[test]
fn percentiles_are_exact_and_follow_the_selection() {
    let run =
        |gpu: &mut Gpu| gpu.camera(200, |gpu, index| gpu.range("frame", |gpu| gpu.kernel("k", (index + 1) * 10 * US)));
    let analysis = app(run).analysis();
    let times_us = |measures: &crate::analysis::Measures| {
        let it = measures.frames[0].statistics;
        (it.count, [it.p50_ns, it.p99_ns, it.worst_ns].map(|time_ns| time_ns / 1000))
    };
    assert_eq!(times_us(&analysis.whole), (200, [1000, 1980, 2000]));
    assert_eq!(times_us(&analysis.measure(&(0..=199_000_000))), (10, [50, 100, 100]));
}

#[test]
fn a_plot_has_about_a_frame_for_each_bucket_and_loses_no_spike() {
    let scale = |index: u64| if index % 997 == 500 { 1.5 } else { 0.2 };
    let analysis =
        app(|gpu| gpu.camera(4000, |gpu, index| gpu.range("frame", |gpu| gpu.network(scale(index))))).analysis();
    for (bucket_ms, buckets) in [(1, 4000), (100, 800), (1000, 80), (4000, 20)] {
        let spans_ns = analysis.loops()[0].thinned(0..=i64::MAX, bucket_ms * MS as i64);
        let spikes = spans_ns.iter().filter(|span_ns| span_ns.end() - span_ns.start() > 10 * MS as i64);
        assert_eq!((spans_ns.len(), spikes.count()), (buckets, 4), "{bucket_ms} ms");
    }
}

#[test]
fn the_window_and_the_report_find_the_same() {
    let script = || app(|gpu| gpu.camera(5000, |gpu, index| gpu.network(if index == 4321 { 3.0 } else { 1.0 })));
    let live = Analysis::of(Evidence::of(&script().fill(Store::with_budget(400_000))));
    assert_eq!(figure(&live.findings[0], "frame_number"), 4322.0);
    assert_eq!(live.findings, script().analysis().findings);
}
