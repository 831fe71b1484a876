//! Several viewers, breaks, restarts and rotation.

use std::os::unix::fs::PermissionsExt;

use tegralens_link::{LinkError, Ticket};
use tegralens_tests::{Rig, Watcher, error_of, output_of, wait_until};

use super::relay::Relay;
use crate::{GPU_LOAD_FILE, ORIN};

#[test]
fn sixteen_viewers_are_served_and_one_more_waits_for_a_place() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let mut watchers: Vec<_> = (0..16).map(|_| Watcher::new(&ticket)).collect();
    rig.set(GPU_LOAD_FILE, "333\n");
    watchers.iter().for_each(|watcher| watcher.wait_until(|seen| seen.value("gpu.load") == Some(33.3)));

    let last = Watcher::new(&ticket);
    last.wait_until(|seen| seen.errors.contains(&LinkError::Busy));
    watchers.pop();
    last.wait_until(|seen| seen.value("gpu.load") == Some(33.3));
}

#[test]
fn after_a_break_the_viewer_gets_each_frame_once() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let relay = Relay::to(&ticket);
    let watcher = Watcher::new(&relay.ticket);
    watcher.wait_until(|seen| seen.value("gpu.load").is_some());

    relay.set_cut(true);
    rig.set(GPU_LOAD_FILE, "999\n");
    watcher.wait_until(|seen| !seen.errors.is_empty());
    rig.set(GPU_LOAD_FILE, "1\n");
    relay.set_cut(false);
    watcher.wait_until(|seen| seen.value("gpu.load") == Some(0.1));

    let seen = watcher.seen();
    let sequences: Vec<_> = seen.frames.iter().filter_map(|(frame, _)| Some(frame.position()?.sequence)).collect();
    assert_eq!(sequences, (1..=sequences.len() as u64).collect::<Vec<_>>());
    assert_eq!(seen.store.series("gpu.load").unwrap().min_mean_max().unwrap()[2], 99.9);
    assert_eq!((seen.connections, seen.store.losses()), (2, Default::default()));
}

#[test]
fn a_recording_goes_on_across_a_killed_agent_whose_ticket_stays_the_same() {
    let rig = Rig::new(ORIN);
    let (agent, ticket) = rig.serve();
    let recorder = rig.record(&ticket, "run.mcap");
    wait_until(|| rig.report("run.mcap")["metrics"]["gpu.load"].is_object());
    drop(agent);

    rig.set(GPU_LOAD_FILE, "800\n");
    let address = ticket.parse::<Ticket>().unwrap().addresses.remove(0);
    let (_agent, ticket_now) = rig.start(&mut rig.agent(&["serve", "--listen", &address]));
    assert_eq!(ticket_now, ticket);
    wait_until(|| rig.report("run.mcap")["metrics"]["gpu.load"]["max"] == 80.0);
    assert!(recorder.terminate().success());
    let report = rig.report("run.mcap");
    assert_eq!(report["metrics"]["gpu.load"]["min"], 12.5);
    // A slow machine takes a while to start the agent, and the kill may catch a wire frame unsent. Neither leaves any
    // doubt.
    let mut reasons = report["missing"].as_array().unwrap().iter().filter_map(|row| row["reason"].as_str());
    assert!(reasons.all(|reason| !reason.contains("nothing tells")), "{}", report["missing"]);
    assert_eq!(report["events"].as_array().unwrap().iter().filter(|it| it["kind"] == "agent_restart").count(), 1);
}

#[test]
fn rotating_drops_viewers_voids_the_ticket_and_leaves_their_recording_whole() {
    let rig = Rig::new(ORIN);
    let (_agent, old) = rig.serve();
    let mut recorder = rig.record(&old, "before.mcap");
    let new = output_of(&mut rig.agent(&["ticket", "--rotate"]));

    assert_eq!(recorder.0.wait().unwrap().code(), Some(1));
    assert_eq!(rig.report("before.mcap")["complete"], true);
    assert!(error_of(&mut rig.laptop(&["record", &old, "--output", "no.mcap"])).contains("it has been rotated"));
    assert!(!rig.path("no.mcap").exists());
    Watcher::new(&new).wait_until(|seen| seen.value("gpu.load").is_some());
}

#[test]
fn a_board_is_remembered_by_name_and_its_secret_stays_in_private_files() {
    let rig = Rig::new(ORIN);
    let log = std::fs::File::create(rig.path("log")).unwrap();
    let mut serve = rig.agent(&["serve", "--listen", "127.0.0.1:0"]);
    let _agent = tegralens_tests::Running(serve.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    wait_until(|| std::fs::read_to_string(rig.path("log")).unwrap().contains("ticket"));
    let ticket = output_of(&mut rig.agent(&["ticket"]));

    output_of(&mut rig.laptop(&["record", &ticket, "--output", "a.mcap", "--duration", "10ms"]));
    output_of(&mut rig.laptop(&["record", "orin-01", "--output", "b.mcap", "--duration", "10ms"]));
    assert_eq!(rig.report("b.mcap")["board"]["name"], "orin-01");
    for file in ["state/identity", "config/boards.json"] {
        assert_eq!(rig.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(rig.path("state/run/control.sock").metadata().unwrap().permissions().mode() & 0o007, 0);
    assert!(!std::fs::read_to_string(rig.path("log")).unwrap().contains("tegralens://"));
}
