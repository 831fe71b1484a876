//! Separates two loops that run the same model on one stream. No kernel tells them apart, so it goes by their beats.

use super::rests;
use super::window::{ExecutionWindow, median};

const MIN_FRAMES: usize = 8;

/// A frame is on a beat if it starts within this share of a period from it.
const TOLERANCE: f64 = 0.04;

/// Tells for each execution whether it is of the first loop, if there are two. Also returns the symbol that begins a
/// frame, which is the only one whose loop is certain.
pub(super) fn sides(window: &ExecutionWindow) -> Option<(Vec<bool>, u32)> {
    let frame = usual_frame(window)?;
    let firsts = window.executions.iter().zip(&window.symbols).filter(|(_, symbol)| **symbol == frame[0]);
    let starts_ns: Vec<_> = firsts.map(|(execution, _)| execution.start_ns).collect();
    let mut start_sides = two_beats(&starts_ns)?.into_iter();

    // Where two frames overlap, the older one gets each kernel until it has as many of it as a usual frame.
    let mut usual = vec![0_u32; window.keys.len()];
    frame.iter().for_each(|symbol| usual[*symbol as usize] += 1);
    let (mut lacking, mut newer) = ([vec![0; usual.len()], vec![0; usual.len()]], 0);
    let side_of = |symbol: &u32| {
        if *symbol == frame[0] {
            newer = usize::from(!start_sides.next().unwrap_or(true));
            frame.iter().for_each(|symbol| lacking[newer][*symbol as usize] = usual[*symbol as usize]);
        }
        let side = if *symbol != frame[0] && lacking[1 - newer][*symbol as usize] > 0 { 1 - newer } else { newer };
        lacking[side][*symbol as usize] = lacking[side][*symbol as usize].saturating_sub(1);
        side == 0
    };
    Some((window.symbols.iter().map(side_of).collect(), frame[0]))
}

/// Returns the symbols of a frame that ran alone, if many did and its first symbol comes only once in it.
fn usual_frame(window: &ExecutionWindow) -> Option<&[u32]> {
    let rest_ns = rests::usual_rest_ns(window)? / 6;
    let firsts: Vec<_> = (1..window.symbols.len()).filter(|&index| window.gap_before_ns(index) >= rest_ns).collect();
    if are_even(&Vec::from_iter(firsts.iter().map(|index| window.executions[*index].start_ns))) {
        return None;
    }
    let mut bursts: Vec<_> = firsts.windows(2).map(|pair| &window.symbols[pair[0]..pair[1]]).collect();
    bursts.sort_by_key(|burst| burst.len());
    let usual = bursts.chunk_by(|one, next| one == next).max_by_key(|equal| equal.len())?;
    let frame = usual[0];
    (usual.len() * 4 >= bursts.len() && !frame[1..].contains(&frame[0])).then_some(frame)
}

/// Whether some starts come at even intervals, as those of one loop do.
fn are_even(starts_ns: &[i64]) -> bool {
    let intervals_ns = || starts_ns.windows(2).map(|pair| pair[1] - pair[0]);
    let usual_ns = median(intervals_ns()).unwrap_or(0);
    intervals_ns().filter(|it| it.abs_diff(usual_ns) <= usual_ns as u64 / 8).count() * 10 >= starts_ns.len() * 8
}

/// Tells for each start whether it is on the first of two beats, if there are two.
fn two_beats(starts_ns: &[i64]) -> Option<Vec<bool>> {
    if are_even(starts_ns) {
        return None;
    }
    let first_ns = on_one_beat(starts_ns)?;
    let others_ns: Vec<_> = starts_ns.iter().copied().filter(|it| first_ns.binary_search(it).is_err()).collect();
    let second_ns = on_one_beat(&others_ns).filter(|second_ns| second_ns.len() * 10 >= others_ns.len() * 8)?;
    // A frame that is on neither beat is late, and belongs to the loop that has waited longer.
    let mut last_ns = [i64::MIN; 2];
    let side = |start_ns: &i64| {
        let is_on = |beat_ns: &[i64]| beat_ns.binary_search(start_ns).is_ok();
        let is_first = is_on(&first_ns) || !is_on(&second_ns) && last_ns[0] <= last_ns[1];
        last_ns[usize::from(!is_first)] = *start_ns;
        is_first
    };
    let sides: Vec<_> = starts_ns.iter().map(side).collect();
    // One beat after the other is a single loop that has changed its pace.
    let turns = sides.windows(2).filter(|pair| pair[0] != pair[1]).count();
    (turns >= second_ns.len()).then_some(sides)
}

/// Returns the starts on the beat that has the most of them.
fn on_one_beat(starts_ns: &[i64]) -> Option<Vec<i64>> {
    let trials = (1..4).map(|quarter| starts_ns.len() * quarter / 4);
    let pairs = trials.flat_map(|index| (1..=4).filter_map(move |step| Some((index, *starts_ns.get(index + step)?))));
    let beats = pairs.filter_map(|(index, next_ns)| {
        let period_ns = (next_ns - starts_ns[index]) as f64;
        let mut on_beat = follow(starts_ns[..index].iter().rev(), starts_ns[index], -period_ns);
        on_beat.reverse();
        on_beat.push(starts_ns[index]);
        on_beat.extend(follow(starts_ns[index + 1..].iter(), starts_ns[index], period_ns));
        // A loop may have a freeze, but most of its frames follow each other.
        let in_a_row = on_beat.windows(2).filter(|pair| ((pair[1] - pair[0]) as f64) < 1.5 * period_ns).count();
        (in_a_row >= MIN_FRAMES && in_a_row * 10 >= on_beat.len() * 8).then_some(on_beat)
    });
    beats.max_by_key(Vec::len)
}

/// Follows a beat through the starts from `from_ns` on, backwards if the period is negative.
fn follow<'a>(starts_ns: impl Iterator<Item = &'a i64>, from_ns: i64, mut period_ns: f64) -> Vec<i64> {
    let (mut on_beat, mut beat_ns, mut starts_ns) = (Vec::new(), 0.0, starts_ns.peekable());
    while let Some(&start_ns) = starts_ns.next() {
        let beats = (((start_ns - from_ns) as f64 - beat_ns) / period_ns).round();
        let error_ns = |start_ns: i64| (start_ns - from_ns) as f64 - beat_ns - beats * period_ns;
        let is_nearest = starts_ns.peek().is_none_or(|next_ns| error_ns(**next_ns).abs() >= error_ns(start_ns).abs());
        if beats >= 1.0 && is_nearest && error_ns(start_ns).abs() <= TOLERANCE * period_ns.abs() {
            // The first period is a guess from two frames, and each frame corrects it less than the one before.
            let (error_ns, weight) = (error_ns(start_ns), 1.0 / (on_beat.len() as f64 + 2.0).min(16.0));
            beat_ns += beats * period_ns + error_ns / 2.0;
            period_ns += weight * error_ns / beats / 2.0;
            on_beat.push(start_ns);
        }
    }
    on_beat
}
