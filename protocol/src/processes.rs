//! Process tables. A process is named once in a segment, and its sizes travel as changes.

use bincode::{Decode, Encode};
use foldhash::HashMap;

use crate::payload::{self, Planes, ensure};
use crate::segment::Segment;
use crate::{DecodeError, EncodeError, Frame, Kind};

/// A segment has six tables, so this holds even if none of a thousand processes outlives one table.
const MAX_PROCESSES_PER_SEGMENT: usize = 8192;

/// Linux keeps 15 bytes, each of which may have become a three-byte replacement character.
const MAX_NAME_BYTES: usize = 256;

/// One process at one moment. What could not be read is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// In the agent's pid namespace.
    pub pid: u32,
    /// Linux's `comm`.
    pub name: String,
    /// What the GPU's driver holds for it.
    pub gpu_bytes: Option<u64>,
    /// Its resident set.
    pub cpu_bytes: Option<u64>,
    /// Thousandths of one core since the last table.
    pub cpu_load_permille: Option<u32>,
}

impl Process {
    /// A process of which nothing else is known yet.
    pub fn new(pid: u32, name: impl Into<String>) -> Self {
        Self { pid, name: name.into(), ..Self::default() }
    }
}

/// The processes that matter at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessTable {
    /// In no particular order.
    pub processes: Vec<Process>,
    /// How many small, idle processes were left out.
    pub omitted: u32,
}

/// The columns run in step, in the order of the ids.
#[derive(Default, Encode, Decode)]
struct Wire {
    new_processes: Vec<(u32, String)>,
    omitted: u32,
    id_steps: Vec<u32>,
    gpu_changes: Vec<Option<i64>>,
    cpu_changes: Vec<Option<i64>>,
    cpu_loads_permille: Vec<Option<u32>>,
}

/// The last value of one size in the segment.
#[derive(Clone, Copy, Debug, Default)]
struct LastBytes(u64);

impl LastBytes {
    fn change_to(&mut self, bytes: u64) -> i64 {
        bytes.wrapping_sub(std::mem::replace(&mut self.0, bytes)) as i64
    }

    fn apply(&mut self, change: i64) -> u64 {
        self.0 = self.0.wrapping_add_signed(change);
        self.0
    }
}

/// Encodes process tables as frames of [`Kind::PROCESSES`].
#[derive(Debug, Default)]
pub struct ProcessesEncoder {
    segment: Segment,
    ids: HashMap<(u32, String), u32>,
    last_gpu_and_cpu: Vec<(LastBytes, LastBytes)>,
}

impl ProcessesEncoder {
    /// Encodes the table of `time_ns`.
    pub fn encode(&mut self, time_ns: u64, table: &ProcessTable) -> Result<Frame, EncodeError> {
        if self.ids.len() + table.processes.len() > MAX_PROCESSES_PER_SEGMENT {
            *self = Self::default();
        }
        let mut wire = Wire { omitted: table.omitted, ..Wire::default() };
        let mut rows = Vec::new();
        for process in &table.processes {
            let key = (process.pid, crate::text::cut(&process.name, MAX_NAME_BYTES).to_owned());
            let next_id = self.ids.len() as u32;
            let id = *self.ids.entry(key).or_insert_with_key(|key| {
                wire.new_processes.push(key.clone());
                next_id
            });
            rows.push((id, process));
        }
        self.last_gpu_and_cpu.resize(self.ids.len(), Default::default());
        rows.sort_by_key(|&(id, _)| id);

        let mut previous_id = 0;
        for (id, process) in rows {
            let (gpu, cpu) = &mut self.last_gpu_and_cpu[id as usize];
            wire.id_steps.push(id - std::mem::replace(&mut previous_id, id));
            wire.gpu_changes.push(process.gpu_bytes.map(|bytes| gpu.change_to(bytes)));
            wire.cpu_changes.push(process.cpu_bytes.map(|bytes| cpu.change_to(bytes)));
            wire.cpu_loads_permille.push(process.cpu_load_permille);
        }
        let encoded = payload::encode(Kind::PROCESSES, self.segment.is_new(), time_ns, &wire, Planes::default());
        if self.segment.ends_with(&encoded) {
            *self = Self::default();
        }
        encoded
    }
}

/// What a decoder knows of the current segment.
#[derive(Debug, Default)]
pub(crate) struct ProcessesSegment {
    known: Vec<(Process, LastBytes, LastBytes)>,
}

impl ProcessesSegment {
    pub(crate) fn decode(&mut self, frame: &Frame) -> Result<ProcessTable, DecodeError> {
        let wire: Wire = payload::decode(frame)?;
        let rows = wire.id_steps.len();
        let defined = self.known.len() + wire.new_processes.len();
        ensure(defined.max(rows) <= MAX_PROCESSES_PER_SEGMENT, "it holds too many processes")?;
        let lengths = [wire.gpu_changes.len(), wire.cpu_changes.len(), wire.cpu_loads_permille.len()];
        ensure(lengths == [rows; 3], "its columns differ in length")?;
        for (pid, name) in wire.new_processes {
            ensure(name.len() <= MAX_NAME_BYTES, "a process name is too long")?;
            self.known.push((Process::new(pid, name), LastBytes::default(), LastBytes::default()));
        }

        let mut id = 0_usize;
        let mut processes = Vec::with_capacity(rows);
        for (row, step) in wire.id_steps.into_iter().enumerate() {
            id = id.saturating_add(step as usize);
            let (process, gpu, cpu) =
                self.known.get_mut(id).ok_or(DecodeError::Malformed("it lists a process that was never defined"))?;
            processes.push(Process {
                gpu_bytes: wire.gpu_changes[row].map(|change| gpu.apply(change)),
                cpu_bytes: wire.cpu_changes[row].map(|change| cpu.apply(change)),
                cpu_load_permille: wire.cpu_loads_permille[row],
                ..process.clone()
            });
        }
        Ok(ProcessTable { processes, omitted: wire.omitted })
    }
}
