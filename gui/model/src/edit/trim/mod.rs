//! Makes the wire frames of a recording that holds one span of a source, and nothing from outside it.
//!
//! A wire frame that lies wholly in the span keeps its payload. One at an edge is encoded anew, and so is the rest of
//! its segment, which depends on it: the dictionaries then name only what the span has. The logs get new numbers.

mod output;
mod programs;
mod readings;
mod segments;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use tegralens_protocol::{Decoded, Decoder, EncodeError, Frame, Log, Message, MissingSpan, Payload, Position};

use crate::store::holes;
use output::Output;
use programs::Programs;
use readings::Readings;

/// A probe usually sends a kernel within this time, so a wire frame that is lost so soon after the span may have had
/// one of it.
pub(crate) const USUAL_DELAY_NS: i64 = 250_000_000;

/// A probe has sent a kernel by this long after its end.
pub(crate) const LEAD_OUT_NS: i64 = 2_000_000_000;

/// Trims a source to a span. The caller passes in all wire frames of the source in order, and writes the wire frames
/// that come back.
///
/// Notes, remarks and the viewer's clock are left out, since they stand in no log.
#[derive(Debug)]
pub(crate) struct Trimmer {
    decoder: Decoder,
    output: Output,
    run: RunState,
}

/// The state that holds within one run of the agent.
#[derive(Debug, Default)]
struct RunState {
    readings: Readings,
    programs: Programs,
    /// For each log, the time of its last wire frame, and whether it has reached the span.
    last_ns: [Option<i64>; 2],
    has_reached_span: [bool; 2],
    /// For each log, its tally at the span's end, if the agent has told that.
    tally_at_end: Option<[u64; 2]>,
}

impl Trimmer {
    /// Makes a trimmer. An excerpt is shown with its whole length however little it holds, and starts with the values
    /// that held at its start.
    pub(crate) fn new(is_excerpt: bool) -> Self {
        Self { decoder: Decoder::default(), output: Output::new(is_excerpt), run: RunState::default() }
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.output.has_begun()
    }

    /// Writes the recording's start without waiting for its first data. A `Board` wire frame must have been taken.
    pub(crate) fn begin(&mut self) -> Result<Vec<Frame>, EncodeError> {
        self.output.introduce_run()?;
        Ok(self.output.take_frames())
    }

    /// Sets the logs' positions at the span's end. A loss that reaches past the end can then be counted up to there.
    pub(crate) fn set_positions_at_end(&mut self, positions: [Position; 2]) {
        self.run.tally_at_end = Some(positions.map(|position| position.tally));
    }

    /// Takes the next wire frame, and returns the wire frames to write. `range_ns` is the span on the clock of the wire
    /// frame's own run.
    pub(crate) fn take(&mut self, frame: &Frame, range_ns: RangeInclusive<i64>) -> Result<Vec<Frame>, EncodeError> {
        let mut decoder = std::mem::take(&mut self.decoder);
        let outcome = match decoder.decode(frame) {
            Ok(decoded) => self.apply(frame, decoded, range_ns),
            Err(_) => self.output.mark(frame.log(), frame.time_ns() as i64..=frame.time_ns() as i64, holes::UNREADABLE),
        };
        self.decoder = decoder;
        outcome.map(|()| self.output.take_frames())
    }

    /// Returns the wire frames that were held back.
    pub(crate) fn finish(&mut self) -> Result<Vec<Frame>, EncodeError> {
        self.end_run()?;
        Ok(self.output.take_frames())
    }

    fn end_run(&mut self) -> Result<(), EncodeError> {
        // The span may begin after the run's last wire frame.
        if self.output.is_excerpt {
            self.output.introduce_run()?;
            self.run.readings.write_held(&mut self.output)?;
            self.run.programs.write_held(&mut self.output)?;
        }
        self.run = RunState::default();
        self.output.end_run()
    }

    fn apply(&mut self, frame: &Frame, decoded: Decoded<'_>, range_ns: RangeInclusive<i64>) -> Result<(), EncodeError> {
        let (log, time_ns) = (frame.log(), frame.time_ns() as i64);
        if let Message::Board(board) = &decoded.message {
            if self.output.run_id().is_some_and(|run_id| run_id != board.run_id) {
                self.end_run()?;
            }
            self.output.note_board(board.clone(), time_ns);
        }
        self.output.range_ns = range_ns;
        match decoded.message {
            Message::Begin | Message::Excerpt(_) | Message::Note(_) | Message::Remark(_) | Message::ViewerClock(_) => {
                return Ok(());
            }
            Message::MissingSpan(span) => return self.output.pass_on(span, time_ns),
            // A greeting bears the time at which it was sent, and comes before older wire frames.
            Message::Board(_) if frame.position().is_none() => return Ok(()),
            _ => {}
        }
        if decoded.follows_hole {
            if log == Log::Readings { self.run.readings.note_hole() } else { self.run.programs.note_hole() }
        }
        // A board wire frame has a later time than the readings behind it, which may still lie before the span.
        let is_board = matches!(decoded.message, Message::Board(_));
        self.run.has_reached_span[log as usize] |= !is_board && time_ns >= *self.output.range_ns.start();
        self.hold_early_values(frame, &decoded.message)?;
        self.note_loss(frame, &decoded)?;

        let (RunState { readings, programs, .. }, output) = (&mut self.run, &mut self.output);
        match decoded.message {
            Message::Readings(batch) => readings.write_batch(frame, &batch, output),
            Message::Processes(table) => readings.write_table(frame, &table, output),
            Message::Source(source) => programs.write_source(frame, source, output),
            Message::Activity(batch) => programs.write_batch(frame, &batch, output),
            Message::Labels(labels) => {
                programs.hold_labels(frame, labels);
                Ok(())
            }
            Message::Digest(digest) => programs.write_digest(frame, digest, output),
            Message::CudaMemory(memory) => programs.write_memory(frame, memory, output),
            Message::CpuSamples(samples) => programs.write_cpu_samples(frame, samples, output),
            Message::Counters(counters) => programs::write_counters(frame, counters, output),
            Message::Missed(_) | Message::OutsideSegment => Ok(()),
            // These hold nothing but what happened at the wire frame's own time, or in the second up to it.
            Message::Board(_) | Message::Events(_) | Message::GpuTime(_) | Message::Unknown => {
                if output.contains(frame.time_ns()) { output.copy(frame, 0) } else { Ok(()) }
            }
            // These were handled above.
            Message::Begin
            | Message::Excerpt(_)
            | Message::Note(_)
            | Message::Remark(_)
            | Message::ViewerClock(_)
            | Message::MissingSpan(_) => Ok(()),
        }
    }

    /// Remembers what still holds at the span's start, and writes that before the log's first data of the span.
    fn hold_early_values(&mut self, frame: &Frame, message: &Message<'_>) -> Result<(), EncodeError> {
        let (RunState { readings, programs, has_reached_span, .. }, output) = (&mut self.run, &mut self.output);
        match message {
            Message::Readings(batch) => readings.hold_batch(batch, output),
            Message::Processes(table) => readings.hold_table(frame, table, output),
            Message::Source(source) => programs.hold_source(frame, source, output),
            Message::CudaMemory(memory) => programs.hold_memory(frame, memory, output),
            _ => {}
        }
        match frame.log() {
            log if !has_reached_span[log as usize] => Ok(()),
            Log::Readings => readings.write_held(output),
            Log::Activity => programs.write_held(output),
        }
    }

    /// Notes a loss before a wire frame. One within the span is counted. If it crosses an edge, nobody can tell how
    /// much lies within.
    fn note_loss(&mut self, frame: &Frame, decoded: &Decoded<'_>) -> Result<(), EncodeError> {
        let (log, time_ns) = (frame.log(), frame.time_ns() as i64);
        let (from_ns, to_ns) = self.output.range_ns.clone().into_inner();
        let (has_earlier_frame, last_ns) =
            (self.run.last_ns[log as usize].is_some(), self.run.last_ns[log as usize].unwrap_or(from_ns));
        if !frame.is_close_up() {
            self.run.last_ns[log as usize] = Some(time_ns);
        }
        // A reader finds a silence between two readings by itself. A board reads each second, but an excerpt may be of
        // a slow log.
        let is_silence = log == Log::Readings
            && has_earlier_frame
            && !self.output.is_excerpt
            && time_ns - last_ns > holes::MIN_SILENCE_NS;
        if is_silence && !decoded.follows_hole && (last_ns < from_ns || time_ns > to_ns) {
            self.output.mark(log, last_ns..=time_ns, holes::NOT_SAMPLED)?;
        }
        let delay_ns = if log == Log::Activity { USUAL_DELAY_NS } else { 0 };
        if decoded.lost == 0 && !decoded.follows_hole || time_ns < from_ns || last_ns > to_ns.saturating_add(delay_ns) {
            return Ok(());
        }
        if time_ns <= to_ns && (last_ns >= from_ns || !decoded.follows_hole) {
            return self.output.count_loss(log, time_ns, decoded.lost, decoded.follows_hole);
        }
        let tallies = self.run.tally_at_end.zip(frame.position()).filter(|_| last_ns >= from_ns);
        if let Some((at_end, position)) = tallies {
            let lost = decoded.lost.saturating_sub(position.tally.saturating_sub(at_end[log as usize]));
            self.output.count_loss(log, to_ns, lost, false)?;
        }
        self.output.mark(log, last_ns.min(time_ns).min(to_ns)..=time_ns, holes::CROSSES_EDGE)
    }
}

/// Returns the wire frame that marks `range_ns`, which is on the clock of the run, as missing from `logs`.
pub(crate) fn missing_span(
    run_id: u64,
    range_ns: RangeInclusive<i64>,
    logs: &[Log],
    reason: &str,
) -> Result<Frame, EncodeError> {
    let from_ns = (*range_ns.start()).max(0);
    let length_ns = Some(range_ns.end().saturating_sub(from_ns).max(0) as u64);
    let logs = Log::ALL.map(|log| logs.contains(&log));
    MissingSpan { run_id, length_ns, logs, reason: reason.to_owned() }.to_frame(from_ns as u64)
}
