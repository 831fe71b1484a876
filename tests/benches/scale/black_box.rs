//! What the real agent writes for its black box, and what a killed writer loses.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use procfs::process::Process;
use tegralens_protocol::{ActivityEncoder, Frame, Payload};
use tegralens_tests::{BusyOrin, Rig, Workload, cpu_ns, frames_of, monotonic_ns, output_of};

const LENGTH: Duration = Duration::from_secs(60);
const PERIOD_NS: u64 = 100_000_000;
const KILLS: usize = 12;

fn files(rig: &Rig) -> Vec<std::fs::DirEntry> {
    std::fs::read_dir(rig.path("state/black-box")).into_iter().flatten().map(Result::unwrap).collect()
}

pub(crate) fn measure() {
    println!(
        "{:<58}{:>10}{:>10}{:>14}{:>14}",
        "The busy Orin tree at 10 Hz, 60 s each", "% of core", "RSS MiB", "Files MB/day", "Disk MB/day"
    );
    run("baseline: no black box", &[], 0);
    run("--black-box", &["--black-box", "256MiB"], 0);
    run("baseline with 24,000 of ResNet-50's kernels a second", &[], 24_000);
    run("--black-box", &["--black-box", "256MiB"], 24_000);
    run("--black-box-all-kernels", &["--black-box", "256MiB", "--black-box-all-kernels"], 24_000);
    kill();
}

fn run(label: &str, flags: &[&str], kernels_per_second: u64) {
    let rig = Rig::new("agx-orin-r36");
    // Else the access times of the tree's files would count as the agent's writes.
    let tree = tempfile::tempdir_in("/dev/shm").unwrap();
    output_of(std::process::Command::new("mv").arg(rig.path("root")).arg(tree.path()));
    std::os::unix::fs::symlink(tree.path().join("root"), rig.path("root")).unwrap();
    let (agent, _) = rig.start(rig.agent(&["serve", "--listen", "127.0.0.1:0"]).args(flags));
    let (process, mut board) = (Process::new(agent.0.id() as i32).unwrap(), BusyOrin::new(&rig, false));
    let (mut workload, mut encoder) =
        (Workload::default().started("detector", monotonic_ns()), ActivityEncoder::default());
    let mut probe = (kernels_per_second > 0).then(|| UnixStream::connect(rig.path("state/run/probe.sock")).unwrap());
    probe.iter_mut().for_each(|probe| probe.write_all(workload.status.to_frame(1).unwrap().as_bytes()).unwrap());
    // Detail frames have a limit of their own, so the tree's failures go elsewhere.
    std::fs::rename(rig.path("root/dev/kmsg"), rig.path("root/kmsg")).unwrap();
    std::os::unix::fs::symlink("/dev/null", rig.path("root/dev/kmsg")).unwrap();

    let (started, before_bytes) = (Instant::now(), process.io().unwrap().write_bytes);
    while started.elapsed() < LENGTH {
        board.step();
        if let Some(probe) = &mut probe {
            let frames = workload.run(&mut encoder, kernels_per_second, monotonic_ns());
            frames.iter().for_each(|(frame, _)| probe.write_all(frame.as_bytes()).unwrap());
        }
        std::thread::sleep(Duration::from_nanos(PERIOD_NS));
    }
    let (share, peak_mib) = (
        100.0 * cpu_ns(&process) as f64 / LENGTH.as_nanos() as f64,
        process.status().unwrap().vmhwm.unwrap() as f64 / 1024.0,
    );
    let file_bytes = files(&rig).iter().map(|file| file.metadata().unwrap().len()).sum();
    let [files, disk] = [file_bytes, process.io().unwrap().write_bytes - before_bytes]
        .map(|bytes| bytes as f64 / LENGTH.as_secs_f64() * 0.0864);
    println!("{label:<58}{share:>10.2}{peak_mib:>10.1}{files:>14.0}{disk:>14.0}");
}

/// The black box syncs with each write, so a power cut costs it this and the time of one sync.
fn kill() {
    let (mut random, mut worst_ns) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..KILLS {
        let rig = Rig::new("agx-orin-r36");
        let (agent, ticket) = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "1MB"]));
        let recorder = rig.record(&ticket, "run.mcap");
        std::thread::sleep(Duration::from_millis(random.u64(1000..4500)));
        let killed_ns = monotonic_ns();
        drop((recorder, agent));
        for (worst_ns, file) in worst_ns.iter_mut().zip([rig.path("run.mcap"), files(&rig)[0].path()]) {
            let first_lost_ns = PERIOD_NS + frames_of(&file).iter().map(Frame::time_ns).max().unwrap();
            *worst_ns = killed_ns.saturating_sub(first_lost_ns).max(*worst_ns);
        }
    }
    let [recorder, black_box] = worst_ns.map(|worst_ns| worst_ns as f64 / 1e9);
    println!(
        "From the first reading that was lost to the kill, the worst of {KILLS}: recorder {recorder:.2} s, black box {black_box:.2} s"
    );
}
