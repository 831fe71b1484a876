//! The threads that work through the schedule, so that a sensor that is slow, or hangs for ever, delays only itself.
//!
//! Wake-ups are most of what sampling costs. So one thread, the leader, does a whole tick, and then sets a timer for a
//! little after the next. That timer fires only if the leader is held up, and wakes a standby thread that takes over.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::schedule::Schedule;
use crate::host::clock::monotonic_ns;
use crate::host::lock::lock;

/// The leader counts as held up after this long, which is several times what a tick with every sensor and 400 processes
/// takes.
const STALL_NS: u64 = 20_000_000;

/// With two standby threads, a sensor that is always slow needs no new thread each time.
const MAX_STANDBYS: usize = 2;

pub(super) struct State {
    pub(super) schedule: Schedule,
    /// Counts the changes of leader.
    term: u64,
    standbys: usize,
    is_stopped: bool,
}

pub(super) struct SensorThreads {
    state: Mutex<State>,
    alarm: OwnedFd,
}

impl SensorThreads {
    pub(super) fn start(schedule: Schedule) -> io::Result<Arc<Self>> {
        let alarm = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let threads =
            Arc::new(Self { state: Mutex::new(State { schedule, term: 0, standbys: 1, is_stopped: false }), alarm });
        threads.add_standby()?;
        threads.set_alarm(1);
        Ok(threads)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn stop(&self) {
        self.lock().is_stopped = true;
        self.set_alarm(1);
    }

    fn set_alarm(&self, time_ns: u64) {
        let it_value = Timespec { tv_sec: (time_ns / 1_000_000_000) as _, tv_nsec: (time_ns % 1_000_000_000) as _ };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        // This fails only for a bad descriptor or time.
        let _ = rustix::time::timerfd_settime(&self.alarm, TimerfdTimerFlags::ABSTIME, &once);
    }

    fn add_standby(self: &Arc<Self>) -> io::Result<()> {
        let threads = Arc::clone(self);
        std::thread::Builder::new().name("sampler".into()).spawn(move || threads.work()).map(drop)
    }

    /// Waits for the timer and then leads, again and again. A thread that has lost the lead ends if enough others stand
    /// by.
    fn work(self: &Arc<Self>) {
        loop {
            while rustix::io::read(&self.alarm, &mut [0_u8; 8]).is_err_and(|error| error == rustix::io::Errno::INTR) {}
            let mut state = self.lock();
            // If no thread can be had, a second hang stops the sampling until either returns.
            if state.standbys > 1 || state.is_stopped || self.add_standby().is_err() {
                state.standbys -= 1;
            }
            let mut state = self.lead(state);
            if state.is_stopped {
                // The timer wakes the next standby thread, so that it ends too.
                return self.set_alarm(1);
            } else if state.standbys >= MAX_STANDBYS {
                return;
            }
            state.standbys += 1;
        }
    }

    /// Runs ticks until another thread has taken over.
    fn lead<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        state.term += 1;
        let term = state.term;
        let stall_ns = STALL_NS.min(state.schedule.period_ns);
        let mut alarm_ns = 0;
        let mut set_alarm = |time_ns| {
            if std::mem::replace(&mut alarm_ns, time_ns) != time_ns {
                self.set_alarm(time_ns);
            }
        };
        // What the last leader had read should not wait for what held it up.
        state.schedule.publish(monotonic_ns());
        let mut resumed_ns = monotonic_ns();
        while state.term == term && !state.is_stopped {
            set_alarm(resumed_ns + stall_ns);
            state.schedule.tick_if_due(monotonic_ns());
            while let Some(job) = state.schedule.next_job() {
                drop(state);
                let answer = job.run();
                state = self.lock();
                state.schedule.take(answer, monotonic_ns());
                if state.term != term {
                    break;
                }
            }
            state.schedule.publish(monotonic_ns());
            if state.term == term && !state.is_stopped && !state.schedule.has_jobs() {
                resumed_ns = state.schedule.next_tick_ns.max(monotonic_ns());
                set_alarm(resumed_ns + stall_ns);
                drop(state);
                std::thread::sleep(Duration::from_nanos(resumed_ns.saturating_sub(monotonic_ns())));
                state = self.lock();
            }
        }
        state
    }
}
