//! Turns the samples of a log, be it tegrastats's or jtop's, into the wire frames that an agent would have sent.
//!
//! This file gives each sample its time, and the [`encoder`] makes the wire frames.

mod clock;
pub(super) mod columns;
mod encoder;
pub(super) mod lines;
pub(super) mod timestamp;

use std::io;
use std::time::Duration;

use tegralens_common::text::duration;
use tegralens_protocol::{Board, EncodeError, Frame, Payload, Remark};

use crate::import::importer::FrameReader;
use clock::{Calendar, Clock, Moment, Spread};
use columns::{Columns, Row};
use encoder::FrameEncoder;
use timestamp::{SECOND_NS, Timestamp};

/// tegrastats takes no shorter interval than 1 ms.
const MAX_SAMPLES_PER_SECOND: usize = 1000;

/// The times of this many samples are evened out together. They take about half a MiB.
const EVENED_SAMPLES: usize = 512;

pub(super) const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Sample {
    pub(super) stamp: Option<Timestamp>,
    pub(super) row: Row,
}

/// What a format of logs must provide.
pub(super) trait SampleReader: Send {
    fn next_sample(&mut self) -> io::Result<Option<Sample>>;

    fn columns(&self) -> &Columns;

    /// Returns what the log says of its board, without a time.
    fn board(&self) -> Board;

    /// Returns the remarks on the whole log, each with whether samples were lost.
    fn remarks(&self) -> Vec<(String, bool)>;
}

/// Samples that share a timestamp, or one sample without any.
#[derive(Default)]
struct Group {
    moment: Option<Moment>,
    rows: Vec<Row>,
}

impl Group {
    fn is_second_before(&self, next: &Self) -> bool {
        self.moment.zip(next.moment).is_some_and(|(moment, next)| moment.is_second_before(next))
    }
}

pub(super) struct LogReader<S> {
    samples: S,
    calendar: Calendar,
    clock: Clock,
    interval: Option<Duration>,
    /// The group that samples are still joining.
    open: Group,
    /// The group before it, whose times depend on how many samples the open one gets.
    closed: Group,
    /// How many samples the second before the closed group had, if it had any.
    earlier_count: Option<usize>,
    /// The samples that have a time, which may still be evened out.
    placed: (Vec<i64>, Vec<Row>),
    has_begun: bool,
    has_wall_clock: bool,
    /// How many samples had no stamp, and how many had one.
    counts: [u64; 2],
    output: FrameEncoder,
    has_ended: bool,
}

impl<S: SampleReader> LogReader<S> {
    /// Opens a log whose `first` sample has been read.
    pub(super) fn new(samples: S, first: Sample, interval: Option<Duration>) -> io::Result<Self> {
        let interval_ns = interval.map_or(SECOND_NS, |interval| interval.as_nanos().clamp(1, 1 << 50) as i64);
        let mut importer = Self {
            samples,
            calendar: Calendar::default(),
            clock: Clock::new(interval_ns),
            interval,
            open: Group::default(),
            closed: Group::default(),
            earlier_count: None,
            placed: Default::default(),
            has_begun: false,
            has_wall_clock: false,
            counts: [0; 2],
            output: FrameEncoder::new(),
            has_ended: false,
        };
        importer.take(first).map_err(io::Error::other)?;
        Ok(importer)
    }

    fn take(&mut self, Sample { stamp, row }: Sample) -> Result<(), EncodeError> {
        self.counts[usize::from(stamp.is_some())] += 1;
        let moment = stamp.map(|stamp| self.calendar.complete(stamp));
        let shares_second = self.open.moment.zip(moment).is_some_and(|(first, next)| first.shares_second_with(next));
        if !shares_second || self.open.rows.len() == MAX_SAMPLES_PER_SECOND {
            self.close_group()?;
            self.open.moment = moment;
        }
        self.open.rows.push(row);
        Ok(())
    }

    /// Closes the open group, which lets the one before it be placed.
    fn close_group(&mut self) -> Result<(), EncodeError> {
        let (count, goes_on) = (self.closed.rows.len(), self.closed.is_second_before(&self.open));
        let earlier_count = std::mem::replace(&mut self.earlier_count, goes_on.then_some(count));
        if count > 0 {
            self.place_closed(Spread::of(count, [earlier_count, goes_on.then_some(self.open.rows.len())]))?;
        }
        std::mem::swap(&mut self.closed, &mut self.open);
        self.open.moment = None;
        Ok(())
    }

    fn place_closed(&mut self, spread: Spread) -> Result<(), EncodeError> {
        let (moment, steps) = (self.closed.moment, self.clock.steps);
        let mut times_ns = self.clock.place(moment, spread).peekable();
        let wall_ns = moment.and_then(|moment| moment.wall_ns);
        let is_first_wall_time = wall_ns.is_some() && !std::mem::replace(&mut self.has_wall_clock, true);
        let is_new_clock =
            !std::mem::replace(&mut self.has_begun, true) || self.clock.steps > steps || is_first_wall_time;
        let is_rounded = moment.is_some_and(|moment| !moment.has_fraction);
        if is_new_clock || !is_rounded {
            self.encode_placed(0)?;
        }
        if let Some(&time_ns) = times_ns.peek().filter(|_| is_new_clock) {
            let wall_clock_ns = wall_ns.map_or(0, |wall_ns| wall_ns + spread.lead_ns);
            self.output.set_wall_clock(
                self.samples.board(),
                time_ns as u64,
                wall_clock_ns,
                moment.is_some_and(|it| it.has_zone),
            )?;
        }
        self.placed.0.extend(times_ns);
        self.placed.1.append(&mut self.closed.rows);
        // The last sample stays, so that the next ones are evened out from where these end.
        if self.placed.0.len() >= EVENED_SAMPLES { self.encode_placed(1) } else { Ok(()) }
    }

    /// Encodes the samples that have a time, except for the last `kept` ones.
    fn encode_placed(&mut self, kept: usize) -> Result<(), EncodeError> {
        let (times_ns, rows) = &mut self.placed;
        clock::even_out(times_ns);
        let count = times_ns.len() - kept;
        let mut samples = times_ns.drain(..count).zip(rows.drain(..count));
        samples.try_for_each(|(time_ns, row)| self.output.push(time_ns as u64, &row, self.samples.columns()))
    }

    fn end(&mut self) -> Result<(), EncodeError> {
        self.has_ended = true;
        // Two groups are waiting.
        self.close_group()?;
        self.close_group()?;
        self.encode_placed(0)?;
        self.output.finish_frame()?;
        for (text, is_loss) in self.remarks_on_times().map(|text| (text, false)).chain(self.samples.remarks()) {
            self.output.frames.push_back(Remark { text, is_loss }.to_frame(0)?);
        }
        Ok(())
    }

    fn remarks_on_times(&self) -> impl Iterator<Item = String> + use<S> {
        // A single time, as from a `date` above the samples, says nothing of their pace.
        let times = match (self.counts, self.interval) {
            ([0, _], Some(_)) => Some("The log has times of its own, so --interval was not used.".to_owned()),
            ([0, _], None) | ([_, 0 | 1], Some(_)) => None,
            ([_, 0 | 1], None) => Some(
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
        let pauses = Some(self.calendar.doubtful_pauses).filter(|&pauses| pauses > 0).map(|pauses| {
            format!("The log's times have no date that can be read, so each long pause is taken to be under a day. Such pauses: {pauses}.")
        });
        [times, steps, pauses].into_iter().flatten()
    }
}

impl<S: SampleReader> FrameReader for LogReader<S> {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        while self.output.frames.is_empty() && !self.has_ended {
            match self.samples.next_sample()? {
                Some(sample) => self.take(sample),
                None => self.end(),
            }
            .map_err(io::Error::other)?;
        }
        Ok(self.output.frames.pop_front())
    }
}
