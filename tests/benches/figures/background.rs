//! An AGX Orin tree with as many processes as a busy board has.

use std::process::{Command, Stdio};
use std::time::Duration;

use procfs::process::StatFlags;
use tegralens_tests::{Rig, Running};

pub(crate) const PROCESSES: usize = 400;
pub(crate) const STIR_FLAG: &str = "--stir";

/// So many run and change size between any two scans. The others sleep, as most of a board's do.
const STIRRING: usize = 40;
const GPU_HOLDERS: usize = 6;

const ORIN: &str = "agx-orin-r36";

/// Real processes, since procfs is where the time goes. Kernel threads come on top.
pub(crate) struct BackgroundProcesses(Vec<Running>);

impl BackgroundProcesses {
    pub(crate) fn start() -> Self {
        let stats = procfs::process::all_processes().unwrap().flatten().flat_map(|process| process.stat());
        let present = stats.filter(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() == 0).count();
        let start = |index| {
            let mut command =
                Command::new(if index < STIRRING { std::env::current_exe().unwrap() } else { "sleep".into() });
            Running(
                command.arg(if index < STIRRING { STIR_FLAG } else { "3600" }).stdin(Stdio::null()).spawn().unwrap(),
            )
        };
        Self((0..PROCESSES.saturating_sub(present).max(STIRRING)).map(start).collect())
    }

    /// With this machine's procfs.
    pub(crate) fn orin(&self) -> Rig {
        let rig = Rig::new(ORIN);
        std::fs::remove_dir_all(rig.path("root/proc")).unwrap();
        std::os::unix::fs::symlink("/proc", rig.path("root/proc")).unwrap();
        let rows: String =
            self.0[..GPU_HOLDERS].iter().map(|holder| format!("user stir {} 10000K\n", holder.0.id())).collect();
        rig.set("sys/kernel/debug/nvmap/iovmm/clients", &format!("CLIENT PROCESS PID SIZE\n{rows}"));
        rig
    }
}

/// What a stirring process does.
pub(crate) fn stir() -> ! {
    let mut pages = Vec::new();
    loop {
        pages.push(std::hint::black_box(vec![1_u8; 4096]));
        std::thread::sleep(Duration::from_millis(700));
    }
}

/// As a captured board is.
pub(crate) fn orin_with_plain_files() -> Rig {
    let rig = Rig::new(ORIN);
    for pid in 10_003..10_000 + PROCESSES {
        for file in ["stat", "status", "cmdline", "cgroup"] {
            rig.set(
                &format!("proc/{pid}/{file}"),
                &rig.get(&format!("proc/900/{file}")).replace("900 ", &format!("{pid} ")),
            );
        }
    }
    rig
}
