//! Clicks through the window, without a display, against a real agent on this machine.

use std::time::Instant;

use egui::accesskit::Role;
use egui_kittest::Harness;
use egui_kittest::kittest::Queryable;
use tegralens_agent::places::Places;
use tegralens_agent::{Agent, Config};

use super::*;

fn harness(sources: Vec<Source>, directory: &std::path::Path) -> Harness<'static, App> {
    let (boards, wake): (_, Wake) = (Boards::in_directory(Some(directory.join("config"))), Arc::new(|| {}));
    let sessions = sources.into_iter().map(|source| Session::open(source, &boards, wake.clone()).unwrap()).collect();
    let app = App::new(sessions, boards, directory.into(), wake);
    Harness::builder()
        .with_size([1280.0, 720.0])
        .with_context_setup(theme::apply)
        .build_ui_state(|ui, app| app.show(ui), app)
}

#[track_caller]
fn wait_for(harness: &mut Harness<'_, App>, text: &str) {
    let started = Instant::now();
    while harness.query_all_by_label_contains(text).next().is_none() {
        assert!(started.elapsed() < Duration::from_secs(60), "{text:?} never showed");
        std::thread::sleep(Duration::from_millis(10));
        harness.step();
    }
    harness.run_steps(3);
}

fn click(harness: &mut Harness<'_, App>, label: &str) {
    harness.get_by_label(label).click();
    harness.run_steps(3);
}

fn paste_and_connect(harness: &mut Harness<'_, App>, text: &str) {
    harness.get_by_role(Role::TextInput).focus();
    harness.step();
    harness.get_by_role(Role::TextInput).type_text(text);
    harness.step();
    click(harness, "Connect");
}

#[test]
fn paste_a_ticket_record_and_reopen() {
    let directory = tempfile::tempdir().unwrap();
    let places = Places { state_directory: Some(directory.path().join("agent")) };
    let config = Config {
        root: "/".into(),
        places,
        listen: "127.0.0.1:0".parse().unwrap(),
        rate_hz: 50.0,
        keeps_identity: false,
    };
    let agent = Agent::start(&config).unwrap();
    let ticket = agent.ticket().reveal();
    let agent = agent.spawn().unwrap();
    let mut harness = harness(Vec::new(), directory.path());

    paste_and_connect(&mut harness, &ticket[..60]);
    wait_for(&mut harness, "The ticket is cut short");
    paste_and_connect(&mut harness, &ticket[60..]);
    wait_for(&mut harness, "tegralens-agent run -- COMMAND");
    click(&mut harness, "Pause");
    click(&mut harness, "Follow");

    click(&mut harness, "Record");
    let recording = || {
        std::fs::read_dir(directory.path())
            .unwrap()
            .flatten()
            .find(|entry| entry.file_name().to_string_lossy().ends_with(".mcap"))
    };
    assert!((0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(20));
        recording().is_some_and(|file| file.metadata().unwrap().len() > 800)
    }));
    click(&mut harness, "Stop recording");
    wait_for(&mut harness, "Saved ");

    drop(agent);
    wait_for(&mut harness, "The agent was stopped");
    click(&mut harness, "Open…");
    click(&mut harness, recording().unwrap().file_name().to_str().unwrap());
    wait_for(&mut harness, "Recorded");
    assert!(harness.query_by_label_contains("Peak CPU").is_some());
    assert!(harness.query_by_label_contains("has no end").is_none());
}

#[test]
fn the_kernel_table_sorts_by_the_heading_that_was_clicked() {
    let directory = tempfile::tempdir().unwrap();
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/1/recording.mcap");
    let mut harness = harness(vec![Source::Recording(golden.into())], directory.path());
    wait_for(&mut harness, "Recorded");
    let is_rare_above_frequent = |harness: &Harness<'_, App>| {
        harness.get_by_label("demo::rare<float>(float*, int)").rect().top()
            < harness.get_by_label("frequent").rect().top()
    };

    assert!(is_rare_above_frequent(&harness));
    click(&mut harness, "Calls");
    assert!(!is_rare_above_frequent(&harness));
    click(&mut harness, "Calls ⏷");
    assert!(is_rare_above_frequent(&harness));
}

#[test]
fn a_file_that_is_no_recording_is_refused_in_the_window() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("notes.mcap"), "not a recording").unwrap();
    let mut harness = harness(Vec::new(), directory.path());
    click(&mut harness, "Open…");
    click(&mut harness, "notes.mcap");
    assert!(harness.query_by_label_contains("it is not a tegralens recording").is_some());
}

#[test]
fn the_memory_view_lists_processes_containers_and_events_and_the_power_view_each_metric() {
    let directory = tempfile::tempdir().unwrap();
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/1/recording.mcap");
    let mut harness = harness(vec![Source::Recording(golden.into())], directory.path());
    wait_for(&mut harness, "Recorded");
    for (tab, labels) in [
        ("Memory", ["yolo (exited)", "yolo --api-key ***"]),
        ("Containers (1)", ["vision", "4.00 KiB"]),
        ("Events (2)", ["Over-current alarm", "yolo (4242) exited, after a peak of 4.00 MiB of GPU memory"]),
        ("Power", ["90.4%", "needs root: start the agent with sudo"]),
    ] {
        click(&mut harness, tab);
        assert!(labels.iter().all(|label| harness.query_by_label(label).is_some()), "{tab}");
    }
}
