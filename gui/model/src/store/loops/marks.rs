//! Finds frames from NVTX ranges: those that are named as frames, or else each thread's repeating ones that cover the
//! most time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::parts::{FrameRun, LoopPart, LoopParts, Origin};
use super::window::{Execution, ExecutionWindow, FrameBounds, FrameSource, PAUSE_NS, Role, median};

const MIN_REPEATS: usize = 4;

/// This many names are tried on a thread, since each phase of a program may have its own.
const MAX_NAMES: usize = 16;

/// Threads that come and go count as this one. So do all threads beyond the limit.
const BRIEF_THREADS: u32 = u32::MAX;
const MAX_THREADS: usize = 32;

/// The ranges of a window that are the frames of one part.
pub(super) struct MarkedLoop {
    origin: Origin,
    pub(super) is_named: bool,
    /// Whether an earlier window had frames of it.
    pub(super) is_known: bool,
    /// There is at least one, and they are in order of start.
    pub(super) ranges: Vec<Execution>,
    /// The streams that do its work, or `None` for all.
    pub(super) streams: Option<Vec<u32>>,
    /// Whether another loop has work on those streams too.
    pub(super) shares_streams: bool,
    /// The threads of the other loops that share streams. What they launch is not this loop's work.
    pub(super) other_threads: Vec<u32>,
}

/// Finds the marked loops among a window's ranges. `known` are the parts that earlier windows had.
pub(super) fn loops(ranges: &[Execution], known: &[LoopPart]) -> Vec<MarkedLoop> {
    let is_named = ranges.iter().any(|range| range.role == Role::FrameRange);
    let wanted = ranges.iter().filter(|it| if is_named { it.role == Role::FrameRange } else { it.duration_ns() > 0 });
    let mut by_thread = BTreeMap::<u32, Vec<Execution>>::new();
    wanted.for_each(|range| by_thread.entry(range.place).or_default().push(*range));

    let is_known = |id: u32| known.iter().any(|it| matches!(it.origin, Origin::Marks { thread, .. } if thread == id));
    let is_alone = by_thread.len() == 1;
    let (mut loops, mut brief) = (Vec::new(), Vec::new());
    for (thread, ranges) in by_thread {
        if (is_alone || ranges.len() >= MIN_REPEATS || is_known(thread)) && loops.len() < MAX_THREADS {
            loops.extend(of_thread(thread, &ranges, is_named, known));
        } else {
            brief.extend(ranges);
        }
    }
    brief.sort_by_key(|range| range.start_ns);
    loops.extend(of_thread(BRIEF_THREADS, &brief, is_named, known));
    loops
}

fn of_thread(thread: u32, ranges: &[Execution], is_named: bool, known: &[LoopPart]) -> Vec<MarkedLoop> {
    let is_known = |name: u64| known.iter().any(|part| part.origin == Origin::Marks { thread, name });
    let mut names: Vec<_> = by_name(ranges, is_named, is_known).into_iter().collect();
    names.retain(|(name, ranges)| is_named || ranges.len() >= MIN_REPEATS || is_known(*name));
    let cover_ns = |ranges: &[Execution]| ranges.iter().map(Execution::duration_ns).fold(0, i64::saturating_add);
    names.sort_by_cached_key(|(name, ranges)| (Reverse(cover_ns(ranges)), *name));

    let mut loops: Vec<MarkedLoop> = Vec::new();
    let mut taken_ns: Vec<RangeInclusive<i64>> = Vec::new();
    for (name, mut ranges) in names.into_iter().take(MAX_NAMES) {
        if is_named {
            // One thread may serve several cameras, each under a name of its own.
            ranges.retain(|range| !loops.iter().any(|outer| lies_within(range, &outer.ranges)));
        } else if !loops.is_empty() {
            // Another name takes over only where the first one pauses.
            let is_apart = |stretch: &&[Execution]| {
                let span_ns = span_of(stretch);
                taken_ns.iter().all(|taken| span_ns.end() <= taken.start() || taken.end() <= span_ns.start())
            };
            let apart = stretches(&ranges).filter(|stretch| stretch.len() >= MIN_REPEATS).filter(is_apart);
            ranges = apart.flatten().copied().collect();
        }
        if !ranges.is_empty() {
            taken_ns.extend(stretches(&ranges).map(span_of));
            let (origin, is_known) = (Origin::Marks { thread, name }, is_known(name));
            let (streams, shares_streams, other_threads) = Default::default();
            loops.push(MarkedLoop { origin, is_named, is_known, ranges, streams, shares_streams, other_threads });
        }
    }
    loops
}

fn span_of(stretch: &[Execution]) -> RangeInclusive<i64> {
    stretch[0].start_ns..=stretch[stretch.len() - 1].end_ns
}

fn lies_within(range: &Execution, outer: &[Execution]) -> bool {
    let begun = &outer[..outer.partition_point(|outer| outer.start_ns <= range.start_ns)];
    begun.last().is_some_and(|outer| range.start_ns < outer.end_ns)
}

/// Groups the ranges by name. Names that differ only in a number are one, unless each repeats, as `layer1` and `layer2`
/// do. Frames' numbers repeat with each epoch, so there it takes a few names that repeat often, as those of cameras do.
fn by_name(ranges: &[Execution], is_named: bool, is_known: impl Fn(u64) -> bool) -> HashMap<u64, Vec<Execution>> {
    let mut counts = HashMap::<u64, usize>::default();
    let key = |range: &Execution| u64::from(range.layer) << 32 | u64::from(range.variant);
    ranges.iter().for_each(|range| *counts.entry(key(range)).or_default() += 1);
    let least = if is_named { 8 * counts.len() } else { 2 };
    let name = |(&key, &count): (&u64, &usize)| {
        let (exact, without_numbers) = (1 << 63 | key, u64::from(key as u32));
        let is_exact = is_known(exact) || count >= least && !is_known(without_numbers);
        (key, if is_exact { exact } else { without_numbers })
    };
    let names: HashMap<_, _> = counts.iter().map(name).collect();
    let mut groups = HashMap::<u64, Vec<Execution>>::default();
    ranges.iter().for_each(|range| groups.entry(names[&key(range)]).or_default().push(*range));
    groups
}

/// Splits the ranges where they pause.
fn stretches(ranges: &[Execution]) -> impl Iterator<Item = &[Execution]> {
    let pause_ns = period_ns(ranges).saturating_mul(10).max(PAUSE_NS);
    ranges.chunk_by(move |one, next| next.start_ns - one.end_ns <= pause_ns)
}

fn period_ns(ranges: &[Execution]) -> i64 {
    median(ranges.windows(2).map(|pair| pair[1].start_ns - pair[0].start_ns)).unwrap_or(0)
}

impl MarkedLoop {
    /// Returns the thread that marks its frames, unless they come from many brief ones.
    pub(super) fn thread(&self) -> Option<u32> {
        match self.origin {
            Origin::Marks { thread, .. } if thread != BRIEF_THREADS && thread != 0 => Some(thread),
            _ => None,
        }
    }

    /// Returns the spans in which it runs, each with a period after it for work that outlasts its range.
    pub(super) fn spans_ns(&self) -> Vec<RangeInclusive<i64>> {
        let period_ns = period_ns(&self.ranges);
        let span_ns = |(index, stretch): (usize, &[Execution])| {
            // The window may begin within a frame that an earlier one has counted.
            let lead_ns = if index == 0 && self.is_known { period_ns } else { 0 };
            let last = &stretch[stretch.len() - 1];
            stretch[0].start_ns.saturating_sub(lead_ns)..=last.end_ns.max(last.start_ns.saturating_add(period_ns))
        };
        stretches(&self.ranges).enumerate().map(span_ns).collect()
    }

    pub(super) fn add_to(&self, parts: &mut LoopParts, all: &ExecutionWindow, until_ns: i64) {
        let own = self.streams.as_ref().map(|streams| {
            ExecutionWindow::of(all.executions.iter().filter(|it| streams.contains(&it.place)).copied().collect())
        });
        let (window, first) = (own.as_ref().unwrap_or(all), self.ranges[0]);
        let number = self.ranges.iter().all(|range| range.layer == first.layer).then_some(first.launch);
        let frames = stretches(&self.ranges).flat_map(|stretch| self.frames(window, stretch)).collect();
        let source = FrameSource::Range { totals: first.totals, number, is_named: self.is_named };
        let run = FrameRun { source, frames, other_threads: self.other_threads.clone() };
        parts.add(self.origin, window, &run, until_ns);
    }

    /// Makes a frame of each range. The GPU may run a range's work after its end, so a frame has all that starts before
    /// the next, unless that may be another loop's.
    fn frames(&self, window: &ExecutionWindow, ranges: &[Execution]) -> Vec<FrameBounds> {
        let frame = |(index, range): (usize, &Execution)| {
            let last_period_ns = || range.start_ns - ranges[index.saturating_sub(1)].start_ns;
            let until_ns = match ranges.get(index + 1) {
                _ if self.shares_streams && range.duration_ns() > 0 => range.end_ns,
                Some(next) => next.start_ns,
                None => range.end_ns.max(range.start_ns.saturating_add(last_period_ns())),
            };
            let executions = window.executions_before(range.start_ns)..window.executions_before(until_ns);
            // A mark has no end of its own.
            let end_ns = match range.duration_ns() {
                0 if executions.is_empty() => until_ns,
                0 => window.frame(executions.clone()).end_ns,
                _ => range.end_ns,
            };
            FrameBounds { start_ns: range.start_ns, end_ns, executions }
        };
        ranges.iter().enumerate().map(frame).collect()
    }
}
