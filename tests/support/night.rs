//! The real agent through a made-up night on the AGX Orin tree, on simulated time. Times are in Berlin, on 2026-12-28.
//!
//! | Time | What happens |
//! | --- | --- |
//! | 02:58:00 | the agent starts, and `camera_node` leaks from then on |
//! | 03:00 to 03:06 | a heavy load heats the board, until it throttles |
//! | 03:12:07 | Linux kills `camera_node` |
//! | 03:14:00 | the board is switched off |
//! | 06:00:00 | it is back, and its agent runs for half a minute |

use std::time::Duration;

use tegralens_agent::serve::black_box::BlackBoxOptions;
use tegralens_agent::serve::simulation::SimulatedAgent;

use crate::{BusyOrin, Rig};

const SECOND_NS: u64 = 1_000_000_000;

/// The zone of those times.
pub const NIGHT_ZONE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

/// The seconds since 1970 at which the night begins.
const START_S: u64 = 1_798_423_080;
const KILLED_AFTER_S: u64 = 14 * 60 + 7;
const LEAK_KIB_PER_S: u64 = 20_900;
const OFF_AFTER_S: u64 = 16 * 60;
const BACK_AFTER_S: u64 = 182 * 60;

/// How long the board has been up when its agent starts.
const BOOT_NS: u64 = 20 * SECOND_NS;

fn start_agent(rig: &Rig, boot_id: &str, wall_s: u64) -> SimulatedAgent {
    rig.set("proc/sys/kernel/random/boot_id", boot_id);
    // A small black box has many files, as a real one has after a night.
    let options = BlackBoxOptions { size_bytes: 1 << 20, keeps_all_kernels: false };
    let agent = SimulatedAgent::new(&rig.path("root"), rig.path("state"), options, Duration::from_secs(1), BOOT_NS);
    agent.set_wall_clock(BOOT_NS, (wall_s * SECOND_NS) as i64);
    agent
}

/// Runs the night, and returns the agent of the morning. Only the black box has the night.
pub fn simulate_night(rig: &Rig) -> SimulatedAgent {
    let (mut board, mut agent) = (BusyOrin::new(rig, false), start_agent(rig, "night", START_S));
    let step = |agent: &mut SimulatedAgent, second: u64| {
        agent.sample(BOOT_NS + second * SECOND_NS);
        agent.write(BOOT_NS + second * SECOND_NS);
    };
    for second in 0..OFF_AFTER_S {
        let leaked_kib = if second < KILLED_AFTER_S { LEAK_KIB_PER_S * second } else { 0 };
        board.set((120..480).contains(&second), leaked_kib, 2_000_000);
        if second == KILLED_AFTER_S {
            board.log_kill(LEAK_KIB_PER_S * second);
        }
        step(&mut agent, second);
    }
    agent.stop(BOOT_NS + OFF_AFTER_S * SECOND_NS);

    rig.set("dev/kmsg", "");
    let mut agent = start_agent(rig, "morning", START_S + BACK_AFTER_S);
    for second in 0..30 {
        board.set(false, 0, 2_000_000);
        step(&mut agent, second);
    }
    agent.inventory(BOOT_NS + 29 * SECOND_NS);
    agent
}
