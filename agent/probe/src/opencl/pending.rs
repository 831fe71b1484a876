//! Commands that have been enqueued, until the worker finds them done and puts their times on the board's clock.
//!
//! It polls. A callback would run on the driver's thread, between one kernel and the next, and perhaps after the exit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use opencl_sys::*;
use tegralens_protocol::{Launch, Operation, Queue, RangeLabel, Work};

use super::dispatch::{info, next};
use crate::base::clock::monotonic_ns;
use crate::base::guard::lock;
use crate::base::worker_thread;
use crate::collect::collector::COLLECTOR;
use crate::collect::execution::Execution;
use crate::collect::inbox;

/// This many take about 30 MiB, beside what the driver holds for them.
const MAX_PENDING: usize = 1 << 18;

/// The worker is woken after this many commands, since the driver cannot free an event before the worker has seen it.
const WAKE_EVERY: usize = 4096;

static NEW: Mutex<Vec<Pending>> = Mutex::new(Vec::new());

/// How many commands the worker is still polling. Relaxed ordering is enough, as this guards no other memory.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// One reference to an event. It must not be dropped under a lock of the probe's, since the driver may call back.
pub(super) struct Event(cl_event);

// SAFETY: OpenCL's functions on events may be called from any thread.
unsafe impl Send for Event {}

impl Event {
    /// # Safety
    /// The caller gives up one reference to `event`.
    pub(super) unsafe fn owning(event: cl_event) -> Self {
        Self(event)
    }

    /// The command's status, which is below zero if it has failed.
    fn status(&self) -> cl_int {
        // SAFETY: the event is live, and the type is that of the parameter.
        unsafe { info!(clGetEventInfo(self.0, CL_EVENT_COMMAND_EXECUTION_STATUS) as cl_int) }.unwrap_or(CL_COMPLETE)
    }

    /// The time of one of the command's stages, on its device's clock.
    fn time_ns(&self, moment: cl_profiling_info) -> Option<u64> {
        // SAFETY: as above.
        unsafe { info!(clGetEventProfilingInfo(self.0, moment) as cl_ulong) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this gives up the reference that it owns.
        unsafe { next!(clReleaseEvent(self.0)) };
    }
}

pub(super) enum Command {
    Kernel(Box<str>, Launch),
    Transfer(Work),
}

pub(super) struct Pending {
    pub(super) event: Event,
    pub(super) queue: Queue,
    pub(super) is_in_order: bool,
    pub(super) command: Command,
    /// When the call began and ended.
    pub(super) enqueued_ns: [u64; 2],
    pub(super) correlation: u32,
    pub(super) label: Option<RangeLabel>,
}

pub(super) fn add(pending: Pending) {
    let mut new = lock(&NEW);
    if new.len() + UNFINISHED.load(Ordering::Relaxed) >= MAX_PENDING {
        drop(new);
        return inbox::count_lost();
    }
    new.push(pending);
    if new.len().is_multiple_of(WAKE_EVERY) {
        worker_thread::wake();
    }
}

/// What turns one device's time into the board's.
#[derive(Default)]
struct DeviceClock {
    offset_ns: Option<i128>,
}

impl DeviceClock {
    /// A command is stamped as queued during its call. The offset moves only as far as that demands, so it closes in on
    /// the truth, and follows a clock that drifts or steps.
    fn note(&mut self, queued_ns: u64, call_ns: [u64; 2]) -> i128 {
        let [least_ns, most_ns] = call_ns.map(|board_ns| i128::from(board_ns) - i128::from(queued_ns));
        *self.offset_ns.insert(self.offset_ns.unwrap_or(least_ns).min(most_ns).max(least_ns))
    }
}

/// Polls the pending commands on the worker's thread.
#[derive(Default)]
pub(crate) struct CommandPoller {
    waiting: Vec<Pending>,
    clocks: BTreeMap<u32, DeviceClock>,
}

impl CommandPoller {
    /// Hands the finished commands to the collector. At the exit, the unfinished ones count as lost.
    pub(crate) fn poll(&mut self, is_last: bool) {
        self.waiting.append(&mut lock(&NEW));
        UNFINISHED.store(self.waiting.len(), Ordering::Relaxed);
        let (mut blocked, mut done, mut lost) = (BTreeSet::new(), Vec::new(), 0);
        let is_over = |pending: &mut Pending| {
            let is_over = !blocked.contains(&pending.queue) && pending.event.status() <= CL_COMPLETE;
            blocked.extend((!is_over && pending.is_in_order).then_some(pending.queue));
            is_over
        };
        // A command that has failed has not run, and is left out.
        for pending in self.waiting.extract_if(.., is_over).filter(|it| it.event.status() == CL_COMPLETE) {
            match times_ns(&pending, self.clocks.entry(pending.queue.device).or_default()) {
                Some(times_ns) => {
                    done.push((pending.queue, pending.command, pending.correlation, pending.label, times_ns))
                }
                None => lost += 1,
            }
        }
        UNFINISHED.store(self.waiting.len(), Ordering::Relaxed);
        lost += if is_last { self.waiting.len() as u64 } else { 0 };
        if done.is_empty() && lost == 0 {
            return;
        }
        lock(&COLLECTOR).take_unsampled(lost, |collector| {
            collector.records += done.len() as u64;
            for (queue, command, correlation, label, [start_ns, end_ns]) in done {
                let work = match command {
                    Command::Kernel(name, launch) => {
                        Work::Kernel { name: collector.outbox.encoder.name(&name), launch }
                    }
                    Command::Transfer(work) => work,
                };
                let operation = Operation { queue, graph: 0, work };
                collector.push_and_make_room(
                    &Execution { operation, start_ns, end_ns, correlation, node: 0 },
                    label.as_ref(),
                );
            }
        });
    }
}

/// A command's start and end on the board's clock. Returns `None` if the driver gives none, or ones that lie in the
/// future.
fn times_ns(Pending { event, enqueued_ns, .. }: &Pending, clock: &mut DeviceClock) -> Option<[u64; 2]> {
    const AHEAD_NS: u64 = 1_000_000_000;

    let offset_ns = clock.note(event.time_ns(CL_PROFILING_COMMAND_QUEUED)?, *enqueued_ns);
    let on_board = |moment| u64::try_from(i128::from(event.time_ns(moment)?) + offset_ns).ok();
    let times_ns = [on_board(CL_PROFILING_COMMAND_START)?, on_board(CL_PROFILING_COMMAND_END)?];
    (times_ns[0] + AHEAD_NS > enqueued_ns[0] && times_ns[1] < monotonic_ns() + AHEAD_NS).then_some(times_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_drifts_and_steps_is_followed_to_within_a_call() {
        let (mut clock, mut random) = (DeviceClock::default(), fastrand::Rng::with_seed(1));
        for board_ns in (1_000_000..2_000_000_000_u64).step_by(100_000) {
            let device_ns = 1_800_000_000_000_000_000 + board_ns + board_ns / 2000 - (board_ns >> 30 << 34);
            let call_ns = [board_ns - random.u64(..3000), board_ns + random.u64(..50_000)];
            let error_ns = i128::from(device_ns) + clock.note(device_ns, call_ns) - i128::from(board_ns);
            assert!((-3000..50_000).contains(&error_ns), "{error_ns} at {board_ns}");
        }
    }
}
