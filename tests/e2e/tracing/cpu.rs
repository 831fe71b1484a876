//! The sampling of threads, as far as it does not depend on the machine's speed.
//! `tests/system/tracing/cpu.sh` plants faults.

use tegralens_model::store::CpuLog;
use tegralens_tests::{Seen, wait_until};

use super::*;

fn log_of(seen: &Seen) -> Option<&CpuLog> {
    seen.store.activity().programs().first().map(|program| &program.cpu)
}

fn thread_names(pid: u32) -> Vec<String> {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok()).collect()
}

#[test]
fn a_running_program_is_switched_from_the_board_and_from_the_laptop_and_nothing_stays_behind() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let mut program = Program::watched(&mut Program::command(&rig, "--trace kernels"), &watcher);
    let pid = program.pid();
    let open_files = || std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let (threads_before, files_before) = (thread_names(pid).len(), open_files());
    assert!(!log_of(&watcher.seen()).unwrap().has_samples());

    let listed = output_of(&mut rig.agent_without_root(&["trace", "--cpu"]));
    assert!(listed.contains(": kernels\n") && listed.contains("Its threads are sampled."), "{listed}");
    wait_until(|| {
        assert!(program.order("kernel _Z5knownv 10 500"));
        log_of(&watcher.seen()).unwrap().threads.get(&pid).is_some_and(|thread| thread.streams.contains(&7))
    });

    let listed = output_of(rig.laptop(&["trace", "--no-cpu"]).env("TEGRALENS_TICKET", &ticket));
    assert!(!listed.contains("sampled"), "{listed}");
    watcher.wait_until(|seen| !log_of(seen).unwrap().is_on);
    wait_until(|| thread_names(pid).len() == threads_before && open_files() <= files_before);
    assert!(!std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("perf_event"));
    program.exit();
}

#[test]
fn run_samples_by_default_and_env_when_asked() {
    let rig = rig_with_program();
    let programs_with_samples = |flags| traced(&rig, flags, &[], &["fork"]).0["cpu"].as_array().unwrap().len();
    assert_eq!(["", "--no-cpu", "--trace off", "--trace off --cpu"].map(programs_with_samples), [1, 0, 0, 1]);
    let variable = |flags: &[&str]| output_of(rig.agent(&["env"]).args(flags)).contains("TEGRALENS_CPU=1");
    assert_eq!([variable(&[]), variable(&["--cpu"]), variable(&["--cpu", "--docker"])], [false, true, true]);
}

#[test]
fn a_user_without_rights_gets_states_and_where_a_thread_sleeps() {
    let rig = rig_with_program();
    let (_agent, ticket) = rig.serve();
    let (watcher, recorder) = (Watcher::new(&ticket), rig.record(&ticket, "run.mcap"));
    let mut command = Program::command(&rig, "--cpu");
    let program = Program::watched(without_privilege(&rig, &mut command), &watcher);
    watcher.wait_until(|seen| log_of(seen).unwrap().sampled_ns > 2_000_000_000);
    program.exit();
    recorder.terminate();

    let samples = &rig.report("run.mcap")["cpu"][0];
    assert!(samples["threads"][0]["asleep_ns"].as_u64() > Some(500_000_000), "{samples}");
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    assert_eq!(
        samples["notes"].to_string().contains("who had a core is not seen"),
        level.trim().parse().unwrap_or(4) > 0
    );
}
