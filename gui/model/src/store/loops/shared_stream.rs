//! Separates loops that share a stream, as the threads of a PyTorch program do by default.
//!
//! It takes two beats, and kernels that only one of the loops has. Work that comes at the same point of every few
//! frames is no second loop, but a job of the first.

use std::f64::consts::TAU;

use foldhash::HashSet;

use super::cycles::Cut;
use super::same_model;
use super::window::{ExecutionWindow, Role};

const MAX_LOOPS: usize = 4;
const MIN_BEATS: usize = 8;

/// This many of a loop's frames show whether it is mixed with another.
const SAMPLED_CYCLES: usize = 64;

/// Only this many of the slower beats are tried.
const MAX_BEATS_TRIED: usize = 4;

/// How evenly in time a symbol recurs.
#[derive(Clone, Copy, Default)]
struct Timing {
    count: usize,
    even: usize,
    even_ns: i64,
    last_ns: i64,
    last_interval_ns: i64,
}

/// Whose a symbol is, as seen from one loop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Own,
    Other,
    Both,
}

/// Returns a window for each loop. `known` is how the stream's last window was cut.
pub(super) fn separate(mut window: ExecutionWindow, known: &[Option<Cut>]) -> Vec<ExecutionWindow> {
    if matches!(known, [Some(cut)] if cut.fits(&window)) {
        return vec![window];
    }
    let mut windows = Vec::new();
    while let Some(owners) = owners_if_shared(&window).filter(|_| windows.len() + 1 < MAX_LOOPS) {
        let is_faster = sides(&window, &owners);
        let shared_keys =
            window.keys.iter().zip(&owners).filter(|(_, owner)| **owner == Owner::Both).map(|(key, _)| key);
        let shared_keys: HashSet<_> = shared_keys.chain(&window.shared_keys).copied().collect();
        let [faster, others] = halves(&window, &is_faster, &shared_keys);
        windows.push(faster);
        window = others;
    }
    match same_model::sides(&window) {
        Some((is_first, certain)) => {
            let shared_keys = window.keys.iter().copied().filter(|key| *key != window.keys[certain as usize]);
            windows.extend(halves(&window, &is_first, &shared_keys.collect()));
        }
        None => windows.push(window),
    }
    windows
}

fn halves(window: &ExecutionWindow, is_first: &[bool], shared_keys: &HashSet<u64>) -> [ExecutionWindow; 2] {
    [true, false].map(|wanted| {
        let own = window.executions.iter().zip(is_first).filter(|(_, is_first)| **is_first == wanted);
        let half = ExecutionWindow::of(own.map(|(execution, _)| *execution).collect());
        ExecutionWindow { shared_keys: shared_keys.clone(), ..half }
    })
}

/// Tells for each symbol whether it is the fastest loop's, if there are several.
fn owners_if_shared(window: &ExecutionWindow) -> Option<Vec<Owner>> {
    let beats = beats(window);
    let (&(faster, period_ns), slower) = beats.split_first().filter(|(_, slower)| !slower.is_empty())?;
    let from_faster = owners(window, faster);
    let with_other = |&(other, _): &(u32, i64)| {
        let from_other = owners(window, other);
        let is_loop =
            drifts(window, faster, other, period_ns) || interleaves(window, [&from_faster, &from_other], other);
        // At nearly equal rates, a kernel of the other loop comes in each cycle of the faster one too.
        let owner = |(seen, seen_by_other): (&Owner, &Owner)| match (seen, seen_by_other) {
            (Owner::Both, Owner::Own) => Owner::Other,
            _ => *seen,
        };
        is_loop.then(|| from_faster.iter().zip(&from_other).map(owner).collect())
    };
    let tried = slower.iter().take(MAX_BEATS_TRIED);
    tried.filter(|(other, _)| from_faster[*other as usize] == Owner::Other).find_map(with_other)
}

/// Returns a symbol and the period of each beat, the fastest first.
fn beats(window: &ExecutionWindow) -> Vec<(u32, i64)> {
    const MIN_PERIOD_NS: i64 = 2_000_000;

    let mut timings = vec![Timing::default(); window.keys.len()];
    for (execution, &symbol) in window.executions.iter().zip(&window.symbols) {
        let timing = &mut timings[symbol as usize];
        let interval_ns = execution.start_ns - timing.last_ns;
        let is_even = (timing.count >= 2) & (interval_ns.abs_diff(timing.last_interval_ns) <= interval_ns as u64 / 8);
        timing.even += usize::from(is_even);
        timing.even_ns += i64::from(is_even) * interval_ns;
        (timing.count, timing.last_ns, timing.last_interval_ns) = (timing.count + 1, execution.start_ns, interval_ns);
    }
    let steady = (0_u32..).zip(&timings).filter(|(_, it)| it.even >= MIN_BEATS && it.even * 10 >= it.count * 7);
    let mut beats: Vec<_> = steady.map(|(symbol, it)| (symbol, it.even_ns / it.even as i64)).collect();
    beats.retain(|(_, period_ns)| *period_ns >= MIN_PERIOD_NS);
    beats.sort_by_key(|(_, period_ns)| *period_ns);
    let alike = beats.chunk_by(|one, next| next.1 - one.1 <= one.1 / 100);
    alike.filter_map(|alike| alike.iter().max_by_key(|(symbol, _)| timings[*symbol as usize].even).copied()).collect()
}

/// Tells whose each symbol is, by how often it comes from one `own` to the next.
fn owners(window: &ExecutionWindow, own: u32) -> Vec<Owner> {
    #[derive(Clone, Copy, Default)]
    struct Presence {
        cycles: usize,
        last_cycle: usize,
        count: usize,
        count_before: usize,
        changes: usize,
    }

    let all_cycles = window.symbols.iter().filter(|symbol| **symbol == own).count();
    let (mut presences, mut cycle) = (vec![Presence::default(); window.keys.len()], 0);
    for &symbol in &window.symbols {
        cycle += usize::from(symbol == own);
        let it = &mut presences[symbol as usize];
        if cycle > 0 && cycle < all_cycles && it.last_cycle != cycle {
            it.changes += usize::from(it.count != it.count_before);
            (it.cycles, it.last_cycle, it.count_before, it.count) = (it.cycles + 1, cycle, it.count, 0);
        }
        it.count += 1;
    }
    let owner = |it: &Presence| match it.cycles {
        ..MIN_BEATS => Owner::Both,
        cycles if cycles + 2 < all_cycles => Owner::Other,
        _ if it.changes <= 4 + all_cycles / 50 => Owner::Own,
        _ => Owner::Both,
    };
    presences.iter().map(owner).collect()
}

/// Whether `other` comes at all points of the faster loop's period.
fn drifts(window: &ExecutionWindow, faster: u32, other: u32, period_ns: i64) -> bool {
    let (mut faster_ns, mut sine, mut cosine, mut count) = (None, 0.0, 0.0, 0.0);
    for (execution, &symbol) in window.executions.iter().zip(&window.symbols) {
        if symbol == faster {
            faster_ns = Some(execution.start_ns);
        } else if let Some(faster_ns) = faster_ns.filter(|_| symbol == other) {
            let angle = TAU * (execution.start_ns - faster_ns) as f64 / period_ns as f64;
            (sine, cosine, count) = (sine + angle.sin(), cosine + angle.cos(), count + 1.0);
        }
    }
    f64::hypot(sine, cosine) < 0.7 * count
}

/// Whether the two loops' kernels come mixed, and in another order each time. One thread's come in the same order.
fn interleaves(window: &ExecutionWindow, [owners, from_other]: [&[Owner]; 2], other: u32) -> bool {
    // A kernel that comes in only some frames of the faster loop is the other's only if each of its frames has it.
    let is_certain = |symbol: &usize| match owners[*symbol] {
        Owner::Own => true,
        Owner::Other => from_other[*symbol] == Owner::Own,
        Owner::Both => false,
    };
    let switches_in = |cycle: &[u32]| {
        let mut owners: Vec<_> = cycle.iter().map(|it| *it as usize).filter(is_certain).map(|it| owners[it]).collect();
        owners.dedup();
        owners.len()
    };
    let cycles = window.symbols.split(|symbol| *symbol == other).take(SAMPLED_CYCLES);
    let switches: Vec<_> = cycles.map(switches_in).collect();
    let mixed = switches.windows(2).filter(|pair| pair[0] > 4 && pair[0] != pair[1]);
    mixed.count() * 2 > switches.len()
}

/// Tells for each execution whether it is the faster loop's. A kernel that both have goes to the loop whose own work is
/// nearest. An upload comes before its loop's work, and a download after it.
fn sides(window: &ExecutionWindow, owners: &[Owner]) -> Vec<bool> {
    let owner = |index: usize| owners[window.symbols[index] as usize];
    let (mut is_faster, mut before) = (Vec::with_capacity(window.executions.len()), None);
    let known = (0..window.executions.len()).filter(|&index| owner(index) != Owner::Both);
    for after in known.map(Some).chain([None]) {
        for execution in &window.executions[is_faster.len()..after.unwrap_or(window.executions.len())] {
            let distance_ns = |index: &usize| window.executions[*index].start_ns.abs_diff(execution.start_ns);
            let nearest = match execution.role {
                Role::Upload => after.or(before),
                Role::Download => before.or(after),
                _ => before.into_iter().chain(after).min_by_key(distance_ns),
            };
            is_faster.push(nearest.is_some_and(|index| owner(index) == Owner::Own));
        }
        is_faster.extend(after.map(|index| owner(index) == Owner::Own));
        before = after;
    }
    is_faster
}
