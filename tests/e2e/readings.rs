//! From a board's files to `status` and `report`.

use std::process::Command;

use serde_json::{Value, json};
use tegralens_tests::{Rig, Watcher, output_of, wait_until};

use crate::{GPU_LOAD_FILE, NVMAP_FILE, ORIN};

fn status(command: &mut Command) -> Value {
    serde_json::from_str(&output_of(command.args(["status", "--json"]))).unwrap()
}

#[test]
fn changes_of_gpu_load_and_nvmap_reach_the_report_of_a_recording() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let recorder = rig.record(&ticket, "run.mcap");
    wait_until(|| rig.report("run.mcap")["metrics"]["gpu.memory"].is_object());

    rig.set(GPU_LOAD_FILE, "904\n");
    rig.set(
        NVMAP_FILE,
        "CLIENT                        PROCESS      PID        SIZE\n\
         user                      yolo server     4242    1500000K\n\
         user                   nvargus-daemon      777      65536K\n\
         total                                             1565536K\n",
    );
    wait_until(|| rig.report("run.mcap")["processes"][1]["pid"] == 777);
    assert!(recorder.terminate().success());

    let report = rig.report("run.mcap");
    let range = |name: &str| ["min", "max"].map(|key| report["metrics"][name][key].as_f64().unwrap());
    assert_eq!(range("gpu.load"), [12.5, 90.4]);
    assert_eq!(range("gpu.memory"), [100_000.0 * 1024.0, 1_565_536.0 * 1024.0]);
    assert_eq!(range("gpu.clock"), [918e6; 2]);
    assert_eq!(report["metrics"]["gpu.load"]["unit"], "percent");
    let holders = [0, 1].map(|row| ["name", "pid", "gpu_bytes"].map(|key| report["processes"][row][key].clone()));
    assert_eq!(json!(holders), json!([["yolo server", 4242, 1_536_000_000], ["nvargus-daemon", 777, 64 << 20]]));
    assert_eq!(report["complete"], true);
    assert!(report["lost"].as_object().unwrap().values().all(|count| count == 0));
    assert!(output_of(&mut rig.laptop(&["report", "run.mcap"])).contains("90.4%"));
}

#[test]
fn a_recording_holds_nothing_from_before_it_was_started() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| seen.value("gpu.load") == Some(12.5));
    rig.set(GPU_LOAD_FILE, "500\n");
    watcher.wait_until(|seen| seen.value("gpu.load") == Some(50.0));

    output_of(&mut rig.laptop(&["record", &ticket, "--output", "late.mcap", "--duration", "2s"]));
    assert_eq!(rig.report("late.mcap")["metrics"]["gpu.load"]["min"], 50.0);
}

#[test]
fn status_needs_no_agent() {
    let rig = Rig::new(ORIN);
    let page = procfs::page_size();
    let expected = json!({
        "board": {"name": "orin-01", "model": "NVIDIA Jetson AGX Orin Developer Kit", "l4t": "36.4.3", "jetpack": "6.2", "power_mode": "MAXN"},
        "metrics": {
            "memory.total": 32_768e6, "memory.used": 7168e6, "memory.available": 25_600e6, "swap.total": 16_384e6, "swap.used": 1_024e3,
            "gpu.load": 12.5, "gpu.clock": 918e6, "gpu.memory": 102.4e6, "cpu.0.clock": 2201.6e6, "cpu.1.clock": 729.6e6, "process.count": 2.0,
        },
        "unavailable": {},
        "processes": [
            {"pid": 4242, "name": "yolo server", "gpu_bytes": 102_400_000, "cpu_bytes": 150_000 * page},
            {"pid": 900, "name": "sshd", "gpu_bytes": 0, "cpu_bytes": 2000 * page},
        ],
    });
    assert_eq!(status(&mut rig.agent(&[])), expected);
}

#[test]
fn status_asks_the_running_agent_and_reads_this_machine_without_one() {
    let rig = Rig::new(ORIN);
    let own = status(&mut rig.agent_without_root(&[]));
    assert!(own["processes"].as_array().unwrap().iter().any(|process| process["pid"] == std::process::id()));
    assert!(own["metrics"]["cpu.load"].is_number());

    let _agent = rig.serve();
    wait_until(|| status(&mut rig.agent_without_root(&[]))["board"]["name"] == "orin-01");
}

#[test]
fn thor_takes_load_and_memory_from_nvml_and_orin_does_not() {
    for (board, load, clock, bytes) in [("agx-thor-r38", 63.0, 1575e6, 3_u64 << 30), (ORIN, 12.5, 918e6, 102_400_000)] {
        let rig = Rig::new(board);
        rig.compile("nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
        let status = status(&mut rig.agent(&[]));
        let found =
            json!([status["metrics"]["gpu.load"], status["metrics"]["gpu.clock"], status["processes"][0]["gpu_bytes"]]);
        assert_eq!(found, json!([load, clock, bytes]));
    }
}

#[test]
fn a_garbled_missing_or_hung_file_is_a_gap_with_its_reason_and_comes_back() {
    let rig = Rig::new(ORIN);
    let table = rig.path("root").join(NVMAP_FILE);
    let meminfo = rig.path("root/proc/meminfo");
    rig.set(GPU_LOAD_FILE, "1001\n");
    std::fs::remove_file(&table).unwrap();
    std::fs::remove_file(&meminfo).unwrap();
    output_of(Command::new("mkfifo").arg(&meminfo));

    let status = status(&mut rig.agent(&[]));
    for (metric, reason) in
        [("gpu.load", "a number from 0 to 1000"), ("gpu.memory", "mount debugfs"), ("memory.used", "hangs")]
    {
        assert!(status["unavailable"][metric].as_str().unwrap().contains(reason), "{status}");
        assert!(status["metrics"].get(metric).is_none());
    }
    assert_eq!((&status["metrics"]["gpu.clock"], &status["processes"][0]["gpu_bytes"]), (&json!(918e6), &Value::Null));

    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| seen.store.series("gpu.load").is_some_and(|series| series.gap.is_some()));
    rig.set(GPU_LOAD_FILE, "7\n");
    watcher.wait_until(|seen| seen.value("gpu.load") == Some(0.7));
}

#[test]
fn a_process_name_cannot_steer_the_terminal() {
    let rig = Rig::new(ORIN);
    let stat = std::fs::read_to_string(rig.path("root/proc/900/stat")).unwrap();
    rig.set("proc/900/stat", &stat.replace("sshd", "a\x1b[2J\nb"));
    assert!(output_of(&mut rig.agent(&["status"])).contains(r"a\u{1b}[2J\nb"));

    let (_agent, ticket) = rig.serve();
    let _recorder = rig.record(&ticket, "run.mcap");
    wait_until(|| rig.report("run.mcap")["processes"][1]["name"] == "a\x1b[2J\nb");
    assert!(output_of(&mut rig.laptop(&["report", "run.mcap"])).contains(r"a\u{1b}[2J\nb"));
}
