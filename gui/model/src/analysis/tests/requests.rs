//! Language models on made-up boards, and programs that resemble them.

use super::*;
use crate::analysis::{Comparison, Gate, Outcome, RequestSummary};

const GIGABYTE: u64 = 1_000_000_000;

fn copy(gpu: &mut Gpu, direction: u8, bytes: u64) {
    gpu.work(Work::Copy { direction, from_memory: 1, to_memory: 3, bytes }, 2 * US);
}

/// Copies a step's input on a stream of its own. Other processes take turns in between, for 4 ms of the 5 ms of a gap.
fn upload_with_interruptions(gpu: &mut Gpu, tokens: u64) {
    let (stream, interrupted) = (std::mem::replace(&mut gpu.stream, 13), gpu.random.usize(..3));
    for (index, bytes) in [8192, 4, 1024, 4].into_iter().enumerate() {
        copy(gpu, 1, tokens * bytes);
        gpu.rest(if index == interrupted { 4 * MS } else { 0 });
    }
    gpu.stream = stream;
}

/// Loads 2 GB, and answers three requests of 40 tokens as llama.cpp does. A decode step is `gpu_ms` of work and then a
/// gap of 5 ms. The second request stands still once for `stall_ms`.
fn llama(gpu_ms: u64, stall_ms: u64) -> impl Fn(&mut Gpu) {
    move |gpu| {
        copy(gpu, 1, 2 * GIGABYTE);
        for request in 0..3 {
            gpu.rest(3 * SECOND);
            for step in 0..40 {
                let (tokens, kernel, layer_ms) =
                    if step == 0 { (100, "mul_mat_q", 60) } else { (1, "mul_mat_vec_q", gpu_ms / 5) };
                upload_with_interruptions(gpu, tokens);
                (0..4).for_each(|_| gpu.kernel(kernel, layer_ms * MS));
                gpu.rest(if (request, step) == (1, 20) { stall_ms * MS } else { 0 });
                gpu.kernel("mul_mat_vec_q", gpu_ms * MS / 5);
                copy(gpu, 2, 128_000);
                gpu.rest(MS);
            }
        }
        gpu.rest(5 * SECOND);
    }
}

fn orin_nano(power_mode: &str, memory_mhz: f64, run: impl Fn(&mut Gpu)) -> Script {
    let mut script = Script::new().metric(metric::EMC_CLOCK, 21, |_| memory_mhz * 1e6);
    (script.board.module, script.board.power_mode) = (Some("p3767-0005".into()), Some(power_mode.into()));
    script.metric(metric::POWER_TOTAL, 21, |_| 10.0).program(7, "llama", run)
}

fn summary(analysis: Analysis) -> RequestSummary {
    analysis.whole.requests[0].clone()
}

#[test]
fn a_token_is_split_into_work_and_gaps_and_has_its_joules_and_the_pauses_are_no_finding() {
    let analysis = orin_nano("MAXN_SUPER", 3199.0, llama(35, 0)).analysis();
    assert_eq!(warnings(&analysis), [] as [&str; 0]);
    let whole = summary(analysis);
    assert_eq!((whole.count, whole.steps, whole.counts_tokens), (3, 120, true));
    assert_near(whole.steps_per_s, 25.0, 0.1);
    assert_near(whole.first_token_ns.unwrap()[0] as f64, 251e6, 0.1);
    assert_near(whole.gpu_ns, 35e6, 0.1);
    assert_near(whole.gap_ns, 5e6, 0.2);
    assert_near(whole.joules_per_step.unwrap(), 10.0 * (0.251 + 39.0 * 0.04) / 40.0, 0.1);
}

#[test]
fn a_silence_between_two_tokens_is_still_a_freeze() {
    let analysis = orin_nano("MAXN_SUPER", 3199.0, llama(35, 2000)).analysis();
    assert_eq!((warnings(&analysis), analysis.requests()[0].all.len()), (vec!["freeze"], 3));
}

#[test]
fn the_ceiling_follows_the_memory_clock_and_blames_only_a_power_mode_that_has_limits() {
    let ceiling =
        |mode, memory_mhz, gpu_ms| summary(orin_nano(mode, memory_mhz, llama(gpu_ms, 0)).analysis()).ceiling.unwrap();
    let (capped, full) = (ceiling("15W", 2133.0, 35), ceiling("25W", 3199.0, 35));
    assert_near(capped.steps_per_s.unwrap(), 34.1, 0.2);
    assert_near(full.steps_per_s.unwrap(), 51.2, 0.2);
    assert!(capped.sentences[0].contains("estimate") && capped.sentences[1].contains("The power mode 15W"));
    let are_held = [capped, full, ceiling("MAXN", 2133.0, 35)].map(|it| it.held_by_power_mode);
    assert_eq!(are_held, [true, false, false]);

    // A model that is faster than its size allows reads only a part of it.
    assert_eq!(ceiling("25W", 3199.0, 10).steps_per_s, None);
    let options = FrameOptions { model_bytes: Some(GIGABYTE / 2), ..FrameOptions::default() };
    let given = summary(orin_nano("25W", 3199.0, llama(10, 0)).analysis_with(options));
    assert_near(given.ceiling.unwrap().steps_per_s.unwrap(), 204.7, 0.2);
    assert!(summary(app(llama(35, 0)).analysis()).ceiling.is_none());
}

#[test]
fn fewer_tokens_a_second_fail_a_comparison_and_equal_runs_pass() {
    let [before, same, slower] = [35, 35, 45].map(|gpu_ms| orin_nano("25W", 3199.0, llama(gpu_ms, 0)).analysis());
    let gate = Gate { fail_over_percent: Some(5.0), ..Gate::default() };
    assert_eq!(Comparison::of(&[&before], &[&same], &gate).outcome, Some(Outcome::Passed));
    let regressions = Comparison::of(&[&before], &[&slower], &gate).regressions;
    assert!(["tokens_per_s", "token_gpu_time", "energy_per_token"].iter().all(|it| regressions.contains(it)));
}

/// Three bursts of other work, each followed by 30 graphs whose result is picked and has 4 bytes.
fn bursts_of_graphs(first_kernel: &str, last_kernel: &str, rest_ms: u64) -> Analysis {
    let run = |gpu: &mut Gpu| {
        copy(gpu, 1, GIGABYTE);
        for step in 0..93 {
            gpu.rest(if step % 31 == 0 { SECOND } else { rest_ms * MS });
            gpu.launches += 1;
            gpu.graph = u32::from(step % 31 > 0);
            if gpu.graph == 0 {
                (0..8).for_each(|_| gpu.kernel(first_kernel, 5 * MS))
            } else {
                gpu.work(Work::Graph, 10 * MS)
            }
            gpu.graph = 0;
            gpu.kernel(last_kernel, 50 * US);
            copy(gpu, 2, 4);
        }
    };
    app(run).analysis()
}

#[test]
fn a_runtime_with_unknown_kernels_has_its_requests_and_a_camera_and_a_solver_like_it_have_none() {
    let tokens =
        |analysis: Analysis| Vec::from_iter(analysis.requests().iter().flat_map(|it| &it.all).map(|it| it.steps()));
    assert_eq!(tokens(bursts_of_graphs("layer", "topKStage2", 1)), [31; 3]);
    assert_eq!(tokens(bursts_of_graphs("implicit_convolve_sgemm", "topKStage2", 1)), [0; 0]);
    assert_eq!(tokens(bursts_of_graphs("layer", "topKStage2", 23)), [0; 0]);
    assert_eq!(tokens(bursts_of_graphs("layer", "residual", 1)), [0; 0]);
}
