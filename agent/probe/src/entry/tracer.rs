//! Decides what is traced: the mode that was asked for, unless something stands in its way. In that case it tells the
//! user what.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use tegralens_common::{cupti_discovery, probe_socket};
use tegralens_protocol::{TraceMode, Tracing};

use crate::base::clock::{self, monotonic_ns};
use crate::base::guard::lock;
use crate::base::worker_thread;
use crate::collect::allocations::ALLOCATIONS;
use crate::collect::collector::COLLECTOR;
use crate::collect::ranges;
use crate::collect::sampling::Bursts;
use crate::cuda::buffers::BUFFERS;
use crate::cuda::cupti::Cupti;
use crate::cuda::session::Session;
use crate::cuda::{driver, errors, interception, other_profiler, program_libraries};
use crate::opencl;

/// The longest that another profiler waits for a worker that is stuck in CUPTI.
const STAND_ASIDE_PATIENCE_NS: u64 = 2_000_000_000;

/// The longest that the program's first range waits for the worker.
const LABELS_PATIENCE_NS: u64 = 200_000_000;

/// After an error, CUPTI is believed again once it gives a record from so much later.
const RECOVERY_NS: u64 = 1_000_000_000;

const ASIDE: &str = "another profiler in the program, such as torch.profiler, is using CUPTI. \
                     Tracing goes on when it has finished";
const TAKEN: &str = "another profiler in the program has taken CUPTI over, and the probe cannot safely come back. \
                     Restart the program to trace again";

/// This is the first lock in the probe's lock order. The worker holds it, except in the moments in which CUDA, OpenCL
/// or another profiler start.
pub(crate) static TRACER: LazyLock<Mutex<Tracer>> = LazyLock::new(|| Mutex::new(Tracer::new()));

/// Locks the tracer on one of the program's threads. That thread may be within one of CUPTI's callbacks, and hold a
/// lock that the worker is waiting for.
fn lock_tracer_within(patience_ns: u64) -> Option<MutexGuard<'static, Tracer>> {
    let deadline_ns = monotonic_ns() + patience_ns;
    loop {
        match TRACER.try_lock() {
            Ok(tracer) => return Some(tracer),
            Err(TryLockError::Poisoned(tracer)) => return Some(tracer.into_inner()),
            Err(TryLockError::WouldBlock) if monotonic_ns() > deadline_ns => return None,
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(200)),
        }
    }
}

/// Makes the probe give way. This runs on the thread of another profiler, before that one's call reaches CUPTI.
pub(crate) fn stand_aside() {
    if let Some(mut tracer) = lock_tracer_within(STAND_ASIDE_PATIENCE_NS) {
        tracer.stand_aside();
        worker_thread::wake();
    }
}

/// Switches labels on. This runs once, on the thread with the program's first range, whose first launch may follow at
/// once. If the tracer is busy for too long, the worker does it.
pub(crate) fn start_labels() {
    if let Some(session) = lock_tracer_within(LABELS_PATIENCE_NS).as_mut().and_then(|tracer| tracer.session.as_mut()) {
        session.listen_for_labels();
    }
}

/// Why CUDA is not traced.
enum Obstacle {
    /// CUPTI could not be set up. The next switch tries again.
    Refused(String),
    /// CUPTI has reported an error at this time. It stays set up, in case it recovers.
    Failed(String, u64),
    /// Another profiler is using CUPTI, and the probe waits for it to finish.
    OtherProfiler,
    /// CUPTI must never be called again.
    Lasting(String),
}

pub(crate) struct Tracer {
    pub(crate) tracing: Tracing,
    obstacle: Option<Obstacle>,
    /// Whether CUDA has started. Until then CUPTI is left alone.
    has_cuda: bool,
    root: PathBuf,
    libraries: Vec<PathBuf>,
    /// The session, once CUPTI is loaded.
    session: Option<Session>,
}

impl Tracer {
    /// Reads the environment, which the worker's thread may not.
    fn new() -> Self {
        Self {
            tracing: Tracing::default(),
            obstacle: None,
            has_cuda: false,
            root: std::env::var_os(probe_socket::ROOT_VARIABLE).unwrap_or_else(|| "/".into()).into(),
            libraries: Vec::new(),
            session: None,
        }
    }

    pub(crate) fn refuse(&mut self, problem: String) {
        self.obstacle = Some(Obstacle::Refused(problem));
    }

    /// Why CUDA cannot be traced, and the fix.
    pub(crate) fn problem(&self) -> Option<&str> {
        match self.obstacle.as_ref()? {
            Obstacle::Refused(problem) => Some(problem),
            _ if self.tracing.mode == TraceMode::Off => None,
            Obstacle::Failed(problem, _) | Obstacle::Lasting(problem) => Some(problem),
            Obstacle::OtherProfiler => Some(ASIDE),
        }
    }

    fn is_attached(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_running)
    }

    pub(crate) fn is_dormant(&self) -> bool {
        let may_return = matches!(self.obstacle, Some(Obstacle::OtherProfiler));
        !may_return && !self.session.as_ref().is_some_and(Session::is_in_use) && !self.traces_opencl()
    }

    fn traces_opencl(&self) -> bool {
        opencl::is_in_use() && self.tracing.mode != TraceMode::Off
    }

    pub(crate) fn follows_memory(&self) -> bool {
        self.traces_opencl() || self.is_attached()
    }

    pub(crate) fn sees_cuda_kernels(&self) -> bool {
        self.session.as_ref().is_some_and(Session::sees_kernels)
    }

    pub(crate) fn bursts(&self) -> Option<&Bursts> {
        self.session.as_ref()?.bursts.as_ref()
    }

    /// Why nothing is traced, if that is so, and sentences for the user about what is.
    pub(crate) fn problem_and_notes(&self) -> (Option<String>, Vec<String>) {
        let (of_cuda, of_all) = if self.traces_opencl() { (self.problem(), None) } else { (None, self.problem()) };
        let mut notes = Vec::from_iter(of_cuda.map(|problem| format!("OpenCL is traced, but CUDA is not: {problem}.")));
        notes.extend(errors::reported().unreadable_buffer.map(|code| {
            format!("CUPTI gave records that could not be read (error {code}). They count as lost, by an estimate.")
        }));
        notes.extend(self.session.iter().flat_map(Session::notes));
        notes.extend(ranges::notes(self.tracing.mode.sees_kernels()).map(String::from));
        notes.extend(opencl::notes());
        (of_all.map(String::from), notes)
    }

    /// Notes that CUDA or OpenCL starts. CUPTI is set up on the driver's thread, since the program's first kernel may
    /// follow at once.
    pub(crate) fn note_start(&mut self, is_cuda: bool) {
        if is_cuda && !std::mem::replace(&mut self.has_cuda, true) {
            self.libraries =
                cupti_discovery::library_candidates(program_libraries::cuptis_of_python(), driver::version());
            if self.obstacle.is_none() {
                self.switch_to(self.tracing, true);
            }
            self.watch_while_off();
        }
        self.share_state();
    }

    /// A later switch must not take the records of a profiler that is running by then. Recent releases of
    /// torch.profiler hold no subscription, so CUPTI would not refuse it.
    fn watch_while_off(&self) {
        if self.tracing.mode == TraceMode::Off && program_libraries::loaded_cupti().is_some() && !self.lacks_privilege()
        {
            // A switch meets the same error again, and reports it.
            drop(Cupti::load(&self.libraries).and_then(|cupti| interception::watch(cupti.library, stand_aside)));
        }
    }

    fn lacks_privilege(&self) -> bool {
        cupti_discovery::lacks_privilege(&self.root, rustix::process::geteuid().is_root())
    }

    fn share_state(&self) {
        let works = self.is_attached() || self.obstacle.is_none() || self.traces_opencl();
        ranges::record(self.tracing.sees_ranges(), works);
        opencl::record(self.tracing.mode, self.is_attached());
    }

    /// Switches to another mode. `is_early` says that CUDA is only starting.
    pub(crate) fn switch_to(&mut self, tracing: Tracing, is_early: bool) {
        if !is_early && self.tracing.mode == TraceMode::Off {
            lock(&ALLOCATIONS).restart();
        }
        self.tracing = tracing;
        if !matches!(self.obstacle, Some(Obstacle::OtherProfiler | Obstacle::Lasting(_))) {
            let needs_cupti = self.has_cuda && tracing.mode != TraceMode::Off;
            let outcome = if needs_cupti { self.set_up(is_early) } else { Ok(()) };
            self.obstacle = outcome.err().map(Obstacle::Refused);
            if !needs_cupti || self.obstacle.is_some() {
                self.leave(Session::stop);
            }
        }
        self.share_state();
    }

    fn set_up(&mut self, is_early: bool) -> Result<(), String> {
        if self.lacks_privilege() {
            return Err(cupti_discovery::NEEDS_ROOT.to_owned());
        }
        let is_started_late = !is_early && self.session.is_none();
        let cupti = Cupti::load(&self.libraries)?;
        let outcome =
            self.session.get_or_insert_with(|| Session::new(cupti, stand_aside)).switch_to(self.tracing.mode, is_early);
        if is_started_late {
            worker_thread::finish_before_libraries();
        }
        outcome
    }

    /// Has `stop` end the session, and queues all that it has given.
    fn leave(&mut self, stop: impl FnOnce(&mut Session)) {
        let was_attached = self.is_attached();
        self.session.as_mut().map(stop);
        if was_attached {
            let mut collector = lock(&COLLECTOR);
            collector.end_quiet_graphs(u64::MAX);
            collector.seal();
            collector.post_memory(monotonic_ns(), false, BUFFERS.record_progress(true));
            lock(&ALLOCATIONS).restart();
        }
    }

    fn stand_aside(&mut self) {
        if !matches!(self.obstacle, Some(Obstacle::OtherProfiler | Obstacle::Lasting(_))) {
            self.leave(Session::hand_over);
            self.obstacle = Some(Obstacle::OtherProfiler);
            self.share_state();
        }
    }

    /// Lets go of a CUPTI that must not be called any more, without switching anything off.
    fn give_up(&mut self, problem: String) {
        self.leave(|_| ());
        (self.session, self.obstacle) = (None, Some(Obstacle::Lasting(problem)));
        self.share_state();
    }

    /// Notices that CUPTI has ended, has recovered, has become another profiler's, or is free again.
    pub(crate) fn check_cupti(&mut self, now_ns: u64) {
        let fatal = errors::reported().fatal;
        match (&self.obstacle, fatal) {
            (Some(Obstacle::Lasting(_)), _) => {}
            (_, Some(problem)) => self.give_up(problem),
            (Some(Obstacle::OtherProfiler), _) if other_profiler::has_taken_for_good() => self.give_up(TAKEN.into()),
            (Some(Obstacle::OtherProfiler), _) if other_profiler::let_probe_return(now_ns) => {
                self.obstacle = None;
                self.switch_to(self.tracing, false);
            }
            (Some(Obstacle::OtherProfiler), _) => {}
            // Another profiler has gone ahead without waiting, or without being noticed.
            _ if other_profiler::is_probe_aside() || self.session.as_ref().is_some_and(Session::is_displaced) => {
                self.give_up(TAKEN.into());
            }
            (Some(Obstacle::Failed(_, failed_ns)), _)
                if lock(&COLLECTOR).newest_record_ns > failed_ns + RECOVERY_NS =>
            {
                self.obstacle = None;
            }
            _ => {}
        }
        // Another profiler that has no clock of its own is using the probe's, and must not see it step.
        if self.is_dormant() && !other_profiler::is_probe_aside() {
            clock::align();
        }
    }

    fn note_outcome(&mut self, outcome: Result<(), String>) {
        if let Err(problem) = outcome
            && self.is_attached()
        {
            lock(&ALLOCATIONS).mark_partial();
            self.obstacle = Some(Obstacle::Failed(problem, monotonic_ns()));
        }
    }

    pub(crate) fn advance(&mut self, now_ns: u64) {
        let outcome = self.session.as_mut().map_or(Ok(()), |session| session.advance(now_ns));
        self.note_outcome(outcome);
    }

    /// Has CUPTI deliver its records.
    pub(crate) fn flush(&mut self, is_last: bool) {
        let Some(session) = self.session.as_mut().filter(|session| session.is_in_use()) else { return };
        let asked_ns = monotonic_ns();
        let outcome = session.flush(is_last);
        // A forced flush returns every buffer, though not to the probe if another profiler has taken over unnoticed.
        let is_missing = is_last && BUFFERS.lent_between_ns().is_some_and(|lent_ns| *lent_ns.start() < asked_ns);
        self.note_outcome(if is_missing { outcome.and(Err(TAKEN.into())) } else { outcome });
    }
}
