//! What the real window costs while nobody touches it. Xvfb has no GPU, so the figures include drawing in software.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use procfs::process::Process;
use tegralens_tests::{BusyOrin, Rig, Running, asset, cpu_ns, output_of};

const SETTLING: Duration = Duration::from_secs(5);
const LENGTH: Duration = Duration::from_secs(60);

pub(crate) fn measure() {
    let mut server = Command::new("Xvfb");
    let Ok(server) = server.args(["-displayfd", "1", "-screen", "0", "1920x1080x24"]).stdout(Stdio::piped()).spawn()
    else {
        return println!("A window that nobody touches: skipped, for want of Xvfb");
    };
    let mut server = Running(server);
    let display = format!(":{}", BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap());
    let rig = Rig::new("agx-orin-r36");
    let (_agent, ticket) = rig.serve();
    let recording = asset("data/fixtures/resnet50.mcap");
    println!("A window of 1440×860 that nobody touches, as a share of one core over {} s", LENGTH.as_secs());
    for (label, source, traces, keys) in [
        ("A recording", recording.to_str().unwrap(), false, "Home"),
        ("A busy Orin tree, paused", &ticket, false, "space"),
        ("The same with 15,000 kernels a second", &ticket, true, "space"),
        ("Baseline: the same, following", &ticket, true, "End"),
    ] {
        let window = Running(rig.laptop(&[source]).env("DISPLAY", &display).spawn().unwrap());
        let (process, mut board) = (Process::new(window.0.id() as i32).unwrap(), BusyOrin::new(&rig, traces));
        let mut pass = |length| {
            let started = Instant::now();
            while started.elapsed() < length {
                board.step();
                std::thread::sleep(Duration::from_millis(100));
            }
        };
        pass(SETTLING);
        let focus = ["search", "--sync", "--name", "tegralens", "windowfocus", "--sync"];
        for arguments in [&focus[..], &["key", keys]] {
            output_of(Command::new("xdotool").env("DISPLAY", &display).args(arguments));
        }
        pass(SETTLING);
        let before_ns = cpu_ns(&process);
        pass(LENGTH);
        println!("  {label:<40}{:.2}%", 100.0 * (cpu_ns(&process) - before_ns) as f64 / LENGTH.as_nanos() as f64);
    }
    server.terminate();
}
