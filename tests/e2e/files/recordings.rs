//! Recorders that are killed, sleep or run out of disk, and files that are damaged.

use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use tegralens_protocol::Frame;
use tegralens_tests::{Rig, Running, Watcher, asset, error_of, frames_of, wait_until};

use crate::{GPU_LOAD_FILE, ORIN};

#[test]
fn recorders_killed_at_random_moments_leave_all_but_their_last_chunk() {
    let (rig, mut random) = (Rig::new(ORIN), fastrand::Rng::with_seed(6));
    let (_agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--rate", "100"]));
    let recorders: Vec<_> =
        (0..8).map(|index| format!("{index}.mcap")).map(|name| (rig.record(&ticket, &name), name)).collect();
    let newest_ns = |name: &str| frames_of(&rig.path(name)).iter().map(Frame::time_ns).max().unwrap();
    for (recorder, name) in recorders {
        // A chunk holds a second. A busy machine makes some longer, and the benchmark has the worst case.
        let mut kept_ns = newest_ns(&name);
        wait_until(|| {
            let earlier_ns = std::mem::replace(&mut kept_ns, newest_ns(&name));
            (1..1_100_000_000).contains(&(kept_ns - earlier_ns))
        });
        std::thread::sleep(Duration::from_millis(random.u64(..700)));
        drop(recorder);
        let report = rig.report(&name);
        assert_eq!(json!([report["complete"], report["lost"]["readings"]]), json!([false, 0]));
        assert!(newest_ns(&name) >= kept_ns);
    }
}

#[test]
fn a_recorder_syncs_and_after_a_sleep_fills_the_gap() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    rig.compile("syncs.c", "syncs.so", &["-shared", "-fPIC"]);
    let mut record = rig.laptop(&["record", &ticket, "--output", "run.mcap"]);
    let recorder = Running(record.env("LD_PRELOAD", rig.path("syncs.so")).stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| std::fs::read_to_string(rig.path("syncs")).is_ok_and(|synced| synced.contains("run.mcap")));
    recorder.signal(Signal::STOP);
    let watcher = Watcher::new(&ticket);
    for (permille, percent) in [("999\n", 99.9), ("1\n", 0.1)] {
        rig.set(GPU_LOAD_FILE, permille);
        watcher.wait_until(|seen| seen.value("gpu.load") == Some(percent));
        // Together, longer than the agent waits for a viewer.
        std::thread::sleep(Duration::from_secs(4));
    }
    recorder.signal(Signal::CONT);
    wait_until(|| rig.report("run.mcap")["metrics"]["gpu.load"]["min"] == 0.1);
    assert!(recorder.terminate().success());
    let report = rig.report("run.mcap");
    assert_eq!(
        json!([report["metrics"]["gpu.load"]["max"], report["lost"]["readings"], report["complete"]]),
        json!([99.9, 0, true])
    );
}

#[test]
fn a_disk_that_takes_no_more_stops_the_recording_with_a_message_and_a_file_that_opens() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--rate", "100"]));
    let (laptop, mut limited) = (rig.laptop(&[]), Command::new("sh"));
    limited.current_dir(rig.path("")).env("TEGRALENS_CONFIG_DIR", rig.path("config"));
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 64; exec "$@""#, "sh"]).arg(laptop.get_program());
    let output = limited.args(["record", &ticket, "--output", "run.mcap"]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && said.contains("cannot write run.mcap") && said.contains("make room"),
        "{said}"
    );
    let report = rig.report("run.mcap");
    assert!(report["complete"] == false && report["metrics"]["gpu.load"]["count"].as_u64() > Some(0));
}

#[test]
fn a_damaged_recording_keeps_what_lies_before_and_after_and_counts_the_rest() {
    let (rig, file) = (Rig::new(ORIN), asset("data/fixtures/resnet50.mcap"));
    let (whole, bytes) = (rig.report(&file), std::fs::read(&file).unwrap());
    let all_operations = |report: &serde_json::Value| {
        let rows = ["kernels", "transfers", "ranges"].into_iter().flat_map(|list| report[list].as_array().unwrap());
        rows.map(|row| row["count"].as_u64().unwrap()).sum::<u64>()
    };
    let damaged = |change: &dyn Fn(&mut Vec<u8>)| {
        let mut bytes = bytes.clone();
        change(&mut bytes);
        std::fs::write(rig.path("damaged.mcap"), bytes).unwrap();
        let report = rig.report("damaged.mcap");
        assert!(report["complete"] == false && report["warnings"][0].is_string());
        report
    };
    for report in [damaged(&|bytes| bytes[300_000] ^= 4), damaged(&|bytes| bytes[299_008..303_104].fill(0))] {
        assert_eq!(report["duration_s"], whole["duration_s"]);
        let lost = report["lost"]["kernels"].as_u64().unwrap();
        assert!(lost > 0 && all_operations(&report) + lost == all_operations(&whole));
    }
    for report in
        [damaged(&|bytes| bytes[3] ^= 1), damaged(&|bytes| bytes[40] ^= 1), damaged(&|bytes| bytes.extend([0; 9999]))]
    {
        assert_eq!((&report["metrics"], &report["kernels"]), (&whole["metrics"], &whole["kernels"]));
    }
    assert!(all_operations(&damaged(&|bytes| bytes[..4096].fill(0))) > all_operations(&whole) / 2);
}

#[test]
fn no_command_replaces_a_file_unless_forced() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    std::fs::write(rig.path("mine"), "precious").unwrap();
    std::fs::copy(asset("data/golden/1/recording.mcap"), rig.path("run.mcap")).unwrap();
    let commands = [
        rig.laptop(&["pull", &ticket, "--output", "mine"]),
        rig.laptop(&["export", "run.mcap", "--format", "csv", "--output", "mine"]),
        rig.laptop(&["demo", "--screenshot", "mine"]),
        rig.agent(&["run", "--trace", "off", "--output", "mine", "--", "true"]),
        rig.agent(&["capture-board", "mine"]),
    ];
    for mut command in commands {
        let output = command.output().unwrap();
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("mine exists"),
            "{command:?}"
        );
    }
    assert_eq!(std::fs::read(rig.path("mine")).unwrap(), b"precious");
    let onto_itself =
        error_of(&mut rig.laptop(&["export", "run.mcap", "--format", "csv", "-o", "./run.mcap", "--force"]));
    assert!(onto_itself.contains("would replace the file that is read"));
}
