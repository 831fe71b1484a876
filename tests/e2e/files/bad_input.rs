//! Each mistake gets one line that names the cause and the fix.

use std::net::UdpSocket;

use tegralens_link::{Identity, Ticket};
use tegralens_tests::{Rig, asset, error_of};

use crate::ORIN;

#[track_caller]
fn assert_says(error: &str, cause: &str, fix: &str) {
    assert!(error.contains(cause) && error.contains(fix), "{error}");
}

#[test]
fn bad_tickets_are_told_apart_and_never_repeated() {
    let rig = Rig::new(ORIN);
    let (_agent, good) = rig.serve();
    let parsed: Ticket = good.parse().unwrap();
    let stranger = Identity::generate().unwrap();
    let cases = [
        (good[..good.len() - 5].to_owned(), "cut short"),
        (format!("{good}aaaaaaaa"), "wrong or extra character"),
        (good.replace("tegralens://", "https://"), "not a ticket"),
        (good.replace("tegralens://", ""), "not a ticket"),
        ("orin-99".to_owned(), "neither a ticket nor a remembered board"),
        (Ticket { secret: stranger.secret(), ..parsed.clone() }.reveal(), "refused the ticket"),
        (Ticket { fingerprint: stranger.fingerprint(), ..parsed }.reveal(), "has another key"),
    ];
    for (ticket, cause) in cases {
        let error = error_of(&mut rig.laptop(&["record", &ticket, "--output", "run.mcap"]));
        assert_says(&error, cause, "`tegralens-agent ticket`");
        assert!(!error.contains(&good[good.len() - 20..good.len() - 8]));
    }
    assert!(!rig.path("run.mcap").exists());

    for misplaced in [["report", "run.mcap", &good], ["report", "--json", &good]] {
        let output = rig.laptop(&misplaced).output().unwrap();
        assert!(!output.status.success() && !String::from_utf8_lossy(&output.stderr).contains(&good));
    }
}

#[test]
fn a_silent_board_and_a_taken_port() {
    let rig = Rig::new(ORIN);
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_says(&error_of(&mut rig.agent(&["serve", "--listen", &address])), "is in use", "--listen");

    let ticket = Ticket::new(address.clone(), &Identity::generate().unwrap()).reveal();
    assert_says(
        &error_of(&mut rig.laptop(&["record", &ticket, "--output", "run.mcap"])),
        &format!("no answer from {address}"),
        "firewall",
    );
}

#[test]
fn no_agent_a_second_agent_and_a_damaged_key() {
    let rig = Rig::new(ORIN);
    let serve = || rig.agent(&["serve", "--listen", "127.0.0.1:0"]);
    assert_says(&error_of(&mut rig.agent(&["ticket"])), "no agent is running", "tegralens-agent serve");
    let (agent, _) = rig.serve();
    assert_says(&error_of(&mut serve()), "another agent is running", "--state-dir");
    assert!(agent.terminate().success());

    std::fs::write(rig.path("state/identity"), "cut").unwrap();
    assert_says(&error_of(&mut serve()), "it is damaged", "delete it");
    assert_eq!(std::fs::read_to_string(rig.path("state/identity")).unwrap(), "cut");
}

#[test]
fn files_that_are_no_recording() {
    let rig = Rig::new(ORIN);
    let golden = std::fs::read(asset("data/golden/1/recording.mcap")).unwrap();
    let with_profile = |profile: &[u8; 11]| [&golden[..21], profile, &golden[32..]].concat();
    let cases = [
        (Vec::new(), "not a tegralens recording", "tegralens record"),
        (b"Mem: 7620 1273".to_vec(), "no tegrastats sample", "tegrastats --logfile"),
        (b"RAM 1273/7620MB".to_vec(), "samples are all cut", "add a line end"),
        (with_profile(b"ros2-bagged")[..51].to_vec(), "not one that tegralens recorded", "the program that made it"),
        (with_profile(b"tegralens/2"), "\"tegralens/2\"", "upgrade"),
    ];
    for (content, cause, fix) in cases {
        std::fs::write(rig.path("file.mcap"), content).unwrap();
        assert_says(&error_of(&mut rig.laptop(&["report", "file.mcap"])), cause, fix);
        assert_says(&error_of(&mut rig.laptop(&["file.mcap"])), cause, fix);
    }
    assert_says(&error_of(&mut rig.laptop(&["report", "absent.mcap"])), "cannot open absent.mcap", "Check the path");
    assert_says(&error_of(&mut rig.laptop(&["report", "root"])), "is a directory", ".mcap");
}

#[test]
fn a_recording_replaces_no_file_unless_forced() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let record = || rig.laptop(&["record", &ticket, "--output", "run.mcap", "--duration", "10ms"]);
    std::fs::write(rig.path("run.mcap"), "precious").unwrap();
    assert_says(&error_of(&mut record()), "run.mcap exists", "--force");
    assert_eq!(std::fs::read_to_string(rig.path("run.mcap")).unwrap(), "precious");
    tegralens_tests::output_of(record().arg("--force"));
    assert_eq!(rig.report("run.mcap")["complete"], true);
}

#[test]
fn no_display() {
    let rig = Rig::new(ORIN);
    assert_says(&error_of(&mut rig.laptop(&["demo"])), "there is no display", "tegralens record");
    assert_says(
        &error_of(rig.laptop(&[]).env("WAYLAND_DISPLAY", rig.path("absent"))),
        "cannot open a window",
        "tegralens record",
    );
}

#[test]
fn wrong_usage_exits_with_2() {
    let rig = Rig::new(ORIN);
    let commands = [
        rig.agent(&["serve", "--rate", "0"]),
        rig.agent(&["serve", "--rate", "NaN"]),
        rig.agent(&["serve", "--listen", "nowhere"]),
        rig.agent(&["run"]),
        rig.laptop(&["record", "orin-01"]),
        rig.laptop(&["report", "run.mcap", "--from", "soon"]),
        rig.laptop(&["report", "run.mcap", "--from", "2s", "--to", "1s"]),
    ];
    for mut command in commands {
        assert_eq!(command.output().unwrap().status.code(), Some(2), "{command:?}");
    }
}
