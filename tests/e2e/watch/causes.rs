//! When a watcher tells of something, and how often. All is on virtual time.

use std::time::SystemTime;

use tegralens_client::watch::Rules;
use tegralens_model::analysis::Demands;
use tegralens_protocol::{Board, Payload};

use super::made_up::{MIB, SECOND_NS, Seen, Watched, watcher};

fn running() -> Watched {
    let mut board = Watched::new(Rules::default());
    board.run(20);
    board
}

#[test]
fn a_healthy_hour_has_no_incident_and_a_slow_frame_after_it_has_one() {
    let mut board = Watched::new(Rules::default());
    // It fills its caches at first, and other programs come and go, so that the watcher learns the camera anew.
    board.leak_bytes_per_s = 4 * MIB;
    board.run(12).leak_bytes_per_s = 0;
    for _ in 0..120 {
        board.pass_a_program().run(30);
    }
    assert_eq!(board.seen.list(), [""; 0]);
    let camera = &board.watcher.figures().loops[0];
    assert_eq!((camera.program.as_str(), camera.rate_hz.round(), camera.dropped), ("camera", 10.0, Some(0)));
    assert!(camera.frames.abs_diff(36_120 - 35) <= 20, "{}", camera.frames);

    board.stall(8);
    assert_eq!(board.seen.list(), ["slow_frame: open"]);
    assert_eq!(board.watcher.figures().loops[0].dropped, Some(2));
}

#[test]
fn one_cause_is_one_incident_with_a_count_until_it_ends() {
    let mut board = running();
    (0..9).for_each(|round| _ = board.stall(5 + round));
    assert_eq!(board.seen.list(), ["slow_frame: open, 9 times"]);
    assert_eq!(board.watcher.figures().open.len(), 1);
    assert_eq!(board.run(60).seen.list(), ["slow_frame: ended, 9 times"]);
    assert_eq!(board.watcher.figures().open, []);
}

#[test]
fn a_cause_that_comes_every_few_minutes_stops_ending_in_between() {
    let mut board = running();
    (0..5).for_each(|_| _ = board.stall(100));
    assert_eq!(board.seen.list(), ["slow_frame: ended", "slow_frame: open, 4 times"]);
}

#[test]
fn a_freeze_is_open_for_as_long_as_it_lasts() {
    let mut board = running();
    board.is_frozen = true;
    assert_eq!(board.run(15 * 60).seen.list(), ["freeze: open"]);
    assert_eq!(board.watcher.figures().loops[0].rate_hz, 0.0);
    board.is_frozen = false;
    assert_eq!(board.run(70).seen.list(), ["freeze: ended"]);
    assert_eq!(board.watcher.figures().loops[0].dropped, Some(9000));
}

#[test]
fn kernels_that_are_late_are_no_freeze() {
    let mut board = running();
    board.held_back = Some(Vec::new());
    board.run(40).held_back.take().unwrap().into_iter().for_each(|frame| board.deliver(frame));
    assert_eq!(board.run(10).seen.list(), [""; 0]);
}

#[test]
fn a_leak_is_told_before_the_kill_be_it_quick_or_slow() {
    for (bytes_per_s, seconds) in [(100 * MIB, 12), (MIB, 40), (MIB / 100, 1200)] {
        let mut board = running();
        board.leak_bytes_per_s = bytes_per_s;
        assert_eq!(board.run(seconds).seen.list(), ["memory_leak: open"], "at {bytes_per_s} B/s");
        assert_eq!(board.run(30).kill(500, "camera").run(6).seen.list(), ["memory_leak: open", "oom_kill: open"]);
    }
}

#[test]
fn a_program_that_is_killed_again_and_again_is_one_incident_and_another_is_its_own() {
    let mut board = running();
    (0..30).for_each(|round| _ = board.kill(700 + round, "worker").run(6));
    board.kill(800, "planner").run(6);
    assert_eq!(board.seen.list(), ["oom_kill: open, 30 times", "oom_kill: open"]);
}

#[test]
fn a_budget_holds_for_the_newest_data_alone() {
    let budgets = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
    let (max, min) =
        (budgets(&["frame_time_p50=8ms", "peak_board_memory=3GiB"]), budgets(&["frame_rate=9.5", "frames=250"]));
    let mut board = Watched::new(Rules { demands: Demands { max, min, ..Demands::default() }, ..Rules::default() });
    assert_eq!(board.run(90).seen.list(), [""; 0]);

    board.camera_bytes = 2000 * MIB;
    board.run(8).camera_bytes = 300 * MIB;
    assert_eq!(board.seen.list(), ["over_budget: open"]);
    let headline = board.seen.records[&1].text("headline");
    assert_eq!(headline, "peak_board_memory of the board is 3.95 GiB, against a budget of at most 3.00 GiB");
    assert_eq!(board.run(100).seen.list(), ["over_budget: ended"]);

    board.kernel_ns = 3_000_000;
    assert!(board.run(25).seen.records[&2].text("headline").starts_with("frame_time_p50 of camera (500) is 9.0"));
}

#[test]
fn a_watcher_that_starts_anew_tells_nothing_twice_and_misses_nothing() {
    let mut board = running();
    board.kill(700, "worker").run(70).stall(6).stall(6);
    // The first watcher has stopped before this, and the agent's history has it all.
    let earlier = Vec::from_iter(board.seen.records.values().cloned());
    board.stall(2).kill(800, "planner").run(1);

    (board.watcher, board.seen) = (watcher(Rules::default(), earlier), Seen::default());
    let greeting = Board::from_frame(&board.frames[0]).unwrap().to_frame(board.now_s * SECOND_NS).unwrap();
    board.watcher.connected(&greeting, SystemTime::now());
    std::mem::take(&mut board.frames).into_iter().for_each(|frame| board.deliver(frame));
    board.run(70);
    assert_eq!(Vec::from_iter(board.seen.records.keys().copied()), [2, 3]);
    assert_eq!(board.seen.list(), ["slow_frame: ended, 3 times", "oom_kill: ended"]);
    assert_eq!(Vec::from_iter(board.seen.captures.keys().copied()), [3]);
}

#[test]
fn a_board_that_falls_silent_is_an_incident_with_its_last_seconds() {
    let mut board = running();
    board.kill(700, "worker");
    board.seen.take(board.watcher.note_silence("no answer"));
    assert_eq!(
        (board.seen.list(), board.seen.captures.len()),
        (vec!["oom_kill: open".into(), "no_data: open".into()], 2)
    );
    assert_eq!(board.run(65).seen.list(), ["oom_kill: ended", "no_data: ended"]);
}

#[test]
fn a_loop_without_slack_is_one_incident_until_something_far_worse_happens() {
    let mut rules = Rules::default();
    rules.frames.deadline = Some(std::time::Duration::from_millis(7));
    let mut board = Watched::new(rules);
    board.run(20);
    for _ in 0..12 {
        board.stall_ns = 3_000_000;
        board.run(3);
    }
    for (kernel_ns, incidents) in [(3_200_000, 1), (9_000_000, 2)] {
        board.kernel_ns = kernel_ns;
        board.run(1).kernel_ns = 2_000_000;
        assert_eq!(board.run(8).seen.list().len(), incidents, "{:?}", board.seen.list());
    }
}
