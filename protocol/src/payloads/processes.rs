//! Process tables. A process or a container is described once in a segment, and its sizes travel as changes.

use std::sync::Arc;

use bincode::{Decode, Encode};
use foldhash::HashMap;

use crate::display::cut;
use crate::error::{DecodeError, EncodeError, ensure};
use crate::frame::{Frame, Kind};
use crate::payload::{self, Planes};
use crate::segment::Segment;

/// A segment has six tables, so this holds even if none of a thousand processes outlives one table.
const MAX_HOLDERS_PER_SEGMENT: usize = 8192;

/// Longer names and command lines are cut.
const MAX_TEXT_BYTES: usize = 1024;

/// What a process or a container takes at one moment. What could not be read is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// What the GPU's driver holds for it.
    pub gpu_bytes: Option<u64>,
    /// Its resident heap, stacks and shared memory, without GPU memory and mapped files.
    pub cpu_bytes: Option<u64>,
    /// The resident part of the files that it maps, such as libraries and a model's weights.
    pub mapped_bytes: Option<u64>,
    /// Thousandths of one core since the last table.
    pub cpu_load_permille: Option<u32>,
}

/// What seldom changes about a process. What could not be read, or does not apply, is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct ProcessDetails {
    /// The user's name, or else the user id.
    pub user: Option<String>,
    /// The program, and an interpreter's script or module. Under `serve --arguments`, the whole line with secrets
    /// masked.
    pub command: Option<String>,
    /// The [`Container::name`] of the container that it runs in.
    pub container: Option<String>,
    /// The ROS 2 node name that its command line gives, with the namespace.
    pub ros_node: Option<String>,
}

/// One process at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// The pid in the agent's pid namespace.
    pub pid: u32,
    /// Linux's `comm`.
    pub name: String,
    /// The details, which are shared between the tables that list the process.
    pub details: Arc<ProcessDetails>,
    /// The memory and CPU time that it takes.
    pub usage: Usage,
}

impl Process {
    /// A process of which nothing else is known yet.
    pub fn new(pid: u32, name: impl Into<String>) -> Self {
        Self { pid, name: name.into(), ..Self::default() }
    }
}

/// One container at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    /// Its name, or else the start of its id.
    pub name: String,
    /// The sum over all its processes, also those that the table leaves out.
    pub usage: Usage,
}

/// The processes that matter at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessTable {
    /// The processes, in no particular order.
    pub processes: Vec<Process>,
    /// The containers, in no particular order.
    pub containers: Vec<Container>,
    /// How many small, idle processes were left out.
    pub omitted: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
enum Holder {
    Process { pid: u32, name: String, details: Arc<ProcessDetails> },
    Container { name: String },
}

impl Holder {
    fn is_sound(&self) -> bool {
        let fits = |text: &String| text.len() <= MAX_TEXT_BYTES;
        match self {
            Self::Container { name } => fits(name),
            Self::Process { name, details, .. } => {
                let ProcessDetails { user, command, container, ros_node } = &**details;
                fits(name) && [user, command, container, ros_node].into_iter().flatten().all(fits)
            }
        }
    }

    fn cut_to_fit(mut self) -> Self {
        let shorten = |text: &mut String| text.truncate(cut(text, MAX_TEXT_BYTES).len());
        match &mut self {
            holder if holder.is_sound() => {}
            Self::Container { name } => shorten(name),
            Self::Process { name, details, .. } => {
                let ProcessDetails { user, command, container, ros_node } = Arc::make_mut(details);
                [user, command, container, ros_node].into_iter().flatten().chain([name]).for_each(shorten);
            }
        }
        self
    }
}

/// The payload of a table. Its columns have one row for each holder, in the order of the ids.
#[derive(Default, Encode, Decode)]
struct Wire {
    new_holders: Vec<Holder>,
    omitted: u32,
    id_steps: Vec<u32>,
    /// The changes of GPU memory, CPU memory and mapped files.
    size_changes: [Vec<Option<i64>>; 3],
    cpu_loads_permille: Vec<Option<u32>>,
}

/// The last value of each of a holder's sizes in the segment.
type LastBytes = [u64; 3];

/// Encodes process tables as wire frames of [`Kind::PROCESSES`].
#[derive(Debug, Default)]
pub struct ProcessesEncoder {
    segment: Segment,
    ids: HashMap<Holder, u32>,
    last_bytes: Vec<LastBytes>,
}

impl ProcessesEncoder {
    /// Encodes the table of `time_ns`.
    pub fn encode(&mut self, time_ns: u64, table: &ProcessTable) -> Result<Frame, EncodeError> {
        if self.ids.len() + table.processes.len() + table.containers.len() > MAX_HOLDERS_PER_SEGMENT {
            *self = Self::default();
        }
        let processes = table.processes.iter().map(|Process { pid, name, details, usage }| {
            (Holder::Process { pid: *pid, name: name.clone(), details: Arc::clone(details) }, usage)
        });
        let containers =
            table.containers.iter().map(|Container { name, usage }| (Holder::Container { name: name.clone() }, usage));

        let mut wire = Wire { omitted: table.omitted, ..Wire::default() };
        let mut rows = Vec::new();
        for (holder, usage) in processes.chain(containers) {
            let next_id = self.ids.len() as u32;
            let id = *self.ids.entry(holder.cut_to_fit()).or_insert_with_key(|holder| {
                wire.new_holders.push(holder.clone());
                next_id
            });
            rows.push((id, usage));
        }
        self.last_bytes.resize(self.ids.len(), LastBytes::default());
        rows.sort_by_key(|&(id, _)| id);

        let mut previous_id = 0;
        for (id, usage) in rows {
            wire.id_steps.push(id - std::mem::replace(&mut previous_id, id));
            for (column, bytes) in [usage.gpu_bytes, usage.cpu_bytes, usage.mapped_bytes].into_iter().enumerate() {
                let last = &mut self.last_bytes[id as usize][column];
                wire.size_changes[column]
                    .push(bytes.map(|bytes| bytes.wrapping_sub(std::mem::replace(last, bytes)) as i64));
            }
            wire.cpu_loads_permille.push(usage.cpu_load_permille);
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
    known: Vec<(Holder, LastBytes)>,
}

impl ProcessesSegment {
    pub(crate) fn decode(&mut self, frame: &Frame) -> Result<ProcessTable, DecodeError> {
        let wire: Wire = payload::decode(frame)?;
        let rows = wire.id_steps.len();
        let defined = self.known.len() + wire.new_holders.len();
        ensure(defined.max(rows) <= MAX_HOLDERS_PER_SEGMENT, "it holds too many processes")?;
        let mut lengths = wire.size_changes.iter().map(Vec::len).chain([wire.cpu_loads_permille.len()]);
        ensure(lengths.all(|length| length == rows), "its columns differ in length")?;
        ensure(wire.new_holders.iter().all(Holder::is_sound), "a name or a command line is too long")?;
        self.known.extend(wire.new_holders.into_iter().map(|holder| (holder, LastBytes::default())));

        let mut id = 0_usize;
        let mut table = ProcessTable { omitted: wire.omitted, ..ProcessTable::default() };
        for (row, step) in wire.id_steps.into_iter().enumerate() {
            id = id.saturating_add(step as usize);
            let (holder, last) =
                self.known.get_mut(id).ok_or(DecodeError::Malformed("it lists a process that was never defined"))?;
            let [gpu_bytes, cpu_bytes, mapped_bytes] = std::array::from_fn(|column| {
                last[column] = last[column].wrapping_add_signed(wire.size_changes[column][row]?);
                Some(last[column])
            });
            let usage = Usage { gpu_bytes, cpu_bytes, mapped_bytes, cpu_load_permille: wire.cpu_loads_permille[row] };
            match holder.clone() {
                Holder::Process { pid, name, details } => table.processes.push(Process { pid, name, details, usage }),
                Holder::Container { name } => table.containers.push(Container { name, usage }),
            }
        }
        Ok(table)
    }
}
