//! The time of day in reports and exports, and as input.

use std::process::Command;

use serde_json::{Value, json};
use tegralens_tests::{NIGHT_ZONE, Rig, asset, error_of, output_of, simulate_night};

use super::findings;
use crate::ORIN;

fn in_berlin(rig: &Rig, arguments: &[&str]) -> Command {
    let mut command = rig.laptop(arguments);
    command.env("TZ", NIGHT_ZONE);
    command
}

fn report(rig: &Rig, arguments: &[&str]) -> Value {
    serde_json::from_str(&output_of(in_berlin(rig, &["report", "--json"]).args(arguments))).unwrap()
}

fn ends(report: &Value) -> [&str; 2] {
    ["started_at", "ended_at"].map(|key| report[key].as_str().unwrap())
}

#[test]
fn a_night_is_pulled_reported_and_exported_by_the_time_of_day() {
    let rig = Rig::new(ORIN);
    let agent = simulate_night(&rig);
    let (ticket, _server) = agent.serve().unwrap();
    let pull = |span: &[&str]| {
        let mut pull = in_berlin(&rig, &["pull", "--force", "--output", "night.mcap"]);
        pull.env("TEGRALENS_TICKET", ticket.reveal()).args(span);
        pull
    };
    output_of(&mut pull(&["--since", "03:10", "--until", "2026-12-28 03:13"]));
    let part = report(&rig, &["night.mcap"]);
    assert!(
        ends(&part)[0].starts_with("2026-12-28T03:10:00") && ends(&part)[1] == "2026-12-28T03:13:00+01:00",
        "{part}"
    );

    // The board was off from 03:14 to 06:00.
    output_of(&mut pull(&["--since", "03:13", "--until", "05:00"]));
    assert!(ends(&report(&rig, &["night.mcap"]))[1].starts_with("2026-12-28T03:1"));
    let error = error_of(&mut pull(&["--since", "04:00", "--until", "05:00"]));
    assert!(error.contains("is not in the black box, which runs from 2026-12-28 02:58:00 to 06:00:29 CET"), "{error}");

    output_of(&mut pull(&[]));
    let whole = report(&rig, &["night.mcap"]);
    assert_eq!(findings(&whole, "oom_kill")[0]["at"], "2026-12-28T03:12:07.000+01:00");
    assert_eq!(whole["events"].as_array().unwrap().last().unwrap()["at"], "2026-12-28T06:00:00.000+01:00");
    assert_eq!(rig.report("night.mcap")["started_at"], "2026-12-28T01:58:00+00:00");

    let minute = report(&rig, &["night.mcap", "--from", "03:12", "--to", "03:12"]);
    assert!(minute["duration_s"] == 60.0 && findings(&minute, "oom_kill").len() == 1);
    assert_eq!(ends(&report(&rig, &["night.mcap", "--from", "14m", "--to", "03:13"])), ends(&minute));
    let text = output_of(&mut in_berlin(&rig, &["report", "night.mcap"]));
    assert!(text.contains("02:58:00 to 06:00:29 CET") && text.contains("Failure, 03:12:07.000"), "{text}");
    for span in [["--from", "01:00"], ["--to", "07:00"], ["--from", "5h"]] {
        let error = error_of(in_berlin(&rig, &["report", "night.mcap"]).args(span));
        assert!(error.contains("runs from 2026-12-28 02:58:00 to 06:00:29 CET"), "{error}");
    }

    let export = ["export", "night.mcap", "--format", "csv", "--output", "-", "--from", "03:12:07", "--to", "03:12:08"];
    let table = output_of(&mut in_berlin(&rig, &export));
    let row = table.lines().nth(1).unwrap();
    assert!(row.contains(",2026-12-28 02:12:07.000,") && row.ends_with(",2026-12-28T03:12:07.000000+01:00"), "{row}");
}

#[test]
fn a_logs_times_stay_as_written_unless_they_name_their_zone() {
    let rig = Rig::new(ORIN);
    let line = |time: &str| format!("{time} RAM 2202/7859MB (lfb 870x4MB) SWAP 0/3929MB (cached 0MB) CPU [28%@2035]\n");
    let log = |times: [&str; 3]| std::fs::write(rig.path("a.log"), times.map(line).concat()).unwrap();
    let started = |flags: &[&str]| report(&rig, &[&["a.log"], flags].concat())["started_at"].clone();

    log(["12-28-2026 03:11:59", "12-28-2026 03:12:00", "12-28-2026 03:12:01"]);
    assert_eq!([started(&[]), started(&["--from", "03:12"])], ["2026-12-28T03:11:59", "2026-12-28T03:12:00"]);
    log(["2026-12-28T02:11:59.5Z", "2026-12-28T02:12:00.5Z", "2026-12-28T02:12:01.5Z"]);
    assert_eq!(started(&["--from", "03:12"]), "2026-12-28T03:12:00+01:00");
    log(["1798423919", "1798423920", "1798423921"]);
    assert_eq!(started(&[]), "2026-12-28T03:11:59+01:00");

    // Where summer time begins, the offset tells that no hour has passed.
    log(["2026-03-29T01:59:59+0100", "2026-03-29T03:00:00+0200", "2026-03-29T03:00:01+0200"]);
    let spring = report(&rig, &["a.log"]);
    assert_eq!((&spring["duration_s"], ends(&spring)[1]), (&json!(2.0), "2026-03-29T03:00:01+02:00"));

    for undated in
        [["23:59:59", "00:00:00", "00:00:01"], ["Dec 27 23:59:59 x:", "Dec 28 00:00:00 x:", "Dec 28 00:00:01 x:"]]
    {
        log(undated);
        let part = report(&rig, &["a.log", "--from", "00:00"]);
        assert_eq!((&part["started_at"], &part["duration_s"]), (&Value::Null, &json!(1.0)));
    }
    log(["", "", ""]);
    assert!(
        error_of(&mut rig.laptop(&["report", "a.log", "--from", "03:12"])).contains("does not know the time of day")
    );

    let text = output_of(in_berlin(&rig, &["report"]).arg(asset("data/tegrastats/orin.log")));
    assert!(text.contains("2025-03-04 10:00:00 to ") && text.contains("in the log's own time"), "{text}");
}

#[test]
fn the_laptop_dates_a_board_that_booted_into_1970() {
    let rig = Rig::new(ORIN);
    rig.compile("wall_clock.c", "wall_clock.so", &["-shared", "-fPIC"]);
    std::fs::write(rig.path("it-is-1970"), "").unwrap();
    let mut serve = rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "8MiB"]);
    let today = || output_of(Command::new("date").args(["-u", "+%FT%T"])).trim().to_owned();
    let before = today();
    let (_agent, ticket) = rig.start(serve.env("LD_PRELOAD", rig.path("wall_clock.so")));
    output_of(&mut rig.laptop(&["record", &ticket, "--output", "recorded.mcap", "--duration", "2s"]));
    output_of(&mut rig.laptop(&["pull", &ticket, "--output", "pulled.mcap", "--since", &before]));
    for file in ["recorded.mcap", "pulled.mcap"] {
        let report = rig.report(file);
        assert!((before.clone()..today() + "~").contains(&ends(&report)[0].to_owned()), "{report}");
        assert!(report["remarks"].to_string().contains("clock was not set"), "{report}");
    }
}
