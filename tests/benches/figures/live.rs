//! What the real agent costs, and how late its readings are, with one viewer on loopback.

use std::io::Write;
use std::net::UdpSocket;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use procfs::process::Process;
use tegralens_protocol::{Kind, Log, Payload, ProbeStatus};
use tegralens_tests::{Rig, Running, Watcher, asset, cpu_ns, monotonic_ns, output_of};

use crate::background::{self, BackgroundProcesses, PROCESSES};
use crate::sizes;

const LENGTH: Duration = Duration::from_secs(60);
const SCRAPES: u32 = 4;
const PERIOD: Duration = Duration::from_millis(100);

/// On loopback it announces nothing, but looks for interfaces as ever.
const SERVICE_FLAGS: &str = "--black-box 256MiB --announce --prometheus 127.0.0.1:0";

pub(crate) fn measure() {
    print_heading();
    let background = BackgroundProcesses::start();
    let rig = background.orin();
    // This builds the agent, which must not fall into a measurement.
    output_of(&mut rig.agent(&["--version"]));
    baseline(&rig.path("root"));
    let frames = measure_agent(&format!("agent, 10 Hz, {PROCESSES} real processes"), &rig, "--rate 10");
    measure_agent("agent, 200 Hz", &rig, "--rate 200");
    measure_agent("as a service, with a scrape each 15 s", &rig, SERVICE_FLAGS);
    full_logs(&rig);
    drop(background);
    measure_agent(
        &format!("agent, 10 Hz, {PROCESSES} processes as plain files"),
        &background::orin_with_plain_files(),
        "",
    );
    println!();
    sizes::measure_readings("the run at 10 Hz", &frames);
}

/// This agent and another build of it, at the same time and on the same processes, since runs differ by more than
/// builds.
pub(crate) fn compare_with(other: &Path) {
    print_heading();
    let background = BackgroundProcesses::start();
    let own = PathBuf::from(background.orin().agent(&[]).get_program());
    // How much of a program is resident depends on how its file came into the page cache, so both are copied.
    let rigs = [&own, other].map(|program| background.orin().with_agent_copy(program));
    for (label, flags) in [("10 Hz", "--rate 10"), ("200 Hz", "--rate 200"), ("as a service", SERVICE_FLAGS)] {
        // The one that starts second has the other's work in the caches, so each takes both places.
        for order in [[0, 1], [1, 0]] {
            std::thread::scope(|scope| {
                for index in order {
                    let (rig, whose) = (&rigs[index], ["this agent", "the other"][index]);
                    scope.spawn(move || measure_agent(&format!("{whose}, {label}"), rig, flags));
                    std::thread::sleep(PERIOD * 11 / 2);
                }
            });
        }
    }
}

fn print_heading() {
    println!(
        "{:<58}{:>10}{:>10}{:>10}{:>10}",
        "AGX Orin tree, one viewer, 60 s each", "% of core", "RSS MiB", "p50 ms", "p99 ms"
    );
}

/// With that of its threads that have ended.
fn print_row(label: &str, process: &Process, cpu_ns: u64, mut latencies_ns: Vec<u64>) {
    latencies_ns.sort_unstable();
    let [p50, p99] =
        [50, 99].map(|percent| latencies_ns[(latencies_ns.len() * percent).div_ceil(100) - 1] as f64 / 1e6);
    let share = 100.0 * cpu_ns as f64 / LENGTH.as_nanos() as f64;
    println!("{label:<58}{share:>10.2}{:>10.1}{p50:>10.2}{p99:>10.2}", peak_rss_mib(process));
}

fn peak_rss_mib(process: &Process) -> f64 {
    process.status().unwrap().vmhwm.unwrap() as f64 / 1024.0
}

/// The plainest monitor: this thread reads most of the same files at the same pace, parses none, and sends a datagram.
fn baseline(root: &Path) {
    let [sender, receiver] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    sender.connect(receiver.local_addr().unwrap()).unwrap();
    let ticks = LENGTH.div_duration_f64(PERIOD) as usize;
    let receiving = std::thread::spawn(move || {
        let receive = |_| {
            let mut sent_ns = [0; 8];
            receiver.recv(&mut sent_ns).unwrap();
            monotonic_ns() - u64::from_ne_bytes(sent_ns)
        };
        (0..ticks).map(receive).collect()
    });

    let files = output_of(Command::new("find").arg(root.join("sys")).args(["-type", "f"]));
    let sampled = |parts: &[&str], in_proc: &[&str]| {
        let in_sys = files.lines().filter(|file| parts.iter().any(|part| file.contains(part))).map(PathBuf::from);
        in_sys.chain(in_proc.iter().map(|file| root.join("proc").join(file))).collect::<Vec<_>>()
    };
    let by_ticks = [
        (1, sampled(&["scaling_cur", "gpu/load", "gpu/cur_freq", "total_memory", "pagepool"], &["meminfo", "stat"])),
        (
            2,
            sampled(
                &[
                    "hwmon1/in1_i",
                    "hwmon1/in2_i",
                    "hwmon1/in3_i",
                    "hwmon1/curr",
                    "2/in2_i",
                    "2/curr2",
                    "emc/",
                    "cactmon",
                ],
                &[],
            ),
        ),
        (
            10,
            sampled(
                &["/temp", "cur_state", "_cnt", "/rpm", "pwm1", "runtime_status", "mm_stat", "clients"],
                &["diskstats", "net/dev"],
            ),
        ),
    ];
    let myself = Process::myself().unwrap();
    let own_cpu_ns = || myself.task_main_thread().unwrap().schedstat().unwrap().sum_exec_runtime;
    let before_ns = own_cpu_ns();
    for tick in 0..ticks {
        std::thread::sleep(PERIOD);
        let started_ns = monotonic_ns();
        let due = by_ticks.iter().filter(|(ticks, _)| tick % ticks == 0);
        due.flat_map(|(_, files)| files).for_each(|file| drop(std::fs::read(file)));
        if tick % 10 == 0 {
            std::fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .for_each(|entry| drop(std::fs::read(entry.path().join("stat"))));
        }
        sender.send(&started_ns.to_ne_bytes()).unwrap();
    }
    print_row(
        "baseline, 10 Hz: read the files, send a datagram",
        &myself,
        own_cpu_ns() - before_ns,
        receiving.join().unwrap(),
    );
}

fn process_of(agent: &Running) -> Process {
    Process::new(agent.0.id() as i32).unwrap()
}

fn measure_agent(label: &str, rig: &Rig, flags: &str) -> Vec<tegralens_protocol::Frame> {
    // On a board the runtime directory is in memory, and the agent writes each frame's position there.
    let runtime = tempfile::tempdir_in("/dev/shm").unwrap();
    std::fs::create_dir_all(rig.path("state")).unwrap();
    drop(std::fs::remove_dir_all(rig.path("state/run")));
    std::os::unix::fs::symlink(runtime.path(), rig.path("state/run")).unwrap();
    let mut command = rig.agent(&["serve", "--listen", "127.0.0.1:0"]);
    command.args(flags.split_whitespace());
    let is_scraped = command.get_args().any(|argument| argument == "--prometheus");
    let (agent, ticket) = rig.start(&mut command);
    let (process, watcher) = (process_of(&agent), Watcher::new(&ticket));
    watcher.wait_until(|seen| seen.value("gpu.load").is_some());
    let (started_ns, before_ns) = (monotonic_ns(), cpu_ns(&process));
    let scrape = |_| {
        std::thread::sleep(LENGTH / SCRAPES);
        is_scraped.then(|| rig.http("GET /metrics HTTP/1.1\r\n\r\n"))
    };
    let pages: Vec<_> = (0..SCRAPES).filter_map(scrape).collect();
    let used_ns = cpu_ns(&process) - before_ns;

    let seen = watcher.seen();
    assert!(!std::fs::read_to_string(format!("/proc/{}/maps", process.pid)).unwrap().contains("libnvidia-ml"));
    // A frame's time is taken before its sensors are read.
    let live = seen.frames.iter().filter(|(frame, _)| frame.kind() == Kind::READINGS && frame.time_ns() > started_ns);
    print_row(label, &process, used_ns, live.map(|(frame, stored_ns)| stored_ns - frame.time_ns()).collect());
    let [count, late] = ["process.count", "agent.late_samples"].map(|name| seen.value(name).unwrap());
    let metrics = seen.store.all_series().filter(|series| series.count() > 0).count();
    println!("  {metrics} metrics, {count} processes, {late} late samples");
    if let Some(page) = pages.last() {
        println!("  {} series in {} bytes", page.matches("\ntegralens_").count(), page.len());
    }
    std::fs::remove_file(rig.path("state/run")).unwrap();
    seen.frames.iter().map(|(frame, _)| frame.clone()).collect()
}

/// A minute is too short to fill the history, so this fills it fast: readings at 200 Hz, and ResNet-50's kernels.
fn full_logs(rig: &Rig) {
    let (agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--rate", "200"]));
    let watcher = Watcher::new(&ticket);
    let recorded = tegralens_tests::frames_of(&asset("data/fixtures/resnet50.mcap"));
    let kernels: Vec<_> = recorded.iter().filter(|frame| frame.kind() == Kind::ACTIVITY).collect();
    let mut probe = UnixStream::connect(rig.path("state/run/probe.sock")).unwrap();
    probe.write_all(ProbeStatus::default().to_frame(1).unwrap().as_bytes()).unwrap();

    let has_evicted = |log| {
        let newcomer = Watcher::new(&ticket);
        let first = |seen: &tegralens_tests::Seen| {
            seen.frames.iter().filter(|(frame, _)| frame.log() == log).find_map(|(frame, _)| frame.position())
        };
        newcomer.wait_until(|seen| first(seen).is_some());
        first(&newcomer.seen()).unwrap().sequence > 1
    };
    let started = Instant::now();
    for frame in kernels.iter().cycle().take_while(|_| started.elapsed() < 3 * LENGTH / 2) {
        probe.write_all(frame.as_bytes()).unwrap();
        std::thread::sleep(Duration::from_millis(10));
    }
    let peak_mib = peak_rss_mib(&process_of(&agent));
    assert!(Log::ALL.into_iter().all(has_evicted) && watcher.seen().operations() > 0);
    println!("{:<58}{:>10}{peak_mib:>10.1}", "agent with both logs full and a probe", "");
}
