//! Finds the anchor of a stream's frames: a kernel, copy or graph launch that comes once in each.
//!
//! Each symbol that recurs at even distances is a candidate. Layers recur too, and so does a job that runs every 30th
//! frame. The frame is the shortest cycle that crosses to the host, else the shortest with a rest in it, else the
//! longest.

use std::cmp::Reverse;
use std::ops::Range;

use super::window::{Execution, ExecutionWindow, REST_NS, Role, median, numbered, sampled, spread};

pub(super) const MIN_EVEN_CYCLES: usize = 3;

/// What repeats faster is a burst of launches.
const MIN_PERIOD_NS: i64 = 100_000;

const SAMPLED_CYCLES: usize = 24;
const MAX_SYMBOLS_TRIED: usize = 12;

/// Where frames start: about `lead` items before each item with this key.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameAnchor {
    pub(super) key: u64,
    pub(super) lead: usize,
    /// How many items a usual frame has.
    pub(super) length: usize,
    /// The totals of a usual frame's first and last item.
    pub(super) first: u32,
    pub(super) last: u32,
}

/// One item of the sequence: an execution, or the first execution of a graph launch, which stands for all of them.
#[derive(Clone, Copy)]
pub(super) struct Item {
    execution: u32,
    pub(super) symbol: u32,
}

/// A window's items, and the key of each symbol.
pub(super) struct Sequence {
    items: Vec<Item>,
    keys: Vec<u64>,
}

#[derive(Clone, Copy, Default)]
struct Recurrence {
    count: usize,
    even: usize,
    /// How many executions its even cycles hold.
    covered: usize,
    last: usize,
    last_execution: u32,
    last_distance: usize,
    last_ns: i64,
    last_interval_ns: i64,
}

/// A part of the window's sequence.
#[derive(Clone, Copy)]
pub(super) struct Phase<'a> {
    pub(super) window: &'a ExecutionWindow,
    pub(super) keys: &'a [u64],
    pub(super) items: &'a [Item],
    /// The index of the execution that follows its last one.
    end_execution: usize,
}

impl Sequence {
    /// With `ignores_shapes`, a kernel is one symbol in all its shapes, as it must be where each input has another size.
    pub(super) fn of(window: &ExecutionWindow, ignores_shapes: bool) -> Self {
        // The nodes of launches on several streams interleave.
        const OPEN_LAUNCHES: usize = 8;

        // A graph goes by the names of its nodes, since it gets another id each time that it is captured.
        let (mut items, mut graphs) = (Vec::with_capacity(window.executions.len()), Vec::<(usize, u64)>::new());
        let mut open = [None::<(u16, usize)>; OPEN_LAUNCHES];
        for ((index, execution), &symbol) in (0_u32..).zip(&window.executions).zip(&window.symbols) {
            if execution.graph == 0 {
                items.push(Item { execution: index, symbol });
                continue;
            }
            let known = open.iter().flatten().find(|(launch, _)| *launch == execution.launch).map(|(_, graph)| *graph);
            let graph = known.unwrap_or_else(|| {
                open.rotate_right(1);
                open[0] = Some((execution.launch, graphs.len()));
                graphs.push((items.len(), 0));
                items.push(Item { execution: index, symbol });
                graphs.len() - 1
            });
            graphs[graph].1 = graphs[graph].1.wrapping_add(spread(execution.totals.into()));
        }

        let own_keys = window.keys.iter().map(|key| if ignores_shapes { key | u64::from(u32::MAX) } else { *key });
        let (symbols, keys) = numbered(own_keys.chain(graphs.iter().map(|(_, names)| 1 << 63 | names)));
        items.iter_mut().for_each(|item| item.symbol = symbols[item.symbol as usize]);
        graphs.iter().zip(&symbols[window.keys.len()..]).for_each(|((item, _), symbol)| items[*item].symbol = *symbol);
        Self { items, keys }
    }

    pub(super) fn whole<'a>(&'a self, window: &'a ExecutionWindow) -> Phase<'a> {
        Phase { window, keys: &self.keys, items: &self.items, end_execution: window.executions.len() }
    }
}

/// What a sample of a symbol's cycles shows.
struct CycleSample {
    symbol: u32,
    crosses_to_host: bool,
    rests: bool,
}

impl Phase<'_> {
    pub(super) fn part(&self, items: Range<usize>) -> Self {
        Self { items: &self.items[items.clone()], end_execution: self.execution_index(items.end), ..*self }
    }

    pub(super) fn execution_index(&self, item: usize) -> usize {
        self.items.get(item).map_or(self.end_execution, |item| item.execution as usize)
    }

    pub(super) fn execution(&self, item: usize) -> &Execution {
        &self.window.executions[self.execution_index(item)]
    }

    pub(super) fn gap_before_ns(&self, item: usize) -> i64 {
        self.window.gap_before_ns(self.execution_index(item))
    }

    pub(super) fn symbol_of(&self, key: u64) -> Option<u32> {
        self.keys.iter().position(|known| *known == key).map(|symbol| symbol as u32)
    }

    pub(super) fn places(&self, symbol: u32) -> Vec<usize> {
        (0..).zip(self.items).filter(|(_, item)| item.symbol == symbol).map(|(index, _)| index).collect()
    }

    /// Counts how evenly each symbol recurs: in items, or else in time, as where two models share a program.
    fn recurrences(&self) -> Vec<Recurrence> {
        let mut recurrences = vec![Recurrence::default(); self.keys.len()];
        for (index, item) in self.items.iter().enumerate() {
            let (recurrence, time_ns) =
                (&mut recurrences[item.symbol as usize], self.window.executions[item.execution as usize].start_ns);
            let (distance, interval_ns) = (index - recurrence.last, time_ns - recurrence.last_ns);
            // This is written without branches, which irregular work would make unpredictable.
            let is_even = (recurrence.count >= 2)
                & ((distance.abs_diff(recurrence.last_distance) * 4 <= distance)
                    | (interval_ns.abs_diff(recurrence.last_interval_ns) <= interval_ns as u64 / 16));
            let executions = (item.execution - recurrence.last_execution) as usize;
            *recurrence = Recurrence {
                count: recurrence.count + 1,
                even: recurrence.even + usize::from(is_even),
                covered: recurrence.covered + usize::from(is_even) * executions,
                last_execution: item.execution,
                last: index,
                last_distance: distance,
                last_ns: time_ns,
                last_interval_ns: interval_ns,
            };
        }
        for symbol in self.window.shared_keys.iter().filter_map(|key| self.symbol_of(*key)) {
            recurrences[symbol as usize] = Recurrence::default();
        }
        recurrences
    }

    /// Finds the anchor. The `known` one is kept if it does as well, so that frames begin at the same point.
    pub(super) fn anchor(&self, known: Option<FrameAnchor>) -> Option<FrameAnchor> {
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
        // Autotuning and loading may run the chosen symbol too, so the frames are counted by its whole cycles.
        let places = self.places(chosen);
        let length = usual_distance(&places)?;
        let frames = 1 + places.windows(2).filter(|pair| (pair[1] - pair[0]) * 2 >= length).count();
        let miscount = |symbol: u32| {
            let (own, chosen) = (&recurrences[symbol as usize], &recurrences[chosen as usize]);
            let keeps_rate =
                are_alike(own.count, frames) || are_alike(own.count, chosen.count) && are_alike(own.even, chosen.even);
            // The ends of a window can cut a frame.
            keeps_rate.then(|| own.count.abs_diff(frames) / (2 + frames / 200))
        };
        let known = known.filter(|known| self.symbol_of(known.key).and_then(miscount) == Some(0));
        known.or_else(|| self.first_of_frame(&places, length, miscount))
    }

    /// Samples a symbol's cycles. Returns `None` if they are too quick, unlike each other, or without a kernel
    /// on a stream that has some.
    fn sample_cycles(&self, symbol: u32) -> Option<CycleSample> {
        let places = self.places(symbol);
        let pairs: Vec<_> =
            sampled(places.len().saturating_sub(2), SAMPLED_CYCLES).map(|it| &places[it..it + 3]).collect();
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
            working += has(|execution| execution.role.is_kernel() || execution.graph != 0);
            crossing += has(Execution::crosses_to_host);
            resting += usize::from(cycle.clone().any(|item| self.gap_before_ns(item) >= REST_NS.max(period_ns / 10)));
            periods_ns.push(period_ns);
        }
        let is_usual = |count: usize| count * 4 >= pairs.len() * 3;
        let works = is_usual(working) || !self.window.executions.iter().any(|execution| execution.role.is_kernel());
        (alike * 2 >= pairs.len() && works && median(periods_ns)? >= MIN_PERIOD_NS).then(|| CycleSample {
            symbol,
            crosses_to_host: is_usual(crossing),
            rests: is_usual(resting),
        })
    }

    /// Finds where in a cycle the frame starts: after the longest gap, and by preference between a download and an
    /// upload. The anchor is the first symbol from there on whose count is nearest to that of the frames.
    fn first_of_frame(
        &self,
        places: &[usize],
        length: usize,
        miscount: impl Fn(u32) -> Option<usize>,
    ) -> Option<FrameAnchor> {
        let usual: Vec<_> = places.windows(2).filter(|pair| pair[1] - pair[0] == length).map(|pair| pair[0]).collect();
        let sample: Vec<_> = sampled(usual.len(), SAMPLED_CYCLES).map(|index| usual[index]).collect();
        let at = |offset: usize| sample[sample.len() / 2] + offset % length;
        let weight = |&offset: &usize| {
            let gaps_ns = sample.iter().map(|first| self.gap_before_ns(first + offset));
            let signs = [(offset, Role::Upload), (offset + length - 1, Role::Download)];
            let signs = signs.into_iter().filter(|&(offset, role)| self.execution(at(offset)).role == role).count();
            (median(gaps_ns).unwrap_or(0).saturating_mul(1 << (2 * signs)), Reverse(offset))
        };
        let first = (0..length).max_by_key(weight)?;
        let (_, lead) =
            (0..length).filter_map(|lead| Some((miscount(self.items[at(first + lead)].symbol)?, lead))).min()?;
        let key = self.keys[self.items[at(first + lead)].symbol as usize];
        let [first, last] = [first, first + length - 1].map(|offset| self.execution(at(offset)).totals);
        Some(FrameAnchor { key, lead, length, first, last })
    }
}

/// Whether two counts are about equal. They may differ a little, since the ends of a window can cut a cycle.
fn are_alike(one: usize, other: usize) -> bool {
    one.abs_diff(other) <= 1 + one.max(other) / 10
}

pub(super) fn usual_distance(places: &[usize]) -> Option<usize> {
    median(places.windows(2).map(|pair| (pair[1] - pair[0]) as i64)).map(|distance| distance as usize)
}
