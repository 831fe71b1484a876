use super::*;

fn tracks(window: &Window) -> Vec<String> {
    let mut tracks: Vec<_> = window.0.query_all_by_label_contains("Track ").collect();
    tracks.sort_by(|one, other| one.rect().top().total_cmp(&other.rect().top()));
    tracks
        .iter()
        .map(|node| egui_kittest::kittest::NodeT::accesskit_node(node).label().unwrap()[6..].to_owned())
        .collect()
}

#[test]
fn tracks_theme_view_and_recent_files_are_remembered() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    window.click("Kernels");
    window.click("Tracks");
    (0..2).for_each(|_| window.click("Move Kernels, copies and ranges up"));
    window.click("Frame time");
    window.click("Allocated memory");
    window.click("CPU");
    window.press(Key::Escape);
    assert_eq!(tracks(&window), ["Kernels, copies and ranges", "GPU busy", "CPU"]);
    let legend = |title| window.0.get_by_label(title).rect();
    window.drag(legend("Track CPU").center_top() + egui::vec2(0.0, 8.0), legend("Track GPU busy").center_top());
    window.click("Metrics");
    window.press(Key::Slash);
    window.write("gpu.clo");
    window.click("gpu.clock");
    window.click("Theme");
    window.click("Light");
    drop(window);

    let mut window = Window::new(directory.path());
    window.click("Open resnet50.mcap");
    window.wait_for("Recorded");
    assert_eq!(tracks(&window), ["gpu.clock", "Kernels, copies and ranges", "CPU", "GPU busy"]);
    assert_eq!(window.0.ctx.theme(), egui::Theme::Light);
}

#[test]
fn a_damaged_layout_is_named_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("config/window.json");
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    std::fs::write(&file, "{\"format\": 2}").unwrap();
    assert!(Window::on_copy_of(GOLDEN, directory.path()).shows("so the layout is not remembered"));
    assert_eq!(std::fs::read_to_string(file).unwrap(), "{\"format\": 2}");
}

#[test]
fn a_dropped_file_opens_unless_it_is_no_recording() {
    #[derive(Debug)]
    struct Dropped(PathBuf);

    impl egui::DroppedFile for Dropped {
        fn path(&self) -> &Path {
            &self.0
        }

        fn bytes(&self) -> Result<Vec<u8>, String> {
            Err("the window reads by path".into())
        }
    }

    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("notes.mcap"), "not a recording").unwrap();
    let mut window = Window::new(directory.path());
    for path in [copy_of(GOLDEN, directory.path()), directory.path().join("notes.mcap")] {
        window.0.input_mut().dropped_files.push(Arc::new(Dropped(path)));
    }
    window.wait_for("Recorded");
    assert!(window.shows("it is not a tegralens recording"));
}

#[test]
fn help_comes_and_goes_with_its_key() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(GOLDEN, directory.path());
    for is_shown in [true, false] {
        window.press(Key::Questionmark);
        assert_eq!(window.shows("Zoom in and out at the pointer"), is_shown);
    }
}
