//! A disk that fills. The rest of the black box is tested end to end.

use std::path::Path;

use tegralens_protocol::{Events, Log, Payload, event};

use super::*;
use crate::stepper::Stepper;

#[test]
fn it_pauses_while_the_disk_is_nearly_full_and_then_catches_up() {
    let (directory, _) = crate::files::tree(&[("proc/meminfo", "MemTotal: 8000 kB\n")]);
    let options = BlackBoxOptions { size_bytes: 1 << 20, keeps_all_kernels: false };
    let mut stepper = Stepper::new(directory.path(), directory.path().into(), options, READ_PERIOD, 0);
    let (mut now_ns, mut live) = (0, Vec::new());
    let mut run = |gauge: shelf::Gauge| {
        stepper.scribe.shelf.gauge = gauge;
        for _ in 0..40 {
            now_ns += READ_PERIOD.as_nanos() as u64;
            stepper.sample(now_ns);
            live.extend(stepper.write(now_ns));
        }
        let Inventory { files, problem, .. } = stepper.scribe.inventory(now_ns);
        (files.iter().map(|file| file.bytes).sum::<u64>(), problem)
    };
    assert_eq!(run(|_: &Path| Ok([256 << 20, 16 << 30])).1, None);
    let (paused_bytes, problem) = run(|_| Ok([255 << 20, 16 << 30]));
    assert!(problem.as_ref().unwrap().ends_with("the disk is nearly full. Free some space, and it goes on by itself"));
    assert_eq!(run(|_| Ok([300 << 20, 16 << 30])), (paused_bytes, problem));
    assert_eq!(run(|_| Ok([400 << 20, 16 << 30])).1, None);

    let events = live.iter().filter_map(|frame| Events::from_frame(frame).ok()).flat_map(|events| events.0);
    assert_eq!(events.map(|event| event.kind).collect::<Vec<_>>(), [event::BLACK_BOX_PAUSED, event::BLACK_BOX_RESUMED]);
    let shelf = &stepper.scribe.shelf;
    live.retain(|frame| frame.log() == Log::Readings);
    let mut replayed = Vec::new();
    shelf.replay(shelf.list()[0].run_id, Default::default(), &mut |frame| {
        replayed.push(frame);
        Some(())
    });
    assert_eq!(replayed, live);
}
