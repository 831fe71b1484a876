use std::io::Write;

use super::*;

fn wait_until_saved(window: &mut Window) {
    window.wait_until("the end of saving", |window| window.view().session.saver.progress().is_none());
}

fn notes_in(path: &Path) -> Vec<String> {
    let mut store = Store::default();
    frames_of(path).iter().for_each(|frame| store.ingest(frame));
    store.notes().values().cloned().collect()
}

#[test]
fn a_selection_becomes_a_recording_with_its_notes_and_replaces_no_file_unasked() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    window.pin_a_note("outside");
    let span_ns = window.select(0.6, 0.7);
    window.pin_a_note("inside");
    let counts = |store: &Store| {
        let statistics = store.activity().snapshot().statistics(&span_ns, None);
        let all = store.activity().totals().iter().enumerate();
        let counts =
            all.filter_map(|(index, totals)| Some((totals.label.full.clone(), statistics.tally(index)?.total_ns)));
        counts.collect::<std::collections::BTreeSet<_>>()
    };
    let expected = window.store(counts);

    window.click("Save a recording…");
    window.name_the_file("resnet50.mcap");
    window.click("Replace the file");
    window.wait_for("That is the recording that is open");
    std::fs::write(directory.path().join("taken.mcap"), "mine").unwrap();
    window.click("Save a recording…");
    window.name_the_file("taken");
    window.click("Save here");
    window.wait_for("Cannot save");
    assert_eq!(std::fs::read(directory.path().join("taken.mcap")).unwrap(), b"mine");

    window.0.key_press_modifiers(egui::Modifiers::COMMAND, Key::S);
    window.0.run_steps(4);
    window.name_the_file("part");
    window.press(Key::Enter);
    window.wait_for("part.mcap: ");
    window.click("Open it");
    window.wait_until("the part", |window| window.0.state().views.len() == 2 && window.shows("Recorded"));
    assert_eq!(window.store(counts), expected);
    assert!(window.store(|store| store.is_complete() && store.loss_notices().is_empty()));
    assert_eq!(notes_in(&directory.path().join("part.mcap")), ["inside"]);
    drop(window);
    assert_eq!(notes_in(&directory.path().join("resnet50.mcap")), ["outside", "inside"]);
}

#[test]
fn a_note_is_changed_and_removed_in_the_file_and_nothing_else_changes() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(GOLDEN, directory.path());
    let path = window.view().session.path.clone().unwrap();
    let before = frames_of(&path);
    window.pin_a_note("first");
    window.pin_a_note(", then more");
    wait_until_saved(&mut window);
    assert_eq!(notes_in(&path), ["A remark.", "first, then more"]);
    window.click("Note…");
    window.click("Remove");
    drop(window);
    assert_eq!(frames_of(&path), before);
}

#[test]
fn a_cut_recording_is_not_rewritten_for_a_note() {
    let directory = tempfile::tempdir().unwrap();
    let (path, whole) = (directory.path().join("cut.mcap"), std::fs::read(copy_of(RESNET, directory.path())).unwrap());
    std::fs::write(&path, &whole[..100_000]).unwrap();
    let mut window = Window::on(Source::Recording(path.clone()), directory.path());
    window.wait_for("has no end");
    window.pin_a_note("why");
    window.wait_for("it is damaged, or still being written. Save writes a copy");
    assert_eq!(std::fs::read(&path).unwrap(), &whole[..100_000]);

    window.click("Save");
    window.click("All data as a recording…");
    window.name_the_file("mended.mcap");
    window.click("Save here");
    window.wait_for("Saved ");
    assert_eq!(notes_in(&directory.path().join("mended.mcap")), ["why"]);
}

#[test]
fn a_long_load_shows_its_progress_and_keeps_what_it_had_when_cancelled() {
    let directory = tempfile::tempdir().unwrap();
    let (pipe, bytes) = (directory.path().join("slow.mcap"), std::fs::read(copy_of(RESNET, directory.path())).unwrap());
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let ((go_on, wait), to_write) = (std::sync::mpsc::sync_channel(0), pipe.clone());
    std::thread::spawn(move || {
        let mut pipe = std::fs::File::create(to_write).unwrap();
        pipe.write_all(&bytes[..300_000]).unwrap();
        wait.iter().take(2).for_each(drop);
        drop(pipe.write_all(&bytes[300_000..]));
    });
    let mut window = Window::on(Source::Recording(pipe), directory.path());
    // This is taken only once the first part is written, which Cancel would otherwise cut short.
    go_on.send(()).unwrap();
    window.wait_until("the first part", |window| window.shows("Timeline") && window.store(Store::duration_s) >= 1.0);
    assert!(window.shows("Loading… "));
    window.click("Cancel");
    go_on.send(()).unwrap();
    window.wait_for("Partly loaded");
    assert!(window.shows("Timeline") && window.store(|store| (1.0..20.0).contains(&store.duration_s())));
}

#[test]
fn a_selection_is_exported_as_the_tables_count_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(RESNET, directory.path());
    let span_ns = window.select(0.6, 0.62);
    let count = window.store(|store| {
        let statistics = store.activity().snapshot().statistics(&span_ns, None);
        (0..store.activity().totals().len()).filter_map(|index| statistics.tally(index)).map(|it| it.count).sum::<u64>()
    });
    for (label, name) in
        [("Metrics as CSV…", "a.csv"), ("Kernels as CSV…", "b.csv"), ("A trace for Perfetto…", "c.json")]
    {
        window.click("Export");
        window.click(label);
        window.name_the_file(name);
        window.press(Key::Enter);
        window.wait_for(&format!("{name}: "));
    }
    let read = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(read("a.csv").starts_with("time_s,wall_clock,") && !window.shows("Open it"));
    assert_eq!([read("b.csv").lines().count() - 1, read("c.json").matches(r#""ph":"X""#).count()], [count as usize; 2]);
}

#[test]
fn a_log_opens_as_a_recording_does_and_a_note_never_changes_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of("tegrastats/nano-terminal.log", directory.path());
    let (path, saved) = (window.view().session.path.clone().unwrap(), directory.path().join("saved.mcap"));
    let before = std::fs::read(&path).unwrap();
    assert!(window.shows("The log has no times") && window.shows("Track Memory"));
    window.pin_a_note("why");
    window.click("Save");
    window.click("All data as a recording…");
    window.name_the_file("saved.mcap");
    window.press(Key::Enter);
    window.wait_for("Saved ");
    let store = InputFile { path: saved.clone(), logs: Default::default() }.fill(Store::default()).unwrap();
    assert_eq!((store.remarks(), store.series("gpu.load").unwrap().count()), (window.store(Store::remarks), 2));
    drop(window);
    assert_eq!((std::fs::read(&path).unwrap(), notes_in(&saved)), (before, vec!["why".to_owned()]));
}

#[test]
fn the_black_box_is_fetched_and_opened() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent(directory.path());
    let (ticket, _running) = (agent.ticket(), agent.spawn().unwrap());
    let mut window = Window::on(Source::Board(ticket), directory.path());
    window.wait_for("Track Memory");
    window.click("Save");
    window.click("The last hour…");
    window.press(Key::Enter);
    window.wait_for("-black-box.mcap: ");
    window.click("Open it");
    window.wait_until("the black box", |window| window.0.state().views.len() == 2 && window.shows("Recorded"));
    assert!(window.store(|store| store.is_complete() && store.series("memory.used").is_some()));
}

#[test]
fn the_selection_of_a_kills_finding_is_saved_with_the_kill() {
    use tegralens_protocol::{Board, Event, Events, Log, Metric, Payload, Position, ReadingsEncoder, event, metric};

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("night.mcap");
    let file = std::fs::File::create(&path).unwrap();
    let (mut output, mut encoder) =
        (tegralens_protocol::recording::Writer::new(&file).unwrap(), ReadingsEncoder::default());
    let mut position = Position::default();
    let mut write = |frame: tegralens_protocol::Frame, readings| {
        position = Position { sequence: position.sequence + 1, tally: position.tally + readings };
        output.write(&frame.stamped(Log::Readings, 0, position)).unwrap();
    };
    write(Board::default().to_frame(1).unwrap(), 0);
    for tenth in 1..300_i64 {
        // Memory is tightest a second before the kill is logged.
        let (time_ns, available) = (tenth as u64 * 100_000_000, (tenth - 190).abs() << 20);
        encoder.push(time_ns, &Metric::new(metric::MEMORY_AVAILABLE, metric::BYTES), Ok(available));
        write(encoder.finish().unwrap().unwrap(), 1);
        if tenth == 200 {
            let kill = Event { process: Some((5, "victim".into())), ..Event::new(event::OOM_KILL, "") };
            write(Events(vec![kill]).to_frame(time_ns).unwrap(), 0);
        }
    }
    output.finish().unwrap();

    let mut window = Window::on(Source::Recording(path), directory.path());
    window.wait_for("Findings (");
    window.press(Key::Num5);
    window.click("Finding: Killed for lack of memory");
    window.wait_for("Linux killed victim");
    window.click("Save");
    window.click("The selection as a recording…");
    window.name_the_file("kill.mcap");
    window.press(Key::Enter);
    window.wait_for("kill.mcap: ");
    let saved = InputFile { path: directory.path().join("kill.mcap"), logs: Default::default() }
        .fill(Store::default())
        .unwrap();
    let summaries = |store: &Store| {
        let findings = tegralens_model::analysis::Analysis::of(tegralens_model::analysis::Evidence::of(store)).findings;
        findings.into_iter().map(|finding| (finding.summary, finding.moment_ns)).collect::<Vec<_>>()
    };
    assert_eq!((summaries(&saved), saved.duration_s()), (window.store(summaries), 13.0));
}

#[test]
fn a_source_that_is_closed_during_its_export_leaves_the_window_free_and_the_export_whole() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of(GOLDEN, directory.path());
    // The export reads the source again, and as a pipe that holds it up until the test writes.
    let path = window.view().session.path.clone().unwrap();
    let bytes = std::fs::read(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    window.click("Export");
    window.click("Metrics as CSV…");
    window.name_the_file("a.csv");
    window.press(Key::Enter);
    window.wait_for("Saving…");
    window.click("Close recording.mcap");
    window.wait_for("Saving from recording.mcap…");
    assert!(window.0.state().views.is_empty() && window.shows("Connect to a board"));

    std::fs::write(&path, bytes).unwrap();
    window.wait_for("a.csv: 3 rows");
    assert!(window.0.state().closing.is_empty());
}

#[test]
fn a_trace_is_saved_as_a_recording_with_the_same_answers_and_stays_as_it_is() {
    for name in ["fixtures/traces/stalled.json.gz", "fixtures/traces/stalled.sqlite.gz"] {
        let directory = tempfile::tempdir().unwrap();
        let mut window = Window::on_copy_of(name, directory.path());
        let (path, saved) = (window.view().session.path.clone().unwrap(), directory.path().join("saved.mcap"));
        let original = std::fs::read(&path).unwrap();
        window.wait_for("Findings (");
        window.pin_a_note("here");
        window.0.key_press_modifiers(egui::Modifiers::COMMAND, Key::S);
        window.0.run_steps(4);
        window.name_the_file("saved.mcap");
        window.press(Key::Enter);
        window.wait_for("saved.mcap: ");
        drop(window);

        let answers = |path: &Path| {
            let store = InputFile { path: path.to_owned(), logs: Default::default() }.fill(Store::default()).unwrap();
            let analysis = tegralens_model::analysis::Analysis::of(tegralens_model::analysis::Evidence::of(&store));
            let findings: Vec<_> = analysis.findings.into_iter().map(|it| (it.summary, it.moment_ns)).collect();
            let totals = store.activity().totals().iter();
            let totals: Vec<_> = totals.map(|it| (it.label.full.clone(), it.tally())).collect();
            format!("{:?}", (findings, totals, store.remarks(), store.is_complete()))
        };
        assert_eq!(answers(&saved), answers(&path), "{name}");
        assert_eq!(notes_in(&saved), ["here"]);
        assert_eq!(std::fs::read(path).unwrap(), original);
    }
}
