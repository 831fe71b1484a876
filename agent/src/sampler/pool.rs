//! Reads sensors so that one that is slow, or hangs for ever, delays only itself.
//!
//! Usually one thread reads them all in turn, which costs two wake-ups a tick. When the queue stops moving, another
//! thread takes over the rest. A job owns its sensor, so there are never more threads than sensors and hung files.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tegralens_protocol::{Gap, GapCause};

use crate::lock;
use crate::sensors::{Read, Sample, Tick};

/// All cheap files together take well under this.
const STALL: Duration = Duration::from_millis(3);

/// How long a tick waits for its answers. Later ones go with a later tick.
const PATIENCE: Duration = Duration::from_millis(12);

pub(super) struct Job {
    pub(super) slot: usize,
    /// How often its sensor had been built anew.
    pub(super) generation: u64,
    pub(super) tick: Tick,
    pub(super) read: Read,
}

pub(super) type Answer = (Job, Result<Sample, Gap>);

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    answers: Vec<Answer>,
    /// Threads that are not reading a sensor, those that are still starting included.
    idle_threads: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
    has_answers: Condvar,
}

#[derive(Default)]
pub(super) struct Pool(Arc<Shared>);

impl Pool {
    /// Starts `jobs`, and gives the answers that come in time, along with late ones from earlier calls.
    pub(super) fn run(&self, jobs: Vec<Job>) -> Vec<Answer> {
        let deadline = Instant::now() + PATIENCE;
        let slots: Vec<_> = jobs.iter().map(|job| job.slot).collect();
        let is_waiting =
            |state: &mut State| !slots.iter().all(|&slot| state.answers.iter().any(|(job, _)| job.slot == slot));

        let mut state = lock(&self.0.state);
        state.queue.extend(jobs);
        while is_waiting(&mut state) && (Instant::now() < deadline || !state.queue.is_empty()) {
            if !state.queue.is_empty() && !self.add_hand(&mut state) {
                break;
            }
            state = self
                .0
                .has_answers
                .wait_timeout_while(state, STALL, is_waiting)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        std::mem::take(&mut state.answers)
    }

    fn add_hand(&self, state: &mut State) -> bool {
        if state.idle_threads > 0 {
            self.0.has_work.notify_one();
            return true;
        }
        let shared = Arc::clone(&self.0);
        let is_spawned = std::thread::Builder::new().name("sensors".into()).spawn(move || work(&shared)).is_ok();
        state.idle_threads += usize::from(is_spawned);
        is_spawned
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        lock(&self.0.state).is_closed = true;
        self.0.has_work.notify_all();
    }
}

fn work(shared: &Shared) {
    let mut state = lock(&shared.state);
    while !state.is_closed {
        if let Some(mut job) = state.queue.pop_front() {
            state.idle_threads -= 1;
            drop(state);
            let answer = catch_unwind(AssertUnwindSafe(|| (job.read)(job.tick)));
            let answer = answer.map_err(|_| Gap::new(GapCause::Failed, "its reader crashed; please report this"));
            state = lock(&shared.state);
            state.idle_threads += 1;
            state.answers.push((job, answer));
        } else {
            shared.has_answers.notify_one();
            state = shared.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }
}
