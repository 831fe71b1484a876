//! Saves the window as a PNG, once it has settled.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::Context;

use crate::draft::{self, Existing};

/// egui needs some frames to settle the sizes of panels and columns, and to fade a dialog out.
const SETTLING_FRAMES: u32 = 6;

pub(super) struct Screenshot {
    path: PathBuf,
    existing: Existing,
    ready_frames: u32,
    outcome: Option<Receiver<anyhow::Result<PathBuf>>>,
}

impl Screenshot {
    pub(super) fn new(path: PathBuf, existing: Existing) -> Self {
        Self { path, existing, ready_frames: 0, outcome: None }
    }

    /// Call it each frame until it gives the outcome.
    pub(super) fn step(&mut self, context: &egui::Context, is_ready: bool) -> Option<anyhow::Result<PathBuf>> {
        context.request_repaint_after(Duration::from_millis(50));
        self.ready_frames += u32::from(is_ready);
        if self.ready_frames >= SETTLING_FRAMES && self.outcome.is_none() {
            let (path, existing, (sender, outcome)) = (self.path.clone(), self.existing, mpsc::channel());
            self.outcome = Some(outcome);
            context.request_screenshot(move |image| {
                let saved = save(&path, existing, &image)
                    .with_context(|| format!("cannot save the picture as {}", path.display()));
                drop(sender.send(saved.map(|()| path)));
            });
        }
        self.outcome.as_ref()?.try_recv().ok()
    }
}

fn save(path: &Path, existing: Existing, image: &egui::ColorImage) -> anyhow::Result<()> {
    draft::write(path, existing, true, |file| {
        let mut encoder = png::Encoder::new(file, image.width() as u32, image.height() as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(
            &image.pixels().iter().flat_map(|pixel| [pixel.r(), pixel.g(), pixel.b()]).collect::<Vec<_>>(),
        )?;
        Ok(writer.finish()?)
    })
}
