//! Fills a store from a file on all cores.
//!
//! Two thirds of the work are to find frames and to index the lanes, which can be done for each program alone.
//! So the thread that fills the store only queues that work. Other threads do it on copies, which share nearly all of
//! their memory with the store, while the next wire frames are taken in. The result is the same as on one thread.

use std::sync::mpsc;

use super::Store;
use super::activity::Job;
use crate::import::decoded::DecodedFrame;

/// Takes the wire frames of a file into one store, which others may look at between its calls.
#[derive(Default)]
pub struct Filler {
    running: Option<mpsc::Receiver<Vec<Job>>>,
    done: Vec<Job>,
}

impl Filler {
    /// Takes the next wire frame. If this returns true, [`exchange`](Self::exchange) is due.
    #[must_use]
    pub fn take(&mut self, store: &mut Store, decoded: DecodedFrame) -> bool {
        store.activity.defer_work();
        decoded.open(|frame, content| store.take_unchecked(frame, content));
        store.is_budget_check_due()
    }

    /// Waits for the jobs that are running. A caller that shares the store calls this without holding it.
    pub fn wait(&mut self) {
        if let Some(running) = self.running.take() {
            self.done = running.recv().expect("a job that panics ends the process");
        }
    }

    /// Gives the store the results of the last jobs, and starts those that it has queued since.
    pub fn exchange(&mut self, store: &mut Store) {
        self.wait();
        store.activity.finish_jobs(std::mem::take(&mut self.done));
        // No copy is out now, so nothing that is evicted can come back.
        store.keep_within_budget();
        let (mut jobs, (sender, receiver)) = (store.activity.take_jobs(), mpsc::channel());
        self.running = Some(receiver);
        #[cfg(feature = "parallel")]
        rayon::spawn(move || {
            // The first jobs are the longest, so they start first.
            rayon::scope_fifo(|scope| jobs.iter_mut().for_each(|job| scope.spawn_fifo(|_| job.run())));
            drop(sender.send(jobs));
        });
        #[cfg(not(feature = "parallel"))]
        {
            jobs.iter_mut().for_each(Job::run);
            drop(sender.send(jobs));
        }
    }

    /// Completes the store.
    pub fn finish(mut self, store: &mut Store) {
        self.exchange(store);
        self.wait();
        store.activity.finish_jobs(self.done);
        store.activity.stop_deferring();
        store.keep_within_budget();
    }
}
