//! The threads' lanes, the flame graph and GPU time by process.

use super::*;

#[test]
fn a_slow_frames_finding_opens_its_flame_graph_beside_its_threads_lane() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of("fixtures/cpu/hiccup.mcap", directory.path());
    window.wait_for("CPU, thread ");
    window.click("Flame graph");
    window.wait_for("<module> > hiccup > camera");
    assert!(!window.shows("> flush_detections"));

    window.press(Key::Num5);
    window.click("Finding: Slow frames");
    window.wait_for("camera > step > flush_detections");
    window.click("Native");
    window.wait_for("_json.cpython");
}

#[test]
fn gpu_time_has_a_track_and_a_column_only_where_it_was_measured() {
    for (file, is_measured) in [("fixtures/cpu/victim.mcap", true), ("fixtures/loops/victim.mcap", false)] {
        let directory = tempfile::tempdir().unwrap();
        let mut window = Window::on_copy_of(file, directory.path());
        window.click("Processes");
        window.wait_for("Peak GPU");
        assert_eq!(
            [window.shows("Track GPU time by process"), window.shows("GPU time is an estimate")],
            [is_measured; 2]
        );
    }
}
