use super::*;
use crate::commands::window_arguments::Page;

const STALL: &str = "fixtures/stall.mcap";

fn page(window: &Window) -> Page {
    window.0.state().settings_saver.settings.view
}

#[test]
fn a_click_on_a_finding_goes_to_its_evidence() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(STALL, directory.path());
    window.wait_for("Findings (");
    window.press(Key::Num5);
    window.click("Finding: Slow frames");
    window.wait_for("A frame of python3");
    let (span_ns, range_ns) = (window.view().focus.span_ns.clone().unwrap(), window.range_ns());
    assert_eq!(page(&window), Page::Kernels);
    window.click("Evidence");
    assert!(window.shows("Frame 80 of python3") && window.shows("Longest gap within it"));
    assert!(range_ns.contains(span_ns.start()) && range_ns.end() - range_ns.start() < 100_000_000);
    window.press(Key::Escape);
    assert!(!window.shows("Frame 80 of python3"));
}

#[test]
fn a_click_on_the_frame_track_opens_that_frame() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(STALL, directory.path());
    window.wait_for("Track Frame time");
    let analysis =
        window.store(|store| tegralens_model::analysis::Analysis::of(tegralens_model::analysis::Evidence::of(store)));
    let (frame_ns, range_ns) = (analysis.findings[0].span_ns.clone(), window.range_ns());
    let share = (frame_ns.start().midpoint(*frame_ns.end()) - range_ns.start()) as f32
        / (range_ns.end() - range_ns.start()) as f32;
    let at = window.beside("Track Frame time", share);
    window.drag(at, at);
    window.wait_for(") was slow: the GPU waited for work");
    assert_eq!(window.view().focus.span_ns, Some(frame_ns));
}

#[test]
fn loops_that_run_side_by_side_have_a_track_each_and_phases_share_one() {
    for (name, tracks) in [("fixtures/loops/three_rates.mcap", 3), ("fixtures/counters.mcap", 1)] {
        let directory = tempfile::tempdir().unwrap();
        let mut window = Window::on_copy_of(name, directory.path());
        window.press(Key::Num3);
        window.wait_for("), loop 2");
        assert_eq!(window.0.query_all_by_label("Track Frame time").count(), tracks, "{name}");
    }
}

#[test]
fn two_open_runs_are_compared_either_way() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(STALL, directory.path());
    window.press(Key::Num6);
    assert!(window.shows("Open the other run…"));
    window.0.state_mut().open(Source::Recording(copy_of("fixtures/slowed.mcap", directory.path()))).unwrap();
    window.wait_for("Kernels and copies of python3 (882), per frame");
    let count = |window: &Window, verdict| window.0.query_all_by_label(verdict).count();
    assert!(count(&window, "worse") > count(&window, "better"));
    window.click("Swap");
    window.wait_until("the swap", |window| count(window, "better") > count(window, "worse"));
}
