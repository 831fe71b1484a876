//! How each of a part's longest frames differs from the median one among its neighbours. That can only be told while
//! their executions are at hand, so it is kept before the analysis has said which frames were slow.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;

use super::window::{Execution, ExecutionWindow, FrameBounds, median};

/// A frame is compared with this many on either side.
const NEIGHBOURS: usize = 15;

const MAX_SLOW_FRAMES: usize = 48;

/// Linux's scheduler causes shorter delays all the time.
const MIN_EXCESS_NS: i64 = 1_000_000;

/// A figure of one frame, and that of the median one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OwnAndUsual {
    pub(crate) own: i64,
    pub(crate) usual: i64,
}

impl OwnAndUsual {
    pub(crate) fn excess(self) -> i64 {
        self.own.saturating_sub(self.usual)
    }
}

/// Adds those of the first `settled` frames that are among the slowest so far.
pub(super) fn keep_slowest(
    slowest: &mut Arc<Vec<SlowFrame>>,
    window: &ExecutionWindow,
    frames: &[FrameBounds],
    settled: usize,
) {
    let usual_ns = median(frames.iter().map(time_ns)).unwrap_or(0);
    let least_ns = slowest.get(MAX_SLOW_FRAMES - 1).map_or(0, |frame| frame.time_ns.excess()).max(MIN_EXCESS_NS);
    let mut long: Vec<_> = (0..settled).filter(|&index| time_ns(&frames[index]) - usual_ns > least_ns).collect();
    if long.is_empty() {
        return;
    }
    long.sort_by_key(|&index| Reverse(time_ns(&frames[index])));
    let slowest = Arc::make_mut(slowest);
    slowest.extend(long.into_iter().take(MAX_SLOW_FRAMES).map(|index| SlowFrame::of(window, frames, index)));
    slowest.sort_by_key(|frame| Reverse(frame.time_ns.excess()));
    slowest.truncate(MAX_SLOW_FRAMES);
}

fn time_ns(frame: &FrameBounds) -> i64 {
    frame.end_ns - frame.start_ns
}

/// The longest time in a frame without work on the GPU.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gap {
    pub(crate) length_ns: OwnAndUsual,
    /// The totals of what ran before and after it.
    pub(crate) between: [Option<u32>; 2],
    /// The layer of what ran after it.
    pub(crate) next_layer: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct SlowFrame {
    pub(crate) span_ns: RangeInclusive<i64>,
    pub(crate) time_ns: OwnAndUsual,
    pub(crate) executions: OwnAndUsual,
    pub(crate) busy_ns: OwnAndUsual,
    pub(crate) gap: Gap,
    /// The totals that gained the most time.
    pub(crate) grown: Option<(u32, OwnAndUsual)>,
    /// The time directly in each layer.
    pub(crate) layers: Vec<(u32, OwnAndUsual)>,
}

impl SlowFrame {
    fn of(window: &ExecutionWindow, frames: &[FrameBounds], index: usize) -> Self {
        let own = &frames[index];
        let mut near: Vec<_> = frames[index.saturating_sub(NEIGHBOURS)..].iter().take(2 * NEIGHBOURS + 1).collect();
        let middle = (near.len() - 1) / 2;
        let usual = *near.select_nth_unstable_by_key(middle, |frame| time_ns(frame)).1;
        let [(busy_ns, gap), (usual_busy_ns, usual_gap)] = [own, usual].map(|frame| busy_and_gap(window, frame));

        let times_by = |key: fn(&Execution) -> u32| {
            let mut times_ns = HashMap::<u32, OwnAndUsual>::default();
            for (frame, is_own) in [(own, true), (usual, false)] {
                for execution in &window.executions[frame.executions.clone()] {
                    let OwnAndUsual { own, usual } = times_ns.entry(key(execution)).or_default();
                    let sum_ns = if is_own { own } else { usual };
                    *sum_ns = sum_ns.saturating_add(execution.duration_ns());
                }
            }
            times_ns.into_iter()
        };
        Self {
            span_ns: own.start_ns..=own.end_ns,
            time_ns: OwnAndUsual { own: time_ns(own), usual: time_ns(usual) },
            executions: OwnAndUsual { own: own.executions.len() as i64, usual: usual.executions.len() as i64 },
            busy_ns: OwnAndUsual { own: busy_ns, usual: usual_busy_ns },
            gap: Gap { length_ns: OwnAndUsual { usual: usual_gap.length_ns.own, ..gap.length_ns }, ..gap },
            grown: times_by(|it| it.totals).max_by_key(|(totals, time_ns)| (time_ns.excess(), *totals)),
            layers: times_by(|it| it.layer).filter(|(layer, _)| *layer != Execution::NO_LAYER).collect(),
        }
    }
}

fn busy_and_gap(window: &ExecutionWindow, frame: &FrameBounds) -> (i64, Gap) {
    let (mut busy_ns, mut gap, mut reached_ns, mut last) = (0, Gap::default(), frame.start_ns, None);
    let within =
        window.executions[frame.executions.clone()].iter().take_while(|execution| execution.start_ns <= frame.end_ns);
    for execution in within.map(Some).chain([None::<&Execution>]) {
        let (start_ns, end_ns) =
            execution.map_or((frame.end_ns, frame.end_ns), |it| (it.start_ns, it.end_ns.min(frame.end_ns)));
        if start_ns - reached_ns > gap.length_ns.own {
            (gap.length_ns.own, gap.between) =
                (start_ns - reached_ns, [last, execution.map(|execution| execution.totals)]);
            gap.next_layer = execution.map(|execution| execution.layer).filter(|&layer| layer != Execution::NO_LAYER);
        }
        if end_ns > reached_ns {
            busy_ns += end_ns - start_ns.max(reached_ns);
            (reached_ns, last) = (end_ns, execution.map(|execution| execution.totals));
        }
    }
    (busy_ns, gap)
}
