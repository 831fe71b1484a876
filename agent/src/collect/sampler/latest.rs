//! The latest values of each sensor, and what follows from them together.

use std::collections::VecDeque;
use std::sync::Arc;

use tegralens_protocol::{Board, Event, Gap, GapCause, Metric, event};

use super::process_tracker::ProcessTracker;
use super::recent_gpu_time::RecentGpuTime;
use crate::collect::sensors::base::sample::{Outcome, Sample};

const MAX_EVENTS: usize = 64;

/// A metric whose source has gone is reported as such for this many samples, and then forgotten.
const MAX_ABSENCES: u32 = 600;

/// A metric's id, and the number of the segment in which that holds. Looking the metric up by its name for each reading
/// would cost more than encoding the reading.
#[derive(Default)]
pub(super) struct CachedId(pub(super) Option<(u64, tegralens_protocol::MetricId)>);

struct MetricState {
    metric: Arc<Metric>,
    id: CachedId,
    outcome: Outcome,
    absences: u32,
    sum: i64,
}

#[derive(Default)]
pub(crate) struct LatestValues {
    /// The metrics of each sensor.
    readings: Vec<Vec<MetricState>>,
    pub(crate) board: Board,
    /// How far the wall clock is ahead of the monotonic one, where both are simulated.
    pub(crate) simulated_wall_offset_ns: Option<i64>,
    pub(crate) processes: ProcessTracker,
    pub(crate) gpu_time: RecentGpuTime,
    /// Recent events with their times, the oldest first. Starts and exits are left out.
    pub(crate) events: VecDeque<(u64, Event)>,
    /// The last power mode that was known, which outlasts a moment without any.
    power_mode: Option<String>,
}

/// What a sample changed, besides readings.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) events: Vec<Event>,
    /// The events from while no agent ran, with their times.
    pub(super) missed_events: Vec<(u64, Event)>,
    pub(super) next_kernel_line: Option<u64>,
    pub(super) has_table: bool,
    pub(super) has_gpu_time: bool,
    pub(super) has_other_board: bool,
}

impl LatestValues {
    pub(crate) fn readings(&self) -> impl Iterator<Item = (&Metric, &Result<i64, Gap>)> {
        self.readings_with_sums().map(|(metric, raw, _)| (metric, raw))
    }

    /// Each reading with the sum of all so far, which makes a total of a metric that counts since its last reading.
    pub(crate) fn readings_with_sums(&self) -> impl Iterator<Item = (&Metric, &Result<i64, Gap>, i64)> {
        self.readings.iter().flatten().filter_map(|known| Some((&*known.metric, known.outcome.as_ref()?, known.sum)))
    }

    /// Keeps events for `status`. Any program can report failed allocations, so a flood of those pushes out only others
    /// of its kind.
    pub(crate) fn remember(&mut self, events: impl IntoIterator<Item = (u64, Event)>) {
        let is_from_program = |(_, event): &(u64, Event)| event.kind == event::ALLOCATION_FAILED;
        for timed in events {
            self.events.insert(self.events.partition_point(|(time_ns, _)| *time_ns <= timed.0), timed);
            if self.events.len() > MAX_EVENTS {
                let is_flooded = self.events.iter().filter(|it| is_from_program(it)).count() > MAX_EVENTS / 4;
                self.events.remove(self.events.iter().position(|it| !is_flooded || is_from_program(it)).unwrap_or(0));
            }
        }
    }

    /// Takes a sensor's sample, or the gap of all its metrics, and passes each new reading to `emit`.
    pub(super) fn take(
        &mut self,
        sensor: usize,
        time_ns: u64,
        answer: Result<Sample, Gap>,
        changes: &mut Changes,
        emit: impl FnMut(&Metric, &mut CachedId, &Result<i64, Gap>),
    ) {
        let (sample, failure) = match answer {
            Ok(sample) if sample.is_skipped => return,
            Ok(sample) => (sample, None),
            Err(gap) => (Sample::default(), Some(gap)),
        };
        self.readings.resize_with(self.readings.len().max(sensor + 1), Vec::new);
        update(&mut self.readings[sensor], sample.readings, failure, emit);

        let mut events = sample.events;
        events.iter_mut().for_each(|event| self.processes.complete(event));
        if let Some(board) = sample.board.filter(|board| *board != self.board) {
            if let Some(mode) = &board.power_mode
                && let Some(earlier) = self.power_mode.replace(mode.clone()).filter(|earlier| earlier != mode)
            {
                events.push(Event::new(event::POWER_MODE, &format!("from {earlier} to {mode}")));
            }
            (self.board, changes.has_other_board) = (board, true);
        }
        let earlier = sample.past_events.iter().chain(&sample.missed_events).cloned();
        self.remember(earlier.chain(events.iter().map(|event| (time_ns, event.clone()))));
        changes.events.extend(events);
        changes.missed_events.extend(sample.missed_events);
        changes.next_kernel_line = changes.next_kernel_line.max(sample.next_kernel_line);

        if let Some(time) = sample.gpu_time {
            self.gpu_time.add(time);
            changes.has_gpu_time = true;
        }
        if let Some(scanned) = sample.processes {
            changes.events.extend(self.processes.update(time_ns, scanned));
            changes.has_table = true;
        }
    }
}

fn update(
    known: &mut Vec<MetricState>,
    readings: Vec<(Arc<Metric>, Outcome)>,
    failure: Option<Gap>,
    mut emit: impl FnMut(&Metric, &mut CachedId, &Result<i64, Gap>),
) {
    // The sample's metrics are moved to the front in its order, which they usually have already.
    let mut listed = 0;
    for (metric, outcome) in readings {
        let position = known[listed..].iter().position(|known| known.metric == metric).map(|offset| listed + offset);
        let position = position.unwrap_or_else(|| {
            known.push(MetricState { metric, id: CachedId::default(), outcome: None, absences: 0, sum: 0 });
            known.len() - 1
        });
        known.swap(listed, position);
        let present = &mut known[listed];
        present.absences = 0;
        if let Some(outcome) = outcome {
            emit(&present.metric, &mut present.id, &outcome);
            present.sum = present.sum.saturating_add(*outcome.as_ref().unwrap_or(&0));
            present.outcome = Some(outcome);
        }
        listed += 1;
    }
    for absent in &mut known[listed..] {
        absent.absences += u32::from(failure.is_none());
        let gap = failure.clone().unwrap_or_else(|| Gap::new(GapCause::NotOnBoard, "its source is no longer there"));
        emit(&absent.metric, &mut absent.id, absent.outcome.insert(Err(gap)));
    }
    known.retain(|known| known.absences < MAX_ABSENCES);
}
