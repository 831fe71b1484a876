//! Joins the files of a black box into one recording of a span. The frames stay as they are.

use std::io;
use std::ops::RangeInclusive;

use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Begin, Board, EncodeError, Frame, LEAD_IN_NS, Payload, Remark};

const MILLISECOND_NS: u64 = 1_000_000;

/// Give it the files that have a part in the span, the oldest first.
#[derive(Debug)]
pub struct Splicer {
    /// On the black box's clock.
    span_ms: RangeInclusive<u64>,
    has_begun: bool,
    /// The run, and by log the last sequence number that was passed on. Each file repeats the end of the one before.
    reached: Option<(u64, [u64; 2])>,
    /// Frames must follow each other without a hole, so each log is cut once.
    has_ended: [bool; 2],
    damaged_bytes: u64,
    missing_bytes: u64,
}

impl Splicer {
    /// For a span on the black box's clock.
    pub fn new(span_ms: RangeInclusive<u64>) -> Self {
        Self { span_ms, has_begun: false, reached: None, has_ended: [false; 2], damaged_bytes: 0, missing_bytes: 0 }
    }

    /// `bytes` are what could be had of a file that begins at `box_ms`, and was listed with `listed_bytes`.
    pub fn splice(
        &mut self,
        box_ms: u64,
        bytes: &[u8],
        listed_bytes: u64,
        mut write: impl FnMut(&Frame) -> io::Result<()>,
    ) -> io::Result<()> {
        self.missing_bytes = self.missing_bytes.saturating_add(listed_bytes.saturating_sub(bytes.len() as u64));
        let Ok(mut reader) = Reader::new(bytes) else {
            self.damaged_bytes += bytes.len() as u64;
            return Ok(());
        };
        // Its first frame is a board's, of the moment that it begins at. After damage the next such frame must do.
        let mut frames = std::iter::from_fn(|| reader.next_frame().ok()?);
        if let Some((board, first)) = frames.find_map(|frame| Some((Board::from_frame(&frame).ok()?, frame))) {
            let on_board_ns = |span_ms: u64| {
                first.time_ns().saturating_add(span_ms.saturating_sub(box_ms).saturating_mul(MILLISECOND_NS))
            };
            let (from_ns, to_ns) = (on_board_ns(*self.span_ms.start()), on_board_ns(*self.span_ms.end()));
            let mut opening = self.opening(&board, &first, from_ns).map_err(io::Error::other)?;
            let mut is_within = [self.has_begun; 2];
            for frame in frames {
                let (log, Some(position)) = (frame.log() as usize, frame.position()) else { continue };
                is_within[log] |= frame.time_ns() + LEAD_IN_NS >= from_ns;
                self.has_ended[log] |= frame.time_ns() > to_ns;
                let (_, reached) = self
                    .reached
                    .insert(self.reached.filter(|it| it.0 == board.run_id).unwrap_or((board.run_id, [0; 2])));
                if is_within[log] && !self.has_ended[log] && position.sequence > reached[log] {
                    reached[log] = position.sequence;
                    self.has_begun = true;
                    opening.drain(..).chain([frame]).try_for_each(|frame| write(&frame))?;
                }
            }
        }
        self.damaged_bytes += reader.damage().skipped_bytes;
        Ok(())
    }

    fn opening(&self, board: &Board, first: &Frame, from_ns: u64) -> Result<Vec<Frame>, EncodeError> {
        if self.has_begun {
            return Ok(vec![first.clone()]);
        }
        let wall_clock_ns = board.wall_clock_ns.saturating_add_unsigned(from_ns - first.time_ns());
        Ok(vec![Board { wall_clock_ns, ..board.clone() }.to_frame(from_ns)?, Begin.to_frame(from_ns)?])
    }

    /// For the end of the recording.
    pub fn remarks(&self, has_broken_off: bool) -> Result<Vec<Frame>, EncodeError> {
        let Self { damaged_bytes, missing_bytes, .. } = self;
        let losses = [
            (has_broken_off, "The transfer from the black box broke off, so the end is missing.".to_owned()),
            (
                !has_broken_off && *missing_bytes > 0,
                format!("{missing_bytes} bytes left the black box before they were fetched."),
            ),
            (
                !has_broken_off && *damaged_bytes > 0,
                format!("{damaged_bytes} bytes of the black box are damaged, as by a power cut or a full disk."),
            ),
        ];
        losses
            .into_iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, text)| Remark { text, is_loss: true }.to_frame(0))
            .collect()
    }
}
