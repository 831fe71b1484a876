//! What the samples said of slow frames, kept from one analysis of a live board to the next.
//!
//! A look at a frame's samples costs too much to repeat every few seconds, and the samples leave memory before the
//! frame does.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::cpu_cause::CpuVerdict;

/// Each takes about a KiB.
const MAX_VERDICTS: usize = 2048;

/// A delay's start, its program's pid, and whether it is the wait before a frame.
pub(super) type DelayKey = (i64, Option<u32>, bool);

/// See the module. A clone shares them.
#[derive(Clone, Debug, Default)]
pub struct KnownVerdicts(Arc<Mutex<BTreeMap<DelayKey, CpuVerdict>>>);

impl KnownVerdicts {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<DelayKey, CpuVerdict>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the verdict on a delay. One that has made room for later ones is not worked out again.
    pub(super) fn get(&self, key: &DelayKey, forgotten: impl Fn() -> CpuVerdict) -> Option<CpuVerdict> {
        let all = self.lock();
        let is_forgotten = all.len() == MAX_VERDICTS && all.first_key_value().is_some_and(|(first, _)| key < first);
        all.get(key).cloned().or_else(|| is_forgotten.then(forgotten))
    }

    pub(super) fn add(&self, key: DelayKey, verdict: CpuVerdict) {
        let mut all = self.lock();
        all.insert(key, verdict);
        if all.len() > MAX_VERDICTS {
            all.pop_first();
        }
    }
}
