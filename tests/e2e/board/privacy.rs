//! What may leave the board, what a file holds, and how a ticket gets to a command.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use tegralens_protocol::{ENVELOPE_BYTES, Frame, Kind};
use tegralens_tests::{Rig, Running, Watcher, frames_of, output_of, status_of, wait_until};

use crate::{NVMAP_FILE, ORIN};

/// Each with what may be shown of it. Arguments are split at `|`, and `X` is a secret.
const LINES: [(&str, &str); 16] = [
    ("curl|-H|Authorization: token X|https://host/X", "curl"),
    ("/usr/bin/curl|-sSume:X|--user|me:X", "/usr/bin/curl"),
    ("sh|-c|echo X && sudo -S true|X", "sh"),
    ("nmcli|device|wifi|connect|lab|password|X", "nmcli"),
    ("gst-launch-1.0|souphttpsrc|location=http://cam/video?loginpas=X", "gst-launch-1.0"),
    ("./detector|two words X|X.py", "./detector"),
    ("python3|serve.py|X|--key=X", "python3 serve.py"),
    ("/usr/bin/python3|-u|-m|vllm.api|X", "/usr/bin/python3 -m vllm.api"),
    ("python3|-c|connect('X')|X.py", "python3"),
    ("bash|start.sh|X", "bash start.sh"),
    ("node|-e|X|X.js", "node"),
    ("java|-Dkey=X|-jar|app.jar|X", "java app.jar"),
    ("env|KEY=X|camera_node|--ros-args|-r|__node:=cam|-p|login:=X", "env"),
    ("worker --token X __node:=cam X", "worker"),
    ("python3 serve.py X||||", "python3"),
    ("worker: X [idle]", "worker"),
];

const SECRET: &str = "s3cr3t";

/// Each holds GPU memory, so that every process table lists it.
fn set_processes(rig: &Rig, processes: &[(u32, &str, &str)]) {
    let (stat, mut clients) = (rig.get("proc/900/stat"), "CLIENT PROCESS PID SIZE\n".to_owned());
    for (pid, comm, line) in processes {
        rig.set(&format!("proc/{pid}/cmdline"), &(line.replace('|', "\0") + "\0"));
        rig.set(&format!("proc/{pid}/stat"), &stat.replace("900 (sshd)", &format!("{pid} ({comm})")));
        clients += &format!("user {comm} {pid} 4K\n");
    }
    rig.set(NVMAP_FILE, &format!("{clients}total {}K\n", 4 * processes.len()));
}

/// All payloads, decompressed.
pub(crate) fn plain_text(frames: &[Frame]) -> String {
    let plain = |frame: &Frame| {
        let (is_compressed, payload) = (frame.as_bytes()[6] & 1 == 1, &frame.as_bytes()[ENVELOPE_BYTES..]);
        if is_compressed { zstd::decode_all(payload).unwrap() } else { payload.to_vec() }
    };
    String::from_utf8_lossy(&frames.iter().flat_map(plain).collect::<Vec<_>>()).into_owned()
}

fn text_of(recording: &Path) -> String {
    plain_text(&frames_of(recording))
}

fn row_of(report: &Value, pid: u32) -> Option<&Value> {
    report["processes"].as_array().unwrap().iter().find(|row| row["pid"] == pid)
}

#[test]
fn a_secret_in_any_position_of_a_command_line_is_in_no_output() {
    let rig = Rig::new(ORIN);
    let mut lines: Vec<_> = LINES.iter().map(|(line, _)| line.replace('X', SECRET)).collect();
    for (line, _) in LINES {
        let words: Vec<_> = line.split('|').collect();
        // The word after `-m` is a module whatever it says.
        for at in (1..=words.len()).filter(|&at| words[at - 1] != "-m") {
            for planted in ["X", "--option=X", "rtsp://me:X@cam/a.py"] {
                lines.push([&words[..at], &[planted], &words[at..]].concat().join("|").replace('X', SECRET));
            }
        }
    }
    let title = format!("w {SECRET} --x");
    let mut processes: Vec<_> = (10_000..).zip(&lines).map(|(pid, line)| (pid, "worker", line.as_str())).collect();
    // Such a process has the start of its title as its name too.
    processes.push((9999, &title, &title));
    assert!((150..256).contains(&processes.len()), "a table lists 256 holders");
    set_processes(&rig, &processes);

    let serve = ["serve", "--listen", "127.0.0.1:0", "--black-box", "64MiB", "--prometheus", "127.0.0.1:0"];
    let (_agent, ticket) = rig.start(&mut rig.agent(&serve));
    let (watcher, recorder) = (Watcher::new(&ticket), rig.record(&ticket, "run.mcap"));
    wait_until(|| row_of(&rig.report("run.mcap"), 9999).is_some());
    super::events::log(&rig, 2, &format!("Out of memory: Killed process 9999 ({title}) total-vm:1kB"));
    wait_until(|| rig.report("run.mcap")["findings"].to_string().contains("Linux killed w (9999)"));
    assert!(recorder.terminate().success());
    output_of(&mut rig.laptop(&["pull", &ticket, "-o", "pulled.mcap"]));
    let mut run = rig.agent(&["run", "--trace", "off", "-o", "own.mcap", "--", "cat"]);
    let mut run = Running(run.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| rig.path("own.mcap").exists() && row_of(&rig.report("own.mcap"), 9999).is_some());
    assert!(run.0.wait().unwrap().success());

    let report = rig.report("run.mcap");
    (10_000..).zip(LINES).for_each(|(pid, (_, shown))| assert_eq!(row_of(&report, pid).unwrap()["command"], shown));
    assert_eq!(row_of(&report, 10_012).unwrap()["ros_node"], "/cam");
    let mut outputs = vec![
        plain_text(&Vec::from_iter(watcher.seen().frames.iter().map(|(frame, _)| frame.clone()))),
        report.to_string(),
        output_of(&mut rig.laptop(&["export", "run.mcap", "--format", "perfetto", "-o", "-"])),
        rig.http("GET /metrics HTTP/1.1\r\n\r\n"),
        status_of(&mut rig.agent_without_root(&[])).to_string(),
        rig.status()["processes"].to_string(),
        String::from_utf8_lossy(&rig.agent(&["capture-board", "-"]).output().unwrap().stdout).into_owned(),
    ];
    outputs.extend(["run.mcap", "pulled.mcap", "own.mcap"].map(|name| text_of(&rig.path(name))));
    outputs.extend(std::fs::read_dir(rig.path("state/black-box")).unwrap().map(|file| text_of(&file.unwrap().path())));
    for (index, output) in outputs.iter().enumerate() {
        assert!(output.contains("worker"), "output {index} has no process at all");
        assert_eq!(
            output.find(SECRET).map(|at| &output[output.floor_char_boundary(at - 60)..at]),
            None,
            "output {index}"
        );
    }
}

#[test]
fn whole_lines_are_sent_on_request_and_masked() {
    let rig = Rig::new(ORIN);
    std::fs::write(rig.path("agent.conf"), "arguments = on\n").unwrap();
    for flags in [&["--arguments"][..], &["--config", "agent.conf"]] {
        let _agent = rig.start(rig.agent(&["serve", "--listen", "127.0.0.1:0"]).args(flags));
        let command = || row_of(&status_of(&mut rig.agent_without_root(&[])), 4242).map(|row| row["command"].clone());
        wait_until(|| command().is_some());
        assert_eq!(command().unwrap(), "python3 serve.py --source rtsp://***@10.0.0.7/h264 --api-key ***");
    }
}

#[test]
fn a_recording_has_no_trace_of_a_process_that_ended_before_it() {
    let rig = Rig::new(ORIN);
    set_processes(&rig, &[(77, "bygone", "/opt/bygone")]);
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| seen.frames.iter().any(|(frame, _)| frame.kind() == Kind::PROCESSES));
    set_processes(&rig, &[]);
    std::fs::rename(rig.path("root/proc/77"), rig.path("gone")).unwrap();
    watcher.wait_until(|seen| seen.store.events().all().iter().any(|timed| timed.event.title().contains("bygone")));

    let recorder = rig.record(&ticket, "run.mcap");
    wait_until(|| row_of(&rig.report("run.mcap"), 4242).is_some());
    assert!(recorder.terminate().success());
    let frames = frames_of(&rig.path("run.mcap"));
    assert!(
        !plain_text(&frames).contains("bygone") && frames.iter().all(|frame| frame.time_ns() >= frames[0].time_ns())
    );
    assert_eq!(rig.report("run.mcap")["lost"]["readings"], 0);
}

fn succeeds_with_input(command: &mut Command, input: &str) -> bool {
    let mut child = Running(command.stdin(Stdio::piped()).stderr(Stdio::null()).stdout(Stdio::null()).spawn().unwrap());
    child.0.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.0.wait().unwrap().success()
}

#[test]
fn each_command_takes_its_ticket_from_standard_input_or_the_environment() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "1MiB"]));
    for (verb, flags) in
        [("record", "-o a --force --duration 10ms"), ("pull", "-o a --force"), ("trace", ""), ("boards add", "")]
    {
        let command =
            |board: &str| rig.laptop(&format!("{verb} {board} {flags}").split_whitespace().collect::<Vec<_>>());
        assert!(succeeds_with_input(&mut command("-"), &format!("\u{feff}{ticket}\r\n")), "{verb}");
        output_of(command("").env("TEGRALENS_TICKET", &ticket));
        // On the board itself, its agent is taken.
        output_of(&mut command(""));
        let refusal = command("").env("TEGRALENS_RUNTIME_DIR", rig.path("laptop")).output().unwrap();
        assert!(
            refusal.status.code() == Some(2) && String::from_utf8_lossy(&refusal.stderr).contains("TEGRALENS_TICKET")
        );
        assert!(!succeeds_with_input(&mut command("-"), ""));
    }
    let switched = rig.laptop(&["trace", "kernels"]).env("TEGRALENS_TICKET", &ticket).output().unwrap();
    let named = rig.laptop(&["trace", "orin-01", "kernels"]).output().unwrap();
    assert_eq!(switched, named);
    assert_eq!(rig.laptop(&["trace", "kernels"]).output().unwrap(), named);
}

#[test]
fn json_has_no_raw_control_and_still_says_the_same() {
    const NAME: &str = "a\u{9b}2J\u{7f}\u{202e}";

    let rig = Rig::new(ORIN);
    set_processes(&rig, &[(77, NAME, "/opt/a")]);
    let (_agent, ticket) = rig.serve();
    let recorder = rig.record(&ticket, "run.mcap");
    wait_until(|| {
        rig.report("run.mcap")["duration_s"].as_f64() > Some(2.0) && row_of(&rig.report("run.mcap"), 77).is_some()
    });
    assert!(recorder.terminate().success());
    for mut command in [
        rig.agent(&["status", "--json"]),
        rig.laptop(&["report", "run.mcap", "--json"]),
        rig.laptop(&["export", "run.mcap", "--format", "perfetto", "-o", "-"]),
    ] {
        let json = output_of(&mut command);
        assert!(json.chars().all(|it| it == '\n' || !it.is_control() && it != '\u{202e}'), "{command:?}");
        let value: Value = serde_json::from_str(&json).unwrap();
        assert!(value.to_string().contains(NAME), "{command:?}");
    }
}
