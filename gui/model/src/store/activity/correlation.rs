//! Ties the GPU's work to the calls that launched it, by their correlation id. Either may arrive first.

use foldhash::HashMap;

use crate::index::GpuWork;

/// A call and its work lie at most a launch queue and a flush period apart, which is far less than this many calls.
const GENERATION: usize = 1 << 16;

/// The totals of a call, those of the range that it was made in, and the call's end.
pub(super) type CallInfo = (usize, Option<usize>, i64);

#[derive(Clone, Copy, Debug)]
enum Link {
    Called(CallInfo),
    Waiting(GpuWork),
}

#[derive(Debug, Default)]
pub(super) struct CallCorrelator {
    new: HashMap<u32, Link>,
    old: HashMap<u32, Link>,
}

impl CallCorrelator {
    fn get(&self, correlation: u32) -> Option<Link> {
        self.new.get(&correlation).or_else(|| self.old.get(&correlation)).copied()
    }

    fn set(&mut self, correlation: u32, link: Link) {
        if self.new.len() >= GENERATION {
            self.old = std::mem::take(&mut self.new);
        }
        self.new.insert(correlation, link);
    }

    /// Notes a call, and returns the work that was waiting for it.
    pub(super) fn note_call(&mut self, correlation: u32, origin: CallInfo) -> Option<(CallInfo, GpuWork)> {
        let known = self.get(correlation);
        self.set(correlation, Link::Called(origin));
        if let Some(Link::Waiting(work)) = known { Some((origin, work)) } else { None }
    }

    /// Notes some work, and returns it with its call if that is known already.
    pub(super) fn note_work(&mut self, correlation: u32, mut work: GpuWork) -> Option<(CallInfo, GpuWork)> {
        match self.get(correlation) {
            Some(Link::Called(origin)) => return Some((origin, work)),
            Some(Link::Waiting(earlier)) => work.add(earlier),
            None => {}
        }
        self.set(correlation, Link::Waiting(work));
        None
    }
}
