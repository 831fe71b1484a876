//! Terminals that can do little, that change, and that go away.

use rustix::process::Signal;
use tegralens_tests::{Pty, Rig, error_of, wait_until};

use super::top;
use crate::ORIN;

#[test]
fn a_serial_console_gets_80_by_24_of_ascii_without_colour() {
    let rig = Rig::new(ORIN);
    let _agent = rig.serve();
    let mut top = Pty::run(rig.laptop(&["top"]).env("TERM", "vt220").env("LC_ALL", "C.UTF-8"), 0, 0);
    assert!(top.wait_for("yolo server|G GPU|###").ends_with("w save\n"));
    for (page, says) in [("2", "CMA"), ("3", "Engines"), ("?", "Leave.")] {
        top.press(page).wait_for(says);
    }
    let output = String::from_utf8(top.bytes()).unwrap();
    assert!(output.is_ascii() && !output.contains("[38;") && !output.contains("[48;"));
}

#[test]
fn every_page_lives_through_every_size() {
    let rig = Rig::new(ORIN);
    let mut top = top(&rig, &[tegralens_tests::asset("data/fixtures/cpu/hiccup.mcap").to_str().unwrap()], 80, 24);
    top.wait_for("8 dropped");
    for (columns, rows) in [(2, 2), (7, 3), (20, 6), (40, 12), (300, 90)] {
        top.resize(columns, rows).press("1\rj2\r3jjj4\r5\r6sr\r7\r8?t/x\x08\r");
        // Keys are taken in order, so all of those have been drawn when this has.
        top.press("7").resize(80, 24).wait_for("Severity|q quit");
        top.press("1").wait_for("RAM");
    }
    assert!(top.resize(200, 60).wait_for("Command").lines().filter(|line| line.len() > 190).count() > 1);
}

#[test]
fn the_terminal_comes_back_after_each_signal_and_during_a_stop() {
    let rig = Rig::new(ORIN);
    let _agent = rig.serve();
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT, Signal::TSTP] {
        let mut top = top(&rig, &[], 80, 24);
        top.wait_for("yolo server");
        assert!(!top.is_restored());
        top.program.signal(signal);
        wait_until(|| top.is_restored());
        if signal == Signal::TSTP {
            wait_until(|| {
                top.program.signal(Signal::CONT);
                !top.is_restored()
            });
            top.wait_for("yolo server");
            top.press("\x03");
        }
        assert!(top.wait().success());
    }
}

#[test]
fn a_name_stays_text() {
    let rig = Rig::new(ORIN);
    rig.set("proc/900/stat", &rig.get("proc/900/stat").replace("sshd", "\x1b]0;x\x07\u{9b}2J漢字"));
    rig.set("proc/sys/kernel/hostname", "a\x1b[2Jb");
    let _agent = rig.serve();
    let mut top = top(&rig, &[], 120, 24);
    top.wait_for("]0;x|2J漢");
    top.press("jj\r").wait_for("(900)");
    let output = String::from_utf8(top.bytes()).unwrap();
    assert!(!output.contains("\x1b]") && !output.contains(['\x07', '\u{9b}']) && !output.contains("a\x1b[2Jb"));
}

#[test]
fn it_says_when_the_agent_is_gone_and_goes_on_when_that_is_back() {
    let rig = Rig::new(ORIN);
    let (agent, ticket) = rig.serve();
    let mut top = top(&rig, &[&ticket], 80, 24);
    top.wait_for("live|yolo server");
    agent.terminate();
    top.wait_for("last seen|Not connected");
    let _agent = rig.start(&mut rig.agent(&["serve", "--listen", ticket.split('/').nth(2).unwrap()]));
    top.wait_until(|screen| !screen.contains("Not connected") && screen.contains(" live "));
}

#[test]
fn without_a_service_it_has_its_own_agent_and_without_a_terminal_it_names_status() {
    let rig = Rig::new(ORIN);
    assert!(error_of(&mut rig.laptop(&["top"])).contains("tegralens-agent status"));
    top(&rig, &[], 80, 24).wait_for("No service runs, so this has its own agent|RAM|PID");

    std::fs::write(rig.path("notes.txt"), "no log").unwrap();
    let mut top = top(&rig, &["notes.txt"], 80, 24);
    assert_eq!(top.wait().code(), Some(1));
    top.wait_for("tegralens: ");
    assert!(top.is_restored());
}
