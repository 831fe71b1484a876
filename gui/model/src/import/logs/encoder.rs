//! Encodes samples as wire frames.

use std::collections::VecDeque;

use tegralens_protocol::{
    Begin, Board, EncodeError, Frame, Gap, GapCause, Log, MetricId, Payload, Position, ReadingsEncoder,
};

use super::columns::{Columns, Row, Value};
use super::timestamp::SECOND_NS;

/// A wire frame starts with the names of all metrics. This many readings outweigh those, and still fit the cache when
/// decoded.
const CELLS_PER_FRAME: usize = 8192;

/// A pause of this length may be a hole if it is longer than usual. It ends the wire frame, since the store looks for
/// holes between wire frames.
const PAUSE_NS: u64 = 3 * SECOND_NS as u64;

/// Each wire frame is a segment of its own.
pub(super) struct FrameEncoder {
    pub(super) frames: VecDeque<Frame>,
    encoder: ReadingsEncoder,
    ids: Vec<MetricId>,
    cells: usize,
    position: Position,
    last_ns: Option<u64>,
    last_pause_ns: u64,
    /// The gaps for a value that is absent, off or constant.
    gaps: [Gap; 3],
}

impl FrameEncoder {
    pub(super) fn new() -> Self {
        let gaps = [
            Gap::new(
                GapCause::NotOnBoard,
                "this part of the log lacks it, as happens without sudo or while a block is off",
            ),
            Gap::new(GapCause::Asleep, "that part of the chip is switched off"),
            Gap::new(GapCause::NotOnBoard, "the power chip gives a constant, not a measurement"),
        ];
        let (frames, encoder, ids, cells, position, last_ns, last_pause_ns) = Default::default();
        Self { frames, encoder, ids, cells, position, last_ns, last_pause_ns, gaps }
    }

    pub(super) fn set_wall_clock(
        &mut self,
        board: Board,
        time_ns: u64,
        wall_clock_ns: i64,
        has_zone: bool,
    ) -> Result<(), EncodeError> {
        self.finish_frame()?;
        // Only an empty boot id tells a reader to leave the times as they are.
        let boot_id = if has_zone { "unknown" } else { "" }.to_owned();
        self.frames.push_back(Board { boot_id, wall_clock_ns, ..board }.to_frame(time_ns)?);
        self.frames.extend(self.last_ns.is_none().then(|| Begin.to_frame(time_ns)).transpose()?);
        Ok(())
    }

    pub(super) fn push(&mut self, time_ns: u64, row: &Row, columns: &Columns) -> Result<(), EncodeError> {
        let pause_ns = time_ns.saturating_sub(self.last_ns.replace(time_ns).unwrap_or(time_ns));
        if self.cells >= CELLS_PER_FRAME || pause_ns > PAUSE_NS.max(2 * self.last_pause_ns) {
            self.finish_frame()?;
        }
        (self.cells, self.last_pause_ns) = (self.cells + row.len(), pause_ns);
        let new_metrics = columns.metrics[..row.len()].iter().skip(self.ids.len());
        self.ids.extend(new_metrics.map(|metric| self.encoder.id(metric)));
        for (&id, value) in self.ids.iter().zip(row) {
            let raw = match value {
                Value::Raw(raw) => Ok(*raw),
                Value::Absent => Err(&self.gaps[0]),
                Value::Off => Err(&self.gaps[1]),
                Value::Constant => Err(&self.gaps[2]),
            };
            self.encoder.push_by_id(time_ns, id, raw);
        }
        Ok(())
    }

    pub(super) fn finish_frame(&mut self) -> Result<(), EncodeError> {
        let mut encoder = std::mem::take(&mut self.encoder);
        self.ids.clear();
        self.cells = 0;
        let next =
            Position { sequence: self.position.sequence + 1, tally: self.position.tally + encoder.pending_values() };
        if let Some(frame) = encoder.finish()? {
            self.position = next;
            self.frames.push_back(frame.stamped(Log::Readings, 0, next));
        }
        Ok(())
    }
}
