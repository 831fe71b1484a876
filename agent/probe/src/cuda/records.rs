//! Reads CUPTI's activity records as bytes.
//!
//! Later CUPTI releases only append fields, so the offsets in cudarc's CUDA 13 structs hold from 10.2 on, for each
//! field that a release has. Casting would not do: older records are shorter than those structs, and their enums are
//! closed.

use std::mem::offset_of;

use cudarc::cupti::sys::{
    CUpti_ActivityCdpKernel as ChildKernel, CUpti_ActivityGraphTrace2 as GraphTrace, CUpti_ActivityKernel10 as Kernel,
    CUpti_ActivityKind as ActivityKind, CUpti_ActivityMemcpy6 as Memcpy, CUpti_ActivityMemory4 as Memory,
    CUpti_ActivityMemoryPool3 as Pool, CUpti_ActivityMemset4 as Memset,
};
use tegralens_protocol::{Launch, MemoryKind, NameId, Operation, Queue, Work};

use crate::collect::allocations::{Action, Change};
use crate::collect::execution::Execution;

/// The probe never uses `CUPTI_ACTIVITY_KIND_KERNEL`, which makes the program's kernels run one at a time.
pub(crate) const KERNEL: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL as u32;
pub(crate) const MEMCPY: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_MEMCPY as u32;
pub(crate) const MEMSET: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_MEMSET as u32;
pub(crate) const MEMORY: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_MEMORY2 as u32;
pub(crate) const POOL: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_MEMORY_POOL as u32;
pub(crate) const GRAPH: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE as u32;

/// A kernel that another kernel launched. It comes with `KERNEL`, and only on the Nano, the TX1 and the TX2.
const CHILD_KERNEL: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_CDP_KERNEL as u32;

/// This is CUPTI 11.0.
const FIRST_VERSION_WITH_NODE_ID: u32 = 13;

/// This is CUPTI 11.1. In older releases the graph id's offset lies in the next record.
const FIRST_VERSION_WITH_GRAPH_ID: u32 = 14;

/// This is CUPTI 11.8.
const FIRST_VERSION_WITH_WIDE_LOCAL_TOTAL: u32 = 18;

/// Whether a release's records say which graph they belong to.
pub(crate) fn have_graph_ids(cupti_version: u32) -> bool {
    cupti_version >= FIRST_VERSION_WITH_GRAPH_ID
}

/// Whether a release's records say which node of a graph they belong to.
pub(crate) fn have_node_ids(cupti_version: u32) -> bool {
    cupti_version >= FIRST_VERSION_WITH_NODE_ID
}

/// What a record says. Its times are on CUPTI's clock.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Record {
    Execution(Execution),
    Memory(Change),
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    fn u8(&self, offset: usize) -> Option<u8> {
        self.0.get(offset).copied()
    }

    fn u32(&self, offset: usize) -> Option<u32> {
        self.bytes(offset).map(u32::from_ne_bytes)
    }

    fn u64(&self, offset: usize) -> Option<u64> {
        self.bytes(offset).map(u64::from_ne_bytes)
    }

    fn xyz(&self, offset: usize) -> Option<[u32; 3]> {
        Some([self.u32(offset)?, self.u32(offset + 4)?, self.u32(offset + 8)?])
    }
}

/// Reads the record at the start of `bytes`, unless it is of another kind or cut short.
///
/// `name_at` is given the address that a kernel record holds for its name.
pub(crate) fn read(bytes: &[u8], cupti_version: u32, name_at: impl FnOnce(usize) -> NameId) -> Option<Record> {
    let fields = Fields(bytes);
    // The structs name these fields alike, at different offsets.
    macro_rules! record {
        ($layout:ty, $work:expr) => {
            record!(
                $layout,
                $work,
                match have_graph_ids(cupti_version) {
                    true => fields.u32(offset_of!($layout, graphId))?,
                    false => 0,
                },
                match have_node_ids(cupti_version) {
                    true => fields.u64(offset_of!($layout, graphNodeId))?,
                    false => 0,
                }
            )
        };
        ($layout:ty, $work:expr, $graph:expr, $node:expr) => {
            Some(Record::Execution(Execution {
                start_ns: fields.u64(offset_of!($layout, start))?,
                end_ns: fields.u64(offset_of!($layout, end))?,
                correlation: fields.u32(offset_of!($layout, correlationId))?,
                node: $node,
                operation: Operation {
                    queue: Queue {
                        device: fields.u32(offset_of!($layout, deviceId))?,
                        context: fields.u32(offset_of!($layout, contextId))?,
                        stream: fields.u32(offset_of!($layout, streamId))?,
                    },
                    graph: $graph,
                    work: $work,
                },
            }))
        };
    }
    macro_rules! kernel {
        ($layout:ty, $wide_local_total:expr) => {
            Work::Kernel {
                launch: Launch {
                    grid: fields.xyz(offset_of!($layout, gridX))?,
                    block: fields.xyz(offset_of!($layout, blockX))?,
                    registers: u16::from_ne_bytes(fields.bytes(offset_of!($layout, registersPerThread))?),
                    static_shared_bytes: fields.u32(offset_of!($layout, staticSharedMemory))?,
                    dynamic_shared_bytes: fields.u32(offset_of!($layout, dynamicSharedMemory))?,
                    local_bytes: fields.u32(offset_of!($layout, localMemoryPerThread))?,
                    local_total_bytes: match $wide_local_total {
                        Some(offset) => fields.u64(offset)?,
                        None => fields.u32(offset_of!($layout, localMemoryTotal))?.into(),
                    },
                },
                name: name_at(usize::from_ne_bytes(fields.bytes(offset_of!($layout, name))?)),
            }
        };
    }
    let has_wide_local_total = cupti_version >= FIRST_VERSION_WITH_WIDE_LOCAL_TOTAL;
    match fields.u32(0)? {
        KERNEL => {
            record!(Kernel, kernel!(Kernel, has_wide_local_total.then_some(offset_of!(Kernel, localMemoryTotal_v2))))
        }
        CHILD_KERNEL => record!(ChildKernel, kernel!(ChildKernel, None), 0, 0),
        MEMCPY => record!(
            Memcpy,
            Work::Copy {
                direction: fields.u8(offset_of!(Memcpy, copyKind))?,
                from_memory: fields.u8(offset_of!(Memcpy, srcKind))?,
                to_memory: fields.u8(offset_of!(Memcpy, dstKind))?,
                bytes: fields.u64(offset_of!(Memcpy, bytes))?,
            }
        ),
        MEMSET => record!(Memset, Work::Memset { bytes: fields.u64(offset_of!(Memset, bytes))? }),
        GRAPH => record!(GraphTrace, Work::Graph, fields.u32(offset_of!(GraphTrace, graphId))?, 0),
        MEMORY => allocation(&fields).map(Record::Memory),
        POOL => pool(&fields).map(Record::Memory),
        _ => None,
    }
}

fn allocation(fields: &Fields<'_>) -> Option<Change> {
    const ALLOCATES: u32 = 1;

    let is_allocation = fields.u32(offset_of!(Memory, memoryOperationType))? == ALLOCATES;
    let kind = match fields.u32(offset_of!(Memory, memoryKind))? {
        1 | 2 => MemoryKind::Pinned,
        4 => MemoryKind::Array,
        5 => MemoryKind::Managed,
        6 | 7 => MemoryKind::Static,
        _ => MemoryKind::Device,
    };
    let (time_ns, context) = (fields.u64(offset_of!(Memory, timestamp))?, fields.u32(offset_of!(Memory, contextId))?);
    let (address, action) = match fields.u32(offset_of!(Memory, memoryPoolConfig.memoryPoolType))? {
        0 => {
            let bytes = fields.u64(offset_of!(Memory, bytes))?;
            let action = if is_allocation { Action::Allocate { kind, bytes, context } } else { Action::Free };
            (fields.u64(offset_of!(Memory, address))?, action)
        }
        LOCAL_POOL => {
            let bytes = fields.u64(offset_of!(Memory, memoryPoolConfig.pool))?;
            let action = Action::SizePool { bytes, is_allocation: Some(is_allocation) };
            (fields.u64(offset_of!(Memory, memoryPoolConfig.address))?, action)
        }
        _ => return None,
    };
    Some(Change { time_ns, address, action })
}

/// The type of a pool that this process made. The other type is imported, and so is another process's memory.
const LOCAL_POOL: u32 = 1;

fn pool(fields: &Fields<'_>) -> Option<Change> {
    const DESTROYED: u32 = 2;

    (fields.u32(offset_of!(Pool, memoryPoolType))? == LOCAL_POOL).then_some(())?;
    let is_destroyed = fields.u32(offset_of!(Pool, memoryPoolOperationType))? == DESTROYED;
    let bytes = if is_destroyed { 0 } else { fields.u64(offset_of!(Pool, size))? };
    Some(Change {
        time_ns: fields.u64(offset_of!(Pool, timestamp))?,
        address: fields.u64(offset_of!(Pool, address))?,
        action: Action::SizePool { bytes, is_allocation: None },
    })
}

#[cfg(test)]
mod tests;
