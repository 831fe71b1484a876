//! A rival on the GPU, beside the other reasons why the same program gets slower.

use super::*;
use crate::analysis::findings::contention::GPU_CONTENTION;

fn is_then(time_s: f64) -> bool {
    (4.0..6.0).contains(&time_s)
}

/// A camera whose kernel takes twice as long from 4 s to 6 s, with `blocks` blocks instead of 100.
fn slowed(blocks: u32) -> Script {
    let script = Script::new().program(7, "detector", |gpu| {
        gpu.beat(25.0, 250, |gpu, _| {
            let (blocks, duration_ms) = if is_then(gpu.now_ns as f64 / 1e9) { (blocks, 16) } else { (100, 8) };
            gpu.kernel_of_size("conv", blocks, duration_ms * MS);
            gpu.copy(2, 5 * US);
        });
    });
    script.processes(10, |_| vec![process(7, "detector", 500.0, 100.0), process(8, "mapper", 900.0, 100.0)])
}

fn with_readings(script: Script, load_then: f64, clock_then: f64) -> Script {
    let script = script.metric(metric::GPU_LOAD, 10, |time_s| if is_then(time_s) { load_then } else { 20.0 });
    script.metric(metric::GPU_CLOCK, 10, |time_s| if is_then(time_s) { clock_then } else { 1e9 })
}

#[test]
fn the_other_holder_is_the_suspect_if_the_load_shows_a_rival() {
    let finding = with_readings(slowed(100), 100.0, 1e9).only(GPU_CONTENTION);
    assert_says(&finding, &["2.0 times as long", "The suspect is mapper (8)"]);
    assert_eq!(finding.suspects, [(8, "mapper".to_owned())]);
    assert_near(*finding.span_ns.start() as f64, 4e9, 1.0);
    assert_near(*finding.span_ns.end() as f64, 6e9, 1.0);
}

#[test]
fn a_traced_program_that_ran_then_is_named_and_one_that_always_runs_is_not() {
    let with = |from_s: u64, frames: u64| {
        slowed(100).program(8, "mapper", |gpu| {
            gpu.rest(from_s * SECOND);
            gpu.free(frames, |gpu, _| gpu.infer("map", 1.0));
            gpu.exit();
        })
    };
    assert_says(&with(4, 200).only(GPU_CONTENTION), &["mapper (8) had work on the GPU"]);
    assert_eq!(with(0, 1000).findings(GPU_CONTENTION), []);
}

#[test]
fn a_lower_clock_a_larger_input_and_heavier_data_are_no_contention() {
    for (blocks, load_then, clock_then) in [(100, 100.0, 5e8), (200, 100.0, 1e9), (100, 40.0, 1e9)] {
        let found = with_readings(slowed(blocks), load_then, clock_then).findings(GPU_CONTENTION);
        assert_eq!(found, [], "{blocks} blocks, {load_then}%, {clock_then} Hz");
    }
    let throttled = slowed(100).metric(metric::THROTTLE_ACTIVE, 10, |time_s| f64::from(u8::from(is_then(time_s))));
    assert_eq!(warnings(&throttled.analysis()), ["thermal_throttle"]);
}

#[test]
fn work_without_frames_is_compared_by_the_second() {
    let with = |factor: u64| {
        let script = app(|gpu| {
            while gpu.now_ns < 10 * SECOND {
                let (kernel, factor) = (gpu.random.u64(..6), if is_then(gpu.now_ns as f64 / 1e9) { factor } else { 1 });
                gpu.kernel(&format!("k{kernel}"), factor * (1 + kernel) * MS);
            }
        });
        script.processes(10, |_| vec![process(8, "mapper", 900.0, 100.0)])
    };
    assert_says(&with(2).only(GPU_CONTENTION), &["mapper (8)"]);
    with(1).assert_silent();
}
