//! From the kernel's log, the process table and the power mode to a recording's events.

use std::io::Write;

use serde_json::{Value, json};
use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Decoder, Kind};
use tegralens_tests::{Rig, Watcher, output_of, status_of, wait_until};

use crate::ORIN;

pub(crate) fn log(rig: &Rig, sequence: u32, message: &str) {
    let mut kmsg = std::fs::File::options().append(true).open(rig.path("root/dev/kmsg")).unwrap();
    kmsg.write_all(format!("3,{sequence},900,-;{message}\n").as_bytes()).unwrap();
}

#[test]
fn each_kind_of_event_reaches_the_report_and_the_victim_keeps_its_peak() {
    let rig = Rig::new(ORIN);
    log(&rig, 2, "Killed process 55 (earlier) total-vm:1kB");
    let (_agent, ticket) = rig.serve();
    let recorder = rig.record(&ticket, "run.mcap");
    let event = |kind: &str| -> Option<Value> {
        rig.report("run.mcap")["events"].as_array().unwrap().iter().find(|event| event["kind"] == kind).cloned()
    };
    wait_until(|| rig.report("run.mcap")["processes"][0]["pid"] == 4242);

    log(&rig, 3, "nvmap: nvmap_alloc_handle() failed to allocate 4096 bytes");
    log(&rig, 4, "nvgpu: 17000000.gpu gv11b_fb_mmu_fault_info_dump:294 [ERR] [MMU FAULT] mmu engine id: 64");
    log(&rig, 5, "Out of memory: Killed process 4242 (yolo server) total-vm:9000000kB, anon-rss:400000kB");
    wait_until(|| event("oom_kill").is_some());
    std::fs::rename(rig.path("root/proc/4242"), rig.path("gone")).unwrap();
    rig.set(crate::NVMAP_FILE, "CLIENT PROCESS PID SIZE\ntotal 0K\n");
    rig.set("proc/77/stat", &rig.get("proc/900/stat").replace("900 (sshd)", "77 (newcomer)"));
    rig.set("var/lib/nvpmodel/status", "pmode:0002");
    rig.set("sys/class/hwmon/hwmon4/oc3_event_cnt", "9028\n");
    rig.set("sys/class/thermal/cooling_device5/cur_state", "3\n");
    let kinds = [
        "allocation_failed",
        "gpu_fault",
        "process_exit",
        "process_start",
        "power_mode",
        "over_current",
        "thermal_throttle",
    ];
    wait_until(|| kinds.into_iter().all(|kind| event(kind).is_some()));
    assert!(recorder.terminate().success());

    let said = |kind, key: &str| event(kind).unwrap()[key].clone();
    assert_eq!(
        said("oom_kill", "summary"),
        "Out of memory: yolo server (4242) was killed, holding 97.7 MiB of GPU memory and 410 MiB of CPU memory"
    );
    assert_eq!(
        json!([
            said("process_start", "name"),
            said("power_mode", "detail"),
            said("over_current", "detail"),
            said("thermal_throttle", "detail")
        ]),
        json!(["newcomer", "from MAXN to MODE_30W", "OC3", "devfreq-17000000.gpu"])
    );
    let report = rig.report("run.mcap");
    let victim = &report["processes"][0];
    assert_eq!(
        json!([victim["exited"], victim["peak_gpu_bytes"], victim["container"]]),
        json!([true, 102_400_000, "vision"])
    );
    assert_eq!(
        json!([report["metrics"]["over_current.count"]["max"], report["board"]["power_mode"]]),
        json!([28.0, "MODE_30W"])
    );
    assert_eq!(report["containers"][0]["peak_cpu_bytes"], 450_000 * 1024);
    assert!(output_of(&mut rig.laptop(&["report", "run.mcap"])).contains("yolo server in vision, exited"));

    // What happened before the agent started is in its status, and in no recording.
    assert_eq!(status_of(&mut rig.agent_without_root(&[]))["events"][0]["name"], "earlier");
    let (mut reader, mut decoder) =
        (Reader::new(std::fs::File::open(rig.path("run.mcap")).unwrap()).unwrap(), Decoder::default());
    while let Some(frame) = reader.next_frame().unwrap() {
        let text = format!("{:?}", decoder.decode(&frame).unwrap());
        assert!(["earlier", "hunter2", "swordfish"].iter().all(|word| !text.contains(word)), "{text}");
    }
}

#[test]
fn a_failure_is_followed_at_once_by_a_process_table() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let tables =
        |seen: &tegralens_tests::Seen| seen.frames.iter().filter(|(frame, _)| frame.kind() == Kind::PROCESSES).count();
    watcher.wait_until(|seen| tables(seen) >= 2);

    // At their own pace, no two tables are closer than this.
    const LEAST_USUAL_PAUSE_NS: u64 = 900_000_000;
    let mut sequence = 1;
    wait_until(|| {
        sequence += 1;
        log(&rig, sequence, "Killed process 1 (victim) total-vm:1kB");
        let seen = watcher.seen();
        let times =
            seen.frames.iter().filter(|(frame, _)| frame.kind() == Kind::PROCESSES).map(|(frame, _)| frame.time_ns());
        times.skip(1).collect::<Vec<_>>().windows(3).any(|three| three[2] - three[0] < LEAST_USUAL_PAUSE_NS)
    });
}
