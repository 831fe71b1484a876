//! The real probe, as the agent carries it, in a program with stand-ins for libcupti, the driver and NVTX.

mod counters;
mod cpu;
mod faults;
mod harm;
mod intruders;
mod layers;
mod many;
mod metrics;
mod modes;
mod opencl;
mod profilers;
mod run;

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tegralens_tests::{Rig, Running, Watcher, output_of};

use crate::ORIN;

/// On a machine that is no Tegra, so that any user may trace.
fn rig_with_program() -> Rig {
    let rig = Rig::new(ORIN);
    std::fs::create_dir(rig.path("plain")).unwrap();
    rig.compile("driver.c", "libcuda.so.1", &["-shared", "-fPIC"]);
    rig.compile("cupti.c", "libcupti.so", &["-shared", "-fPIC", "-pthread"]);
    rig.compile("cuda_program.c", "program", &["-pthread", "-L.", "-lcupti", "-ldl"]);
    rig
}

fn run(rig: &Rig, flags: &str) -> Command {
    let mut command = rig.agent_without_root(&["--root", "plain", "run"]);
    command.args(flags.split_whitespace());
    command
}

/// Has the program obey `orders` under `run --output`, and gives the report and what `run` printed.
#[track_caller]
fn traced(rig: &Rig, flags: &str, variables: &[(&str, &str)], orders: &[&str]) -> (Value, String) {
    let mut command = run(rig, &format!("{flags} --force --output run.mcap -- ./program"));
    command.envs(variables.iter().copied()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "{}", orders.join("\n")).unwrap();
    let output = child.wait_with_output().unwrap();
    let summary = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(0), b"done\n".repeat(orders.len())), "{summary}");
    (rig.report("run.mcap"), summary)
}

/// These keys of each row.
fn columns(rows: &Value, keys: &[&str]) -> Value {
    json!(
        rows.as_array().unwrap().iter().map(|row| keys.iter().map(|key| &row[key]).collect()).collect::<Vec<Vec<_>>>()
    )
}

/// Has `command` run as a user who is not root, and may use the rig.
fn without_privilege<'a>(rig: &Rig, command: &'a mut Command) -> &'a mut Command {
    const NOBODY: u32 = 65_534;

    if rustix::process::geteuid().is_root() {
        output_of(Command::new("chmod").arg("a+rwx").arg(rig.path("")));
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

struct Program(Running);

impl Program {
    /// As a service is started: with what `env` prints.
    fn command(rig: &Rig, flags: &str) -> Command {
        let printed = output_of(rig.agent_without_root(&["--root", "plain", "env"]).args(flags.split_whitespace()));
        let mut command = Command::new(rig.path("program"));
        command.envs(printed.lines().map(|line| line.split_once('=').unwrap())).env("LD_LIBRARY_PATH", rig.path(""));
        command
    }

    fn start(rig: &Rig, variables: &[(&str, &str)]) -> Self {
        Self::spawn(Self::command(rig, "--trace kernels").envs(variables.iter().copied()))
    }

    fn spawn(command: &mut Command) -> Self {
        Self(Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()))
    }

    /// Once the watcher has heard of it.
    fn watched(command: &mut Command, watcher: &Watcher) -> Self {
        let program = Self::spawn(command);
        let pid = Some(program.pid());
        watcher.wait_until(|seen| seen.store.activity().programs().iter().any(|program| program.pid == pid));
        program
    }

    fn pid(&self) -> u32 {
        self.0.0.id()
    }

    /// Says whether it was done, and not refused.
    fn order(&mut self, line: &str) -> bool {
        let (child, mut answer) = (&mut self.0.0, [0; 5]);
        writeln!(child.stdin.as_ref().unwrap(), "{line}").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut answer).unwrap();
        answer == *b"done\n"
    }

    /// Says whether all were done.
    fn obeys(&mut self, lines: &[&str]) -> bool {
        lines.iter().all(|line| self.order(line))
    }

    fn exit(mut self) {
        writeln!(self.0.0.stdin.as_ref().unwrap(), "exit 42").unwrap();
        assert_eq!(self.0.0.wait().unwrap().code(), Some(42));
    }
}
