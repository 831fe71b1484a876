//! A disk that fills. The rest of the black box is tested end to end.

use std::path::Path;

use tegralens_protocol::{ActivityEncoder, Decoder, Events, Log, Operation, Payload, ProbeStatus, Queue, Work, event};

use super::*;
use crate::serve::simulation::SimulatedAgent;

#[test]
fn the_kernels_of_a_program_that_came_and_went_during_a_pause_are_counted_as_lost() {
    let (directory, _) = crate::host::files::tree(&[("proc/meminfo", "MemTotal: 8000 kB\n")]);
    let options = BlackBoxOptions { size_bytes: 1 << 20, keeps_all_kernels: false };
    let mut simulation = SimulatedAgent::new(directory.path(), directory.path().into(), options, READ_PERIOD, 0);
    let mut encoder = ActivityEncoder::default();
    (1..=5).for_each(|start_ns| {
        encoder.push(&Operation { queue: Queue::default(), graph: 1, work: Work::Graph }, start_ns, 9, 0)
    });
    let sent = [ProbeStatus::default().to_frame(9).unwrap(), encoder.finish(9).unwrap().unwrap()];
    for second in 1..30 {
        let now_ns = second * 1_000_000_000;
        simulation.black_box_writer.storage.disk_space =
            if (5..15).contains(&second) { |_| Ok([0, 1 << 30]) } else { |_| Ok([1 << 30; 2]) };
        if second == 10 {
            simulation
                .receive_from_probe(7, &[sent[0].as_bytes(), sent[1].as_bytes()].concat(), now_ns)
                .unwrap()
                .unwrap();
        }
        simulation.sample(now_ns);
        simulation.write(now_ns);
    }
    let (storage, mut decoder) = (&simulation.black_box_writer.storage, Decoder::default());
    let activity =
        storage.list().into_iter().flat_map(|file| storage.frames(&file)).filter(|it| it.log() == Log::Activity);
    assert_eq!(activity.map(|frame| decoder.decode(&frame).unwrap().lost).sum::<u64>(), 5);
}

#[test]
fn it_pauses_while_the_disk_is_nearly_full_and_then_catches_up() {
    let (directory, _) = crate::host::files::tree(&[("proc/meminfo", "MemTotal: 8000 kB\n")]);
    let options = BlackBoxOptions { size_bytes: 1 << 20, keeps_all_kernels: false };
    let mut simulation = SimulatedAgent::new(directory.path(), directory.path().into(), options, READ_PERIOD, 0);
    let (mut now_ns, mut live) = (0, Vec::new());
    let mut run = |disk_space: storage::DiskSpaceReader| {
        simulation.black_box_writer.storage.disk_space = disk_space;
        for _ in 0..40 {
            now_ns += READ_PERIOD.as_nanos() as u64;
            simulation.sample(now_ns);
            live.extend(simulation.write(now_ns));
        }
        let Inventory { files, problem, .. } = simulation.black_box_writer.inventory(now_ns);
        (files.iter().map(|file| file.bytes).sum::<u64>(), problem)
    };
    assert_eq!(run(|_: &Path| Ok([256 << 20, 16 << 30])).1, None);
    let (paused_bytes, problem) = run(|_| Ok([255 << 20, 16 << 30]));
    assert!(problem.as_ref().unwrap().ends_with("the disk is nearly full. Free some space, and it goes on by itself"));
    assert_eq!(run(|_| Ok([300 << 20, 16 << 30])), (paused_bytes, problem));
    assert_eq!(run(|_| Ok([400 << 20, 16 << 30])).1, None);

    let events = live.iter().filter_map(|frame| Events::from_frame(frame).ok()).flat_map(|events| events.0);
    assert_eq!(events.map(|event| event.kind).collect::<Vec<_>>(), [event::BLACK_BOX_PAUSED, event::BLACK_BOX_RESUMED]);
    let storage = &simulation.black_box_writer.storage;
    live.retain(|frame| frame.log() == Log::Readings);
    let mut replayed = Vec::new();
    storage.replay(storage.list()[0].run_id, Default::default(), &mut |frame| {
        replayed.push(frame);
        Some(())
    });
    assert_eq!(replayed, live);
}
