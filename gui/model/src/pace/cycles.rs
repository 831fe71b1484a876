//! Frames without marks: the cycle in which kernels, copies and graph launches repeat.
//!
//! Something that comes at even distances is a beat. Layers have beats too, and so has a job that runs every 30th frame.
//! The frame is the shortest cycle that crosses to the host, else the shortest with a rest in it, else the longest.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::{Cut, Marker, Role, Run, Step, Window, median};

const MIN_EVEN_BEATS: usize = 3;

/// What repeats faster is a burst of launches.
const MIN_PERIOD_NS: i64 = 100_000;

/// What repeats for a shorter time is the layers of one pass.
const MIN_RUN_NS: i64 = 200_000_000;
const LONG_RUN_STEPS: usize = 8192;

/// Longer than any gap between the launches of a busy thread.
const REST_NS: i64 = 500_000;

const SAMPLED_CYCLES: usize = 16;
const MAX_BEATS_TRIED: usize = 12;
const MAX_PHASES: usize = 16;

/// A frame starts so many tokens before each execution of this key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Anchor {
    key: u64,
    lead: usize,
}

/// A step, or the first step of a graph launch, which stands for all of them.
#[derive(Clone, Copy)]
struct Token {
    step: u32,
    symbol: u32,
}

#[derive(Clone, Copy, Default)]
struct Beat {
    count: usize,
    even: usize,
    /// The tokens in its even cycles.
    covered: usize,
    last: usize,
    last_distance: usize,
    last_ns: i64,
    last_interval_ns: i64,
}

/// A stretch of the window's tokens.
#[derive(Clone, Copy)]
struct Phase<'a> {
    window: &'a Window,
    keys: &'a [u64],
    tokens: &'a [Token],
    /// The step that follows its last.
    end_step: usize,
}

/// `known` is how the last window was cut.
pub(super) fn runs(window: &Window, known: &mut Option<Anchor>) -> Vec<Run> {
    let (tokens, keys) = tokens(window);
    let mut phases = vec![Phase { window, keys: &keys, tokens: &tokens, end_step: window.steps.len() }];
    let (mut runs, mut newest) = (Vec::new(), None);
    for _ in 0..MAX_PHASES {
        let Some(phase) = phases.pop() else { break };
        let Some((symbol, lead)) = phase.anchor(*known) else { continue };
        let (mut done, found_before) = (0, runs.len());
        for (tokens, run) in phase.cut(symbol, lead) {
            newest = newest.max(Some((run.cuts[0].start_ns, keys[symbol as usize], lead)));
            phases.push(phase.part(done..tokens.start.max(done)));
            done = tokens.end;
            runs.push(run);
        }
        phases.extend((runs.len() > found_before).then(|| phase.part(done..phase.tokens.len())));
        phases.sort_by_key(|phase| phase.tokens.len());
    }
    *known = newest.map(|(_, key, lead)| Anchor { key, lead });
    runs
}

fn tokens(window: &Window) -> (Vec<Token>, Vec<u64>) {
    // The nodes of launches on several streams interleave.
    const OPEN_LAUNCHES: usize = 8;

    let (mut keys, mut graphs) = (window.keys.clone(), HashMap::default());
    let (mut tokens, mut open) = (Vec::with_capacity(window.steps.len()), [None; OPEN_LAUNCHES]);
    for (index, (step, &symbol)) in window.steps.iter().zip(&window.symbols).enumerate() {
        if step.graph == 0 {
            tokens.push(Token { step: index as u32, symbol });
        } else if !open.contains(&Some(step.correlation)) {
            open.rotate_right(1);
            open[0] = Some(step.correlation);
            let symbol = *graphs.entry(step.graph).or_insert_with(|| {
                keys.push(1 << 63 | u64::from(step.graph));
                keys.len() as u32 - 1
            });
            tokens.push(Token { step: index as u32, symbol });
        }
    }
    (tokens, keys)
}

/// What a sample of a beat's cycles shows.
struct Look {
    symbol: u32,
    crosses_to_host: bool,
    rests: bool,
}

impl Phase<'_> {
    fn part(&self, tokens: Range<usize>) -> Self {
        Self { tokens: &self.tokens[tokens.clone()], end_step: self.step_index(tokens.end), ..*self }
    }

    fn step_index(&self, token: usize) -> usize {
        self.tokens.get(token).map_or(self.end_step, |token| token.step as usize)
    }

    fn step(&self, token: usize) -> &Step {
        &self.window.steps[self.step_index(token)]
    }

    fn gap_before_ns(&self, token: usize) -> i64 {
        let earlier = self.step_index(token).checked_sub(1).map(|index| &self.window.steps[index]);
        earlier.map_or(0, |earlier| (self.step(token).start_ns - earlier.end_ns).max(0))
    }

    fn places(&self, symbol: u32) -> Vec<usize> {
        (0..).zip(self.tokens).filter(|(_, token)| token.symbol == symbol).map(|(index, _)| index).collect()
    }

    /// Even in tokens, or else in time, as where two models share a program.
    fn beats(&self) -> Vec<Beat> {
        let mut beats = vec![Beat::default(); self.keys.len()];
        for (index, token) in self.tokens.iter().enumerate() {
            let (beat, time_ns) = (&mut beats[token.symbol as usize], self.window.steps[token.step as usize].start_ns);
            let (distance, interval_ns) = (index - beat.last, time_ns - beat.last_ns);
            let is_even = beat.count >= 2
                && (distance.abs_diff(beat.last_distance) * 4 <= distance
                    || interval_ns.abs_diff(beat.last_interval_ns) <= interval_ns as u64 / 16);
            *beat = Beat {
                count: beat.count + 1,
                even: beat.even + usize::from(is_even),
                covered: beat.covered + if is_even { distance } else { 0 },
                last: index,
                last_distance: distance,
                last_ns: time_ns,
                last_interval_ns: interval_ns,
            };
        }
        beats
    }

    /// The symbol that comes once in each frame, and how far into it.
    fn anchor(&self, known: Option<Anchor>) -> Option<(u32, usize)> {
        let beats = self.beats();
        let is_steady = |beat: &Beat| beat.even >= MIN_EVEN_BEATS && beat.even * 5 >= (beat.count - 2) * 3;
        let most = beats.iter().filter(|beat| is_steady(beat)).map(|beat| beat.covered).max()?;
        let is_wide = |beat: &Beat| is_steady(beat) && beat.covered * 10 >= most * 7;
        let mut wide: Vec<_> = (0_u32..).zip(&beats).filter(|(_, beat)| is_wide(beat)).collect();
        wide.sort_by_key(|(_, beat)| (Reverse(beat.even), Reverse(beat.covered)));
        wide.dedup_by(|(_, later), (_, kept)| are_alike(later.even, kept.even));

        let looks: Vec<_> = wide.iter().take(MAX_BEATS_TRIED).filter_map(|(symbol, _)| self.look(*symbol)).collect();
        let chosen = looks.iter().find(|look| look.crosses_to_host).or(looks.iter().find(|look| look.rests));
        let chosen = chosen.or(looks.last())?.symbol;
        let keeps_pace = |symbol: u32| {
            let (beat, chosen) = (&beats[symbol as usize], &beats[chosen as usize]);
            are_alike(beat.even, chosen.even) && are_alike(beat.count, chosen.count)
        };
        let known = known.and_then(|it| Some((self.keys.iter().position(|key| *key == it.key)? as u32, it.lead)));
        known.filter(|(symbol, _)| keeps_pace(*symbol)).or_else(|| self.first_of_frame(chosen, keeps_pace))
    }

    /// `None` if its cycles are too quick, unlike each other, or without a kernel.
    fn look(&self, symbol: u32) -> Option<Look> {
        let places = self.places(symbol);
        let pairs: Vec<_> = places.windows(3).step_by(places.len() / SAMPLED_CYCLES + 1).collect();
        let (mut seen_in, mut periods_ns) = (vec![usize::MAX; self.keys.len()], Vec::new());
        let [mut alike, mut working, mut crossing, mut resting] = [0; 4];
        for (index, pair) in pairs.iter().enumerate() {
            let cycle = pair[1]..pair[2];
            self.tokens[pair[0]..pair[1]].iter().for_each(|token| seen_in[token.symbol as usize] = index);
            let repeated = self.tokens[cycle.clone()].iter().filter(|it| seen_in[it.symbol as usize] == index).count();
            let has = |is_it: fn(&Step) -> bool| usize::from(cycle.clone().any(|token| is_it(self.step(token))));
            let period_ns = self.step(cycle.end).start_ns - self.step(cycle.start).start_ns;
            alike += usize::from(repeated * 5 >= cycle.len() * 3);
            working += has(|step| step.role == Role::Kernel || step.graph != 0);
            crossing += has(|step| matches!(step.role, Role::Upload | Role::Download) || step.graph != 0);
            resting += usize::from(cycle.clone().any(|token| self.gap_before_ns(token) >= REST_NS.max(period_ns / 10)));
            periods_ns.push(period_ns);
        }
        let is_usual = |count: usize| count * 4 >= pairs.len() * 3;
        (alike * 2 > pairs.len() && is_usual(working) && median(&mut periods_ns)? >= MIN_PERIOD_NS).then(|| Look {
            symbol,
            crosses_to_host: is_usual(crossing),
            rests: is_usual(resting),
        })
    }

    /// A frame starts after the cycle's longest gap, and by preference between a download and an upload.
    fn first_of_frame(&self, symbol: u32, keeps_pace: impl Fn(u32) -> bool) -> Option<(u32, usize)> {
        let places = self.places(symbol);
        let length = usual_distance(&places)?;
        let usual: Vec<_> = places.windows(2).filter(|pair| pair[1] - pair[0] == length).map(|pair| pair[0]).collect();
        let sample: Vec<_> = usual.iter().copied().step_by(usual.len() / SAMPLED_CYCLES + 1).collect();
        let at = |offset: usize| sample[sample.len() / 2] + offset % length;
        let weight = |&offset: &usize| {
            let mut gaps_ns: Vec<_> = sample.iter().map(|first| self.gap_before_ns(first + offset)).collect();
            let signs = [(offset, Role::Upload), (offset + length - 1, Role::Download)];
            let signs = signs.into_iter().filter(|&(offset, role)| self.step(at(offset)).role == role).count();
            (median(&mut gaps_ns).unwrap_or(0).saturating_mul(1 << (2 * signs)), Reverse(offset))
        };
        let first = (0..length).max_by_key(weight)?;
        (0..length).map(|lead| (self.tokens[at(first + lead)].symbol, lead)).find(|(symbol, _)| keeps_pace(*symbol))
    }

    /// Each run with the tokens that it takes.
    fn cut(&self, symbol: u32, lead: usize) -> Vec<(Range<usize>, Run)> {
        let starts: Vec<_> = self.places(symbol).into_iter().filter_map(|place| place.checked_sub(lead)).collect();
        let Some(length) = usual_distance(&starts) else { return Vec::new() };
        let run = |starts: &[usize]| {
            let last = starts[starts.len() - 1];
            let is_whole = (self.tokens.len() - last) * 10 >= length * 9;
            let bounds = [starts, is_whole.then_some((last + length).min(self.tokens.len())).as_slice()].concat();
            let cuts: Vec<_> = bounds.windows(2).map(|pair| self.frame(pair[0]..pair[1])).collect();
            let (first, last) = cuts.first().zip(cuts.last()).filter(|_| cuts.len() > MIN_EVEN_BEATS)?;
            let is_long =
                last.end_ns - first.start_ns >= MIN_RUN_NS || last.steps.end - first.steps.start >= LONG_RUN_STEPS;
            let usual = &self.window.steps[cuts[cuts.len() / 2].steps.clone()];
            let marker = if usual.iter().any(|step| step.graph != 0) { Marker::Graph } else { Marker::Sequence };
            let is_trial = usual.iter().any(|step| step.is_tuning);
            (is_long && !is_trial).then(|| (bounds[0]..bounds[bounds.len() - 1], Run { marker, cuts }))
        };
        starts.chunk_by(|one, next| next - one <= 4 * length + 8).filter_map(run).collect()
    }

    fn frame(&self, tokens: Range<usize>) -> Cut {
        let (steps, start_ns) =
            (self.step_index(tokens.start)..self.step_index(tokens.end), self.step(tokens.start).start_ns);
        let end_ns = self.window.steps[steps.clone()].iter().fold(start_ns, |end_ns, step| end_ns.max(step.end_ns));
        Cut { start_ns, end_ns, steps }
    }
}

/// The ends of a window may cut a cycle.
fn are_alike(one: usize, other: usize) -> bool {
    one.abs_diff(other) <= 1 + one.max(other) / 10
}

fn usual_distance(places: &[usize]) -> Option<usize> {
    median(&mut places.windows(2).map(|pair| (pair[1] - pair[0]) as i64).collect::<Vec<_>>()).map(|it| it as usize)
}
