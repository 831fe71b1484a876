use tegralens_protocol::event;

use super::*;
use crate::analysis::findings::leaks::MEMORY_LEAK;
use crate::analysis::findings::leftovers::MEMORY_NOT_RETURNED;

fn board(free_mib: f64, cache_mib: f64, pool_mib: f64) -> Script {
    let bands = [(Band::Free, free_mib), (Band::Cache, cache_mib), (Band::GpuPool, pool_mib), (Band::Gpu, 3000.0)];
    let table = |_| vec![process(7, "yolo", 500.0, 100.0), process(8, "llm", 2500.0, 900.0)];
    Script::new().ledger(10, |_| bands.into()).processes(10, table)
}

fn failed_allocation(asked_mib: u64) -> Event {
    let event = Event::new(event::ALLOCATION_FAILED, "cudaMalloc gave CUDA_ERROR_OUT_OF_MEMORY");
    Event { process: Some((7, "yolo".into())), asked_bytes: Some(asked_mib << 20), ..event }
}

#[test]
fn a_failed_allocation_tells_who_how_much_the_holders_and_what_stood_in_the_way() {
    for (script, asked_mib, verdict) in [
        (
            board(100.0, 2000.0, 0.0),
            512,
            "only 100 MiB was free, and the rest would first have had to come out of 1.95 GiB of page cache",
        ),
        (board(100.0, 0.0, 900.0), 512, "come out of 900 MiB of GPU pool"),
        (board(100.0, 50.0, 0.0), 512, "362 MiB too little even with all that can be reclaimed"),
        (board(100.0, 50.0, 0.0), 9000, "more than all 8.00 GiB of RAM"),
        (board(2000.0, 50.0, 0.0), 512, "the readings do not show what stood in the way"),
    ] {
        let finding = script.event(5, failed_allocation(asked_mib)).only(ALLOCATION_FAILED);
        assert_says(
            &finding,
            &["yolo (7) could not get", verdict, "llm (8) with 2.44 GiB GPU + 900 MiB CPU and yolo", "of 8.00 GiB"],
        );
        assert_eq!(figure(&finding, "asked_bytes"), asked_mib as f64 * MIB);
    }
    board(100.0, 2000.0, 0.0).assert_silent();
}

#[test]
fn fragmentation_is_blamed_only_for_what_had_to_be_in_one_piece() {
    let with =
        |event| board(900.0, 0.0, 0.0).metric(metric::MEMORY_LARGEST_FREE_BLOCK, 10, |_| MIB / 4.0).event(5, event);
    let logged = Event::new(event::ALLOCATION_FAILED, "v4l2src: page allocation failure: order:9, mode:0xcc0");
    assert_says(&with(logged).only(ALLOCATION_FAILED), &["v4l2src could not get 2.00 MiB: fragmentation", "256 KiB"]);
    assert!(!with(failed_allocation(2)).only(ALLOCATION_FAILED).summary.contains("fragmentation"));
}

#[test]
fn retries_are_one_finding_and_a_flood_is_cut_and_counted() {
    let retried = (3..8).fold(board(100.0, 0.0, 0.0), |script, time_s| script.event(time_s, failed_allocation(512)));
    assert_says(&retried.only(ALLOCATION_FAILED), &["the first of 5 failures"]);
    let of_pid = |pid| Event { process: Some((pid, "\x1b[2J".into())), ..failed_allocation(512) };
    let analysis = (0..50).fold(board(100.0, 0.0, 0.0), |script, pid| script.event(5, of_pid(pid))).analysis();
    assert_eq!((analysis.findings.len(), analysis.omitted_findings), (20, 30));
    assert!(analysis.findings.iter().all(|finding| !finding.summary.contains('\x1b')));
}

#[test]
fn a_kill_has_the_ledger_from_before_its_victim_was_gone() {
    let with = |detail| {
        let kill = Event {
            process: Some((8, "llm".into())),
            cpu_bytes: Some(900 << 20),
            ..Event::new(event::OOM_KILL, detail)
        };
        let script = Script::new().ledger(10, |time_s| vec![(Band::Free, if time_s < 4.5 { 30.0 } else { 3400.0 })]);
        script
            .processes(10, |time_s| (time_s < 4.5).then(|| process(8, "llm", 2500.0, 900.0)).into_iter().collect())
            .event(5, kill)
    };
    assert_says(
        &with("Out of memory").only(OOM_KILL),
        &["killed llm (8), which held 900 MiB", "30.0 MiB free", "2.44 GiB GPU"],
    );
    assert_says(&with("Memory cgroup out of memory").only(OOM_KILL), &["limit of its container"]);
}

/// One process for `seconds`, with these MiB on the GPU and on the CPU.
fn growing(seconds: u64, sizes: impl Fn(f64) -> [f64; 2]) -> Script {
    let bands = |time_s| vec![(Band::Gpu, sizes(time_s)[0]), (Band::Free, 7000.0 - sizes(time_s).iter().sum::<f64>())];
    Script::new()
        .ledger(seconds, bands)
        .processes(seconds, |time_s| vec![process(7, "app", sizes(time_s)[0], sizes(time_s)[1])])
}

#[test]
fn a_leak_has_its_process_its_side_its_rate_and_the_time_that_is_left() {
    let ripple = |time_s: f64| 20.0 * (time_s % 3.0);
    let on_gpu = growing(300, |time_s| [700.0 + time_s + ripple(time_s), 300.0]).only(MEMORY_LEAK);
    assert_says(&on_gpu, &["The GPU memory of app (7)"]);
    assert_near(figure(&on_gpu, "mib_per_hour"), 3600.0, 2.0);
    assert_near(figure(&on_gpu, "time_left_s"), 5700.0, 3.0);

    let after_loading = growing(300, |time_s| [700.0, (200.0 * time_s).min(2000.0) + time_s / 4.0]).only(MEMORY_LEAK);
    assert_says(&after_loading, &["The CPU memory of app (7)"]);
    assert_near(figure(&after_loading, "mib_per_hour"), 900.0, 2.0);
}

#[test]
fn a_model_that_loads_a_sawtooth_steps_and_a_growing_cache_are_no_leak() {
    growing(120, |time_s| [(50.0 * time_s).min(3000.0), 300.0]).assert_silent();
    growing(60, |time_s| [50.0 * time_s, 300.0]).metric(metric::DISK_READ, 60, |_| 50.0 * MIB).assert_silent();
    growing(120, |time_s| [3000.0 * (1.0 - (-time_s / 25.0).exp()), 300.0]).assert_silent();
    for period_s in [7.0, 40.0, 110.0] {
        growing(299, |time_s| [500.0, 300.0 + 10.0 * (time_s % period_s)]).assert_silent();
    }
    growing(300, |time_s| [500.0 * (time_s / 80.0).ceil(), 300.0]).assert_silent();
    let cache = |time_s| vec![(Band::Cache, 10.0 * time_s), (Band::Free, 5000.0 - 10.0 * time_s)];
    Script::new().ledger(300, cache).assert_silent();
}

#[test]
fn without_processes_a_leak_is_the_boards_and_takes_minutes_to_tell() {
    let with = |seconds| Script::new().ledger(seconds, |time_s| vec![(Band::Free, 5000.0 - time_s)]);
    assert_says(&with(300).only(MEMORY_LEAK), &["The board's used memory", "3,600 MiB per hour", "lists no processes"]);
    with(200).assert_silent();
}

/// A process that leaves at 10 s with 2,000 MiB, of which half goes to `band`.
fn leaving(band: Band) -> Script {
    let bands = move |time_s| match (time_s < 10.0, band) {
        (true, _) => vec![(Band::Gpu, 2000.0), (Band::Free, 4000.0)],
        (_, Band::Free) => vec![(Band::Free, 6100.0)],
        _ => vec![(band, 1000.0), (Band::Free, 5100.0)],
    };
    let table = |time_s| (2.0..10.0).contains(&time_s).then(|| process(7, "app", 2000.0, 100.0)).into_iter().collect();
    let exit =
        Event { process: Some((7, "app".into())), gpu_bytes: Some(2000 << 20), ..Event::new(event::PROCESS_EXIT, "") };
    Script::new().ledger(25, bands).processes(25, table).event(10, exit)
}

#[test]
fn what_stays_after_a_process_is_told_with_whether_it_can_be_reclaimed() {
    let pooled = leaving(Band::GpuPool).only(MEMORY_NOT_RETURNED);
    assert_says(&pooled, &["app (7) left with 2.05 GiB", "1000 MiB in the GPU pool", "takes the pool back on demand"]);
    assert_says(
        &leaving(Band::Gpu).only(MEMORY_NOT_RETURNED),
        &["buffers that no process lists", "cannot be reclaimed"],
    );
    leaving(Band::Free).assert_silent();
    leaving(Band::Cache).assert_silent();
}
