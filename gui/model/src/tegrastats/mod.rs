//! Turns a tegrastats log into the frames that an agent would have sent.

mod clock;
mod columns;
mod fields;
mod lines;
mod samples;
mod stamp;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::{self, BufRead};
use std::time::Duration;

use tegralens_protocol::text::duration;
use tegralens_protocol::{
    Begin, Board, EncodeError, Frame, Gap, GapCause, Log, MetricId, Payload, Position, ReadingsEncoder, Remark,
};

use self::clock::{Clock, MAX_DISORDER_NS};
use self::fields::{Row, Value};
use self::samples::{Sample, Samples};
use self::stamp::{SECOND_NS, Stamp};
use crate::input::InputError;

/// A frame starts with the names of all metrics, which so many readings outweigh. Decoded, they still fit the cache.
const CELLS_PER_FRAME: usize = 8192;

/// tegrastats takes no shorter interval than 1 ms.
const MAX_SAMPLES_PER_SECOND: usize = 1000;

/// Such a pause, if it is longer than usual, may be a hole. The store looks for those between frames.
const PAUSE_NS: u64 = 3 * SECOND_NS as u64;

pub(crate) struct Importer<R> {
    samples: Samples<R>,
    clock: Clock,
    interval: Option<Duration>,
    /// Samples that share a stamp, and so have no time yet.
    waiting: (Option<Stamp>, Vec<Row>),
    /// How many samples had no stamp, and how many had one.
    counts: [u64; 2],
    output: Output,
    has_ended: bool,
}

impl<R: BufRead> Importer<R> {
    /// Reads as far as the first sample.
    pub(crate) fn new(input: R, interval: Option<Duration>) -> Result<Self, InputError> {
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
            output: Output::new(),
            has_ended,
        };
        importer.take(first).map_err(io::Error::other)?;
        Ok(importer)
    }

    pub(crate) fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        while self.output.frames.is_empty() && !self.has_ended {
            match self.samples.next()? {
                Some(sample) => self.take(sample),
                None => self.end(),
            }
            .map_err(io::Error::other)?;
        }
        Ok(self.output.frames.pop_front())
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

/// Each frame is a segment of its own.
struct Output {
    frames: VecDeque<Frame>,
    encoder: ReadingsEncoder,
    ids: Vec<MetricId>,
    cells: usize,
    position: Position,
    last_ns: Option<u64>,
    last_pause_ns: u64,
    /// For what is absent, off and constant.
    gaps: [Gap; 3],
}

impl Output {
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
