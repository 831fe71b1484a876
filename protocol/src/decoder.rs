//! One decoder for the wire and for recordings. It follows segments, and counts what holes cost.

use foldhash::HashMap;

use crate::activity::ActivitySegment;
use crate::payload::ensure;
use crate::processes::ProcessesSegment;
use crate::readings::ReadingsSegment;
use crate::{
    ActivityBatch, Begin, Board, Counters, CudaMemory, DecodeError, Digest, Event, Excerpt, Frame, Kind, Missed,
    MissingSpan, Note, Payload, Position, ProcessTable, ReadingsBatch, Remark, Source, counters, cuda_memory, digest,
    event,
};

/// Twice the probes that an agent takes at once.
const MAX_OPEN_SEGMENTS: usize = 256;

/// What a frame says.
#[derive(Debug)]
#[non_exhaustive]
pub enum Message<'a> {
    /// Which board and run.
    Board(Board),
    /// Metrics.
    Readings(ReadingsBatch<'a>),
    /// Who holds memory.
    Processes(ProcessTable),
    /// What happened.
    Events(Vec<Event>),
    /// A probe's program.
    Source(Source),
    /// Kernels, copies, memsets, calls and ranges.
    Activity(ActivityBatch<'a>),
    /// A program's GPU work, summed up.
    Digest(Digest),
    /// A program's allocations.
    CudaMemory(CudaMemory),
    /// Samples of the hardware counters.
    Counters(Counters),
    /// The reader fell behind. [`Decoded::lost`] already counts it.
    Missed(Missed),
    /// Data is missing that cannot be counted.
    MissingSpan(MissingSpan),
    /// A recording begins here.
    Begin,
    /// How long a recording is that was cut from another.
    Excerpt(Excerpt),
    /// A user's remark.
    Note(Note),
    /// How the data came about.
    Remark(Remark),
    /// The start of this frame's segment was not seen, so it cannot be read.
    OutsideSegment,
    /// A kind from a later release.
    Unknown,
}

/// A decoded frame.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decoded<'a> {
    /// What it says.
    pub message: Message<'a>,
    /// Readings or GPU operations, by the frame's [`Log`](crate::Log), that were lost since that log's last decoded frame: in the
    /// probe, in the agent's history or to damage.
    pub lost: u64,
    /// Whether frames of its log are missing before it. They may have held events or levels, which `lost` does not count.
    pub follows_hole: bool,
}

/// Decodes frames. Those of each log must come in order; the two logs may interleave in any way.
#[derive(Debug, Default)]
pub struct Decoder {
    run_id: Option<u64>,
    /// When the reader joined. Segments that began before it cannot all be whole, and that is no loss.
    joined_ns: Option<u64>,
    logs: [LogState; 2],
}

#[derive(Debug, Default)]
struct LogState {
    /// Of the last frame that was decoded. A malformed frame does not move it, and so shows as a hole.
    position: Option<Position>,
    readings: Segments<ReadingsSegment>,
    processes: Segments<ProcessesSegment>,
    activity: Segments<ActivitySegment>,
}

/// The open segments of one kind, by source.
#[derive(Debug, Default)]
struct Segments<S>(HashMap<u32, S>);

impl<S: Default> Segments<S> {
    /// Runs `decode` on the frame's segment, if its start was seen. A fault ends the segment.
    fn decode<T>(
        &mut self,
        frame: &Frame,
        decode: impl FnOnce(&mut S, &Frame) -> Result<T, DecodeError>,
    ) -> Result<Option<(&S, T)>, DecodeError> {
        let open = self.0.remove(&frame.source());
        let Some(mut segment) = (if frame.starts_segment() { Some(S::default()) } else { open }) else {
            return Ok(None);
        };
        ensure(self.0.len() < MAX_OPEN_SEGMENTS, "it comes from one source too many")?;
        let value = decode(&mut segment, frame)?;
        Ok(Some((self.0.entry(frame.source()).or_insert(segment), value)))
    }
}

impl Decoder {
    /// Decodes the next frame. After an error, decoding may go on with the frame after it.
    pub fn decode(&mut self, frame: &Frame) -> Result<Decoded<'_>, DecodeError> {
        let board = (frame.kind() == Kind::BOARD).then(|| Board::from_frame(frame)).transpose()?;
        if let Some(board) = &board {
            if self.run_id.replace(board.run_id).is_some_and(|earlier| earlier != board.run_id) {
                // The agent restarted, and sends its new run from the start.
                self.logs = Default::default();
                self.joined_ns = Some(0);
            }
            self.joined_ns.get_or_insert(frame.time_ns());
        }

        let log = &mut self.logs[frame.log() as usize];
        let (previous, position) = (log.position, frame.position());
        let after_hole = previous.zip(position).is_some_and(|(old, new)| new.sequence != old.sequence.wrapping_add(1));
        let follows_hole = after_hole || frame.kind() == Kind::MISSED;
        if follows_hole {
            // Whose frames are missing is unknown, so no dictionary of this log can be trusted.
            *log = LogState { position: previous, ..LogState::default() };
        }

        let message = match frame.kind() {
            Kind::READINGS => log
                .readings
                .decode(frame, ReadingsSegment::decode)?
                .map(|(segment, readings)| Message::Readings(ReadingsBatch { metrics: &segment.metrics, readings })),
            Kind::PROCESSES => {
                log.processes.decode(frame, ProcessesSegment::decode)?.map(|(_, table)| Message::Processes(table))
            }
            Kind::ACTIVITY => log
                .activity
                .decode(frame, ActivitySegment::decode)?
                .map(|(segment, rows)| Message::Activity(segment.batch(rows))),
            Kind::DIGEST => Some(Message::Digest(digest::decode(frame)?)),
            Kind::REMARK => Some(Message::Remark(Remark::from_frame(frame)?)),
            Kind::CUDA_MEMORY => Some(Message::CudaMemory(cuda_memory::decode(frame)?)),
            Kind::COUNTERS => Some(Message::Counters(counters::decode(frame)?)),
            Kind::SOURCE => {
                let source = Source::from_frame(frame)?;
                if source.ended {
                    log.readings.0.remove(&frame.source());
                    log.activity.0.remove(&frame.source());
                }
                Some(Message::Source(Source { status: source.status.bounded(), ..source }))
            }
            Kind::EVENTS => Some(Message::Events(event::decode(frame)?)),
            Kind::MISSED => Some(Message::Missed(Missed::from_frame(frame)?)),
            Kind::MISSING_SPAN => Some(Message::MissingSpan(MissingSpan::from_frame(frame)?)),
            Kind::EXCERPT => Some(Message::Excerpt(Excerpt::from_frame(frame)?)),
            Kind::NOTE => Some(Message::Note(Note::from_frame(frame)?)),
            Kind::BEGIN => Begin::from_frame(frame).map(|Begin| Some(Message::Begin))?,
            _ => Some(board.map_or(Message::Unknown, Message::Board)),
        };
        let message = message.unwrap_or(Message::OutsideSegment);
        log.position = position.or(previous);

        let (delivered, declared_lost) = match &message {
            Message::Readings(batch) => (batch.readings.iter().filter(|reading| reading.value.is_ok()).count(), 0),
            Message::Activity(batch) if !frame.is_close_up() => (batch.spans.len(), batch.lost),
            Message::Digest(digest) => (digest.records as usize, 0),
            Message::Missed(missed) => (0, missed.items),
            _ => (0, 0),
        };
        let is_lead_in = matches!(message, Message::OutsideSegment)
            && self.joined_ns.is_some_and(|joined_ns| frame.time_ns() < joined_ns);
        let lost = match previous.zip(position) {
            _ if is_lead_in => 0,
            Some((old, new)) => new.tally.saturating_sub(old.tally).saturating_sub(delivered as u64),
            None => declared_lost,
        };
        Ok(Decoded { message, lost, follows_hole })
    }
}
