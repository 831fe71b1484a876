use tegralens_protocol::{
    ActivityEncoder, Begin, Gap, GapCause, Kind, Launch, Metric, Operation, Position, ProbeStatus, Queue,
    ReadingsEncoder, Source, Work,
};

use super::holes::Hole;
use super::*;

const SECOND: u64 = 1_000_000_000;

fn board(run_id: u64, boot_id: &str, wall_s: i64, time_s: u64) -> Frame {
    let board = Board { run_id, boot_id: boot_id.into(), wall_clock_ns: wall_s * SECOND as i64, ..Board::default() };
    board.to_frame(time_s * SECOND).unwrap()
}

fn reading(name: &str, time_s: u64, raw: Result<i64, &Gap>) -> Frame {
    let mut encoder = ReadingsEncoder::default();
    encoder.push(time_s * SECOND, &Metric::new(name, "count"), raw);
    encoder.finish().unwrap().unwrap()
}

/// One segment from `source`, with a kernel of 10 ns at each of the seconds.
fn kernels(source: u32, pid: u32, name: &str, seconds: std::ops::Range<u64>) -> [Frame; 2] {
    let mut encoder = ActivityEncoder::default();
    let work = Work::Kernel { name: encoder.name(name), launch: Launch::default() };
    let operation = Operation { queue: Queue::default(), graph: 0, work };
    seconds.clone().for_each(|second| encoder.push(&operation, second * SECOND, second * SECOND + 10, 0));
    let announcement =
        Source { pid, status: ProbeStatus { program: "app".into(), ..Default::default() }, ended: false };
    [announcement.to_frame(seconds.end * SECOND).unwrap(), encoder.finish(seconds.end * SECOND).unwrap().unwrap()]
        .map(|frame| frame.stamped(Log::Activity, source, Default::default()))
}

fn fill(mut store: Store, frames: impl IntoIterator<Item = Frame>) -> Store {
    frames.into_iter().for_each(|frame| store.ingest(&frame));
    store
}

fn counts(store: &Store) -> Vec<(Option<u32>, &str, u64)> {
    let activity = store.activity();
    activity
        .totals()
        .iter()
        .map(|totals| (activity.programs()[totals.program].pid, &*totals.label.full, totals.durations.count))
        .collect()
}

#[test]
fn the_lead_in_of_a_recording_gives_its_gaps_and_none_of_its_values() {
    let gap = Gap::new(GapCause::NeedsRoot, "why");
    let opening = [board(1, "a", 0, 100), Begin.to_frame(100 * SECOND).unwrap()];
    let readings = [reading("m", 98, Ok(1)), reading("closed", 98, Err(&gap)), reading("m", 101, Ok(2))];
    let store = fill(Store::default(), opening.into_iter().chain(readings).chain(kernels(1, 7, "k", 97..103)));

    assert_eq!(store.series("m").unwrap().min_mean_max(), Some([2.0; 3]));
    assert_eq!(store.series("closed").unwrap().gap, Some(gap));
    assert_eq!(counts(&store), [(Some(7), "k", 3)]);
}

#[test]
fn a_problem_belongs_to_a_recording_only_if_its_program_ran_within_it() {
    let source = |pid, ended| {
        let source = Source {
            pid,
            status: ProbeStatus { program: "app".into(), problem: Some("why".into()), ..Default::default() },
            ended,
        };
        source.to_frame(98 * SECOND).unwrap().stamped(Log::Activity, pid, Default::default())
    };
    let store = fill(
        Store::default(),
        [Begin.to_frame(100 * SECOND).unwrap(), source(1, false), source(1, true), source(2, false)],
    );
    let problems: Vec<_> =
        store.activity().programs().iter().map(|program| program.status.problem.as_deref()).collect();
    assert_eq!(problems, [None, Some("why")]);
}

#[test]
fn a_clip_counts_from_the_beginning() {
    let frames =
        [board(1, "a", 0, 100), Begin.to_frame(100 * SECOND).unwrap()].into_iter().chain(kernels(1, 7, "k", 95..120));
    let store = fill(Store::for_totals(2 * SECOND as i64..=6 * SECOND as i64), frames);
    assert_eq!(counts(&store), [(Some(7), "k", 4)]);
}

#[test]
fn equal_ids_of_other_sources_and_segments_stay_apart_and_a_reconnected_program_is_one() {
    let segments =
        [kernels(1, 7, "a", 1..2), kernels(2, 8, "b", 1..3), kernels(1, 7, "c", 2..5), kernels(3, 7, "a", 5..9)];
    assert_eq!(
        counts(&fill(Store::default(), segments.concat())),
        [(Some(7), "a", 5), (Some(8), "b", 2), (Some(7), "c", 3)]
    );
}

#[test]
fn a_reboot_continues_the_axis_with_a_break_in_the_line() {
    // With a sound wall clock, 60 s have passed; after a boot into 1970, the new boot starts 1 s after the last
    // reading.
    for (wall_s, expected_s) in [(5060, 560), (20, 521)] {
        let frames =
            [board(1, "a", 5000, 500), reading("m", 500, Ok(1)), board(2, "b", wall_s, 20), reading("m", 20, Ok(2))];
        let lines = fill(Store::default(), frames).series("m").unwrap().lines(0..=expected_s * SECOND as i64, 1);
        assert_eq!(lines, [[(500 * SECOND as i64, 1.0)], [(expected_s * SECOND as i64, 2.0)]]);
    }
}

#[test]
fn past_the_budget_old_kernels_go_and_readings_and_totals_stay() {
    let flood = (0..30).flat_map(|segment| kernels(1, 7, "k", 10_000 * segment + 1..10_000 * segment + 10_001));
    let readings = (1..3000).map(|time_s| reading("m", time_s, Ok(time_s as i64)));
    let store = fill(Store::with_budget(600_000), readings.chain(flood));
    let detail_from_ns = store.detail_from_ns(Log::Activity).unwrap();
    let first = store.activity().lanes()[0].step(&super::activity::Bar::default(), false, &|_| true).unwrap();
    assert_eq!(first.start_ns, detail_from_ns - 10 + SECOND as i64);
    assert_eq!(counts(&store), [(Some(7), "k", 300_000)]);
    assert_eq!((store.detail_from_ns(Log::Readings), store.value_at("m", 7 * SECOND as i64)), (None, Some(7.0)));
}

/// A reading and a kernel each second, numbered as an agent does.
fn run(run_id: u64, boot_id: &str, wall_s: i64, seconds: std::ops::Range<u64>) -> Vec<Frame> {
    let mut positions = [Position::default(); 2];
    let each = |second: u64| {
        let board = board(run_id, boot_id, wall_s + second as i64, second);
        [board, reading("m", second, Ok(second as i64))].into_iter().chain(kernels(1, 7, "k", second..second + 1))
    };
    let stamp = |frame: Frame| {
        let (log, source) = (frame.log(), frame.source());
        let position = &mut positions[log as usize];
        position.sequence += 1;
        position.tally += u64::from([Kind::READINGS, Kind::ACTIVITY].contains(&frame.kind()));
        frame.stamped(log, source, *position)
    };
    seconds.flat_map(each).map(stamp).collect()
}

#[test]
fn any_excerpt_holds_what_its_span_held_also_across_a_reboot() {
    let frames = [run(1, "a", 5000, 500..540), run(2, "a", 5000, 545..560), run(3, "b", 5570, 20..60)].concat();
    let mut whole = fill(Store::default(), frames.clone());
    for second in [505, 550, 600] {
        whole.set_note(second * SECOND as i64, &format!("at {second}")).unwrap();
    }
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..200 {
        let from_ns = random.i64(500 * SECOND as i64..629 * SECOND as i64);
        let range_ns = from_ns..=(from_ns + (random.i64(0..1 << 37) >> random.u32(..12))).min(629 * SECOND as i64);
        let mut builder = crate::edit::ExcerptBuilder::new(&whole, range_ns.clone(), false);
        let cut: Vec<_> = frames.iter().flat_map(|frame| builder.take(frame).unwrap()).collect();
        let ended = whole.activity().snapshot().statistics(&range_ns, None).tally(0).map_or(0, |tally| tally.count);
        let part = fill(Store::default(), cut.into_iter().chain(builder.finish(&[]).unwrap()));
        assert_eq!(counts(&part).iter().map(|(.., count)| count).sum::<u64>(), ended, "{range_ns:?}");
        assert_eq!(Losses { uncounted_ns: 0, ..part.losses() }, Losses::default());
        let has_loss = |log| whole.holes(log, &range_ns).iter().any(Hole::is_loss);
        assert_eq!(part.is_complete(), !Log::ALL.into_iter().any(has_loss), "{range_ns:?}");
        // A recording that begins in a later boot has that boot's clock.
        let shift_ns = range_ns.end() - part.span_ns().unwrap().end();
        let notes: Vec<_> = part.notes().iter().map(|(time_ns, text)| (time_ns + shift_ns, text)).collect();
        assert_eq!(notes, whole.notes().range(range_ns.clone()).map(|(&at, text)| (at, text)).collect::<Vec<_>>());
        for time_ns in [from_ns + 2, *range_ns.end()].into_iter().filter(|&it| whole.value_at("m", it).is_some()) {
            assert_eq!(part.value_at("m", time_ns - shift_ns), whole.value_at("m", time_ns), "{range_ns:?}");
        }
    }
}

#[test]
fn decoding_and_finding_frames_outside_the_store_fill_it_alike() {
    let mut windows = 0;
    for name in ["../../tests/data/fixtures/resnet50.mcap", "../../tests/data/golden/1/recording.mcap"] {
        let file = std::fs::File::open(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap();
        let mut reader = tegralens_protocol::recording::Reader::new(file).unwrap();
        let (mut plain, mut unpacked, mut decoder) =
            (Store::default(), Store::default(), crate::import::decoded::OwningDecoder::default());
        // Two holes end segments, and the rest is long enough to fill the loop detector's window.
        for (_, frame) in std::iter::from_fn(|| reader.next_frame().unwrap())
            .enumerate()
            .filter(|(index, _)| ![99, 249].contains(index))
        {
            plain.ingest(&frame);
            if let Some(mut work) = unpacked.ingest_without_loop_work(decoder.decode(frame)) {
                work.run();
                unpacked.finish_loop_work(work);
                windows += 1;
            }
        }
        assert_eq!(
            crate::output::report::Report::of(&plain, false).document(true).to_text(100, true),
            crate::output::report::Report::of(&unpacked, false).document(true).to_text(100, true)
        );
    }
    assert!(windows > 0);
}

#[test]
fn a_later_note_replaces_or_removes_an_earlier_one() {
    let frames = run(1, "a", 0, 1..9);
    let mut live = fill(Store::default(), frames.clone());
    let edits = [(2, "first"), (3, "other"), (2, "second"), (3, "")];
    let edits = edits.map(|(second, text)| live.set_note(second * SECOND as i64, text).unwrap());
    let reopened = fill(Store::default(), frames.into_iter().chain(edits));
    assert_eq!(reopened.notes(), &Notes::from([(2 * SECOND as i64, "second".to_owned())]));
    assert_eq!(live.notes(), reopened.notes());
}

#[test]
fn lost_frames_and_a_silent_agent_leave_holes() {
    let mut frames = run(1, "a", 0, 1..20);
    frames.retain(|frame| frame.log() == Log::Readings || !(5..8).contains(&(frame.time_ns() / SECOND)));
    let store = fill(Store::default(), frames.into_iter().chain([reading("m", 100, Ok(1))]));
    let holes = Log::ALL.map(|log| store.holes(log, &(0..=i64::MAX)).to_vec());
    let hole = |from_s, to_s, lost| Hole::counted(from_s * SECOND as i64..=to_s * SECOND as i64, lost);
    assert_eq!(
        holes,
        [[Hole { uncounted: Some(super::holes::NOT_SAMPLED.into()), ..hole(19, 100, 0) }], [hole(4, 8, 3)]]
    );
    assert_eq!((store.is_complete(), store.losses().uncounted_ns), (false, 81 * SECOND));
    assert_eq!(store.value_at("m", 50 * SECOND as i64), None);
}

#[test]
fn a_flood_of_kernels_evicts_no_reading_from_the_backlog() {
    let mut backlog = crate::edit::backlog::Backlog::new(40_000);
    let readings: Vec<_> = run(1, "a", 0, 1..50).into_iter().filter(|frame| frame.log() == Log::Readings).collect();
    readings.iter().for_each(|frame| backlog.push(frame.clone()));
    (0..900).flat_map(|second| kernels(1, 7, "k", second + 1..second + 2)).for_each(|frame| backlog.push(frame));
    let (numbers, frames): (Vec<_>, Vec<_>) = backlog.read(0, usize::MAX).into_iter().unzip();
    assert!(frames.starts_with(&readings) && numbers.is_sorted() && numbers.last() == Some(&(backlog.arrivals() - 1)));
    assert!(frames.iter().map(|frame| frame.as_bytes().len()).sum::<usize>() < 40_000);

    (0..900).for_each(|second| backlog.push(reading("m", second, Ok(1))));
    assert_eq!(backlog.read(0, 1)[0].1.kind(), Kind::BOARD);
}

#[test]
fn no_figure_from_a_probe_upsets_the_report() {
    use tegralens_protocol::{Context, CudaMemory, Device, MemoryLevel, TraceMode, Tracing};

    let mut random = fastrand::Rng::with_seed(8);
    let mut any = || [0, 1, 32, u64::MAX, random.u64(..) >> random.u32(..64)][random.usize(..5)];
    for _ in 0..300 {
        let [multiprocessors, max_threads, max_blocks, registers, shared_bytes] = [(); 5].map(|()| any() as u32);
        let status = ProbeStatus {
            tracing: Tracing { mode: TraceMode::Full, nvtx: false },
            devices: vec![Device {
                multiprocessors,
                max_threads,
                max_blocks,
                registers,
                shared_bytes,
                ..Device::default()
            }],
            contexts: vec![Context { stack_limit_bytes: any(), ..Context::default() }],
            ..ProbeStatus::default()
        };
        let mut frames = vec![Source { pid: 1, status, ended: false }.to_frame(1).unwrap()];
        let mut encoder = ActivityEncoder::default();
        for _ in 0..4 {
            let [grid, block] = [[any() as u32; 3], [any() as u32, 1, 1]];
            let launch = Launch { grid, block, registers: any() as u16, local_total_bytes: any(), ..Launch::default() };
            let name = encoder.name("name");
            for work in [
                Work::Kernel { name, launch },
                Work::Memset { bytes: any() },
                Work::Call { name, thread: 1, range: Some(name) },
            ] {
                encoder.push(&Operation { queue: Queue::default(), graph: 0, work }, any() >> 4, any() >> 4, 0);
            }
            encoder.weigh(any() as u32);
            let levels = vec![MemoryLevel { time_ns: any() >> 4, bytes: [any(); 7] }];
            frames.extend([
                encoder.finish(1).unwrap().unwrap(),
                CudaMemory { levels, ..CudaMemory::default() }.to_frame(1).unwrap(),
            ]);
        }
        let store = fill(Store::default(), frames);
        assert!(
            crate::output::report::Report::of(&store, false)
                .document(true)
                .to_text(100, true)
                .contains("traced as full")
        );
        let busy = store.activity().programs()[0].busy.curve(0..=1 << 61, 1, &[]);
        assert!(busy.min_mean_max().is_none_or(|[least, _, most]| least >= 0.0 && most <= 100.001));
    }
}
