//! `tegralens watch` as a process, beside a real agent.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;
use tegralens_tests::{BusyOrin, Pty, Rig, Running, error_of, output_of, wait_until};

use crate::ORIN;

fn log_kill(rig: &Rig, number: u32, name: &str) {
    let mut log = std::fs::File::options().append(true).open(rig.path("root/dev/kmsg")).unwrap();
    let line =
        format!("3,{number},900,-;Out of memory: Killed process 7{number} ({name}) total-vm:9kB, anon-rss:8kB\n");
    log.write_all(line.as_bytes()).unwrap();
}

fn watch(rig: &Rig, directory: &str) -> Running {
    let log = std::fs::File::create(rig.path("watch.log")).unwrap();
    let watcher =
        Running(rig.laptop(&["watch", "--output", directory, "--exec", "cat >>alerts"]).stderr(log).spawn().unwrap());
    wait_until(|| std::fs::read_to_string(rig.path("watch.log")).unwrap().contains("Watching orin-01"));
    watcher
}

/// Waits for so many alerts, and returns all.
fn alerts(rig: &Rig, count: usize) -> Vec<Value> {
    let read = || std::fs::read_to_string(rig.path("alerts")).unwrap_or_default();
    wait_until(|| read().matches('\n').count() >= count);
    read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn an_incident_on_the_board_is_told_listed_fetched_and_counted() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) =
        rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--prometheus", "127.0.0.1:0"]));
    let pull = || rig.laptop(&["pull", &ticket, "--incidents", "--output", "fetched"]).output().unwrap();
    assert!(String::from_utf8(pull().stderr).unwrap().contains("no incidents, and no watcher"));
    assert_eq!(rig.scrape("watch_up"), None);

    let _watcher = watch(&rig, "state/incidents");
    assert!(error_of(&mut rig.laptop(&["watch", "--output", "state/incidents"])).contains("another watcher uses it"));
    log_kill(&rig, 2, "$(>owned) <!all>");
    let alert = alerts(&rig, 1).remove(0);
    assert_eq!(
        [&alert["kind"], &alert["status"], &alert["board"], &alert["name"]],
        ["oom_kill", "open", "orin-01", "$(>owned) <!all>"]
    );
    assert!(alert["text"].as_str().unwrap().contains("Linux killed $(›owned) ‹!all›") && !rig.path("owned").exists());
    assert_eq!(rig.report(alert["recording"].as_str().unwrap())["findings"][0]["kind"], "oom_kill");
    assert!(std::fs::read_to_string(alert["page"].as_str().unwrap()).unwrap().contains("$(&gt;owned) &lt;!all&gt;"));
    wait_until(|| rig.scrape("incidents_total") == Some(1.0));

    // A link among the incidents is not followed.
    std::os::unix::fs::symlink("../identity", rig.path("state/incidents/000009-x-y.html")).unwrap();
    let name = alert["incident"].as_str().unwrap();
    assert!(String::from_utf8(pull().stdout).unwrap().starts_with(name));
    assert_eq!(rig.path("fetched").read_dir().unwrap().count(), 3);
    let recording = |directory: &str| std::fs::read(rig.path(&format!("{directory}/{name}.mcap"))).unwrap();
    assert_eq!(recording("fetched"), recording("state/incidents"));

    let mut top = Pty::run(rig.laptop(&["top", &ticket]).env("TERM", "xterm"), 100, 30);
    top.wait_for("Incidents: 1");
    top.press("8").wait_for("Linux killed $(>owned) <!all>|on the board");
}

#[test]
fn no_restart_of_the_agent_or_of_the_watcher_loses_an_incident_or_doubles_one() {
    let rig = Rig::new(ORIN);
    let (agent, ticket) = rig.serve();
    let watcher = watch(&rig, "incidents");
    let has_seen = |name: &str| output_of(&mut rig.agent_without_root(&["status"])).contains(name);
    log_kill(&rig, 2, "first");
    wait_until(|| has_seen("first"));
    assert!(agent.terminate().success());
    let _agent = rig.start(&mut rig.agent(&["serve", "--listen", ticket.split('/').nth(2).unwrap()]));
    alerts(&rig, 1);
    log_kill(&rig, 3, "second");
    alerts(&rig, 2);

    assert!(watcher.terminate().success());
    log_kill(&rig, 4, "third");
    let _watcher = watch(&rig, "incidents");
    let begun =
        || Vec::from_iter(alerts(&rig, 3).into_iter().filter(|it| it["status"] == "open" && it["kind"] == "oom_kill"));
    wait_until(|| begun().len() >= 3);
    assert_eq!(Vec::from_iter(begun().iter().map(|alert| alert["name"].clone())), ["first", "second", "third"]);

    // They are in a directory of this machine, and are found there.
    Pty::run(rig.laptop(&["top"]).env("TERM", "xterm"), 100, 30).press("8").wait_for("Linux killed third|incidents/0");
}

#[test]
fn a_loops_rate_and_its_frames_reach_prometheus() {
    let rig = Rig::new(ORIN);
    let _agent = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--prometheus", "127.0.0.1:0"]));
    let _watcher = Running(rig.laptop(&["watch", "--output", "incidents"]).stderr(Stdio::null()).spawn().unwrap());
    let (mut board, labels) = (BusyOrin::new(&rig, true), r#"{program="detector",loop="0"}"#);
    let scrape = |name: &str| rig.scrape(&format!("loop_{name}{labels}"));
    wait_until(|| {
        board.trace(3000);
        scrape("rate_hertz").map(f64::round) == Some(15.0) && scrape("frames_total") > Some(0.0)
    });
    assert_eq!((scrape("beat_hertz").map(f64::round), scrape("dropped_frames_total")), (Some(15.0), Some(0.0)));
}

#[test]
fn wrong_flags_are_refused_and_a_webhook_is_not_repeated() {
    let rig = Rig::new(ORIN);
    for (flags, says) in
        [("--webhook ftp://secret", "no address"), ("--size 1", "at least 256KiB"), ("--max speed=1", "no figure")]
    {
        let output = rig.laptop(&["watch", "--output", "incidents"]).args(flags.split(' ')).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && error.contains(says) && !error.contains("secret"), "{error}");
    }
}
