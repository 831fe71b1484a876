//! Which frames are slow, and how each differs from the median one among its neighbours.

use std::ops::{Range, RangeInclusive};

use foldhash::HashMap;

use super::window::{Execution, ExecutionWindow, FrameBounds, PAUSE_NS, median};

/// A frame is compared with this many on either side. It must stand out from both sides, so that a change of rate makes
/// none slow.
pub(super) const NEIGHBOURS: usize = 15;
const MIN_NEIGHBOURS: usize = 4;

/// Linux's scheduler causes shorter delays all the time.
const MIN_EXCESS_NS: i64 = 2_000_000;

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

/// A delay: either of a frame's own time, or of the wait before it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delay {
    pub(crate) is_wait: bool,
    pub(crate) time_ns: OwnAndUsual,
}

impl Delay {
    pub(crate) fn excess_ns(&self) -> i64 {
        self.time_ns.excess()
    }
}

/// Returns the slow frames among `tested`. `times_ns` are the starts and ends of all frames.
pub(super) fn find(times_ns: &[(i64, i64)], tested: Range<usize>) -> Vec<(usize, Delay)> {
    let durations_ns: Vec<_> = times_ns.iter().map(|(start_ns, end_ns)| end_ns - start_ns).collect();
    let waits_ns: Vec<_> = times_ns.windows(2).map(|pair| (pair[1].0 - pair[0].1).max(0)).collect();
    let [least_ns, least_wait_ns] = [&durations_ns, &waits_ns].map(|all| all.iter().copied().min().unwrap_or(0));
    let delay = |index: usize| {
        let own = outlier(&durations_ns, index, least_ns, 0).map(|time_ns| Delay { is_wait: false, time_ns });
        let wait = outlier(&waits_ns, index - 1, least_wait_ns, durations_ns[index - 1]);
        let wait = wait.filter(|wait_ns| wait_ns.excess() <= PAUSE_NS).map(|time_ns| Delay { is_wait: true, time_ns });
        own.into_iter().chain(wait).max_by_key(Delay::excess_ns).map(|delay| (index, delay))
    };
    // The first frame of all is left out, since it loads code and fills caches.
    tested.filter(|&index| index > 0).filter_map(delay).collect()
}

/// Tests whether a time stands out. It must be far beyond the jitter, and add either half of the whole or both 10 ms
/// and a tenth. `rest_ns` is the other part of the whole.
fn outlier(all_ns: &[i64], index: usize, least_ns: i64, rest_ns: i64) -> Option<OwnAndUsual> {
    let own = Some(all_ns[index]).filter(|own| own - least_ns >= MIN_EXCESS_NS)?;
    let sides = [
        &all_ns[index.saturating_sub(NEIGHBOURS)..index],
        &all_ns[index + 1..all_ns.len().min(index + 1 + NEIGHBOURS)],
    ];
    let mut usual = None;
    for side in sides.into_iter().filter(|side| side.len() >= MIN_NEIGHBOURS) {
        let mut side = side.to_vec();
        let middle_ns = median(&mut side)?;
        // The jitter is the upper quartile, so that a second sort of frame that comes regularly counts as jitter.
        side.iter_mut().for_each(|time_ns| *time_ns = (*time_ns - middle_ns).abs());
        let quartile = side.len() * 3 / 4;
        let (jitter_ns, whole_ns) = (*side.select_nth_unstable(quartile).1, middle_ns.saturating_add(rest_ns));
        let needed_ns = (whole_ns / 2).min(10_000_000).max(whole_ns / 10).max(jitter_ns.saturating_mul(5));
        if own - middle_ns < needed_ns.max(MIN_EXCESS_NS) {
            return None;
        }
        usual = usual.max(Some(middle_ns));
    }
    Some(OwnAndUsual { own, usual: usual? })
}

/// The longest time in a frame without work on the GPU.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gap {
    pub(crate) length_ns: OwnAndUsual,
    /// The totals of what ran before and after it.
    pub(crate) between: [Option<u32>; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct SlowFrame {
    /// The frame's number, from 1.
    pub(crate) number: u64,
    pub(crate) delay: Delay,
    /// The frame's span. It includes the wait before the frame, if that is what was long.
    pub(crate) span_ns: RangeInclusive<i64>,
    pub(crate) usual_span_ns: RangeInclusive<i64>,
    pub(crate) executions: OwnAndUsual,
    pub(crate) busy_ns: OwnAndUsual,
    pub(crate) gap: Gap,
    /// The totals that gained the most time.
    pub(crate) grown: Option<(u32, OwnAndUsual)>,
}

impl SlowFrame {
    pub(super) fn of(
        window: &ExecutionWindow,
        frames: &[FrameBounds],
        index: usize,
        number: u64,
        delay: Delay,
    ) -> Self {
        let own = &frames[index];
        let near = index.saturating_sub(NEIGHBOURS)..frames.len().min(index + 1 + NEIGHBOURS);
        let distance_ns = |frame: &&FrameBounds| (frame.end_ns - frame.start_ns).abs_diff(delay.time_ns.usual);
        let usual =
            near.filter(|&other| other != index).map(|other| &frames[other]).min_by_key(distance_ns).unwrap_or(own);
        let [(busy_ns, gap), (usual_busy_ns, usual_gap)] = [own, usual].map(|frame| busy_and_gap(window, frame));

        let mut times_ns = HashMap::<u32, OwnAndUsual>::default();
        for (frame, is_own) in [(own, true), (usual, false)] {
            for execution in &window.executions[frame.executions.clone()] {
                let OwnAndUsual { own, usual } = times_ns.entry(execution.totals).or_default();
                let sum_ns = if is_own { own } else { usual };
                *sum_ns = sum_ns.saturating_add(execution.duration_ns());
            }
        }
        Self {
            number,
            delay,
            span_ns: own.start_ns - if delay.is_wait { delay.time_ns.own } else { 0 }..=own.end_ns,
            usual_span_ns: usual.start_ns..=usual.end_ns,
            executions: OwnAndUsual { own: own.executions.len() as i64, usual: usual.executions.len() as i64 },
            busy_ns: OwnAndUsual { own: busy_ns, usual: usual_busy_ns },
            gap: Gap { length_ns: OwnAndUsual { usual: usual_gap.length_ns.own, ..gap.length_ns }, ..gap },
            grown: times_ns.into_iter().max_by_key(|(totals, time_ns)| (time_ns.excess(), *totals)),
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
        }
        if end_ns > reached_ns {
            busy_ns += end_ns - start_ns.max(reached_ns);
            (reached_ns, last) = (end_ns, execution.map(|execution| execution.totals));
        }
    }
    (busy_ns, gap)
}
