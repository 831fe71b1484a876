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
    window.click("Hide autotuning's kernels");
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

#[test]
fn no_time_or_value_in_a_file_upsets_any_view() {
    use tegralens_protocol::recording::Writer;
    use tegralens_protocol::{
        ActivityEncoder, Board, Excerpt, Metric, Operation, Payload, ReadingsEncoder, Work, metric,
    };

    let mut random = fastrand::Rng::with_seed(1);
    let mut any = || [0, 1, 1 << 60, random.u64(..1 << 60) >> random.u32(..60)][random.usize(..4)];
    for round in 0..12 {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("odd.mcap");
        let mut writer = Writer::new(std::fs::File::create(&path).unwrap()).unwrap();
        for run_id in 0..=round % 4 {
            let board = Board { run_id, boot_id: run_id.to_string(), ..Board::default() };
            let (mut readings, mut activity) = (ReadingsEncoder::default(), ActivityEncoder::default());
            let mut frames = vec![board.to_frame(any()).unwrap()];
            frames.extend((round % 5 == 4).then(|| Excerpt { length_ns: any() << 3 }.to_frame(0).unwrap()));
            let [ledger, load] = [metric::Band::Free.metric_name(), metric::GPU_LOAD];
            for _ in 0..4 {
                for name in
                    [ledger, load, metric::MEMORY_TOTAL, metric::GPU_MEMORY, metric::THROTTLE_ACTIVE, "temperature.a"]
                {
                    let unit = [metric::BYTES, metric::PERCENT, metric::CELSIUS][name.len() % 3];
                    readings.push(any(), &Metric::new(name, unit), Ok(any() as i64 - any() as i64));
                }
                activity.push(
                    &Operation { queue: Default::default(), graph: 0, work: Work::Memset { bytes: any() } },
                    any(),
                    any(),
                    0,
                );
                frames.extend([readings.finish(), activity.finish(any())].into_iter().flat_map(Result::unwrap));
            }
            frames.iter().for_each(|frame| writer.write(frame).unwrap());
        }
        writer.finish().unwrap();
        let mut window = Window::on(Source::Recording(path), directory.path());
        window.0.set_size(egui::vec2(960.0, 560.0));
        window.wait_for("Recorded");
        window.0.state_mut().views[0].focus.span_ns = window.store(Store::span_ns);
        for key in [
            Key::Num2,
            Key::F,
            Key::S,
            Key::Num3,
            Key::Period,
            Key::End,
            Key::Num5,
            Key::Num6,
            Key::Num4,
            Key::A,
            Key::Home,
        ] {
            window.0.key_press(key);
            window.0.step();
        }
        assert!(window.shows("Timeline"));
    }
}

#[test]
fn real_counters_are_a_track_and_give_a_kernel_its_figures_or_say_that_they_are_too_few() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of("fixtures/counters.mcap", directory.path());
    window.click("Kernels");
    window.wait_for("that lie wholly inside its calls");
    assert!(window.shows("Track Hardware counters") && window.shows("Tensor cores"));
    window.click("Mean");
    window.click("Mean ↓");
    window.click("[CUDA memset]");
    window.wait_for("Too few samples: 0 of 1.00 ms");
}

#[test]
fn a_real_opencl_run_has_a_lane_for_each_queue_and_work_sizes() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of("fixtures/opencl.mcap", directory.path());
    window.click("Kernels");
    for text in ["OpenCL queue 1", "OpenCL queue 2", "Global work size", "Local work size"] {
        window.wait_for(text);
    }
    for absent in ["Theoretical occupancy", "Track Hardware counters", "CUPTI adds"] {
        assert!(!window.shows(absent), "{absent}");
    }
}

#[test]
fn the_time_in_which_a_program_was_not_traced_is_explained_on_its_lane_and_in_its_row() {
    use tegralens_protocol::recording::Writer;
    use tegralens_protocol::{ActivityEncoder, Board, Operation, Payload, ProbeStatus, Queue, TraceMode, Work};

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("interrupted.mcap");
    let mut writer = Writer::new(std::fs::File::create(&path).unwrap()).unwrap();
    writer.write(&Board::default().to_frame(0).unwrap()).unwrap();
    for (second, problem) in [(1, None), (2, Some("CUPTI has no memory")), (3, None)] {
        let (start_ns, mut activity) = (second * 1_000_000_000, ActivityEncoder::default());
        let mut status = ProbeStatus { program: "app".into(), problem: problem.map(Into::into), ..Default::default() };
        status.tracing.mode = TraceMode::Kernels;
        let source = tegralens_protocol::Source { pid: 7, status, ended: false };
        writer.write(&source.to_frame(start_ns).unwrap()).unwrap();
        if problem.is_none() {
            let (queue, end_ns) = (Queue { stream: 7, ..Queue::default() }, start_ns + 900_000_000);
            activity.push(&Operation { queue, graph: 0, work: Work::Memset { bytes: 1 } }, start_ns, end_ns, 0);
            writer.write(&activity.finish(end_ns).unwrap().unwrap()).unwrap();
        }
    }
    writer.finish().unwrap();

    let mut window = Window::on(Source::Recording(path), directory.path());
    window.wait_for("Recorded");
    window.click("Kernels");
    assert!(window.shows("where its lanes are hatched: CUPTI has no memory"));
    // The axis runs from 1.9 s to 3.9 s.
    let is_explained_at = [0.02, 0.3, 0.8].map(|share| {
        window.0.hover_at(window.beside("Stream 7", share));
        window.0.run_steps(20);
        window.shows("app (7) was not traced here: CUPTI has no memory")
    });
    assert_eq!(is_explained_at, [false, true, false]);
}
