//! `run` and `env` as commands.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use tegralens_tests::{asset, error_of, wait_until};

use super::*;

/// The agent on the Tegra tree, as a user who is not root.
fn unprivileged_on_tegra(rig: &Rig, arguments: &[&str]) -> Command {
    // That user may not be able to reach the build's directory.
    if !rig.path("agent").exists() {
        output_of(Command::new("cp").arg(rig.agent(&[]).get_program()).arg(rig.path("agent")));
    }
    let mut command = Command::new(rig.path("agent"));
    command.current_dir(rig.path("")).env("LD_LIBRARY_PATH", rig.path("")).env_remove("TEGRALENS_RUNTIME_DIR");
    without_privilege(rig, command.args(["--root", "root", "--state-dir", "own"]).args(arguments));
    command
}

/// Says when it is ready, and exits with 7 on SIGTERM.
const PATIENT: &str = "trap 'exit 7' TERM; echo >ready; while sleep 0.05; do :; done";

#[test]
fn run_passes_on_arguments_signals_and_failures() {
    let rig = rig_with_program();
    assert_eq!(output_of(run(&rig, "-- printf %s| --root").arg("a b")), "--root|a b|");
    for (name, number) in [("TERM", 15), ("SEGV", 11), ("PIPE", 13), ("KILL", 9)] {
        let output = run(&rig, "-- sh -c").arg(format!("ulimit -c 0; kill -{name} $$")).output().unwrap();
        assert_eq!(output.status.signal(), Some(number));
    }
    let patient = Running(run(&rig, "-- sh -c").arg(PATIENT).stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| rig.path("ready").exists());
    assert_eq!(patient.terminate().code(), Some(7));
    assert!(error_of(&mut run(&rig, "-- ./absent")).contains("cannot run ./absent"));
}

#[test]
fn a_recording_tells_whether_its_program_failed_or_was_stopped() {
    let rig = rig_with_program();
    for (script, kinds) in
        [("true", json!([])), ("exit 4", json!([["program_failed"]])), ("kill -INT $$", json!([["program_stopped"]]))]
    {
        // Tests that a shell has started in the background inherit an ignored SIGINT.
        run(&rig, "--force --output run.mcap -- env --default-signal=INT sh -c").arg(script).output().unwrap();
        assert_eq!(columns(&rig.report("run.mcap")["events"], &["kind"]), kinds, "{script}");
    }
}

#[test]
fn the_program_inherits_ignored_and_blocked_signals_as_if_run_were_not_there() {
    let rig = rig_with_program();
    let traced = run(&rig, "--");
    let traced: Vec<_> = [traced.get_program()].into_iter().chain(traced.get_args()).collect();
    for flags in [&["--default-signal"][..], &["--ignore-signal=CHLD,PIPE,HUP", "--block-signal=USR1,WINCH"]] {
        let masks = |wrapper: &[_]| {
            let mut command = Command::new("env");
            command.current_dir(rig.path("")).args(flags).args(wrapper);
            let lines = output_of(command.args(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]));
            // The C library keeps the signals from 32 on for itself.
            Vec::from_iter(lines.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap() % (1 << 31)))
        };
        assert_eq!(masks(&traced), masks(&[]));
    }
}

/// The launcher starts the program, which takes its orders from the test, and ends.
fn launched(rig: &Rig, flags: &str) -> Program {
    let mut command = run(rig, &format!("{flags} --force --output run.mcap -- sh -c"));
    command.arg("exec 3<&0; ./program <&3 & while [ ! -e go ]; do sleep 0.01; done; exit 5");
    let log = std::fs::File::create(rig.path("log")).unwrap();
    let mut program =
        Program(Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap()));
    program.order("kernel early 3 100");
    std::fs::write(rig.path("go"), "").unwrap();
    program
}

#[test]
fn run_follows_what_a_launcher_leaves_running_and_says_so_if_it_has_to_stop_early() {
    for (flags, is_interrupted) in [("", false), ("", true), ("--no-wait", false)] {
        let rig = rig_with_program();
        let log = || std::fs::read_to_string(rig.path("log")).unwrap();
        let mut program = launched(&rig, flags);
        // Waiting would close the program's input, and so end it.
        let orders = program.0.0.stdin.take().unwrap();
        if flags.is_empty() {
            wait_until(|| log().contains("Tracing goes on"));
            writeln!(&orders, "kernel late 4 100\n{}", if is_interrupted { "" } else { "exit 0" }).unwrap();
        }
        is_interrupted.then(|| program.0.signal(Signal::INT));
        assert_eq!(program.0.0.wait().unwrap().code(), Some(5));

        let (report, is_whole) = (rig.report("run.mcap"), flags.is_empty() && !is_interrupted);
        assert_eq!(
            (&report["complete"], log().contains("The trace ends while program (")),
            (&json!(is_whole), !is_whole)
        );
        assert!(!is_whole || columns(&report["kernels"], &["count"]) == json!([[4], [3]]), "{report}");
    }
}

#[test]
fn an_idle_daemon_that_is_not_traced_does_not_hold_run() {
    let rig = rig_with_program();
    let mut command = run(&rig, "--output run.mcap -- sh -c");
    let mut run = Program::spawn(command.arg("exec 3<&0; cat <&3 >/dev/null &"));
    let _input = run.0.0.stdin.take();
    assert!(run.0.0.wait().unwrap().success());
    let report = rig.report("run.mcap");
    assert!(report["complete"] == true && report["remarks"][0].as_str().unwrap().contains("cat ("), "{report}");
}

#[test]
fn killing_run_kills_its_program() {
    let rig = rig_with_program();
    let mut program = Program::spawn(run(&rig, "-- ./program").env("TMPDIR", rig.path("")));
    program.order("copy");
    program.0.signal(Signal::KILL);
    assert_eq!(program.0.0.stdout.as_mut().unwrap().read(&mut [0]).unwrap(), 0);
}

#[test]
fn without_an_agent_run_prints_the_top_kernels_and_explains_them() {
    let rig = rig_with_program();
    let orders =
        ["kernel redzone_checker 3 1000", "kernel _Z4mineIfEvPT_ 1 1000", "memory 8 4096", "memory 9 99999999999"];
    let (_, summary) = traced(&rig, "", &[], &orders);
    for line in [
        "The GPU ran 4 operations, which took 4.00 µs.",
        "  75.0%   3.00 µs         3   1.00 µs  redzone_checker  (XLA: autotuning's check that a trial kernel wrote",
        "  25.0%   1.00 µs         1   1.00 µs  mine\n",
        "An allocation of 93.1 GiB failed in program (",
        "holding 4.00 KiB of GPU memory.",
    ] {
        assert!(summary.contains(line), "{line}\n{summary}");
    }
}

#[test]
fn run_says_why_no_kernels_came() {
    let rig = rig_with_program();
    for (flags, refusal, order, reason) in [
        ("--trace memory", "0", "copy", "this mode does not record them"),
        ("", "35", "copy", "Not traced: tracing needs root"),
        ("", "0", "fork", "no work of its own ended"),
        ("", "0", "kernel untimed 1 0", "their records were lost"),
    ] {
        let (_, summary) = traced(&rig, flags, &[("MOCK_CUPTI_REFUSAL", refusal)], &[order]);
        assert!(summary.contains(reason), "{summary}");
    }
    let output = run(&rig, "-- true").env("TEGRALENS_CUPTI", "/absent/libcupti.so").output().unwrap();
    let summary = String::from_utf8(output.stderr).unwrap();
    assert!(summary.contains("there is no /absent/libcupti.so") && summary.contains("never loaded"), "{summary}");
}

#[test]
fn an_earlier_recording_outlives_a_slip() {
    let rig = rig_with_program();
    std::fs::write(rig.path("old.mcap"), "precious").unwrap();
    assert!(error_of(&mut run(&rig, "--output old.mcap -- true")).contains("--force"));
    assert!(error_of(&mut run(&rig, "--output old.mcap --force -- ./absent")).contains("cannot run"));
    assert!(error_of(&mut run(&rig, "--output absent/new.mcap -- true")).contains("cannot create absent/new.mcap"));
    assert_eq!(std::fs::read_to_string(rig.path("old.mcap")).unwrap(), "precious");
}

#[test]
fn on_a_tegra_run_refuses_to_start_without_root_and_doctor_says_so() {
    let rig = rig_with_program();
    assert!(error_of(&mut unprivileged_on_tegra(&rig, &["run", "--", "touch", "started"])).contains("run --sudo"));
    assert!(!rig.path("started").exists());
    assert!(output_of(&mut unprivileged_on_tegra(&rig, &["doctor"])).contains("Kernel tracing         needs root"));
}

#[test]
fn sudo_keeps_the_whole_environment_off_its_command_line_and_passes_signals() {
    let rig = rig_with_program();
    std::fs::create_dir(rig.path("venv")).unwrap();
    output_of(Command::new("cp").arg(asset("support/mocks/sudo.sh")).arg(rig.path("venv/sudo")));
    std::os::unix::fs::symlink("/bin/sh", rig.path("venv/only-here")).unwrap();
    let sudo = |script: &str| {
        let mut command =
            unprivileged_on_tegra(&rig, &["run", "--sudo", "--trace=full", "--", "only-here", "-c", script]);
        command.env("PATH", format!("{}:/usr/bin:/bin", rig.path("venv").display())).env("TOKEN", "two\nlines=secret");
        command
    };
    let printed = output_of(&mut sudo(r#"echo "$TOKEN $TEGRALENS_TRACE $LD_LIBRARY_PATH""#));
    assert_eq!(printed, format!("two\nlines=secret full {}\n", rig.path("").display()));
    assert!(!std::fs::read_to_string(rig.path("sudo.log")).unwrap().contains("secret"));

    let patient = Running(sudo(PATIENT).stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| rig.path("ready").exists());
    assert_eq!(patient.terminate().code(), Some(7));
}

#[test]
fn env_defaults_to_memory_and_refuses_a_path_that_needs_quoting() {
    let rig = Rig::new(ORIN);
    assert!(output_of(&mut rig.agent(&["env"])).contains("\nTEGRALENS_TRACE=memory\n"));
    assert!(error_of(rig.agent(&["env"]).env("TEGRALENS_RUNTIME_DIR", "/a b")).contains("needs quoting"));
}

#[test]
fn a_changed_probe_is_replaced_and_root_refuses_one_that_others_can_replace() {
    let rig = Rig::new(ORIN);
    let _agent = rig.serve();
    let probe = rig.path("state/run/libtegralens_probe.so");
    std::fs::write(&probe, "something else").unwrap();
    output_of(&mut rig.agent(&["env"]));
    assert!(std::fs::read(&probe).unwrap().starts_with(b"\x7fELF"));

    std::fs::set_permissions(rig.path("state"), PermissionsExt::from_mode(0o777)).unwrap();
    let output = rig.agent(&["env"]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stderr).contains("others can write"),
        rustix::process::geteuid().is_root()
    );
}
