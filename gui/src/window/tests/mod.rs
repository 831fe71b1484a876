//! Clicks through the window, without a display, on real recordings and against a real agent on this machine.

mod answers;
mod layout;
mod live;
mod models;
mod night;
mod renderer;
mod saving;
mod snapshots;
mod threads;
mod timeline;
mod views;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use egui::accesskit::Role;
use egui::{Key, Pos2, pos2};
use egui_kittest::Harness;
use egui_kittest::kittest::Queryable;
use tegralens_agent::host::directories::Directories;
use tegralens_agent::serve::agent::{Agent, Config};
use tegralens_agent::serve::black_box::BlackBoxOptions;
use tegralens_client::boards::Boards;
use tegralens_client::input_file::InputFile;
use tegralens_client::session::{Keeping, SessionOpener};
use tegralens_client::source::Source;
use tegralens_model::store::Store;

use super::app::App;
use super::drawing::theme;
use super::views::session_view::SessionView;

const RESNET: &str = "fixtures/resnet50.mcap";
const GOLDEN: &str = "golden/1/recording.mcap";

struct Window(Harness<'static, App>);

/// Copies a file of `tests/data/`, since a note would change it.
fn copy_of(name: &str, directory: &Path) -> PathBuf {
    let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data").join(name);
    let copy = directory.join(original.file_name().unwrap());
    std::fs::write(&copy, std::fs::read(original).unwrap()).unwrap();
    copy
}

fn frames_of(path: &Path) -> Vec<tegralens_protocol::Frame> {
    let (file, mut frames) = (InputFile { path: path.to_owned(), logs: Default::default() }, Vec::new());
    let take = |frame: &tegralens_protocol::Frame| {
        frames.push(frame.clone());
        Ok(())
    };
    assert_eq!(file.read(&Arc::default(), take).unwrap(), Default::default());
    frames
}

fn agent(directory: &Path) -> Agent {
    let directories = Directories { state_directory: Some(directory.join("agent")) };
    let black_box = Some(BlackBoxOptions { size_bytes: 1 << 20, keeps_all_kernels: false });
    Agent::start(&Config { rate_hz: 50.0, black_box, ..Config::embedded(directories) }).unwrap()
}

impl Window {
    /// Opens the window as `tegralens` does without arguments.
    fn new(directory: &Path) -> Self {
        Self::in_zone(directory, "UTC0")
    }

    fn in_zone(directory: &Path, zone: &str) -> Self {
        let boards = Boards::in_directory(Some(directory.join("config")));
        let mut app = App::new(
            SessionOpener {
                boards,
                keeping: Keeping::Detail(Store::DEFAULT_BUDGET_BYTES),
                logs: Default::default(),
                frames: Default::default(),
                zone: jiff::tz::TimeZone::posix(zone).unwrap(),
                wake: Arc::new(drop),
            },
            directory.into(),
        );
        app.reopen_boards();
        let builder = Harness::builder().with_size([1280.0, 720.0]).with_context_setup(theme::apply);
        let builder = builder.renderer(renderer::SoftwareRenderer::default());
        Self(builder.with_step_dt(0.1).build_ui_state(|ui, app| app.show(ui), app))
    }

    fn on(source: Source, directory: &Path) -> Self {
        let mut window = Self::new(directory);
        window.0.state_mut().open(source).unwrap();
        window.0.step();
        window
    }

    fn on_copy_of(name: &str, directory: &Path) -> Self {
        let mut window = Self::on(Source::Recording(copy_of(name, directory)), directory);
        window.wait_for("Recorded");
        window
    }

    /// The session that was opened last.
    fn view(&self) -> &SessionView {
        self.0.state().views.last().unwrap()
    }

    fn store<T>(&self, look: impl FnOnce(&Store) -> T) -> T {
        look(&self.view().session.lock().store)
    }

    fn range_ns(&self) -> RangeInclusive<i64> {
        self.view().view.range_ns(&self.store(Store::span_ns).unwrap())
    }

    fn shows(&self, text: &str) -> bool {
        self.0.query_all_by_label_contains(text).next().is_some()
    }

    /// The limit only turns a hang into a failure.
    #[track_caller]
    fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !holds(self) {
            assert!(started.elapsed() < Duration::from_secs(300), "waited in vain for {what:?}");
            std::thread::sleep(Duration::from_millis(10));
            self.0.step();
        }
        self.0.run_steps(3);
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        self.wait_until(text, |window| window.shows(text));
    }

    #[track_caller]
    fn click(&mut self, label: &str) {
        // A tab comes before a heading of the same name.
        self.0.get_all_by_label(label).next().unwrap().click();
        self.0.run_steps(4);
    }

    fn press(&mut self, key: Key) {
        self.0.key_press(key);
        self.0.run_steps(3);
    }

    /// Types into the field that has the focus.
    fn write(&mut self, text: &str) {
        self.0.event(egui::Event::Text(text.to_owned()));
        self.0.run_steps(2);
    }

    /// A point on the axis, as a share of its width, level with a labelled widget.
    fn beside(&self, label: &str, share: f32) -> Pos2 {
        let axis = self.0.get_by_label("Timeline").rect();
        pos2(axis.left() + share * axis.width(), self.0.get_all_by_label(label).next().unwrap().rect().center().y)
    }

    fn drag(&mut self, from: Pos2, to: Pos2) {
        self.0.hover_at(from);
        self.0.drag_at(from);
        [from.lerp(to, 0.5), to].into_iter().for_each(|at| self.0.hover_at(at));
        self.0.drop_at(to);
        self.0.run_steps(6);
    }

    fn select(&mut self, from: f32, to: f32) -> RangeInclusive<i64> {
        self.drag(self.beside("Track Memory", from), self.beside("Track Memory", to));
        self.wait_for("The selected");
        self.view().focus.span_ns.clone().unwrap()
    }

    fn pin_a_note(&mut self, text: &str) {
        self.click("Note…");
        self.write(text);
        self.press(Key::Enter);
    }

    /// Types a name into the dialog for a typed path.
    fn name_the_file(&mut self, name: &str) {
        self.0
            .get_all_by_role(Role::TextInput)
            .find(|field| {
                field.value().is_some_and(|it| [".mcap", ".csv", ".json"].iter().any(|end| it.ends_with(end)))
            })
            .unwrap()
            .focus();
        self.0.key_press_modifiers(egui::Modifiers::COMMAND, Key::A);
        self.write(name);
    }
}
