//! What `top` costs beside jtop on one tree, and what `watch` costs at 25,000 kernels a second.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use procfs::process::Process;
use tegralens_protocol::{ActivityEncoder, Payload};
use tegralens_tests::{Pty, Rig, Running, Workload, monotonic_ns, output_of, wait_until};

use crate::background::{BackgroundProcesses, PROCESSES};

const WARM_UP: Duration = Duration::from_secs(15);
const LENGTH: Duration = Duration::from_secs(60);

/// By then the watcher holds all of the past that it ever does.
const WATCHER_WARM_UP: Duration = Duration::from_mins(11);

const KERNELS_PER_SECOND: u64 = 25_000;

/// Gives jtop the tree as `/sys` and over `/etc`, and a `/run` of its own. Nothing outside can be written there.
const IN_TREE: &str = "mount --bind root/stat /proc/stat && mount --bind root/sys /sys && \
    mount --bind run /run && mount -t overlay overlay -o lowerdir=root/etc:/etc /etc && exec \"$@\"";

/// jtop takes a machine that is no aarch64 for no Jetson, and keeps its settings beside its Python.
const JTOP: &str = "import platform, sys; platform.machine = lambda: 'aarch64'; sys.base_prefix = '/run'; from jtop.__main__ import main; main()";

/// Some processes, with all that they have started.
struct Group(Vec<Process>);

impl Group {
    fn of(programs: &[&Running]) -> Self {
        let mut pids: Vec<_> = programs.iter().map(|program| program.0.id() as i32).collect();
        let stats: Vec<_> = procfs::process::all_processes().unwrap().flatten().flat_map(|it| it.stat()).collect();
        while let Some(child) = stats.iter().find(|stat| pids.contains(&stat.ppid) && !pids.contains(&stat.pid)) {
            pids.push(child.pid);
        }
        Self(pids.into_iter().flat_map(Process::new).collect())
    }

    /// The scheduler's own count is exact, but lacks threads that have ended. The one in ticks has those.
    fn cpu_ns(&self) -> u64 {
        let exact = |process: &Process| {
            process.tasks().unwrap().flatten().flat_map(|it| it.schedstat()).map(|it| it.sum_exec_runtime).sum::<u64>()
        };
        self.0.iter().map(|process| exact(process).max(tegralens_tests::cpu_ns(process))).sum()
    }

    /// Pages that several processes share count once.
    fn memory_mib(&self) -> f64 {
        let share = |process: &Process| process.smaps_rollup().unwrap().memory_map_rollup.0[0].extension.map["Pss"];
        self.0.iter().map(share).sum::<u64>() as f64 / f64::from(1 << 20)
    }

    fn peak_rss_mib(&self) -> f64 {
        self.0.iter().map(|process| process.status().unwrap().vmhwm.unwrap() as f64 / 1024.0).sum()
    }
}

/// Measures groups at the same time, while `wait` passes the time. Each may have a terminal.
fn compare(groups: &[(&str, Group, Option<&Pty>)], mut wait: impl FnMut(Duration)) {
    let read = || Vec::from_iter(groups.iter().map(|(_, group, pty)| (group.cpu_ns(), pty.map(|it| it.bytes().len()))));
    let before = read();
    wait(LENGTH);
    for (((label, group, _), before), after) in groups.iter().zip(before).zip(read()) {
        let percent = 100.0 * (after.0 - before.0) as f64 / LENGTH.as_nanos() as f64;
        let output =
            after.1.zip(before.1).map(|(after, before)| format!("{}", (after - before) as u64 / LENGTH.as_secs()));
        let (memory, peak) = (group.memory_mib(), group.peak_rss_mib());
        println!("{label:<44}{percent:>10.2}{memory:>10.1}{peak:>14.1}{:>12}", output.unwrap_or_default());
    }
}

/// Adds the limits and the settings that jtop reads, and the agent does not.
fn complete_for_jtop(rig: &Rig) {
    let directories = |pattern: &str| {
        output_of(Command::new("sh").args(["-c", &format!("ls -d {pattern}")]).current_dir(rig.path("root")))
    };
    let of_cores = ["scaling_min_freq", "scaling_max_freq", "cpuinfo_min_freq", "cpuinfo_max_freq", "scaling_governor"];
    for (pattern, files) in [
        ("sys/devices/system/cpu/cpu[0-9]*/cpufreq", &of_cores[..]),
        ("sys/class/devfreq/*", &["governor", "min_freq", "max_freq"]),
        ("sys/kernel/debug/bpmp/debug/clk/emc", &["min_rate", "max_rate"]),
    ] {
        for directory in directories(pattern).lines() {
            files.iter().for_each(|file| rig.set(&format!("{directory}/{file}"), "2201600\n"));
        }
    }
    rig.set("sys/class/devfreq/17000000.gpu/device/of_node/name", "gpu");
    // It reaches the same sensors by other paths.
    let mut links = vec![
        ("class/devfreq/17000000.gpu/device/load".to_owned(), "devices/platform/bus@0/17000000.gpu/load".to_owned()),
        ("devices/virtual/thermal".to_owned(), "class/thermal".to_owned()),
    ];
    for monitor in [1, 2] {
        rig.set(&format!("sys/bus/i2c/devices/1-004{monitor}/name"), "ina3221");
        links.push((
            format!("bus/i2c/devices/1-004{monitor}/hwmon/hwmon{monitor}"),
            format!("class/hwmon/hwmon{monitor}"),
        ));
    }
    for (link, target) in links {
        let link = rig.path("root/sys").join(link);
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(rig.path("root/sys").join(target), link).unwrap();
    }
    // It needs a line for each of the tree's cores.
    rig.set("stat", &Rig::new("agx-orin-r36").get("proc/stat"));
    rig.set("etc/group", &(std::fs::read_to_string("/etc/group").unwrap() + "jtop:x:4999:root\n"));
    std::fs::create_dir(rig.path("run")).unwrap();
}

fn start_jtop(rig: &Rig, python: &str) -> (Running, Pty) {
    let command = || {
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", IN_TREE, "sh", python, "-c", JTOP]).current_dir(rig.path(""));
        command
    };
    let service = Running(command().arg("--force").env("JTOP_SERVICE", "True").stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| rig.path("run/jtop.sock").exists());
    std::thread::sleep(Duration::from_secs(2));
    let mut jtop = Pty::run(in_color(&mut command()), 80, 24);
    jtop.wait_for("1ALL");
    (service, jtop)
}

fn in_color(command: &mut Command) -> &mut Command {
    command.env("TERM", "xterm-256color").env("LC_ALL", "C.UTF-8").env_remove("COLUMNS")
}

pub(crate) fn measure(jtop_python: Option<&str>) {
    let background = BackgroundProcesses::start();
    let rig = background.orin();
    complete_for_jtop(&rig);
    // This builds the programs, which must not fall into a measurement.
    [rig.agent(&["--version"]), rig.laptop(&["--version"])].iter_mut().for_each(|command| drop(output_of(command)));
    let (agent, _) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "256MiB"]));
    let heading = format!("AGX Orin tree, {PROCESSES} processes, 80x24, 60 s");
    println!("{heading:<44}{:>10}{:>10}{:>14}{:>12}", "% of core", "PSS MiB", "peak RSS MiB", "output B/s");

    let top = Pty::run(in_color(&mut rig.laptop(&["top"])), 80, 24);
    let jtop = jtop_python.map(|python| start_jtop(&rig, python));
    std::thread::sleep(WARM_UP);
    let mut groups = vec![
        ("top and the agent", Group::of(&[&top.program, &agent]), Some(&top)),
        ("  top alone", Group::of(&[&top.program]), None),
    ];
    groups.extend(
        jtop.iter().map(|(service, jtop)| ("jtop and its service", Group::of(&[service, &jtop.program]), Some(jtop))),
    );
    compare(&groups, std::thread::sleep);
    if let Some((service, jtop)) = &jtop {
        println!("\n{}", jtop.screen());
        // Its service has processes of its own, which would outlast it.
        let pids = Group::of(&[service]).0.into_iter().flat_map(|process| rustix::process::Pid::from_raw(process.pid));
        pids.for_each(|pid| _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL));
    }
    drop((jtop, top));
    measure_watcher(&rig, &agent);
}

fn measure_watcher(rig: &Rig, agent: &Running) {
    let watcher = Running(rig.laptop(&["watch", "--output", "incidents"]).spawn().unwrap());
    let recorder = Running(rig.laptop(&["record", "--output", "baseline.mcap"]).stderr(Stdio::null()).spawn().unwrap());
    let (mut workload, mut encoder) =
        (Workload::default().started("detector", monotonic_ns()), ActivityEncoder::default());
    let mut probe = UnixStream::connect(rig.path("state/run/probe.sock")).unwrap();
    probe.write_all(workload.status.to_frame(monotonic_ns()).unwrap().as_bytes()).unwrap();
    let mut trace = |length: Duration| {
        let started = Instant::now();
        while started.elapsed() < length {
            for (frame, _) in workload.run(&mut encoder, KERNELS_PER_SECOND, monotonic_ns()) {
                probe.write_all(frame.as_bytes()).unwrap();
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    };
    let is_brief = std::env::args().any(|argument| argument == "--brief");
    trace(if is_brief { WARM_UP } else { WATCHER_WARM_UP });
    let top = Pty::run(in_color(&mut rig.laptop(&["top"])), 80, 24);
    trace(WARM_UP);
    println!("At {KERNELS_PER_SECOND} kernels a second:");
    let groups = [
        ("watch", Group::of(&[&watcher]), None),
        ("record, which analyses nothing", Group::of(&[&recorder]), None),
        ("top", Group::of(&[&top.program]), Some(&top)),
        ("the agent, with those three viewers", Group::of(&[agent]), None),
    ];
    compare(&groups, trace);
}
