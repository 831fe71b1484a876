//! Puts the readings of a log on the axis of a trace, by their time of day.
//!
//! A trace has Unix times, and a log usually has its board's local time without a zone. A wrong zone would give a frame
//! the power of another hour. So this machine's zone is assumed only where the log would cover the trace in no other.

use std::collections::VecDeque;
use std::io;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use tegralens_common::text::printable;
use tegralens_protocol::{
    Begin, Board, Decoder, Frame, Kind, Log, Message, Payload, Position, ReadingsEncoder, Remark,
};

use super::importer::{FrameReader, InputError};
use crate::clock::{DAY_NS, SECOND_NS, has_no_zone, overlap};

/// A log is held as wire frames until its zone is settled. This is a month of tegrastats at 1 Hz.
const MAX_LOG_BYTES: usize = 256 << 20;

/// A longer pause between two samples is a hole, which covers no trace.
const MAX_PAUSE_NS: i64 = 60 * SECOND_NS;
const MAX_STRETCHES: usize = 1 << 16;

/// A trace's axis has room for what lies this far before it.
pub(super) const ROOM_BEFORE_NS: i64 = 366 * DAY_NS;

/// A log that has been opened, with what to call it.
pub(super) struct LogFile {
    pub(super) name: String,
    pub(super) reader: Box<dyn FrameReader>,
}

/// A log that has been read. Its times count from 1970, as if its zone were UTC.
struct ReadLog {
    name: String,
    frames: Vec<Frame>,
    board: Board,
    /// The spans in which it has samples.
    stretches_ns: Vec<RangeInclusive<i64>>,
    /// What dates a log that has only times of day.
    day_shift_ns: i64,
}

/// Passes each wire frame's message to `take`, with what turns its times into those of the log's clock.
fn decode(frames: &[Frame], mut take: impl FnMut(Message<'_>, Option<i64>) -> io::Result<()>) -> io::Result<()> {
    let (mut decoder, mut wall_offset_ns) = (Decoder::default(), None);
    for frame in frames {
        let message = decoder.decode(frame).map_err(io::Error::other)?.message;
        if let Message::Board(board) = &message {
            wall_offset_ns = (board.wall_clock_ns != 0).then(|| board.wall_clock_ns - frame.time_ns() as i64);
        }
        take(message, wall_offset_ns)?;
    }
    Ok(())
}

fn offset_ns(zone: &TimeZone, unix_ns: i64) -> i64 {
    let offset = Timestamp::from_nanosecond(unix_ns.into()).map_or(Offset::UTC, |time| zone.to_offset(time));
    i64::from(offset.seconds()) * SECOND_NS
}

fn offset_text(offset_ns: i64) -> String {
    let minutes = offset_ns / SECOND_NS / 60;
    format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60)
}

fn span_text(span_ns: &RangeInclusive<i64>) -> String {
    let format = if *span_ns.start() < 0 { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" };
    let text =
        |time_ns: i64| Timestamp::from_nanosecond(time_ns.into()).unwrap_or_default().strftime(format).to_string();
    format!("{} to {}", text(*span_ns.start()), text(*span_ns.end()))
}

impl ReadLog {
    fn read(LogFile { name, mut reader }: LogFile, trace_ns: &RangeInclusive<i64>) -> io::Result<Self> {
        let refusal = |text: &str| io::Error::other(format!("{name} {text}"));
        let (mut frames, mut bytes) = (Vec::new(), 0);
        while let Some(frame) = reader.next_frame().map_err(|error| refusal(&format!("cannot be read: {error}")))? {
            bytes += frame.as_bytes().len();
            if bytes > MAX_LOG_BYTES {
                return Err(refusal("is too long to be joined. Cut it down to the time around the trace"));
            }
            frames.push(frame);
        }
        let (mut board, mut stretches_ns) = (Board::default(), Vec::<RangeInclusive<i64>>::new());
        decode(&frames, |message, wall_offset_ns| {
            match (message, wall_offset_ns) {
                (Message::Board(newest), _) => board = newest,
                (Message::Readings(batch), Some(wall_offset_ns)) => {
                    for time_ns in batch.readings.iter().map(|reading| reading.time_ns as i64 + wall_offset_ns) {
                        let has_room = stretches_ns.len() < MAX_STRETCHES;
                        match stretches_ns.last_mut().filter(|last| (0..MAX_PAUSE_NS).contains(&(time_ns - last.end())))
                        {
                            Some(last) => *last = *last.start()..=time_ns,
                            None => stretches_ns.extend(has_room.then_some(time_ns..=time_ns)),
                        }
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        let (first, last) = stretches_ns.first().zip(stretches_ns.last()).ok_or_else(|| {
            refusal("has no times of day, so it cannot be joined. Log with times, as tegrastats does from L4T 35 on")
        })?;
        // A log without dates has its times before 1970. It is put on the trace's day, which `covers` then varies.
        let is_undated = *first.start() < 0;
        if is_undated && last.end() - first.start() >= DAY_NS {
            return Err(refusal("has no dates and lasts over a day. Cut it down to the day of the trace"));
        }
        let day_shift_ns = if is_undated { (trace_ns.end() - first.start()).div_euclid(DAY_NS) * DAY_NS } else { 0 };
        Ok(Self { name, frames, board, stretches_ns, day_shift_ns })
    }

    /// If the log covers a part of the trace when its zone has an offset, returns what turns its times into Unix times.
    fn shift_ns(&self, trace_ns: &RangeInclusive<i64>, zone_ns: i64) -> Option<i64> {
        let days = if self.day_shift_ns == 0 { 0..=0 } else { -1..=1 };
        days.map(|days| self.day_shift_ns + days * DAY_NS - zone_ns).find(|shift_ns| {
            self.stretches_ns.iter().any(|it| overlap(&(it.start() + shift_ns..=it.end() + shift_ns), trace_ns))
        })
    }

    /// Returns the offsets of the zones in which it would cover the trace.
    fn possible_zones_ns(&self, trace_ns: &RangeInclusive<i64>) -> Vec<i64> {
        let whole_hours = (-12..=14).map(|hours| hours * 60);
        let others = [-210, -150, 210, 270, 330, 345, 390, 570, 630];
        let offsets_ns = whole_hours.chain(others).map(|minutes| minutes * 60 * SECOND_NS);
        offsets_ns.filter(|&zone_ns| self.shift_ns(trace_ns, zone_ns).is_some()).collect()
    }

    /// Returns what turns its times into Unix times and the offset of its zone, or else why it does not fit.
    fn fit(&self, trace_ns: &RangeInclusive<i64>, zone: Option<&TimeZone>) -> Result<(i64, Option<i64>), String> {
        let own_zone = has_no_zone(&self.board).then(|| zone.cloned().unwrap_or_else(TimeZone::system));
        let zone_ns = own_zone.map(|zone| offset_ns(&zone, *trace_ns.start()));
        let mut others_ns = if zone_ns.is_some() { self.possible_zones_ns(trace_ns) } else { Vec::new() };
        // Times of day without a date are the same in zones that lie a day apart.
        others_ns.retain(|other_ns| zone_ns.is_some_and(|zone_ns| (other_ns - zone_ns) % DAY_NS != 0));
        let name = &self.name;
        match (self.shift_ns(trace_ns, zone_ns.unwrap_or(0)), others_ns.first()) {
            (Some(_), Some(_)) if zone.is_none() => Err(format!(
                "the times of {name} have no zone, and it covers the trace in several. Give that of the board, as \
                 `date +%:z` prints it there, such as --log-zone {}",
                offset_text(zone_ns.unwrap_or(0))
            )),
            (Some(shift_ns), _) => Ok((shift_ns, zone_ns)),
            (None, other_ns) => {
                let [first, last] = [0, self.stretches_ns.len() - 1].map(|index| &self.stretches_ns[index]);
                let advice = other_ns.map_or("Give a log of the same time".to_owned(), |&other_ns| {
                    format!("If the board's zone is {0}, add --log-zone {0}", offset_text(other_ns))
                });
                Err(format!(
                    "{name} has no samples of the trace's time. It runs from {} {}, and the trace from {} UTC. {advice}",
                    span_text(&(*first.start()..=*last.end())),
                    zone_ns.map_or("UTC".to_owned(), |zone_ns| format!("at {}", offset_text(zone_ns))),
                    span_text(trace_ns)
                ))
            }
        }
    }

    /// Returns its readings and remarks with `shift_ns` added to their times, and the first of those times.
    fn moved(&self, shift_ns: i64) -> io::Result<(Vec<Frame>, Option<u64>)> {
        let (mut frames, mut position, mut first_ns) = (Vec::new(), Position::default(), None);
        let (mut last_ns, mut misplaced) = (0, 0_u64);
        decode(&self.frames, |message, wall_offset_ns| {
            let mut encoder = ReadingsEncoder::default();
            match message {
                Message::Readings(batch) => {
                    for reading in &batch.readings {
                        let time_ns = wall_offset_ns.map(|it| (reading.time_ns as i64 + it).saturating_add(shift_ns));
                        let Some(time_ns) = time_ns.filter(|it| (last_ns..2 * ROOM_BEFORE_NS).contains(it)) else {
                            misplaced += u64::from(reading.value.is_ok());
                            continue;
                        };
                        let metric = &batch.metrics[reading.metric];
                        let raw = reading.value.as_ref().map(|value| metric.raw_from_value(*value));
                        encoder.push(time_ns as u64, metric, raw);
                        (first_ns, last_ns) = (first_ns.or(Some(time_ns as u64)), time_ns);
                    }
                }
                Message::Remark(remark) => frames.push(remark.to_frame(0).map_err(io::Error::other)?),
                _ => {}
            }
            let next = Position { sequence: position.sequence + 1, tally: position.tally + encoder.pending_values() };
            if let Some(frame) = encoder.finish().map_err(io::Error::other)? {
                position = next;
                frames.push(frame.stamped(Log::Readings, 0, next));
            }
            Ok(())
        })?;
        if misplaced > 0 {
            let text = format!(
                "Readings of the log that have no time, or one out of order or a year away, were dropped: {misplaced}."
            );
            frames.push(Remark { text, is_loss: true }.to_frame(0).map_err(io::Error::other)?);
        }
        Ok((frames, first_ns))
    }
}

/// A trace with the readings of a log. The log's wire frames come first, which a reader allows, since they are of
/// another of the agent's logs than the trace's.
pub(super) struct Joined {
    trace: Box<dyn FrameReader>,
    /// The logs, until the first wire frame is asked for.
    logs: Vec<LogFile>,
    zone: Option<TimeZone>,
    ready: VecDeque<Frame>,
}

impl Joined {
    pub(super) fn new(
        trace: Box<dyn FrameReader>,
        logs: Vec<LogFile>,
        zone: Option<TimeZone>,
    ) -> Result<Self, InputError> {
        if !trace.is_trace() {
            let text = "--log goes with a trace of Nsight Systems or PyTorch, and this file has readings of its own";
            return Err(InputError::Refused(text.to_owned()));
        }
        if let Some(other) = logs.iter().find(|log| log.reader.is_trace() || log.reader.recording_damage().is_some()) {
            return Err(InputError::Refused(format!(
                "--log takes a log of tegrastats or jtop, and {} is none",
                other.name
            )));
        }
        Ok(Self { trace, logs, zone, ready: VecDeque::new() })
    }

    /// Returns the first log that covers the trace, with how it fits.
    fn choose_log(&mut self, trace_ns: &RangeInclusive<i64>) -> io::Result<(ReadLog, (i64, Option<i64>))> {
        let mut objections = Vec::new();
        for file in std::mem::take(&mut self.logs) {
            let log = ReadLog::read(file, trace_ns)?;
            match log.fit(trace_ns, self.zone.as_ref()) {
                Ok(fit) => return Ok((log, fit)),
                Err(objection) => objections.push(objection),
            }
        }
        Err(io::Error::other(objections.join(". ")))
    }

    fn join(&mut self) -> io::Result<()> {
        // A trace begins with its board, and then marks its beginning at the same time.
        let (board_frame, begin) = (self.trace.next_frame()?, self.trace.next_frame()?);
        let is_dated = begin.is_some_and(|begin| begin.kind() == Kind::BEGIN);
        let (board_frame, trace_ns) =
            board_frame.zip(self.trace.unix_span_ns()).filter(|_| is_dated).ok_or_else(|| {
                io::Error::other("the trace has no time of day, so no log can be joined to it. Leave --log out")
            })?;
        let (log, (shift_ns, zone_ns)) = self.choose_log(&trace_ns)?;
        let axis_from_unix_ns = board_frame.time_ns() as i64 - trace_ns.start();
        let (frames, first_ns) = log.moved(shift_ns + axis_from_unix_ns)?;

        let begin_ns = first_ns.unwrap_or(u64::MAX).min(board_frame.time_ns());
        let board = Board::from_frame(&board_frame).map_err(io::Error::other)?;
        let board = Board {
            name: format!("{} and {}", board.name, log.board.name),
            wall_clock_ns: begin_ns as i64 - axis_from_unix_ns,
            power_mode: log.board.power_mode,
            ..board
        };
        let zone = zone_ns.map(|zone_ns| format!(", whose times are taken to be at {}", offset_text(zone_ns)));
        // A page may be sent on, so it has the log's name and not its folder.
        let name = std::path::Path::new(&log.name).file_name().unwrap_or_default().to_string_lossy();
        let text = format!("The readings are from {}{}.", printable(&name), zone.unwrap_or_default());
        for frame in [board.to_frame(begin_ns), Begin.to_frame(begin_ns), Remark { text, is_loss: false }.to_frame(0)] {
            self.ready.push_back(frame.map_err(io::Error::other)?);
        }
        self.ready.extend(frames);
        Ok(())
    }
}

impl FrameReader for Joined {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        if !self.logs.is_empty() {
            self.join()?;
        }
        self.ready.pop_front().map_or_else(|| self.trace.next_frame(), |frame| Ok(Some(frame)))
    }
}
