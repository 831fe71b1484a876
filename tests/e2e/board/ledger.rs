//! The ledger on this machine's real memory, in a recording, and without root.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;
use tegralens_protocol::metric::Band;
use tegralens_tests::{Rig, Watcher, output_of, status_of};

use crate::{NVMAP_COUNTER_FILE, ORIN};

const GIBIBYTE: usize = 1 << 30;

#[track_caller]
pub(crate) fn assert_adds_up(status: &Value) {
    let bands = Band::ALL.map(|band| status["metrics"][band.metric_name()].as_f64());
    assert_eq!(bands.iter().flatten().sum::<f64>(), status["metrics"]["memory.total"], "{bands:?}");
    assert!(bands[..8].iter().flatten().all(|&bytes| bytes >= 0.0), "{bands:?}");
}

/// Free pages that each core keeps at hand. /proc/meminfo has no line for them, so they are unexplained. Since Linux
/// 6.7 they can be hundreds of MiB just after a large block was freed.
fn per_core_free_bytes() -> f64 {
    let zones = std::fs::read_to_string("/proc/zoneinfo").unwrap_or_default();
    let pages = zones.lines().filter_map(|line| line.trim().strip_prefix("count:")?.trim().parse::<f64>().ok());
    pages.sum::<f64>() * rustix::param::page_size() as f64
}

/// Other programs run too, so it waits for a moment in which they leave the machine's memory alone.
fn assert_moves_by_a_gibibyte<T>(band: Band, prepare: impl Fn(), act: impl Fn() -> T) {
    let rig = Rig::new(ORIN);
    let look = || {
        let status = status_of(&mut rig.agent_without_root(&[]));
        assert_adds_up(&status);
        let mut bytes = Band::ALL.map(|band| status["metrics"][band.metric_name()].as_f64().unwrap_or(0.0));
        bytes[Band::Unexplained as usize] -= per_core_free_bytes();
        bytes.map(|bytes| bytes / GIBIBYTE as f64)
    };
    tegralens_tests::wait_until(|| {
        prepare();
        let before = look();
        let _held = act();
        let after = look();
        let moves: [f64; 9] = std::array::from_fn(|index| after[index] - before[index]);
        println!("For {band:?}, the bands moved by {moves:.3?} GiB");
        (moves[band as usize] - 1.0).abs() < 0.03 && moves[Band::Unexplained as usize].abs() < 0.25
    });
}

#[test]
fn on_this_machine_a_touched_gibibyte_moves_programs_and_a_read_one_moves_cache() {
    assert_moves_by_a_gibibyte(Band::Programs, || {}, || std::hint::black_box(vec![1_u8; GIBIBYTE]));

    // Not in /tmp, which may be RAM. Its holes are read into the cache like any data.
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.as_file().set_len(GIBIBYTE as u64).unwrap();
    let evict = || rustix::fs::fadvise(file.as_file(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
    assert_moves_by_a_gibibyte(Band::Cache, evict, || {
        let (mut reader, mut buffer) = (file.reopen().unwrap(), vec![0; 1 << 20]);
        while reader.read(&mut buffer).unwrap() > 0 {}
    });
}

#[test]
fn every_moment_of_a_stream_adds_up_while_gpu_memory_moves() {
    let rig = Rig::new(ORIN);
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| seen.value("memory.ledger.gpu").is_some());
    // The table stays as it is, so only the quick counter and the free memory can show these.
    let (mut added_mib, meminfo) = (0, rig.get("proc/meminfo"));
    tegralens_tests::wait_until(|| {
        added_mib += 1;
        rig.set(NVMAP_COUNTER_FILE, &format!("{}\n", 104_497_152 + (added_mib << 20)));
        rig.set("proc/meminfo", &meminfo.replace("20000000", &(20_000_000 - (added_mib << 10)).to_string()));
        watcher.seen().store.series("memory.ledger.gpu").unwrap().min_mean_max().unwrap()[2] > 110e6
    });

    let store = &watcher.seen().store;
    for (time_ns, _) in store.series("memory.ledger.gpu").unwrap().lines(0..=i64::MAX, 1).concat() {
        let sum: f64 = Band::ALL.iter().map(|band| store.value_at(band.metric_name(), time_ns).unwrap()).sum();
        assert_eq!(sum, 32_768e6);
    }
}

/// Closes `paths` of the tree, and gives a way to run the agent as a user who cannot open them.
fn without_root<'a>(rig: &'a Rig, paths: &[&str]) -> impl Fn() -> Command + use<'a> {
    const NOBODY: u32 = 65_534;
    let set_mode = |path, mode| std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    // That user may not reach the build directory. A copy by another process leaves this one no open file to hand on.
    output_of(Command::new("cp").arg(rig.agent(&[]).get_program()).arg(rig.path("agent")));
    set_mode(rig.path(""), 0o755);
    paths.iter().for_each(|path| set_mode(rig.path("root").join(path), 0));
    move || {
        let mut command = Command::new(rig.path("agent"));
        command.arg("--root").arg(rig.path("root")).current_dir("/");
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

/// So that a user other than root can remove the tree.
fn reopen_debugfs(rig: &Rig) {
    std::fs::set_permissions(rig.path("root/sys/kernel/debug"), PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn without_root_it_adds_up_and_says_what_it_could_not_see() {
    let rig = Rig::new(ORIN);
    let with_root = rig.status();
    let agent = without_root(&rig, &["sys/kernel/debug", "dev/kmsg"]);
    let (status, screen, doctor) =
        (status_of(&mut agent()), output_of(agent().arg("status")), output_of(agent().arg("doctor")));
    reopen_debugfs(&rig);

    assert_adds_up(&status);
    let hidden = ["gpu", "gpu_pool", "unexplained"]
        .map(|band| with_root["metrics"][format!("memory.ledger.{band}")].as_f64().unwrap());
    assert_eq!(status["metrics"]["memory.ledger.unexplained"], hidden.iter().sum::<f64>());
    for name in
        ["memory.ledger.gpu", "memory.ledger.gpu_pool", "gpu.holders", "emc.load", "engine.vic.load", "kernel_log.lost"]
    {
        assert!(status["unavailable"][name].as_str().unwrap().starts_with("needs root"), "{name}");
    }
    assert!(status["processes"][0]["gpu_bytes"].is_null() && status["metrics"]["engine.vic.clock"].is_number());
    assert!(screen.contains("includes what could not be read: GPU, GPU pool"), "{screen}");
    assert!(doctor.contains("`sudo tegralens-agent install`"), "{doctor}");
}

#[test]
fn on_l4t_32_the_gpus_bands_need_no_root_and_the_rails_do() {
    let rig = Rig::new("nano-r32");
    let names = [0, 1, 2].map(|channel| format!("sys/bus/i2c/drivers/ina3221x/6-0040/iio:device0/rail_name_{channel}"));
    let status = status_of(&mut without_root(&rig, &["sys/kernel/debug", &names[0], &names[1], &names[2]])());
    reopen_debugfs(&rig);
    assert_eq!(status["metrics"]["memory.ledger.gpu"], 244_748.0 * 1024.0);
    assert!(status["unavailable"]["power.total"].as_str().unwrap().starts_with("needs root"));
}

#[test]
fn a_sleeping_process_of_this_machine_is_followed_when_it_wakes_and_keeps_its_peak() {
    let rig = Rig::new(ORIN);
    let script = "read go; x=$(head -c 50000000 /dev/zero | tr '\\0' x); read go; : --token=hunter2";
    let mut shell = tegralens_tests::Running(
        Command::new("sh").args(["-c", script]).stdin(std::process::Stdio::piped()).spawn().unwrap(),
    );
    let pid = shell.0.id();
    let _agent = rig.start(&mut rig.agent_without_root(&["serve", "--listen", "127.0.0.1:0"]));
    let row_in = |list: &str| {
        status_of(&mut rig.agent_without_root(&[]))[list]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["pid"] == pid)
            .cloned()
    };

    tegralens_tests::wait_until(|| row_in("processes").is_some_and(|row| row["cpu_percent"] == 0.0));
    shell.0.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    tegralens_tests::wait_until(|| row_in("processes").unwrap()["cpu_bytes"].as_u64() > Some(50_000_000));
    shell.0.kill().unwrap();
    tegralens_tests::wait_until(|| row_in("exited").is_some());
    let exited = row_in("exited").unwrap();
    assert!(exited["peak_cpu_bytes"].as_u64() > Some(50_000_000), "{exited}");
    assert!(exited["command"].as_str().unwrap().ends_with("sh"), "{exited}");
}
