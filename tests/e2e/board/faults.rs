//! What the kernel's log of a troubled board comes to, in a recording and in `status`. The logs are in `data/cases`.

use serde_json::{Value, json};
use tegralens_tests::{Rig, asset};

use super::virtual_time::VirtualRun;
use crate::ORIN;

fn case(name: &str) -> String {
    std::fs::read_to_string(asset(&format!("data/cases/{name}.kmsg"))).unwrap()
}

/// A board on which the processes that the logs name are running.
fn rig() -> Rig {
    let rig = Rig::new(ORIN);
    for (pid, name) in [(2871, "preview"), (1304, "Xorg"), (7310, "detector")] {
        rig.set(
            &format!("proc/{pid}/stat"),
            &rig.get("proc/900/stat").replace("900 (sshd)", &format!("{pid} ({name})")),
        );
    }
    rig.set(
        crate::NVMAP_FILE,
        "CLIENT PROCESS PID SIZE\nuser preview 2871 9000K\nuser Xorg 1304 9000K\ntotal 18000K\n",
    );
    rig
}

/// Records a board that logs each of `logs` 15 s after the one before.
fn report_of(logs: &[&str]) -> Value {
    let rig = rig();
    let (mut run, mut kmsg) = (VirtualRun::new(&rig), rig.get("dev/kmsg"));
    for log in logs {
        run.tick(if kmsg.lines().count() == 1 { 15 } else { 120 });
        kmsg += log;
        rig.set("dev/kmsg", &kmsg);
        run.tick(30);
    }
    run.report()
}

fn rows(list: &Value, keys: &[&str]) -> Value {
    list.as_array().unwrap().iter().map(|row| keys.iter().map(|key| row[key].clone()).collect::<Value>()).collect()
}

fn findings(report: &Value) -> Value {
    rows(&report["findings"], &["kind", "severity", "pid", "name"])
}

#[track_caller]
fn assert_says(finding: &Value, words: &str) {
    assert!(finding.to_string().contains(words), "no \"{words}\" in {finding}");
}

#[test]
fn an_mmu_fault_is_one_finding_of_the_process_whose_channel_failed() {
    let log = case("gpu-mmu-fault");
    let without_names =
        log.replace(" owned by preview", "").replace(" thread name preview,", "").replace(" thread name Xorg,", "");
    let without_list: String = log.split_inclusive('\n').filter(|line| !line.contains("__ga10b__")).collect();
    for log in [&log, &without_names, &without_list] {
        let report = report_of(&[log]);
        assert_eq!(findings(&report), json!([["gpu_fault", "failure", 2871, "preview"]]));
        assert_eq!(rows(&report["events"], &["kind", "pid"]), json!([["gpu_fault", 2871]]));
        assert_says(&report["findings"][0], "touched an address that is not mapped");
    }
    let of_stranger = report_of(&[&without_list.replace("preview", "stranger")]);
    assert_eq!(findings(&of_stranger), json!([["gpu_fault", "failure", null, "stranger"]]));

    let only_list: String = log.split_inclusive('\n').filter(|line| line.contains("__ga10b__")).collect();
    assert_eq!(findings(&report_of(&[&only_list])), json!([]));
}

#[test]
fn a_gpu_that_does_not_start_is_a_fault_with_or_without_its_firmware() {
    let log = case("gpu-boot-failure");
    let (firmware, rest) = log.split_at(log.find('\n').unwrap() + 1);
    for (log, words) in [(&*log, "since its firmware could not be loaded"), (rest, "The GPU did not start.")] {
        let report = report_of(&[log]);
        assert_eq!(findings(&report), json!([["gpu_fault", "failure", null, null]]));
        assert_says(&report["findings"][0], words);

        let rig = rig();
        rig.set("dev/kmsg", log);
        assert_eq!(rows(&rig.status()["events"], &["kind", "count"]), json!([["gpu_fault", 1]]));
    }
    let of_wifi =
        "4,902,14200402,-;iwlwifi 0001:01:00.0: Direct firmware load for iwlwifi-ty.ucode failed with error -2\n";
    assert_eq!(findings(&report_of(&[firmware, of_wifi])), json!([]));
}

#[test]
fn nvrm_lacks_memory_only_with_0x51_and_that_alone_is_no_failure() {
    let reset = report_of(&[&case("nvrm-alloc-not-memory")]);
    assert_eq!(findings(&reset), json!([["gpu_fault", "failure", null, null]]));
    assert_says(&reset["findings"][0], "needs a reset");
    assert_eq!(
        findings(&report_of(&[&case("nvrm-no-memory-healthy")])),
        json!([["allocation_failed", "warning", null, null]])
    );
}

#[test]
fn a_kill_at_a_cgroups_limit_says_so_and_a_later_one_does_not() {
    let later = "3,910,427000000,-;Killed process 1304 (Xorg) total-vm:9641320kB, anon-rss:88152kB\n";
    let report = report_of(&[&case("oom-cgroup-4.9"), later]);
    assert_eq!(
        findings(&report),
        json!([["oom_kill", "failure", 1304, "Xorg"], ["oom_kill", "failure", 7310, "detector"]])
    );
    let is_at_limit = |finding: &Value| finding["summary"].as_str().unwrap().contains("limit of its container");
    assert_eq!([0, 1].map(|index| is_at_limit(&report["findings"][index])), [false, true]);
    assert!(!report["findings"][1].to_string().contains("--rate"));
}
