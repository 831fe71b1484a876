//! What the end-to-end tests and the benchmark share: the real binaries, board trees, and a viewer.
// A failure here is a failed test.
#![allow(clippy::unwrap_used)]

mod busy;
mod made_up;
mod night;
mod nvmap;
mod pty;
mod rig;
mod tree;
mod watcher;
mod workload;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tegralens_protocol::Frame;
use tegralens_protocol::recording::Reader;

pub use busy::BusyOrin;
pub use made_up::{MadeUpBoard, TICK_NS};
pub use night::{NIGHT_ZONE, simulate_night};
pub use nvmap::SimulatedNvmap;
pub use pty::Pty;
pub use rig::{Rig, Running, error_of, output_of, status_of};
pub use tree::{boards, expectations, lay_over, unpack};
pub use watcher::{Seen, Watcher};
pub use workload::Workload;

/// A path within `tests/`.
pub fn asset(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// All that are intact.
pub fn frames_of(recording: &Path) -> Vec<Frame> {
    let mut reader = Reader::new(std::fs::File::open(recording).unwrap()).unwrap();
    std::iter::from_fn(|| reader.next_frame().unwrap()).collect()
}

/// It only turns a hang into a failure, so it is far more than a slow and busy machine needs.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// Polls until `holds`.
#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// What all of a process's threads have taken.
pub fn cpu_ns(process: &procfs::process::Process) -> u64 {
    let stat = process.stat().unwrap();
    (stat.utime + stat.stime) * 1_000_000_000 / procfs::ticks_per_second()
}

/// Nanoseconds on the clock that wire frames use.
pub fn monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::try_from(now).unwrap().as_nanos() as u64
}
