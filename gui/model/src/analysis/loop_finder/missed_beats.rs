//! Judges the frames of a loop that keeps a beat: which were late, and how many beats were missed.

use super::STEADY_FRAMES;
use crate::analysis::loops::{Beat, Delay, DelayKind, Usual, interval_ns};
use crate::store::loops::FrameRecord;

/// Returns how long a frame may take. In a pipeline, a usual frame takes longer than the beat.
fn allowed_ns(beat: &Beat, usual: Usual) -> f64 {
    let usual_ns = usual.time_ns as f64;
    let is_pipelined = usual_ns > 0.8 * beat.period_ns && (usual.interval_ns as f64) < 1.5 * beat.period_ns;
    beat.period_ns + beat.tolerance_ns.min(beat.period_ns / 10.0) + if is_pipelined { usual_ns } else { 0.0 }
}

/// Returns how many of the first frames are the start-up.
pub(super) fn startup(frames: &[FrameRecord], beat: &Beat, usual: Usual) -> usize {
    let allowed_ns = allowed_ns(beat, usual).max(1.5 * usual.time_ns as f64);
    let is_usual = |pair: &[FrameRecord]| {
        // A loop that misses beats from the beginning has started up all the same.
        let beats = (interval_ns(pair) as f64 / beat.period_ns).round().clamp(1.0, 3.0);
        let is_on_grid = (interval_ns(pair) as f64 - beats * beat.period_ns).abs() <= beat.tolerance_ns;
        is_on_grid
            && (pair[0].time_ns() as f64)
                < allowed_ns.max(3.0 * beat.period_ns).min(allowed_ns + beats * beat.period_ns)
    };
    let is_steady =
        |streak: &[FrameRecord]| streak.windows(2).all(is_usual) && streak[0].time_ns() as f64 <= allowed_ns;
    let mut streaks = frames.windows(STEADY_FRAMES).take(frames.len() / 2);
    streaks.position(is_steady).unwrap_or(1).min(frames.len() - 1)
}

/// Finds the delays among frames that have one beat, and no hole between them. `first` is the index of the first.
pub(super) fn find(frames: &[FrameRecord], first: usize, beat: &Beat, usual: Usual) -> Vec<Delay> {
    let (period_ns, allowed_ns) = (beat.period_ns, allowed_ns(beat, usual));
    let lag_ns = |index: usize| (frames[index].start_ns - frames[0].start_ns) as f64 - index as f64 * period_ns;
    let lasting_ns = lasting_lags_ns(frames, period_ns, lag_ns);
    let is_long = |index: usize| frames[index].time_ns() as f64 > allowed_ns;

    let (mut delays, mut counted_ns) = (Vec::new(), lasting_ns[0]);
    for (index, frame) in frames.iter().enumerate() {
        // The frames that queued up behind a long one are not slow of their own accord.
        let has_queued =
            index > 0 && is_long(index - 1) && ((frame.end_ns - frames[index - 1].end_ns) as f64) < period_ns;
        let own = || Delay::of_frame(first + index, frame, usual.time_ns, DelayKind::Slow);
        let Some(pair) = frames.get(index..index + 2) else {
            delays.extend((is_long(index) && !has_queued).then(own));
            break;
        };
        let dropped = ((lasting_ns[index + 1] - counted_ns) / period_ns + 0.35).max(0.0) as u64;
        counted_ns += dropped as f64 * period_ns;
        if beat.is_kept_by(pair) && (index == 0 || beat.is_kept_by(&frames[index - 1..])) {
            // This takes up a shift of the grid, and the error of the period.
            counted_ns = lasting_ns[index + 1];
        }

        let excess_ns = interval_ns(pair) as f64 - period_ns;
        let is_a_beat_late = lag_ns(index + 1) - lasting_ns[index + 1] >= period_ns && excess_ns >= period_ns / 2.0;
        let has_missed = dropped > 0 || is_a_beat_late;
        let explains = (frame.time_ns() - usual.time_ns) as f64 >= 0.4 * excess_ns;
        if is_long(index) && (!has_queued || dropped > 0) || has_missed && explains {
            delays.push(Delay { dropped, ..own() });
        } else if has_missed {
            let usual_wait_ns = (period_ns as i64 - frame.time_ns()).max(0);
            delays.push(Delay { dropped, ..Delay::of_wait(first + index + 1, pair, usual_wait_ns, DelayKind::Slow) });
        }
    }
    delays
}

/// Returns, for each frame, how much of its lag behind the beat the loop does not make up afterwards. A frame can be
/// late but not early, and a camera with a queue loses nothing to a short stall.
fn lasting_lags_ns(frames: &[FrameRecord], period_ns: f64, lag_ns: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut lasting_ns: Vec<_> = (0..frames.len()).map(lag_ns).collect();
    for index in (0..frames.len() - 1).rev() {
        // What is gained at the usual pace, or long after, has nothing to do with this frame.
        let is_catching_up = (interval_ns(&frames[index..]) as f64) < 0.9 * period_ns;
        let fading_ns = period_ns * if is_catching_up { 0.005 } else { 0.1 };
        lasting_ns[index] = lasting_ns[index].min(lasting_ns[index + 1] + fading_ns);
    }
    lasting_ns
}
