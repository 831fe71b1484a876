//! Recordings that end badly, or span a restart, over the real link. `accounting` has the same on virtual time.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};
use tegralens_link::Ticket;
use tegralens_protocol::{ActivityEncoder, Launch, Operation, Payload, ProbeStatus, Queue, Work};
use tegralens_tests::{Rig, Running, Watcher, asset, monotonic_ns, output_of, wait_until};

use super::relay::Relay;
use crate::board::events;
use crate::{GPU_LOAD_FILE, ORIN};

fn record_with_log(rig: &Rig, mut command: Command) -> Running {
    let recorder = Running(command.stderr(std::fs::File::create(rig.path("log")).unwrap()).spawn().unwrap());
    wait_for_message(rig, "Recording ");
    recorder
}

#[track_caller]
fn wait_for_message(rig: &Rig, text: &str) {
    wait_until(|| std::fs::read_to_string(rig.path("log")).unwrap().contains(text));
}

fn reasons(report: &Value) -> String {
    json!(report["missing"].as_array().unwrap().iter().map(|row| &row["reason"]).collect::<Vec<_>>()).to_string()
}

/// The link is down while the GPU's load peaks, the agent restarts, and Linux kills a process between its two runs.
fn report_of_restart_in_outage(flags: &[&str]) -> Value {
    let rig = Rig::new(ORIN);
    let (agent, ticket) = rig.start(rig.agent(&["serve", "--listen", "127.0.0.1:0"]).args(flags));
    let (relay, watcher) = (Relay::to(&ticket), Watcher::new(&ticket));
    let recorder = record_with_log(&rig, rig.laptop(&["record", &relay.ticket, "-o", "run.mcap"]));
    events::log(&rig, 2, "Killed process 5 (before) total-vm:1kB");
    wait_until(|| rig.report("run.mcap")["events"].to_string().contains("before"));
    relay.set_cut(true);
    wait_for_message(&rig, "Reconnecting");
    rig.set(GPU_LOAD_FILE, "999\n");
    watcher.wait_until(|seen| seen.value("gpu.load") == Some(99.9));
    assert!(agent.terminate().success());

    events::log(&rig, 3, "Killed process 6 (between) total-vm:1kB");
    rig.set(GPU_LOAD_FILE, "1\n");
    let address = ticket.parse::<Ticket>().unwrap().addresses.remove(0);
    let _agent = rig.start(rig.agent(&["serve", "--listen", &address]).args(flags));
    relay.set_cut(false);
    wait_until(|| rig.report("run.mcap")["metrics"]["gpu.load"]["min"] == 0.1);
    assert!(recorder.terminate().success());

    let mut files = vec!["run.mcap"];
    if !flags.is_empty() {
        output_of(&mut rig.laptop(&["pull", &ticket, "-o", "pulled.mcap"]));
        files.push("pulled.mcap");
    }
    for report in files.into_iter().map(|file| rig.report(file)) {
        let kills = report["events"].as_array().unwrap().iter().filter(|event| event["kind"] == "oom_kill");
        assert_eq!(kills.map(|event| &event["name"]).collect::<Vec<_>>(), ["before", "between"]);
    }
    rig.report("run.mcap")
}

#[test]
fn the_rest_of_a_run_that_ended_in_an_outage_comes_from_the_black_box() {
    let report = report_of_restart_in_outage(&["--black-box", "64MiB"]);
    assert_eq!(json!([report["metrics"]["gpu.load"]["max"], report["lost"]["readings"]]), json!([99.9, 0]));
    assert!(!reasons(&report).contains("nothing tells"), "{}", report["missing"]);
}

#[test]
fn without_a_black_box_that_rest_is_counted() {
    let report = report_of_restart_in_outage(&[]);
    assert_eq!(json!([report["metrics"]["gpu.load"]["max"], report["complete"]]), json!([12.5, false]));
    assert!(report["lost"]["readings"].as_u64() > Some(0) && !reasons(&report).contains("nothing tells"), "{report}");
}

#[test]
fn a_board_that_falls_silent_leaves_the_rest_of_the_duration_marked() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let relay = Relay::to(&ticket);
    let mut recorder =
        record_with_log(&rig, rig.laptop(&["record", &relay.ticket, "-o", "run.mcap", "--duration", "12s"]));
    relay.set_cut(true);
    assert!(recorder.0.wait().unwrap().success());
    let report = rig.report("run.mcap");
    assert_eq!(json!([report["complete"], report["missing"][0]["to_s"]]), json!([false, 12.0]));
    assert!(
        report["lost"]["uncounted_ns"].as_u64() > Some(0)
            && report["warnings"].to_string().contains("could not be reached")
    );
    wait_for_message(&rig, "Warning: Readings and any kernels are missing for ");
}

/// A minute's worth of kernels is on its way when the recorder is stopped. Returns the received and the lost.
fn kernels_on_a_thin_link(after_progress: impl FnOnce(&Relay, &Running)) -> [u64; 2] {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let (relay, watcher) = (Relay::to(&ticket), Watcher::new(&ticket));
    let mut recorder = record_with_log(&rig, rig.laptop(&["record", &relay.ticket, "-o", "run.mcap"]));
    relay.set_rate(6000);
    let (mut probe, mut random) =
        (UnixStream::connect(rig.path("state/run/probe.sock")).unwrap(), fastrand::Rng::with_seed(1));
    probe.write_all(ProbeStatus::default().to_frame(monotonic_ns()).unwrap().as_bytes()).unwrap();
    let mut encoder = ActivityEncoder::default();
    for _ in 0..100 {
        let work = Work::Kernel { name: encoder.name("kernel"), launch: Launch::default() };
        let (operation, end_ns) = (Operation { queue: Queue::default(), graph: 0, work }, monotonic_ns());
        (0..1000).for_each(|_| encoder.push(&operation, end_ns - random.u64(..1 << 12), end_ns, random.u32(..1 << 16)));
        probe.write_all(encoder.finish(end_ns).unwrap().unwrap().as_bytes()).unwrap();
    }
    drop(probe);
    watcher.wait_until(|seen| seen.operations() == 100_000);
    // Later readings show the recorder that the board's clock has passed the last kernel.
    rig.set(GPU_LOAD_FILE, "999\n");
    wait_until(|| rig.report("run.mcap")["metrics"]["gpu.load"]["max"] == 99.9);
    recorder.signal(Signal::INT);
    wait_for_message(&rig, "that are on their way");
    after_progress(&relay, &recorder);
    assert!(recorder.0.wait().unwrap().success());
    let report = rig.report("run.mcap");
    let lost = report["lost"]["kernels"].as_u64().unwrap();
    let received = report["kernels"][0]["count"].as_u64().unwrap_or(0);
    assert!(received == 100_000 || report["complete"] == false);
    [received, lost]
}

#[test]
fn a_recorder_waits_for_the_kernels_that_are_on_their_way() {
    assert_eq!(kernels_on_a_thin_link(|relay, _| relay.set_cut(false)), [100_000, 0]);
}

#[test]
fn a_recorder_that_gives_up_counts_them() {
    let [received, lost] = kernels_on_a_thin_link(|_, recorder| recorder.signal(Signal::INT));
    // If a busy machine holds up the question at the end, the answer is too late to count by, and the span is only
    // marked.
    assert!(received < 100_000 && (received + lost == 100_000 || lost == 0), "{received} + {lost}");
}

/// As after its terminal has been closed: each write to standard error fails. With `nohup`, SIGHUP is ignored.
fn spawn_without_terminal(command: &Command, has_nohup: bool) -> Running {
    let mut shell = Command::new("sh");
    shell.args(["-c", if has_nohup { r#"trap '' HUP; exec "$@""# } else { r#"exec "$@""# }, "sh"]);
    shell.arg(command.get_program()).args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Running(shell.stdout(Stdio::null()).stderr(std::fs::File::create("/dev/full").unwrap()).spawn().unwrap())
}

#[test]
fn under_nohup_all_go_on_after_the_terminal_has_closed() {
    let rig = Rig::new(ORIN);
    let agent = spawn_without_terminal(&rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "1MiB"]), true);
    wait_until(|| rig.agent(&["ticket"]).output().unwrap().status.success());
    let ticket = output_of(&mut rig.agent(&["ticket"]));
    let recorder = spawn_without_terminal(&rig.laptop(&["record", &ticket, "-o", "run.mcap"]), true);
    wait_until(|| rig.path("run.mcap").metadata().is_ok_and(|file| file.len() > 0));
    [&agent, &recorder].into_iter().for_each(|running| running.signal(Signal::HUP));
    for (permille, percent) in [("500\n", 50.0), ("999\n", 99.9)] {
        rig.set(GPU_LOAD_FILE, permille);
        wait_until(|| rig.report("run.mcap")["metrics"]["gpu.load"]["max"] == percent);
    }
    assert!(recorder.terminate().success());
    for arguments in
        [&["pull", &ticket, "-o", "a"][..], &["export", "a", "--format", "csv", "-o", "b"], &["boards", "add", &ticket]]
    {
        assert!(spawn_without_terminal(&rig.laptop(arguments), true).0.wait().unwrap().success(), "{arguments:?}");
    }
    assert_eq!(spawn_without_terminal(&rig.laptop(&["report", "none"]), true).0.wait().unwrap().code(), Some(1));
    assert!(agent.terminate().success());
}

#[test]
fn without_nohup_a_hangup_is_no_clean_end_of_a_recording() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    // `env` undoes a nohup that the tests themselves may run under.
    let (laptop, mut command) = (rig.laptop(&[]), Command::new("env"));
    command.current_dir(rig.path("")).env("TEGRALENS_CONFIG_DIR", rig.path("config"));
    command.arg("--default-signal=HUP").arg(laptop.get_program()).args([
        "record",
        &ticket,
        "-o",
        "run.mcap",
        "--duration",
        "1h",
    ]);
    let mut recorder = spawn_without_terminal(&command, false);
    wait_until(|| rig.path("run.mcap").metadata().is_ok_and(|file| file.len() > 0));
    recorder.signal(Signal::HUP);
    assert_eq!(recorder.0.wait().unwrap().code(), Some(1));
    let report = rig.report("run.mcap");
    assert!(report["complete"] == false && report["warnings"].to_string().contains("nohup"), "{report}");
}

#[test]
fn a_dash_is_standard_output_or_is_refused_and_never_a_file() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "1MiB"]));
    Watcher::new(&ticket).wait_until(|seen| seen.value("gpu.load").is_some());
    for arguments in [&["record", &ticket, "--duration", "10ms"][..], &["pull", &ticket]] {
        let output = rig.laptop(arguments).args(["--output", "-"]).output().unwrap();
        std::fs::write(rig.path("piped.mcap"), output.stdout).unwrap();
        assert!(output.status.success() && rig.report("piped.mcap")["lost"]["damaged_bytes"] == 0);
    }
    let golden = asset("data/golden/1/recording.mcap");
    assert!(output_of(rig.laptop(&["export", "--format", "csv", "-o", "-"]).arg(golden)).starts_with("time_s,"));
    assert_eq!(&rig.agent(&["capture-board", "-"]).output().unwrap().stdout[257..262], b"ustar");
    for mut command in [
        rig.agent(&["run", "-o", "-", "--", "true"]),
        rig.laptop(&["demo", "--screenshot", "-"]),
        rig.laptop(&["manuals", "-"]),
    ] {
        let output = command.output().unwrap();
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("standard output"));
    }
    assert!(!rig.path("-").exists());
}
