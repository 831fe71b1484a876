use egui::{Event, Modifiers, vec2};
use tegralens_model::store::Category;

use super::*;
use crate::window::drawing::widgets::grouped;

fn width_ns(range_ns: RangeInclusive<i64>) -> i64 {
    range_ns.end() - range_ns.start()
}

fn click_at(window: &mut Window, at: Pos2) {
    window.0.hover_at(at);
    window.0.run_steps(2);
    window.0.drag_at(at);
    window.0.drop_at(at);
    window.0.run_steps(8);
}

#[test]
fn a_dragged_span_is_what_the_tables_show_and_what_a_report_of_it_counts() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    let all = window.store(|store| format!("{} kernels", grouped(store.activity().gpu_work(false).count)));
    assert!(window.shows(&all));

    let (span_ns, zero_ns) = (window.select(0.62, 0.45), window.store(Store::zero_ns).unwrap());
    let mut clipped = Store::for_totals(span_ns.start() - zero_ns..=span_ns.end() - zero_ns);
    frames_of(&copy_of(RESNET, directory.path())).iter().for_each(|frame| clipped.ingest(frame));
    assert!(window.shows(&format!("{} kernels", grouped(clipped.activity().gpu_work(false).count))));
    let load = clipped.series("gpu.load").unwrap().min_mean_max().unwrap()[1];
    assert!(window.shows(&format!("Mean GPU load {load:.1}%")) && window.shows(&format!("GPU, mean {load:.1}%")));

    let peak = |store: &Store| tegralens_common::text::size_or_dash(store.processes().by_peak()[0].peak_gpu_bytes);
    window.select(0.2, 0.3);
    window.click("Processes");
    assert!(window.shows("python3") && window.0.query_by_label(&window.store(peak)).is_none());
    window.click("Events");
    assert!(window.shows("There is none in the selection"));

    window.click("Filter");
    window.press(Key::Escape);
    assert!(window.shows("The selected") && !window.shows("Any class"));
    window.press(Key::Escape);
    assert!(window.shows("exited, after a peak"));
    window.click("GPU work");
    assert!(window.shows(&all));
}

#[test]
fn keys_wheel_and_strip_move_the_view() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    let (whole_ns, pointer) = (window.range_ns(), window.beside("Track Memory", 0.25));
    let under_pointer_ns = |range_ns: RangeInclusive<i64>| range_ns.start() + width_ns(range_ns.clone()) / 4;
    window.0.hover_at(pointer);
    (0..4).for_each(|_| window.press(Key::W));
    let zoomed_ns = window.range_ns();
    assert!(width_ns(zoomed_ns.clone()) < width_ns(whole_ns.clone()) / 3);
    assert!(under_pointer_ns(zoomed_ns.clone()).abs_diff(under_pointer_ns(whole_ns.clone())) < 1_000_000);

    window.press(Key::D);
    assert!(
        window.range_ns().start() > zoomed_ns.start() && width_ns(window.range_ns()) == width_ns(zoomed_ns.clone())
    );
    window.0.event(Event::Zoom(1e9));
    window.0.run_steps(2);
    assert!(width_ns(window.range_ns()) < 1000);

    let strip = window.0.get_by_label("History").rect();
    click_at(&mut window, strip.center());
    assert!(window.range_ns().start().abs_diff(whole_ns.start().midpoint(*whole_ns.end())) < 50_000_000);
    window.press(Key::Home);
    window.drag(strip.left_center() + vec2(1.0, 0.0), strip.center());
    assert!(
        window.range_ns().end() == whole_ns.end()
            && width_ns(window.range_ns()) < width_ns(whole_ns.clone()) * 51 / 100
    );

    let before_ns = window.range_ns();
    window.0.event(Event::ModifiersChanged(Modifiers::SHIFT));
    window.drag(pointer, pointer + vec2(100.0, 0.0));
    assert!(window.range_ns().start() < before_ns.start() && window.view().focus.span_ns.is_none());
}

#[test]
fn a_click_picks_a_kernel_and_leads_to_its_slowest_call_and_its_neighbours() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    window.click("Kernels");
    assert!(window.shows("Grid ") && window.shows("Theoretical occupancy"));
    let on_lane = window.beside("Stream 7", 0.55);
    click_at(&mut window, on_lane);
    let picked = window.view().focus.bar().unwrap();
    assert!(window.shows("This call took") && window.shows("Histogram from"));

    window.0.get_by_label_contains("Go to the slowest").click();
    window.0.run_steps(4);
    let slowest = window.view().focus.bar().unwrap();
    assert_eq!(
        slowest.duration_ns(),
        window.store(|store| store.activity().totals()[picked.totals as usize].durations.max_ns)
    );
    assert!(
        window.range_ns().contains(&slowest.start_ns)
            && width_ns(window.range_ns()) as u64 == 8 * slowest.duration_ns()
    );

    window.0.key_press(Key::Escape);
    let on_lane = window.beside("Stream 7", 0.5);
    click_at(&mut window, on_lane);
    assert_eq!(window.view().focus.bar(), Some(slowest));
    window.press(Key::Period);
    assert!(window.view().focus.bar() > Some(slowest));
    window.press(Key::Comma);
    window.press(Key::M);
    assert_eq!(window.view().focus.span_ns, Some(slowest.start_ns..=slowest.end_ns));
}

#[test]
fn a_search_narrows_the_table_leads_to_each_match_and_can_be_copied() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    window.press(Key::Slash);
    window.write("NCHWtoNHWC");
    assert!(window.shows("nchwToNhwcKernel") && !window.shows("batch_norm"));

    let mut starts_ns = Vec::new();
    for _ in 0..3 {
        window.press(Key::Enter);
        let bar = window.view().focus.bar().unwrap();
        assert_eq!(
            window.store(|store| store.activity().totals()[bar.totals as usize].label.short.clone()),
            "nchwToNhwcKernel"
        );
        starts_ns.push(bar.start_ns);
    }
    assert!(starts_ns.is_sorted_by(|one, next| one < next) && window.range_ns().contains(&starts_ns[2]));

    window.click("Clear the search");
    window.click("Filter");
    window.click("Only glue");
    window.press(Key::Escape);
    window.0.get_by_label("Copy table").click();
    let copied = (0..4).find_map(|_| {
        window.0.step();
        window.0.output().platform_output.commands.iter().find_map(|command| match command {
            egui::OutputCommand::CopyText(text) => Some(text.clone()),
            _ => None,
        })
    });
    let lines: Vec<Vec<_>> = copied.as_ref().unwrap().lines().map(|line| line.split('\t').collect()).collect();
    let is_glue =
        |it: &&tegralens_model::store::Totals| it.category == Category::Kernel && it.label.class().name() == "glue";
    assert_eq!(lines.len(), 1 + window.store(|store| store.activity().totals().iter().filter(is_glue).count()));
    assert!(lines[0][6] == "Class" && lines[1..].iter().all(|cells| cells.len() == 12 && cells[6] == "glue"));

    window.press(Key::Slash);
    window.write("no such kernel");
    assert!(window.shows("Nothing matches"));
}

#[test]
fn a_still_window_asks_for_no_frames() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    window.select(0.4, 0.6);
    window.press(Key::Slash);
    window.write("conv");
    window.0.hover_at(window.beside("Stream 7", 0.5));
    window.wait_until("rest", |window| !window.0.ctx.has_requested_repaint() && !window.view().is_working());
    for _ in 0..5 {
        window.0.step();
        assert!(!window.0.ctx.has_requested_repaint(), "{:?}", window.0.ctx.repaint_causes());
    }
}

#[test]
fn no_sequence_of_input_upsets_it() {
    use Key::*;

    let mut random = fastrand::Rng::with_seed(1);
    for name in [GOLDEN, "fixtures/jax.mcap", "fixtures/graphs.mcap"] {
        let directory = tempfile::tempdir().unwrap();
        let mut window = Window::on_copy_of(name, directory.path());
        window.0.set_size(vec2(960.0, 560.0));
        // The points keep clear of the bars that open dialogs and close the session.
        let point = |random: &mut fastrand::Rng| pos2(210.0 + 750.0 * random.f32(), 80.0 + 480.0 * random.f32());
        for _ in 0..120 {
            let keys = [W, A, S, D, F, M, Comma, Period, Home, End, Escape, Escape, Num1, Num2, Num3, Num4, Num5, Num6];
            match (random.u8(..4), point(&mut random)) {
                (0, _) => window.0.key_press(keys[random.usize(..keys.len())]),
                (1, at) => [Event::PointerMoved(at), Event::Zoom(random.f32().powi(6) * 500.0 + 0.01)]
                    .into_iter()
                    .for_each(|it| window.0.event(it)),
                (choice, from) => {
                    let to = if choice == 2 { from } else { point(&mut random) };
                    window.0.drag_at(from);
                    window.0.hover_at(to);
                    window.0.drop_at(to);
                }
            }
            window.0.step();
            assert!(width_ns(window.range_ns()) > 0);
        }
    }
}

#[test]
fn enter_lands_on_a_name_that_shows_the_search_however_quickly_it_follows() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    window.press(Key::Slash);
    // Many of PyTorch's full names have each of these words.
    for word in ["max_pool", "reduce", "elementwise add", "copy"] {
        window.0.key_press_modifiers(Modifiers::COMMAND, Key::A);
        window.0.step();
        let enter = Event::Key {
            key: Key::Enter,
            physical_key: None,
            pressed: true,
            repeat: false,
            modifiers: Modifiers::NONE,
        };
        window.0.input_mut().events.extend([Event::Text(word.into()), enter]);
        window.0.run_steps(3);
        let bar = window.view().focus.bar().unwrap();
        let name = window.store(|store| store.activity().totals()[bar.totals as usize].label.short.clone());
        assert!(name.contains(word), "{name} for {word}");
    }
}

#[test]
fn a_steady_track_takes_one_row_until_it_is_clicked_and_leaves_its_room_to_the_lanes() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    let height = |window: &Window, label: &str| window.0.get_by_label(label).rect().height();
    assert!(height(&window, "Track Memory") >= 50.0);
    window.0.hover_at(window.beside("Track Memory", 0.25));
    window.0.event(Event::Zoom(1000.0));
    window.0.run_steps(3);
    assert!(height(&window, "Track Memory") == 20.0 && height(&window, "Stream 7") >= 30.0);
    window.click("Track Memory");
    assert!(height(&window, "Track Memory") >= 50.0);
}

#[test]
fn a_flat_track_whose_processes_have_exited_stays_open() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on(tegralens_client::source::Source::Demo, directory.path());
    window.wait_for("map_update (656) took the GPU");
    window.press(Key::Num2);
    assert!(window.0.get_by_label("Track CPU memory by process").rect().height() > 20.0);
}
