//! Turns another profiler's trace into the wire frames that an agent would have sent.
//!
//! Such files list their events by kind, and not by time. So an importer first collects all of a [`Trace`], whose events
//! are then [sorted](sorter), [labelled](labeller) with their layers, and [encoded](encoder).

mod encoder;
pub(super) mod gpus;
mod labeller;
mod sorter;
mod trace;

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_common::text::grouped;
use tegralens_protocol::{Begin, Board, EncodeError, Frame, Payload};

use super::importer::FrameReader;
use super::joined::ROOM_BEFORE_NS;
use super::progress::Progress;
use crate::clock::{self, DAY_NS};
use encoder::TraceEncoder;
use labeller::{Execution, Labeller};
use sorter::{Event, Sorted};
use trace::{CLOCK_ERROR_NS, Process, Subject};

pub(super) use sorter::temporary_file_error;
pub(super) use trace::{Description, RangeKind, Thread, Trace};

/// An event that lies further from the others has a time that its profiler never set.
const MAX_DISTANCE_NS: u64 = 100 * DAY_NS as u64;

/// With more executions under way than this, the next one to end is sent early.
const MAX_UNDER_WAY: usize = 1 << 16;

/// Collecting takes about this much of the time.
const COLLECTED_PERCENT: u8 = 70;

type Collect = Box<dyn FnOnce() -> io::Result<Trace> + Send>;

/// A trace that is collected when its first wire frame is asked for.
pub(super) struct TraceReader {
    collect: Option<Collect>,
    conversion: Option<Conversion>,
    progress: Arc<Progress>,
}

impl TraceReader {
    pub(super) fn new(progress: Arc<Progress>, collect: impl FnOnce() -> io::Result<Trace> + Send + 'static) -> Self {
        progress.begin_stage(0..COLLECTED_PERCENT);
        Self { collect: Some(Box::new(collect)), conversion: None, progress }
    }
}

impl FrameReader for TraceReader {
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        if let Some(collect) = self.collect.take() {
            self.conversion = Some(Conversion::new(collect()?)?);
            self.progress.begin_stage(COLLECTED_PERCENT..100);
        }
        let Some(conversion) = &mut self.conversion else { return Ok(None) };
        while conversion.encoder.frames.is_empty() && !conversion.has_ended {
            conversion.step()?;
        }
        self.progress.set(conversion.taken_events, conversion.about.events);
        self.progress.check()?;
        Ok(conversion.encoder.frames.pop_front())
    }

    fn is_trace(&self) -> bool {
        true
    }

    fn unix_span_ns(&self) -> Option<RangeInclusive<i64>> {
        let conversion = self.conversion.as_ref()?;
        let (first_ns, last_ns) = (conversion.first_ns?, conversion.last_ns);
        Some(conversion.unix_ns(first_ns)?..=conversion.unix_ns(last_ns)?)
    }
}

struct Conversion {
    about: Description,
    events: Sorted,
    taken_events: u64,
    /// A time that lies within the trace.
    middle_ns: i64,
    /// The trace's time of its beginning, once that has been sent, and of its last start.
    first_ns: Option<i64>,
    last_ns: i64,
    labeller: Labeller,
    /// The executions that have begun, by their end and the number of their event. A probe sends each when it has ended.
    under_way: BTreeMap<(i64, u64), Execution>,
    encoder: TraceEncoder,
    has_ended: bool,
}

impl Conversion {
    fn new(Trace { mut about, sorter, .. }: Trace) -> io::Result<Self> {
        about.sampled_starts_ns.sort_unstable();
        let middle_ns = about.sampled_starts_ns.get(about.sampled_starts_ns.len() / 2).copied().unwrap_or(0);
        if about.processes.is_empty() {
            about.processes.push(Process::default());
        }
        let mut labeller = Labeller::default();
        labeller.main_process =
            (0..about.processes.len()).rev().max_by_key(|&it| about.processes[it].calls).unwrap_or(0);
        let events = sorter.finish()?;
        let last_ns = about.last_start_ns.filter(|it| it.abs_diff(middle_ns) <= MAX_DISTANCE_NS).unwrap_or(middle_ns);
        let (taken_events, first_ns, under_way, encoder, has_ended) = Default::default();
        Ok(Self { about, events, taken_events, middle_ns, first_ns, last_ns, labeller, under_way, encoder, has_ended })
    }

    fn unix_ns(&self, time_ns: i64) -> Option<i64> {
        let unix_ns = time_ns.checked_add(self.about.unix_offset_ns?)?;
        (clock::is_set(unix_ns) && unix_ns < i64::MAX / 2).then_some(unix_ns)
    }

    fn step(&mut self) -> io::Result<()> {
        match self.events.next()? {
            Some(event) => self.take(event),
            None => self.end(),
        }
        .map_err(io::Error::other)
    }

    fn take(&mut self, Event { order_ns, value, correlation, subject }: Event) -> Result<(), EncodeError> {
        self.taken_events += 1;
        let (lag_ns, duration_ns) = match self.about.subjects[subject as usize] {
            Subject::Work { .. } => (CLOCK_ERROR_NS, value),
            Subject::Range { kind: RangeKind::Unended, .. } => (0, MAX_DISTANCE_NS as i64),
            Subject::Call { .. } | Subject::Range { .. } => (0, value),
            Subject::Reading(_) => (0, 0),
        };
        if order_ns.abs_diff(self.middle_ns) > MAX_DISTANCE_NS || duration_ns as u64 > MAX_DISTANCE_NS {
            self.about.lost_events += 1;
            return Ok(());
        }
        // Work that comes later in the order may have begun earlier than this event.
        let first_ns = match self.first_ns {
            Some(first_ns) => first_ns,
            None => self.begin(order_ns.saturating_sub(CLOCK_ERROR_NS))?,
        };
        let now_ns = order_ns - first_ns + ROOM_BEFORE_NS;
        self.send_ended_before(now_ns - CLOCK_ERROR_NS)?;
        let start_ns = now_ns - lag_ns;
        if let Subject::Reading(metric) = self.about.subjects[subject as usize] {
            return self.encoder.add_reading(&self.about, &self.about.metrics[metric], start_ns as u64, value);
        }
        if let Some(execution) =
            self.labeller.take(&self.about, subject, [start_ns, start_ns + duration_ns], correlation)
        {
            self.under_way.insert((execution.end_ns, self.taken_events), execution);
        }
        Ok(())
    }

    fn begin(&mut self, first_ns: i64) -> Result<i64, EncodeError> {
        let board = Board {
            name: self.about.title.to_owned(),
            model: self.about.gpu_name.clone(),
            wall_clock_ns: self.unix_ns(first_ns).unwrap_or(0),
            ..Board::default()
        };
        if board.wall_clock_ns == 0 {
            self.about.remark("The trace has no time of day, so its times count from its start.");
        }
        self.encoder.frames.extend([board.to_frame(ROOM_BEFORE_NS as u64)?, Begin.to_frame(ROOM_BEFORE_NS as u64)?]);
        Ok(*self.first_ns.insert(first_ns))
    }

    fn send_ended_before(&mut self, time_ns: i64) -> Result<(), EncodeError> {
        let is_crowded = |under_way: &BTreeMap<_, _>| under_way.len() > MAX_UNDER_WAY;
        while is_crowded(&self.under_way) || self.under_way.first_key_value().is_some_and(|(key, _)| key.0 < time_ns) {
            if let Some((_, execution)) = self.under_way.pop_first() {
                self.encoder.add(&self.about, &execution)?;
            }
        }
        Ok(())
    }

    fn end(&mut self) -> Result<(), EncodeError> {
        self.has_ended = true;
        self.send_ended_before(i64::MAX)?;
        self.encoder.finish(&self.about)?;
        self.labeller.add_remarks(&mut self.about);
        if self.about.lost_events > 0 {
            let count = grouped(self.about.lost_events);
            self.about.note_loss(format!(
                "Events that are damaged, have impossible times or lie beyond the limits were dropped: {count}."
            ));
        }
        for remark in &self.about.remarks {
            self.encoder.frames.push_back(remark.to_frame(0)?);
        }
        Ok(())
    }
}
