//! Keeps each launch's label from the call until its records come, by the call's correlation id.

use std::collections::VecDeque;
use std::sync::Mutex;

use tegralens_protocol::{RangeLabel, Work};

use super::execution::Execution;
use super::node_labels::{Moment, NODE_LABELS};
use crate::base::guard::lock;

/// This is a quarter of a second of the fastest launch storm, and takes 2.5 MiB.
const MAX_WAITING: usize = 1 << 16;

pub(crate) static LAUNCH_LABELS: Mutex<LaunchLabels> =
    Mutex::new(LaunchLabels { waiting: VecDeque::new(), newest_dropped: None, has_lost: false });

pub(crate) struct LaunchLabels {
    /// In the order of the calls. A label is `None` once it is used up.
    waiting: VecDeque<(u32, Option<RangeLabel>)>,
    /// The newest call that had to make room.
    newest_dropped: Option<u32>,
    has_lost: bool,
}

/// How many calls later the first is than the second. Correlation ids wrap around.
fn calls_between(later: u32, earlier: u32) -> i32 {
    later.wrapping_sub(earlier) as i32
}

impl LaunchLabels {
    pub(crate) fn add(&mut self, correlation: u32, label: RangeLabel) {
        /// Threads overtake each other by a few calls at most.
        const MAX_OVERTAKEN: usize = 256;

        while self.waiting.front().is_some_and(|(_, label)| label.is_none()) {
            self.waiting.pop_front();
        }
        if self.waiting.len() == MAX_WAITING {
            self.newest_dropped = self.waiting.pop_front().map(|(call, _)| call);
        }
        let is_later = |(call, _): &&(u32, _)| calls_between(*call, correlation) > 0;
        let later = self.waiting.iter().rev().take(MAX_OVERTAKEN).take_while(is_later).count();
        self.waiting.insert(self.waiting.len() - later, (correlation, Some(label)));
    }

    fn find(&mut self, correlation: u32) -> Option<&mut Option<RangeLabel>> {
        let first = self.waiting.front()?.0;
        let found = self.waiting.binary_search_by_key(&correlation.wrapping_sub(first), |it| it.0.wrapping_sub(first));
        let is_dropped = |dropped| (0..MAX_WAITING as i32).contains(&calls_between(dropped, correlation));
        self.has_lost |= found.is_err() && self.newest_dropped.is_some_and(is_dropped);
        Some(&mut self.waiting[found.ok()?].1)
    }

    /// Forgets the label of a call that has launched nothing.
    pub(crate) fn remove(&mut self, correlation: u32) {
        self.find(correlation).map(Option::take);
    }

    /// Forgets all labels, since an id from long ago would look like one of the future.
    pub(crate) fn clear(&mut self) {
        (self.waiting, self.newest_dropped) = (VecDeque::new(), None);
    }

    /// Returns the label for one of a call's records. A graph has many, of which only the first begins a range.
    fn take(&mut self, correlation: u32, may_have_more: bool) -> Option<RangeLabel> {
        let place = self.find(correlation)?;
        let label = place.take()?;
        *place = may_have_more.then(|| RangeLabel { begun: 0, ..label.clone() });
        Some(label)
    }

    pub(crate) fn note(&self) -> Option<&'static str> {
        self.has_lost.then_some("CUPTI held some kernels back for over 65,000 launches, so they lack their layers.")
    }
}

/// Returns the label of one of CUPTI's records: the ranges of its launch and, beneath them, those of its capture.
pub(crate) fn label_of(execution: &Execution) -> Option<RangeLabel> {
    // A large copy can come as several records too.
    let is_lone_kernel = execution.operation.graph == 0 && matches!(execution.operation.work, Work::Kernel { .. });
    let launch = lock(&LAUNCH_LABELS).take(execution.correlation, !is_lone_kernel || execution.node != 0);
    if execution.node == 0 {
        return launch;
    }
    let moment = Moment { correlation: execution.correlation, time_ns: execution.start_ns };
    match lock(&NODE_LABELS).at(execution.node, moment) {
        Some(captured) => Some(captured.beneath(launch)),
        None => launch,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_found_across_the_wrap_of_ids_and_a_lost_one_is_told() {
        let mut labels = LaunchLabels { waiting: VecDeque::new(), newest_dropped: None, has_lost: false };
        let add = |labels: &mut LaunchLabels, call| {
            labels.add(call, RangeLabel { thread: call, begun: 1, ..Default::default() })
        };
        [u32::MAX - 1, 2, u32::MAX, 1].into_iter().for_each(|call| add(&mut labels, call));
        let mut take = |call, more| labels.take(call, more).map(|label| (label.thread, label.begun));
        assert_eq!([take(1, true), take(1, false), take(1, false)], [Some((1, 1)), Some((1, 0)), None]);
        assert_eq!([take(u32::MAX, false), take(0, false)], [Some((u32::MAX, 1)), None]);

        (3..70_000).for_each(|call| add(&mut labels, call));
        assert_eq!((labels.waiting.len(), labels.note()), (MAX_WAITING, None));
        assert!(labels.take(2, false).is_none() && labels.note().is_some());
    }
}
