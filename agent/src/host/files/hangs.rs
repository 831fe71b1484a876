//! Makes a file that blocks for ever cost only its own reading.
//!
//! A blocked read cannot be interrupted. So the sampler abandons the sensor that is stuck, and builds it anew; the new
//! one gets a gap for that file, without touching it, until the old read returns.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tegralens_protocol::{Gap, GapCause};

use crate::host::lock::lock;

/// Each hung call keeps a thread.
const MAX_HANGS: usize = 64;

/// What stands in for a path while NVML is called.
pub(crate) const NVML: &str = "NVML";

struct Hang {
    call: u64,
    path: String,
    /// The inode of the file that hangs, once a sensor has asked. Another file at that path gets a new chance.
    inode: Option<Option<u64>>,
}

/// The calls that were abandoned and have not returned.
#[derive(Default)]
pub(crate) struct Hangs {
    hangs: Mutex<Vec<Hang>>,
    /// Whether any call has ever hung. In most agents none has, and then no read needs the lock above.
    has_had_any: AtomicBool,
    calls: AtomicU64,
}

impl Hangs {
    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.hangs).is_empty()
    }

    fn covers(&self, path: &str, inode: impl FnOnce() -> Option<u64>) -> bool {
        // Relaxed ordering is enough: a sensor is built anew only after the flag is set, and gets to its thread through
        // a lock.
        if !self.has_had_any.load(Ordering::Relaxed) || !lock(&self.hangs).iter().any(|hang| hang.path == path) {
            return false;
        }
        let inode = inode();
        lock(&self.hangs).iter_mut().any(|hang| hang.path == path && *hang.inode.get_or_insert(inode) == inode)
    }
}

#[derive(Default)]
struct State {
    call: Option<u64>,
    path: String,
    is_abandoned: bool,
}

/// What one sensor is waiting for.
#[derive(Default)]
pub(crate) struct CallWatch(Mutex<State>);

impl CallWatch {
    pub(super) fn around<T>(
        &self,
        hangs: &Hangs,
        path: &str,
        inode: impl FnOnce() -> Option<u64>,
        blocking: impl FnOnce() -> Result<T, Gap>,
    ) -> Result<T, Gap> {
        let is_hung = hangs.covers(path, inode);
        let mut state = lock(&self.0);
        // Nobody watches an abandoned sensor any more, so it must not get stuck a second time.
        if is_hung || state.is_abandoned {
            let slash = if path == NVML { "" } else { "/" };
            return Err(Gap::new(GapCause::Failed, format!("reading {slash}{path} hangs")));
        }
        let call = hangs.calls.fetch_add(1, Ordering::Relaxed);
        state.call = Some(call);
        path.clone_into(&mut state.path);
        drop(state);

        let outcome = blocking();

        let mut state = lock(&self.0);
        state.call = None;
        if state.is_abandoned {
            lock(&hangs.hangs).retain(|hang| hang.call != call);
        }
        outcome
    }

    /// The number of the call that is under way.
    pub(crate) fn call(&self) -> Option<u64> {
        lock(&self.0).call
    }

    pub(super) fn is_abandoned(&self) -> bool {
        lock(&self.0).is_abandoned
    }

    pub(super) fn abandon(&self, hangs: &Hangs, call: u64) -> bool {
        let mut state = lock(&self.0);
        hangs.has_had_any.store(true, Ordering::Relaxed);
        let mut hangs = lock(&hangs.hangs);
        state.is_abandoned = state.call == Some(call) && hangs.len() < MAX_HANGS;
        if state.is_abandoned {
            hangs.push(Hang { call, path: state.path.clone(), inode: None });
        }
        state.is_abandoned
    }
}
