//! Reads CUPTI's activity records as bytes.
//!
//! Later CUPTI releases only append fields, so the offsets in cudarc's CUDA 13 structs hold from 10.2 on, for each field
//! that a release has. Casting would not do: older records are shorter than those structs, and their enums are closed.

use std::mem::offset_of;

use cudarc::cupti::sys::{
    CUpti_ActivityKernel10 as Kernel, CUpti_ActivityKind as ActivityKind, CUpti_ActivityMemcpy6 as Memcpy,
    CUpti_ActivityMemset4 as Memset,
};
use tegralens_protocol::{Launch, NameId, Operation, Queue, Work};

/// Never `CUPTI_ACTIVITY_KIND_KERNEL`, which makes the program's kernels run one at a time.
pub(crate) const KERNEL: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL as u32;
pub(crate) const MEMCPY: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_MEMCPY as u32;
pub(crate) const MEMSET: u32 = ActivityKind::CUPTI_ACTIVITY_KIND_MEMSET as u32;

/// CUPTI 11.1. In older releases the graph id's offset lies in the next record.
const FIRST_VERSION_WITH_GRAPH_ID: u32 = 14;

/// One execution, with times on CUPTI's clock.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) operation: Operation,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) correlation: u32,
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
    // The three structs name these fields alike, at different offsets.
    macro_rules! record {
        ($layout:ty, $work:expr) => {
            Some(Record {
                start_ns: fields.u64(offset_of!($layout, start))?,
                end_ns: fields.u64(offset_of!($layout, end))?,
                correlation: fields.u32(offset_of!($layout, correlationId))?,
                operation: Operation {
                    queue: Queue {
                        device: fields.u32(offset_of!($layout, deviceId))?,
                        context: fields.u32(offset_of!($layout, contextId))?,
                        stream: fields.u32(offset_of!($layout, streamId))?,
                    },
                    graph: if cupti_version >= FIRST_VERSION_WITH_GRAPH_ID {
                        fields.u32(offset_of!($layout, graphId))?
                    } else {
                        0
                    },
                    work: $work,
                },
            })
        };
    }
    match fields.u32(0)? {
        KERNEL => record!(
            Kernel,
            Work::Kernel {
                launch: Launch {
                    grid: fields.xyz(offset_of!(Kernel, gridX))?,
                    block: fields.xyz(offset_of!(Kernel, blockX))?,
                    registers: u16::from_ne_bytes(fields.bytes(offset_of!(Kernel, registersPerThread))?),
                    static_shared_bytes: fields.u32(offset_of!(Kernel, staticSharedMemory))?,
                    dynamic_shared_bytes: fields.u32(offset_of!(Kernel, dynamicSharedMemory))?,
                    local_bytes: fields.u32(offset_of!(Kernel, localMemoryPerThread))?,
                },
                name: name_at(usize::from_ne_bytes(fields.bytes(offset_of!(Kernel, name))?)),
            }
        ),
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
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Captured on a GPU by `tests/gpu/capture_cupti.sh`: each record's bytes, and its fields as C reads them.
    const CAPTURED: &str = include_str!("../../../tests/fixtures/cupti-records.tsv");

    fn captured() -> impl Iterator<Item = (u32, Vec<u8>, &'static str)> {
        CAPTURED.lines().filter(|line| !line.starts_with('#')).map(|line| {
            let [version, hex, _name, fields] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
            (version.parse().unwrap(), bytes.collect(), fields)
        })
    }

    fn as_c_prints_it(Record { operation, start_ns, end_ns, correlation }: Record) -> String {
        let Operation { queue: Queue { device, context, stream }, graph, work } = operation;
        let work = match work {
            Work::Kernel { launch: l, .. } => format!(
                "kernel {:?} {:?} {} {} {} {}",
                l.grid, l.block, l.registers, l.static_shared_bytes, l.dynamic_shared_bytes, l.local_bytes
            ),
            Work::Copy { direction, from_memory, to_memory, bytes } => {
                format!("copy {direction} {from_memory} {to_memory} {bytes}")
            }
            Work::Memset { bytes } => format!("memset {bytes}"),
        };
        format!("{start_ns} {end_ns} {correlation} {device} {context} {stream} {graph} {work}")
    }

    #[test]
    fn captured_records_read_as_nvidias_headers_read_them() {
        assert!(captured().count() >= 30);
        for (version, bytes, fields) in captured() {
            assert_eq!(as_c_prints_it(read(&bytes, version, |_| NameId(0)).unwrap()), fields);
        }
    }

    #[test]
    fn cupti_10_2_is_not_read_past_the_end_of_its_shorter_records() {
        for (version, bytes, _) in captured() {
            let size_in_10_2 = if bytes[0] == KERNEL as u8 { 144 } else { 64 };
            let mut expected = read(&bytes, version, |_| NameId(0)).unwrap();
            expected.operation.graph = 0;
            assert_eq!(read(&bytes[..size_in_10_2], 12, |_| NameId(0)), Some(expected));
        }
    }

    #[test]
    fn cut_and_unknown_records_are_passed_over() {
        let (version, bytes, _) = captured().next().unwrap();
        assert!((0..64).all(|length| read(&bytes[..length], version, |_| NameId(0)).is_none()));
        assert_eq!(read(&[200; 256], version, |_| NameId(0)), None);
    }
}
