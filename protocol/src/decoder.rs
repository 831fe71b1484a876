//! One decoder for the wire and for recordings. It follows segments, and counts what holes cost.

use foldhash::HashMap;

use crate::error::{DecodeError, ensure};
use crate::frame::{Frame, Kind, Position};
use crate::payload::Payload;
use crate::payloads::{
    self, ActivitySegment, Board, Message, ProcessesSegment, ReadingsBatch, ReadingsSegment, Source,
};

/// This is twice the number of probes that an agent takes at once.
const MAX_OPEN_SEGMENTS: usize = 256;

/// A decoded wire frame.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decoded<'a> {
    /// What the wire frame says.
    pub message: Message<'a>,
    /// Readings or GPU operations, by the wire frame's [`Log`](crate::Log), that were lost since that log's last
    /// decoded wire frame: in the probe, in the agent's history or to damage.
    pub lost: u64,
    /// Whether wire frames of its log are missing before it. They may have held events or levels, which `lost` does not
    /// count.
    pub follows_hole: bool,
}

/// Decodes wire frames. Those of each log must come in order; the two logs may interleave in any way.
#[derive(Debug, Default)]
pub struct Decoder {
    run_id: Option<u64>,
    /// When the reader joined. Segments that began before it cannot all be whole, and that is no loss.
    joined_ns: Option<u64>,
    logs: [LogState; 2],
}

#[derive(Debug, Default)]
struct LogState {
    /// The position of the last wire frame that was decoded. A malformed wire frame does not move it, and so shows as a
    /// hole.
    position: Option<Position>,
    readings: Segments<ReadingsSegment>,
    processes: Segments<ProcessesSegment>,
    activity: Segments<ActivitySegment>,
}

/// The open segments of one kind, by source.
#[derive(Debug, Default)]
struct Segments<S>(HashMap<u32, S>);

impl<S: Default> Segments<S> {
    /// Runs `decode` on the wire frame's segment, if its start was seen. A fault ends the segment.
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
    /// Decodes the next wire frame. After an error, decoding may go on with the wire frame after it.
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
            // It is unknown which sources the missing wire frames came from, so no dictionary of this log can be
            // trusted.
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
            _ => {
                let message = payloads::decode_standalone(frame)?;
                if let Message::Source(Source { ended: true, .. }) = message {
                    log.readings.0.remove(&frame.source());
                    log.activity.0.remove(&frame.source());
                }
                Some(message)
            }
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
