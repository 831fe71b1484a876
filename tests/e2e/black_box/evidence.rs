//! What a black box must keep whatever programs do, and what a pull must say of its gaps.

use tegralens_model::edit::{BlackBoxMerger, ListedFile};
use tegralens_protocol::{Launch, Log, Operation, ProbeStatus, Queue, Work};

use super::*;
use crate::board::events;

impl Boot<'_> {
    /// For each half second, a program sends `bytes` of names that do not compress, and fails as often as it can.
    fn flood(&mut self, seconds: u64, bytes: usize) {
        let mut random = fastrand::Rng::with_seed(self.now_ns);
        let mut noise = |length| std::iter::repeat_with(|| random.alphanumeric()).take(length).collect::<String>();
        for pid in 0..2 * seconds as u32 {
            let (mut encoder, now_ns) = (ActivityEncoder::default(), self.now_ns);
            let mut frames =
                vec![ProbeStatus { program: noise(1000), ..ProbeStatus::default() }.to_frame(now_ns).unwrap()];
            for _ in 0..bytes / 4000 {
                let work = Work::Kernel { name: encoder.name(&noise(4000)), launch: Launch::default() };
                encoder.push(&Operation { queue: Queue::default(), graph: 0, work }, now_ns - 1, now_ns, 0);
                let failure =
                    FailedAllocation { time_ns: now_ns, count: 1, call: noise(128), asked_bytes: None, error: 2 };
                let memory = CudaMemory { failures: vec![failure; 4], ..CudaMemory::default() };
                frames.extend([encoder.finish(now_ns).unwrap().unwrap(), memory.to_frame(now_ns).unwrap()]);
            }
            let bytes: Vec<_> = frames.iter().flat_map(Frame::as_bytes).copied().collect();
            self.simulation.receive_from_probe(pid + 1, &bytes, now_ns).unwrap().unwrap();
            self.step();
        }
    }
}

fn kills(report: &Value) -> usize {
    report["events"].as_array().unwrap().iter().filter(|event| event["kind"] == "oom_kill").count()
}

#[test]
fn a_flood_of_many_times_its_size_pushes_out_no_reading_and_no_kill() {
    const SIZE_BYTES: u64 = 1 << 20;

    for keeps_all_kernels in [false, true] {
        let rig = Rig::new(ORIN);
        let mut boot = Boot::new(&rig, "first", SIZE_BYTES, keeps_all_kernels);
        boot.run(20);
        events::log(&rig, 2, "Killed process 5 (victim) total-vm:1kB");
        for _ in 0..30 {
            boot.flood(2, 80_000);
            assert!(files(&rig).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= SIZE_BYTES);
        }
        let live = boot.shut_down();
        let (_agent, ticket) = rig.start(&mut serve(&rig));
        let report = pull(&rig, &ticket, &[]);
        let first_boot_ns = live.span_ns().unwrap();
        let loads = |store: &Store| store.series("gpu.load").unwrap().lines(first_boot_ns.clone(), 1).remove(0);
        let (pulled, live) = (loads(&store_of(&rig, "pulled.mcap")), loads(&live));
        assert!(live.len() > 150 && pulled.starts_with(&live), "{pulled:?} {live:?}");
        assert_eq!(json!([kills(&report), report["lost"]["readings"], report["complete"]]), json!([1, 0, false]));
        assert!(report["warnings"].to_string().contains("has deleted older kernels"), "{}", report["warnings"]);
        assert!(report["missing"].as_array().unwrap().iter().all(|row| row["data"] == "kernels"));
    }
}

#[test]
fn a_kill_has_its_single_kernels_after_a_storm_of_failed_allocations() {
    let rig = Rig::new(ORIN);
    let mut boot = Boot::new(&rig, "first", 1 << 20, false);
    let mut workload = Workload::default().started("detector", boot.now_ns);
    boot.trace(&mut workload, 60, &Vec::from_iter(0..60));
    events::log(&rig, 2, "Killed process 4242 (detector) total-vm:1kB");
    boot.trace(&mut workload, 2, &[0, 1]);
    boot.shut_down();
    let (_agent, ticket) = rig.start(&mut serve(&rig));
    pull(&rig, &ticket, &[]);

    // The kill was at 80 s.
    let pulled = store_of(&rig, "pulled.mcap");
    let has_bars = |from_s: i64| {
        let range_ns = from_s * SECOND_NS as i64..=(from_s + 1) * SECOND_NS as i64;
        pulled.activity().lanes().iter().any(|lane| !lane.cells(&range_ns, 1).bars.is_empty())
    };
    assert_eq!([65, 75, 79, 81].map(has_bars), [false, true, true, true]);
}

#[test]
fn a_pull_is_complete_with_all_files_and_with_no_file_less() {
    let rig = Rig::new(ORIN);
    for (id, seconds) in [("first", 150), ("second", 4), ("third", 150)] {
        let mut boot = Boot::new(&rig, id, 256 << 10, false);
        boot.run(seconds);
        boot.shut_down();
    }
    let whole: Vec<_> = files(&rig).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)).collect();
    assert!(whole.len() >= 7);
    // Without the oldest, a black box looks as if it had rotated, which is a loss only to a span that reaches back so
    // far.
    for missing in 0..=whole.len() {
        std::fs::remove_dir_all(rig.path("state/black-box")).unwrap();
        std::fs::create_dir(rig.path("state/black-box")).unwrap();
        let kept = whole.iter().enumerate().filter(|(index, _)| *index != missing);
        kept.for_each(|(_, (bytes, file))| std::fs::write(file, bytes).unwrap());
        let (_agent, ticket) = rig.start(&mut serve(&rig));
        let report = pull(&rig, &ticket, &["--since", "1h"]);
        assert_eq!(report["complete"], missing == whole.len(), "without file {missing}: {}", report["warnings"]);
        let holes = store_of(&rig, "pulled.mcap").holes(Log::Readings, &(0..=i64::MAX)).to_vec();
        assert_eq!(holes.iter().any(|hole| hole.is_loss()), (1..whole.len()).contains(&missing));
    }
}

#[test]
fn a_pulled_span_holds_no_frame_and_no_name_from_outside_it() {
    let rig = Rig::new(ORIN);
    let mut boot = Boot::new(&rig, "first", 64 << 20, false);
    for (program, seconds) in [("earlier", 4), ("within", 4), ("later", 4)] {
        boot.trace(&mut Workload::default().started(program, boot.now_ns), seconds, &[1]);
        boot.run(4);
    }
    let inventory = boot.simulation.inventory(boot.now_ns);
    let listed = inventory.files.iter().map(|it| ListedFile { box_ms: it.box_ms, run_id: it.run_id, bytes: it.bytes });
    let (mut merger, mut frames) =
        (BlackBoxMerger::new(listed.collect(), Some(7750), 15_250, inventory.now_ms, false), Vec::new());
    let mut keep = |frame: &Frame| {
        frames.push(frame.clone());
        Ok(())
    };
    merger.add_file(0, &std::fs::read(&files(&rig)[0]).unwrap(), &mut keep).unwrap();
    frames.extend(merger.finish(false).unwrap());

    let text = crate::board::privacy::plain_text(&frames);
    assert_eq!(["earlier", "within", "later"].map(|program| text.contains(program)), [false, true, false]);
    assert!(frames.iter().all(|frame| (27_750..=35_250).contains(&(frame.time_ns() / 1_000_000))));
    let mut store = Store::default();
    frames.iter().for_each(|frame| store.ingest(frame));
    assert_eq!((store.loss_notices(), totals(&store).values().map(|[count, ..]| count).sum()), (vec![], 8000_u64));
}
