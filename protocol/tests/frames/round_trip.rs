//! What is encoded comes back, across segments and at the limits.

use tegralens_protocol::*;

use crate::{Stamper, golden};

/// A number of any magnitude.
fn number(random: &mut fastrand::Rng) -> u64 {
    random.u64(..) >> random.u32(0..64)
}

#[test]
fn readings_and_gaps_come_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut encoder, mut decoder) = (ReadingsEncoder::default(), Decoder::default());
    for tick in 1..300 {
        let mut sent = Vec::new();
        for row in 0..random.u64(1..4) {
            for index in
                (0..40).filter(|&index| index == 0 || fastrand::Rng::with_seed(tick * 999 + row * 41 + index).bool())
            {
                let (time_ns, metric) = (tick * 100_000_000 + row, Metric::new(format!("m{index}"), "count"));
                let gap = Gap::new(GapCause::Failed, format!("{tick} {row}"));
                let raw = if random.u8(0..9) == 0 {
                    Err(&gap)
                } else {
                    Ok((number(&mut random) as i64).wrapping_mul([1, 4, -76_800][index as usize % 3]))
                };
                encoder.push(time_ns, &metric, raw);
                sent.push((time_ns, metric.name, raw.map(|raw| raw as f64).map_err(Gap::clone)));
            }
        }
        let frame = encoder.finish().unwrap().unwrap();
        let Message::Readings(batch) = decoder.decode(&frame).unwrap().message else { panic!() };
        let mut received: Vec<_> = batch
            .readings
            .iter()
            .map(|reading| (reading.time_ns, batch.metrics[reading.metric].name.clone(), reading.value.clone()))
            .collect();
        for list in [&mut sent, &mut received] {
            list.sort_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));
        }
        assert_eq!(received, sent);
    }
}

#[test]
fn process_tables_come_back() {
    let mut random = fastrand::Rng::with_seed(2);
    let (mut encoder, mut decoder) = (ProcessesEncoder::default(), Decoder::default());
    let usage = |random: &mut fastrand::Rng| {
        let [gpu_bytes, cpu_bytes, mapped_bytes] = [(); 3].map(|()| random.bool().then(|| number(random)));
        Usage { gpu_bytes, cpu_bytes, mapped_bytes, cpu_load_permille: random.bool().then(|| random.u32(..)) }
    };
    for second in 0..40 {
        let processes = (0..60).filter_map(|pid| {
            let mut process = Process::new(pid, format!("name {}", second / 7));
            let [user, command, container, ros_node] =
                [(); 4].map(|()| random.bool().then(|| random.u8(..3).to_string()));
            process.details = ProcessDetails { user, command, container, ros_node }.into();
            process.usage = usage(&mut random);
            random.bool().then_some(process)
        });
        let processes = processes.collect();
        let containers = vec![Container { name: "web".into(), usage: usage(&mut random) }];
        let table = ProcessTable { processes, containers, omitted: second as u32 };
        let frame = encoder.encode(second * 1_000_000_000, &table).unwrap();
        let Message::Processes(mut received) = decoder.decode(&frame).unwrap().message else { panic!() };
        received.processes.sort_by_key(|process| process.pid);
        assert_eq!(received, table);
    }
}

#[test]
fn a_long_command_line_is_cut_and_costs_no_table() {
    let mut process = Process::new(1, "long");
    process.details = ProcessDetails { command: Some("é".repeat(5000)), ..ProcessDetails::default() }.into();
    let table = ProcessTable { processes: vec![process], ..ProcessTable::default() };
    let frame = ProcessesEncoder::default().encode(0, &table).unwrap();
    let mut decoder = Decoder::default();
    let Message::Processes(received) = decoder.decode(&frame).unwrap().message else { panic!() };
    assert_eq!(received.processes[0].details.command, Some("é".repeat(512)));
}

#[test]
fn activity_comes_back_through_full_batches_and_full_dictionaries() {
    let mut random = fastrand::Rng::with_seed(3);
    // Few shapes fill a batch, many fill the operations, and long names fill the names.
    for (count, shapes, name_bytes) in [(40_000, 50, 10), (20_000, u32::MAX, 10), (300, u32::MAX, 16_000)] {
        let (mut encoder, mut decoder) = (ActivityEncoder::default(), Decoder::default());
        let (mut sent, mut received, mut frames) = (Vec::new(), Vec::new(), 0);
        for index in 1..=count {
            let shape = random.u32(..shapes);
            let name = format!("{:0>name_bytes$}", shape % 1000);
            let launch = Launch { grid: [shape; 3], block: [shape; 3], local_bytes: shape, ..Launch::default() };
            let queue = Queue { device: shape, context: shape, stream: shape };
            let start_ns = 1 + (number(&mut random) >> 5);
            let (end_ns, correlation) = (start_ns + (number(&mut random) >> 5), random.u32(..));
            let work = Work::Kernel { name: encoder.name(&name), launch };
            encoder.push(&Operation { queue, graph: shape, work }, start_ns, end_ns, correlation);
            sent.push((name, launch, queue, start_ns, end_ns, correlation));

            if encoder.is_full() || index == count {
                let frame = encoder.finish(1).unwrap().unwrap();
                let Message::Activity(batch) = decoder.decode(&frame).unwrap().message else { panic!() };
                received.extend(batch.spans.iter().map(|span| {
                    let Operation { queue, work: Work::Kernel { name, launch }, .. } = batch.operations[span.operation]
                    else {
                        panic!()
                    };
                    (batch.names[name.0 as usize].clone(), launch, queue, span.start_ns, span.end_ns, span.correlation)
                }));
                frames += 1;
            }
        }
        assert!(frames > 2 && received == sent);
    }
}

#[test]
fn a_stream_may_be_split_at_any_byte() {
    let frames = golden::frames();
    let stream: Vec<u8> = frames.iter().flat_map(Frame::as_bytes).copied().collect();
    for piece_bytes in 1..200 {
        let (mut splitter, mut received) = (FrameSplitter::default(), Vec::new());
        for piece in stream.chunks(piece_bytes) {
            splitter.push(piece);
            received.extend(std::iter::from_fn(|| splitter.pop().unwrap()));
        }
        assert_eq!(received, frames);
    }
}

#[test]
fn whatever_frames_are_missing_no_value_is_wrong_and_every_other_is_counted() {
    let (mut encoder, mut stamper) = (ReadingsEncoder::default(), Stamper::default());
    let frames: Vec<_> = (0..200)
        .map(|second| {
            encoder.push(second * 1_000_000_000, &Metric::new("m", "count"), Ok((second * second) as i64));
            stamper.stamp(Log::Readings, encoder.finish().unwrap().unwrap(), 1)
        })
        .collect();
    for seed in 0..50 {
        let (mut random, mut decoder) = (fastrand::Rng::with_seed(seed), Decoder::default());
        let (mut values, mut lost) = (0, 0);
        for (second, frame) in frames.iter().enumerate().filter(|(second, _)| second % 199 == 0 || random.u8(0..10) > 0)
        {
            let decoded = decoder.decode(frame).unwrap();
            lost += decoded.lost;
            if let Message::Readings(batch) = decoded.message {
                assert_eq!(batch.readings[0].value, Ok((second * second) as f64));
                values += 1;
            }
        }
        assert!(values > 80 && lost > 0);
        assert_eq!(values + lost, 200);
    }
}

#[test]
fn the_first_kernel_after_a_long_pause_starts_a_segment() {
    let mut encoder = ActivityEncoder::default();
    let operation = Operation { queue: Queue::default(), graph: 0, work: Work::Memset { bytes: 1 } };
    for time_ns in [1, 10 * SEGMENT_NS] {
        assert_eq!(encoder.finish(time_ns).unwrap(), None);
        encoder.push(&operation, time_ns, time_ns, 0);
        assert!(encoder.finish(time_ns).unwrap().unwrap().starts_segment());
    }
}
