//! Compares a picture of each view with the one in `tests/data/snapshots`, when it is empty, live and disconnected.
//!
//! `UPDATE_SNAPSHOTS=1 cargo test --workspace snapshots` writes new pictures. Look at them before you commit them.

use egui_kittest::{SnapshotOptions, SnapshotResults};
use tegralens_client::session::State;
use tegralens_link::{Identity, Ticket};
use tegralens_protocol::recording::Writer;
use tegralens_protocol::{Board, Metric, Payload, ReadingsEncoder, metric};

use super::*;
use crate::commands::window_arguments::{Page, Theme};
use crate::window::scene::axis::View;

const PAGES: [Page; 6] = [Page::Overview, Page::Memory, Page::Kernels, Page::Power, Page::Findings, Page::Compare];

/// Text is drawn with the vector instructions that the CPU has, which round a few pixels differently.
const DIFFERING_PIXELS: usize = 10;

/// Shows the last session as a board in `state`. Its data comes from a file, so that it is the same in every run.
pub(super) fn show_as_board(window: &mut Window, state: State) {
    let app = window.0.state_mut();
    app.settings_saver.settings.recent_files.clear();
    app.settings_saver.settings.theme = Theme::Dark;
    let view = app.views.last_mut().unwrap();
    view.session.path = None;
    view.session.ticket = Some(Ticket::new("127.0.0.1:7470".into(), &Identity::generate().unwrap()));
    view.session.lock().state = state;
    view.view = View::LIVE;
}

fn open(window: &mut Window, path: PathBuf) {
    // Left to itself, this height depends on whether the file was still loading at the first repaint.
    window.0.state_mut().settings_saver.settings.tables_height = Some(190);
    window.0.state_mut().open(Source::Recording(path)).unwrap();
    window.wait_until("the file", |window| window.view().session.lock().state == State::Loaded);
    settle(window);
}

/// Each answer of another thread may start the next question, so this waits until nothing has started for a while.
fn settle(window: &mut Window) {
    for _ in 0..4 {
        window.0.run_steps(2);
        window.wait_until("the analysis", |window| window.0.state().views.iter().all(|view| !view.is_working()));
    }
}

fn compare_each_view(window: &mut Window, state: &str) {
    let options = SnapshotOptions::new()
        .output_path(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/snapshots"))
        .max_failed_pixels(DIFFERING_PIXELS);
    let mut results = SnapshotResults::new();
    for page in PAGES {
        window.0.state_mut().settings_saver.settings.view = page;
        settle(window);
        results.add(window.0.try_snapshot_options(format!("{page:?}-{state}").to_lowercase(), &options));
    }
    results.unwrap();
}

/// A real recording as a board, beside a recording for the Compare view.
fn busy_board(directory: &Path, state: State) -> Window {
    let mut window = Window::new(directory);
    open(&mut window, copy_of("fixtures/stall.mcap", directory));
    open(&mut window, copy_of(RESNET, directory));
    show_as_board(&mut window, state);
    window
}

#[test]
fn each_view_of_a_board_that_has_sent_next_to_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("empty.mcap");
    let mut writer = Writer::new(std::fs::File::create(&path).unwrap()).unwrap();
    writer.write(&Board { name: "new-board".into(), ..Board::default() }.to_frame(0).unwrap()).unwrap();
    let mut encoder = ReadingsEncoder::default();
    encoder.push(0, &Metric::new(metric::CPU_ONLINE, metric::COUNT), Ok(4));
    writer.write(&encoder.finish().unwrap().unwrap()).unwrap();
    writer.finish().unwrap();

    let mut window = Window::new(directory.path());
    open(&mut window, path);
    show_as_board(&mut window, State::Live);
    compare_each_view(&mut window, "empty");
}

#[test]
fn each_view_of_a_live_board() {
    let directory = tempfile::tempdir().unwrap();
    compare_each_view(&mut busy_board(directory.path(), State::Live), "live");
}

#[test]
fn each_view_of_a_board_whose_link_has_broken() {
    let directory = tempfile::tempdir().unwrap();
    let state = State::Reconnecting("the agent was stopped".into());
    compare_each_view(&mut busy_board(directory.path(), state), "disconnected");
}
