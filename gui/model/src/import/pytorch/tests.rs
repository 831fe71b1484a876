use serde_json::{Value, json};

use crate::import::tests::{gzipped, report_of, rows};

fn on_cpu(category: &str, name: &str, ts: &str, dur: u32, correlation: u32) -> String {
    format!(
        r#"{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": 41, "tid": 42, "ts": {ts}, "dur": {dur},
            "args": {{"correlation": {correlation}}}}}"#
    )
}

fn kernel(name: &str, ts: &str, dur: &str, stream: u32, correlation: u32) -> String {
    format!(
        r#"{{"ph": "X", "cat": "kernel", "name": "{name}", "pid": 0, "tid": {stream}, "ts": {ts}, "dur": {dur}, "args":
            {{"device": 0, "stream": {stream}, "correlation": {correlation}, "grid": [2, 1, 1], "block": [64, 1, 1]}}}}"#
    )
}

fn trace(events: &[String]) -> String {
    format!(
        r#"{{"schemaVersion": 1, "traceEvents": [{}], "baseTimeNanoseconds": 1790000000000000000}}"#,
        events.join(",\n")
    )
}

/// Two runs of a layer. In each, the second launch starts first on the GPU, and seems to start before its call.
fn two_runs() -> Vec<String> {
    let run = |run: u32| {
        let (at, id) = (move |microseconds: u32| format!("{}.001", 1_000_000 * (run + 1) + microseconds), 10 * run);
        [
            on_cpu("user_annotation", "block", &at(0), 100, 0),
            on_cpu("cpu_op", "aten::linear", &at(0), 100, 0),
            on_cpu("cpu_op", "aten::addmm", &at(5), 90, 0),
            on_cpu("cuda_runtime", "cudaGetDevice", &at(6), 1, id + 1),
            on_cpu("cuda_runtime", "cudaLaunchKernel", &at(10), 5, id + 2),
            on_cpu("cuda_runtime", "cudaLaunchKernel", &at(20), 5, id + 3),
            kernel("first", &at(500), "1.001", 7, id + 2),
            kernel("second", &at(15), "2.002", 9, id + 3),
            on_cpu("gpu_user_annotation", "block", &at(15), 500, 0),
            on_cpu("cuda_sync", "Stream Sync", &at(15), 500, id + 4),
        ]
    };
    (0..2).flat_map(run).collect()
}

#[test]
fn work_gets_the_process_and_the_layers_of_its_call_in_any_order_of_events_and_keys() {
    let report = report_of(trace(&two_runs())).unwrap();
    assert_eq!(
        rows(&report, "kernels", &["pid", "name", "count", "total_ns"]),
        ["41 first 2 2002", "41 second 2 4004"]
    );
    let layers = rows(&report, "layers", &["path", "count", "gpu_ns"]);
    assert_eq!(layers, ["(no layer) 0 0", "block 2 6006", "block › aten::linear 2 6006"]);
    assert_eq!((&report["complete"], &report["ended_at"]), (&json!(true), &json!("2026-09-21T14:13:22+00:00")));

    let mut events = two_runs();
    events.rotate_left(6);
    let resaved = serde_json::to_string_pretty(&serde_json::from_str::<Value>(&trace(&events)).unwrap()).unwrap();
    assert_eq!(report_of(gzipped(format!("\u{feff}{resaved}"))).unwrap(), report);
}

#[test]
fn a_trace_of_2021_has_other_categories_ids_as_text_and_unix_times() {
    let old = include_str!("../../../../../tests/data/cases/pytorch-2021.json");
    let report = report_of(old).unwrap();
    assert_eq!(rows(&report, "transfers", &["pid", "name", "bytes"]), ["7 [CUDA memcpy HtoD] 640"]);
    assert_eq!(rows(&report, "kernels", &["pid", "total_ns", "occupancy"]), ["7 3000 null"]);
    assert_eq!(rows(&report, "programs", &["name"]), ["python3"]);
    assert_eq!((&report["complete"], &report["ended_at"]), (&json!(true), &json!("2021-02-22T13:20:00+00:00")));
}

#[test]
fn modules_are_layers_and_the_gpus_limits_give_the_occupancy() {
    let report = report_of(include_str!("../../../../../tests/data/cases/pytorch-2026.json")).unwrap();
    let layers = rows(&report, "layers", &["path", "count", "gpu_ns"]);
    assert_eq!(layers, ["(no layer) 0 0", "ProfilerStep# 1 4000", "ProfilerStep# › Linear_0 1 4000"]);
    assert_eq!(report["kernels"][0]["occupancy"]["blocks_per_multiprocessor"], 1);
    assert!(report["remarks"].to_string().contains("but for those of modules: 1."));
}

#[test]
fn a_file_that_is_cut_at_any_byte_gives_what_it_has_and_is_never_complete() {
    let (whole, mut most) = (trace(&two_runs()), 0);
    for length in 40..whole.len() {
        let Ok(report) = report_of(&whole[..length]) else { continue };
        let kernels = report["kernels"].as_array().unwrap().iter().map(|row| row["count"].as_u64().unwrap()).sum();
        assert!(report["complete"] == false && kernels >= most, "{length}");
        most = kernels;
    }
    assert_eq!(most, 4);
    let packed = gzipped(trace(&Vec::from_iter((1..5000).map(|it| kernel("k", &it.to_string(), "1", 7, it)))));
    let report = report_of(&packed[..packed.len() / 2]).unwrap();
    assert!(report["complete"] == false && report["kernels"][0]["count"].as_u64() > Some(1000));
}

#[test]
fn a_broken_event_costs_only_itself() {
    let broken = [
        kernel("a \" quote", "1000050", "1", 7, 90),
        kernel("negative", "1000050", "-1", 7, 91),
        kernel("never timed", "-1790000000000000", "1", 7, 92),
    ];
    for event in broken {
        let mut events = two_runs();
        events.insert(7, event.replace(r#""pid": 0,"#, "\n\"pid\": 0,"));
        let report = report_of(trace(&events)).unwrap();
        assert_eq!(rows(&report, "kernels", &["name", "count"]), ["first 2", "second 2"]);
        assert!(report["warnings"][0].as_str().unwrap().ends_with("dropped: 1."), "{}", report["warnings"]);
    }
}

#[test]
fn launches_without_any_kernel_are_a_loss_and_other_json_is_refused() {
    let calls = Vec::from_iter(two_runs().into_iter().filter(|event| !event.contains(r#""kernel""#)));
    assert_eq!(report_of(trace(&calls)).unwrap()["complete"], false);
    let of_chrome = trace(&[on_cpu("v8", "compile", "5", 1, 0)]);
    assert!(report_of(of_chrome).unwrap_err().contains("ui.perfetto.dev"));
    assert!(report_of(r#"{"name": "package"}"#).unwrap_err().contains("not a tegralens recording"));
}

#[test]
fn pytorchs_own_ranges_are_no_frames_and_its_steps_are() {
    let step = |marks_steps: bool, step: u32| {
        let at = move |microseconds: u32| (1_000_000 + 50_000 * step + microseconds).to_string();
        let mut events = vec![
            on_cpu("user_annotation", "Optimizer.step#SGD.step", &at(2000), 900, 0),
            on_cpu("cpu_op", "AddmmBackward0", &at(100), 900, 0),
            on_cpu("cuda_runtime", "cudaLaunchKernel", &at(200), 5, step + 1),
            kernel("k", &at(300), "1000", 7, step + 1),
        ];
        events.extend(marks_steps.then(|| on_cpu("user_annotation", &format!("ProfilerStep#{step}"), &at(0), 4000, 0)));
        events
    };
    let frames = |marks_steps: bool| {
        let report = report_of(trace(&Vec::from_iter((0..20).flat_map(|it| step(marks_steps, it))))).unwrap();
        rows(&report, "frames", &["source", "range", "count"])
    };
    assert_eq!([frames(false), frames(true)], [["sequence null 20"], ["nvtx ProfilerStep# 20"]]);
}
