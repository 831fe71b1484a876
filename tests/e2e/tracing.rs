//! The real probe, as the agent carries it, in a program with a stand-in for libcupti.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;
use tegralens_link::Ticket;
use tegralens_protocol::{Board, Kind, Payload, ProbeStatus};
use tegralens_tests::{Rig, Running, Watcher, error_of, output_of, wait_until};

use crate::{GPU_LOAD_FILE, ORIN};

fn rig_with_program() -> Rig {
    let rig = Rig::new(ORIN);
    rig.compile("driver.c", "libcuda.so.1", &["-shared", "-fPIC"]);
    rig.compile("cupti.c", "libcupti.so", &["-shared", "-fPIC", "-pthread"]);
    rig.compile("cuda_program.c", "program", &["-L.", "-lcupti", "-ldl"]);
    rig
}

struct Program(Running);

impl Program {
    fn start(rig: &Rig, variables: &[(&str, &str)]) -> Self {
        let mut run = rig.agent(&["run", "--", "./program"]);
        run.envs(variables.iter().copied()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        Self(Running(run.spawn().unwrap()))
    }

    fn order(&mut self, line: &str) {
        let child = &mut self.0.0;
        writeln!(child.stdin.as_ref().unwrap(), "{line}").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0; b"done\n".len()]).unwrap();
    }

    fn exit(mut self) {
        writeln!(self.0.0.stdin.as_ref().unwrap(), "exit 42").unwrap();
        assert_eq!(self.0.0.wait().unwrap().code(), Some(42));
    }
}

#[test]
fn every_kernel_reaches_the_report_with_old_and_new_cupti() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    for version in ["12", "130001"] {
        let file = format!("{version}.mcap");
        let recorder = rig.record(&ticket, &file);
        let mut program = Program::start(&rig, &[("MOCK_CUPTI_VERSION", version)]);
        let pid = program.0.0.id();
        let orders = [
            "kernel _ZN4demo5scaleIfEEvPT_i 40000 1000",
            "fork",
            "kernel plain 3 200",
            "kernel plain 1 600",
            "kernel untimed 2 0",
            "copy",
        ];
        orders.into_iter().for_each(|order| program.order(order));
        program.exit();
        wait_until(|| rig.report(&file)["transfers"][0].is_object());
        assert!(recorder.terminate().success());

        let report = rig.report(&file);
        let keys = ["name", "pid", "count", "total_ns", "mean_ns", "min_ns", "max_ns", "p50_ns", "p99_ns"];
        let rows: Vec<_> = report["kernels"].as_array().unwrap().iter().map(|row| keys.map(|key| &row[key])).collect();
        let expected = json!([
            ["void demo::scale<float>(float*, int)", pid, 40_000, 40_000_000, 1000, 1000, 1000, 1000, 1000],
            ["plain", pid, 4, 1200, 300, 200, 600, 200, 600],
        ]);
        assert_eq!(json!(rows), expected);
        assert_eq!(
            json!([report["transfers"][0]["name"], report["transfers"][0]["bytes"]]),
            json!(["[CUDA memcpy HtoD]", 4096])
        );
        assert_eq!(report["lost"]["kernels"], 2);
        assert!(report["duration_s"].as_f64().unwrap() < 1000.0, "kernels and readings are on one clock");
    }
}

#[test]
fn a_probe_that_cannot_trace_says_why_and_its_program_runs() {
    let rig = rig_with_program();
    rig.compile("cupti.c", "libother.so", &["-shared", "-fPIC", "-pthread"]);
    let (_agent, ticket) = rig.serve();
    let _recorder = rig.record(&ticket, "run.mcap");
    Program::start(&rig, &[("MOCK_CUPTI_REFUSAL", "35")]).exit();
    Program::start(&rig, &[("MOCK_CUPTI_REFUSAL", "39")]).exit();
    for (cupti, driver) in
        [("12", "11040"), ("14", "13000"), ("14", "11040"), ("18", "13000"), ("28", "13000"), ("28", "12090")]
    {
        Program::start(&rig, &[("MOCK_CUPTI_VERSION", cupti), ("MOCK_DRIVER_VERSION", driver)]).exit();
    }
    rig.compile("cuda_program.c", "program", &["-L.", "-lother", "-ldl"]);
    Program::start(&rig, &[("TEGRALENS_CUPTI", "/absent/libcupti.so")]).exit();

    wait_until(|| rig.report("run.mcap")["untraced"].to_string().contains("/absent"));
    assert_eq!(rig.report("run.mcap")["untraced"].as_array().unwrap().len(), 6);
    let text = output_of(&mut rig.laptop(&["report", "run.mcap"]));
    assert!(
        [
            "needs root",
            "another profiler",
            "too old for the CUDA 11.4",
            "too old for the CUDA 13.0",
            "Install the cuda-cupti package"
        ]
        .iter()
        .all(|reason| text.contains(reason)),
        "{text}"
    );
}

#[test]
fn the_probe_finds_a_late_or_restarted_agent_and_counts_what_ran_without_one() {
    let rig = rig_with_program();
    let mut program = Program::start(&rig, &[]);
    program.order("kernel early 500 100");

    let (agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| seen.operations() + seen.store.losses().kernels == 500);
    let before = watcher.seen().operations();
    agent.terminate();

    let _agent = rig.start(&mut rig.agent(&["serve", "--listen", &ticket.parse::<Ticket>().unwrap().address]));
    watcher.wait_until(|seen| seen.connections == 2 && seen.store.activity().programs()[0].is_running);
    program.order("kernel late 7 100");
    watcher.wait_until(|seen| seen.operations() == before + 7);
    assert_eq!(watcher.seen().store.activity().programs().len(), 1);
}

#[test]
fn a_stopped_agent_holds_up_neither_the_program_nor_its_exit() {
    let rig = rig_with_program();
    let (agent, _) = rig.serve();
    agent.signal(Signal::STOP);
    let mut program = Program::start(&rig, &[]);
    program.order("noise 800000");
    program.exit();
}

#[test]
fn a_viewer_that_falls_behind_a_flood_is_told_how_many_kernels_it_lost_and_loses_no_reading() {
    const KERNELS: u64 = 800_000;

    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let mut program = Program::start(&rig, &[]);
    watcher.wait_until(|seen| !seen.store.activity().programs().is_empty());

    let stalled = watcher.seen();
    program.order(&format!("noise {KERNELS}"));
    rig.set(GPU_LOAD_FILE, "1000\n");
    drop(stalled);
    watcher.wait_until(|seen| {
        seen.operations() + seen.store.losses().kernels == KERNELS && seen.value("gpu.load") == Some(100.0)
    });
    let seen = watcher.seen();
    assert!(seen.frames.iter().any(|(frame, _)| frame.kind() == Kind::MISSED));
    assert_eq!(seen.store.losses().readings, 0);
}

#[test]
fn a_malformed_oversized_or_forged_frame_ends_only_that_connection() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let mut program = Program::start(&rig, &[]);

    let hello = ProbeStatus { program: "garbage".into(), problem: None }.to_frame(1).unwrap();
    let forged = Board { name: "forged".into(), ..Board::default() }.to_frame(1).unwrap();
    let mut malformed = forged.as_bytes().to_vec();
    (malformed[4], malformed[6]) = (Kind::ACTIVITY.0 as u8, 2);
    for bytes in [&[0xff; 4][..], &malformed, forged.as_bytes()] {
        for opening in [&[][..], hello.as_bytes()] {
            let mut socket = UnixStream::connect(rig.path("state/probe.sock")).unwrap();
            socket.write_all(&[opening, bytes].concat()).unwrap();
            assert_eq!(socket.read(&mut [0]).unwrap(), 0);
        }
    }
    program.order("kernel sound 5 100");
    watcher.wait_until(|seen| seen.operations() == 5);
    let seen = watcher.seen();
    assert_eq!(
        (seen.connections, seen.store.losses(), seen.store.board().unwrap().name.as_str()),
        (1, Default::default(), "orin-01")
    );
    let dropped = seen.store.activity().programs().iter().find(|program| program.name == "garbage").unwrap();
    assert!(dropped.problem.as_ref().unwrap().contains("dropped its probe"));
}

#[test]
fn run_passes_on_arguments_signals_and_failures() {
    let rig = Rig::new(ORIN);
    assert_eq!(output_of(&mut rig.agent(&["run", "--", "printf", "%s|", "--root", "a b"])), "--root|a b|");
    assert_eq!(rig.agent(&["run", "--", "sh", "-c", "kill -TERM $$"]).output().unwrap().status.signal(), Some(15));
    let _agent = rig.serve();
    assert!(error_of(&mut rig.agent(&["run", "--", "./absent"])).contains("cannot run ./absent"));
}

#[test]
fn a_changed_probe_is_replaced_and_root_refuses_one_that_others_can_replace() {
    let rig = Rig::new(ORIN);
    let _agent = rig.serve();
    let probe = rig.path("state/libtegralens_probe.so");
    std::fs::write(&probe, "something else").unwrap();
    output_of(&mut rig.agent(&["run", "--", "true"]));
    assert!(std::fs::read(&probe).unwrap().starts_with(b"\x7fELF"));

    std::fs::set_permissions(rig.path("state"), PermissionsExt::from_mode(0o777)).unwrap();
    let output = rig.agent(&["run", "--", "true"]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stderr).contains("others can write"),
        rustix::process::geteuid().is_root()
    );
}
