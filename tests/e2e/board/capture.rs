//! `capture-board`.

use std::process::Command;

use serde_json::Value;
use tegralens_tests::{Rig, boards, error_of, output_of, status_of};

use crate::ORIN;

/// Captures the rig's tree, and unpacks it as `copy`.
fn capture(rig: &Rig, file: &str) {
    output_of(&mut rig.agent(&["capture-board", file]));
    std::fs::create_dir(rig.path("copy")).unwrap();
    output_of(Command::new("tar").arg("xf").arg(rig.path(file)).current_dir(rig.path("copy")));
}

/// All that should survive a capture.
fn impersonal(status: &Value) -> Value {
    let mut kept = serde_json::json!([status["metrics"], status["board"], status["processes"]]);
    kept[0]
        .as_object_mut()
        .unwrap()
        .retain(|name, _| !["agent.", "network.enx", "kernel_log."].iter().any(|start| name.starts_with(start)));
    kept[1]["name"].take();
    for process in kept[2].as_array_mut().unwrap() {
        ["user", "command", "container", "ros_node"].iter().for_each(|key| drop(process[key].take()));
    }
    kept
}

#[test]
fn each_tree_reads_the_same_from_its_capture() {
    for (board, file) in boards().iter().zip(["board.tar", "board.tar.gz"].into_iter().cycle()) {
        let rig = Rig::new(board);
        capture(&rig, file);
        let copy = status_of(&mut rig.agent_without_root(&["--root", "copy"]));
        assert_eq!(impersonal(&copy), impersonal(&rig.status()), "{board}");
    }
}

#[test]
fn a_capture_has_no_personal_data_and_reads_nothing_that_would_disturb_the_board() {
    let rig = Rig::new(ORIN);
    rig.set("proc/sys/kernel/random/boot_id", "0b5e55ed\n");
    rig.set("var/lib/nvpmodel/conf_file_path", "/home/robot/modes.conf");
    rig.set("home/robot/modes.conf", "# by robot\n< POWER_MODEL ID=0 NAME=MINE >\n");
    capture(&rig, "board.tar");

    let packed = String::from_utf8_lossy(&std::fs::read(rig.path("board.tar")).unwrap()).into_owned();
    for personal in [
        "orin-01",
        "robot",
        "hunter2",
        "serve.py",
        "vision",
        "c0ffee",
        "0242ac110002",
        "0b5e55ed",
        "Booting",
        "Uid",
        "counters_reset",
    ] {
        assert!(!packed.contains(personal), "{personal}");
    }
    assert!(packed.contains("NAME=MINE"));
    let usage = |engine| {
        std::fs::read_to_string(rig.path(&format!("copy/sys/kernel/debug/tegra-host1x/actmon/{engine}/module0/usage")))
    };
    assert_eq!(
        ["vic", "nvenc"].map(|engine| usage(engine).unwrap()),
        ["80\n", ""],
        "an engine that is off is not asked"
    );
}

#[test]
fn a_capture_replaces_no_file_and_names_a_bad_path() {
    let rig = Rig::new(ORIN);
    std::fs::write(rig.path("notes"), "mine").unwrap();
    assert!(error_of(&mut rig.agent(&["capture-board", "notes"])).contains("notes exists"));
    assert_eq!(std::fs::read_to_string(rig.path("notes")).unwrap(), "mine");
    assert!(error_of(&mut rig.agent(&["capture-board", "no/such"])).contains("cannot create no/such"));
}
