use super::*;

#[test]
fn the_kernel_table_sorts_by_the_heading_that_was_clicked() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(GOLDEN, directory.path());
    window.click("Show or hide the inspector");
    let is_rare_above_frequent =
        |it: &Window| it.0.get_by_label("rare").rect().top() < it.0.get_by_label("frequent").rect().top();

    assert!(is_rare_above_frequent(&window));
    window.click("Calls");
    assert!(!is_rare_above_frequent(&window));
    window.click("Calls ↓");
    assert!(is_rare_above_frequent(&window));
}

#[test]
fn the_tables_list_processes_containers_events_notes_and_each_metric() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(GOLDEN, directory.path());
    for (tab, labels) in [
        ("Memory", ["yolo (exited)", "4.00 MiB"]),
        ("yolo (exited)", ["Container vision", "yolo --api-key ***"]),
        ("Containers", ["vision", "3.00 MiB"]),
        ("Events", ["Over-current alarm", "Note: A remark."]),
        ("Power", ["90.4%", "emc.load · needs root: start the agent with sudo"]),
    ] {
        window.click(tab);
        assert!(labels.iter().all(|label| window.0.query_all_by_label(label).next().is_some()), "{tab}");
    }
}

#[test]
fn the_top_kernel_of_a_real_jax_run_is_explained_and_one_switch_hides_all_of_its_kind() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of("fixtures/jax.mcap", directory.path());
    window.wait_for("XLA, tuning: autotuning's check");
    window.click("Filter");
    window.click("Hide tuning kernels");
    for view in ["Kernels", "Overview"] {
        window.click(view);
        assert!(!window.shows("Redzone") && window.0.query_all_by_label("tuning").next().is_none());
    }
}

#[test]
fn the_kernels_view_shows_real_graphs_and_failures_and_calls_ranges_and_costs() {
    let directory = tempfile::tempdir().unwrap();
    Window::on_copy_of("fixtures/graphs.mcap", directory.path()).wait_for("[CUDA graph 2]");
    Window::on_copy_of("fixtures/memory.mcap", directory.path())
        .wait_for("An allocation of 1.00 TiB failed in workload");

    let mut window = Window::on_copy_of(GOLDEN, directory.path());
    window.click("Kernels");
    for text in
        ["≈20", "0.12% of a core for 700 records", "would free 21.0 MiB", "Theoretical occupancy", "Calls, thread 4243"]
    {
        assert!(window.shows(text), "{text}");
    }
    window.click("NVTX ranges");
    window.0.state_mut().views[0].focus.span_ns = window.store(Store::span_ns);
    window.wait_for("The selected");
    assert!(["frame", "200 µs", "100 µs"].iter().all(|label| window.0.query_all_by_label(label).next().is_some()));
}
