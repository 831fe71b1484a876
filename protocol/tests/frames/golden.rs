//! One wire frame of each kind, as format 1 has them.

use tegralens_protocol::recording::{Reader, Writer};
use tegralens_protocol::*;

use crate::Stamper;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/golden/1/recording.mcap");
const FRAMES_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/golden/1/frames.bin");
const LABELS_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/golden/1/label-frames.bin");
const START_NS: u64 = 1_000_000_000_000;
const TICK_NS: u64 = 100_000_000;

pub(crate) fn frames() -> Vec<Frame> {
    let mut stamper = Stamper::default();
    let board = Board {
        run_id: 0x0123_4567_89ab_cdef,
        boot_id: "boot".into(),
        wall_clock_ns: 1_700_000_000_000_000_000,
        name: "golden".into(),
        model: Some("made-up test data".into()),
        module: Some("p3701-0000".into()),
        soc: Some("tegra234".into()),
        l4t: Some("36.4.3".into()),
        jetpack: Some("6.2".into()),
        power_mode: None,
    };
    let mut frames = vec![board.to_frame(START_NS).unwrap(), Begin.to_frame(START_NS).unwrap()];
    frames.push(Excerpt { length_ns: 3 * TICK_NS }.to_frame(START_NS).unwrap());
    frames.push(Note { run_id: board.run_id, text: "A remark.".into() }.to_frame(START_NS + TICK_NS).unwrap());

    let (mut readings, mut tables) = (ReadingsEncoder::default(), ProcessesEncoder::default());
    for (tick, permille) in [(1, 100), (2, 904), (3, 496)] {
        let time_ns = START_NS + tick * TICK_NS;
        readings.push(time_ns, &Metric::new("gpu.load", "percent").scaled(1, 10), Ok(permille));
        readings.push(
            time_ns,
            &Metric::new("emc.load", "percent"),
            Err(&Gap::new(GapCause::NeedsRoot, "start the agent with sudo")),
        );
        frames.push(stamper.stamp(Log::Readings, readings.finish().unwrap().unwrap(), 1));
        let mut process = Process::new(4242, "yolo");
        let usage = Usage {
            gpu_bytes: Some(tick << 20),
            cpu_bytes: None,
            mapped_bytes: Some(4096),
            cpu_load_permille: Some(250),
        };
        let [user, command, container] = ["robot", "yolo --api-key ***", "vision"].map(|text| Some(text.to_owned()));
        (process.usage, process.details) = (usage, ProcessDetails { user, command, container, ros_node: None }.into());
        let containers = vec![Container { name: "vision".into(), usage }];
        frames.push(stamper.stamp(
            Log::Readings,
            tables.encode(time_ns, &ProcessTable { processes: vec![process], containers, omitted: 9 }).unwrap(),
            0,
        ));
    }

    let end_ns = START_NS + 3 * TICK_NS;
    let exit =
        Event { process: Some((4242, "yolo".into())), gpu_bytes: Some(4 << 20), ..Event::new(event::PROCESS_EXIT, "") };
    let events = Events(vec![Event::new(event::OVER_CURRENT, "soctherm: OC ALARM 0x00000001"), exit]);
    frames.push(stamper.stamp(Log::Readings, events.to_frame(end_ns).unwrap(), 0));
    let source = Source { pid: 4242, status: status(), ended: false };
    frames.push(stamper.stamp(Log::Activity, Missed { frames: 1, items: 10 }.to_frame(end_ns).unwrap(), 10));
    frames.push(stamper.stamp(Log::Activity, source.to_frame(end_ns).unwrap(), 0));

    let mut activity = ActivityEncoder::default();
    let launch = Launch {
        grid: [1, 2, 3],
        block: [4, 5, 6],
        registers: 7,
        static_shared_bytes: 8,
        dynamic_shared_bytes: 9,
        local_bytes: 10,
        local_total_bytes: 16 * 1536 * 640,
    };
    let mut kernel = |name| Work::Kernel { name: activity.name(name), launch };
    let (rare, frequent) = (kernel("_ZN4demo4rareIfEEvPT_i"), kernel("frequent"));
    let first = [
        (Work::Copy { direction: 1, from_memory: 2, to_memory: 3, bytes: 4096 }, 80_000),
        (Work::Memset { bytes: 512 }, 20_000),
        (rare, 1_600_000),
    ];
    let second = (0..200).map(|index| (frequent, 1000 + index % 2 * 1000)).collect();
    let mut time_ns = START_NS;
    for batch in [first.to_vec(), second] {
        for (correlation, (work, duration_ns)) in (1..).zip(batch) {
            let operation = Operation { queue: Queue { device: 0, context: 1, stream: 7 }, graph: 2, work };
            activity.push(&operation, time_ns + 500, time_ns + 500 + duration_ns, correlation);
            time_ns += 500 + duration_ns;
        }
        activity.count_lost(1);
        let operations = activity.pending_operations();
        frames.push(stamper.stamp(Log::Activity, activity.finish(end_ns).unwrap().unwrap(), operations));
    }
    frames.extend(other_sorts_of_work(&mut stamper, end_ns));
    frames.push(stamper.stamp(Log::Activity, memory(end_ns).to_frame(end_ns).unwrap(), 0));
    frames
}

/// The wire frames of a recording, and the kinds that only a black box, an import, a probe's socket or a sampler has.
pub(crate) fn all_frames() -> Vec<Frame> {
    let (mut frames, end_ns) = (frames(), START_NS + 3 * TICK_NS);
    let mut stamper = Stamper([Position::default(), frames.last().unwrap().position().unwrap()]);
    frames.extend(black_box_work(&mut stamper, end_ns));
    frames.push(Remark { text: "All values are made up.".into(), is_loss: false }.to_frame(end_ns).unwrap());
    frames.push(status().to_frame(end_ns).unwrap());
    frames.push(SetTracing { pid: Some(4242), tracing: status().tracing }.to_frame(end_ns).unwrap());
    let metric = Metric::new("counter.sm_active", "percent").scaled(1, 10);
    let columns = vec![CounterColumn { metric, raws: vec![Some(995), None, Some(8)] }];
    let counters = Counters { number: 7, start_ns: START_NS, end_ns: START_NS + 3_000_000, columns, problem: None };
    frames.push(stamper.stamp(Log::Activity, counters.to_frame(end_ns).unwrap(), 0));
    frames
}

/// Three executions summed up in a digest, and again in a detail frame.
fn black_box_work(stamper: &mut Stamper, end_ns: u64) -> [Frame; 2] {
    let mut activity = ActivityEncoder::default();
    let operation = Operation {
        queue: Queue::default(),
        graph: 0,
        work: Work::Kernel { name: activity.name("summed"), launch: Launch::default() },
    };
    let from_ns = START_NS + 6_000_000;
    for (start_ns, duration_ns) in [(0, 100_000), (200_000, 700_000), (1_000_000, 200_000)] {
        activity.push(&operation, from_ns + start_ns, from_ns + start_ns + duration_ns, 0);
    }
    let sum = Sum {
        operation: 0,
        count: 3,
        total_ns: 1_000_000,
        min_ns: 100_000,
        max_ns: 700_000,
        longest_age_ns: 300_000,
        bytes: 0,
    };
    let period = Period {
        from_ns,
        to_ns: from_ns + 1_200_000,
        busy_ns: 1_000_000,
        sent_ns: [end_ns; 2],
        weight: None,
        sums: vec![sum],
    };
    let digest =
        Digest { names: vec!["summed".into()], operations: vec![operation], periods: vec![period], records: 3 };
    [
        stamper.stamp(Log::Activity, digest.to_frame(end_ns).unwrap(), 3),
        stamper.stamp(Log::Activity, activity.finish(end_ns).unwrap().unwrap(), 0).into_close_up(),
    ]
}

fn status() -> ProbeStatus {
    let device = Device {
        id: 0,
        compute_capability: [8, 7],
        multiprocessors: 16,
        max_threads: 1536,
        max_blocks: 16,
        registers: 65_536,
        shared_bytes: 164 << 10,
        reserved_shared_bytes: 1024,
    };
    ProbeStatus {
        program: "yolo".into(),
        problem: None,
        tracing: Tracing { mode: TraceMode::Full, nvtx: true },
        notes: vec!["A note.".into()],
        devices: vec![device],
        contexts: vec![Context { id: 1, device: 0, stack_limit_bytes: 1024 }],
        cost: Some(ProbeCost { records_per_second: 700, cpu_ppm: 1200 }),
    }
}

/// A segment with a call, a range and a sampled graph.
fn other_sorts_of_work(stamper: &mut Stamper, end_ns: u64) -> Option<Frame> {
    let mut activity = ActivityEncoder::default();
    let (call, range) = (activity.name("cuGraphLaunch"), activity.name("frame"));
    for (work, start_us, end_us) in [
        (Work::Call { name: call, thread: 4243, range: Some(range) }, 5010, 5020),
        (Work::Range { name: range, thread: 4243, depth: Some(0) }, 5000, 5200),
        (Work::Graph, 5030, 5130),
    ] {
        let operation = Operation { queue: Queue::default(), graph: 3 * u32::from(work.is_on_gpu()), work };
        activity.push(&operation, START_NS + 1000 * start_us, START_NS + 1000 * end_us, 900);
    }
    activity.weigh(20);
    Some(stamper.stamp(Log::Activity, activity.finish(end_ns).unwrap()?, 3))
}

/// One kernel in two layers and in none, and a range on a thread with a name.
pub(crate) fn label_frames() -> Vec<Frame> {
    let (mut activity, mut stamper) = (ActivityEncoder::default(), Stamper::default());
    let kernel = Work::Kernel { name: activity.name("conv"), launch: Launch::default() };
    let range = Work::Range { name: activity.name("frame 7"), thread: 4243, depth: Some(0) };
    let label = |name: &str, begun| RangeLabel {
        ranges: ["frame #".into(), name.into()].into(),
        begun,
        captured: 1,
        thread: 4243,
    };
    let work = [(kernel, Some(label("stem", 3))), (kernel, Some(label("head", 2))), (kernel, None), (range, None)];
    for (index, (work, label)) in (1..).zip(work) {
        let (operation, start_ns) = (Operation { queue: Queue::default(), graph: 0, work }, START_NS + index * 1000);
        activity.push_labelled(&operation, label.as_ref(), start_ns, start_ns + 500, 9);
    }
    activity.name_thread(4243, "decoder");
    let frames = [activity.finish_labels(START_NS + TICK_NS), activity.finish(START_NS + TICK_NS)];
    frames
        .into_iter()
        .zip([0, 4])
        .map(|(frame, items)| stamper.stamp(Log::Activity, frame.unwrap().unwrap(), items))
        .collect()
}

fn memory(time_ns: u64) -> CudaMemory {
    let failure =
        FailedAllocation { time_ns, count: 1, call: "cuMemAlloc".into(), asked_bytes: Some(8 << 30), error: 2 };
    CudaMemory {
        levels: vec![MemoryLevel { time_ns, bytes: [3 << 20, 4096, 0, 0, 0, 0, 0] }],
        allocations: [5, 1, 0, 0, 0, 0, 0],
        frees: [2, 0, 0, 0, 0, 0, 0],
        failed: 1,
        failures: vec![failure],
        is_partial: false,
    }
}

/// Writes a recording with one chunk for each wire frame.
pub(crate) fn recording(frames: &[Frame]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for frame in frames {
        writer.write(frame).unwrap();
        writer.flush().unwrap();
    }
    writer.finish().unwrap()
}

fn assert_are_todays(golden: Vec<Frame>, todays: Vec<Frame>) {
    let (mut golden_decoder, mut decoder) = (Decoder::default(), Decoder::default());
    assert_eq!(golden.len(), todays.len());
    for (golden, frame) in golden.into_iter().zip(todays) {
        assert_eq!(
            format!("{:?}", decoder.decode(&frame).unwrap()),
            format!("{:?}", golden_decoder.decode(&golden).unwrap())
        );
        // Another release of zstd may compress to other bytes.
        let is_compressed = golden.as_bytes()[6] & 1 == 1;
        assert!(is_compressed || frame == golden, "{frame:?} is not {golden:?}");
    }
}

#[test]
fn todays_frames_are_those_of_the_golden_recording() {
    let mut reader = Reader::new(std::fs::File::open(FILE).unwrap()).unwrap();
    assert_are_todays(std::iter::from_fn(|| reader.next_frame().unwrap()).collect(), frames());
    assert_eq!(reader.damage(), Default::default());
}

#[test]
fn todays_frames_are_the_golden_frames() {
    let mut splitter = FrameSplitter::default();
    splitter.push(&std::fs::read(FRAMES_FILE).unwrap());
    assert_are_todays(std::iter::from_fn(|| splitter.pop().unwrap()).collect(), all_frames());
}

#[test]
fn the_viewers_clock_has_the_bytes_of_format_1() {
    let clock = ViewerClock { run_id: 7, wall_clock_ns: 1_798_423_080_000_000_000 };
    let golden = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/golden/1/clock-frame.bin")).unwrap();
    assert_eq!(clock.to_frame(5).unwrap().as_bytes(), golden);
    let frame = Frame::from_bytes(&golden).unwrap();
    assert!(matches!(Decoder::default().decode(&frame).unwrap().message, Message::ViewerClock(read) if read == clock));
}

#[test]
fn the_golden_labels_reach_their_operations() {
    let (mut splitter, mut labels) = (FrameSplitter::default(), SegmentLabels::default());
    splitter.push(&std::fs::read(LABELS_FILE).unwrap());
    let golden: Vec<_> = std::iter::from_fn(|| splitter.pop().unwrap()).collect();
    let Message::Labels(held) = Decoder::default().decode(&golden[0]).unwrap().message else { panic!() };
    labels.hold(&golden[0], held);
    assert!(labels.advance(&golden[1]));
    let paths = [0, 1, 2].map(|operation| labels.of(operation).map(|label| label.ranges.join("/")));
    assert_eq!(paths, [Some("frame #/stem".into()), Some("frame #/head".into()), None]);
    assert_eq!(labels.thread_names()[&4243], "decoder");
    assert_are_todays(golden, label_frames());
}

#[test]
#[ignore = "makes the golden files of a new format version"]
fn write_the_golden_files() {
    let [labels, stream] =
        [label_frames(), all_frames()].map(|it| it.iter().flat_map(Frame::as_bytes).copied().collect());
    for (path, bytes) in [(LABELS_FILE, labels), (FRAMES_FILE, stream), (FILE, recording(&frames()))] {
        std::io::Write::write_all(&mut std::fs::File::create_new(path).unwrap(), &bytes).unwrap();
    }
}
