//! Samples the program's threads from within it, and so with its rights and its view of the files.
//!
//! It never stops a thread and sends no signal. Linux copies a running thread's stack into a perf ring, and all else is
//! read through `/proc/self`, where a bad pointer is an error and no crash. One thread samples. A second one names the
//! addresses and sends, since that may wait for a disk.

mod batch;
mod byte_budget;
mod mappings;
mod native;
mod own_memory;
mod perf;
mod python;
mod rights;
mod rivals;
mod roster;
mod sampled_thread;
mod sampler;
mod stack;
mod states;
mod thread_files;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

pub(crate) use self::own_memory::take_open_file;
pub(crate) use self::sampler::note_fork;
use crate::base::guard::guarded;
use crate::collect::inbox::thread_id;
use crate::collect::launchers;

/// How many seconds of samples may wait for their names.
const WAITING_BATCHES: usize = 3;

/// The longest that the last samples delay the program's exit.
const STOP_PATIENCE: Duration = Duration::from_millis(700);

/// The two threads, while they run.
pub(crate) struct CpuSampling {
    /// Relaxed ordering is enough, as this guards no other memory.
    is_stopping: Arc<AtomicBool>,
    /// This gives an error once the last samples are in the outbox.
    finished: Receiver<()>,
}

impl CpuSampling {
    /// Starts the threads. Call it on the worker, whose blocked signals they inherit.
    pub(crate) fn start() -> std::io::Result<Self> {
        let (is_stopping, worker) = (Arc::new(AtomicBool::new(false)), thread_id());
        let (finishing, finished) = mpsc::channel();
        let is_stopping_too = Arc::clone(&is_stopping);
        let name_and_send = move || {
            let (batches, waiting) = mpsc::sync_channel(WAITING_BATCHES);
            let helpers = [worker, thread_id()];
            let sample = move || guarded(|| sampler::run(helpers, &is_stopping_too, &batches));
            if std::thread::Builder::new().name("tegralens-cpu".into()).spawn(sample).is_ok() {
                guarded(|| batch::name_and_send(&waiting));
            }
            drop(finishing);
        };
        std::thread::Builder::new().name("tegralens-names".into()).spawn(name_and_send)?;
        launchers::want(true);
        Ok(Self { is_stopping, finished })
    }

    /// Stops, and waits a while for the last samples.
    pub(crate) fn stop(self) {
        launchers::want(false);
        self.is_stopping.store(true, Ordering::Relaxed);
        let _ = self.finished.recv_timeout(STOP_PATIENCE);
    }
}
