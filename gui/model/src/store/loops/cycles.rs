//! Finds frames without marks, from the cycle in which kernels, copies and graph launches repeat.
//!
//! Each symbol that recurs at even distances is a candidate. Layers recur too, and so does a job that runs every 30th
//! frame. The frame is the shortest cycle that crosses to the host, else the shortest with a rest in it, else the
//! longest.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::window::{Execution, ExecutionWindow, FrameBounds, FrameRun, FrameSource, Role, median};

const MIN_EVEN_CYCLES: usize = 3;

/// What repeats faster is a burst of launches.
const MIN_PERIOD_NS: i64 = 100_000;

/// What repeats for a shorter time is the layers of one pass.
const MIN_RUN_NS: i64 = 200_000_000;
const LONG_RUN_EXECUTIONS: usize = 8192;

/// A rest is longer than any gap between the launches of a busy thread.
const REST_NS: i64 = 500_000;

const SAMPLED_CYCLES: usize = 16;
const MAX_SYMBOLS_TRIED: usize = 12;
const MAX_PHASES: usize = 16;

/// Where frames start: `lead` items before each execution of this key.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameAnchor {
    key: u64,
    lead: usize,
}

/// One item of the sequence: an execution, or the first execution of a graph launch, which stands for all of them.
#[derive(Clone, Copy)]
struct Item {
    execution: u32,
    symbol: u32,
}

#[derive(Clone, Copy, Default)]
struct Recurrence {
    count: usize,
    even: usize,
    /// How many items its even cycles hold.
    covered: usize,
    last: usize,
    last_distance: usize,
    last_ns: i64,
    last_interval_ns: i64,
}

/// A part of the window's sequence.
#[derive(Clone, Copy)]
struct Phase<'a> {
    window: &'a ExecutionWindow,
    keys: &'a [u64],
    items: &'a [Item],
    /// The index of the execution that follows its last one.
    end_execution: usize,
}

/// Finds the runs of frames in a window. `known` is how the last window was split, and is updated.
pub(super) fn runs(window: &ExecutionWindow, known: &mut Option<FrameAnchor>) -> Vec<FrameRun> {
    let (items, keys) = items(window);
    let mut phases = vec![Phase { window, keys: &keys, items: &items, end_execution: window.executions.len() }];
    let (mut runs, mut newest) = (Vec::new(), None);
    for _ in 0..MAX_PHASES {
        let Some(phase) = phases.pop() else { break };
        let Some((symbol, lead)) = phase.anchor(*known) else { continue };
        let (mut done, found_before) = (0, runs.len());
        for (items, run) in phase.split(symbol, lead) {
            newest = newest.max(Some((run.frames[0].start_ns, keys[symbol as usize], lead)));
            phases.push(phase.part(done..items.start.max(done)));
            done = items.end;
            runs.push(run);
        }
        phases.extend((runs.len() > found_before).then(|| phase.part(done..phase.items.len())));
        phases.sort_by_key(|phase| phase.items.len());
    }
    *known = newest.map(|(_, key, lead)| FrameAnchor { key, lead });
    runs
}

fn items(window: &ExecutionWindow) -> (Vec<Item>, Vec<u64>) {
    // The nodes of launches on several streams interleave.
    const OPEN_LAUNCHES: usize = 8;

    let (mut keys, mut graphs) = (window.keys.clone(), HashMap::default());
    let (mut items, mut open) = (Vec::with_capacity(window.executions.len()), [None; OPEN_LAUNCHES]);
    for (index, (execution, &symbol)) in window.executions.iter().zip(&window.symbols).enumerate() {
        if execution.graph == 0 {
            items.push(Item { execution: index as u32, symbol });
        } else if !open.contains(&Some(execution.correlation)) {
            open.rotate_right(1);
            open[0] = Some(execution.correlation);
            let symbol = *graphs.entry(execution.graph).or_insert_with(|| {
                keys.push(1 << 63 | u64::from(execution.graph));
                keys.len() as u32 - 1
            });
            items.push(Item { execution: index as u32, symbol });
        }
    }
    (items, keys)
}

/// What a sample of a symbol's cycles shows.
struct CycleSample {
    symbol: u32,
    crosses_to_host: bool,
    rests: bool,
}

impl Phase<'_> {
    fn part(&self, items: Range<usize>) -> Self {
        Self { items: &self.items[items.clone()], end_execution: self.execution_index(items.end), ..*self }
    }

    fn execution_index(&self, item: usize) -> usize {
        self.items.get(item).map_or(self.end_execution, |item| item.execution as usize)
    }

    fn execution(&self, item: usize) -> &Execution {
        &self.window.executions[self.execution_index(item)]
    }

    fn gap_before_ns(&self, item: usize) -> i64 {
        let earlier = self.execution_index(item).checked_sub(1).map(|index| &self.window.executions[index]);
        earlier.map_or(0, |earlier| (self.execution(item).start_ns - earlier.end_ns).max(0))
    }

    fn places(&self, symbol: u32) -> Vec<usize> {
        (0..).zip(self.items).filter(|(_, item)| item.symbol == symbol).map(|(index, _)| index).collect()
    }

    /// Counts how evenly each symbol recurs: in items, or else in time, as where two models share a program.
    fn recurrences(&self) -> Vec<Recurrence> {
        let mut recurrences = vec![Recurrence::default(); self.keys.len()];
        for (index, item) in self.items.iter().enumerate() {
            let (recurrence, time_ns) =
                (&mut recurrences[item.symbol as usize], self.window.executions[item.execution as usize].start_ns);
            let (distance, interval_ns) = (index - recurrence.last, time_ns - recurrence.last_ns);
            let is_even = recurrence.count >= 2
                && (distance.abs_diff(recurrence.last_distance) * 4 <= distance
                    || interval_ns.abs_diff(recurrence.last_interval_ns) <= interval_ns as u64 / 16);
            *recurrence = Recurrence {
                count: recurrence.count + 1,
                even: recurrence.even + usize::from(is_even),
                covered: recurrence.covered + if is_even { distance } else { 0 },
                last: index,
                last_distance: distance,
                last_ns: time_ns,
                last_interval_ns: interval_ns,
            };
        }
        recurrences
    }

    /// Returns the symbol that comes once in each frame, and how far into the frame it comes.
    fn anchor(&self, known: Option<FrameAnchor>) -> Option<(u32, usize)> {
        let recurrences = self.recurrences();
        let is_steady = |recurrence: &Recurrence| {
            recurrence.even >= MIN_EVEN_CYCLES && recurrence.even * 5 >= (recurrence.count - 2) * 3
        };
        let most =
            recurrences.iter().filter(|recurrence| is_steady(recurrence)).map(|recurrence| recurrence.covered).max()?;
        let is_wide = |recurrence: &Recurrence| is_steady(recurrence) && recurrence.covered * 10 >= most * 7;
        let mut wide: Vec<_> = (0_u32..).zip(&recurrences).filter(|(_, recurrence)| is_wide(recurrence)).collect();
        wide.sort_by_key(|(_, recurrence)| (Reverse(recurrence.even), Reverse(recurrence.covered)));
        wide.dedup_by(|(_, later), (_, kept)| are_alike(later.even, kept.even));

        let samples: Vec<_> =
            wide.iter().take(MAX_SYMBOLS_TRIED).filter_map(|(symbol, _)| self.sample_cycles(*symbol)).collect();
        let chosen =
            samples.iter().find(|sample| sample.crosses_to_host).or(samples.iter().find(|sample| sample.rests));
        let chosen = chosen.or(samples.last())?.symbol;
        let keeps_rate = |symbol: u32| {
            let (recurrence, chosen) = (&recurrences[symbol as usize], &recurrences[chosen as usize]);
            are_alike(recurrence.even, chosen.even) && are_alike(recurrence.count, chosen.count)
        };
        let known = known.and_then(|it| Some((self.keys.iter().position(|key| *key == it.key)? as u32, it.lead)));
        known.filter(|(symbol, _)| keeps_rate(*symbol)).or_else(|| self.first_of_frame(chosen, keeps_rate))
    }

    /// Samples a symbol's cycles. Returns `None` if they are too quick, unlike each other, or without a kernel.
    fn sample_cycles(&self, symbol: u32) -> Option<CycleSample> {
        let places = self.places(symbol);
        let pairs: Vec<_> = places.windows(3).step_by(places.len() / SAMPLED_CYCLES + 1).collect();
        let (mut seen_in, mut periods_ns) = (vec![usize::MAX; self.keys.len()], Vec::new());
        let [mut alike, mut working, mut crossing, mut resting] = [0; 4];
        for (index, pair) in pairs.iter().enumerate() {
            let cycle = pair[1]..pair[2];
            self.items[pair[0]..pair[1]].iter().for_each(|item| seen_in[item.symbol as usize] = index);
            let repeated = self.items[cycle.clone()].iter().filter(|it| seen_in[it.symbol as usize] == index).count();
            let has =
                |is_it: fn(&Execution) -> bool| usize::from(cycle.clone().any(|item| is_it(self.execution(item))));
            let period_ns = self.execution(cycle.end).start_ns - self.execution(cycle.start).start_ns;
            alike += usize::from(repeated * 5 >= cycle.len() * 3);
            working += has(|execution| execution.role == Role::Kernel || execution.graph != 0);
            crossing +=
                has(|execution| matches!(execution.role, Role::Upload | Role::Download) || execution.graph != 0);
            resting += usize::from(cycle.clone().any(|item| self.gap_before_ns(item) >= REST_NS.max(period_ns / 10)));
            periods_ns.push(period_ns);
        }
        let is_usual = |count: usize| count * 4 >= pairs.len() * 3;
        (alike * 2 > pairs.len() && is_usual(working) && median(&mut periods_ns)? >= MIN_PERIOD_NS)
            .then(|| CycleSample { symbol, crosses_to_host: is_usual(crossing), rests: is_usual(resting) })
    }

    /// Finds where in a cycle the frame starts: after the longest gap, and by preference between a download and an
    /// upload.
    fn first_of_frame(&self, symbol: u32, keeps_rate: impl Fn(u32) -> bool) -> Option<(u32, usize)> {
        let places = self.places(symbol);
        let length = usual_distance(&places)?;
        let usual: Vec<_> = places.windows(2).filter(|pair| pair[1] - pair[0] == length).map(|pair| pair[0]).collect();
        let sample: Vec<_> = usual.iter().copied().step_by(usual.len() / SAMPLED_CYCLES + 1).collect();
        let at = |offset: usize| sample[sample.len() / 2] + offset % length;
        let weight = |&offset: &usize| {
            let mut gaps_ns: Vec<_> = sample.iter().map(|first| self.gap_before_ns(first + offset)).collect();
            let signs = [(offset, Role::Upload), (offset + length - 1, Role::Download)];
            let signs = signs.into_iter().filter(|&(offset, role)| self.execution(at(offset)).role == role).count();
            (median(&mut gaps_ns).unwrap_or(0).saturating_mul(1 << (2 * signs)), Reverse(offset))
        };
        let first = (0..length).max_by_key(weight)?;
        (0..length).map(|lead| (self.items[at(first + lead)].symbol, lead)).find(|(symbol, _)| keeps_rate(*symbol))
    }

    /// Splits the phase into frames, and returns each run of them with the items that it takes.
    fn split(&self, symbol: u32, lead: usize) -> Vec<(Range<usize>, FrameRun)> {
        let starts: Vec<_> = self.places(symbol).into_iter().filter_map(|place| place.checked_sub(lead)).collect();
        let Some(length) = usual_distance(&starts) else { return Vec::new() };
        let run = |starts: &[usize]| {
            let last = starts[starts.len() - 1];
            let is_whole = (self.items.len() - last) * 10 >= length * 9;
            let bounds = [starts, is_whole.then_some((last + length).min(self.items.len())).as_slice()].concat();
            let frames: Vec<_> = bounds.windows(2).map(|pair| self.frame(pair[0]..pair[1])).collect();
            let (first, last) = frames.first().zip(frames.last()).filter(|_| frames.len() > MIN_EVEN_CYCLES)?;
            let is_long = last.end_ns - first.start_ns >= MIN_RUN_NS
                || last.executions.end - first.executions.start >= LONG_RUN_EXECUTIONS;
            let usual = &self.window.executions[frames[frames.len() / 2].executions.clone()];
            let marker = if usual.iter().any(|execution| execution.graph != 0) {
                FrameSource::Graph
            } else {
                FrameSource::Sequence
            };
            let is_trial = usual.iter().any(|execution| execution.is_tuning);
            (is_long && !is_trial).then(|| (bounds[0]..bounds[bounds.len() - 1], FrameRun { marker, frames }))
        };
        starts.chunk_by(|one, next| next - one <= 4 * length + 8).filter_map(run).collect()
    }

    fn frame(&self, items: Range<usize>) -> FrameBounds {
        let (executions, start_ns) =
            (self.execution_index(items.start)..self.execution_index(items.end), self.execution(items.start).start_ns);
        let end_ns = self.window.executions[executions.clone()]
            .iter()
            .fold(start_ns, |end_ns, execution| end_ns.max(execution.end_ns));
        FrameBounds { start_ns, end_ns, executions }
    }
}

/// Whether two counts are about equal. They may differ a little, since the ends of a window can cut a cycle.
fn are_alike(one: usize, other: usize) -> bool {
    one.abs_diff(other) <= 1 + one.max(other) / 10
}

fn usual_distance(places: &[usize]) -> Option<usize> {
    median(&mut places.windows(2).map(|pair| (pair[1] - pair[0]) as i64).collect::<Vec<_>>()).map(|it| it as usize)
}
