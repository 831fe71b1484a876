//! Real GPU recordings, given to a watcher as if they were live.

use tegralens_client::watch::{Rules, Watcher};
use tegralens_tests::{Rig, asset, frames_of};

use super::made_up::{Seen, watcher};

fn replay(fixture: &str, mut after_each: impl FnMut(&Watcher)) -> Seen {
    let (mut watcher, mut seen) = (watcher(Rules::default(), Vec::new()), Seen::default());
    for frame in frames_of(&asset(&format!("data/fixtures/{fixture}.mcap"))) {
        seen.take(watcher.take(frame));
        after_each(&watcher);
    }
    seen.take(watcher.finish());
    seen
}

#[test]
fn a_watcher_finds_what_happened_and_nothing_in_healthy_runs() {
    let runs: [(&str, &[&str]); 10] = [
        ("loops/robot", &["slow_frame: open"]),
        ("loops/blackout", &["freeze: open"]),
        ("loops/hitch_and_two_freezes", &["slow_frame: open", "freeze: open, 2 times"]),
        ("cpu/victim", &["gpu_contention: open"]),
        ("leak", &["memory_leak: open"]),
        ("retry", &["allocation_failed: open"]),
        ("loops/train", &[]),
        ("loops/three_rates", &[]),
        ("loops/speech_chunks", &[]),
        ("requests/vllm-graphs", &[]),
    ];
    for (fixture, incidents) in runs {
        assert_eq!(replay(fixture, |_| {}).list(), incidents, "{fixture}");
    }
}

#[test]
fn the_incident_of_a_hiccup_names_its_function_in_the_page_and_in_the_recording() {
    let (seen, rig) = (replay("cpu/hiccup", |_| {}), Rig::new(crate::ORIN));
    assert_eq!(seen.list(), ["slow_frame: open, 4 times"]);
    let page = String::from_utf8(seen.captures[&1].page.clone()).unwrap();
    assert!(page.split("<h1>").nth(1).unwrap().split("</h1>").next().unwrap().contains("flush_detections"));

    std::fs::write(rig.path("incident.mcap"), &seen.captures[&1].recording).unwrap();
    let report = rig.report("incident.mcap");
    assert_eq!(
        (&report["complete"], &report["findings"][0]["cpu"]["function"]["name"]),
        (&true.into(), &"flush_detections".into())
    );
    // The run began less than 10 s before its first slow frame.
    let after_s = report["duration_s"].as_f64().unwrap() - seen.records[&1].finding["from_s"].as_f64().unwrap();
    assert!((3.0..3.1).contains(&after_s), "{after_s}");
}

#[test]
fn tokens_are_counted_once() {
    let mut counts = Vec::new();
    replay("loops/llm", |watcher| {
        counts.extend(watcher.figures().models.first().map(|it| (it.steps, it.counts_tokens)))
    });
    // The last seconds before its exit are not counted.
    assert!(
        counts.is_sorted_by_key(|(steps, _)| *steps) && matches!(counts.last(), Some((150..=250, true))),
        "{:?}",
        counts.last()
    );
}
