//! `--screenshot`: saves the window once it has something to show, and closes it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Context;

/// Long enough for a live plot to show a line.
const LIVE_WAIT: Duration = Duration::from_secs(3);

/// egui needs some frames to settle the sizes of panels and columns.
const SETTLING_FRAMES: u32 = 5;

pub(super) struct Screenshot {
    path: PathBuf,
    outcome: mpsc::Sender<anyhow::Result<()>>,
    opened: Instant,
    ready_frames: u32,
}

impl Screenshot {
    pub(super) fn new(path: PathBuf, outcome: mpsc::Sender<anyhow::Result<()>>) -> Self {
        Self { path, outcome, opened: Instant::now(), ready_frames: 0 }
    }

    /// Called each frame, with whether a source is still connecting or loading, and whether one is live.
    pub(super) fn step(&mut self, context: &egui::Context, is_busy: bool, is_live: bool) {
        context.request_repaint_after(Duration::from_millis(50));
        if is_busy || is_live && self.opened.elapsed() < LIVE_WAIT {
            return;
        }
        self.ready_frames += 1;
        if self.ready_frames == SETTLING_FRAMES {
            let (path, outcome, window) = (self.path.clone(), self.outcome.clone(), context.clone());
            context.request_screenshot(move |image| {
                drop(outcome.send(
                    save(&path, &image).with_context(|| format!("cannot save the screenshot as {}", path.display())),
                ));
                window.send_viewport_cmd(egui::ViewportCommand::Close);
            });
        }
    }
}

fn save(path: &Path, image: &egui::ColorImage) -> anyhow::Result<()> {
    let mut encoder = png::Encoder::new(File::create(path)?, image.width() as u32, image.height() as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(
        &image.pixels().iter().flat_map(|pixel| [pixel.r(), pixel.g(), pixel.b()]).collect::<Vec<_>>(),
    )?;
    Ok(writer.finish()?)
}
