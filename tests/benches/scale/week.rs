//! The agent's own code through a week on a simulated clock, with a look at all sensors and processes each second.

use std::collections::VecDeque;
use std::time::Duration;

use tegralens_agent::serve::black_box::BlackBoxOptions;
use tegralens_agent::serve::simulation::SimulatedAgent;
use tegralens_protocol::{ActivityEncoder, Events, Launch, Operation, Payload, ProbeStatus, Queue, Work, event};
use tegralens_tests::Rig;

const SECOND_NS: u64 = 1_000_000_000;
const DAY_S: u64 = 86_400;
const ALIVE: usize = 20;

/// Each has a name, a command line, a user and a container that no other has had.
fn start_process(rig: &Rig, pid: u64, second: u64) {
    let directory = rig.path(&format!("root/proc/{pid}"));
    std::fs::create_dir(&directory).unwrap();
    let numbers =
        format!("S 1 1 1 0 -1 4194560 0 0 0 0 4 20 0 0 20 0 1 0 {} 9000000 {}", 100 * second, 90_000 + pid % 999);
    for (file, content) in [
        ("stat", format!("{pid} (job-{second}) {numbers}{}\n", " 0".repeat(20))),
        (
            "status",
            format!("Uid:\t{}\nRssAnon:\t{} kB\nRssFile:\t900 kB\nRssShmem:\t0 kB\n", 2000 + second, 300_000 + pid),
        ),
        ("cmdline", format!("job\0--number\0{second}\0")),
        ("cgroup", format!("0::/system.slice/docker-{second:012}{}.scope\n", "a".repeat(52))),
    ] {
        std::fs::write(directory.join(file), content).unwrap();
    }
}

fn traced_program(second: u64) -> Vec<u8> {
    let (mut encoder, now_ns) = (ActivityEncoder::default(), second * SECOND_NS);
    for index in 0..100 {
        let work =
            Work::Kernel { name: encoder.name(&format!("kernel_{second}_{}", index % 10)), launch: Launch::default() };
        encoder.push(&Operation { queue: Queue::default(), graph: 0, work }, now_ns - 9000 + 50 * index, now_ns, 0);
    }
    let status = ProbeStatus { program: format!("job-{second}"), ..ProbeStatus::default() };
    [status.to_frame(now_ns).unwrap().as_bytes(), encoder.finish(now_ns).unwrap().unwrap().as_bytes()].concat()
}

pub(crate) fn measure() {
    let (rig, options) = (Rig::new("agx-orin-r36"), BlackBoxOptions { size_bytes: 32 << 20, keeps_all_kernels: false });
    let mut simulation =
        SimulatedAgent::new(&rig.path("root"), rig.path("state"), options, Duration::from_secs(1), SECOND_NS);
    let (mut pids, mut exits) = (VecDeque::new(), 0);
    println!(
        "A process comes and one goes each second, and a traced program each 5 s. The first hour is the baseline."
    );
    for second in 1..=7 * DAY_S {
        pids.push_back(10_000 + second % 30_000);
        start_process(&rig, pids[pids.len() - 1], second);
        for pid in pids.drain(..pids.len().saturating_sub(ALIVE)) {
            std::fs::remove_dir_all(rig.path(&format!("root/proc/{pid}"))).unwrap();
        }
        let rows: String = pids.iter().take(4).map(|pid| format!("user job {pid} 10000K\n")).collect();
        rig.set("sys/kernel/debug/nvmap/iovmm/clients", &format!("CLIENT PROCESS PID SIZE\n{rows}"));
        if second % 5 == 0 {
            simulation
                .receive_from_probe(pids[0] as u32, &traced_program(second), second * SECOND_NS)
                .unwrap()
                .unwrap();
        }
        simulation.sample(second * SECOND_NS);
        let frames = simulation.write(second * SECOND_NS);
        let events = frames.iter().filter_map(|frame| Events::from_frame(frame).ok()).flat_map(|events| events.0);
        exits += events.filter(|it| it.kind == event::PROCESS_EXIT).count();
        if second % DAY_S == 0 || [3600, DAY_S / 2].contains(&second) {
            let heap_mib =
                procfs::process::Process::myself().unwrap().status().unwrap().rssanon.unwrap() as f64 / 1024.0;
            println!("  After {:>3} hours and {exits:>6} exits: {heap_mib:.2} MiB of heap and stacks", second / 3600);
        }
    }
}
