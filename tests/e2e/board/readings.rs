//! From a board's files to `status` and `report`.

use serde_json::json;
use tegralens_tests::{Rig, Watcher, output_of, status_of, wait_until};

use crate::{GPU_LOAD_FILE, NVMAP_FILE, ORIN};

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
    wait_until(|| rig.report("run.mcap")["metrics"]["gpu.memory"]["max"] != 102_400_000.0);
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

    let recorder = rig.record(&ticket, "late.mcap");
    wait_until(|| rig.report("late.mcap")["metrics"]["gpu.load"].is_object());
    assert!(recorder.terminate().success());
    assert_eq!(rig.report("late.mcap")["metrics"]["gpu.load"]["min"], 50.0);
}

#[test]
fn status_asks_the_running_agent_and_reads_this_machine_without_one() {
    let rig = Rig::new(ORIN);
    let own = status_of(&mut rig.agent_without_root(&[]));
    assert!(own["processes"].as_array().unwrap().iter().any(|process| process["pid"] == std::process::id()));
    assert!(own["metrics"]["cpu.load"].is_number());

    let _agent = rig.serve();
    wait_until(|| status_of(&mut rig.agent_without_root(&[]))["board"]["name"] == "orin-01");
}

#[test]
fn cheap_signals_go_at_the_rate_and_costly_ones_keep_their_pace() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--rate", "200"]));
    let watcher = Watcher::new(&ticket);
    let count = |seen: &tegralens_tests::Seen, name| seen.store.series(name).map_or(0, |series| series.count()) as f64;
    watcher.wait_until(|seen| count(seen, "gpu.load") >= 600.0 && seen.value("agent.cpu").is_some());

    let seen = watcher.seen();
    for (name, most_hz) in
        [("memory.ledger.gpu", 10.0), ("power.total", 5.2), ("temperature.cpu", 1.1), ("gpu.holders", 1.1)]
    {
        assert!((1.0..=most_hz * seen.store.duration_s() + 2.0).contains(&count(&seen, name)), "{name}");
    }
    assert!(count(&seen, "memory.used") > count(&seen, "memory.ledger.gpu"));
    assert!(seen.value("agent.memory") > Some(1e6));
}

#[test]
fn the_samples_that_a_stall_costs_are_counted() {
    let rig = Rig::new(ORIN);
    let (agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| seen.value("agent.late_samples").is_some());
    let late = |seen: &tegralens_tests::Seen| {
        let series = seen.store.series("agent.late_samples").unwrap();
        series.min_mean_max().unwrap()[1] * series.count() as f64
    };
    let before = late(&watcher.seen());
    agent.signal(rustix::process::Signal::STOP);
    let process = procfs::process::Process::new(agent.0.id() as i32).unwrap();
    wait_until(|| process.tasks().unwrap().flatten().all(|task| task.stat().is_ok_and(|stat| stat.state == 'T')));
    std::thread::sleep(std::time::Duration::from_millis(1500));
    agent.signal(rustix::process::Signal::CONT);
    watcher.wait_until(|seen| late(seen) >= before + 10.0);
}

#[test]
fn no_text_from_a_board_can_steer_the_terminal() {
    let rig = Rig::new(ORIN);
    let stat = rig.get("proc/900/stat");
    rig.set("proc/900/stat", &stat.replace("sshd", "a\x1b[2J\nb"));
    rig.set("proc/4242/cmdline", "run\0\x1b[2J\0__node:=\x1b[2J");
    rig.set("etc/passwd", "\x1b[2J:x:1000");
    rig.set(&format!("var/lib/docker/containers/c0ffee{:058}/config.v2.json", 0), r#"{"Name": "\u001b[2J"}"#);
    rig.set("dev/kmsg", "3,1,1,-;Killed process 7 (\x1b[2J) total-vm:1kB\n");
    for label in ["sys/class/hwmon/hwmon2/in2_label", "sys/class/thermal/thermal_zone0/type", "proc/device-tree/model"]
    {
        rig.set(label, "\x1b[2J");
    }
    let screens = ["status", "doctor"].map(|command| output_of(&mut rig.agent(&[command]))).concat();
    assert!(screens.contains(r"a\u{1b}[2J\nb") && !screens.contains('\x1b'), "{screens}");

    let (_agent, ticket) = rig.serve();
    let _recorder = rig.record(&ticket, "run.mcap");
    wait_until(|| rig.report("run.mcap")["processes"][2]["name"] == "a\x1b[2J\nb");
    let report = output_of(&mut rig.laptop(&["report", "run.mcap"]));
    assert!(report.contains(r"a\u{1b}[2J\nb") && !report.contains('\x1b'), "{report}");
}
