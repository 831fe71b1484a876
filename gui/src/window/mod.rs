//! The window.

mod app;
mod axis;
mod event_table;
mod event_track;
mod inspector;
mod kernel_table;
mod kernel_track;
mod kernels_page;
mod legend;
mod memory_page;
mod open_dialog;
mod overview_page;
mod plot;
mod power_page;
mod process_table;
mod programs;
mod screenshot;
mod session_view;
mod stack;
mod start;
mod table;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod theme;
mod tracks;
mod widgets;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{anyhow, ensure};

use self::app::App;
use self::screenshot::Screenshot;
pub(crate) use self::session_view::Page;
use crate::boards::Boards;
use crate::session::{Session, Wake};
use crate::source::Source;

const WITHOUT_A_WINDOW: &str = "`tegralens record` and `tegralens report` need no display";

/// Frames that arrive within this time share one repaint.
const REPAINT_DELAY: Duration = Duration::from_millis(25);

/// Shows `sources`, or the start screen if there are none, until the window is closed.
pub(crate) fn open(
    sources: Vec<Source>,
    boards: Boards,
    page: Page,
    screenshot: Option<PathBuf>,
) -> anyhow::Result<()> {
    let context = Arc::new(OnceLock::<egui::Context>::new());
    let to_wake = Arc::clone(&context);
    let wake: Wake =
        Arc::new(move || to_wake.get().into_iter().for_each(|context| context.request_repaint_after(REPAINT_DELAY)));
    // Before the window, so that a bad source is an error on the command line.
    let sessions =
        sources.into_iter().map(|source| Session::open(source, &boards, wake.clone())).collect::<Result<_, _>>()?;
    ensure!(
        has_display(),
        "there is no display: neither DISPLAY nor WAYLAND_DISPLAY is set. Run this on a desktop; {WITHOUT_A_WINDOW}"
    );

    let mut app = App::new(sessions, boards, recording_directory(), wake);
    app.page = page;
    let (outcome, saved) = mpsc::channel();
    app.screenshot = screenshot.map(|path| Screenshot::new(path, outcome));
    let viewport = egui::ViewportBuilder::default()
        .with_inner_size([1360.0, 800.0])
        .with_min_inner_size([900.0, 560.0])
        .with_app_id("tegralens");
    let create = |creation: &eframe::CreationContext<'_>| {
        theme::apply(context.get_or_init(|| creation.egui_ctx.clone()));
        Ok(Box::new(app) as Box<dyn eframe::App>)
    };
    eframe::run_native("tegralens", eframe::NativeOptions { viewport, ..Default::default() }, Box::new(create))
        .map_err(|error| {
            // winit's messages begin with a path in its own source.
            let error = error.to_string();
            let reason = error.rsplit(": ").next().unwrap_or_default().trim_end_matches('.');
            anyhow!("cannot open a window: {reason}. It needs a display that works, with OpenGL; {WITHOUT_A_WINDOW}")
        })?;
    saved.try_recv().unwrap_or(Ok(()))
}

fn has_display() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    !cfg!(target_os = "linux") || ["DISPLAY", "WAYLAND_DISPLAY", "WAYLAND_SOCKET"].into_iter().any(is_set)
}

/// The working directory, unless a desktop's launcher has left it at the root.
fn recording_directory() -> PathBuf {
    std::env::current_dir()
        .ok()
        .filter(|directory| directory.parent().is_some())
        .or_else(dirs::home_dir)
        .unwrap_or_default()
}
