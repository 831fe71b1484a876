use tegralens_protocol::{Context, Device};

use super::*;
use crate::analysis::findings::slow_frames::SLOW_FRAME;
use crate::analysis::findings::starvation::{GPU_STARVED, LAUNCH_BOUND};
use crate::analysis::findings::waste::{AVOIDABLE_COPIES, STACK_RESERVATION, TUNING_KERNELS};

/// 200 frames, of which the 101st is `odd`. It starts at 2 s.
fn camera(odd: impl Fn(&mut Gpu)) -> Script {
    let mut random = fastrand::Rng::with_seed(1);
    Script::new().program(7, "detector", |gpu| {
        gpu.camera(200, |gpu, index| if index == 100 { odd(gpu) } else { gpu.network(0.98 + 0.04 * random.f64()) });
    })
}

#[test]
fn a_stall_is_named_with_its_length_and_its_place() {
    let stalled = camera(|gpu| {
        gpu.kernel("stem", MS);
        gpu.rest(20 * MS);
        (0..16).for_each(|index| gpu.kernel(["conv", "relu"][index % 2], [800 * US, 200 * US][index % 2]));
        gpu.kernel("head", MS);
    });
    let finding = stalled.only(SLOW_FRAME);
    assert_says(
        &finding,
        &["Frame 101 of detector (7) took 30.0 ms", "a gap of 20.0 ms on the GPU between stem and conv"],
    );
    assert_eq!(finding.span_ns, 2_000_000_001..=2_030_000_001);
    camera(|gpu| gpu.network(1.1)).assert_silent();
}

#[test]
fn a_frame_that_starts_late_is_told_from_one_that_runs_long() {
    let late = camera(|gpu| {
        gpu.rest(40 * MS);
        gpu.network(1.0);
    });
    assert_says(
        &late.only(SLOW_FRAME),
        &["Frame 101 of detector (7) began", "late: the gap since the frame before was 50.0 ms"],
    );
}

#[test]
fn longer_kernels_are_put_down_to_a_clock_or_another_process_only_if_the_data_shows_one() {
    let slow = || camera(|gpu| gpu.network(20.0));
    let plain = slow().metric(metric::GPU_CLOCK, 4, |_| 1e9).only(SLOW_FRAME);
    assert_says(&plain, &["longer kernels", "above all conv"]);
    assert!(!plain.summary.contains("clock") && !plain.summary.contains("had work"), "{plain:?}");

    let dipping = slow().metric(metric::GPU_CLOCK, 4, |time_s| if (1.95..2.25).contains(&time_s) { 3e8 } else { 1e9 });
    assert_says(&dipping.only(SLOW_FRAME), &["the GPU clock read 300 MHz"]);
    let shared = slow().program(8, "mapper", |gpu| {
        gpu.rest(2010 * MS);
        gpu.kernel("optimise", 180 * MS);
    });
    assert_says(&shared.only(SLOW_FRAME), &["mapper (8) had work on the GPU"]);
}

#[test]
fn a_change_of_pace_and_a_regular_heavier_frame_are_not_slow_frames() {
    let with = |scale: fn(u64) -> f64| {
        Script::new()
            .program(7, "app", |gpu| gpu.camera(300, |gpu, index| gpu.range("frame", |gpu| gpu.network(scale(index)))))
    };
    with(|index| if index < 150 { 0.5 } else { 1.7 }).assert_silent();
    with(|index| if index % 3 == 0 { 1.7 } else { 0.5 }).assert_silent();
}

/// Frames of 200 kernels, one after another for 4 s.
fn launches(step: impl Fn(&mut Gpu)) -> Script {
    Script::new().program(7, "app", |gpu| {
        while gpu.now_ns < 4 * SECOND {
            gpu.range("frame", |gpu| (0..200).for_each(|_| step(gpu)));
        }
    })
}

fn tiny(gpu: &mut Gpu) {
    gpu.rest(30 * US);
    gpu.kernel("add", 5 * US);
}

#[test]
fn tiny_launches_and_synchronisations_starve_the_gpu_and_long_kernels_do_not() {
    let finding = launches(tiny).only(LAUNCH_BOUND);
    assert_says(&finding, &["idle 86%", "between launches", "100% of", "CUDA graph"]);
    let synchronising = launches(|gpu| {
        gpu.kernel("gemm", 100 * US);
        gpu.copy(2, US);
        gpu.rest(200 * US);
    });
    assert_says(&synchronising.only(LAUNCH_BOUND), &["idle 66%", "after a synchronisation"]);
    launches(|gpu| {
        gpu.rest(3 * US);
        gpu.kernel("gemm", 100 * US);
    })
    .assert_silent();
}

#[test]
fn a_wait_for_the_camera_or_for_another_process_is_no_starvation_but_work_on_the_cpu_is() {
    let with_load = |permille, run: fn(&mut Gpu)| {
        let mut process = process(7, "app", 1.0, 1.0);
        process.usage.cpu_load_permille = Some(permille);
        app(run).processes(5, |_| vec![process.clone()])
    };
    let prepares = |gpu: &mut Gpu| {
        gpu.free(250, |gpu, _| {
            gpu.rest_about(17 * MS);
            gpu.network(0.3);
        });
    };
    with_load(200, prepares).assert_silent();
    with_load(1000, |gpu| gpu.beat(50.0, 250, |gpu, _| gpu.network(0.3))).assert_silent();
    assert_says(
        &with_load(1000, prepares).only(GPU_STARVED),
        &["idle 85%", "between frames, while the process kept a core busy"],
    );
    launches(tiny).metric(metric::GPU_LOAD, 4, |_| 99.0).assert_silent();
}

#[test]
fn autotuning_is_added_up() {
    let with = |name: &str| Script::new().program(7, "jax", |gpu| (0..30).for_each(|_| gpu.kernel(name, MS)));
    assert_says(&with("redzone_checker").only(TUNING_KERNELS), &["XLA", "30 kernels", "30.0 ms"]);
    with("gemm").assert_silent();
}

#[test]
fn copies_count_if_they_go_on_and_both_sides_share_one_ram() {
    let with = |copying_frames: u64| {
        Script::new().program(7, "app", |gpu| {
            gpu.camera(400, |gpu, index| {
                gpu.range("frame", |gpu| {
                    (0..u8::from(index < copying_frames)).for_each(|_| gpu.copy(1, 2500 * US));
                    gpu.network(1.0);
                });
            });
        })
    };
    assert_says(&with(400).only(AVOIDABLE_COPIES), &["1.00 s in 400 copies", "20% of its GPU time", "400 MiB"]);
    with(40).assert_silent();
    Script { board: Board::default(), ..with(400) }.assert_silent();
}

#[test]
fn a_stack_that_no_kernel_needs_is_worth_its_memory() {
    let with = |local_bytes: u32| {
        Script::new().program(7, "app", |gpu| {
            gpu.source.status.devices = vec![Device { multiprocessors: 16, max_threads: 1536, ..Device::default() }];
            gpu.source.status.contexts = vec![Context { id: 0, device: 0, stack_limit_bytes: 4096 }];
            let launch = Launch { local_bytes, ..Launch::default() };
            let name = gpu.name("deep");
            gpu.work(Work::Kernel { name, launch }, MS);
        })
    };
    let finding = with(100).only(STACK_RESERVATION);
    assert_eq!(figure(&finding, "savable_bytes"), f64::from(16 * 1536 * (4096 - 128)));
    assert_says(&finding, &["cudaLimitStackSize, 128"]);
    with(4000).assert_silent();
}
