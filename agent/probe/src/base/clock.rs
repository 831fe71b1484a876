//! The board's clock, and the one that CUPTI is given.

use std::sync::atomic::{AtomicU64, Ordering};

use rustix::time::ClockId;

// How far the steady clock is ahead of the monotonic one. Relaxed ordering is enough, as it guards no other memory.
static OFFSET_NS: AtomicU64 = AtomicU64::new(0);

fn read_ns(clock: ClockId) -> u64 {
    let now = rustix::time::clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub(crate) fn monotonic_ns() -> u64 {
    read_ns(ClockId::Monotonic)
}

pub(crate) fn thread_cpu_ns() -> u64 {
    read_ns(ClockId::ThreadCPUTime)
}

/// How far the wall clock is ahead of the monotonic one, unless this thread was held up between the two.
fn wall_offset_ns() -> Option<u64> {
    const HELD_UP_NS: u64 = 20_000;

    let (before_ns, wall_ns, after_ns) = (monotonic_ns(), read_ns(ClockId::Realtime), monotonic_ns());
    (after_ns - before_ns < HELD_UP_NS).then(|| wall_ns.wrapping_sub(before_ns.midpoint(after_ns)))
}

/// A wall clock that never steps. CUPTI keeps a clock once it is given one, and a later profiler expects wall time.
pub(crate) fn steady_wall_ns() -> u64 {
    monotonic_ns().wrapping_add(steady_offset_ns())
}

pub(crate) fn steady_offset_ns() -> u64 {
    OFFSET_NS.load(Ordering::Relaxed)
}

/// Lets the steady clock follow a step of the wall clock.
pub(crate) fn align() {
    const JITTER_NS: u64 = 100_000;

    let offset_ns = (0..100).find_map(|_| wall_offset_ns());
    if let Some(offset_ns) = offset_ns.filter(|offset_ns| offset_ns.abs_diff(steady_offset_ns()) > JITTER_NS) {
        OFFSET_NS.store(offset_ns, Ordering::Relaxed);
    }
}
