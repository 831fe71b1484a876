//! Turns a tegrastats log into the wire frames that an agent would have sent.

mod clock;
mod columns;
mod fields;
mod lines;
mod samples;
#[cfg(test)]
mod tests;
mod timestamp;

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::time::Duration;

use tegralens_common::text::duration;
use tegralens_protocol::{
    Begin, Board, EncodeError, Frame, Gap, GapCause, Log, MetricId, Payload, Position, ReadingsEncoder, Remark,
};

use crate::import::InputError;
use crate::import::importer::{FrameReader, Importer};
use clock::{Clock, MAX_DISORDER_NS};
use fields::{Row, Value};
use samples::{Sample, Samples};
use timestamp::{SECOND_NS, Timestamp};

/// A wire frame starts with the names of all metrics. This many readings outweigh those, and still fit the cache when
/// decoded.
const CELLS_PER_FRAME: usize = 8192;

/// tegrastats takes no shorter interval than 1 ms.
const MAX_SAMPLES_PER_SECOND: usize = 1000;

/// A pause of this length may be a hole if it is longer than usual. It ends the wire frame, since the store looks for
/// holes between wire frames.
const PAUSE_NS: u64 = 3 * SECOND_NS as u64;

const BUFFER_BYTES: usize = 256 << 10;

pub(super) const IMPORTER: Importer = Importer {
    // A log's first sample may follow any amount of other text, so whatever no other importer knows is searched.
    recognizes: |_| true,
    open: |bytes, interval| Ok(Box::new(LogReader::new(BufReader::with_capacity(BUFFER_BYTES, bytes), interval)?)),
};

struct LogReader<R> {
    samples: Samples<R>,
    clock: Clock,
    interval: Option<Duration>,
    /// Samples that share a stamp, and so have no time yet.
    waiting: (Option<Timestamp>, Vec<Row>),
    /// How many samples had no stamp, and how many had one.
    counts: [u64; 2],
    output: FrameEncoder,
    has_ended: bool,
}

impl<R: BufRead> LogReader<R> {
    /// Opens a log, and reads as far as its first sample.
    fn new(input: R, interval: Option<Duration>) -> Result<Self, InputError> {
        let mut samples = Samples::new(input);
        let Some(first) = samples.next()? else {
            return Err(if samples.skipped.cut_samples > 0 { InputError::OnlyCutSamples } else { InputError::Neither });
        };
        let interval_ns = interval.map_or(SECOND_NS, |interval| interval.as_nanos().clamp(1, 1 << 50) as i64);
        let (waiting, counts, has_ended) = Default::default();
        let mut importer = Self {
            samples,
            clock: Clock::new(interval_ns),
            interval,
            waiting,
            counts,
            output: FrameEncoder::new(),
            has_ended,
        };
        importer.take(first).map_err(io::Error::other)?;
        Ok(importer)
    }

    fn take(&mut self, Sample { stamp, row }: Sample) -> Result<(), EncodeError> {
        self.counts[usize::from(stamp.is_some())] += 1;
        let shares_second = self.waiting.0.zip(stamp).is_some_and(|(first, next)| {
            !first.has_fraction && !next.has_fraction && (0..=MAX_DISORDER_NS).contains(&(first.time_ns - next.time_ns))
        });
        if !shares_second || self.waiting.1.len() == MAX_SAMPLES_PER_SECOND {
            self.place_waiting()?;
            self.waiting.0 = stamp;
        }
        self.waiting.1.push(row);
        Ok(())
    }

    fn place_waiting(&mut self) -> Result<(), EncodeError> {
        let ((stamp, rows), steps) = (&mut self.waiting, self.clock.steps);
        if rows.is_empty() {
            return Ok(());
        }
        let mut times_ns = self.clock.place(*stamp, rows.len()).peekable();
        if let Some(&time_ns) = times_ns.peek().filter(|_| self.output.last_ns.is_none() || self.clock.steps > steps) {
            self.output.set_wall_clock(time_ns, stamp.filter(|it| it.has_date).map_or(0, |it| it.time_ns))?;
        }
        times_ns
            .zip(rows.drain(..))
            .try_for_each(|(time_ns, row)| self.output.push(time_ns, &row, &self.samples.columns))
    }

    fn end(&mut self) -> Result<(), EncodeError> {
        self.has_ended = true;
        self.place_waiting()?;
        self.output.finish_frame()?;
        let times = match (self.counts, self.interval) {
            ([0, _], None) | ([_, 0], Some(_)) => None,
            ([0, _], Some(_)) => Some("The log has times of its own, so --interval was not used.".to_owned()),
            ([_, 0], None) => Some(
                "The log has no times, so its samples are taken to be 1 s apart. --interval gives another pace."
                    .to_owned(),
            ),
            ([bare, _], interval) => {
                let interval = duration(interval.map_or(1e9, |it| it.as_nanos() as f64));
                Some(format!("Samples without a time are put {interval} after the one before: {bare}."))
            }
        };
        let steps = Some(self.clock.steps).filter(|&steps| steps > 0).map(|steps| {
            format!("Where the log's clock went back, or over a year ahead, the next sample is put 1 s later. Such places: {steps}.")
        });
        for (text, is_loss) in
            times.into_iter().chain(steps).map(|text| (text, false)).chain(self.samples.skipped.remarks())
        {
            self.output.frames.push_back(Remark { text, is_loss }.to_frame(0)?);
        }
        Ok(())
    }
}

impl<R: BufRead + Send> FrameReader for LogReader<R> {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        while self.output.frames.is_empty() && !self.has_ended {
            match self.samples.next()? {
                Some(sample) => self.take(sample),
                None => self.end(),
            }
            .map_err(io::Error::other)?;
        }
        Ok(self.output.frames.pop_front())
    }
}

/// Encodes the samples. Each wire frame is a segment of its own.
struct FrameEncoder {
    frames: VecDeque<Frame>,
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
    fn new() -> Self {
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

    fn set_wall_clock(&mut self, time_ns: u64, wall_clock_ns: i64) -> Result<(), EncodeError> {
        self.finish_frame()?;
        self.frames.push_back(
            Board { name: "tegrastats log".to_owned(), wall_clock_ns, ..Board::default() }.to_frame(time_ns)?,
        );
        self.frames.extend(self.last_ns.is_none().then(|| Begin.to_frame(time_ns)).transpose()?);
        Ok(())
    }

    fn push(&mut self, time_ns: u64, row: &Row, columns: &columns::Columns) -> Result<(), EncodeError> {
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

    fn finish_frame(&mut self) -> Result<(), EncodeError> {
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
