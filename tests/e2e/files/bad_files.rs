//! Board files that are missing, empty, garbled, late or hung, and a wall clock that steps.

use std::process::Command;

use serde_json::Value;
use tegralens_tests::{Rig, Watcher, boards, output_of};

use crate::board::ledger::assert_adds_up;
use crate::{GPU_LOAD_FILE, NVMAP_FILE, ORIN};

const ZONE_FILE: &str = "sys/class/thermal/thermal_zone1/temp";

fn make_it_hang(rig: &Rig, path: &str) {
    output_of(Command::new("mkfifo").arg(rig.path("pipe")));
    std::fs::rename(rig.path("pipe"), rig.path("root").join(path)).unwrap();
}

fn names(status: &Value) -> Vec<&String> {
    status["metrics"].as_object().unwrap().keys().collect()
}

#[test]
fn a_bad_file_costs_only_the_readings_that_need_it() {
    let rig = Rig::new(ORIN);
    let healthy = rig.status();
    rig.set(GPU_LOAD_FILE, "1001\n");
    rig.set("sys/class/hwmon/hwmon2/curr2_input", "");
    for path in [NVMAP_FILE, "sys/class/hwmon/hwmon3/rpm"] {
        std::fs::remove_file(rig.path("root").join(path)).unwrap();
    }
    for path in [ZONE_FILE, "sys/kernel/debug/cactmon/mc_all", "proc/4242/cmdline"] {
        make_it_hang(&rig, path);
    }

    let status = rig.status();
    let lost = [
        ("emc.load", "mc_all hangs"),
        ("fan.rpm", "no fan with a tachometer"),
        ("gpu.holders", "there is no /sys/kernel/debug/nvmap"),
        ("gpu.load", "a number from 0 to 1000"),
        ("gpu.memory", "there is no /sys/kernel/debug/nvmap"),
        ("memory.ledger.gpu", "there is no /sys/kernel/debug/nvmap"),
        ("power.VDDQ_VDD2_1V8AO", "curr2_input does not hold a number"),
        ("temperature.gpu", "thermal_zone1/temp hangs"),
    ];
    let missing: Vec<_> = names(&healthy).into_iter().filter(|name| !names(&status).contains(name)).collect();
    assert_eq!(missing, lost.map(|(name, _)| name));
    for (name, reason) in lost {
        assert!(
            status["unavailable"][name].as_str().unwrap().contains(reason),
            "{name}: {}",
            status["unavailable"][name]
        );
    }
    assert_adds_up(&status);
    let process = &status["processes"][0];
    assert!(
        process["command"].is_null() && process["gpu_bytes"].is_null() && process["container"] == "vision",
        "{process}"
    );
}

#[test]
fn a_bad_file_is_logged_once_and_comes_back_and_a_late_one_is_found() {
    let rig = Rig::new(ORIN);
    let meminfo = rig.get("proc/meminfo");
    std::fs::rename(rig.path("root/sys/class/hwmon"), rig.path("late")).unwrap();
    let (_agent, ticket) = rig.serve();
    let watcher = Watcher::new(&ticket);
    let affected = ["gpu.load", "temperature.gpu", "memory.ledger.free"];
    let has_gap =
        |seen: &tegralens_tests::Seen, name: &str| seen.store.series(name).is_some_and(|series| series.gap.is_some());

    for round in 1..=2 {
        watcher.wait_until(|seen| affected.iter().all(|name| seen.value(name).is_some()));
        rig.set(GPU_LOAD_FILE, "\0\n");
        make_it_hang(&rig, ZONE_FILE);
        make_it_hang(&rig, "proc/meminfo");
        watcher.wait_until(|seen| affected.iter().all(|name| has_gap(seen, name)));
        assert!(!has_gap(&watcher.seen(), "temperature.cpu"));

        rig.set(GPU_LOAD_FILE, &format!("{round}0\n"));
        rig.set(ZONE_FILE, "61000\n");
        rig.set("proc/meminfo", &meminfo);
        watcher.wait_until(|seen| {
            seen.value("gpu.load") == Some(round.into()) && seen.value("temperature.gpu") == Some(61.0)
        });
    }
    std::fs::rename(rig.path("late"), rig.path("root/sys/class/hwmon")).unwrap();
    watcher.wait_until(|seen| seen.value("power.total") == Some(14.5));

    let log = std::fs::read_to_string(rig.path("agent.log")).unwrap();
    for problem in ["load does not hold", "temp hangs", "meminfo hangs", "no power monitor"] {
        assert_eq!(log.matches(problem).count(), 1, "{problem} in\n{log}");
    }
}

#[test]
fn no_garbling_of_any_tree_crashes_a_reader_or_unbalances_the_ledger() {
    const EXTREMES: [&str; 6] =
        ["0", "-1", "9223372036854775807", "-9223372036854775808", "18446744073709551615", "NaN"];
    let garble_and_read = |board: &str, seed| {
        let (rig, mut random) = (Rig::new(board), fastrand::Rng::with_seed(seed));
        let files = output_of(Command::new("find").args([".", "-type", "f"]).current_dir(rig.path("root")));
        let mut files: Vec<_> = files.lines().collect();
        files.sort_unstable();
        for path in files {
            let text = rig.get(path);
            let garbled = match random.u8(..8) {
                0 => text.as_bytes()[..random.usize(..=text.len())].to_vec(),
                1 => std::iter::repeat_with(|| random.u8(..)).take(40).collect(),
                2 | 3 => {
                    let is_number = |word: &str| word.trim().parse::<u64>().is_ok();
                    let words =
                        text.split_inclusive([' ', '\n', '\t']).map(|word| match is_number(word) && random.bool() {
                            true => word.replace(word.trim(), EXTREMES[random.usize(..EXTREMES.len())]),
                            false => word.to_owned(),
                        });
                    words.collect::<String>().into_bytes()
                }
                _ => continue,
            };
            std::fs::write(rig.path("root").join(path), garbled).unwrap();
        }
        let output = rig.agent(&["status", "--json"]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{board}, seed {seed}");
        let status: Value = serde_json::from_slice(&output.stdout).unwrap();
        if status["metrics"]["memory.total"].is_number() {
            assert_adds_up(&status);
        }
        output_of(&mut rig.agent(&["status"]));
    };
    std::thread::scope(|scope| {
        for board in boards() {
            scope.spawn(move || (0..6).for_each(|seed| garble_and_read(&board, seed)));
        }
    });
}

#[test]
fn a_step_of_the_wall_clock_disturbs_nothing() {
    let rig = Rig::new(ORIN);
    rig.compile("wall_clock.c", "wall_clock.so", &["-shared", "-fPIC"]);
    let mut serve = rig.agent(&["serve", "--listen", "127.0.0.1:0"]);
    let (_agent, ticket) = rig.start(serve.env("LD_PRELOAD", rig.path("wall_clock.so")));
    let watcher = Watcher::new(&ticket);
    let is_in_1970 =
        |seen: &tegralens_tests::Seen| seen.store.board().map(|board| board.wall_clock_ns < 1_000_000_000_000_000);
    let started = std::time::Instant::now();

    watcher.wait_until(|seen| is_in_1970(seen) == Some(false));
    std::fs::write(rig.path("it-is-1970"), "").unwrap();
    watcher.wait_until(|seen| is_in_1970(seen) == Some(true));
    std::fs::remove_file(rig.path("it-is-1970")).unwrap();
    watcher.wait_until(|seen| is_in_1970(seen) == Some(false));

    let seen = watcher.seen();
    assert_eq!((seen.connections, seen.store.losses()), (1, Default::default()));
    assert_eq!(seen.store.series("gpu.load").unwrap().lines(0..=i64::MAX, 1).len(), 1, "one unbroken line");
    assert!(seen.store.duration_s() < started.elapsed().as_secs_f64() + 60.0);
}
