//! The process's one subscription to CUPTI's callbacks, which the probe takes or borrows.
#![allow(unsafe_code)]

use super::cupti::{Callback, Cupti};
use super::other_profiler;

pub(crate) struct Subscription {
    cupti: &'static Cupti,
    handle: usize,
    /// Whether it is another profiler's, which keeps it when the probe is done.
    is_borrowed: bool,
}

impl Subscription {
    /// Borrows the subscription of a profiler that came after the probe, or else subscribes `callback`.
    pub(crate) fn take(cupti: &'static Cupti, callback: Callback) -> Result<Self, String> {
        match other_profiler::subscription() {
            Some(handle) => Ok(Self { cupti, handle, is_borrowed: true }),
            None => Ok(Self { cupti, handle: cupti.subscribe(callback)?, is_borrowed: false }),
        }
    }

    /// Switches one callback on or off. What another profiler has switched on stays on.
    pub(crate) fn listen(&self, domain: u32, id: u32, is_wanted: bool) -> Result<(), String> {
        let is_on = is_wanted || other_profiler::wants_callback(domain, id);
        // SAFETY: the handle is live for as long as `self` is.
        unsafe { self.cupti.switch_callback(self.handle, domain, id, is_on) }
    }

    pub(crate) fn give_up(self) {
        if !self.is_borrowed {
            // SAFETY: the handle is live, and goes with `self`.
            unsafe { self.cupti.unsubscribe(self.handle) };
        }
    }
}
