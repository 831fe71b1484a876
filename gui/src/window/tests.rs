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

fn agent(directory: &std::path::Path) -> Agent {
    let places = Places { state_directory: Some(directory.join("agent")) };
    let config = Config {
        root: "/".into(),
        places,
        listen: "127.0.0.1:0".parse().unwrap(),
        rate_hz: 50.0,
        keeps_identity: false,
    };
    Agent::start(&config).unwrap()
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
    // A tab comes before a heading of the same name.
    harness.get_all_by_label(label).next().unwrap().click();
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
    let agent = agent(directory.path());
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
        harness.get_by_label("rare").rect().top() < harness.get_by_label("frequent").rect().top()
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

fn fixture(name: &str, directory: &std::path::Path) -> Harness<'static, App> {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests").join(name);
    let mut harness = harness(vec![Source::Recording(path)], directory);
    wait_for(&mut harness, "Recorded");
    click(&mut harness, "Kernels");
    harness
}

#[test]
fn the_top_kernel_of_a_real_jax_run_is_explained_and_one_switch_hides_all_of_its_kind() {
    let directory = tempfile::tempdir().unwrap();
    let mut harness = fixture("fixtures/jax.mcap", directory.path());
    wait_for(&mut harness, "XLA, tuning: autotuning's check");
    click(&mut harness, "Hide tuning kernels");
    for view in ["Kernels", "Overview"] {
        click(&mut harness, view);
        assert_eq!(
            harness.query_all_by_label_contains("Redzone").count() + harness.query_all_by_label("tuning").count(),
            0
        );
    }
}

#[test]
fn the_kernels_view_shows_real_graphs_and_failures_and_calls_ranges_and_costs() {
    let directory = tempfile::tempdir().unwrap();
    wait_for(&mut fixture("fixtures/graphs.mcap", directory.path()), "[CUDA graph 2]");
    wait_for(&mut fixture("fixtures/memory.mcap", directory.path()), "An allocation of 1.00 TiB failed in workload");

    let mut harness = fixture("golden/1/recording.mcap", directory.path());
    for text in ["≈20", "0.12% of a core for 700 records", "would free 21.0 MiB", "Theoretical occupancy"] {
        wait_for(&mut harness, text);
    }
    click(&mut harness, "NVTX ranges");
    wait_for(&mut harness, "frame");
}

#[test]
fn the_toolbar_switches_a_live_probe() {
    use std::io::{Read, Write};

    use tegralens_protocol::{FrameSplitter, Payload, ProbeStatus, SetTracing, TraceMode};

    let directory = tempfile::tempdir().unwrap();
    let agent = agent(directory.path());
    let mut harness = harness(vec![Source::Board(agent.ticket())], directory.path());
    let _agent = agent.spawn().unwrap();
    let mut probe = std::os::unix::net::UnixStream::connect(directory.path().join("agent/probe.sock")).unwrap();
    probe.write_all(ProbeStatus::default().to_frame(1).unwrap().as_bytes()).unwrap();
    wait_for(&mut harness, "which records no kernels");
    harness.get_by_role(Role::ComboBox).click();
    harness.run_steps(3);
    click(&mut harness, &format!("sampled: {}", TraceMode::Sampled.description()));

    let (mut splitter, mut bytes) = (FrameSplitter::default(), [0; 256]);
    probe.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let length = probe.read(&mut bytes).unwrap();
    splitter.push(&bytes[..length]);
    assert_eq!(SetTracing::from_frame(&splitter.pop().unwrap().unwrap()).unwrap().tracing.mode, TraceMode::Sampled);
}
