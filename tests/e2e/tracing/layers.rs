//! The labels that the probe gives launches and the nodes of graphs.

use tegralens_model::analysis::{Analysis, Evidence};
use tegralens_model::store::Category;

use super::*;

const CAPTURE: [&str; 11] = [
    "push warm-up",
    "capture",
    "push stem",
    "kernel conv 2 100",
    "pop",
    "push head",
    "kernel conv 1 500",
    "pop",
    "kernel copy_out 1 50",
    "instantiate",
    "pop",
];

#[test]
fn run_gives_layers_with_no_flag_eagerly_and_in_a_graph_with_each_cupti_that_has_node_ids() {
    let rig = rig_with_program();
    let eager = ["start frame 7", "push scale", "kernel resize 3 1000", "pop", "replay 10", "end", "kernel idle 1 7"];
    for version in ["14", "130001"] {
        let (report, _) = traced(&rig, "", &[("MOCK_CUPTI_VERSION", version)], &[&CAPTURE[..], &eager].concat());
        let expected = json!([
            ["frame #", 1, 10_500, 500],
            ["frame # › head", 10, 5000, 5000],
            ["frame # › scale", 1, 3000, 3000],
            ["frame # › stem", 10, 2000, 2000],
            ["(no layer)", 1, 7, 7],
        ]);
        assert_eq!(columns(&report["layers"], &["path", "count", "gpu_ns", "own_ns"]), expected, "{version}");
        assert_eq!(report["ranges"], json!([]));
    }
}

#[test]
fn a_captured_range_has_its_gpu_time_and_families_and_threads_their_names() {
    let rig = rig_with_program();
    let numbered: Vec<_> = (0..600).map(|index| format!("push img{index}\nkernel small 1 10\npop")).collect();
    let numbered = numbered.join("\n");
    let orders =
        [&["rename decoder"], &CAPTURE[..], &["replay 4", "start job", "end"], &Vec::from_iter(numbered.lines())];
    let (report, _) = traced(&rig, "--trace full", &[], &orders.concat());
    let mut ranges = columns(&report["ranges"], &["name", "count", "gpu_ns"]);
    ranges.as_array_mut().unwrap().retain(|row| row[2] != 0);
    ranges.as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(ranges, json!([["head", 1, 2000], ["img#", 600, 6000], ["stem", 1, 800]]));
    assert_eq!(columns(&report["layers"], &["path", "count"])[0], json!(["img#", 600]));
    let trace = output_of(&mut rig.laptop(&["export", "run.mcap", "--format", "perfetto", "--output", "-"]));
    assert!(trace.contains("Ranges of decoder (") && trace.contains("free ranges of output ("));
}

#[test]
fn ranges_of_two_domains_that_cross_lie_on_two_tracks_in_perfetto() {
    let rig = rig_with_program();
    traced(&rig, "--nvtx", &[], &["push outer", "push inner", "pop", "ranges", "pop"]);
    let trace = output_of(&mut rig.laptop(&["export", "run.mcap", "--format", "perfetto", "--output", "-"]));
    let events = serde_json::from_str::<Value>(&trace).unwrap()["traceEvents"].clone();
    let track = |name: &str| events.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["tid"].clone();
    assert_eq!(track("inner"), track("TensorRT:conv1"));
    assert_ne!(track("wïde"), track("TensorRT:conv1"));
}

#[test]
fn a_graph_that_was_captured_in_the_mode_memory_has_its_layers_after_a_switch() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let mut program = Program::watched(&mut Program::command(&rig, "--trace memory"), &watcher);
    assert!(program.obeys(&CAPTURE) && program.order("replay 5"));
    output_of(&mut rig.agent(&["trace", "kernels"]));
    program.order("replay 200");
    watcher.wait_until(|seen| seen.operations() == 800);
    let analysis = Analysis::of(Evidence::of(&watcher.seen().store));
    let rows = analysis.layers[0].rows.iter().map(|row| (row.path.as_str(), row.count, row.gpu_ns));
    assert_eq!(Vec::from_iter(rows), [("head", 200, 100_000), ("stem", 200, 40_000), ("(no layer)", 200, 10_000)]);
}

#[test]
fn graphs_with_new_names_without_end_leave_the_program_small() {
    let rig = rig_with_program();
    let mut program = Program::spawn(&mut Program::command(&rig, "--trace memory"));
    // Each graph has 100 nodes, so keeping 16 bytes of each would come to 14 MiB.
    let [before_kib, after_kib] = ["endless 1000", "endless 9000"].map(|order| {
        assert!(program.order(order));
        procfs::process::Process::new(program.pid() as i32).unwrap().status().unwrap().vmrss.unwrap()
    });
    assert!(after_kib < before_kib + (8 << 10), "from {before_kib} to {after_kib} KiB");
}

#[test]
fn graphs_with_new_names_without_end_leave_the_store_small() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let mut program = Program::watched(&mut Program::command(&rig, "--trace kernels"), &watcher);
    for round in 1..=3 {
        program.order("endless 100");
        watcher.wait_until(|seen| seen.operations() + seen.store.losses().kernels == round * 10_000);
    }

    let seen = watcher.seen();
    assert_eq!(
        seen.store.activity().totals().iter().filter(|it| it.category == Category::Layer).count(),
        4096 + 512 + 1
    );
    let table = &Analysis::of(Evidence::of(&seen.store)).layers[0];
    assert_eq!((table.rows[0].name.as_str(), table.rows[table.rows.len() - 1].gpu_ns), ("(other layers)", 0));
    assert!(seen.store.remarks()[0].contains("over 4,096 layers"));
}

#[test]
fn layers_reach_a_recording_that_starts_after_the_capture_and_the_black_box_around_a_failure() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "64MiB"]));
    let watcher = Watcher::new(&ticket);
    let mut program = Program::watched(&mut Program::command(&rig, "--trace kernels"), &watcher);
    assert!(program.obeys(&CAPTURE) && program.order("replay 5"));
    watcher.wait_until(|seen| seen.operations() == 20);

    let recorder = rig.record(&ticket, "run.mcap");
    assert!(program.obeys(&["replay 30", &format!("memory 8 {}", 1_u64 << 40)]));
    watcher.wait_until(|seen| seen.operations() == 140);
    recorder.terminate();
    let layers = |report: &Value| columns(&report["layers"], &["name", "gpu_ns"]);
    assert_eq!(layers(&rig.report("run.mcap")), json!([["head", 15_000], ["stem", 6000], ["(no layer)", 1500]]));

    // Whether the black box also has the first five replays depends on how long ago those were.
    tegralens_tests::wait_until(|| {
        output_of(&mut rig.laptop(&["pull", &ticket, "--output", "pulled.mcap", "--force"]));
        let first = &layers(&rig.report("pulled.mcap"))[0];
        first[0] == "head" && first[1].as_u64() >= Some(15_000)
    });
}
