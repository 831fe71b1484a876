//! Tells which streams do the work of which marked loop. It goes by time, since a loop's thread may hand its work to
//! another, and not every trace has labels. Where loops share a stream, the labels' threads tell their work apart.

use super::marks::MarkedLoop;
use super::window::{Execution, ExecutionWindow, numbered, sampled};

/// This many of a loop's frames are looked at.
const SAMPLED_FRAMES: usize = 48;

/// How one stream's work lies in a loop's frames.
#[derive(Clone, Copy, Default)]
struct Fit {
    /// The share of the ranges in which it has work.
    in_ranges: f64,
    /// The share of the frames in which it has work, also after the range's end.
    in_frames: f64,
    /// The share of its work that starts within a range.
    inside: f64,
    /// How much of a range lies before its first work and after its last, on average.
    slack: f64,
    /// The share of its work that the loop's own thread is known to have launched.
    launched: f64,
}

impl Fit {
    fn score(&self) -> f64 {
        self.in_ranges * self.inside - self.slack / 5.0
    }
}

/// Gives each loop its streams. Loops whose ranges are not named as frames and hold little of the work are removed.
pub(super) fn assign(window: &ExecutionWindow, loops: &mut Vec<MarkedLoop>) {
    if loops.is_empty() || window.executions.is_empty() {
        return;
    }
    let (fits, streams) = fits(window, loops);
    let mut claimed = vec![Vec::new(); loops.len()];
    for (index, &stream) in streams.iter().enumerate() {
        let fitting = (0..loops.len()).filter(|&it| fits[it][index].in_ranges * fits[it][index].inside >= 0.5);
        // Where loops fit equally well, as two cameras on one clock do, each gets a stream.
        let score = |&it: &usize| fits[it][index].score() - claimed[it].len() as f64 / 100.0;
        fitting.max_by(|one, other| score(one).total_cmp(&score(other))).inspect(|&best| claimed[best].push(stream));
    }

    let taken: Vec<u32> = claimed.concat();
    let mut shared = Vec::new();
    for (rank, (marked, own)) in loops.iter().zip(&mut claimed).enumerate().filter(|(_, (_, own))| own.is_empty()) {
        let chosen = |is_chosen: &dyn Fn(u32, &Fit) -> bool| {
            let all = streams.iter().zip(&fits[rank]);
            all.filter(|(stream, fit)| is_chosen(**stream, fit)).map(|(stream, _)| *stream).collect::<Vec<_>>()
        };
        // Ranges may end before the GPU has begun, or a loop may use another stream in each frame.
        if marked.is_named || taken.is_empty() && rank == 0 {
            *own = chosen(&|stream, fit| !taken.contains(&stream) && (fit.in_frames >= 0.5 || fit.inside >= 0.9));
        }
        if own.is_empty() {
            let is_shared = |index: usize| fits.iter().all(|fits| fits[index].inside < 0.9);
            let may_share =
                |stream| marked.is_named || streams.iter().position(|it| *it == stream).is_some_and(is_shared);
            *own = chosen(&|stream, fit| {
                fit.in_ranges >= 0.8 && (fit.launched >= 0.1 || fit.inside >= 0.1 && may_share(stream))
            });
            shared.extend_from_slice(own);
        }
    }

    for (marked, own) in loops.iter_mut().zip(claimed) {
        marked.shares_streams = own.iter().any(|stream| shared.contains(stream));
        let has_all = window.executions.iter().all(|execution| own.contains(&execution.place));
        marked.streams = (!has_all).then_some(own);
    }
    name_other_threads(loops);
    loops.retain(|marked| marked.is_named || covers_its_streams(window, marked));
    // What the thread of a removed loop launches is no longer another loop's work.
    name_other_threads(loops);
}

fn name_other_threads(loops: &mut [MarkedLoop]) {
    let threads: Vec<_> = loops.iter().filter(|it| it.shares_streams).filter_map(MarkedLoop::thread).collect();
    for marked in loops.iter_mut().filter(|marked| marked.shares_streams) {
        marked.other_threads = threads.iter().copied().filter(|&thread| Some(thread) != marked.thread()).collect();
    }
}

/// Returns how each stream fits each loop, and the streams.
fn fits(window: &ExecutionWindow, loops: &[MarkedLoop]) -> (Vec<Vec<Fit>>, Vec<u32>) {
    let samples: Vec<Vec<_>> = loops.iter().map(|marked| sampled_frames(window, marked)).collect();
    let places = samples.iter().flatten().flat_map(|(_, executions)| *executions).map(|it| it.place.into());
    let (numbers, streams) = numbered(places);
    let mut numbers = numbers.into_iter();
    let of_loop = |(marked, frames): (&MarkedLoop, &Vec<(&Execution, &[Execution])>)| {
        let (mut fits, mut counts) = (vec![Fit::default(); streams.len()], vec![0.0; streams.len()]);
        for (range, executions) in frames {
            // For each stream, whether it has work in the frame, and the span of its work in the range.
            let mut seen = vec![(false, None); streams.len()];
            for (execution, stream) in executions.iter().zip(numbers.by_ref().map(|number| number as usize)) {
                (seen[stream].0, counts[stream]) = (true, counts[stream] + 1.0);
                fits[stream].launched += f64::from(Some(execution.launcher) == marked.thread());
                if execution.start_ns < range.end_ns {
                    fits[stream].inside += 1.0;
                    seen[stream].1.get_or_insert((execution.start_ns, 0)).1 = execution.end_ns.min(range.end_ns);
                }
            }
            let share = 1.0 / frames.len() as f64;
            for (fit, (is_in_frame, span_ns)) in fits.iter_mut().zip(seen) {
                fit.in_frames += if is_in_frame { share } else { 0.0 };
                if let Some((first_ns, last_ns)) = span_ns {
                    fit.in_ranges += share;
                    fit.slack += share * (1.0 - (last_ns - first_ns) as f64 / range.duration_ns() as f64);
                }
            }
        }
        for (fit, count) in fits.iter_mut().zip(counts) {
            fit.inside /= f64::max(count, 1.0);
            fit.launched /= f64::max(count, 1.0);
        }
        fits
    };
    (loops.iter().zip(&samples).map(of_loop).collect(), streams.iter().map(|&stream| stream as u32).collect())
}

/// Returns some of a loop's ranges, each with all work that starts before the next.
fn sampled_frames<'a>(window: &'a ExecutionWindow, marked: &'a MarkedLoop) -> Vec<(&'a Execution, &'a [Execution])> {
    let frame = |index: usize| {
        let range = &marked.ranges[index];
        let until_ns = marked.ranges.get(index + 1).map_or(range.end_ns, |next| next.start_ns);
        (range, &window.executions[window.executions_before(range.start_ns)..window.executions_before(until_ns)])
    };
    sampled(marked.ranges.len(), SAMPLED_FRAMES).map(frame).collect()
}

/// Whether a loop's ranges launch a quarter of its streams' work, which those around loading or around a detail do not.
///
/// Work that starts within a range counts, and so does what follows it without a break, since that was queued.
fn covers_its_streams(window: &ExecutionWindow, marked: &MarkedLoop) -> bool {
    const LAUNCH_NS: i64 = 1_000_000;
    const QUEUED_GAP_NS: i64 = 30_000;

    let is_own = |execution: &&Execution| {
        marked.streams.as_ref().is_none_or(|streams| streams.contains(&execution.place))
            && !marked.other_threads.contains(&execution.launcher)
    };
    let (mut ranges, mut reach_ns) = (marked.ranges.iter().peekable(), i64::MIN);
    let (mut all, mut covered) = (0, 0);
    for execution in window.executions.iter().filter(is_own) {
        while let Some(range) = ranges.next_if(|range| range.start_ns <= execution.start_ns) {
            reach_ns = reach_ns.max(range.end_ns.saturating_add(LAUNCH_NS));
        }
        all += 1;
        if execution.start_ns <= reach_ns {
            (covered, reach_ns) = (covered + 1, reach_ns.max(execution.end_ns.saturating_add(QUEUED_GAP_NS)));
        }
    }
    covered > 0 && covered * 4 >= all
}

/// Returns the executions that are no marked loop's work.
pub(super) fn unclaimed(executions: &[Execution], loops: &[MarkedLoop]) -> Vec<Execution> {
    let mut is_claimed = vec![false; executions.len()];
    for marked in loops {
        for span_ns in marked.spans_ns() {
            let [from, to] =
                [span_ns.start(), span_ns.end()].map(|at| executions.partition_point(|it| it.start_ns < *at));
            for (is_claimed, execution) in is_claimed[from..to].iter_mut().zip(&executions[from..to]) {
                *is_claimed |= marked.streams.as_ref().is_none_or(|streams| streams.contains(&execution.place));
            }
        }
    }
    executions.iter().zip(is_claimed).filter(|(_, is_claimed)| !is_claimed).map(|(execution, _)| *execution).collect()
}
