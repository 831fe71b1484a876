//! GPU time by process, from a simulated nvgpu and from a mock NVML.

use serde_json::Value;
use tegralens_tests::{Rig, Running, Watcher, output_of, wait_until};

use crate::{GPU_LOAD_FILE, ORIN};

/// An Orin at 80% load, whose GPU two processes share as 3 to 1.
fn orin() -> Rig {
    let rig = Rig::new(ORIN);
    rig.compile("nvgpu.c", "nvgpu.so", &["-shared", "-fPIC", "-ldl"]);
    ["dev/nvhost-ctxsw-gpu", "dev/nvhost-ctrl-gpu"].iter().for_each(|device| rig.set(device, ""));
    rig.set(GPU_LOAD_FILE, "800\n");
    rig
}

fn serve(rig: &Rig, flags: &[&str], variables: &[&str]) -> (Running, String) {
    let mut serve = rig.agent(&["serve", "--listen", "127.0.0.1:0", "--prometheus", "127.0.0.1:0"]);
    rig.start(serve.args(flags).env("LD_PRELOAD", rig.path("nvgpu.so")).envs(variables.iter().map(|name| (name, "1"))))
}

fn agents_status(rig: &Rig) -> Value {
    tegralens_tests::status_of(&mut rig.agent_without_root(&[]))
}

/// The status once it rests on five seconds, of which the first is left out, since the trace began within it.
fn settled_status(rig: &Rig, ticket: &str) -> Value {
    Watcher::new(ticket).wait_until(|seen| seen.store.processes().gpu_shares.load.count() >= 6);
    agents_status(rig)
}

fn percent_of(status: &Value, pid: u32) -> Option<f64> {
    status["processes"].as_array().unwrap().iter().find(|row| row["pid"] == pid).unwrap()["gpu_percent"].as_f64()
}

#[track_caller]
fn assert_near(found: Option<f64>, expected: f64) {
    assert!((found.unwrap() - expected).abs() < 0.3, "{found:?} is not {expected}");
}

#[test]
fn the_shares_of_the_context_switches_add_up_to_the_load_in_each_output() {
    let rig = orin();
    let (_agent, ticket) = serve(&rig, &["--gpu-time"], &[]);
    let recorder = rig.record(&ticket, "run.mcap");
    let status = settled_status(&rig, &ticket);
    // The idle fifth is taken from the longer turns.
    assert_near(percent_of(&status, 4242), 55.0);
    assert_near(percent_of(&status, 900), 25.0);
    assert_near(status["gpu_time"]["unattributed_percent"].as_f64(), 0.0);
    assert_near(status["containers"].as_array().unwrap().iter().map(|row| row["gpu_percent"].as_f64()).sum(), 55.0);
    assert_eq!(
        (&status["gpu_time"]["source"], &status["metrics"]["gpu.switches_lost"]),
        (&"context_switches".into(), &0.0.into())
    );
    assert!(output_of(&mut rig.agent_without_root(&["status"])).contains("of its load of 80% is unattributed"));
    let row = status["processes"].as_array().unwrap().iter().find(|row| row["pid"] == 4242).unwrap();
    let series = format!("process_gpu_load_ratio{{name={},container={}}}", row["name"], row["container"]);
    assert_near(rig.scrape(&series).map(|ratio| 100.0 * ratio), 55.0);
    assert_eq!(rig.scrape("gpu_switches_lost_records_total"), Some(0.0));
    assert!(rig.scrape("gpu_unattributed_ratio").is_some_and(|ratio| ratio < 0.01));

    recorder.terminate();
    let report = rig.report("run.mcap");
    let shares = report["processes"].as_array().unwrap().iter().map(|row| row["gpu_percent"].as_f64().unwrap());
    assert_near(report["gpu_time"]["unattributed_percent"].as_f64().map(|rest| rest + shares.sum::<f64>()), 80.0);
    assert!(percent_of(&report, 4242) > Some(40.0), "{report}");
}

#[test]
fn lost_and_garbled_records_are_counted_and_their_time_is_unattributed() {
    let rig = orin();
    rig.set(GPU_LOAD_FILE, "1000\n");
    let (_agent, ticket) = serve(&rig, &["--gpu-time"], &["MOCK_NVGPU_FAULTS"]);
    let status = settled_status(&rig, &ticket);
    let [first, second] = [4242, 900].map(|pid| percent_of(&status, pid).unwrap());
    assert!((60.0..75.0).contains(&first) && (18.0..25.0).contains(&second), "{status}");
    assert_near(status["gpu_time"]["unattributed_percent"].as_f64(), 100.0 - first - second);
    assert!(status["metrics"]["gpu.switches_lost"].as_f64() > Some(100.0));
}

#[test]
fn the_trace_is_off_until_a_viewer_asks_and_ends_by_itself() {
    let rig = orin();
    let (_agent, ticket) = serve(&rig, &[], &[]);
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| !seen.store.processes().is_empty());
    assert!(percent_of(&agents_status(&rig), 4242).is_none() && !rig.path("trace.state").exists());
    assert!(output_of(&mut rig.agent(&["doctor"])).contains("GPU time by process    off"));

    let ask = |length| output_of(rig.laptop(&["trace", "--gpu-time", length]).env("TEGRALENS_TICKET", &ticket));
    assert!(ask("2h").contains("3600 s"));
    watcher.wait_until(|seen| seen.store.processes().gpu_shares.source.is_some());
    ask("1s");
    wait_until(|| std::fs::read_to_string(rig.path("trace.state")).unwrap() == "off");
    wait_until(|| percent_of(&agents_status(&rig), 4242).is_none());
}

#[test]
fn a_trace_that_another_program_reads_is_a_gap_with_its_reason() {
    let rig = orin();
    let _agent = serve(&rig, &["--gpu-time"], &["MOCK_NVGPU_BUSY"]);
    wait_until(|| agents_status(&rig)["unavailable"]["gpu.unattributed"].to_string().contains("Nsight Systems"));
    assert!(percent_of(&agents_status(&rig), 4242).is_none());
}

#[test]
fn nvml_gives_shares_only_once_it_has_named_a_process() {
    for (flag, expected) in [("-DSHARES=1", Some(42.0)), ("-DSHARES=0", None)] {
        let rig = Rig::new("agx-thor-r38");
        rig.compile("nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC", flag]);
        let (_agent, ticket) = rig.serve();
        Watcher::new(&ticket).wait_until(|seen| seen.store.series("agent.cpu").is_some_and(|it| it.count() >= 4));
        wait_until(|| expected.is_none() || agents_status(&rig)["gpu_time"].is_object());
        let status = agents_status(&rig);
        assert_eq!(percent_of(&status, 4242), expected);
        assert_eq!(status["gpu_time"]["unattributed_percent"].as_f64(), expected.map(|_| 21.0));
    }
}
