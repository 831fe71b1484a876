//! Finds steady growth that lasts up to the end of the data, or until a crash, a kill or a restart.

use std::ops::RangeInclusive;

use tegralens_protocol::{event, metric};

use super::curve::MemoryCurve;
use super::growth::{Growth, IN_A_PROCESS, ON_THE_BOARD, last_rise, steady_growth};
use super::shortages::shortages;
use crate::analysis::evidence::{Evidence, TracedProgram};
use crate::analysis::units::SECOND_NS;
use crate::index::Series;

/// A program frees its memory within this time on its way out.
const LEAVING_NS: i64 = 5 * SECOND_NS;

/// Each place where a leak may have ended costs a search, so only the newest incidents and the largest falls are tried.
const MAX_INCIDENTS: usize = 8;
const MAX_FALLS: usize = 32;

/// Falls of the board's memory are looked for at no more than this many moments.
const MAX_LOOKS: i64 = 50_000;

/// A fall must go below all values of this time before it. That is a twelfth of the shortest leak on the board.
const WOBBLE_NS: i64 = 20 * SECOND_NS;

/// A growth of the board's memory that lasts this long and takes this share of RAM is no cycle of a garbage collector.
const LONG_GROWTH: (i64, f64) = (1800 * SECOND_NS, 0.05);

/// How a leak ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    StillGoing,
    OutOfMemory,
    Reboot,
    /// The process ended, or on the board much was freed at once.
    Freed,
}

pub(crate) struct Leak {
    pub(crate) growth: Growth,
    pub(crate) end: End,
    /// When it went on into swap, which a process's own figures leave out, and how much went there.
    pub(crate) into_swap: Option<(i64, f64)>,
}

impl Leak {
    /// Whether it is the `earlier` leak going on, after a kill of another process had made room.
    fn continues(&self, earlier: &Self) -> bool {
        let (span_ns, earlier_ns) = (&self.growth.span_ns, &earlier.growth.span_ns);
        let is_near = span_ns.start() - earlier_ns.end() <= (earlier_ns.end() - earlier_ns.start()) / 10;
        is_near && earlier.end == End::OutOfMemory && self.growth.first_bytes > earlier.growth.last_bytes / 2.0
    }
}

/// What the searches for leaks share.
pub(crate) struct LeakSearch<'a> {
    evidence: &'a Evidence,
    /// The moments at which memory ran out, the oldest first.
    incidents_ns: Vec<i64>,
    /// The last moment before each reboot.
    reboots_ns: Vec<i64>,
}

impl<'a> LeakSearch<'a> {
    pub(crate) fn new(evidence: &'a Evidence) -> Self {
        let is_failure = |kind: &str| [event::OOM_KILL, event::ALLOCATION_FAILED].contains(&kind);
        let failures_ns = evidence.events.iter().filter(|it| is_failure(&it.event.kind)).map(|it| it.time_ns);
        let mut incidents_ns: Vec<_> = shortages(evidence).iter().map(|it| it.moment_ns).chain(failures_ns).collect();
        incidents_ns.sort_unstable();
        incidents_ns.dedup_by(|later, kept| *later - *kept < LEAVING_NS);
        incidents_ns.drain(..incidents_ns.len().saturating_sub(MAX_INCIDENTS));

        // The last point before a reboot is the gap that follows the last reading.
        let last_before =
            |time_ns: i64| Some(evidence.series(metric::MEMORY_USED)?.reading_time_ns(time_ns - SECOND_NS)? - 1);
        let reboots = evidence.events.iter().rev().filter(|timed| timed.event.kind == event::REBOOT);
        let reboots_ns = reboots.take(MAX_INCIDENTS).filter_map(|timed| last_before(timed.time_ns)).collect();
        Self { evidence, incidents_ns, reboots_ns }
    }

    /// Tells how a growth ended whose last value is of `end_ns`. The next reading was due `interval_ns` later.
    fn end_at(&self, end_ns: i64, interval_ns: i64) -> End {
        let reach_ns = LEAVING_NS.max(2 * interval_ns);
        let is_near = |times_ns: &[i64]| times_ns.iter().any(|time_ns| (time_ns - end_ns).abs() <= reach_ns);
        if is_near(&self.incidents_ns) {
            End::OutOfMemory
        } else if is_near(&self.reboots_ns) {
            End::Reboot
        } else if end_ns + interval_ns.max(SECOND_NS) >= *self.evidence.span_ns.end() {
            End::StillGoing
        } else {
            End::Freed
        }
    }

    /// Finds the leaks that lasted until the process's end, a reboot or a lack of memory, the newest first. A process that
    /// lives on and gives its memory back by itself has none.
    pub(crate) fn in_process(&self, series: &Series, program: Option<&TracedProgram>, is_on_gpu: bool) -> Vec<Leak> {
        let curve = MemoryCurve::of([series]);
        let Some(life_ns) = curve.span_ns(*self.evidence.span_ns.end()) else { return Vec::new() };
        // A board that always boots alike gives its programs the same pids each time, so one history can span reboots.
        let earlier_ns = self.incidents_ns.iter().chain(&self.reboots_ns).filter(|end_ns| life_ns.contains(end_ns));
        let mut ends_ns: Vec<_> = earlier_ns.chain([life_ns.end()]).copied().collect();
        ends_ns.sort_unstable();

        let mut leaks = Vec::<Leak>::new();
        for last_ns in ends_ns.into_iter().rev() {
            if leaks.last().is_some_and(|later| *later.growth.span_ns.start() < last_ns) {
                continue;
            }
            let Some(leak) = self.in_process_until(&curve, *life_ns.start()..=last_ns, program, is_on_gpu) else {
                continue;
            };
            match leaks.last_mut().filter(|later| later.continues(&leak)) {
                Some(later) => {
                    let span_ns = *leak.growth.span_ns.start()..=*later.growth.span_ns.end();
                    later.growth = Growth { span_ns, last_bytes: later.growth.last_bytes, ..leak.growth };
                    later.into_swap = later.into_swap.or(leak.into_swap);
                }
                None => leaks.push(leak),
            }
        }
        leaks
    }

    fn in_process_until(
        &self,
        curve: &MemoryCurve<'_>,
        within_ns: RangeInclusive<i64>,
        program: Option<&TracedProgram>,
        is_on_gpu: bool,
    ) -> Option<Leak> {
        // What it frees on its way out does not count.
        let last_ns = *within_ns.end();
        let (peak_ns, peak_bytes) = curve.highest(&(last_ns - LEAVING_NS..=last_ns))?;
        let is_leaving = curve.value_at(last_ns).is_none_or(|bytes| bytes < 0.9 * peak_bytes);
        let end = match self.end_at(last_ns, 0) {
            End::StillGoing if is_leaving => End::Freed,
            end => end,
        };
        let until = |end_ns| {
            let growth = steady_growth(self.evidence, curve, &(*within_ns.start()..=end_ns), IN_A_PROCESS, program);
            growth.filter(|growth| !growth.has_come_back || matches!(end, End::OutOfMemory | End::Reboot))
        };
        // A resident size stops growing when RAM is full, and the leak then shows only in swap.
        let into_swap = || {
            let swapping = self.swapping_until(last_ns)?;
            let growth = until(*swapping.span_ns.start())?;
            let gained_bytes = swapping.bytes() + (peak_bytes - growth.last_bytes).max(0.0);
            let expected_bytes = growth.bytes_per_second * (last_ns - growth.span_ns.end()) as f64 / 1e9;
            let (span_ns, last_bytes) = (*growth.span_ns.start()..=last_ns, peak_bytes.max(growth.last_bytes));
            let into_swap = Some((*swapping.span_ns.start(), swapping.bytes()));
            (gained_bytes >= expected_bytes / 2.0).then_some(Leak {
                growth: Growth { span_ns, last_bytes, ..growth },
                end,
                into_swap,
            })
        };
        let resident = || {
            Some(Leak { growth: until(if end == End::StillGoing { last_ns } else { peak_ns })?, end, into_swap: None })
        };
        let may_have_swapped = !is_on_gpu && peak_bytes >= ON_THE_BOARD.bytes;
        may_have_swapped.then(into_swap).flatten().or_else(resident)
    }

    /// Returns the rise of swap that goes on until `end_ns`.
    fn swapping_until(&self, end_ns: i64) -> Option<Growth> {
        let swap = MemoryCurve::of(self.evidence.series(metric::SWAP_USED));
        last_rise(&swap, &(*self.evidence.span_ns.start()..=end_ns)).filter(|rise| rise.bytes() >= ON_THE_BOARD.bytes)
    }

    /// Finds the leaks in all that the board's programs hold, the oldest first.
    pub(crate) fn on_board(&self) -> Vec<Leak> {
        let curve = MemoryCurve::of_board(self.evidence);
        let Some(life_ns) = curve.span_ns(*self.evidence.span_ns.end()) else { return Vec::new() };
        let interval_ns = curve.interval_ns();
        let peak_before = |time_ns: i64| Some(curve.highest(&(time_ns - LEAVING_NS..=time_ns))?.0);
        let incidents = self.incidents_ns.iter().filter_map(|&time_ns| Some((peak_before(time_ns)?, None)));
        let falls = falls(&curve, &life_ns).into_iter().map(|(peak_ns, after_bytes)| (peak_ns, Some(after_bytes)));
        let mut ends: Vec<_> = incidents.chain(falls).chain([(*life_ns.end(), None)]).collect();
        ends.sort_by_key(|(end_ns, _)| *end_ns);

        let (mut leaks, mut from_ns) = (Vec::new(), *life_ns.start());
        for (end_ns, after_bytes) in ends {
            let Some(growth) = steady_growth(self.evidence, &curve, &(from_ns..=end_ns), ON_THE_BOARD, None) else {
                continue;
            };
            let end = self.end_at(end_ns, interval_ns);
            let is_leak = match (end, after_bytes) {
                // The memory of a process that has ended is gone with what it held before it leaked. A garbage collector
                // gives back only what grew, and does so often.
                (End::Freed | End::StillGoing, Some(after_bytes)) => {
                    let total_bytes = self.evidence.value_at(metric::MEMORY_TOTAL, end_ns).unwrap_or(f64::INFINITY);
                    let is_long = growth.span_ns.end() - growth.span_ns.start() >= LONG_GROWTH.0
                        && growth.bytes() >= LONG_GROWTH.1 * total_bytes;
                    let has_exited = after_bytes < growth.first_bytes - ON_THE_BOARD.bytes.max(growth.bytes() / 10.0);
                    has_exited || is_long && after_bytes < growth.last_bytes - growth.bytes() / 2.0
                }
                (End::Freed | End::StillGoing, None) => !growth.has_come_back,
                (End::OutOfMemory | End::Reboot, _) => true,
            };
            if is_leak {
                from_ns = end_ns;
                leaks.push(Leak { growth, end, into_swap: None });
            }
        }
        leaks
    }
}

/// Returns the largest sudden falls of a curve: when it peaked before each, and how low it fell. A pause in the readings
/// counts as no time, so a reboot is a fall too.
fn falls(curve: &MemoryCurve<'_>, life_ns: &RangeInclusive<i64>) -> Vec<(i64, f64)> {
    let step_ns = LEAVING_NS.max((life_ns.end() - life_ns.start()) / MAX_LOOKS);
    let times_ns = life_ns.clone().step_by(step_ns as usize).chain([*life_ns.end()]);
    let looks: Vec<_> = times_ns.filter_map(|time_ns| Some((time_ns, curve.value_at(time_ns)?))).collect();
    let mut falling: Vec<_> =
        looks.chunk_by(|one, next| one.1 - next.1 >= ON_THE_BOARD.bytes / 2.0).filter(|run| run.len() > 1).collect();
    let depth = |run: &[(i64, f64)]| run[0].1 - run[run.len() - 1].1;
    falling.sort_by(|one, other| depth(other).total_cmp(&depth(one)));
    let fall = |run: &&[(i64, f64)]| {
        let (peak_ns, _) = curve.highest(&(run[0].0 - step_ns..=run[1].0 - 1))?;
        let (_, after_bytes) = curve.lowest(&(run[0].0..=run[run.len() - 1].0))?;
        // Memory that only wobbles was as low a moment before.
        let (_, floor_bytes) = curve.lowest(&(peak_ns - WOBBLE_NS..=peak_ns))?;
        (floor_bytes - after_bytes >= ON_THE_BOARD.bytes).then_some((peak_ns, after_bytes))
    };
    falling.iter().take(MAX_FALLS).filter_map(fall).collect()
}
