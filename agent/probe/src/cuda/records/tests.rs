use super::*;

/// Captured on a GPU by `tests/gpu/capture_cupti.sh`: each record's bytes, and its fields as C reads them.
const CAPTURED: &str = include_str!("../../../../../tests/data/fixtures/cupti-records.tsv");

/// The sizes of a kernel, a copy, a memset, an allocation, a pool and a graph in each release whose layout differs, by
/// its version. 0 is a kind that it lacks.
const LAYOUTS: [(u32, [usize; 6]); 9] = [
    (12, [144, 64, 64, 0, 0, 0]),
    (14, [168, 80, 80, 112, 64, 0]),
    (18, [200, 88, 88, 120, 72, 48]),
    (20, [208, 88, 88, 120, 72, 48]),
    (24, [208, 88, 88, 128, 72, 56]),
    (28, [208, 96, 88, 128, 72, 56]),
    (130_001, [216, 96, 88, 128, 80, 56]),
    (130_200, [224, 96, 88, 128, 80, 56]),
    (130_500, [248, 112, 104, 128, 80, 56]),
];

fn captured() -> impl Iterator<Item = (u32, Vec<u8>, &'static str)> {
    CAPTURED.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let [version, hex, _name, fields] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        (version.parse().unwrap(), bytes.collect(), fields)
    })
}

fn column_of(bytes: &[u8]) -> usize {
    [KERNEL, MEMCPY, MEMSET, MEMORY, POOL, GRAPH].iter().position(|&kind| kind == u32::from(bytes[0])).unwrap()
}

fn as_c_prints_it(record: Record) -> String {
    let Execution { operation, start_ns, end_ns, correlation, .. } = match record {
        Record::Execution(execution) => execution,
        Record::Memory(Change { time_ns, address, action }) => {
            return match action {
                Action::Allocate { kind, bytes, context } => {
                    format!("{time_ns} {address} {} {bytes} {context}", kind.name())
                }
                Action::SizePool { bytes, .. } => format!("{time_ns} {address} pool {bytes}"),
                _ => format!("{time_ns} {address} free"),
            };
        }
    };
    let Operation { queue: Queue { device, context, stream }, graph, work } = operation;
    let work = match work {
        Work::Kernel { launch: l, .. } => format!(
            "kernel {:?} {:?} {} {} {} {} {}",
            l.grid,
            l.block,
            l.registers,
            l.static_shared_bytes,
            l.dynamic_shared_bytes,
            l.local_bytes,
            l.local_total_bytes
        ),
        Work::Copy { direction, from_memory, to_memory, bytes } => {
            format!("copy {direction} {from_memory} {to_memory} {bytes}")
        }
        Work::Memset { bytes } => format!("memset {bytes}"),
        _ => "graph".to_owned(),
    };
    format!("{start_ns} {end_ns} {correlation} {device} {context} {stream} {graph} {work}")
}

#[test]
fn captured_records_of_each_kind_read_as_nvidias_headers_read_them() {
    let mut seen = std::collections::BTreeSet::new();
    for (version, bytes, fields) in captured() {
        assert_eq!(as_c_prints_it(read(&bytes, version, |_| NameId(0)).unwrap()), fields);
        let (_, sizes) = LAYOUTS.iter().find(|(known, _)| *known == version).unwrap();
        assert_eq!(bytes.len(), sizes[column_of(&bytes)]);
        seen.insert((version, column_of(&bytes)));
    }
    assert_eq!(seen.len(), 4 * 6, "11.8, 12.6, 12.9 and 13.0");
}

/// A record as one of NVIDIA's structs lays it out, with a pattern in all that is not set.
macro_rules! laid_out {
    ($layout:ident { $($($field:ident).+: $value:expr),* $(,)? }) => {{
        use cudarc_11_4::cupti::sys::$layout;
        let mut bytes = vec![0xee; size_of::<$layout>()];
        $(
            let value = $value.to_ne_bytes();
            bytes[offset_of!($layout, $($field).+)..][..value.len()].copy_from_slice(&value);
        )*
        bytes
    }};
}

macro_rules! execution {
    ($layout:ident { $($fields:tt)* }) => {
        laid_out!($layout {
            start: 1_u64, end: 2_u64, correlationId: 3_u32, deviceId: 4_u32, contextId: 5_u32, streamId: 6_u32, $($fields)*
        })
    };
}

macro_rules! kernel {
    ($layout:ident { $($fields:tt)* }) => {
        execution!($layout {
            gridX: 11_u32, gridY: 12_u32, gridZ: 13_u32, blockX: 14_u32, blockY: 15_u32, blockZ: 16_u32,
            registersPerThread: 17_u16, staticSharedMemory: 18_u32, dynamicSharedMemory: 19_u32,
            localMemoryPerThread: 20_u32, localMemoryTotal: 21_u32, name: 22_usize, $($fields)*
        })
    };
}

/// JetPack 5's release, from its own header. That header also keeps the structs of JetPack 4's 10.2, whose sizes are
/// those that the real 10.2 steps by.
#[test]
fn records_in_the_structs_of_10_2_and_11_4_give_each_field() {
    let kernel = |graph| format!("1 2 3 4 5 6 {graph} kernel [11, 12, 13] [14, 15, 16] 17 18 19 20 21");
    let of_10_2 = [
        (kernel!(CUpti_ActivityKernel4 { kind: KERNEL }), kernel(0)),
        (
            execution!(CUpti_ActivityMemcpy {
                kind: MEMCPY,
                copyKind: 1_u8,
                srcKind: 2_u8,
                dstKind: 3_u8,
                bytes: 9_u64
            }),
            "1 2 3 4 5 6 0 copy 1 2 3 9".into(),
        ),
        (execution!(CUpti_ActivityMemset { kind: MEMSET, bytes: 9_u64 }), "1 2 3 4 5 6 0 memset 9".into()),
    ];
    let allocation = |pool_type: u32| {
        laid_out!(CUpti_ActivityMemory2 {
            kind: MEMORY, memoryOperationType: 1_u32, memoryKind: 5_u32, address: 7_u64, bytes: 8_u64, timestamp: 1_u64,
            contextId: 5_u32, memoryPoolConfig.memoryPoolType: pool_type, memoryPoolConfig.address: 30_u64,
            memoryPoolConfig.pool: 31_u64,
        })
    };
    let of_11_4 = [
        (kernel!(CUpti_ActivityKernel6 { kind: KERNEL, graphId: 7_u32 }), kernel(7)),
        (
            execution!(CUpti_ActivityMemcpy4 {
                kind: MEMCPY,
                copyKind: 1_u8,
                srcKind: 2_u8,
                dstKind: 3_u8,
                bytes: 9_u64,
                graphId: 7_u32
            }),
            "1 2 3 4 5 6 7 copy 1 2 3 9".into(),
        ),
        (
            execution!(CUpti_ActivityMemset3 { kind: MEMSET, bytes: 9_u64, graphId: 7_u32 }),
            "1 2 3 4 5 6 7 memset 9".into(),
        ),
        (allocation(0), "1 7 managed 8 5".into()),
        (allocation(LOCAL_POOL), "1 30 pool 31".into()),
        (
            laid_out!(CUpti_ActivityMemoryPool {
                kind: POOL,
                memoryPoolOperationType: 3_u32,
                memoryPoolType: LOCAL_POOL,
                address: 30_u64,
                size: 32_u64,
                timestamp: 1_u64,
            }),
            "1 30 pool 32".into(),
        ),
    ];
    let read_back = |bytes: &[u8], version| {
        let name_at = |address| {
            assert_eq!(address, 22);
            NameId(0)
        };
        as_c_prints_it(read(bytes, version, name_at).unwrap())
    };
    for ((version, sizes), records) in LAYOUTS.into_iter().zip([&of_10_2[..], &of_11_4]) {
        for (bytes, fields) in records {
            assert_eq!((read_back(bytes, version), bytes.len()), (fields.clone(), sizes[column_of(bytes)]));
        }
    }
    assert_eq!(read_back(&kernel!(CUpti_ActivityCdpKernel { kind: CHILD_KERNEL }), 12), kernel(0));
}

/// Each release gets the captured records, cut or padded to its sizes.
#[test]
fn each_layout_from_10_2_on_reads_the_same_and_nothing_of_the_next_record() {
    for ((layout_version, sizes), (version, bytes, _)) in
        LAYOUTS.into_iter().flat_map(|it| captured().map(move |row| (it, row)))
    {
        let size = sizes[column_of(&bytes)];
        let mut expected = read(&bytes, version, |_| NameId(0)).filter(|_| size > 0);
        if let Some(Record::Execution(execution)) = expected.as_mut().filter(|_| !have_graph_ids(layout_version)) {
            execution.operation.graph = 0;
            execution.node *= u64::from(have_node_ids(layout_version));
        }
        let resized: Vec<_> = bytes.iter().copied().chain([0xee; 256]).take(size).collect();
        assert_eq!(read(&resized, layout_version, |_| NameId(0)), expected, "{layout_version}");
    }
}

#[test]
fn cut_and_unknown_records_are_passed_over() {
    for (version, bytes, _) in captured() {
        assert!((0..40).all(|length| read(&bytes[..length], version, |_| NameId(0)).is_none()));
    }
    assert_eq!(read(&[200; 256], 24, |_| NameId(0)), None);
}
