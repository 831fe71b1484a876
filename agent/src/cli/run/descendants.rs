//! The processes that a program leaves running, as a launcher does. `run` goes on for as long as they are traced.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use procfs::process::Stat;
use tegralens_common::text::{first_word, printable};

use super::child::Signals;
use crate::cli::messages::notify;

const POLL_PERIOD: Duration = Duration::from_millis(50);

/// Helpers that end with their program take a moment to do so, and are not worth a word.
const SILENT: Duration = Duration::from_secs(1);

/// A process that has not started CUDA is waited for until it has been idle for so long: it may be a daemon.
const IDLE_PATIENCE: Duration = Duration::from_secs(3);

/// A process that keeps working is waited for longer: it may still be importing PyTorch, which takes a Jetson some tens
/// of seconds.
const BUSY_PATIENCE: Duration = Duration::from_secs(60);

/// After a signal to stop, the processes that got it too have so long to clean up.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

const NAMES_SHOWN: usize = 4;

pub(super) struct Descendants {
    /// The children that this process had before, as when a shell with jobs has replaced itself by it.
    earlier: BTreeSet<i32>,
}

impl Descendants {
    /// From now on, an orphan among the program's processes becomes a child of this one, and so can be found.
    pub(super) fn adopt() -> Self {
        // If this fails, only the traced processes are waited for.
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Self { earlier: Self { earlier: BTreeSet::new() }.running().iter().map(|stat| stat.pid).collect() }
    }

    fn running(&self) -> Vec<Stat> {
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        let mut others: Vec<_> = processes.filter_map(|process| process.stat().ok()).collect();
        others.retain(|stat| !self.earlier.contains(&stat.pid));
        let (mut found, mut parents) = (Vec::new(), vec![std::process::id() as i32]);
        while let Some(parent) = parents.pop() {
            for child in others.extract_if(.., |stat| stat.ppid == parent) {
                parents.push(child.pid);
                found.push(child);
            }
        }
        found
    }

    /// The names of the processes, for a sentence that may go into a recording. Only the first word is used, since the
    /// rest may be arguments of a title.
    pub(super) fn names(&self) -> Option<String> {
        let running = self.running();
        let shown = running
            .iter()
            .take(NAMES_SHOWN)
            .map(|stat| format!("{} ({})", printable(first_word(&stat.comm)), stat.pid));
        let more = (running.len() > NAMES_SHOWN).then(|| format!("{} more", running.len() - NAMES_SHOWN));
        Some(shown.chain(more).collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
    }

    /// Waits while any is traced or may be about to be, or until a signal asks to stop.
    pub(super) fn wait(&self, signals: &mut Signals, is_any_traced: impl Fn() -> bool) -> std::io::Result<()> {
        let started = Instant::now();
        let stop_deadline = signals.was_asked_to_stop().then(|| started + STOP_PATIENCE);
        let (mut last_traced, mut last_busy, mut last_work, mut has_notified) = (started, started, 0, false);
        while signals.reap_children() {
            let running = self.running();
            // Reading from the disk is work too.
            let work = running.iter().map(|stat| stat.pid as u64 + stat.utime + stat.stime + stat.majflt).sum();
            if is_any_traced() {
                (last_traced, last_busy) = (Instant::now(), Instant::now());
            } else if std::mem::replace(&mut last_work, work) != work {
                last_busy = Instant::now();
            }
            let has_given_up = last_busy.elapsed() > IDLE_PATIENCE || last_traced.elapsed() > BUSY_PATIENCE;
            if has_given_up || stop_deadline.is_some_and(|deadline| Instant::now() > deadline) {
                break;
            }
            if started.elapsed() > SILENT && !std::mem::replace(&mut has_notified, true) {
                let names = self.names().unwrap_or_default();
                notify(&format!("the program has left {names} running. Tracing goes on; Ctrl-C ends it."));
            }
            if signals.is_asked_to_stop_within(if has_notified { 5 * POLL_PERIOD } else { POLL_PERIOD })? {
                break;
            }
        }
        Ok(())
    }
}
