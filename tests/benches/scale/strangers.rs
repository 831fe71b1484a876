//! A good viewer's delay and the agent's memory while others keep trying a wrong secret.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use procfs::process::Process;
use tegralens_link::{Identity, Ticket};
use tegralens_protocol::Kind;
use tegralens_tests::{Rig, Watcher, monotonic_ns};

const LENGTH: Duration = Duration::from_secs(20);

pub(crate) fn measure() {
    for strangers in [0, 5, 50] {
        let rig = Rig::new("agx-orin-r36");
        let (agent, ticket) = rig.serve();
        let (good, guess) = (
            Watcher::new(&ticket),
            Ticket { secret: Identity::generate().unwrap().secret(), ..ticket.parse().unwrap() }.reveal(),
        );
        good.wait_until(|seen| seen.value("gpu.load").is_some());
        let (started, started_ns, tries) = (Instant::now(), monotonic_ns(), AtomicU64::new(0));
        let keep_trying = || {
            while started.elapsed() < LENGTH {
                Watcher::new(&guess).wait_until(|seen| !seen.errors.is_empty());
                tries.fetch_add(1, Ordering::Relaxed);
            }
        };
        let joined = std::thread::scope(|scope| {
            (0..strangers).for_each(|_| drop(scope.spawn(keep_trying)));
            std::thread::sleep(LENGTH / 2);
            let (asked, newcomer) = (Instant::now(), Watcher::new(&ticket));
            newcomer.wait_until(|seen| seen.connections > 0);
            let joined = asked.elapsed();
            std::thread::sleep(LENGTH.saturating_sub(started.elapsed()));
            joined
        });
        let seen = good.seen();
        let live =
            seen.frames.iter().filter(|(frame, _)| frame.kind() == Kind::READINGS && frame.time_ns() > started_ns);
        let worst_ms = live.map(|(frame, stored_ns)| stored_ns - frame.time_ns()).max().unwrap() as f64 / 1e6;
        let peak_mib = Process::new(agent.0.id() as i32).unwrap().status().unwrap().vmhwm.unwrap() as f64 / 1024.0;
        println!(
            "{:>4} wrong secrets a second: worst delay {worst_ms:.1} ms, {} readings lost, a new viewer is in after {} ms, peak RSS {peak_mib:.1} MiB",
            tries.into_inner() / LENGTH.as_secs(),
            seen.store.losses().readings,
            joined.as_millis(),
        );
    }
}
