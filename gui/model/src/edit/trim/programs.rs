//! Trims what traced programs and the counter sampler have sent.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tegralens_protocol::{
    ActivityBatch, ActivityEncoder, Counters, CpuSamples, CudaMemory, Digest, EncodeError, Frame, Labels, Log,
    MemoryLevel, NameId, Operation, Payload, SegmentLabels, Source, Work,
};

use super::output::Output;
use super::segments::Segments;

/// This is far more programs than run at once. The work of further ones is kept, without their names.
const MAX_UNANNOUNCED: usize = 16_384;

/// This is as many as the decoder has open segments.
const MAX_LABELLED_SOURCES: usize = 256;

/// A program that the output has not announced yet, since nothing of it has been within the span.
#[derive(Debug)]
struct Unannounced {
    source: Source,
    time_ns: u64,
}

#[derive(Debug, Default)]
pub(super) struct Programs {
    batches: Segments<ActivityEncoder>,
    /// For each source, the labels of its open segment, and the wire frame that brought the newest.
    labels: HashMap<u32, (SegmentLabels, Frame)>,
    announced: HashSet<u32>,
    /// The programs that wait to be announced, by source.
    unannounced: BTreeMap<u32, Unannounced>,
    /// For each source, its last level of memory before the span, moved to the span's start.
    held_memory: BTreeMap<u32, CudaMemory>,
    has_held: bool,
}

impl Programs {
    /// Notes a hole, across which no level holds.
    pub(super) fn note_hole(&mut self) {
        (self.batches, self.labels, self.held_memory) = Default::default();
    }

    /// Keeps labels for the batch that follows them, which decides whether they are copied or encoded anew.
    pub(super) fn hold_labels(&mut self, frame: &Frame, labels: Labels) {
        let (mut segment, _) = self.labels.remove(&frame.source()).unwrap_or((SegmentLabels::default(), frame.clone()));
        segment.hold(frame, labels);
        if self.labels.len() < MAX_LABELLED_SOURCES {
            self.labels.insert(frame.source(), (segment, frame.clone()));
        }
    }

    pub(super) fn hold_source(&mut self, frame: &Frame, source: &Source, output: &Output) {
        let (id, time_ns) = (frame.source(), frame.time_ns());
        // A detail frame repeats what the log has said already, and later statuses may have followed.
        if frame.is_close_up() || output.contains(time_ns) {
            return;
        }
        let is_early = output.is_early(time_ns);
        if source.ended {
            self.held_memory.remove(&id);
        } else if self.unannounced.len() < MAX_UNANNOUNCED && (is_early || !self.announced.contains(&id)) {
            self.unannounced.insert(id, Unannounced { source: source.clone(), time_ns });
            self.has_held |= is_early;
        }
    }

    pub(super) fn hold_memory(&mut self, frame: &Frame, memory: &CudaMemory, output: &Output) {
        let Some(last) = memory.levels.iter().rfind(|level| output.is_early(level.time_ns)) else { return };
        // The last level of a wire frame holds until the wire frame's own time.
        let is_recent = !output.is_early(frame.time_ns()) || output.holds_at_start(frame.time_ns());
        if is_recent && self.held_memory.len() < MAX_UNANNOUNCED {
            let levels = vec![MemoryLevel { time_ns: output.clamp(0), ..*last }];
            self.held_memory.insert(frame.source(), CudaMemory { levels, failures: Vec::new(), ..memory.clone() });
            self.has_held = true;
        }
    }

    /// Announces the programs that ran at the span's start, and writes the memory that they held.
    pub(super) fn write_held(&mut self, output: &mut Output) -> Result<(), EncodeError> {
        if !std::mem::take(&mut self.has_held) {
            return Ok(());
        }
        let running = self.unannounced.iter().filter(|(_, program)| output.holds_at_start(program.time_ns));
        for id in running.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.announce(id, output)?;
        }
        for (id, memory) in std::mem::take(&mut self.held_memory) {
            self.announce(id, output)?;
            output.add(Log::Activity, id, memory.to_frame(output.clamp(0))?, 0)?;
        }
        Ok(())
    }

    fn announce(&mut self, id: u32, output: &mut Output) -> Result<(), EncodeError> {
        let Some(Unannounced { source, time_ns }) = self.unannounced.remove(&id) else { return Ok(()) };
        self.announced.insert(id);
        output.add(Log::Activity, id, source.to_frame(output.clamp(time_ns))?, 0)
    }

    pub(super) fn write_source(
        &mut self,
        frame: &Frame,
        source: Source,
        output: &mut Output,
    ) -> Result<(), EncodeError> {
        let (id, is_within) = (frame.source(), output.contains(frame.time_ns()));
        if source.ended {
            self.batches.end(id);
            self.labels.remove(&id);
            self.announced.remove(&id);
            self.unannounced.remove(&id);
        } else if is_within && self.announced.len() < MAX_UNANNOUNCED {
            self.announced.insert(id);
        } else if frame.is_close_up() && !self.announced.contains(&id) && self.unannounced.len() < MAX_UNANNOUNCED {
            self.unannounced.entry(id).or_insert(Unannounced { source, time_ns: frame.time_ns() });
        }
        if !is_within {
            return Ok(());
        }
        self.unannounced.remove(&id);
        output.copy(frame, 0)
    }

    /// Writes the executions of a batch that end within the span.
    pub(super) fn write_batch(
        &mut self,
        frame: &Frame,
        batch: &ActivityBatch<'_>,
        output: &mut Output,
    ) -> Result<(), EncodeError> {
        let within: Vec<_> = batch.spans.iter().filter(|span| output.contains(span.end_ns)).collect();
        let is_sent_within = output.contains(frame.time_ns());
        if is_sent_within || !within.is_empty() {
            self.announce(frame.source(), output)?;
        }
        let has_new_labels = self.labels.get_mut(&frame.source()).is_some_and(|(segment, _)| segment.advance(frame));
        let (labels, labels_frame) = self.labels.get(&frame.source()).map(|(labels, frame)| (labels, frame)).unzip();
        if self.batches.can_copy(frame, is_sent_within && within.len() == batch.spans.len()) {
            labels_frame.filter(|_| has_new_labels).map_or(Ok(()), |labels_frame| output.copy(labels_frame, 0))?;
            return output.copy(frame, within.len() as u64);
        }
        // A detail frame keeps its time, since that matches it with its digest.
        let time_ns = if frame.is_close_up() { frame.time_ns() } else { output.clamp(frame.time_ns()) };
        let encoder = self.batches.encoder(frame.source());
        let mut write_pushed = |encoder: &mut ActivityEncoder| {
            let operations = encoder.pending_operations();
            batch.weight.into_iter().filter(|_| operations > 0).for_each(|weight| encoder.weigh(weight));
            encoder.finish_labels(time_ns)?.map_or(Ok(()), |labels| output.replace(frame, labels, 0))?;
            encoder.finish(time_ns)?.map_or(Ok(()), |trimmed| output.replace(frame, trimmed, operations))
        };
        for span in within {
            let operation =
                renamed(batch.operations[span.operation], |name| encoder.name(&batch.names[name.0 as usize]));
            let label = labels.and_then(|labels| labels.of(span.operation));
            encoder.push_labelled(&operation, label, span.start_ns, span.end_ns, span.correlation);
            if let Work::Call { thread, .. } | Work::Range { thread, .. } = operation.work
                && let Some(name) = labels.and_then(|labels| labels.thread_names().get(&thread))
            {
                encoder.name_thread(thread, name);
            }
            if encoder.is_full() {
                write_pushed(encoder)?;
            }
        }
        write_pushed(encoder)
    }

    /// Writes the periods of a digest that end within the span.
    pub(super) fn write_digest(
        &mut self,
        frame: &Frame,
        digest: Digest,
        output: &mut Output,
    ) -> Result<(), EncodeError> {
        let is_whole = digest.periods.iter().all(|period| output.contains(period.to_ns));
        if is_whole && output.contains(frame.time_ns()) {
            self.announce(frame.source(), output)?;
            return output.copy(frame, digest.records);
        }
        let (mut trimmed, mut indexes) = (Digest::default(), vec![None; digest.operations.len()]);
        for mut period in digest.periods.into_iter().filter(|period| output.contains(period.to_ns)) {
            for sum in &mut period.sums {
                let operation = digest.operations[sum.operation as usize];
                sum.operation = *indexes[sum.operation as usize].get_or_insert_with(|| {
                    trimmed.operations.push(renamed(operation, |name| {
                        trimmed.names.push(digest.names[name.0 as usize].clone());
                        NameId(trimmed.names.len() as u32 - 1)
                    }));
                    trimmed.operations.len() as u32 - 1
                });
                trimmed.records += sum.count / u64::from(period.weight.unwrap_or(1));
            }
            trimmed.periods.push(period);
        }
        if trimmed.periods.is_empty() {
            return Ok(());
        }
        self.announce(frame.source(), output)?;
        output.replace(frame, trimmed.to_frame(output.clamp(frame.time_ns()))?, trimmed.records)
    }

    pub(super) fn write_cpu_samples(
        &mut self,
        frame: &Frame,
        mut samples: CpuSamples,
        output: &mut Output,
    ) -> Result<(), EncodeError> {
        let is_whole = [samples.earliest_ns(), frame.time_ns()].into_iter().all(|time_ns| output.contains(time_ns));
        if !is_whole {
            samples.clip(output.clamp(0), output.clamp(i64::MAX as u64));
            if samples.threads.is_empty() {
                return Ok(());
            }
        }
        self.announce(frame.source(), output)?;
        if is_whole {
            output.copy(frame, 0)
        } else {
            output.replace(frame, samples.to_frame(output.clamp(frame.time_ns()))?, 0)
        }
    }

    pub(super) fn write_memory(
        &mut self,
        frame: &Frame,
        mut memory: CudaMemory,
        output: &mut Output,
    ) -> Result<(), EncodeError> {
        memory.levels.retain(|level| output.contains(level.time_ns));
        memory.failures.retain(|failure| output.contains(failure.time_ns));
        if memory.levels.is_empty() && memory.failures.is_empty() {
            return Ok(());
        }
        self.announce(frame.source(), output)?;
        output.replace(frame, memory.to_frame(output.clamp(frame.time_ns()))?, 0)
    }
}

/// Writes the samples that start within the span.
pub(super) fn write_counters(frame: &Frame, mut counters: Counters, output: &mut Output) -> Result<(), EncodeError> {
    let (start_ns, period_ns, samples) = (counters.start_ns, counters.period_ns(), counters.samples());
    let start_of = |sample: usize| start_ns + sample as u64 * period_ns;
    let mut within = (0..samples).filter(|&sample| output.contains(start_of(sample)));
    let Some(first) = within.next() else { return Ok(()) };
    let end = within.next_back().unwrap_or(first) + 1;
    if end - first < samples {
        counters.columns.iter_mut().for_each(|column| column.raws = column.raws[first..end].to_vec());
        (counters.number, counters.start_ns, counters.end_ns) =
            (counters.number + first as u64, start_of(first), start_of(end));
    }
    output.replace(frame, counters.to_frame(output.clamp(frame.time_ns()))?, 0)
}

/// Returns the operation with the ids that its names have in another dictionary.
fn renamed(mut operation: Operation, mut new_id: impl FnMut(NameId) -> NameId) -> Operation {
    match &mut operation.work {
        Work::Kernel { name, .. } | Work::Range { name, .. } => *name = new_id(*name),
        Work::Call { name, range, .. } => (*name, *range) = (new_id(*name), range.map(new_id)),
        Work::Copy { .. } | Work::Memset { .. } | Work::Graph => {}
    }
    operation
}
