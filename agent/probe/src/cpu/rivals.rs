//! Who had a core while one of the program's threads waited for it.

use tegralens_protocol::{Rival, Timed};

use super::perf::{Record, Ring};
use super::thread_files;

/// Each core's ring takes 36 KiB. No Jetson has more than 14 cores.
const MAX_CORES: u32 = 64;
const RIVALS_PER_WAIT: usize = 3;

/// A pid, and a thread if that pid is the program's own.
type Holder = (u32, u32);

/// The recent switches of each core. It is empty where the program may not see them.
#[derive(Default)]
pub(super) struct CoreHistory(Vec<Option<Ring>>);

impl CoreHistory {
    pub(super) fn open() -> Self {
        Self((0..MAX_CORES).map(|core| Ring::of_core_switches(core).ok()).collect())
    }

    /// Returns those who had most of a wait, one after the other and each for as long as it had the core in all.
    pub(super) fn rivals(&self, wait: &Timed<u32>) -> Vec<Timed<Rival>> {
        let Some(Some(ring)) = self.0.get(wait.value as usize) else { return Vec::new() };
        let mut holders = holders(&ring.newest_first(), wait);
        let (mut rivals, mut start_ns) = (Vec::new(), wait.start_ns);
        while let Some(most) = (0..holders.len()).max_by_key(|&index| holders[index].1) {
            let (holder, held_ns) = holders.swap_remove(most);
            if rivals.len() < RIVALS_PER_WAIT && held_ns >= (wait.end_ns - wait.start_ns) / 10 {
                rivals.push(Timed { start_ns, end_ns: start_ns + held_ns, value: self.named(holder) });
                start_ns += held_ns;
            }
        }
        rivals
    }

    fn named(&self, (pid, thread): Holder) -> Rival {
        if pid == 0 {
            Rival::Unseen
        } else if thread != 0 {
            Rival::Thread { id: thread, name: thread_files::name(thread).unwrap_or_default() }
        } else {
            let name = thread_files::read_text(&format!("/proc/{pid}/comm")).or_else(|| self.name_at_start(pid));
            Rival::Process { pid, name: name.unwrap_or_default() }
        }
    }

    /// A wait often ends because the rival does. A short-lived one's name is still in the ring of some core.
    fn name_at_start(&self, pid: u32) -> Option<String> {
        self.0.iter().flatten().find_map(|ring| {
            let bytes = ring.newest_first();
            let mut names = Record::all(&bytes).filter(|record| record.kind == Record::NAME);
            names.find_map(|mut record| (record.halves()? == (pid, pid)).then(|| record.text())?)
        })
    }
}

/// Sums up for how long each had the core in a wait. `records` has the newest first.
fn holders(records: &[u8], wait: &Timed<u32>) -> Vec<(Holder, u64)> {
    let (own_pid, mut holders) = (std::process::id(), Vec::<(Holder, u64)>::new());
    let mut until_ns = wait.end_ns;
    let arrivals = Record::all(records).filter(|record| record.kind == Record::CORE_SWITCH && !record.is_leaving());
    for mut record in arrivals {
        let (Some(_left), Some((pid, thread)), Some(time_ns)) = (record.halves(), record.halves(), record.word())
        else {
            break;
        };
        let holder = (if pid == u32::MAX { 0 } else { pid }, if pid == own_pid { thread } else { 0 });
        let held_ns = until_ns.saturating_sub(time_ns.max(wait.start_ns));
        match holders.iter_mut().find(|(known, _)| *known == holder) {
            Some((_, sum_ns)) => *sum_ns += held_ns,
            None => holders.push((holder, held_ns)),
        }
        until_ns = until_ns.min(time_ns);
        if until_ns <= wait.start_ns {
            break;
        }
    }
    holders
}
