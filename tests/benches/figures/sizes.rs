//! Bytes for each reading and each kernel, on the wire (without QUIC's own headers) and in a recording.

use std::collections::BTreeMap;
use std::path::Path;

use tegralens_protocol::recording::Writer;
use tegralens_protocol::{
    Board, Decoder, Frame, Log, Message, Metric, Payload, Position, Process, ProcessTable, ProcessesEncoder,
    ReadingsEncoder,
};
use tegralens_tests::frames_of;

const SECOND_NS: u64 = 1_000_000_000;

/// A u64 time, a u16 id and an f64 value.
const PLAIN_READING_BYTES: usize = 18;

/// A u64 start, and a u32 each for the duration, the launch shape's id and the correlation id.
const PLAIN_KERNEL_BYTES: usize = 20;

/// On the wire, and on disk with a flush each second as the recorder has it.
fn wire_and_disk_bytes(frames: &[Frame]) -> [f64; 2] {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for second in frames.chunk_by(|one, next| one.time_ns() / SECOND_NS == next.time_ns() / SECOND_NS) {
        second.iter().for_each(|frame| writer.write(frame).unwrap());
        writer.flush().unwrap();
    }
    [frames.iter().map(|frame| frame.as_bytes().len()).sum(), writer.finish().unwrap().len()].map(|bytes| bytes as f64)
}

/// All that the readings log holds is charged to the readings: envelopes, names, process tables and board frames.
pub(crate) fn measure_readings(label: &str, frames: &[Frame]) {
    let logged: Vec<_> =
        frames.iter().filter(|frame| frame.log() == Log::Readings && frame.position().is_some()).cloned().collect();
    let (first, last) = (&logged[0], &logged[logged.len() - 1]);
    let readings = (last.position().unwrap().tally - first.position().unwrap().tally) as f64;
    let seconds = (last.time_ns() - first.time_ns()) as f64 / 1e9;
    let [wire, disk] = wire_and_disk_bytes(&logged);
    println!(
        "{label}, {:.0} readings a second: {:.2} B each on the wire, {:.2} B on disk (baseline, plain: {PLAIN_READING_BYTES} B); {:.0} MB a day on disk",
        readings / seconds,
        wire / readings,
        disk / readings,
        disk / seconds * 86_400.0 / 1e6,
    );
}

/// 80 metrics of a busy AGX Orin, made up: how many, the chance of a change in 100 ms, the size of a step, and how
/// many steps either way.
const SIMULATED: [(&str, u32, f64, f64, i64); 9] = [
    ("cpu.#.load", 13, 0.9, 10.0, 5),
    ("cpu.#.clock", 12, 0.3, 76_800.0, 10),
    ("memory.ledger.#", 14, 0.5, 4.0, 100),
    ("gpu.#", 2, 1.0, 1.0, 400),
    ("emc.#", 2, 1.0, 1.0, 20),
    ("engine.#.load", 8, 0.25, 1.0, 100),
    ("engine.#.clock", 13, 0.01, 1e6, 100),
    ("temperature.#", 11, 0.8, 31.25, 4),
    ("power.#", 5, 0.8, 39.7, 20),
];

/// No board is at hand that has 80 metrics, so this is a simulation, with all of them at 10 Hz.
pub(crate) fn measure_simulated_readings() {
    let mut random = fastrand::Rng::with_seed(1);
    let kinds = SIMULATED.iter().flat_map(|kind| (0..kind.1).map(move |index| (kind, index)));
    let mut metrics: Vec<_> =
        kinds.map(|(kind, index)| (Metric::new(kind.0.replace('#', &index.to_string()), "bytes"), kind, 0)).collect();
    let mut processes: Vec<_> = (0..32)
        .map(|index| Process::new(random.u32(..99_999), format!("{:.*}", 6 + index % 8, random.u64(..).to_string())))
        .collect();
    let (mut readings, mut tables) = (ReadingsEncoder::default(), ProcessesEncoder::default());
    let board = Board {
        boot_id: "0f8fad5b-d9cb-469f-a165-70867728950e".into(),
        model: Some("NVIDIA Jetson AGX Orin Developer Kit".into()),
        ..Board::default()
    };

    let (mut frames, mut position) = (Vec::new(), Position::default());
    let mut append = |frame: Frame, items| {
        position = Position { sequence: position.sequence + 1, tally: position.tally + items };
        frames.push(frame.stamped(Log::Readings, 0, position));
    };
    for tick in 0..6000 {
        let time_ns = 86_400 * SECOND_NS + tick * SECOND_NS / 10 + random.u64(..200_000);
        for (metric, (_, _, chance, step, steps), raw) in &mut metrics {
            if random.f64() < *chance {
                *raw = (step * (50 * steps + random.i64(-steps..=*steps)) as f64) as i64;
            }
            readings.push(time_ns, metric, Ok(*raw));
        }
        let frame = readings.finish().unwrap().unwrap();
        if frame.starts_segment() {
            append(Board { wall_clock_ns: random.i64(..), ..board.clone() }.to_frame(time_ns).unwrap(), 0);
        }
        append(frame, metrics.len() as u64);
        if tick % 10 == 0 {
            for (index, process) in processes.iter_mut().enumerate().filter(|(index, _)| tick == 0 || *index < 8) {
                process.usage.cpu_bytes = Some(4096 * (5000 * index as u64 + random.u64(..500)));
                process.usage.gpu_bytes = Some(if index < 2 { 1 << 30 } else { 0 });
                process.usage.cpu_load_permille = Some(if index < 8 { 10 * random.u32(..100) } else { 0 });
            }
            append(
                tables
                    .encode(
                        time_ns,
                        &ProcessTable { processes: processes.clone(), containers: Vec::new(), omitted: 368 },
                    )
                    .unwrap(),
                0,
            );
        }
    }
    measure_readings("simulated busy Orin", &frames);
}

/// For each traced program of a real recording. Copies and memsets count as kernels.
pub(crate) fn measure_kernels(recording: &Path) {
    let mut decoder = Decoder::default();
    let mut by_source = BTreeMap::<u32, (String, usize, Vec<Frame>)>::new();
    for frame in frames_of(recording).into_iter().filter(|frame| frame.log() == Log::Activity) {
        let (program, kernels, frames) = by_source.entry(frame.source()).or_default();
        match decoder.decode(&frame).unwrap().message {
            Message::Source(source) => *program = source.status.program,
            Message::Activity(batch) => *kernels += batch.spans.len(),
            _ => {}
        }
        frames.push(frame);
    }
    for (program, kernels, frames) in by_source.values() {
        let [wire, disk] = wire_and_disk_bytes(frames).map(|bytes| bytes / *kernels as f64);
        let file = recording.file_name().unwrap().display();
        println!(
            "{file}, {program}, {kernels} kernels: {wire:.2} B each on the wire, {disk:.2} B on disk (baseline, plain: {PLAIN_KERNEL_BYTES} B)"
        );
    }
}
