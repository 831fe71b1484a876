//! Saves the window as a PNG, once it has settled.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::Context;
use tegralens_client::atomic_file::{self, Existing};

/// egui needs some repaints to settle the sizes of panels and columns, and to fade a dialog out.
const SETTLING_FRAMES: u32 = 6;

pub(crate) struct Screenshot {
    path: PathBuf,
    existing: Existing,
    ready_frames: u32,
    outcome: Option<Receiver<anyhow::Result<PathBuf>>>,
}

impl Screenshot {
    pub(crate) fn new(path: PathBuf, existing: Existing) -> Self {
        Self { path, existing, ready_frames: 0, outcome: None }
    }

    /// Advances the screenshot. The app calls it in each repaint until it returns the outcome.
    pub(crate) fn step(&mut self, context: &egui::Context, is_ready: bool) -> Option<anyhow::Result<PathBuf>> {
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
    atomic_file::write(path, existing, true, |file| {
        let mut encoder = png::Encoder::new(file, image.width() as u32, image.height() as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(
            &image.pixels().iter().flat_map(|pixel| [pixel.r(), pixel.g(), pixel.b()]).collect::<Vec<_>>(),
        )?;
        Ok(writer.finish()?)
    })
}
