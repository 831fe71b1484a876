//! What a viewer lacks of earlier runs, when the agent has restarted since it last heard from it.
//!
//! Readings come from the black box. The rest is counted where [`Runs`](crate::history::runs) knows how far a run came,
//! and otherwise marked as missing.

use tegralens_link::ResumePoint;
use tegralens_protocol::{Board, Frame, Log, MissingSpan, Payload};

use super::black_box::{BlackBoxStorage, Replay};
use crate::history::runs::RunEnd;
use crate::history::{self, FrameSink, History};

const END_IS_UNKNOWN: &str = "the agent restarted, and nothing tells how far its earlier run had come";
const KERNELS_NOT_SENT: &str =
    "the board rebooted before they were sent; `tegralens pull` fetches the black box's sums";

/// Sends what the viewer lacks. `present` is the `Board` wire frame of this moment.
pub(crate) fn send_earlier_runs(
    mut resume_point: ResumePoint,
    history: &History,
    storage: Option<&BlackBoxStorage>,
    present: &Frame,
    send: FrameSink<'_>,
) -> Option<()> {
    let board = Board::from_frame(present).ok()?;
    let ends: Vec<_> = history.runs.earlier_in(&board.boot_id).collect();
    let end_of = |run_id: u64| ends.iter().copied().find(|end| end.run_id() == run_id);

    // The black box also has the runs of earlier boots, and those come before all of this boot's.
    let mut run_ids = storage.map(BlackBoxStorage::run_ids).unwrap_or_default();
    run_ids.retain(|&run_id| run_id != history.run_id && end_of(run_id).is_none());
    let in_box = run_ids.len();
    run_ids.extend(ends.iter().map(|end| end.run_id()));
    let own = run_ids.iter().position(|&run_id| run_id == resume_point.run_id);
    run_ids.splice(..own.map_or(in_box, |index| index + 1), [resume_point.run_id]);

    for run_id in run_ids {
        let end = end_of(run_id);
        if run_id != resume_point.run_id {
            let from_end = || {
                let (_, time_ns) = end?.last_frame(Log::Readings);
                let wall_clock_ns = board.wall_clock_ns.saturating_sub(present.time_ns() as i64 - time_ns as i64);
                Board { run_id, wall_clock_ns, ..board.clone() }.to_frame(time_ns).ok()
            };
            let Some(opening) = storage.and_then(|storage| storage.opening(run_id)).or_else(from_end) else {
                send(missing_from(&resume_point)?)?;
                continue;
            };
            resume_point.advance(&opening);
            send(opening)?;
        }
        let (away_since_ns, reached) = (resume_point.time_ns, resume_point.positions[Log::Readings as usize]);
        let mut pass = |frame: Frame| {
            resume_point.advance(&frame);
            send(frame)
        };
        let replay = storage.map_or(Some(Replay::default()), |storage| storage.replay(run_id, reached, &mut pass))?;
        match end {
            Some(end) => count_the_rest(&resume_point, end, send)?,
            None => mark_the_rest(&resume_point, away_since_ns, &replay, send)?,
        }
    }
    Some(())
}

fn count_the_rest(resume_point: &ResumePoint, end: &RunEnd, send: FrameSink<'_>) -> Option<()> {
    for log in Log::ALL {
        let (reached, (last, time_ns)) = (resume_point.positions[log as usize], end.last_frame(log));
        if last.sequence > reached.sequence {
            send(history::missed(log, reached, last, time_ns)?)?;
        }
    }
    Some(())
}

/// Marks the kernels of an earlier boot as missing. The black box numbers its digests anew, so they cannot be joined
/// with the kernels that the viewer has.
fn mark_the_rest(resume_point: &ResumePoint, away_since_ns: u64, replay: &Replay, send: FrameSink<'_>) -> Option<()> {
    if replay.may_have_kernels_after(away_since_ns) {
        let length_ns = Some(resume_point.time_ns.saturating_sub(away_since_ns));
        let span = MissingSpan {
            run_id: resume_point.run_id,
            length_ns,
            logs: [false, true],
            reason: KERNELS_NOT_SENT.into(),
        };
        send(span.to_frame(away_since_ns).ok()?)?;
    }
    if replay.has_reached_end { Some(()) } else { send(missing_from(resume_point)?) }
}

fn missing_from(resume_point: &ResumePoint) -> Option<Frame> {
    resume_point.missing_from_here(END_IS_UNKNOWN).ok()
}
