//! The window without a display, for the benchmark of its repaints.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tegralens_client::boards::Boards;
use tegralens_client::session::{Keeping, SessionOpener, State};
use tegralens_client::source::Source;
use tegralens_model::store::Store;

use super::app::App;
use super::drawing::theme;
use super::scene::Picked;
use super::scene::axis::View;

/// One source in a window that remembers nothing.
pub struct Headless {
    app: App,
    context: egui::Context,
}

impl Headless {
    /// Opens a recording or a ticket, with the default budget.
    pub fn open(source: &std::ffi::OsStr) -> anyhow::Result<Self> {
        let boards = Boards::in_directory(None);
        let source = Source::resolve(source, &boards)?;
        let mut app = App::new(
            SessionOpener {
                boards,
                keeping: Keeping::Detail(Store::DEFAULT_BUDGET_BYTES),
                logs: Default::default(),
                frames: Default::default(),
                zone: jiff::tz::TimeZone::system(),
                wake: Arc::new(drop),
            },
            ".".into(),
        );
        app.open(source)?;
        let context = egui::Context::default();
        theme::apply(&context);
        Ok(Self { app, context })
    }

    /// Builds and tessellates one repaint, and returns the number of its vertices.
    pub fn draw(&mut self, input: egui::RawInput) -> usize {
        let mut output = self.context.run_ui(input, |ui| self.app.show(ui));
        let primitives = self.context.tessellate(std::mem::take(&mut output.shapes), output.pixels_per_point);
        output.drop_without_applying_deltas();
        let vertices = |it: &egui::ClippedPrimitive| {
            if let egui::epaint::Primitive::Mesh(mesh) = &it.primitive { mesh.vertices.len() } else { 0 }
        };
        primitives.iter().map(vertices).sum()
    }

    /// Whether a file is still being read.
    pub fn is_loading(&self) -> bool {
        self.app.views[0].session.lock().state == State::Loading
    }

    /// Whether statistics or matches are still being worked out.
    pub fn is_working(&self) -> bool {
        self.app.views[0].is_working()
    }

    /// Looks at the data.
    pub fn with_store<T>(&self, look: impl FnOnce(&Store) -> T) -> T {
        look(&self.app.views[0].session.lock().store)
    }

    /// Zooms to a span of time.
    pub fn look_at(&mut self, range_ns: RangeInclusive<i64>) {
        self.app.views[0].view =
            View::Fixed { start_ns: *range_ns.start(), width_ns: range_ns.end() - range_ns.start() };
    }

    /// Selects a span of time, and picks a name by the index of its totals.
    pub fn select(&mut self, span_ns: Option<RangeInclusive<i64>>, totals: Option<usize>) {
        let focus = &mut self.app.views[0].focus;
        (focus.span_ns, focus.picked) = (span_ns, totals.map(Picked::Name));
    }
}
