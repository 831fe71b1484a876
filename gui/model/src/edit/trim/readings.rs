//! Trims the readings and the process tables.

use std::collections::BTreeMap;

use tegralens_protocol::{
    EncodeError, Frame, Gap, Log, Metric, ProcessTable, ProcessesEncoder, Reading, ReadingsBatch, ReadingsEncoder,
};

use super::output::Output;
use super::segments::Segments;

/// A segment can define this many metrics.
const MAX_HELD: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Readings {
    batches: Segments<ReadingsEncoder>,
    tables: Segments<ProcessesEncoder>,
    /// For each metric, its last value or gap before the span.
    held_values: BTreeMap<String, (Metric, Result<f64, Gap>)>,
    held_table: Option<ProcessTable>,
    has_written_held: bool,
}

fn push(encoder: &mut ReadingsEncoder, time_ns: u64, metric: &Metric, value: &Result<f64, Gap>) {
    encoder.push(time_ns, metric, value.as_ref().map(|value| metric.raw_from_value(*value)));
}

fn write_pushed(encoder: &mut ReadingsEncoder, source: u32, output: &mut Output) -> Result<(), EncodeError> {
    let values = encoder.pending_values();
    encoder.finish()?.map_or(Ok(()), |frame| output.add(Log::Readings, source, frame, values))
}

impl Readings {
    /// Notes a hole, across which no value holds.
    pub(super) fn note_hole(&mut self) {
        *self = Self { has_written_held: self.has_written_held, ..Self::default() };
    }

    /// Remembers what holds at the span's start. A gap does in any recording. A value does only in an excerpt, which
    /// may be too short to have another.
    pub(super) fn hold_batch(&mut self, batch: &ReadingsBatch<'_>, output: &Output) {
        for Reading { metric, time_ns, value } in batch.readings.iter().filter(|_| !self.has_written_held) {
            let metric = &batch.metrics[*metric];
            if output.holds_at_start(*time_ns) && (value.is_err() || output.is_excerpt) {
                if self.held_values.len() < MAX_HELD {
                    self.held_values.insert(metric.name.clone(), (metric.clone(), value.clone()));
                }
            } else if *time_ns <= output.clamp(0) && !self.held_values.is_empty() {
                self.held_values.remove(&metric.name);
            }
        }
    }

    pub(super) fn hold_table(&mut self, frame: &Frame, table: &ProcessTable, output: &Output) {
        if frame.time_ns() <= output.clamp(0) && output.is_excerpt && !self.has_written_held {
            self.held_table = output.holds_at_start(frame.time_ns()).then(|| table.clone());
        }
    }

    /// Writes the values that were remembered, with the time of the span's start.
    pub(super) fn write_held(&mut self, output: &mut Output) -> Result<(), EncodeError> {
        self.has_written_held = true;
        let start_ns = output.clamp(0);
        if !self.held_values.is_empty() {
            let encoder = self.batches.encoder(0);
            std::mem::take(&mut self.held_values)
                .values()
                .for_each(|(metric, value)| push(encoder, start_ns, metric, value));
            write_pushed(encoder, 0, output)?;
        }
        let Some(table) = self.held_table.take() else { return Ok(()) };
        output.add(Log::Readings, 0, self.tables.encoder(0).encode(start_ns, &table)?, 0)
    }

    pub(super) fn write_batch(
        &mut self,
        frame: &Frame,
        batch: &ReadingsBatch<'_>,
        output: &mut Output,
    ) -> Result<(), EncodeError> {
        let is_within = output.contains(frame.time_ns()) && batch.readings.iter().all(|it| output.contains(it.time_ns));
        if self.batches.can_copy(frame, is_within) {
            return output.copy(frame, batch.readings.iter().filter(|it| it.value.is_ok()).count() as u64);
        }
        let encoder = self.batches.encoder(frame.source());
        for reading in batch.readings.iter().filter(|it| output.contains(it.time_ns)) {
            push(encoder, reading.time_ns, &batch.metrics[reading.metric], &reading.value);
        }
        write_pushed(encoder, frame.source(), output)
    }

    pub(super) fn write_table(
        &mut self,
        frame: &Frame,
        table: &ProcessTable,
        output: &mut Output,
    ) -> Result<(), EncodeError> {
        let is_within = output.contains(frame.time_ns());
        if self.tables.can_copy(frame, is_within) {
            output.copy(frame, 0)
        } else if is_within {
            output.replace(frame, self.tables.encoder(frame.source()).encode(frame.time_ns(), table)?, 0)
        } else {
            Ok(())
        }
    }
}
