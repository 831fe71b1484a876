//! Nights on which memory ran out, and who is blamed for it.

use tegralens_protocol::event;

use super::*;
use crate::analysis::findings::exhaustion::MEMORY_EXHAUSTED;
use crate::analysis::findings::leaks::MEMORY_LEAK;

const HOUR_S: f64 = 3600.0;
const RAM_MIB: f64 = 8000.0;

/// Linux keeps this much free, and swaps for the rest.
const RESERVE_MIB: f64 = 150.0;

/// A board with `swap_mib` whose processes want what `table` says, read every 10 s. What does not fit into RAM goes to swap,
/// and is taken from the resident size of the last process.
fn night(seconds: u64, swap_mib: f64, table: impl Fn(f64) -> Vec<Process>) -> Script {
    let mib = |process: &Process| (process.usage.gpu_bytes.unwrap() + process.usage.cpu_bytes.unwrap()) as f64 / MIB;
    let wanted = |time_s| 900.0 + table(time_s).iter().map(mib).sum::<f64>();
    let swapped = |time_s| (wanted(time_s) - (RAM_MIB - RESERVE_MIB)).clamp(0.0, swap_mib);
    let resident = |time_s| {
        let mut processes = table(time_s);
        processes.last_mut().into_iter().for_each(|last| {
            last.usage.cpu_bytes =
                last.usage.cpu_bytes.map(|bytes| bytes.saturating_sub((swapped(time_s) * MIB) as u64));
        });
        processes
    };
    Script { pace_ms: 10_000, ..Script::new() }
        .metric(metric::MEMORY_TOTAL, seconds, |_| RAM_MIB * MIB)
        .metric(metric::MEMORY_USED, seconds, |time_s| (wanted(time_s) - swapped(time_s)) * MIB)
        .metric(metric::MEMORY_AVAILABLE, seconds, |time_s| (RAM_MIB - wanted(time_s) + swapped(time_s)) * MIB)
        .metric(metric::SWAP_TOTAL, seconds, |_| swap_mib * MIB)
        .metric(metric::SWAP_USED, seconds, |time_s| swapped(time_s) * MIB)
        .processes(seconds, resident)
}

/// The MiB of a process that leaks `per_hour` from `from_s` on, with a small ripple.
fn leaking(time_s: f64, from_s: f64, per_hour: f64) -> f64 {
    200.0 + (time_s - from_s).max(0.0) * per_hour / HOUR_S + time_s % 70.0 / 10.0
}

/// A model server that loads 4,000 MiB in its first minute and stays so.
fn server(time_s: f64) -> Process {
    process(8, "llm", (50.0 * time_s).min(2500.0), (25.0 * time_s).min(1500.0))
}

fn kill(pid: u32, name: &str, detail: &str) -> Event {
    Event { process: Some((pid, name.into())), ..Event::new(event::OOM_KILL, detail) }
}

fn seconds(time_ns: i64) -> f64 {
    time_ns as f64 / 1e9
}

#[track_caller]
fn assert_culprit(finding: &Finding, pid: u32, from_s: f64, grown_mib: f64) {
    let culprit = finding.culprit.as_ref().unwrap_or_else(|| panic!("{finding:#?}"));
    assert_eq!(culprit.process.as_ref().map(|(pid, _)| *pid), Some(pid), "{finding:#?}");
    assert!((seconds(culprit.from_ns) - from_s).abs() <= 90.0, "{finding:#?}");
    assert_near(culprit.grown_bytes / MIB, grown_mib, 3.0);
}

#[test]
fn a_leak_that_began_late_starts_there_and_its_time_left_counts_swap() {
    for from_s in [0.5 * HOUR_S, 3.0 * HOUR_S, 4.3 * HOUR_S, 5.5 * HOUR_S] {
        let table = |time_s| vec![server(time_s), process(7, "logger", 0.0, leaking(time_s, from_s, 400.0))];
        let leak = night(6 * 3600, 4000.0, table).only(MEMORY_LEAK);
        assert!((seconds(*leak.span_ns.start()) - from_s).abs() <= 90.0, "{leak:#?}");
        assert_near(figure(&leak, "mib_per_hour"), 400.0, 2.0);
        let left_mib = RAM_MIB + 4000.0 - 4900.0 - leaking(6.0 * HOUR_S, from_s, 400.0);
        assert_near(figure(&leak, "time_left_s"), left_mib / 400.0 * HOUR_S, 2.0);
    }
    night(6 * 3600, 4000.0, |time_s| vec![server(time_s), process(7, "logger", 0.0, leaking(time_s, 0.0, 0.0))])
        .assert_silent();
}

#[test]
fn a_kill_names_who_grew_apart_from_the_largest_process_which_it_hit() {
    // Without swap RAM is full 2,750 MiB after the leak began. With it, another 2,000 MiB later.
    for (swap_mib, killed_s) in [(0.0, 14_400 + 9900), (2000.0, 14_400 + 17_100)] {
        let table = |time_s| {
            let logger = process(7, "logger", 0.0, leaking(time_s, 4.0 * HOUR_S, 1000.0));
            (time_s <= killed_s as f64).then(|| server(time_s)).into_iter().chain([logger]).collect()
        };
        let findings = night(killed_s + 600, swap_mib, table)
            .event(killed_s + 1, kill(8, "llm", "Out of memory"))
            .analysis()
            .findings;
        let [killed, leak] = &findings[..] else { panic!("{findings:#?}") };
        assert_eq!((killed.kind, &killed.process), (OOM_KILL, &Some((8, "llm".into()))));
        assert_culprit(killed, 7, 4.0 * HOUR_S, 2750.0 + swap_mib);
        assert_says(killed, &["The memory went to logger (7), which had grown by", "Find out why logger (7) grew"]);
        assert_eq!((leak.kind, &leak.process), (MEMORY_LEAK, &Some((7, "logger".into()))));
        assert!((seconds(*leak.span_ns.start()) - 4.0 * HOUR_S).abs() <= 90.0, "{leak:#?}");
        assert_near(figure(leak, "mib_per_hour"), 1000.0, 2.0);
    }
}

#[test]
fn a_newcomer_that_fills_the_board_is_the_culprit_unless_it_is_only_the_last_straw() {
    let with = |leak_per_hour: f64, newcomer_mib: f64| {
        let table = move |time_s: f64| {
            let newcomer = process(9, "trtexec", 0.0, newcomer_mib * ((time_s - 10_760.0) / 40.0).min(1.0));
            let others = [server(time_s), process(7, "logger", 0.0, leaking(time_s, HOUR_S, leak_per_hour))];
            others.into_iter().chain((10_770.0..=10_800.0).contains(&time_s).then_some(newcomer)).collect()
        };
        night(11_000, 0.0, table).event(10_801, kill(9, "trtexec", "Out of memory")).only(OOM_KILL)
    };
    let sudden = with(0.0, 2750.0);
    assert_culprit(&sudden, 9, 10_770.0, 2750.0);
    assert_says(&sudden, &["It had itself grown by 2.69 GiB"]);
    assert_culprit(&with(900.0, 950.0), 7, HOUR_S, 1800.0);
}

#[test]
fn at_a_cgroups_limit_nobody_outside_it_is_blamed() {
    let table = |time_s: f64| {
        let victim = (time_s <= 3000.0).then(|| process(9, "detector", 0.0, leaking(time_s, 1200.0, 600.0)));
        victim.into_iter().chain([process(7, "logger", 0.0, leaking(time_s, 0.0, 3000.0))]).collect()
    };
    let killed = night(3200, 0.0, table).event(3001, kill(9, "detector", "Memory cgroup out of memory")).only(OOM_KILL);
    assert_culprit(&killed, 9, 1200.0, 300.0);
}

#[test]
fn exhausted_memory_without_a_kill_has_its_victim_and_its_culprit() {
    let table = |time_s: f64| {
        let leaker = process(7, "mapper", leaking(time_s, HOUR_S, 2750.0), 0.0);
        (time_s <= 7200.0).then(|| server(time_s)).into_iter().chain([leaker]).collect()
    };
    let exit = Event { gpu_bytes: Some(2500 << 20), kind: event::PROCESS_EXIT.into(), ..kill(8, "llm", "") };
    let finding = night(7500, 0.0, table).event(7210, exit).only(MEMORY_EXHAUSTED);
    assert_says(&finding, &["RAM at 98%, with no swap", "as llm (8) ended", "went to mapper (7)"]);
    assert_culprit(&finding, 7, HOUR_S, 2750.0);
}

#[test]
fn each_run_of_a_program_that_is_restarted_has_its_leak() {
    let table =
        |time_s: f64| vec![process(7 + (time_s / HOUR_S) as u32, "app", 0.0, leaking(time_s % HOUR_S, 0.0, 900.0))];
    let leaks = night(3 * 3600 - 10, 0.0, table).findings(MEMORY_LEAK);
    let mut pids: Vec<_> = leaks.iter().map(|leak| leak.process.as_ref().unwrap().0).collect();
    pids.sort_unstable();
    assert_eq!(pids, [7, 8, 9]);
}

#[test]
fn a_leak_that_a_reboot_ended_is_found_with_or_without_processes() {
    for has_processes in [true, false] {
        let mut store = Store::default();
        for (run_id, per_hour) in [(1, 900.0), (2, 0.0)] {
            let mut script = night(3600, 0.0, |time_s| vec![process(7, "app", 0.0, leaking(time_s, 600.0, per_hour))]);
            script.frames.retain(|frame| has_processes || frame.kind() != tegralens_protocol::Kind::PROCESSES);
            script.board = Board {
                run_id,
                boot_id: run_id.to_string(),
                wall_clock_ns: run_id as i64 * 5000 * SECOND as i64,
                ..script.board
            };
            if run_id == 2 {
                script = script.event(0, Event::new(event::REBOOT, ""));
            }
            store = script.fill(store);
        }
        let findings = Analysis::of(Evidence::of(&store)).findings;
        let [leak] = &findings[..] else { panic!("{findings:#?}") };
        assert_says(leak, &["until the board rebooted", if has_processes { "app (7)" } else { "The board's" }]);
        assert_near(seconds(*leak.span_ns.end()), HOUR_S, 1.0);
    }
}
