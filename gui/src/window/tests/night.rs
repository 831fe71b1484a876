//! "What happened at 03:12?", asked of a board in the morning.

use jiff::tz::TimeZone;
use tegralens_tests::{NIGHT_ZONE, Rig, simulate_night};

use super::*;

impl Window {
    fn go_to(&mut self, time: &str) {
        self.press(Key::G);
        self.write(time);
        self.press(Key::Enter);
    }

    /// The pages that have been saved.
    fn pages(&mut self, directory: &Path) -> Vec<String> {
        self.wait_for("a page with");
        let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "html"));
        pages.map(|path| std::fs::read_to_string(path).unwrap()).collect()
    }

    fn set_zone(&mut self, zone: &str) {
        self.view().session.lock().store.clock_mut().set_zone(TimeZone::posix(zone).unwrap());
        self.0.run_steps(2);
    }
}

#[test]
fn three_actions_lead_from_a_time_to_its_cause_and_one_more_to_a_page() {
    let (rig, directory) = (Rig::new("agx-orin-r36"), tempfile::tempdir().unwrap());
    let agent = simulate_night(&rig);
    let (ticket, _server) = agent.serve().unwrap();
    let mut window = Window::in_zone(directory.path(), NIGHT_ZONE);
    window.0.state_mut().open(Source::Board(ticket)).unwrap();
    window.wait_for("Health: No findings since 06:00:0");
    assert!(window.shows("2026-12-28 CET"));

    // The user clicks the field, types the time and presses Enter. The night is in the black box alone.
    let field = window.0.get_all_by_role(Role::TextInput).min_by_key(|field| field.rect().left() as i32).unwrap();
    field.click();
    window.0.run_steps(2);
    window.write("03:12");
    window.press(Key::Enter);
    let headline = "Linux killed camera_node (4300) for lack of memory, after it grew by 16.8 GiB";
    window.wait_for(headline);
    assert!(window.shows("03:12:07") && window.shows("Chart of Memory") && window.shows("Find out why it grew"));
    assert!(window.shows("Track CPU memory by process") && window.shows("Throttled for heat for 4 min"));
    assert!(!window.shows("Largest holders"), "the evidence is folded");

    window.click("Save a page");
    let [page] = &window.pages(directory.path())[..] else { panic!("there is not one page") };
    assert!(page.contains(&format!("<h1>{headline}</h1>")) && page.contains("03:12:07") && page.contains(" CET"));

    window.click("Evidence");
    assert!(window.shows("Largest holders"));
    window.go_to("03:01");
    assert!(window.shows("grew steadily") && !window.shows(headline));
    window.go_to("03:13");
    assert!(window.shows("There is no finding at 03:13:00. The nearest is at 03:12:07"));
    window.go_to("01:00");
    assert!(window.shows("01:00 is not in this file, which runs from 2026-12-28 02:58:00 to 06:00:29 CET"));

    window.click("Show orin-01");
    window.go_to("01:00");
    window.wait_for("is not in the black box, which runs from 2026-12-28 02:58:00");
}

#[test]
fn a_tile_tells_the_worst_open_finding_until_it_is_marked_as_seen() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of("fixtures/leak.mcap", directory.path());
    snapshots::show_as_board(&mut window, tegralens_client::session::State::Live);
    window.0.state_mut().open(Source::Demo).unwrap();
    window.wait_for("Health: Memory leak");

    window.0.get_all_by_label_contains("Show ").find(|tile| tile.rect().height() > 100.0).unwrap().click();
    window.press(Key::Num5);
    window.click("Mark all as seen");
    assert!(window.shows("Health: No findings since"));
}

#[test]
fn the_demo_opens_on_findings_that_lead_to_a_function_and_a_rival() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on(Source::Demo, directory.path());
    window.wait_for("map_update (656) took the GPU");
    assert!(window.shows("NVIDIA H100") && window.shows("not from a Jetson") && !window.shows("Unavailable"));
    assert_eq!(window.0.query_all_by_label("Track Frame time").count(), 2);
    window.click("Finding: Slow frames");
    assert!(window.shows("busy in save_snapshot") && window.shows("Chart of Frame time"));

    // The page of one frame has the finding, which so short a span would not give by itself.
    window.click("Close the finding");
    window.click("Save a page");
    assert!(window.pages(directory.path())[0].contains("busy in <code>save_snapshot</code>"));
}

#[test]
fn one_key_switches_between_the_time_of_day_and_the_time_since_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on(Source::Demo, directory.path());
    window.wait_for("07:21:34.2 to 07:21:37.2");
    window.set_zone("<+0545>-5:45");
    assert!(window.shows("2027-01-02 UTC+0545") && window.shows("13:06:34.2 to 13:06:37.2"));
    window.press(Key::T);
    assert!(window.shows("Since the start") && window.shows("14.1 s to 17.0 s"));
    window.go_to("15s");
    assert_eq!(window.view().focus.finding.as_ref().unwrap().kind.name, "gpu_contention");
    window.go_to("15");
    assert!(window.shows("Write a time of day like 03:12"));
}
