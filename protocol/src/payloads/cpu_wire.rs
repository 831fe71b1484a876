//! The bytes of [`CpuSamples`]: columns of small numbers, with times as steps in microseconds.

use bincode::{Decode, Encode};

use super::cpu::{
    CpuSamples, Function, Rival, SamplingGaps, StackNode, StackSample, ThreadSamples, ThreadState, Timed,
};
use crate::error::{DecodeError, EncodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::limits::MAX_TIME_NS;
use crate::payload::{self, Planes};

/// Each sample can stand for a stack of the greatest depth, so their number bounds a reader's work.
const MAX_SAMPLES: usize = 1 << 15;
const MAX_NOTES: usize = 8;
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Encode, Decode)]
struct Wire {
    start_ns: u64,
    end_ns: u64,
    is_last: bool,
    functions: Vec<Function>,
    /// For each stack node, how far back its caller is, or 0 for none.
    caller_distances: Vec<u32>,
    node_functions: Vec<u32>,
    lines: Vec<u32>,
    threads: Vec<WireThread>,
    gaps: SamplingGaps,
    notes: Vec<String>,
}

#[derive(Encode, Decode)]
struct WireThread {
    id: u32,
    name: String,
    states: Spans<ThreadState>,
    samples: [Spans<StackSample>; 2],
    rivals: Spans<Rival>,
    launches: Spans<u32>,
}

#[derive(Encode, Decode)]
struct Spans<T> {
    /// From the end of the span before, or for the first from the wire frame's start.
    pauses_us: Vec<i64>,
    lengths_us: Vec<u64>,
    values: Vec<T>,
}

impl<T: Clone> Spans<T> {
    fn pack(list: &[Timed<T>], base_ns: u64) -> Self {
        let offset_us = |time_ns: u64| (time_ns as i64 - base_ns as i64) / 1000;
        let (mut spans, mut end_us) = (Self { pauses_us: Vec::new(), lengths_us: Vec::new(), values: Vec::new() }, 0);
        for timed in list {
            let start_us = offset_us(timed.start_ns);
            spans.pauses_us.push(start_us - end_us);
            end_us = offset_us(timed.end_ns).max(start_us);
            spans.lengths_us.push((end_us - start_us) as u64);
            spans.values.push(timed.value.clone());
        }
        spans
    }

    fn unpack(self, base_ns: u64) -> Result<Vec<Timed<T>>, DecodeError> {
        let count = self.values.len();
        ensure(self.pauses_us.len() == count && self.lengths_us.len() == count, "its columns differ in length")?;
        let (mut list, mut end_ns) = (Vec::with_capacity(count), base_ns);
        for ((pause_us, length_us), value) in self.pauses_us.into_iter().zip(self.lengths_us).zip(self.values) {
            let start_ns = end_ns.wrapping_add_signed(pause_us.saturating_mul(1000));
            end_ns = start_ns.saturating_add(length_us.saturating_mul(1000));
            ensure(end_ns <= MAX_TIME_NS, "a time is out of range")?;
            list.push(Timed { start_ns, end_ns, value });
        }
        Ok(list)
    }
}

impl CpuSamples {
    /// Encodes the samples as a wire frame of [`Kind::CPU_SAMPLES`] with the time `time_ns`.
    pub fn to_frame(&self, time_ns: u64) -> Result<Frame, EncodeError> {
        let pack_thread = |thread: &ThreadSamples| WireThread {
            id: thread.id,
            name: thread.name.clone(),
            states: Spans::pack(&thread.states, self.start_ns),
            samples: thread.samples.each_ref().map(|samples| Spans::pack(samples, self.start_ns)),
            rivals: Spans::pack(&thread.rivals, self.start_ns),
            launches: Spans::pack(&thread.launches, self.start_ns),
        };
        let distance = |(index, node): (u32, &StackNode)| node.caller.map_or(0, |caller| index.wrapping_sub(caller));
        let wire = Wire {
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            is_last: self.is_last,
            functions: self.functions.clone(),
            caller_distances: (0..).zip(&self.stacks).map(distance).collect(),
            node_functions: self.stacks.iter().map(|node| node.function).collect(),
            lines: self.stacks.iter().map(|node| node.line).collect(),
            threads: self.threads.iter().map(pack_thread).collect(),
            gaps: self.gaps,
            notes: self.notes.clone(),
        };
        payload::encode(Kind::CPU_SAMPLES, false, time_ns, &wire, Planes::default())
    }

    /// Decodes a wire frame of [`Kind::CPU_SAMPLES`].
    pub fn from_frame(frame: &Frame) -> Result<Self, DecodeError> {
        ensure(frame.kind() == Kind::CPU_SAMPLES, "it is of another kind than expected")?;
        decode(frame)
    }
}

fn is_short(name: &str) -> bool {
    name.len() <= CpuSamples::MAX_NAME_BYTES
}

pub(crate) fn decode(frame: &Frame) -> Result<CpuSamples, DecodeError> {
    let wire: Wire = payload::decode(frame)?;
    ensure(wire.start_ns <= wire.end_ns && wire.end_ns <= MAX_TIME_NS, "a time is out of range")?;
    ensure(wire.threads.len() <= CpuSamples::MAX_THREADS && wire.notes.len() <= MAX_NOTES, "it holds too much")?;
    let samples: usize = wire.threads.iter().flat_map(|thread| &thread.samples).map(|it| it.values.len()).sum();
    ensure(samples <= MAX_SAMPLES, "it holds too many samples")?;
    let has_short_texts = wire.functions.iter().all(|function| is_short(&function.name) && is_short(&function.file))
        && wire.notes.iter().all(|note| note.len() <= MAX_NOTE_BYTES);
    ensure(has_short_texts, "its names are too long")?;

    let stacks = unpack_stacks(&wire)?;
    let threads = wire.threads.into_iter().map(|thread| unpack_thread(thread, wire.start_ns, stacks.len()));
    let threads = threads.collect::<Result<_, _>>()?;
    let Wire { start_ns, end_ns, is_last, functions, gaps, notes, .. } = wire;
    Ok(CpuSamples { start_ns, end_ns, is_last, functions, stacks, threads, gaps, notes })
}

fn unpack_stacks(wire: &Wire) -> Result<Vec<StackNode>, DecodeError> {
    let count = wire.lines.len();
    ensure(wire.caller_distances.len() == count && wire.node_functions.len() == count, "its columns differ in length")?;
    let (mut stacks, mut depths) = (Vec::with_capacity(count), Vec::<usize>::with_capacity(count));
    for index in 0..count {
        let (distance, function) = (wire.caller_distances[index] as usize, wire.node_functions[index]);
        ensure(distance <= index && (function as usize) < wire.functions.len(), "it uses an undefined call")?;
        let caller = (distance > 0).then(|| index - distance);
        depths.push(caller.map_or(1, |caller| depths[caller] + 1));
        ensure(depths[index] <= CpuSamples::MAX_DEPTH, "a stack is too deep")?;
        stacks.push(StackNode { caller: caller.map(|caller| caller as u32), function, line: wire.lines[index] });
    }
    Ok(stacks)
}

fn unpack_thread(wire: WireThread, base_ns: u64, stacks: usize) -> Result<ThreadSamples, DecodeError> {
    let is_defined = wire.samples.iter().flat_map(|it| &it.values).all(|sample| (sample.stack as usize) < stacks);
    ensure(is_defined, "it uses an undefined stack")?;
    let has_short_name = |rival: &Rival| match rival {
        Rival::Process { name, .. } | Rival::Thread { name, .. } => is_short(name),
        Rival::Unseen => true,
    };
    ensure(is_short(&wire.name) && wire.rivals.values.iter().all(has_short_name), "its names are too long")?;
    let [native, python] = wire.samples;
    Ok(ThreadSamples {
        id: wire.id,
        name: wire.name,
        states: wire.states.unpack(base_ns)?,
        samples: [native.unpack(base_ns)?, python.unpack(base_ns)?],
        rivals: wire.rivals.unpack(base_ns)?,
        launches: wire.launches.unpack(base_ns)?,
    })
}
