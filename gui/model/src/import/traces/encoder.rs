//! Encodes a trace's executions and readings as the wire frames of one probe for each process.

use std::collections::VecDeque;

use tegralens_protocol::{
    ActivityEncoder, EncodeError, Frame, Log, Metric, NameId, Operation, Payload, Position, ProbeStatus,
    ReadingsEncoder, Source, TraceMode, Tracing, Work,
};

use super::labeller::Execution;
use super::trace::Description;

/// A reader expects the wire frames of a program about as often as a probe sends them.
const BATCH_NS: u64 = 200_000_000;
const READINGS_PER_FRAME: u64 = 8192;

/// The source of the readings. Those of the processes follow.
const READINGS_SOURCE: u32 = 1;

#[derive(Default)]
struct ProcessEncoder {
    encoder: ActivityEncoder,
    /// The end of its last execution.
    last_ns: Option<u64>,
}

#[derive(Default)]
pub(super) struct TraceEncoder {
    pub(super) frames: VecDeque<Frame>,
    processes: Vec<ProcessEncoder>,
    readings: ReadingsEncoder,
    position: Position,
    /// The time of the newest execution or reading, and when the oldest one that waits must be sent.
    now_ns: u64,
    due_ns: Option<u64>,
}

fn source(about: &Description, process: usize, ended: bool) -> Source {
    let (pid, has_calls) = (about.processes[process].pid, about.processes[process].calls > 0);
    let status = ProbeStatus {
        program: about.process_names.get(&pid).map_or("(unnamed)", String::as_str).to_owned(),
        tracing: Tracing { mode: if has_calls { TraceMode::Full } else { TraceMode::Kernels }, nvtx: !has_calls },
        devices: about.devices.clone(),
        ..ProbeStatus::default()
    };
    Source { pid, status: status.bounded(), ended }
}

impl TraceEncoder {
    fn send(&mut self, frame: Frame, source: u32, items: u64) {
        self.position = Position { sequence: self.position.sequence + 1, tally: self.position.tally + items };
        self.frames.push_back(frame.stamped(Log::Activity, source, self.position));
    }

    fn advance_to(&mut self, about: &Description, time_ns: u64) -> Result<(), EncodeError> {
        if self.due_ns.is_some_and(|due_ns| time_ns > due_ns) {
            self.send_all(about)?;
        }
        self.now_ns = self.now_ns.max(time_ns);
        self.due_ns.get_or_insert(self.now_ns + BATCH_NS);
        Ok(())
    }

    /// Takes executions in the order of their ends.
    pub(super) fn add(&mut self, about: &Description, execution: &Execution) -> Result<(), EncodeError> {
        let Execution { process, operation, ref label, start_ns, end_ns, correlation } = *execution;
        self.advance_to(about, end_ns as u64)?;
        self.processes.resize_with(about.processes.len(), ProcessEncoder::default);
        let ProcessEncoder { encoder, last_ns } = &mut self.processes[process];
        *last_ns = Some(self.now_ns);

        let mut own_id = |name: NameId| encoder.name(about.name(name));
        let work = match operation.work {
            Work::Kernel { name, launch } => Work::Kernel { name: own_id(name), launch },
            Work::Call { name, thread, range } => Work::Call { name: own_id(name), thread, range: range.map(own_id) },
            Work::Range { name, thread, depth } => Work::Range { name: own_id(name), thread, depth },
            work @ (Work::Copy { .. } | Work::Memset { .. } | Work::Graph) => work,
        };
        if let Work::Call { thread, .. } | Work::Range { thread, .. } = work
            && let Some(name) = about.thread_names.get(&(about.processes[process].pid, thread))
        {
            encoder.name_thread(thread, name);
        }
        let operation = Operation { work, ..operation };
        encoder.push_labelled(&operation, label.as_ref(), start_ns as u64, end_ns as u64, correlation);
        if encoder.is_full() { self.send_activity(about, process) } else { Ok(()) }
    }

    pub(super) fn add_reading(
        &mut self,
        about: &Description,
        metric: &Metric,
        time_ns: u64,
        raw: i64,
    ) -> Result<(), EncodeError> {
        self.advance_to(about, time_ns)?;
        self.readings.push(time_ns, metric, Ok(raw));
        if self.readings.pending_values() >= READINGS_PER_FRAME { self.send_readings() } else { Ok(()) }
    }

    fn send_readings(&mut self) -> Result<(), EncodeError> {
        let values = self.readings.pending_values();
        if let Some(frame) = self.readings.finish()? {
            self.send(frame, READINGS_SOURCE, values);
        }
        Ok(())
    }

    fn send_activity(&mut self, about: &Description, process: usize) -> Result<(), EncodeError> {
        let (encoder, now_ns) = (&mut self.processes[process].encoder, self.now_ns);
        let (id, operations) = (READINGS_SOURCE + 1 + process as u32, encoder.pending_operations());
        let labels = encoder.finish_labels(now_ns)?;
        let Some(activity) = encoder.finish(now_ns)? else { return Ok(()) };
        if activity.starts_segment() {
            self.send(source(about, process, false).to_frame(now_ns)?, id, 0);
        }
        labels.into_iter().for_each(|labels| self.send(labels, id, 0));
        self.send(activity, id, operations);
        Ok(())
    }

    fn send_all(&mut self, about: &Description) -> Result<(), EncodeError> {
        self.due_ns = None;
        self.send_readings()?;
        (0..self.processes.len()).try_for_each(|process| self.send_activity(about, process))
    }

    /// Ends each program with its last execution. A trace does not tell what it did after that.
    pub(super) fn finish(&mut self, about: &Description) -> Result<(), EncodeError> {
        self.send_all(about)?;
        for (process, encoder) in std::mem::take(&mut self.processes).into_iter().enumerate() {
            if let Some(last_ns) = encoder.last_ns {
                self.send(source(about, process, true).to_frame(last_ns)?, READINGS_SOURCE + 1 + process as u32, 0);
            }
        }
        Ok(())
    }
}
