//! Files that must keep opening: the golden ones, the demo, and recordings of real programs on a real GPU.

use serde_json::{Value, json};
use tegralens_link::Ticket;
use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Decoder, Message};
use tegralens_tests::{Rig, asset, output_of};

use crate::ORIN;

#[test]
fn the_golden_recording_gives_the_same_report() {
    let rig = Rig::new(ORIN);
    let file = asset("data/golden/1/recording.mcap");
    let report = rig.report(&file);
    assert_eq!(
        report["metrics"]["gpu.load"],
        json!({"unit": "percent", "count": 3, "min": 10.0, "max": 90.4, "mean": 50.0})
    );
    assert_eq!(report["unavailable"], json!({"emc.load": "needs root: start the agent with sudo"}));
    assert_eq!(
        report["lost"],
        json!({"kernels": 12, "readings": 0, "counter_samples": 0, "unknown_frames": 0, "malformed_frames": 0, "damaged_bytes": 0,
"kernel_log_lines": 0, "uncounted_ns": 0})
    );

    let text = output_of(rig.laptop(&["report"]).arg(&file));
    let table = "
   Share     Total  Calls     Mean      Min      Max  Occupancy, limit  Class  Name
  50.00%  ~2.00 ms    ~20   100 µs   100 µs   100 µs                           [CUDA graph 3]
  40.00%   1.60 ms      1  1.60 ms  1.60 ms  1.60 ms  100%              work   rare
   7.50%    300 µs    200  1.50 µs  1.00 µs  2.00 µs  100%              work   frequent
   2.00%   80.0 µs      1  80.0 µs  80.0 µs  80.0 µs                           [CUDA memcpy HtoD]
   0.50%   20.0 µs      1  20.0 µs  20.0 µs  20.0 µs                           [CUDA memset]

    Total  Calls     Mean      Min      Max  Launched  GPU time  Call
  10.0 µs      1  10.0 µs  10.0 µs  10.0 µs         1    100 µs  cuGraphLaunch
";
    assert!(text.contains(table), "{text}");

    let clipped: Value = serde_json::from_str(&output_of(
        rig.laptop(&["report", "--json", "--from", "150ms", "--to", "0.25"]).arg(&file),
    ))
    .unwrap();
    assert_eq!(clipped["metrics"]["gpu.load"]["mean"], 90.4);
}

#[test]
fn the_golden_graph_launch_leads_to_its_call_thread_and_range() {
    let mut reader = Reader::new(std::fs::File::open(asset("data/golden/1/recording.mcap")).unwrap()).unwrap();
    let mut store = tegralens_model::store::Store::default();
    std::iter::from_fn(|| reader.next_frame().unwrap()).for_each(|frame| store.ingest(&frame));
    let activity = store.activity();
    let bars = activity.lanes().iter().flat_map(|lane| lane.cells(&store.span_ns().unwrap(), 1).bars);
    let on_gpu = bars.filter(|bar| activity.totals()[bar.totals as usize].category.is_on_gpu());
    let causes = on_gpu.filter_map(|bar| activity.cause(&bar));
    let causes: Vec<_> =
        causes.map(|it| (it.call.label.full.as_str(), it.thread, it.range.unwrap().label.full.as_str())).collect();
    assert_eq!(causes, [("cuGraphLaunch", 4243, "frame")]);
}

#[test]
fn a_real_jax_run_reads_as_autotuning_which_one_flag_hides() {
    let (rig, file) = (Rig::new(ORIN), asset("data/fixtures/jax.mcap"));
    let (report, top) = (rig.report(&file), ["short_name", "owner", "class"]);
    assert_eq!(
        json!(top.map(|key| &report["kernels"][0][key])),
        json!(["RedzoneAllocatorKernelImpl", "XLA", "tuning"])
    );
    let text = |flags: &[&str]| output_of(rig.laptop(&["report"]).arg(&file).args(flags));
    assert!(text(&[]).contains("XLA, autotuning's check that a trial kernel"));
    let rest = text(&["--hide-tuning"]);
    let (_, rest) = rest.split_once("\nMetric").unwrap();
    assert!(rest.contains("They are hidden.") && rest.contains("fprop"));
    assert!(
        ["Redzone", "DelayKernel", "_comparison", "RepeatBuffer"].iter().all(|name| !rest.contains(name)),
        "{rest}"
    );
}

/// What `tests/gpu/workloads/workload.cu` did.
#[test]
fn a_real_graph_run_and_a_real_failed_allocation_read_as_their_programs_made_them() {
    let rig = Rig::new(ORIN);
    let graphs = rig.report(asset("data/fixtures/graphs.mcap"));
    assert_eq!(json!([graphs["graphs"][0]["count"], graphs["kernels"]]), json!([1000, []]));
    assert!(graphs["programs"][0]["gpu_busy_percent"].as_f64().unwrap() > 90.0);

    let text = output_of(rig.laptop(&["report"]).arg(asset("data/fixtures/memory.mcap")));
    for line in
        ["An allocation of 1.00 TiB failed in workload", "holding 376 MiB", "120 MiB at the end, 376 MiB at its peak"]
    {
        assert!(text.contains(line), "{text}");
    }
}

/// PyTorch met a full GPU, freed its cache, and succeeded.
#[test]
fn a_real_failed_allocation_says_what_was_held_before_the_cache_was_freed() {
    let (rig, file) = (Rig::new(ORIN), asset("data/fixtures/retry.mcap"));
    let report = rig.report(&file);
    // PyTorch rounds the size of its one tensor up to 2 MiB when it asks CUDA.
    let held_bytes = 46_455_799_808_u64.next_multiple_of(2 << 20);
    assert_eq!(report["findings"][0]["figures"]["held_bytes"], held_bytes as f64);
    let text = output_of(rig.laptop(&["report", "--evidence"]).arg(&file));
    assert!(text.contains("43.3 GiB") && !text.contains(": 0 B"), "{text}");
}

/// It ran 150 products outside two sessions of torch.profiler, and 200 sums within them.
#[test]
fn a_real_program_under_torch_profiler_has_its_other_kernels_and_two_spans_that_were_not_traced() {
    let report = Rig::new(ORIN).report(asset("data/fixtures/profiled.mcap"));
    let count_of = |word: &str| {
        let rows = report["kernels"].as_array().unwrap().iter();
        rows.filter(|row| row["name"].as_str().unwrap().contains(word)).map(|row| &row["count"]).collect::<Vec<_>>()
    };
    assert_eq!(json!([count_of("MulFunctor"), count_of("_add")]), json!([[150], []]));
    assert_eq!(report["untraced"][0]["spans"].as_array().unwrap().len(), 2);
    assert_eq!(report["programs"][0]["cuda_memory"]["failed"], 6);
}

#[test]
fn pytorchs_floor_of_local_memory_gives_no_stack_advice_and_jaxs_measured_kernels_do() {
    let rig = Rig::new(ORIN);
    let stack_of = |file: &str| {
        let report = rig.report(asset(file));
        let is_hinted = report["findings"].as_array().unwrap().iter().any(|it| it["kind"] == "stack_reservation");
        let stack = &report["programs"][0]["stacks"][0];
        json!([stack["limit_bytes"], stack["most_local_bytes"], stack["advised_limit_bytes"], is_hinted])
    };
    assert_eq!(stack_of("data/fixtures/counters.mcap"), json!([1024, null, null, false]));
    assert_eq!(stack_of("data/fixtures/stall.mcap"), json!([1024, null, null, false]));
    assert_eq!(stack_of("data/fixtures/jax.mcap"), json!([1024, 0, 128, true]));
}

/// What `tests/gpu/workloads/loads.py` did, in this order.
#[test]
fn real_counters_tell_a_tensor_product_a_plain_one_and_one_spinning_block_apart() {
    let (rig, file) = (Rig::new(ORIN), asset("data/fixtures/counters.mcap"));
    let report = rig.report(&file);
    let are_high = |word: &str| {
        let mut kernels = report["kernels"].as_array().unwrap().iter();
        let means = &kernels.find(|it| it["name"].as_str().unwrap().contains(word)).unwrap()["counters"]["means"];
        ["counter.sm_active", "counter.tensor_active"].map(|name| means[name].as_f64().unwrap() > 50.0)
    };
    assert_eq!(["nvjet", "gemm", "spin"].map(are_high), [[true, true], [true, false], [false, false]]);
    assert!(output_of(rig.laptop(&["report"]).arg(&file)).contains("Tensor cores"));
}

#[test]
fn the_golden_key_gives_the_golden_ticket() {
    let rig = Rig::new(ORIN);
    std::fs::create_dir(rig.path("state")).unwrap();
    std::fs::copy(asset("data/golden/1/identity"), rig.path("state/identity")).unwrap();
    let boards: Value = serde_json::from_slice(&std::fs::read(asset("data/golden/1/boards.json")).unwrap()).unwrap();
    let golden: Ticket = boards["boards"]["orin-01"]["ticket"].as_str().unwrap().parse().unwrap();
    let served: Ticket = rig.serve().1.parse().unwrap();
    assert_eq!((served.fingerprint, served.secret), (golden.fingerprint, golden.secret));
}

#[test]
fn the_demo_is_small_whole_and_names_no_host_or_path() {
    let file = asset("../gui/assets/demo.mcap");
    assert!(file.metadata().unwrap().len() < 2_000_000);
    let report = Rig::new(ORIN).report(&file);
    assert_eq!(
        json!([report["complete"], report["lost"]["kernels"], report["board"]["name"]]),
        json!([true, 0, "robot"])
    );
    let of_each =
        |list: &str, key: &str| Vec::from_iter(report[list].as_array().unwrap().iter().map(|row| row[key].clone()));
    assert_eq!(
        json!([of_each("frames", "range"), of_each("frames", "dropped"), of_each("findings", "kind")]),
        json!([["front camera", "rear camera"], [6, 0], ["gpu_contention", "slow_frame"]])
    );
    assert!(report["energy_j"].is_number() && report["metrics"]["temperature.gpu"].is_object());
    assert!(
        report["kernels"].as_array().unwrap().iter().all(|kernel| !kernel["name"].as_str().unwrap().starts_with("_Z"))
    );

    let (mut reader, mut decoder) = (Reader::new(std::fs::File::open(file).unwrap()).unwrap(), Decoder::default());
    while let Some(frame) = reader.next_frame().unwrap() {
        let text = match decoder.decode(&frame).unwrap().message {
            Message::Activity(batch) => batch.names.concat(),
            // A gap names a file that any board has.
            Message::Readings(batch) => format!("{:?}", batch.metrics),
            Message::Board(board) if !board.boot_id.is_empty() => panic!("it has a boot id"),
            // A library's Python file keeps its package's folders, and no others.
            Message::CpuSamples(samples) => {
                let is_bare = |file: &str| !file.starts_with('/') && !file.contains("-packages");
                assert!(samples.functions.iter().all(|function| is_bare(&function.file)), "{:?}", samples.functions);
                continue;
            }
            other => format!("{other:?}"),
        };
        assert!(!text.contains('/'), "{text}");
    }
}
