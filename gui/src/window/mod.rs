//! The window.
//!
//! Each folder depends only on those before it: `drawing`, `scene`, `timeline`, `inspector`, `tables`, `dialogs`,
//! `views` and `app`.

mod app;
mod dialogs;
mod drawing;
mod headless;
mod inspector;
mod scene;
mod settings;
mod tables;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod timeline;
mod views;

use crate::window::drawing::theme;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};

use anyhow::{anyhow, ensure};
use tegralens_client::atomic_file::Existing;
use tegralens_client::boards::Boards;
use tegralens_client::session::{Keeping, SessionOpener, Wake};
use tegralens_client::source::Source;

use self::app::App;
use crate::commands::window_arguments::WindowArguments;
use dialogs::screenshot::Screenshot;

pub use self::headless::Headless;

const WITHOUT_A_WINDOW: &str = "`tegralens record` and `tegralens report` need no display";

const LEAST_SIZE: [u16; 2] = [960, 560];

/// OpenGL has no larger textures.
const MAX_SIDE: u16 = 8192;

/// Shows `sources` until the window is closed. Without any, it shows the boards that were open last, or the start
/// screen.
pub(crate) fn open(sources: Vec<Source>, boards: Boards, arguments: WindowArguments) -> anyhow::Result<()> {
    let context = Arc::new(OnceLock::<egui::Context>::new());
    let to_wake = Arc::clone(&context);
    let wake: Wake =
        Arc::new(move |delay| to_wake.get().into_iter().for_each(|context| context.request_repaint_after(delay)));
    let mut app = App::new(
        SessionOpener {
            boards,
            keeping: Keeping::Detail(arguments.memory),
            logs: arguments.logs.options(),
            frames: arguments.frames.options(),
            zone: jiff::tz::TimeZone::system(),
            wake,
        },
        recording_directory(),
    );
    let (exit_with, saved) = mpsc::channel();
    if let Some(path) = arguments.screenshot {
        let existing = Existing::allowed(&path, arguments.force)?;
        (app.screenshot, app.exit_with) = (Some(Screenshot::new(path, existing)), Some(exit_with));
        app.settings_saver.stop_writing();
    }
    if sources.is_empty() {
        app.reopen_boards();
    }
    // The sources are opened before the window, so that a bad one is an error on the command line.
    sources.into_iter().try_for_each(|source| app.open(source))?;
    ensure!(
        has_display(),
        "there is no display: neither DISPLAY nor WAYLAND_DISPLAY is set. Run this on a desktop; {WITHOUT_A_WINDOW}"
    );

    (app.theme_for_now, app.tries_system_dialogs) = (arguments.theme, true);
    let settings = &mut app.settings_saver.settings;
    settings.view = arguments.view.unwrap_or(settings.view);
    let viewport = egui::ViewportBuilder::default()
        .with_inner_size([0, 1].map(|side| f32::from(settings.window_size[side].clamp(LEAST_SIZE[side], MAX_SIDE))))
        .with_min_inner_size(LEAST_SIZE.map(f32::from))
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
